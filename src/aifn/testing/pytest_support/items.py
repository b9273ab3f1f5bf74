"""Case files as pytest collects and runs them."""

import contextlib
import dataclasses
import faulthandler
import functools
import os
import pickle
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any

import pytest

from aifn.common.scoped import Environment
from aifn.common.secrets import Secrets
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.processes import Guard, failing_exit
from aifn.console.stopping import Stopper, exit_when_late
from aifn.console.terminal import Terminal, as_text
from aifn.host.host import Host
from aifn.testing import verdicts as reports
from aifn.testing.cases.model import Case
from aifn.testing.cases.reader import CaseFile
from aifn.testing.cases.running import CaseRunner
from aifn.testing.cases.scopes import ProcessEnvironment
from aifn.testing.matching.values import ANYTHING, Values
from aifn.testing.pytest_plugin import process_of
from aifn.testing.pytest_support.host import HostInTest, RunCache
from aifn.testing.pytest_support.session import checkpoint_file, encoded, plan_of
from aifn.testing.verdicts import Verdict

CASE = pytest.StashKey[Case]()
VERDICT = pytest.StashKey[Verdict]()
_ENGINE = pytest.StashKey["_Engine"]()
_CACHE = pytest.StashKey[RunCache]()
_NAMED_AFTER_SECRET = (
    "pytest has named this test after a value of `each` that turns out to be secret; write that "
    "as {env: NAME}, or list its variable in the setting `secret`"
)
_LAST_RESORT_SECONDS = 10.0
"""With no supervisor, ending the process loses the remaining tests, so C code is given long."""


class CaseModule(pytest.Module):
    """A case file, as a module with one test function for each case.

    Only real test functions get fixtures, and only in a module can those have module scope.
    """

    def _getobj(self) -> types.ModuleType:
        module = types.ModuleType(self.path.name.replace(".", "_"))
        module.__file__ = str(self.path)
        return module

    def collect(self) -> Iterator[pytest.Item]:
        try:
            cases = CaseFile.read(self.path, must_exist=True).cases
        except Failure as failure:
            raise self.CollectError(as_text(failure.message)) from None
        _engine_of(self.config).cases += cases
        for case in cases:
            name = as_text(" ".join(case.name.split()))
            yield from self._items(
                case, name if not hasattr(self.obj, name) else _unique(name, case)
            )

    def _items(self, case: Case, name: str) -> Iterator[pytest.Item]:
        def test(request: pytest.FixtureRequest) -> None:
            _engine_of(request.config).run(case, request)

        vars(test).update(__test__=True, pytestmark=[*_marks(case)])
        setattr(self.obj, name, test)
        for item in self.ihook.pytest_pycollect_makeitem(collector=self, name=name, obj=test):
            place = self.path, case.line - 1, case.name + item.name.removeprefix(name)
            item.reportinfo = functools.partial(tuple, place)  # Not where `test` is defined.
            item.extra_keyword_matches.update(step.tool for step in case.steps)
            item.stash[CASE] = case
            item.changes_environment = case.changes_environment
            yield item

    def setup(self) -> None:
        """Make the file's project importable before any fixture tries to patch its modules."""
        _engine_of(self.config).runner_for(self.session).scopes.enter_project_of(self.path)


def _marks(case: Case) -> Iterator[pytest.MarkDecorator]:
    for name, node in case.marks.items():
        given = Values(Secrets()).of(node, ANYTHING) if node else []
        mark = getattr(pytest.mark, name)
        if isinstance(given, dict):
            yield mark.with_args(**given)
        else:
            yield mark.with_args(*(given if isinstance(given, list) else [given]))
    if case.skip:  # As a mark, so that no fixture is set up.
        yield pytest.mark.skip(reason=case.skip)
    if case.fixtures:
        yield pytest.mark.usefixtures(*case.fixtures)


def _unique(name: str, case: Case) -> str:
    return f"{name} (line {case.line})"


