"""The quick path: types that pydantic-core handles exactly by itself, with no guard in Python.

Its reader and its writer give `None` for whatever needs care or is at fault. The careful path then
decides, and words any error.
"""

import functools
from collections.abc import Callable
from typing import Any

from pydantic_core import (
    PydanticSerializationError,
    SchemaSerializer,
    SchemaValidator,
    ValidationError,
)

from aifn.functions.core_schemas import Node, split_definitions, walk, with_definitions
from aifn.functions.limits import Limits

Reader = Callable[[str | bytes], dict[str, Any] | None]
TextWriter = Callable[[object], str | None]

_BOTH_WAYS = frozenset({
    "none", "bool", "int", "float", "str", "list", "dict", "nullable", "default", "literal", "enum",
    "uuid", "model", "model-fields", "model-field", "definition-ref",
})  # fmt: skip
_READ = _BOTH_WAYS | {
    "typed-dict", "typed-dict-field", "dataclass", "dataclass-args", "dataclass-field",
}  # fmt: skip
_WRITTEN = _BOTH_WAYS | {"decimal", "date", "datetime", "time"}
_OWN_CODE = ("custom_init", "post_init", "default_factory", "validate_default", "serialization")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789+E", b"0000000000e")
_MANY_DIGITS = b"0" * 40
_N, _I = b"NI"
_NEEDS_CARE = "\0"


def reader_for(schema: Node, limits: Limits) -> Reader | None:
    """Make a function that converts JSON text in one pass, if the type allows it."""
    if (nodes := _plain_nodes(schema, _READ, limits)) is None:
        return None
    validate, has_floats = SchemaValidator(schema).validate_json, _has_floats(nodes)
    longest = limits.max_bytes // 4  # No character takes more than four bytes.

    def read(text: str | bytes) -> dict[str, Any] | None:
        if len(text) > longest or (has_floats and _may_hold_non_finite(text)):
            return None
        try:
            values: dict[str, Any] = validate(text, strict=True, extra="forbid")
        except ValidationError:
            return None
        return values

    return read


def writer_for(schema: Node, limits: Limits) -> TextWriter | None:
    """Make a function that writes JSON text in one pass, if the type allows it."""
    nodes = _plain_nodes(schema, _WRITTEN, limits)
    if nodes is None or not all(map(_writes_alike, nodes)):
        return None
    # Only as the member of a union does pydantic check each value's class and fields.
    root, definitions = split_definitions(schema)
    otherwise = {"type": "function-plain", "function": lambda _: _NEEDS_CARE}
    union = {"type": "union", "choices": [root, {"type": "any", "serialization": otherwise}]}
    to_json: Callable[..., bytes] = SchemaSerializer(with_definitions(union, definitions)).to_json
    if any("serialization_alias" in node for node in nodes):
        to_json = functools.partial(to_json, by_alias=True)
    has_floats = _has_floats(nodes)

    def write(value: object) -> str | None:
        try:
            text = to_json(value).decode()
        except PydanticSerializationError:
            return None
        # Inside a model, NaN is written as null.
        return None if text == '"\\u0000"' or (has_floats and "null" in text) else text

    return write


def _plain_nodes(schema: Node, kinds: frozenset[str], limits: Limits) -> list[Node] | None:
    """Give `None` unless the type is of these kinds, shallow, and free of the author's code."""
    root, definitions = split_definitions(schema)
    nodes = [node for tree in (root, *definitions.values()) for node in walk(tree)]
    is_plain = all(node["type"] in kinds and _is_plain(node) for node in nodes)
    levels = sum(node["type"] in ("list", "dict") or "fields" in node for node in nodes)
    is_shallow = is_plain and levels <= limits.max_depth and not _is_recursive(definitions)
    return nodes if is_shallow else None


def _is_plain(node: Node) -> bool:
    if any(node.get(key) for key in _OWN_CODE):
        return False
    match node["type"]:
        case "literal":
            return all(type(value) is str for value in node["expected"])
        case "enum":
            return (
                all(type(each.value) is str for each in node["members"]) and "missing" not in node
            )
        case "dict":
            return "values_schema" in node and node.get("keys_schema", {}).get("type") == "str"
        case "list":
            return "items_schema" in node
    return True


def _writes_alike(node: Node) -> bool:
    config = node.get("config", {})
    return not (
        node.get("computed_fields")
        or config.get("extra_fields_behavior") == "allow"
        or any(key.startswith("ser_json") for key in config)
    )


def _is_recursive(definitions: dict[str, Node]) -> bool:
    remaining = {
        ref: {node["schema_ref"] for node in walk(tree) if "schema_ref" in node}
        for ref, tree in definitions.items()
    }
    while leaves := [ref for ref, needs in remaining.items() if needs.isdisjoint(remaining)]:
        for ref in leaves:
            del remaining[ref]
    return bool(remaining)


def _has_floats(nodes: list[Node]) -> bool:
    return any(node["type"] == "float" for node in nodes)


def _may_hold_non_finite(text: str | bytes) -> bool:
    """Say whether JSON text could hold NaN, an infinity, or a number that overflows a float."""
    try:
        data = text.encode() if isinstance(text, str) else text
    except UnicodeEncodeError:
        return True
    folded = data.translate(_DIGITS_AS_ZERO)
    # A search from the end skips further on these, and a byte is found sooner than a word.
    return (
        folded.rfind(b"0e000") >= 0
        or folded.rfind(_MANY_DIGITS) >= 0
        or (_N in data and b"NaN" in data)
        or (_I in data and b"Infinity" in data)
    )
