"""What a JSON schema allows at one place in a value."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

from aifn.common.wording import JsonPath, join
from aifn.schema.text import kind_of
from aifn.schema.walk import (
    JsonSchema,
    Subschema,
    alternatives,
    follow,
    item_schema,
    listed_values,
    types_of,
)

_KIND_PHRASES = {
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
    "array": "an array",
    "object": "an object",
    "null": "null",
}
_FORMAT_PHRASES = {
    "date": 'a date such as "2031-03-09"',
    "date-time": 'a date and time such as "2031-03-09T14:30:00"',
    "time": 'a time such as "14:30:00"',
    "duration": 'a duration such as "PT1H30M"',
    "base64": "standard base64 text",
    "uuid": "a UUID",
    "uri": "a URL",
    "path": "a path",
}


class Shape:
    """What a JSON schema allows at one place in a value, with references and unions resolved.

    Use it in an argument marshaller to ask what a key expects, as in
    `Shape.of(schema).child("quantity").kinds`. It does not validate.
    """

    def __init__(self, nodes: Iterable[JsonSchema | bool], root: JsonSchema) -> None:
        self.root = root
        """The whole schema, in which references are looked up."""
        self._children: dict[object, Shape] = {}
        self._narrowings: dict[tuple[int, ...], Shape] = {}
        self.alternatives = list(alternatives(nodes, root, _split_by))
        """The schemas that are allowed here: the members of a union, or else just one."""

    @classmethod
    def of(cls, schema: JsonSchema) -> Self:
        """Return the shape at the root of a schema."""
        return cls([schema], schema)

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The names of the JSON types that are allowed, such as `"string"`. Empty if none is."""
        return frozenset(kind for node in self.alternatives for kind in _kinds(node))

    def admits_kind_of(self, value: object) -> bool:
        """Return whether the value's JSON type is allowed. `3.0` counts as an integer."""
        kind = kind_of(value)
        if kind == "integer" or (isinstance(value, float) and value.is_integer()):
            return "integer" in self.kinds or "number" in self.kinds
        return kind in self.kinds

    @cached_property
    def choices(self) -> list[Any]:
        """The values that the schema lists in `enum` or `const`."""
        return [value for node in self.alternatives for value in listed_values(node)]

    @property
    def is_untyped(self) -> bool:
        """Whether one of the alternatives has no `type`, `enum` or `const`."""
        return any(node.keys().isdisjoint(("type", "enum", "const")) for node in self.alternatives)

    def is_open_to(self, kind: str) -> bool:
        """Return whether values of this JSON type are allowed beyond those in `choices`."""
        return any(kind in _kinds(node) and not listed_values(node) for node in self.alternatives)

    @cached_property
    def takes_free_text(self) -> bool:
        """Whether strings are allowed beyond those in `choices`."""
        return self.is_open_to("string")

    @cached_property
    def properties(self) -> dict[str, Any]:
        """The schema of each key that is listed under `properties`, by the key's name."""
        return {k: v for node in self.alternatives for k, v in node.get("properties", {}).items()}

    @cached_property
    def is_secret(self) -> bool:
        """Whether the value is marked `writeOnly`, as a `SecretStr` is. Messages never quote it."""
        return any(node.get("writeOnly") for node in self.alternatives)

    @cached_property
    def holds_secret(self) -> bool:
        """Whether the value, or any part of it, is a secret."""
        pending: list[Any] = list(self.alternatives)
        seen = set()
        while pending:
            node = pending.pop()
            if isinstance(node, dict) and id(node) not in seen:
                seen.add(id(node))
                if node.get("writeOnly") is True:
                    return True
                pending += node.values()
                if isinstance(node.get("$ref"), str):  # Or it is a property of that name.
                    pending.append(follow(node["$ref"], self.root))
            elif isinstance(node, list):
                pending += node
        return False

    @cached_property
    def is_binary(self) -> bool:
        """Whether strings here are bytes in base64."""
        return any(_format(node) == "base64" for node in self.alternatives)

    def child(self, step: str | int) -> "Shape":
        """Return the shape of an object's key, or of the item at an array's index."""
        key = step if step in self._children else self._cache_key(step)
        if key not in self._children:
            nodes = [child for node in self.alternatives for child in _children(node, step)]
            self._children[key] = Shape(nodes, self.root)
        return self._children[key]

    def _cache_key(self, step: str | int) -> object:
        """Give steps that lead to the same schemas one entry, so that the cache stays small."""
        if isinstance(step, int):
            return min(step, self._longest_prefix)
        if step in self.properties:
            return step
        return tuple(bool(re.search(pattern, str(step))) for pattern in self._key_patterns)

    @cached_property
    def _longest_prefix(self) -> int:
        lists = (node.get(key) for node in self.alternatives for key in ("prefixItems", "items"))
        return max((len(each) for each in lists if isinstance(each, list)), default=0)

    @cached_property
    def _key_patterns(self) -> list[str]:
        return [pattern for node in self.alternatives for pattern in _pattern_properties(node)]

    def narrowed_to(self, value: object) -> "Shape":
        """Return this shape with only the members of a union that best fit an object's keys.

        A key with an `enum` or `const` counts by its value too. If `value` is not an object, the
        shape is returned unchanged.
        """
        if len(self.alternatives) < 2 or not isinstance(value, Mapping):
            return self
        faults = {
            index: self._count_faults(node, value)
            for index, node in enumerate(self.alternatives)
            if "object" in _kinds(node)
        }
        fewest = min(faults.values(), default=None)
        kept = tuple(index for index, count in faults.items() if count == fewest)
        if kept and kept not in self._narrowings:
            self._narrowings[kept] = Shape([self.alternatives[i] for i in kept], self.root)
        return self._narrowings.get(kept, self)

    def _count_faults(self, node: JsonSchema, value: Mapping[str, Any]) -> tuple[int, int]:
        properties = node.get("properties", {})
        wrong_tags = sum(
            _contradicts(child, value[key]) for key, child in properties.items() if key in value
        )
        wrong_keys = sum(key not in value for key in node.get("required", ()))
        if node.get("additionalProperties") is False:
            wrong_keys += sum(key not in properties for key in value)
        return wrong_tags, wrong_keys

    def at(self, path: JsonPath, value: object = None) -> "Shape":
        """Return the shape at a path of keys and indexes, such as `("lines", 0, "sku")`.

        Pass the whole `value` to narrow each union on the way to the member that it fits.
        """
        shape = self
        for step in path:
            shape = shape.narrowed_to(value).child(step)
            value = _item(value, step)
        return shape.narrowed_to(value)

    def describe(self) -> str:
        """Return what is allowed in words, such as `an integer or null`."""
        phrases = [phrase for node in self.alternatives for phrase in _phrases(node)]
        return join(list(dict.fromkeys(phrases)) or ["another value"])


