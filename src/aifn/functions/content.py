"""Results that are not data but content for the model: text, an image, a link."""

from dataclasses import dataclass, field
from typing import Literal


class AIContent:
    """The base of content. A tool's content reaches its caller as the same object."""


@dataclass(frozen=True)
class TextContent(AIContent):
    """Text to be shown as it is."""

    type: Literal["text"] = field(default="text", init=False, repr=False)
    text: str


@dataclass(frozen=True)
class DataContent(AIContent):
    """Bytes with their media type, such as `image/png`."""

    type: Literal["data"] = field(default="data", init=False, repr=False)
    data: bytes = field(repr=False)
    media_type: str


@dataclass(frozen=True)
class UriContent(AIContent):
    """A link to content that is kept elsewhere."""

    type: Literal["uri"] = field(default="uri", init=False, repr=False)
    uri: str
    media_type: str | None = None


def is_content(value: object) -> bool:
    """Say whether a value is content, or a collection of nothing else."""
    if isinstance(value, list | tuple | set | frozenset):
        return bool(value) and all(isinstance(item, AIContent) for item in value)
    return isinstance(value, AIContent)
