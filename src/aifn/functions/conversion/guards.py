"""The checks that stand before pydantic's own, one for each type that it would convert too freely.

Where a guard changes a value, it hands on a form that pydantic still has to convert. In a union,
that lets a member which takes the value as it is come first.
"""

import base64
import binascii
import datetime
import math
import operator
import re
import uuid
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any

from pydantic_core import PydanticCustomError, PydanticKnownError

from aifn.functions import json_text
from aifn.functions.conversion.given import COLLECTIONS, count_as_given, refusal, wrong_kind
from aifn.functions.errors import ArgumentError, ResultError
from aifn.functions.json_text import WrittenFloat, kind_of
from aifn.functions.results.writer import any_to_json

Guard = Callable[[Any], Any]

_DIGITS = re.compile(r"\s*+[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?\s*+")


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
    return isinstance(value, (int, float)) and not isinstance(value, bool)


def integer(value: Any) -> Any:
    """Take an integer, also one written as `3.0`, by its digits."""
    if type(value) is int:
        return value
    if not isinstance(value, float):
        return value if _is_number(value) else wrong_kind(value)
    written = _as_written(_finite(value))
    if written != written.to_integral_value():
        raise refusal()
    return int(written) if _outgrows_float(value) else written


def number(value: Any) -> Any:
    """Take a finite number."""
    if not _is_number(value):
        return wrong_kind(value)
    try:
        return _finite(value)
    except OverflowError:
        raise PydanticKnownError("finite_number") from None


def decimal(value: Any) -> Any:
    """Take a decimal with every digit that it was written with."""
    if isinstance(value, float):
        written = _as_written(value)
        return written if written.is_finite() and _outgrows_float(value) else str(written)
    return value if isinstance(value, (str, Decimal)) or _is_number(value) else wrong_kind(value)


def fraction(value: Any) -> Any:
    """Take a fraction, reading `0.1` as a tenth."""
    if isinstance(value, float):
        return str(_as_written(_finite(value)))
    return value if _is_number(value) or isinstance(value, str | Fraction) else wrong_kind(value)


def no_number(value: Any) -> Any:
    """Take anything but a number or a boolean."""
    return wrong_kind(value) if isinstance(value, int | float) else value


def only(*types: type) -> Guard:
    """Make a guard that takes instances of these types alone."""

    def guard(value: Any) -> Any:
        is_stray_boolean = type(value) is bool and bool not in types
        return value if isinstance(value, types) and not is_stray_boolean else wrong_kind(value)

    return guard


def temporal(cls: type) -> Guard:
    """Make a guard that takes ISO text, but no count of seconds, for a date, time or duration."""

    def guard(value: Any) -> Any:
        if not isinstance(value, str):
            return value if isinstance(value, cls) else wrong_kind(value)
        # pydantic would cut the time and zone off "2031-03-09T00:00:00+09:00" for a date.
        if _DIGITS.fullmatch(value) or (cls is datetime.date and ":" in value):
            raise refusal()
        return value

    return guard


def binary(encoding: str | None) -> Guard:
    """Make a guard that reads text as standard base64, or as the hex that a model asks for."""

    def guard(value: Any) -> Any:
        if not isinstance(value, str):
            return value if isinstance(value, bytes | bytearray) else wrong_kind(value)
        try:
            if encoding == "hex":
                return bytearray.fromhex(value)
            if encoding == "base64":  # The model's own setting, which takes either alphabet.
                return bytearray(base64.b64decode(value, altchars=b"-_", validate=True))
            return bytearray(base64.b64decode(value, validate=True))
        except (binascii.Error, ValueError):
            return wrong_kind(value)

    return guard


def choice(options: Iterable[Any]) -> Guard:
    """Make a guard that finds an enum member or a literal by its JSON value. `true` is not 1."""
    options = list(options)
    by_json = {key: option for option in options if (key := _choice_key(option))}
    kinds = {kind for kind, _ in by_json}
    classes = tuple({type(option) for option in options if kind_of(option) is None})

    def guard(value: Any) -> Any:
        if isinstance(value, classes):
            return value
        key = _choice_key(value) if kind_of(value) else None
        if key is None or key[0] not in kinds:
            return wrong_kind(value)
        if isinstance(value, float) and _outgrows_float(_finite(value)):
            raise refusal()
        return by_json.get(key, value)

    return guard


def _choice_key(option: Any) -> tuple[str, object] | None:
    try:
        value = any_to_json(option)
    except ResultError:
        return None
    kind = "number" if _is_number(value) else str(kind_of(value))
    return kind, json_text.dumps(value) if isinstance(value, list | dict) else value


def anything(value: Any) -> Any:
    """Take any value that holds no NaN or infinity, with its floats made plain."""
    if isinstance(value, float):
        return float(_finite(value)) if type(value) is WrittenFloat else _finite(value)
    if type(value) is dict:
        members = {key: anything(item) for key, item in value.items()}
        return value if all(map(operator.is_, value.values(), members.values())) else members
    if type(value) in (list, tuple):
        items = [anything(item) for item in value]
        return value if all(map(operator.is_, value, items)) else items
    return value


def json_in_text(value: Any) -> Any:
    """Read a value that pydantic's `Json` type asks to be sent as text."""
    if not isinstance(value, str | bytes):
        raise refusal()
    try:
        parsed = json_text.parse(value if isinstance(value, str) else json_text.decode(value))
    except ArgumentError as error:
        raise PydanticCustomError("json_invalid", "{fault}", {"fault": str(error)}) from None
    count_as_given(parsed)
    return parsed


def key(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Validate a dictionary's key, which JSON writes as text whatever its type."""
    try:
        return validate(value)
    except ValueError as error:
        if not isinstance(value, str):
            raise
        try:
            parsed = json_in_text(value)
        except ValueError:
            raise error from None
        if kind_of(parsed) in ("string", "array", "object"):
            raise
        return validate(parsed)


def mapping(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Validate a dictionary, making sure that no two of its keys become one."""
    result = validate(value)
    if len(result) < len(value):
        raise PydanticCustomError("aifn_same_keys", "has two keys that mean the same")
    return result


collection = only(*COLLECTIONS, dict)

BY_NODE_TYPE: dict[str, Guard] = {
    "any": anything,
    "bool": only(bool),
    "int": integer,
    "float": number,
    "decimal": decimal,
    "fraction": fraction,
    "complex": only(str, complex, int, float),
    "str": only(str, int, float),  # pydantic refuses numbers, unless told to take them.
    "uuid": only(str, uuid.UUID),
    "date": temporal(datetime.date),
    "datetime": temporal(datetime.datetime),
    "time": temporal(datetime.time),
    "timedelta": temporal(datetime.timedelta),
    **dict.fromkeys(("list", "tuple", "set", "frozenset", "deque", "named-tuple"), collection),
}
