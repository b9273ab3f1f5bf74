"""Comparing the keywords that bound a number, a length or a count."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from aifn.functions.json.walk import JsonSchema
from aifn.testing.contracts.options import Option

_NUMERIC = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
_SIZES = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
KEYWORDS = {*_NUMERIC, *(keyword for pair in _SIZES.values() for keyword in pair), "uniqueItems"}


def tighter_bounds(inner: Option, outer: JsonSchema) -> Iterator[tuple[str, ...]]:
    """Yield the keywords of each bound of `outer` that a value of `inner` may break."""
    node = inner.node
    if inner.kind in ("integer", "number"):
        for sign, keywords in ((1, _NUMERIC[:2]), (-1, _NUMERIC[2:4])):
            if _floor(node, keywords, sign, inner.kind) < _floor(outer, keywords, sign, inner.kind):
                yield keywords
        step = node.get("multipleOf", 1 if inner.kind == "integer" else None)
        if "multipleOf" in outer and not _is_multiple(step, outer["multipleOf"]):
            yield ("multipleOf",)
    elif inner.kind in _SIZES:
        least, most = _SIZES[inner.kind]
        if node.get(least, 0) < outer.get(least, 0):
            yield (least,)
        if node.get(most, math.inf) > outer.get(most, math.inf):
            yield (most,)
        if inner.kind == "array" and outer.get("uniqueItems") and not node.get("uniqueItems"):
            yield ("uniqueItems",)


def _floor(node: JsonSchema, keywords: tuple[str, ...], sign: int, kind: str) -> tuple[Any, bool]:
    """Give the lower bound and whether it is left out. With a sign of -1, that of the negation."""
    bounds = [(sign * node[k], k.startswith("exclusive")) for k in keywords if k in node]
    if kind == "integer":
        bounds = [(math.floor(n) + 1 if out else math.ceil(n), False) for n, out in bounds]
    return max(bounds, default=(-math.inf, False))


def _is_multiple(step: float | None, of: float) -> bool:
    return step is not None and Fraction(str(step)) % Fraction(str(of)) == 0
