"""One run of `aifn test`: finding the files, running their cases, and summing up."""

import os
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.console.progress import Progress
from aifn.console.terminal import as_text
from aifn.functions.errors import Problem
from aifn.functions.wording import join
from aifn.testing.cases import reports, updating
from aifn.testing.cases.coverage import Coverage
from aifn.testing.cases.model import SUFFIXES, Case, CaseFile, read_case_file, shown
from aifn.testing.cases.running import CaseRunner, Verdict

_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__", "build", "dist", "venv")


def case_files(path: Path) -> Iterator[Path]:
    """Yield a file, or the case files under a folder, in order."""
    if not path.exists():
        raise Failure("usage", f"there is no file or folder {shown(path)}")
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        is_environment = "pyvenv.cfg" in names
        kept = (name for name in folders if name[0] != "." and name not in _NOT_SEARCHED)
        folders[:] = [] if is_environment else sorted(kept)
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(SUFFIXES))


class Suite:
    """The cases under some paths. A mistake in one file does not keep the others from running."""

    def __init__(self, console: Console, paths: list[Path], word: str | None) -> None:
        self.verdicts: list[Verdict] = []
        self.errors: list[Failure] = []
        self._console = console
        self._word = word
        self._coverage = Coverage()
        self._files: list[CaseFile] = []
        for path in dict.fromkeys(file for each in paths for file in case_files(each)):
            try:
                self._files.append(read_case_file(path))
            except Failure as failure:
                self.errors.append(failure)

    def _selected(self, file: CaseFile) -> list[Case]:
        word = (self._word or "").casefold()
        texts = ((c, " ".join([c.name, *(step.tool for step in c.steps)])) for c in file.cases)
        return [case for case, text in texts if word in text.casefold()]

    def run(self, timeout: float | None, *, updates: bool) -> None:
        """Run the cases, showing each failure as it comes."""
        cases = [case for file in self._files for case in file.cases]
        runner = CaseRunner(self._console, cases, timeout, self._coverage.note)
        progress = Progress(self._console, sum(len(self._selected(file)) for file in self._files))
        for file in self._files:
            verdicts = []
            for case in self._selected(file):
                with progress.showing(case.name):
                    verdicts.append(runner.run(case, updating.can_update if updates else None))
                if failure := verdicts[-1].failure:
                    self._print(reports.for_people(verdicts[-1], failure))
            self._update(file, verdicts, runner)
            self.verdicts += verdicts
            if verdicts and len(self._files) > 1:
                self._print(f"{shown(file.path)}: {_tally(verdicts)}")
        if not self.verdicts and not self.errors:
            sought = (
                f"no case has {self._word!r} in its name or tool"
                if cases
                else "no cases were found"
            )
            self.errors.append(
                Failure("check", f"{sought}; aifn invoke --save FILE{SUFFIXES[0]} keeps one")
            )

    def _update(self, file: CaseFile, verdicts: list[Verdict], runner: CaseRunner) -> None:
        changed = [verdict for verdict in verdicts if verdict.differing]
        try:
            if steps := [step for verdict in changed for step in verdict.differing]:
                updating.update(file, steps, runner, self._console.secrets)
        except Failure as failure:
            for verdict in changed:
                verdict.failure = failure
                self._print(reports.for_people(verdict, failure))
        else:
            for verdict in changed:
                reasons = (textwrap.indent(each.text, "  ") for each in verdict.reasons)
                heading = f"UPDATED {reports.place_of(verdict)} {verdict.case.name}"
                self._print("\n".join([heading, *reasons]))

    def _print(self, text: str) -> None:
        if not self._console.as_json:
            self._console.terminal.print_text(as_text(text))

    def conclude(self) -> int:
        """Sum up, and give the exit code."""
        statuses = Counter(map(reports.status_of, self.verdicts))
        uncovered = None if self._word else self._uncovered()
        if self.verdicts:
            self._print("\n".join([*_uncovered_lines(uncovered), _tally(self.verdicts)]))
        result = {status: statuses[status] for status in ("passed", "failed", "updated")}
        rows = {"cases": [*map(reports.as_json, self.verdicts)], "uncovered": uncovered}
        failures = [*self.errors, *self._fault_of_the_flags()]
        if statuses["failed"] and self._console.as_json:
            problems = [
                Problem(reports.place_of(v), v.failure.text) for v in self.verdicts if v.failure
            ]
            failures.append(Failure("check", _tally(self.verdicts), problems))
        return self._console.conclude(result | rows, failures) or bool(statuses["failed"])

    def _fault_of_the_flags(self) -> list[Failure]:
        """Take a wrong setting that stopped every case alike for the command's, not theirs."""
        first = self.verdicts[0].failure if self.verdicts and self._console.flags else None
        is_shared = all(verdict.failure == first for verdict in self.verdicts)
        return [first] if first and first.kind == "configuration" and is_shared else []

    def _uncovered(self) -> dict[str, Any]:
        coverage = self._coverage
        return {"tools": coverage.untried_tools(), "parameters": coverage.untried_parameters()}


def _uncovered_lines(uncovered: dict[str, Any] | None) -> Iterator[str]:
    if uncovered and uncovered["tools"]:
        yield f"No case calls {join(uncovered['tools'], most=40)}."
    for tool, names in (uncovered or {}).get("parameters", {}).items():
        yield f"No case gives {tool} its {join(names)}."


def _tally(verdicts: list[Verdict]) -> str:
    counts = Counter(map(reports.status_of, verdicts))
    return ", ".join(f"{counts[s]} {s}" for s in ("failed", "updated", "passed") if counts[s])
