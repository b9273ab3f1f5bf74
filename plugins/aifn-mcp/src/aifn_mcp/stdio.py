"""A server as a child process, spoken to through its standard streams."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator
from typing import Any

import aifn
from aifn.remote import BreachError, write_json
from aifn_mcp.addresses import Command
from aifn_mcp.messages import Message
from aifn_mcp.processes import EXIT_SECONDS, Log, end_group, prepare
from aifn_mcp.session import Session


@contextlib.asynccontextmanager
async def started(command: Command, session: Session, log: Log) -> AsyncIterator["_Pipes"]:
    """Run a server for the length of a block."""
    with contextlib.closing(log):
        words, options = prepare(command)
        process, pipes = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Pipes(session), *words, stderr=log.file, **options
        )
        try:
            try:
                yield pipes
            finally:
                await pipes.finish()
        finally:
            end_group(process.get_pid())
            process.close()
            await asyncio.wait([pipes.exited], timeout=EXIT_SECONDS)


class _Pipes(asyncio.SubprocessProtocol):
    def __init__(self, session: Session) -> None:
        self.exited: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._session = session
        self._line = bytearray()
        self._is_stuck = False

    def connection_made(self, transport: Any) -> None:
        self._process = transport
        self._input = transport.get_pipe_transport(0)

    async def send(self, message: Message) -> None:
        self._is_stuck |= message.get("method") == "notifications/cancelled"
        if not self._input.is_closing():
            self._input.write(write_json(message) + b"\n")

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._line = bytes(self._line + end), bytearray()
            self._session.receive(line.removeprefix(b"\xef\xbb\xbf"))
        self._line += rest
        if len(self._line) > (limits := aifn.Limits()).max_bytes:
            self._line.clear()
            self._session.note_breach(f"a line is longer than {limits.size_limit}")
            self._session.lose(BreachError(f"a line is longer than {limits.size_limit}"))

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._session.receive(bytes(self._line))
            self._session.lose(ConnectionError("it closed its standard output"))

    def process_exited(self) -> None:
        self.exited.set_result(None)
        # A child of its own may keep the pipe open. What it wrote last is read first.
        loss = ConnectionError(f"it exited with code {self._process.get_returncode()}")
        asyncio.get_running_loop().call_later(0.2, self._session.lose, loss)

    async def finish(self) -> None:
        """Ask it to end as the protocol says: by the end of its input, and then by a signal."""
        if code := self._process.get_returncode():
            self._session.note_breach(f"it exited with code {code}")
        self._input.close()
        await asyncio.wait([self.exited], timeout=0.1 if self._is_stuck else EXIT_SECONDS)
        if not self.exited.done():
            end_group(self._process.get_pid(), signal.SIGTERM)
            await asyncio.wait([self.exited], timeout=0.3)
