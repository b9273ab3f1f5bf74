"""Answering one call: what must hold before it runs, and what the model is told afterwards."""

import asyncio
import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from aifn.chat.context import FunctionInvocationContext, as_current
from aifn.chat.messages import FunctionCallContent, FunctionResultContent
from aifn.functions.base import AIFunction
from aifn.functions.errors import ArgumentError
from aifn.functions.json import text as json_text
from aifn.functions.model_errors import TOOL_FAILED, text_for_model
from aifn.functions.running.drivers import is_being_cancelled
from aifn.functions.wrappers import ApprovalRequiredAIFunction

Approver = Callable[[FunctionCallContent], bool | Awaitable[bool]]
Invoker = Callable[[FunctionInvocationContext], Any]


def read_arguments(call: FunctionCallContent, function: AIFunction) -> dict[str, Any]:
    """Give a call's arguments as a copy, which a tool cannot change in the history."""
    if call.error is not None:
        raise ArgumentError(call.error)
    if isinstance(call.arguments, str):
        return json_text.parse_arguments(call.arguments, function.limits)
    if not isinstance(call.arguments, Mapping | None):
        raise ArgumentError("the arguments must be a JSON object")
    json_text.check_depth(arguments := dict(call.arguments or {}), function.limits)
    return copy.deepcopy(arguments)


async def is_approved(context: FunctionInvocationContext, approve: Approver | None) -> bool:
    """Say whether a call may run. The approver sees exactly the arguments that it would get."""
    function = context.function
    if not function.requires_approval and function.find(ApprovalRequiredAIFunction) is None:
        return True
    if approve is None:
        return False
    answer = approve(replace(context.call, arguments=copy.deepcopy(dict(context.arguments))))
    return (await answer if inspect.isawaitable(answer) else answer) is True


async def run(
    context: FunctionInvocationContext, invoker: Invoker | None, *, is_detailed: bool
) -> FunctionResultContent:
    """Invoke the function. Only a cancellation or an interrupt is raised."""
    try:
        with as_current(context):
            result = invoker(context) if invoker else context.function.invoke(context.arguments)
            result = await result if inspect.isawaitable(result) else result
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and is_being_cancelled():
            raise
        context.terminate = False
        return failed(context.call, error, is_detailed=is_detailed)
    return FunctionResultContent(context.call.call_id, result)


def failed(
    call: FunctionCallContent, error: BaseException, *, is_detailed: bool = False
) -> FunctionResultContent:
    """Answer a call that went wrong."""
    text = text_for_model(error)
    if is_detailed and text == TOOL_FAILED:
        text = f"The tool failed: {error}"
    return FunctionResultContent(call.call_id, text, is_error=True, exception=error)


def not_run(call: FunctionCallContent, why: str) -> FunctionResultContent:
    """Answer a call that was passed over, which does not count as a failure."""
    return FunctionResultContent(call.call_id, why, is_error=True)
