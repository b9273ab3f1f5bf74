"""The pytest plugin. Every project loads it, so it imports nothing until that is needed."""

from __future__ import annotations

import argparse
import glob
import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Generator, Iterator, Sequence
    from pdb import Pdb
    from typing import TextIO

    from aifn import Host
    from aifn.console.supervisor import Link
    from aifn.testing.cases.dispatch import Plan
    from aifn.testing.pytest_cases import CaseSession

_MAY_SET_ENV = {
    **dict.fromkeys(("aifn.toml", "aifn.toml.txt", ".aifn.toml"), rb"(?i)\benv"),
    "pyproject.toml": rb"""(?si)(?:tool["' ]*\.["' ]*|\n\s*)aifn\b.*\benv""",
}
_SUFFIXES = (".aifn.yaml", ".aifn.yml")

PROCESS = pytest.StashKey["PytestProcess"]()


class Supervised:
    """Given to `pytest.main` by `aifn test`, as a plugin that carries the link to it."""

    def __init__(self, link: Link, terminal: TextIO | None) -> None:
        """`terminal` is given if pytest's own output is hidden."""
        self.link = link
        self._terminal = terminal

    def pytest_enter_pdb(self, pdb: Pdb) -> None:
        if self._terminal:
            pdb.stdout, pdb.use_rawinput = self._terminal, False


class _PlainImports:
    """Keeps pytest from compiling all of aifn again, to rewrite asserts that no test needs."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("aifn.") else None


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("aifn", "aifn's case files")
    group.addoption("--aifn-plan", help=argparse.SUPPRESS)  # Given by `aifn test`.
    group.addoption(
        "--aifn-update", action="store_true", help="Replace expected results with actual ones."
    )
    group.addoption(
        "--aifn-record", action="store_true", help="Make real HTTP requests, and record them."
    )
    group.addoption(
        "--aifn-audit",
        action="store_true",
        help="Judge the tests' direct calls of tools as if a model had made them.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Set the project's `env` before a `conftest.py` can import code that reads it."""
    sys.meta_path.insert(0, _PlainImports)
    early_config.add_cleanup(lambda: sys.meta_path.remove(_PlainImports))
    options, here = early_config.known_args_namespace, early_config.invocation_params.dir
    named = [here / each.partition("::")[0] for each in options.file_or_dir]
    patterns = [] if named else early_config.getini("testpaths")
    named += (Path(p) for each in patterns for p in glob.glob(str(early_config.rootpath / each)))  # noqa: PTH207
    # A word may also be the value of an option that a `conftest.py` has yet to declare.
    paths = [path for path in named if os.path.exists(path)]  # noqa: PTH110 - It may be any text.
    folders = [path if path.is_dir() else path.parent for path in paths]
    process_of(early_config).start(folders or [here])
    if options.aifn_audit:
        from aifn.testing.audit.session import Audit

        early_config.pluginmanager.register(Audit(early_config))


def process_of(config: pytest.Config) -> PytestProcess:
    """Return what aifn knows of this run of pytest."""
    if PROCESS not in config.stash:
        config.stash[PROCESS] = PytestProcess(config)
        config.pluginmanager.register(config.stash[PROCESS])
    return config.stash[PROCESS]


