"""How a provider writes a tool's definition, a call of it, and the answer."""

import abc
from dataclasses import dataclass
from typing import Any, TypeGuard

from aifn.functions.content import AIContent, DataContent, TextContent, UriContent
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.json import text as json_text
from aifn.functions.json.walk import JsonSchema
from aifn.functions.limits import Limits
from aifn.functions.results.projector import any_to_json

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@dataclass(frozen=True)
class ToolCall:
    """A model's call. Its arguments are an object, or the JSON text of one."""

    id: Any
    name: str
    arguments: Any

    def read_arguments(self, limits: Limits) -> dict[str, Any]:
        """Give the arguments as an object. Blank ones mean none, as some servers send them."""
        if isinstance(given := self.arguments, dict):
            json_text.check_depth(given, limits)
            return given
        text = given if isinstance(given, str | None) else json_text.dumps(given)
        return json_text.parse_arguments(text or "", limits, refuse_duplicates=True)


class Wire(abc.ABC):
    """A format. A plugin's needs only `definition`."""

    @abc.abstractmethod
    def definition(self, function: AIFunctionDeclaration, parameters: JsonSchema) -> Any:
        """Give one entry for a request's list of tools."""

    def read_call(self, node: dict[str, Any]) -> ToolCall | None:
        """Give the call that this object is, if it is one."""
        return None

    def reply(self, call: ToolCall, result: Any, function: AIFunctionDeclaration) -> Any:
        """Give the message that answers a call."""
        return any_to_json(result)

    def error_reply(self, call: ToolCall, message: str) -> Any:
        """Give the message that says that a call failed."""
        return {"error": message}


def named(function: AIFunctionDeclaration) -> dict[str, Any]:
    """Give a tool's name, and its description if it has one."""
    return {"name": function.name} | (
        {"description": function.description} if function.description else {}
    )


def contents_of(result: Any, limits: Limits | None = None) -> list[AIContent]:
    """Give any result as content. A JSON value becomes its text."""
    return AIContent.parts_of(result) or [
        TextContent(
            result if isinstance(result, str) else json_text.dumps(any_to_json(result, limits))
        )
    ]


def text_of(content: AIContent) -> str:
    """Give the words that stand for content where only text can."""
    is_known = isinstance(content, TextContent | UriContent | DataContent)
    return content.as_text() if is_known else json_text.dumps(any_to_json(content))


def is_image(content: AIContent) -> TypeGuard[DataContent]:
    """Recognise the images that providers take."""
    return isinstance(content, DataContent) and content.media_type in IMAGE_TYPES
