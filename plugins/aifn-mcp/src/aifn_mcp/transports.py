"""Standard streams, and HTTP."""

import asyncio
import contextlib
import hmac
import ipaddress
import itertools
import json
import logging
import os
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Any, cast

import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings

import aifn

TOKEN_VARIABLE = "AIFN_MCP_TOKEN"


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
        self._token = os.environ.get(TOKEN_VARIABLE)
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self._is_loopback = ipaddress.ip_address(address[0]).is_loopback
            if not (self._is_loopback or self._token):
                raise aifn.AifnError(
                    f"{host} is not loopback, so it needs a bearer token; set {TOKEN_VARIABLE}"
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
