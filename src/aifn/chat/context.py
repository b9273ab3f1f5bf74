"""What a tool can know of the conversation that it is in."""

import contextvars
from dataclasses import dataclass

from aifn.chat.messages import ChatMessage, ChatOptions, FunctionCallContent
from aifn.functions.base import AIFunction
from aifn.functions.call_arguments import AIFunctionArguments
from aifn.functions.scoped import Scoped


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


_current: contextvars.ContextVar[FunctionInvocationContext | None] = contextvars.ContextVar(
    "invocation", default=None
)


def current_context() -> FunctionInvocationContext | None:
    """Return the context of the tool call that is running, or `None` outside a conversation."""
    return _current.get()


def as_current(context: FunctionInvocationContext) -> Scoped[FunctionInvocationContext | None]:
    """Let the tool that is called in this block find its context."""
    return Scoped(_current, context)
