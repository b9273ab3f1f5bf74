"""The values that JSON writes as one string or number."""

import base64
import datetime
import enum
import ipaddress
import math
import numbers
import pathlib
import re
import uuid
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pydantic_core
from pydantic import AnyUrl, Secret, SecretBytes, SecretStr

from aifn.functions.results.place import Place
from aifn.functions.secrets import MASK

SECRETS = (SecretStr, SecretBytes, Secret)
BINARY = (bytes, bytearray, memoryview)

CLASSES_BY_NODE_TYPE: dict[str, tuple[type, ...]] = {
    "none": (type(None),),
    "bool": (bool,),
    "int": (int,),
    "float": (float,),
    "decimal": (Decimal,),
    "fraction": (Fraction,),
    "complex": (complex,),
    "str": (str,),
    "bytes": BINARY,
    "date": (datetime.date,),
    "datetime": (datetime.datetime,),
    "time": (datetime.time,),
    "timedelta": (datetime.timedelta,),
    "uuid": (uuid.UUID,),
    "url": (AnyUrl, pydantic_core.Url),
}
LEAVES = (
    *(cls for classes in CLASSES_BY_NODE_TYPE.values() for cls in classes),
    *SECRETS,
    enum.Enum,
    numbers.Number,
    pathlib.PurePath,
    re.Pattern,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
)


def simplified(value: Any, place: Place) -> Any:
    """Take one of the `LEAVES` a step nearer to JSON, which for most is the whole way."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, float):
        return _write_float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Fraction | pathlib.PurePath):
        return str(value)
    if isinstance(value, BINARY):
        return _write_bytes(bytes(value), place)
    if not isinstance(value, complex) and (plain := as_python(value)) is not value:
        return plain
    return write_by_pydantic(value, place.config)


def masked(value: object) -> object:
    """Hide a plain value that stands where a secret was declared. A secret hides itself."""
    return value if isinstance(value, SECRETS) else MASK


def _write_float(value: float) -> float | str:
    """Give a float, or the word for one that JSON has no number for."""
    if math.isfinite(value):
        return float(value)
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _write_bytes(value: bytes, place: Place) -> Any:
    """Give standard base64, or what the enclosing class asks for."""
    if "ser_json_bytes" not in place.config:
        return base64.b64encode(value).decode()
    try:
        return pydantic_core.to_jsonable_python(value, bytes_mode=place.config["ser_json_bytes"])
    except UnicodeDecodeError:
        raise place.error(
            "is bytes that are not UTF-8, in a model that writes bytes as text; "
            'set ser_json_bytes="base64" in its model_config'
        ) from None


def write_by_pydantic(value: object, config: Mapping[str, Any]) -> Any:
    """Write a date, a UUID, a path, an address or the like."""
    if "ser_json_temporal" in config:
        return pydantic_core.to_jsonable_python(value, temporal_mode=config["ser_json_temporal"])
    if isinstance(value, datetime.timedelta) and config.get("ser_json_timedelta") == "float":
        return value.total_seconds()
    return pydantic_core.to_jsonable_python(value)


def as_python(value: Any) -> Any:
    """Give a number-like or array-like object as a number or a list, and others as they are."""
    if getattr(getattr(value, "dtype", None), "kind", None) == "M":
        value = value.astype(str)  # NumPy's `tolist` makes integers of times in nanoseconds.
    if callable(getattr(type(value), "tolist", None)):
        return value.tolist()
    if isinstance(value, numbers.Integral) or hasattr(type(value), "__index__"):
        return int(value)
    if not isinstance(value, Decimal | Fraction) and hasattr(type(value), "__float__"):
        return float(value)
    return value


def as_number(value: Decimal | Fraction) -> object:
    """Give an exact number as the plain one that was declared, if no digit is lost."""
    if isinstance(value, Decimal) and not value.is_finite():
        return float("nan") if value.is_nan() else float(value)
    if value == int(value):
        return int(value)
    return float(value) if type(value)(repr(float(value))) == value else value
