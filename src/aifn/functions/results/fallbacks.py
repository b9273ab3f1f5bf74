"""Reading the values that pydantic-core's native branches do not take, on their way to JSON.

These are scalars, rows, pandas' and Polars' tables, and generators. No such library is imported.
"""

import asyncio
import base64
import dataclasses
import datetime
import enum
import ipaddress
import math
import numbers
import pathlib
import re
import uuid
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator, Mapping, MappingView
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pydantic_core
from pydantic import BaseModel
from pydantic_core import PydanticCustomError

from aifn.common.errors import ResultError
from aifn.common.wording import type_name
from aifn.functions.client import report_progress
from aifn.functions.inputs import CancellationToken
from aifn.schema import text as json_text
from aifn.schema.text import Limits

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

_LEVELS_MEASURED = 4


def fault(message: str) -> PydanticCustomError:
    """Make the error for the value that is being written. The message must not show that value."""
    return PydanticCustomError(FAULT, "{message}", {"message": message})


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
    plain = value if isinstance(value, complex) else as_python(value)
    return write_by_pydantic(value, config) if plain is value else plain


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


def could_have_fields(value: object) -> bool:
    """Return whether a value is more than a scalar or a plain list."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return True
    return not (isinstance(value, (*LEAVES, *LISTS)) or is_frame(value))


def is_model_or_dataclass(value: object) -> bool:
    """Recognise an instance of a pydantic model or of a dataclass."""
    return hasattr(type(value), "__pydantic_fields__") or dataclasses.is_dataclass(type(value))


def dataclass_members(value: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name. Unlike `dataclasses.asdict`, this copies none."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def is_keyed(value: object) -> bool:
    """Recognise a mapping, or a database row that works like one."""
    cls = type(value)
    if isinstance(value, Mapping) or hasattr(cls, "_mapping"):
        return not isinstance(value, MappingView)
    return hasattr(cls, "keys") and hasattr(cls, "__getitem__") and not is_frame(value)


def pairs_of(value: Any) -> list[tuple[Any, Any]]:
    """List the keys and values of something that `is_keyed`, by its own methods."""
    if is_pandas(value):
        return list(zip(value.index, cells_of(value), strict=True))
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
    if is_frame(value):
        return [distinct(row) for row in rows_of(value)]
    if is_table(value):
        return cells_of(value)
    if isinstance(value, (*LEAVES, Mapping, BaseModel)) or not hasattr(type(value), "__iter__"):
        return None
    if hasattr(type(value), "tolist"):
        plain = as_python(value)
        return plain if isinstance(plain, list) else None
    try:
        return list(value) if isinstance(value, list | tuple) else drain(iter(value), limits)
    except ResultError as error:
        raise fault(error.message) from None


def distinct(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Make a dictionary, unless a key is there twice."""
    members = dict(pairs)
    if len(members) < len(pairs):
        twice = next(key for key, count in Counter(k for k, _ in pairs).items() if count > 1)
        raise fault(f"has two different keys that are both written {json_text.dumps(str(twice))}")
    return members


def is_pandas(value: object) -> bool:
    """Return whether a value is of one of pandas' classes, or of a subclass."""
    return any(cls.__module__.partition(".")[0] == "pandas" for cls in type(value).__mro__)


def is_frame(value: object) -> bool:
    """Recognise a DataFrame."""
    return hasattr(type(value), "columns") and (is_pandas(value) or hasattr(value, "iter_rows"))


def is_table(value: object) -> bool:
    """Recognise a DataFrame, a Series or an Index."""
    return is_frame(value) or (is_pandas(value) and hasattr(value, "__len__"))


def is_missing(value: object) -> bool:
    """Recognise `NaT` and `NA`."""
    return type(value).__name__ in ("NaTType", "NAType")


def has_labels(series: Any) -> bool:
    """Return whether a Series has an index other than the default 0, 1, 2 and so on."""
    index = series.index
    is_default = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    return not is_default or index.name is not None or series.name in ("count", "proportion")


def cells_of(series: Any) -> list[Any]:
    """List the values of a Series or an Index, with `None` for each that pandas calls missing."""
    return [None if absent else cell for cell, absent in zip(series, series.isna(), strict=True)]


def rows_of(frame: Any) -> list[list[tuple[Any, Any]]]:
    """List each row's names and values. An index that is more than row numbers comes first."""
    if not is_pandas(frame):
        return [list(zip(frame.columns, row, strict=True)) for row in frame.iter_rows()]
    index = frame.index
    is_meaningful = any(name is not None for name in index.names) or index.dtype.kind not in "iu"
    if is_meaningful and not all(name in frame.columns for name in index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns = [cells_of(column) for _, column in frame.items()]
    names = [_without_padding(name) for name in frame.columns]
    return [list(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _without_padding(name: Any) -> Any:
    """Among columns of several levels, pandas pads the name of one that has fewer."""
    return tuple(level for level in name if level != "") if isinstance(name, tuple) else name


def drain(
    items: Iterator[Any], limits: Limits, token: CancellationToken | None = None
) -> list[Any]:
    """List what a generator yields. One that is cut short is closed."""
    drained = _Items(limits, token)
    try:
        for item in items:
            drained.add(item)
    except BaseException:
        close = getattr(items, "close", None)
        if close:
            close()
        raise
    return list(drained)


async def drain_async(
    items: AsyncIterator[Any], limits: Limits, token: CancellationToken | None
) -> list[Any]:
    """List what an async generator yields. One that is cut short is closed."""
    drained = _Items(limits, token)
    try:
        async for item in items:
            drained.add(item)
    except BaseException:
        aclose = getattr(items, "aclose", None)
        if aclose:
            await aclose()
        raise
    return list(drained)


class _Items(list[Any]):
    def __init__(self, limits: Limits, token: CancellationToken | None) -> None:
        self._limits = limits
        self._most = limits.max_items
        self._bytes = 0
        self._token = None if token is None or token.cancelled else token

    def add(self, item: object) -> None:
        if len(self) >= self._most:
            raise ResultError(f"yields more than the limit of {self._most:,} items (max_items)")
        self._bytes += _least_size(item, _LEVELS_MEASURED)
        if self._bytes > self._limits.max_bytes:
            raise ResultError(f"is larger than {self._limits.size_limit}")
        if self._token is not None and self._token.cancelled:
            raise asyncio.CancelledError
        self.append(item)
        report_progress(len(self))


def _least_size(value: object, levels: int) -> int:
    """Estimate an item's size as JSON, on the low side. The whole result is measured exactly."""
    if isinstance(value, str | bytes):
        return len(value) + 1
    if is_model_or_dataclass(value):  # Not an ORM entity, which may lead to a whole database.
        value = getattr(value, "__dict__", {})
    if not isinstance(value, dict | list | tuple | set):
        return 1
    parts = value.values() if isinstance(value, dict) else value
    return 1 + (sum(_least_size(part, levels - 1) for part in parts) if levels else len(parts))
