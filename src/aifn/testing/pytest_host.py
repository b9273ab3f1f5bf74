"""The host that the `aifn_host` fixture gives to a test."""

import contextlib
import copy
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pytest

from aifn.common.scoped import Environment
from aifn.console.terminal import as_text
from aifn.functions.base import AIFunction, DelegatingAIFunction
from aifn.functions.inputs import CancellationToken
from aifn.functions.threads import CallingThread, LoopThread, refuse_running_loop
from aifn.host.collecting import Tool
from aifn.host.host import Host
from aifn.host.plugins import Plugin, Plugins, SharedResources, installed_plugins
from aifn.host.settings import Settings
from aifn.testing.projects import ProjectPaths
from aifn.testing.pytest_plugin import process_of

_CACHE = pytest.StashKey["_RunCache"]()


@dataclass
class _RunCache:
    """What the tests of a run share, since working it out takes longer than most tests do."""

    installed: dict[tuple[str, ...], list[Plugin]] = field(default_factory=dict)
    """By `sys.path`."""
    started: dict[str, Plugins] = field(default_factory=dict)
    """By all that decides which start, and how."""
    projects: dict[tuple[Path, Path], tuple[ProjectPaths, Settings]] = field(default_factory=dict)
    """By a test's file and the current folder."""
    files_checked: dict[Path, set[object]] = field(default_factory=dict)
    """The files whose fakes are known to be in force, by the folder of the settings."""

    def project_of(self, file: Path, given: Mapping[str, Any]) -> tuple[ProjectPaths, Settings]:
        """Find a test's project, and its settings with those `given` by marks."""
        key = file, Path.cwd()
        if key in self.projects and not given:
            return self.projects[key]
        project = ProjectPaths.of(*key)
        with contextlib.chdir(project.root):
            found = project, project.settings(given)
        return found if given else self.projects.setdefault(key, found)


class _HostInTest(Host):
    """Runs tools and in-process servers on the test's own thread and event loop."""

    _in_test = True

    def __init__(self, settings: Settings, cache: _RunCache) -> None:
        self._run_cache = cache
        self._thread = CallingThread()
        super().__init__(settings, worker=LoopThread(), resources=SharedResources())
        self._files_checked = cache.files_checked.setdefault(settings.home, set())

    def _installed_plugins(self) -> list[Plugin]:
        known, path = self._run_cache.installed, tuple(sys.path)
        if path not in known:
            known[path] = installed_plugins()
        return known[path]

    def _start_plugins(self, installed: list[Plugin], warn: Callable[[str], object]) -> Plugins:
        known, own = self._run_cache.started, self.settings
        key = repr([sys.path, own.disabled, own.plugin_tables, own.mcp_configs])
        if key in known and not own.plugins:
            return known[key].copy()
        plugins = super()._start_plugins([*map(copy.copy, installed)], warn)
        holders = [plugin.holder for plugin in plugins.all if plugin.holder is not None]
        if not own.plugins and all(map(inspect.ismodule, holders)):  # An instance may have state.
            known[key] = plugins.copy()
        return plugins

    def _build(self, find: Callable[[], list[Tool]]) -> list[AIFunction]:
        built = super()._build(find)
        return [_OnOneLoop(f, self._thread) if f.is_mcp and not f.is_remote else f for f in built]

    def close(self) -> None:
        """Close the servers, while the fakes are in place and no loop runs, and then the scope."""
        with self._thread:
            try:
                self.resources.close()
            finally:
                if self.own_scope.has_objects:
                    self._thread.run(self.aclose())
                else:
                    self.own_scope.close()


class _OnOneLoop(DelegatingAIFunction):
    """Gives the calls of a sync test one event loop, on which a server's lifespan can last."""

    def __init__(self, inner: AIFunction, thread: CallingThread) -> None:
        super().__init__(inner)
        self._thread = thread

    def invoke_sync(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        refuse_running_loop()
        return self._thread.run(self.invoke(arguments, cancellation=cancellation))


@dataclass(eq=False)
class _AfterFixtures:
    """Undoes a host's patches again, since a test's own patch over one puts the fake back."""

    config: pytest.Config
    host: Host

    def pytest_runtest_logfinish(self) -> None:
        self.host.own_scope.undo_patches()
        self.config.pluginmanager.unregister(self)


def host_for_test(
    request: pytest.FixtureRequest, given: dict[str, Any], monkeypatch: pytest.MonkeyPatch
) -> Iterator[Host]:
    """Yield a host for the project of a test's file, and close it afterwards."""
    cache = request.config.stash.setdefault(_CACHE, _RunCache())
    project, settings = cache.project_of(request.path, given)
    with contextlib.chdir(project.root):
        variables = process_of(request.config).configured(settings.env)
        variables |= {name: settings.env[name] for name in given.get("env", ())}
        # Through `monkeypatch`, so that the test's own changes and these are undone in order.
        for name, value in variables.items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, value)
        host = _HostInTest(replace(settings, env={}), cache)
        host.own_scope.apply_patches(after_fixtures=True)
    if host.own_scope.patches:
        request.config.pluginmanager.register(_AfterFixtures(request.config, host))
    with Environment(variables):  # So that they reach a server that inherits only a few.
        yield host
        host.close()
    logged = host.resources.transcript.summary(host.secrets).get("stderr")
    if logged:  # pytest shows it if the test has failed.
        print(as_text(logged), file=sys.stderr)
