"""The thread that runs the user's code, so that a session outlives a call that hangs.

That is the main thread, since only there can a signal end a sleep or a runaway regex. The session
itself moves to another thread and hands its jobs over. If a job never ends, its thread is
abandoned and a new one takes its place. A child process would lose the session's results.
"""

import contextlib
import logging
import queue
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.processes import exit_at_once
from aifn.console.stopping import Stopper, exit_when_late
from aifn.console.terminal import reopen_closed_streams
from aifn.functions.inputs import call_soon
from aifn.functions.threads import CallingThread, Completion, capture

_T = TypeVar("_T")
_LAST_RESORT_SECONDS = 10.0
"""Ending the process loses the rest of a script, so C code is given long to return."""


class ToolThread:
    """Runs jobs one at a time, on a thread whose event loop keeps turning between them."""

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
