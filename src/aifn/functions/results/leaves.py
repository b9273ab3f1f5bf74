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

SECRETS = (SecretStr, SecretBytes, Secret)
MASK = "**********"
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


def write_float(value: float) -> float | str:
    """Give a float, or the word for one that JSON has no number for."""
    if math.isfinite(value):
        return float(value)
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def write_bytes(value: bytes, config: Mapping[str, Any]) -> str:
    """Give standard base64, or what the enclosing class asks for."""
    if "ser_json_bytes" not in config:
        return base64.b64encode(value).decode()
    text: str = pydantic_core.to_jsonable_python(value, bytes_mode=config["ser_json_bytes"])
    return text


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
