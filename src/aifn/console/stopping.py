"""Making a timeout, Ctrl-C or SIGTERM take effect within a second, whatever the tool is doing.

No one mechanism can. A signal handler waits while SQLite runs a query, a watchdog thread waits
while a regex holds the interpreter lock, and some C code holds off both. So each is tried, the
gentlest first:

    0.0 s   the token fires
    0.3 s   `KeyboardInterrupt` is raised in the tool's thread, so that `finally` blocks run
    0.7 s   the watchdog thread gives up: it ends the command, or abandons the attempt
    0.9 s   C code ends the process: `faulthandler` for a timeout, a waiting shell for a signal
"""

import asyncio
import contextlib
import faulthandler
import math
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

from aifn.console.children import Children
from aifn.console.failures import Failure
from aifn.console.frames import is_pythons_own, where_the_tool_is
from aifn.console.signals import KILL_SECONDS, Signals, interrupt_thread
from aifn.functions.cancellation import WithdrawingToken

_INTERRUPT_SECONDS = 0.3
_GIVE_UP_SECONDS = 0.7
_ATTEMPT_KILL_SECONDS = 10.0
"""The end of the process costs the attempts to come, so C code is given longer to return."""
_WORDS = {signal.SIGINT: "interrupted", signal.SIGTERM: "terminated"}
_LONGEST_TIMEOUT = 365 * 24 * 3600

GiveUp = Callable[[Failure], object]


