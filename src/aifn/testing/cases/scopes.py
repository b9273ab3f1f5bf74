"""What a case runs in: its scope, its environment, and what plugins put around it."""

import contextlib
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from aifn.common.errors import AifnError, LoadError, NotListedError
from aifn.common.scoped import Environment, Variables
from aifn.common.secrets import Secrets
from aifn.common.wording import did_you_mean
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.functions.base import AIFunction
from aifn.host.collecting import Tool
from aifn.host.hookspecs import CaseContext
from aifn.host.host import Host
from aifn.host.hosted import HostedFunction
from aifn.host.overrides import FixtureValue
from aifn.host.plugins import Plugins, call_hook
from aifn.host.scope import Built, Scope
from aifn.host.settings import Settings
from aifn.testing.cases import keys
from aifn.testing.cases.expectations import expects_http_error
from aifn.testing.cases.model import LISTS, TABLES, Case, messages_of
from aifn.testing.environment_reads import EnvironmentReads, Reader
from aifn.testing.matching.values import ANYTHING, Values, variables_in
from aifn.testing.projects import ProjectImports, ProjectPaths
from aifn.testing.yaml import edit
from aifn.testing.yaml.parse import MistakeError, Node, text_of, texts_of

if TYPE_CHECKING:
    from aifn.testing.cases.leftovers import Leftovers
    from aifn.testing.pytest_plugin import PytestProcess

_OF_SCOPE = (
    *("bind", "provide", "patch", "context", "option", "limit", "message"),
    *("binder", "arg-marshaller", "result-marshaller"),
)
"""The settings in which cases may differ and still share a host."""


class StaleProcessError(Failure):
    """Code in this process has kept another variable or fake than the case needs."""

    variables: Variables = MappingProxyType({})
    """The environment with which a new process would have to start."""


@dataclasses.dataclass
class ProcessEnvironment:
    """What is known of the environment variables of the process in which cases run."""

    reads: EnvironmentReads = dataclasses.field(default_factory=EnvironmentReads)
    pytest: "PytestProcess | None" = None
    can_restart: bool = False
    _given: set[tuple[str, str | None]] = dataclasses.field(default_factory=set)
    _patched: dict[str, Any] | None = None
    _leftovers: "Leftovers | None" = None

    def refuse_other_patches(self, patched: dict[str, Any]) -> None:
        """Ask for a new process if earlier cases may have built things under other patches.

        Not under pytest, where `conftest.py` would import the same modules first in any process.
        """
        if self.can_restart and not self.pytest and self._patched not in (None, patched):
            raise StaleProcessError("configuration", "the case has other patches")
        self._patched = patched

    def refuse_leftovers(self, tool: Tool, scope: Scope) -> None:
        """Raise if a tool would use what was built without these patches, or with others."""
        if not (scope.patches or self._leftovers):
            return
        from aifn.testing.cases.leftovers import Leftovers  # Few runs have patches.

        self._leftovers = self._leftovers or Leftovers()
        patches = scope.patches.patches if scope.patches else []
        fault = self._leftovers.find(tool, patches, has_fixtures=bool(self.pytest))
        if fault:
            raise StaleProcessError(
                "configuration",
                f"{fault}, and {tool.target} would use it whatever this case patches; "
                "patch that name too, or build it in each call",
            )

    def refuse_if_too_late(self, changed: Variables, case: Case) -> None:
        """Raise if code has kept a value from before this case, or from an earlier case's `env`."""
        self._given.update(changed.items())
        for name in {name for name, _ in self._given}:
            for reader, value in self.reads.of(name):
                is_stale = value != os.environ.get(name)
                is_ours = name in changed or (name, value) in self._given
                if is_stale and is_ours and (self.can_restart or self._would_use(case, reader)):
                    error = StaleProcessError(
                        "configuration",
                        f"{reader.module} read {name} {reader.when}, so it would not see the value "
                        "that this case needs; run the case with `aifn test` and without -n, which "
                        "gives it a new process, read the variable in each call, or have a "
                        "fixture reset what was kept",
                    )
                    error.variables = changed
                    raise error

    def _would_use(self, case: Case, reader: Reader) -> bool:
        """Return whether a case's tools may use a value that a reader is certain to have kept."""
        packages = {step.tool.replace(":", ".").partition(".")[0] for step in case.all_steps}
        is_the_tools = reader.is_the_users or reader.module.partition(".")[0] in packages
        return is_the_tools and self.reads.is_kept_by(reader)


