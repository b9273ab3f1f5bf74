"""`aifn serve`: functions behind the SDK's low-level server, which by itself checks nothing."""

import asyncio
import collections
import contextlib
import dataclasses
import hmac
import ipaddress
import itertools
import json
import logging
import math
import os
import secrets
import socket
import threading
import time
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from importlib import metadata
from typing import Any, NamedTuple, cast

import pydantic_core
import uvicorn
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from mcp.shared.message import ServerMessageMetadata

import aifn
from aifn.dialects import ToolCall
from aifn.remote import schema_check
from aifn_mcp.messages import LOG_LEVELS, STATELESS_REVISION

_REPORTS_AT_FULL_RATE = 100
_SECONDS_BETWEEN_LATER_REPORTS = 0.1
_REQUESTS: dict[str, tuple[str, Any, Any]] = {
    "elicitation/create": ("elicitation", types.ElicitRequest, types.ElicitResult),
    "sampling/createMessage": ("sampling", types.CreateMessageRequest, types.CreateMessageResult),
}

_Question = tuple[dict[str, Any], "asyncio.Future[dict[str, Any]]"]

_TextOf = Callable[[Any], Awaitable[str | None]]
"""Gives a request as it was sent, since the SDK reads each number as a float."""

_ANSWER_SECONDS = 3600

_TOKEN_VARIABLE = "AIFN_MCP_TOKEN"


class _CallingClient:
    """Passes a tool's progress, logs and questions to the client, in order and from any thread."""

    def __init__(self, context: Any, least_level: str) -> None:
        self.context = context
        """The request's context, which is replaced when the client comes back with answers."""
        self.questions: asyncio.Queue[_Question] | None = None
        """For a revision in which a question ends the request."""
        self._least_level = least_level
        self._loop = asyncio.get_running_loop()
        self._unsent: collections.deque[Callable[[], Awaitable[object]]] = collections.deque()
        self._sender: asyncio.Task[None] | None = None
        self._done, self._reports, self._reported_at = -math.inf, 0, 0.0

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        """Report progress, if it has risen."""
        is_late = time.monotonic() - self._reported_at > _SECONDS_BETWEEN_LATER_REPORTS
        if done > self._done and (self._reports < _REPORTS_AT_FULL_RATE or is_late):
            self._done, self._reports, self._reported_at = done, self._reports + 1, time.monotonic()
            self._send(lambda: self.context.session.report_progress(done, total, message))

    def log(self, level: str, data: Any) -> None:
        """Send a log message, unless it is below the level that the client has set."""
        level, plain = level if level in LOG_LEVELS else "info", aifn.to_json_value(data)
        if LOG_LEVELS.index(level) >= LOG_LEVELS.index(self._least_level):
            self._send(lambda: self._log(level, plain))

    async def _log(self, level: str, data: Any) -> None:
        context = self.context
        await context.session.send_log_message(level, data, related_request_id=context.request_id)

    def _send(self, job: Callable[[], Awaitable[object]]) -> None:
        self._unsent.append(job)
        self._loop.call_soon_threadsafe(self._start_sending)

    def _start_sending(self) -> None:
        async def send() -> None:
            while self._unsent:
                await self._unsent.popleft()()

        if self._unsent and (self._sender is None or self._sender.done()):
            self._sender = self._loop.create_task(send())

    async def flush(self) -> None:
        """Wait until all has been sent."""
        self._start_sending()
        if self._sender:
            await asyncio.wait([self._sender])

    async def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Put a question to the client."""
        asking = asyncio.run_coroutine_threadsafe(self._ask(method, params), self._loop)
        return await asyncio.wrap_future(asking)

    async def _ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        (capability, request, result), session = _REQUESTS[method], self.context.session
        if getattr(session.client_capabilities, capability, None) is None:
            raise aifn.ToolError(f"this tool needs {capability}, which the client does not offer")
        await self.flush()
        if self.questions is not None:
            answer = self._loop.create_future()
            self.questions.put_nowait(({"method": method, "params": params}, answer))
            return dict(await answer)
        related = ServerMessageMetadata(related_request_id=self.context.request_id)
        try:
            typed = request.model_validate({"method": method, "params": params})
            return _as_json(await session.send_request(typed, result, metadata=related))
        except MCPError as error:
            raise aifn.ToolError(f"the client refused the {capability}: {error}") from None


def _as_json(model: Any) -> dict[str, Any]:
    """Return one of the SDK's objects as it is on the wire."""
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True))


def build(functions: list[aifn.AIFunction], console: aifn.Console, text_of: _TextOf) -> Server[Any]:
    """Make a server for both revisions of the protocol."""
    if not functions:
        raise aifn.AifnError("there are no tools to serve")
    for name, count in collections.Counter(function.name for function in functions).items():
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
    client: _CallingClient
    answer: "asyncio.Future[dict[str, Any]]"


