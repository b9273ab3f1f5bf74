"""One run of `aifn eval`. No tool runs: models are given only the tools' declarations."""

import asyncio
import time
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from aifn.chat.messages import ChatClient, ChatOptions
from aifn.common.errors import AifnError, Problem
from aifn.common.wording import counted
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.output import refuse_to_replace
from aifn.console.protocol import Console
from aifn.console.terminal import Progress
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.testing.evals.files import SUFFIXES, Eval, EvalFile
from aifn.testing.evals.report import (
    Baseline,
    Score,
    Tally,
    confusions,
    explained,
    fingerprints,
    for_people,
)
from aifn.testing.evals.scoring import misses
from aifn.testing.projects import discover, shown
from aifn.testing.verdicts import Verdict, write_junit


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
        return CommandConsole.of(self.console)

    def run(self, paths: list[Path], models: dict[str, ChatClient]) -> int:
        """Run the evals in these files and folders, and return the exit code."""
        evals, before = self._read(paths), Baseline(self.baseline) if self.baseline else None
        if self.junit:
            refuse_to_replace(self.junit, b"<testsuite", "a JUnit report")
        run = _Requests(self._console, evals, models, self.repeat)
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
        files = (EvalFile.read(path, must_exist=True) for path in found.files)
        evals = [each for file in files for each in file.evals(self._console)]
        if not evals:
            hint = f"write them in a file called *{SUFFIXES[0]}"
            raise Failure("usage", f"there are no evals; {hint}")
        return evals

    def _report(self, scores: list[Score], errors: list[Failure], before: Baseline | None) -> int:
        verdicts = [self._verdict(score, before) for score in scores]
        tools = fingerprints([score.eval for score in scores])
        changes = [*before.changes(tools)] if before else []
        if self.junit:
            write_junit(self.junit, verdicts, errors)
        if not self._console.as_json:
            self._console.terminal.print_rich(*for_people(scores, self.repeat))
            self._console.write("".join(f"since the baseline, {line}\n" for line in changes))
        result = {
            "evals": [
                s.to_json() | {"status": v.status} for s, v in zip(scores, verdicts, strict=True)
            ],
            "confusions": [
                {"expected": expected, "called": called, "times": count}
                for (expected, called), count in confusions(scores).most_common()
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
            return verdict
        fault = self._fault(score.tally, before.tally_of(score) if before else None)
        if fault:
            problems = [Problem("", line) for line in explained(score)]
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


class _Requests:
    """Asks the models. The scores grow as replies come, so a run that is stopped has some."""

    def __init__(
        self, console: CommandConsole, evals: list[Eval], models: dict[str, ChatClient], repeat: int
    ) -> None:
        self.scores = [Score(model, each) for each in evals for model in models]
        self.errors: dict[str, str] = {}
        """For each model that could not be asked, why. It is then asked no more."""
        self.progress = Progress(console.terminal, len(self.scores) * repeat)
        self._console, self._models = console, models
        self._waiting = (score for _ in range(repeat) for score in self.scores)

    async def finish(self, concurrency: int) -> None:
        """Make every request."""
        await asyncio.gather(*(self._work() for _ in range(concurrency)))

    async def _work(self) -> None:
        for score in self._waiting:
            try:
                if score.model not in self.errors:
                    await self._ask(score)
            except AifnError as error:
                self.errors.setdefault(score.model, f"{score.eval.name}: {error}")
            self.progress.advance(score.eval.name)

    async def _ask(self, score: Score) -> None:
        each, start = score.eval, time.perf_counter()
        tools = [
            AIFunctionDeclaration(n, f.description, f.json_schema) for n, f in each.tools.items()
        ]
        reply = await self._models[score.model].get_response(
            [*each.messages], ChatOptions(tools=tools)
        )
        if reply.is_cut_off:  # A call might have followed, so it shows neither a pass nor a miss.
            raise AifnError("the reply was empty or cut off; check --base-url and its token limit")
        score.usage += reply.usage
        score.seconds += time.perf_counter() - start
        found = misses(each, reply, self._console.secrets)
        score.misses.update(dict.fromkeys(found, 1))
        score.tally = Tally(score.tally.passes + (not found), score.tally.runs + 1)
