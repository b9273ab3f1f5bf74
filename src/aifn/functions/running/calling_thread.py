"""Running async code and blocking tools in turn on the caller's own thread."""

import asyncio
import collections
import contextlib
import queue
import threading
from collections.abc import Awaitable
from functools import cached_property
from time import sleep
from typing import Self, TypeVar

from aifn.functions.running.workers import Deliver, Job, Worker, capture, pinned_to, settle

_T = TypeVar("_T")
_LOAN_DELAY_SECONDS = 0.005


def loop_is_running() -> bool:
    """Say whether this thread is inside an event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def refuse_running_loop() -> None:
    """Raise if waiting here would block an event loop that the call itself needs."""
    if loop_is_running():
        raise RuntimeError(
            "this call has async parts and an event loop is already running; "
            "use `await function.invoke(...)` instead of invoke_sync"
        )


class CallingThread(Worker):
    """A worker that is the current thread, and that owns an event loop as well.

    A blocking tool needs a thread with no running loop, and what it touches may be tied to the
    thread that made it, as a `sqlite3` connection is. So the loop runs here between jobs, and is
    lent to a helper thread during each, which keeps timers and other tasks going.
    """

    def __init__(self) -> None:
        self._jobs: collections.deque[tuple[Job, Deliver]] = collections.deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if "loop" not in vars(self):
            return
        loans = vars(self).pop("_loans", None)
        if loans:
            loans.put(None)
        with contextlib.closing(self.loop):
            leftovers = asyncio.all_tasks(self.loop)
            for task in leftovers:
                task.cancel()
            self.run(_shut_down(leftovers))

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The event loop, which is made when it is first needed."""
        return asyncio.new_event_loop()

    def run(self, awaitable: Awaitable[_T]) -> _T:
        """Await something. The blocking tools that it awaits run on this thread."""
        with pinned_to(self):
            task = self.loop.create_task(settle(awaitable))
        task.add_done_callback(lambda _: self.loop.stop())
        try:
            self._serve_until_done(task)
        except (KeyboardInterrupt, SystemExit):
            task.cancel()
            self._serve_until_done(task)
            raise
        result: _T = task.result().unwrap()
        return result

    def _serve_until_done(self, task: "asyncio.Task[_T]") -> None:
        while self._jobs or not task.done():
            if self._jobs:
                job, deliver = self._jobs.popleft()
                loan = _Loan(self.loop)
                self._loans.put(loan)
                try:
                    outcome = capture(job)
                finally:
                    loan.recall()
                deliver(outcome)
            else:
                self.loop.run_forever()

    @cached_property
    def _loans(self) -> "queue.SimpleQueue[_Loan | None]":
        loans: queue.SimpleQueue[_Loan | None] = queue.SimpleQueue()

        def take_up() -> None:
            # It sleeps even if the job is over, or each of many quick jobs would wake it.
            for loan in iter(loans.get, None):
                if loans.empty():  # Or else a later job has begun.
                    sleep(_LOAN_DELAY_SECONDS)
                    loan.take_up()

        threading.Thread(target=take_up, name="aifn-loop", daemon=True).start()
        return loans

    def submit(self, job: Job, deliver: Deliver) -> None:
        self._jobs.append((job, deliver))
        self.loop.stop()

    def serves_this_loop(self) -> bool:
        return asyncio.get_running_loop() is vars(self).get("loop")

    def release(self) -> None:
        self.abandoned = False


class _Loan:
    """An event loop on offer to the helper thread for one job. Most jobs end before it is taken."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._is_over = False
        self._in_use = threading.Lock()

    def take_up(self) -> None:
        with self._in_use:
            while not self._is_over:
                self._loop.run_forever()

    def recall(self) -> None:
        if self._in_use.acquire(blocking=False):
            self._is_over = True
        else:
            self._loop.call_soon_threadsafe(self._end)
            self._in_use.acquire()
        self._in_use.release()

    def _end(self) -> None:
        self._is_over = True
        self._loop.stop()


async def _shut_down(cancelled: "set[asyncio.Task[object]]") -> None:
    await asyncio.gather(*cancelled, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()


class LoopThread(Worker):
    """A worker that runs each job on the calling thread, even if an event loop is running there.

    That loop is blocked during the job, and is hidden so that the tool can run a loop of its own.
    """

    def submit(self, job: Job, deliver: Deliver) -> None:
        asyncio.get_running_loop().call_soon(self._run_between_tasks, job, deliver)

    def _run_between_tasks(self, job: Job, deliver: Deliver) -> None:
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        outcome = capture(job)
        asyncio._set_running_loop(loop)
        deliver(outcome)
