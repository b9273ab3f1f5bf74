"""Building the core schema of an annotation, including those that pydantic misreads.

On Python 3.11 pydantic refuses `typing.TypedDict`, wherever that is nested. It looks for a
postponed annotation's names in the class's module, even if they meant something else where they
were written. And it forgets the type arguments of a base class. The user's classes must not be
changed, so a clone has the resolved annotations, and the finished schema gets the real classes.
"""

import copy
import dataclasses
import sys
import types
import typing
from collections.abc import Iterator
from typing import Any

import typing_extensions
from pydantic import ConfigDict, PydanticUndefinedAnnotation, TypeAdapter

from aifn.functions.signature.annotations import (
    Namespace,
    Unknown,
    field_hint,
    map_arguments,
    own_annotations,
)
from aifn.functions.signature.core_schema import (
    CoreSchema,
    map_children,
    split_definitions,
    unknown_in,
    walk,
    with_definitions,
)

_NOT_COPIED = ("__dict__", "__weakref__", "__orig_bases__", "__init_subclass__")


# A class that pydantic does not know is checked with `isinstance`. That keeps `Version | str`
# usable, and the fields beside a NumPy array; alone, such a class has no JSON schema.
_CONFIG = ConfigDict(arbitrary_types_allowed=True)


def core_schema_of(
    hint: Any, namespace: Namespace | None = None, *, loosely: bool = False
) -> CoreSchema:
    """Build the core schema of a type. Only with `loosely` may a part of it be `Unknown`."""
    cloner = ClassCloner(namespace)
    # Inside a list, because a class that could have a config of its own takes no other.
    listed: Any = types.GenericAlias(list, (cloner.replace(hint),))
    adapter: TypeAdapter[Any] = TypeAdapter(listed, config=_CONFIG)
    if not adapter.pydantic_complete:
        _complete(adapter, namespace or Namespace(hint), cloner)
    schema = dict(adapter.core_schema)
    originals = cloner.originals
    if originals:
        schema = _with_originals(schema, originals)
    missing = None if loosely else next(filter(None, map(unknown_in, walk(schema))), None)
    if missing:
        raise NameError(f"name '{missing.__name__}' is not defined")
    root, definitions = split_definitions(schema)
    return with_definitions(root.get("items_schema", {"type": "any"}), definitions)


class ClassCloner:
    """Replaces the classes in annotations. `namespace` is that of the function that uses them."""

    def __init__(self, namespace: Namespace | None) -> None:
        self._namespace = namespace
        self._clones: dict[Any, Any] = {}
        self._hints: dict[Any, dict[str, Any]] = {}

    @property
    def originals(self) -> dict[Any, Any]:
        """The real class of each clone."""
        return {clone: cls for cls, clone in self._clones.items()}

    def replace(self, hint: Any) -> Any:
        """Return an equal annotation that pydantic reads rightly."""
        if not any(map(self._is_misread, self.classes_in(hint, set()))):
            return hint
        if _is_plain_record(hint):
            return self._clones.get(hint) or self._clone(hint)
        origin = typing.get_origin(hint)
        if _is_plain_record(origin):
            return self.replace(origin)[tuple(map(self.replace, typing.get_args(hint)))]
        if isinstance(hint, dataclasses.InitVar):
            return dataclasses.InitVar(self.replace(hint.type))
        meaning = _meaning(hint)
        if meaning is not None:
            return self.replace(meaning)
        return map_arguments(hint, self.replace)

    def classes_in(self, hint: Any, seen: set[int]) -> Iterator[type]:
        """Yield the classes that an annotation names, and those in its plain records' fields."""
        origin = typing.get_origin(hint) or hint
        parts = [] if origin is typing.Literal else [*typing.get_args(hint)]
        if id(origin) not in seen:
            seen.add(id(origin))
            if isinstance(origin, type):
                yield origin
            parts += self._fields(origin).values() if _is_plain_record(origin) else ()
            parts += filter(None, [_meaning(origin)])
        for part in parts:
            yield from self.classes_in(part, seen)

    def _fields(self, cls: Any) -> dict[str, Any]:
        if cls not in self._hints:
            names = getattr(cls, "__dataclass_fields__", None) or own_annotations(cls)
            names = getattr(cls, "_fields", names)
            self._hints[cls] = {name: field_hint(cls, name, self._namespace) for name in names}
            extras = getattr(cls, "__extra_items__", typing_extensions.NoExtraItems)
            if extras is not typing_extensions.NoExtraItems:
                self._hints[cls]["__extra_items__"] = extras
        return self._hints[cls]

    def _is_misread(self, cls: type) -> bool:
        if not _is_plain_record(cls):
            return False
        if sys.version_info < (3, 12) and typing.is_typeddict(cls):
            return True
        try:
            as_pydantic_reads = typing.get_type_hints(cls, include_extras=True)
        except Exception:
            return True
        # By their text, since metadata such as `Field()` is never equal to itself evaluated again.
        fields = self._fields(cls)
        return any(repr(as_pydantic_reads.get(n, hint)) != repr(hint) for n, hint in fields.items())

    def _clone(self, cls: Any) -> Any:
        # The clone is registered before its fields are replaced, since they may refer back to it.
        clone = self._clones[cls] = _blank_copy(cls)
        hints = {name: self.replace(hint) for name, hint in self._fields(cls).items()}
        if "__extra_items__" in hints:
            clone.__extra_items__ = hints.pop("__extra_items__")
        clone.__annotations__ = hints
        if dataclasses.is_dataclass(cls):
            clone.__dataclass_fields__ = copied = {}
            for name, field in cls.__dataclass_fields__.items():
                copied[name] = copy.copy(field)
                copied[name].type = hints[name]
        return clone


