"""Having child processes run the cases of `aifn test`, by themselves or through pytest.

If a case hangs or ends its process, another process runs its teardown and the remaining cases.
"""

import contextlib
import dataclasses
import functools
import json
import os
import pickle
import sys
from collections import defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from aifn.common.errors import ConfigurationError
from aifn.common.scoped import set_variables
from aifn.console.failures import Failure
from aifn.console.supervisor import Job, Link, Supervisor
from aifn.console.terminal import Printed, reopen_closed_streams
from aifn.host.settings import PYPROJECT, project_files, read_settings
from aifn.testing.cases.model import Case, RunOptions
from aifn.testing.cases.running import CaseRunner, Checkpoint
from aifn.testing.cases.scopes import ProcessEnvironment
from aifn.testing.projects import governing_folders, variables_for
from aifn.testing.verdicts import Verdict

_MOST_OUTPUT = 6000
_ALL_PASSED, _SOME_FAILED, _INTERRUPTED, _NONE_SELECTED = 0, 1, 2, 5


@dataclasses.dataclass
class Plan:
    """What one process is to run. A case's id is its key, or under pytest its node id."""

    options: RunOptions
    done: set[str] = dataclasses.field(default_factory=set)
    resumed: dict[str, Checkpoint] = dataclasses.field(default_factory=dict)
    """The case to run first, if an earlier process could not finish it."""
    only_resumed: bool = False
    scratch: Path | None = None
    """Where each of xdist's workers, which has no link, leaves its last checkpoint."""

    def includes(self, case: Case, case_id: str) -> bool:
        """Return whether a case is to be run."""
        if self.only_resumed:
            return case_id in self.resumed
        return case_id not in self.done and self.options.selects(case)


class Started(NamedTuple):
    """A case has begun. Its verdict has only its place and its name."""

    case_id: str
    verdict: Verdict


class Finished(NamedTuple):
    """A case has ended."""

    case_id: str
    verdict: Verdict
    unfinished: Checkpoint | None = None
    """How far it got, if one of xdist's workers has died before its teardown."""


class _PytestEnded(NamedTuple):
    code: int


Event = Started | Finished | Failure
"""A `Failure` is a fault outside any case."""


