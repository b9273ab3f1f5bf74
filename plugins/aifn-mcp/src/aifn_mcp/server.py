"""Functions behind the SDK's low-level server, which by itself checks nothing."""

import asyncio
import contextlib
import dataclasses
import json
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import metadata
from typing import Any

import mcp
from mcp import types
from mcp.server.lowlevel import Server

import aifn
from aifn.dialects import ToolCall
from aifn.remote import schema_problems

TextOf = Callable[[Any], Awaitable[str | None]]
"""Gives a request as it was sent, since the SDK reads each number as a float."""

_REPORTS_AT_FULL_RATE = 100
_SECONDS_BETWEEN_LATER_REPORTS = 0.1


def build(functions: list[aifn.AIFunction], console: aifn.Console, text_of: TextOf) -> Server[Any]:
    """Make a server for both revisions of the protocol."""
    if not functions:
        raise aifn.AifnError("there are no tools to serve")
    for name, count in Counter(function.name for function in functions).items():
        if count > 1:
            raise aifn.AifnError(f"{count} tools are called {name!r}; serve only one of them")
    tools = _Tools(functions, console, text_of)
    version = metadata.version("aifn-mcp")
    return Server("aifn", version=version, on_list_tools=tools.list, on_call_tool=tools.call)


class _Tools:
    def __init__(
        self, functions: list[aifn.AIFunction], console: aifn.Console, text_of: TextOf
    ) -> None:
        self._dialect = console.host.dialects.get("mcp")
        self._functions = {function.name: function for function in functions}
        self._definitions = {function.name: self._dialect(function) for function in functions}
        self._console = console
        self._text_of = text_of

    async def list(self, context: Any, params: Any) -> types.ListToolsResult:
        if params and params.cursor is not None:  # All are on the first page.
            raise mcp.MCPError(types.INVALID_PARAMS, "there is no such cursor")
        return types.ListToolsResult(
            tools=[*map(types.Tool.model_validate, self._definitions.values())]
        )

    async def call(self, context: Any, params: Any) -> types.CallToolResult:
        text, function = await self._text_of(context), self._functions.get(params.name)
        if function is None:
            raise mcp.MCPError(types.INVALID_PARAMS, f"there is no tool {params.name!r}")
        call, wire = ToolCall(None, params.name, params.arguments), self._dialect.wire
        try:
            async with _reporting(context):
                result = await function.invoke(_exact_arguments(call, text, function.limits))
            answer = self._conforming(call, wire.reply(call, result, function))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():  # Else it is the tool's.
                raise
            if not isinstance(error, aifn.ToolError | aifn.ArgumentError):
                self._console.report(error)
            answer = wire.error_reply(call, self._console.conceal(aifn.text_for_model(error)))
        return types.CallToolResult.model_validate(answer)

    def _conforming(self, call: ToolCall, answer: dict[str, Any]) -> Any:
        """A client must refuse a result that breaks the schema, so an error goes in its place."""
        schema = self._definitions[call.name].get("outputSchema")
        result = answer.get("structuredContent")
        if schema is None or (_is_unicode(result) and not schema_problems(result, schema)):
            return answer
        self._console.warn(f"a result of {call.name} breaks its return schema")
        return self._dialect.wire.error_reply(
            call, "The tool ran, but its result breaks its schema."
        )


def _is_unicode(value: Any) -> bool:
    """Half a surrogate pair, as in an undecodable file name, would end the SDK's writer."""
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return False
    return True


def _exact_arguments(call: ToolCall, text: str | None, limits: aifn.Limits) -> dict[str, Any]:
    if text is None:
        return call.read_arguments(limits)
    # The request has two levels of its own around the arguments.
    wider = dataclasses.replace(limits, max_depth=limits.max_depth + 2)
    request = ToolCall(None, call.name, text).read_arguments(wider)
    return request["params"].get("arguments") or {}


@contextlib.asynccontextmanager
async def _reporting(context: Any) -> AsyncIterator[None]:
    """Pass a call's progress on, rising and in order, and all of it before the result."""
    loop = asyncio.get_running_loop()
    reports: asyncio.Queue[tuple[Any, ...] | None] = asyncio.Queue()
    last, count, sent_at = -math.inf, 0, 0.0

    def hear(done: float, total: float | None, message: str | None) -> None:
        nonlocal last, count, sent_at
        is_due = (
            count < _REPORTS_AT_FULL_RATE
            or time.monotonic() - sent_at > _SECONDS_BETWEEN_LATER_REPORTS
        )
        if done > last and is_due:
            last, count, sent_at = done, count + 1, time.monotonic()
            loop.call_soon_threadsafe(reports.put_nowait, (done, total, message))

    async def send() -> None:
        while report := await reports.get():
            await context.session.report_progress(*report)

    sender = loop.create_task(send())
    try:
        with aifn.watching_progress(hear):
            yield
        loop.call_soon(reports.put_nowait, None)
        await asyncio.wait([sender])
    finally:
        sender.cancel()