class _Engine:
    """The one `CaseRunner` of a pytest process, and the plugin that watches over its cases."""

    def __init__(self, config: pytest.Config) -> None:
        self.cases: list[Case] = []
        self._plan, self._link = plan_of(config), process_of(config).link
        self._environment = ProcessEnvironment(process_of(config).reads, process_of(config))
        self._runner: CaseRunner | None = None
        self._late_failure: Failure | None = None
        terminal = _CapturedTerminal()
        self._console = (
            self._link.new_console(terminal) if self._link else self._unsupervised(config, terminal)
        )
        if self._link:  # pytest has taken `faulthandler` over.
            faulthandler.enable(self._link.crash_log, all_threads=False)
        self._console.worker.loop  # noqa: B018 - Made before a fixture can forbid sockets.
        config.add_cleanup(self._console.stopper.processes.end_doomed)
        config.add_cleanup(self._console.worker.__exit__)
        config.add_cleanup(self._console.resources.close)

    def _unsupervised(self, config: pytest.Config, terminal: Terminal) -> CommandConsole:
        """Make the console of a process that has to report its own death."""
        capture = config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            stderr = os.dup(2)
        config.add_cleanup(lambda: os.close(stderr))
        config.add_cleanup(Guard().dismiss)
        self._exit = failing_exit(stderr)
        stopper = Stopper(lambda _: None, exit_when_late(_LAST_RESORT_SECONDS, stderr), None)
        folder = config.invocation_params.dir
        return CommandConsole(terminal, self._plan.options.flags, stopper, folder)

    def runner_for(self, session: pytest.Session) -> CaseRunner:
        if self._runner is None:
            selected = [item.stash[CASE] for item in session.items if CASE in item.stash]
            options = self._plan.options
            self._runner = CaseRunner(
                self._console, self.cases, selected, options, self._environment, self._link
            )
        return self._runner

    def run(self, case: Case, request: pytest.FixtureRequest) -> None:
        __tracebackhide__ = True
        runner, resumed = self.runner_for(request.session), self._plan.resumed
        if self._plan.scratch and hasattr(request.config, "workerinput"):
            file = checkpoint_file(self._plan.scratch, request.node.nodeid)
            runner.send_checkpoint = lambda checkpoint: file.write_bytes(pickle.dumps(checkpoint))
        before, os._exit = os._exit, os._exit if self._link else self._exit
        try:
            verdict = runner.run(case, request.getfixturevalue, resumed.get(request.node.nodeid))
        finally:
            os._exit = before
        if verdict is None:
            pytest.exit("the case needs a new process", returncode=0)
        if runner.is_interrupted:  # Not raised, so that the verdict is reported.
            request.session.shouldstop = "interrupted"
        if verdict.name != case.name and not request.config.getoption("aifn_plan"):
            verdict.fail(Failure("configuration", _NAMED_AFTER_SECRET))
        request.node.stash[VERDICT] = verdict
        if verdict.status == "xfailed":
            pytest.xfail(verdict.reason)
        if verdict.failure and verdict.failure.exception and request.config.getoption("usepdb"):
            raise verdict.failure.exception  # So that the debugger opens in the tool.
        if verdict.failure:
            text = f"{reports.with_details(verdict, verdict.failure)}\n\n{verdict.location}"
            pytest.fail(as_text(text), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> Any:
        if self._link and self._link.is_interrupted:
            self._link.cleaning_up()
        try:
            return (yield)
        finally:
            if nextitem is None and self._runner:
                self._late_failure = self._runner.finish()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        if config.getoption("aifn_plan"):
            cases = (item for item in items if CASE in item.stash)
            items[:] = [i for i in cases if self._plan.includes(i.stash[CASE], i.nodeid)]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Put a case that is to be resumed first, whatever plugin has shuffled them."""
        session.items.sort(key=lambda item: item.nodeid not in self._plan.resumed)

    def pytest_keyboard_interrupt(self) -> None:
        if self._link:
            self._link.cleaning_up()  # pytest is about to tear the fixtures down.

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        """Mask the secrets in a warning, before pytest copies it to its summary."""
        text = str(warning_message.message)
        concealed = self._console.secrets.conceal(text)
        if concealed != text:
            warning_message.message = concealed

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Any:
        """Put a case's verdict in its report, which reaches the main process under xdist too."""
        report = yield
        if self._late_failure and not report.failed:  # Not raised, or an xfail mark would hide it.
            report.outcome = "failed"
            report.longrepr = as_text(self._console.conceal(self._late_failure.message))
            vars(report).pop("wasxfail", None)
        if CASE in item.stash:
            secrets = self._console.secrets
            report.sections = [(title, secrets.conceal(text)) for title, text in report.sections]
            if report.when == "call" and VERDICT in item.stash:
                printed = report.capstdout + report.capstderr + report.caplog
                item.stash[VERDICT].keep_printed(printed, secrets)
                report.aifn_verdict = item.stash[VERDICT]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_report_to_serializable(self) -> Any:
        """Write a verdict as text, in which form it can come from one of xdist's workers."""
        data = yield
        if data and isinstance(data.get("aifn_verdict"), Verdict):
            data["aifn_verdict"] = encoded(data["aifn_verdict"])
        return data


def _engine_of(config: pytest.Config) -> _Engine:
    if _ENGINE not in config.stash:
        config.stash[_ENGINE] = _Engine(config)
        config.pluginmanager.register(config.stash[_ENGINE])
    return config.stash[_ENGINE]


class _CapturedTerminal(Terminal):
    """Writes to standard error as it is at the moment, which pytest replaces from test to test."""

    def __init__(self) -> None:
        super().__init__(sys.stdout, sys.stderr)

    def tell(self, message: str, label: str | None = None) -> None:
        Terminal.of_current_streams().tell(message, label)


@dataclasses.dataclass(eq=False)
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
    cache = request.config.stash.setdefault(_CACHE, RunCache())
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
        host = HostInTest(dataclasses.replace(settings, env={}), cache)
        host.own_scope.apply_patches(after_fixtures=True)
    if host.own_scope.patches:
        request.config.pluginmanager.register(_AfterFixtures(request.config, host))
    with Environment(variables):  # So that they reach a server that inherits only a few.
        yield host
        host.close()
    logged = host.resources.transcript.summary(host.secrets).get("stderr")
    if logged:  # pytest shows it if the test has failed.
        print(as_text(logged), file=sys.stderr)
