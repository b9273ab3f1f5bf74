"""Hearing of signals on any thread, even while the main one is held up in C code."""

import contextlib
import faulthandler
import os
import select
import signal
import socket
import subprocess
import threading
import time
import weakref
from collections.abc import Callable

KILL_SECONDS = 0.9

_IS_POSIX = os.name == "posix"
_ALARM = [signal.SIGALRM] if _IS_POSIX else []

# `faulthandler` writes to this shell from inside the signal handler, where no lock can delay it.
# The end of its input means that aifn has ended by itself.
_EXECUTIONER = f"""
read -r _ || exit
(sleep {KILL_SECONDS}; kill -9 $PPID) & cat >/dev/null; kill $!
"""


class Signals:
    """The alarm and some other signals. Those end the process if nothing else does."""

    def __init__(self, *numbers: signal.Signals) -> None:
        self.numbers = numbers
        self._undo = contextlib.ExitStack()
        self._handler: Callable[[int, object], None] = lambda *_: None
        # Made now: under pytest, a fixture may forbid new sockets by the time of `open`.
        self._alarms, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        for end in (self._alarms, self._bell):
            weakref.finalize(self, end.close).atexit = False

    def open(self, handle: Callable[[int], None]) -> None:
        """Begin to call `handle` on the main thread, and to wake whoever is in `wait`."""
        self._handler = lambda number, _: handle(number)
        if threading.current_thread() is not threading.main_thread():
            return
        self._undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(self._bell.fileno()))
        for number in (*self.numbers, *_ALARM):
            self._undo.callback(signal.signal, number, signal.signal(number, self._handler))
        if _IS_POSIX and self.numbers:
            self._hire_executioner()
            # A worker that `multiprocessing` forks gets SIGTERM in the ordinary course of things.
            os.register_at_fork(after_in_child=self._undo.close)

    def release(self) -> None:
        """Put everything back as it was."""
        self._undo.close()

    def rearm(self) -> None:
        """Put the handlers back in place, if this is the thread that can."""
        if threading.current_thread() is threading.main_thread():
            signal.set_wakeup_fd(self._bell.fileno())
            for number in (*self.numbers, *_ALARM):
                if signal.getsignal(number) is not self._handler:
                    signal.signal(number, self._handler)

    def spare(self, number: signal.Signals) -> None:
        """Do not end the process for this signal."""
        if _IS_POSIX:
            faulthandler.unregister(number)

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
            for number in self.numbers:
                faulthandler.register(number, shell.stdin, all_threads=False, chain=True)
                self._undo.callback(faulthandler.unregister, number)

    def wait(self, until: float | None) -> bytes:
        """Give the numbers of the next signals, or a zero for a `ring` or when the time is up."""
        seconds = None if until is None else max(0.0, until - time.monotonic())
        ready, _, _ = select.select([self._alarms], [], [], seconds)
        return self._alarms.recv(64) if ready else b"\0"

    def ring(self) -> None:
        """End a `wait`."""
        with contextlib.suppress(OSError):
            self._bell.send(b"\0")

    def set_alarm(self, seconds: float) -> None:
        """Have the main thread's handler called after a while, or with zero not at all."""
        if _ALARM and signal.getsignal(_ALARM[0]) is self._handler:
            signal.setitimer(signal.ITIMER_REAL, seconds)


def interrupt_thread(thread: threading.Thread) -> None:
    """Raise `KeyboardInterrupt` in a thread that signals cannot reach, when it next runs Python."""
    import ctypes

    identity, error = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(KeyboardInterrupt)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, error)
