"""The host that a test written in Python gets."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from aifn.functions.running.calling_thread import CallingThread
from aifn.functions.running.completion import capture
from aifn.functions.running.workers import Deliver, Job
from aifn.host.host import Host
from aifn.testing.paths import ProjectPaths

_T = TypeVar("_T")


def host_for_test(file: Path, settings: dict[str, Any]) -> Iterator[Host]:
    """Yield a host for the project of a test's file, and close it afterwards."""
    project = ProjectPaths.of(file, Path.cwd())
    with contextlib.chdir(project.root):
        host = Host(project.settings(settings), worker=_TestsOwnThread())
    yield host
    with CallingThread() as thread:
        thread.run(host.aclose())


class _TestsOwnThread:
    """Runs blocking tools on the thread that imported them, and so made their connections.

    A test's event loop stands still meanwhile, and is hidden so that a tool may run its own.
    """

    abandoned = False

    def submit(self, job: Job, deliver: Deliver) -> None:
        asyncio.get_running_loop().call_soon(self._run_between_tasks, job, deliver)

    def _run_between_tasks(self, job: Job, deliver: Deliver) -> None:
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        outcome = capture(job)
        asyncio._set_running_loop(loop)
        deliver(outcome)

    def call(self, job: Callable[[], _T]) -> _T:
        return job()

    def serves_this_loop(self) -> bool:
        return True

    def release(self) -> None:
        pass
