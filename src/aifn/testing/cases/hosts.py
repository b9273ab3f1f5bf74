"""The hosts on which cases run. Cases with the same settings share one, but not its state."""

import contextlib
import dataclasses
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from aifn.console.console import Console
from aifn.functions.environment import environment
from aifn.functions.errors import AifnError
from aifn.host.collecting import Tool
from aifn.host.host import Host, unwrap
from aifn.host.hosted import HostedFunction
from aifn.host.overrides import FixtureValue
from aifn.host.user_code import forget_users_modules
from aifn.testing.cases.model import LISTS, TABLES, Case, messages_of, text_of, texts_of
from aifn.testing.cases.values import ANYTHING, Values
from aifn.testing.cases.yaml.parse import MistakeError, Node
from aifn.testing.imports import ProjectImports
from aifn.testing.paths import ProjectPaths

_MOST_HOSTS = 64


class CaseHost:
    """A host, with the tools that cases have named on it."""

    def __init__(self, host: Host, project: ProjectPaths, env: dict[str, str]) -> None:
        self.host = host
        self.env = env
        """The environment variables that the project sets."""
        self.project = project
        self.checked: set[frozenset[str]] = set()
        self._tools: dict[str, Tool] = {}
        self._functions: dict[str, HostedFunction] = {}
        self.built_under: object = None
        """The circumstances in which its functions were built."""

    def in_root(self) -> contextlib.AbstractContextManager[None]:
        """Go to the project's root, from which targets and settings name their files."""
        return contextlib.chdir(self.project.root)

    def forget_tools(self) -> None:
        """Find and build each tool again when it is next needed."""
        self._tools.clear()
        self._functions.clear()
        self.host.forget_provided()

    def tool(self, target: str) -> Tool:
        """Find the one tool that a case names."""
        if target not in self._tools:
            self._tools[target] = self.host.one_tool(self.project.found(target))
        return self._tools[target]

    def function(self, target: str) -> HostedFunction:
        """Build it."""
        if target not in self._functions:
            self._functions[target] = unwrap(self.host.build_one(self.tool(target)))
        return self._functions[target]


class CaseHosts:
    """Caches the hosts that were used last, since building a function costs more than a call."""

    def __init__(self, console: Console, cases: list[Case]) -> None:
        self._console = console
        self._cases = cases
        self._worker = console.tool_thread.worker
        self._imports = ProjectImports()
        self._projects: dict[Path, ProjectPaths] = {}
        self._hosts: dict[object, CaseHost] = {}
        self._fixture_values: dict[str, object] = {}
        self._changes = 0

    def note_change(self) -> None:
        """Say that other code has run, such as a fixture, which may have patched anything."""
        self._changes += 1

    @contextlib.contextmanager
    def for_case(self, case: Case, values: Values) -> Iterator[CaseHost]:
        """Give a host with new state, in the root of the case's project, and close it after."""
        if (worker := self._console.tool_thread.worker) is not self._worker:
            self._worker, self._hosts = worker, {}  # A call was abandoned, with its thread.
            forget_users_modules()
            self._imports.forget()
        project = self.enter_project_of(case.file)
        # A fixture that has moved to a scratch folder means the tool to write there.
        here = Path.cwd()
        with contextlib.ExitStack() as undo:
            undo.enter_context(contextlib.chdir(project.root))
            self._fixture_values.clear()
            own = _settings_of(case, values, project, self._fixture_values)
            settings = _with_flags(own, self._console.flags, project)
            case_host = self._case_host(project, settings, _env_of(case, values), undo)
            self._check(case_host, case, own)
            if here != self._console.folder:
                os.chdir(here)
            undo.callback(self.close, case_host)
            yield case_host

    def enter_project_of(self, file: Path) -> ProjectPaths:
        """Make a case file's project the one whose modules are imported."""
        project = self._project_of(file)
        self._imports.switch_to(project.root)
        return project

    def close(self, case_host: CaseHost) -> None:
        """Close a host's instances and services, unless a call that hung still has them."""
        host = case_host.host
        if host.is_open and self._worker is self._console.tool_thread.worker is host.worker:
            self._console.run(host.__aexit__(*sys.exc_info()))

    def _project_of(self, file: Path) -> ProjectPaths:
        if file not in self._projects:
            self._projects[file] = ProjectPaths.of(file, self._console.folder)
        return self._projects[file]

    def _case_host(
        self,
        project: ProjectPaths,
        settings: dict[str, Any],
        env: dict[str, str | None],
        undo: contextlib.ExitStack,
    ) -> CaseHost:
        """Find or make the host, with the case's environment in place before any import."""
        context = settings.get("context", {})
        key = project, repr(settings | {"context": sorted(context)})
        if case_host := self._hosts.pop(key, None):
            undo.enter_context(environment(case_host.env, env))
        else:
            loaded = project.settings(settings)
            undo.enter_context(environment(loaded.env, env))
            host = self._console.new_host(dataclasses.replace(loaded, env={}))
            case_host = CaseHost(host, project, loaded.env)
        self._hosts[key] = case_host
        if len(self._hosts) > _MOST_HOSTS:
            del self._hosts[next(iter(self._hosts))]
        case_host.host.start_afresh(context)
        if case_host.built_under != (circumstances := (self._changes, env)):
            case_host.built_under = circumstances  # Building reads annotations, fakes and `env`.
            case_host.forget_tools()
        return case_host

    def _check(self, case_host: CaseHost, case: Case, own: dict[str, Any]) -> None:
        """A case's own fakes must match its own tools, and the others any tool of the command."""
        targets = frozenset(step.tool for step in case.all_steps)
        keys = [*own.get("bind", ()), *own.get("provide", ())]
        if (mark := targets | {f"={key}" for key in keys}) in case_host.checked:
            return
        tools = [case_host.tool(step.tool) for step in case.all_steps]
        case_host.host.check_overrides(tools, only=keys)
        if not case_host.checked:
            case_host.host.check_overrides(itertools.chain(tools, self._all_tools(case_host)))
        case_host.checked.add(mark)

    def _all_tools(self, case_host: CaseHost) -> Iterator[Tool]:
        cases = (c for c in self._cases if self._project_of(c.file).root == case_host.project.root)
        for target in dict.fromkeys(step.tool for case in cases for step in case.steps):
            with contextlib.suppress(AifnError):  # Its own case will say so.
                yield case_host.tool(target)


