"""Compiling a type into validators that write its values as JSON, a few levels at a time."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

from pydantic_core import PydanticCustomError, SchemaValidator

from aifn.common.errors import ResultError
from aifn.common.wording import type_name
from aifn.functions.results.declared import result_schema
from aifn.functions.results.fallbacks import fault
from aifn.functions.results.records import limits_fields
from aifn.functions.signature.core_schema import (
    ANY,
    CoreSchema,
    by_type,
    calling,
    first_of,
    reachable,
    split_definitions,
    with_definitions,
)
from aifn.schema import text as json_text
from aifn.schema.text import Limits

DECLINED = "aifn_declined"

_NATIVE_LEVELS = 6
"""Levels that one validator takes at once. Python checks the limits between one and the next."""
_MOST_LEARNT_CLASSES = 16
_MOST_WRITERS = 1024


class Position(NamedTuple):
    """Where in a result a node stands, as far as that changes how it is written."""

    depth: int = 0
    settings: tuple[tuple[str, Any], ...] = ()
    """The `ser_json_` settings of the nearest class that has any."""
    is_validated: bool = False
    """It is inside a model, whose validators have run already."""

    def inner(self) -> "Position":
        """Step into a list or an object."""
        return self._replace(depth=self.depth + 1)


class Memo(dict[object, Any]):
    """What the fallbacks have written so far of one result, by the identity of each value."""

    repeated_bytes = 0


Writer = Callable[..., Any]
Fallback = Callable[[Any, Memo], Any]
Rule = Callable[["Compiler", CoreSchema, Position], CoreSchema]


class Writers:
    """The validators for the parts of one type. Each is compiled when it is first needed."""

    def __init__(self, schema: CoreSchema, rule: Rule, limits: Limits, omit_nulls: bool) -> None:
        self.root, self.definitions = split_definitions(schema)
        self.rule = rule
        self.limits = limits
        self.omit_nulls = omit_nulls
        self.learnt: dict[Position, dict[type, CoreSchema]] = defaultdict(dict)
        """Classes that have turned up where no type is declared, and so get a native branch."""
        self.for_root: Writer | None = None
        self._compiled: dict[tuple[int, Position], tuple[CoreSchema, Writer]] = {}
        self.undeclared: dict[type, CoreSchema] = {}

    def get(self, node: CoreSchema, at: Position) -> Writer:
        """Return the validator that writes values of a type at a position."""
        key = id(node), at
        known = self._compiled.get(key)
        if known is None:
            if len(self._compiled) > _MOST_WRITERS:
                self._compiled.clear()
            known = self._compiled[key] = node, Compiler(self, at.depth).compile(node, at)
        return known[1]

    def schema_of(self, cls: type) -> CoreSchema:
        """Return the schema of a class that was not declared."""
        if cls not in self.undeclared:
            if len(self.undeclared) > _MOST_WRITERS:
                self.undeclared.clear()
            self.undeclared[cls], definitions = split_definitions(result_schema(cls)[0])
            self.definitions.update(definitions)
        return self.undeclared[cls]

    def learn(self, cls: type, at: Position) -> None:
        """Give a class that was not declared a native branch from now on."""
        if cls not in self.learnt[at] and len(self.learnt[at]) < _MOST_LEARNT_CLASSES:
            self.learnt[at][cls] = self.schema_of(cls)
            self._compiled = {k: v for k, v in self._compiled.items() if k[1].depth > at.depth}
            self.for_root = None


class Compiler:
    """Compiles one validator, and offers the parts that the rule for each kind of node needs."""

    def __init__(self, writers: Writers, start: int) -> None:
        self.writers = writers
        self.sources = writers.definitions
        self.definitions: dict[str, CoreSchema] = {}
        self._start = start

    def compile(self, node: CoreSchema, at: Position) -> Writer:
        """Return a validator that takes the value, and a `Memo` as its context."""
        root = self.node(node, at)
        return SchemaValidator(with_definitions(root, self.definitions)).validate_python

    def node(self, node: CoreSchema, at: Position) -> CoreSchema:
        """Return the node that writes values of a type."""
        return self.writers.rule(self, node, at)

    def write(self, node: CoreSchema, at: Position, value: Any, memo: Memo) -> Any:
        """Write a value now, from a fallback."""
        return self.writers.get(node, at)(value, context=memo)

    def write_misfit(self, node: CoreSchema, at: Position, value: Any, memo: Memo) -> Any:
        """Write a value of the wrong shape as it is, unless undeclared fields could get out."""
        if any(map(limits_fields, reachable(node, self.sources))):
            given = type_name(type(value))
            raise fault(f"is of type {given}, and cannot be read as its declared type")
        return self.write(ANY, at, value, memo)

    def shared(self, node: CoreSchema, at: Position) -> CoreSchema:
        """Like `node`, but compiled once however often it is used."""
        ref = f"{id(node)} {at}"
        if ref not in self.definitions:
            self.definitions[ref] = ANY  # For a type that holds itself.
            self.definitions[ref] = self.node(node, at)
        return {"type": "definition-ref", "schema_ref": ref}

    def deferred(self, node: CoreSchema, at: Position) -> CoreSchema | None:
        """Hand a deep container to another validator. One that is there twice is written once."""
        limits = self.writers.limits

        def write(value: Any, memo: Memo) -> Any:
            key = (id(value), id(node), at)
            if key not in memo:
                memo[key] = value, self.write(node, at, value, memo)
            else:
                memo.repeated_bytes += len(json_text.encode(memo[key][1]))
                if memo.repeated_bytes > limits.max_bytes:
                    raise ResultError(f"is larger than {limits.size_limit}")
            return memo[key][1]

        return in_python(write) if at.depth >= self._start + _NATIVE_LEVELS else None

    def within_depth(self, at: Position, build: Callable[[], CoreSchema]) -> CoreSchema:
        """Build a container's node, or one that refuses it for being too deep."""
        most = self.writers.limits.max_depth

        def refuse(_: object) -> NoReturn:
            limit = f"the limit of {most} levels (max_depth)"
            raise fault(f"contains itself, or is nested deeper than {limit}")

        return build() if at.depth < most else calling(refuse)


def branches(
    containers: Mapping[type, CoreSchema],
    fallback: Fallback,
    scalars: Mapping[type, CoreSchema] | None = None,
) -> CoreSchema:
    """Make a node with a native branch for each of some classes, and a fallback for the rest.

    A container that its native branch took, and found fault with, is not tried again.
    """

    def write(value: Any, memo: Memo) -> Any:
        cls = type(value)
        if cls in containers and (cls is not dict or all(isinstance(key, str) for key in value)):
            raise PydanticCustomError(DECLINED, "declined")
        return fallback(value, memo)

    native = {**(scalars or {}), **containers}
    return first_of(by_type(native), in_python(write)) if native else in_python(write)


def in_python(fallback: Fallback) -> CoreSchema:
    """Make a node that calls a fallback for every value."""
    function = {"type": "with-info", "function": lambda value, info: fallback(value, info.context)}
    return {"type": "function-plain", "function": function}
