"""OpenAI's Chat Completions, and the servers that copy it."""

import os
import uuid
from typing import Any

import openai

from aifn.chat import ChatMessage, ChatResponse, FunctionCallContent, Usage
from aifn_chat.base import FILTERED, OnText, ProviderClient, arguments_text

_FINISHED = ("stop", "tool_calls", "function_call")
_SENT_IN_PIECES = {
    "content",
    "refusal",
    "reasoning",
    "reasoning_content",
    "arguments",
    "text",
    "summary",
}


class CompletionsClient(ProviderClient):
    """A model behind `/chat/completions`."""

    dialect_name = "openai"
    key_variable = "OPENAI_API_KEY"

    def connect(self) -> openai.AsyncOpenAI:
        if not (self.base_url or os.environ.get("OPENAI_BASE_URL")):
            self.require_key()
        # A local server wants no key, but the SDK does.
        key = os.environ.get(self.key_variable) or "no-key-was-given"
        return openai.AsyncOpenAI(api_key=key, base_url=self.base_url)

    async def request(
        self, messages: list[ChatMessage], tools: dict[str, Any], on_text: OnText
    ) -> ChatResponse:
        stream = await self.sdk.chat.completions.create(
            model=self.model,
            messages=[each for message in messages for each in self._written(message)],
            stream=True,
            stream_options={"include_usage": True},
            extra_body=self.parameters,
            **tools,
        )
        reply = _Reply()
        async with stream:
            async for chunk in stream:
                on_text(reply.add(chunk.to_dict(warnings=False)))
        calls = reply.calls()
        raw = reply.message | _calls_member(calls, reply.extras())
        return ChatResponse(
            [self.reply_of([_text_of(raw["content"]), *calls], raw)],
            reply.usage,
            is_cut_off=reply.finish not in _FINISHED,
            refusal=raw.get("refusal") or (FILTERED if reply.finish == "content_filter" else None),
        )

    def _written(self, message: ChatMessage) -> list[Any]:
        if message.role == "tool":  # Nothing may come between the results, so images go last.
            return sorted(self.replies(message), key=lambda each: each["role"] != "tool")
        own = {"role": message.role, "content": message.text} | _calls_member(message.calls)
        return [self.own_raw(message) or own]


def _calls_member(
    calls: list[FunctionCallContent], extras: list[Any] | None = None
) -> dict[str, Any]:
    written = [
        extra
        | {
            "id": c.call_id,
            "type": "function",
            "function": {"name": c.name, "arguments": arguments_text(c)},
        }
        for c, extra in zip(calls, extras or [{}] * len(calls), strict=True)
    ]
    return {"tool_calls": written} if written else {}


class _Reply:
    """A message that is being put together from its fragments."""

    def __init__(self) -> None:
        self.message: dict[str, Any] = {"role": "assistant", "content": ""}
        self.usage = Usage()
        self.finish: str | None = None
        self._calls: list[dict[str, Any]] = []

    def add(self, chunk: dict[str, Any]) -> str:
        """Take a chunk in, and give its text."""
        usage = chunk.get("usage")
        if usage:
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            counts = usage.get("prompt_tokens"), usage.get("completion_tokens"), cached
            self.usage = Usage(*(count or 0 for count in counts))
        choice = (chunk.get("choices") or [{}])[0]
        self.finish = choice.get("finish_reason") or self.finish
        delta = choice.get("delta") or {}
        for fragment in delta.pop("tool_calls", None) or ():
            _merge(self._call_of(fragment), fragment)
        text = _text_of(delta.get("content"))
        if list in (type(delta.get("content")), type(self.message["content"])):
            for holder in (self.message, delta):
                holder["content"] = _as_parts(holder.get("content"))
        _merge(self.message, delta)
        return text

    def _call_of(self, fragment: dict[str, Any]) -> dict[str, Any]:
        """Some servers give every call the same index, or none, so a new id starts a call too."""
        for call in self._calls[::-1]:
            is_other = fragment.get("id") and call.get("id") not in (None, fragment["id"])
            if call.get("index") == fragment.get("index") and not is_other:
                return call
        self._calls.append({})
        return self._calls[-1]

    def calls(self) -> list[FunctionCallContent]:
        functions = [(call.get("id"), call.get("function", {})) for call in self._calls]
        return [
            FunctionCallContent(
                id_ or f"call_{uuid.uuid4().hex}", f.get("name", ""), f.get("arguments")
            )
            for id_, f in functions
        ]

    def extras(self) -> list[dict[str, Any]]:
        """Give what else a server put in each call, such as a signature that it wants back."""
        return [{k: v for k, v in call.items() if k != "index"} for call in self._calls]


def _as_parts(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _text_of(content: Any) -> str:
    return "".join(p.get("text") or "" for p in _as_parts(content) if p.get("type") == "text")


def _extend(items: list[Any], fragments: list[Any]) -> None:
    """A fragment of text continues the last item, if that has its type and index."""
    for fragment in fragments:
        last = items[-1] if items else None
        if isinstance(last, dict) and isinstance(fragment, dict) and _continues(fragment, last):
            _merge(last, fragment)
        else:
            items.append(fragment)


def _continues(fragment: dict[str, Any], last: dict[str, Any]) -> bool:
    is_same = all(last.get(key) == fragment.get(key) for key in ("type", "index"))
    return is_same and not _SENT_IN_PIECES.isdisjoint(last)


def _merge(whole: dict[str, Any], fragment: dict[str, Any]) -> None:
    for key, value in fragment.items():
        if isinstance(value, dict) and key != "arguments":
            _merge(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            _extend(whole.setdefault(key, []), value)
        elif isinstance(value, str) and key in _SENT_IN_PIECES:
            whole[key] = whole.get(key, "") + value
        elif value is not None and value != "":
            whole[key] = value
