"""Running a case. `aifn test` and pytest both get their verdicts here."""

import contextlib
import copy
import dataclasses
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from aifn.common.errors import ArgumentError
from aifn.common.scoped import Variables
from aifn.common.secrets import MASK
from aifn.common.wording import join
from aifn.console.answering import Answer
from aifn.console.console import CommandConsole
from aifn.console.failures import Breach, Failure, breach
from aifn.console.outcome import Outcome
from aifn.console.supervisor import Link
from aifn.functions.exchange import Exchange, HTTPError
from aifn.host.hosted import HostedFunction
from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.testing.cases import servers, updating
from aifn.testing.cases.coverage import Survey
from aifn.testing.cases.expectations import judge, judge_reports, over_budget, unknown_keys
from aifn.testing.cases.keys import EXPECTATIONS
from aifn.testing.cases.model import Case, RunOptions, Step, in_groups
from aifn.testing.cases.reader import learn_row
from aifn.testing.cases.scopes import (
    CaseScope,
    CaseScopes,
    ProcessEnvironment,
    RunningCase,
    StaleProcessError,
    enter_plugins,
)
from aifn.testing.matching.values import Fixtures, Values
from aifn.testing.verdicts import Verdict
from aifn.testing.yaml.edit import Edit
from aifn.testing.yaml.parse import MistakeError

if TYPE_CHECKING:
    from aifn.remote.mcp import McpTools

_EXPECTS_NOTHING = f"this case expects nothing; give it {join([*EXPECTATIONS])}, or run --update"
_MAY_BE_EXPECTED = ("check", "arguments", "tool", "result", "timeout")
"""The kinds of failure that `xfail` covers. The others mean that the tool was never tried."""
_LONGEST_SHOWN = 500


@dataclasses.dataclass
class Checkpoint:
    """How far a case has got: all that another process needs to finish it."""

    verdict: Verdict
    variables: dict[str, Any]
    steps_begun: int = 0
    """The teardown's steps count too."""
    has_teardown: bool = False
    """Whether a step of the teardown has yet to begin."""
    death: Failure | None = None
    """How the process that ran the last step died."""
    environment: Variables | None = None
    """For a case that has not begun: the variables with which its process has to start."""


class CaseRunner:
    """Runs cases one by one, each in a scope of its own."""

    def __init__(
        self,
        console: CommandConsole,
        cases: list[Case],
        selected: list[Case],
        options: RunOptions,
        environment: ProcessEnvironment,
        link: Link | None,
    ) -> None:
        """`cases` are all that were read. `link` leads to the supervisor, if there is one."""
        self.scopes = CaseScopes(console, cases, environment)
        self.console = console
        self.options = options
        self.link = link
        self.is_interrupted = False
        self.last_call = 0.0
        self.send_checkpoint: Callable[[Checkpoint], object] | None = link.send if link else None
        self.last_users: dict[McpTools, str] = {}
        """The place of the case that has last called each server."""
        self._environment = environment
        chosen = set(map(id, selected))
        partly_run = {case.file for case in cases if id(case) not in chosen}
        self.survey = Survey({case.file for case in cases} - partly_run)

    def run(
        self, case: Case, fixtures: Fixtures | None = None, resumed: Checkpoint | None = None
    ) -> Verdict | None:
        """Run a case, or the rest of one. Whatever goes wrong is in the verdict.

        There is no verdict if the supervisor has been asked to run the case in a new process.
        """
        if case.skip:
            return Verdict(case.file, case.line, case.name, "skipped", reason=case.skip)
        resources = self.console.resources
        try:
            verdict = self._run_once(case, fixtures, resumed)
            while verdict and not verdict.failure and resources.turn + 1 < verdict.turns:
                resources.turn += 1
                later = self._run_once(case, fixtures, resumed)
                verdict = later and verdict.joined_with(later)
            return verdict
        finally:
            resources.turn = 0

    def _run_once(
        self, case: Case, fixtures: Fixtures | None, resumed: Checkpoint | None
    ) -> Verdict | None:
        self.console.resources.transcript.clear()
        for server, place in self.last_users.items():
            server.inherit_from(place)
        self._environment.can_restart = self.link is not None and resumed is None
        is_timed = self.options.timeout or any(step.timeout for step in case.all_steps)
        start, run = time.perf_counter(), _CaseRun(self, case, fixtures, resumed)
        with self.console.stopper if is_timed else contextlib.nullcontext():
            run.run()
        stale = run.verdict.failure
        if self.link and self._environment.can_restart and isinstance(stale, StaleProcessError):
            late = self.finish()  # The new process will not know of it.
            if late:
                self.link.send(self.console.failure_of(late))
            fresh = Verdict(case.file, case.line, case.name)
            self.link.send(Checkpoint(fresh, run.variables, environment={**stale.variables}))
            return None
        run.conclude()
        run.verdict.seconds = time.perf_counter() - start
        return run.verdict

    def finish(self) -> Failure | None:
        """Stop the servers. Return the failure of the run if one misbehaved after its case."""
        with Exchange() as exchange:
            self.console.resources.close()
        faults = [*(f for each in self.last_users for f in each.earlier_faults), *exchange.breaches]
        return breach(faults) if faults else None


