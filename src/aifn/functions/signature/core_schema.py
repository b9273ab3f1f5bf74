"""pydantic-core's schemas, which are trees of dictionaries: reading and making them.

`core_schema_of` also builds those that pydantic gets wrong.

On Python 3.11 pydantic refuses `typing.TypedDict`, wherever that is nested. It looks for a
postponed annotation's names in the class's module, even if they meant something else where they
were written. And it forgets the type arguments of a base class. The user's classes must not be
changed, so a clone has the resolved annotations, and the finished schema gets the real classes.
"""

import copy
import dataclasses
import functools
import math
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import typing_extensions
from pydantic import ConfigDict, PydanticUndefinedAnnotation, TypeAdapter

from aifn.functions.signature.annotations import (
    Namespace,
    Unknown,
    field_hint,
    is_type_alias,
    map_arguments,
    own_annotations,
)

CoreSchema = dict[str, Any]

ANY: CoreSchema = {"type": "any"}
FINITE_FLOAT: CoreSchema = {"type": "float", "strict": True, "allow_inf_nan": False}
NATIVE, FALLBACK = "\0native", "\0fallback"
"""How the branches of `first_of` appear in the location of an error."""

RECORDS = frozenset({"model", "dataclass", "typed-dict"})
SEQUENCES = frozenset({"list", "set", "frozenset", "deque", "generator"})
MAPPINGS = frozenset({"dict", "frozendict", "ordered-dict", "counter"})
FUNCTIONS = frozenset({"function-before", "function-after", "function-wrap", "function-plain"})

_CHILD_KEYS = frozenset({
    "schema", "items_schema", "keys_schema", "values_schema", "extras_schema",
    "extras_keys_schema", "lax_schema", "strict_schema", "json_schema", "python_schema",
    "arguments_schema", "choices", "steps", "fields", "definitions",
})  # fmt: skip

_NOT_COPIED = ("__dict__", "__weakref__", "__orig_bases__", "__init_subclass__")


# A class that pydantic does not know is checked with `isinstance`. That keeps `Version | str`
# usable, and the fields beside a NumPy array; alone, such a class has no JSON schema.
_CONFIG = ConfigDict(arbitrary_types_allowed=True)


def unknown_in(node: CoreSchema) -> Unknown | None:
    """Return the type that a node stands for, if that could not be found."""
    found: Unknown | None = node.get("metadata", {}).get(Unknown.__qualname__)
    return found


def map_children(node: CoreSchema, change: Callable[[CoreSchema], CoreSchema]) -> CoreSchema:
    """Copy a node, with `change` applied to each node directly under it."""
    return {k: _mapped(value, change) if k in _CHILD_KEYS else value for k, value in node.items()}


def _mapped(part: Any, change: Callable[[CoreSchema], CoreSchema]) -> Any:
    if isinstance(part, list | tuple):
        return type(part)(_mapped(each, change) for each in part)
    if not isinstance(part, dict):
        return part
    if isinstance(part.get("type"), str):
        return change(part)
    return {key: _mapped(value, change) for key, value in part.items()}


def children(node: CoreSchema) -> list[CoreSchema]:
    """List the nodes directly under a node."""
    found: list[CoreSchema] = []

    def collect(child: CoreSchema) -> CoreSchema:
        found.append(child)
        return child

    for key, value in node.items():
        if key in _CHILD_KEYS:
            _mapped(value, collect)
    return found


def walk(node: CoreSchema) -> Iterator[CoreSchema]:
    """Yield a node and all those under it, parents first, without following references."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(children(node))


def split_definitions(schema: CoreSchema) -> tuple[CoreSchema, dict[str, CoreSchema]]:
    """Separate a schema's root from the definitions that it refers to."""
    if schema["type"] != "definitions":
        return schema, {}
    return schema["schema"], {node["ref"]: node for node in schema["definitions"]}


