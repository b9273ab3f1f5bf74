"""Noticing that a tool would use something that was built without a case's patches.

After `DB = connect()` has run, a patch of `connect` changes nothing, and the case would pass
against the real database. That happens before any case is known, so the user's source has to tell.
"""

import ast
import collections
import contextlib
import functools
import importlib.util
import inspect
import re
import sys
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from aifn.host.collecting import Tool
from aifn.host.patches import Patch, Place, replaced_by_fixtures, syntax_of

_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class _Keeper(NamedTuple):
    """A variable or a cached function, which holds on to what it was built from."""

    module: ModuleType
    name: str
    is_lazy: bool = False
    is_empty: bool = False


class _Use(NamedTuple):
    """A mention of an attribute, in code that fills a keeper or else runs with each call."""

    holder: Any
    name: str
    keeper: _Keeper | None = None
    is_called: bool = True


class Leftovers:
    """Knows under which patches the modules and singletons of a process were built."""

    def __init__(self) -> None:
        self._names: dict[Place, str] = {}
        self._patches: list[Patch] = []
        self._filled_under: dict[_Keeper, dict[Place, Any]] = {}

    def find(self, tool: Tool, patches: list[Patch], *, has_fixtures: bool) -> str | None:
        """Say what a tool would use that was built under other patches than those in force."""
        self._names |= {patch.place: patch.override.key for patch in patches}
        self._patches = [*{*patches, *(each for each in self._patches if each.late_modules)}]
        fakes = {patch.place: patch.fake for patch in patches}
        fault = next(self._faults(tool, fakes, fakes.keys()), None)
        if fault and has_fixtures:  # It takes a search of the heap to learn what they replace.
            return next(self._faults(tool, fakes, {*fakes, *replaced_by_fixtures()}), None)
        return fault

    def _faults(
        self, tool: Tool, fakes: dict[Place, Any], replaced: Collection[Place]
    ) -> Iterator[str]:
        pending, seen = [*_uses_of_tool(tool)], set()
        while pending:
            use = pending.pop()
            place, keeper = (id(use.holder), use.name), use.keeper
            if (place, keeper, use.is_called) in seen:
                continue
            seen.add((place, keeper, use.is_called))
            if place not in replaced:
                pending += _uses_behind(use)
            if keeper and keeper.is_empty:
                self._filled_under[keeper._replace(is_empty=False)] = fakes
            elif keeper and place in self._names:
                then = self._fakes_behind(keeper).get(place)
                if then is not fakes.get(place):
                    source = "the real" if then is None else "another case's fake of"
                    name = f"{keeper.module.__name__}.{keeper.name}"
                    yield f"{name} was built from {source} {self._names[place]}"

    def _fakes_behind(self, keeper: _Keeper) -> dict[Place, Any]:
        at_import = {p.place: p.fake for p in self._patches if p.saw_import_of(keeper.module)}
        return self._filled_under.get(keeper, at_import)


def _uses_of_tool(tool: Tool) -> Iterator[_Use]:
    subject = getattr(tool.subject, "underlying", None) or tool.subject
    names = [
        tool.name,
        *getattr(subject, "__qualname__", "").split("."),
        *re.split("[.:]", tool.target),
    ]
    for module in (inspect.getmodule(subject), tool.home):
        yield from (_Use(module, name) for name in names)


@functools.lru_cache(maxsize=256)
def _definitions(module: ModuleType) -> dict[str, list[tuple[ast.AST, bool]]]:
    """Map a module's names, and `Class.member`, to the code that sets each, and if it runs late."""
    found = collections.defaultdict(list)

    def visit(node: ast.AST, prefix: str, only: Collection[str] | None = None) -> None:
        for child in ast.iter_child_nodes(node):
            for name in (name for name in _names_set_by(child) if only is None or name in only):
                found[prefix + name].append((child, only is not None))
            if isinstance(child, _FUNCTIONS):
                visit(child, "", _globals_of(child))
            elif isinstance(child, ast.ClassDef):
                visit(child, f"{child.name}.", only)
                for name, assignment in _set_on_class(child):
                    found[f"{child.name}.{name}"].append((assignment, True))
            elif not (isinstance(child, ast.If) and "__main__" in ast.unparse(child.test)):
                visit(child, prefix, only)

    visit(syntax_of(module), "")
    return dict(found)


def _names_set_by(node: ast.AST) -> list[str]:
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.ImportFrom(names=aliases):
            return [each.asname or each.name for each in aliases]
        case ast.Assign(targets):
            return [n.id for each in targets for n in ast.walk(each) if isinstance(n, ast.Name)]
        case ast.AnnAssign(ast.Name(name)) | ast.withitem(_, ast.Name(name)):
            return [name]
    return []


