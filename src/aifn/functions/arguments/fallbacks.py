"""The two branches of each type: the exact form that pydantic-core takes, and Python's fallback.

A fallback refuses the value, or hands on a form that pydantic's lax rules convert exactly. That
form still needs converting, so in a union, a member that takes the value as it is comes first.
"""

import base64
import binascii
import contextlib
import dataclasses
import datetime
import enum
import math
import operator
import re
import uuid
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticCustomError, PydanticKnownError

from aifn.common.errors import ArgumentError, ResultError
from aifn.common.secrets import is_secret_type
from aifn.functions.results.fallbacks import as_dict, dataclass_members
from aifn.functions.results.result_type import any_to_json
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
from aifn.schema import text as json_text
from aifn.schema.text import Limits, WrittenFloat, kind_of
from aifn.schema.validate import plain_json_check

Fallback = Callable[[Any], Any]

WRONG_KIND = "aifn_wrong_kind"

_DIGITS = r"\s*+[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?\s*+"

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
        return first_of(_PLAIN_SCALAR, calling(_any_finite))
    fallback = _fallback(node, config)
    if fallback is None:
        return node
    adapt = _lenient if is_lenient else _through_json
    native, python = _native(node), before(adapt(fallback), node)
    return first_of(native, python) if native else python


def _fallback(node: CoreSchema, config: CoreSchema) -> Fallback | None:
    match node["type"]:
        case "bytes":
            return _binary(config.get("val_json_bytes"))
        case "enum" | "literal":
            return _choice(_options(node))
        case "function-plain":  # `IPvAnyAddress` and its kin would read `true` as 0.0.0.1.
            module = getattr(node["function"]["function"], "__module__", "")
            return _no_number if module == "pydantic.networks" else None
        case kind:
            return _BY_NODE_TYPE.get(kind)


def _native(node: CoreSchema) -> CoreSchema | None:
    kind = node["type"]
    match kind:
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


def _refusal() -> PydanticCustomError:
    """Make the error for a value that is not what the schema asks for."""
    return PydanticCustomError(WRONG_KIND, "not what the schema asks for")


def _through_json(fallback: Fallback) -> Fallback:
    """Extend a fallback to Python objects of other classes, by way of their JSON form."""

    def convert(value: Any) -> Any:
        try:
            return fallback(value)
        except PydanticCustomError:
            if kind_of(value) or is_secret_type(value):  # Its JSON form would be the mask.
                raise
        if isinstance(value, Decimal) and value.is_finite():
            return fallback(WrittenFloat(str(value)))
        try:
            plain = any_to_json(value)
        except ResultError:
            raise _refusal() from None
        return fallback(_WrittenText(plain) if type(plain) is str else plain)

    return convert


class _WrittenText(str):
    """An object's JSON form. As a subclass it ranks below a member that takes the object itself."""


def _lenient(fallback: Fallback) -> Fallback:
    """Leave to pydantic's own rules whatever a fallback would refuse."""

    def convert(value: Any) -> Any:
        try:
            return fallback(value)
        except PydanticCustomError:
            return value

    return convert


