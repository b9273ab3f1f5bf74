"""The clock under `now`. It stands still, except while the tool waits."""

import asyncio
import contextlib
import datetime
import dis
import functools
import sys
import threading
import time
from collections.abc import Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any
from unittest import mock

import time_machine

import aifn

_NANOSECONDS = 10**9
_PATIENCE = 2.0
"""For how many real seconds a loop may watch a stopped clock."""
_READS_OF_A_LOOP = 3


class _Clock:
    def __init__(self, start: int) -> None:
        self._now = start
        self._lock = threading.RLock()
        self._watchers: dict[object, tuple[int, float, int]] = {}
        """For each place that reads the clock: what it first saw, when, and how often since."""

    def read(self) -> int:
        """Give the time in nanoseconds, and let it pass for a loop that waits without `sleep`."""
        place = _comparing_place(sys._getframe(1))
        with self._lock:
            if place:
                seen, since, reads = self._watchers.get(place, (self._now, time.monotonic(), 0))
                self._watchers[place] = seen, since, reads + 1
                waited = time.monotonic() - since
                if reads >= _READS_OF_A_LOOP and waited >= _PATIENCE:
                    self._now = max(self._now, seen + round(waited * _NANOSECONDS))
            return self._now

    @contextlib.contextmanager
    def sleeping(self, seconds: float) -> Iterator[None]:
        """Move on to the end of a sleep. Sleeps that overlap do not add up."""
        start, thread = self._now, threading.current_thread()
        yield
        # A heartbeat in the background would make the time differ from run to run.
        if seconds > 0 and (not thread.daemon or thread.name.startswith("aifn")):
            with self._lock:
                self._now = max(self._now, start + round(seconds * _NANOSECONDS))
                self._watchers.clear()


def _comparing_place(frame: FrameType | None) -> object:
    """Identify the code that reads the clock, if it or its caller may be checking a deadline."""
    frames: list[FrameType] = []
    while frame and len(frames) < 2:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package in sys.stdlib_module_names or package == "aifn":
            break
        if package != "time_machine":
            frames.append(frame)
        frame = frame.f_back
    if any(_compares(each.f_code) for each in frames):
        return tuple((each.f_code, each.f_lasti) for each in frames)
    return None


@functools.lru_cache(maxsize=1024)
def _compares(code: CodeType) -> bool:
    comparisons = (each for each in dis.get_instructions(code) if each.opname == "COMPARE_OP")
    return any(each.argval in ("<", "<=", ">", ">=") for each in comparisons)


@contextlib.contextmanager
def set_to(text: str) -> Iterator[None]:
    """Set the clock to a time in ISO 8601."""
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        example = "2031-03-09T10:00:00Z"
        raise aifn.AifnError(f"`now` takes a time such as {example}, not {text!r}") from None
    # Given a number, it leaves the process's time zone alone.
    with time_machine.travel(moment.timestamp(), tick=False) as traveller:
        clock = _Clock(traveller.time_ns())
        with mock.patch.object(traveller, "time_ns", clock.read), _counting_sleep(clock):
            yield


@contextlib.contextmanager
def _counting_sleep(clock: _Clock) -> Iterator[None]:
    real, real_async = time.sleep, asyncio.sleep

    def sleep(seconds: float) -> None:
        is_aifns = sys._getframe(1).f_globals.get("__name__", "").startswith("aifn.")
        with clock.sleeping(0 if is_aifns else seconds):
            real(seconds)

    async def async_sleep(delay: float, result: Any = None) -> Any:
        with clock.sleeping(delay):
            return await real_async(delay, result)

    _rebind_sleep({id(real): sleep, id(real_async): async_sleep})
    try:
        yield
    finally:
        _rebind_sleep({id(sleep): real, id(async_sleep): real_async})


def _rebind_sleep(replacements: dict[int, object]) -> None:
    """Replace `sleep` in each module, since `from time import sleep` has made copies."""
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is ModuleType else {}
        if id(names.get("sleep")) in replacements:
            names["sleep"] = replacements[id(names["sleep"])]
