"""One run of `aifn fuzz`: choosing the tools, calling them, and telling what was found."""

import contextlib
import functools
import json
import re
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from aifn.common.errors import AifnError, Problem
from aifn.common.secrets import Secrets
from aifn.common.wording import counted, join
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.outcome import Outcome
from aifn.console.output import write_or_fail
from aifn.console.progress import Progress
from aifn.console.supervisor import Link, Supervisor
from aifn.console.terminal import Printed, Terminal, as_text
from aifn.functions.declaration import shape_of
from aifn.host.hosted import HostedFunction
from aifn.testing.cases.reader import CaseFile
from aifn.testing.cases.redact import Volatile
from aifn.testing.cases.saving import Saver
from aifn.testing.fuzzing.edges import Arguments
from aifn.testing.fuzzing.search import Report, Search, size_of
from aifn.testing.fuzzing.source import ToolCode
from aifn.testing.matching.values import Values
from aifn.testing.projects import discover, shown, warn_of_unused_guards
from aifn.testing.verdicts import explanation

_MOST_SEEDS = 5
_MOST_CASES = 25

_PLAIN_KEY = re.compile(r"\w[\w-]*", re.ASCII)

_MOST_SHOWN = 5
_LONGEST_MESSAGE = 160


def saved_arguments(root: Path, function: HostedFunction, secrets: Secrets) -> list[Arguments]:
    """List some arguments that the project's cases give to a tool of this name."""
    found = []
    for file in discover([root]).files:
        with contextlib.suppress(AifnError):
            for case in CaseFile.read(file).cases:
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
    written = CaseFile.read(file)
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


def command_for(
    target: str, arguments: dict[str, Any], flags: Mapping[str, Any], secrets: Secrets
) -> str:
    """Write the `aifn invoke` that repeats a call. A secret flag's value becomes a variable."""
    items = (
        f"{key if _PLAIN_KEY.fullmatch(key) else f'[{json.dumps(key)}]'}:={_compact(value)}"
        for key, value in arguments.items()
    )
    return " ".join([shlex.join(["aifn", "invoke", target, *items]), *_flags(flags, secrets)])


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")).replace("\x7f", "\\u007f")


def _flags(flags: Mapping[str, Any], secrets: Secrets) -> Iterator[str]:
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        if not isinstance(value, dict):
            values = value if isinstance(value, list) else [value]
            yield from (f"{flag} {shlex.quote(str(each))}" for each in values)
            continue
        for key, text in value.items():
            if not isinstance(text, str):
                key, text = f"{key}:", _compact(text)
            is_secret = name != "provide" and secrets.is_secret(text, key)
            variable = re.sub(r"\W", "_", key.upper())
            yield f"{flag} {shlex.quote(key)}=" + (
                f'"${variable}"' if is_secret else shlex.quote(text)
            )


@dataclass(frozen=True)
class Bounds:
    """How far a search goes."""

    examples: int
    timeout: float
    seed: int


@dataclass
class Record:
    """What a run has learnt so far. The parent keeps it, and gives it to each new child."""

    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    fatal: dict[str, Failure] = field(default_factory=dict)
    """By its command, how each call ended that took its process with it."""


