"""A server as a child process, spoken to through its standard streams."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import sys
import tempfile
import textwrap
from collections.abc import AsyncIterator, Callable
from typing import IO, Any

import aifn
from aifn.remote import BreachError, case_environment, write_json
from aifn_mcp.addresses import Command
from aifn_mcp.session import Message, Session

_LAST_BYTES = 2000
_MOST_BYTES_OF_CALL = 50_000
_LAST_LINES = 10
_EXIT_SECONDS = 2


@contextlib.asynccontextmanager
async def started(
    command: Command, session: Session, on_last_words: Callable[[str], None]
) -> AsyncIterator["_Pipes"]:
    """Run a server for the length of a block, and then hand over the end of its standard error."""
    # Unbuffered, a Python server's stray `print` arrives during the call that made it.
    variables = {"PYTHONUNBUFFERED": "1"} | os.environ | command.env | case_environment()
    environment = {name: value for name, value in variables.items() if value is not None}
    program, *arguments = command.words
    where = command.folder / program if os.sep in program else program
    if not (found := shutil.which(where, path=environment.get("PATH"))):
        raise aifn.AifnError("the program was not found")
    with tempfile.TemporaryFile() as errors:
        process, pipes = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Pipes(session, errors),
            os.path.abspath(found),  # noqa: PTH100 - A virtual environment's link must stay one.
            *arguments,
            stderr=errors,
            env=environment,
            cwd=command.folder,
            start_new_session=True,
        )
        try:
            try:
                yield pipes
            finally:
                await pipes.finish()
        finally:
            _end_group(process.get_pid())
            process.close()
            await asyncio.wait([pipes.exited], timeout=_EXIT_SECONDS)
            on_last_words(_end_of(errors))


class _Pipes(asyncio.SubprocessProtocol):
    def __init__(self, session: Session, errors: IO[bytes]) -> None:
        self.exited: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._session = session
        self._line = bytearray()
        self._is_stuck = False
        self._errors = errors
        self._errors_before_call = 0

    def connection_made(self, transport: Any) -> None:
        self._process = transport
        self._input = transport.get_pipe_transport(0)

    async def send(self, message: Message) -> None:
        self._is_stuck |= message.get("method") == "notifications/cancelled"
        if message.get("method") == "tools/call":
            self._errors_before_call = os.fstat(self._errors.fileno()).st_size
        if not self._input.is_closing():
            self._input.write(write_json(message) + b"\n")

    def error_output(self) -> str:
        """Return the end of what the server has written to standard error in the last call."""
        if self._errors.closed:
            return ""
        text = _end_of(self._errors, self._errors_before_call, _MOST_BYTES_OF_CALL)
        # An SDK wraps the tool's exception in its own, which says nothing. Its log may wrap lines.
        cause = re.split(r"The\s+above\s+exception\s+was", text)[0].rstrip()
        lines = [line.rstrip() for line in cause.splitlines()]
        last = textwrap.dedent("\n".join(lines[-_LAST_LINES:]))
        return _after_cut(last) if len(lines) > _LAST_LINES else last

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._line = bytes(self._line + end), bytearray()
            self._session.receive(line.removeprefix(b"\xef\xbb\xbf"))
        self._line += rest
        if len(self._line) > (limits := aifn.Limits()).max_bytes:
            self._line.clear()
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
        await asyncio.wait([self.exited], timeout=0.1 if self._is_stuck else _EXIT_SECONDS)
        if not self.exited.done():
            with contextlib.suppress(ProcessLookupError):
                self._process.terminate()
            await asyncio.wait([self.exited], timeout=0.3)


def _end_group(group: int) -> None:
    """End the processes that a server has started. If aifn itself dies, its guard does that."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(group, signal.SIGKILL)


def _end_of(errors: IO[bytes], start: int = 0, most: int = _LAST_BYTES) -> str:
    position = errors.seek(max(start, errors.seek(0, os.SEEK_END) - most))
    text = errors.read().decode(errors="replace").strip()
    return _after_cut(text) if position > start else text


def _after_cut(text: str) -> str:
    """Drop the first word, even one that is wrapped. It may be the end of a key, and unmaskable."""
    return re.sub(r"\A[\s│]*[^\s│]+(?:[ │]*\n[\s│]*[^\s│]+)*", "…", text)
