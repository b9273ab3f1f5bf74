"""Binders, marshallers and the like: choosing one by name, and aifn's own.

This module is the built-in plugin, which offers those through the hooks that any plugin has.
"""

import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from aifn.common.errors import ArgumentError, ConfigurationError, LoadError, ResultError, summarize
from aifn.common.secrets import Secrets
from aifn.common.wording import join, suggest_or_list
from aifn.functions.arguments.repair import repair_arguments
from aifn.functions.binding.sources import (
    Binder,
    FromBinder,
    FromServices,
    Parameter,
    ParameterBinding,
    Source,
)
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.inputs import CancellationToken
from aifn.functions.options import ArgumentMarshaller, ResultMarshaller
from aifn.functions.results.result_type import to_json_value
from aifn.functions.running import Call
from aifn.host.hookspecs import hookimpl
from aifn.host.plugins import Plugin, Plugins

if TYPE_CHECKING:
    from aifn.chat import ChatClient


HOOKS_BY_KIND = {
    "binder": "aifn_binders",
    "arg-marshaller": "aifn_arg_marshallers",
    "result-marshaller": "aifn_result_marshallers",
}


class Offer(NamedTuple):
    """A callable that a plugin offers under a name."""

    name: str
    plugin: Plugin
    function: Callable[..., Any]

    @property
    def qualified_name(self) -> str:
        """The name that tells it from another plugin's."""
        return f"{self.plugin.package or self.plugin.name}:{self.name}"

    def goes_by(self, name: str) -> bool:
        """Say whether `NAME` or `PLUGIN:NAME` could mean this."""
        owner, _, bare = name.rpartition(":")
        return name == self.name or (bare == self.name and self.plugin.goes_by(owner))

    @property
    def summary(self) -> str:
        """The first line of its `summary` or its docstring."""
        text = getattr(self.function, "summary", None) or inspect.getdoc(self.function) or ""
        return text.partition("\n")[0]


def offers_of(plugins: Plugins, hook: str, service_types: list[Any] | None = None) -> list[Offer]:
    """List what all plugins offer through a hook."""
    found = plugins.offers(hook, service_types=service_types or [])
    return [Offer(name, plugin, function) for plugin, name, function in found]


