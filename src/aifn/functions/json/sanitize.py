"""Removing the invalid keywords from a schema, since hand-written ones often have some."""

from typing import Any

import jsonschema_rs

from aifn.functions.json.walk import SUBSCHEMA_LISTS, SUBSCHEMA_MAPS, JsonSchema, map_schema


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
