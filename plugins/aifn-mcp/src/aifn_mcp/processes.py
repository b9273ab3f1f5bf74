"""A server's process: its environment, its standard error, and its pipes or its port."""

import asyncio
import contextlib
import io
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import replace
from typing import IO, Any
from urllib.parse import urlsplit

import aifn
from aifn.remote import BreachError, case_environment, keep_secret, write_json
from aifn_mcp.addresses import PORT, Command, Url
from aifn_mcp.messages import Message
from aifn_mcp.rpc import Peer

_EXIT_SECONDS = 2
_LAST_BYTES = 2000
_MOST_BYTES_OF_CALL = 50_000
_MOST_BYTES = 10_000_000
_LAST_LINES = 10
_SHORTEST_KEY = 8
_LIMITS = aifn.Limits()


def environment_now() -> object:
    """Return what a server that started now would depend on."""
    varying = ("PYTEST_CURRENT_TEST", "AIFN_CALL")
    inherited = {name: value for name, value in os.environ.items() if name not in varying}
    return inherited, case_environment()


def _prepare(command: Command) -> tuple[list[str], dict[str, Any]]:
    """Return the words and the options with which to start a process."""
    keep_secret(command.env)
    own = {"AIFN_CALL", *case_environment(with_settings=True)}  # The first lets aifn end it.
    inherited = {k: v for k, v in os.environ.items() if k in own or re.match(command.inherits, k)}
    # Unbuffered, a Python server's stray `print` arrives during the call that made it.
    variables = {"PYTHONUNBUFFERED": "1"} | inherited | command.env | case_environment()
    environment = {name: value for name, value in variables.items() if value is not None}
    program, *arguments = command.words
    where = command.folder / program if "/" in program or os.sep in program else program
    found = shutil.which(where, path=environment.get("PATH"))
    if not found:
        hint = "; give its arguments under `args`" if " " in program else ""
        raise aifn.AifnError(f"the program was not found{hint}")
    path = os.path.abspath(found)  # noqa: PTH100 - A virtual environment's link must stay one.
    return [path, *arguments], {
        "env": environment,
        "cwd": command.folder,
        "start_new_session": True,
    }


