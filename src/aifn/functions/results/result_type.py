"""A function's declared result: its schema, and the way to make JSON of it.

pydantic's serializer trusts a value to be of its type: given a dictionary in a model's place it
writes every key, and inside a model it turns NaN into null. So a result goes through a *validator*
instead, which copies the declared fields and nothing else. Each node has a native branch for the
usual classes, and a Python fallback that brings any other value into one of those.
"""

import collections.abc
import functools
import typing
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, NamedTuple, NoReturn, Self

from pydantic import TypeAdapter
from pydantic_core import ValidationError

from aifn.common.errors import ResultError
from aifn.common.wording import format_path, type_name
from aifn.functions.content import AIContent, DataContent, TextContent, UriContent, is_content
from aifn.functions.declaration import SerializerOptions
from aifn.functions.results import classes, values
from aifn.functions.results.compiler import DECLINED, Compiler, Memo, Position, Writers
from aifn.functions.results.declared import result_schema
from aifn.functions.results.fallbacks import FAULT, is_entity, unwritable
from aifn.functions.results.records import MEMBER, as_record, brief
from aifn.functions.results.values import inner_node
from aifn.functions.signature.annotations import Namespace
from aifn.functions.signature.cache import TypeCache
from aifn.functions.signature.core_schema import (
    ANY,
    FALLBACK,
    FUNCTIONS,
    NATIVE,
    RECORDS,
    CoreSchema,
    reachable,
    split_definitions,
    unknown_in,
)
from aifn.functions.signature.json_schema import generate_schema
from aifn.functions.signature.parameter import EMPTY
from aifn.functions.signature.reading import Signature, split_metadata, text_in
from aifn.schema import text as json_text
from aifn.schema.text import Limits
from aifn.schema.walk import JsonSchema

_abc = collections.abc
_NEVER_CONTENT = frozenset({type(None), bool, int, float, str, dict})
_AWAITED = (_abc.Awaitable, _abc.Coroutine)
_DRAINED = (
    _abc.Iterator, _abc.Generator, _abc.AsyncIterable, _abc.AsyncIterator, _abc.AsyncGenerator,
)  # fmt: skip


def any_to_json(value: object, limits: Limits | None = None) -> Any:
    """Write a value that has no declared type."""
    return _untyped(limits or Limits())(value)


@functools.lru_cache(maxsize=16)
def _untyped(limits: Limits) -> Callable[[Any], Any]:
    return _projector(Writers(ANY, _node, limits, omit_nulls=False))


def _projector(writers: Writers) -> Callable[[Any], Any]:
    """Make a function that gives a result of one type as a JSON value, or raises `ResultError`."""

    def project(value: object) -> Any:
        write = writers.for_root = writers.for_root or writers.get(writers.root, Position())
        try:
            return write(value, context=Memo())
        except ValidationError as error:
            failure = _result_error(error)
        except RecursionError:
            failure = ResultError("contains itself, or is nested too deeply to write")
        raise failure  # Out here, pydantic's error, which holds the values, is not its context.

    return project


def _node(
    compiler: Compiler, node: CoreSchema, at: Position, outer: CoreSchema | None = None
) -> CoreSchema:
    """Choose the rule for a node. `outer` is the node with the validators that stand around it."""
    kind = node["type"]
    if "serialization" in node and not (kind in RECORDS and "function" in node["serialization"]):
        return classes.serialized_value(compiler, node, at)
    missing = unknown_in(node)
    if missing:
        return values.unknown(compiler, node, missing, at)
    if kind == "definition-ref":
        return compiler.shared(compiler.sources[node["schema_ref"]], at)
    if kind == "nullable" or (kind == "default" and node.get("default", 0) is None):
        return {"type": "nullable", "schema": _node(compiler, node["schema"], at)}
    inner = inner_node(node, compiler.sources)
    if inner:
        return _node(compiler, inner, at, outer or node if kind in FUNCTIONS else None)
    if as_record(node):
        whole = outer or node
        return compiler.deferred(whole, at) or classes.record(compiler, node, whole, at)
    if kind in values.CONTAINERS:
        return compiler.deferred(node, at) or values.CONTAINERS[kind](compiler, node, at)
    return values.leaf(compiler, node, at)


