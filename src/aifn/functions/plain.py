"""Recognising the types that pydantic-core handles exactly by itself, with no guard in Python."""

import enum
from dataclasses import dataclass

from aifn.functions.core_schemas import Node, split_definitions, walk

_PLAIN = frozenset({
    "none", "bool", "int", "float", "str", "list", "dict", "nullable", "default", "literal", "enum",
    "model", "model-fields", "model-field", "typed-dict", "typed-dict-field", "dataclass",
    "dataclass-args", "dataclass-field", "definition-ref",
})  # fmt: skip
_OWN_CODE = ("custom_init", "post_init", "default_factory", "validate_default", "serialization")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789E", b"000000000e")


@dataclass(frozen=True)
class Plainness:
    """What a plain type holds."""

    nodes: list[Node]
    has_floats: bool


def plainness(schema: Node) -> Plainness | None:
    """Give `None` unless the type is finite, free of the author's code, and all plain JSON."""
    root, definitions = split_definitions(schema)
    nodes = [node for tree in (root, *definitions.values()) for node in walk(tree)]
    if not all(map(_is_plain, nodes)) or _is_recursive(definitions):
        return None
    return Plainness(nodes, any(node["type"] == "float" for node in nodes))


def _is_plain(node: Node) -> bool:
    if node["type"] not in _PLAIN or any(node.get(key) for key in _OWN_CODE):
        return False
    match node["type"]:
        case "literal":
            return all(type(value) is str for value in node["expected"])
        case "enum":
            members: list[enum.Enum] = node["members"]
            return all(type(member.value) is str for member in members) and "missing" not in node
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


def may_hold_non_finite(text: bytes) -> bool:
    """Say whether JSON text could hold NaN, an infinity, or a number that overflows a float."""
    folded = text.translate(_DIGITS_AS_ZERO, b"+")
    return b"NaN" in folded or b"Infinity" in folded or b"0e000" in folded or b"0" * 200 in folded
