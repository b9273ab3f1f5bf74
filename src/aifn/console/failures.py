"""What an exception means to the person at the command line: a kind, a message, an exit code."""

import re
import traceback
from dataclasses import dataclass, field
from typing import Any

from aifn.console.frames import users_traceback
from aifn.console.terminal import Terminal
from aifn.functions.errors import (
    AifnError,
    ArgumentError,
    BindingError,
    DefinitionError,
    Problem,
    ResultError,
    ToolError,
)
from aifn.functions.exchange import BreachError, CrashError, ProtocolError
from aifn.functions.model_errors import raised_by_tool, what_the_tool_raised
from aifn.host.errors import ConfigurationError, LoadError, TargetError, is_message, summarize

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
    culprit: BaseException | None = None
    """The exception from the user's code, for a debugger."""

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.kind]

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the culprit, which only the process that raised it can know."""
        return type(self), (self.kind, self.message, self.problems, self.trace)

    def to_json(self) -> dict[str, Any]:
        """Give the `error` of `--json`."""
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
        return _blaming(error.__cause__, "result", message, [Problem(error.path, error.message)])
    if isinstance(error, ToolError):
        output = error.output if isinstance(error, CrashError) else ""
        trace = output and f"The server's standard error ends with:\n{output}"
        return Failure("tool", f"ToolError: {error}", trace=trace, culprit=error)
    if isinstance(error, ProtocolError):
        return Failure("tool", f"ProtocolError: {error}", culprit=error)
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
    has_culprit = kind == "loading" and not is_message(error.__cause__)
    return _blaming(error.__cause__ if has_culprit else None, kind, str(error))


def _of_exception(error: BaseException) -> Failure:
    name = f"{type(error).__name__}: " if isinstance(error, AifnError) else ""
    failure = _blaming(error, "tool", name + summarize(error))
    is_foreign = isinstance(error, StopIteration | ConnectionError)
    if failure.trace or raised_by_tool(error) or is_foreign:
        return failure
    trace = "".join(traceback.format_exception(error)).rstrip()
    return Failure("internal", f"a fault in aifn itself: {summarize(error)}", trace=trace)


def _blaming(
    culprit: BaseException | None, kind: str, message: str, problems: list[Problem] | None = None
) -> Failure:
    trace = users_traceback(culprit) if culprit else ""
    return Failure(kind, message, problems or [], trace, culprit)


def _with_limit_flag(message: str) -> str:
    return _LIMIT.sub(r"(\1); raise it with --limit \1=N", message)
