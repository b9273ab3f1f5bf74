"""Results that are not data but content for the model: text, an image, a link."""

from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeGuard, cast

from aifn.common.wording import encodable

PDF = "application/pdf"
_MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", PDF)


class AIContent:
    """The base class of text, data and links that a tool returns instead of a JSON value.

    Content is not converted: the caller gets the object that the tool returned.
    """

    @staticmethod
    def parts_of(result: object) -> "list[AIContent] | None":
        """Return a result as a list of content, or `None` if it is a JSON value."""
        if not is_content(result):
            return None
        return (
            [result] if isinstance(result, AIContent) else list(cast(Iterable[AIContent], result))
        )

    def as_text(self) -> str:
        """Return a text description, for a provider that accepts only text."""
        return f"[{type(self).__name__}]"


@dataclass(frozen=True)
class TextContent(AIContent):
    """Text to be shown as it is."""

    type: Literal["text"] = field(default="text", init=False, repr=False)
    text: str

    def as_text(self) -> str:
        return encodable(self.text)


@dataclass(frozen=True)
class DataContent(AIContent):
    """Bytes with their media type, such as `image/png`."""

    type: Literal["data"] = field(default="data", init=False, repr=False)
    data: bytes = field(repr=False)
    media_type: str

    @property
    def base64(self) -> str:
        """The data in standard base64."""
        return b64encode(self.data).decode()

    def as_text(self) -> str:
        return f"[{self.media_type}, {len(self.data):,} bytes]"


@dataclass(frozen=True)
class UriContent(AIContent):
    """A link to content that is kept elsewhere."""

    type: Literal["uri"] = field(default="uri", init=False, repr=False)
    uri: str
    media_type: str | None = None

    def as_text(self) -> str:
        return self.uri


def is_content(value: object) -> bool:
    """Say whether a value is content, or a collection of nothing else."""
    if isinstance(value, (list, tuple, set, frozenset)):
        for item in value:
            if not isinstance(item, AIContent):
                return False
        return bool(value)
    return isinstance(value, AIContent)


def is_media(content: AIContent) -> TypeGuard[DataContent]:
    """Recognise the data that every provider takes: images and PDF documents."""
    return isinstance(content, DataContent) and content.media_type in _MEDIA_TYPES
