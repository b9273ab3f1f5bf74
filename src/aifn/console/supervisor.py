"""Running the user's code in a child process, so that a command outlives its hangs and crashes.

The parent imports none of the user's code. It starts a child with a job, hears the child's
messages, and holds it to its deadlines. If the child hangs or dies, the parent ends every process
that the child has started, and may start another child.
"""

import atexit
import contextlib
import ctypes
import faulthandler
import math
import multiprocessing
import multiprocessing.reduction
import os
import pickle
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

from aifn.console.console import CommandConsole
from aifn.console.failures import Failure, read_stack
from aifn.console.guard import KILL_SECONDS
from aifn.console.processes import end_family, watch_for_death, write_utf8
from aifn.console.stopping import INTERRUPTIONS, Stopper, add_place
from aifn.console.terminal import Terminal

Job = Callable[["Link"], object]
"""What a child does. It must be possible to pickle it, since only Linux forks."""

_POLL_SECONDS = 0.05
_BATCH_SECONDS = 0.005
_DUMP_SECONDS = 0.8
"""How long after a timeout the child writes its stack, in case no Python code can run."""


class _Deadline(ctypes.Structure):
    """When a child's call has to end. They share its memory, so that no call costs a message."""

    _fields_ = (("timeout", ctypes.c_double), ("due", ctypes.c_double))


class _CleaningUp(NamedTuple):
    """The child has heard of an interruption, and is to be given time."""


class _Descriptor(NamedTuple):
    """A file descriptor follows this message."""


class _GaveUp(NamedTuple):
    failure: Failure


class _Ended(NamedTuple):
    """The job has returned, or has raised this."""

    failure: Failure | None


class Supervisor:
    """Starts children, one at a time. While it is entered, it handles Ctrl-C and SIGTERM.

    The first signal is passed on to the child, which has a second to stop or to begin cleaning up.
    Another signal ends the child at once.
    """

    def __init__(self, console: CommandConsole) -> None:
        self.console = console
        self.interruption: Failure | None = None
        self.interrupted_at = 0.0
        self.is_aborted = False
        """A second signal has come, so nothing more is to be cleaned up."""
        self._child: Child | None = None
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Self:
        # Not a `TemporaryDirectory`, which a forked child would remove as it exits.
        self.scratch = Path(tempfile.mkdtemp(prefix="aifn-")).resolve()
        """A folder that is removed at the end, however the children end."""
        self._undo.callback(shutil.rmtree, self.scratch, ignore_errors=True)
        self._undo.enter_context(self.console.stopper.suspended())
        for number in INTERRUPTIONS:
            self._undo.callback(signal.signal, number, signal.signal(number, self._on_signal))
        return self

    def __exit__(self, *exception: object) -> None:
        with self._undo:
            if self._child:
                self._child.kill()

    def at_exit(self, clean_up: Callable[[], object]) -> None:
        """Have something done at the end, when the last child has gone."""
        self._undo.callback(clean_up)

    def start(self, job: Job, *, shows_output: bool = False) -> "Child":
        """Run a job in a new child. An earlier child that still runs is killed.

        What the child prints goes to standard error, unless `shows_output`.
        """
        if self._child:
            self._child.kill()
        os.dup2(self.console.terminal.out.fileno() if shows_output else 2, 1)
        try:
            self._child = Child(self, job)
        finally:
            os.dup2(2, 1)
        return self._child

    def _on_signal(self, number: int, frame: object) -> None:
        if self.interruption:
            self.is_aborted = True
            return
        self.interruption = Failure("interrupted", INTERRUPTIONS[signal.Signals(number)])
        self.interrupted_at = time.monotonic()
        if self._child:
            self._child.interrupt()


