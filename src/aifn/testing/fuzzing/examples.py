"""Saved cases as a search's starting points, and a search's calls as a first suite."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from aifn.console.outcome import Outcome
from aifn.console.output import write_or_fail
from aifn.functions.declaration import shape_of
from aifn.functions.errors import AifnError
from aifn.functions.secrets import Secrets
from aifn.host.hosted import HostedFunction
from aifn.testing.cases.reader import read_case_file
from aifn.testing.cases.values import Values
from aifn.testing.cases.volatile import Volatile
from aifn.testing.discovery import discover
from aifn.testing.fuzzing.probes import Arguments
from aifn.testing.fuzzing.search import Report, size_of

_MOST_SEEDS = 5
_MOST_CASES = 25


def saved_arguments(root: Path, function: HostedFunction, secrets: Secrets) -> list[Arguments]:
    """List some arguments that the project's cases give to a tool of this name."""
    found = []
    for file in discover([root]).files:
        with contextlib.suppress(AifnError):
            for case in read_case_file(file).cases:
                values = Values(secrets, dict(case.variables))
                for step in case.steps:
                    is_known = step.variables <= case.variables.keys()
                    is_own = step.tool.replace(":", ".").endswith(f".{function.name}")
                    if is_own and is_known and step.expects not in ("refused", "raises"):
                        found.append(values.arguments(step.args, shape_of(function)))
    return found[:_MOST_SEEDS]


def covering(report: Report, again: Callable[[Arguments], Outcome]) -> Iterator[Outcome]:
    """Yield few calls that together reach each line and ending, and that do so every time."""
    left, wanted = dict(report.examples), set[object]().union(*report.examples)
    for _ in range(_MOST_CASES):
        way = max(left, key=lambda w: (len(w & wanted), -size_of(left[w])), default=frozenset())
        if wanted.isdisjoint(way):
            return
        outcome = left.pop(way)
        if _expected(again(outcome.arguments)) == _expected(outcome):
            wanted -= way
            yield outcome


def drop_unrepeatable(file: Path, folder: Path) -> list[str]:
    """Run a new file's cases in another process, and take out those that fail. Return their names.

    Some results are the same all through one process and differ in the next, as a set's order does.
    """
    command = [sys.executable, "-P", "-m", "aifn", "test", str(file), "--json"]
    run = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    rows = (json.loads(run.stdout or "{}").get("result") or {}).get("cases", ())
    failed = [row["name"] for row in rows if row["error"] and row["error"]["kind"] == "check"]
    written = read_case_file(file)
    lines = written.text.splitlines(keepends=True)
    ends = [*(case.line - 1 for case in written.cases[1:]), len(lines)]
    for case, end in reversed([*zip(written.cases, ends, strict=True)]):
        if case.name in failed:
            del lines[case.line - 1 : end]
    write_or_fail(file, written.encoded("".join(lines)))
    return failed


def _expected(outcome: Outcome) -> object:
    return (
        outcome.failure.message
        if outcome.failure
        else Volatile(outcome.arguments).replace(outcome.value)
    )
