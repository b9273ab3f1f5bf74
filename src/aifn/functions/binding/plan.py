"""Where each of a callable's parameters gets its value, and how the values are passed to it."""

import inspect
from collections.abc import Iterable
from typing import Any, NamedTuple

from aifn.functions.binding.parameter import Parameter
from aifn.functions.binding.sources import (
    ABSENT,
    Source,
)
from aifn.functions.errors import BindingError
from aifn.functions.running.call import Call
from aifn.functions.signature.reading import default_value

_Kind = inspect.Parameter
VARIADIC = (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)


class Binding(NamedTuple):
    """One parameter and its origin."""

    parameter: Parameter
    source: Source | None
    """`None` when the value is converted from the model's arguments."""
    visible: bool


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
