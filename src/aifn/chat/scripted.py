"""A test double for a model."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from aifn.chat.messages import ChatMessage, ChatOptions, ChatResponse
from aifn.functions.content import AIContent

Reply = str | AIContent | Iterable[str | AIContent] | ChatResponse


class Request(NamedTuple):
    """What a client was asked."""

    messages: list[ChatMessage]
    options: ChatOptions | None


class ScriptedChatClient:
    """Gives its replies in turn: each a text, a list of calls, or a whole response."""

    def __init__(self, replies: Iterable[Reply]) -> None:
        self.requests: list[Request] = []
        self._replies = deque(replies)

    async def get_response(
        self, messages: Iterable[ChatMessage], options: ChatOptions | None = None
    ) -> ChatResponse:
        """Keep the request, and give the next reply."""
        self.requests.append(Request(list(messages), options))
        if not self._replies:
            raise AssertionError(f"the script has no reply for request {len(self.requests)}")
        reply = self._replies.popleft()
        return (
            reply
            if isinstance(reply, ChatResponse)
            else ChatResponse([ChatMessage("assistant", reply)])
        )
