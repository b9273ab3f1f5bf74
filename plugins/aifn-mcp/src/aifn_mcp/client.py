"""Connections to servers, through the SDK's client."""

import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable
from typing import Any
from urllib.parse import urlsplit

import httpx2
import mcp
from mcp import types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

import aifn
from aifn.remote import McpTools
from aifn_mcp.addresses import Command, Url
from aifn_mcp.child_cleanup import ending_with_aifn

_LAST_BYTES = 1500
_SHORTEST_KEY = 8


def connection_to(address: Command | Url) -> McpTools:
    """Give a server's tools. It is started, or first asked, when they are listed."""
    logging.getLogger("mcp").addHandler(logging.NullHandler())  # Its failures are told once, here.
    link = _Child(address) if isinstance(address, Command) else _Remote(address)
    return McpTools(link.connect, link.explain, is_remote=True)


class _Session:
    def __init__(self, client: mcp.Client) -> None:
        self._client = client

    async def list_tools(self, cursor: str | None) -> dict[str, Any]:
        return _as_json(await self._client.list_tools(cursor=cursor))

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return _as_json(await self._client.call_tool(name, arguments))
        except mcp.MCPError as error:
            if error.code == types.CONNECTION_CLOSED:
                raise
            raise aifn.ToolError(f"the server refused the call: {error}") from None


def _as_json(result: Any) -> dict[str, Any]:
    dumped: dict[str, Any] = result.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return dumped


@contextlib.asynccontextmanager
async def _session(transport: Any) -> AsyncIterator[_Session]:
    # A result that breaks its schema is for aifn to point out, not to lose.
    async with mcp.Client(transport, validate_tool_results=False, cache=None) as client:
        yield _Session(client)


class _Child:
    def __init__(self, command: Command) -> None:
        self._command = command
        self._last_words = ""

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[_Session]:
        command = self._command
        environment, program = os.environ | command.env, command.words[0]
        where = command.folder / program if os.sep in program else program
        if not shutil.which(where, path=environment.get("PATH")):
            raise aifn.AifnError("the program was not found")
        with (
            tempfile.TemporaryFile("a+", errors="replace") as errors,
            ending_with_aifn(command.words) as words,
        ):
            parameters = mcp.StdioServerParameters(
                command=words[0],
                args=words[1:],
                env=environment,
                cwd=command.folder,
            )
            try:
                async with _session(stdio_client(parameters, errlog=errors)) as session:
                    yield session
            finally:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - _LAST_BYTES))
                self._last_words = errors.read().strip()

    def explain(self, error: BaseException) -> str:
        reason = "it did not answer" if isinstance(error, TimeoutError) else str(error)
        words = _masked(self._last_words, self._command.env.values())
        said = f"; its standard error ends with:\n{words}" if words else ""
        return f"the server {self._command.words[0]} failed: {reason}{said}"


class _Remote:
    def __init__(self, address: Url) -> None:
        self._address = address
        self._status: int | None = None

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[_Session]:
        timeout, hooks = httpx2.Timeout(30, read=None), {"response": [self._note_status]}
        async with httpx2.AsyncClient(
            headers=self._address.headers, timeout=timeout, event_hooks=hooks
        ) as http:
            most = aifn.Limits().max_bytes
            transport = streamable_http_client(
                self._address.url, http_client=http, max_sse_event_size=most
            )
            async with _session(transport) as session:
                yield session

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code if response.is_error else None

    def explain(self, error: BaseException) -> str:
        """Name the host alone, since the rest of a URL may hold a key."""
        host = urlsplit(self._address.url).netloc.rpartition("@")[2]
        if self._status:
            return f"the server at {host} answered {self._status}"
        reason = str(error).replace(self._address.url, host) or type(error).__name__
        return f"the server at {host} failed: {_masked(reason, self._address.headers.values())}"


def _masked(text: str, values: Iterable[str]) -> str:
    """Hide each word of these values that is long enough to be a key."""
    for word in (word for value in values for word in value.split() if len(word) >= _SHORTEST_KEY):
        text = text.replace(word, "**********")
    return text
