"""Deciding, once, where each parameter's value comes from."""

import inspect
from collections.abc import Callable
from typing import Any

from aifn.functions.binding.binders import Binder, ParameterBinding, merge_bindings
from aifn.functions.binding.dependencies import FromDependency, FromFramework, dependency_function
from aifn.functions.binding.parameter import Parameter
from aifn.functions.binding.plan import VARIADIC, Binding, CallPlan
from aifn.functions.binding.sources import (
    FromBinder,
    FromCall,
    FromContext,
    FromDefault,
    FromServices,
    Source,
)
from aifn.functions.call_arguments import AIFunctionArguments, ServiceProvider
from aifn.functions.cancellation import CancellationToken
from aifn.functions.errors import DefinitionError
from aifn.functions.signature.parameter import DeclaredParameter, is_dependency
from aifn.functions.signature.reading import read_signature

TOKEN = FromCall("the cancellation token", lambda call: call.token)
PROVIDER = FromCall("the service provider", lambda call: call.arguments.services)
ARGUMENTS = FromCall("the arguments object", lambda call: call.arguments)


def plan_binding(parameter: Parameter, binder: Binder | None) -> Binding:
    """Choose a parameter's source: the token, then a binder, then a marker or special type."""
    if parameter.value_type is CancellationToken:
        return Binding(parameter, TOKEN, visible=False)
    answer = merge_bindings([_ask(binder, parameter), _built_in_binding(parameter)])
    if dependency := next(filter(is_dependency, reversed(parameter.metadata)), None):
        bind = answer and answer.bind
        answer = ParameterBinding(bind or _dependency(dependency, parameter, binder), True)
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
    bindings = (plan_binding(Parameter.of(each), binder) for each in _parameters(function))
    return CallPlan(Binding(b.parameter, b.source or FromServices(), False) for b in bindings)


def _dependency(marker: Any, parameter: Parameter, binder: Binder | None) -> Source:
    function = dependency_function(marker, parameter)
    if function is None:
        return FromFramework(type(marker).__name__.lstrip("_"))
    return FromDependency(marker, function, plan_factory(function, binder))


def _parameters(function: Callable[..., Any]) -> list[DeclaredParameter]:
    try:
        inspect.signature(function)
    except ValueError:  # Written in C, as `dict` is: all that can be done is to call it bare.
        return []
    except NameError:
        pass
    return [p for p in read_signature(function).parameters if p.kind not in VARIADIC]
