"""Resolving annotations one at a time, so that one bad name spoils nothing else."""

import __future__

import ast
import builtins
import contextlib
import functools
import inspect
import linecache
import operator
import sys
import types
import typing
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any


def map_arguments(annotation: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuild a generic type or a union with `change` applied to each of its arguments."""
    origin, old = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is None or origin is typing.Literal:
        return annotation
    new = tuple(map(change, old))
    if all(map(operator.is_, old, new)):
        return annotation
    if origin is types.UnionType:
        return functools.reduce(operator.or_, new)
    return origin[new if len(new) > 1 else new[0]]


class Namespace:
    """The names that the annotations of one function or class can see."""

    def __init__(self, annotated: object, owner: type | None = None) -> None:
        module = sys.modules.get(getattr(annotated, "__module__", None) or "")
        self._globals: dict[str, Any] = getattr(annotated, "__globals__", None) or getattr(
            module, "__dict__", {}
        )
        self._annotated = annotated
        self._owner = owner

    def resolve(self, annotation: Any) -> Any:
        """Evaluate an annotation, raising whatever evaluating it raises."""
        if type(annotation) is type:
            return annotation
        try:
            return self._evaluate(annotation, self._locals)
        except Exception:
            return self._evaluate(annotation, self.with_type_checking_names)

    def resolve_loosely(self, annotation: Any) -> Any:
        """Evaluate an annotation with `Any` for each missing name, and for the whole at worst."""
        names = ChainMap(dict[str, Any](), self.with_type_checking_names)
        while True:
            try:
                return self._evaluate(annotation, names)
            except NameError as error:
                if not error.name or error.name in names:
                    return Any
                names[error.name] = Any
            except Exception:
                return Any

    def _evaluate(self, annotation: Any, names: Mapping[str, Any]) -> Any:
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        return typing.get_type_hints(holder, self._globals, names, include_extras=True)["it"]

    @cached_property
    def _locals(self) -> dict[str, Any]:
        owners = (self._owner, self._annotated)
        names = {p.__name__: p for o in owners for p in getattr(o, "__type_params__", ())}
        if inspect.isfunction(function := self._annotated):
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            for name, cell in cells:
                with contextlib.suppress(ValueError):  # A cell that is not yet filled.
                    names[name] = cell.cell_contents
        return names

    @cached_property
    def with_type_checking_names(self) -> dict[str, Any]:
        """These names, and those that only a type checker or the class body would have seen."""
        names = self._globals | self._locals
        for statement in _type_checking_statements(self._source()):
            # A stub-only module fails to import here; the statements after it may still work.
            with contextlib.suppress(Exception):
                exec(statement, names)
        if self._owner is not None:
            names.setdefault(self._owner.__name__, self._owner)
            for base in self._owner.__mro__:
                for name in vars(base).keys() - vars(builtins).keys():
                    names.setdefault(name, vars(base)[name])
        return names

    def _source(self) -> str:
        filename = self._globals.get("__file__") or ""
        linecache.checkcache(filename)
        return "".join(linecache.getlines(filename, self._globals))


@functools.lru_cache(maxsize=16)
def _type_checking_statements(source: str) -> list[types.CodeType]:
    try:
        body = ast.parse(source).body
    except SyntaxError:  # The file has been edited since it was imported.
        return []
    flags = __future__.annotations.compiler_flag
    return [
        compile(ast.Module([statement], []), "<TYPE_CHECKING>", "exec", flags)
        for statement in _guarded_statements(body)
    ]


def _guarded_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.If) and _is_type_checking(statement.test):
            yield from statement.body
        elif isinstance(statement, ast.If | ast.Try):
            yield from _guarded_statements(statement.body + statement.orelse)


def _is_type_checking(test: ast.expr) -> bool:
    return ast.unparse(test).rpartition(".")[2] == "TYPE_CHECKING"


def field_hint(cls: Any, name: str) -> Any:
    """Return the annotation of a class's field, or `Any` if that cannot be resolved."""
    for base in getattr(cls, "__mro__", ()):
        try:
            hint = Namespace(base, base).resolve(inspect.get_annotations(base)[name])
        except Exception:  # Not this class's field, or not one that can be read from here.
            continue
        while typing.get_origin(hint) in (typing.Required, typing.NotRequired):
            hint = typing.get_args(hint)[0]
        return hint
    return Any
