"""What is said in a conversation, and the protocol of whatever answers."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from aifn.functions.content import AIContent, TextContent
from aifn.functions.json import text as json_text

Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True)
class FunctionCallContent(AIContent):
    """A model's request to call a tool."""

    call_id: str
    name: str
    arguments: Mapping[str, Any] | str | None = None
    """An object, or the JSON text of one."""
    error: str | None = None
    """Why the arguments could not be read. Such a call never runs."""

    @property
    def arguments_text(self) -> str:
        """The arguments as JSON, with each number as the model wrote it."""
        given = self.arguments or {}
        return given if isinstance(given, str) else json_text.dumps_as_written(dict(given))


@dataclass(frozen=True)
class FunctionResultContent(AIContent):
    """What the model is told of a call."""

    call_id: str
    result: Any = None
    """A JSON value or content, or with `is_error` a few words."""
    is_error: bool = False
    exception: BaseException | None = None
    """What went wrong, for the application alone."""


@dataclass(init=False)
class ChatMessage:
    """One turn, of text or any content."""

    role: Role
    contents: list[AIContent]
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
        """All its text."""
        return "".join(part.text for part in self.contents if isinstance(part, TextContent))

    @property
    def calls(self) -> list[FunctionCallContent]:
        """The calls that it asks for."""
        return [part for part in self.contents if isinstance(part, FunctionCallContent)]

    @property
    def results(self) -> list[FunctionResultContent]:
        """The results that it carries."""
        return [part for part in self.contents if isinstance(part, FunctionResultContent)]


@dataclass(kw_only=True)
class ChatOptions:
    """What goes with a request."""

    tools: list[Any] = field(default_factory=list)
    """Functions and declarations. Anything else is a provider's own tool, and is passed on."""
    tool_mode: Literal["auto", "none", "required"] | None = None
    additional_properties: dict[str, Any] = field(default_factory=dict)
    """For the tools to read. No model is sent them."""
    on_text: Callable[[str], object] | None = None
    """A client that streams calls this with each piece of the model's text."""


@dataclass(frozen=True)
class Usage:
    """Tokens that were counted."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """Those of `input_tokens` that were read from the provider's cache."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(operator.add, astuple(self), astuple(other)))


@dataclass
class ChatResponse:
    """The messages that a request has added to the conversation."""

    messages: list[ChatMessage]
    usage: Usage = Usage()
    is_cut_off: bool = False
    """The model was stopped before it had finished, so none of its last calls can be trusted."""
    refusal: str | None = None
    """Why there is no answer, if the model declined or the provider withheld its reply."""

    @property
    def text(self) -> str:
        """The text of all the messages, a line apart."""
        return "\n".join(filter(None, (message.text for message in self.messages)))


@runtime_checkable
class ChatClient(Protocol):
    """A model, or anything in front of one."""

    async def get_response(
        self, messages: Iterable[ChatMessage], options: ChatOptions | None = None
    ) -> ChatResponse:
        """Answer a conversation."""
