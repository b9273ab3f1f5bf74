"""Handing a conversation's progress to a reader as it happens."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from dataclasses import dataclass
from typing import Any

from aifn.chat.messages import ChatMessage, ChatResponse


@dataclass(frozen=True)
class ChatResponseUpdate:
    """One event of a streamed response. Exactly one of its fields is set."""

    text: str = ""
    """A piece of the model's text."""
    message: ChatMessage | None = None
    """A message that is complete: a reply with its calls, or a round's results."""
    response: ChatResponse | None = None
    """The whole response, which comes last."""


class Stream:
    """A queue of updates. It waits after each message, so a reader can stop before its calls."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[ChatResponseUpdate | None] = asyncio.Queue()
        self._has_text = False

    def write(self, text: str) -> None:
        """Pass on a piece of text."""
        if text:
            self._has_text = True
            self._queue.put_nowait(ChatResponseUpdate(text))

    async def add(self, messages: list[ChatMessage]) -> None:
        """Pass on whole messages, and their text if their client did not stream it."""
        if not self._has_text:
            self.write(ChatResponse(messages).text)
        self._has_text = False
        for message in messages:
            self._queue.put_nowait(ChatResponseUpdate(message=message))
        await self._queue.join()

    async def updates(
        self, conversation: Coroutine[Any, Any, ChatResponse]
    ) -> AsyncGenerator[ChatResponseUpdate, None]:
        """Run the conversation, and yield its updates."""
        task = asyncio.create_task(conversation)
        task.add_done_callback(lambda _: self._queue.put_nowait(None))
        try:
            while update := await self._queue.get():
                yield update
                self._queue.task_done()
            yield ChatResponseUpdate(response=task.result())
        finally:
            task.cancel()
            await asyncio.wait([task])
