"""A REPL session: its calls, their results, and the thread that runs the user's code."""

import contextlib
import copy
import logging
import queue
import sys
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from aifn.common.errors import ArgumentError
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.outcome import Outcome
from aifn.console.processes import exit_at_once
from aifn.console.stopping import Stopper, exit_when_late
from aifn.console.terminal import reopen_closed_streams
from aifn.functions.inputs import call_soon
from aifn.functions.threads import CallingThread, Completion, capture
from aifn.host.hosted import HostedFunction
from aifn.host.settings import Settings
from aifn.repl.parsing import REFERENCE, Results, Tracer, read_call
from aifn.repl.project import Project, Workspace

_T = TypeVar("_T")
_LAST_RESORT_SECONDS = 10.0
"""Ending the process loses the rest of a script, so C code is given long to return."""

_MOST_KEPT = 50


class ToolThread:
    """Runs jobs one at a time, on a thread whose event loop keeps turning between them.

    That is the main thread, since only there can a signal end a sleep or a runaway regex. The
    session itself moves to another thread and hands its jobs over. If a job never ends, its thread
    is abandoned and a new one takes its place. A child process would lose the session's results.
    """

    def __init__(self, console: CommandConsole, *, survives_ctrl_c: bool) -> None:
        self._console = console
        self._stopper = console.stopper
        self._first = self._current = _JobLoop(console.stopper, console.worker)
        self._stopper.set_deadline = exit_when_late(_LAST_RESORT_SECONDS)
        if survives_ctrl_c:
            self._stopper.survive_ctrl_c()
        # The library would log an abandoned call, which is reported here already.
        logging.getLogger("aifn").addHandler(logging.NullHandler())

    def serve_during(self, command: Callable[[], int]) -> int:
        """Run a command on a thread of its own and its jobs on this one. Return its exit code."""
        codes: queue.SimpleQueue[int] = queue.SimpleQueue()

        def run_command() -> None:
            code = 1
            try:
                code = command()
            except BaseException as error:
                code = self._console.report(error).exit_code
            finally:
                if self._current is not self._first and self._first.is_busy:
                    sys.stderr.flush()
                    self._stopper.processes.end_doomed()
                    exit_at_once(code)  # Python would wait for the main thread.
                codes.put(code)
                self._first.retire()

        self._first.worker.loop  # noqa: B018 - Made now, before two threads can race to make it.
        threading.Thread(target=run_command, name="aifn-command", daemon=True).start()
        self._first.serve()
        return codes.get()

    def run(self, job: Callable[[], _T]) -> _T:
        """Run a job and wait for it.

        Raises:
            Failure: It was stopped, or had to be abandoned.
        """
        current = self._current
        answers: queue.SimpleQueue[Completion | Failure] = queue.SimpleQueue()
        answer = None
        try:
            with self._stopper.attempt(current.thread, give_up=answers.put):
                current.submit(job, answers.put)
                answer = answers.get()
        except Failure as failure:
            if self._stopper.failure:  # The command is ending too, and the console sees to that.
                threading.Event().wait()
            raise self._abandon(failure) if isinstance(answer, Failure) else failure from None
        assert isinstance(answer, Completion)
        result: _T = answer.unwrap()
        return result

    def run_unwatched(self, job: Callable[[], object]) -> None:
        """Run a job that talks to the user, such as a debugger, and is never to be abandoned."""
        answers: queue.SimpleQueue[Completion] = queue.SimpleQueue()
        self._current.submit(job, answers.put)
        answers.get().unwrap()

    def _abandon(self, failure: Failure) -> Failure:
        self._current.retire()
        self._console.worker = CallingThread()
        self._current = _JobLoop(self._stopper, self._console.worker)
        self._current.start()
        return replace(failure, message=f"{failure.message}; it did not stop, and is still running")


class _JobLoop:
    def __init__(self, stopper: Stopper, worker: CallingThread) -> None:
        self.worker = worker
        self.thread = threading.current_thread()
        self.is_busy = False
        self._stopper = stopper
        self._jobs: list[tuple[Callable[[], object], Callable[[Completion], object]]] = []
        self._is_retired = False

    def start(self) -> None:
        self.worker.loop  # noqa: B018 - As above.
        self.thread = threading.Thread(target=self.serve, name="aifn-tools", daemon=True)
        self.thread.start()

    def submit(self, job: Callable[[], object], deliver: Callable[[Completion], object]) -> None:
        self.is_busy = True
        self._jobs.append((job, deliver))
        self._wake()

    def retire(self) -> None:
        self._is_retired = True
        self._wake()

    def _wake(self) -> None:
        call_soon(self.worker.loop, self.worker.loop.stop)

    def serve(self) -> None:
        while not self._is_retired:
            # Either may come from a task that a tool left running, or arrive just after its job.
            with contextlib.suppress(KeyboardInterrupt, SystemExit):
                self._serve_one()
            if self._stopper.failure and self.thread is threading.main_thread():
                raise KeyboardInterrupt
        self.is_busy = False

    def _serve_one(self) -> None:
        if not self._jobs:
            self.worker.loop.run_forever()
            return
        job, deliver = self._jobs.pop()
        self._stopper.reclaim_signals()
        outcome = capture(job)
        reopen_closed_streams()
        self.is_busy = False
        deliver(outcome)


