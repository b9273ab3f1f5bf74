"""An MCP server's tools as functions. The transport is a plugin's: here, all is plain JSON."""

import asyncio
import base64
import contextlib
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

from aifn.dialects.general import INVALID_KEYWORDS
from aifn.functions.base import AIFunction
from aifn.functions.content import AIContent, DataContent, TextContent, UriContent
from aifn.functions.errors import AifnError, ToolError
from aifn.functions.json.sanitize import without_invalid_keywords
from aifn.functions.json.walk import JsonSchema
from aifn.remote.background_connection import BackgroundConnection
from aifn.remote.checking import CheckedFunction

_LISTING_SECONDS = 60
_MOST_PAGES = 10_000
# What the MCP SDK, FastMCP and aifn answer for an exception that the tool did not mean to raise.
_CRASH = re.compile(r"(?s)Error executing tool [^\s:]+|Error calling tool '.*|The tool failed\.")


class CrashError(ToolError):
    """A server's error that is known to stand for an unexpected exception."""


class McpSession(Protocol):
    """An open connection. Each answer is the request's `result`, as JSON."""

    async def list_tools(self, cursor: str | None) -> dict[str, Any]:
        """Give one page."""

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Call a tool. Raise `ToolError` if the server refuses, and another error if it is lost."""


class McpTools:
    """Connects when it is first needed, and again after the connection was closed or lost."""

    def __init__(
        self,
        connect: Callable[[], contextlib.AbstractAsyncContextManager[McpSession]],
        explain: Callable[[BaseException], str] = str,
        *,
        is_remote: bool = False,
    ) -> None:
        """`explain` words the loss of a connection. A remote server is in another process."""
        self.is_remote = is_remote
        self._connect = connect
        self._explain = explain
        self._current: BackgroundConnection[McpSession] | None = None
        self._listed: list[dict[str, Any]] | None = None
        self._may_have_changed = False

    def functions(self) -> list[AIFunction]:
        """List the server's tools, to the last page."""
        if self._listed is None:
            try:
                self._listed = self._connection().submit(_all_pages).result(_LISTING_SECONDS)
            except Exception as error:
                raise AifnError(self._give_up(error)) from None
        return [_Tool(tool, self) for tool in self._listed]

    async def call(self, function: AIFunction, arguments: dict[str, Any]) -> dict[str, Any]:
        """Call one of them."""
        self._may_have_changed |= not function.read_only
        future = self._connection().submit(lambda s: s.call_tool(function.name, arguments))
        try:
            result: dict[str, Any] = await asyncio.wrap_future(future)
        except ToolError:
            raise
        except Exception as error:
            raise ConnectionError(await asyncio.to_thread(self._give_up, error)) from None
        return result

    def _connection(self) -> BackgroundConnection[McpSession]:
        self._current = self._current or BackgroundConnection(self._connect())
        return self._current

    def _give_up(self, error: BaseException) -> str:
        self.close()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self._explain(error) or type(error).__name__

    def reset(self) -> None:
        """Have the next call meet a new server, unless only read-only tools were called."""
        if self._may_have_changed:
            self.close()
            self._listed = None

    def close(self) -> None:
        """End the connection."""
        held, self._current, self._may_have_changed = self._current, None, False
        if held:
            held.close()


async def _all_pages(session: McpSession) -> list[dict[str, Any]]:
    tools, cursor = [], None
    for _ in range(_MOST_PAGES):
        page = await session.list_tools(cursor)
        tools += page["tools"]
        if page.get("nextCursor") is None:  # An empty cursor is still one.
            return tools
        if page["nextCursor"] == cursor:
            break
        cursor = page["nextCursor"]
    raise AifnError("its listing never ends")


class _Tool(CheckedFunction):
    def __init__(self, tool: dict[str, Any], server: McpTools) -> None:
        hints = tool.get("annotations") or {}
        self.name, self.description = tool["name"], tool.get("description") or ""
        self.read_only = hints.get("readOnlyHint") is True
        # A tool that says nothing is destructive, by the protocol's default.
        self.requires_approval = not self.read_only and hints.get("destructiveHint") is not False
        self.is_remote = server.is_remote
        self._tool = tool
        self._server = server

    # Checking a schema takes milliseconds, and a call needs those of one tool only.
    @cached_property
    def _input(self) -> tuple[JsonSchema, list[str]]:
        return without_invalid_keywords(self._tool["inputSchema"])

    @cached_property
    def _output(self) -> JsonSchema | None:
        schema: JsonSchema | None = self._tool.get("outputSchema")
        return schema and without_invalid_keywords(schema)[0]

    @cached_property
    def json_schema(self) -> JsonSchema:
        return self._input[0]

    @cached_property
    def additional_properties(self) -> dict[str, Any]:  # type: ignore[override]
        return {INVALID_KEYWORDS: dropped} if (dropped := self._input[1]) else {}

    @cached_property
    def return_json_schema(self) -> JsonSchema | None:  # type: ignore[override]
        output = self._output
        return _unwrapped(output) if output and _is_wrapper(output) else output

    async def send(self, arguments: dict[str, Any]) -> Any:
        result = await self._server.call(self, arguments)
        contents = [*map(_content, result.get("content") or ())]
        texts = [each.text for each in contents if isinstance(each, TextContent)]
        if result.get("isError"):
            text = "\n".join(texts) or "the tool failed, and did not say why"
            raise CrashError(text) if _CRASH.fullmatch(text) else ToolError(text)
        structured = result.get("structuredContent")
        if structured is not None and (len(texts) == len(contents) or self.return_json_schema):
            has_result = isinstance(structured, dict) and "result" in structured
            return structured["result"] if has_result and _is_wrapper(self._output) else structured
        if len(contents) == 1:
            return texts[0] if texts else contents[0]
        return contents or None


def _is_wrapper(schema: JsonSchema | None) -> bool:
    """Recognise the object in which servers put a result that is no object."""
    return bool(schema and [*schema.get("properties", ())] == schema.get("required") == ["result"])


def _unwrapped(schema: JsonSchema) -> JsonSchema:
    inner = schema["properties"]["result"]
    shared = {key: schema[key] for key in ("$schema", "$defs", "definitions") if key in schema}
    return (inner if isinstance(inner, dict) else {}) | shared


def _content(block: dict[str, Any]) -> AIContent:
    block = block.get("resource", block)
    if "text" in block:
        return TextContent(block["text"])
    if (data := block.get("data", block.get("blob"))) is not None:
        return DataContent(
            base64.b64decode(data), block.get("mimeType") or "application/octet-stream"
        )
    return UriContent(block.get("uri", ""), block.get("mimeType"))
