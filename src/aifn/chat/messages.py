"""Messages, responses, the protocol of a chat client, and a scripted one for tests."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from aifn.functions.content import AIContent, TextContent
from aifn.schema import text as json_text

Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True)
class FunctionCallContent(AIContent):
    """A model's request to call a tool."""

    call_id: str
    """The ID of the call, which its result repeats."""
    name: str
    """The name of the tool."""
    arguments: Mapping[str, Any] | str | None = None
    """The arguments, as a mapping or as JSON text. `None` means that there are none."""
    error: str | None = None
    """Why the client could not read the arguments. If it is set, the tool is not run."""

    @property
    def arguments_text(self) -> str:
        """The arguments as JSON text, with each number as the model wrote it."""
        given = self.arguments or {}
        return given if isinstance(given, str) else json_text.dumps_as_written(dict(given))


@dataclass(frozen=True)
class FunctionResultContent(AIContent):
    """The result of a tool call, to be sent back to the model."""

    call_id: str
    """The ID of the call that this answers."""
    result: Any = None
    """The tool's result, as a JSON value or content. If `is_error` is true, the error message."""
    is_error: bool = False
    """Whether the call failed or was not run."""
    exception: BaseException | None = None
    """The exception that made the call fail. It is for your application, and is never sent."""


@dataclass(init=False)
class ChatMessage:
    """One message in a conversation.

    Pass `contents` as a string, an `AIContent`, or a list of them. Each string becomes a
    `TextContent`.
    """

    role: Role
    """Who the message is from. The results of calls have the role `tool`."""
    contents: list[AIContent]
    """The parts of the message: text, calls, results or other content."""
    raw: Any = field(default=None, repr=False, compare=False)
    """The message as its provider wrote it, for a client that must send it back unchanged."""

    def __init__(
        self, role: Role, contents: str | AIContent | Iterable[str | AIContent], raw: Any = None
    ) -> None:
        parts = [contents] if isinstance(contents, str | AIContent) else contents
        self.role, self.raw = role, raw
        self.contents = [TextContent(part) if isinstance(part, str) else part for part in parts]

    @property
    def text(self) -> str:
        """The text parts of the message, joined together."""
        return "".join(part.text for part in self.contents if isinstance(part, TextContent))

    @property
    def calls(self) -> list[FunctionCallContent]:
        """The tool calls in the message."""
        return [part for part in self.contents if isinstance(part, FunctionCallContent)]

    @property
    def results(self) -> list[FunctionResultContent]:
        """The tool results in the message."""
        return [part for part in self.contents if isinstance(part, FunctionResultContent)]


@dataclass(kw_only=True)
class ChatOptions:
    """The tools and settings for a request to a model."""

    tools: list[Any] = field(default_factory=list)
    """The tools to offer: each an `AIFunction` or an `AIFunctionDeclaration`.

    Anything else is taken for one of the provider's built-in tools, and is sent unchanged.
    """
    tool_mode: Literal["auto", "none", "required"] | None = None
    """Whether the model may, must not or must call a tool. `None` uses the provider's default."""
    additional_properties: dict[str, Any] = field(default_factory=dict)
    """Values that tools can read with `current_context()`. They are never sent to the model."""
    on_text: Callable[[str], object] | None = None
    """A client that streams calls this with each piece of the model's text."""


@dataclass(frozen=True)
class Usage:
    """The number of tokens that requests have used. Two of these can be added with `+`."""

    input_tokens: int = 0
    """Tokens that were sent to the model."""
    output_tokens: int = 0
    """Tokens that the model generated."""
    cached_tokens: int = 0
    """How many of `input_tokens` were read from the provider's cache."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, astuple(self), astuple(other)))


@dataclass
class ChatResponse:
    """A client's response to a conversation."""

    messages: list[ChatMessage]
    """The new messages, without those that were passed in."""
    usage: Usage = Usage()
    """The tokens used, summed over all the requests that the response took."""
    is_cut_off: bool = False
    """Whether the last reply was cut off, as by a token limit. Its calls are then not run."""
    refusal: str | None = None
    """Why there is no answer, if the model declined or the provider withheld its reply."""

    @property
    def text(self) -> str:
        """The text of all the messages, joined by newlines."""
        return "\n".join(filter(None, (message.text for message in self.messages)))


@runtime_checkable
class ChatClient(Protocol):
    """The protocol of a chat client: a model, or a wrapper around another client."""

    async def get_response(
        self, messages: Iterable[ChatMessage], options: ChatOptions | None = None
    ) -> ChatResponse:
        """Send the conversation so far, and return the new messages."""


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
