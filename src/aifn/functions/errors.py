"""The errors that aifn raises.

AifnError
├── DefinitionError   the callable cannot be a tool
├── ArgumentError     the arguments were refused; the tool did not run
├── BindingError      a trusted value is missing or wrong; the tool did not run
├── ResultError       the tool ran, and its result cannot be JSON
└── ToolError         raised by a tool, to tell the model something
"""

from collections.abc import Iterable
from typing import NamedTuple

from aifn.functions.wording import format_path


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
