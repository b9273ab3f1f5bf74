"""Telling whether an exception came from the tool, and what a model may be told of it."""

from aifn.functions.errors import ArgumentError, ToolError
from aifn.functions.wording import encodable

TOOL_FAILED = "The tool failed."


_FROM_TOOL = "_aifn_raised_by_tool"
_FROM_SET_UP = "_aifn_raised_in_set_up"


class CarriedStopError(RuntimeError):
    """Carries a tool's `StopIteration`, which no coroutine can pass on."""

    def __init__(self, stop: StopIteration) -> None:
        super().__init__("the tool raised StopIteration")
        self.stop = stop
        note_raised_by_tool(self)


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


def what_the_tool_raised(error: BaseException) -> BaseException:
    """Give an exception as the tool raised it."""
    return error.stop if isinstance(error, CarriedStopError) else error
