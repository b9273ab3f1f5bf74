"""Making a timeout, Ctrl-C or SIGTERM take effect within a second, whatever the tool is doing.

No one mechanism can. A signal handler waits while SQLite runs a query, a watchdog thread waits
while a regex holds the interpreter lock, and some C code holds off both. So each is tried, the
gentlest first:

    0.0 s   the token is cancelled
    0.3 s   `KeyboardInterrupt` is raised in the tool's thread, so that `finally` blocks run
    0.7 s   the watchdog thread gives up, and reports where the tool was
    0.9 s   the process is ended from outside Python: by its supervisor, `faulthandler` or the guard
"""

import asyncio
import contextlib
import faulthandler
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

from aifn.console.failures import Failure, is_pythons_own, where_the_tool_is
from aifn.console.processes import CallProcesses, Guard
from aifn.functions.inputs import WithdrawingToken

INTERRUPTIONS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated"}

_INTERRUPT_SECONDS = 0.3
_GIVE_UP_SECONDS = 0.7
_LONGEST_TIMEOUT = 365 * 24 * 3600
_ALARM = [] if sys.platform == "win32" else [signal.SIGALRM]

GiveUp = Callable[[Failure], object]
SetDeadline = Callable[[float | None], object]
"""Is told of each timeout, and with `None` that the call has ended. It must end a late process."""


def exit_when_late(seconds: float, descriptor: int = 2) -> SetDeadline:
    """Make the `SetDeadline` of a process with no supervisor: it prints its stack and exits."""

    def set_deadline(timeout: float | None) -> None:
        if timeout is None:
            faulthandler.cancel_dump_traceback_later()
        else:
            faulthandler.dump_traceback_later(timeout + seconds, exit=True, file=descriptor)

    return set_deadline


@dataclass(eq=False)
class _Work:
    """Something that can be stopped: the command, or one attempt within it."""

    thread: threading.Thread
    give_up: GiveUp
    token: WithdrawingToken = field(default_factory=WithdrawingToken)
    failure: Failure | None = None
    stopped_at: float = 0.0
    timeout: float | None = None
    deadline: float | None = None
    loop: asyncio.AbstractEventLoop | None = None
    """Set for as long as a tool is being called."""
    escalations: int = 0
    once: threading.Lock = field(default_factory=threading.Lock)

    @property
    def due(self) -> float | None:
        """When the watchdog must next look at it."""
        if self.failure is None:
            return self.deadline
        delays = (_INTERRUPT_SECONDS, _GIVE_UP_SECONDS)[self.escalations :]
        return self.stopped_at + delays[0] if delays else None


