"""What an exception means to the person at the command line: a kind, a message, an exit code.

Its traceback, and the stack of a call that hangs, show only the user's own frames.
"""

import asyncio
import contextlib
import importlib
import os
import re
import selectors
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import pluggy
import pydantic
import typer

import aifn
from aifn.common.errors import (
    AifnError,
    ArgumentError,
    BindingError,
    ConfigurationError,
    DefinitionError,
    LoadError,
    Problem,
    ResultError,
    TargetError,
    ToolError,
    is_message,
    raised_by_tool,
    summarize,
    what_the_tool_raised,
)
from aifn.console.terminal import Terminal
from aifn.functions.exchange import BreachError, CrashError, HTTPError, ProtocolError

_HIDDEN_PATHS = (
    *(
        f"{Path(str(p.__file__)).parent}{os.sep}"
        for p in (aifn, asyncio, importlib, pluggy, pydantic, typer)
    ),
    contextlib.__file__,
    selectors.__file__,
    threading.__file__,
    "<frozen ",
)
_LIBRARY = str(Path(aifn.__file__).with_name("functions"))

EXIT_CODES = {
    "tool": 1,
    "result": 1,
    "check": 1,
    "output": 1,
    "internal": 1,
    "usage": 2,
    "configuration": 2,
    "target": 2,
    "loading": 2,
    "definition": 2,
    "binding": 2,
    "approval": 2,
    "arguments": 3,
    "timeout": 124,
    "interrupted": 130,
}
_KINDS: dict[type[AifnError], str] = {
    ConfigurationError: "configuration",
    TargetError: "target",
    LoadError: "loading",
    DefinitionError: "definition",
    BindingError: "binding",
    AifnError: "usage",
}
_LIMIT = re.compile(r"\((max_\w+)\)$")
_MOST_PROBLEMS_SHOWN = 50


@dataclass
class Failure(AifnError):  # noqa: N818 - It is the report of an error, which can also be raised.
    """Why a command failed."""

    kind: str
    message: str
    problems: list[Problem] = field(default_factory=list)
    trace: str = ""
    exception: BaseException | None = None
    """The exception from the user's code, for a debugger."""

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.kind]

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the exception, which only the process that raised it can know."""
        return type(self), (self.kind, self.message, self.problems, self.trace)

    def to_json(self) -> dict[str, Any]:
        """Return the `error` of `--json`."""
        problems = [problem._asdict() for problem in self.problems]
        return {"kind": self.kind, "message": self.message, "problems": problems}

    def report(self, terminal: Terminal, *, as_json: bool) -> None:
        """Show the failure. A traceback goes to standard error either way."""
        if self.trace:
            terminal.tell(self.trace)
        if as_json:
            terminal.print_json({"ok": False, "error": self.to_json()})
        else:
            terminal.tell(self.text, "error")

    @property
    def text(self) -> str:
        """The message, and under it the problems."""
        listed = [problem for problem in self.problems if problem.message not in self.message]
        lines = [f"  {problem}" for problem in listed[:_MOST_PROBLEMS_SHOWN]]
        if len(listed) > _MOST_PROBLEMS_SHOWN:
            lines.append(f"  and {len(listed) - _MOST_PROBLEMS_SHOWN} more; --json gives them all")
        return "\n".join([self.message, *lines])


class Breach(Failure):
    """A server did what the protocol forbids."""


def combined(failures: list[Failure]) -> Failure:
    """Make one failure of several, of the kind of the first."""
    problems = [problem for failure in failures for problem in failure.problems]
    return Failure(failures[0].kind, "; ".join(map(str, failures)), problems)


def failure_of(error: BaseException) -> Failure:
    """Classify an exception."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Failure("interrupted", "interrupted")
    if isinstance(error, ResultError):
        message = _with_limit_flag(f"the tool ran, but {error}")
        return _caused_by(error.__cause__, "result", message, [Problem(error.path, error.message)])
    if isinstance(error, ToolError):
        output = error.output if isinstance(error, CrashError) else ""
        trace = output and f"The server's standard error ends with:\n{output}"
        return Failure("tool", f"ToolError: {error}", trace=trace, exception=error)
    if isinstance(error, ProtocolError | HTTPError):
        return Failure("tool", f"{type(error).__name__}: {error}", exception=error)
    if isinstance(error, BreachError):
        return breach([str(error)])
    if isinstance(error, AifnError) and not raised_by_tool(error):
        return _of_aifn_error(error)
    return _of_exception(what_the_tool_raised(error))


