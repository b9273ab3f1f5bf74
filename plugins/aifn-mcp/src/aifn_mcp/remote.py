"""A server at a URL: streamable HTTP, or the SSE transport that came before it."""

import asyncio
import base64
import contextlib
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx2

import aifn
from aifn.remote import BreachError, read_json, write_json
from aifn_mcp.addresses import Url
from aifn_mcp.messages import STATELESS_REVISION, Message
from aifn_mcp.oauth import OAuth
from aifn_mcp.session import META, Session

_STREAM = "text/event-stream"
_MOST_BYTES = aifn.Limits().max_bytes
_MOST_RESUMPTIONS = 100
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_SENT_AS_IT_IS = re.compile(r"(?!=\?base64\?)[!-~](?:[ -~]*[!-~])?")


@contextlib.asynccontextmanager
async def connected(address: Url, session: Session) -> AsyncIterator["_Http"]:
    """Keep a connection for the length of a block."""
    origin = httpx2.URL(address.url).origin

    async def stay_at_origin(request: httpx2.Request) -> None:
        if request.url.origin != origin:  # Its headers may hold a key.
            raise aifn.AifnError(f"it sends aifn on to another host, {request.url.host}")

    async with httpx2.AsyncClient(
        headers=address.headers,
        auth=OAuth(address, session),
        timeout=httpx2.Timeout(30, read=None),
        follow_redirects=True,
        event_hooks={"request": [stay_at_origin]},
    ) as client:
        transport = _Http(client, address, session)
        try:
            yield transport
        finally:
            await session.stop_background()
            await transport.end()


