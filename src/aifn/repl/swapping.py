"""Putting edited tools in place without running their module again, so that all state is kept.

That is sound only where nothing but the bodies of tools has changed. A function that other code
calls may have run during the import, or in a constructor, and left results of its old code behind.
"""

import ast
import dis
import gc
import inspect
import linecache
from collections import Counter
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from aifn.common.user_code import SourceFile, read
from aifn.host.collecting import Tool

_HARMLESS_DECORATORS = ("aifn.tool", "staticmethod", "classmethod")
_CALLING_BY_NAME = {"getattr", "globals", "vars", "getmembers", "eval", "methodcaller", "__dict__"}

_Swap = tuple[FunctionType, CodeType]


def swap_bodies(files: list[str], sources: dict[str, SourceFile], tools: Iterable[Tool]) -> bool:
    """Apply these files' edits if that is safe for all of them, and return whether it was."""
    subjects = [getattr(tool.subject, "__func__", tool.subject) for tool in tools]
    codes = [subject.__code__ for subject in subjects if inspect.isfunction(subject)]
    codes = _called_only_as_tools(codes, sources)
    plans = {}
    for file in files:
        names = {code.co_qualname for code in codes if code.co_filename == file}
        plan = _plan(file, sources[file], names) if file in sources else None
        if plan is None:
            return False
        plans[file] = plan
    for file, (source, swaps) in plans.items():
        sources[file] = source
        for function, code in swaps:
            function.__code__ = code
    linecache.clearcache()
    return True


def _called_only_as_tools(tools: list[CodeType], sources: dict[str, SourceFile]) -> list[CodeType]:
    """Leave out the tools whose names other code uses, directly or through another tool."""
    free = {id(code): code for code in tools}
    pending = [source.code for source in sources.values() if source.code]
    while pending:
        code = pending.pop()
        pending += [c for c in code.co_consts if isinstance(c, CodeType) and id(c) not in free]
        if any(tool.co_name in code.co_names for tool in free.values()):
            steps = dis.get_instructions(code)
            used = {s.argval for s in steps if s.opcode in dis.hasname and "STORE" not in s.opname}
            pending += [free.pop(key) for key, tool in [*free.items()] if tool.co_name in used]
    return [*free.values()]


def _plan(
    file: str, old: SourceFile, tool_names: set[str]
) -> tuple[SourceFile, list[_Swap]] | None:
    text = read(file)
    if text is None or old.text is None or old.code is None:
        return None
    try:
        code = compile(text, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    if _skeleton(old.text, tool_names) != _skeleton(text, tool_names):
        return None
    if any(_CALLING_BY_NAME & {*each.co_names} for _, each in _functions_in(old.code)):
        return None
    places = {id(each): place for place, each in _functions_in(old.code)}
    successors = dict(_functions_in(code))
    swaps = []
    # Every function gets its new code, since those that were not edited may have moved.
    for function in (each for each in gc.get_objects() if type(each) is FunctionType):
        place = places.get(id(function.__code__))
        if place:
            new = successors.get(place)
            is_made_by_tool = place[0].partition(".<locals>")[0] in tool_names - {place[0]}
            if (
                new is None
                or is_made_by_tool
                or _calling_convention(new) != _calling_convention(function.__code__)
            ):
                return None
            swaps.append((function, new))
    return SourceFile(text, code), swaps


def _skeleton(text: bytes, tool_names: set[str]) -> str:
    """Return all of a module but its comments, its layout and the statements of its tools."""
    tree = ast.parse(text)
    pending: list[tuple[str, Any]] = [("", tree)]
    while pending:
        prefix, holder = pending.pop()
        for node in holder.body:
            if isinstance(node, ast.ClassDef):
                pending.append((f"{prefix}{node.name}.", node))
            elif _is_plain_definition(node) and prefix + node.name in tool_names:
                node.body = [] if ast.get_docstring(node) is None else node.body[:1]
    return ast.dump(tree)


def _is_plain_definition(node: ast.AST) -> bool:
    """Return whether a node defines a function that no decorator can have run."""
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    names = (ast.unparse(each).partition("(")[0] for each in node.decorator_list)
    return all(name in _HARMLESS_DECORATORS for name in names)


def _functions_in(module: CodeType) -> Iterator[tuple[tuple[str, int], CodeType]]:
    """Yield each piece of code with its name, and its number among those of that name."""
    seen: Counter[str] = Counter()
    pending = [module]
    while pending:
        code = pending.pop()
        seen[code.co_qualname] += 1
        yield (code.co_qualname, seen[code.co_qualname]), code
        pending += [each for each in code.co_consts if isinstance(each, CodeType)]


def _calling_convention(code: CodeType) -> object:
    return code.co_flags, code.co_freevars
