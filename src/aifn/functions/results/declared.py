"""The core schema of a result's type, with the fields and item types that pydantic leaves out.

pydantic sees `Collection[User]` as any collection, writes a type variable by whatever the value
is, and passes over a dataclass field that has `init=False`. The first two would let undeclared
fields out, and the last would drop a declared one.
"""

import collections.abc
import dataclasses
import inspect
import types
import typing
from typing import Any

from pydantic import GetPydanticSchema

from aifn.common.wording import type_name
from aifn.functions.signature.annotations import (
    Namespace,
    Unknown,
    field_hint,
    is_type_alias,
    map_arguments,
    substituted,
    type_arguments,
    unknown,
    without_qualifiers,
)
from aifn.functions.signature.core_schema import (
    ANY,
    FUNCTIONS,
    RECORDS,
    ClassCloner,
    CoreSchema,
    children,
    core_schema_of,
    field_list,
    field_of,
    fields_of,
    map_children,
    split_definitions,
    unknown_in,
    walk,
    with_definitions,
)
from aifn.functions.signature.reading import split_metadata

_abc = collections.abc
_KNOWN_TO_PYDANTIC = {
    list, set, frozenset, tuple, dict, type, collections.deque, collections.OrderedDict,
    _abc.Sequence, _abc.MutableSequence, _abc.Set, _abc.MutableSet, _abc.Mapping,
    _abc.MutableMapping, _abc.Iterable,
}  # fmt: skip
_MARKS_OF_FIELDS = (
    "__pydantic_fields__", "__dataclass_fields__", "__attrs_attrs__", "__total__", "_fields",
)  # fmt: skip


_UNBUILT: CoreSchema = {"type": "any", "metadata": {"is_unbuilt": True}}


def result_schema(hint: Any, namespace: Namespace | None = None) -> tuple[CoreSchema, bool]:
    """Build a type's core schema, and say whether every name in it was found.

    An incomplete schema is still used, since it keeps undeclared fields out of the parts it covers.
    """
    builder = _Builder(namespace)
    try:
        schema = with_definitions(builder.schema_of(hint), builder.definitions)
    except Exception:
        if not any(map(_may_have_fields, ClassCloner(namespace).classes_in(hint, set()))):
            return ANY, False
        return core_schema_of(unknown(type_name(hint)), loosely=True), False
    return schema, not any(map(unknown_in, walk(schema)))


def _may_have_fields(cls: type) -> bool:
    return isinstance(cls, Unknown) or any(hasattr(cls, mark) for mark in _MARKS_OF_FIELDS)


