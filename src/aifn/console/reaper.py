"""The program that ends what stopped calls have started. `children.py` starts it and informs it."""

import contextlib
import subprocess
import sys
import time

import psutil

_GRACE_SECONDS = 0.1
_TICK_SECONDS = 0.01
"""How coarsely the system records when a process began."""


def reap(parent: int, variable: str, began: str) -> None:
    """Note each stopped call's processes at once, and end them all when the input ends."""
    offset = _clock_offset()
    found: set[psutil.Process] = set()

    def note(since: str) -> None:
        found.update(_started_by(parent, variable, float(since) + offset - 2 * _TICK_SECONDS))

    note(began)
    for line in sys.stdin:
        began, _, is_stopped = line.strip().partition(" ")
        if is_stopped:
            note(began)
    if began:  # That call never ended.
        note(began)
    _end(found)


def _clock_offset() -> float:
    """Measure how processes' start times differ from the monotonic clock, by starting one."""
    with psutil.Popen(["/bin/sh", "-c", "read _"], stdin=subprocess.PIPE) as probe:
        return probe.create_time() - time.monotonic()


def _started_by(parent: int, variable: str, since: float) -> set[psutil.Process]:
    """Find the parent's descendants, and the orphans that still have its variable."""
    recent = [
        each
        for each in psutil.process_iter(["create_time"])
        if (each.info["create_time"] or 0) >= since and each != psutil.Process()
    ]
    found = set()
    for process in recent:
        with contextlib.suppress(psutil.Error):
            if variable in process.environ() or parent in (p.pid for p in process.parents()):
                found.add(process)
    return found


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
    reap(int(sys.argv[1]), *sys.argv[2:])
