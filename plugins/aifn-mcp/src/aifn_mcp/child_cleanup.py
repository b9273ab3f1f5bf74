"""Starting a server so that it ends when this process does, even by SIGKILL."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Only this process has the pipe open for writing, so `cat` ends when this process has. The SDK
# gives the server a process group of its own, which is what `kill 0` means.
_WATCHED = """
exec 9<"$1/leash"; rm -r "$1"; shift
(trap '' TERM; cat <&9; kill -TERM 0; sleep 0.5; kill -KILL 0) </dev/null >/dev/null 2>&1 &
exec "$@" 9<&-
"""


@contextlib.contextmanager
def ending_with_aifn(words: list[str]) -> Iterator[list[str]]:
    """Give a command whose processes cannot outlast this block."""
    if os.name != "posix":  # There the SDK puts the server in a job object, to the same end.
        yield words
        return
    with contextlib.ExitStack() as undo:
        folder = tempfile.mkdtemp(prefix="aifn-")
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        os.mkfifo(pipe := Path(folder, "leash"))
        undo.callback(os.close, os.open(pipe, os.O_RDWR))
        yield ["/bin/sh", "-c", _WATCHED, "aifn", folder, *words]
