"""Saved cases as a search's starting points, and a search's calls as a first suite."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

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
from aifn.testing.outcomes import Outcome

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


def _expected(outcome: Outcome) -> object:
    return (
        outcome.failure.message
        if outcome.failure
        else Volatile(outcome.arguments).replace(outcome.value)
    )
