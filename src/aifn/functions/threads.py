"""The threads on which blocking tools run: workers of aifn's own, or the caller's thread.

The workers are daemons, and none is an event loop's executor: `asyncio.run` and the interpreter
both wait for those, so a tool that never returned could not be abandoned.
"""

import abc
import asyncio
import collections
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from time import sleep
from typing import Any, Self, TypeVar

from aifn.common.scoped import Scoped

_T = TypeVar("_T")
Job = Callable[[], Any]
Deliver = Callable[["Completion"], object]

_IDLE_SECONDS = 10.0
_LOAN_DELAY_SECONDS = 0.005


@dataclass(slots=True)
class Completion:
    """How something ended.

    `SystemExit` and `KeyboardInterrupt` travel in one too: raised in a task or a thread of ours,
    they would end the loop or the thread instead of reaching the caller.
    """

    value: Any = None
    error: BaseException | None = None

    def unwrap(self) -> Any:
        """Return the value, or raise the exception."""
        if self.error is not None:
            raise self.error
        return self.value


def capture(function: Callable[[], object]) -> Completion:
    """Call a function and keep whatever comes of it."""
    try:
        return Completion(function())
    except BaseException as error:
        return Completion(error=error)


async def settle(awaitable: Awaitable[object]) -> Completion:
    """Await something and keep whatever comes of it."""
    try:
        return Completion(await awaitable)
    except GeneratorExit:
        raise
    except BaseException as error:
        return Completion(error=error)


class Worker(abc.ABC):
    """A thread that runs jobs in order, with no event loop running on it."""

    abandoned = False
    """A job here was given up on, and may never end."""

    @abc.abstractmethod
    def submit(self, job: Job, deliver: Deliver) -> None:
        """Queue a job from an event loop. `deliver` may be called on any thread."""

    def call(self, job: Callable[[], _T]) -> _T:
        """Run a job and wait for it."""
        return job()

    def serves_this_loop(self) -> bool:
        """Say whether the running loop can await a job here without a deadlock."""
        return True

    def release(self) -> None:  # noqa: B027 - Most workers have nothing to do.
        """Note that a call has no more jobs for this worker."""


class ThreadWorker(Worker):
    """A thread that lasts until it is stopped."""

    def __init__(self, name: str) -> None:
        self._unfinished: collections.deque[None] = collections.deque()
        self._jobs: queue.SimpleQueue[tuple[Job, Deliver] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def submit(self, job: Job, deliver: Deliver) -> None:
        self._unfinished.append(None)  # A count that needs no lock.
        self._jobs.put((job, deliver))

    def call(self, job: Callable[[], _T]) -> _T:
        if threading.current_thread() is self._thread:
            return job()
        outcomes: queue.SimpleQueue[Completion] = queue.SimpleQueue()
        context = contextvars.copy_context()
        self.submit(lambda: context.run(job), outcomes.put)
        result: _T = outcomes.get().unwrap()
        return result

    def serves_this_loop(self) -> bool:
        return threading.current_thread() is not self._thread

    @property
    def load(self) -> int:
        """How many jobs it has, running or waiting."""
        return len(self._unfinished)

    def stop(self) -> None:
        """End the thread once it has run the jobs that are queued."""
        self._jobs.put(None)

    def _serve(self) -> None:
        while entry := self._next():
            outcome = capture(entry[0])
            self._unfinished.pop()
            entry[1](outcome)
            del entry, outcome  # An idle thread should not keep the last call's arguments alive.

    def _next(self) -> tuple[Job, Deliver] | None:
        return self._jobs.get()


class _PooledWorker(ThreadWorker):
    """Belongs to one call at a time, and ends when no call has needed it for a while."""

    def release(self) -> None:
        self.abandoned = False
        _idle.append(self)

    def _next(self) -> tuple[Job, Deliver] | None:
        while True:
            try:
                return self._jobs.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with contextlib.suppress(ValueError):  # A call holds this worker.
                    _idle.remove(self)
                    return None


_idle: list[_PooledWorker] = []
_pinned: contextvars.ContextVar[Worker | None] = contextvars.ContextVar("worker", default=None)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def lease_worker() -> Worker:
    """Give a call its thread: the pinned one, or else one that it has to itself."""
    worker = _pinned.get()
    if worker and worker.serves_this_loop():
        return worker
    try:
        return _idle.pop()
    except IndexError:
        return _PooledWorker("aifn-worker")


def pinned_to(worker: Worker | None) -> Scoped[Worker | None]:
    """Run the blocking tools that are awaited in this block on one worker, whatever wraps them."""
    return Scoped(_pinned, worker)


def unpinned_context() -> contextvars.Context:
    """Copy the context for a tool. The pin was meant for its call, not for those that it makes."""
    context = contextvars.copy_context()
    if _pinned.get():
        context.run(_pinned.set, None)
    return context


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
