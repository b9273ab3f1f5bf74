"""Functions behind the SDK's low-level server, which by itself checks nothing."""

import asyncio
import dataclasses
import secrets
import warnings
from collections import Counter
from collections.abc import Awaitable, Callable
from importlib import metadata
from typing import Any, NamedTuple

import mcp
import pydantic_core
from mcp import types
from mcp.server.lowlevel import Server

import aifn
from aifn.dialects import ToolCall
from aifn.remote import schema_check
from aifn_mcp.addresses import STATELESS_REVISION
from aifn_mcp.calling_client import CallingClient, as_json

TextOf = Callable[[Any], Awaitable[str | None]]
"""Gives a request as it was sent, since the SDK reads each number as a float."""

_ANSWER_SECONDS = 3600


def build(functions: list[aifn.AIFunction], console: aifn.Console, text_of: TextOf) -> Server[Any]:
    """Make a server for both revisions of the protocol."""
    if not functions:
        raise aifn.AifnError("there are no tools to serve")
    for name, count in Counter(function.name for function in functions).items():
        if count > 1:
            raise aifn.AifnError(f"{count} tools are called {name!r}; serve only one of them")
    tools = _Tools(functions, console, text_of)
    version = metadata.version("aifn-mcp")
    warnings.filterwarnings("ignore", message=".*(logging|sampling).* deprecated")
    return Server(
        "aifn",
        version=version,
        on_list_tools=tools.list,
        on_call_tool=tools.call,
        on_set_logging_level=tools.set_level,
    )


class _Suspended(NamedTuple):
    task: "asyncio.Task[Any]"
    client: CallingClient
    answer: "asyncio.Future[dict[str, Any]]"


class _Tools:
    def __init__(
        self, functions: list[aifn.AIFunction], console: aifn.Console, text_of: TextOf
    ) -> None:
        self._dialect = console.host.dialects.get("mcp")
        self._functions = {function.name: function for function in functions}
        self._definitions = {function.name: self._dialect(function) for function in functions}
        self._console = console
        self._text_of = text_of
        self._checks = {
            name: schema_check(definition["outputSchema"])
            for name, definition in self._definitions.items()
            if "outputSchema" in definition
        }
        self._level = "debug"
        self._suspended: dict[str, _Suspended] = {}

    async def set_level(self, context: Any, params: Any) -> types.EmptyResult:
        self._level = params.level
        return types.EmptyResult()

    async def list(self, context: Any, params: Any) -> types.ListToolsResult:
        if params and params.cursor is not None:  # All are on the first page.
            raise mcp.MCPError(types.INVALID_PARAMS, "there is no such cursor")
        return types.ListToolsResult(
            tools=[*map(types.Tool.model_validate, self._definitions.values())]
        )

    async def call(self, context: Any, params: Any) -> Any:
        text = await self._text_of(context)
        if params.name not in self._functions:
            raise mcp.MCPError(types.INVALID_PARAMS, f"there is no tool {params.name!r}")
        if params.request_state is not None:
            return await self._resume(context, params)
        client = CallingClient(context, self._level)
        running = self._run(ToolCall(None, params.name, params.arguments), text, client)
        if context.session.protocol_version != STATELESS_REVISION:
            return await running
        client.questions = asyncio.Queue()
        return await self._until_question(asyncio.create_task(running), client)

    async def _until_question(self, task: "asyncio.Task[Any]", client: CallingClient) -> Any:
        """In the stateless revision a question ends the request. The call waits for the next."""
        assert client.questions is not None
        asked = asyncio.ensure_future(client.questions.get())
        try:
            await asyncio.wait([task, asked], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            raise
        finally:
            asked.cancel()
        if task.done():
            return task.result()
        (question, answer), state = asked.result(), secrets.token_urlsafe()
        self._suspended[state] = _Suspended(task, client, answer)
        asyncio.get_running_loop().call_later(_ANSWER_SECONDS, self._give_up, state)
        result = {"inputRequests": {"question": question}, "requestState": state}
        return types.InputRequiredResult.model_validate(result)

    def _give_up(self, state: str) -> None:
        if suspended := self._suspended.pop(state, None):
            suspended.task.cancel()

    async def _resume(self, context: Any, params: Any) -> Any:
        given = (params.input_responses or {}).get("question")
        if given is None or params.request_state not in self._suspended:
            raise mcp.MCPError(types.INVALID_PARAMS, "this answers no open question")
        task, client, answer = self._suspended.pop(params.request_state)
        client.context = context
        answer.set_result(as_json(given))
        return await self._until_question(task, client)

    async def _run(self, call: ToolCall, text: str | None, client: CallingClient) -> Any:
        function, wire = self._functions[call.name], self._dialect.wire
        try:
            with aifn.watching_progress(client.progress), aifn.called_by(client):
                result = await function.invoke(_exact_arguments(call, text, function.limits))
            answer = self._conforming(call, wire.reply(call, result, function))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():  # Else it is the tool's.
                raise
            if not isinstance(error, aifn.ToolError | aifn.ArgumentError):
                self._console.report(error)
            answer = wire.error_reply(call, self._console.conceal(aifn.text_for_model(error)))
        await client.flush()
        return types.CallToolResult.model_validate(answer)

    def _conforming(self, call: ToolCall, answer: dict[str, Any]) -> Any:
        """A client must refuse a result that breaks the schema, so an error goes in its place."""
        fits, result = self._checks.get(call.name), answer.get("structuredContent")
        if fits is None or (_is_unicode(result) and fits(result)):
            return answer
        self._console.warn(f"a result of {call.name} breaks its return schema")
        return self._dialect.wire.error_reply(
            call, "The tool ran, but its result breaks its schema."
        )


def _is_unicode(value: Any) -> bool:
    """Half a surrogate pair, as in an undecodable file name, would end the SDK's writer."""
    try:
        pydantic_core.to_json(value)
    except pydantic_core.PydanticSerializationError:
        return False
    return True


def _exact_arguments(call: ToolCall, text: str | None, limits: aifn.Limits) -> dict[str, Any]:
    if text is None:
        return call.read_arguments(limits)
    # The request has two levels of its own around the arguments.
    wider = dataclasses.replace(limits, max_depth=limits.max_depth + 2)
    request = ToolCall(None, call.name, text).read_arguments(wider)
    return request["params"].get("arguments") or {}
