"""Case files as pytest collects and runs them, and their verdicts in its main process."""

import base64
import contextlib
import dataclasses
import faulthandler
import functools
import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
import types
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from aifn.common.secrets import Secrets
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.processes import Guard, failing_exit
from aifn.console.stopping import Stopper, exit_when_late
from aifn.console.terminal import Terminal, as_text
from aifn.host.settings import secret_names_in
from aifn.testing import verdicts as reports
from aifn.testing.cases.coverage import Coverage
from aifn.testing.cases.dispatch import Finished, Plan, Started
from aifn.testing.cases.model import Case, RunOptions
from aifn.testing.cases.reader import CaseFile
from aifn.testing.cases.running import CaseRunner, Checkpoint
from aifn.testing.cases.scopes import ProcessEnvironment
from aifn.testing.cases.updating import write_updates
from aifn.testing.matching.values import ANYTHING, Values
from aifn.testing.projects import discover, left_out_message
from aifn.testing.pytest_plugin import process_of
from aifn.testing.verdicts import Verdict

_CASE = pytest.StashKey[Case]()
_VERDICT = pytest.StashKey[Verdict]()
_ENGINE = pytest.StashKey["_Engine"]()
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
            if hasattr(self.obj, name):
                name += f" (line {case.line})"
            yield from self._items(case, name)

    def _items(self, case: Case, name: str) -> Iterator[pytest.Item]:
        def test(request: pytest.FixtureRequest) -> None:
            _engine_of(request.config).run(case, request)

        vars(test).update(__test__=True, pytestmark=[*_marks(case)])
        setattr(self.obj, name, test)
        for item in self.ihook.pytest_pycollect_makeitem(collector=self, name=name, obj=test):
            place = self.path, case.line - 1, case.name + item.name.removeprefix(name)
            item.reportinfo = functools.partial(tuple, place)  # Not where `test` is defined.
            item.extra_keyword_matches.update(step.tool for step in case.steps)
            item.stash[_CASE] = case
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


class _Engine:
    """The one `CaseRunner` of a pytest process, and the plugin that watches over its cases."""

    def __init__(self, config: pytest.Config) -> None:
        self.cases: list[Case] = []
        process = process_of(config)
        self._plan, self._link = _plan_of(config), process.link
        self._environment = ProcessEnvironment(process.reads, process)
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
            selected = [item.stash[_CASE] for item in session.items if _CASE in item.stash]
            options = self._plan.options
            self._runner = CaseRunner(
                self._console, self.cases, selected, options, self._environment, self._link
            )
        return self._runner

    def run(self, case: Case, request: pytest.FixtureRequest) -> None:
        __tracebackhide__ = True
        runner, resumed = self.runner_for(request.session), self._plan.resumed
        if self._plan.scratch and hasattr(request.config, "workerinput"):
            file = _checkpoint_file(self._plan.scratch, request.node.nodeid)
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
        request.node.stash[_VERDICT] = verdict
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
            cases = (item for item in items if _CASE in item.stash)
            items[:] = [i for i in cases if self._plan.includes(i.stash[_CASE], i.nodeid)]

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
        if _CASE in item.stash:
            secrets = self._console.secrets
            report.sections = [(title, secrets.conceal(text)) for title, text in report.sections]
            if report.when == "call" and _VERDICT in item.stash:
                printed = report.capstdout + report.capstderr + report.caplog
                item.stash[_VERDICT].keep_printed(printed, secrets)
                report.aifn_verdict = item.stash[_VERDICT]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_report_to_serializable(self) -> Any:
        """Write a verdict as text, in which form it can come from one of xdist's workers."""
        data = yield
        if data and isinstance(data.get("aifn_verdict"), Verdict):
            data["aifn_verdict"] = base64.b64encode(pickle.dumps(data["aifn_verdict"])).decode()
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


def _plan_of(config: pytest.Config) -> Plan:
    """Return what `aifn test` has asked of this session, or else what pytest's own flags say."""
    updates, records = config.getoption("aifn_update"), config.getoption("aifn_record")
    return process_of(config).plan or Plan(RunOptions(updates=updates, records=records))


def _checkpoint_file(folder: Path, node_id: str) -> Path:
    """Return where one of xdist's workers keeps a case's last checkpoint."""
    return folder / hashlib.sha256(node_id.encode()).hexdigest()


