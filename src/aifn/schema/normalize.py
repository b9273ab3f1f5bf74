"""Rewriting a third party's schema in one standard form, and removing its invalid keywords."""

from typing import Any

import jsonschema_rs

from aifn.schema.walk import (
    DEFINITIONS,
    SUBSCHEMA_LISTS,
    SUBSCHEMA_MAPS,
    JsonSchema,
    follow,
    map_schema,
    without,
)

KEYWORDS_OF_KIND = {
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "string": "minLength maxLength pattern format contentEncoding",
    "array": "items prefixItems minItems maxItems uniqueItems contains minContains maxContains "
    "unevaluatedItems",
    "object": "properties required additionalProperties patternProperties propertyNames "
    "minProperties maxProperties dependentRequired dependentSchemas unevaluatedProperties",
}
KIND_OF_KEYWORD = {word: kind for kind, words in KEYWORDS_OF_KIND.items() for word in words.split()}
_ANNOTATIONS = ("title", "description", "default", "examples", *DEFINITIONS)


def normalized(schema: JsonSchema) -> JsonSchema:
    """Rewrite a schema in draft 2020-12, with references only to `$defs` and unions outermost."""
    return unions_outermost(as_draft_2020(references_to_definitions(schema)))


def references_to_definitions(schema: JsonSchema) -> JsonSchema:
    """Copy the target of a reference such as `#/properties/first` to `$defs`.

    Otherwise a change that is meant for that one place would reach the others too.
    """
    copies: dict[str, Any] = {}
    names: dict[str, str] = {}

    def change(node: JsonSchema, _: object) -> JsonSchema:
        reference = node.get("$ref", "#")
        steps = reference.split("/")
        is_plain = len(steps) == 1 or (len(steps) == 3 and steps[1] in DEFINITIONS)
        target = follow(reference, schema)
        if is_plain or not isinstance(target, dict):
            return node
        if reference not in names:
            name = names[reference] = f"shared_{len(names) + 1}"
            copies[name] = map_schema(target, change)
        return node | {"$ref": f"#/$defs/{names[reference]}"}

    root = map_schema(schema, change)
    return root | {"$defs": root.get("$defs", {}) | copies} if copies else schema


def as_draft_2020(schema: JsonSchema) -> JsonSchema:
    """Translate what drafts 4 to 7 write differently: tuples, exclusive bounds and dependencies."""

    def change(node: JsonSchema, _: object) -> JsonSchema:
        if isinstance(node.get("items"), list):
            node["prefixItems"] = node.pop("items")
            if "additionalItems" in node:
                node["items"] = node.pop("additionalItems")
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
                node[flag] = node.pop(bound)
        for name, needed in node.pop("dependencies", {}).items():
            keyword = "dependentRequired" if isinstance(needed, list) else "dependentSchemas"
            node[keyword] = node.get(keyword, {}) | {name: needed}
        return node

    translated = map_schema(schema, change)
    if translated != schema:  # A reference may lead through a keyword that has been renamed.
        translated = map_schema(references_to_definitions(schema), change)
    if "/draft-0" in translated.get("$schema", ""):
        del translated["$schema"]
    return translated


def unions_outermost(schema: JsonSchema) -> JsonSchema:
    """Merge each `allOf` into one node, and move keywords beside a union into its members."""

    def change(node: JsonSchema, path: tuple[str, ...]) -> JsonSchema:
        if "allOf" in node:
            node = _merge_all_of(node, schema)
        if path and node.get("properties") == {} and "additionalProperties" not in node:
            del node["properties"]  # It is free-form, where at the root it takes no arguments.
        keywords = [keyword for keyword in ("anyOf", "oneOf") if keyword in node]
        shared = {k: v for k, v in node.items() if k in ("type", *KIND_OF_KEYWORD)}
        if not (path and shared and len(keywords) == 1):
            return node
        members = [_intersection(shared, member, schema) for member in node[keywords[0]]]
        if None in members:
            return node
        return without(node, *shared) | {keywords[0]: members}

    return map_schema(schema, change)


