"""The Anthropic SDK's `beta_tool` and `beta_async_tool`."""

from typing import Any

from anthropic.lib.tools import ToolError

import aifn
from aifn_frameworks.foreign import CalledDirectly, ForeignFunction


def adapt(tool: Any, keep: object) -> ForeignFunction:
    """Adapt a tool. The SDK's tool runner makes this same call."""
    definition = {"name": tool.name, "description": tool.description}
    return _Adapted(tool, definition | {"parameters": tool.input_schema}, tool.call, tool.func)


class _Adapted(CalledDirectly):
    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        try:
            return await super().run(arguments)
        except ToolError as error:
            raise aifn.ToolError(str(error)) from None