def _complete(adapter: TypeAdapter[Any], namespace: Namespace, cloner: ClassCloner) -> None:
    """Supply the names that a model's fields lack. Any other would hide one of its own module."""
    names: dict[str, Any] = {}
    while True:
        try:
            adapter.rebuild(_types_namespace=names)
        except PydanticUndefinedAnnotation as error:
            if not error.name or error.name in names:
                raise
            names[error.name] = cloner.replace(namespace.resolve_loosely(error.name))
        else:
            return


def _with_originals(node: CoreSchema, originals: dict[Any, Any]) -> CoreSchema:
    node = map_children(node, lambda child: _with_originals(child, originals))
    for clone, cls in originals.items():
        for key in node.keys() & {"cls", "generic_origin", "function"}:
            node[key] = cls if node[key] is clone else node[key]
        for key in node.keys() & {"ref", "schema_ref"}:  # A reference holds its class's `id`.
            node[key] = node[key].replace(str(id(clone)), str(id(cls)))
    return node


def _blank_copy(cls: Any) -> Any:
    """Copy a class's members, without deriving from it, which its own code could notice."""
    is_dict = typing_extensions.is_typeddict(cls)
    bases: list[Any] = [typing_extensions.TypedDict] if is_dict else []
    bases += [tuple] if issubclass(cls, tuple) else []
    variables = getattr(cls, "__parameters__", ())
    if variables:
        bases.append(typing.Generic[variables])  # type: ignore[index]
    clone = types.new_class(cls.__name__, tuple(bases))
    own = [base for base in cls.__mro__ if base not in (object, dict, tuple, typing.Generic)]
    for base in reversed(own):
        for name, member in vars(base).items():
            if name not in _NOT_COPIED:
                setattr(clone, name, member)
    clone.__qualname__ = cls.__qualname__
    return clone


def _is_plain_record(cls: Any) -> bool:
    """Recognise a dataclass, a `TypedDict` or a named tuple that pydantic has not built already."""
    if not isinstance(cls, type) or isinstance(cls, Unknown):
        return False
    if "__pydantic_core_schema__" in vars(cls) or hasattr(cls, "__get_pydantic_core_schema__"):
        return False
    is_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_tuple or dataclasses.is_dataclass(cls) or typing_extensions.is_typeddict(cls)


def _meaning(hint: Any) -> Any:
    """Return what a `NewType`, an `InitVar` or a `type` alias stands for, or else `None`."""
    if isinstance(hint, dataclasses.InitVar):
        return hint.type
    if isinstance(hint, typing.NewType):
        return hint.__supertype__
    # Only pydantic can follow an alias that holds itself. Before Python 3.12 that takes a string.
    is_alias = type(hint).__name__ == "TypeAliasType" and not hint.__type_params__
    return hint.__value__ if is_alias and hint.__name__ not in repr(hint.__value__) else None
