"""The pytest plugin. Every project loads it, so it imports nothing until that is needed."""

from __future__ import annotations

import argparse
import contextlib
import glob
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Generator, Iterator

    from aifn import Host
    from aifn.testing.pytest_support.environment import ProjectEnvironment
    from aifn.testing.pytest_support.session import CaseSession

_MAY_SET_ENV = re.compile(rb"(?s)tool\.aifn.*\benv\b")
_SUFFIXES = (".aifn.yaml", ".aifn.yml")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("aifn", "aifn's case files")
    group.addoption("--aifn-channel", help=argparse.SUPPRESS)  # Given by `aifn test`.
    group.addoption(
        "--aifn-update", action="store_true", help="Replace expected results with actual ones."
    )
    group.addoption(
        "--aifn-record", action="store_true", help="Make real HTTP requests, and record them."
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Set the project's `env` before a `conftest.py` can import code that reads it."""
    options, here = early_config.known_args_namespace, early_config.invocation_params.dir
    named = [here / each.partition("::")[0] for each in options.file_or_dir]
    patterns = [] if named else early_config.getini("testpaths")
    named += (Path(p) for each in patterns for p in glob.glob(str(early_config.rootpath / each)))  # noqa: PTH207
    # A word may also be the value of an option that a `conftest.py` has yet to declare.
    paths = [path for path in named if os.path.exists(path)]  # noqa: PTH110 - It may be any text.
    switch = _EnvironmentSwitch(options.aifn_channel)
    folders = [path if path.is_dir() else path.parent for path in paths]
    # `aifn test` names only case files, so there the current folder does not matter.
    switch.start(folders[0] if options.aifn_channel and folders else here, folders)
    early_config.pluginmanager.register(switch)


class _EnvironmentSwitch:
    """Has each file collected, and each test run, under the `env` of its own project."""

    def __init__(self, channel: str | None) -> None:
        self._channel = channel
        self._environment: ProjectEnvironment | None = None
        self._checked: set[Path] = set()
        self._starting = contextlib.ExitStack()

    def start(self, here: Path, folders: list[Path]) -> None:
        if environment := self._environment_for([here, *folders]):
            self._starting.enter_context(environment.starting_in(here, folders))

    def pytest_configure(self) -> None:
        self._starting.close()

    def enter(self, folder: Path) -> None:
        if environment := self._environment_for([folder]):
            environment.switch_to(folder)

    def _environment_for(self, folders: list[Path]) -> ProjectEnvironment | None:
        if self._environment is None and any(map(self._may_set_env, folders)):
            from aifn.testing.pytest_support.environment import ProjectEnvironment

            self._environment = ProjectEnvironment(self._channel)
        return self._environment

    def _may_set_env(self, folder: Path) -> bool:
        new = {folder, *folder.parents} - self._checked
        self._checked |= new
        files = (each / "pyproject.toml" for each in new)
        return any(file.is_file() and _MAY_SET_ENV.search(file.read_bytes()) for file in files)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self.enter(collector.path.parent)
        elif isinstance(collector, pytest.Directory):
            self.enter(collector.path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.enter(item.path.parent)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "aifn(**settings): the settings of the aifn_host fixture")
    config.pluginmanager.register(_CaseFinder(config))


class _CaseFinder:
    """Collects case files, and starts a `CaseSession` when the first case runs."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._session: CaseSession | None = None
        self._only_cases_in: list[Path] = []

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.File | None:
        if not file_path.name.endswith(_SUFFIXES) and not self._was_sent(file_path):
            return None
        from aifn.testing.pytest_support.items import CaseModule

        return CaseModule.from_parent(parent, path=file_path)

    def _was_sent(self, file: Path) -> bool:
        """`aifn test FILE` runs a case file of any name."""
        return bool(self._config.getoption("aifn_channel")) and str(file) in self._config.args

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, bool | None, object]:
        """Run the cases in a folder such as `tests/build`, which pytest skips for its name."""
        is_ignored, path = (yield), collection_path
        if is_ignored and path.name in ("build", "dist") and self._has_cases_to_run(path):
            self._only_cases_in.append(path)
            return None
        if any(path.is_relative_to(folder) for folder in self._only_cases_in) and path.is_file():
            return is_ignored or not path.name.endswith(_SUFFIXES)
        return is_ignored

    def _has_cases_to_run(self, folder: Path) -> bool:
        config = self._config
        if config.getoption("ignore") or config.getoption("ignore_glob"):
            return False
        if not any(folder.rglob("*.aifn.y*ml")):
            return False
        from aifn.testing.discovery import holds_copies

        return not holds_copies(folder)

    def pytest_runtest_logstart(self, nodeid: str, location: tuple[str, int | None, str]) -> None:
        config = self._config
        is_case = location[0].endswith(_SUFFIXES) or config.getoption("aifn_channel")
        if not is_case or hasattr(config, "workerinput"):  # xdist tells its main process too.
            return
        if self._session is None:
            from aifn.testing.pytest_support.session import CaseSession

            self._session = CaseSession(config)
            config.pluginmanager.register(self._session)
        self._session.start(nodeid, location)


@pytest.fixture
def aifn_host(request: pytest.FixtureRequest) -> Iterator[Host]:
    """An `aifn.Host` with new instances and services. Give it settings by `@pytest.mark.aifn`."""
    from aifn.testing.pytest_support.host import host_for_test

    marks = [*request.node.iter_markers("aifn")][::-1]
    if any(mark.args for mark in marks):
        pytest.fail("the aifn mark takes keywords only, as in aifn(profile='test')", pytrace=False)
    yield from host_for_test(request.path, {k: v for mark in marks for k, v in mark.kwargs.items()})
