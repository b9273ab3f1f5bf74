"""OpenAI's Responses."""

from typing import Any

import openai

from aifn.chat import ChatMessage, ChatResponse, FunctionCallContent, Usage
from aifn_chat.base import FILTERED, ChatError, OnText, ProviderClient, arguments_text

_ENDS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesClient(ProviderClient):
    """A model behind `/responses`. Each request carries the whole history."""

    dialect_name = "openai-responses"
    key_variable = "OPENAI_API_KEY"

    def connect(self) -> openai.AsyncOpenAI:
        self.require_key()
        return openai.AsyncOpenAI(base_url=self.base_url)

    async def request(
        self, messages: list[ChatMessage], tools: dict[str, Any], on_text: OnText
    ) -> ChatResponse:
        stream = await self.sdk.responses.create(
            model=self.model,
            input=[item for message in messages for item in self._items(message)],
            stream=True,
            extra_body=self.parameters,
            **tools,
        )
        async with stream:
            response = await self._read(stream, on_text)
        items, usage = response["output"], response.get("usage") or {}
        while items and items[-1]["type"] == "reasoning":  # Without what follows, it is refused.
            items.pop()
        cached = (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0
        return ChatResponse(
            [self.reply_of([part for item in items for part in _contents(item)], items)],
            Usage(usage.get("input_tokens", 0), usage.get("output_tokens", 0), cached),
            is_cut_off=response.get("status") != "completed",
            refusal=_refusal(response),
        )

    async def _read(self, stream: Any, on_text: OnText) -> dict[str, Any]:
        finished: list[Any] = []
        response: dict[str, Any] = {}
        async for event in stream:
            if event.type == "response.output_text.delta":
                on_text(event.delta)
            elif event.type == "response.output_item.done":
                finished.append(event.item.to_dict(warnings=False))
            elif event.type in _ENDS:
                response = event.response.to_dict(warnings=False)
            elif event.type == "error":
                raise ChatError(event.message)
        if response.get("error"):
            raise ChatError(response["error"].get("message"))
        return response | {"output": response.get("output") or finished}

    def _items(self, message: ChatMessage) -> list[Any]:
        if message.role == "tool":
            return self.replies(message)
        text = [{"role": message.role, "content": message.text}] if message.text else []
        calls = [
            {
                "type": "function_call",
                "call_id": c.call_id,
                "name": c.name,
                "arguments": arguments_text(c),
            }
            for c in message.calls
        ]
        return self.own_raw(message) or [*text, *calls]


def _refusal(response: dict[str, Any]) -> str | None:
    if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
        return FILTERED
    parts = (p for item in response["output"] if item["type"] == "message" for p in item["content"])
    return "".join(part.get("refusal") or "" for part in parts) or None


def _contents(item: dict[str, Any]) -> list[Any]:
    if item["type"] == "function_call":
        is_whole = item.get("status") in (None, "completed")
        error = None if is_whole else "the call was cut off; make it again"
        return [FunctionCallContent(item["call_id"], item["name"], item.get("arguments"), error)]
    parts = item["content"] if item["type"] == "message" else ()
    return [part.get("text") for part in parts]
