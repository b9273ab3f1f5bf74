"""Small, pure changes to a JSON schema. Each takes a schema and returns a new one.

They reach every subschema, under `$defs` and `prefixItems` too, and never take a property that is
called `title` or `default` for the keyword. None of these changes the form of a value: for those
that do, see `reshaping`.
"""

import copy
import functools
import json
import math
from collections.abc import Callable, Collection
from typing import Any

from aifn.common.errors import DefinitionError
from aifn.schema.normalize import of_one_kind
from aifn.schema.shape import Shape
from aifn.schema.text import kind_of
from aifn.schema.walk import (
    SUBSCHEMA_LISTS,
    SUBSCHEMA_MAPS,
    SUBSCHEMAS,
    JsonSchema,
    NodeChange,
    Subschema,
    cycles,
    expand_references,
    map_schema,
    target_of,
    types_of,
    without,
)

Transform = Callable[[JsonSchema], JsonSchema]

_FOR_MACHINES = ("$schema", "$id", "$comment", "discriminator", "readOnly", "writeOnly")
_MOST_INLINED = 20_000


def each_node(schema: JsonSchema, change: NodeChange) -> JsonSchema:
    """Return a schema in which `change(node, path)` has replaced each node, children first.

    `change` gets a copy of the node, which it may modify, and the keywords that lead to it.
    """
    return map_schema(copy.deepcopy(schema), change)


def _each(schema: JsonSchema, change: Transform) -> JsonSchema:
    return map_schema(schema, lambda node, _: change(node))


def _for_each_node(change: Transform) -> Transform:
    """Make a transform of a whole schema from a function that changes one node."""

    @functools.wraps(change)
    def transform(schema: JsonSchema) -> JsonSchema:
        return _each(schema, change)

    return transform


def with_default(node: JsonSchema, keyword: str, value: Any) -> JsonSchema:
    """Return a node with a keyword added, unless it has that keyword already."""
    return node if keyword in node else node | {keyword: value}


def with_note(node: JsonSchema, note: str) -> JsonSchema:
    """Return a copy of one node with a note added to its description."""
    text = node.get("description")
    return node | {"description": f"{text} ({note})" if text else note}


def in_words(node: JsonSchema, *keywords: str) -> JsonSchema:
    """Return a copy of one node with these keywords moved into its description."""
    stated = [
        f"{keyword}: {json.dumps(value, ensure_ascii=False, separators=(',', ':'))}"
        for keyword, value in node.items()
        if keyword in keywords and keyword not in _FOR_MACHINES
    ]
    rest = without(node, *keywords)
    return with_note(rest, ", ".join(stated)) if stated else rest


@_for_each_node
def close_objects(node: JsonSchema) -> JsonSchema:
    """Add `additionalProperties: false` to each node with `properties`, unless it is set."""
    return with_default(node, "additionalProperties", False) if "properties" in node else node


@_for_each_node
def require_all(node: JsonSchema) -> JsonSchema:
    """Make every property required."""
    return node | {"required": [*node["properties"]]} if "properties" in node else node


def optional_as_nullable(schema: JsonSchema) -> JsonSchema:
    """Let each property that is not required be null."""

    def nullable(node: Any) -> Any:
        shape = Shape([node], schema)
        is_tag = "default" in node and shape.choices == [node["default"]]  # A union needs it sent.
        if "null" in shape.kinds or is_tag:
            return node
        outside = _annotations(node)
        inside = without(node, *outside)
        members = inside["anyOf"] if inside.keys() == {"anyOf"} else [inside]
        return {"anyOf": [*members, {"type": "null"}], **outside}

    def change(node: JsonSchema) -> JsonSchema:
        for name in node.get("properties", {}).keys() - node.get("required", ()):
            node["properties"][name] = nullable(node["properties"][name])
        return node

    return _each(booleans_as_objects(schema), change)


@_for_each_node
def nullable_as_keyword(node: JsonSchema) -> JsonSchema:
    """Write a null among the types, the choices or the members of a union as `nullable: true`."""
    kinds = types_of(node)
    if len(kinds) == 2 and "null" in kinds:
        node |= {"type": next(kind for kind in kinds if kind != "null"), "nullable": True}
    if None in node.get("enum", ()) and len(node["enum"]) > 1:
        node |= {"enum": [each for each in node["enum"] if each is not None], "nullable": True}
    members = [each for each in node.get("anyOf", ()) if each != {"type": "null"}]
    if members and len(members) < len(node["anyOf"]):
        rest = without(node, "anyOf") | {"nullable": True}
        return _merged(members[0], rest) if len(members) == 1 else {"anyOf": members, **rest}
    return node


def move_to_description(schema: JsonSchema, which: Callable[[str, Any], bool]) -> JsonSchema:
    """Move each keyword for which `which(keyword, value)` is true into the description."""
    return _each(schema, lambda node: in_words(node, *(k for k, v in node.items() if which(k, v))))


def move_defaults(schema: JsonSchema) -> JsonSchema:
    """Move each `default` into the description."""
    return move_to_description(schema, lambda keyword, _: keyword == "default")


@_for_each_node
def booleans_as_objects(node: JsonSchema) -> JsonSchema:
    """Write `true` as `{}` and `false` as `{"not": {}}`. `additionalProperties: false` stays."""
    for keyword, value in node.items():
        if keyword in SUBSCHEMA_MAPS:
            node[keyword] = {name: _as_object(part) for name, part in value.items()}
        elif keyword in SUBSCHEMA_LISTS:
            node[keyword] = [*map(_as_object, value)]
        elif keyword in SUBSCHEMAS and (keyword, value) != ("additionalProperties", False):
            node[keyword] = _as_object(value)
    return node


