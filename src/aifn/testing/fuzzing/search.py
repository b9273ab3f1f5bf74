"""Searching one tool for findings, and for the smallest arguments that show each."""

import contextlib
import re
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import hypothesis
from hypothesis.errors import HypothesisWarning

from aifn.functions.errors import ToolError
from aifn.functions.exchange import INVALID_PARAMS, CrashError, ProtocolError
from aifn.functions.json import text as json_text
from aifn.functions.json.walk import JsonSchema
from aifn.testing.fuzzing.generating import arguments_for
from aifn.testing.outcomes import Outcome

_FINDINGS = ("tool", "result", "timeout")
_MOST_CALLS_TO_SHRINK = 500
_MOST_HANGS = 5
"""Each takes the whole timeout."""


@dataclass
class Report:
    """What came of fuzzing one tool."""

    calls: int = 0
    reached: int = 0
    declined: int = 0
    """How many of those raised `ToolError`."""
    succeeded: int = 0
    findings: dict[object, Outcome] = field(default_factory=dict)
    obstacle: str = ""
    """Why calls did not reach the tool, or did not succeed."""


class _EnoughError(BaseException):
    """Ends the search from inside. Hypothesis would take an ordinary exception for a finding."""


def search(
    schema: JsonSchema, call: Callable[[dict[str, Any]], Outcome], examples: int, seed: int
) -> Report:
    """Make up to `examples` calls, and some more to shrink what they find."""
    searcher = _Searcher(call, examples + _MOST_CALLS_TO_SHRINK)
    settings = hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    with warnings.catch_warnings(), contextlib.suppress(_EnoughError):
        warnings.simplefilter("ignore", HypothesisWarning)
        try:
            test = hypothesis.given(arguments_for(schema))(lambda given: searcher.attempt(given))
            hypothesis.seed(seed)(settings(test))()
        except Exception as error:
            if not searcher.report.findings and not searcher.report.calls:
                searcher.report.obstacle = f"no arguments could be generated: {error}"
            elif not searcher.report.findings:
                raise
    return searcher.report


class _Searcher:
    def __init__(self, call: Callable[[dict[str, Any]], Outcome], most_calls: int) -> None:
        self.report = Report()
        self._call = call
        self._most_calls = most_calls
        self._hangs = 0
        self._signals: dict[object, type[Exception]] = {}

    def attempt(self, arguments: dict[str, Any]) -> None:
        report = self.report
        if report.calls >= self._most_calls or self._hangs >= _MOST_HANGS:
            raise _EnoughError
        outcome = self._call(arguments)
        report.calls += 1
        failure = outcome.failure
        if failure and failure.kind not in _FINDINGS:
            report.obstacle = failure.text
            if not outcome.is_refused:  # No other arguments would fare better.
                raise _EnoughError
            return
        report.reached += 1
        if failure is None:
            report.succeeded += 1
        elif _is_deliberate(failure.culprit):
            report.declined, report.obstacle = report.declined + 1, failure.text
        else:
            self._hangs += outcome.has_hung
            self._found(_signature(outcome), outcome)

    def _found(self, signature: object, outcome: Outcome) -> None:
        known = self.report.findings.get(signature)
        if known is None or _size(outcome) <= _size(known):
            self.report.findings[signature] = outcome
        # Hypothesis tells failures apart by their type, and shrinks each by itself.
        raise self._signals.setdefault(signature, type("Finding", (Exception,), {}))


def _is_deliberate(error: BaseException | None) -> bool:
    if isinstance(error, ProtocolError):
        return error.code == INVALID_PARAMS
    return isinstance(error, ToolError) and not isinstance(error, CrashError)


def _signature(outcome: Outcome) -> object:
    """Give what is the same for two outcomes of one fault."""
    failure = outcome.failure
    assert failure is not None
    culprit = failure.culprit
    frames = traceback.extract_tb(culprit.__traceback__) if culprit else []
    paths = [re.sub(r"\[.*", "", problem.path) for problem in failure.problems[:1]]
    return failure.kind, type(culprit), *paths, *((f.filename, f.lineno) for f in frames[-1:])


def _size(outcome: Outcome) -> int:
    return len(json_text.dumps(outcome.arguments))
