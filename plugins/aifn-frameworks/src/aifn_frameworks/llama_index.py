"""LlamaIndex."""

import inspect
from typing import Any

import aifn
from aifn_frameworks.foreign import CalledDirectly, ForeignFunction


def adapt(tool: Any, keep: object) -> ForeignFunction:
    """Adapt a tool. LlamaIndex validates no arguments."""
    code = getattr(tool, "real_fn", None)
    call = tool.acall if inspect.iscoroutinefunction(code) else tool
    definition = tool.metadata.to_openai_tool(skip_length_check=True)["function"]
    adapted = _Adapted(tool, definition, lambda given, /, **trusted: call(**given, **trusted), code)
    if getattr(tool, "requires_context", False):
        adapted.trusted_parameters = [aifn.Parameter(tool.ctx_param_name)]
    return adapted


class _Adapted(CalledDirectly):
    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        output = await super().run(arguments)
        if output.is_error:
            raise aifn.ToolError(output.content)
        is_plain = isinstance(output.raw_output, str | int | float | list | dict | None)
        if is_plain and output.content == str(output.raw_output):
            return output.raw_output
        return output.content
