"""Keeping a case off the network, whichever client it uses.

Python's sockets are guarded directly. C libraries and child processes are given a proxy that
refuses them, and on Linux the kernel denies a child process any other TCP connection. A C library
that ignores the proxy cannot be stopped from inside its process, so its connections fail the case.
"""

import contextlib
import ctypes
import functools
import ipaddress
import os
import re
import socket
import ssl
import stat
import struct
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any
from unittest import mock

import aifn

_REQUEST_LINE = re.compile(
    rb"(?:GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) (?:/|https?:)|[A-Z]+ \S+ HTTP/\d"
)
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_WATCH_EVERY = 0.005
"""Seconds. A request to another machine keeps its connection open for longer."""
_AS_IT_IS = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
"""The type with which Python wraps a descriptor without giving it the default timeout."""
_SENDERS = {
    socket.socket: ("send", "sendall", "sendto", "sendmsg", "sendfile"),
    ssl.SSLSocket: ("send", "write"),
    ssl.SSLObject: ("write",),
}


class Guard:
    """Notes what reaches for the network. Local traffic that is not HTTP is left alone."""

    def __init__(self, *, blocks: bool) -> None:
        self.blocks = blocks
        self.reached: list[str] = []
        """The addresses that were tried."""
        self.refused: list[str] = []
        """Those of them that were blocked."""

    def meet(self, address: str) -> None:
        self.reached.append(address)
        if self.blocks:
            self.refused.append(address)
            raise ConnectionRefusedError(f"aifn blocked a real connection to {address}")

    @contextlib.contextmanager
    def standing(self) -> Iterator[None]:
        """Guard all threads and child processes."""
        sockets = _sockets()
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.object(sockets, "guard", self))
            stack.callback(sockets.release)
            sockets.hold()
            port = stack.enter_context(_refusing_proxy(self.refused))
            proxies = dict.fromkeys(_PROXIES, f"http://127.0.0.1:{port}")
            proxies |= {"no_proxy": "", "NO_PROXY": ""}
            stack.enter_context(_confined_children(proxies, port))
            if self.blocks:
                stack.enter_context(_c_environment(proxies))
                stack.enter_context(_noting_connections(self.refused))
            yield


@contextlib.contextmanager
def offline(doer: str, advice: str) -> Iterator[None]:
    """Block the network, and fail if it was tried, even if the error was swallowed."""
    guard = Guard(blocks=True)
    try:
        with guard.standing():
            yield
    finally:
        if guard.refused:
            raise aifn.AifnError(f"{doer} tried a real connection to {guard.refused[0]}; {advice}")


def keep_offline(threads: Iterable[threading.Thread]) -> None:
    """Go on blocking threads that outlive their case."""
    _sockets().stragglers.update(each for each in threads if each.is_alive())


class _Sockets:
    """The patches on Python's sockets. They stay for as long as a guard or a straggler does."""

    def __init__(self) -> None:
        self.guard: Guard | None = None
        self.stragglers: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._patches: contextlib.ExitStack | None = None

    def hold(self) -> None:
        if self._patches:
            return
        self._patches = contextlib.ExitStack()
        checks: list[tuple[Any, str, Callable[..., str | None]]] = [
            (socket, "getaddrinfo", _looked_up),
            (socket.socket, "connect", _connected),
            (socket.socket, "connect_ex", _connected),
            *((owner, name, _sent) for owner, names in _SENDERS.items() for name in names),
        ]
        if sys.platform == "win32":  # There, an event loop goes past the socket's own methods.
            from asyncio.windows_events import IocpProactor

            checks += [(IocpProactor, name, _queued) for name in ("send", "sendto")]
            checks += [(IocpProactor, "connect", lambda _, *given: _connected(*given))]
        for owner, name, check in checks:
            if hasattr(owner, name):
                guarded = self._guarded(getattr(owner, name), check)
                self._patches.enter_context(mock.patch.object(owner, name, guarded))

    def release(self) -> None:
        if self._patches and not any(each.is_alive() for each in self.stragglers):
            self._patches.close()
            self._patches = None

    def _guarded(self, real: Callable[..., Any], check: Callable[..., str | None]) -> Any:
        def guarded(*arguments: Any, **options: Any) -> Any:
            guard = self.guard
            if not guard and threading.current_thread() in self.stragglers:
                guard = Guard(blocks=True)
            address = guard and check(*arguments, **options)
            if guard and address:
                guard.meet(address)
            return real(*arguments, **options)

        return guarded


@functools.cache
def _sockets() -> _Sockets:
    return _Sockets()


def _looked_up(
    host: Any, port: Any, family: int = 0, type: int = 0, *_: Any, **__: Any
) -> str | None:
    """Clients look a name up in this way to connect, and get no further on an offline machine."""
    is_for_connecting = port and type == socket.SOCK_STREAM
    return _shown((host, port)) if is_for_connecting and not _is_local((host, port)) else None


def _connected(_: socket.socket, address: Any) -> str | None:
    return None if _is_local(address) else _shown(address)


