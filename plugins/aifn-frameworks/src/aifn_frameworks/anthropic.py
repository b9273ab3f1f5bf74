"""The Anthropic SDK's `beta_tool` and `beta_async_tool`."""

import typing
from collections.abc import Iterable
from typing import Any

from anthropic.lib.tools import ToolError
from anthropic.types.beta.beta_tool_result_block_param import Content

import aifn
from aifn_frameworks import common

_BLOCK_TYPES = [
    name
    for block in typing.get_args(Content)
    for name in typing.get_args(typing.get_type_hints(block)["type"])
]


def adapt(tool: Any) -> common.ForeignFunction:
    """Adapt a tool. The SDK's tool runner makes this same call."""
    definition = {"name": tool.name, "description": tool.description}
    return _Adapted(tool, definition | {"parameters": tool.input_schema}, tool.func)


class _Adapted(common.CalledDirectly):
    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        try:
            return await super().run(arguments)
        except ToolError as error:
            raise aifn.ToolError(str(error)) from None

    def call(self, tool: Any, given: dict[str, Any]) -> Any:
        return tool.call(given)

    def result_of(self, value: Any) -> Any:
        """The runner makes a list of whatever is not text: of a dictionary, it sends the keys."""
        if value is None or isinstance(value, str):
            return value
        blocks = list(value) if isinstance(value, Iterable) else [value]
        if isinstance(value, dict) or not all(map(_is_block, blocks)):
            raise aifn.ResultError(
                f"is of type {type(value).__name__}, and Anthropic's tool runner can send only "
                "text or a list of content blocks; return json.dumps(...) of it"
            )
        parts = [*map(_part_in, blocks)]
        has_media = any(isinstance(part, aifn.AIContent) for part in parts)
        return common.result_of_parts(parts) if has_media and None not in parts else blocks


def _is_block(block: Any) -> bool:
    if not isinstance(block, dict) or block.get("type") not in _BLOCK_TYPES:
        return False
    if block["type"] in ("image", "document"):
        return isinstance(block.get("source"), dict)
    return block["type"] != "text" or isinstance(block.get("text"), str)


def _part_in(block: dict[str, Any]) -> Any:
    """Return `None` for a kind of block that aifn has no content for."""
    match block:
        case {"type": "text", "text": text}:
            return text
        case {"source": {"type": "base64", "data": data, "media_type": media_type}}:
            return common.content_of_base64(data, media_type)
        case {"source": {"type": "url", "url": url}}:
            return common.content_of(url)
    return None
