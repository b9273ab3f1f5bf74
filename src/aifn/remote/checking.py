"""Functions that check their arguments against a third party's JSON schema, then send them."""

import abc
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from aifn.common.errors import ArgumentError, Problem
from aifn.common.wording import JsonPath, format_path
from aifn.functions.base import AIFunction
from aifn.functions.cancellation import CancellationToken
from aifn.functions.declaration import shape_of
from aifn.functions.results.result_type import any_to_json
from aifn.schema.shape import Shape
from aifn.schema.text import WrittenFloat
from aifn.schema.validate import JsonValidator
from aifn.schema.walk import JsonSchema


class CheckedFunction(AIFunction):
    """A function whose arguments are checked against its `json_schema`, and then sent as JSON."""

    keeps_digits = False
    """Set this if `send` writes numbers without rounding them to floats, as `write_json` does."""

    @property
    def is_checked(self) -> bool:
        """Whether the arguments of a call that is made now are checked."""
        return True

    @abc.abstractmethod
    async def send(self, arguments: dict[str, Any]) -> Any:
        """Make the call, with arguments that fit the schema. Cancelling the call cancels this."""

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        shape = shape_of(self) if self.is_checked else Shape.of({})
        values = self._sendable(dict(arguments or {}), shape, ())
        if self.is_checked:
            self.check_before_sending(values, self.json_schema)
        sending = self.send(values)
        return await (sending if cancellation is None else cancellation.run(sending))

    def check_before_sending(self, arguments: Mapping[str, Any], schema: JsonSchema) -> None:
        problems = schema_problems(dict(arguments), schema) if self.is_checked else []
        if problems:
            raise ArgumentError(problems)

    def _sendable(self, value: Any, shape: Shape, path: JsonPath) -> Any:
        """Convert a value to plain JSON, without rounding a number."""
        if isinstance(value, dict):
            shape = shape.narrowed_to(value)
            parts = ((str(key), item) for key, item in value.items())
            return {k: self._sendable(v, shape.child(k), (*path, k)) for k, v in parts}
        if isinstance(value, list | tuple):
            return [self._sendable(v, shape.child(i), (*path, i)) for i, v in enumerate(value)]
        if type(value) is WrittenFloat and self.keeps_digits and not self.is_checked:
            return value
        if isinstance(value, float) and not math.isfinite(value):
            raise ArgumentError([Problem(format_path(path), "expected a finite number")])
        if type(value) is not WrittenFloat:
            return any_to_json(value)
        if Decimal(repr(value)) != Decimal(float.__repr__(value)):
            return _with_every_digit(value, shape, path, self.keeps_digits)
        return value if self.keeps_digits else float(value)


def _with_every_digit(value: WrittenFloat, shape: Shape, path: JsonPath, can_be_sent: bool) -> Any:
    """Send a number that no float holds as an integer, or as text where a decimal may be that."""
    if {"string", "number"} <= shape.kinds and "object" not in shape.kinds:
        return repr(value)
    exact = Decimal(repr(value))
    if exact == exact.to_integral_value():
        return int(exact)
    if can_be_sent:
        return value
    message = f"has more digits than can be sent to this tool; the nearest is {float(value)!r}"
    raise ArgumentError([Problem(format_path(path), message)])


def schema_problems(value: Any, schema: JsonSchema) -> list[Problem]:
    """List where a value breaks a schema. A reference that leads outside it allows anything."""
    return JsonValidator(schema).problems(value)


def schema_check(schema: JsonSchema) -> Callable[[Any], bool]:
    """Make a function that returns whether a value fits a schema. It is quicker to reuse."""
    return JsonValidator(schema).is_valid
