"""Pointing out where a result is not of the type that its tool declared."""

import itertools
from collections.abc import Iterator
from typing import Any

from aifn.functions.conversion.problems import show_value
from aifn.functions.errors import Problem
from aifn.functions.json_text import kind_of
from aifn.functions.shapes import JsonSchema, Shape
from aifn.functions.wording import Path, format_path

NON_FINITE = ("NaN", "Infinity", "-Infinity")
_MOST_SHOWN = 10


def mismatches(result: Any, schema: JsonSchema) -> list[Problem]:
    """List the first few places where a result has the wrong type, or is not among the choices."""
    return list(itertools.islice(_check(result, Shape.of(schema), ()), _MOST_SHOWN))


def _check(value: Any, shape: Shape, path: Path) -> Iterator[Problem]:
    if not _fits(value, shape):
        message = f"declared as {shape.describe()}, but is {show_value(value, shape)}"
        yield Problem(format_path(path, "result"), message)
    elif isinstance(value, dict | list):
        shape = shape.narrowed_to(value)
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _check(item, shape.child(step), (*path, step))


def _fits(value: object, shape: Shape) -> bool:
    if value in NON_FINITE and "number" in shape.kinds:
        return True
    if not shape.admits_kind_of(value):
        return False
    if not shape.choices or value in shape.choices:
        return True
    kind = kind_of(value) or ""
    return shape.is_open_to(kind) or (kind == "integer" and shape.is_open_to("number"))
