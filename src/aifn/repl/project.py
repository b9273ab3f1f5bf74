"""The user's code under the session's settings, kept up to date with both.

Everything here runs the user's code, and so belongs on the tool thread.
"""

import ast
import contextlib
import dis
import gc
import inspect
import linecache
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from aifn.common import user_code
from aifn.common.errors import AifnError, TargetError
from aifn.common.user_code import SourceFile, read
from aifn.common.wording import did_you_mean, join
from aifn.console.console import CommandConsole
from aifn.host.collecting import Tool
from aifn.host.hosted import HostedFunction
from aifn.host.scope import Built
from aifn.host.settings import FILE_NAMES, Settings, folders_up_from
from aifn.testing.contracts.changes import Terms, changes_between, terms_of

ALL = ""
"""The target of a session that was given none: the configured and the installed tools."""

_RESET = "state was reset"
_NOT_RESTARTED = "a server at a URL was only reconnected; give it a `command` to restart it"
_NO_CHANGES = "no schema changed"
_MOST_CHANGES_SHOWN = 20

_HARMLESS_DECORATORS = ("aifn.tool", "staticmethod", "classmethod")
_CALLING_BY_NAME = {"getattr", "globals", "vars", "getmembers", "eval", "methodcaller", "__dict__"}

_Swap = tuple[FunctionType, CodeType]


class Workspace:
    """Loads targets, recording those that fail, and builds a tool when it is first needed."""

    def __init__(self, console: CommandConsole, settings: Settings, targets: Iterable[str]) -> None:
        self._console = console
        self._worker = console.worker
        self.host = console.new_host(settings)
        self.scope = self.host.own_scope
        self.tools: dict[str, Tool] = {}
        self.failures: dict[str, AifnError] = {}
        self._by_name: dict[str, list[Tool]] = defaultdict(list)
        self._built: dict[str, Built] = {}
        self._is_checked = False
        self._loaded: dict[str, list[Tool]] = {}
        for target in targets:
            for each in (*settings.tools, ALL) if target == ALL else (target,):
                self._try_to_load(each)

    @property
    def settings(self) -> Settings:
        """The settings in force."""
        return self.scope.settings

    def load(self, target: str) -> list[Tool]:
        """Add the tools of a target."""
        host = self.host
        tools = host.installed_tools() if target == ALL else host.tools_of([target], (), self.scope)
        for tool in tools:
            if tool.target not in self.tools:
                self.tools[tool.target] = tool
                self._by_name[tool.name].append(tool)
        self.failures.pop(target, None)
        self._loaded[target] = tools
        return tools

    def _try_to_load(self, target: str) -> None:
        try:
            self.load(target)
        except AifnError as error:
            self.failures[target] = error

    def follow_servers(self) -> None:
        """Load those targets again whose server has changed its tools."""
        for target, tools in [*self._loaded.items()]:
            if any(getattr(tool.subject, "is_replaced", False) for tool in tools):
                for tool in tools:
                    self._built.pop(tool.target, None)
                    self.tools.pop(tool.target, None)
                    named = self._by_name[tool.name]
                    named[:] = [each for each in named if each.target != tool.target]
                del self._loaded[target]
                self._try_to_load(target)

    def names(self) -> list[str]:
        """List the shortest name by which each tool can be called."""
        return [t.name if self.known_as(t.name) else t.target for t in self.tools.values()]

    def known_as(self, name: str) -> Tool | None:
        """Return the loaded tool that has this target, or that alone has this name."""
        tools = self._by_name.get(name, [])
        is_one = tools and all(_is_same(tool, tools[0]) for tool in tools[1:])
        return self.tools.get(name) or (tools[0] if is_one else None)

    def find(self, name: str) -> Tool:
        """Return a loaded tool, or else raise the likeliest reason why there is none."""
        if not self.known_as(name):
            for target in list(self.failures):
                self.load(target)
        tool = self.known_as(name)
        if tool:
            return tool
        if "/" in name:  # Such as `notes.resources/read`, which is not among the listed tools.
            return self.load(name)[0]
        targets = [each.target for each in self._by_name.get(name, ())]
        if targets:
            raise TargetError(f"{name} could mean {join(targets)}")
        hint = did_you_mean(name, self.names()) or "; :list shows the tools, and :help the commands"
        raise TargetError(f"there is no tool {name!r}{hint}")

    def if_built(self, tool: Tool) -> Built | None:
        """Return what came of building a tool, if that has been done."""
        return self._built.get(tool.target)

    def built(self, tool: Tool) -> Built:
        """Return what comes of building a tool."""
        if tool.target not in self._built:
            self._built[tool.target] = self.scope.build_one(tool)
        return self._built[tool.target]

    def function(self, tool: Tool) -> HostedFunction:
        """Return a function that may be called."""
        self.check()
        return self.built(tool).unwrap()

    def check(self) -> None:
        """Raise if a setting such as `--bind` matches no parameter, which an edit can cause."""
        if not self._is_checked:
            self.scope.check_overrides(map(self.built, self.tools.values()))
            self._is_checked = True

    def apply(self, settings: Settings) -> bool:
        """Apply new settings. Return `False` if the instances and services must be made again."""
        scope = self.scope.with_settings(settings)
        if scope is None:
            return False
        self.scope, self._built = scope, {}
        return True

    @property
    def is_abandoned(self) -> bool:
        """Whether a call that never ended still holds its thread."""
        return self._worker is not self._console.worker

    def close(self) -> None:
        """Restore the environment, and close the instances unless an abandoned call holds them."""
        if self.is_abandoned:
            self.scope.restore()
        else:
            self._worker.run(self.scope.aclose())