def as_members(value: Any) -> Any:
    """Return an object's members as a dictionary, or the object itself if it has none."""
    if kind_of(value) or isinstance(value, Mapping) or is_secret_type(value):
        return value
    if isinstance(value, BaseModel):
        aliases = {k: f.serialization_alias for k, f in type(value).model_fields.items()}
        return {aliases.get(name) or name: item for name, item in value}
    if dataclasses.is_dataclass(value):
        return dataclass_members(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    members = as_dict(value)
    if members is not None:
        return members
    return {k: v for k, v in getattr(value, "__dict__", {}).items() if k[:1] != "_"} or value


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise PydanticKnownError("finite_number")
    return value


def _as_written(value: float) -> Decimal:
    try:
        return Decimal(repr(value) if type(value) is WrittenFloat else float.__repr__(value))
    except ArithmeticError:
        raise PydanticKnownError("finite_number") from None


def _outgrows_float(value: float) -> bool:
    return _as_written(value) != Decimal(float.__repr__(value))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _only(*types: type) -> Fallback:
    def convert(value: Any) -> Any:
        if not isinstance(value, types) or (type(value) is bool and bool not in types):
            raise _refusal()
        return value

    return convert


def _integer(value: Any) -> Any:
    """Take an integer, also one written as `3.0`, by its digits."""
    if not isinstance(value, float):
        return _only(int)(value)
    written = _as_written(_finite(value))
    if written != written.to_integral_value():
        raise _refusal()
    return int(written) if _outgrows_float(value) else written


def _number(value: Any) -> Any:
    try:
        return _finite(_only(int, float)(value))
    except OverflowError:
        raise PydanticKnownError("finite_number") from None


def _decimal(value: Any) -> Any:
    """Take a decimal with every digit that it was written with."""
    if not isinstance(value, float):
        return _only(str, int, Decimal)(value)
    written = _as_written(value)
    return written if written.is_finite() and _outgrows_float(value) else str(written)


def _fraction(value: Any) -> Any:
    """Take a fraction, reading `0.1` as a tenth."""
    is_float = isinstance(value, float)
    return str(_as_written(_finite(value))) if is_float else _only(str, int, Fraction)(value)


def _no_number(value: Any) -> Any:
    """Take anything but a number or a boolean."""
    if isinstance(value, int | float):
        raise _refusal()
    return value


def _temporal(cls: type) -> Fallback:
    """Take ISO text, but no count of seconds, for a date, a time or a duration."""

    def convert(value: Any) -> Any:
        if not isinstance(value, str):
            return _only(cls)(value)
        # pydantic would cut the time and zone off "2031-03-09T00:00:00+09:00" for a date.
        if re.fullmatch(_DIGITS, value) or (cls is datetime.date and ":" in value):
            raise _refusal()
        return value

    return convert


def _binary(encoding: str | None) -> Fallback:
    """Read text as standard base64, or in the encoding that a model's own setting asks for."""

    def convert(value: Any) -> Any:
        if not isinstance(value, str):
            return _only(bytes, bytearray)(value)
        with contextlib.suppress(binascii.Error, ValueError):
            if encoding == "hex":
                return bytearray.fromhex(value)
            either_alphabet = b"-_" if encoding == "base64" else None
            return bytearray(base64.b64decode(value, altchars=either_alphabet, validate=True))
        raise _refusal()

    return convert


def _choice(options: list[Any]) -> Fallback:
    """Find an enum member or a literal by its JSON value. `true` is not 1."""
    classes = tuple({type(option) for option in options if kind_of(option) is None})

    def convert(value: Any) -> Any:
        if isinstance(value, classes):
            return value
        keys = map(_choice_key, options)
        by_json = {key: option for key, option in zip(keys, options, strict=True) if key}
        key = _choice_key(value) if kind_of(value) else None
        if key is None or all(kind != key[0] for kind, _ in by_json):
            raise _refusal()
        if isinstance(value, float) and _outgrows_float(_finite(value)):
            raise _refusal()
        return by_json.get(key, value)

    return convert


def _choice_key(option: Any) -> tuple[str, object] | None:
    try:
        value = any_to_json(option)
    except ResultError:
        return None
    kind = "number" if _is_number(value) else str(kind_of(value))
    return kind, json_text.dumps(value) if isinstance(value, list | dict) else value


def _any_finite(value: Any) -> Any:
    """Take any value that holds no NaN or infinity, with its floats made plain."""
    if isinstance(value, float):
        return float(_finite(value)) if type(value) is WrittenFloat else _finite(value)
    if type(value) not in (dict, list, tuple):
        return value
    try:
        if plain_json_check(Limits.max_depth)(value):
            return value
    except ValueError:  # It holds a Python object.
        pass
    if type(value) is dict:
        members = {key: _any_finite(item) for key, item in value.items()}
        return value if all(map(operator.is_, value.values(), members.values())) else members
    items = [_any_finite(item) for item in value]
    return value if all(map(operator.is_, value, items)) else items


def json_in_text(value: Any) -> Any:
    """Read a value that pydantic's `Json` type asks to be sent as text."""
    text = _only(str, bytes)(value)
    try:
        return json_text.parse(text if isinstance(text, str) else json_text.decode(text))
    except ArgumentError as error:
        raise PydanticCustomError("json_invalid", "{fault}", {"fault": str(error)}) from None


def key(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Validate a dictionary's key, which JSON writes as text whatever its type."""
    try:
        return validate(value)
    except ValueError as error:
        try:
            parsed = json_in_text(value)
        except ValueError:
            raise error from None
        if kind_of(parsed) in ("string", "array", "object"):
            raise
        return validate(parsed)


def distinct_keys(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Validate a dictionary, making sure that no two of its keys become one."""
    result = validate(value)
    if len(result) < len(value):
        raise PydanticCustomError("aifn_same_keys", "has two keys that mean the same")
    return result


_BY_NODE_TYPE: dict[str, Fallback] = {
    "bool": _only(bool),
    "int": _integer,
    "float": _number,
    "decimal": _decimal,
    "fraction": _fraction,
    "complex": _only(str, complex, int, float),
    "str": _only(str, int, float),  # pydantic refuses numbers, unless told to take them.
    "uuid": _only(str, uuid.UUID),
    "date": _temporal(datetime.date),
    "datetime": _temporal(datetime.datetime),
    "time": _temporal(datetime.time),
    "timedelta": _temporal(datetime.timedelta),
}
