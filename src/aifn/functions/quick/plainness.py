"""Recognising the types that can take the quick path."""

import enum

from aifn.functions.core_schemas import Node, split_definitions, walk
from aifn.functions.limits import Limits

KINDS = frozenset({
    "none", "bool", "int", "float", "str", "list", "nullable", "default", "literal", "enum",
    "uuid", "decimal", "date", "datetime", "time", "model", "model-fields", "model-field",
    "definition-ref",
})  # fmt: skip
_OWN_CODE = (
    "custom_init",
    "post_init",
    "default_factory",
    "validate_default",
    "serialization",
    "on_error",
)


def plain_nodes(schema: Node, kinds: frozenset[str], limits: Limits) -> list[Node] | None:
    """Give `None` unless the type is of these kinds, shallow, and free of the author's code."""
    root, definitions = split_definitions(schema)
    nodes = [node for tree in (root, *definitions.values()) for node in walk(tree)]
    is_plain = all(node["type"] in kinds and _is_plain(node) for node in nodes)
    levels = sum(node["type"] in ("list", "dict") or "fields" in node for node in nodes)
    is_shallow = is_plain and levels <= limits.max_depth and not _is_recursive(definitions)
    return nodes if is_shallow else None


def _is_plain(node: Node) -> bool:
    config = node.get("config", {})
    if any(node.get(key) or config.get(key) for key in _OWN_CODE):
        return False
    if "allow" in (node.get("extra_behavior"), config.get("extra_fields_behavior")):
        return False
    match node["type"]:
        case "literal":
            return all(type(value) is str for value in node["expected"])
        case "enum":
            bases = (base for base in node["cls"].__mro__ if base is not enum.Enum)
            guesses = any("_missing_" in vars(base) for base in bases)
            return not guesses and all(type(each.value) is str for each in node["members"])
        case "dict":
            return "values_schema" in node and node.get("keys_schema", {}).get("type") == "str"
        case "list":
            return "items_schema" in node
    return True


def _is_recursive(definitions: dict[str, Node]) -> bool:
    remaining = {
        ref: {node["schema_ref"] for node in walk(tree) if "schema_ref" in node}
        for ref, tree in definitions.items()
    }
    while leaves := [ref for ref, needs in remaining.items() if needs.isdisjoint(remaining)]:
        for ref in leaves:
            del remaining[ref]
    return bool(remaining)
