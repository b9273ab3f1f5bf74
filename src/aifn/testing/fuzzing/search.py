"""Searching one tool for findings: first by plan, and then at random."""

import contextlib
import re
import time
import traceback
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from aifn.common.errors import ToolError
from aifn.console.failures import Failure
from aifn.console.outcome import Outcome
from aifn.functions.exchange import INVALID_PARAMS, CrashError, ProtocolError
from aifn.host.hosted import HostedFunction
from aifn.schema import text as json_text
from aifn.schema.normalize import normalized
from aifn.schema.shape import Shape
from aifn.schema.validate import JsonValidator
from aifn.testing.fuzzing.edges import Arguments, Edges, Probes
from aifn.testing.fuzzing.source import ToolCode

Caller = Callable[[Arguments], tuple[Outcome, set[int]]]
"""Makes a call, and gives the lines that it ran too."""

_FINDINGS = ("tool", "result", "timeout")
_MOST_RANDOM_CALLS = 100
_MOST_CALLS_TO_SHRINK = 500
_MOST_HANGS = 5
"""Each takes the whole timeout."""
_MOST_PLANNED_SECONDS = 20


@dataclass
class Report:
    """What came of fuzzing one tool."""

    calls: int = 0
    reached: int = 0
    succeeded: int = 0
    declined: Counter[str] = field(default_factory=Counter)
    """How often it raised `ToolError`, by the message without its particulars."""
    messages: dict[str, str] = field(default_factory=dict)
    """For each key of `declined`, the first message in full."""
    findings: dict[object, Outcome] = field(default_factory=dict)
    obstacle: str = ""
    """Why calls did not reach the tool, or did not succeed."""
    unreached: set[int] = field(default_factory=set)
    """The lines of its code that no call ran."""
    examples: dict[frozenset[object], Outcome] = field(default_factory=dict)
    """The first sound call for each way that a call went: its lines, and how it ended."""


class _EnoughError(BaseException):
    """Ends the search from inside. Hypothesis would take an ordinary exception for a finding."""


