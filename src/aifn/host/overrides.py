"""`--bind` and `--provide`: trusted values and fakes for code that knows nothing of aifn."""

import collections.abc
import copy
import datetime
import functools
import inspect
import sys
import types
import typing
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from aifn.common.errors import (
    AifnError,
    BindingError,
    ConfigurationError,
    LoadError,
    TargetError,
    summarize,
)
from aifn.common.wording import did_you_mean, join
from aifn.functions.arguments.converter import Untyped, keys_of
from aifn.functions.binding.factories import Factory
from aifn.functions.binding.planning import dependency_names, plan_factory
from aifn.functions.binding.services import LastingObjects, Services
from aifn.functions.binding.sources import Parameter, ParameterBinding, Source
from aifn.functions.inputs import AIFunctionArguments
from aifn.functions.running import Call
from aifn.functions.signature.parameter import DeclaredParameter
from aifn.host.importing import Importer, split_reference
from aifn.host.settings import Override
from aifn.schema.text import kind_of


@dataclass(frozen=True)
class FixtureValue:
    """A pytest fixture's value, which is used as it is: not converted, looked up or called."""

    value: object


@dataclass
class Matches:
    """What the overrides were asked about, while a tool was built or services were registered."""

    overrides: set[Override] = field(default_factory=set)
    """Those that a parameter or a service answered to."""
    parameters: set[str] = field(default_factory=set)


@dataclass(eq=False)
class _Bound(Source):
    override: Override
    value: Any

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        # Each call gets its own list, whatever an earlier one did to it.
        is_data = self.value is not self.override.value or self.override.table
        return copy.deepcopy(self.value) if is_data else self.value

    def peek(self, parameter: Parameter, arguments: AIFunctionArguments) -> Any:
        return self.value

    def describe(self, parameter: Parameter) -> str:
        return str(self.override)


@dataclass(eq=False)
class _Provided(Source):
    override: Override
    provided: Any

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        provided = self.provided
        return await provided.make_once(call) if isinstance(provided, Factory) else provided

    def describe(self, parameter: Parameter) -> str:
        value = self.override.value
        return f"{self.override} ({value})" if isinstance(value, str) else str(self.override)


class _ProvidedFactory(Factory):
    """A factory that `provide` names. What it makes lasts as long as its scope."""

    def __init__(self, function: Any, override: Override, lasting: LastingObjects | None) -> None:
        super().__init__(function, plan_factory(function))
        self._override = override
        self._lasting = lasting

    async def make_once(self, call: Call) -> Any:
        try:
            return await super().make_once(self._lasting.lend_to(call) if self._lasting else call)
        except AifnError:
            raise
        except Exception as error:  # A case must not take this for the exception that it expects.
            raise LoadError(f"{self._override} failed: {summarize(error)}") from error


class Fakes:
    """The objects and factories that `provide` names, each looked up once in a scope."""

    def __init__(self, importer: Importer, lasting: LastingObjects | None) -> None:
        """Without `lasting`, a factory makes a new object for each call."""
        self._importer = importer
        self._lasting = lasting
        self._loaded: dict[Override, Any] = {}
        self._factories: dict[Override, Factory] = {}

    def get(self, override: Override, wanted: Any) -> Any:
        """Return the object for a parameter of the type `wanted`, or the `Factory` of one."""
        if isinstance(override.value, FixtureValue):
            return override.value.value
        if override not in self._loaded:
            self._loaded[override] = load_fake(override, self._importer)
        loaded = self._loaded[override]
        if not _is_factory(loaded) or _wants_callable(wanted):
            return loaded
        if override not in self._factories:
            self._factories[override] = _ProvidedFactory(loaded, override, self._lasting)
        return self._factories[override]


def load_fake(override: Override, importer: Importer) -> Any:
    """Return the object that a `provide` or a `patch` names."""
    if isinstance(override.value, FixtureValue):
        return override.value.value
    if not isinstance(override.value, str):
        return override.value
    if not split_reference(override.value)[1]:
        if override.setting == "patch":
            raise ConfigurationError(f"{override} must name its replacement as MODULE:ATTR")
        raise ConfigurationError(
            f"{override} must name an object or a factory as MODULE:ATTR; "
            "for a plain value, use --bind"
        )
    try:
        return importer.load(override.value)
    except TargetError as error:
        raise ConfigurationError(f"{override}: {error}") from None


