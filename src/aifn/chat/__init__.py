"""Conversations with tools: a client that runs a model's calls, and a scripted model for tests."""

from aifn.chat.loop import (
    ChatResponseUpdate,
    FunctionInvocationContext,
    FunctionInvokingChatClient,
    current_context,
)
from aifn.chat.messages import (
    ChatClient,
    ChatMessage,
    ChatOptions,
    ChatResponse,
    FunctionCallContent,
    FunctionResultContent,
    ScriptedChatClient,
    Usage,
)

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
