"""Having pytest run the cases for `aifn test`, so that the project's fixtures apply to them.

pytest gets a process of its own. If a case ends that process, it fails, and another process runs
the rest.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.host.errors import ConfigurationError
from aifn.host.project import project_files, read_settings
from aifn.testing.cases.junit import UNFINISHED
from aifn.testing.cases.model import Case
from aifn.testing.cases.options import RunOptions
from aifn.testing.cases.verdicts import Verdict
from aifn.testing.pytest_support.channel import Channel, Request
from aifn.testing.pytest_support.environment import variables_for
from aifn.testing.pytest_support.governing import governing_folders

_POLL_SECONDS = 0.02
_MOST_OUTPUT = 6000
_ALL_PASSED, _SOME_FAILED, _INTERRUPTED, _NONE_SELECTED = 0, 1, 2, 5


class Listener(Protocol):
    """Hears of cases as pytest runs them."""

    def on_start(self, running: Verdict) -> None: ...
    def on_verdict(self, verdict: Verdict) -> None: ...


def run(
    cases: list[Case], options: RunOptions, console: Console, listener: Listener
) -> Iterator[Failure]:
    """Run the files of these cases, and yield each failure that is no case's own."""
    # pytest imports each `conftest.py` as it starts, so each `env` needs a process of its own.
    groups: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for file in dict.fromkeys(case.file for case in cases):
        variables = variables_for(file.parent, options.flags.get("profile"))
        groups[governing_folders(file.parent, console.folder)[-1], repr(variables)].append(file)
    for (top, _), files in groups.items():
        with tempfile.TemporaryDirectory(prefix="aifn-") as folder:
            process = _Pytest(Path(folder), options, console, listener)
            yield from process.run(top, files)
        if process.has_failures and options.stops_early:
            return


class _Pytest:
    def __init__(
        self, folder: Path, options: RunOptions, console: Console, listener: Listener
    ) -> None:
        self._channel = Channel(folder)
        self._output = folder / "output.txt"
        self._options = options
        self._console = console
        self._listener = listener
        self._running: dict[str, Verdict] = {}
        self._done: list[str] = []
        self.has_failures = False

    def run(self, top: Path, files: Iterable[Path]) -> Iterator[Failure]:
        own = ["-p", "aifn", f"--aifn-channel={self._channel.folder}", f"--confcutdir={top}"]
        # -P keeps the current folder off `sys.path`, as the `pytest` command does.
        command = [sys.executable, "-P", "-m", "pytest", *own, *self._flags(), *map(str, files)]
        code = self._run_once(command)
        while self._running:
            self._fail_unfinished()
            code = _SOME_FAILED if self._options.stops_early else self._run_once(command)
        if code == _INTERRUPTED and self.has_failures and self._options.for_pytest:
            return  # By -x under xdist, or by leaving the debugger.
        is_told = code == _SOME_FAILED and self.has_failures
        if code not in (_ALL_PASSED, _NONE_SELECTED) and not is_told:
            kind = "check" if code == _SOME_FAILED else "configuration"
            message = f"pytest failed, with exit code {code}{_fault_in_settings(top)}"
            yield Failure(kind, message, trace=self._last_output())

    def _flags(self) -> list[str]:
        colour = [] if self._options.shows_pytest else ["--color=no"]
        early = ["-x"] if self._options.stops_early else []
        return [*self._options.for_pytest, *colour, *early]

    def _run_once(self, command: list[str]) -> int:
        self._channel.send_request(Request(self._options, self._done))
        with self._output.open("wb") as output:
            terminal = self._console.terminal
            screen = terminal.err if self._console.as_json else terminal.out
            target: Any = screen if self._options.shows_pytest else output
            process = subprocess.Popen(command, stdout=target, stderr=target)
        try:
            while process.returncode is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
                self._hear()
        finally:
            _stop(process)
        return process.returncode

    def _hear(self) -> None:
        for kind, node_id, verdict in self._channel.new_events():
            if kind == "start":
                self._running[node_id] = verdict
                self._listener.on_start(Verdict(verdict.file, verdict.line, verdict.name))
            else:
                self._finish(node_id, verdict)

    def _finish(self, node_id: str, verdict: Verdict) -> None:
        self._running.pop(node_id, None)
        self._done.append(node_id)
        self.has_failures |= verdict.status == "failed"
        self._listener.on_verdict(verdict)

    def _fail_unfinished(self) -> None:
        for node_id, verdict in [*self._running.items()]:
            verdict.fail(Failure("check", UNFINISHED, trace=self._last_output()))
            self._finish(node_id, verdict)

    def _last_output(self) -> str:
        text = self._output.read_text(encoding="utf-8", errors="replace")
        return self._console.secrets.conceal_traceback(text)[-_MOST_OUTPUT:].strip()


def _fault_in_settings(folder: Path) -> str:
    """pytest says only where it cannot read `pyproject.toml`. Say why, as the end of a sentence."""
    try:
        read_settings(files := project_files(folder), ())
    except ConfigurationError as error:
        return f"; {error}"
    if files and json.detect_encoding(files[0].read_bytes()) != "utf-8":
        return "; it needs pyproject.toml saved as UTF-8, without a byte-order mark"
    return ""


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """Give pytest, which has had the same Ctrl-C, a moment to tear its fixtures down."""
    try:
        process.wait(0.3)
    except subprocess.TimeoutExpired:
        pass
    finally:
        process.kill()
