"""The errors that aifn raises, and what a model may be told of a tool's own.

AifnError
├── DefinitionError   the callable cannot be a tool
├── ArgumentError     the arguments were refused; the tool did not run
├── BindingError      a trusted value is missing or wrong; the tool did not run
├── ResultError       the tool ran, and its result cannot be JSON
├── ToolError         raised by a tool, to tell the model something
└── HostError         a setting, a target or a module is wrong
"""

from collections.abc import Iterable
from typing import NamedTuple

from aifn.common.wording import encodable, format_path

TOOL_FAILED = "The tool failed."

_FROM_TOOL = "_aifn_raised_by_tool"
_FROM_SET_UP = "_aifn_raised_in_set_up"


class AifnError(Exception):
    """The base of every error that aifn defines."""


class DefinitionError(AifnError):
    """A callable cannot be made into a tool."""


class Problem(NamedTuple):
    """One thing that is wrong with a value. `path`, such as `lines[0].sku`, says where.

    The path is empty if the problem concerns the whole value.
    """

    path: str
    message: str

    @classmethod
    def at(cls, steps: Iterable[str | int], message: str) -> "Problem":
        """Make a problem from the keys and indexes that lead to the value."""
        return cls(format_path(tuple(steps)), message)

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class ArgumentError(AifnError):
    """The arguments were refused before the tool ran. `problems` has every reason."""

    def __init__(self, problems: Iterable[Problem] | str) -> None:
        self.problems = [Problem("", problems)] if isinstance(problems, str) else list(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class BindingError(AifnError):
    """A value that your application should supply is missing or has the wrong type.

    The message never shows the value, which may be a secret.
    """


class ResultError(AifnError):
    """The tool ran, but the part of its result at `path` cannot be written as JSON."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message, path)
        self.message = message
        self.path = path

    def __str__(self) -> str:
        return f"{self.path or 'the result'} {self.message}"


class ToolError(AifnError):
    """Raise this in a tool to tell the model what went wrong. The model sees the message."""


class HostError(AifnError):
    """The base of the host's errors. When the user's code is at fault, that is the `__cause__`."""


class ConfigurationError(HostError):
    """A setting or a flag is wrong."""


class TargetError(HostError):
    """A target names no tool, or more than one thing."""


class TargetNotFoundError(TargetError):
    """Nothing at all goes by that name, so a plugin may yet know it."""


class NotListedError(TargetError):
    """A server has no such tool now, but a call may make it offer one."""


class LoadError(HostError):
    """A module, or a plugin that was needed, failed."""


class CarriedStopError(RuntimeError):
    """Carries a tool's `StopIteration`, which no coroutine can pass on."""

    def __init__(self, stop: StopIteration) -> None:
        super().__init__("the tool raised StopIteration")
        self.stop = stop
        note_raised_by_tool(self)


def what_the_tool_raised(error: BaseException) -> BaseException:
    """Give an exception as the tool raised it."""
    return error.stop if isinstance(error, CarriedStopError) else error


def note_raised_by_tool(error: BaseException) -> None:
    """Record on an exception that it came out of a tool."""
    vars(error)[_FROM_TOOL] = True


def raised_by_tool(error: BaseException) -> bool:
    """Return whether an exception came out of a tool, which may have made a call of its own."""
    return _FROM_TOOL in vars(error)


def note_raised_in_set_up(error: BaseException) -> None:
    """Record on an exception that it came from a constructor or a dependency."""
    vars(error)[_FROM_SET_UP] = True


def raised_in_set_up(error: BaseException) -> bool:
    """Return whether an exception kept the tool itself from being called."""
    return _FROM_SET_UP in vars(error) and not raised_by_tool(error)


def text_for_model(error: BaseException) -> str:
    """Return what a model may be told about a failed call.

    That is the text of a `ToolError` or an `ArgumentError`. For any other exception it is
    "The tool failed.", since the exception's own text may hold something private.
    """
    if isinstance(error, ToolError):
        return encodable(str(error))
    if isinstance(error, ArgumentError) and not raised_by_tool(error):
        return encodable(f"The arguments were refused, and the tool did not run:\n{error}")
    return TOOL_FAILED


def is_message(error: BaseException | None) -> bool:
    """Say whether a plugin raised this to tell the user something, so that it needs no trace."""
    return type(error) is AifnError


def summarize(error: BaseException) -> str:
    """Give an exception's type and message on one line."""
    if isinstance(error, SystemExit):
        return f"SystemExit: it called sys.exit({'' if error.code is None else repr(error.code)})"
    try:
        message = " ".join(str(error).split())
    except Exception:
        message = ""
    if isinstance(error, AifnError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