@dataclass
class LastCall:
    """A call that was made, or at least read."""

    name: str
    arguments: dict[str, Any]
    draft: str | None = None
    """Text from the editor that could not be read, kept for the next edit."""
    traced: dict[str, Any] = field(default_factory=dict)
    """The arguments with a mark for each part that came from an earlier result."""


class Frontend(Protocol):
    """Where results go: to a person at a terminal, or to a program that reads JSON lines."""

    def complete_call(self, function: HostedFunction, session: "Session") -> dict[str, Any]:
        """Return the arguments for a tool that was named alone."""

    def show_result(
        self, result: Any, function: HostedFunction, seconds: float, number: int
    ) -> None:
        """Show what a call returned, which is from now on known as `_NUMBER`."""

    def show_whole(self, value: Any) -> None:
        """Show a part of the last result."""


class Session:
    """Runs on the command's own thread, and hands the user's code to the tool thread."""

    def __init__(
        self, console: CommandConsole, tool_thread: ToolThread, project: Project, frontend: Frontend
    ) -> None:
        self.tool_thread = tool_thread
        self.console = console
        self.terminal = console.terminal
        self.project = project
        self.frontend = frontend
        self.timeout: float | None = None
        self.approves_all = False
        self.is_over = False
        self.results = Results()
        self.exception: BaseException | None = None
        """The last exception from the user's code."""
        self.made: deque[tuple[Outcome, Settings]] = deque(maxlen=_MOST_KEPT)
        """The latest calls that shared their state, with the settings of each."""
        self._workspace_of_calls = project.workspace
        self._last: LastCall | None = None

    @property
    def workspace(self) -> Workspace:
        """The tools as they were last loaded."""
        return self.project.workspace

    @property
    def last(self) -> LastCall:
        """The last call."""
        if self._last is None:
            raise Failure("usage", "there has been no call yet")
        return self._last

    def function(self, name: str) -> HostedFunction:
        """Return a function that runs the code as it is now."""
        return self.tool_thread.run(lambda: self.project.function(name))

    def configure(self, **changes: Any) -> None:
        """Change some of the flags that the session was started with."""
        self.tool_thread.run(lambda: self.project.configure({**self.project.flags, **changes}))

    def call(self, name: str, text: str, earlier: dict[str, Any] | None = None) -> None:
        """Call a tool with the arguments that this text gives, laid over any earlier ones."""
        function = self.function(name)
        if text.strip() or earlier is not None:
            arguments = self.tool_thread.run(lambda: self._read(text, function, earlier))
        else:
            arguments = self.frontend.complete_call(function, self)
            function = self.function(name)  # There has been time to edit it.
        traced = self._traced(text, function, earlier) if REFERENCE.search(text) or earlier else {}
        self._last = LastCall(function.target, arguments, traced=traced)
        sources = dict(Tracer(self.results).sources_in(traced))
        outcome = Outcome(function, arguments, sources=sources)
        if self._workspace_of_calls is not self.workspace:  # Those calls' state has gone.
            self._workspace_of_calls = self.workspace
            self.made.clear()
        self.made.append((outcome, copy.deepcopy(self.workspace.settings)))
        try:
            self.tool_thread.run(lambda: self._invoke(outcome))
        except BaseException as error:
            outcome.failure = self.console.failure_of(error)
            raise

    def _read(
        self, text: str, function: HostedFunction, earlier: dict[str, Any] | None
    ) -> dict[str, Any]:
        with self.console.in_start_folder():
            return read_call(text, function, self.results, earlier)

    def _traced(
        self, text: str, function: HostedFunction, earlier: dict[str, Any] | None
    ) -> dict[str, Any]:
        """Read the call again, to see where its references land. `:save` makes captures of them."""
        if self._last and earlier is self._last.arguments:
            earlier = self._last.traced or earlier
        with self.console.in_start_folder(), contextlib.suppress(ArgumentError):
            return read_call(text, function, Tracer(self.results), earlier)
        return {}

    def _invoke(self, outcome: Outcome) -> None:
        result = self.console.call_attended(outcome, self.timeout, self.approves_all).unwrap()
        outcome.value  # noqa: B018 - Taken now, since a later call may change the result.
        self.results.append(outcome)
        self.frontend.show_result(result, outcome.function, outcome.seconds, len(self.results))

    def failure_of(self, error: BaseException) -> Failure:
        """Classify an error, and keep it for the debugger if it came from the user's code."""
        self.console.stop_spinner()
        failure = self.console.failure_of(error)
        self.exception = failure.exception or self.exception
        return failure
