"""Building a tool that was found into a function, by the settings in force.

Some parameters cannot be overridden, such as one that a partial has fixed. An override that matches
such a parameter is an error, since the tool would use the real thing in silence.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from aifn.common.errors import ArgumentError, BindingError, HostError, Problem
from aifn.common.scoped import Scoped
from aifn.common.secrets import names_in_force
from aifn.common.wording import did_you_mean, format_path, is_within
from aifn.functions.arguments.repair import read_text
from aifn.functions.base import AIFunction, ApprovalRequiredAIFunction, DelegatingAIFunction
from aifn.functions.binding.factories import Binding, CallPlan, Factory
from aifn.functions.binding.planning import plan_binding, plan_factory
from aifn.functions.binding.services import Constructed, LayeredServices
from aifn.functions.binding.sources import Binder, Parameter, chain_binders
from aifn.functions.declaration import shape_of
from aifn.functions.function import CallableFunction, create_with, keeps_shape
from aifn.functions.inputs import AIFunctionArguments, CancellationToken
from aifn.functions.options import (
    AIFunctionFactoryOptions,
    inherited_options,
    overlay,
    recorded_options,
)
from aifn.functions.running import Call, directly
from aifn.functions.signature.parameter import DeclaredParameter
from aifn.functions.signature.reading import read_signature
from aifn.host.collecting import Tool
from aifn.host.hosted import HostedFunction
from aifn.host.overrides import Matches
from aifn.host.plugins import Plugin, call_hook
from aifn.host.strategies import as_json, chained, named_binder, named_marshaller, strategy
from aifn.schema.text import Limits
from aifn.schema.validate import unknown_key

if TYPE_CHECKING:
    from aifn.host.scope import Scope


def _all_parameters(function: AIFunction) -> list[Parameter]:
    """List the parameters of a function's callable, and the further keys of its schema."""
    signature = function.python_signature
    own = [Parameter.of(each) for each in signature.parameters] if signature else []
    shown = function.json_schema.get("properties", ())
    return own + [Parameter(name) for name in shown if all(p.name != name for p in own)]


def _fixed_by_partial(subject: Any) -> Iterator[DeclaredParameter]:
    """Yield the parameters to which a partial has given values."""
    if isinstance(subject, functools.partial):
        left = {parameter.name for parameter in read_signature(subject).parameters}
        yield from (p for p in read_signature(subject.func).parameters if p.name not in left)
        yield from (Parameter(name, type(value)) for name, value in subject.keywords.items())


def _behind_kwargs(cls: type) -> Iterator[DeclaredParameter]:
    """Yield the parameters of base classes that a constructor reaches only through `**kwargs`."""
    found = (vars(base).get("__init__") for base in cls.__mro__)
    inits = [init for init in found if inspect.isfunction(init)]
    if inits and inits[0].__code__.co_flags & inspect.CO_VARKEYWORDS:
        named = inspect.signature(inits[0]).parameters
        for init in inits[1:]:
            parameters = read_signature(init).parameters
            yield from (p for p in parameters if p.name not in named and p.has_default)


def _constructor_parameters(subject: Any) -> list[DeclaredParameter]:
    """List the constructor's parameters of the object that a method is bound to."""
    init = inspect.getattr_static(type(getattr(subject, "__self__", None)), "__init__")
    if not inspect.ismethod(subject) or not inspect.isfunction(init):
        return []
    own = {parameter.name for parameter in read_signature(subject).parameters}
    return [p for p in read_signature(init).parameters if p.name not in own]


def _rebound(function: AIFunction, binder: Binder) -> AIFunction:
    """Ask a binder about the keys of a function's schema, and about its trusted parameters."""
    shown = [Parameter(name) for name in function.json_schema.get("properties", ())]
    bindings = [plan_binding(each, binder) for each in (*shown, *function.trusted_parameters)]
    filled = [each for each in bindings if each.source]
    return _Rebound(function, filled) if filled else function


class _Rebound(DelegatingAIFunction):
    """Fills some keys itself, hiding them, and hands trusted parameters over in the context."""

    def __init__(self, inner: AIFunction, bindings: list[Binding]) -> None:
        super().__init__(inner)
        self.plan = CallPlan(bindings)
        self.injected_parameters = {each.parameter.name: each for each in bindings}
        schema, trusted = inner.json_schema, inner.trusted_parameters
        self._keys = {each.parameter.name for each in bindings if each.parameter not in trusted}
        properties = {k: v for k, v in schema.get("properties", {}).items() if k not in self._keys}
        required = [key for key in schema.get("required", ()) if key not in self._keys]
        if self._keys:
            self.json_schema = schema | {"properties": properties, "required": required}

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        given = AIFunctionArguments.of(arguments)
        if sent := sorted(self._keys & given.keys()):
            shape = shape_of(self)
            raise ArgumentError(
                Problem(format_path((k,)), unknown_key(k, shape, given)) for k in sent
            )
        call = Call(given, cancellation or CancellationToken(), directly)
        try:
            result = await self._filled(call)
        except BaseException as error:
            await call.lifetime.close(directly, error)
            raise
        await call.lifetime.close(directly)
        return result

    async def _filled(self, call: Call) -> Any:
        given, shape = call.arguments, shape_of(self.inner)
        values: dict[str, Any] = {}
        await self.plan.inject(values, call)
        keys = {key: values.pop(key) for key in self._keys}
        typed = {k: read_text(v, shape.child(k)) if type(v) is str else v for k, v in keys.items()}
        arguments = AIFunctionArguments(
            given | typed, context=given.context | values, services=given.services
        )
        try:
            return await self.inner.invoke(arguments, cancellation=call.token)
        except ArgumentError as error:
            own = [key for key in keys for each in error.problems if is_within(each.path, key)]
            if own:  # The model cannot mend that, and must not be shown the value.
                raise BindingError(f"the value supplied for {own[0]!r} does not fit") from None
            raise


