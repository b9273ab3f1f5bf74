"""smolagents."""

import io
from typing import Any

from smolagents import AgentImage, ChatMessage, Model, ToolCallingAgent
from smolagents.memory import ActionStep, Timing
from smolagents.models import get_tool_json_schema

import aifn
from aifn_frameworks import common


def adapt(tool: Any) -> common.ForeignFunction:
    """Adapt a tool, to be called by a `ToolCallingAgent`."""
    return _Adapted(tool, get_tool_json_schema(tool)["function"], tool.forward)


class _Adapted(common.CalledDirectly):
    def call(self, tool: Any, given: dict[str, Any]) -> Any:
        agent = ToolCallingAgent([tool], Model(), verbosity_level=-1)
        agent.logger.log_error = lambda message: None  # aifn reports it.
        agent.state = common.lasting_state("smolagents", {})
        function = {"name": tool.name, "arguments": given}
        call = {"id": common.CALL_ID, "type": "function", "function": function}
        message = ChatMessage.from_dict({"role": "assistant", "tool_calls": [call]})
        *_, output = agent.process_tool_calls(message, ActionStep(1, Timing(0)))
        return output

    def result_of(self, value: Any) -> Any:
        if not isinstance(value.output, AgentImage):
            own = str(value.output) if isinstance(value.output, str) else value.output
            return common.result_as_seen(own, value.observation)
        aifn.log(f"the agent keeps the image, and tells the model: {value.observation}")
        file = io.BytesIO()
        value.output.to_raw().save(file, "PNG")
        return common.content_of(file.getvalue(), "image/png")
