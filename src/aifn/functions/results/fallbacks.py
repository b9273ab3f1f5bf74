"""Python's part in writing a result: the values that pydantic-core's branch does not take."""

import base64
import datetime
import enum
import ipaddress
import math
import numbers
import pathlib
import re
import uuid
from collections import Counter, deque
from collections.abc import Iterator, Mapping, MappingView
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pydantic_core
from pydantic import BaseModel
from pydantic_core import PydanticCustomError

from aifn.functions.errors import ResultError
from aifn.functions.json import text as json_text
from aifn.functions.limits import Limits
from aifn.functions.results import tables
from aifn.functions.results.generators import drain
from aifn.functions.wording import type_name

FAULT = "aifn_result"
LISTS = (list, tuple, set, frozenset, deque, range, MappingView, Iterator)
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
    "url": (pydantic_core.Url,),
}
LEAVES = (
    *(cls for classes in CLASSES_BY_NODE_TYPE.values() for cls in classes),
    enum.Enum,
    numbers.Number,
    pathlib.PurePath,
    re.Pattern,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
)


def simplified(value: Any, config: Mapping[str, Any]) -> Any:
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
        return _write_bytes(bytes(value), config)
    if not isinstance(value, complex) and (plain := as_python(value)) is not value:
        return plain
    return write_by_pydantic(value, config)


def fault(message: str) -> PydanticCustomError:
    """Make the error for the value that is being written. The message must not show that value."""
    return PydanticCustomError(FAULT, "{message}", {"message": message})


def is_secret_type(value: object) -> bool:
    """Recognise `SecretStr` and its kin."""
    return hasattr(type(value), "get_secret_value")


def is_keyed(value: object) -> bool:
    """Recognise a mapping, or a database row that works like one."""
    cls = type(value)
    if isinstance(value, Mapping) or hasattr(cls, "_mapping"):
        return not isinstance(value, MappingView)
    return hasattr(cls, "keys") and hasattr(cls, "__getitem__") and not tables.is_frame(value)


def pairs_of(value: Any) -> list[tuple[Any, Any]]:
    """List the keys and values of something that `is_keyed`, by its own methods."""
    if tables.is_pandas(value):
        return tables.labelled(value)
    keyed = value if isinstance(value, Mapping) else getattr(value, "_mapping", value)
    if hasattr(value, "_mapping") and hasattr(value, "_fields"):  # Its columns may share a name.
        return list(zip(value._fields, value, strict=True))
    return [(key, keyed[key]) for key in keyed.keys()]  # noqa: SIM118 - A row yields its values.


def as_dict(value: object) -> dict[Any, Any] | None:
    """Return a mapping or a row as a dictionary, and `None` for anything else."""
    return dict(pairs_of(value)) if is_keyed(value) else None


def as_items(value: Any, limits: Limits) -> list[Any] | None:
    """Return a collection, an iterator or a table as a list, and `None` for anything else."""
    if isinstance(value, set | frozenset):
        try:
            return sorted(value)  # Sorted, so that a result is the same from run to run.
        except TypeError:
            return sorted(value, key=repr)
    if tables.is_frame(value):
        return [distinct(row) for row in tables.rows_of(value)]
    if tables.is_table(value):
        return tables.cells_of(value)
    if isinstance(value, (*LEAVES, Mapping, BaseModel)) or not hasattr(type(value), "__iter__"):
        return None
    if hasattr(type(value), "tolist"):
        return plain if isinstance(plain := as_python(value), list) else None
    try:
        return list(value) if isinstance(value, list | tuple) else drain(iter(value), limits)
    except ResultError as error:
        raise fault(error.message) from None


def distinct(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Make a dictionary, unless a key is there twice."""
    if len(members := dict(pairs)) < len(pairs):
        twice = next(key for key, count in Counter(k for k, _ in pairs).items() if count > 1)
        raise fault(f"has two different keys that are both written {json_text.dumps(str(twice))}")
    return members


def could_have_fields(value: object) -> bool:
    """Return whether a value is more than a scalar or a plain list."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return True
    return not (isinstance(value, (*LEAVES, *LISTS)) or tables.is_frame(value))


def unwritable(cls: type) -> str:
    """Say why instances of a class cannot be JSON, and what to do."""
    if is_entity(cls):
        return (
            f"is the ORM entity {type_name(cls)}, whose columns may not all be meant for a model; "
            "declare a pydantic model or a dataclass as the return type, with the fields to show"
        )
    return (
        f"is of type {type_name(cls)}, which cannot be JSON; return plain data, or declare a "
        "return type that lists its fields"
    )


def is_entity(cls: object) -> bool:
    """Recognise a class that SQLAlchemy or Django maps to a table."""
    return hasattr(cls, "__mapper__") or hasattr(getattr(cls, "_meta", None), "db_table")


def _write_float(value: float) -> float | str:
    """Give a float, or the word for one that JSON has no number for."""
    if math.isfinite(value):
        return float(value)
    if math.isnan(value):
        return "NaN"
    return "Infinity" if value > 0 else "-Infinity"


def _write_bytes(value: bytes, config: Mapping[str, Any]) -> Any:
    """Give standard base64, or what the enclosing class asks for."""
    if "ser_json_bytes" not in config:
        return base64.b64encode(value).decode()
    try:
        return pydantic_core.to_jsonable_python(value, bytes_mode=config["ser_json_bytes"])
    except UnicodeDecodeError:
        raise fault(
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
        # NumPy's `tolist` makes integers of times in nanoseconds.
        texts = value.astype(str)
        if texts.ndim:
            return [*map(as_python, value)]
        return None if texts == "NaT" else str(texts)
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
