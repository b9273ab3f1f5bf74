"""What confined tools may do, and a record of what they were denied."""

import contextlib
import errno
import ipaddress
import os
import re
import socket
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from aifn.console.failures import Failure
from aifn.testing.fuzzing.copying import Journal, is_within
from aifn.testing.fuzzing.model import Denial
from aifn.testing.fuzzing.syscalls import PRETEND, Attempt, Contact, Question, Signal, Write

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
SHARED_MEMORY = "/dev/shm"
"""Where Linux keeps the locks of `multiprocessing`. Tools may touch only those that they made."""

_ADDRESS = re.compile(r"\[?([\w.:-]+?)\]?:(\d{1,5})")
_STREAM = re.compile(r"/proc/\d+/fd/\w+:|.* \(deleted\)$")
_SYSTEM_SOCKETS = re.compile(r"/dev/log|(/var)?/run/(nscd|systemd|avahi-daemon)/|/var/lib/sss/")
"""The C library tries these unasked, and does without them."""
_NAME_SERVICE, _HTTPS = 53, 443


@dataclass
class Allowed:
    """What the user permits beyond the sandbox's own folders."""

    paths: list[Path] = field(default_factory=list)
    addresses: list[tuple[str, int]] = field(default_factory=list)

    def add(self, value: str, folder: Path) -> None:
        """Read a `HOST:PORT`, or a path that is relative to a folder."""
        address = _ADDRESS.fullmatch(value)
        path = Path(os.path.realpath(folder / os.path.expanduser(value)))
        if address and 0 < int(address[2]) < 2**16:
            self.addresses.append((address[1], int(address[2])))
        elif value and os.path.exists(path):
            self.paths.append(path)
        else:
            fault = "is neither a folder that exists nor a HOST:PORT, such as example.com:443"
            raise Failure("usage", f"cannot allow {value!r}, which {fault}")

    def __str__(self) -> str:
        return ", ".join([*map(str, self.paths), *(address_text(*a) for a in self.addresses)])


def address_text(host: str, port: int) -> str:
    """Write an address as `--allow` takes it."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def write_denial(path: str) -> Denial:
    """Name a write, and the nearest folder that would have to be allowed."""
    folder = next(each for each in (*Path(path).parents, Path(path)) if os.path.isdir(each))
    return Denial(f"write to {path}", str(folder))


def connection_denial(host: str, port: int) -> Denial:
    """Name a connection."""
    return Denial(f"connect to {address_text(host, port)}", address_text(host, port))


def denials_in(error: str) -> tuple[Denial, ...]:
    """Read a denial from an error's text, which is all there is where calls cannot be watched."""
    refusal = re.search(r"(?i)operation not permitted|permission denied|EPERM|EACCES", error)
    path = re.search(r"['\"](/[^'\"]+)", error)
    if refusal:
        return (write_denial(path[1]) if path else Denial("reach the network", "HOST:PORT"),)
    is_look_up = re.search(r"nodename nor servname|in name resolution|ENOTFOUND|EAI_AGAIN", error)
    return (LOOK_UP,) if is_look_up else ()


LOOK_UP = Denial("look up a host's name", "HOST:PORT")


