"""Strands Agents."""

from typing import Any

import aifn
from aifn_frameworks.common import CALL_ID
from aifn_frameworks.foreign import ForeignFunction, as_parsed


def adapt(tool: Any, keep: object) -> ForeignFunction:
    """Adapt a tool. The call's context is its invocation state."""
    spec = tool.tool_spec
    return _Adapted(tool, tool.tool_name, spec.get("description"), spec["inputSchema"].get("json"))


class _Adapted(ForeignFunction):
    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        tool: Any = self.underlying
        use = {"toolUseId": CALL_ID, "name": self.name, "input": as_parsed(arguments)}
        state = {"agent": None, **arguments.context}
        *_, last = [event async for event in tool.stream(use, state)]
        if error := getattr(last, "exception", None):
            raise self.blamed(error, arguments, getattr(tool, "__wrapped__", None))
        if "tool_result" not in last:
            raise aifn.ToolError("the tool interrupted the agent")
        blocks = last["tool_result"]["content"]
        parts = [block.get("text", block.get("json", block)) for block in blocks]
        if last["tool_result"]["status"] == "error":
            raise aifn.ToolError("\n".join(map(str, parts)))
        return parts[0] if len(parts) == 1 else parts
