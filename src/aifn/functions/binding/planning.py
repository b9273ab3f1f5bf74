"""Deciding, once, where each parameter's value comes from.

That includes the `Depends(...)` of FastAPI and FastMCP, neither of which is imported.
"""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from aifn.common.errors import ArgumentError, BindingError, DefinitionError, Problem
from aifn.functions.arguments.converter import keys_of
from aifn.functions.binding.factories import Binding, CallPlan, Factory, Pending
from aifn.functions.binding.routes import (
    Overrides,
    override_of,
    overrides_for,
    refuse_unloaded_app,
    routes_to,
)
from aifn.functions.binding.sources import (
    ABSENT,
    Binder,
    FromBinder,
    FromCall,
    FromContext,
    FromServices,
    Parameter,
    ParameterBinding,
    Source,
    merge_bindings,
)
from aifn.functions.inputs import AIFunctionArguments, CancellationToken, ServiceProvider
from aifn.functions.results.fallbacks import LEAVES
from aifn.functions.results.result_type import any_to_json
from aifn.functions.running import Call, Lifetime
from aifn.functions.signature.parameter import VARIADIC, is_dependency
from aifn.functions.signature.reading import read_signature, split_metadata
from aifn.schema import text as json_text

_Function = Callable[..., Any]

TOKEN = FromCall("the cancellation token", lambda call: call.token)
PROVIDER = FromCall("the service provider", lambda call: call.arguments.services)
ARGUMENTS = FromCall("the arguments object", lambda call: call.arguments)
_DEFAULT = FromCall("its default", lambda _: ABSENT)


@dataclass
class CalledTool:
    """What the dependencies of one call can know of its tool."""

    definition: object
    plan: CallPlan
    keys: Mapping[str, list[str]]
    """The keys under which a model can give each parameter."""
    values: dict[str, Any]
    """The converted arguments."""

    @cached_property
    def overrides(self) -> list[list[Overrides]]:
        """The `dependency_overrides` of the applications that serve it."""
        return overrides_for(self.definition)


def dependency_function(marker: Any, parameter: Parameter) -> _Function | None:
    """Return what a marker calls, or `None` if only its own framework can supply the value."""
    if hasattr(marker, "dependency"):  # FastAPI's. A bare `Depends()` means the parameter's class.
        function: _Function = marker.dependency or parameter.value_type
        return function
    return getattr(marker, "factory", None)


def dependency_names(parameter: Parameter) -> list[str]:
    """List the name of the function that a parameter depends on, by which it can be overridden."""
    functions = (dependency_function(m, parameter) for m in parameter.metadata if is_dependency(m))
    return [each.__name__ for each in functions if each and hasattr(each, "__name__")]


class FromFastAPI(Source):
    """Calls a dependency or its override, with the cache that FastAPI keeps for one request."""

    def __init__(
        self, marker: Any, function: _Function, binder: Binder | None, scopes: tuple[str, ...]
    ) -> None:
        self._function, self._binder, self._scopes = function, binder, scopes
        self._use_cache = marker.use_cache
        self._real = self._factory_of(function)
        self.label = f"the dependency {self._real.name}"
        self.uses_scopes: bool = bool(getattr(marker, "scopes", None)) or any(
            getattr(source, "uses_scopes", False) for _, source in self._real.plan.injected
        )
        # A generator's default scope is "request". Each scope has its own value.
        core = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
        is_generator = inspect.isgeneratorfunction(core) or inspect.isasyncgenfunction(core)
        scope = getattr(marker, "scope", None) or ("request" if is_generator else None)
        self._key = function, frozenset(scopes if self.uses_scopes else ()), scope

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        factory, cache = self._factory_for(call), call.lifetime.made
        if self._use_cache and self._key in cache:
            await factory.plan.inject({}, call)  # Those of its own that are not cached run again.
            return cache[self._key]
        value = await copy.copy(factory).make_once(call)
        cache.setdefault(self._key, value)
        return value

    def _factory_for(self, call: Call) -> Factory:
        overrides = call.tool.overrides if call.tool else overrides_for(None)
        function = override_of(self._function, overrides)
        # An override is not kept, since it could keep its application alive.
        return self._real if function is self._function else self._factory_of(function)

    def _factory_of(self, function: _Function) -> Factory:
        return Factory(function, CallPlan(map(self._bind, _parameters(function))))

    def _bind(self, parameter: Parameter) -> Binding:
        wants_scopes = getattr(parameter.value_type, "__name__", "") == "SecurityScopes"
        unbound = FromScopes(self._scopes) if wants_scopes else FromRequest()
        source = plan_binding(parameter, self._binder, self._scopes).source
        return Binding(parameter, source or unbound, visible=False)