class _Tools:
    def __init__(
        self, functions: list[aifn.AIFunction], console: aifn.Console, text_of: _TextOf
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
            raise MCPError(types.INVALID_PARAMS, "there is no such cursor")
        return types.ListToolsResult(
            tools=[*map(types.Tool.model_validate, self._definitions.values())]
        )

    async def call(self, context: Any, params: Any) -> Any:
        text = await self._text_of(context)
        if params.name not in self._functions:
            raise MCPError(types.INVALID_PARAMS, f"there is no tool {params.name!r}")
        if params.request_state is not None:
            return await self._resume(context, params)
        client = _CallingClient(context, self._level)
        running = self._run(ToolCall(None, params.name, params.arguments), text, client)
        if context.session.protocol_version != STATELESS_REVISION:
            return await running
        client.questions = asyncio.Queue()
        return await self._until_question(asyncio.create_task(running), client)

    async def _until_question(self, task: "asyncio.Task[Any]", client: _CallingClient) -> Any:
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
        if state in self._suspended:
            self._suspended.pop(state).task.cancel()

    async def _resume(self, context: Any, params: Any) -> Any:
        given = (params.input_responses or {}).get("question")
        if given is None or params.request_state not in self._suspended:
            raise MCPError(types.INVALID_PARAMS, "this answers no open question")
        task, client, answer = self._suspended.pop(params.request_state)
        client.context = context
        answer.set_result(_as_json(given))
        return await self._until_question(task, client)

    async def _run(self, call: ToolCall, text: str | None, client: _CallingClient) -> Any:
        function, wire = self._functions[call.name], self._dialect.wire
        try:
            with aifn.watching_progress(client.progress), aifn.called_by(client):
                result = await function.invoke(_exact_arguments(call, text, function.limits))
            answer = self._conforming(call, wire.reply(call, result, function))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if task and task.cancelling():  # Otherwise a `CancelledError` is the tool's own.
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


class Stdio:
    """Takes the streams before any target is imported, so that none can read or spoil them."""

    def __init__(self, console: aifn.Console) -> None:
        self._input, self._output = console.claim_streams()
        self._texts: dict[object, str] = {}

    async def serve(self, server: Server[Any]) -> None:
        """Serve until the input ends."""
        lines, output = cast(Any, self._lines()), cast(Any, self)
        async with stdio_server(lines, output) as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    async def _lines(self) -> AsyncIterator[str]:
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

        def read() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                for line in itertools.chain(self._input, [b""]):
                    loop.call_soon_threadsafe(lines.put_nowait, line)

        threading.Thread(target=read, name="aifn-input", daemon=True).start()
        while data := await lines.get():
            line = data.decode(errors="replace")
            with contextlib.suppress(ValueError, RecursionError):  # The SDK will answer that.
                match json.loads(line):
                    case {"method": "tools/call", "id": int(key) | str(key)}:
                        self._texts[key] = line
            yield line

    async def write(self, text: str) -> None:
        """Write at once. A client that does not read holds up only itself."""
        self._output.write(text)

    async def flush(self) -> None:
        """Send what has been written."""
        self._output.flush()

    async def text_of(self, context: Any) -> str | None:
        """Give a request as it was sent."""
        return self._texts.pop(context.request_id, None)


class Http:
    """Streamable HTTP at `/mcp`."""

    def __init__(self, host: str, port: int, console: aifn.Console) -> None:
        self._console = console
        self._token = os.environ.get(_TOKEN_VARIABLE)
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self._is_loopback = ipaddress.ip_address(address[0]).is_loopback
            if not (self._is_loopback or self._token):
                raise aifn.AifnError(
                    f"{host} is not loopback, so it needs a bearer token; set {_TOKEN_VARIABLE}"
                )
            self._socket = socket.create_server(address, family=family)
        except OSError as error:
            raise aifn.AifnError(
                f"cannot listen on {host}, port {port}: {error.strerror}"
            ) from None
        self._name = f"[{address[0]}]" if family == socket.AF_INET6 else str(address[0])

    async def serve(self, server: Server[Any]) -> None:
        """Serve until the command is stopped."""
        app: Any = server.streamable_http_app(
            transport_security=self._security(), max_request_body_size=aifn.Limits().max_bytes
        )
        app = _requiring(self._token, app) if self._token else app
        self._console.note(f"serving at http://{self._name}:{self._socket.getsockname()[1]}/mcp")
        config = uvicorn.Config(app, log_level="error", lifespan="on")
        # Being stopped is how a server ends, which uvicorn would log with tracebacks.
        stopped = self._console.cancellation
        logging.getLogger("uvicorn.error").addFilter(lambda _: not stopped.cancelled)
        await _Uvicorn(config).serve([self._socket])

    def _security(self) -> TransportSecuritySettings:
        """Keep web pages out. Beyond loopback, the token stands in for the check of the host."""
        names = [self._name, "localhost", "127.0.0.1", "[::1]"]
        hosts = [f"{name}{port}" for name in names for port in ("", ":*")]
        return TransportSecuritySettings(
            validate_host=self._is_loopback,
            allowed_hosts=hosts,
            allowed_origins=[f"http://{host}" for host in hosts],
        )

    async def text_of(self, context: Any) -> str | None:
        """Give a request as it was sent."""
        body: bytes = await context.request.body()
        return body.decode(errors="replace")


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave them to aifn, which ends the process within a second whatever a tool does."""
        yield


def _requiring(token: str, app: Any) -> Any:
    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        scheme, _, given = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        is_known = scheme.lower() == b"bearer" and hmac.compare_digest(given, token.encode())
        if scope["type"] == "lifespan" or is_known:
            await app(scope, receive, send)
            return
        headers = [(b"www-authenticate", b"Bearer")]
        await send({"type": "http.response.start", "status": 401, "headers": headers})
        await send({"type": "http.response.body", "body": b"A bearer token is needed."})

    return guarded