class PytestProcess:
    """The plan that `aifn test` has given this process, if any, and its environment variables.

    A process has one environment, and imports each module once. So the settings `env` of all the
    projects in a run are set together and for good, and must not disagree.
    """

    def __init__(self, config: pytest.Config) -> None:
        from aifn.testing.environment_reads import EnvironmentReads

        given = (each for each in config.invocation_params.plugins or ())
        self.link = next((each.link for each in given if isinstance(each, Supervised)), None)
        self.plan: Plan | None = None
        self._baseline = dict(os.environ)
        """The variables as they would be if no `conftest.py` or fixture had changed them."""
        self._replaced: dict[str, str | None] = {}
        """The shell's values of the variables that any project of the run sets."""
        self.reads = EnvironmentReads()
        self.reads.start()
        config.add_cleanup(self.reads.stop)
        self._config = config
        self._starts: list[Path] = []
        self._may_set_env: dict[Path, bool] = {}
        self._entered: set[Path] = set()
        self._setters: dict[str, Path] = {}
        self._preset: dict[str, str | None] = {}

    def start(self, folders: list[Path]) -> None:
        """Read the plan, and set the variables of the projects that the run starts with."""
        self._starts = folders
        file = self._config.known_args_namespace.aifn_plan
        if file:
            import pickle

            self.plan = pickle.loads(Path(file).read_bytes())
        for folder in folders:
            self._enter(folder)
        for checkpoint in self.plan.resumed.values() if self.plan else ():
            from aifn.common.scoped import set_variables

            # The first case's own `env`, since the last process imported something too soon for it.
            self._preset = {name: os.environ.get(name) for name in checkpoint.environment or ()}
            set_variables(checkpoint.environment or {})

    def configured(self, env: dict[str, str]) -> dict[str, str | None]:
        """Return one project's `env` and no other's. A value that a fixture has set stands."""
        variables = self._replaced | env
        for name in variables:
            if os.environ.get(name) != self._baseline.get(name):
                variables[name] = os.environ.get(name)
        return variables

    def _enter(self, folder: Path) -> None:
        if folder in self._entered or not any(map(self._sets_env, (folder, *folder.parents))):
            return
        from aifn.common.errors import ConfigurationError
        from aifn.testing.projects import variables_for

        self._entered.add(folder)
        profile = self.plan.options.flags.get("profile") if self.plan else None
        try:  # Only a case would report the fault, and other tests would run without `env`.
            variables = variables_for(folder, profile, strictly=self.plan is None)
        except ConfigurationError as error:
            raise pytest.UsageError(f"aifn: {error}") from None
        for name, value in variables.items():
            if value != self._baseline.get(name):
                self._refuse_conflict(name, folder)
            if os.environ.get(name) == self._baseline.get(name):  # Or a `conftest.py` has set it.
                os.environ[name] = value
            self._replaced.setdefault(name, self._baseline.get(name))
            self._baseline[name] = value
            self._setters.setdefault(name, folder)

    def _sets_env(self, folder: Path) -> bool:
        if folder not in self._may_set_env:
            files = filter(Path.is_file, (folder / name for name in _MAY_SET_ENV))
            self._may_set_env[folder] = any(
                re.search(_MAY_SET_ENV[file.name], file.read_bytes().replace(b"\0", b""))  # UTF-16
                for file in files
            )
        return self._may_set_env[folder]

    def _refuse_conflict(self, name: str, folder: Path) -> None:
        readers = [r for r, _ in self.reads.of(name) if r.is_the_users and not r.may_forget]
        if name in self._setters:
            fault = f"and that for {self._setters[name]} gives it another value"
        elif readers and os.environ.get(name) == self._baseline.get(name):
            fault = f"but {readers[0].module} has already read it {readers[0].when}"
        else:
            return
        raise pytest.UsageError(
            f"aifn: the setting `env` for {folder} sets {name}, {fault}. A pytest process has "
            "one environment. Run pytest on each project's folder, or use `aifn test`, which "
            "starts a process for each."
        )

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        path = collector.path
        if isinstance(collector, pytest.File):
            self._enter(path.parent)
        elif (path / "conftest.py").is_file() and not self._is_above_a_start(path):
            self._enter(path)

    def _is_above_a_start(self, folder: Path) -> bool:
        return any(start.is_relative_to(folder) for start in self._starts)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not any(getattr(item, "changes_environment", False) for item in session.items):
            self.reads.stop()

    def pytest_runtest_logfinish(self) -> None:
        if self._preset:
            from aifn.common.scoped import set_variables

            set_variables(self._preset)
            self._preset = {}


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
        from aifn.testing.pytest_cases import CaseModule

        return CaseModule.from_parent(parent, path=file_path)

    def _was_sent(self, file: Path) -> bool:
        """`aifn test FILE` runs a case file of any name."""
        return bool(self._config.getoption("aifn_plan")) and str(file) in self._config.args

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
        from aifn.testing.projects import holds_copies

        return not holds_copies(folder)

    def pytest_runtest_logstart(self, nodeid: str, location: tuple[str, int | None, str]) -> None:
        config = self._config
        is_case = location[0].endswith(_SUFFIXES) or config.getoption("aifn_plan")
        if not is_case or hasattr(config, "workerinput"):  # xdist tells its main process too.
            return
        if self._session is None:
            from aifn.testing.pytest_cases import CaseSession

            self._session = CaseSession(config)
            config.pluginmanager.register(self._session)
        self._session.start(nodeid, location)


@pytest.fixture
def aifn_host(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Host]:
    """An `aifn.Host` with new instances and services. Give it settings by `@pytest.mark.aifn`."""
    from aifn.testing.pytest_host import host_for_test

    marks = [*request.node.iter_markers("aifn")][::-1]
    if any(mark.args for mark in marks):
        pytest.fail("the aifn mark takes keywords only, as in aifn(profile='test')", pytrace=False)
    settings = {key: value for mark in marks for key, value in mark.kwargs.items()}
    yield from host_for_test(request, settings, monkeypatch)