def _result_error(error: ValidationError) -> ResultError:
    """Word a failure by its path and its types. No value is shown: it may be undeclared."""
    # A fallback's errors follow those of the branch that it stood in for.
    found = [each for each in error.errors(include_url=False) if each["type"] != DECLINED][-1]
    path: list[str | int] = []
    steps = iter(found["loc"])
    for step in steps:
        if step == NATIVE:
            next(steps, None)  # The class that it dispatched on.
        elif step not in (FALLBACK, MEMBER, "[key]"):
            path.append(step)
    kind, given = found["type"], type_name(type(found["input"]))
    if kind == FAULT:
        message = found["msg"]
    elif kind == "missing":
        message = "is missing, and its declared type requires it"
    elif kind in ("value_error", "assertion_error"):
        message = f"is of type {given}, and was refused by a validator of its declared type"
    elif kind == "recursion_loop":
        message = "contains itself"
    else:
        message = f"is of type {given}, and cannot be read as its declared type ({kind})"
    shown = path[:3] if "(max_depth)" in message else path
    return ResultError(message, format_path(tuple(shown), "result") if path else "")


def to_json_value(value: object, declared_type: Any = Any) -> Any:
    """Convert a tool's result to plain JSON data, as the default result marshaller does.

    With `declared_type`, only the fields that the type declares are written. `AIContent` is
    returned unchanged.

    Raises:
        ResultError: Part of the value cannot be JSON, or cannot be read as its declared type.
    """
    try:
        result_type = _cached_result_type(declared_type, repr(declared_type))
    except TypeError:  # The annotation holds something unhashable.
        result_type = ResultType(declared_type)
    return result_type.write(value)[0]


@functools.lru_cache(maxsize=256)
def _cached_result_type(declared_type: Any, spelling: str) -> "ResultType":
    """The spelling tells `A | B` from `B | A`, which are equal as keys."""
    return ResultType(declared_type)


class ResultType:
    """What a function says that it returns, once awaited and drained."""

    def __init__(
        self,
        hint: Any,
        options: SerializerOptions | None = None,
        limits: Limits | None = None,
        namespace: Namespace | None = None,
        *,
        is_known: bool = True,
        description: str | None = None,
    ) -> None:
        self.declared = _finished(hint)
        """`None` for a function that returns nothing, and `Any` for one that does not say."""
        self._options = options or SerializerOptions()
        self._limits = limits or Limits()
        self._schema, is_complete = result_schema(self.declared, namespace)
        self._is_known = is_known and is_complete
        self._description = description
        self._make_writers()

    def _make_writers(self) -> None:
        self._writers = Writers(self._schema, _node, self._limits, self._options.omit_nulls)
        self._project = _projector(self._writers)

    @classmethod
    def of_signature(
        cls,
        signature: Signature,
        options: SerializerOptions,
        limits: Limits,
        cache: TypeCache | None,
    ) -> Self:
        """Resolve a return annotation, keeping as much of it as can be resolved."""
        annotation, namespace = signature.return_annotation, signature.namespace
        is_known = annotation is not EMPTY
        hint = namespace.resolve_loosely(annotation) if is_known else Any
        text = _description(signature) if is_known else None
        make = functools.partial(
            cls, hint, options, limits, namespace, is_known=is_known, description=text
        )
        if cache is None:
            return make()
        result = cache.get(
            make, [cls, hint, is_known, text, vars(options), vars(limits)], namespace
        )
        if result._writers.undeclared:  # Those classes may have changed since.
            result._make_writers()
        return result

    @cached_property
    def json_schema(self) -> JsonSchema | None:
        """The return schema, if there is a result and it can be described."""
        if self.declared is None or not self._is_known:
            return None
        try:
            schema = generate_schema(self._schema, "serialization", self._options, any_to_json)
        except Exception:
            return None
        text = text_in(split_metadata(self.declared)[1]) or self._description
        if text:
            schema["description"] = text
        return schema

    @property
    def fault(self) -> str | None:
        """Why no result of this type could be written, if that is plain from the type."""
        root, definitions = split_definitions(self._schema)
        classes = (n["cls"] for n in reachable(root, definitions) if n["type"] == "is-instance")
        return next((f"its result {unwritable(cls)}" for cls in classes if is_entity(cls)), None)

    def write(self, value: Any) -> tuple[Any, bytes | None]:
        """Return a result as a JSON value and as UTF-8. Content is returned as it is, with `None`.

        Raises:
            ResultError: It cannot be JSON, does not fit its declared type, or is too large.
        """
        if self.declared is None:
            return None, b"null"
        if type(value) not in _NEVER_CONTENT and is_content(value):
            return value, None
        written = self._project(value)
        data = json_text.encode(written)
        if len(data) > self._limits.max_bytes:
            raise ResultError(f"is larger than {self._limits.size_limit}")
        return written, data


