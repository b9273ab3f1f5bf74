"""The host that a test written in Python gets."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aifn.functions.running.calling_thread import CallingThread, LoopThread
from aifn.host.host import Host
from aifn.testing.paths import ProjectPaths


def host_for_test(file: Path, settings: dict[str, Any]) -> Iterator[Host]:
    """Yield a host for the project of a test's file, and close it afterwards."""
    project = ProjectPaths.of(file, Path.cwd())
    with contextlib.chdir(project.root):
        host = Host(project.settings(settings), worker=LoopThread())
    yield host
    with CallingThread() as thread:
        thread.run(host.aclose())
