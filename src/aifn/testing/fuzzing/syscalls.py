"""Having Linux hold each write and connection of a process tree until the parent has judged it.

This is seccomp's user notification: see `man 2 seccomp_unotify`. It needs no privilege. It guards
against accidents, not attacks, since a hostile thread could alter a path after it was judged.
"""

import contextlib
import ctypes
import errno
import os
import platform
import select
import socket
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

Effect = Literal["open", "create", "replace", "remove", "alter"]
"""What a call does to a path. Only `open` and `alter` follow a link at its end."""


class Write(NamedTuple):
    """An attempt to change a file or a folder."""

    path: str
    """With links resolved."""
    effect: Effect
    flags: int = 0
    """Those of `open`."""


class Contact(NamedTuple):
    """An attempt to connect, send or bind to an address."""

    call: str
    place: str
    """An IP address, or the path of a socket file."""
    port: int | None


class Question(NamedTuple):
    """Data on its way to a socket that has the form of a question to a name server."""

    host: str


class Signal(NamedTuple):
    """An attempt to signal a process, or if `target` is negative a group of them."""

    target: int


Attempt = Write | Contact | Question | Signal
PRETEND = -1
"""Instead of an error number: the call is to seem to succeed, and do nothing."""


class _Path(NamedTuple):
    """Which arguments hold a path, and the descriptor of the folder that it starts from."""

    effect: Effect
    name: int | None
    folder: int | None = None


class _Call(NamedTuple):
    x86_64: int
    aarch64: int | None
    paths: tuple[_Path, ...] = ()
    flags: int | None = None


_BY_NAME, _AT, _BY_FD = (_Path("alter", 0),), (_Path("alter", 1, 0),), (_Path("alter", None, 0),)
_LINK_ITSELF = (_Path("replace", 0),)
_CALLS = {
    "open": _Call(2, None, (_Path("open", 0),), flags=1),
    "openat": _Call(257, 56, (_Path("open", 1, 0),), flags=2),
    "creat": _Call(85, None, (_Path("open", 0),)),
    "mkdir": _Call(83, None, (_Path("create", 0),)),
    "mkdirat": _Call(258, 34, (_Path("create", 1, 0),)),
    "mknod": _Call(133, None, (_Path("create", 0),)),
    "mknodat": _Call(259, 33, (_Path("create", 1, 0),)),
    "link": _Call(86, None, (_Path("alter", 0), _Path("create", 1))),
    "linkat": _Call(265, 37, (_Path("alter", 1, 0), _Path("create", 3, 2))),
    "symlink": _Call(88, None, (_Path("create", 1),)),
    "symlinkat": _Call(266, 36, (_Path("create", 2, 1),)),
    "rmdir": _Call(84, None, (_Path("remove", 0),)),
    "unlink": _Call(87, None, (_Path("remove", 0),)),
    "unlinkat": _Call(263, 35, (_Path("remove", 1, 0),)),
    "rename": _Call(82, None, (_Path("remove", 0), _Path("replace", 1))),
    "renameat": _Call(264, 38, (_Path("remove", 1, 0), _Path("replace", 3, 2))),
    "renameat2": _Call(316, 276, (_Path("remove", 1, 0), _Path("replace", 3, 2))),
    "truncate": _Call(76, 45, _BY_NAME),
    "chmod": _Call(90, None, _BY_NAME),
    "fchmod": _Call(91, 52, _BY_FD),
    "fchmodat": _Call(268, 53, _AT),
    "fchmodat2": _Call(452, 452, _AT, flags=3),
    "chown": _Call(92, None, _BY_NAME),
    "fchown": _Call(93, 55, _BY_FD),
    "lchown": _Call(94, None, _LINK_ITSELF),
    "fchownat": _Call(260, 54, _AT, flags=4),
    "utime": _Call(132, None, _BY_NAME),
    "utimes": _Call(235, None, _BY_NAME),
    "futimesat": _Call(261, None, _AT),
    "utimensat": _Call(280, 88, _AT, flags=3),
    "setxattr": _Call(188, 5, _BY_NAME),
    "lsetxattr": _Call(189, 6, _LINK_ITSELF),
    "fsetxattr": _Call(190, 7, _BY_FD),
    "setxattrat": _Call(463, 463, _AT, flags=2),
    "removexattr": _Call(197, 14, _BY_NAME),
    "lremovexattr": _Call(198, 15, _LINK_ITSELF),
    "fremovexattr": _Call(199, 16, _BY_FD),
    "removexattrat": _Call(466, 466, _AT, flags=2),
    "kill": _Call(62, 129),
    "bind": _Call(49, 200),
    "connect": _Call(42, 203),
    "sendto": _Call(44, 206),
    "sendmsg": _Call(46, 211),
    "sendmmsg": _Call(307, 269),
}
_ABSENT = (425, 437)
"""io_uring and `openat2` hide their arguments from a filter. Programs can do without them."""
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
"""The kernel's code for each, and the number of the call `seccomp`."""

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_PASS, _HOLD, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_RECEIVE, _RESPOND = 0xC0502100, 0xC0182101
_NOTICE = struct.Struct("QIIiIQ6Q")
_NO_NEW_PRIVILEGES, _SET_FILTER, _NEW_LISTENER, _UNINTERRUPTED = 38, 1, 8, 32
_CURRENT_FOLDER, _NO_FOLLOW = -100, 0x100
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LONGEST_PATH = 4096


