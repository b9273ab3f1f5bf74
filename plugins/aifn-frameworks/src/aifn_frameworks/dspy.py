"""DSPy."""

import inspect
from typing import Any

from dspy.adapters.base import _tool_result_content

import aifn
from aifn_frameworks import common


def adapt(tool: Any) -> common.ForeignFunction:
    """Adapt a tool."""
    declared = tool.as_function_tool()
    definition = {key: getattr(declared, key) for key in ("name", "description", "parameters")}
    return _Adapted(tool, definition, tool.func)


class _Adapted(common.CalledDirectly):
    def call(self, tool: Any, given: dict[str, Any]) -> Any:
        return (tool.acall if inspect.iscoroutinefunction(tool.func) else tool)(**given)

    def result_of(self, value: Any) -> Any:
        sent = _tool_result_content(value)
        if isinstance(sent, str):
            return common.result_as_seen(value, sent)
        return common.result_of_parts(map(_part_in, sent))


def _part_in(part: Any) -> str | aifn.AIContent:
    if part.type == "text":
        return str(part.text)
    if part.data:
        return common.content_of_base64(part.data, part.media_type)
    return common.content_of(part.url or part.file_id, part.media_type)
