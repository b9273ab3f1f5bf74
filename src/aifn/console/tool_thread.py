"""The thread that runs the user's code, for commands that must outlive a call that hangs.

That is the main thread, since only there can a signal end a sleep or a runaway regex. The command
itself moves to another thread and hands its jobs over. If a job never ends, its thread is
abandoned and a new one takes its place.
"""

import contextlib
import queue
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from aifn.console.failures import Failure
from aifn.console.process import exit_at_once
from aifn.console.stopping import Stopper
from aifn.console.terminal import reopen_closed_streams
from aifn.functions.cancellation import call_soon
from aifn.functions.running.calling_thread import CallingThread
from aifn.functions.running.completion import Completion, capture

_T = TypeVar("_T")


class ToolThread:
    """Runs jobs one at a time, on a thread whose event loop keeps turning between them."""

    def __init__(self, stopper: Stopper) -> None:
        self._stopper = stopper
        self._first = self._server = _Server(stopper)
        self.is_serving = False

    @property
    def worker(self) -> CallingThread:
        """The thread of the next job. It is another object after a job has been abandoned."""
        return self._server.worker

    def serve_during(self, command: Callable[[], int]) -> int:
        """Run a command on a thread of its own and its jobs on this one. Give its exit code."""
        codes: queue.SimpleQueue[int] = queue.SimpleQueue()

        def direct() -> None:
            code = 1
            try:
                code = command()
            finally:
                if self._server is not self._first and self._first.is_busy:
                    sys.stderr.flush()
                    self._stopper.end_children()
                    exit_at_once(code)  # Python would wait for the main thread.
                codes.put(code)
                self._first.retire()

        self.is_serving = True
        self.worker.loop  # noqa: B018 - Made now, before two threads can race to make it.
        threading.Thread(target=direct, name="aifn-command", daemon=True).start()
        self._first.serve()
        return codes.get()

    def run(self, job: Callable[[], _T]) -> _T:
        """Run a job and wait for it.

        Raises:
            Failure: It was stopped, or had to be abandoned.
        """
        if not self.is_serving:  # The thread is another program's, and cannot be left behind.
            with self._stopper.attempt(threading.current_thread(), give_up=lambda _: None):
                return job()
        server = self._server
        answers: queue.SimpleQueue[Completion | Failure] = queue.SimpleQueue()
        answer = None
        try:
            with self._stopper.attempt(server.thread, give_up=answers.put):
                server.submit(job, answers.put)
                answer = answers.get()
        except Failure as failure:
            if self._stopper.failure:  # The command is ending too, and `Console` sees to that.
                threading.Event().wait()
            raise self._abandon(failure) if isinstance(answer, Failure) else failure from None
        assert isinstance(answer, Completion)
        result: _T = answer.unwrap()
        return result

    def run_unwatched(self, job: Callable[[], object]) -> None:
        """Run a job that talks to the user, such as a debugger, and is never to be abandoned."""
        answers: queue.SimpleQueue[Completion] = queue.SimpleQueue()
        self._server.submit(job, answers.put)
        answers.get().unwrap()

    def _abandon(self, failure: Failure) -> Failure:
        self._server.retire()
        self._server = _Server(self._stopper)
        self._server.start()
        return replace(failure, message=f"{failure.message}; it did not stop, and is still running")


class _Server:
    def __init__(self, stopper: Stopper) -> None:
        self.worker = CallingThread()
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
        self._stopper.rearm()
        outcome = capture(job)
        reopen_closed_streams()
        self.is_busy = False
        deliver(outcome)
