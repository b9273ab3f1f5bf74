"""The fields that a result's class declares, and how to read them from what a tool returned.

The class reads the value, with its validators and its aliases, as a response model does in FastAPI.
Keys that the class does not declare are left behind, even if it forbids them.
"""

import dataclasses
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import pydantic_core
from pydantic_core import SchemaValidator, ValidationError

from aifn.common.wording import join, type_name
from aifn.functions.results.fallbacks import (
    as_dict,
    could_have_fields,
    distinct,
    fault,
    is_frame,
    rows_of,
)
from aifn.functions.signature.core_schema import (
    FUNCTIONS,
    RECORDS,
    CoreSchema,
    before,
    declared_extra,
    field_list,
    field_of,
    fields_of,
    is_authors,
    is_required,
    lookup_paths,
    map_children,
    reachable,
    references,
    stand_in_for,
    union_members,
    unknown_in,
    walk,
    with_definitions,
)
from aifn.functions.signature.parameter import EMPTY

MEMBER = "\0member"
"""How a member of a union appears in the location of an error."""


class Field(NamedTuple):
    """One member of a written record."""

    name: str
    key: str
    schema: CoreSchema
    is_required: bool = True
    exclude_if: Callable[[Any], bool] | None = None
    is_computed: bool = False

    @property
    def default(self) -> Any:
        """What a mapping that lacks the field is written with."""
        return self.schema.get("default", EMPTY)

    @property
    def serializer(self) -> CoreSchema | None:
        """The author's `field_serializer`, which is given the instance too."""
        found = (each.get("serialization", {}) for each in layers(self.schema))
        return next((each for each in found if each.get("is_field_serializer")), None)


def layers(node: CoreSchema) -> Iterator[CoreSchema]:
    """Yield a field's node, and those under its default and its validators."""
    yield node
    if node["type"] in ("default", *FUNCTIONS) and "schema" in node:
        yield from layers(node["schema"])


def as_record(node: CoreSchema) -> CoreSchema | None:
    """Return a record's node, or a named tuple's in the form of a `TypedDict`'s."""
    if node["type"] in RECORDS:
        return node
    if node["type"] not in ("named-tuple", "call"):  # Older pydantic has the second.
        return None
    listed = node.get("fields") or node.get("arguments_schema", {}).get("arguments_schema", [])
    fields = {each["name"]: field_of(each["schema"]) for each in listed}
    cls = node.get("cls") or node["function"]
    return {"type": "typed-dict", "cls": cls, "fields": fields, "is_tuple": True}


def limits_fields(node: CoreSchema) -> bool:
    """Return whether a type says which fields may be written, or might say so if it were known."""
    return bool(as_record(node) or unknown_in(node))


class Record:
    """What is written of a model, a dataclass, a `TypedDict` or a named tuple."""

    def __init__(self, node: CoreSchema, omit_nulls: bool) -> None:
        self.node = node
        self.is_open = declared_extra(node) == "allow" and not node.get("root_model")
        self.fields = [*_fields_to_write(node)]
        self._omit_nulls = omit_nulls and not (node.get("root_model") or node.get("is_tuple"))
        self._with_instance = {field.name for field in self.fields if field.serializer}

    @property
    def is_plain(self) -> bool:
        """Whether an instance's `__dict__` holds all that is written, as it is to be written."""
        if self.is_open or self._omit_nulls or self._with_instance:
            return False
        if any(map(_may_be_left_out_or_added, self.fields)):
            return False
        if self.node["type"] == "typed-dict":
            return all(field.default is EMPTY for field in self.fields)
        if self.node["type"] == "model":
            return True
        members = (inspect.getattr_static(self.node["cls"], f.name, None) for f in self.fields)
        is_stored = not any(hasattr(type(member), "__set__") for member in members)
        return is_stored and all(each.init for each in dataclasses.fields(self.node["cls"]))

    def members(self, instance: Any) -> dict[Any, Any]:
        """Return the values to write by their keys. A field with a serializer gets a pair."""
        is_dict = self.node["type"] == "typed-dict"
        members = {}
        for field in self.fields:
            value = instance.get(field.name, field.default) if is_dict else _read(instance, field)
            if value is EMPTY or value is pydantic_core.MISSING:
                continue
            is_omitted = value is None and self._omit_nulls
            if is_omitted or (field.exclude_if and field.exclude_if(value)):
                continue
            members[field.key] = (instance, value) if field.name in self._with_instance else value
        if not self.is_open:
            return members
        extras = instance if is_dict else getattr(instance, "__pydantic_extra__", None) or {}
        taken = {*fields_of(self.node), *(field.key for field in self.fields)}
        return members | {key: value for key, value in extras.items() if key not in taken}

    def must_have(self, field: Field) -> bool:
        """Return whether it is a fault if `members` lacks a field."""
        may_be_absent = self._omit_nulls or field.exclude_if or not field.is_required
        return not (may_be_absent or _has_sentinel(field))


def _fields_to_write(node: CoreSchema) -> Iterator[Field]:
    if node.get("root_model"):
        yield Field("root", "root", node["schema"])
        return
    for name, field in fields_of(node).items():
        if not (field.get("init_only") or field.get("serialization_exclude")):
            key = field.get("serialization_alias", name)
            exclude_if = field.get("serialization_exclude_if")
            yield Field(name, key, field["schema"], is_required(field), exclude_if)
    for field in field_list(node).get("computed_fields", ()):
        name, exclude_if = field["property_name"], field.get("serialization_exclude_if")
        key = field.get("alias") or name
        yield Field(name, key, field["return_schema"], exclude_if=exclude_if, is_computed=True)


