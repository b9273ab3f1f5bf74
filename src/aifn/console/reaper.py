"""The program that ends what stopped calls have started. `children.py` starts it and informs it."""

import contextlib
import itertools
import math
import subprocess
import sys
import time

import psutil

from aifn.console.children import VARIABLE

_GRACE_SECONDS = 0.1
_TICK_SECONDS = 0.01
"""How coarsely the system records when a process began."""


def reap(parent: int, first_line: str) -> None:
    """Note each stopped call's processes at once, and end them all when the input ends.

    A line has the time at which a call began and, if it has been stopped, the time of that.
    """
    offset = _clock_offset()
    found: set[psutil.Process] = set()

    def note(began: str, until: float) -> None:
        since = float(began) + offset - 2 * _TICK_SECONDS
        found.update(_started_by(parent, f"{parent}@{began}", since, until + offset))

    for line in itertools.chain([first_line], sys.stdin):
        began, _, stopped = line.strip().partition(" ")
        if stopped:
            note(began, float(stopped))
    if began:  # That call never ended.
        note(began, math.inf)
    _end(found)


def _clock_offset() -> float:
    """Measure how processes' start times differ from the monotonic clock, by starting one."""
    with psutil.Popen(["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE) as probe:
        return probe.create_time() - time.monotonic()


def _started_by(parent: int, call: str, since: float, until: float) -> set[psutil.Process]:
    """Find a call's processes, with their own children."""
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.create_time() < since:
                continue
            # A fork shows its parent's first environment, and a child may have been given another.
            inherited = process.environ().get(VARIABLE, "")
            is_unmarked = not inherited.startswith(f"{parent}@")
            is_child = process.ppid() == parent and process.create_time() <= until
            if inherited == call or (is_unmarked and is_child):
                found.update([process, *process.children(recursive=True)])
    return found - {psutil.Process()}


def _end(processes: set[psutil.Process]) -> None:
    for process in [*processes]:
        with contextlib.suppress(psutil.Error):
            processes.update(process.children(recursive=True))
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(map(_is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.005)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    reap(int(sys.argv[1]), sys.argv[2])
