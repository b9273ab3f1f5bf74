"""CrewAI."""

from typing import Any

from crewai.tools import BaseTool
from crewai.utilities.agent_utils import convert_tools_to_openai_schema

import aifn
from aifn_frameworks import common


def adapt(tool: Any) -> common.ForeignFunction:
    """Adapt a tool, with the definition that CrewAI's executor uses."""
    [payload], *_ = convert_tools_to_openai_schema([tool])
    return _Adapted(tool, payload["function"], getattr(tool, "func", None) or tool._run)


class _Adapted(common.CalledDirectly):
    """Does as the executor does, whose own code would also send events to CrewAI's telemetry."""

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        tool: Any = self.underlying
        common.lasting(("usage", id(tool)), tool.reset_usage_count)
        arun = type(tool)._arun
        if arun is not BaseTool._arun and not hasattr(tool, "func") and common.is_written(arun):
            self.say_once(f"{self.name} has two bodies, and this runs `_run`, as agents do")
        return await super().run(arguments)

    def call(self, tool: Any, given: dict[str, Any]) -> Any:
        return tool.run(**given)

    def result_of(self, value: Any) -> Any:
        if any(cls.__name__ == "ToolFailure" for cls in type(value).__mro__):
            raise aifn.ToolError(value.as_agent_message())
        as_text = getattr(self.underlying, "format_output_for_agent", str)
        return common.result_as_seen(value, str(as_text(value)))
