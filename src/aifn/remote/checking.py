"""Holding arguments to a JSON schema that someone else wrote."""

import abc
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from aifn.functions.base import AIFunction
from aifn.functions.cancellation import CancellationToken
from aifn.functions.declaration import shape_of
from aifn.functions.errors import ArgumentError, Problem
from aifn.functions.json.shape import Shape
from aifn.functions.json.text import WrittenFloat
from aifn.functions.json.validate import JsonValidator
from aifn.functions.json.walk import JsonSchema
from aifn.functions.results.projector import any_to_json
from aifn.functions.wording import Path, format_path


class CheckedFunction(AIFunction):
    """A function whose arguments are checked against its `json_schema`, and then sent as JSON."""

    @abc.abstractmethod
    async def send(self, arguments: dict[str, Any]) -> Any:
        """Make the call, with arguments that fit. The token cancels this."""

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        values = _sendable(dict(arguments or {}), shape_of(self), ())
        if problems := schema_problems(values, self.json_schema):
            raise ArgumentError(problems)
        sending = self.send(values)
        return await (sending if cancellation is None else cancellation.run(sending))


def _sendable(value: Any, shape: Shape, path: Path) -> Any:
    """Make plain JSON."""
    if isinstance(value, dict):
        shape = shape.narrowed_to(value)
        return {str(k): _sendable(v, shape.child(str(k)), (*path, k)) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_sendable(item, shape.child(i), (*path, i)) for i, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        raise ArgumentError([Problem(format_path(path), "expected a finite number")])
    if type(value) is WrittenFloat and Decimal(repr(value)) != Decimal(float.__repr__(value)):
        return _with_every_digit(value, shape, path)
    return any_to_json(value)


def _with_every_digit(value: WrittenFloat, shape: Shape, path: Path) -> int | str:
    """Send a number that no float holds as an integer, or as text where a decimal may be that."""
    if {"string", "number"} <= shape.kinds and "object" not in shape.kinds:
        return repr(value)
    if (exact := Decimal(repr(value))) == exact.to_integral_value():
        return int(exact)
    message = f"has more digits than can be sent to this tool; the nearest is {float(value)!r}"
    raise ArgumentError([Problem(format_path(path), message)])


def schema_problems(value: Any, schema: JsonSchema) -> list[Problem]:
    """List where a value breaks a schema. A reference that leads outside it allows anything."""
    return JsonValidator(schema).problems(value)
