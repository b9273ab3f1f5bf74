"""Making a timeout, Ctrl-C or SIGTERM end the process within a second, whatever the tool is doing.

No one mechanism can. A signal handler waits while SQLite runs a query, a watchdog thread waits
while a regex holds the interpreter lock, and some C code holds off both. So each is tried, the
gentlest first:

    0.0 s   the token fires
    0.3 s   `KeyboardInterrupt` is raised in the main thread, so that `finally` blocks run
    0.7 s   the watchdog thread reports the failure and exits
    0.9 s   C code ends the process: `faulthandler` for a timeout, a waiting shell for a signal
"""

import asyncio
import contextlib
import faulthandler
import os
import select
import signal
import socket
import subprocess
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Self

from aifn.console.failures import Failure
from aifn.console.frames import is_pythons_own, where_the_tool_is
from aifn.functions.cancellation import WithdrawingToken

_INTERRUPT_SECONDS = 0.3
_GIVE_UP_SECONDS = 0.7
_KILL_SECONDS = 0.9
_SIGNALS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated"}
_IS_POSIX = os.name == "posix"

# `faulthandler` writes to this shell from inside the signal handler, where no lock can delay it.
# The end of its input means that aifn has ended by itself.
_EXECUTIONER = f"""
read -r _ || exit
(sleep {_KILL_SECONDS}; kill -9 $PPID) & cat >/dev/null; kill $!
"""


class Stopper:
    """Watches over a command. Use it on the main thread."""

    def __init__(self, give_up: Callable[[Failure], object]) -> None:
        self.token = WithdrawingToken()
        self.failure: Failure | None = None
        """Why the command is being stopped."""
        self._give_up = give_up
        self._once = threading.Lock()
        self._finished = threading.Event()
        self._timeout: float | None = None
        self._deadline: float | None = None
        self._stopped_at = 0.0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_calling = False
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._alarms, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(self._bell.fileno()))
        for number in (*_SIGNALS, *([signal.SIGALRM] if _IS_POSIX else [])):
            self._undo.callback(signal.signal, number, signal.signal(number, self._on_signal))
        if _IS_POSIX:
            self._hire_executioner()
            # A worker that `multiprocessing` forks gets SIGTERM in the ordinary course of things.
            os.register_at_fork(after_in_child=self._undo.close)
        threading.Thread(target=self._watch, name="aifn-watchdog", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        self._set_alarm(0)
        if self.failure is None:  # Otherwise the last resorts stay armed until the process is gone.
            self._ring()
            self._undo.close()

    def _hire_executioner(self) -> None:
        with contextlib.suppress(OSError):  # With no shell there is one resort fewer.
            self._executioner = shell = subprocess.Popen(
                ["/bin/sh", "-c", _EXECUTIONER],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert shell.stdin is not None
            self._undo.callback(shell.stdin.close)
            for number in _SIGNALS:
                faulthandler.register(number, shell.stdin, all_threads=False, chain=True)
                self._undo.callback(faulthandler.unregister, number)

    @contextlib.contextmanager
    def calling(self, timeout: float | None, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        """Mark the time during which a tool runs, and bound it."""
        self._is_calling, self._timeout, self._loop = True, timeout, loop
        if timeout is not None:
            self._deadline = time.monotonic() + timeout
            self._set_alarm(timeout)
            faulthandler.dump_traceback_later(timeout + _KILL_SECONDS, exit=True, file=2)
            self._ring()
        try:
            yield
        finally:
            self._is_calling, self._deadline = False, None
            if self.failure is None:
                self._set_alarm(0)
                faulthandler.cancel_dump_traceback_later()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._notice(number)
        if self.failure is None or self._finished.is_set():
            return
        if not self._is_calling or time.monotonic() >= self._stopped_at + _INTERRUPT_SECONDS:
            raise KeyboardInterrupt

    def _watch(self) -> None:
        while self.failure is None and not self._finished.is_set():
            deadline = self._deadline
            wait = None if deadline is None else max(0.0, deadline - time.monotonic())
            ready, _, _ = select.select([self._alarms], [], [], wait)
            for number in self._alarms.recv(64) if ready else [0]:
                if not self._finished.is_set():
                    self._notice(number)
        if self.failure is not None:
            time.sleep(max(0.0, self._stopped_at + _GIVE_UP_SECONDS - time.monotonic()))
            self._give_up(self.failure)

    def _notice(self, number: int) -> None:
        if number in _SIGNALS:
            self._stop("interrupted", _SIGNALS[signal.Signals(number)])
        elif self._deadline is not None and time.monotonic() >= self._deadline:
            self._stop("timeout", f"timed out after {self._timeout:g} s")

    def _stop(self, kind: str, message: str) -> None:
        if not self._once.acquire(blocking=False):
            return
        self._stopped_at = time.monotonic()
        failure = self.failure = Failure(kind, message)
        self._set_alarm(_INTERRUPT_SECONDS)
        self._ring()
        if self._is_calling and (stack := where_the_tool_is(self._loop)):
            last = next((f for f in reversed(stack) if not is_pythons_own(f)), stack[-1])
            failure.message += f", in {last.name} at {last.filename}:{last.lineno}"
            failure.trace = "The tool was here:\n" + "".join(traceback.format_list(stack)).rstrip()
        self.token.cancel()

    def _ring(self) -> None:
        with contextlib.suppress(OSError):
            self._bell.send(b"\0")

    def _set_alarm(self, seconds: float) -> None:
        if _IS_POSIX:
            signal.setitimer(signal.ITIMER_REAL, seconds)
