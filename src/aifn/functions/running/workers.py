"""The threads on which blocking tools run.

They are daemons, and none is an event loop's executor: `asyncio.run` and the interpreter both wait
for those, so a tool that never returned could not be abandoned.
"""

import abc
import collections
import contextlib
import contextvars
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from aifn.common.scoped import Scoped

_T = TypeVar("_T")
Job = Callable[[], Any]
Deliver = Callable[["Completion"], object]

_IDLE_SECONDS = 10.0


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