def _is_same(one: Tool, other: Tool) -> bool:
    return one.subject == other.subject and one.owner is other.owner


class Project:
    """Keeps the loaded tools up to date with the files on disk, and reports each reload."""

    def __init__(self, console: CommandConsole, targets: list[str]) -> None:
        self.flags: Mapping[str, Any] = console.flags
        self._console = console
        self._targets = targets or [ALL]
        self._recorder = user_code.SourceRecorder()
        self._recorder.install()
        self.workspace = self._open(self.flags)

    def _open(self, flags: Mapping[str, Any]) -> Workspace:
        os.chdir(self._console.folder)
        settings = Settings.load(**flags)
        for folder in folders_up_from(self._console.folder):  # A nearer one may yet be written.
            for file in (str(folder / name) for name in FILE_NAMES):
                self._recorder.sources.setdefault(file, SourceFile(read(file)))
        return Workspace(self._console, settings, self._targets)

    def function(self, name: str) -> HostedFunction:
        """Return the function that a name means. A whole target need not have been loaded."""
        self.refresh(name)
        if not self.workspace.known_as(name) and ("." in name or ":" in name):
            self.workspace.host.one_tool(name, self.workspace.scope)
            name = self.load(name)[0].target
        return self.workspace.function(self.workspace.find(name))

    def load(self, target: str) -> list[Tool]:
        """Add a target's tools, now and at each reload."""
        self.refresh()
        with self._console.in_start_folder():
            tools = self.workspace.load(target)
        if target not in self._targets:
            self._targets.append(target)
        return tools

    def configure(self, flags: Mapping[str, Any]) -> None:
        """Apply new flags. If they are invalid, raise and keep the old ones."""
        self.refresh()
        trial = self._open(flags)
        try:
            trial.check()
        except BaseException:
            trial.scope.restore()
            raise
        if trial.settings.env != self.workspace.settings.env:
            trial.scope.restore()
            self.reload("your modules, since `env` has changed", flags=flags)
        elif self.workspace.apply(trial.settings):
            trial.scope.restore()
        else:
            self._replace(trial, f"{_RESET}, since it depended on what has changed")
        self.flags = flags

    def refresh(self, wanted: str = "") -> None:
        """Bring edits into effect, or raise what is wrong with them."""
        if self.workspace.is_abandoned:
            self.reload("after a call was abandoned")
            return
        self.workspace.follow_servers()
        files = self._recorder.changed()
        if files:
            names = join([self._short(file) for file in files], "and", most=3)
            if _swap_bodies(files, self._recorder.sources, self.workspace.tools.values()):
                self._console.terminal.note(f"reloaded {names}; state was kept\n  {_NO_CHANGES}")
            else:
                self.reload(names, wanted)

    def _short(self, file: str) -> str:
        path, folder = Path(file), self._console.folder
        return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path)

    def reload(self, cause: str, wanted: str = "", flags: Mapping[str, Any] | None = None) -> None:
        """Import all the user's modules anew. If that fails, all stays as it was."""
        is_abandoned = self.workspace.is_abandoned
        before = {} if is_abandoned else _terms(self.workspace)
        sources, modules = dict(self._recorder.sources), user_code.forget_users_modules()
        self._recorder.sources.clear()
        old_environment = self.workspace.scope.environment
        old_environment.restore()  # The modules must not see a variable that is no longer set.
        try:
            stale = [] if self._console.resources.restart() else [_NOT_RESTARTED]
            new = self._open(self.flags if flags is None else flags)
            broken = [e for t, e in new.failures.items() if t not in self.workspace.failures]
            if broken and not is_abandoned and not new.known_as(wanted):
                new.scope.restore()
                raise broken[0]
            details = [] if is_abandoned else _schema_changes(before, new)
        except BaseException:
            user_code.reinstate(modules)
            self._recorder.sources.clear()
            self._recorder.sources.update(sources)
            raise
        finally:
            old_environment.apply()  # The old state goes on, or is closed, under its own variables.
        lines = [f"reloaded {cause}; {_RESET}", *stale, *details, *broken]
        self._replace(new, "\n  ".join(map(str, lines)))

    def _replace(self, new: Workspace, message: str) -> None:
        old, self.workspace = self.workspace, new
        self._console.terminal.note(message)
        try:
            old.close()
        except Exception as error:  # The old code's clean-up is no reason not to run the new.
            self._console.warn(f"closing the old state failed: {self._console.failure_of(error)}")


def _schema_changes(before: dict[str, Terms], workspace: Workspace) -> list[str]:
    changes = [str(change) for change in changes_between(before, _terms(workspace))]
    if len(changes) > _MOST_CHANGES_SHOWN:
        changes[_MOST_CHANGES_SHOWN:] = [f"and {len(changes) - _MOST_CHANGES_SHOWN} more"]
    return changes or [_NO_CHANGES]


def _terms(workspace: Workspace) -> dict[str, Terms]:
    terms = {}
    for target, tool in workspace.tools.items():
        with contextlib.suppress(AifnError):  # A call of that tool will say what is wrong.
            terms[target] = terms_of(workspace.built(tool).unwrap())
    return terms


def _swap_bodies(files: list[str], sources: dict[str, SourceFile], tools: Iterable[Tool]) -> bool:
    """Put edited tools in place without running their modules again. Return whether it could.

    That is sound only where nothing but the bodies of tools has changed. A function that other code
    calls may have run during the import, or in a constructor, and left results of its old code.
    """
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