def _end_group(group: int, number: int | None = None) -> None:
    """End the processes that a server has started. If aifn itself dies, its guard does that."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(group, number or signal.SIGKILL)
        return
    import psutil  # Windows has no groups, and there `npx` is only a batch file around the server.

    with contextlib.suppress(psutil.Error):
        server = psutil.Process(group)
        for process in (server, *server.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                process.kill()


def masked(text: str, values: Iterable[str | None]) -> str:
    """Hide each word of these values that is long enough to be a key."""
    for word in " ".join(filter(None, values)).split():
        if len(word) >= _SHORTEST_KEY:  # A log may have wrapped it.
            text = re.sub(r"[\s│]*".join(map(re.escape, word)), "**********", text)
    return text


class Log:
    """What a process writes to standard error. Any thread may read it, also after `close`."""

    def __init__(self, command: Command, record: Callable[[str], object]) -> None:
        """`record` is given the text, piece by piece."""
        self.file: IO[bytes] = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._keys = [*command.env.values()]
        self._record = record
        self._recorded = 0
        self._lock = threading.RLock()

    @property
    def size(self) -> int:
        """The number of bytes so far."""
        with self._lock:
            return self.file.seek(0, os.SEEK_END)

    def _read(self, start: int, most: int) -> tuple[bytes, bool]:
        with self._lock:
            position = self.file.seek(max(start, self.size - most))
            return self.file.read(), position > start

    def since(self, start: int) -> str:
        """Return the text from this byte on, with no secret masked."""
        self.catch_up()
        return self._read(start, _MOST_BYTES)[0].decode(errors="replace")

    def end(self, start: int = 0, most: int = _LAST_BYTES) -> str:
        """Return the last of the text, to show."""
        return self._shown(*self._read(start, most)).strip()

    def _shown(self, data: bytes, is_cut: bool) -> str:
        text = data.decode(errors="replace")
        return masked(_after_cut(text) if is_cut else text, self._keys)

    def cause_since(self, start: int) -> str:
        """Return the lines that best explain a crash."""
        # An SDK wraps the tool's exception in its own, which says nothing. Its log may wrap lines.
        text = self.end(start, _MOST_BYTES_OF_CALL)
        cause = re.split(r"The\s+above\s+exception\s+was", text)[0].rstrip()
        lines = [line.rstrip() for line in cause.splitlines()]
        last = textwrap.dedent("\n".join(lines[-_LAST_LINES:]))
        return _after_cut(last) if len(lines) > _LAST_LINES else last

    def catch_up(self, *, is_over: bool = False) -> None:
        """Record the new lines. An unfinished one must wait, since it may hold half of a key."""
        with self._lock:
            if self.size == self._recorded:
                return
            data, is_cut = self._read(self._recorded, _MOST_BYTES_OF_CALL)
            whole = data if is_over else data[: data.rfind(b"\n") + 1]
            if whole:
                self._recorded = self.file.tell() - len(data) + len(whole)
                self._record(self._shown(whole, is_cut))

    def close(self) -> None:
        """Give up the file, once the process has ended."""
        with self._lock:
            self.catch_up(is_over=True)
            with self.file:
                self.file = io.BytesIO(self._read(0, _MOST_BYTES)[0])
            self._recorded = self.size


def _after_cut(text: str) -> str:
    """Drop the first word, even one that is wrapped. It may be the end of a key, and unmaskable."""
    return re.sub(r"\A[\s│]*[^\s│]+(?:[ │]*\n[\s│]*[^\s│]+)*", "…", text)


class Listener:
    """The process of a server that has both a command and a URL. Several names may share it."""

    log: Log

    def __init__(self) -> None:
        self.port = ""
        self._process: subprocess.Popen[bytes] | None = None
        self._surroundings: object = None
        self._identity = ""
        self._stops = 0
        self._last_exit_code: int | None = None
        self._is_exit_told = False
        self._lock = threading.Lock()

    @property
    def exit_code(self) -> int | None:
        """The code with which it has ended by itself, if it has."""
        return self._process.poll() if self._process else self._last_exit_code

    def take_crash(self) -> list[str]:
        """Say that it has failed by itself, if it has, but only to the first name that asks."""
        if self._is_exit_told or not self.exit_code:
            return []
        self._is_exit_told = True
        return [f"it exited with code {self.exit_code}"]

    def generation(self, surroundings: object) -> int:
        """Stop a process that started in other surroundings, and count the stops so far."""
        if surroundings != self._surroundings:
            self.close()
        return self._stops

    def start(self, address: Url, surroundings: object, record: Callable[[str], object]) -> Url:
        """Start it, unless it runs, and wait until it listens. Return where that is."""
        assert address.command is not None
        self.generation(surroundings)
        if address.command.identity != self._identity:
            self.close()
        with self._lock:
            is_new = self._process is None
            if is_new:
                self.port, self._surroundings = _free_port(), surroundings
                self._identity = address.command.identity
                self._last_exit_code, self._is_exit_told = None, False
                self.log = Log(address.command, record)
            address = replace(address, url=address.url.replace(PORT, self.port))
            if is_new:
                self._launch(address)
        deadline = time.monotonic() + address.start_seconds
        while not _is_listening(address.url):
            if self._process is None or self.exit_code is not None:
                raise ConnectionError(f"it exited with code {self.exit_code}")
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(0.02)
        return address

    def _launch(self, address: Url) -> None:
        command, port = address.command, self.port
        assert command is not None
        try:
            if _is_listening(address.url):  # The tests would run against that one.
                raise aifn.AifnError(f"its port is in use already; stop what has it, or use {PORT}")
            env = {key: value and value.replace(PORT, port) for key, value in command.env.items()}
            words = [word.replace(PORT, port) for word in command.words]
            words, options = _prepare(replace(command, words=words, env=env))
            self._process = subprocess.Popen(  # Some servers end when their input does.
                words,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=self.log.file,
                **options,
            )
        except BaseException:
            self.log.close()
            raise

    def give_up(self) -> str:
        """After a lost connection, stop it. Say how it has ended, if it has done so by itself."""
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(0.2)
        self.close()
        self._is_exit_told = True
        return "" if self.exit_code is None else f"it exited with code {self.exit_code}"

    def close(self) -> None:
        """Stop it, if it runs: first by asking, so that it can save its data."""
        with self._lock:
            process, self._process = self._process, None
            if process is None:
                return
            self._stops += 1
            self._last_exit_code = process.poll()
            with process:
                _end_group(process.pid, signal.SIGTERM)
                _await_group(process)
                _end_group(process.pid)
            self.log.close()


def _await_group(process: "subprocess.Popen[bytes]") -> None:
    """Wait for its children too: a launcher such as npm ends before the server that it ran."""
    deadline = time.monotonic() + _EXIT_SECONDS
    with contextlib.suppress(OSError):
        while sys.platform != "win32" and time.monotonic() < deadline:
            process.poll()
            os.killpg(process.pid, 0)
            time.sleep(0.01)


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def _is_listening(url: str) -> bool:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    try:
        socket.create_connection((parts.hostname, port), timeout=1).close()
    except OSError:
        return False
    return True


@contextlib.asynccontextmanager
async def over_stdio(command: Command, peer: Peer, log: Log) -> AsyncIterator["_Pipes"]:
    """Run a server for the length of a block, and speak to it through its standard streams."""
    with contextlib.closing(log):
        words, options = _prepare(command)
        process, pipes = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Pipes(peer), *words, stderr=log.file, **options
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


class _Pipes(asyncio.SubprocessProtocol):
    def __init__(self, peer: Peer) -> None:
        self.exited: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._peer = peer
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
            self._peer.receive(line.removeprefix(b"\xef\xbb\xbf"))
        self._line += rest
        if len(self._line) > _LIMITS.max_bytes:
            self._line.clear()
            fault = f"a line is longer than {_LIMITS.size_limit}"
            self._peer.note_breach(fault)
            self._peer.lose(BreachError(fault))

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._peer.receive(bytes(self._line))
            self._peer.lose(ConnectionError("it closed its standard output"))

    def process_exited(self) -> None:
        self.exited.set_result(None)
        # A child of its own may keep the pipe open. What it wrote last is read first.
        loss = ConnectionError(f"it exited with code {self._process.get_returncode()}")
        asyncio.get_running_loop().call_later(0.2, self._peer.lose, loss)

    async def finish(self) -> None:
        """Ask it to end as the protocol says: by the end of its input, and then by a signal."""
        code = self._process.get_returncode()
        if code:
            self._peer.note_breach(f"it exited with code {code}")
        self._input.close()
        await asyncio.wait([self.exited], timeout=0.1 if self._is_stuck else _EXIT_SECONDS)
        if not self.exited.done():
            _end_group(self._process.get_pid(), signal.SIGTERM)
            await asyncio.wait([self.exited], timeout=0.3)