def choose(kind: str, name: str, offers: list[Offer], plugins: Plugins) -> Offer:
    """Find the one offer that `NAME` or `PLUGIN:NAME` means."""
    matches = [offer for offer in offers if offer.goes_by(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ConfigurationError(
            f"the {kind} {name!r} is offered by {join([str(o.plugin) for o in matches], 'and')}; "
            f"choose one as {join([o.qualified_name for o in matches])}, or disable the other"
        )
    hint = suggest_or_list(name, sorted({offer.name for offer in offers}))
    raise ConfigurationError(f"there is no {kind} {name!r}{plugins.note_on_failures()}{hint}")


def strategy(
    kind: str, name: str, plugins: Plugins, service_types: list[Any] | None = None
) -> Offer:
    """Find a binder or a marshaller."""
    return choose(kind, name, offers_of(plugins, HOOKS_BY_KIND[kind], service_types), plugins)


def client_for(model: str, options: Mapping[str, Any], plugins: Plugins) -> "ChatClient":
    """Make a client, giving its maker the options that it takes and refusing any other in use."""
    offers = offers_of(plugins, "aifn_chat_clients")
    kind, _, name = model.partition(":")
    if not name:
        kinds = join(sorted(f"{offer.name}:NAME" for offer in offers) or ["KIND:NAME"])
        raise ConfigurationError(f"write the model as {kinds}")
    maker = choose("chat client", kind, offers, plugins).function
    parameters = inspect.signature(maker).parameters
    is_open = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    taken = {key: value for key, value in options.items() if is_open or key in parameters}
    for key in options.keys() - taken.keys() - {"on_text"}:
        if options[key]:
            raise ConfigurationError(f"the chat client {kind!r} takes no {key}")
    client: ChatClient = maker(name, **taken)
    return client


def named_binder(offer: Offer, plugins: Plugins, secrets: Secrets) -> Binder:
    """Wrap a plugin's binder, so that its failures and `--dry-run` give its name."""

    def binder(parameter: Parameter) -> ParameterBinding | None:
        answer: ParameterBinding | None = plugins.guarded(
            offer.plugin,
            f"in binder {offer.name}, on parameter {parameter.name!r}",
            lambda: offer.function(parameter),
        )
        bind = getattr(answer, "bind", None)
        if answer is None or bind is None or isinstance(bind, Source):
            return answer
        detail = f" ({bind.origin})" if hasattr(bind, "origin") else ""
        return replace(answer, bind=_Confidential(bind, f"binder {offer.name}{detail}", secrets))

    return binder


@dataclass(eq=False)
class _Confidential(FromBinder):
    secrets: Secrets = field(default_factory=Secrets)

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        value = await super().resolve(parameter, call)
        if value is not parameter.default:
            self.secrets.add(value, getattr(self.bind, "origin", self.label))
        return value


def named_marshaller(kind: str, offer: Offer) -> Callable[..., Any]:
    """Wrap a plugin's marshaller, so that its failure is not taken for the tool's."""

    @contextlib.contextmanager
    def blaming() -> Iterator[None]:
        try:
            yield
        except (ArgumentError, ResultError, RecursionError):
            raise
        except (Exception, SystemExit) as error:
            fault = f"the {kind} {offer.name} of plugin {offer.plugin} failed: {summarize(error)}"
            if kind == "arg-marshaller":
                raise LoadError(fault) from error
            raise ResultError(f"is lost, since {fault}") from error

    async def finish(pending: Awaitable[Any]) -> Any:
        with blaming():
            return await pending

    @functools.wraps(offer.function)
    def marshal(*arguments: Any) -> Any:
        with blaming():
            answer = offer.function(*arguments)
        return finish(answer) if inspect.isawaitable(answer) else answer

    return marshal


def chained(own: ResultMarshaller, chosen: ResultMarshaller) -> ResultMarshaller:
    """Run a chosen marshaller on what the tool's own made, since that one may redact."""

    async def finish(pending: Any, cancellation: CancellationToken) -> Any:
        result = chosen(await pending, Any, cancellation)
        return await result if inspect.isawaitable(result) else result

    def marshal(value: object, declared_type: Any, cancellation: CancellationToken) -> Any:
        first = own(value, declared_type, cancellation)
        if inspect.isawaitable(first):
            return finish(first, cancellation)
        return chosen(first, Any, cancellation)

    return marshal


@hookimpl
def aifn_binders(service_types: list[Any]) -> Mapping[str, Binder]:
    def services(parameter: Parameter) -> ParameterBinding | None:
        """Inject each parameter whose type is a registered service."""
        if parameter.value_type in service_types:
            return ParameterBinding(FromServices(), exclude_from_schema=True)
        return None

    return {"services": services}


@hookimpl
def aifn_arg_marshallers() -> Mapping[str, ArgumentMarshaller]:
    return {"json": repair_arguments, "strict": strict}


@hookimpl
def aifn_result_marshallers() -> Mapping[str, ResultMarshaller]:
    return {"json": as_json}


@hookimpl
def aifn_dialects() -> Mapping[str, Callable[..., object]]:
    from aifn.dialects import BUILT_IN  # Most commands have no use for them.

    return BUILT_IN


def strict(arguments: dict[str, Any], function: AIFunctionDeclaration) -> dict[str, Any]:
    """Repair nothing: the arguments must fit the schema as they are."""
    return arguments


def as_json(value: object, declared_type: Any, cancellation: CancellationToken) -> Any:
    """Write the result as JSON, by its declared type."""
    return to_json_value(value, declared_type)