class CaseScope(Mapping[str, HostedFunction]):
    """A case's scope, and its functions by their targets.

    They are imported and built when one is first asked for, so that a plugin can guard the import.
    """

    def __init__(
        self, scope: Scope, project: ProjectPaths, build: Callable[[], dict[str, Built]]
    ) -> None:
        self.scope = scope
        self.project = project
        self._build = build

    @functools.cached_property
    def built(self) -> dict[str, Built]:
        """What came of building each."""
        return self._build()

    def current(self, target: str) -> HostedFunction:
        """Start a tool's server if it has one, and give the tool as that now describes it."""
        built = self.built.get(target)
        if built and built.unwrap().is_remote:
            built.unwrap().start_server()
        if built is None or getattr(built.tool.subject, "is_replaced", False):
            with contextlib.chdir(self.project.root):
                built = self.built[target] = _build(self.scope, self.project, target)
        return built.unwrap()

    def __getitem__(self, target: str) -> HostedFunction:
        return self.built[target].unwrap()

    def __iter__(self) -> Iterator[str]:
        return iter(self.built)

    def __len__(self) -> int:
        return len(self.built)


@dataclasses.dataclass
class _Shared:
    """What the cases with the same plugins and profile have in common."""

    settings: Settings
    host: Host | None = None
    checked: set[object] = dataclasses.field(default_factory=set)
    plain: "tuple[Scope, dict[str, Built]] | None" = None
    """The last scope of a case with no settings of its own, and the tools that it has built."""