class Campaign:
    """Gives each call new instances and services, so that its command repeats it."""

    def __init__(
        self, console: CommandConsole, link: Link, target: str, bounds: Bounds, record: Record
    ) -> None:
        self._console = console
        self._link = link
        self._target = target
        self._bounds = bounds
        self._record = record
        self._undescribed: list[Problem] = []
        self._printed = Printed()
        self._files: dict[str, str | None] = {}
        self._host = console.host
        found = self._host.targets.find(target)
        self._is_single = found.is_single
        self._built = {each.tool.target: each for each in self._host.own_scope.build(found.tools)}
        console.secrets.catch_up()

    def choose(self, yes: bool) -> list[str]:
        """Give the tools that may be called: the read-only ones, or one that the user agrees to."""
        outcomes = {target: built.outcome for target, built in self._built.items()}
        functions = [each for each in outcomes.values() if not isinstance(each, AifnError)]
        self._undescribed = [
            Problem(target, str(each)) for target, each in outcomes.items() if each not in functions
        ]
        if not functions:
            next(iter(self._built.values())).unwrap()
        safe = [f.target for f in functions if f.read_only and not f.requires_approval]
        if self._is_single and not safe:
            self._confirm(functions[0], yes)
            return [functions[0].target]
        hint = "mark them @aifn.tool(read_only=True), or name one and confirm"
        if not safe:
            raise Failure("approval", f"no tool of {self._target} is marked read-only; {hint}")
        if skipped := [each.target for each in functions if each.target not in safe]:
            self._console.terminal.note(
                f"skipped the tools that may change something: {join(skipped, 'and')}"
            )
        return safe

    def _confirm(self, function: HostedFunction, yes: bool) -> None:
        why = "requires approval" if function.requires_approval else "is not marked read-only"
        warning = f"{function.target} {why}, and fuzzing calls it many times with made-up arguments"
        terminal = self._console.terminal
        if not yes and not terminal.is_interactive:
            raise Failure("approval", f"{warning}; pass --yes to agree")
        if not yes and not terminal.confirm(as_text(f"{warning}. Go on?")):
            raise Failure("approval", f"{function.target} was not called")

    def run(self, targets: list[str], saver: Saver | None, *, generates: bool = False) -> int:
        """Fuzz the tools, and give the exit code. Save the findings or, to generate, the rest."""
        rows, problems = self._record.rows, self._record.problems
        for target in (target for target in targets if target not in rows):
            report = self._fuzz(target)
            rows[target] = row = self._row(target, report)
            problems += [Problem(target, each["error"]["message"]) for each in row["findings"]]
            if reason := _why_untested(target, report):
                problems.append(Problem(target, reason))
            self._show(target, report)
            if saver and generates:
                self._generate(target, report, saver)
            elif saver and report.findings:
                self._save(report, saver)
            self._link.send(self._record)
        failures = []
        if problems and self._console.as_json:  # A person has been shown each already.
            failures.append(Failure("check", "fuzzing found faults", problems))
        if self._undescribed:
            failures.append(Failure("check", "some tools cannot be described", self._undescribed))
        return self._console.conclude([*rows.values()], failures) or bool(problems)

    def _fuzz(self, target: str) -> Report:
        console, function = self._console, self._built[target].unwrap()
        progress, source = Progress(console.terminal, self._bounds.examples), ToolCode(function)
        self._files[target] = source.file
        with self._printed.capturing():

            def call(arguments: dict[str, Any]) -> tuple[Outcome, set[int]]:
                progress.advance(target)
                return self._call(target, arguments, source)

            seeds = saved_arguments(self._host.settings.root, function, console.secrets)
            report = Search(function, source, call, self._bounds.examples).run(
                seeds, self._bounds.seed
            )
        progress.erase()
        return report

    def _call(
        self, target: str, arguments: dict[str, Any], source: ToolCode
    ) -> tuple[Outcome, set[int]]:
        console, built = self._console, self._built[target]
        command = command_for(target, arguments, {}, console.secrets)
        if command in self._record.fatal:
            return Outcome(built.unwrap(), arguments, failure=self._record.fatal[command]), set()
        self._link.send(command)
        self._printed.take()
        scope = self._host.scope()
        try:
            with console.stopper.attempt():
                function = scope.build_one(built.tool).unwrap()
                with source.tracing() as lines:
                    outcome = console.call_unattended(
                        function, arguments, self._bounds.timeout, scope
                    )
        except AifnError as error:
            if self._link.is_interrupted:
                raise KeyboardInterrupt from None
            return Outcome(built.unwrap(), arguments, failure=console.failure_of(error)), set()
        return outcome, lines

    def _generate(self, target: str, report: Report, saver: Saver) -> None:
        source = ToolCode(self._built[target].unwrap())
        for outcome in covering(report, lambda given: self._call(target, given, source)[0]):
            saver.save([outcome], self._host.settings, None, None)

    def _command(self, outcome: Outcome) -> str:
        flags = {
            **self._console.flags,
            **({"timeout": f"{self._bounds.timeout:g}"} if outcome.has_hung else {}),
        }
        line = command_for(outcome.function.target, outcome.arguments, flags, self._console.secrets)
        return f"{line} --raw" if outcome.is_invalid and outcome.function.is_mcp else line

    def _row(self, target: str, report: Report) -> dict[str, Any]:
        findings = [
            {"arguments": o.arguments, "error": o.failure.to_json(), "command": self._command(o)}
            for o in report.findings.values()
            if o.failure
        ]
        return {
            "tool": target,
            "calls": report.calls,
            "reached": report.reached,
            "declined": report.declined.total(),
            "tool_errors": {report.messages[kind]: n for kind, n in report.declined.most_common()},
            "unreached_lines": sorted(report.unreached),
            "succeeded": report.succeeded,
            "findings": findings,
        }

    def _show(self, target: str, report: Report) -> None:
        count = len(report.findings)
        declined = f"{report.declined.total()} raised ToolError; " if report.declined else ""
        found = declined + counted(count, "finding")
        lines = [f"{target}: {report.reached} of {report.calls} calls reached the tool; {found}"]
        if reason := _why_untested(target, report):
            lines.append(textwrap.indent(f"Nothing was tested, since {reason}", "  "))
        for kind, n in report.declined.most_common(_MOST_SHOWN):
            message = textwrap.shorten(report.messages[kind], _LONGEST_MESSAGE, placeholder=" …")
            lines.append(f"  {n:>5} like: {message}")
        if report.unreached and report.reached and (file := self._files[target]):
            numbers = join([*map(str, sorted(report.unreached))], "and", most=20)
            lines.append(f"  no call reached these lines of {shown(Path(file))}: {numbers}")
        for outcome in report.findings.values():
            details = textwrap.indent(explanation(outcome.failure), "  ") if outcome.failure else ""
            lines += ["", details, f"  {self._command(outcome)}"]
        if not self._console.as_json:
            self._console.terminal.print_text(as_text("\n".join(lines) + ("\n\n" if count else "")))

    def _save(self, report: Report, saver: Saver) -> None:
        for outcome in report.findings.values():
            timeout = self._bounds.timeout if outcome.has_hung else None
            saver.save([outcome], self._host.settings, None, timeout, is_finding=True)
        hint = "then aifn test --update records its result, or you add `refused` or `raises`"
        self._console.terminal.tell(
            f"a saved finding fails until the tool is fixed; {hint}", "note"
        )