def breach(faults: list[str]) -> Failure:
    """Make the failure of a call in which a server did what the protocol forbids."""
    return Breach("result", f"the server broke the protocol: {'; '.join(faults)}")


def _of_aifn_error(error: AifnError) -> Failure:
    if isinstance(error, ArgumentError):
        if len(error.problems) == 1 and not error.problems[0].path:
            return Failure("arguments", _with_limit_flag(str(error)), error.problems)
        return Failure("arguments", "the arguments were refused", error.problems)
    kind = next(kind for cls, kind in _KINDS.items() if isinstance(error, cls))
    has_exception = kind == "loading" and not is_message(error.__cause__)
    return _caused_by(error.__cause__ if has_exception else None, kind, str(error))


def _of_exception(error: BaseException) -> Failure:
    name = f"{type(error).__name__}: " if isinstance(error, AifnError) else ""
    failure = _caused_by(error, "tool", name + summarize(error))
    is_foreign = isinstance(error, StopIteration | ConnectionError)
    if failure.trace or raised_by_tool(error) or is_foreign:
        return failure
    trace = "".join(traceback.format_exception(error)).rstrip()
    return Failure("internal", f"a fault in aifn itself: {summarize(error)}", trace=trace)


def _caused_by(
    exception: BaseException | None, kind: str, message: str, problems: list[Problem] | None = None
) -> Failure:
    trace = _user_traceback(exception) if exception else ""
    return Failure(kind, message, problems or [], trace, exception)


def _with_limit_flag(message: str) -> str:
    return _LIMIT.sub(r"(\1); raise it with --limit \1=N", message)


def _user_frames(frames: Iterable[traceback.FrameSummary]) -> traceback.StackSummary:
    kept = [f for f in frames if not f.filename.startswith(_HIDDEN_PATHS)]
    return traceback.StackSummary.from_list(kept)


def is_pythons_own(frame: traceback.FrameSummary) -> bool:
    """Return whether a frame is in the standard library."""
    file = Path(frame.filename)
    return (
        file.is_relative_to(Path(contextlib.__file__).parent) and "site-packages" not in file.parts
    )


def _user_traceback(error: BaseException) -> str:
    """Format an exception and its causes, or return nothing if none of it is the user's."""
    report = traceback.TracebackException.from_exception(error)
    pending, has_place = [report], isinstance(error, SyntaxError)
    while pending:
        part = pending.pop()
        part.stack = _user_frames(part.stack)
        has_place = has_place or bool(part.stack)
        pending += filter(None, [part.__cause__, part.__context__, *(part.exceptions or ())])
    return "".join(report.format()).rstrip() if has_place else ""


def where_the_tool_is(
    thread: threading.Thread, loop: asyncio.AbstractEventLoop
) -> list[traceback.FrameSummary]:
    """Return the thread's stack if the user's code is on it, or else a waiting task's."""
    frame = sys._current_frames().get(thread.ident or 0)
    running = [each for each, _ in traceback.walk_stack(frame)] if frame else []
    tasks = sorted(asyncio.all_tasks(loop), key=_age)
    stacks = [reversed(running), *(_awaiting(task.get_coro()) for task in tasks)]
    return next(filter(None, map(_user_stack, stacks)), [])


def read_stack(dump: str) -> list[traceback.FrameSummary]:
    """Find the user's frames in what `faulthandler` has written. The main thread comes last."""
    main_thread = dump.rpartition("(most recent call first):")[2]
    places = re.findall(r'File "(.*)", line (\d+) in (.*)', main_thread)
    return _below_aifn([traceback.FrameSummary(f, int(n), name) for f, n, name in places[::-1]])


def _user_stack(frames: Iterable[FrameType]) -> list[traceback.FrameSummary]:
    return _below_aifn(traceback.StackSummary.extract((f, f.f_lineno) for f in frames))


def _below_aifn(summary: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """Keep the user's frames, outermost first, from the point where aifn called the user's code."""
    own = [i for i, frame in enumerate(summary) if frame.filename.startswith(_HIDDEN_PATHS[0])]
    calls = [i for i in own if summary[i].filename.startswith(_LIBRARY)]
    return _user_frames(summary[min(calls or own, default=0) :])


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
