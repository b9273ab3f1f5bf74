"""Anthropic's Messages."""

import json
from collections import defaultdict
from typing import Any

import anthropic

from aifn.chat import ChatMessage, ChatResponse, FunctionCallContent, Usage
from aifn_chat.base import OnText, ProviderClient, arguments_text

_MAX_TOKENS = 8192
_FINISHED = ("end_turn", "tool_use", "stop_sequence", "pause_turn")
_MOST_PAUSES = 10
_REFUSALS = {
    "refusal": "the model declined",
    "schema_enforcement_failed": "the provider discarded a reply that did not fit a strict schema",
}
_COUNTS = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
)


class MessagesClient(ProviderClient):
    """A model behind `/v1/messages`."""

    dialect_name = "anthropic"
    key_variable = "ANTHROPIC_API_KEY"

    def connect(self) -> anthropic.AsyncAnthropic:
        self.require_key("ANTHROPIC_AUTH_TOKEN")
        return anthropic.AsyncAnthropic(base_url=self.base_url)

    def tool_choice(self, mode: str) -> Any:
        return {"type": "any" if mode == "required" else mode}

    async def request(
        self, messages: list[ChatMessage], tools: dict[str, Any], on_text: OnText
    ) -> ChatResponse:
        response = ChatResponse([])
        for _ in range(_MOST_PAUSES):
            reply = await self._stream([*messages, *response.messages], tools, on_text)
            response.messages.append(self.reply_of(*reply.contents_and_blocks()))
            response.usage += reply.usage()
            response.refusal = reply.refusal
            response.is_cut_off = reply.stop_reason not in _FINISHED
            if reply.stop_reason != "pause_turn":
                break
        return response

    async def _stream(
        self, messages: list[ChatMessage], tools: dict[str, Any], on_text: OnText
    ) -> "_Reply":
        system = "\n\n".join(message.text for message in messages if message.role == "system")
        turns = (self._written(message) for message in messages if message.role != "system")
        # Not `messages.stream()`, which makes cut-off arguments look like a whole object.
        stream = await self.sdk.messages.create(
            model=self.model,
            max_tokens=_MAX_TOKENS,
            messages=[turn for turn in turns if turn["content"]],
            stream=True,
            extra_body=self.parameters,
            **({"system": system} if system else {}),
            **tools,
        )
        reply = _Reply()
        async with stream:
            async for event in stream:
                on_text(reply.add(event.to_dict(warnings=False)))
        return reply

    def _written(self, message: ChatMessage) -> dict[str, Any]:
        if message.role == "tool":
            blocks = [block for reply in self.replies(message) for block in reply["content"]]
            return {"role": "user", "content": blocks}
        text = [{"type": "text", "text": message.text}] if message.text else []
        calls = [
            {
                "type": "tool_use",
                "id": c.call_id,
                "name": c.name,
                "input": json.loads(arguments_text(c)),
            }
            for c in message.calls
        ]
        return {"role": message.role, "content": self.own_raw(message) or [*text, *calls]}


class _Reply:
    """A message that is being put together from its events."""

    def __init__(self) -> None:
        self.refusal: str | None = None
        self._counts = dict.fromkeys(_COUNTS, 0)
        self.stop_reason: str | None = None
        self._blocks: dict[int, dict[str, Any]] = {}
        self._inputs: dict[int, str] = defaultdict(str)

    def add(self, event: dict[str, Any]) -> str:
        """Take an event in, and give its text."""
        usage = event.get("message", event).get("usage") or {}
        self._counts |= {key: usage[key] for key in _COUNTS if usage.get(key) is not None}
        match event:
            case {"type": "content_block_start", "index": index, "content_block": block}:
                self._blocks[index] = block
                return block.get("text") or ""
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                self._extend(index, delta)
                return delta.get("text") or ""
            case {"type": "message_delta", "delta": {"stop_reason": str(reason)} as delta}:
                self.stop_reason, details = reason, delta.get("stop_details") or {}
                if reason in _REFUSALS:
                    why = details.get("explanation") or details.get("category")
                    self.refusal = _REFUSALS[reason] + (f": {why}" if why else "")
        return ""

    def usage(self) -> Usage:
        """Anthropic's `input_tokens` leaves out those that went to or came from the cache."""
        fresh, written, read, output = self._counts.values()
        return Usage(fresh + written + read, output, read)

    def _extend(self, index: int, delta: dict[str, Any]) -> None:
        block = self._blocks[index]
        self._inputs[index] += delta.get("partial_json", "")
        for key in delta.keys() & {"text", "thinking", "signature"}:
            block[key] = (block.get(key) or "") + delta[key]
        if "citation" in delta:
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]

    def contents_and_blocks(self) -> tuple[list[Any], list[dict[str, Any]]]:
        """Give what was said, and the blocks to send back. An empty text block would be refused."""
        contents, blocks = [], []
        for index, block in sorted(self._blocks.items()):
            if "input" in block:
                call = FunctionCallContent(
                    block["id"], block["name"], self._inputs[index] or block["input"]
                )
                block["input"] = json.loads(arguments_text(call))
            contents.append(call if block["type"] == "tool_use" else block.get("text"))
            if block["type"] != "text" or block["text"]:
                blocks.append(block)
        return contents, blocks