def with_definitions(node: CoreSchema, definitions: dict[str, CoreSchema]) -> CoreSchema:
    """Undo `split_definitions`."""
    listed = [{**definition, "ref": ref} for ref, definition in definitions.items()]
    return {"type": "definitions", "schema": node, "definitions": listed} if listed else node


def without_validators(node: CoreSchema) -> CoreSchema:
    """Return the node that one or more validator functions wrap, or else the node itself."""
    while node["type"] in FUNCTIONS and "schema" in node:
        node = node["schema"]
    return node


def without_default(node: CoreSchema) -> CoreSchema:
    """Return the node for a field's type, whether or not the field has a default."""
    return node["schema"] if node["type"] == "default" else node


def is_required(field: CoreSchema) -> bool:
    """Return whether a record's field has to be given."""
    return bool(field["schema"]["type"] != "default" and field.get("required", True))


def field_list(record: CoreSchema) -> CoreSchema:
    """Find the node that lists a record's fields, beneath the class's own validators."""
    return record if record["type"] == "typed-dict" else without_validators(record["schema"])


def fields_of(record: CoreSchema) -> dict[str, CoreSchema]:
    """Give a record's fields by their Python names."""
    fields = field_list(record).get("fields", {})
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def union_members(node: CoreSchema) -> list[CoreSchema]:
    """List the members of a union, tagged or not."""
    choices = node["choices"]
    members = choices.values() if isinstance(choices, dict) else choices
    return [member[0] if isinstance(member, tuple) else member for member in members]


def declared_extra(record: CoreSchema) -> str | None:
    """Give the `extra` setting of the record's own class, never one that it inherits by nesting."""
    if "extra" in record:  # A subclass that is written as its base.
        declared: str | None = record["extra"]
        return declared
    if "extras_schema" in record:
        return "allow"
    cls = record.get("cls")
    config = getattr(
        cls, "model_config" if record["type"] == "model" else "__pydantic_config__", {}
    )
    extra: str | None = config.get("extra")
    return extra


def reachable(node: CoreSchema, definitions: Mapping[str, CoreSchema]) -> Iterator[CoreSchema]:
    """Yield a node and all those under it, following each reference once."""
    pending, seen = [node], set()
    while pending:
        for each in walk(pending.pop()):
            yield each
            ref = each.get("schema_ref")
            if ref and ref not in seen:
                seen.add(ref)
                pending.append(definitions[ref])


def references(node: CoreSchema, definitions: Mapping[str, CoreSchema]) -> set[str]:
    """Return the names of the definitions that a node uses, directly or through others."""
    return {each["schema_ref"] for each in reachable(node, definitions) if "schema_ref" in each}


def lookup_paths(name: str, field: CoreSchema, config: CoreSchema) -> list[list[Any]]:
    """List the paths at which pydantic looks for a field in its input."""
    alias = field.get("validation_alias") if config.get("validate_by_alias", True) else None
    if alias is None:
        return [[name]]
    if isinstance(alias, str):
        paths = [[alias]]
    else:  # `AliasChoices` is a list of paths, and `AliasPath` is one path.
        paths = alias if isinstance(alias[0], list) else [alias]
    return [*paths, [name]] if config.get("validate_by_name") else paths


def is_authors(function: object) -> bool:
    """Return whether a validator or serializer was written by the type's author, not pydantic."""
    function = function.func if isinstance(function, functools.partial) else function
    return (getattr(function, "__module__", None) or "").partition(".")[0] != "pydantic"


def first_of(native: CoreSchema, fallback: CoreSchema) -> CoreSchema:
    """Make a node that tries `native`, and gives `fallback` only the values that it declines."""
    choices = [(native, NATIVE), (fallback, FALLBACK)]
    return {"type": "union", "choices": choices, "mode": "left_to_right"}


def by_type(choices: Mapping[Any, CoreSchema]) -> CoreSchema:
    """Make a node that dispatches on a value's exact class, without entering Python."""
    return {"type": "tagged-union", "choices": dict(choices), "discriminator": type}


def chain(*steps: CoreSchema) -> CoreSchema:
    """Make a node that gives each step what the one before it made."""
    return {"type": "chain", "steps": list(steps)}


