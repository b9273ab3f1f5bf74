"""Deciding, once, where each parameter's value comes from, and putting a call together."""

import inspect
from collections.abc import Iterable
from typing import Any, NamedTuple

from aifn.functions.arguments import AIFunctionArguments, ServiceProvider
from aifn.functions.cancellation import CancellationToken
from aifn.functions.errors import BindingError, DefinitionError
from aifn.functions.inspection.signature import default_value
from aifn.functions.parameters import Binder, Parameter, ParameterBinding, merge_bindings
from aifn.functions.runtime.call import Call
from aifn.functions.sources import (
    ABSENT,
    FromBinder,
    FromCall,
    FromContext,
    FromDefault,
    FromServices,
    Source,
)

TOKEN = FromCall("the cancellation token", lambda call: call.token)
PROVIDER = FromCall("the service provider", lambda call: call.arguments.services)
ARGUMENTS = FromCall("the arguments object", lambda call: call.arguments)

_Kind = inspect.Parameter
VARIADIC = (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)


class Binding(NamedTuple):
    """One parameter and its origin."""

    parameter: Parameter
    source: Source | None
    """`None` when the value is converted from the model's arguments."""
    visible: bool


def plan_binding(parameter: Parameter, binder: Binder | None) -> Binding:
    """Choose a parameter's source: the token, then a binder, then a marker or special type."""
    if parameter.value_type is CancellationToken:
        return Binding(parameter, TOKEN, visible=False)
    answer = merge_bindings([_ask(binder, parameter), _built_in_binding(parameter)])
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


class CallPlan:
    """A callable's bindings, and the way to pass their values to it."""

    def __init__(self, bindings: Iterable[Binding]) -> None:
        self.bindings = tuple(bindings)
        self.injected = [(b.parameter, b.source) for b in self.bindings if b.source is not None]
        parameters = [binding.parameter for binding in self.bindings]
        by_kind = {parameter.kind: parameter.name for parameter in parameters}
        self._var_positional = by_kind.get(_Kind.VAR_POSITIONAL)
        last = _Kind.POSITIONAL_OR_KEYWORD if self._var_positional else _Kind.POSITIONAL_ONLY
        self._positional = [p.name for p in parameters if p.kind <= last]
        self.all_by_keyword = not self._positional and not self._var_positional

    async def inject(self, values: dict[str, Any], call: Call) -> None:
        """Add the values that do not come from the model, left to right."""
        for parameter, source in self.injected:
            value = await source.resolve(parameter, call)
            if value is ABSENT or value is parameter.default:
                if parameter.has_default:
                    values[parameter.name] = default_value(parameter)
                elif parameter.kind not in VARIADIC:
                    raise BindingError(f"parameter '{parameter.name}' was given no value")
            elif parameter.kind is _Kind.VAR_KEYWORD:
                values.update(value)
            else:
                values[parameter.name] = value

    def take_positional(self, values: dict[str, Any]) -> list[Any]:
        """Remove, in order, the values that cannot be passed by keyword."""
        positional = [values.pop(name) for name in self._positional]
        if self._var_positional:
            positional += values.pop(self._var_positional, ())
        return positional