def _merge_all_of(node: JsonSchema, root: JsonSchema) -> JsonSchema:
    """Merge the members of an `allOf` into their node, unless they conflict."""
    members, whole = node["allOf"], without(node, "allOf")
    if len(members) == 1 and not without(whole, *_ANNOTATIONS):
        return members[0] | whole if isinstance(members[0], dict) else node
    for member in members:
        merged = _intersection(whole, member, root)
        if merged is None:
            return node
        whole = merged
    return whole


def _intersection(one: JsonSchema, other: Any, root: JsonSchema) -> JsonSchema | None:
    """Merge two nodes, or return `None` if they have conflicting values for a keyword."""
    if isinstance(other, dict) and other.keys() == {"$ref"}:
        other = follow(other["$ref"], root)
    if not isinstance(other, dict):
        return None
    merged = one | other
    for keyword in (k for k in one.keys() & other.keys() if one[k] != other[k]):
        own, theirs = one[keyword], other[keyword]
        if keyword == "required":
            merged[keyword] = [*dict.fromkeys([*own, *theirs])]
        elif keyword == "properties":
            same = {
                k: _intersection(own[k], theirs[k], root)
                for k in own.keys() & theirs.keys()
                if isinstance(own[k], dict)
            }
            merged[keyword] = own | theirs | same
            if None in same.values():
                return None
        elif keyword == "type" and isinstance(own, list) and theirs in own:
            merged[keyword] = theirs
        elif keyword not in _ANNOTATIONS:
            return None
    return merged


def of_one_kind(node: JsonSchema, kind: str) -> JsonSchema:
    """Leave out the keywords that say nothing about values of one type."""
    own = "number" if kind == "integer" else kind
    return {
        k: v
        for k, v in node.items()
        if KIND_OF_KEYWORD.get(k, own) == own or (k, own) == ("format", "number")
    }


def without_invalid_keywords(schema: JsonSchema) -> tuple[JsonSchema, list[str]]:
    """Return a schema without the keywords that break JSON Schema's rules, and their pointers."""
    draft = {"$schema": schema["$schema"]} if is_known_draft(schema.get("$schema")) else {}
    if _is_valid(schema):
        return schema, []
    dropped: list[str] = []

    def member(value: Any, *path: object) -> Any:
        if isinstance(value, dict | bool):
            return value
        dropped.append("/".join(map(str, ["#", *path])))
        return {}

    def clean(node: JsonSchema, path: tuple[str, ...]) -> JsonSchema:
        for key, value in node.items():
            if key in SUBSCHEMA_MAPS and isinstance(value, dict):
                node[key] = {name: member(each, *path, key, name) for name, each in value.items()}
            elif key in SUBSCHEMA_LISTS and isinstance(value, list):
                node[key] = [member(each, *path, key, index) for index, each in enumerate(value)]
        faulty = [
            key
            for key, value in node.items()
            if key != "$schema" and not _is_valid(draft | _with_partner(key, value, node))
        ]
        dropped.extend("/".join(["#", *path, key]) for key in faulty)
        return {key: value for key, value in node.items() if key not in faulty}

    return map_schema(schema, clean), dropped


def is_known_draft(uri: object) -> bool:
    """Return whether `$schema` names a draft of JSON Schema that can be used offline."""
    drafts = ("draft-04/", "draft-06/", "draft-07/", "draft/2019-09/", "draft/2020-12/")
    return isinstance(uri, str) and uri.partition("://json-schema.org/")[2].startswith(drafts)


def _with_partner(key: str, value: Any, node: JsonSchema) -> JsonSchema:
    """In draft 4, `exclusiveMinimum` is valid only beside `minimum`."""
    partner = key.removeprefix("exclusive").lower()
    return {key: value} | ({partner: 0} if partner != key.lower() and partner in node else {})


def _is_valid(schema: JsonSchema) -> bool:
    if "$schema" in schema and not is_known_draft(schema["$schema"]):
        return False
    try:
        return jsonschema_rs.meta.is_valid(schema)
    except (ValueError, jsonschema_rs.ReferencingError):
        return False
