"""Reading a mapping, a row or an object that a tool returned in a class's place.

The class reads it, with its validators and its validation aliases, as FastAPI has a response model
do. Keys that the class does not declare are left behind, even if it forbids them.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from aifn.functions.results import tables
from aifn.functions.results.fallbacks import as_dict, could_have_fields, distinct, fault
from aifn.functions.results.records import brief
from aifn.functions.signature.core_schema import (
    FUNCTIONS,
    RECORDS,
    CoreSchema,
    before,
    declared_extra,
    field_list,
    fields_of,
    is_authors,
    is_required,
    lookup_paths,
    map_children,
    reachable,
    references,
    union_members,
    with_definitions,
)
from aifn.functions.signature.parameter import EMPTY
from aifn.functions.signature.stand_ins import stand_in_for
from aifn.functions.wording import join, type_name

MEMBER = "\0member"
"""How a member of a union appears in the location of an error."""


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
    return [*map(distinct, tables.rows_of(value))] if tables.is_frame(value) else value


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
        members = {key: item for key in keys if (item := getattr(value, key, EMPTY)) is not EMPTY}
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
