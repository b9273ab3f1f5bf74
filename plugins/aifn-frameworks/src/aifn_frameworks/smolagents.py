"""smolagents."""

from typing import Any

from smolagents import Model, ToolCallingAgent
from smolagents.models import get_tool_json_schema

from aifn_frameworks.foreign import CalledDirectly, ForeignFunction


def adapt(tool: Any, keep: object) -> ForeignFunction:
    """Adapt a tool, to be called as a `ToolCallingAgent` calls it."""

    def call(given: dict[str, Any]) -> Any:
        agent = ToolCallingAgent([tool], Model(), verbosity_level=-1)
        agent.logger.log_error = lambda message: None  # aifn reports it.
        result = agent.execute_tool_call(tool.name, given)
        return str(result) if isinstance(result, str) else result

    return CalledDirectly(tool, get_tool_json_schema(tool)["function"], call, tool.forward)