class Overrides:
    """Fills the parameters and replaces the services that were bound or provided."""

    def __init__(self, overrides: list[Override], fakes: Fakes) -> None:
        self._overrides = [each for each in overrides if each.setting != "patch"]
        self._fakes = fakes

    def for_tool(self, matches: Matches, parameter: Parameter) -> ParameterBinding | None:
        """Bind a parameter of a tool, or of its class's constructor."""
        matches.parameters.add(parameter.name)
        return self._binding(parameter, self._overrides, matches)

    def for_service(self, matches: Matches, parameter: Parameter) -> ParameterBinding | None:
        """Bind a parameter of a service's factory, so that no real thing gets in behind a fake."""
        provided = [override for override in self._overrides if override.setting == "provide"]
        return self._binding(parameter, provided, matches)

    def _binding(
        self, parameter: Parameter, among: list[Override], matches: Matches
    ) -> ParameterBinding | None:
        found = _matching(parameter, among)
        if not found:
            return None
        matches.overrides.update(found)
        # Within one table, or among the flags, a name is more precise than a type.
        peers = [override for override in found if override.table == found[0].table]
        chosen = min(peers, key=lambda override: _distance(override, parameter.value_type))
        return ParameterBinding(self._source(chosen, parameter), exclude_from_schema=True)

    def _source(self, override: Override, parameter: Parameter) -> Source:
        if override.setting == "provide" or isinstance(override.value, FixtureValue):
            return _Provided(override, self._fakes.get(override, parameter.value_type))
        try:
            return _Bound(override, _converted(override, parameter))
        except BindingError as error:
            raise BindingError(f"{override}: {error}") from None

    def replace_services(self, types: Iterable[Any], services: Services, matches: Matches) -> None:
        """Register what was provided in place of each of these types."""
        for service_type in types:
            found = [each for each in self._overrides if _names_type(each, service_type)]
            if not found:
                continue
            matches.overrides.update(found)
            nearest = min(found, key=lambda override: _distance(override, service_type))
            provided = self._fakes.get(nearest, service_type)
            if isinstance(provided, Factory):
                services.add_factory(service_type, provided)
            else:
                services.add_instance(service_type, provided)

    def refuse_for(self, parameters: Iterable[DeclaredParameter], why: str, only: str = "") -> None:
        """Fail if an override is meant for one of these parameters, which are out of reach."""
        for parameter in parameters:
            among = [each for each in self._overrides if only in ("", each.setting)]
            for override in _matching(Parameter.of(parameter), among):
                raise ConfigurationError(f"{override} cannot be applied to {why}")


def unmatched_error(override: Override, parameters: Collection[str]) -> ConfigurationError:
    """Make the error for an override that matches none of these parameters."""
    what = "parameter, type or service" if override.setting == "provide" else "parameter"
    where = "these tools" if override.table is None else "these tools or the configured `tools`"
    names = sorted(parameters)
    listed = f"; the parameters are {join(names, 'and')}" if names else ""
    hint = did_you_mean(override.key, names) or listed
    return ConfigurationError(f"{override} matches no {what} of {where}{hint}")


def _converted(override: Override, parameter: Parameter) -> Any:
    value = override.value
    if kind_of(value) is None and not isinstance(value, datetime.date | datetime.time | Untyped):
        return value
    if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
        return Parameter(parameter.name, list[parameter.annotation]).convert(value)  # type: ignore[name-defined]
    if parameter.kind is inspect.Parameter.VAR_KEYWORD:
        return Parameter(parameter.name, dict[str, parameter.annotation]).convert(value)  # type: ignore[name-defined]
    return parameter.convert(value)


def _matching(parameter: Parameter, among: list[Override]) -> list[Override]:
    if not among:
        return []
    names = {parameter.name, *keys_of(parameter, camel_case=False), *dependency_names(parameter)}
    return [o for o in among if o.key in names or _names_type(o, parameter.value_type)]


def _distance(override: Override, annotation: Any) -> int:
    """Rank a match by name first, then one by the type itself, then one by a base or a member."""
    if not _names_type(override, annotation):
        return 0
    return 1 if _names_exactly(override, annotation) else 2


def _names_type(override: Override, annotation: Any) -> bool:
    """A fake stands for a type's subclasses too, and for it as a member of a union."""
    if override.setting != "provide":
        return False
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return any(_names_type(override, member) for member in typing.get_args(annotation))
    bases = getattr(annotation, "__mro__", ())[:-1]
    return any(_names_exactly(override, each) for each in (annotation, *bases))


def _names_exactly(override: Override, annotation: Any) -> bool:
    module, _, name = override.key.replace(":", ".").rpartition(".")
    if isinstance(annotation, str):  # It could not be resolved, so all there is to go by is text.
        return name in (member.strip().rpartition(".")[2] for member in annotation.split("|"))
    cls = typing.get_origin(annotation) or annotation
    if getattr(cls, "__name__", None) != name:
        return False
    return module in ("", cls.__module__) or getattr(sys.modules.get(module), name, None) is cls


def _is_factory(value: object) -> bool:
    is_wrapper = callable(value) and inspect.getattr_static(value, "__wrapped__", None) is not None
    return inspect.isroutine(value) or isinstance(value, type | functools.partial) or is_wrapper


def _wants_callable(annotation: Any) -> bool:
    """Say whether a function given for this type is the value itself, as a clock would be."""
    cls = typing.get_origin(annotation) or annotation
    is_protocol = getattr(cls, "_is_protocol", False)
    return cls in (collections.abc.Callable, type) or (is_protocol and "__call__" in vars(cls))