def _description(signature: Signature) -> str | None:
    """Return the text in the return annotation of the method that this one overrides."""
    base = signature.overridden
    if base is None:
        return None
    hint = base.namespace.resolve_loosely(base.return_annotation)
    return text_in(split_metadata(hint)[1]) or _description(base)


def _finished(hint: Any) -> Any:
    """Give the type of a result after it has been awaited and drained."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is Annotated:
        inner = _finished(arguments[0])
        return None if inner is None else Annotated[inner, *arguments[1:]]
    if any(origin is awaited for awaited in _AWAITED):
        return _finished(arguments[-1]) if arguments else Any
    if any(origin is drained for drained in _DRAINED):
        return list[arguments[0] if arguments else Any]  # type: ignore[misc]
    return None if hint in (None, type(None), NoReturn, typing.Never) else hint


class ResponseModel(NamedTuple):
    """A FastAPI route's `response_model`, which replaces the function's return annotation."""

    hint: Any
    options: dict[str, Any]
    """Those such as `exclude` that the route sets, as keywords of pydantic's `dump_python`."""


def route_result(
    responses: list[ResponseModel], signature: Signature, options: SerializerOptions, limits: Limits
) -> ResultType:
    """Make the result type of a function from the response models of its routes."""
    namespace, text = signature.namespace, _description(signature)
    hints = (namespace.resolve_loosely(each.hint) for each in responses)
    types = [ResultType(hint, options, limits, namespace, description=text) for hint in hints]
    if len(responses) == 1 and not responses[0].options:
        return types[0]
    writers = [
        _dumper(kind, each.options) if each.options else kind._project
        for kind, each in zip(types, responses, strict=True)
    ]
    filtered = ResultType(Any, options, limits, is_known=False)  # No schema says what is left.
    filtered._project = lambda value: functools.reduce(_shared, [write(value) for write in writers])
    return filtered


def _dumper(result: ResultType, options: dict[str, Any]) -> Callable[[Any], Any]:
    """Make a function that validates and dumps a result, as FastAPI does."""
    adapter: TypeAdapter[Any] = TypeAdapter(result.declared)
    options = {"by_alias": True, "exclude_none": result._options.omit_nulls} | options

    def write(value: Any) -> Any:
        try:
            read = adapter.validate_python(value, from_attributes=True)
            # With only a warning, a value of another type would be written whole.
            dumped = adapter.dump_python(read, mode="json", warnings="error", **options)
        except ValidationError as error:
            failure = _result_error(error)
        except Exception as error:
            failure = ResultError(f"cannot be written by its response_model: {brief(error)}")
        else:
            return any_to_json(dumped, result._limits)
        raise failure  # Out here, the error that holds the values is not its context.

    return write


def _shared(one: Any, other: Any) -> Any:
    """Keep the members that two JSON forms of one result both have."""
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _shared(item, other[key]) for key, item in one.items() if key in other}
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return [*map(_shared, one, other)]
    if one != other:
        raise ResultError(
            "is written differently by the response models of the function's routes; "
            "give each route a function of its own"
        )
    return one


def contents_of(result: Any, limits: Limits | None = None) -> list[AIContent]:
    """Return any result as content. A JSON value becomes its text."""
    parts = AIContent.parts_of(result)
    if parts:
        return parts
    text = result if isinstance(result, str) else json_text.dumps(any_to_json(result, limits))
    return [TextContent(text)]


def text_of(content: AIContent) -> str:
    """Return content as text, for a message that can hold nothing else."""
    is_known = isinstance(content, TextContent | UriContent | DataContent)
    return content.as_text() if is_known else json_text.dumps(any_to_json(content))