class _CaseRun:
    """One run of one case."""

    def __init__(
        self, runner: CaseRunner, case: Case, fixtures: Fixtures | None, resumed: Checkpoint | None
    ) -> None:
        self._runner, self._console, self._case = runner, runner.console, case
        self._resumed = resumed
        self.verdict = resumed.verdict if resumed else Verdict(case.file, case.line, case.name)
        self._values = Values(
            runner.console.secrets, dict(resumed.variables if resumed else case.variables), fixtures
        )
        self.variables = self._values.variables
        self._captured_early: dict[str, Any] = {}
        """From the calls of a `together` that have ended, for the teardown if another hangs."""
        self._steps_begun = resumed.steps_begun if resumed else 0
        self._expects_something = any(step.expects_something for step in case.all_steps)
        self._may_be_expected = self._expects_something and not self.verdict.failure
        """Whether mending the tool could make it pass, which is what `xfail` claims."""
        self._undo = contextlib.ExitStack()
        self._opened: CaseScope | None = None
        self._context: RunningCase | None = None
        self._line = self.verdict.failed_at or case.line
        self._call: tuple[dict[str, Any], Shape] | None = None
        self._error: BaseException | None = None
        self._edits: list[Edit] = []
        self._reasons: list[str] = []
        self._watches: dict[int, servers.Watch] = {}

    def run(self) -> None:
        """Each attempt has its own timeout, so that what follows a call that hung still runs."""
        case, death = self._case, self._resumed.death if self._resumed else None
        if death is None:
            self._attempt(self._run_steps, is_test=True)
        else:
            self._fail(death, is_test=self._steps_begun <= len(case.steps))
        teardown = case.all_steps[max(self._steps_begun, len(case.steps)) :]
        if death and teardown:
            self._attempt(self._set_up)
        self._steps_begun = len(case.all_steps) - len(teardown)
        for group in in_groups(teardown) if self._opened else ():
            # Without a variable that it needs, there is nothing to undo.
            possible = [step for step in group if step.variables <= self.variables.keys()]
            self._steps_begun += len(group) - len(possible)
            if possible:
                self._attempt(functools.partial(self._run_group, possible))
        self._attempt(self._close_scope)
        self._attempt(self._clean_up)

    def conclude(self) -> None:
        """Apply `xfail`, and hand over the edits and the recording of a case that has passed."""
        case, verdict, context = self._case, self.verdict, self._context
        if "tmp" in self.variables:
            shutil.rmtree(self.variables["tmp"], ignore_errors=True)
        if case.xfail and verdict.failure is None:
            verdict.fail(Failure("check", f"it passed, but is marked xfail: {case.xfail}"))
        elif case.xfail and self._may_be_expected:
            verdict.status, verdict.failure, verdict.reason = "xfailed", None, case.xfail
        elif self._edits and not verdict.failure:
            verdict.status = "updated"
            verdict.update = updating.update_of(case.text, self._edits, self._reasons)
        if context and context.records and context.recording is not None:
            if verdict.failure:
                verdict.details["recording"] = "not kept, since the case failed; see also --update"
            else:
                verdict.recording = case.key, context.recording
        if context and context.callbacks and not verdict.failure:
            self._attempt(context.passed)

    def _attempt(self, job: Callable[[], object], *, is_test: bool = False) -> None:
        try:
            with self._console.stopper.attempt():
                job()
        except BaseException as error:
            if isinstance(error, MistakeError):
                self._line, error = error.line, Failure("configuration", error.message)
            self._error = self._error or error
            failure = self._console.failure_of(error)
            self._fail(error if isinstance(error, StaleProcessError) else failure, is_test=is_test)

    def _fail(self, failure: Failure, *, is_test: bool) -> None:
        """Record a failure, which is one of the steps' if `is_test`, or else of the teardown."""
        verdict, earlier = self.verdict, self.verdict.failure
        is_covered = is_test and failure.kind in _MAY_BE_EXPECTED and type(failure) is not Breach
        if earlier and self._case.xfail and self._may_be_expected:
            verdict.failure = earlier = None  # That one was expected, and this one is the news.
        self._may_be_expected &= is_covered
        if earlier and failure.message not in earlier.message + earlier.trace:
            verdict.details.setdefault("afterwards", failure.text)
        elif not earlier:
            verdict.failed_at, verdict.details = self._line, self._details() or verdict.details
            verdict.details |= self._console.resources.transcript.summary(self._console.secrets)
            if "standard error ends with" in failure.trace + failure.message:
                verdict.details.pop("stderr", None)
        verdict.fail(failure)
        if failure.kind == "interrupted" and not self._runner.is_interrupted:
            self._runner.is_interrupted = True
            if self._runner.link and self._case.teardown:
                self._runner.link.cleaning_up()
            if self._case.teardown:
                self._console.note("running the case's teardown; press Ctrl-C again to skip it")

    def _run_steps(self) -> None:
        self._set_up()
        for group in in_groups(self._case.steps):
            self._run_group(group)
        for watch in self._watches.values():
            self._line, self._call = watch.step.node.line, None
            failure = watch.judge_again(self._watches.values())
            if failure:
                raise failure

    def _set_up(self) -> None:
        case, runner, secrets = self._case, self._runner, self._console.secrets
        if case.needs_folder and "tmp" not in self.variables:
            self._make_folder()
        if case.variables:
            self.verdict.name = case.numbered_name or case.name  # Until its tools are known.
            secrets.note(self._values.plain_variables())
        here = os.getcwd()  # noqa: PTH109 - A `Path` costs ten times as much.
        self._undo.callback(os.chdir, here)
        os.chdir(runner.scopes.enter_project_of(case.file).root)
        opened = runner.scopes.open(case, self._values, self._undo)
        self._enter_plugins(opened)
        self.verdict.tools.extend(runner.survey.uses(case, opened))
        if case.variables:
            self.verdict.name = learn_row(case, opened, self._values, secrets)
        if here != str(self._console.folder):
            os.chdir(here)  # A fixture has moved, and means the tool to write there.
        if "cwd" in case.members:
            folder = self._values.setting(case.members["cwd"])
            if not os.path.isdir(folder):  # noqa: PTH112
                raise MistakeError(case.members["cwd"].line, f"there is no folder {folder}")
            os.chdir(folder)
        self._opened = opened

    def _make_folder(self) -> None:
        link = self._runner.link
        folder = tempfile.mkdtemp(prefix="aifn-", dir=link.scratch if link else None)
        self.variables["tmp"] = os.path.realpath(folder)
        if self._case.files:
            shutil.copytree(self._case.files, folder, dirs_exist_ok=True)

    def _enter_plugins(self, opened: CaseScope) -> None:
        case, options = self._case, self._runner.options
        self._context = RunningCase(
            case,
            opened,
            {key: self._values.setting(node) for key, node in case.for_plugins.items()},
            self._console.secrets,
            options.records,
            (options.recordings or {}).get(case.key),
        )
        enter_plugins(self._undo, opened.scope.host.plugins, self._context)

    def _close_scope(self) -> None:
        """Close the scope, unless the last step has. A server may misbehave as it ends."""
        if self._opened is None:
            return
        scope = self._opened.scope
        with Exchange() as exchange:
            if scope.has_objects:
                self._console.run(scope.aclose(self._error))
            else:
                scope.close()
        if exchange.breaches:
            raise breach(exchange.breaches)

    def _clean_up(self) -> None:
        """Let the plugins go, and tell them whether the case has failed."""
        failure = self.verdict.failure
        error = failure and dataclasses.replace(failure)
        try:
            self._undo.__exit__(type(error) if error else None, error, None)
        except Exception:
            if failure and failure.kind in ("tool", "check"):
                self.verdict.failure = None  # A plugin knows why, such as a missing recording.
            raise

    def _run_group(self, steps: list[Step]) -> None:
        self._steps_begun += len(steps)
        try:
            self._attend_to_servers(steps)
            outcomes = self._outcomes_of(steps) if steps[1:] else [self._outcome_of(steps[0])]
            self._runner.last_call = time.monotonic()
            for step, outcome in zip(steps, outcomes, strict=True):
                self._line, self._call = step.node.line, (outcome.arguments, outcome.function.shape)
                self._check(step, outcome)
        finally:
            self.variables.update(self._captured_early)
            self._captured_early = {}

    def _attend_to_servers(self, steps: list[Step]) -> None:
        """Restart and watch them, as far as the steps ask for that."""
        assert self._opened is not None
        case = self._case
        self._line, self._call = steps[0].node.line, None
        restarted = [step for step in steps if step.restarts]
        if case.restarts and steps[0] is case.steps[0]:
            restarted = case.all_steps
        if restarted:
            servers.restart(restarted, self._opened)
        for step in (step for step in steps if step.reports):
            self._opened.current(step.tool)
            is_restarted = any(step is each for each in restarted)
            last_call = None if is_restarted else self._runner.last_call
            self._watches[id(step)] = servers.Watch(step, self._opened, last_call)

    def _judge_reports(self, step: Step) -> Failure | None:
        watch = self._watches.get(id(step))
        if watch is None:
            return None
        values = copy.copy(self._values)
        values.variables = dict(self.variables)  # A later step may overwrite one.
        return watch.until(lambda got: judge_reports(step, got, values, self._console.secrets))

    def _check(self, step: Step, outcome: Outcome) -> None:
        case, secrets = self._case, self._console.secrets
        failure = judge(step, outcome, self._values, secrets)
        if not failure and step is case.steps[-1] and not self._expects_something:
            failure = Failure("check", _EXPECTS_NOTHING)
        if failure and case.xfail:
            has_typo = any(unknown_keys(outcome).values())
            is_signed_out = isinstance(outcome.error, HTTPError) and outcome.error.status == 401
            self._may_be_expected &= not (has_typo or is_signed_out or outcome.failed_in_clean_up)
        missing = self._capture(step, outcome, self.variables)  # Even a failure needs its teardown.
        if failure and self._runner.options.updates and not (case.xfail or step.reply):
            edits = updating.edits_for(step, outcome, case.text, self._values, secrets)
            self._edits += edits
            if edits and step.expects:
                self._reasons.append(self._console.failure_of(failure).text)
            failure = None if edits else failure
        failure = failure or missing or over_budget(step, outcome) or self._judge_reports(step)
        if failure:
            raise failure

    def _prepare(self, step: Step) -> tuple[HostedFunction, dict[str, Any]]:
        assert self._opened is not None
        self._line, self._call = step.node.line, None
        function = self._opened.current(step.tool)
        servers.note_use(function, self.verdict, self._runner.last_users)
        arguments = self._values.arguments(step.args, function.shape)
        self._call = arguments, function.shape
        self._console.secrets.learn_typed(*self._call)
        return function, arguments

    def _answers(self, step: Step) -> list[Answer]:
        return [functools.partial(self._values.of, node) for node in step.answers]

    def _outcome_of(self, step: Step) -> Outcome:
        assert self._opened is not None
        function, arguments = self._prepare(step)
        if function.requires_approval and not step.approve:
            return self._unapproved(step, function, arguments)
        is_last = step is self._case.all_steps[-1] and not step.reports
        closing = self._opened.scope if is_last else None
        timeout = step.timeout or self._runner.options.timeout
        if timeout or self._case.teardown:
            self._send_checkpoint()
        answers = self._answers(step)
        return self._console.call_unattended(function, arguments, timeout, closing, answers)

    def _outcomes_of(self, steps: list[Step]) -> list[Outcome]:
        """Make calls at once. They are stopped together, when the longest timeout has passed."""
        assert self._opened is not None
        assert steps[0].group is not None
        outcomes, made = [], {}
        for step in steps:
            function, arguments = self._prepare(step)
            if function.requires_approval and not step.approve:
                outcomes.append(self._unapproved(step, function, arguments))
            else:
                outcomes.append(Outcome(function, arguments))
                made[outcomes[-1]] = step
        timeouts = {o: step.timeout or self._runner.options.timeout for o, step in made.items()}

        def on_end(outcome: Outcome) -> None:
            self._capture(made[outcome], outcome, self._captured_early)
            self._send_checkpoint()
            timeout = timeouts[outcome]
            if timeout and outcome.seconds > timeout:
                outcome.failure = Failure("timeout", f"timed out after {timeout:g} s")

        self._line, self._call = steps[0].group.line, None
        self._send_checkpoint()
        calls = [(outcome, self._answers(step)) for outcome, step in made.items()]
        longest = max(filter(None, timeouts.values()), default=None)
        self._opened.scope.overlaps_calls = True
        try:
            if calls:
                self._console.call_together(calls, longest, on_end)
        finally:
            self._opened.scope.overlaps_calls = False
        return outcomes

    def _unapproved(self, step: Step, function: HostedFunction, arguments: Any) -> Outcome:
        """Make no call, but let arguments be refused, if aifn is the one to refuse them."""
        hint = "it runs only where the case says `approve: true`"
        failure = Failure("approval", f"{step.tool} requires approval; {hint}")
        outcome = Outcome(function, arguments, failure=failure)
        self._console.secrets.note(arguments)
        try:
            if not outcome.function.is_mcp:
                function.preview_arguments(arguments)
        except ArgumentError as error:
            outcome.failure = self._console.failure_of(error)
        return outcome

    def _send_checkpoint(self) -> None:
        """Tell the supervisor what it needs if this process dies in the step that is beginning."""
        send = self._runner.send_checkpoint
        if send is None:
            return
        verdict = self.verdict
        if not verdict.failure:
            verdict = dataclasses.replace(verdict, failed_at=self._line, details=self._details())
        has_teardown = bool(self._case.teardown) and self._steps_begun < len(self._case.all_steps)
        variables = self.variables | self._captured_early
        send(Checkpoint(verdict, variables, self._steps_begun, has_teardown))

    def _capture(self, step: Step, outcome: Outcome, variables: dict[str, Any]) -> Failure | None:
        missing = None
        has_value = not outcome.failure or outcome.breaks_schema
        for name, capture in step.captures.items():
            found = capture.find(outcome.value) if has_value else None
            if found:
                variables[name] = found[0]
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
            variables = self._values.plain_variables()
            if variables:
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
