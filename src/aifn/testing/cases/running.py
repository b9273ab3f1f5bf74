"""The engine that runs a case. `aifn test` and pytest both get their verdicts here."""

import time
from dataclasses import dataclass, field
from typing import Any

from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.functions.declaration import shape_of
from aifn.functions.wording import join
from aifn.testing.cases import updating
from aifn.testing.cases.coverage import Survey
from aifn.testing.cases.expectations import judge
from aifn.testing.cases.hosts import CaseHost, CaseHosts
from aifn.testing.cases.matching import Matcher
from aifn.testing.cases.model import EXPECTATIONS, Case, Step
from aifn.testing.cases.values import Values
from aifn.testing.cases.verdicts import Verdict
from aifn.testing.cases.yaml.edit import Edit
from aifn.testing.cases.yaml.parse import MistakeError
from aifn.testing.outcomes import Caller, Outcome

_EXPECTS_NOTHING = f"this case expects nothing; give it {join(EXPECTATIONS)}, or run --update"


@dataclass(frozen=True)
class RunOptions:
    """What the command line says about a run."""

    flags: dict[str, Any] = field(default_factory=dict)
    """The shared settings, which are laid over each case's own."""
    timeout: float | None = None
    updates: bool = False
    word: str | None = None
    """Only the cases that have this text in their name or tool are run."""

    def selects(self, case: Case) -> bool:
        """Return whether a case is to be run."""
        text = " ".join([case.name, *(step.tool for step in case.steps)])
        return (self.word or "").casefold() in text.casefold()


class CaseRunner:
    """Runs cases one by one, each with new instances and services."""

    def __init__(
        self, console: Console, cases: list[Case], selected: list[Case], options: RunOptions
    ) -> None:
        """`cases` are all that were read: a configured override must match a tool of one."""
        self.hosts = CaseHosts(console, cases)
        self._console = console
        self._options = options
        self._values = Values(console.secrets)
        self._caller = Caller(console)
        chosen = set(map(id, selected))
        partly_run = {case.file for case in cases if id(case) not in chosen}
        self._survey = Survey({case.file for case in cases} - partly_run)

    def run(self, case: Case) -> Verdict:
        """Run a case. Whatever goes wrong is in the verdict."""
        verdict, start = Verdict(case.file, case.line, case.name), time.perf_counter()
        try:
            self._console.tool_thread.run(lambda: self._run(case, verdict))
        except BaseException as error:
            if isinstance(error, MistakeError):
                verdict.failed_at, error = error.line, Failure("configuration", error.message)
            verdict.fail(self._console.failure_of(error))
        verdict.seconds = time.perf_counter() - start
        return verdict

    def _run(self, case: Case, verdict: Verdict) -> None:
        edits: list[Edit] = []
        reasons: list[str] = []
        with self.hosts.for_case(case, self._values) as case_host:
            with case_host.in_root():
                uses = self._survey.uses(case, case_host)
                verdict.tools += (u._replace(fault=self._masked(u.fault)) for u in uses)
            for step in case.steps:
                verdict.failed_at = step.node.line
                outcome = self._call(step, case_host, is_last=step is case.steps[-1])
                failure = self._judge(case, step, outcome)
                if failure and not (self._options.updates and updating.can_update(step, outcome)):
                    raise failure
                if failure:
                    rules = self._matcher(step), self._values, self._console.secrets
                    edits += updating.edits_for(step, outcome, case.text, *rules)
                    reasons += [self._console.failure_of(failure).text] * bool(step.expects)
        if edits:
            verdict.status = "updated"
            verdict.update = updating.update_of(case.text, edits, reasons)

    def _masked(self, text: str) -> str:
        return text and self._console.conceal(text)

    def _matcher(self, step: Step) -> Matcher:
        is_subset = step.expects == "contains"
        return Matcher(step.ignore, step.tolerance, is_subset, self._console.secrets)

    def _judge(self, case: Case, step: Step, outcome: Outcome) -> Failure | None:
        failure = judge(step, outcome, self._values, self._matcher(step))
        if not failure and step is case.steps[-1] and not any(s.expects for s in case.steps):
            return Failure("check", _EXPECTS_NOTHING)
        return failure

    def _call(self, step: Step, case_host: CaseHost, *, is_last: bool) -> Outcome:
        function = case_host.function(step.tool)
        arguments = self._values.arguments(step.args, shape_of(function))
        if function.requires_approval and not step.approve:
            hint = "it runs only where the case says `approve: true`"
            failure = Failure("approval", f"{step.tool} requires approval; {hint}")
            refusal = self._caller.refusal_of(function, arguments)
            return refusal or Outcome(function, arguments, failure=failure)
        timeout = step.timeout or self._options.timeout
        return self._caller.call(function, arguments, timeout, case_host.host if is_last else None)