class Child:
    """A child process, as its parent sees it."""

    def __init__(self, supervisor: Supervisor, job: Job) -> None:
        self.death: Failure | None = None
        """When its messages have ended: why it did not get to the end of its job."""
        self.attendant: Callable[[int], Callable[[], None]] | None = None
        """Gets the descriptor of `Link.hand_over`. Returns what to call when it can be read."""
        self._attended: dict[int, Callable[[], None]] = {}
        self._supervisor = supervisor
        self._is_running = True
        self._is_cleaning_up = supervisor.interruption is not None
        self._crash_log = supervisor.scratch / "crash.txt"
        self._crash_log.write_bytes(b"")
        self._deadline = multiprocessing.RawValue(_Deadline, math.inf, math.inf)
        console = supervisor.console
        setup = _Setup(
            console.folder,
            dict(console.flags),
            supervisor.scratch,
            self._crash_log,
            self._deadline,
            console.is_tracing,
        )
        # A fork saves importing aifn again. Only on Linux is it safe, and only with no threads.
        can_fork = sys.platform == "linux" and threading.active_count() == 1
        context: Any = multiprocessing.get_context("fork" if can_fork else "spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_run_child, args=(job, theirs, setup))
        self._process.start()
        theirs.close()
        if console.guard:
            console.guard.watch(self._process.pid)

    def send(self, message: object) -> None:
        """Send a message, which the job gets from `Link.receive`. A dead child loses it."""
        with contextlib.suppress(OSError):
            self._connection.send(message)

    def messages(self, *, in_batches: bool = False) -> Iterator[Any]:
        """Yield what the job sends, until it ends or the child dies. Then look at `death`.

        With `in_batches`, the parent pauses briefly whenever no message is waiting. Use it for a
        job that never waits for an answer: waking the parent for each message slows that job down.

        Raises:
            Failure: The job raised an exception.
        """
        while self._is_running:
            if in_batches and not self._has_message(0):
                time.sleep(_BATCH_SECONDS)
            match message := self._receive():
                case _CleaningUp():
                    self._is_cleaning_up = True
                case _Descriptor():
                    assert self.attendant is not None
                    descriptor = multiprocessing.reduction.recv_handle(self._connection)
                    self._attended[descriptor] = self.attendant(descriptor)
                case _GaveUp(failure):
                    self.death = failure
                    self.kill()
                case _Ended(failure):
                    self._wait_for_exit()
                    if failure:
                        raise failure
                case _:
                    yield message

    def _receive(self) -> object:
        """Wait for a message. If none will come, make one that says why."""
        try:
            while not self._supervisor.is_aborted:
                if self._has_message(_POLL_SECONDS):
                    return self._connection.recv()
                if not self._process.is_alive() and not self._connection.poll():
                    raise EOFError  # A process that it forked may keep the pipe open.
                if overdue := self._overdue():
                    return _GaveUp(overdue)
        except (EOFError, OSError, pickle.UnpicklingError):
            return _GaveUp(self._cause_of_death())
        assert self._supervisor.interruption is not None
        return _GaveUp(self._supervisor.interruption)

    def _has_message(self, seconds: float) -> bool:
        if sys.platform == "win32":
            with contextlib.suppress(OSError):  # Reading tells why the pipe has broken.
                return bool(self._connection.poll(seconds))
            return True
        # `poll` makes a selector each time, which costs more than the message.
        own = self._connection.fileno()
        ready = select.select([own, *self._attended], [], [], seconds)[0]
        for descriptor in self._attended.keys() & ready:
            self._attended[descriptor]()
        return own in ready

    def _stop_attending(self) -> None:
        while self._attended:
            os.close(self._attended.popitem()[0])

    def _overdue(self) -> Failure | None:
        latest = time.monotonic() - KILL_SECONDS
        if self._deadline.due < latest:
            failure = Failure("timeout", f"timed out after {self._deadline.timeout:g} s")
            add_place(failure, read_stack(self._read_crash_log()))
            return failure
        is_late = self._supervisor.interrupted_at < latest and not self._is_cleaning_up
        return self._supervisor.interruption if is_late else None

    def _cause_of_death(self) -> Failure:
        self._process.join(KILL_SECONDS)
        log, code = self._read_crash_log(), self._process.exitcode or 0
        how = f"with exit code {code}" if code >= 0 else f"by a signal ({signal.strsignal(-code)})"
        if log.startswith("error: "):
            return Failure("check", log.removeprefix("error: ").strip())
        failure = Failure("check", f"the process was ended {how}")
        add_place(failure, read_stack(log))
        return failure

    def _read_crash_log(self) -> str:
        return self._crash_log.read_text(encoding="utf-8", errors="replace")

    def _wait_for_exit(self) -> None:
        """Give its `atexit` functions their time, unless the user has had enough."""
        self._stop_attending()
        while self._process.is_alive() and not (self._supervisor.is_aborted or self._overdue()):
            self._process.join(_POLL_SECONDS)
        if self._process.is_alive():
            self.kill()
        self._is_running = False
        self._connection.close()

    def interrupt(self) -> None:
        """Pass Ctrl-C on. On Windows the child has had it, since it shares the console."""
        if self._is_running and sys.platform != "win32":
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGINT)

    def kill(self) -> None:
        """End it if it still runs, with all the processes that it has started."""
        if self._is_running:
            self._is_running = False
            self._stop_attending()
            end_family([self._process.pid])
            self._process.join()
            self._connection.close()


