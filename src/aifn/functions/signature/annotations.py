"""Resolving annotations one at a time, so that one bad name spoils nothing else."""

import __future__

import ast
import builtins
import contextlib
import functools
import inspect
import linecache
import operator
import re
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


def substituted(hint: Any, arguments: Mapping[Any, Any]) -> Any:
    """Replace the type variables in an annotation."""
    if isinstance(hint, typing.TypeVar):
        return arguments.get(hint, hint)
    return map_arguments(hint, lambda each: substituted(each, arguments))


def type_arguments(hint: Any) -> dict[Any, Any]:
    """Map each type variable of a generic class to its argument, as in `Page[User]`."""
    variables = getattr(typing.get_origin(hint), "__parameters__", ())
    return dict(zip(variables, typing.get_args(hint), strict=False))


def is_type_alias(hint: object) -> bool:
    """Recognise what a `type` statement makes, or its backport in `typing_extensions`."""
    return type(hint).__name__ == "TypeAliasType"


class Unknown(type):
    """Stands for a type that cannot be found. Unlike `Any`, it may well have declared fields."""

    home: str | None
    """The module and qualified name that it has, if it is a class defined in a function."""

    def __getattr__(cls, name: str) -> "Unknown":
        if name.startswith("_"):
            raise AttributeError(name)
        return unknown(f"{cls.__name__}.{name}")

    def __getitem__(cls, arguments: object) -> "Unknown":
        return unknown(cls.__name__)

    def __get_pydantic_core_schema__(cls, *_: object) -> dict[str, Any]:
        return {"type": "any", "metadata": {Unknown.__qualname__: cls}}


def unknown(name: str, home: str | None = None) -> Unknown:
    """Make the stand-in for a type of this name."""
    return Unknown(name, (), {"home": home})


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
            return self._evaluate(annotation, self._with_type_checking_names)

    def resolve_loosely(self, annotation: Any, user: "Namespace | None" = None) -> Any:
        """Evaluate an annotation with `Unknown` for each missing name, and for the whole at worst.

        For a class's annotation, `user` is the function that uses the class, and may have the name.
        """
        if type(annotation) is type:
            return annotation
        names = ChainMap(dict(self._locals), self._enclosing_names(annotation, user))
        while True:
            try:
                return self._evaluate(annotation, names)
            except Exception as error:
                name = error.name if isinstance(error, NameError) else None
                if not name or name in names.maps[0]:
                    return self._resolved_or_unknown(annotation)
                names[name] = self.find(name, user)

    def _resolved_or_unknown(self, annotation: Any) -> Any:
        """A type checker's name may replace the module's, as in `else: Page = None`."""
        if "<locals>" not in getattr(self._annotated, "__qualname__", ""):
            with contextlib.suppress(Exception):
                return self.resolve(annotation)
        return unknown(str(getattr(annotation, "__forward_arg__", annotation)))

    def find(self, name: str, user: "Namespace | None" = None) -> Any:
        """Return what a name that the module lacks stands for, which may be `Unknown`."""
        if name in self._with_type_checking_names:
            return self._with_type_checking_names[name]
        return user.find(name) if user else unknown(name)

    def _enclosing_names(self, annotation: Any, user: "Namespace | None") -> dict[str, Any]:
        """Give the names that were local to the functions around this one, and hide the module's.

        Python has kept only those that a body uses. An import can be done again.
        """
        path = getattr(self._annotated, "__qualname__", "")
        if "<locals>" not in path:
            return {}
        local, module = _local_names(self._source(), path), self._globals.get("__name__")
        kept = (user._locals if user else {}) | self._locals
        if self._owner is not None:
            kept.setdefault(self._owner.__name__, self._owner)
        names = {}
        for name in local.keys() & re.findall(r"\w+", repr(annotation)):
            scope, statement = local[name]
            found = {name: kept.get(name, unknown(name, f"{module}.{scope}.{name}"))}
            if statement and name not in kept:
                with contextlib.suppress(Exception):
                    exec(ast.unparse(statement), self._globals.copy(), found)
            names[name] = found[name]
        return names

    def _evaluate(self, annotation: Any, names: Mapping[str, Any]) -> Any:
        holder: Any = types.SimpleNamespace(__annotations__={"it": annotation})
        if isinstance(self._annotated, type):  # Only there is `ClassVar` or `Final` allowed.
            holder = type("Holder", (), vars(holder))
        return typing.get_type_hints(holder, self._globals, names, include_extras=True)["it"]

    @cached_property
    def _locals(self) -> dict[str, Any]:
        owners = (self._owner, self._annotated)
        names = {p.__name__: p for o in owners for p in getattr(o, "__type_params__", ())}
        function = self._annotated
        if inspect.isfunction(function):
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            for name, cell in cells:
                with contextlib.suppress(ValueError):  # A cell that is not yet filled.
                    names[name] = cell.cell_contents
        return names

    @cached_property
    def _with_type_checking_names(self) -> dict[str, Any]:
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
def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:  # The file has been edited since it was imported.
        return ast.Module([], [])