def calling(function: Callable[[Any], Any]) -> CoreSchema:
    """Make a node that replaces a value by a function's result."""
    return {"type": "function-plain", "function": {"type": "no-info", "function": function}}


def before(function: Callable[[Any], Any], node: CoreSchema) -> CoreSchema:
    """Make a node that gives a function's result to another."""
    return calling(function) | {"type": "function-before", "schema": node}


def around(function: Callable[..., Any], node: CoreSchema) -> CoreSchema:
    """Make a node that calls a function with the value and with a validator for `node`."""
    return calling(function) | {"type": "function-wrap", "schema": node}


def field_of(schema: CoreSchema, **settings: Any) -> CoreSchema:
    """Make the node for one field of a `TypedDict`."""
    return {"type": "typed-dict-field", "schema": schema, **settings}


def depth_of(schema: CoreSchema) -> float:
    """Return an upper bound on how deeply the JSON for a type can be nested, or infinity."""
    root, definitions = split_definitions(schema)
    known: dict[str, float] = {}

    def depth(node: CoreSchema) -> float:
        kind, parts = node["type"], children(node)
        ref = node.get("schema_ref")
        if ref:
            if ref not in known:
                known[ref] = math.inf  # For a type that holds itself.
                known[ref] = depth(definitions[ref])
            return known[ref]
        is_open = kind in RECORDS and (node.get("custom_init") or declared_extra(node) == "allow")
        has_item_type = "items_schema" in node or "values_schema" in node
        is_bare = kind in SEQUENCES | MAPPINGS and not has_item_type
        if is_open or is_bare or kind in {"any", *FUNCTIONS} - {"function-after"}:
            return math.inf
        return 1 + max(map(depth, parts), default=-1)

    return depth(root)


def stand_in_for(real: Any) -> type:
    """Make a class whose new instances, and whose only instances, are those of `real`.

    Given a finished model or pydantic dataclass, pydantic-core ignores the schema and reuses the
    class's own validator. The user's class must not be changed, so it is shown this one.

    Both hooks are C callables where they can be, since pydantic-core calls them for every object.
    """
    is_usual = real.__new__ is object.__new__ and real.__init__ is not object.__init__
    new = functools.partial(object.__new__, real) if is_usual else lambda _: real.__new__(real)
    is_instance = vars(type)["__instancecheck__"].__get__(real)
    metaclass = type("StandIn", (type,), {"__instancecheck__": is_instance})
    stand_in: type = metaclass(real.__name__, (), {"__new__": staticmethod(new)})
    return stand_in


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
    if cloner.clones:
        schema = _with_originals(schema, cloner.clones)
    missing = None if loosely else next(filter(None, map(unknown_in, walk(schema))), None)
    if missing:
        raise NameError(f"name '{missing.__name__}' is not defined")
    root, definitions = split_definitions(schema)
    return with_definitions(root.get("items_schema", ANY), definitions)


class ClassCloner:
    """Replaces the classes in annotations. `namespace` is that of the function that uses them."""

    def __init__(self, namespace: Namespace | None) -> None:
        self._namespace = namespace
        self.clones: dict[Any, Any] = {}
        self._hints: dict[Any, dict[str, Any]] = {}

    def replace(self, hint: Any) -> Any:
        """Return an equal annotation that pydantic reads rightly."""
        if not any(map(self._is_misread, self.classes_in(hint, set()))):
            return hint
        if _is_plain_record(hint):
            return self.clones.get(hint) or self._clone(hint)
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
        clone = self.clones[cls] = _blank_copy(cls)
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


def _with_originals(node: CoreSchema, clones: dict[Any, Any]) -> CoreSchema:
    node = map_children(node, lambda child: _with_originals(child, clones))
    for cls, clone in clones.items():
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
    is_alias = is_type_alias(hint) and not hint.__type_params__
    return hint.__value__ if is_alias and hint.__name__ not in repr(hint.__value__) else None
