"""How a model, a dataclass, a `TypedDict` or a named tuple is written: by its fields alone."""

import functools
import operator
from typing import Any

from aifn.functions.content import AIContent
from aifn.functions.results import serializers
from aifn.functions.results.compiler import Compiler, Memo, Position, branches
from aifn.functions.results.fallbacks import could_have_fields, fault
from aifn.functions.results.reading import input_for, readable, reader_for, runs_authors_code
from aifn.functions.results.records import Field, Record, as_record, as_subclass_writes
from aifn.functions.results.unions import inner_node
from aifn.functions.signature.core_schema import (
    ANY,
    RECORDS,
    CoreSchema,
    calling,
    chain,
    field_list,
    fields_of,
    lookup_paths,
    references,
    walk,
    without_default,
)
from aifn.functions.wording import type_name

_VALUE_SETTINGS = ("str", "coerce", "allow", "val_", "regex")


def record(compiler: Compiler, source: CoreSchema, outer: CoreSchema, at: Position) -> CoreSchema:
    """Write a class's values. `outer` is its node with the validators that stand around it."""
    node = as_record(source) or source
    if node["type"] == "typed-dict":
        return _typed_dict(compiler, source, outer, at)
    cls = node["cls"]
    read = functools.cache(lambda: reader_for(outer, compiler.sources))
    subclass: Any = functools.cache(functools.partial(_subclass, compiler, node))

    def write(value: Any, memo: Memo) -> Any:
        if isinstance(value, AIContent) and not isinstance(value, cls):
            return compiler.write(ANY, at, value, memo)
        instance = value if isinstance(value, cls) else read()(value)
        if not isinstance(instance, cls):
            raise fault(f"was made into {type_name(type(instance))} by its validator")
        own = node if type(instance) is cls else subclass(type(instance))
        return compiler.write(own, at, instance, memo)

    fields = Record(node, compiler.writers.omit_nulls)
    native = {cls: _instance(compiler, fields, at)}
    if _needs_no_instance(fields) and not runs_authors_code(outer, compiler.sources):
        native[dict] = compiler.within_depth(at, lambda: _read_in_passing(compiler, fields, at))
    return branches(native, write)


def _subclass(compiler: Compiler, declared: CoreSchema, cls: type) -> CoreSchema:
    own: CoreSchema | None = compiler.writers.schema_of(cls)
    while own and own["type"] not in RECORDS:
        own = inner_node(own, compiler.sources)
    return as_subclass_writes(declared, (own or declared) | {"cls": cls})


def _typed_dict(
    compiler: Compiler, source: CoreSchema, outer: CoreSchema, at: Position
) -> CoreSchema:
    """A dictionary is a `TypedDict`'s instance, but no validator of that has run on it yet."""
    node = as_record(source) or source
    is_tuple, declared = node.get("is_tuple"), node["fields"].values()
    has_aliases = any("validation_alias" in field for field in declared)
    must_read = not (at.is_validated or is_tuple) and (
        has_aliases or runs_authors_code(outer, compiler.sources)
    )
    read = functools.cache(lambda: reader_for(outer, compiler.sources))
    after = at._replace(is_validated=True) if must_read else at

    def write(value: Any, memo: Memo) -> Any:
        if is_tuple and isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            value = dict(zip(node["fields"], value, strict=False))
        if not could_have_fields(value):
            return compiler.write_misfit(node, at, value, memo)
        members = read()(value) if must_read else input_for(node, value)
        own = {key: item for key, item in members.items() if isinstance(key, str)}
        return compiler.write(source, after, own, memo)

    native = _instance(compiler, Record(node, compiler.writers.omit_nulls), at)
    if not any(field.get("required", True) for field in declared):
        native = chain(calling(functools.partial(input_for, node)), native)
    return branches({} if must_read else {dict: native}, write)


def _instance(compiler: Compiler, record: Record, at: Position) -> CoreSchema:
    node, inside = record.node, _inside(record.node, at)
    if "serialization" in node:
        return serializers.of_class(compiler, node, at)
    if node.get("root_model") and not record.fields[0].serializer:
        root = compiler.node(node["schema"], inside._replace(depth=at.depth))
        return chain(calling(operator.attrgetter("root")), root)
    fields = compiler.within_depth(at, lambda: _fields(compiler, record, inside))
    if not record.is_plain:
        fields = chain(calling(record.members), fields)
    elif node["type"] != "typed-dict":
        fields = chain(calling(vars), fields)
    if node.get("root_model"):
        return chain(fields, calling(operator.itemgetter("root")))
    return chain(fields, calling(dict.values), calling(list)) if node.get("is_tuple") else fields


def _fields(compiler: Compiler, record: Record, inside: Position) -> CoreSchema:
    def written(field: Field) -> CoreSchema:
        if field.serializer is None:
            return compiler.node(field.schema, inside)
        return serializers.of_field(compiler, field, field.serializer, inside)

    fields = {
        field.key: {
            "type": "typed-dict-field",
            "schema": written(field),
            "required": record.must_have(field),
            "validation_alias": field.name if record.is_plain else field.key,
        }
        for field in record.fields
    }
    schema = {"type": "typed-dict", "fields": fields}
    if not record.is_open:
        return schema
    extras = compiler.node(field_list(record.node).get("extras_schema", ANY), inside)
    return schema | {"extra_behavior": "allow", "extras_schema": extras}


def _inside(node: CoreSchema, at: Position) -> Position:
    """A model writes bytes as text unless it says otherwise. Other classes follow their holder."""
    is_model = node["type"] == "model"
    inherited = {"ser_json_bytes": "utf8"} if is_model else dict(at.settings)
    if issubclass(node.get("cls", object), AIContent):
        inherited = {}
    own = {k: v for k, v in node.get("config", {}).items() if k.startswith("ser_json") and v}
    is_validated = at.is_validated or hasattr(node.get("cls"), "__pydantic_validator__")
    return Position(at.depth + 1, tuple(sorted((inherited | own).items())), is_validated)


def _read_in_passing(compiler: Compiler, record: Record, at: Position) -> CoreSchema:
    """Validate and write each field of a dictionary, with no instance made in between."""
    config, inside = record.node.get("config", {}), _inside(record.node, at)
    declared = fields_of(record.node)

    def field(each: Field) -> CoreSchema:
        source = without_default(each.schema)
        schema = readable(source)
        if source["type"] not in ("str", "int", "bool") or "serialization" in source:
            schema = chain(schema, compiler.node(each.schema, inside))
        if not each.is_required:
            schema = {"type": "default", "schema": schema, "default": each.default}
        paths = lookup_paths(each.name, declared[each.name], config)
        return {"type": "typed-dict-field", "schema": schema, "validation_alias": paths}

    for ref in references(record.node, compiler.sources):
        compiler.definitions[ref] = readable(compiler.sources[ref])
    own = {key: value for key, value in config.items() if key.startswith(_VALUE_SETTINGS)}
    return {"type": "typed-dict", "fields": {f.key: field(f) for f in record.fields}, "config": own}


def _needs_no_instance(record: Record) -> bool:
    """Return whether a model writes all that it reads, and its defaults are JSON as they are."""
    node, fields = record.node, record.fields
    if node["type"] != "model" or node.get("root_model") or "serialization" in node:
        return False
    optional = [field for field in fields if not field.is_required]
    return (
        record.is_plain
        and len(optional) < len(fields) == len(fields_of(node))
        and all(type(field.default) in (str, int, bool, type(None)) for field in optional)
        and not any("serialization" in each for field in optional for each in walk(field.schema))
    )