def _sent(channel: Any, data: Any = b"", *more: Any, **_: Any) -> str | None:
    """A connection may have been opened before the case began, so each send is looked at."""
    try:
        peer = channel.getpeername()
    except (OSError, AttributeError):
        peer = next((each for each in more if isinstance(each, tuple)), None)
    first = data[0] if isinstance(data, list | tuple) and data else data
    is_bytes = isinstance(first, bytes | bytearray | memoryview)
    is_http = is_bytes and _REQUEST_LINE.match(bytes(first[:2048]))
    return _shown(peer) if is_http or not _is_local(peer) else None


def _queued(_: object, channel: Any, data: Any, flags: int = 0, addr: Any = None) -> str | None:
    """Look at a send of Windows' event loop, which also writes to pipes."""
    return _sent(channel, data, addr) if isinstance(channel, socket.socket) else None


def _is_local(address: Any) -> bool:
    if not isinstance(address, tuple) or not isinstance(address[0], str | bytes):
        return True  # A socket file, or the kernel.
    host = os.fsdecode(address[0])
    try:
        number = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return host.lower() in ("", "localhost")
    return number.is_loopback or number.is_unspecified


def _shown(address: Any) -> str:
    if isinstance(address, tuple):
        return f"{os.fsdecode(address[0])}:{address[1]}"
    return str(address or "a server")


@contextlib.contextmanager
def _refusing_proxy(refused: list[str]) -> Iterator[int]:
    """Listen on a port, and hang up on each caller once it has said where it wanted to go."""

    def serve() -> None:
        while True:
            with listener.accept()[0] as caller, contextlib.suppress(OSError):
                caller.settimeout(1)
                request = caller.recv(2048).decode("latin-1")
                if not request and closing.is_set():
                    return
                host = re.match(r"\S+ (?:\w+://)?(?:[^/@ ]*@)?([^/? ]+)", request)
                refused.append(host[1] if host else "a server")

    closing = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, name="aifn-proxy", daemon=True)
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            closing.set()
            with socket.socket() as last:
                last.connect(listener.getsockname())
            thread.join()


@contextlib.contextmanager
def _noting_connections(noted: list[str]) -> Iterator[None]:
    """Note each connection to another machine that this process opens, by whatever means."""

    def watch() -> None:
        has_ended = False
        while not has_ended:
            has_ended = ending.wait(_WATCH_EVERY)
            new = _remote_connections() - known
            noted.extend(_shown(peer) for _, peer in new)
            known.update(new)

    known, ending = _remote_connections(), threading.Event()
    thread = threading.Thread(target=watch, name="aifn-connections", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        thread.join()


def _remote_connections() -> set[tuple[Any, Any]]:
    """Return both ends of each. psutil would take a hundred times as long, on Linux."""
    found = set()
    names = [] if sys.platform == "win32" else os.listdir("/dev/fd")  # noqa: PTH208 - For speed.
    for descriptor in map(int, names):
        with contextlib.suppress(OSError):  # It has been closed, or is not connected.
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.socket(type=_AS_IT_IS, fileno=os.dup(descriptor)) as channel:
                    if channel.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_STREAM:
                        found.add((channel.getsockname(), channel.getpeername()))
    return {(own, peer) for own, peer in found if not _is_local(peer)}


@contextlib.contextmanager
def _c_environment(variables: dict[str, str]) -> Iterator[None]:
    """Set variables for C code alone. Python's clients read `os.environ`, and need no proxy."""
    for name, value in variables.items():
        os.putenv(name, value)
    try:
        yield
    finally:
        for name in variables:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)


@contextlib.contextmanager
def _confined_children(proxies: dict[str, str], port: int) -> Iterator[None]:
    """Cut child processes off. That holds under `--record` too, which could not record them."""
    real_init, real_system = subprocess.Popen.__init__, os.system

    def init(process: Any, *arguments: Any, env: Any = None, **options: Any) -> None:
        env = {**(os.environ if env is None else env), **proxies}
        _confined(port, functools.partial(real_init, process, *arguments, env=env, **options))

    def system(command: str) -> Any:
        return _confined(port, functools.partial(real_system, command))

    with (
        mock.patch.object(subprocess.Popen, "__init__", init),
        mock.patch.object(os, "system", system),
    ):
        yield


def _confined(port: int, spawn: Callable[[], Any]) -> Any:
    """Start a process from a thread of its own, since a restriction cannot be lifted again."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            _allow_only(port)
            outcome.set_result(spawn())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="aifn-spawn", daemon=True).start()
    return outcome.result()


def _allow_only(port: int) -> None:
    """Deny this thread and its children TCP to other ports, with Landlock (Linux 6.7 or later)."""
    if sys.platform == "linux":
        create_ruleset, add_rule, restrict_self = 444, 445, 446
        connect_tcp, port_rule, no_new_privileges = 2, 2, 38
        libc = ctypes.CDLL(None)
        handled = struct.pack("QQ", 0, connect_tcp)
        ruleset = libc.syscall(create_ruleset, handled, ctypes.c_size_t(len(handled)), 0)
        if ruleset >= 0:
            libc.syscall(add_rule, ruleset, port_rule, struct.pack("QQ", connect_tcp, port), 0)
            libc.prctl(no_new_privileges, *map(ctypes.c_ulong, (1, 0, 0, 0)))
            libc.syscall(restrict_self, ruleset, 0)
            os.close(ruleset)
