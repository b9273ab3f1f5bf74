"""A session whose lines come from a pipe or a file, and whose results are JSON lines."""

import difflib
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from aifn.common.errors import ArgumentError
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.terminal import Terminal, claim_standard_input
from aifn.functions.results.result_type import any_to_json
from aifn.host.hosted import HostedFunction
from aifn.repl.commands import command_of, execute, is_call
from aifn.repl.parsing import entries, split_name
from aifn.repl.session import Session
from aifn.schema.text import Limits

_OVERRIDES = (":bind", ":provide", ":patch", ":profile", ":context")
"""Commands that may put a fake in place. If one fails, later calls could reach the real thing."""
_UNDECODABLE = re.compile("[\udc80-\udcff]")


class Script:
    """Keeps standard output for the calls' lines. What commands print goes to standard error."""

    def __init__(self, console: CommandConsole) -> None:
        self._console = console
        self._results = console.terminal
        console.terminal = Terminal(console.terminal.err, console.terminal.err)
        self._input = claim_standard_input()
        self._failed_overrides: set[str] = set()

    def run(self, session: Session) -> int:
        """Run every line, and return the exit code of the first that failed."""
        code = 0
        most = Limits(**session.workspace.settings.limits).max_bytes
        for entry in entries(_lines_of(self._input, most)):
            if not self._results.is_output_open:  # Calls that nobody hears of should not be made.
                return code or 1
            failure = self._try(session, entry)
            code = code or (failure.exit_code if failure else 0)
            if session.is_over:
                break
        return code or self._results.has_lost_output

    def _try(self, session: Session, entry: str) -> Failure | None:
        try:
            self._check(entry)
            execute(session, entry)
        except BaseException as error:
            failure = session.failure_of(error)
            self._failed_overrides.update(_overrides_meant_by(entry, session))
            if is_call(entry):
                self._results.print_json({"ok": False, "error": failure.to_json()}, indent=None)
            failure.report(self._console.terminal, as_json=False)
            return failure
        return None

    def _check(self, entry: str) -> None:
        if _UNDECODABLE.search(entry):
            raise Failure("arguments", "this line is not UTF-8; save the script as UTF-8")
        if self._failed_overrides and is_call(entry):
            failed = " and ".join(sorted(self._failed_overrides))
            raise Failure("configuration", f"not called, since an earlier {failed} failed")

    def complete_call(self, function: HostedFunction, session: Session) -> dict[str, Any]:
        return {}

    def show_result(
        self, result: Any, function: HostedFunction, seconds: float, number: int
    ) -> None:
        self.show_whole(any_to_json(result, function.limits))
        self._console.warn_of_mismatches(result, function)

    def show_whole(self, value: Any) -> None:
        value = self._console.secrets.without_credentials(value)
        self._results.print_json({"ok": True, "result": value}, indent=None)


def _overrides_meant_by(entry: str, session: Session) -> list[str]:
    """Return the overriding command that an entry is, or may be a misspelling of, as a list."""
    name, rest = split_name(entry)
    command = command_of(entry)
    if command:
        is_binder = command.name == ":use" and "marshaller" not in rest
        return [command.name] if command.name in _OVERRIDES or is_binder else []
    if not name.startswith(":") and session.workspace.known_as(name):
        return []
    return difflib.get_close_matches(f":{name.lstrip(':')}", _OVERRIDES, n=1, cutoff=0.75)


def _lines_of(script: io.BufferedReader, most: int) -> Iterator[str]:
    encoding = json.detect_encoding(script.peek(4)[:4])
    with io.TextIOWrapper(script, encoding, errors="surrogateescape") as text:
        try:
            for line in iter(lambda: text.readline(most + 1), ""):
                if len(line) > most:
                    raise ArgumentError(f"a line is longer than the limit of {most:,} (max_bytes)")
                yield line
        except UnicodeDecodeError:
            raise ArgumentError(f"the script is not valid {encoding}; save it as UTF-8") from None