def _settings_of(
    case: Case, values: Values, project: ProjectPaths, fixtures: dict[str, object]
) -> dict[str, Any]:
    """Read a case's settings, and put the values of the fixtures that they name in `fixtures`."""

    def fixture(setting: str, node: Node) -> object:
        value = fixtures[str(node.text)] = values.fixture(node)
        return value if setting == "context" else FixtureValue(str(node.text), fixtures)

    readers: dict[str, Callable[[Node], object]] = {
        "bind": values.bound,
        "provide": lambda node: project.found(values.setting(node)),
        "context": values.setting,
        "option": lambda node: values.of(node, ANYTHING),
        "config": lambda node: {k: values.setting(v) for k, v in _table(node).items()},
        "limit": lambda node: text_of(node, "limit"),
    }
    settings: dict[str, Any] = {}
    for key, node in case.settings.items():
        if key in TABLES:
            settings[key] = {
                name: fixture(key, v) if v.marker == "fixture" else readers[key](v)
                for name, v in (node.members or {}).items()
            }
        elif key == "message":
            settings[key] = messages_of(node)
        elif key in LISTS:
            settings[key] = [project.found(text) for text in texts_of(node, key)]
        else:
            settings[key] = text_of(node, key)
    return {**settings.pop("config", {}), **settings}


def _env_of(case: Case, values: Values) -> dict[str, str | None]:
    members = case.members["env"].members if "env" in case.members else None
    is_null = ("null", "~")
    return {
        name: None if node.text in is_null and not node.tag else values.setting(node)
        for name, node in (members or {}).items()
    }


def _table(node: Node) -> dict[str, Node]:
    if node.members is None:
        raise MistakeError(node.line, "`config` must hold a mapping for each plugin")
    return node.members


def _with_flags(
    own: dict[str, Any], flags: Mapping[str, Any], project: ProjectPaths
) -> dict[str, Any]:
    """Lay the command's flags over a case's settings."""
    flagged = {*flags.get("bind", ()), *flags.get("provide", ())}
    merged = own | {
        key: {name: value for name, value in own[key].items() if name not in flagged}
        for key in ("bind", "provide")
        if key in own
    }
    for written, value in project.portable_flags(flags).items():
        key = written if isinstance(value, dict) else written.replace("_", "-")
        if isinstance(value, dict):
            merged[key] = merged.get(key, {}) | value
        else:
            merged[key] = [*value, *merged.get(key, ())] if key in LISTS else value
    return merged