def _as_object(node: Any) -> Any:
    if isinstance(node, bool):
        return {} if node else {"not": {}}
    return node


@_for_each_node
def one_of_as_any_of(node: JsonSchema) -> JsonSchema:
    """Write `oneOf` as `anyOf`. For a tagged union, the two mean the same."""
    if "oneOf" not in node or "anyOf" in node:
        return node
    return {"anyOf": node["oneOf"], **without(node, "oneOf", "discriminator")}


@_for_each_node
def unwrap_all_of(node: JsonSchema) -> JsonSchema:
    """Merge an `allOf` of one member into its node."""
    members = node.get("allOf", ())
    is_lone = len(members) == 1 and isinstance(members[0], dict) and "type" not in node
    return _merged(members[0], without(node, "allOf")) if is_lone else node


@_for_each_node
def const_as_enum(node: JsonSchema) -> JsonSchema:
    """Write `const` as an `enum` of one."""
    return without(node, "const") | {"enum": [node["const"]]} if "const" in node else node


@_for_each_node
def one_type_each(node: JsonSchema) -> JsonSchema:
    """Give each node one `type`, making a union of a list of types or of mixed choices."""
    if "const" in node:
        return {"type": kind_of(node["const"])} | node
    if "enum" in node and not isinstance(node.get("type"), str):
        kinds = list(dict.fromkeys(map(kind_of, node["enum"])))
    elif isinstance(node.get("type"), list):
        kinds = node["type"]
    else:
        return node
    outside = _annotations(node)
    members = [_of_one_kind(without(node, *outside), kind) for kind in kinds]
    return (members[0] if len(members) == 1 else {"anyOf": members}) | outside


def _of_one_kind(node: JsonSchema, kind: str | None) -> JsonSchema:
    if kind == "null":
        return {"type": "null"}
    if "enum" not in node:
        return node | {"type": kind}
    is_of_kind = Shape.of({"type": kind}).admits_kind_of
    return {"type": kind} | without(node, "type") | {"enum": [*filter(is_of_kind, node["enum"])]}


@_for_each_node
def relevant_keywords(node: JsonSchema) -> JsonSchema:
    """Leave out what says nothing about a node's type, such as `properties` on a string."""
    return of_one_kind(node, node["type"]) if isinstance(node.get("type"), str) else node


@_for_each_node
def describe_required(node: JsonSchema) -> JsonSchema:
    """Give each name under `required` a property, of any value if nothing says more."""
    known = node.get("properties", {})
    missing = [name for name in node.get("required", ()) if name not in known]
    if not missing or not (known or "object" in types_of(node)):
        return node
    others = node.get("additionalProperties", {})
    added = dict.fromkeys(missing, others if isinstance(others, dict) else {})
    node = node | {"properties": known | added}
    return node if known else with_default(node, "additionalProperties", True)


@_for_each_node
def inclusive_bounds(node: JsonSchema) -> JsonSchema:
    """Write an integer's exclusive bounds as the inclusive ones that mean the same."""
    if node.get("type") == "integer" and "exclusiveMinimum" in node:
        least = math.floor(node.pop("exclusiveMinimum")) + 1
        node["minimum"] = max(least, node.get("minimum", least))
    if node.get("type") == "integer" and "exclusiveMaximum" in node:
        most = math.ceil(node.pop("exclusiveMaximum")) - 1
        node["maximum"] = min(most, node.get("maximum", most))
    return node


@_for_each_node
def give_arrays_items(node: JsonSchema) -> JsonSchema:
    """Add `items: {}` to each array that has no `items`."""
    return with_default(node, "items", {}) if "array" in types_of(node) else node


def object_root(schema: JsonSchema) -> JsonSchema:
    """Give the root `type: object` if it has no type, and inline a `$ref` at the root."""
    target = target_of(schema, schema)
    root = _merged(target, without(schema, "$ref")) if isinstance(target, dict) else schema
    return {"type": "object"} | root


def isolate_references(schema: JsonSchema, beside: Collection[str] = ()) -> JsonSchema:
    """Wrap a `$ref` in `anyOf` if its node has other keywords, apart from those in `beside`."""

    def change(node: JsonSchema) -> JsonSchema:
        if "$ref" not in node or not node.keys() - {"$ref", *beside}:
            return node
        return {"anyOf": [{"$ref": node["$ref"]}], **without(node, "$ref")}

    return _each(schema, change)


def inline_references(schema: JsonSchema) -> JsonSchema:
    """Write out each reference, and drop the definitions.

    Raises:
        DefinitionError: The schema is recursive, or would grow past 20,000 nodes.
    """
    path = next(cycles(schema), None)
    if path:
        raise DefinitionError(f"{path} is recursive, so it cannot be written out")

    def combine(node: JsonSchema, target: Subschema | None) -> JsonSchema:
        return _merged(target, without(node, "$ref")) if isinstance(target, dict) else node

    inlined, fits = expand_references(schema, combine, max_nodes=_MOST_INLINED)
    if not fits:
        raise DefinitionError(f"written out, it would have more than {_MOST_INLINED:,} nodes")
    return inlined


def _annotations(node: JsonSchema) -> JsonSchema:
    """Return the keywords that stay outside when a node becomes a union."""
    return {k: node[k] for k in ("description", "title", "default") if k in node}


def _merged(inner: JsonSchema, outer: JsonSchema) -> JsonSchema:
    """Merge two nodes. The keywords of `outer` win, but both descriptions are kept."""
    texts = dict.fromkeys(each["description"] for each in (outer, inner) if each.get("description"))
    return inner | outer | ({"description": " ".join(texts)} if texts else {})