class CaseScopes:
    """Opens the scopes of the cases that run in one process."""

    def __init__(
        self, console: CommandConsole, cases: list[Case], environment: ProcessEnvironment
    ) -> None:
        """`cases` are all that were read: a configured override must match a tool of one."""
        self._console = console
        self._cases = cases
        self._environment = environment
        self._imports = ProjectImports()
        self._projects: dict[Path, ProjectPaths] = {}
        self._shared: dict[object, _Shared] = {}

    def enter_project_of(self, file: Path) -> ProjectPaths:
        """Make a case file's project the one whose modules are imported."""
        project = self._project_of(file)
        self._imports.switch_to(project.root)
        return project

    def _project_of(self, file: Path) -> ProjectPaths:
        if file not in self._projects:
            self._projects[file] = ProjectPaths.of(file, self._console.folder)
        return self._projects[file]

    def open(self, case: Case, values: Values, undo: contextlib.ExitStack) -> CaseScope:
        """Set a case's environment, and open its scope. The current folder must be its root."""
        project = self._project_of(case.file)
        own = _settings_of(case, values, project)
        self._environment.refuse_other_patches(own.get("patch", {}))
        given = _with_flags(own, _sparing_tmp(self._console.flags, case, own), project)
        shared = self._shared_by(project, {k: v for k, v in given.items() if k not in _OF_SCOPE})
        settings = shared.settings.overlaid({k: v for k, v in given.items() if k in _OF_SCOPE})
        self._set_environment(case, values, settings, undo)
        if shared.host is None:
            bare = dataclasses.replace(shared.settings, env={}, overrides=[])  # The scope has them.
            shared.host = self._console.new_host(bare)
        # Without pytest, nothing runs between two cases that could change how a tool is built.
        is_plain = not (own or case.changes_environment or self._environment.pytest)
        if is_plain and shared.plain and shared.plain[0].is_stateless:
            scope, built = shared.plain
            self._console.secrets.follow(settings.secret_names)
        else:
            self._console.prepare_for(settings)
            # The environment is not left to the scope, since plugins need it until they let go.
            scope, built = Scope(shared.host, settings, Environment({})), {}
            shared.plain = (scope, built) if is_plain else shared.plain
        undo.callback(scope.undo_patches)
        fakes = [*own.get("bind", ()), *own.get("provide", ())]
        build = functools.partial(self._build_tools, case, values, scope, built, fakes, shared)
        return CaseScope(scope, project, build)

    def _shared_by(self, project: ProjectPaths, given: dict[str, Any]) -> _Shared:
        key = project, repr(given)
        if key not in self._shared:
            self._shared[key] = _Shared(project.settings(given))
        return self._shared[key]

    def _set_environment(
        self, case: Case, values: Values, settings: Settings, undo: contextlib.ExitStack
    ) -> None:
        pytest = self._environment.pytest
        configured = pytest.configured(settings.env) if pytest else settings.env
        environment = Environment(configured, _env_of(case, values))
        variables = environment.variables.items()
        changed = {k: v for k, v in variables if k in environment.own or v != os.environ.get(k)}
        undo.enter_context(environment)
        self._environment.refuse_if_too_late(changed, case)

    def _build_tools(
        self,
        case: Case,
        values: Values,
        scope: Scope,
        known: dict[str, Built],
        own_fakes: list[str],
        shared: _Shared,
    ) -> dict[str, Built]:
        """A case's own fakes must match its own tools, and the others any tool of the command."""
        project, built = self._project_of(case.file), {}
        targets = dict.fromkeys(step.tool for step in case.all_steps)
        overrides = (*scope.settings.overrides, *scope.settings.binders)
        may_import = overrides not in shared.checked or not targets.keys() <= known.keys()
        with contextlib.chdir(project.root) if may_import else contextlib.nullcontext():
            scope.apply_patches(after_fixtures=bool(self._environment.pytest))
            for target in targets:
                try:
                    known[target] = known.get(target) or _build(scope, project, target)
                    built[target] = known[target]
                except LoadError as error:
                    built[target] = _stand_in(scope, target, error, case, values)
                except NotListedError:  # An earlier step may make it appear.
                    if not built:
                        raise
            for each in built.values():
                if not isinstance(each.outcome, AifnError):
                    self._environment.refuse_leftovers(each.tool, scope)
            if own_fakes:
                scope.check_overrides(built.values(), only=own_fakes)
            if overrides not in shared.checked:
                others = self._all_tools(scope, project)
                scope.check_overrides(itertools.chain(built.values(), others))
                shared.checked.add(overrides)
        return built

    def _all_tools(self, scope: Scope, project: ProjectPaths) -> Iterator[Built]:
        cases = (c for c in self._cases if self._project_of(c.file).root == project.root)
        for target in dict.fromkeys(step.tool for case in cases for step in case.steps):
            with contextlib.suppress(AifnError):  # Its own case will say so.
                yield _build(scope, project, target)


def _build(scope: Scope, project: ProjectPaths, target: str) -> Built:
    return scope.build_one(scope.host.one_tool(project.found(target), scope))


def _stand_in(scope: Scope, target: str, error: LoadError, case: Case, values: Values) -> Built:
    """Stand in for a tool of a server that lets nobody list them, if the case expects just that."""
    from aifn.remote.mcp import ShutOutError

    cause: BaseException | None = error
    while isinstance(cause, LoadError):
        cause = cause.__cause__
    steps = [step for step in case.all_steps if step.tool == target]
    if not isinstance(cause, ShutOutError) or not all(expects_http_error(s, values) for s in steps):
        raise error
    target = target.removeprefix("@")
    prefixes = [f"{each.name}." for each in scope.host.targets.namespaces()]
    name = min(map(target.removeprefix, prefixes), key=len)
    if name == target:  # It names the server, and none of its tools.
        raise error
    function = cause.stand_in(name, is_approved=all(step.approve for step in steps))
    return scope.build_one(Tool(name, function, target))


def _settings_of(case: Case, values: Values, project: ProjectPaths) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, node in case.settings.items():
        if key in TABLES:
            entries = (node.members or {}).items()
            settings[key] = {name: _entry(key, each, values, project) for name, each in entries}
        elif key == "message":
            settings[key] = messages_of(node)
        elif key in LISTS:
            settings[key] = [project.found(text) for text in texts_of(node, key)]
        else:
            settings[key] = text_of(node, key)
    return {**settings.pop("config", {}), **settings}