def hold_calls() -> int:
    """Filter this process and its descendants for good. Return the descriptor for a `Listener`."""
    if platform.machine() not in _MACHINES or sys.maxsize < 2**32:
        raise OSError(f"system calls cannot be filtered on this processor ({platform.machine()})")
    architecture, seccomp = _MACHINES[platform.machine()]
    code = b"".join(struct.pack("HBBI", *each) for each in _filter(architecture))
    buffer = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    for flags in (_NEW_LISTENER | _UNINTERRUPTED, _NEW_LISTENER):  # The first needs Linux 5.19.
        descriptor: int = libc.syscall(*map(ctypes.c_long, (seccomp, _SET_FILTER, flags)), program)
        if descriptor >= 0:
            return descriptor
    raise OSError(f"system calls cannot be filtered here: {os.strerror(ctypes.get_errno())}")


def _numbers() -> dict[int, str]:
    numbers = {getattr(call, platform.machine()): name for name, call in _CALLS.items()}
    return {number: name for number, name in numbers.items() if number is not None}


def _filter(architecture: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield BPF: an operation, how many to skip if it holds and if not, and an operand."""
    hold, let_pass, absent = ((_RETURN, 0, 0, each) for each in (_HOLD, _PASS, _NO_SUCH_CALL))
    yield from [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), absent, (_LOAD, 0, 0, 0)]
    for number in _ABSENT:
        yield from [(_IF_EQUAL, 0, 1, number), absent]
    # Opening to read and plain sending are too common to hold. Name look-ups use that flag.
    tests = {
        "open": {1: _WRITING},
        "openat": {2: _WRITING},
        "sendto": {3: socket.MSG_NOSIGNAL, 5: 0xFFFFFFFF},
    }
    for number, name in _numbers().items():
        body = []
        for argument, bits in tests.get(name, {}).items():
            body += [(_LOAD, 0, 0, 16 + 8 * argument), (_IF_ANY_BIT, 0, 1, bits), hold]
        body.append(let_pass if name in tests else hold)
        yield from [(_IF_EQUAL, 0, len(body), number), *body]
    yield let_pass


class Listener:
    """The parent's end. `judge` returns the error number with which a call fails, or 0."""

    def __init__(self, descriptor: int, judge: Callable[[Attempt], int]) -> None:
        self.descriptor = descriptor
        self._judge = judge
        self._names = _numbers()
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    def answer(self) -> None:
        """Judge a call, if one is waiting."""
        import fcntl

        if not any(events & select.POLLIN for _, events in self._poll.poll(0)):
            return
        notice = bytearray(_NOTICE.size)
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # The caller has gone.
            fcntl.ioctl(self.descriptor, _RECEIVE, notice)
            key, pid, _, number, _, _, *arguments = _NOTICE.unpack(notice)
            error = self._error_for(pid, self._names[number], arguments)
            response = struct.pack("QqiI", key, 0, -max(error, 0), not error)
            fcntl.ioctl(self.descriptor, _RESPOND, response)

    def _error_for(self, pid: int, name: str, arguments: list[int]) -> int:
        try:
            with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                attempts = _Caller(pid, memory.fileno(), arguments).attempts(name)
        except (OSError, OverflowError, struct.error) as error:
            return getattr(error, "errno", None) or errno.EINVAL
        return next(filter(None, map(self._judge, attempts)), 0)


class _Caller:
    """Reads the arguments of a call from the process that waits in it."""

    def __init__(self, pid: int, memory: int, arguments: list[int]) -> None:
        self._pid = pid
        self._memory = memory
        self._arguments = arguments

    def attempts(self, name: str) -> Sequence[Attempt]:
        call, arguments = _CALLS[name], self._arguments
        if name == "kill":
            return [Signal(ctypes.c_int(arguments[0]).value or -os.getpgid(self._pid))]
        if call.paths:
            unstated = os.O_CREAT | os.O_TRUNC if name == "creat" else 0
            flags = unstated if call.flags is None else arguments[call.flags]
            return [self._write(path, flags) for path in call.paths]
        address, size = arguments[4:6] if name == "sendto" else arguments[1:3]
        data, length = arguments[1:3]
        if name in ("sendmsg", "sendmmsg"):
            address, size, parts, count = self._struct("PIPN", address)
            data, length = self._struct("PN", parts) if count else (0, 0)
        if address:
            return self._contacts(name, os.pread(self._memory, min(size, 128), address))
        is_sending = name.startswith("send") and length
        return _questions(os.pread(self._memory, min(length, 512), data)) if is_sending else []

    def _struct(self, form: str, address: int) -> tuple[int, ...]:
        return struct.unpack(form, os.pread(self._memory, struct.calcsize(form), address))

    def _write(self, path: _Path, flags: int) -> Write:
        address = 0 if path.name is None else self._arguments[path.name]
        name = os.pread(self._memory, _LONGEST_PATH, address) if address else b"\0"
        if b"\0" not in name:
            raise OSError(errno.ENAMETOOLONG, "")
        folder = _CURRENT_FOLDER
        if path.folder is not None:
            folder = ctypes.c_int(self._arguments[path.folder]).value
        follows = path.effect == "open" or (path.effect == "alter" and not flags & _NO_FOLLOW)
        return Write(self._resolved(name, folder, follows), path.effect, flags)

    def _resolved(self, data: bytes, folder: int, follows: bool) -> str:
        name, own = os.fsdecode(data.partition(b"\0")[0]), f"/proc/{self._pid}"
        if not name and folder == _CURRENT_FOLDER:
            raise OSError(errno.ENOENT, "")
        for alias, meaning in _OWN_PATHS.items():
            if name.startswith(alias):
                name = own + meaning + name.removeprefix(alias)
        base = f"{own}/cwd" if folder == _CURRENT_FOLDER else f"{own}/fd/{folder}"
        path = name if name.startswith("/") else f"{base}/{name}"
        parent, _, last = path.rstrip("/").rpartition("/")
        if follows or not name or last in ("", ".", ".."):
            return os.path.realpath(path)
        return f"{os.path.realpath(parent or '/').rstrip('/')}/{last}"

    def _contacts(self, call: str, address: bytes) -> list[Contact]:
        family, port = int.from_bytes(address[:2], sys.byteorder), int.from_bytes(address[2:4])
        if family in (socket.AF_INET, socket.AF_INET6):
            packed = address[4:8] if family == socket.AF_INET else address[8:24]
            place = socket.inet_ntop(family, packed.ljust(4 if family == socket.AF_INET else 16))
            return [Contact(call, place.removeprefix("::ffff:"), port)]
        if family == socket.AF_UNIX and address[2:3].strip(b"\0"):
            return [Contact(call, self._resolved(address[2:], _CURRENT_FOLDER, True), None)]
        if family in (socket.AF_UNSPEC, _NETLINK):  # Neither leads to another program.
            return []
        raise OSError(errno.EACCES, "")


def _questions(data: bytes) -> list[Question]:
    """Read a DNS query: after its header comes each part of the name, behind its length."""
    if data[4:10] != b"\0\1\0\0\0\0":
        return []
    parts, rest = [], data[12:]
    while rest and rest[0]:
        parts.append(rest[1 : 1 + rest[0]].decode("ascii", "replace"))
        rest = rest[1 + rest[0] :]
    return [Question(".".join(parts))]


_NETLINK = 16
_OWN_PATHS = {
    "/proc/self/": "/",
    "/dev/fd/": "/fd/",
    "/dev/stdout": "/fd/1",
    "/dev/stderr": "/fd/2",
}
"""Paths that would mean the parent's own if it resolved them."""