class Dispatcher:
    """Runs cases in as many processes as it takes."""

    def __init__(self, supervisor: Supervisor, cases: list[Case], *, uses_pytest: bool) -> None:
        self.has_lost_a_case = False
        """A case's process died before it could say which tools the case calls."""
        self._supervisor = supervisor
        self._cases = cases
        self._uses_pytest = uses_pytest
        self._output = supervisor.scratch / "output.txt"
        self._has_failures = False

    def run(self, options: RunOptions) -> Iterator[Event]:
        """Run the cases that the options select, and yield what happens."""
        self._has_failures = False
        for top, cases in self._groups(options):
            plan, lost = Plan(options, scratch=self._supervisor.scratch), {}
            for event in self._run_plan(top, cases, plan):
                if isinstance(event, Finished) and event.unfinished:
                    lost[event.case_id] = event.unfinished
                else:
                    yield event
            alone = dataclasses.replace(options, for_pytest=[*options.for_pytest, "-n0"])
            for case_id, checkpoint in lost.items():
                plan = Plan(alone, resumed={case_id: checkpoint}, only_resumed=True)
                yield from self._run_plan(top, cases, plan)
                if case_id not in plan.done:
                    yield self._lose(case_id, checkpoint.verdict, None, plan)

    def _run_plan(self, top: Path, cases: list[Case], plan: Plan) -> Iterator[Event]:
        goes_on = any(map(plan.options.selects, cases))
        while goes_on and (plan.resumed or not self._is_stopping(plan.options)):
            plan.only_resumed |= self._is_stopping(plan.options)
            goes_on = yield from self._run_process(top, cases, plan)

    def _groups(self, options: RunOptions) -> Iterator[tuple[Path, list[Case]]]:
        """A process has one project's `env`, and under pytest one tree of `conftest.py` files."""
        start = self._supervisor.console.folder

        @functools.cache
        def group_of(folder: Path) -> tuple[Path, str]:
            top = governing_folders(folder, start)[-1] if self._uses_pytest else start
            return top, repr(variables_for(folder, options.flags.get("profile")))

        by_file = {file: group_of(file.parent) for file in {case.file for case in self._cases}}
        groups: dict[tuple[Path, str], list[Case]] = defaultdict(list)
        for case in self._cases:
            groups[by_file[case.file]].append(case)
        return ((top, cases) for (top, _), cases in groups.items())

    def _is_stopping(self, options: RunOptions) -> bool:
        return bool(self._supervisor.interruption or (options.stops_early and self._has_failures))

    def _run_process(
        self, top: Path, cases: list[Case], plan: Plan
    ) -> Generator[Event, None, bool]:
        """Yield the events of one child, and return whether another must go on from there."""
        shows_output = plan.options.shows_pytest and not self._supervisor.console.as_json
        child = self._supervisor.start(self._job(top, cases, plan), shows_output=shows_output)
        running: dict[str, Verdict] = {}
        checkpoint = None
        for message in child.messages(in_batches=True):
            match message:
                case Started(case_id, verdict):
                    running[case_id], checkpoint = verdict, None
                    if case_id not in plan.resumed:
                        yield message
                case Finished(case_id, verdict):
                    del running[case_id]
                    self._finish(case_id, verdict, plan)
                    yield message
                case Checkpoint():
                    checkpoint = message
                case _PytestEnded(code) if not (running or self._supervisor.interruption):
                    yield from self._faults_of_pytest(code, top, plan.options)
                case Failure():
                    yield message
        self._show_last_words(child.death)
        if running:
            return (yield from self._resume_or_lose(running, checkpoint, child.death, plan))
        if child.death and child.death.kind != "interrupted":
            yield child.death
        return False

    def _resume_or_lose(
        self,
        running: dict[str, Verdict],
        last: Checkpoint | None,
        death: Failure | None,
        plan: Plan,
    ) -> Generator[Event, None, bool]:
        """Deal with the cases that a child has left, and return whether another must go on."""
        death = death or self._supervisor.interruption
        needs_process = last is not None and last.environment is not None
        if last and (death or needs_process) and self._can_resume(last):
            last.death = None if needs_process else death
            plan.resumed = dict.fromkeys(running, last)
            return True
        for case_id, verdict in running.items():
            yield self._lose(case_id, last.verdict if last else verdict, death, plan)
        return death is not None  # Or else pytest was told to stop, as by leaving its debugger.

    def _can_resume(self, checkpoint: Checkpoint) -> bool:
        if self._supervisor.interruption:
            return checkpoint.has_teardown and not self._supervisor.is_aborted
        return True

    def _lose(self, case_id: str, verdict: Verdict, death: Failure | None, plan: Plan) -> Finished:
        self.has_lost_a_case |= not verdict.tools
        if case_id in plan.resumed and plan.resumed[case_id].death:
            verdict, death = plan.resumed[case_id].verdict, plan.resumed[case_id].death
        unfinished = Failure("check", "pytest ended during this case", trace=self._last_output())
        verdict.fail(death or unfinished)
        self._finish(case_id, verdict, plan)
        return Finished(case_id, verdict)

    def _finish(self, case_id: str, verdict: Verdict, plan: Plan) -> None:
        plan.done.add(case_id)
        plan.resumed.pop(case_id, None)
        self._has_failures |= verdict.status == "failed"

    def _job(self, top: Path, cases: list[Case], plan: Plan) -> Job:
        self._output.write_bytes(b"")
        if not self._uses_pytest:
            return functools.partial(_run_cases, cases, plan, self._output)
        options, file = plan.options, self._supervisor.scratch / "plan.pickle"
        file.write_bytes(pickle.dumps(plan))  # A file, so that xdist's workers get it too.
        arguments = ["-p", "aifn", f"--aifn-plan={file}", f"--confcutdir={top}"]
        arguments += options.for_pytest
        arguments += [] if options.shows_pytest else ["--color=no"]
        arguments += ["-x"] if options.stops_early else []
        arguments += map(str, dict.fromkeys(case.file for case in cases))
        output = None if options.shows_pytest else self._output
        return functools.partial(_run_pytest, arguments, output)

    def _faults_of_pytest(self, code: int, top: Path, options: RunOptions) -> Iterator[Failure]:
        if code == _INTERRUPTED and self._has_failures and options.for_pytest:
            return  # By -x under xdist, or by leaving the debugger.
        is_told = code == _SOME_FAILED and self._has_failures
        if code not in (_ALL_PASSED, _NONE_SELECTED) and not is_told:
            kind = "check" if code == _SOME_FAILED else "configuration"
            message = f"pytest failed, with exit code {code}{_fault_in_settings(top)}"
            yield Failure(kind, message, trace=self._last_output())

    def _show_last_words(self, death: Failure | None) -> None:
        """Native code says on standard error why it ends the process."""
        if death and self._uses_pytest:
            self._supervisor.console.warn("pytest was ended before it could tear its fixtures down")
        has_crashed = death and death.kind == "check" and not self._uses_pytest
        text = self._last_output() if has_crashed else ""
        if text:
            self._supervisor.console.note(text)

    def _last_output(self) -> str:
        text = self._output.read_text(encoding="utf-8", errors="replace")
        return self._supervisor.console.secrets.conceal_traceback(text)[-_MOST_OUTPUT:].strip()


