"""Noticing how this process dies, and ending the processes that its tools have started.

A process whose parent has gone is recognised by a variable that it has inherited.
"""

import contextlib
import faulthandler
import io
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from subprocess import DEVNULL, PIPE, Popen
from typing import TYPE_CHECKING, NoReturn

from aifn.console import guard

if TYPE_CHECKING:
    import psutil

VARIABLE = "AIFN_CALL"
"""Holds `PID@NUMBER`: the aifn process, and the call, that started a process."""

_GRACE_SECONDS = 0.1
_TICK_SECONDS = 0.02
"""How coarsely the system records when a process began."""

exit_at_once = os._exit
"""Ends the process with no clean-up. This is the real one, whatever `watch_for_death` does."""


def open_missing_streams() -> None:
    """Stand in for a stream that the shell closed, before another file takes its descriptor."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))


def write_utf8() -> None:
    """Have files and pipes get UTF-8. On Windows, Python would give them a legacy code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def watch_for_death(descriptor: int = 2) -> None:
    """Have a crash say where it was, and keep `os._exit(0)` from passing for success."""
    faulthandler.enable(file=descriptor, all_threads=False)
    os._exit = failing_exit(descriptor)


def failing_exit(descriptor: int) -> Callable[..., NoReturn]:
    """Make a stand-in for `os._exit` that says who called it, and always exits with 1."""
    own = os.getpid()

    def exit_as_failure(status: int) -> NoReturn:
        if os.getpid() != own:  # A forked child has every right.
            exit_at_once(status)
        caller = traceback.extract_stack(limit=2)[0]
        place = f"{caller.filename}:{caller.lineno}"
        os.write(descriptor, f"error: os._exit({status}) ended the process, at {place}\n".encode())
        exit_at_once(1)

    return exit_as_failure


class CallProcesses:
    """Marks the processes that each call starts, so that those of a stopped call can be ended."""

    def __init__(self) -> None:
        self._calls = 0
        self._began = 0.0
        self._doomed: set[psutil.Process] = set()
        self.call_ended()

    def call_began(self) -> None:
        """Mark the processes that start from now on as a new call's."""
        self._calls += 1
        self._began = time.monotonic()
        os.environ[VARIABLE] = f"{os.getpid()}@{self._calls}"

    def call_ended(self) -> None:
        """Mark them as no call's."""
        os.environ[VARIABLE] = f"{os.getpid()}@none"

    def doom_last_call(self) -> None:
        """Find the processes of the last call now, while they still have their parents."""
        import psutil

        own, prefix = psutil.Process(), f"{os.getpid()}@"
        since = _process_clock() - (time.monotonic() - self._began) - _TICK_SECONDS

        def is_the_calls(process: psutil.Process) -> bool:
            if process.create_time() < since:
                return False
            # A fork shows its parent's first environment, and a child may have been given another.
            mark = _mark_of(process)
            if mark.startswith(prefix):
                return mark == f"{prefix}{self._calls}"
            return process.ppid() == own.pid

        self._doomed |= _find(is_the_calls)

    def end_doomed(self) -> None:
        """End the processes that `doom_last_call` has found."""
        doomed, self._doomed = self._doomed, set()
        if doomed:
            _end(_with_descendants(doomed))


def end_family(pids: Iterable[int]) -> None:
    """End these aifn processes, if they still run, and all that they have started."""
    import psutil

    pids = set(pids)
    prefixes = tuple(f"{pid}@" for pid in pids)

    def is_member(process: psutil.Process) -> bool:
        return process.pid in pids or _mark_of(process).startswith(prefixes)

    _end(_find(is_member))


def _process_clock() -> float:
    """Return the present time as psutil gives the start of a process."""
    import psutil

    if sys.platform == "linux":  # The boot time is in whole seconds, so `time()` would be off.
        return psutil.boot_time() + time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.time()


def _mark_of(process: "psutil.Process") -> str:
    return process.environ().get(VARIABLE, "")


def _find(is_wanted: Callable[["psutil.Process"], bool]) -> set["psutil.Process"]:
    """Find some processes, with their descendants. This one is never among them."""
    import psutil

    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and is_wanted(process):
                found.add(process)
    return _with_descendants(found)


def _with_descendants(processes: set["psutil.Process"]) -> set["psutil.Process"]:
    """Add the descendants of some processes. Each search for them reads all that are running."""
    import psutil

    descendants: set[psutil.Process] = set()
    for process in sorted(processes, key=lambda each: each.pid):
        with contextlib.suppress(psutil.Error):
            if process not in descendants:
                descendants.update(process.children(recursive=True))
    return (processes | descendants) - {psutil.Process()}


def _end(processes: set["psutil.Process"]) -> None:
    import psutil

    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(map(_is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.005)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _is_running(process: "psutil.Process") -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Guard:
    """Starts and informs `guard.py`, which cleans up if this process ends without dismissing it."""

    def __init__(self) -> None:
        # On Windows a virtual environment's Python is only a launcher of the process to end.
        python = vars(sys)["_base_executable"] if sys.platform == "win32" else sys.executable
        command = [python, "-I", "-S", guard.__file__, str(os.getpid()), *sys.path]
        self._process = Popen(
            command,
            bufsize=0,
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            # Ctrl-C is not meant for it. Each system ignores the other's way to say so.
            start_new_session=True,
            creationflags=0x200 if sys.platform == "win32" else 0,  # CREATE_NEW_PROCESS_GROUP
        )
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        if sys.platform != "win32":  # It would wait for a forked child to close the pipe too.
            os.register_at_fork(after_in_child=self._pipe.close)

    def watch(self, pid: int) -> None:
        """Have it clean up after a child process too."""
        with contextlib.suppress(OSError):
            self._pipe.write(f"watch {pid}\n".encode())

    def enforce(self, number: signal.Signals) -> None:
        """Have it kill this process if that has not ended soon after a signal."""
        if sys.platform != "win32":
            # `faulthandler` writes from inside the signal handler, where no lock can delay it.
            faulthandler.register(number, self._pipe, all_threads=False, chain=True)

    def spare(self, number: signal.Signals) -> None:
        """Undo `enforce`."""
        if sys.platform != "win32":
            faulthandler.unregister(number)

    def dismiss(self) -> None:
        """End it, since this process has cleaned up by itself."""
        if not self._pipe.closed:
            self._process.kill()
            self._process.wait()
            self._pipe.close()
