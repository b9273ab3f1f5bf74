"""One run of `aifn test`: finding the files, running their cases, and summing up."""

import gc
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.console.output import CASE_SUFFIXES
from aifn.console.progress import Progress
from aifn.console.terminal import as_text
from aifn.functions.errors import Problem
from aifn.functions.wording import did_you_mean
from aifn.testing.cases import reports
from aifn.testing.cases.coverage import Coverage
from aifn.testing.cases.junit import JUnitReport
from aifn.testing.cases.last_failed import LastFailed
from aifn.testing.cases.model import Case
from aifn.testing.cases.options import RunOptions
from aifn.testing.cases.printing import Printed
from aifn.testing.cases.reader import read_case_file
from aifn.testing.cases.running import CaseRunner
from aifn.testing.cases.updating import write_updates
from aifn.testing.cases.verdicts import Verdict
from aifn.testing.discovery import discover, left_out_message, shown
from aifn.testing.pytest_support import delegation
from aifn.testing.pytest_support.governing import needs_pytest


class Suite:
    """The cases under some paths. A mistake in one file does not keep the others from running."""

    def __init__(
        self,
        console: Console,
        paths: list[Path],
        options: RunOptions,
        junit: Path | None,
        *,
        only_failed: bool,
    ) -> None:
        self._console = console
        self._last_failed = LastFailed(console.folder)
        self._junit = JUnitReport(junit) if junit else None
        self._verdicts: list[Verdict] = []
        self._errors: list[Failure] = []
        self._cases: list[Case] = []
        found = discover(paths)
        if found.left_out:
            console.warn(left_out_message(found.left_out))
        for path in found.files:
            try:
                cases = read_case_file(path, must_exist=True).cases
            except Failure as failure:
                self._errors.append(failure)
                continue
            self._cases += cases
            if not cases:
                console.warn(f"{shown(path)} has no cases")
        self._options = self._settled(options, only_failed)
        self._selected = [*filter(self._options.selects, self._cases)]
        self._errors += self._unknown_names(options)
        self._progress = Progress(console, len(self._selected))
        self._is_quiet = self._options.shows_pytest and not console.as_json

    def _settled(self, options: RunOptions, only_failed: bool) -> RunOptions:
        """Decide what `-k` and `--lf` mean, now that the cases are known."""
        if options.has_expression and not any(map(options.selects, self._cases)):
            for_pytest = [*options.for_pytest, "-k", str(options.word)]
            options = replace(options, word=None, for_pytest=for_pytest)
        if not only_failed:
            return options
        names: dict[str, list[str]] = {str(case.file): [] for case in self._cases}
        for file, name in self._last_failed.cases:
            names.get(file, []).append(name)
        failed = replace(options, names=names | options.names)
        if any(map(failed.selects, self._cases)):
            return failed
        if (self._console.folder / ".pytest_cache").is_dir():  # pytest has a list of its own.
            return replace(options, for_pytest=[*options.for_pytest, "--lf"])
        return options

    def _unknown_names(self, options: RunOptions) -> Iterator[Failure]:
        for file, names in options.names.items():
            cases = [case for case in self._cases if str(case.file) == file]
            for name in (name for name in names if not any(c.goes_by(name) for c in cases)):
                hint = did_you_mean(name, [case.name for case in cases])
                yield Failure("usage", f"{shown(Path(file))} has no case {name!r}{hint}")

    def run(self) -> int:
        """Run the cases, showing each failure as it comes. Return the exit code."""
        if needs_pytest(self._selected, self._options, self._console):
            self._errors += delegation.run(self._cases, self._options, self._console, self)
            return self._conclude()
        return self._console.persevere(self._run_here)

    def _run_here(self) -> int:
        runner = CaseRunner(self._console, self._cases, self._selected, self._options)
        printed = Printed()
        gc.freeze()  # The cases last to the end, and each collection would search them again.
        for case in self._selected:
            self.on_start(Verdict(case.file, case.line, case.name))
            with printed.capturing():
                verdict = runner.run(case)
            verdict.keep_printed(printed.take(), self._console.secrets)
            self.on_verdict(verdict)
            if verdict.failure and self._options.stops_early:
                break
        if failure := runner.finish():
            self._errors.append(failure)
        return self._conclude()

    def on_start(self, running: Verdict) -> None:
        """Show that a case has begun."""
        if not self._is_quiet:
            self._progress.advance(running.name)
        if self._junit:
            self._junit.begin(running)

    def on_verdict(self, verdict: Verdict) -> None:
        """Take a case's verdict, and show it if it is a failure."""
        self._progress.erase()
        self._verdicts.append(verdict)
        if self._junit:
            self._junit.add(verdict)
        if verdict.failure and not self._is_quiet:
            self._print(reports.for_people(verdict))

    def _print(self, text: str) -> None:
        if not self._console.as_json:
            self._console.terminal.print_text(as_text(text))

    def _conclude(self) -> int:
        verdicts = self._verdicts
        for verdict in [*write_updates(verdicts), *(each for each in verdicts if each.update)]:
            self._print(reports.for_people(verdict))
        self._last_failed.update(verdicts)
        coverage = Coverage(verdicts)
        errors = [*self._errors, *coverage.failures] or self._nothing_ran()
        if self._junit:
            self._junit.finish(verdicts, errors)
        uncovered = None if self._options.is_partial else coverage
        if verdicts:
            untried = uncovered.lines() if uncovered else ()
            self._print("\n".join([*self._tallies_of_files(), *untried, self._tally()]))
        result = {
            **reports.counts(verdicts),
            "cases": [*map(reports.as_json, verdicts)] if self._console.as_json else [],
            "uncovered": uncovered and {"tools": coverage.tools, "parameters": coverage.parameters},
        }
        failures = [*errors, *self._fault_of_the_flags()]
        problems = [Problem(each.location, each.failure.text) for each in verdicts if each.failure]
        if problems and self._console.as_json:
            failures.append(Failure("check", reports.tally(verdicts), problems))
        return self._console.conclude(result, failures) or bool(problems)

    def _tally(self) -> str:
        ran = {(verdict.file, verdict.line) for verdict in self._verdicts}
        count = sum((case.file, case.line) not in ran for case in self._selected)
        return reports.tally(self._verdicts) + (f", {count} not run" if count else "")

    def _tallies_of_files(self) -> list[str]:
        ordered = sorted(self._verdicts, key=lambda verdict: verdict.file)
        groups = itertools.groupby(ordered, key=lambda verdict: verdict.file)
        lines = [f"{shown(file)}: {reports.tally(group)}" for file, group in groups]
        return lines if len(lines) > 1 else []

    def _nothing_ran(self) -> list[Failure]:
        if any(verdict.status != "skipped" for verdict in self._verdicts):
            return []
        if self._verdicts:
            failure = Failure("check", "every case was skipped, so nothing was tested")
            return [] if self._options.is_partial else [failure]
        if not self._cases:
            hint = f"save one with `aifn invoke TARGET --save NAME{CASE_SUFFIXES[0]}`"
            return [Failure("check", f"no cases were found; {hint}")]
        if not self._selected:
            return [Failure("check", f"no case has {self._options.word!r} in its name or tool")]
        return [Failure("check", "pytest selected none of the cases")]

    def _fault_of_the_flags(self) -> list[Failure]:
        """Take a wrong setting that stopped every case alike for the command's, not theirs."""
        first = self._verdicts[0].failure if self._verdicts and self._console.flags else None
        is_shared = all(verdict.failure == first for verdict in self._verdicts)
        return [first] if first and first.kind == "configuration" and is_shared else []