def _may_be_left_out_or_added(field: Field) -> bool:
    return field.is_computed or field.exclude_if is not None or _has_sentinel(field)


def _has_sentinel(field: Field) -> bool:
    is_default = field.default is pydantic_core.MISSING
    return is_default or any(each["type"] == "missing-sentinel" for each in walk(field.schema))


def _read(instance: object, field: Field) -> Any:
    try:
        return getattr(instance, field.name)
    except Exception as error:
        if isinstance(error, AttributeError) and not field.is_computed:
            return EMPTY
        raise fault(f"could not give its field {field.key}: {brief(error)}") from None


def brief(error: BaseException) -> str:
    """Name an exception and where it was raised. Its message may quote what must not be shown."""
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    return type(error).__name__ + "".join(f" at {each.filename}:{each.lineno}" for each in frames)


def as_subclass_writes(declared: CoreSchema, own: CoreSchema) -> CoreSchema:
    """Return the declared record with a subclass's exclusions and serializers, which may redact.

    The subclass can add no field, and its fields keep their declared types.
    """
    merged = declared | {"cls": own["cls"]}
    serializer = _new_serializer(own, declared)
    if serializer is not None:
        keys = {field.key for field in _fields_to_write(declared)}
        merged["serialization"] = serializer | {"only_keys": keys}
    if declared.get("root_model"):
        return merged
    theirs = fields_of(own)
    fields = {name: _merged(f, theirs.get(name, f)) for name, f in fields_of(declared).items()}
    merged["schema"] = field_list(declared) | {"fields": fields}
    return merged | {"extra": declared_extra(declared)}


def _merged(declared: CoreSchema, own: CoreSchema) -> CoreSchema:
    field = declared | {k: v for k, v in own.items() if k.startswith("serialization_exclude") and v}
    serializer = _new_serializer(own["schema"], declared["schema"])
    if serializer is not None:
        field["schema"] = declared["schema"] | {"serialization": serializer}
    return field


def _new_serializer(own: CoreSchema, declared: CoreSchema) -> CoreSchema | None:
    def serializers(node: CoreSchema) -> list[CoreSchema]:
        found = (each.get("serialization", {}) for each in layers(node))
        return [each for each in found if "function" in each and is_authors(each["function"])]

    inherited = [each["function"] for each in serializers(declared)]
    return next((each for each in serializers(own) if each["function"] not in inherited), None)


def reader_for(node: CoreSchema, definitions: Mapping[str, CoreSchema]) -> Callable[[Any], Any]:
    """Make a function that gives an instance of a class. `node` includes the class's validators."""
    refs = references(node, definitions)
    schema = with_definitions(readable(node), {ref: readable(definitions[ref]) for ref in refs})
    validate = SchemaValidator(schema).validate_python

    def read(value: Any) -> Any:
        try:
            return validate(value, from_attributes=True)
        except (ValidationError, RecursionError):
            raise
        except Exception as error:
            raise fault(f"failed in a validator of its declared type: {brief(error)}") from None

    return read


def readable(source: CoreSchema) -> CoreSchema:
    """Rewrite a schema so that each class in it takes rows and objects too."""
    node = map_children({k: v for k, v in source.items() if k != "ref"}, readable)
    if node["type"] == "union":
        return node | {"choices": [(member, MEMBER) for member in union_members(node)]}
    if node["type"] == "list":
        return before(_rows_if_frame, node)
    if node["type"] not in RECORDS or node.get("root_model"):
        return node
    if declared_extra(source) != "allow":
        field_list(node)["extra_behavior"] = "ignore"
    if node["type"] != "typed-dict" and not node.get("custom_init"):
        node |= {"cls": stand_in_for(source["cls"]), "strict": False}
        if node["type"] == "model":
            field_list(node)["from_attributes"] = True
    return before(functools.partial(input_for, source), node)


def _rows_if_frame(value: Any) -> Any:
    return [*map(distinct, rows_of(value))] if is_frame(value) else value


def input_for(record: CoreSchema, value: Any) -> Any:
    """Return a value in a form that a record can read: a dictionary, unless pydantic takes it."""
    is_instance = record["type"] != "typed-dict" and isinstance(value, record["cls"])
    if is_instance or not could_have_fields(value):
        return value
    members = value if type(value) is dict else as_dict(value)
    has_validator = record.get("schema", record) is not field_list(record)
    if has_validator and record["type"] == "model":  # It may know other keys and attributes.
        return value if members is None else members
    keys = {path[0] for path in _all_paths(record)}
    if members is None:
        held = {key: getattr(value, key, EMPTY) for key in keys}
        members = {key: item for key, item in held.items() if item is not EMPTY}
        if members:
            return members
    elif not members or not keys.isdisjoint(members) or declared_extra(record) == "allow":
        return members
    if any(map(is_required, fields_of(record).values())):  # The record will say which is missing.
        return members
    if members:
        found = f"its keys are {join(sorted(map(str, members)), 'and')}"
    else:
        found = f"it is of type {type_name(type(value))}"
    raise fault(f"has none of the fields of {record['cls'].__name__}; {found}")


def _all_paths(record: CoreSchema) -> Iterator[list[Any]]:
    for name, field in fields_of(record).items():
        yield from lookup_paths(name, field, record.get("config", {}))


def runs_authors_code(node: CoreSchema, definitions: Mapping[str, CoreSchema]) -> bool:
    """Return whether reading a value by this type could run a validator or the like."""
    own_code = ("custom_init", "post_init", "default_factory_takes_data")
    return any(
        any(map(each.get, own_code))
        or (each["type"] in FUNCTIONS and is_authors(each["function"]["function"]))
        for each in reachable(node, definitions)
    )
