"""`aifn test --watch`: running the cases again whenever a file changes."""

import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import watchfiles

from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.host.project import project_files
from aifn.testing.discovery import shown

_SUFFIXES = (".yaml", ".yml", ".toml", ".ini", ".cfg")
"""Watched beside Python's. Not data such as JSON, which a tool may well write in every run."""


def run_on_changes(console: Console, paths: list[Path], *, records: bool) -> NoReturn:
    """Run this same command, each time in a new process so that every module is new."""
    if records:
        raise Failure("usage", "--watch cannot go with --record, whose cassettes would set it off")
    command = [sys.executable, "-P", "-m", "aifn", *(a for a in sys.argv[1:] if a != "--watch")]
    root = next((file.parent for file in project_files(console.folder)), console.folder)
    folders = {root, *(p if p.is_dir() else p.parent for p in paths if p.exists())}
    # The first, empty answer comes once the watch is on, so no change during a run is missed.
    batches = watchfiles.watch(
        *folders,
        watch_filter=watchfiles.PythonFilter(extra_extensions=_SUFFIXES),
        yield_on_timeout=True,
        rust_timeout=100,
        ignore_permission_denied=True,
    )
    for count, changes in enumerate(batches):
        for file in sorted({file for _, file in changes})[:1]:
            console.note(f"\n{shown(Path(file))} has changed")
        if changes or not count:
            subprocess.run(command, stdout=console.terminal.out, check=False)
            console.note("watching for changes; Ctrl-C stops")
    raise KeyboardInterrupt
