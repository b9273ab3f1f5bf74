"""Building a tool that was found into a function, by the settings in force."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from aifn.functions.base import AIFunction
from aifn.functions.binding.binders import Binder, chain_binders
from aifn.functions.binding.factories import Factory
from aifn.functions.binding.instances import Constructed
from aifn.functions.binding.planning import plan_factory
from aifn.functions.binding.services import LayeredServices
from aifn.functions.call_arguments import AIFunctionArguments
from aifn.functions.cancellation import CancellationToken
from aifn.functions.errors import BindingError
from aifn.functions.factory import create_with
from aifn.functions.function import CallableFunction, keeps_shape
from aifn.functions.limits import Limits
from aifn.functions.marker import inherited_options, recorded_options
from aifn.functions.options import AIFunctionFactoryOptions, overlay
from aifn.functions.scoped import Scoped
from aifn.functions.secret_names import names_in_force
from aifn.functions.wording import did_you_mean
from aifn.functions.wrappers import ApprovalRequiredAIFunction, DelegatingAIFunction
from aifn.host import builtin, unreachable_parameters
from aifn.host.collecting import Tool
from aifn.host.errors import HostError
from aifn.host.hosted import HostedFunction
from aifn.host.overrides import Matches
from aifn.host.plugins import Plugin, call_hook
from aifn.host.rebinding import rebound
from aifn.host.strategies import accountable, after, blamed, strategy

if TYPE_CHECKING:
    from aifn.host.scope import Scope


class Builder:
    """Lays the user's settings over a tool's own options, and lets plugins wrap the result."""

    def __init__(self, scope: "Scope") -> None:
        self._scope = scope
        self._settings = settings = scope.settings
        self._plugins = scope.host.plugins
        self._overrides = scope.overrides
        self._marshal_arguments = self._marshaller("arg-marshaller", settings.arg_marshaller)
        self._marshal_result = self._marshaller("result-marshaller", settings.result_marshaller)

    def _marshaller(self, kind: str, name: str | None) -> Callable[..., Any] | None:
        offer = None if name is None else strategy(kind, name, self._plugins)
        if offer is None or offer.function is builtin.as_json:  # The function has its options.
            return None
        return blamed(kind, offer)

    def build(self, tool: Tool, matches: Matches) -> HostedFunction:
        """Build one function, or raise the `AifnError` that says why not."""
        self._plugins.refuse_missing_guards()
        services = self._scope.services.for_tool(tool)
        with Scoped(names_in_force, self._settings.secret_names):
            function = self._create(tool, services, matches)
        _refuse_misspelt_context(function, self._settings.context)
        wrapped = function
        for plugin, hook in self._plugins.implementers("aifn_wrap_function"):
            wrapped = self._wrap(wrapped, plugin, hook)
        hosted = HostedFunction(wrapped, target=tool.target, scope=self._scope, services=services)
        leaf = function.find(CallableFunction)
        marshal = self._marshal_result or (leaf and leaf.options.marshal_result)
        hosted.writes_text = bool(marshal) and not keeps_shape(marshal)
        return hosted

    def _wrap(self, function: AIFunction, plugin: Plugin, hook: Callable[..., Any]) -> AIFunction:
        def wrap() -> AIFunction:
            wrapper = call_hook(hook, function=function, config=plugin.config)
            if wrapper is not None and not isinstance(wrapper, AIFunction):
                raise HostError(f"it must return an AIFunction or None, not {wrapper!r:.60}")
            return function if wrapper is None else wrapper

        wrapper: AIFunction = self._plugins.guarded(plugin, "in aifn_wrap_function", wrap)
        lost_mark = function.requires_approval and not wrapper.requires_approval
        return ApprovalRequiredAIFunction(wrapper) if lost_mark else wrapper

    def _create(self, tool: Tool, services: LayeredServices, matches: Matches) -> AIFunction:
        overrides = functools.partial(self._overrides.for_tool, matches)
        binder = chain_binders([overrides, *self._named_binders(services).values()])
        if not isinstance(tool.subject, AIFunction):
            attribute = getattr(tool.subject, "__name__", "")
            inherited = inherited_options(tool.owner, attribute) if tool.owner else None
            own = overlay(recorded_options(tool.subject) or inherited)
            created = create_with(tool.subject, self._options(tool, own, binder))
            self._refuse_out_of_reach(tool)
            return created
        if made := _made_by_factory(tool.subject):
            own = dataclasses.replace(
                made.options, requires_approval=tool.subject.requires_approval
            )
            return create_with(made.underlying, self._options(tool, own, binder))
        return self._ready_made(tool.subject, services, binder)

    def _refuse_out_of_reach(self, tool: Tool) -> None:
        if self._settings.overrides:
            why = f"{tool.target}, where a partial has fixed that parameter"
            self._overrides.refuse_for(unreachable_parameters.fixed_by_partial(tool.subject), why)
            why = f"{tool.target}, whose instance was made already; name its class in the target"
            unreached = unreachable_parameters.of_finished_instance(tool.subject)
            self._overrides.refuse_for(unreached, why, only="provide")
        if self._settings.overrides and tool.owner:
            why = f"{tool.target}, whose constructor takes that parameter only through **kwargs"
            self._overrides.refuse_for(unreachable_parameters.behind_kwargs(tool.owner), why)

    def _options(
        self, tool: Tool, own: AIFunctionFactoryOptions, binder: Binder | None
    ) -> AIFunctionFactoryOptions:
        marshal_result = self._marshal_result
        if marshal_result and own.marshal_result:
            marshal_result = after(own.marshal_result, marshal_result)
        needs_instance = tool.owner and own.target is None and own.create_instance is None
        chosen = AIFunctionFactoryOptions(
            name=tool.name,
            target=self._instance_of(tool.owner, binder) if tool.owner and needs_instance else None,
            configure_parameter_binding=binder,
            marshal_arguments=self._marshal_arguments,
            marshal_result=marshal_result,
            limits=dataclasses.replace(own.limits or Limits(), **self._settings.limits),
        )
        return overlay(own, chosen)

    def _named_binders(self, services: LayeredServices) -> dict[str, Binder]:
        names = self._settings.binders
        offers = {name: strategy("binder", name, self._plugins, services.types) for name in names}
        secrets = self._scope.host.secrets
        return {name: accountable(o, self._plugins, secrets) for name, o in offers.items()}

    def _instance_of(self, owner: type, binder: Binder | None) -> Constructed:
        # Planned each time, so that the binders hear of the constructor's parameters each time.
        factory = Factory(owner, plan_factory(owner, binder), dispose=True)
        return self._scope.instance_of(owner, factory)

    def _ready_made(
        self, function: AIFunction, services: LayeredServices, binder: Binder | None
    ) -> AIFunction:
        if function.find(CallableFunction):
            self._refuse_to_rebuild(function, services)
        elif binder:
            function = rebound(function, binder)
        if self._marshal_arguments or self._marshal_result:
            return _Marshalled(function, self._marshal_arguments, self._marshal_result)
        return function

    def _refuse_to_rebuild(self, function: AIFunction, services: LayeredServices) -> None:
        why = (
            f"{function.name}, which is a ready-made AIFunction; name the callable that it was "
            "made from as the target"
        )
        parameters = unreachable_parameters.of_ready_made(function)
        self._overrides.refuse_for(parameters, why)
        shown = [p for p in parameters if p.name in function.json_schema.get("properties", ())]
        for name, binder in self._named_binders(services).items():
            if any(map(binder, shown)):
                raise HostError(f"binder {name} cannot be applied to {why}")


def _refuse_misspelt_context(function: AIFunction, context: Mapping[Any, Any]) -> None:
    """Keep a typing slip from silently leaving a trusted parameter at its default."""
    leaf = function.find(CallableFunction)
    read = {each.name for each in leaf.trusted_parameters} if leaf and context else set()
    if not (unset := read - context.keys()):
        return
    for key in context.keys() - read:
        if hint := did_you_mean(key, unset, likeness=0.9):
            raise BindingError(f"{function.name} does not read {key!r} from the context{hint}")


def _made_by_factory(function: AIFunction) -> CallableFunction | None:
    """Give the factory's own function if nothing but the approval mark wraps it."""
    while type(function) is ApprovalRequiredAIFunction:
        function = function.inner
    return function if isinstance(function, CallableFunction) else None


class _Marshalled(DelegatingAIFunction):
    """Puts the chosen marshallers around a function that cannot be rebuilt with them."""

    def __init__(
        self,
        inner: AIFunction,
        marshal_arguments: Callable[..., Any] | None,
        marshal_result: Callable[..., Any] | None,
    ) -> None:
        super().__init__(inner)
        self._marshal_arguments = marshal_arguments
        self._marshal_result = marshal_result
        if marshal_result and not keeps_shape(marshal_result):
            self.return_json_schema = None

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        given = AIFunctionArguments.of(arguments)
        if self._marshal_arguments:
            values = self._marshal_arguments(dict(given), self.inner)
            given = AIFunctionArguments(values, context=given.context, services=given.services)
        result = await self.inner.invoke(given, cancellation=cancellation)
        if self._marshal_result:
            result = self._marshal_result(result, Any, cancellation or CancellationToken())
        return await result if inspect.isawaitable(result) else result
