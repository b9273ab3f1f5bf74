"""Running cases. `aifn test` and pytest both get their verdicts here."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.functions.base import shape_of
from aifn.functions.wording import join
from aifn.testing.cases.expectations import judge
from aifn.testing.cases.hosts import Bench, Benches
from aifn.testing.cases.matching import Matcher
from aifn.testing.cases.model import EXPECTATIONS, Case, Step
from aifn.testing.cases.nodes import MistakeError
from aifn.testing.cases.values import Values
from aifn.testing.outcomes import Caller, Outcome

_EXPECTS_NOTHING = f"this case expects nothing; give it {join(EXPECTATIONS)}, or run --update"


@dataclass
class Verdict:
    """What came of a case."""

    case: Case
    failure: Failure | None = None
    line: int = 0
    seconds: float = 0.0
    differing: list[tuple[Step, Outcome]] = field(default_factory=list)
    """The steps whose expectations `--update` would rewrite, if nothing else is wrong."""
    reasons: list[Failure] = field(default_factory=list)
    """How those differed."""


class CaseRunner:
    """Gives each case new instances and services, and keeps the functions between them."""

    def __init__(
        self,
        console: Console,
        cases: list[Case],
        timeout: float | None = None,
        on_start: Callable[[Case, Bench], object] | None = None,
    ) -> None:
        """`cases` are all that the command has. Configured overrides must match one of them."""
        self.benches = Benches(console, cases)
        self.values = Values(console.secrets)
        self._console = console
        self._caller = Caller(console)
        self._timeout = timeout
        self._on_start = on_start

    def matcher(self, step: Step) -> Matcher:
        """Give the rules by which a step's result is compared."""
        is_subset = step.expects == "contains"
        return Matcher(step.ignore, step.tolerance, is_subset, self._console.secrets.conceal)

    def run(self, case: Case, can_update: Callable[[Step, Outcome], bool] | None = None) -> Verdict:
        """Run a case. It goes on past each difference that `can_update` agrees to."""
        verdict, start = Verdict(case, line=case.line), time.perf_counter()
        try:
            self._console.stage.run(lambda: self._run(verdict, can_update))
        except BaseException as error:
            if isinstance(error, MistakeError):
                verdict.line, error = error.line, Failure("configuration", error.message)
            verdict.failure, verdict.differing = self._console.failure_of(error), []
        verdict.seconds = time.perf_counter() - start
        return verdict

    def _run(self, verdict: Verdict, can_update: Callable[[Step, Outcome], bool] | None) -> None:
        case = verdict.case
        with self.benches.for_case(case, self.values) as bench:
            if self._on_start:
                self._on_start(case, bench)
            for step in case.steps:
                verdict.line = step.node.line
                outcome = self._call(step, bench, is_last=step is case.steps[-1])
                failure = judge(step, outcome, self.values, self.matcher(step))
                if step is case.steps[-1] and not any(each.expects for each in case.steps):
                    failure = failure or Failure("check", _EXPECTS_NOTHING)
                if failure and can_update and can_update(step, outcome):
                    verdict.differing.append((step, outcome))
                    verdict.reasons += [failure] * bool(step.expects)
                elif failure:
                    raise failure

    def _call(self, step: Step, bench: Bench, *, is_last: bool) -> Outcome:
        function = bench.function(step.tool)
        arguments = self.values.arguments(step.args, shape_of(function))
        if function.requires_approval and not step.approve:
            refusal = self._caller.refusal_of(function, arguments)
            hint = "it runs only where the case says `approve: true`"
            return refusal or Outcome(
                function,
                arguments,
                failure=Failure("approval", f"{step.tool} requires approval; {hint}"),
            )
        timeout = step.timeout or self._timeout
        return self._caller.call(function, arguments, timeout, bench.host if is_last else None)
