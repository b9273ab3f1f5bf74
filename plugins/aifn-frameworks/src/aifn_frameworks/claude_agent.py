"""The Claude Agent SDK, whose tools run in an MCP server inside the process."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from claude_agent_sdk import create_sdk_mcp_server

import aifn
from aifn_frameworks import common, servers


def adapt(tool: Any, keep: Any, *, in_test: bool) -> Any:
    """Adapt a tool, through a server of its own."""
    return _Adapted(tool, keep, in_test=in_test)


class _Adapted(aifn.DelegatingAIFunction):
    """The server words an exception as it words an error that the tool returns.

    So the handler notes how each call ended, under its arguments: it runs in the server's task.
    """

    def __init__(self, tool: Any, keep: Any, *, in_test: bool) -> None:
        watched = dataclasses.replace(tool, handler=self._handle)
        server = create_sdk_mcp_server("aifn", tools=[watched])
        super().__init__(*servers.adapt(server["instance"], keep, in_test=in_test))
        self.underlying: Any = tool
        # Here it is the agent that holds tools for approval, so saying nothing does not mark one.
        hints = tool.annotations.model_dump(by_alias=True) if tool.annotations else {}
        self.requires_approval = hints.get("destructiveHint") is True
        self._endings: dict[str, list[Any]] = defaultdict(list)

    async def _handle(self, given: dict[str, Any]) -> Any:
        endings = self._endings[common.as_text(given)]
        try:
            endings.append(await self.underlying.handler(given))
        except Exception as error:
            endings.append(error)
            raise
        return endings[-1]

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: aifn.CancellationToken | None = None,
    ) -> Any:
        key = common.as_text(common.as_parsed(arguments or {}))
        try:
            return await self.inner.invoke(arguments, cancellation=cancellation)
        except (aifn.ToolError, aifn.ArgumentError) as error:
            failure = _failure_behind(error, self._endings[key])
        finally:
            del self._endings[key][:1]
            if not self._endings[key]:
                del self._endings[key]
        raise failure


def _failure_behind(error: Exception, endings: list[Any]) -> Exception:
    match endings[:1]:
        case [Exception() as raised]:
            return raised
        case [result] if not (isinstance(result, Mapping) and result.get("is_error")):
            wanted = '{"content": [BLOCK, ...]}'
            return aifn.ResultError(f"is not {wanted}, so the model is told only: {error}")
    return error