def _why_untested(target: str, report: Report) -> str | None:
    """Say why a search shows nothing about a tool, and how to help it."""
    if not report.reached:
        return f"no call reached it: {report.obstacle}"
    if report.succeeded or report.findings:
        return None
    return (
        f"no call succeeded. The last ended with {report.obstacle}\n"
        f"If {target} needs a database or a user, give it one with --provide, --bind or --context. "
        "If it needs a particular value, such as an id that exists, use --bind NAME=VALUE, or save "
        "a call that works with `aifn invoke --save`: fuzzing varies the arguments of saved cases."
    )


def supervise(
    console: CommandConsole,
    target: str,
    bounds: Bounds,
    file: Path | None,
    *,
    yes: bool,
    generates: bool,
) -> int:
    """Fuzz in a child process. If a call ends that, a new one starts on the same tool again."""
    record, command, code = Record(), None, 1
    with Supervisor(console) as supervisor:
        while True:
            is_agreed = yes or bool(record.fatal)
            job = functools.partial(
                _fuzz, target, bounds, file, is_agreed, generates, console.as_json, record
            )
            child = supervisor.start(job, shows_output=True)
            for message in child.messages():
                match message:
                    case str():
                        command = message
                    case Record():
                        record, command = message, None
                    case int():
                        code = message
            if child.death is None:
                return code
            if supervisor.interruption or command is None or command in record.fatal:
                raise supervisor.interruption or child.death
            kind = "tool" if child.death.kind == "check" else child.death.kind
            record.fatal[command] = replace(child.death, kind=kind)


def _fuzz(
    target: str,
    bounds: Bounds,
    file: Path | None,
    yes: bool,
    generates: bool,
    as_json: bool,
    record: Record,
    link: Link,
) -> None:
    console = link.new_console(Terminal.take_over())
    console.as_json = as_json
    with console.stopper, console.worker, contextlib.closing(console.resources):
        saver = Saver(console, file) if file else None
        campaign = Campaign(console, link, target, bounds, record)
        warn_of_unused_guards(console, console.folder / "tests", may_go_on=yes)
        link.send(int(campaign.run(campaign.choose(yes), saver, generates=generates)))
    console.stopper.processes.end_doomed()