class Builder:
    """Lays the user's settings over a tool's own options, and lets plugins wrap the result."""

    def __init__(self, scope: "Scope") -> None:
        self._scope = scope
        self._settings = settings = scope.settings
        self._plugins = scope.host.plugins
        self._cache = scope.host.cache
        self._overrides = scope.overrides
        self._marshal_arguments = self._marshaller("arg-marshaller", settings.arg_marshaller)
        self._marshal_result = self._marshaller("result-marshaller", settings.result_marshaller)

    def _marshaller(self, kind: str, name: str | None) -> Callable[..., Any] | None:
        offer = None if name is None else strategy(kind, name, self._plugins)
        if offer is None or offer.function is as_json:  # The function has its options.
            return None
        return named_marshaller(kind, offer)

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
        marshal = self._marshal_result
        hosted.writes_text = not keeps_shape(marshal) if marshal else function.writes_text
        return hosted

    def _wrap(self, function: AIFunction, plugin: Plugin, hook: Callable[..., Any]) -> AIFunction:
        def wrap() -> AIFunction:
            wrapper = call_hook(hook, function=function, config=plugin.config)
            if wrapper is not None and not isinstance(wrapper, AIFunction):
                raise HostError(f"it must return an AIFunction or None, not {wrapper!r:.60}")
            return function if wrapper is None else wrapper

        wrapper = self._plugins.guarded(plugin, "in aifn_wrap_function", wrap)
        lost_mark = function.requires_approval and not wrapper.requires_approval
        return ApprovalRequiredAIFunction(wrapper) if lost_mark else wrapper

    def _create(self, tool: Tool, services: LayeredServices, matches: Matches) -> AIFunction:
        overrides = functools.partial(self._overrides.for_tool, matches)
        binder = chain_binders([overrides, *self._named_binders(services).values()])
        if not isinstance(tool.subject, AIFunction):
            attribute = getattr(tool.subject, "__name__", "")
            inherited = inherited_options(tool.owner, attribute) if tool.owner else None
            own = overlay(recorded_options(tool.subject) or inherited)
            created = create_with(tool.subject, self._options(tool, own, binder), self._cache)
            self._refuse_out_of_reach(tool)
            return created
        if made := _made_by_factory(tool.subject):
            needs_approval = tool.subject.requires_approval
            own = dataclasses.replace(made.options, requires_approval=needs_approval)
            return create_with(made.underlying, self._options(tool, own, binder), self._cache)
        return self._ready_made(tool.subject, services, binder)

    def _refuse_out_of_reach(self, tool: Tool) -> None:
        if not self._settings.overrides:
            return
        why = f"{tool.target}, where a partial has fixed that parameter"
        self._overrides.refuse_for(_fixed_by_partial(tool.subject), why)
        why = f"{tool.target}, whose instance was made already; name its class in the target"
        self._overrides.refuse_for(_constructor_parameters(tool.subject), why, only="provide")
        if tool.owner:
            why = f"{tool.target}, whose constructor takes that parameter only through **kwargs"
            self._overrides.refuse_for(_behind_kwargs(tool.owner), why)

    def _options(
        self, tool: Tool, own: AIFunctionFactoryOptions, binder: Binder | None
    ) -> AIFunctionFactoryOptions:
        marshal_result = self._marshal_result
        if marshal_result and own.marshal_result:
            marshal_result = chained(own.marshal_result, marshal_result)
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
        return {name: named_binder(o, self._plugins, secrets) for name, o in offers.items()}

    def _instance_of(self, owner: type, binder: Binder | None) -> Constructed:
        # Planned each time, so that the binders hear of the constructor's parameters each time.
        factory = Factory(owner, plan_factory(owner, binder), dispose=True)
        return self._scope.instance_of(owner, factory)

    def _ready_made(
        self, function: AIFunction, services: LayeredServices, binder: Binder | None
    ) -> AIFunction:
        if function.python_signature:
            self._refuse_to_rebuild(function, services)
        elif binder:
            function = _rebound(function, binder)
        if self._marshal_arguments or self._marshal_result:
            return _Marshalled(function, self._marshal_arguments, self._marshal_result)
        return function

    def _refuse_to_rebuild(self, function: AIFunction, services: LayeredServices) -> None:
        why = (
            f"{function.name}, which is a ready-made AIFunction; name the callable that it was "
            "made from as the target"
        )
        parameters = _all_parameters(function)
        self._overrides.refuse_for(parameters, why)
        shown = [p for p in parameters if p.name in function.json_schema.get("properties", ())]
        for name, binder in self._named_binders(services).items():
            if any(map(binder, shown)):
                raise HostError(f"binder {name} cannot be applied to {why}")


def _refuse_misspelt_context(function: AIFunction, context: Mapping[Any, Any]) -> None:
    """Keep a typing slip from silently leaving a trusted parameter at its default."""
    if not (context and function.python_signature):
        return
    read = {each.name for each in function.trusted_parameters}
    unset = read - context.keys()
    for key in context.keys() - read if unset else ():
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
