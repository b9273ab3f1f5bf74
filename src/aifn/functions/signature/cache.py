"""Keeping what is compiled from types, for as long as nothing that it was made from has changed.

A fixture may replace a tool, or alter a default, a model or an enum in place. So each scope reads
its tools again, and a schema or a validator is reused only if a fingerprint of all its inputs is
the same. Where that cannot be known, nothing is reused.
"""

import contextlib
import gc
import itertools
import operator
import typing
from collections.abc import Callable, Mapping
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from aifn.functions.signature.annotations import (
    Namespace,
    field_hint,
    is_type_alias,
    own_annotations,
)
from aifn.schema.walk import JsonSchema

_T = TypeVar("_T")

_MOST_ENTRIES = 4096
_MOST_PARTS = 20_000
_SCALARS = frozenset({bool, int, str, bytes})
_COLLECTIONS = frozenset({tuple, list, set, frozenset, dict})
_TYPING = frozenset({"types", "typing", "typing_extensions", "annotated_types", "pydantic"})
_LIBRARIES = _TYPING | {
    "builtins", "abc", "collections", "datetime", "decimal", "enum", "pathlib", "uuid",
    "pydantic_core", "aifn",
}  # fmt: skip
_HOOK_OPTIONS = frozenset({
    "get_pydantic_core_schema", "get_pydantic_json_schema", "json_schema_extra", "alias_generator",
    "field_title_generator", "model_title_generator",
})  # fmt: skip
_HOOKS = _HOOK_OPTIONS | {
    "__get_pydantic_core_schema__", "__get_pydantic_json_schema__", "__get_validators__",
    "__is_annotated_types_grouped_metadata__",
}  # fmt: skip
"""Code that runs while a schema is made, and may read anything."""
_TABLES = (
    "__pydantic_fields__", "__pydantic_computed_fields__", "__pydantic_config__", "model_config",
    "__dataclass_fields__", "_field_defaults", "_member_map_", "_value2member_map_",
)  # fmt: skip
_MARKS_OF_RECORDS = frozenset({"__dataclass_fields__", "__attrs_attrs__", "__total__", "_fields"})
_SEPARATOR = [None]


class _OpaqueError(Exception):
    """What would be compiled depends on more than can be seen."""


class TypeCache:
    """The schemas, validators and result writers that a host's scopes share."""

    def __init__(self) -> None:
        self._entries: dict[object, Any] = {}

    def get(
        self, make: Callable[[], _T], inputs: list[Any], namespace: Namespace | None = None
    ) -> _T:
        """Return what `make` made from inputs that were just like these, or else call it."""
        key = None
        with contextlib.suppress(_OpaqueError):
            key = self._fingerprint(inputs, namespace)
        return make() if key is None else self._get(key, make)

    def of_schema(self, make: Callable[[JsonSchema], _T], schema: JsonSchema) -> _T:
        """Return what `make` makes of a JSON schema, such as a shape or a validator."""
        return self._get((make, repr(schema)), lambda: make(copied(schema)))

    def _get(self, key: object, make: Callable[[], _T]) -> _T:
        entry: _T | None = self._entries.get(key)
        if entry is None:
            if len(self._entries) >= _MOST_ENTRIES:
                self._entries.clear()
            entry = self._entries[key] = make()
        return entry

    def _fingerprint(self, inputs: list[Any], namespace: Namespace | None) -> object:
        """Describe annotations and collections by their contents, and the rest by snapshots."""
        key: list[object] = []
        parts, seen = [*inputs], set[_Snapshot]()
        for part in parts:  # It grows as it is read.
            kind = type(part)
            if part is None:
                key.append(None)
            elif kind in _SCALARS or kind is float:
                key += kind, repr(part) if kind is float else part
            elif kind in _COLLECTIONS or _is_annotation(part):
                inner = _contents(part)
                key += kind, len(inner)
                parts += inner
                if len(parts) > _MOST_PARTS:
                    raise _OpaqueError
            else:
                snapshot = self._snapshot_of(part)
                key.append(snapshot)
                if snapshot not in seen:
                    seen.add(snapshot)
                    parts += (_hints_of(each, namespace) for each in snapshot.with_annotations)
        return tuple(key)

    def _snapshot_of(self, thing: object) -> "_Snapshot":
        snapshot = self._get(id(thing), lambda: _Snapshot(thing))
        if not snapshot.is_current():
            snapshot = self._entries[id(thing)] = _Snapshot(thing)
        return snapshot