class FromFastMCP(Factory, Source):
    """Calls a dependency once for each call, however many parameters name it."""

    def __init__(self, marker: Any, function: _Function, plan: CallPlan) -> None:
        super().__init__(function, plan)
        self.name = getattr(marker.factory, "__name__", self.name)
        self.label = f"the dependency {self.name}"
        self._identity = marker.factory, getattr(marker, "bindings", {})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FromFastMCP) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self.name)

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        return await self.make_once(call)

    def _open(self, made: Any, lifetime: Lifetime) -> Any:
        """FastMCP also enters a context manager that a plain function returns."""
        if isinstance(made, contextlib.AbstractAsyncContextManager):
            return Pending(self, lifetime, lambda: lifetime.enter_async(made))
        if isinstance(made, contextlib.AbstractContextManager):
            return lifetime.enter(made)
        return super()._open(made, lifetime)


class FromRequest(FromServices):
    """A plain parameter of a FastAPI dependency: the tool's argument of that name, or a service."""

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        place = _place_in_request(parameter)
        bindings = call.tool.plan.bindings if call.tool else ()
        same = next((b for b in bindings if _place_in_request(b.parameter) == place), None)
        if same is None or any(map(is_dependency, same.parameter.metadata)):
            return await super().resolve(parameter, call)
        keys = call.tool.keys.get(same.parameter.name, [place[1]])
        # What the model left out, FastAPI leaves to the dependency's own default.
        is_given = same.source is not None or any(key in call.arguments for key in keys)
        value = await _value_of(same, call) if is_given else None
        if value is not None:
            return _as_declared(parameter, same.parameter, value, keys[0])
        if not parameter.has_default:
            raise ArgumentError([Problem(keys[0], "is missing, and a dependency requires it")])
        return ABSENT


def _place_in_request(parameter: Parameter) -> tuple[str, str]:
    """Name a parameter as a request does. An argument must not pass for a trusted header."""
    kinds = (getattr(getattr(item, "in_", None), "value", "") for item in parameter.metadata)
    kind = next((each for each in kinds if each in ("header", "cookie")), "")
    name = keys_of(parameter, camel_case=False)[0]
    return kind, name.lower().replace("_", "-") if kind == "header" else name


async def _value_of(binding: Binding, call: Call) -> Any:
    parameter, values = binding.parameter, call.tool.values
    if binding.source is None:
        return values.get(parameter.name)
    value = await binding.source.resolve(parameter, call)
    return None if value is ABSENT else value


def _as_declared(parameter: Parameter, of_tool: Parameter, value: Any, key: str) -> Any:
    """Read a tool's argument by the type and the constraints that a dependency gives it."""
    if parameter.annotation is Any and isinstance(value, LEAVES):  # A URL holds only text.
        return _as_text(value)
    is_same_type = parameter.value_type == of_tool.value_type
    if is_same_type and parameter.metadata in ((), of_tool.metadata):
        return value
    try:
        is_scalar = isinstance(value, LEAVES) and not is_same_type
        return parameter.convert(_as_text(value) if is_scalar else value)
    except BindingError as error:
        raise ArgumentError([Problem(key, f"was refused by a dependency: {error}")]) from None


def _as_text(value: object) -> str:
    plain = any_to_json(value)
    return plain if isinstance(plain, str) else json_text.dumps(plain)


@dataclass(eq=False)
class FromCallArgument(Source):
    """FastMCP's `CallArgument()`: what the tool itself receives for a parameter."""

    marker: Any
    label = "an argument of the tool"

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        name = self.marker.parameter or parameter.name
        for binding in call.tool.plan.bindings if call.tool else ():
            if binding.parameter.name == name and binding.parameter is not parameter:
                return await _value_of(binding, call)
        if self.marker.optional:
            return None
        if getattr(self.marker, "default", ABSENT) is not ABSENT:
            return self.marker.default
        return await FromFramework("CallArgument").resolve(parameter, call)


@dataclass(eq=False)
class FromScopes(Source):
    """FastAPI's `SecurityScopes`: those that the `Security(...)` markers above ask for."""

    scopes: tuple[str, ...]
    uses_scopes = True
    label = "the security scopes"

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        return parameter.value_type(scopes=[*dict.fromkeys(self.scopes)])


@dataclass(eq=False)
class FromFramework(Source):
    """A value such as `CurrentRequest()`, which exists only inside its framework's server."""

    label: str

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        raise BindingError(
            f"parameter '{parameter.name}' is filled by {self.label}, which only its own framework "
            f"can supply; pass --provide {parameter.name}=MODULE:ATTR, or --bind for a plain value"
        )


def plan_binding(
    parameter: Parameter, binder: Binder | None, scopes: tuple[str, ...] = ()
) -> Binding:
    """Choose a parameter's source: the token, then a binder, then a marker or special type.

    `scopes` are those of the `Security(...)` markers that lead to the parameter.
    """
    if parameter.value_type is CancellationToken:
        return Binding(parameter, TOKEN, visible=False)
    answer = merge_bindings([_ask(binder, parameter), _built_in_binding(parameter)])
    dependency = next(filter(is_dependency, reversed(parameter.metadata)), None)
    if dependency:
        bind = answer and answer.bind
        answer = ParameterBinding(bind or _dependency(dependency, parameter, binder, scopes), True)
    if answer is None:
        return Binding(parameter, None, visible=True)
    visible = not answer.exclude_from_schema
    if answer.bind is not None:
        source = answer.bind if isinstance(answer.bind, Source) else FromBinder(answer.bind)
        return Binding(parameter, source, visible)
    if visible:
        return Binding(parameter, None, visible)
    if not parameter.has_default and parameter.kind not in VARIADIC:
        raise DefinitionError(
            f"parameter '{parameter.name}' is hidden from the model, and nothing fills it; "
            "give it a default or a bind function"
        )
    return Binding(parameter, _DEFAULT, visible)


