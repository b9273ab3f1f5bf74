"""`aifn test --watch`: running the cases again whenever a file changes."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import watchfiles

from aifn.common.errors import ConfigurationError
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.host.settings import project_files, read_settings
from aifn.testing.projects import shown

_SUFFIXES = (".yaml", ".yml", ".toml", ".ini", ".cfg")
"""Watched beside Python's. Not data such as JSON, which a tool may well write in every run."""
_MOST_RERUNS = 4


def run_on_changes(console: CommandConsole, paths: list[Path], *, records: bool) -> NoReturn:
    """Run this same command, each time in a new process so that every module is new."""
    if records:
        raise Failure("usage", "--watch cannot go with --record, whose cassettes would set it off")
    typed = sys.orig_argv[sys.orig_argv.index("test") :]
    command = [sys.executable, "-P", "-m", "aifn", *(word for word in typed if word != "--watch")]
    folders = {
        _top_of(console.folder),
        *(p if p.is_dir() else p.parent for p in paths if p.exists()),
    }
    is_watched = watchfiles.PythonFilter(extra_extensions=_SUFFIXES)
    batches = watchfiles.watch(
        *folders,
        watch_filter=is_watched,
        yield_on_timeout=True,
        rust_timeout=200,
        poll_delay_ms=100,
        ignore_permission_denied=True,
    )
    changes = ({file for _, file in batch} for batch in batches)
    next(changes, None)  # This comes once the watch is on, so no change during a run is missed.
    edits = _Edits({file for folder in folders for file in _files_in(folder, is_watched)})
    while True:
        subprocess.run(command, stdout=console.terminal.out, check=False)
        written = next(changes, set())
        edited = edits.during_run(written)
        if not edited:
            if written:
                console.note(f"taking {shown(Path(min(written)))} for a file that the run wrote")
            console.note("watching for changes; Ctrl-C stops")
            edited = edits.between_runs(next(filter(None, changes), set()))
        if not edited:  # The watch has ended.
            raise KeyboardInterrupt
        console.note(f"\n{shown(Path(min(edited)))} has changed")


def _top_of(folder: Path) -> Path:
    """Find the folder of the settings and their fakes, which in a monorepo is above the package."""
    files = project_files(folder)
    with contextlib.suppress(ConfigurationError):  # The run will report it.
        found = read_settings(files)
        if found:
            return found[0].parent
    return files[0].parent if files else folder


class _Edits:
    """Tells the user's edits from what tools write, since the system does not say who wrote a file.

    A change during a run gets one more run, which shows whether the file changes again. Only a file
    that some run has left alone gets several, and never an endless row of them.
    """

    def __init__(self, files: set[str]) -> None:
        self._sources: set[str] = set()
        self._outputs: set[str] = set()
        self._undecided = files
        self._reruns = 0

    def between_runs(self, changed: set[str]) -> set[str]:
        """Return the edits among changes that were made while no tool ran: all of them."""
        self._sources |= changed
        self._outputs -= changed
        self._reruns = 0
        return changed

    def during_run(self, changed: set[str]) -> set[str]:
        """Return those of the changes during a run that call for another."""
        self._sources |= self._undecided - changed
        self._undecided = changed
        edited = changed & self._sources if self._reruns else changed - self._outputs
        if self._reruns == _MOST_RERUNS:
            edited = set()
        self._outputs = changed - edited
        self._sources -= self._outputs
        self._reruns += 1
        return edited


def _files_in(folder: Path, is_watched: watchfiles.PythonFilter) -> Iterator[str]:
    for parent, folders, names in os.walk(folder.absolute()):
        folders[:] = [name for name in folders if name not in is_watched.ignore_dirs]
        files = (str(Path(parent, name)) for name in names)
        yield from (file for file in files if is_watched(watchfiles.Change.added, file))