class Warden:
    """Judges the writes and connections of one sequence."""

    def __init__(self, own_folders: Iterable[Path], allowed: Allowed, journal: Journal) -> None:
        self.denials: dict[Denial, bool] = {}
        """With each, whether it is certain to matter. A file may be opened only to be read."""
        self.outside: dict[str, None] = {}
        self.hosts: list[str] = []
        """Those whose names could not be looked up."""
        self.uncached_modules = 0
        self.shared_memory: set[str] = set()
        self._resolved: dict[str, set[str]] = {}
        self._own_folders = [*map(str, own_folders)]
        self._has_bound = False
        self._allowed = allowed
        self._journal = journal

    def judge(self, attempt: Attempt) -> int:
        """Return the error number with which an attempt fails, or 0 if it may go ahead."""
        if isinstance(attempt, Question):
            # Later questions have the same name with the machine's own domains added.
            if self.denials.pop(LOOK_UP, None) and not any(
                map(attempt.host.startswith, self.hosts)
            ):
                self.hosts.append(attempt.host)
            return 0
        if isinstance(attempt, Signal):
            return self._signal(attempt.target)
        return self._write(attempt) if isinstance(attempt, Write) else self._contact(attempt)

    def take_denials(self, ports: Mapping[str, int], has_failed: bool) -> tuple[Denial, ...]:
        """Name what has been denied since the last time. `ports` are the likely ones, by host."""
        named = [connection_denial(host, ports.get(host, _HTTPS)) for host in self.hosts]
        named += [each for each, matters in self.denials.items() if matters or has_failed]
        self.hosts, self.denials = [], {}
        return tuple(dict.fromkeys(named))

    def _write(self, write: Write) -> int:
        path, prefix = write.path, sys.pycache_prefix
        is_bytecode = "/__pycache__" in path or bool(prefix and is_within(path, prefix))
        exists = os.path.lexists(path)
        if write.effect == "create" and exists:
            return errno.EEXIST
        if self._is_own_path(path):
            # A file with no name is made by opening its folder.
            is_unnamed = write.effect == "open" and os.path.isdir(path)
            if not (is_bytecode or is_unnamed or ".cpython-" in path):
                self._journal.note(path, stays_open=write.effect == "open")
            return 0
        if path in DEVICES or _STREAM.match(path) or self._is_allowed(path):
            return 0
        if path.startswith(f"{SHARED_MEMORY}/") and (path in self.shared_memory or not exists):
            self.shared_memory.add(path)
            return 0
        self.uncached_modules += is_bytecode
        # Git tries to renew the time of an object that it has borrowed, and else writes its own.
        is_borrowed = write.effect == "alter" and ".git/objects/" in path
        if is_bytecode or is_borrowed or path.startswith(("/dev/tty", "/dev/pts/", "/proc/")):
            return errno.EACCES
        return self._refuse(write, exists)

    def _refuse(self, write: Write, exists: bool) -> int:
        """What would have failed without the sandbox fails in the same way, and is no denial."""
        path, is_opening = write.path, write.effect == "open"
        creates = write.flags & os.O_CREAT if is_opening else write.effect in ("create", "replace")
        if not exists and not (creates and os.path.isdir(os.path.dirname(path))):
            return errno.ENOENT
        if is_opening and creates and os.path.isdir(path):
            return errno.EISDIR
        may_only_read = (
            is_opening and exists and write.flags & (os.O_RDWR | os.O_TRUNC) == os.O_RDWR
        )
        self.denials[write_denial(path)] = not may_only_read
        if not may_only_read:
            self.outside[path] = None
        return errno.EACCES

    def _is_allowed(self, path: str) -> bool:
        return any(is_within(path, each) for each in self._allowed.paths)

    def _signal(self, target: int) -> int:
        import psutil

        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process = psutil.Process(abs(target))
            # One whose parent has gone is known by its folder.
            if psutil.Process() in process.parents() or self._is_own_path(process.cwd()):
                return 0
        if not psutil.pid_exists(abs(target)) and target != -os.getpgrp():
            return 0  # It has ended, or the leader of the group has.
        self.denials[Denial("signal a process that it did not start", "")] = False
        return errno.EPERM

    def _is_own_path(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self._own_folders)

    def _contact(self, contact: Contact) -> int:
        if contact.port is None:
            return self._socket_file(contact)
        host, port = contact.place, contact.port
        is_local = ipaddress.ip_address(host).is_loopback
        if contact.call == "bind":
            self._has_bound = True
            if is_local or not port or (host, port) in self._allowed.addresses:
                return 0
            address = address_text(host, port)
            self.denials[Denial(f"listen at {address}", address)] = True
            return errno.EACCES
        if self._may_reach(host, port) or (is_local and self._is_own_port(port)):
            self.denials.pop(connection_denial(host, port), None)  # It waited for its own server.
            return 0
        if port == _NAME_SERVICE:
            self.denials[LOOK_UP] = True
            return PRETEND if contact.call == "connect" else errno.EACCES  # To hear the question.
        if port:  # With none, the C library is only sorting the addresses of a name.
            names = (name for name, _ in self._allowed.addresses if self._has_address(name, host))
            self.denials[connection_denial(next(names, host), port)] = True
        return errno.EACCES

    def _is_own_port(self, port: int) -> bool:
        return self._has_bound and port in _own_ports()

    def _socket_file(self, contact: Contact) -> int:
        path = contact.place
        if contact.call == "bind":
            return self._write(Write(path, "replace"))
        if self._is_allowed(path) or self._is_own_path(path):
            return 0
        if not os.path.exists(path):
            return errno.ENOENT
        if not _SYSTEM_SOCKETS.match(path):
            self.denials[Denial(f"connect to {path}", path)] = True
        return errno.EACCES

    def _may_reach(self, host: str, port: int) -> bool:
        addresses = self._allowed.addresses
        if port == _NAME_SERVICE and any(_needs_look_up(name) for name, _ in addresses):
            return True
        names = [name for name, allowed_port in addresses if allowed_port == port]
        return any(self._has_address(name, host) for name in names)

    def _has_address(self, name: str, wanted: str) -> bool:
        """Look a name up again if need be, since a large site has ever new addresses."""
        known = self._resolved.setdefault(name, {name})
        if wanted not in known:
            with contextlib.suppress(OSError, UnicodeError):
                known.update(str(found[4][0]) for found in socket.getaddrinfo(name, None))
        return wanted in known


def _needs_look_up(host: str) -> bool:
    return host != "localhost" and not re.fullmatch(r"[\d.]+|.*:.*", host)


def _own_ports() -> set[int]:
    """List the ports at which the confined processes themselves listen."""
    import psutil

    ports = set()
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            ports |= {c.laddr.port for c in process.net_connections("tcp") if c.status == "LISTEN"}
    return ports
