"""The cases of a pytest session taken together, in its main process."""

import base64
import dataclasses
import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from aifn.common.secrets import Secrets
from aifn.console.failures import Failure
from aifn.console.terminal import as_text
from aifn.host.settings import secret_names_in
from aifn.testing import verdicts as reports
from aifn.testing.cases.coverage import Coverage
from aifn.testing.cases.dispatch import Finished, Plan, Started
from aifn.testing.cases.model import RunOptions
from aifn.testing.cases.running import Checkpoint
from aifn.testing.cases.updating import write_updates
from aifn.testing.projects import discover, left_out_message
from aifn.testing.pytest_plugin import process_of
from aifn.testing.verdicts import Verdict


def plan_of(config: pytest.Config) -> Plan:
    """Return what `aifn test` has asked of this session, or else what pytest's own flags say."""
    updates, records = config.getoption("aifn_update"), config.getoption("aifn_record")
    return process_of(config).plan or Plan(RunOptions(updates=updates, records=records))


def encoded(verdict: Verdict) -> str:
    """Write a verdict as the ASCII text that a report can carry from one of xdist's workers."""
    return base64.b64encode(pickle.dumps(verdict)).decode()


def checkpoint_file(folder: Path, node_id: str) -> Path:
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
        scratch = plan_of(self._config).scratch
        file = scratch and checkpoint_file(scratch, node_id)
        last = pickle.loads(file.read_bytes()) if file and file.exists() else None
        return (
            dataclasses.replace(last, death=verdict.failure) if last and last.has_teardown else None
        )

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
        options = dataclasses.replace(plan_of(self._config).options, records=False)
        given = self._config.invocation_params
        with tempfile.TemporaryDirectory(prefix="aifn-") as folder:
            file = Path(folder, "plan.pickle")
            file.write_bytes(
                pickle.dumps(Plan(dataclasses.replace(options, recordings=recordings)))
            )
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
