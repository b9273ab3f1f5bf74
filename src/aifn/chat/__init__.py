"""Tools under a conversation: the loop that invokes them, and a scripted model to test it with."""

from aifn.chat.context import FunctionInvocationContext, current_context
from aifn.chat.loop import FunctionInvokingChatClient
from aifn.chat.messages import (
    ChatClient,
    ChatMessage,
    ChatOptions,
    ChatResponse,
    FunctionCallContent,
    FunctionResultContent,
    Usage,
)
from aifn.chat.scripted import ScriptedChatClient

__all__ = [
    "ChatClient",
    "ChatMessage",
    "ChatOptions",
    "ChatResponse",
    "FunctionCallContent",
    "FunctionInvocationContext",
    "FunctionInvokingChatClient",
    "FunctionResultContent",
    "ScriptedChatClient",
    "Usage",
    "current_context",
]
