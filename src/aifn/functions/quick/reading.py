"""Converting JSON text to arguments in one pass."""

from collections.abc import Callable
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from aifn.functions.conversion.stand_ins import stand_in_for
from aifn.functions.core_schemas import Node, map_children
from aifn.functions.limits import Limits
from aifn.functions.quick.plainness import KINDS, plain_nodes
from aifn.functions.schema import map_subschemas
from aifn.functions.shapes import JsonSchema

Reader = Callable[[str | bytes], dict[str, Any] | None]

_KINDS = KINDS | {
    "dict", "typed-dict", "typed-dict-field", "dataclass", "dataclass-args", "dataclass-field",
}  # fmt: skip
# Even in strict mode, pydantic reads digits as a time since 1970, and a decimal through a float.
_PATTERNS = {"date": r"^\d{4}-\d\d-\d\d$", "datetime": r"^\d{4}-", "time": r"^\d\d:"}
_NARROWED = {*_PATTERNS, "decimal"}
_TEXT_AS_IT_IS = {
    "type": "str", "strict": True, "strip_whitespace": False, "to_lower": False, "to_upper": False,
}  # fmt: skip
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789+E", b"0000000000e")
_MANY_DIGITS = b"0" * 40
_N, _I = b"NI"


def reader_for(schema: Node, published: JsonSchema, limits: Limits) -> Reader | None:
    """Make a function that converts JSON text, if the type allows it."""
    nodes = plain_nodes(schema, _KINDS, limits)
    if nodes is None or _has_other_choices(published, nodes):
        return None
    kinds = {node["type"] for node in nodes}
    # The models' own validators are quickest, but take strictness only as a whole.
    strict = kinds.isdisjoint(_NARROWED) or None
    validate = SchemaValidator(schema if strict else _narrowed(schema)).validate_json
    must_scan = strict and "float" in kinds
    longest = limits.max_bytes // 4  # No character takes more than four bytes.

    def read(text: str | bytes) -> dict[str, Any] | None:
        if len(text) > longest or (must_scan and _may_hold_non_finite(text)):
            return None
        try:
            values: dict[str, Any] = validate(text, strict=strict, extra="forbid")
        except ValidationError:
            return None
        return values

    return read


def _has_other_choices(published: JsonSchema, nodes: list[Node]) -> bool:
    """Repairs go by the published schema, which may list choices that validation does not know."""
    listed = 0

    def count(node: JsonSchema, _: object) -> JsonSchema:
        nonlocal listed
        listed += "enum" in node or "const" in node
        return node

    map_subschemas(published, count)
    return listed > sum(node["type"] in ("enum", "literal") for node in nodes)


def _narrowed(source: Node) -> Node:
    """Rewrite a schema to take only the forms that pydantic converts exactly."""
    node, kind = map_children(source, _narrowed), source["type"]
    if kind in _NARROWED:
        reference = {"ref": node.pop("ref")} if "ref" in node else {}
        return {"type": "chain", "steps": [_form_of(kind), node | {"strict": False}], **reference}
    if kind in ("model", "dataclass"):
        return node | {"cls": stand_in_for(node["cls"])}
    if kind in ("bool", "int", "float", "str", "enum", "uuid"):
        return node | {"strict": True} | ({"allow_inf_nan": False} if kind == "float" else {})
    return node | {"fail_fast": True} if kind == "list" else node


def _form_of(kind: str) -> Node:
    if kind in _PATTERNS:
        return {**_TEXT_AS_IT_IS, "pattern": _PATTERNS[kind]}
    forms = [_TEXT_AS_IT_IS, {"type": "int", "strict": True}]
    return {"type": "union", "choices": forms, "mode": "left_to_right"}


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