class _Http:
    def __init__(self, client: httpx2.AsyncClient, address: Url, session: Session) -> None:
        self._client = client
        self._address = address
        self._session = session
        self._session_id: str | None = None
        self._renewing = asyncio.Lock()
        self._retry_seconds = 1.0
        self._endpoint: httpx2.URL | None = None
        """Where the SSE transport takes messages."""

    async def send(self, message: Message) -> None:
        method = message.get("method")
        if method == "notifications/cancelled" and self._session.revision == STATELESS_REVISION:
            return  # There, hanging up says it.
        if method == "initialize":
            status = await self._post_first(message)
        elif method == "server/discover" and self._session.revision is None:
            status = await self._post_probe(message)
        elif method and "id" in message:
            status = await self._post_request(message)
        else:
            status = await self._post(message)
        if status:
            raise ConnectionError(f"it answered {status}")
        if method == "notifications/initialized" and not self._endpoint:
            await self._listen()

    async def _post_first(self, message: Message) -> int | None:
        self._session_id = None
        if self._address.kind == "sse":
            await self._open_old_stream()
        status = await self._post(message)
        if status in (400, 404, 405) and self._address.kind is None:
            with contextlib.suppress(ConnectionError):
                await self._open_old_stream()
                status = await self._post(message)
        return status

    async def _post_probe(self, message: Message) -> int | None:
        """An old server may hang up on it, or take it for a notification."""
        try:
            status = await self._post(message)
        except (httpx2.ReadError, httpx2.RemoteProtocolError):
            raise ConnectionError("it hung up") from None
        return status or (202 if self._session.awaits(message["id"]) else None)

    async def _post_request(self, message: Message) -> int | None:
        """If the session has expired, the request was not run, so it goes again in a new one."""
        async with self._renewing:
            session_id = self._session_id
        status = await self._post(message)
        if status != 404 or session_id is None or message["method"] == "logging/setLevel":
            return status
        async with self._renewing:
            if self._session_id == session_id:
                await self._session.shake_hands(self._session.revision)
        self._session.record(">", message)
        return await self._post(message)

    def _headers(self) -> dict[str, str]:
        known = {"Mcp-Session-Id": self._session_id, "MCP-Protocol-Version": self._session.revision}
        return {name: value for name, value in known.items() if value}

    async def _post(self, message: Message) -> int | None:
        """Send a message and read what comes of it. Return the status if that is a failure."""
        match message:
            case {"params": {"_meta": dict(meta)}} if f"{META}protocolVersion" in meta:
                headers = {k: _header(v) for k, v in _routing(message, self._session.tools)}
            case _:
                headers = {} if message.get("method") == "initialize" else self._headers()
        headers |= {"Accept": f"application/json, {_STREAM}", "Content-Type": "application/json"}
        key = message.get("id") if "method" in message else None
        url, body = self._endpoint or self._address.url, write_json(message)
        async with self._client.stream("POST", url, content=body, headers=headers) as response:
            if response.is_error:
                self._session.record("<", f"HTTP {response.status_code}")
                return await self._take_error(response, key)
            if message.get("method") == "initialize":
                self._session_id = response.headers.get("Mcp-Session-Id")
            if key is None or self._endpoint or response.status_code == 202:
                return None
            last = await self._read_reply(response, key)
        await self._resume(last, key)
        return None

    async def _read_reply(self, response: httpx2.Response, key: object) -> str | None:
        if _is_stream(response):
            return await self._read_events(response, key)
        if "application/json" not in response.headers.get("Content-Type", "").lower():
            self._session.note_breach("a reply's Content-Type is not application/json")
        self._session.receive(await _body_of(response))
        return None

    async def _take_error(self, response: httpx2.Response, key: object) -> int | None:
        """A JSON-RPC error may come with a status that says so too."""
        has_lost_session = (
            response.status_code == 404 and "Mcp-Session-Id" in response.request.headers
        )
        is_shut_out = response.status_code in (401, 403) or has_lost_session
        with contextlib.suppress(aifn.ArgumentError):
            match read_json((await _body_of(response)).decode(errors="replace")):
                case {"error": {"code": -32602}} if response.is_server_error:
                    pass  # The status says that it crashed, so this is no refusal.
                case {"jsonrpc": _, "error": {"code": int()}} as reply if key and not is_shut_out:
                    self._session.receive(write_json(reply | {"id": key}))
                    return None
        return response.status_code

    async def _read_events(self, response: httpx2.Response, key: object) -> str | None:
        """Read until a request has its answer. Return the id from which one can resume."""
        last = None
        with contextlib.suppress(httpx2.ReadError, httpx2.RemoteProtocolError):
            async for event in httpx2.EventSource(response, _MOST_BYTES):
                self._retry_seconds = event.retry / 1000 if event.retry else self._retry_seconds
                last = event.id or last
                if event.event == "message":
                    self._session.receive(event.data)
                if key and not self._session.awaits(key):
                    break
        return last

    async def _resume(self, last: str | None, key: object) -> None:
        for _ in range(_MOST_RESUMPTIONS):
            if last is None or not self._session.awaits(key):
                break
            await asyncio.sleep(self._retry_seconds)
            async with self._get({"Last-Event-ID": last}) as response:
                if not _is_stream(response):
                    break
                last = await self._read_events(response, key) or last
        if self._session.awaits(key):
            kind = ConnectionError if self._address.command else BreachError  # It may have died.
            raise kind("its HTTP response ended without an answer to the request")

    def _get(self, more: dict[str, str]) -> contextlib.AbstractAsyncContextManager[httpx2.Response]:
        headers = self._headers() | {"Accept": _STREAM} | more
        return self._client.stream("GET", self._address.url, headers=headers)

    async def _listen(self) -> None:
        """Open the stream for what belongs to no request, where some servers put questions."""
        answered, session_id = asyncio.Event(), self._session_id

        async def listen() -> None:
            last = None
            while self._session_id == session_id:  # A server may close it at any time.
                async with self._get({"Last-Event-ID": last} if last else {}) as response:
                    answered.set()
                    if not _is_stream(response):
                        return
                    last = await self._read_events(response, None) or last
                await asyncio.sleep(self._retry_seconds)

        self._session.in_background(listen()).add_done_callback(lambda _: answered.set())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(answered.wait(), 0.3)

    async def _open_old_stream(self) -> None:
        opened: asyncio.Future[httpx2.URL] = asyncio.get_running_loop().create_future()

        async def listen() -> None:
            loss: Exception = ConnectionError("its event stream ended")
            try:
                async with self._get({}) as response:
                    if not _is_stream(response):
                        raise ConnectionError(f"it answered {response.status_code}, with no stream")
                    async for event in httpx2.EventSource(response, _MOST_BYTES):
                        if event.event == "endpoint" and not opened.done():
                            opened.set_result(response.url.join(event.data))
                        elif event.event == "message":
                            self._session.receive(event.data)
            except (httpx2.HTTPError, ConnectionError, aifn.AifnError) as error:
                loss = error
            (self._session.lose if opened.done() else opened.set_exception)(loss)

        self._session.in_background(listen())
        self._endpoint = await opened

    async def end(self) -> None:
        """Tell the server that the session is over."""
        if self._session_id:
            with contextlib.suppress(httpx2.HTTPError, aifn.AifnError, TimeoutError):
                async with asyncio.timeout(2):
                    await self._client.delete(self._address.url, headers=self._headers())


def _is_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("Content-Type", "").startswith(_STREAM)


async def _body_of(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > _MOST_BYTES:
            raise BreachError(f"a reply is larger than {aifn.Limits().size_limit}")
    return bytes(body)


def _routing(message: Message, tools: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the parts of a request that the stateless revision repeats in headers, for proxies."""
    method, params = message["method"], message["params"]
    yield "MCP-Protocol-Version", params["_meta"][f"{META}protocolVersion"]
    yield "Mcp-Method", method
    name = params.get(_NAMED_BY.get(method, "taskId" if method.startswith("tasks/") else None))
    if isinstance(name, str):
        yield "Mcp-Name", name
    if method == "tools/call" and isinstance(name, str) and name in tools:
        yield from _marked(tools[name].get("inputSchema"), params.get("arguments"))


def _marked(schema: Any, value: Any) -> Iterator[tuple[str, Any]]:
    match schema, value:
        case {"x-mcp-header": str(name)}, str() | int() | float():
            yield f"Mcp-Param-{name}", value
        case {"properties": dict(properties)}, dict():
            for key, part in properties.items():
                yield from _marked(part, value.get(key))


def _header(value: Any) -> str:
    text = value if isinstance(value, str) else write_json(value).decode()
    if _SENT_AS_IT_IS.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="
