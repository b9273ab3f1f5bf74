"""Having pydantic run the serializer functions that a type's author wrote."""

import functools
from collections.abc import Callable
from typing import Any

from pydantic_core import PydanticSerializationError, SchemaSerializer, ValidationError

from aifn.functions.results.compiler import Compiler, Memo, Position
from aifn.functions.results.fallbacks import fault, is_secret_type
from aifn.functions.results.records import Field, brief
from aifn.functions.secrets import MASK
from aifn.functions.signature.core_schema import ANY, CoreSchema, calling, chain, is_authors

Write = Callable[[Any], Any]


def of_value(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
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
        return calling(_runner(compiler, serializer, bare, at))
    return compiler.node(bare, at)


def of_class(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
    """Write an instance by its `model_serializer`. That of a subclass can add no key."""
    serializer = node["serialization"]
    run = calling(_runner(compiler, serializer, _without(serializer, node), at))
    keys = serializer.get("only_keys")

    def declared_only(written: Any) -> Any:
        is_object = isinstance(written, dict)
        return {k: v for k, v in written.items() if k in keys} if is_object else written

    return run if keys is None else chain(run, calling(declared_only))


def of_field(compiler: Compiler, field: Field, serializer: CoreSchema, at: Position) -> CoreSchema:
    """Write a field by its `field_serializer`, from the pair of the instance and the value."""
    function, name, omit = serializer["function"], field.name, compiler.writers.omit_nulls
    own = serializer | {"function": lambda carrier, *rest: function(carrier.instance, *rest)}
    schema = _serialized_by(compiler, own, _without(serializer, field.schema), at)
    fields = {name: {"type": "typed-dict-field", "schema": schema}}
    to_python = SchemaSerializer({"type": "typed-dict", "fields": fields}).to_python

    def run(pair: tuple[Any, Any]) -> Any:
        carrier = _Carrier({name: pair[1]})
        carrier.instance = pair[0]
        try:
            return to_python(carrier, mode="json", by_alias=True, exclude_none=omit).get(name)
        except PydanticSerializationError as error:
            raise _cause_of(error) from None

    return calling(run)


def _runner(compiler: Compiler, serializer: CoreSchema, bare: CoreSchema, at: Position) -> Write:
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


class _Carrier(dict[str, Any]):
    """pydantic gives a field's serializer the object that holds the field, which is this."""

    instance: Any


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
