"""Conversations with tools: a client that runs a model's calls, and a scripted model for tests."""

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
from aifn.chat.streaming import ChatResponseUpdate

__all__ = [
    "ChatClient",
    "ChatMessage",
    "ChatOptions",
    "ChatResponse",
    "ChatResponseUpdate",
    "FunctionCallContent",
    "FunctionInvocationContext",
    "FunctionInvokingChatClient",
    "FunctionResultContent",
    "ScriptedChatClient",
    "Usage",
    "current_context",
]