class Search:
    """Makes up to `most` calls, and some more to shrink what the random ones find."""

    def __init__(self, function: HostedFunction, source: ToolCode, call: Caller, most: int) -> None:
        self._report = Report(unreached=source.lines())
        self._call, self._most = call, most
        self._schema = normalized(function.json_schema)
        self._fits = JsonValidator(function.json_schema).is_valid
        self._probes = Probes(Shape.of(self._schema), Edges(source.constants()))
        self._is_foreign = function.python_signature is None
        self._tried: set[str] = set()
        self._hangs = 0
        self._promising: deque[Arguments] = deque()
        """Arguments that got somewhere new, and so are worth varying."""

    def run(self, seeds: list[Arguments], seed: int) -> Report:
        """`seeds` are arguments that are known to make sense, and `seed` picks the random ones."""
        randoms = min(_MOST_RANDOM_CALLS, self._most // 2)
        deadline = time.monotonic() + _MOST_PLANNED_SECONDS
        with contextlib.suppress(_EnoughError):
            for arguments in self._planned(seeds):
                if self._report.calls >= self._most - randoms or time.monotonic() > deadline:
                    break
                if (text := json_text.dumps(arguments)) not in self._tried and self._fits(
                    arguments
                ):
                    self._tried.add(text)
                    self._attempt(arguments)
            if self._is_foreign:
                self._send_mistakes()
            if count := min(randoms or 1, self._most - self._report.calls):
                self._at_random(count, seed)
        return self._report

    def _planned(self, seeds: list[Arguments]) -> Iterator[Arguments]:
        """Take turns among the ways of varying, of which each promising call adds one."""
        probes = self._probes
        bases = [*seeds, *probes.bases()]
        yield from bases
        self._promising.clear()
        sources = deque([*map(probes.singles, bases), probes.pairs(bases[0])])
        while sources:
            if (arguments := next(source := sources.popleft(), None)) is not None:
                sources.append(source)
                yield arguments
            while self._promising:
                sources.append(probes.singles(self._promising.popleft()))

    def _attempt(self, arguments: Arguments) -> object:
        """Make a call. If it is a finding, return what is the same for all of that fault."""
        outcome, lines = self._counted(arguments)
        report, failure = self._report, outcome.failure
        if failure and failure.kind not in _FINDINGS:
            report.obstacle = failure.text
            return None
        report.reached += 1
        if failure and not _is_deliberate(failure.culprit):
            return self._found(outcome)
        ending = _without_particulars(failure.message) if failure else ""
        if failure:
            report.declined[ending], report.obstacle = report.declined[ending] + 1, failure.text
            report.messages.setdefault(ending, failure.message.removeprefix("ToolError: "))
        report.succeeded += failure is None
        if (way := frozenset([*lines, ending])) not in report.examples:
            if not way <= frozenset().union(*report.examples):
                self._promising.append(arguments)
            report.examples[way] = outcome
        return None

    def _counted(self, arguments: Arguments) -> tuple[Outcome, set[int]]:
        report = self._report
        if report.calls >= self._most + _MOST_CALLS_TO_SHRINK or self._hangs >= _MOST_HANGS:
            raise _EnoughError
        outcome, lines = self._call(arguments)
        report.calls, self._hangs = (
            report.calls + 1,
            self._hangs + (outcome.has_hung or _has_died(outcome)),
        )
        report.unreached -= lines
        if outcome.failure and outcome.failure.kind not in (*_FINDINGS, "arguments"):
            report.obstacle = outcome.failure.text
            raise _EnoughError  # No other arguments would fare better.
        return outcome, lines

    def _found(self, outcome: Outcome) -> object:
        known = self._report.findings.get(signature := _signature(outcome))
        if known is None or size_of(outcome) < size_of(known):
            self._report.findings[signature] = outcome
        return signature

    def _send_mistakes(self) -> None:
        """aifn refuses these for its own functions. A server or a framework may not."""
        sound = (each.arguments for each in self._report.examples.values() if not each.failure)
        for arguments, is_convertible in self._probes.mistakes(
            next(sound, self._probes.bases()[0])
        ):
            if self._report.calls < self._most and not self._fits(arguments):
                outcome, _ = self._counted(arguments)
                outcome.is_invalid, failure = True, outcome.failure
                if failure is None and not is_convertible:
                    message = "it accepted arguments that its own schema rules out"
                    problems = JsonValidator(self._schema).problems(arguments)
                    outcome.failure = Failure("check", message, problems)
                    self._found(outcome)
                elif failure and not outcome.is_refused and not _is_deliberate(failure.culprit):
                    self._found(outcome)

    def _at_random(self, count: int, seed: int) -> None:
        import hypothesis

        from aifn.testing.fuzzing.generating import arguments_for

        known, signals = {None, *self._report.findings}, dict[object, type[Exception]]()

        def attempt(given: Arguments) -> None:
            # Hypothesis tells failures apart by their type, and shrinks each by itself.
            if (signature := self._attempt(given)) not in known:
                raise signals.setdefault(signature, type("Finding", (Exception,), {}))

        settings = hypothesis.settings(
            max_examples=count,
            database=None,
            deadline=None,
            derandomize=False,
            verbosity=hypothesis.Verbosity.quiet,
            suppress_health_check=list(hypothesis.HealthCheck),
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", hypothesis.errors.HypothesisWarning)
            try:
                test = hypothesis.given(arguments_for(self._schema))(attempt)
                hypothesis.seed(seed)(settings(test))()
            except Exception as error:
                if not self._report.calls:
                    self._report.obstacle = f"no arguments could be generated: {error}"


def _has_died(outcome: Outcome) -> bool:
    return bool(outcome.failure and outcome.failure.kind == "tool" and not outcome.error)


def _is_deliberate(error: BaseException | None) -> bool:
    if isinstance(error, ProtocolError):
        return error.code == INVALID_PARAMS
    return isinstance(error, ToolError) and not isinstance(error, CrashError)


def _without_particulars(message: str) -> str:
    return re.sub(
        r"""(?s)'.*'|".*"|-?\d[\d.]*|(?<=: )[^:]*$(?<!\.)""",
        "…",
        message.removeprefix("ToolError: "),
    )[:100]


def _signature(outcome: Outcome) -> object:
    """Give what is the same for two outcomes of one fault."""
    failure = outcome.failure
    assert failure is not None
    culprit = failure.culprit
    frames = traceback.extract_tb(culprit.__traceback__) if culprit else []
    paths = [re.sub(r"\[.*", "", problem.path) for problem in failure.problems[:1]]
    said = re.sub(r"""'.*'|".*"|\d+""", "", failure.message) if outcome.function.is_mcp else ""
    return failure.kind, type(culprit), said, *paths, *((f.filename, f.lineno) for f in frames[-1:])


def size_of(outcome: Outcome) -> int:
    """Measure how much there is to read in a call's arguments."""
    return len(ascii(outcome.arguments))