@dataclass(frozen=True)
class _Setup:
    folder: Path
    flags: Mapping[str, Any]
    scratch: Path
    crash_log: Path
    deadline: Any
    is_tracing: bool


class Link:
    """A child's connection to its parent."""

    def __init__(self, connection: Any, setup: _Setup) -> None:
        self.scratch = setup.scratch
        """A folder that the parent removes at the end."""
        self.crash_log = os.open(setup.crash_log, os.O_WRONLY | os.O_APPEND)
        """The descriptor to which the cause of a sudden death is written."""
        self.is_interrupted = False
        self._connection = connection
        self._setup = setup
        self._tracing = Terminal.of_standard_error() if setup.is_tracing else None
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        """Send the parent any message that can be pickled."""
        with self._sending:
            self._connection.send_bytes(pickle.dumps(message))

    def hand_over(self, make: Callable[[], int]) -> None:
        """Pass the descriptor that `make` returns to `Child.attendant`, and close it here."""
        # A thread that was started earlier can send it, even if `make` restricts this one.
        with ThreadPoolExecutor(1) as sender:
            sender.submit(int).result()
            descriptor = make()
            self.send(_Descriptor())
            send = multiprocessing.reduction.send_handle
            sender.submit(send, self._connection, descriptor, os.getppid()).result()
        os.close(descriptor)

    def receive(self) -> Any:
        """Wait for a message from `Child.send`."""
        return self._connection.recv()

    def cleaning_up(self) -> None:
        """After Ctrl-C, ask the parent to wait. It then does so until a second Ctrl-C."""
        self.send(_CleaningUp())

    def new_console(self, terminal: Terminal | None = None) -> CommandConsole:
        """Make a console whose timeouts the parent enforces. Timed calls need its `stopper`."""

        def give_up(failure: Failure) -> None:
            self.send(_GaveUp(console.failure_of(failure)))

        console = CommandConsole(
            terminal or Terminal.of_standard_error(),
            self._setup.flags,
            Stopper(give_up, self._set_deadline, guard=None),
            self._setup.folder,
        )
        console.trace_to(self._tracing)
        return console

    def _set_deadline(self, timeout: float | None) -> None:
        deadline = self._setup.deadline
        if timeout is None:
            deadline.due = math.inf
            faulthandler.cancel_dump_traceback_later()
        else:
            deadline.timeout, deadline.due = timeout, time.monotonic() + timeout
            os.ftruncate(self.crash_log, 0)
            faulthandler.dump_traceback_later(timeout + _DUMP_SECONDS, file=self.crash_log)

    def _on_signal(self, number: int, frame: object) -> None:
        """Ctrl-C comes from the terminal and again from the parent, so only the first counts."""
        if not self.is_interrupted:
            self.is_interrupted = True
            raise KeyboardInterrupt


def _run_child(job: Job, connection: Any, setup: _Setup) -> NoReturn:
    link = Link(connection, setup)
    _become_an_ordinary_process()
    leave = os._exit  # coverage.py wraps it anew in each fork, to save what it has measured.
    watch_for_death(link.crash_log)
    try:
        for number in INTERRUPTIONS:
            signal.signal(number, link._on_signal)
        job(link)
        link.send(_Ended(None))
    except BaseException as error:
        link.send(_Ended(link.new_console().failure_of(error)))
    finally:
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr, sys.__stdout__):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()  # type: ignore[union-attr]
        leave(0)


def _become_an_ordinary_process() -> None:
    """Undo what `multiprocessing` does to its children, which the user's code would notice."""
    multiprocessing.set_start_method(None, force=True)
    multiprocessing.current_process().name = "MainProcess"
    sys.stdin = os.fdopen(0, closefd=False)  # A debugger needs it.
    sys.stdout = sys.stderr
    write_utf8()
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
