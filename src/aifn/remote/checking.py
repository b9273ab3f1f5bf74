"""Holding arguments to a JSON schema that someone else wrote."""

import abc
import itertools
import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from aifn.functions.base import AIFunction, shape_of
from aifn.functions.cancellation import CancellationToken
from aifn.functions.conversion.problems import show_value, unknown_key
from aifn.functions.errors import ArgumentError, Problem
from aifn.functions.json_text import WrittenFloat
from aifn.functions.json_validation import validator_for
from aifn.functions.results.writer import any_to_json
from aifn.functions.runtime.steps import tied_to
from aifn.functions.schema import map_subschemas
from aifn.functions.shapes import JsonSchema, Shape, follow
from aifn.functions.wording import Path, did_you_mean, format_path

_MOST_PROBLEMS = 100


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
        return await (sending if cancellation is None else tied_to(cancellation, sending))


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

    def local(node: JsonSchema, _: object) -> JsonSchema:
        is_foreign = "$ref" in node and follow(node["$ref"], schema) is None
        return {key: part for key, part in node.items() if not (is_foreign and key == "$ref")}

    validator, shape = validator_for(local(map_subschemas(schema, local), ())), Shape.of(schema)
    found = (p for error in validator.iter_errors(value) for p in _problems(error, value, shape))
    return list(dict.fromkeys(itertools.islice(found, _MOST_PROBLEMS)))


def _problems(error: Any, whole: Any, root: Shape) -> Iterator[Problem]:
    path, value = tuple(error.absolute_path), error.instance
    shape = root.at(path, whole)
    if inner := _of_nearest_member(error):
        yield from (problem for each in inner for problem in _problems(each, whole, root))
    elif error.validator == "required":
        for key in (key for key in error.validator_value if key not in value):
            message = f"missing; expected {shape.child(key).describe()}"
            yield Problem(format_path((*path, key)), message)
    elif error.validator == "additionalProperties" and error.validator_value is False:
        for key in (key for key in value if not Shape([error.schema], root.root).child(key).kinds):
            yield Problem(format_path((*path, key)), unknown_key(key, shape, value))
    else:
        yield Problem(format_path(path), _message(error, shape))


def _of_nearest_member(error: Any) -> list[Any]:
    """Give the faults of the member of a union that is of the value's type and has the fewest."""
    members: dict[int, list[Any]] = {}
    for each in error.context or ():
        members.setdefault(each.relative_schema_path[0], []).append(each)
    kinds = ("type", "enum", "const", "$ref")
    near = (m for m in members.values() if not any(e.validator in kinds and not e.path for e in m))
    return min(near, key=lambda m: (any(e.validator == "const" for e in m), len(m)), default=[])


def _message(error: Any, shape: Shape) -> str:
    got = f"got {show_value(error.instance, shape)}"
    if error.validator not in ("type", "enum", "const", "anyOf", "$ref"):
        bound = show_value(error.validator_value, Shape.of({}))
        return f"should meet {error.validator} {bound}, {got}"
    texts = [choice for choice in shape.choices if isinstance(choice, str)]
    hint = did_you_mean(error.instance, texts) if isinstance(error.instance, str) else ""
    return f"expected {shape.describe()}, {got}{hint}"
