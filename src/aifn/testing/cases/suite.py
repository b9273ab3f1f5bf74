"""One run of `aifn test`: finding the files, running their cases, and summing up."""

import contextlib
import gc
import hashlib
import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import platformdirs

from aifn.common.errors import Problem
from aifn.common.wording import did_you_mean
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.output import CASE_SUFFIXES
from aifn.console.supervisor import Supervisor
from aifn.console.terminal import Progress, as_text
from aifn.testing import verdicts as reports
from aifn.testing.cases.coverage import Coverage
from aifn.testing.cases.dispatch import Dispatcher, Finished, Started
from aifn.testing.cases.model import Case, RunOptions
from aifn.testing.cases.reader import CaseFile
from aifn.testing.cases.updating import write_updates
from aifn.testing.projects import discover, left_out_message, needs_pytest, shown
from aifn.testing.verdicts import Verdict, write_junit

_NOT_KEPT = "the recording was not kept"


class LastFailed:
    """The cases that failed last, for `--lf`. Losing the list costs only a longer run."""

    def __init__(self, folder: Path) -> None:
        name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        self._file = platformdirs.user_cache_path("aifn", appauthor=False) / "failed" / name
        self.cases: set[tuple[str, str]] = set()
        """The file and the name of each."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            self.cases = {(file, name) for file, name in json.loads(self._file.read_bytes())}

    def update(self, verdicts: list[Verdict]) -> None:
        """Keep the failures of this run, and those of the cases that it left out."""
        now = self.cases - {(str(each.file), each.name) for each in verdicts}
        now |= {(str(each.file), each.name) for each in verdicts if each.failure}
        if now != self.cases:
            with contextlib.suppress(OSError):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._file.write_text(json.dumps(sorted(now)))


class Suite:
    """The cases under some paths. A mistake in one file does not keep the others from running."""

    def __init__(
        self,
        console: CommandConsole,
        paths: list[Path],
        options: RunOptions,
        junit: Path | None,
        *,
        only_failed: bool,
    ) -> None:
        self._console = console
        self._last_failed = LastFailed(console.folder)
        self._junit = junit
        self._verdicts: list[Verdict] = []
        self._errors: list[Failure] = []
        self._cases: list[Case] = []
        found = discover(paths)
        if found.left_out:
            console.warn(left_out_message(found.left_out))
        for path in found.files:
            try:
                cases = CaseFile.read(path, must_exist=True).cases
            except Failure as failure:
                self._errors.append(failure)
                continue
            self._cases += cases
            if not cases:
                console.warn(f"{shown(path)} has no cases")
        self._options = self._with_filters_resolved(options, only_failed)
        self._selected = [*filter(self._options.selects, self._cases)]
        self._errors += self._unknown_names(options)
        rows = (case for case in self._cases if case.numbered_name)
        self._numbered_names = {(case.file, case.name): case.numbered_name for case in rows}
        self._progress = Progress(console.terminal, len(self._selected))
        self._is_quiet = self._options.shows_pytest and not console.as_json

    def _with_filters_resolved(self, options: RunOptions, only_failed: bool) -> RunOptions:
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
            for name in (name for name in names if not any(c.is_named(name) for c in cases)):
                hint = did_you_mean(name, [case.name for case in cases])
                yield Failure("usage", f"{shown(Path(file))} has no case {name!r}{hint}")

    def run(self) -> int:
        """Run the cases, showing each failure as it comes. Return the exit code."""
        uses_pytest = self._needs_pytest()
        if self._junit:  # Should this process be killed, an earlier report must not pass for ours.
            write_junit(self._junit, [], [Failure("interrupted", "the run did not finish")])
        gc.freeze()  # The cases last to the end, and each collection would search them again.
        with Supervisor(self._console) as supervisor:
            dispatcher = Dispatcher(supervisor, self._cases, uses_pytest=uses_pytest)
            try:
                self._run_cases(dispatcher)
                self._replay_recordings(dispatcher)
            except Failure as failure:
                if not supervisor.interruption:
                    self._errors.append(failure)
        self._progress.erase()
        self._errors += filter(None, [supervisor.interruption])
        is_cut_short = supervisor.interruption or dispatcher.has_lost_a_case
        return self._conclude(is_whole=not (self._options.is_partial or is_cut_short))

    def _needs_pytest(self) -> bool:
        marked = (case for case in self._selected if case.marks or case.fixtures)
        reasons = [f"{flag} is a flag of pytest" for flag in self._options.for_pytest]
        reasons += (f"the case {case.name!r} has marks or fixtures" for case in marked)
        return needs_pytest({case.file for case in self._selected}, reasons, self._console)

    def _run_cases(self, dispatcher: Dispatcher) -> None:
        for event in dispatcher.run(self._options):
            if isinstance(event, Started) and not self._is_quiet:
                self._progress.advance(self._safe_name(event.verdict))
            elif isinstance(event, Finished):
                self._verdicts.append(event.verdict)
                self._show_if_failed(event.verdict)
            elif isinstance(event, Failure):
                self._errors.append(event)

    def _safe_name(self, verdict: Verdict) -> str:
        """Name a row of `each` by its number, since only its tools can tell if it has a secret."""
        return self._numbered_names.get((verdict.file, verdict.name), verdict.name)

    def _replay_recordings(self, dispatcher: Dispatcher) -> None:
        """Run the cases that have recorded again. A recording is kept only if that passes."""
        unverified = {(v.file, v.line, v.name): v for v in self._verdicts if v.recording}
        recordings = dict(v.recording for v in unverified.values() if v.recording)
        options = replace(self._options, records=False, stops_early=False, recordings=recordings)
        for event in dispatcher.run(options) if recordings else ():
            if isinstance(event, Failure):
                self._errors.append(event)
            elif isinstance(event, Finished):
                replayed = event.verdict
                verdict = unverified.pop((replayed.file, replayed.line, replayed.name), None)
                if verdict and replayed.failure:
                    fault = f"{_NOT_KEPT}, since it does not replay: {replayed.failure}"
                    verdict.fail(replace(replayed.failure, message=fault))
                    self._show_if_failed(verdict)
        for verdict in unverified.values():
            verdict.fail(Failure("check", f"{_NOT_KEPT}, since it was not replayed"))
            self._show_if_failed(verdict)

    def _show_if_failed(self, verdict: Verdict) -> None:
        if verdict.failure and not self._is_quiet:
            self._progress.erase()
            self._print(reports.for_people(verdict))

    def _print(self, text: str) -> None:
        if not self._console.as_json:
            self._console.terminal.print_text(as_text(text))

    def _conclude(self, *, is_whole: bool) -> int:
        verdicts = self._verdicts
        for verdict in [*write_updates(verdicts), *(each for each in verdicts if each.update)]:
            self._print(reports.for_people(verdict))
        self._last_failed.update(verdicts)
        for verdict in (each for each in verdicts if each.status == "skipped"):
            verdict.name = self._safe_name(verdict)
        coverage = Coverage(verdicts)
        errors = [*self._errors, *coverage.failures] or self._nothing_ran()
        if self._junit:
            write_junit(self._junit, verdicts, errors)
        uncovered = coverage if is_whole else None
        if verdicts:
            untried = uncovered.lines() if uncovered else ()
            spoken = reports.revisions_spoken(verdicts)
            self._print("\n".join([*self._tallies_of_files(), *spoken, *untried, self._tally()]))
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
