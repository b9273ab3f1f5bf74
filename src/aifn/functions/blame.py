"""Telling whose fault an exception is, and how much of it a model may hear."""

import itertools
import traceback

from aifn.functions.callable_function import CallableFunction, CarriedStopError
from aifn.functions.errors import ArgumentError, ToolError
from aifn.functions.wording import encodable

TOOL_FAILED = "The tool failed."


def raised_by_tool(error: BaseException) -> bool:
    """Say whether an exception came out of a tool, which may have made a call of its own."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(frame.f_code is CallableFunction._run_tool.__code__ for frame in frames) or any(
        frame.f_code is CallableFunction.invoke_json.__code__
        and not called.f_globals.get("__name__", "").startswith("aifn.")
        for frame, called in itertools.pairwise(frames)
    )


def text_for_model(error: BaseException) -> str:
    """Word a failure for a model. Another exception's text may hold what it must not see."""
    if isinstance(error, ToolError):
        return encodable(str(error))
    if isinstance(error, ArgumentError) and not raised_by_tool(error):
        return encodable(f"The arguments were refused, and the tool did not run:\n{error}")
    return TOOL_FAILED


def what_the_tool_raised(error: BaseException) -> BaseException:
    """Give an exception as the tool raised it."""
    return error.stop if isinstance(error, CarriedStopError) else error