def _set_on_class(cls: ast.ClassDef) -> Iterator[tuple[str, ast.Assign]]:
    """Yield the attributes that a class's methods set on the class, as in `cls._shared = cls()`."""
    for assignment in (node for node in ast.walk(cls) if isinstance(node, ast.Assign)):
        for path in map(_path_of, assignment.targets):
            if len(path) == 2 and path[0] in ("cls", cls.name):
                yield path[1], assignment


def _globals_of(node: ast.AST) -> set[str]:
    return {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}


def _uses_behind(use: _Use) -> Iterator[_Use]:
    """Yield what the definition of an attribute mentions."""
    module, name = use.holder, use.name
    if isinstance(use.holder, type):
        module, name = sys.modules.get(use.holder.__module__), f"{use.holder.__name__}.{name}"
    if not isinstance(module, ModuleType):
        return
    value, definitions = _stored(module, *name.split(".")), _definitions(module)
    own, callers = _Keeper(module, name), use.keeper if use.is_called else None
    if hasattr(type(value), "cache_info"):
        callers = _Keeper(module, name, is_lazy=True, is_empty=not value.cache_info().currsize)
    for node, is_late in definitions.get(name, definitions.get("*", [])):
        if isinstance(node, ast.ImportFrom):
            original = next((each.name for each in node.names if each.asname == name), name)
            yield use._replace(holder=_source_of(node, module), name=original)
        elif isinstance(node, ast.ClassDef):
            for member in (each for each in definitions if each.startswith(f"{name}.")):
                yield _Use(module, member, callers if member.endswith(_CONSTRUCTORS) else None)
            bases = (each for base in node.bases for each in _uses_in(base, own, callers))
            yield from (each._replace(is_called=True) for each in bases)
        elif isinstance(node, _FUNCTIONS):
            yield from _uses_in(node, own, callers)
            made = (each for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.Call))
            yield from (each for default in made for each in _uses_in(default, own, own))
        elif is_late:
            yield from _uses_in(node, own, own._replace(is_lazy=True, is_empty=value is None))
        else:
            yield from _uses_in_assignment(node, own, use, value)


def _uses_in_assignment(node: ast.AST, own: _Keeper, use: _Use, value: object) -> Iterator[_Use]:
    """A plain copy, such as `open = connect`, keeps nothing, since a patch reaches it too."""
    path = _path_of(getattr(node, "value", None))
    is_copy = path and _stored(own.module, *path) is value
    for each in _uses_in(node, own, own):
        yield use._replace(holder=each.holder, name=each.name) if is_copy else each


def _uses_in(code: ast.AST, home: _Keeper, keeper: _Keeper | None) -> Iterator[_Use]:
    """Yield what some code mentions: for `a.b.c` each of the three."""
    module, owner = home.module, home.name.rpartition(".")[0]
    nodes = [*ast.walk(code)]
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    stored = (n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    local = {*stored, *(n.arg for n in nodes if isinstance(n, ast.arg))} - _globals_of(code)
    roots: dict[str, tuple[object, str]] = dict.fromkeys(local, (None, ""))
    roots |= dict.fromkeys(("self", "cls"), (module, owner))
    for line in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        roots |= {a.asname or a.name: (_source_of(line, module), a.name) for a in line.names}
    body = code.body if isinstance(code, _FUNCTIONS) else [code]
    deferred = {each for n in nodes if isinstance(n, ast.Lambda) for each in ast.walk(n)}
    for node in (node for part in body for node in ast.walk(part)):
        path = _path_of(node)
        if path:
            holder, name = roots.get(path[0], (module, path[0]))
            holder, name = (
                (_stored(holder, name, *path[1:-1]), path[-1]) if path[1:] else (holder, name)
            )
            yield _Use(holder, name, None if node in deferred else keeper, node in called)


def _path_of(node: ast.AST | None) -> list[str]:
    """Split an expression such as `a.b.c`. Any other gives nothing."""
    if isinstance(node, ast.Attribute):
        start = _path_of(node.value)
        return start and [*start, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def _stored(holder: object, *path: str) -> Any:
    """Follow attributes without running a property."""
    for name in path:
        holder = inspect.getattr_static(holder, name, None)
    return holder


def _source_of(node: ast.ImportFrom, module: ModuleType) -> ModuleType | None:
    with contextlib.suppress(ImportError):
        name = importlib.util.resolve_name(
            "." * node.level + (node.module or ""), module.__package__
        )
        return sys.modules.get(name)
    return None
