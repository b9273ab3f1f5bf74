"""Connecting to a server, and saying what went wrong with that without giving away a key."""

import contextlib
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from aifn.remote import HTTPError, McpTools, case_environment, keep_secret
from aifn_mcp.addresses import Address, Command, Url
from aifn_mcp.session import Session

_SHORTEST_KEY = 8


def connection_to(read: Callable[[], Address]) -> McpTools:
    """Give a server's tools. Its address is read anew for each start, with that case's `env`."""
    link = _Link(read)
    return McpTools(link.connect, link.explain, surroundings=_environment)


def _environment() -> object:
    varying = ("PYTEST_CURRENT_TEST", "AIFN_CALL")
    inherited = {name: value for name, value in os.environ.items() if name not in varying}
    return inherited, case_environment()


class _Link:
    def __init__(self, read: Callable[[], Address]) -> None:
        self._read = read
        self._address: Address | None = None
        self._last_words = ""

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Session]:
        self._address = None
        session = Session(address := self._read())
        self._address = address
        async with self._transport(address, session) as transport:
            session.transport = transport
            if isinstance(address, Command):
                read: Callable[[], str] = transport.error_output
                session.read_log = lambda: _masked(read(), filter(None, address.env.values()))
            async with session.start_deadline:
                await session.open()
            yield session

    def _transport(
        self, address: Address, session: Session
    ) -> contextlib.AbstractAsyncContextManager[Any]:
        if isinstance(address, Command):
            from aifn_mcp import stdio

            keep_secret(address.env)
            return stdio.started(address, session, lambda text: setattr(self, "_last_words", text))
        from aifn_mcp import remote  # HTTP takes longer to import than a call takes.

        assert isinstance(address, Url)
        sys.audit("aifn.server_url", address.url)  # Fuzzing has to let this connection out.
        keep_secret(address.headers)
        keep_secret({"url": address.url, "client_secret": address.oauth.get("client-secret")})
        return remote.connected(address, session)

    def explain(self, error: BaseException) -> str:
        address, reason = self._address, str(error) or type(error).__name__
        if address and isinstance(error, TimeoutError):
            reason = f"it did not start within {address.start_seconds:g} s (start-timeout)"
        if isinstance(error, HTTPError):
            reason = f"it answered {error}"
        if isinstance(address, Command):
            words = _masked(self._last_words, filter(None, address.env.values()))
            said = f"; its standard error ends with:\n{words}" if words else ""
            return f"the server {address.words[0]} failed: {reason}{said}"
        if isinstance(address, Url):  # The host alone, since the rest of a URL may hold a key.
            host = re.split("[/?#]", address.url.partition("://")[2])[0].rpartition("@")[2]
            reason = _masked(reason.replace(address.url, host), address.headers.values())
            is_status = reason.startswith("it answered")
            return f"the server at {host} {reason[3:] if is_status else f'failed: {reason}'}"
        return reason


def _masked(text: str, values: Iterable[str]) -> str:
    """Hide each word of these values that is long enough to be a key."""
    for word in (word for value in values for word in value.split() if len(word) >= _SHORTEST_KEY):
        text = re.sub(r"[\s│]*".join(map(re.escape, word)), "**********", text)  # Logs wrap.
    return text