class _Snapshot:
    """An object, such as a model or a default, and the identity of everything that it holds."""

    def __init__(self, root: object) -> None:
        self._root = root  # Held, so that its id stays its own.
        found, pending = dict[int, Any](), [root]
        while pending:
            part = pending.pop()
            if id(part) not in found and not _is_constant(part):
                found[id(part)] = part
                pending += _contents(part)
            if len(found) > _MOST_PARTS:
                raise _OpaqueError
        self.with_annotations = [each for each in found.values() if _has_annotations(each)]
        """Their annotations may name globals, and so have to be resolved again each time."""
        # For a class, this is the dictionary behind the read-only view.
        holders = [
            gc.get_referents(vars(p))[0] if isinstance(p, type) else p for p in found.values()
        ]
        self._dicts = [each for each in holders if isinstance(each, dict)]
        self._holders = [each for holder in holders for each in (holder, _SEPARATOR)]
        self._members = self._read()

    def _read(self) -> list[object]:
        """List what each part refers to, at the speed of C. The collector leaves out keys."""
        return [*gc.get_referents(*self._holders), *itertools.chain(*self._dicts)]

    def is_current(self) -> bool:
        if not self._holders:
            return True
        members = self._read()
        return len(members) == len(self._members) and all(map(operator.is_, members, self._members))


def _contents(part: Any) -> list[Any]:
    """List the parts of an object on which a schema may depend."""
    kind = type(part)
    if kind is dict:
        _refuse_hooks(part)
        return [*part, *part.values()]
    if kind in _COLLECTIONS:
        return [*part]
    if isinstance(part, type):
        members = vars(part)
        _refuse_hooks(members)
        if not members.get("__pydantic_complete__", True):
            raise _OpaqueError
        return [*part.__bases__, *(members[name] for name in _TABLES if name in members)]
    if kind in (typing.ForwardRef, bytearray) or hasattr(kind, "__array__"):
        raise _OpaqueError
    if _package(kind) == "pydantic":
        _refuse_hooks({name: getattr(part, name, None) for name in _HOOK_OPTIONS})
    return [kind, *gc.get_referents(part)]


def _refuse_hooks(members: Mapping[Any, object]) -> None:
    for name in _HOOKS.intersection(members):
        if not isinstance(members[name], dict | None):
            raise _OpaqueError


def _is_constant(part: object) -> bool:
    """A function is called anew each time, and a library's classes are taken not to change."""
    if isinstance(part, type):
        # `RootModel[Line]` and what `make_dataclass` makes are the user's, whatever their module.
        is_made = _package(part) == "types" and _has_annotations(part)
        is_model = bool(vars(part).get("__pydantic_fields__"))
        return _package(part) in _LIBRARIES and not (is_made or is_model)
    return part is None or type(part) in _SCALARS or isinstance(part, FunctionType | ModuleType)


def _is_annotation(part: object) -> bool:
    """Recognise what an annotation makes anew each time, such as `list[int]` or `Field(gt=0)`."""
    kind = type(part)
    is_named = issubclass(kind, type) or is_type_alias(part)
    return not is_named and _package(kind) in _TYPING and gc.is_tracked(part)


def _has_annotations(part: Any) -> bool:
    if isinstance(part, type):
        return not _MARKS_OF_RECORDS.isdisjoint(vars(part))
    return is_type_alias(part)


def _hints_of(part: Any, namespace: Namespace | None) -> list[Any]:
    if not isinstance(part, type):
        return [Namespace(part).resolve_loosely(part.__value__)]
    names = dict.fromkeys(name for base in part.__mro__ for name in own_annotations(base))
    return [*names, *(field_hint(part, name, namespace) for name in names)]


def _package(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def copied(value: Any) -> Any:
    """Copy JSON data, so that whoever changes it does not change what is kept."""
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if type(value) is list else value
