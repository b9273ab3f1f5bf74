"""What the clients share: a dialect in both directions, and one line for whatever goes wrong."""

import abc
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar

import aifn
from aifn import dialects
from aifn.chat import ChatMessage, ChatOptions, ChatResponse, FunctionCallContent
from aifn.dialects import ToolCall

OnText = Callable[[str], object]

FILTERED = "the provider's content filter withheld the reply"
_LONGEST_REASON = 300


class ChatError(aifn.AifnError):
    """A request to a model failed. The message is one line, and never contains the API key."""


class ProviderClient(abc.ABC):
    """A chat client on an official SDK, which reads its own variables and does its own retries."""

    dialect_name: ClassVar[str]
    key_variable: ClassVar[str]

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        strict: bool = False,
        parameters: Mapping[str, Any] | None = None,
        on_text: OnText | None = None,
    ) -> None:
        """`parameters` go into each request as they are. `on_text` gets text as it arrives."""
        self.model = model
        self.base_url = base_url
        self.dialect = dialects.get(f"{self.dialect_name}-strict" if strict else self.dialect_name)
        self.parameters = dict(parameters or {})
        self.on_text = on_text or (lambda _: None)
        self.sdk = self.connect()

    @abc.abstractmethod
    def connect(self) -> Any:
        """Make the SDK's client."""

    @abc.abstractmethod
    async def request(
        self, messages: list[ChatMessage], tools: dict[str, Any], on_text: OnText
    ) -> ChatResponse:
        """Make one request. `tools` has its `tools` and `tool_choice`. Leave arguments as text."""

    def tool_choice(self, mode: str) -> Any:
        """Write a tool mode as the provider does."""
        return mode

    def require_key(self, *others: str) -> None:
        """Fail unless the key's variable, or one of these others, is set."""
        if not any(os.environ.get(name) for name in (self.key_variable, *others)):
            raise ChatError(f"there is no API key; set {self.key_variable}")

    async def get_response(
        self, messages: Iterable[ChatMessage], options: ChatOptions | None = None
    ) -> ChatResponse:
        """Ask the model, and give its calls in the form of the tools' own schemas."""
        options = options or ChatOptions()
        functions = [each for each in options.tools if isinstance(each, aifn.AIFunctionDeclaration)]
        payloads = [self.dialect(each) if each in functions else each for each in options.tools]
        tools: dict[str, Any] = {"tools": payloads} if payloads else {}
        if payloads and options.tool_mode:
            tools["tool_choice"] = self.tool_choice(options.tool_mode)
        try:
            response = await self.request(list(messages), tools, options.on_text or self.on_text)
        except Exception as error:
            raise ChatError(self._explain(error)) from None
        if response.refusal:  # None of it may be run, or sent back.
            return ChatResponse([], response.usage, refusal=response.refusal)
        for message in response.messages:
            message.contents = [self._restored(part, functions) for part in message.contents]
        return response

    def _restored(
        self, part: aifn.AIContent, functions: list[aifn.AIFunctionDeclaration]
    ) -> aifn.AIContent:
        if not isinstance(part, FunctionCallContent):
            return part
        function = next((each for each in functions if each.name == part.name), None)
        try:
            limits = getattr(function, "limits", aifn.Limits())
            arguments = ToolCall(part.call_id, part.name, part.arguments).read_arguments(limits)
            return replace(
                part, arguments=self.dialect.restore(arguments, function) if function else arguments
            )
        except aifn.ArgumentError as error:
            return replace(part, error=str(error))

    def replies(self, message: ChatMessage) -> list[Any]:
        """Write a message's results as the provider's own messages."""
        wire, written = self.dialect.wire, []
        for each in message.results:
            call = ToolCall(each.call_id, "", None)
            reply = (
                wire.error_reply(call, each.result)
                if each.is_error
                else wire.reply(call, each.result, _ANY_TOOL)
            )
            written += reply if isinstance(reply, list) else [reply]
        return written

    def own_raw(self, message: ChatMessage) -> Any:
        """Return the message in this provider's own form if it came from there, or else `None`."""
        return message.raw.get(self.dialect_name) if isinstance(message.raw, dict) else None

    def reply_of(self, contents: list[Any], raw: Any) -> ChatMessage:
        """Make the model's message, which keeps what must be sent back unchanged."""
        return ChatMessage(
            "assistant", [part for part in contents if part], {self.dialect_name: raw}
        )

    def _explain(self, error: Exception) -> str:
        url = self.sdk.base_url
        place = f"{url.host}:{url.port}" if url.port else url.host
        status = getattr(error, "status_code", None)
        if status is None and type(error).__name__ in ("APIConnectionError", "APITimeoutError"):
            text = f"cannot connect to {place}: {_root_cause(error)}"
        elif status is None:
            text = f"the reply from {place} broke off: {_reason(error)}"
        else:
            text = f"{place} answered {status}: {_reason(error)}"
            if status == 401 and not os.environ.get(self.key_variable):
                text += f"; set {self.key_variable}"
        for key in filter(None, (self.sdk.api_key, getattr(self.sdk, "auth_token", None))):
            text = text.replace(key, "**********")
        return " ".join(text.split())[: _LONGEST_REASON + len(place)]

    async def aclose(self) -> None:
        """Close the connections."""
        await self.sdk.close()


_ANY_TOOL = aifn.AIFunctionDeclaration("tool")


def arguments_text(call: FunctionCallContent) -> str:
    """Write a call's arguments for the history. Servers refuse one that is not JSON there."""
    try:
        return call.arguments_text if isinstance(json.loads(call.arguments_text), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"


def _reason(error: Exception) -> str:
    body = getattr(error, "body", None)
    body = body.get("error", body) if isinstance(body, dict) else body
    if isinstance(body, dict):
        return str(body.get("message") or body)
    return str(body or error)


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, ConnectionError) and error.errno:
        return str(error.strerror) if hasattr(error, "winerror") else os.strerror(error.errno)
    return str(error) or type(error).__name__
