"""Following the threads, tasks and pool jobs that a case starts. Each is called a strand.

Two requests that did not overlap may still be concurrent: a pool ran them one after the other this
time, and may not the next. Who started whom tells the two apart.
"""

import asyncio
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple
from unittest import mock

_GRACE = 2.0
"""For how many seconds a case waits for the work that its tools have left running."""


class Strand(NamedTuple):
    births: tuple[int, ...] = ()
    """The ticks at which its ancestors, and then itself, were started. The case's own has none."""
    is_thread: bool = False


class Span(NamedTuple):
    """Who made a request, and the ticks at which it began and ended."""

    strand: Strand
    start: int
    end: int

    def precedes(self, later: "Span") -> bool:
        """Return whether this had ended when the line of strands that led to `later` forked off."""
        forks = itertools.zip_longest(self.strand.births, later.strand.births)
        fork = next((theirs for own, theirs in forks if own != theirs), None)
        return self.end < (fork or later.start)


class Strands:
    """Knows which strand is running."""

    def __init__(self) -> None:
        self.tick = itertools.count(1).__next__
        self.threads: list[threading.Thread] = []
        """The threads that the tools have started, apart from the workers of a pool."""
        self._jobs: list[Future[Any]] = []
        self._strands: dict[object, Strand] = {}

    def current(self) -> Strand:
        """Give the strand of the running task, or else of the running thread."""
        with contextlib.suppress(RuntimeError, KeyError):
            return self._strands[asyncio.current_task()]
        return self._strands.get(threading.current_thread(), Strand())

    def _child(self, *, is_thread: bool) -> Strand:
        return Strand((*self.current().births, self.tick()), is_thread)

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        """Note each strand that starts, and at the end give those that still run time to finish."""
        loop, pool, thread = asyncio.BaseEventLoop, ThreadPoolExecutor, threading.Thread
        real_create, real_submit, real_start = loop.create_task, pool.submit, thread.start

        def create_task(*arguments: Any, **options: Any) -> Any:
            task = real_create(*arguments, **options)
            self._strands[task] = self._child(is_thread=False)
            return task

        def submit(executor: Any, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            strand = self._child(is_thread=True)

            def run() -> Any:
                self._strands[threading.current_thread()] = strand
                return job(*args, **kwargs)

            future = real_submit(executor, run)
            self._jobs.append(future)
            return future

        def start(new: threading.Thread) -> None:
            if not new.name.startswith("aifn"):
                self._strands[new] = self._child(is_thread=True)
            is_own = new in self._strands and not _is_pool_worker(new)
            real_start(new)
            if is_own:
                self.threads.append(new)

        with (
            mock.patch.object(loop, "create_task", create_task),
            mock.patch.object(pool, "submit", submit),
            mock.patch.object(thread, "start", start),
        ):
            try:
                yield
            finally:
                self._wait()

    def _wait(self) -> None:
        end = time.monotonic() + _GRACE
        running = wait(self._jobs, _GRACE).not_done
        for thread in self.threads:
            if not thread.daemon:
                thread.join(max(end - time.monotonic(), 0))
        if running:
            self.threads += filter(_is_pool_worker, threading.enumerate())


def _is_pool_worker(thread: threading.Thread) -> bool:
    """Such a thread goes on to serve other cases."""
    code = getattr(thread, "_target", None) or type(thread)
    return getattr(code, "__module__", "").startswith(("concurrent.futures", "anyio"))
