"""The models and dataclasses in a converted argument, as the tool will see them.

A class's serializers and exclusions are for results. Applied to an argument, they could hide a
value from someone who approves the call, or make two different arguments look equal.
"""

import dataclasses
import functools
from collections import deque
from collections.abc import Mapping
from typing import Any

from aifn.functions.signature.core_schema import (
    RECORDS,
    core_schema_of,
    fields_of,
    lookup_paths,
    walk,
)


def as_fields(value: Any) -> Any:
    """Replace each record in a value by its fields, under the keys that set them."""
    if getattr(type(value), "__pydantic_root_model__", False):
        return as_fields(value.root)
    if _is_record(value):
        keys = _keys_of(value.__class__)
        return {keys.get(name, name): as_fields(part) for name, part in _members(value).items()}
    if isinstance(value, Mapping):
        return {key: as_fields(part) for key, part in value.items()}
    if isinstance(value, set | frozenset) and any(map(_is_record, value)):
        return sorted(map(as_fields, value), key=repr)
    return [*map(as_fields, value)] if isinstance(value, list | tuple | deque) else value


def _is_record(value: object) -> bool:
    return dataclasses.is_dataclass(type(value)) or hasattr(type(value), "__pydantic_fields__")


def _members(record: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(record):
        return {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.init}
    return {**vars(record), **(record.__pydantic_extra__ or {})}


@functools.lru_cache(maxsize=256)
def _keys_of(cls: type) -> dict[str, str]:
    return {
        name: ".".join(map(str, lookup_paths(name, field, node.get("config", {}))[0]))
        for node in walk(core_schema_of(cls, loosely=True))
        if node["type"] in RECORDS and node.get("cls") is cls
        for name, field in fields_of(node).items()
    }