def _split_by(node: JsonSchema) -> str | None:
    """Name the keyword that says what a node holds. Constraints beside it are ignored."""
    if "$ref" in node:
        return "$ref"
    if "type" in node:
        return None
    for keyword in ("anyOf", "oneOf"):
        if node.get(keyword):
            return keyword
    return "allOf" if len(node.get("allOf", ())) == 1 else None


def _kinds(node: JsonSchema) -> Iterable[str]:
    listed = [kind_of(value) or "string" for value in listed_values(node)]
    return listed or types_of(node, _KIND_PHRASES)


def _format(node: JsonSchema) -> str:
    return str(node.get("contentEncoding") or node.get("format", ""))


def _pattern_properties(node: JsonSchema) -> JsonSchema:
    """Return a node's `patternProperties`, without the patterns that `re` cannot compile."""
    patterned = dict(node.get("patternProperties", {}))
    for pattern in list(patterned):
        try:
            re.compile(pattern)
        except re.error:
            del patterned[pattern]
    return patterned


def _children(node: JsonSchema, step: str | int) -> list[Subschema]:
    if ("array" if isinstance(step, int) else "object") not in _kinds(node):
        return []
    if isinstance(step, int):
        return [item_schema(node, step)]
    if step in node.get("properties", ()):
        return [node["properties"][step]]
    patterns = _pattern_properties(node)
    matches = [child for pattern, child in patterns.items() if re.search(pattern, str(step))]
    return matches or [node.get("additionalProperties", True)]


def _contradicts(node: Subschema, value: object) -> bool:
    listed = listed_values(node)
    if not listed or kind_of(value) in (None, "array", "object"):
        return False
    return str(value).casefold() not in (str(choice).casefold() for choice in listed)


def _item(container: Any, step: str | int) -> object:
    if isinstance(container, Mapping):
        return container.get(step)
    if isinstance(container, list | tuple) and isinstance(step, int) and step < len(container):
        return container[step]
    return None


def _phrases(node: JsonSchema) -> list[str]:
    if listed_values(node):
        return [json.dumps(value, ensure_ascii=False) for value in listed_values(node)]
    if "type" not in node:
        return ["any value"]
    text = _FORMAT_PHRASES.get(_format(node), "a string")
    return [text if kind == "string" else _KIND_PHRASES.get(kind, kind) for kind in _kinds(node)]
