"""The Claude Agent SDK, whose tools run in an MCP server inside the process."""

from typing import Any

from claude_agent_sdk import create_sdk_mcp_server

from aifn_frameworks import servers


def adapt(tool: Any, keep: Any, *, in_test: bool) -> Any:
    """Adapt a tool, through a server of its own."""
    server = create_sdk_mcp_server("aifn", tools=[tool])
    [function] = servers.adapt(server["instance"], keep, in_test=in_test)
    # Here it is the agent that holds tools for approval, so saying nothing does not mark one.
    hints = tool.annotations.model_dump(by_alias=True) if tool.annotations else {}
    function.requires_approval = hints.get("destructiveHint") is True
    return function
