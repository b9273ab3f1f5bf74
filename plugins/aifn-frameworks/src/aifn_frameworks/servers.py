"""Server objects of FastMCP and of the MCP SDK, each through its own client, in this process."""

import contextlib
import importlib
from collections.abc import AsyncIterator
from typing import Any

import mcp

from aifn.remote import BreachError, McpTools, ProtocolError


def adapt(server: Any, keep: Any) -> Any:
    """Give a server's tools. Its lifespan begins now, and ends with the command."""
    return keep(("server", id(server)), lambda: McpTools(lambda: _connect(server))).functions()


@contextlib.asynccontextmanager
async def _connect(server: Any) -> AsyncIterator["_Session"]:
    is_fastmcp = any(cls.__module__.startswith("fastmcp.") for cls in type(server).__mro__)
    make_client = importlib.import_module("fastmcp").Client if is_fastmcp else mcp.Client
    async with make_client(server) as client:
        yield _Session(client.session)


class _Session:
    def __init__(self, session: Any) -> None:
        self._session = session

    async def list_tools(self, cursor: str | None) -> dict[str, Any]:
        params = None if cursor is None else mcp.types.PaginatedRequestParams(cursor=cursor)
        return _as_json(await self._session.list_tools(params=params))

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return _as_json(await self._session.call_tool(name, arguments))
        except mcp.MCPError as error:
            raise ProtocolError(error.code, str(error)) from None
        except RuntimeError as error:  # Its client has held the result to the output schema.
            raise BreachError(str(error)) from None


def _as_json(result: Any) -> dict[str, Any]:
    return dict(result.model_dump(mode="json", by_alias=True, exclude_unset=True))
