"""One run of `aifn eval`: from the files to the exit code."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from aifn.chat.messages import ChatClient
from aifn.console.console import CommandConsole, Console
from aifn.console.failures import Failure
from aifn.console.output import refuse_to_replace
from aifn.functions.errors import Problem
from aifn.functions.wording import counted
from aifn.testing.cases.junit import write_junit
from aifn.testing.cases.verdicts import Verdict
from aifn.testing.discovery import discover, shown
from aifn.testing.evals import reports
from aifn.testing.evals.baseline import Baseline, fingerprints
from aifn.testing.evals.files import SUFFIXES, Eval, EvalFile
from aifn.testing.evals.running import Run, Score
from aifn.testing.evals.statistics import Tally


@dataclass
class Evaluation:
    """Runs eval files against models, and prints a report. The fields are `aifn eval`'s flags."""

    console: Console
    _: KW_ONLY
    repeat: int = 1
    min_pass: float | None = None
    concurrency: int = 4
    baseline: Path | None = None
    junit: Path | None = None

    @property
    def _console(self) -> CommandConsole:
        return CommandConsole.behind(self.console)

    def run(self, paths: list[Path], models: dict[str, ChatClient]) -> int:
        """Run the evals in these files and folders, and return the exit code."""
        evals, before = self._read(paths), Baseline(self.baseline) if self.baseline else None
        if self.junit:
            refuse_to_replace(self.junit, b"<testsuite", "a JUnit report")
        run = Run(self._console, evals, models, self.repeat)
        self._console.note(f"making {counted(len(run.scores) * self.repeat, 'request')}")
        errors = []
        try:
            self._console.run(run.finish(self.concurrency))
        except KeyboardInterrupt:
            errors.append(Failure("interrupted", "interrupted"))
        run.progress.erase()
        errors += (Failure("usage", f"{model}, {why}") for model, why in run.errors.items())
        return self._report(run.scores, errors, before)

    def _read(self, paths: list[Path]) -> list[Eval]:
        found = discover(paths or [self._console.folder], SUFFIXES)
        for file in found.left_out:
            self._console.warn(f"{shown(file)} is hidden or misnamed; to run it, name it")
        if not (evals := [e for file in found.files for e in EvalFile(file).evals(self._console)]):
            raise Failure(
                "usage", f"there are no evals; write them in a file called *{SUFFIXES[0]}"
            )
        return evals

    def _report(self, scores: list[Score], errors: list[Failure], before: Baseline | None) -> int:
        verdicts = [self._verdict(score, before) for score in scores]
        tools = fingerprints([score.eval for score in scores])
        changes = [*before.changes(tools)] if before else []
        if self.junit:
            write_junit(self.junit, verdicts, errors)
        if not self._console.as_json:
            self._console.terminal.print_rich(*reports.for_people(scores, self.repeat))
            self._console.write("".join(f"since the baseline, {line}\n" for line in changes))
        result = {
            "evals": [
                s.to_json() | {"status": v.status} for s, v in zip(scores, verdicts, strict=True)
            ],
            "confusions": [
                {"expected": expected, "called": called, "times": count}
                for (expected, called), count in reports.confusions(scores).most_common()
            ],
            "changes": changes,
            "tools": tools,
        }
        failed = [Problem(v.name, v.failure.message) for v in verdicts if v.failure]
        failure = Failure(
            "check", f"{len(failed)} of {counted(len(scores), 'eval')} failed", failed
        )
        return self._console.conclude(result, [*errors, failure] if failed else errors)

    def _verdict(self, score: Score, before: Baseline | None) -> Verdict:
        each = score.eval
        verdict = Verdict(
            each.file, each.line, f"{each.name} ({score.model})", seconds=score.seconds
        )
        if score.tally.runs < self.repeat:
            verdict.status, verdict.reason = "skipped", "the run ended before it had finished"
        elif fault := self._fault(score.tally, before.tally_of(score) if before else None):
            problems = [Problem("", line) for line in reports.explained(score)]
            verdict.fail(Failure("check", fault, problems))
        return verdict

    def _fault(self, now: Tally, before: Tally | None) -> str | None:
        passed = f"passed {now.passes} of {now.runs}"
        if self.min_pass is not None and now.passes / now.runs < self.min_pass:
            return passed
        if before and (now.is_worse_than(before) or (before.passes and not now.passes)):
            return f"{passed}, and {before.passes} of {before.runs} in the baseline"
        if before and not Tally(0, now.runs).is_worse_than(Tally(before.runs, before.runs)):
            runs = f"{counted(before.runs, 'run')} in the baseline and {now.runs} now"
            self._console.warn(f"too few runs to compare ({runs}), so --min-pass decides")
            before = None
        must_all_pass = before is None and self.min_pass is None
        return passed if must_all_pass and now.passes < now.runs else None