class Stopper:
    """Stops the work of this process. It does so while it is entered, on the main thread."""

    def __init__(self, give_up: GiveUp, set_deadline: SetDeadline, guard: Guard | None) -> None:
        """With a `guard` it handles Ctrl-C and SIGTERM too. Without one, only timeouts."""
        self.set_deadline = set_deadline
        self.processes = CallProcesses()
        self._command = self._current = _Work(threading.current_thread(), give_up)
        self._guard = guard
        self._signals = _Signals([*INTERRUPTIONS] if guard else [], guard)
        self._survives_ctrl_c = False
        self._is_finished = False
        self._next_look: float | None = None
        """When the watchdog will wake by itself, if it is known to."""

    @property
    def failure(self) -> Failure | None:
        """Why the command is being stopped."""
        return self._command.failure

    @property
    def token(self) -> WithdrawingToken:
        """The token for a call that is made now."""
        return self._current.token

    @property
    def is_in_attempt(self) -> bool:
        """Whether a timeout would stop only an attempt, and not the command."""
        return self._current is not self._command

    def __enter__(self) -> Self:
        self._is_finished = False
        self._signals.open(self._on_signal)
        self._watchdog = threading.Thread(target=self._watch, name="aifn-watchdog", daemon=True)
        self._watchdog.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_finished = True
        self._signals.set_alarm(0)
        if self.failure is None:  # Otherwise the last resorts stay armed until the process is gone.
            self._signals.ring()
            self._watchdog.join()
            self._signals.release()

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Leave the signals to someone else for a while, with no thread of its own running."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def survive_ctrl_c(self) -> None:
        """From now on let Ctrl-C stop only the attempt, and nothing but SIGTERM the process."""
        self._survives_ctrl_c = True
        self.set_deadline = lambda _: None
        if self._guard:
            self._guard.spare(signal.SIGINT)

    def reclaim_signals(self) -> None:
        """Take the signals back from a debugger or a library that a tool has used."""
        self._signals.reclaim()

    @contextlib.contextmanager
    def attempt(
        self, thread: threading.Thread | None = None, give_up: GiveUp | None = None
    ) -> Iterator[None]:
        """Mark work that can be stopped while the command goes on. It is on this thread by default.

        Raises:
            Failure: It was stopped.
        """
        work = _Work(thread or threading.current_thread(), give_up or self._command.give_up)
        self._current = work
        try:
            yield
        except BaseException:
            if work.failure is None:
                raise
        finally:
            self._current = self._command
            if work.timeout is not None or work.failure:
                self._disarm()
        if work.failure:
            raise work.failure

    @contextlib.contextmanager
    def calling(self, timeout: float | None, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        """Mark the time during which a tool runs, and bound it."""
        work = self._current
        if work.failure or work.thread is not threading.current_thread():
            raise KeyboardInterrupt  # This work was stopped or abandoned before it came so far.
        self.processes.call_began()
        work.timeout, work.loop = timeout, loop
        if timeout is not None:
            self._arm(work, timeout)
        try:
            yield
        except KeyboardInterrupt:  # Under pytest or a supervisor, that is how Ctrl-C arrives.
            self._stop(work, Failure("interrupted", INTERRUPTIONS[signal.SIGINT]))
            raise
        finally:
            work.loop = work.deadline = None
            if work is self._current:
                self._end_call(work)
        if work.failure:  # A tool that stopped when it was asked to has not succeeded.
            raise work.failure

    def _end_call(self, work: _Work) -> None:
        if work.failure:  # It may have started more processes since it was told to stop.
            self.processes.doom_last_call()
        elif work.timeout is not None:
            work.timeout = None
            self._disarm()
        self.processes.call_ended()

    def _arm(self, work: _Work, timeout: float) -> None:
        work.deadline = time.monotonic() + timeout
        self._signals.set_alarm(timeout)
        self.set_deadline(timeout)
        if self._next_look is None or self._next_look > work.deadline:
            self._signals.ring()

    def _disarm(self) -> None:
        if self.failure is None:
            self._signals.set_alarm(0)
            self.set_deadline(None)

    def _on_signal(self, number: int) -> None:
        """Run on the main thread, which may be the only one that can get the interpreter lock."""
        work = self._current
        if work.thread is not threading.main_thread():  # Abandoned, so this is long overdue.
            return
        self._notice(number)
        if work.failure is None or self._is_finished:
            return
        if work.loop is None or time.monotonic() >= work.stopped_at + _INTERRUPT_SECONDS:
            raise KeyboardInterrupt

    def _watch(self) -> None:
        while self.failure or not self._is_finished:
            self._next_look = None
            dues = [due for due in (self._current.due, self._command.due) if due is not None]
            self._next_look = min(dues, default=None)
            for number in self._signals.wait(self._next_look):
                if not self._is_finished:
                    self._notice(number)
            for work in dict.fromkeys([self._current, self._command]):
                self._escalate(work)

    def _escalate(self, work: _Work) -> None:
        due = work.due
        if work.failure is None or due is None or time.monotonic() < due:
            return
        work.escalations += 1
        if work.escalations > 1:
            work.give_up(work.failure)
        elif work.thread is not threading.main_thread() or not _ALARM:
            _interrupt_thread(work.thread)  # An alarm does this for the main thread.

    def _notice(self, number: int) -> None:
        work = self._current
        if number in self._signals.numbers:
            failure = Failure("interrupted", INTERRUPTIONS[signal.Signals(number)])
            is_fatal = number == signal.SIGTERM or not self._survives_ctrl_c
            if is_fatal and work is not self._command:
                self._stop(self._command, failure)
            if is_fatal or work is not self._command:
                self._stop(work, failure)
        elif work.deadline is not None and time.monotonic() >= work.deadline:
            self._stop(work, Failure("timeout", f"timed out after {work.timeout:g} s"))

    def _stop(self, work: _Work, failure: Failure) -> None:
        if not work.once.acquire(blocking=False):
            return
        work.stopped_at, work.failure = time.monotonic(), failure
        self._signals.set_alarm(_INTERRUPT_SECONDS)
        self._signals.ring()
        loop = work.loop
        if loop:
            add_place(failure, where_the_tool_is(work.thread, loop))
        work.token.cancel()
        if loop:
            with _switching_often():
                self.processes.doom_last_call()


def add_place(failure: Failure, stack: list[traceback.FrameSummary]) -> None:
    """Add to a failure where the tool was when it was stopped."""
    if stack:
        last = next((frame for frame in reversed(stack) if not is_pythons_own(frame)), stack[-1])
        failure.message += f", in {last.name} at {last.filename}:{last.lineno}"
        failure.trace = "The tool was here:\n" + "".join(traceback.format_list(stack)).rstrip()


@contextlib.contextmanager
def _switching_often() -> Iterator[None]:
    """After each system call a thread waits for the lock, which a runaway tool keeps for 5 ms."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


class _Signals:
    """Hears of signals on any thread, even while the main one is held up in C code."""

    def __init__(self, numbers: list[signal.Signals], guard: Guard | None) -> None:
        self.numbers = numbers
        self._guard = guard
        self._undo = contextlib.ExitStack()
        self._handler: Callable[[int, object], None] = lambda *_: None
        # Made now: under pytest, a fixture may forbid new sockets by the time of `open`.
        self._alarms, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        for end in (self._alarms, self._bell):
            weakref.finalize(self, end.close).atexit = False
        if guard and sys.platform != "win32":
            # A worker that `multiprocessing` forks gets SIGTERM in the ordinary course of things.
            os.register_at_fork(after_in_child=self._undo.close)

    def open(self, handle: Callable[[int], None]) -> None:
        """Begin to call `handle` on the main thread, and to wake whoever is in `wait`."""
        self._handler = lambda number, _: handle(number)
        if threading.current_thread() is not threading.main_thread():
            return
        self._undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(self._bell.fileno()))
        for number in (*self.numbers, *_ALARM):
            self._undo.callback(signal.signal, number, signal.signal(number, self._handler))
        for number in self.numbers:
            assert self._guard is not None
            self._guard.enforce(number)
            self._undo.callback(self._guard.spare, number)

    def release(self) -> None:
        """Put everything back as it was."""
        self._undo.close()

    def reclaim(self) -> None:
        """Put the handlers back in place, if this is the thread that can."""
        if threading.current_thread() is threading.main_thread():
            signal.set_wakeup_fd(self._bell.fileno())
            for number in (*self.numbers, *_ALARM):
                if signal.getsignal(number) is not self._handler:
                    signal.signal(number, self._handler)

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


def _interrupt_thread(thread: threading.Thread) -> None:
    """Raise `KeyboardInterrupt` in a thread that signals cannot reach, when it next runs Python."""
    import ctypes

    identity, error = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(KeyboardInterrupt)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, error)


def checked_timeout(seconds: float | str | None, label: str = "--timeout") -> float | None:
    """Return a timeout as a number, refusing one that no timer can be set to."""
    with contextlib.suppress(ValueError):
        if seconds is None or 0 < float(seconds) <= _LONGEST_TIMEOUT:
            return None if seconds is None else float(seconds)
    raise Failure("usage", f"{label} takes a number of seconds above zero, up to a year")
