"""The exact form of each type that has no parts: a native branch, and then its fallback."""

import enum
from decimal import Decimal
from typing import Any

from aifn.functions.arguments import fallbacks
from aifn.functions.signature.core_schema import (
    ANY,
    FINITE_FLOAT,
    CoreSchema,
    before,
    by_type,
    calling,
    chain,
    first_of,
)

_TEXT: CoreSchema = {
    "type": "str",
    "strict": True,
    # A model's settings for its strings must not reach the text of a date.
    "strip_whitespace": False,
    "to_lower": False,
    "to_upper": False,
    "min_length": 0,
    "max_length": 1000,
}
# Even in strict mode, pydantic reads digits as a time since 1970.
_TEXT_PATTERNS = {
    "date": r"^\d{4}-\d\d-\d\d$",
    "datetime": r"^\d{4}-",
    "time": r"^\d\d:",
    "timedelta": "^-?P",
}
_PLAIN_SCALAR = by_type(dict.fromkeys((str, int, bool, type(None)), ANY) | {float: FINITE_FLOAT})


def exact_leaf(node: CoreSchema, config: CoreSchema, *, is_lenient: bool) -> CoreSchema:
    """Rewrite a node so that it converts exactly or refuses. Any other node is returned as it is.

    With `is_lenient`, what is not exact is left to pydantic's usual rules.
    """
    if node["type"] == "any":
        return first_of(_PLAIN_SCALAR, calling(fallbacks.anything))
    if (fallback := _fallback(node, config)) is None:
        return node
    adapt = fallbacks.lenient if is_lenient else fallbacks.through_json
    native, python = _native(node), before(adapt(fallback), node)
    return first_of(native, python) if native else python


def _fallback(node: CoreSchema, config: CoreSchema) -> fallbacks.Fallback | None:
    match node["type"]:
        case "bytes":
            return fallbacks.binary(config.get("val_json_bytes"))
        case "enum" | "literal":
            return fallbacks.choice(_options(node))
        case "function-plain":  # `IPvAnyAddress` and its kin would read `true` as 0.0.0.1.
            module = getattr(node["function"]["function"], "__module__", "")
            return fallbacks.no_number if module == "pydantic.networks" else None
        case kind:
            return fallbacks.BY_NODE_TYPE.get(kind)


def _native(node: CoreSchema) -> CoreSchema | None:
    match kind := node["type"]:
        case "str" | "int" | "bool":
            return node | {"strict": True}
        case "float":  # In strict mode it would still take any object that has `__float__`.
            return by_type(dict.fromkeys((float, int), node | FINITE_FLOAT))
        case "decimal":  # pydantic reads a float by its `repr`.
            return by_type(dict.fromkeys((float, int, str, Decimal), node))
        case "uuid":
            return by_type({str: node})
        case "enum" | "literal":
            return _native_choice(_options(node))
    if kind in _TEXT_PATTERNS:
        return chain(_TEXT | {"pattern": _TEXT_PATTERNS[kind]}, node)
    return None


def _options(node: CoreSchema) -> list[Any]:
    return list(node["members" if node["type"] == "enum" else "expected"])


def _native_choice(options: list[Any]) -> CoreSchema | None:
    values = [each.value if isinstance(each, enum.Enum) else each for each in options]
    tables = {
        cls: {v: option for v, option in zip(values, options, strict=True) if type(v) is cls}
        for cls in (str, int)
    }
    branches = {
        cls: chain({"type": "literal", "expected": [*table]}, calling(table.__getitem__))
        for cls, table in tables.items()
        if table
    }
    return by_type(branches) if branches else None