def _ask(binder: Binder | None, parameter: Parameter) -> ParameterBinding | None:
    answer: object = binder(parameter) if binder else None
    if answer is None or isinstance(answer, ParameterBinding):
        return answer
    raise DefinitionError(
        f"a binder answered {type(answer).__name__} for parameter '{parameter.name}'; "
        "it must return a ParameterBinding or None"
    )


def _built_in_binding(parameter: Parameter) -> ParameterBinding | None:
    for item in parameter.metadata:
        # Forgetting the parentheses must not show a trusted parameter to the model.
        marker = item() if item is FromServices or item is FromContext else item
        if isinstance(marker, Source):
            return ParameterBinding(marker, exclude_from_schema=True)
    if parameter.value_type is ServiceProvider:
        return ParameterBinding(PROVIDER, exclude_from_schema=True)
    if parameter.value_type is AIFunctionArguments:
        return ParameterBinding(ARGUMENTS, exclude_from_schema=True)
    return None


def plan_factory(function: _Function, binder: Binder | None = None) -> CallPlan:
    """Plan a factory or a constructor. What no binder or marker fills comes from the services."""
    return _plan(_parameters(function), binder)


def _plan(parameters: Iterable[Parameter], binder: Binder | None) -> CallPlan:
    bindings = (plan_binding(each, binder) for each in parameters)
    return CallPlan(Binding(b.parameter, b.source or FromServices(), False) for b in bindings)


def _dependency(
    marker: Any, parameter: Parameter, binder: Binder | None, scopes: tuple[str, ...]
) -> Source:
    kind, function = type(marker).__name__.lstrip("_"), dependency_function(marker, parameter)
    if function is None:
        return FromCallArgument(marker) if kind == "CallArgument" else FromFramework(kind)
    if hasattr(marker, "factory"):
        return _for_fastmcp(marker, function, binder)
    scopes += tuple(getattr(marker, "scopes", None) or ())
    return FromFastAPI(marker, function, binder, scopes)


def _for_fastmcp(marker: Any, function: _Function, binder: Binder | None) -> Source:
    """The keywords of `Depends(f, key=...)` replace `f`'s defaults, and may be dependencies."""
    keywords = getattr(marker, "bindings", {})
    fixed = {name: value for name, value in keywords.items() if not is_dependency(value)}
    if fixed:
        function = functools.partial(function, **fixed)
    declared = {each.name: each for each in _parameters(function)}
    for name in (name for name in keywords if name not in fixed):
        declared[name] = replace(declared.get(name, Parameter(name)), metadata=(keywords[name],))
    return FromFastMCP(marker, function, _plan(declared.values(), binder))


def _parameters(function: _Function) -> list[Parameter]:
    try:
        inspect.signature(function)
    except ValueError:  # Written in C, as `dict` is: all that can be done is to call it bare.
        return []
    except NameError:  # An annotation that cannot be resolved, which `read_signature` allows.
        pass
    return [Parameter.of(p) for p in read_signature(function).parameters if p.kind not in VARIADIC]


class Guards:
    """The `dependencies=[...]` of all of a function's FastAPI routes, which run before it."""

    def __init__(self, definition: Any, binder: Binder | None) -> None:
        self._definition, self._binder = definition, binder
        self._planned: tuple[list[Any], CallPlan] = [], CallPlan(())
        self._may_lack_app = True
        self.plan()  # A binder learns now which of its names are used.

    def plan(self) -> CallPlan:
        """Plan those that the routes have now. One that two routes share runs once."""
        markers: list[Any] = []
        for route in routes_to(self._definition):
            markers += [each for each in route.dependencies if each not in markers]
        planned = self._planned
        if markers != planned[0]:
            bindings = (plan_binding(_as_parameter(each), self._binder) for each in markers)
            planned = self._planned = markers, CallPlan(bindings)
        return planned[1]

    async def run(self, call: Call) -> None:
        """Run them, and drop their values. This is a step of the call."""
        if self._may_lack_app:
            routes = routes_to(self._definition)
            if routes and not routes[0].is_served:
                refuse_unloaded_app(self._definition)
            self._may_lack_app = False
        await self.plan().inject({}, call)


def _as_parameter(dependency: Any) -> Parameter:
    """A route lists either `Depends(...)` or an `Annotated` type that holds one."""
    is_bare = is_dependency(dependency)
    annotation, metadata = (Any, (dependency,)) if is_bare else split_metadata(dependency)
    function = next(filter(is_dependency, reversed(metadata))).dependency or annotation
    return Parameter(getattr(function, "__name__", type(function).__name__), annotation, metadata)