@dataclass(eq=False)
class _Watch:
    """Something that can be stopped: the command, or one attempt within it."""

    thread: threading.Thread
    give_up: GiveUp
    token: WithdrawingToken = field(default_factory=WithdrawingToken)
    failure: Failure | None = None
    began_at: float = 0.0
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
    """Watches over a command. Enter it on the main thread."""

    def __init__(
        self, give_up: GiveUp, signals: Signals | None = None, last_words: int = 2
    ) -> None:
        """`last_words` is the descriptor for the stack of a process that has to be ended."""
        self._last_words = last_words
        self._command = self._current = _Watch(threading.current_thread(), give_up)
        self._signals = signals or Signals(*_WORDS)
        self._children = Children()
        self._survives_ctrl_c = False
        self._is_finished = False

    @property
    def failure(self) -> Failure | None:
        """Why the command is being stopped."""
        return self._command.failure

    @property
    def token(self) -> WithdrawingToken:
        """The token for a call that is made now."""
        return self._current.token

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

    def end_children(self) -> None:
        """End the processes of the stopped calls, without waiting so long that aifn is killed."""
        command = self._command
        self._children.end(command.stopped_at + _GIVE_UP_SECONDS if command.failure else math.inf)

    def stop_leftovers(self) -> None:
        """End the child processes of the command's last call, which has outlasted its timeout."""
        self._children.call_stopped(self._command.began_at)
        self._children.end()

    def survive_ctrl_c(self) -> None:
        """From now on let Ctrl-C stop only the attempt, and nothing but SIGTERM the process."""
        self._survives_ctrl_c = True
        self._signals.spare(signal.SIGINT)

    def rearm(self) -> None:
        """Take the signals back from a debugger or a library that a tool has used."""
        self._signals.rearm()

    @contextlib.contextmanager
    def attempt(self, thread: threading.Thread, give_up: GiveUp) -> Iterator[None]:
        """Mark work on a thread that can be stopped, or given up, while the command goes on."""
        watch = self._current = _Watch(thread, give_up)
        try:
            yield
        except BaseException:
            if watch.failure is None:
                raise
        finally:
            self._current = self._command
            self._disarm()
        if watch.failure:
            raise watch.failure

    @contextlib.contextmanager
    def calling(self, timeout: float | None, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        """Mark the time during which a tool runs, and bound it."""
        watch = self._current
        if watch.failure or watch.thread is not threading.current_thread():
            raise KeyboardInterrupt  # This work was stopped or abandoned before it came so far.
        watch.began_at = time.monotonic()
        self._children.call_began(watch.began_at)
        watch.timeout, watch.loop = timeout, loop
        if timeout is not None:
            self._arm(watch, timeout)
        try:
            yield
        finally:
            watch.loop = watch.deadline = None
            if watch is self._current:
                if watch.failure:  # It may have started more since it was told to stop.
                    self._children.call_stopped(watch.began_at)
                self._children.call_ended()
            if watch is self._current and watch.failure is None and timeout is not None:
                self._disarm()
        if watch.failure:  # A tool that stopped when it was asked to has not succeeded.
            raise watch.failure

    def _arm(self, watch: _Watch, timeout: float) -> None:
        watch.deadline = time.monotonic() + timeout
        self._signals.set_alarm(timeout)
        if not self._survives_ctrl_c:
            extra = KILL_SECONDS if watch is self._command else _ATTEMPT_KILL_SECONDS
            faulthandler.dump_traceback_later(timeout + extra, exit=True, file=self._last_words)
        self._signals.ring()

    def _disarm(self) -> None:
        if self.failure is None:
            self._signals.set_alarm(0)
            faulthandler.cancel_dump_traceback_later()

    def _on_signal(self, number: int) -> None:
        """Run on the main thread, which may be the only one that can get the interpreter lock."""
        watch = self._current
        if watch.thread is not threading.main_thread():  # Abandoned, so this is long overdue.
            return
        self._notice(number)
        if watch.failure is None or self._is_finished:
            return
        if watch.loop is None or time.monotonic() >= watch.stopped_at + _INTERRUPT_SECONDS:
            raise KeyboardInterrupt

    def _watch(self) -> None:
        while self.failure or not self._is_finished:
            dues = [due for due in (self._current.due, self._command.due) if due is not None]
            for number in self._signals.wait(min(dues, default=None)):
                if not self._is_finished:
                    self._notice(number)
            for watch in dict.fromkeys([self._current, self._command]):
                self._escalate(watch)

    def _escalate(self, watch: _Watch) -> None:
        due = watch.due
        if watch.failure is None or due is None or time.monotonic() < due:
            return
        watch.escalations += 1
        if watch.escalations > 1:
            watch.give_up(watch.failure)
        elif watch.thread is not threading.main_thread():  # That one has its alarm.
            interrupt_thread(watch.thread)

    def _notice(self, number: int) -> None:
        watch = self._current
        if number in self._signals.numbers:
            failure = Failure("interrupted", _WORDS[signal.Signals(number)])
            is_fatal = number == signal.SIGTERM or not self._survives_ctrl_c
            if is_fatal and watch is not self._command:
                self._stop(self._command, failure)
            if is_fatal or watch is not self._command:
                self._stop(watch, failure)
        elif (deadline := watch.deadline) is not None and time.monotonic() >= deadline:
            self._stop(watch, Failure("timeout", f"timed out after {watch.timeout:g} s"))

    def _stop(self, watch: _Watch, failure: Failure) -> None:
        if not watch.once.acquire(blocking=False):
            return
        watch.stopped_at, watch.failure = time.monotonic(), failure
        self._signals.set_alarm(_INTERRUPT_SECONDS)
        self._signals.ring()
        if watch.loop:
            self._children.call_stopped(watch.began_at)
        if watch.loop and (stack := where_the_tool_is(watch.thread, watch.loop)):
            last = next((f for f in reversed(stack) if not is_pythons_own(f)), stack[-1])
            failure.message += f", in {last.name} at {last.filename}:{last.lineno}"
            failure.trace = "The tool was here:\n" + "".join(traceback.format_list(stack)).rstrip()
        watch.token.cancel()


def checked_timeout(seconds: float | str | None, label: str = "--timeout") -> float | None:
    """Give a timeout as a number, refusing one that no timer can be set to."""
    with contextlib.suppress(ValueError):
        if seconds is None or 0 < float(seconds) <= _LONGEST_TIMEOUT:
            return None if seconds is None else float(seconds)
    raise Failure("usage", f"{label} takes a number of seconds above zero, up to a year")