class _Builder:
    def __init__(self, namespace: Namespace | None) -> None:
        self.definitions: dict[str, CoreSchema] = {}
        self._namespace = namespace
        self._is_referred_to: dict[str, bool] = {}
        """For each class that is being completed, whether one of its fields leads back to it."""
        self._type_arguments: dict[str, dict[Any, Any]] = {}
        self._aliases: set[int] = set()

    def schema_of(self, hint: Any) -> CoreSchema:
        root, definitions = split_definitions(self._raw_schema(self._expanded(hint)))
        for ref in [ref for ref in definitions if ref not in self.definitions]:
            if ref in self._is_referred_to:
                self._is_referred_to[ref] = True
            else:
                self.definitions[ref] = definitions[ref]  # For a type that holds itself.
                self.definitions[ref] = self._completed(definitions[ref], is_definition=True)
        return self._completed(root)

    def _raw_schema(self, hint: Any) -> CoreSchema:
        return core_schema_of(hint, self._namespace, loosely=True)

    def _field_hint(self, cls: Any, name: str) -> Any:
        return without_qualifiers(field_hint(cls, name, self._namespace))

    def _expanded(self, hint: Any) -> Any:
        """Replace each type whose parts pydantic would not see."""
        if isinstance(hint, typing.TypeVar):
            return hint if hint.__bound__ is None else self._expanded(_bound_of(hint))
        if is_type_alias(hint) and id(hint) not in self._aliases:
            self._aliases.add(id(hint))
            value = self._expanded(hint.__value__)
            self._aliases.remove(id(hint))
            return hint if value is hint.__value__ else value
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if hasattr(origin, "__attrs_attrs__"):  # pydantic would keep only the class.
            record = _attrs_record(origin)
            record["ref"] += f"[{abs(hash(repr(arguments)))}]"
            self._type_arguments[record["ref"]] = type_arguments(hint)
            return typing.Annotated[hint, GetPydanticSchema(lambda *_: typing.cast(Any, record))]
        ref = _ref_of(self._raw_schema(hint)) if dataclasses.is_dataclass(origin) else None
        if ref:
            self._type_arguments[ref] = type_arguments(hint)
        return map_arguments(_as_list_or_dict(hint), self._expanded)

    def _completed(self, node: CoreSchema, *, is_definition: bool = False) -> CoreSchema:
        if node["type"] == "is-instance" and hasattr(node["cls"], "__attrs_attrs__"):
            node = _attrs_record(node["cls"])
        ref = node.get("ref")
        if ref is None:
            return self._with_fields(node, None)
        reference = {"type": "definition-ref", "schema_ref": ref}
        if ref in self._is_referred_to:
            self._is_referred_to[ref] = True
            return reference
        self._is_referred_to[ref] = False
        node = self._with_fields(node, ref)
        if (self._is_referred_to.pop(ref) or ref in self.definitions) and not is_definition:
            self.definitions[ref] = node
            return reference
        return node

    def _with_fields(self, node: CoreSchema, ref: str | None) -> CoreSchema:
        node = map_children(node, self._completed)
        if node["type"] not in RECORDS or "cls" not in node:
            return node
        cls, arguments = node["cls"], self._type_arguments.get(ref or "", {})
        if node.get("root_model"):
            return node | {"schema": self._with_parts(node["schema"], cls, "root", arguments)}
        fields = fields_of(node)
        for name, field in fields.items():
            field["schema"] = self._with_parts(field["schema"], cls, name, arguments)
        if node["type"] != "typed-dict":
            for field in field_list(node).get("computed_fields", ()):
                self._complete_computed(field, cls)
        if node["type"] == "dataclass":
            field_list(node)["fields"] = self._all_fields(cls, fields, arguments)
        return node

    def _complete_computed(self, field: CoreSchema, cls: Any) -> None:
        member = inspect.getattr_static(cls, field["property_name"])
        getter = getattr(member, "fget", None) or getattr(member, "func", None)
        if _loses_parts(field["return_schema"]) and getter:
            hint = Namespace(getter, cls).resolve_loosely(getter.__annotations__.get("return", Any))
            field["return_schema"] = self.schema_of(hint)

    def _with_parts(
        self, schema: CoreSchema, cls: Any, name: str, arguments: dict[Any, Any]
    ) -> CoreSchema:
        """Build a field's schema anew if pydantic has lost a part of its type."""
        if schema == _UNBUILT:
            return self.schema_of(substituted(self._field_hint(cls, name), arguments))
        if not _loses_parts(schema):
            return schema
        if schema["type"] in ("default", *FUNCTIONS) and "schema" in schema:
            return schema | {"schema": self._with_parts(schema["schema"], cls, name, arguments)}
        known = getattr(cls, "__pydantic_fields__", {}).get(name)
        hint = known.annotation if known else split_metadata(self._field_hint(cls, name))[0]
        hint = substituted(hint, arguments)
        if self._expanded(hint) is hint:
            return schema
        serializer = schema.get("serialization", ANY)
        return self.schema_of(hint) | ({} if serializer == ANY else {"serialization": serializer})

    def _all_fields(
        self, cls: Any, known: dict[str, CoreSchema], arguments: dict[Any, Any]
    ) -> list[CoreSchema]:
        def added(name: str) -> CoreSchema:
            schema = self.schema_of(substituted(self._field_hint(cls, name), arguments))
            return {"type": "dataclass-field", "name": name, "schema": schema, "init": False}

        real = {field.name for field in dataclasses.fields(cls)}
        names = (name for name in cls.__dataclass_fields__ if name in known or name in real)
        return [known.get(name) or added(name) for name in names]


def _attrs_record(cls: Any) -> CoreSchema:
    names = [each.name for each in cls.__attrs_attrs__ if not each.name.startswith("_")]
    fields = {name: field_of(_UNBUILT) for name in names}
    return {"type": "typed-dict", "cls": cls, "fields": fields, "ref": f"{cls.__name__}:{id(cls)}"}


def _ref_of(schema: CoreSchema) -> str | None:
    root = split_definitions(schema)[0]
    return root.get("ref") or root.get("schema_ref")


def _loses_parts(node: CoreSchema) -> bool:
    if node["type"] == "is-instance" or node.get("serialization") == ANY:
        return True
    return node["type"] not in RECORDS and any(map(_loses_parts, children(node)))


def _bound_of(variable: Any) -> Any:
    return Namespace(variable).resolve_loosely(variable.__bound__)


def _as_list_or_dict(hint: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if not isinstance(origin, type) or origin in _KNOWN_TO_PYDANTIC or not arguments:
        return hint
    if origin is _abc.ItemsView:
        return types.GenericAlias(list, types.GenericAlias(tuple, arguments))
    own_forms = ("__array__", "_fields", "__total__", "__dataclass_fields__")
    if any(hasattr(origin, name) for name in (*own_forms, "__get_pydantic_core_schema__")):
        return hint
    if issubclass(origin, _abc.Mapping):
        return types.GenericAlias(dict, arguments) if len(arguments) == 2 else hint
    is_list = origin is _abc.Generator or len(arguments) == 1
    is_collection = issubclass(origin, _abc.Iterable | _abc.Container)
    return types.GenericAlias(list, arguments[:1]) if is_list and is_collection else hint
