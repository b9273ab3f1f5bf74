"""What a tool can know of the conversation that it is in."""

import contextvars
from dataclasses import dataclass

from aifn.chat.messages import ChatMessage, ChatOptions, FunctionCallContent
from aifn.functions.base import AIFunction
from aifn.functions.call_arguments import AIFunctionArguments
from aifn.functions.scoped import Scoped


@dataclass(kw_only=True)
class FunctionInvocationContext:
    """One call, and its place in the conversation."""

    function: AIFunction
    call: FunctionCallContent
    arguments: AIFunctionArguments
    messages: list[ChatMessage]
    """The history so far, with the reply that made the call."""
    options: ChatOptions
    iteration: int = 0
    """How many rounds of calls came before this one."""
    call_index: int = 0
    call_count: int = 1
    """How many calls this round has."""
    is_streaming: bool = False
    terminate: bool = False
    """Set it to end the loop once this round's results are in, without asking the model again."""


_current: contextvars.ContextVar[FunctionInvocationContext | None] = contextvars.ContextVar(
    "invocation", default=None
)


def current_context() -> FunctionInvocationContext | None:
    """Give the context of the call that is running here, or `None` outside a conversation."""
    return _current.get()


def as_current(context: FunctionInvocationContext) -> Scoped[FunctionInvocationContext | None]:
    """Let the tool that is called in this block find its context."""
    return Scoped(_current, context)
