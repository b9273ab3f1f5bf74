"""Transforms that change the form in which a model sends a value, and the functions that undo them.

An undo function takes one value and its shape in the tool's own schema. A value that is not in the
transformed form is returned unchanged, for validation to accept or refuse.
"""

from typing import Any

from aifn.common.errors import ArgumentError
from aifn.dialects.transforms import in_words, with_note
from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.schema.walk import JsonSchema, listed_values, map_schema, types_of, walk, without

_MAP_KEYWORDS = ("additionalProperties", "patternProperties", "propertyNames")
_TUPLE_KEYWORDS = ("prefixItems", "items", "minItems", "maxItems")
_STRUCTURE = {"type", "$ref", "anyOf", "oneOf", "enum", "const", "properties"}
_ENTRIES = "entries"
_OTHERS = "other_entries"
_REST = "other_items"


def _closed_object(properties: JsonSchema, required: list[str]) -> JsonSchema:
    closed = {"required": required, "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _is_map(node: JsonSchema) -> bool:
    """Return whether an object takes keys of the sender's choice."""
    if "object" not in types_of(node) and "properties" not in node:
        return False
    others = node.get("additionalProperties", "properties" not in node)
    return others is not False or bool(node.get("patternProperties"))


def maps_as_entries(schema: JsonSchema) -> JsonSchema:
    """Write a dictionary as a list of `{"key", "value"}`.

    Where a list could stand too, that list goes under `entries`. Beside named properties, and at
    the root, it goes under `other_entries`.
    """
    wrapped = _has_map_or_list_union(schema)

    def change(node: JsonSchema, path: tuple[str, ...]) -> JsonSchema:
        if not _is_map(node):
            return node
        rest, entries = in_words(without(node, *_MAP_KEYWORDS), "default"), _entries_of(node)
        if node.get("properties") or not path:
            others = with_note(entries, "Any further keys")
            properties = node.get("properties", {}) | {_OTHERS: others}
            return rest | _closed_object(properties, node.get("required", []))
        sizes = {"minProperties": "minItems", "maxProperties": "maxItems"}
        entries |= {sizes[keyword]: rest.pop(keyword) for keyword in sizes if keyword in rest}
        rest = in_words(without(rest, "properties"), "required")
        return rest | (_closed_object({_ENTRIES: entries}, [_ENTRIES]) if wrapped else entries)

    return map_schema(schema, change)


def _has_map_or_list_union(schema: JsonSchema) -> bool:
    """Return whether any union has both a dictionary and a list, of which `[]` could be either."""
    shapes = (Shape([node], schema) for _, node in walk(schema))
    return any("array" in s.kinds and any(map(_is_map, s.alternatives)) for s in shapes)


def _entries_of(node: JsonSchema) -> JsonSchema:
    patterns = node.get("patternProperties", {})
    others = node.get("additionalProperties", not patterns)
    values = list(patterns.values())
    key = node.get("propertyNames", {})
    key = key if "$ref" in key else {"type": "string"} | key
    if others is False:
        key = key | {"pattern": "|".join(patterns)}
    else:
        values.append({} if others is True else others)
    value = values[0] if len(values) == 1 else {"anyOf": values}
    return {
        "type": "array",
        "items": _closed_object({"key": key, "value": value}, ["key", "value"]),
    }


def entries_to_map(value: Any, shape: Shape) -> Any:
    """Undo `maps_as_entries`."""
    maps = [node for node in shape.alternatives if _is_map(node)]
    if not maps:
        return value
    if isinstance(value, list):
        return _to_map(value, {}) if "array" not in shape.kinds and _are_entries(value) else value
    if not isinstance(value, dict):
        return value
    if _OTHERS in value and _OTHERS not in shape.properties:
        entries = value[_OTHERS] or []
        return _to_map(entries, without(value, _OTHERS)) if _are_entries(entries) else value
    is_wrapped = value.keys() == {_ENTRIES} and _are_entries(value[_ENTRIES])
    is_meant = (
        is_wrapped and _ENTRIES not in shape.properties and _has_map_or_list_union(shape.root)
    )
    return _to_map(value[_ENTRIES], {}) if is_meant else value


def _are_entries(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(each, dict) and each.keys() == {"key", "value"} for each in value
    )


def _to_map(entries: list[Any], members: dict[str, Any]) -> dict[str, Any]:
    for entry in entries:
        key = entry["key"] if isinstance(entry["key"], str) else json_text.dumps(entry["key"])
        if key in members:
            raise ArgumentError(f"has the key {json_text.dumps(key)} twice; keep one")
        members[key] = entry["value"]
    return members


def _is_mixed_tuple(node: JsonSchema) -> bool:
    listed = node.get("prefixItems", [])
    is_fixed = node.get("maxItems", len(listed) + 1) <= len(listed)
    return bool(listed) and not (is_fixed and all(each == listed[0] for each in listed))


def tuples_as_objects(schema: JsonSchema) -> JsonSchema:
    """Write a tuple as an object of `item_1`, `item_2`…, or as a list if its items are alike."""

    def change(node: JsonSchema, _: object) -> JsonSchema:
        listed = node.get("prefixItems")
        if not listed:
            return without(node, "prefixItems")
        if not _is_mixed_tuple(node):
            return without(node, "prefixItems") | {"items": listed[0]}
        properties = {f"item_{number}": item for number, item in enumerate(listed, 1)}
        required = [*properties][: node.get("minItems", 0)]
        if node.get("maxItems", len(listed) + 1) > len(listed) and node.get("items") is not False:
            properties[_REST] = {"type": "array", "items": node.get("items", {})}
        rest = in_words(without(node, *_TUPLE_KEYWORDS), "default")
        return rest | _closed_object(properties, required)

    return map_schema(schema, change)


def object_to_tuple(value: Any, shape: Shape) -> Any:
    """Undo `tuples_as_objects`."""
    if not isinstance(value, dict):
        return value
    for node in filter(_is_mixed_tuple, shape.alternatives):
        keys = [f"item_{number}" for number in range(1, len(node["prefixItems"]) + 1)]
        is_tuple = value.keys() <= {*keys, _REST} and (value or "object" not in shape.kinds)
        if is_tuple and value.keys().isdisjoint(shape.properties):
            return _to_tuple(value, keys, node, shape)
    return value


def _to_tuple(value: dict[str, Any], keys: list[str], node: JsonSchema, shape: Shape) -> list[Any]:
    least, rest = node.get("minItems", 0), value.get(_REST) or []
    given = [
        index
        for index, key in enumerate(keys)
        if key in value and not (index >= least and _means_default(value[key], shape.child(index)))
    ]
    schemas, items = node["prefixItems"], []
    for index in range(len(keys) if rest else max(given, default=-1) + 1):
        if index not in given and "default" not in schemas[index]:
            raise ArgumentError(f"has no {keys[index]}")
        items.append(value[keys[index]] if index in given else schemas[index]["default"])
    return [*items, *(rest if isinstance(rest, list) else [rest])]


def _is_untyped(node: JsonSchema) -> bool:
    """Return whether a node allows what no single type, or list of plain choices, describes."""
    listed = listed_values(node)
    return node.keys().isdisjoint(_STRUCTURE) or any(isinstance(v, dict | list) for v in listed)


def anything_as_text(schema: JsonSchema) -> JsonSchema:
    """Write a value of no particular type as JSON text."""

    def change(node: JsonSchema, path: tuple[str, ...]) -> JsonSchema:
        is_union = not node.keys().isdisjoint(("anyOf", "oneOf")) and "type" not in node
        options = Shape([_node_at(schema, path)], schema).alternatives if is_union else [node]
        if not path or path[-1] in ("not", "propertyNames") or not any(map(_is_untyped, options)):
            return node
        said = without(node, "type", "anyOf", "oneOf")
        said = in_words(said, *said.keys() - {"description", "title"})
        return with_note({"type": "string"} | said, "Any value, written as JSON text")

    return map_schema(schema, change)


def _node_at(schema: Any, path: tuple[str, ...]) -> Any:
    for step in path:
        schema = schema[int(step)] if isinstance(schema, list) else schema[step]
    return schema


class Restored:
    """Wraps a value that is fully restored, so that no undo function looks inside it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def text_to_anything(value: Any, shape: Shape) -> Any:
    """Undo `anything_as_text`. Text that does not look like JSON is kept as a string."""
    if not isinstance(value, str) or not any(map(_is_untyped, shape.alternatives)):
        return value
    try:
        return Restored(json_text.parse(value, refuse_duplicates=True))
    except ArgumentError:
        if value.lstrip().startswith(("{", "[", '"')):
            raise
        return value


def _means_default(value: Any, shape: Shape) -> bool:
    return value is None and (
        "null" not in shape.kinds or any(map(_is_untyped, shape.alternatives))
    )


def null_to_default(value: Any, shape: Shape) -> Any:
    """Undo `optional_as_nullable`: leave out each null that stands for a default."""
    if not isinstance(value, dict):
        return value
    sent = {key: item for key, item in value.items() if item is not None}
    options = [node for node in shape.narrowed_to(sent).alternatives if "properties" in node]
    if not options:
        return value
    # Every key of its type has been sent, so the keys say which member of a union this is.
    node = min(options, key=lambda each: len(each["properties"].keys() ^ value.keys()))
    optional = node["properties"].keys() - node.get("required", ())
    own = Shape([node], shape.root)
    return {
        k: v for k, v in value.items() if not (k in optional and _means_default(v, own.child(k)))
    }
