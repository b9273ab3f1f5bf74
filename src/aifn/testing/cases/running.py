"""The engine that runs a case. `aifn test` and pytest both get their verdicts here."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from typing import Any

from aifn.console.answering import Answer
from aifn.console.console import Console
from aifn.console.failures import Failure, breach
from aifn.functions.declaration import shape_of
from aifn.functions.exchange import Exchange
from aifn.functions.json import text as json_text
from aifn.functions.json.shape import Shape
from aifn.functions.secrets import MASK
from aifn.functions.wording import join
from aifn.testing.cases import updating
from aifn.testing.cases.coverage import Survey
from aifn.testing.cases.expectations import judge, over_budget, unknown_keys
from aifn.testing.cases.hosts import CaseHost, CaseHosts
from aifn.testing.cases.keys import EXPECTATIONS
from aifn.testing.cases.labels import learn_row
from aifn.testing.cases.model import Case, Step
from aifn.testing.cases.options import RunOptions
from aifn.testing.cases.surroundings import CaseContext, enter_plugins, own_folder
from aifn.testing.cases.values import Fixtures, Values
from aifn.testing.cases.verdicts import Verdict
from aifn.testing.cases.yaml.edit import Edit
from aifn.testing.cases.yaml.parse import MistakeError
from aifn.testing.outcomes import Caller, Outcome

_EXPECTS_NOTHING = f"this case expects nothing; give it {join([*EXPECTATIONS])}, or run --update"
_MAY_BE_EXPECTED = ("check", "arguments", "tool", "result", "timeout")
"""The kinds of failure that `xfail` covers. The others mean that the tool was never tried."""
_LONGEST_SHOWN = 500


class CaseRunner:
    """Runs cases one by one, each with new instances and services."""

    def __init__(
        self, console: Console, cases: list[Case], selected: list[Case], options: RunOptions
    ) -> None:
        """`cases` are all that were read: a configured override must match a tool of one."""
        self.hosts = CaseHosts(console, cases)
        self.console = console
        self.options = options
        self.caller = Caller(console)
        chosen = set(map(id, selected))
        partly_run = {case.file for case in cases if id(case) not in chosen}
        self.survey = Survey({case.file for case in cases} - partly_run)

    def run(
        self, case: Case, fixtures: Fixtures | None = None, recording: str | None = None
    ) -> Verdict:
        """Run a case. Whatever goes wrong is in the verdict."""
        if case.skip:
            return Verdict(case.file, case.line, case.name, "skipped", reason=case.skip)
        start = time.perf_counter()
        verdict = (run := _Run(self, case, fixtures, recording)).to_the_end()
        verdict.seconds = time.perf_counter() - start
        if case.xfail and verdict.failure is None:
            verdict.fail(Failure("check", f"it passed, but is marked xfail: {case.xfail}"))
        elif (
            case.xfail
            and verdict.failure
            and verdict.failure.kind in _MAY_BE_EXPECTED
            and run.is_sound
        ):
            verdict.status, verdict.failure, verdict.reason = "xfailed", None, case.xfail
        if verdict.failure or run.context is None:
            return verdict
        if run.context.records and run.context.recording is not None:
            return self.run(case, fixtures, run.context.recording)
        run.context._passed()
        return verdict

    def finish(self) -> Failure | None:
        """Stop the servers. Return the failure of the run if one misbehaved after the last case."""
        with Exchange() as exchange:
            self.console.resources.close()
        return breach(exchange.breaches) if exchange.breaches else None


class _Run:
    """One run of one case."""

    def __init__(
        self, runner: CaseRunner, case: Case, fixtures: Fixtures | None, recording: str | None
    ) -> None:
        self._recording = recording
        self.context: CaseContext | None = None
        self._runner, self._console, self._case = runner, runner.console, case
        self._values = Values(runner.console.secrets, dict(case.variables), fixtures)
        self._verdict = Verdict(case.file, case.line, case.name)
        self._undo = contextlib.ExitStack()
        self.is_sound = any(
            step.expects or step.reply or step.max_tokens for step in case.all_steps
        )
        """It expects something and has no misspelt key, so that mending the tool could pass it."""
        self._is_undone = False
        self._host: CaseHost | None = None
        self._line = case.line
        self._call: tuple[dict[str, Any], Shape] | None = None
        self._edits: list[Edit] = []
        self._reasons: list[str] = []

    def to_the_end(self) -> Verdict:
        """Each attempt has its own timeout, so that what follows a call that hung still runs."""
        self._attempt(self._steps)
        for step in self._case.teardown:
            # Without a host, or a variable that it needs, there is nothing to undo.
            if self._host and step.variables <= self._values.variables.keys():
                self._attempt(functools.partial(self._step, step))
        if not self._is_undone:
            self._attempt(self._clean_up)
        if self._edits and not self._verdict.failure:
            self._verdict.status = "updated"
            self._verdict.update = updating.update_of(self._case.text, self._edits, self._reasons)
        return self._verdict

    def _attempt(self, job: Callable[[], object]) -> None:
        try:
            self._console.tool_thread.run(job)
        except BaseException as error:
            if isinstance(error, MistakeError):
                self._line, error = error.line, Failure("configuration", error.message)
            if not self._verdict.failure:
                self._verdict.failed_at, self._verdict.details = self._line, self._details()
            self._verdict.fail(self._console.failure_of(error))

    def _steps(self) -> None:
        try:
            self._set_up()
            for step in self._case.steps:
                self._step(step)
        finally:
            if not self._case.teardown or self._console.is_stopping:
                self._clean_up()

    def _set_up(self) -> None:
        case, runner, secrets = self._case, self._runner, self._console.secrets
        if case.needs_folder:
            self._values.variables["tmp"] = self._undo.enter_context(own_folder(case.files))
        if case.variables:
            secrets.note(self._values.plain_variables())
        host = self._undo.enter_context(runner.hosts.for_case(case, self._values))
        with host.in_root():
            for use in runner.survey.uses(case, host):
                self._verdict.tools.append(
                    use._replace(fault=use.fault and secrets.conceal(use.fault))
                )
            functions = {step.tool: host.function(step.tool) for step in case.all_steps}
        if case.variables:
            self._verdict.name = learn_row(case, functions, self._values, secrets)
        keys = {key: self._values.setting(node) for key, node in case.for_plugins.items()}
        records = runner.options.records and self._recording is None
        self.context = context = CaseContext(
            case, functions, keys, secrets, records, self._recording
        )
        enter_plugins(self._undo, host.host.plugins, context)
        self._undo.callback(runner.hosts.close, host)  # Before the plugins let go.
        self._host = host

    def _clean_up(self) -> None:
        self._is_undone = True
        self._undo.pop_all().__exit__(*sys.exc_info())

    def _step(self, step: Step) -> None:
        case, secrets = self._case, self._console.secrets
        self._line, self._call = step.node.line, None
        outcome = self._outcome(step)
        failure = judge(step, outcome, self._values, secrets)
        if not failure and step is case.steps[-1] and not self.is_sound:
            failure = Failure("check", _EXPECTS_NOTHING)
        if failure and case.xfail and any(unknown_keys(outcome).values()):
            self.is_sound = False
        missing = self._capture(step, outcome)  # Even after a failure, for the teardown's sake.
        if failure and self._runner.options.updates and not (case.xfail or step.reply):
            edits = updating.edits_for(step, outcome, case.text, self._values, secrets)
            self._edits += edits
            if edits and step.expects:
                self._reasons.append(self._console.failure_of(failure).text)
            failure = None if edits else failure
        if failure := failure or missing or over_budget(step, outcome):
            raise failure

    def _outcome(self, step: Step) -> Outcome:
        assert self._host is not None
        function, caller = self._host.function(step.tool), self._runner.caller
        arguments = self._values.arguments(step.args, shape_of(function))
        self._call = arguments, shape_of(function)
        self._console.secrets.learn_typed(*self._call)
        if function.requires_approval and not step.approve:
            hint = "it runs only where the case says `approve: true`"
            failure = Failure("approval", f"{step.tool} requires approval; {hint}")
            refusal = caller.refusal_of(function, arguments)
            return refusal or Outcome(function, arguments, failure=failure)
        closing = self._host.host if step is self._case.all_steps[-1] else None
        timeout = step.timeout or self._runner.options.timeout
        answers: list[Answer] = [functools.partial(self._values.of, node) for node in step.answers]
        return caller.call(function, arguments, timeout, closing, answers)

    def _capture(self, step: Step, outcome: Outcome) -> Failure | None:
        missing = None
        for name, capture in step.captures.items():
            if (not outcome.failure or outcome.breaks_schema) and (
                found := capture.find(outcome.value)
            ):
                self._values.variables[name] = found[0]
                self._console.secrets.learn(found[0], name)
            elif not missing:
                where = f"{capture.written} finds nothing in {self._shown(outcome.value)}"
                missing = Failure("check", f"cannot capture {name}: {where}")
        return missing

    def _details(self) -> dict[str, str]:
        """Describe what a failing step was given."""
        details = {}
        if self._call and self._call[0]:
            details["arguments"] = self._shown(_without_secrets(*self._call))
        with contextlib.suppress(MistakeError):
            if variables := self._values.plain_variables():
                details["variables"] = self._shown(variables)
        return details

    def _shown(self, value: Any) -> str:
        text = json_text.dumps_as_written(self._console.secrets.masked(value))
        return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"


def _without_secrets(value: Any, shape: Shape) -> Any:
    """Mask what is secret by its type, or may be a secret in the wrong place."""
    if not shape.holds_secret:
        return value if shape.alternatives else MASK
    if shape.is_secret or not (isinstance(value, dict | list) and shape.admits_kind_of(value)):
        return MASK
    if isinstance(value, dict):
        return {key: _without_secrets(item, shape.child(key)) for key, item in value.items()}
    return [_without_secrets(item, shape.child(index)) for index, item in enumerate(value)]
