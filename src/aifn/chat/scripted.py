"""A test double for a model."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from aifn.chat.messages import ChatMessage, ChatOptions, ChatResponse
from aifn.functions.content import AIContent

Reply = str | AIContent | Iterable[str | AIContent] | ChatResponse


class Request(NamedTuple):
    """The arguments of one call of `get_response`."""

    messages: list[ChatMessage]
    options: ChatOptions | None


class ScriptedChatClient:
    """A fake model for tests, which returns prepared replies in order.

    Each reply is a string, content such as a `FunctionCallContent`, a list of those, or a whole
    `ChatResponse`.
    """

    def __init__(self, replies: Iterable[Reply]) -> None:
        self.requests: list[Request] = []
        """The `messages` and `options` of each request so far, for a test to assert on."""
        self._replies = deque(replies)

    async def get_response(
        self, messages: Iterable[ChatMessage], options: ChatOptions | None = None
    ) -> ChatResponse:
        """Record the request, and return the next reply.

        Raises:
            AssertionError: No reply is left.
        """
        self.requests.append(Request(list(messages), options))
        if not self._replies:
            raise AssertionError(f"the script has no reply for request {len(self.requests)}")
        reply = self._replies.popleft()
        if isinstance(reply, ChatResponse):
            return reply
        return ChatResponse([ChatMessage("assistant", reply)])