class CaseSession:
    """Makes a verdict of each case's reports, and tells it to `aifn test` if that is listening."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._link = process_of(config).link
        self._running: dict[str, Verdict] = {}
        self._verdicts: list[Verdict] = []
        self._summary: list[str] = []

    def start(self, node_id: str, location: tuple[str, int | None, str]) -> None:
        """Note that a case is about to be set up."""
        file, line, name = location
        path = Path(os.path.normpath(self._config.rootpath / file))
        verdict = self._running[node_id] = Verdict(path, (line or 0) + 1, name, "skipped")
        if self._link:
            self._link.send(Started(node_id, Verdict(path, verdict.line, name)))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.nodeid not in self._running:
            return
        verdict = self._running[report.nodeid] = _amended(self._running[report.nodeid], report)
        if report.when not in ("setup", "call"):  # The teardown, or the crash of an xdist worker.
            if verdict.status == "skipped" and not verdict.reason:  # As with --setup-only.
                verdict.fail(Failure("check", "pytest set this case up, but did not run it"))
            self._verdicts.append(self._running.pop(report.nodeid))
            if self._link:
                left = None if report.when == "teardown" else self._left_of(report.nodeid, verdict)
                self._link.send(Finished(report.nodeid, verdict, left))

    def _left_of(self, node_id: str, verdict: Verdict) -> Checkpoint | None:
        """Return what another process needs to run the teardown that a lost worker has left."""
        scratch = _plan_of(self._config).scratch
        file = scratch and _checkpoint_file(scratch, node_id)
        if not (file and file.exists()):
            return None
        last: Checkpoint = pickle.loads(file.read_bytes())
        return dataclasses.replace(last, death=verdict.failure) if last.has_teardown else None

    @pytest.hookimpl(tryfirst=True)  # Before any report is written, which a replay would replace.
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        for node_id, verdict in self._running.items():
            if self._link and verdict.failure:  # The user has left the debugger that it opened.
                self._link.send(Finished(node_id, verdict))
        if self._config.getoption("aifn_plan"):
            return
        faults = [] if exitstatus == pytest.ExitCode.INTERRUPTED else self._replay_recordings()
        faults += map(reports.for_people, write_updates(self._verdicts))
        faults += [failure.text for failure in Coverage(self._verdicts).failures]
        if faults and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        updated = [reports.for_people(each) for each in self._verdicts if each.update]
        spoken = reports.revisions_spoken(self._verdicts)
        self._summary = [*spoken, *updated, *self._left_out(), *faults]

    def _replay_recordings(self) -> list[str]:
        """Run the cases that have recorded again. A recording is kept only if that passes."""
        recordings = dict(verdict.recording for verdict in self._verdicts if verdict.recording)
        if not recordings:
            return []
        options = _plan_of(self._config).options
        plan = Plan(dataclasses.replace(options, records=False, recordings=recordings))
        given = self._config.invocation_params
        with tempfile.TemporaryDirectory(prefix="aifn-") as folder:
            file = Path(folder, "plan.pickle")
            file.write_bytes(pickle.dumps(plan))
            command = [sys.executable, "-m", "pytest", f"--aifn-plan={file}", *given.args]
            done = subprocess.run(
                command, cwd=given.dir, input="", capture_output=True, text=True, errors="replace"
            )
        if done.returncode == 0:
            return []
        output = Secrets().conceal_traceback(done.stdout + done.stderr)
        return [f"The recordings that fail in this replay were not kept:\n{output}"]

    def _left_out(self) -> Iterator[str]:
        folders = [self._config.invocation_params.dir / each for each in self._config.args]
        found = discover([folder for folder in folders if folder.is_dir()])
        files = {*found.left_out} - {verdict.file for verdict in self._verdicts}
        if files:
            yield left_out_message(sorted(files))

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self._summary:
            terminalreporter.section("aifn")
            terminalreporter.write_line(as_text("\n".join(self._summary)))


def _amended(verdict: Verdict, report: pytest.TestReport) -> Verdict:
    """Add what one phase of a test says: the engine's verdict, or a fixture's error or skip."""
    own = getattr(report, "aifn_verdict", None)
    if own:
        name = verdict.name
        verdict = pickle.loads(base64.b64decode(own)) if isinstance(own, str) else own
        if name.startswith(verdict.name):  # Or else the engine has taken a secret out of it.
            verdict.name = name
    if report.when not in ("setup", "call", "teardown"):
        lost = "its worker hung or crashed, so its fixtures were not torn down"
        verdict.fail(Failure("check", f"{lost}; run it without -n to see where"))
    elif report.failed:
        secrets = Secrets(secret_names_in(verdict.file.parent))
        text = secrets.conceal_traceback(report.longreprtext)
        verdict.fail(Failure("check", f"pytest reports a failure in its {report.when}", trace=text))
    elif report.skipped and hasattr(report, "wasxfail"):
        verdict.status, verdict.failure, verdict.reason = "xfailed", None, report.wasxfail
    elif report.skipped and isinstance(report.longrepr, tuple):
        verdict.status, verdict.reason = "skipped", report.longrepr[2].removeprefix("Skipped: ")
    return verdict
