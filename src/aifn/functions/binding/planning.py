"""Deciding, once, where each parameter's value comes from."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from aifn.common.errors import DefinitionError
from aifn.functions.binding.dependencies import (
    FromCallArgument,
    FromFastAPI,
    FromFastMCP,
    FromFramework,
    FromRequest,
    FromScopes,
    dependency_function,
)
from aifn.functions.binding.factories import VARIADIC, Binding, CallPlan
from aifn.functions.binding.routes import refuse_unloaded_app, routes_to
from aifn.functions.binding.sources import (
    Binder,
    FromBinder,
    FromCall,
    FromContext,
    FromDefault,
    FromServices,
    Parameter,
    ParameterBinding,
    Source,
    merge_bindings,
)
from aifn.functions.call_arguments import AIFunctionArguments, ServiceProvider
from aifn.functions.cancellation import CancellationToken
from aifn.functions.running.call import Call
from aifn.functions.signature.parameter import DeclaredParameter, is_dependency
from aifn.functions.signature.reading import read_signature, split_metadata

TOKEN = FromCall("the cancellation token", lambda call: call.token)
PROVIDER = FromCall("the service provider", lambda call: call.arguments.services)
ARGUMENTS = FromCall("the arguments object", lambda call: call.arguments)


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
    return Binding(parameter, FromDefault(), visible)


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


def plan_factory(function: Callable[..., Any], binder: Binder | None = None) -> CallPlan:
    """Plan a factory or a constructor. What no binder or marker fills comes from the services."""
    return _plan(map(Parameter.of, _parameters(function)), binder)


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
    return FromFastAPI(marker, function, scopes, lambda f: _plan_for_fastapi(f, binder, scopes))


def _plan_for_fastapi(
    function: Callable[..., Any], binder: Binder | None, scopes: tuple[str, ...]
) -> CallPlan:
    def bind(parameter: Parameter) -> Binding:
        wants_scopes = getattr(parameter.value_type, "__name__", "") == "SecurityScopes"
        unbound = FromScopes(scopes) if wants_scopes else FromRequest()
        return Binding(parameter, plan_binding(parameter, binder, scopes).source or unbound, False)

    return CallPlan(bind(Parameter.of(each)) for each in _parameters(function))


def _for_fastmcp(marker: Any, function: Callable[..., Any], binder: Binder | None) -> Source:
    """The keywords of `Depends(f, key=...)` replace `f`'s defaults, and may be dependencies."""
    keywords = getattr(marker, "bindings", {})
    fixed = {name: value for name, value in keywords.items() if not is_dependency(value)}
    if fixed:
        function = functools.partial(function, **fixed)
    declared = {each.name: Parameter.of(each) for each in _parameters(function)}
    for name in (name for name in keywords if name not in fixed):
        declared[name] = replace(declared.get(name, Parameter(name)), metadata=(keywords[name],))
    return FromFastMCP(marker, function, _plan(declared.values(), binder))


def _parameters(function: Callable[..., Any]) -> list[DeclaredParameter]:
    try:
        inspect.signature(function)
    except ValueError:  # Written in C, as `dict` is: all that can be done is to call it bare.
        return []
    except NameError:
        pass
    return [p for p in read_signature(function).parameters if p.kind not in VARIADIC]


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
    annotation, metadata = (
        (Any, (dependency,)) if is_dependency(dependency) else split_metadata(dependency)
    )
    function = next(filter(is_dependency, reversed(metadata))).dependency or annotation
    return Parameter(getattr(function, "__name__", type(function).__name__), annotation, metadata)
