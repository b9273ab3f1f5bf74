"""A function's declared result: its schema, and the way to make JSON of it."""

import collections.abc
import functools
import types
import typing
from functools import cached_property
from typing import Annotated, Any, NoReturn, Self

from pydantic_core import from_json

from aifn.functions.content import is_content
from aifn.functions.core_schemas import Node, split_definitions
from aifn.functions.inspection.adapters import core_schema_of
from aifn.functions.inspection.annotations import Namespace, map_arguments
from aifn.functions.inspection.signature import Signature, split_metadata, text_in
from aifn.functions.limits import Limits
from aifn.functions.options import SerializerOptions
from aifn.functions.parameters import EMPTY
from aifn.functions.quick.writing import TextWriter, writer_for
from aifn.functions.results.writer import ANY, Writer
from aifn.functions.schema import generate_schema
from aifn.functions.shapes import JsonSchema

_abc = collections.abc
_AWAITED = (_abc.Awaitable, _abc.Coroutine)
_DRAINED = (
    _abc.Iterator, _abc.Generator, _abc.AsyncIterable, _abc.AsyncIterator, _abc.AsyncGenerator,
)  # fmt: skip
_AS_LISTS = (
    _abc.Collection, _abc.Container, _abc.Reversible, _abc.KeysView, _abc.ValuesView, _abc.Iterator,
    collections.UserList,
)  # fmt: skip
_AS_DICTS = (
    collections.defaultdict, collections.ChainMap, collections.UserDict, types.MappingProxyType,
)  # fmt: skip


def to_json_value(value: object, declared_type: Any = Any) -> Any:
    """Make a JSON value of a result, as a function does by default. Content passes through.

    Raises:
        ResultError: Part of the value cannot be JSON, or a declared field is missing.
    """
    try:
        result_type = _cached_result_type(declared_type, repr(declared_type))
    except TypeError:  # The annotation holds something unhashable.
        result_type = ResultType(declared_type)
    return result_type.to_json_or_content(value)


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
    ) -> None:
        self.declared = _finished(hint)
        """`None` for a function that returns nothing, and `Any` for one that does not say."""
        self._options = options or SerializerOptions()
        self._limits = limits or Limits()
        self._schema, is_complete = _best_schema(self.declared, namespace)
        self._is_known = is_known and is_complete
        self._root, definitions = split_definitions(self._schema)
        self._writer = Writer(definitions, self._limits, self._options.omit_nulls)

    @classmethod
    def of_signature(cls, signature: Signature, options: SerializerOptions, limits: Limits) -> Self:
        """Resolve a return annotation, keeping as much of it as can be resolved."""
        annotation, namespace = signature.return_annotation, signature.namespace
        if annotation is EMPTY:
            return cls(Any, options, limits, is_known=False)
        try:
            hint, is_known = namespace.resolve(annotation), True
        except Exception:
            hint, is_known = namespace.resolve_loosely(annotation), False
        return cls(hint, options, limits, namespace, is_known=is_known)

    @cached_property
    def json_schema(self) -> JsonSchema | None:
        """The return schema, if there is a result and it can be described."""
        if self.declared is None or not self._is_known:
            return None
        try:
            schema = generate_schema(self._schema, "serialization", self._options)
        except Exception:
            return None
        if text := text_in(split_metadata(self.declared)[1]):
            schema["description"] = text
        return schema

    def to_json(self, value: object) -> Any:
        """Make a JSON value, with any content as tagged objects."""
        if (text := self.write_quickly(value)) is not None:
            try:
                return from_json(text)
            except ValueError:  # An integer has more digits than may be read.
                pass
        return self.write_carefully(value)

    def write_carefully(self, value: object) -> Any:
        """Make a JSON value, trusting nothing."""
        return None if self.declared is None else self._writer.to_json(self._root, value)

    def to_json_or_content(self, value: object) -> Any:
        """Make a JSON value, unless the result is content."""
        return value if self.declared is not None and is_content(value) else self.to_json(value)

    @cached_property
    def write_quickly(self) -> TextWriter:
        """Writes JSON text in one pass, or gives `None` if the value or its type needs care."""
        is_usual = self.declared is not None and not self._options.omit_nulls
        return (writer_for(self._schema, self._limits) if is_usual else None) or _no_text


def _no_text(value: object) -> None:
    return None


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


def _as_written(hint: Any) -> Any:
    """Replace the types whose items pydantic would write whole, undeclared fields and all."""
    if isinstance(hint, typing.TypeVar) and isinstance(hint.__bound__, type):
        return hint.__bound__
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if arguments and origin in (*_AS_LISTS, *_AS_DICTS):
        hint = types.GenericAlias(list if origin in _AS_LISTS else dict, arguments)
    return map_arguments(hint, _as_written)


def _best_schema(hint: Any, namespace: Namespace | None) -> tuple[Node, bool]:
    """Build the core schema, and say whether it is whole. Even a part stops leaks."""
    for loosely in (False, True):
        try:
            return core_schema_of(_as_written(hint), namespace, loosely=loosely), not loosely
        except Exception:
            continue
    return ANY, False
