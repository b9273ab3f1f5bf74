"""Writing a result as JSON by its declared type.

pydantic's serializer trusts a value to be of its type: given a dictionary in a model's place it
writes every key, and inside a model it turns NaN into null. So a result goes through a *validator*
instead, which copies the declared fields and nothing else. Each node has a native branch for the
usual classes, and a Python fallback that brings any other value into one of those.
"""

import functools
from collections.abc import Callable
from typing import Any

from pydantic_core import ValidationError

from aifn.functions.errors import ResultError
from aifn.functions.limits import Limits
from aifn.functions.results import classes, serializers, values
from aifn.functions.results.compiler import DECLINED, Compiler, Memo, Position, Writers
from aifn.functions.results.fallbacks import FAULT
from aifn.functions.results.reading import MEMBER
from aifn.functions.results.records import as_record
from aifn.functions.results.unions import inner_node
from aifn.functions.signature.core_schema import (
    ANY,
    FALLBACK,
    FUNCTIONS,
    NATIVE,
    RECORDS,
    CoreSchema,
    unknown_in,
)
from aifn.functions.wording import format_path, type_name


def any_to_json(value: object, limits: Limits | None = None) -> Any:
    """Write a value that has no declared type."""
    return _untyped(limits or Limits())(value)


@functools.lru_cache(maxsize=16)
def _untyped(limits: Limits) -> Callable[[Any], Any]:
    return projector(ANY, limits)


def projector(schema: CoreSchema, limits: Limits, omit_nulls: bool = False) -> Callable[[Any], Any]:
    """Make a function that gives a result of one type as a JSON value, or raises `ResultError`."""
    writers = Writers(schema, _node, limits, omit_nulls)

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
        return serializers.of_value(compiler, node, at)
    if missing := unknown_in(node):
        return values.unknown(compiler, node, missing, at)
    if kind == "definition-ref":
        return compiler.shared(compiler.sources[node["schema_ref"]], at)
    if kind == "nullable" or (kind == "default" and node.get("default", 0) is None):
        return {"type": "nullable", "schema": _node(compiler, node["schema"], at)}
    if inner := inner_node(node, compiler.sources):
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
