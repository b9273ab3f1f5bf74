"""Connecting to a server, and saying what went wrong with that without giving away a key."""

import asyncio
import contextlib
import functools
import re
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

import aifn
from aifn.remote import HTTPError, McpTools, keep_secret
from aifn_mcp.addresses import Address, Command, Url
from aifn_mcp.messages import STATELESS_REVISION
from aifn_mcp.processes import Listener, Log, environment_now, masked, over_stdio
from aifn_mcp.rpc import Transport
from aifn_mcp.session import Session, StartAgainError

_PATIENCE_OF_STDIO, _PATIENCE_OF_HTTP = 0.2, 1.0


class Server(McpTools):
    """A configured server. Its address is read anew for each start, with that case's `env`."""

    def __init__(self, name: str, read: Callable[[], Address], keep: Any) -> None:
        super().__init__(self._open, self._describe, surroundings=self._depends_on)
        self._read = read
        self._keep = keep
        self._record = functools.partial(keep.transcript.add, name)
        self._address: Address | None = None
        self._log: Log | None = None
        self._listener: Listener | None = None
        self._is_shut_out = False
        self._patience: float | None = None
        """The `Session.patience` that the last start found to suit the server."""
        self._last_environment: object = None

    @property
    def has_process(self) -> bool:
        return not isinstance(self._address, Url) or self._address.command is not None

    def _depends_on(self) -> object:
        shared = environment_now(), self._keep.turn
        return shared, self._listener.generation(shared) if self._listener else 0

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[Session]:
        self._address = self._log = None
        self._address = address = self._read()
        patience = self._first_patience(address)
        while True:
            async with contextlib.AsyncExitStack() as stack:
                session = Session(address, self._record_message)
                session.patience = patience
                session.transport = await self._transport(address, session, stack)
                try:
                    async with session.start_deadline:
                        await session.open(address.revision_in(self._keep.turn))
                except StartAgainError:
                    patience = session.patience
                    continue
                is_old = session.revision != STATELESS_REVISION and self.has_process
                self._patience = 0 if is_old else session.patience
                self._last_environment = environment_now()
                yield session
                await session.finish_calling_off()
                return

    def _first_patience(self, address: Address) -> float:
        """An old server is probed only once, since it may log an error, stay silent, or exit."""
        if isinstance(address, Url) and address.kind == "sse":
            return 0  # No revision has both.
        if self._patience == 0 and self._last_environment == environment_now():
            return 0
        return self._patience or (
            _PATIENCE_OF_HTTP if isinstance(address, Url) else _PATIENCE_OF_STDIO
        )

    def _record_message(self, sign: str, message: object) -> None:
        if self._log:
            self._log.catch_up()
        self._record(sign, message)

    async def _transport(
        self, address: Address, session: Session, stack: contextlib.AsyncExitStack
    ) -> Transport:
        record_log = functools.partial(self._record, "!")
        if isinstance(address, Command):
            session.log = self._log = Log(address, record_log)
            return await stack.enter_async_context(over_stdio(address, session, self._log))
        from aifn_mcp import remote  # HTTP takes longer to import than a call takes.

        assert isinstance(address, Url)
        if address.command:
            key = "mcp listener", address.command.name
            self._listener = listener = self._keep(key, Listener)
            shared = environment_now(), self._keep.turn
            try:
                address = await asyncio.to_thread(listener.start, address, shared, record_log)
            finally:
                session.log = self._log = listener.log
            stack.callback(lambda: session.note_breach(*listener.take_crash()))
        else:
            sys.audit("aifn.server_url", address.url)  # Fuzzing has to let this connection out.
        keep_secret(address.headers)
        keep_secret({"url": address.url, "client_secret": address.oauth.get("client-secret")})
        return await stack.enter_async_context(remote.connected(address, session))

    def watch(self, *, from_start: bool = False) -> Callable[[], dict[str, Any]]:
        try:
            return super().watch(from_start=from_start)
        except aifn.AifnError:
            if not (self._is_shut_out and self._log):
                raise
        log, written = self._log, 0 if from_start else self._log.size
        return lambda: {"notified": [], "stderr": log.since(written)}  # It may log the refusal.

    def restart(self) -> None:
        super().restart()
        if self._listener:
            self._listener.close()

    def _describe(self, error: BaseException) -> str:
        address, reason = self._address, str(error) or type(error).__name__
        if address and isinstance(error, TimeoutError):
            reason = f"it did not start within {address.start_seconds:g} s (start-timeout)"
        self._is_shut_out = isinstance(error, HTTPError)
        if self._is_shut_out:
            reason = f"it answered {error}"
        has_status = reason.startswith("it answered")
        if isinstance(address, Url):
            reason = masked(reason.replace(address.url, _host(address)), address.headers.values())
            if address.command is None:
                told = reason.removeprefix("it ") if has_status else f"failed: {reason}"
                return f"the server at {_host(address)} {told}"
        command = address.command if isinstance(address, Url) else address
        if not isinstance(command, Command):
            return reason
        is_lost = not isinstance(error, aifn.AifnError) and not has_status
        if self._listener and is_lost:
            reason = self._listener.give_up() or reason
        words = self._log.end() if self._log else ""
        said = f"; its standard error ends with:\n{words}" if words else ""
        return f"the server {command.words[0]} failed: {reason}{said}"


def _host(address: Url) -> str:
    """Give the host alone, since the rest of a URL may hold a key."""
    return re.split("[/?#]", address.url.partition("://")[2])[0].rpartition("@")[2]