def _entry(table: str, node: Node, values: Values, project: ProjectPaths) -> object:
    """Read the value of one name in a table such as `bind`."""
    match table:
        case _ if node.marker == "fixture":
            value = values.fixture(node)
            return value if table == "context" else FixtureValue(value)
        case "bind":
            return values.bound(node)
        case "provide" | "patch":
            return project.found(values.setting(node))
        case "context":
            return values.setting(node)
        case "option":
            return values.of(node, ANYTHING)
        case "limit":
            return text_of(node, "limit")
    if node.members is None:
        raise MistakeError(node.line, "`config` must hold a mapping for each plugin")
    return {flag: values.setting(value) for flag, value in node.members.items()}


def _env_of(case: Case, values: Values) -> dict[str, str | None]:
    members = case.members["env"].members if "env" in case.members else None
    is_null = ("null", "~")
    return {
        name: None if node.text in is_null and not node.tag else values.setting(node)
        for name, node in (members or {}).items()
    }


def _sparing_tmp(flags: Mapping[str, Any], case: Case, own: dict[str, Any]) -> dict[str, Any]:
    """Leave out a flag that a case has moved into `tmp`, such as the command of a server.

    In its place, the flag would let the case's steps change the real data.
    """
    spared = dict(flags)
    plugins = case.members["config"].members if "config" in case.members else None
    for plugin, table in (plugins or {}).items():
        for name, node in (table.members or {}).items():
            if name not in flags.get(plugin, ()) or "tmp" not in variables_in([node]):
                continue
            words = re.findall(r"\w+", str(flags[plugin][name]))
            if not all(word in own[plugin][name] for word in words):
                raise MistakeError(
                    node.line,
                    f"--{plugin} {name}= would replace a setting that keeps this case's files in "
                    "`tmp`; leave the flag out, or change the case",
                )
            spared[plugin] = {k: v for k, v in spared[plugin].items() if k != name}
    return spared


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


@dataclasses.dataclass(eq=False, repr=False)
class RunningCase(CaseContext):
    """The `CaseContext` that plugins are given."""

    _case: Case
    functions: Mapping[str, AIFunction]
    keys: dict[str, str]
    _secrets: Secrets
    records: bool
    recording: str | None

    def __post_init__(self) -> None:
        self.file, self.name = self._case.file, self._case.name
        self.callbacks: list[Callable[[], object]] = []

    @property
    def fingerprint(self) -> str:
        return self._case.fingerprint

    @property
    def others(self) -> Collection[str]:
        by_name = self._case.file_cases
        return by_name.keys() if by_name[self.name][1:] else by_name.keys() - {self.name}

    @property
    def occurrence(self) -> int:
        earlier = itertools.takewhile(
            lambda c: c is not self._case, self._case.file_cases[self.name]
        )
        return sum(each.fingerprint == self.fingerprint for each in earlier)

    def on_pass(self, callback: Callable[[], object]) -> None:
        self.callbacks.append(callback)

    def passed(self) -> None:
        """Call the callbacks of `on_pass`."""
        for callback in self.callbacks:
            with edit.lock():
                callback()

    def masked(self, value: Any, name: str = "") -> Any:
        return self._secrets.masked(value, name)

    def replace_secrets(self, value: Any, name: str, replace: Callable[[str, str], Any]) -> Any:
        return self._secrets.replaced(value, name, replace)

    def learn(self, value: Any, name: str = "") -> None:
        self._secrets.replaced(value, name, self._secrets.add)
        self._secrets.learn(value, name)


def enter_plugins(stack: contextlib.ExitStack, plugins: Plugins, case: CaseContext) -> None:
    """Enter each plugin's context manager, and refuse a key that none has honoured."""
    for plugin, hook in plugins.implementers("aifn_case_context"):
        if manager := call_hook(hook, case=case, config=plugin.config):
            stack.enter_context(manager)
    for key in case.keys:
        hint = did_you_mean(key, [*keys.OF_CASE, *keys.declared_by(plugins).keys() - {key}])
        fault = f"{key!r} is not a key of a case, and no plugin handles it"
        raise Failure("configuration", fault + (plugins.note_on_failures() or hint))
