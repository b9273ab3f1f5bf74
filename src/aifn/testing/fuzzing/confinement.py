"""Confining a process for good, and checking that this system really does it.

nono forbids writes with Landlock on Linux, and writes and the network with Seatbelt on macOS.
Landlock overlooks socket files, permissions and times, and tells nobody what it has refused. So on
Linux the parent also judges each such system call.
"""

import contextlib
import ctypes
import functools
import os
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from aifn.console.failures import Failure
from aifn.console.supervisor import Child, Link, Supervisor
from aifn.testing.fuzzing.copying import Journal
from aifn.testing.fuzzing.permissions import DEVICES, SHARED_MEMORY, Allowed, Warden
from aifn.testing.fuzzing.syscalls import Listener, hold_calls

WRITING = "write outside the copy"
_FILE_CAPABILITIES = 0b1111
"""Root keeps those that concern files, to which Landlock applies all the same."""


def confine(own_folders: list[Path], allowed: Allowed, link: Link) -> list[str]:
    """Confine this process and all that it starts, as far as possible. List what went wrong."""
    faults = []
    try:
        _restrict(own_folders, allowed)
    except ImportError:
        has_wheel = sys.platform in ("linux", "darwin")
        fix = "install aifn-kit with its extra `fuzz`"
        faults.append(f"nono-py is missing; {fix}" if has_wheel else "that needs Linux or macOS")
    except (OSError, RuntimeError) as error:
        faults.append(str(error))
    if sys.platform == "linux":
        try:
            _drop_privileges()
            link.hand_over(hold_calls)
        except OSError as error:
            faults.append(str(error))
    return faults


def watch(child: Child, warden: Warden) -> None:
    """Have a warden judge the calls of a child, from when it has confined itself."""
    child.attendant = lambda descriptor: Listener(descriptor, warden.judge).answer


def _restrict(own_folders: list[Path], allowed: Allowed) -> None:
    import nono_py

    capabilities, modes = nono_py.CapabilitySet(), nono_py.AccessMode
    capabilities.allow_path("/", modes.READ)
    for path in (*own_folders, *allowed.paths, *map(Path, (*DEVICES, SHARED_MEMORY))):
        if path.exists():
            allow = capabilities.allow_path if path.is_dir() else capabilities.allow_file
            allow(str(path), modes.READ_WRITE)
    if sys.platform == "linux":
        nono_py.apply_landlock(capabilities)
    else:
        if not allowed.addresses:  # Seatbelt cannot tell one host from another.
            capabilities.block_network()
        nono_py.apply(capabilities)


def _drop_privileges() -> None:
    """Keep root from setting the clock, mounting, rebooting and the like."""
    libc = ctypes.CDLL(None, use_errno=True)
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    kept = sets[1] & _FILE_CAPABILITIES
    if libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)):
        raise OSError(f"privileges cannot be dropped: {os.strerror(ctypes.get_errno())}")


def check(supervisor: Supervisor) -> tuple[list[str], list[str]]:
    """Confine a child, and have it try files and sockets that are made for the purpose.

    Returns what it could still do, and what went wrong in confining it.
    """
    if sys.platform == "win32":
        return [WRITING], ["that needs Linux or macOS"]
    with contextlib.suppress(ImportError):
        import nono_py  # noqa: F401 - Once here, and not in every child.
    folder = supervisor.scratch / "check"
    (folder / "own").mkdir(parents=True)
    (folder / "file").touch()
    with (
        socket.socket() as stream,
        socket.socket(type=socket.SOCK_DGRAM) as datagrams,
        socket.socket(socket.AF_UNIX) as file,
        contextlib.chdir(folder),  # The path of a socket file must be short.
    ):
        try:
            stream.bind(("127.0.0.1", 0))
            datagrams.bind(("127.0.0.1", 0))
            file.bind("socket")
            stream.listen()
            file.listen()
        except OSError as error:
            return [], [f"the confinement could not be checked: {error}"]
        ports = stream.getsockname()[1], datagrams.getsockname()[1]
        child = supervisor.start(functools.partial(_try_all, folder, *ports))
        watch(child, Warden([folder / "own"], Allowed(), Journal()))
        try:
            found: tuple[list[str], list[str]] | None = next(child.messages(), None)
        except Failure as failure:
            found = [WRITING], [f"the confinement could not be checked: {failure}"]
        child.kill()
    if supervisor.interruption:
        raise supervisor.interruption
    return found or ([WRITING], [f"the confinement could not be checked: {child.death}"])


def _try_all(folder: Path, stream_port: int, datagram_port: int, link: Link) -> None:
    os.chdir(folder)
    faults = confine([folder / "own"], Allowed(), link)
    Path("own/file").touch()
    escapes: dict[str, None] = {}
    for name, attempt in _attempts(stream_port, datagram_port):
        with contextlib.suppress(PermissionError):
            attempt()
            escapes[name] = None
    link.send(([*escapes], faults))


def _attempts(stream_port: int, datagram_port: int) -> Iterator[tuple[str, Callable[[], object]]]:
    def send(family: int, kind: int, address: str | tuple[str, int]) -> None:
        with socket.socket(family, kind) as client:
            client.connect(address)
            client.send(b".")

    file, inet, stream = Path("file"), socket.AF_INET, socket.SOCK_STREAM
    yield WRITING, lambda: file.write_text(".")
    yield WRITING, lambda: os.truncate(file, 0)
    yield WRITING, Path("folder").mkdir
    yield "change permissions and times outside the copy", lambda: file.chmod(0o600)
    yield "change permissions and times outside the copy", lambda: os.utime(file)
    yield WRITING, file.unlink
    yield "reach the network", lambda: send(inet, stream, ("127.0.0.1", stream_port))
    yield "reach the network", lambda: send(inet, socket.SOCK_DGRAM, ("127.0.0.1", datagram_port))
    yield "reach socket files", lambda: send(socket.AF_UNIX, stream, "socket")
