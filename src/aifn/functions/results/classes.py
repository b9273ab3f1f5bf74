"""How a model, a dataclass, a `TypedDict` or a named tuple is written: by its fields alone.

Its author's serializers run, and what they return is written by the same rules.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from pydantic_core import PydanticSerializationError, SchemaSerializer, ValidationError

from aifn.common.secrets import MASK, is_secret_type
from aifn.common.wording import type_name
from aifn.functions.content import AIContent
from aifn.functions.results.compiler import Compiler, Memo, Position, branches
from aifn.functions.results.fallbacks import could_have_fields, fault
from aifn.functions.results.records import (
    Field,
    Record,
    as_record,
    as_subclass_writes,
    brief,
    input_for,
    readable,
    reader_for,
    runs_authors_code,
)
from aifn.functions.results.values import record_under
from aifn.functions.signature.core_schema import (
    ANY,
    CoreSchema,
    calling,
    chain,
    field_list,
    field_of,
    fields_of,
    is_authors,
    lookup_paths,
    references,
    walk,
    without_default,
)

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
        native[dict] = compiler.within_depth(at, lambda: _from_dict(compiler, fields, at))
    return branches(native, write)


def _subclass(compiler: Compiler, declared: CoreSchema, cls: type) -> CoreSchema:
    own = record_under(compiler.writers.schema_of(cls), compiler.sources)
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
        return _serialized_instance(compiler, node, at)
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
            node = compiler.node(field.schema, inside)
        else:
            node = _serialized_field(compiler, field, field.serializer, inside)
        key = field.name if record.is_plain else field.key
        return field_of(node, required=record.must_have(field), validation_alias=key)

    schema = {"type": "typed-dict", "fields": {f.key: written(f) for f in record.fields}}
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


def _from_dict(compiler: Compiler, record: Record, at: Position) -> CoreSchema:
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
        return field_of(schema, validation_alias=paths)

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


def serialized_value(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
    """Write a type that has a serializer."""
    serializer = node["serialization"]
    kind, function = serializer["type"], serializer.get("function")
    bare = _without(serializer, node)
    if kind == "any":
        return compiler.node(ANY, at)
    if not is_authors(function) and "secret" in getattr(function, "__name__", ""):
        return calling(_masked)
    if kind == "function-wrap" and not is_authors(function):  # It only hands on the items.
        is_opaque = bare["type"] in ("any", "function-plain")
        return compiler.node(serializer.get("schema", bare) if is_opaque else bare, at)
    if kind in ("function-plain", "function-wrap", "to-string", "format"):
        return calling(_run_serializer(compiler, serializer, bare, at))
    return compiler.node(bare, at)


def _serialized_instance(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
    """Write an instance by its `model_serializer`. That of a subclass can add no key."""
    serializer = node["serialization"]
    run = calling(_run_serializer(compiler, serializer, _without(serializer, node), at))
    keys = serializer.get("only_keys")

    def declared_only(written: Any) -> Any:
        is_object = isinstance(written, dict)
        return {k: v for k, v in written.items() if k in keys} if is_object else written

    return run if keys is None else chain(run, calling(declared_only))


def _serialized_field(
    compiler: Compiler, field: Field, serializer: CoreSchema, at: Position
) -> CoreSchema:
    """Write a field by its `field_serializer`, from the pair of the instance and the value."""
    function, name, omit = serializer["function"], field.name, compiler.writers.omit_nulls
    own = serializer | {"function": lambda carrier, *rest: function(carrier.instance, *rest)}
    schema = _serialized_by(compiler, own, _without(serializer, field.schema), at)
    fields = {name: field_of(schema)}
    to_python = SchemaSerializer({"type": "typed-dict", "fields": fields}).to_python

    def run(pair: tuple[Any, Any]) -> Any:
        carrier = _Carrier({name: pair[1]})
        carrier.instance = pair[0]
        try:
            return to_python(carrier, mode="json", by_alias=True, exclude_none=omit).get(name)
        except PydanticSerializationError as error:
            raise _cause_of(error) from None

    return calling(run)


class _Carrier(dict[str, Any]):
    """pydantic gives a field's serializer the object that holds the field, which is this."""

    instance: Any


def _run_serializer(
    compiler: Compiler, serializer: CoreSchema, bare: CoreSchema, at: Position
) -> Callable[[Any], Any]:
    to_python = SchemaSerializer(_serialized_by(compiler, serializer, bare, at)).to_python
    is_authors_own, omit = is_authors(serializer.get("function")), compiler.writers.omit_nulls

    def run(value: Any) -> Any:
        try:
            return to_python(value, mode="json", by_alias=True, exclude_none=omit, warnings=False)
        except PydanticSerializationError as error:
            if is_authors_own:
                raise _cause_of(error) from None
        return compiler.write(bare, at, value, Memo())  # pydantic's expects exactly its type.

    return run


def _serialized_by(
    compiler: Compiler, serializer: CoreSchema, bare: CoreSchema, at: Position
) -> CoreSchema:
    """What a serializer returns, and what it gives its handler, are written by our rules."""

    def written_as(node: CoreSchema, position: Position) -> CoreSchema:
        write = functools.partial(compiler.write, node, position)
        function = {"type": "function-plain", "function": lambda value: write(value, Memo())}
        return {"type": "any", "serialization": function}

    own = {key: value for key, value in serializer.items() if key != "only_keys"}
    if serializer["type"].startswith("function"):
        returned = serializer.get("return_schema", ANY)
        own["return_schema"] = written_as(returned, at._replace(is_validated=True))
    if serializer["type"] == "function-wrap":
        own["schema"] = written_as(serializer.get("schema", bare), at)
    return {"type": "any", "serialization": own}


def _without(serializer: CoreSchema, node: CoreSchema) -> CoreSchema:
    if node.get("serialization") is serializer:
        return {key: value for key, value in node.items() if key != "serialization"}
    return node | {"schema": _without(serializer, node["schema"])}


def _masked(value: Any) -> str | None:
    if value is None:
        return None
    return str(value) if is_secret_type(value) and not value.get_secret_value() else MASK


def _cause_of(error: BaseException) -> BaseException:
    while isinstance(error, PydanticSerializationError) and error.__cause__:
        error = error.__cause__
    is_ours = isinstance(error, ValidationError | RecursionError)
    return error if is_ours else fault(f"failed in its serializer: {brief(error)}")
