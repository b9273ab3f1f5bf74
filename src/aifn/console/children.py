"""Having the child processes of a call that was stopped end with the command.

aifn cannot see to that itself: a runaway tool slows every other thread to a crawl, and the last
resort for one ends aifn without running any Python. So a shell is told when each call begins and
ends. It costs next to nothing, and turns into `reaper.py` if a call is stopped or aifn dies in one.
"""

import contextlib
import math
import os
import sys
import time

VARIABLE = "AIFN_CALL"
"""Says which call started a process, even after that process's parent has gone."""

_WATCHER = """
while read -r began stopped; do running=$began; [ -z "$stopped" ] || break; done
[ -z "$running" ] || exec "$@" "$running $stopped"
"""
_WAIT_SECONDS = 0.15


class Children:
    """Keeps a watching process informed. Where there is no `/bin/sh`, it does nothing."""

    def __init__(self) -> None:
        os.environ[VARIABLE] = self._no_call = f"{os.getpid()}@none"
        self._watcher: int | None = None
        self._pipe: int | None = None
        self._has_stopped_one = False

    def call_began(self, at: float) -> None:
        """Say that a call began at this time of the monotonic clock."""
        if self._watcher is None and os.name == "posix":
            self._start()
        os.environ[VARIABLE] = f"{os.getpid()}@{at}"
        self._tell(f"{at}")

    def call_stopped(self, began: float) -> None:
        """Have the processes that the call has started so far ended with the command."""
        self._has_stopped_one = True
        self._tell(f"{began} {time.monotonic()}")

    def call_ended(self) -> None:
        """Say that no call is running."""
        os.environ[VARIABLE] = self._no_call
        self._tell("")

    def end(self, latest: float = math.inf) -> None:
        """End the stopped calls' processes. Wait a moment for that, at most until `latest`."""
        self._hang_up()
        deadline = min(time.monotonic() + _WAIT_SECONDS, latest) if self._has_stopped_one else 0
        with contextlib.suppress(ChildProcessError):
            while self._watcher and not os.waitpid(self._watcher, os.WNOHANG)[0]:
                if time.monotonic() >= deadline:
                    return
                time.sleep(0.005)

    def _start(self) -> None:
        reading, self._pipe = os.pipe()
        self._watcher = 0
        reaper = [sys.executable, "-P", "-m", "aifn.console.reaper", str(os.getpid())]
        silence = [(os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_WRONLY, 0) for n in (1, 2)]
        with contextlib.suppress(OSError):
            # Not `subprocess`, which a test's fixtures may have replaced.
            self._watcher = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", _WATCHER, "sh", *reaper],
                os.environ | {VARIABLE: self._no_call},
                file_actions=[(os.POSIX_SPAWN_DUP2, reading, 0), *silence],
                setpgroup=0,  # Ctrl-C is not meant for it.
            )
        os.close(reading)
        os.register_at_fork(after_in_child=self._hang_up)  # Or it would wait for that child.

    def _tell(self, line: str) -> None:
        with contextlib.suppress(OSError):
            if self._pipe is not None:
                os.write(self._pipe, f"{line}\n".encode())

    def _hang_up(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe is not None:
            os.close(pipe)