def _fault_in_settings(folder: Path) -> str:
    """pytest says only where it cannot read `pyproject.toml`. Say why, as the end of a sentence."""
    files = project_files(folder)
    try:
        read_settings(files)
    except ConfigurationError as error:
        return f"; {error}"
    shared = [file for file in files if file.name == PYPROJECT]
    if shared and json.detect_encoding(shared[0].read_bytes()) != "utf-8":
        return "; it needs pyproject.toml saved as UTF-8, without a byte-order mark"
    return ""


def _divert_descriptors(output: Path) -> TextIO:
    """Send all that is written to standard output and error to a file. Return the real error."""
    real = os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)
    return real


def _take(output: Path) -> str:
    """Empty a file, and return what it held."""
    if not output.stat().st_size:
        return ""
    text = output.read_text(encoding="utf-8", errors="replace")
    os.truncate(output, 0)
    return text


def _run_cases(cases: list[Case], plan: Plan, output: Path, link: Link) -> None:
    """Run cases in this process, which is the child. A tool's subprocesses print to `output`."""
    options, console, printed = plan.options, link.new_console(), Printed()
    sys.stdout = sys.stderr = _divert_descriptors(output)  # The console has kept its own.
    set_variables(variables_for(cases[0].file.parent, options.flags.get("profile")))
    environment = ProcessEnvironment()
    if any(case.changes_environment for case in cases):
        environment.reads.start()
    selected = [*filter(options.selects, cases)]
    runner = CaseRunner(console, cases, selected, options, environment, link)
    with console.worker, contextlib.closing(console.resources):
        try:
            for case in (case for case in cases if plan.includes(case, case.key)):
                link.send(Started(case.key, Verdict(case.file, case.line, case.name)))
                with printed.capturing():
                    verdict = runner.run(case, resumed=plan.resumed.get(case.key))
                if verdict is None:
                    return
                reopen_closed_streams()
                verdict.keep_printed(printed.take() + _take(output), console.secrets)
                link.send(Finished(case.key, verdict))
                if link.is_interrupted or (verdict.failure and options.stops_early):
                    break
            late = runner.finish()
            if late:
                link.send(console.failure_of(late))
        finally:
            console.stopper.processes.end_doomed()


def _run_pytest(arguments: list[str], output: Path | None, link: Link) -> None:
    """Run pytest in this process, which is the child. It prints to `output`, or else as usual."""
    import pytest

    from aifn.testing.pytest_plugin import Supervised

    terminal = _divert_descriptors(output) if output else None
    sys.stdout = sys.__stdout__
    sys.argv[:] = ["pytest"]  # A tool's module may parse it.
    link.send(_PytestEnded(int(pytest.main(arguments, plugins=[Supervised(link, terminal)]))))
