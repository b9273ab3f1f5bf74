"""Running one tool call of a conversation: its context, arguments, approval and result."""

import asyncio
import contextvars
import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from aifn.chat.messages import ChatMessage, ChatOptions, FunctionCallContent, FunctionResultContent
from aifn.common.errors import TOOL_FAILED, ArgumentError, text_for_model
from aifn.common.scoped import Scoped
from aifn.functions.base import AIFunction, ApprovalRequiredAIFunction
from aifn.functions.call_arguments import AIFunctionArguments
from aifn.functions.running.drivers import is_being_cancelled
from aifn.schema import text as json_text

Approver = Callable[[FunctionCallContent], bool | Awaitable[bool]]


@dataclass(kw_only=True)
class FunctionInvocationContext:
    """The tool call that is running, and the conversation around it. See `current_context()`."""

    function: AIFunction
    """The function that is being called."""
    call: FunctionCallContent
    """The call as the model made it."""
    arguments: AIFunctionArguments
    """The parsed arguments, with the context and services for the call."""
    messages: list[ChatMessage]
    """The conversation so far, including the reply that made the call."""
    options: ChatOptions
    """The options of the conversation. A change, as to `tools`, applies to the next request."""
    iteration: int = 0
    """How many rounds of calls came before this one."""
    call_index: int = 0
    """The position of this call in its round, from 0."""
    call_count: int = 1
    """How many calls this round has."""
    is_streaming: bool = False
    """Whether the conversation was started by `get_streaming_response`."""
    terminate: bool = False
    """Set this to `True` to end the loop after this round, without asking the model again.

    Calls that have not started yet are answered as not run. It is ignored if the tool raises.
    """


Invoker = Callable[[FunctionInvocationContext], Any]

_current: contextvars.ContextVar[FunctionInvocationContext | None] = contextvars.ContextVar(
    "invocation", default=None
)


def current_context() -> FunctionInvocationContext | None:
    """Return the context of the tool call that is running, or `None` outside a conversation."""
    return _current.get()


def as_current(context: FunctionInvocationContext) -> Scoped[FunctionInvocationContext | None]:
    """Let the tool that is called in this block find its context."""
    return Scoped(_current, context)


def read_arguments(call: FunctionCallContent, function: AIFunction) -> dict[str, Any]:
    """Return a call's arguments as a copy, which a tool cannot change in the history."""
    if call.error is not None:
        raise ArgumentError(call.error)
    if isinstance(call.arguments, str):
        return json_text.parse_arguments(call.arguments, function.limits)
    if not isinstance(call.arguments, Mapping | None):
        raise ArgumentError("the arguments must be a JSON object")
    arguments = dict(call.arguments or {})
    json_text.check_depth(arguments, function.limits)
    return copy.deepcopy(arguments)


async def is_approved(context: FunctionInvocationContext, approve: Approver | None) -> bool:
    """Return whether a call may run. The approver sees exactly the arguments that it would get."""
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
    """Answer a call that was skipped, which does not count as a failure."""
    return FunctionResultContent(call.call_id, why, is_error=True)
