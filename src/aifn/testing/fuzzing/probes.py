"""The calls that fuzzing makes before it makes any at random."""

import itertools
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from aifn.functions.json.shape import Shape
from aifn.testing.fuzzing.edges import Edges, interleaved, varied

Arguments = dict[str, Any]

_MOST_VALUES = 400
_MOST_CHOICES = 16
_PAIRED_VALUES = 6


class Probes:
    """Varies some arguments: one key at a time through its edges, and two keys at a time."""

    def __init__(self, shape: Shape, edges: Edges) -> None:
        self._shape = shape
        self._required = shape.root.get("required", ())
        values = {key: edges.of(shape.child(key)) for key in shape.properties}
        self._values = {
            k: [*itertools.islice(v, _MOST_VALUES)] or [None] for k, v in values.items()
        }

    def bases(self) -> list[Arguments]:
        """Return ordinary arguments: only the required ones, and all."""
        whole = {key: values[0] for key, values in self._values.items()}
        return [{key: value for key, value in whole.items() if key in self._required}, whole]

    def singles(self, base: Arguments) -> Iterator[Arguments]:
        """Yield the arguments with one value changed or left out."""
        for key in [key for key in base if key not in self._required]:
            yield {other: value for other, value in base.items() if other != key}
        yield from interleaved([varied(base, k, iter(v)) for k, v in self._values.items()])

    def pairs(self, base: Arguments) -> Iterator[Arguments]:
        """Yield them with two values changed: to choices, flags and first edges, or to the same."""
        few = {key: self._few(key) for key in self._values}

        def both(one: str, other: str) -> Iterator[Arguments]:
            pairs = itertools.product(few[one], few[other])
            same = (
                (value, value) for value in self._values[one][:20] if value in self._values[other]
            )
            return (base | {one: a, other: b} for a, b in itertools.chain(pairs, same))

        return interleaved([both(*keys) for keys in itertools.combinations(few, 2)])

    def _few(self, key: str) -> list[Any]:
        count = max(_PAIRED_VALUES, min(len(self._shape.child(key).choices) + 1, _MOST_CHOICES))
        return self._values[key][:count]

    def mistakes(self, base: Arguments) -> Iterator["Mistake"]:
        """Yield arguments that break the schema, as a model's or a client's may."""
        for key, (value, *_) in self._values.items():
            shape = self._shape.child(key)
            node = shape.alternatives[0] if shape.alternatives else {}
            if key in self._required and "default" not in node:
                yield Mistake({k: v for k, v in base.items() if k != key}, is_convertible=False)
            for wrong in _outside(node, shape):
                yield Mistake(base | {key: wrong}, is_convertible=False)
            for slip in (None, 7 if isinstance(value, str) else json.dumps(value)):
                yield Mistake(base | {key: slip}, is_convertible=True)


class Mistake(NamedTuple):
    """Arguments that break a schema."""

    arguments: Arguments
    is_convertible: bool
    """A tool may fairly take them for what was meant, as `"7"` for 7."""


def _outside(node: dict[str, Any], shape: Shape) -> Iterator[Any]:
    yield {"not": "this"} if shape.kinds.isdisjoint(("object", "array")) else 7.5
    if shape.choices or "string" not in shape.kinds:
        yield "no such value"
    for keyword, step in (
        ("minimum", -1),
        ("maximum", 1),
        ("exclusiveMinimum", 0),
        ("exclusiveMaximum", 0),
    ):
        if keyword in node:
            yield node[keyword] + step
    if node.get("maxLength", 10**6) < 10**6:
        yield "x" * (node["maxLength"] + 1)
    if node.get("minLength"):
        yield ""
    if node.get("minItems"):
        yield []
