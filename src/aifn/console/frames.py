"""Tracebacks that show the user's code and none of the machinery that called it."""

import asyncio
import contextlib
import importlib
import re
import selectors
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import pluggy
import pydantic
import typer

import aifn

_MACHINERY = (
    *(
        f"{Path(str(p.__file__)).parent}/"
        for p in (aifn, asyncio, importlib, pluggy, pydantic, typer)
    ),
    contextlib.__file__,
    selectors.__file__,
    threading.__file__,
    "<frozen ",
)
_LIBRARY = str(Path(aifn.__file__).with_name("functions"))


def _users(frames: Iterable[traceback.FrameSummary]) -> traceback.StackSummary:
    kept = [f for f in frames if not Path(f.filename).as_posix().startswith(_MACHINERY)]
    return traceback.StackSummary.from_list(kept)


def is_pythons_own(frame: traceback.FrameSummary) -> bool:
    """Say whether a frame is in the standard library."""
    file = Path(frame.filename)
    return (
        file.is_relative_to(Path(contextlib.__file__).parent) and "site-packages" not in file.parts
    )


def users_traceback(error: BaseException) -> str:
    """Format an exception and its causes, or give nothing if none of it is the user's."""
    report = traceback.TracebackException.from_exception(error)
    pending, has_place = [report], isinstance(error, SyntaxError)
    while pending:
        part = pending.pop()
        part.stack = _users(part.stack)
        has_place = has_place or bool(part.stack)
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    return "".join(report.format()).rstrip() if has_place else ""


def where_the_tool_is(
    thread: threading.Thread, loop: asyncio.AbstractEventLoop
) -> list[traceback.FrameSummary]:
    """Give the thread's stack if the user's code is on it, or else a waiting task's."""
    frame = sys._current_frames().get(thread.ident or 0)
    running = [each for each, _ in traceback.walk_stack(frame)] if frame else []
    tasks = sorted(asyncio.all_tasks(loop), key=_age)
    stacks = [reversed(running), *(_awaiting(task.get_coro()) for task in tasks)]
    return next(filter(None, map(_users_stack, stacks)), [])


def read_stack(dump: str) -> list[traceback.FrameSummary]:
    """Find the user's frames in what `faulthandler` has written. The main thread comes last."""
    main_thread = dump.rpartition("(most recent call first):")[2]
    places = re.findall(r'File "(.*)", line (\d+) in (.*)', main_thread)
    return _from_our_call([traceback.FrameSummary(f, int(n), name) for f, n, name in places[::-1]])


def _users_stack(frames: Iterable[FrameType]) -> list[traceback.FrameSummary]:
    return _from_our_call(traceback.StackSummary.extract((f, f.f_lineno) for f in frames))


def _from_our_call(summary: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """Keep the user's frames, outermost first, from the point where aifn called the user's code."""
    own = [i for i, frame in enumerate(summary) if frame.filename.startswith(_MACHINERY[0])]
    calls = [i for i in own if summary[i].filename.startswith(_LIBRARY)]
    return _users(summary[min(calls or own, default=0) :])


def _age(task: "asyncio.Task[Any]") -> tuple[int, str]:
    return len(task.get_name()), task.get_name()


def _awaiting(awaitable: object) -> Iterator[FrameType]:
    while frame := getattr(awaitable, "cr_frame", None):
        yield frame
        # Awaiting the next item of an async generator hides the generator itself.
        generators = [v for v in frame.f_locals.values() if getattr(v, "ag_running", False)]
        awaitable = getattr(awaitable, "cr_await", None)
        if generators and not hasattr(awaitable, "cr_frame"):
            yield generators[0].ag_frame
            awaitable = generators[0].ag_await
