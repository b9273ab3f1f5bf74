"""One run of `aifn fuzz`: choosing the tools, calling them, and telling what was found."""

import contextlib
import functools
import os
import subprocess
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.console.progress import Progress
from aifn.console.terminal import as_text
from aifn.functions.errors import AifnError, Problem
from aifn.functions.wording import counted, join
from aifn.host.host import unwrap
from aifn.host.hosted import HostedFunction
from aifn.host.settings import Settings
from aifn.host.user_code import forget_users_modules
from aifn.testing.cases.printing import Printed
from aifn.testing.cases.reports import explanation
from aifn.testing.cases.saving import Saver
from aifn.testing.discovery import shown
from aifn.testing.fuzzing.examples import covering, saved_arguments
from aifn.testing.fuzzing.search import Report, Search
from aifn.testing.fuzzing.shell_command import command_for
from aifn.testing.fuzzing.source import Source
from aifn.testing.outcomes import Caller, Outcome

_MOST_SHOWN = 5
_LONGEST_MESSAGE = 160


@dataclass(frozen=True)
class Bounds:
    """How far a search goes."""

    examples: int
    timeout: float
    seed: int


class Campaign:
    """Gives each call new instances and services, so that its command repeats it."""

    def __init__(self, console: Console, target: str, bounds: Bounds) -> None:
        self._console = console
        self._target = target
        self._bounds = bounds
        self._caller = Caller(console)
        self._undescribed: list[Problem] = []
        self._printed = Printed()
        self._files: dict[str, str | None] = {}
        self._load()
        console.secrets.catch_up()

    def _load(self) -> None:
        with self._console.at_home():
            self._host = self._console.new_host(Settings.load(**self._console.flags))
            found = self._host.targets.find(self._target)
        self._is_single = found.is_single
        self._built = {each.tool.target: each for each in self._host.build(found.tools)}

    def choose(self, yes: bool) -> list[str]:
        """Give the tools that may be called: the read-only ones, or one that the user agrees to."""
        outcomes = {target: built.outcome for target, built in self._built.items()}
        functions = [each for each in outcomes.values() if not isinstance(each, AifnError)]
        self._undescribed = [
            Problem(target, str(each)) for target, each in outcomes.items() if each not in functions
        ]
        if not functions:
            unwrap(next(iter(self._built.values())))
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
        rows, problems = [], []
        for target in targets:
            report = self._fuzz(target)
            rows.append(self._row(target, report))
            problems += [Problem(target, each["error"]["message"]) for each in rows[-1]["findings"]]
            if reason := _why_untested(target, report):
                problems.append(Problem(target, reason))
            self._show(target, report)
            if saver and generates:
                self._generate(target, report, saver)
            elif saver and report.findings:
                self._console.tool_thread.run(functools.partial(self._save, report, saver))
        failures = []
        if problems and self._console.as_json:  # A person has been shown each already.
            failures.append(Failure("check", "fuzzing found faults", problems))
        if self._undescribed:
            failures.append(Failure("check", "some tools cannot be described", self._undescribed))
        return self._console.conclude(rows, failures) or bool(problems)

    def _fuzz(self, target: str) -> Report:
        console, function = self._console, unwrap(self._built[target])
        progress, source = Progress(console, self._bounds.examples), Source(function)
        self._files[target] = source.file
        with _last_words() as say, self._printed.capturing():

            def call(arguments: dict[str, Any]) -> tuple[Outcome, set[int]]:
                command = command_for(target, arguments, console.flags, console.secrets)
                say(f"The process ended in this call: {command}")
                progress.advance(target)
                return self._call(target, arguments, source)

            seeds = saved_arguments(self._host.settings.root, function, console.secrets)
            report = Search(function, source, call, self._bounds.examples).run(
                seeds, self._bounds.seed
            )
        progress.erase()
        return report

    def _call(
        self, target: str, arguments: dict[str, Any], source: Source
    ) -> tuple[Outcome, set[int]]:
        thread = self._console.tool_thread
        function, host = unwrap(self._built[target]), self._host

        def call() -> tuple[Outcome, set[int]]:
            host.start_afresh({})
            self._printed.take()
            with source.tracing() as lines:
                return self._caller.call(function, arguments, self._bounds.timeout, host), lines

        try:
            return thread.run(call)
        except (AifnError, KeyboardInterrupt) as error:
            if host.worker is not thread.worker:  # It was abandoned, with its thread.
                forget_users_modules()
                thread.run(self._load)
            return Outcome(function, arguments, failure=self._console.failure_of(error)), set()

    def _generate(self, target: str, report: Report, saver: Saver) -> None:
        source = Source(unwrap(self._built[target]))
        for outcome in covering(report, lambda given: self._call(target, given, source)[0]):
            save = functools.partial(saver.save, [outcome], self._host.settings, None, None)
            self._console.tool_thread.run(save)

    def _command(self, outcome: Outcome) -> str:
        flags = {
            **self._console.flags,
            **({"timeout": f"{self._bounds.timeout:g}"} if outcome.has_hung else {}),
        }
        line = command_for(outcome.function.target, outcome.arguments, flags, self._console.secrets)
        return f"{line} --raw" if outcome.is_invalid and outcome.is_served else line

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


@contextlib.contextmanager
def _last_words() -> Iterator[Callable[[str], object]]:
    """Have another process print the last line that it is told, should this one die."""
    if os.name != "posix":
        yield lambda _: None
        return
    script = 'words=$(tail -n 1); [ -z "$words" ] || printf "%s\\n" "$words" >&2'
    with subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, bufsize=0) as witness:
        assert witness.stdin is not None
        write = witness.stdin.write
        try:
            yield lambda line: write(f"{as_text(line)}\n".encode())
        finally:
            write(b"\n")