_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@functools.lru_cache(maxsize=64)
def _local_names(source: str, path: str) -> dict[str, tuple[str, ast.stmt | None]]:
    """Map each name of the functions along a qualified name to its scope, and to its import."""
    names: dict[str, tuple[str, ast.stmt | None]] = {}
    scopes: list[ast.AST] = [_parsed(source)]
    steps = path.split(".")
    for count, step in enumerate(steps, 1):
        nodes = [node for scope in scopes for node in _own_nodes(scope)]
        if step != "<locals>":
            scopes = [node for node in nodes if isinstance(node, _SCOPES) and node.name == step]
            continue
        for node in nodes:
            statement = node if isinstance(node, ast.Import | ast.ImportFrom) else None
            names |= dict.fromkeys(_bound_by(node), (".".join(steps[:count]), statement))
    return names


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, (*_SCOPES, ast.Lambda, ast.comprehension)):
            yield from _own_nodes(node)


def _bound_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [each.asname or each.name.partition(".")[0] for each in node.names]
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return [node.id]
    if isinstance(node, ast.arg):
        return [node.arg]
    return [node.name] if isinstance(node, _SCOPES) else []


@functools.lru_cache(maxsize=16)
def _type_checking_statements(source: str) -> list[types.CodeType]:
    flags = __future__.annotations.compiler_flag
    return [
        compile(ast.Module([statement], []), "<TYPE_CHECKING>", "exec", flags)
        for statement in _guarded_statements(_parsed(source).body)
    ]


def _guarded_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.If) and _is_type_checking(statement.test):
            yield from statement.body
        elif isinstance(statement, ast.If | ast.Try):
            yield from _guarded_statements(statement.body + statement.orelse)


def _is_type_checking(test: ast.expr) -> bool:
    return ast.unparse(test).rpartition(".")[2] == "TYPE_CHECKING"


def without_qualifiers(hint: Any) -> Any:
    """Give `T` for `Required[T]` or `NotRequired[T]`."""
    while typing.get_origin(hint) in (typing.Required, typing.NotRequired):
        hint = typing.get_args(hint)[0]
    return hint


def own_annotations(cls: type) -> dict[str, Any]:
    """Return the annotations in a class's body, resolved or not."""
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(cls)


def field_hint(cls: Any, name: str, user: Namespace | None = None) -> Any:
    """Return the annotation of a class's field, which is `Any` if it has none."""
    for base in getattr(cls, "__mro__", ()):
        annotations = own_annotations(base)
        if name in annotations:
            hint = Namespace(base, base).resolve_loosely(annotations[name], user)
            return substituted(hint, _inherited_arguments(cls, name))
    return Any


def _inherited_arguments(cls: type, name: str) -> dict[Any, Any]:
    """Give the type arguments of the base class from which a field comes, as in `Page[User]`."""
    if name in own_annotations(cls) and not issubclass(cls, dict):  # A TypedDict copies its bases'.
        return {}
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        origin = typing.get_origin(base) or base
        if any(name in own_annotations(each) for each in getattr(origin, "__mro__", ())):
            given, earlier = type_arguments(base), _inherited_arguments(origin, name)
            return given | {key: substituted(each, given) for key, each in earlier.items()}
    return {}
