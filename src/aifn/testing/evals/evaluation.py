"""One run of `aifn eval`, and its report. No tool runs: models are given only declarations."""

import asyncio
import hashlib
import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from rich.console import RenderableType

from aifn.chat.messages import ChatClient, ChatOptions, Usage
from aifn.common.errors import AifnError, Problem
from aifn.common.wording import counted
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.items import read_arguments
from aifn.console.output import refuse_to_replace
from aifn.console.protocol import Console
from aifn.console.terminal import Progress, cell, table
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.host.hosted import target_of
from aifn.schema import text as json_text
from aifn.schema.text import Limits
from aifn.testing.evals.files import SUFFIXES, Eval, EvalFile
from aifn.testing.evals.scoring import Miss, misses
from aifn.testing.projects import discover, shown
from aifn.testing.verdicts import Verdict, write_junit

Fingerprints = dict[str, dict[str, str]]

_K = 3
"""The table gives the chance that this many runs in a row pass."""
_Z_95 = 1.96
_SIGNIFICANCE = 0.05


class Tally(NamedTuple):
    """How many runs passed, of how many."""

    passes: int = 0
    runs: int = 0

    def interval(self) -> tuple[float, float]:
        """Return Wilson's 95% interval for the pass rate."""
        if not self.runs:
            return 0.0, 1.0
        middle = self.passes + _Z_95**2 / 2
        margin = _Z_95 * math.sqrt(self.passes * (1 - self.passes / self.runs) + _Z_95**2 / 4)
        scale = self.runs + _Z_95**2
        return max(0.0, (middle - margin) / scale), min(1.0, (middle + margin) / scale)

    def pass_k(self, k: int) -> float:
        """Estimate the chance that `k` runs in a row all pass."""
        return math.comb(self.passes, k) / math.comb(self.runs, k) if k <= self.runs else 0.0

    def is_worse_than(self, before: "Tally") -> bool:
        """Say if chance would give so large a fall at most one time in 20 (Fisher's test)."""
        passes = self.passes + before.passes
        ways = sum(
            math.comb(self.runs, own) * math.comb(before.runs, passes - own)
            for own in range(self.passes + 1)
        )
        return ways / math.comb(self.runs + before.runs, passes) <= _SIGNIFICANCE


@dataclass
class Score:
    """How one model has done on one eval so far."""

    model: str
    eval: Eval
    tally: Tally = field(default_factory=Tally)
    misses: Counter[Miss] = field(default_factory=Counter)
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0

    def to_json(self) -> dict[str, Any]:
        """Describe it for `--json`, and so for a later `--baseline`."""
        return {
            "model": self.model,
            "file": shown(self.eval.file),
            "name": self.eval.name,
            **self.tally._asdict(),
            "interval": self.tally.interval(),
            "pass_k": {str(k): self.tally.pass_k(k) for k in range(1, self.tally.runs + 1)},
            "misses": [miss._asdict() | {"times": n} for miss, n in self.misses.most_common()],
            "usage": vars(self.usage),
            "seconds": round(self.seconds, 3),
        }


def _fingerprints(evals: list[Eval]) -> Fingerprints:
    """Give a digest of each tool's description, and of its schema."""

    def digest(value: Any) -> str:
        return hashlib.sha256(json_text.encode(value)).hexdigest()[:16]

    tools = {target_of(function): function for each in evals for function in each.tools.values()}
    return {
        target: {"description": digest(f.description), "schema": digest(f.json_schema)}
        for target, f in tools.items()
    }


class _Row(NamedTuple):
    name: str
    model: str
    file: str
    passes: int
    runs: int


class Baseline:
    """What `aifn eval --json` printed."""

    def __init__(self, path: Path) -> None:
        document = read_arguments(str(path), Limits())
        try:
            self._tools = {name: dict(parts) for name, parts in document["result"]["tools"].items()}
            self._rows = [
                _Row(row["name"], row["model"], row["file"], int(row["passes"]), int(row["runs"]))
                for row in document["result"]["evals"]
            ]
        except (LookupError, TypeError, ValueError, AttributeError):
            raise Failure("usage", f"{path} is not the output of `aifn eval --json`") from None

    def tally_of(self, score: Score) -> Tally | None:
        """Find an eval's earlier result. That of another model or folder counts if it is alone."""
        rows = [row for row in self._rows if row.name == score.eval.name and row.runs]
        rows = [row for row in rows if Path(row.file).name == score.eval.file.name]
        rows = [row for row in rows if row.model == score.model] or rows
        rows = [row for row in rows if row.file == shown(score.eval.file)] or rows
        return Tally(rows[0].passes, rows[0].runs) if len(rows) == 1 else None

    def changes(self, tools: Fingerprints) -> Iterator[str]:
        """Say how today's tools differ from that run's."""
        yield from (
            f"{target} is no longer offered" for target in self._tools if target not in tools
        )
        for target, parts in tools.items():
            if target not in self._tools:
                yield f"{target} is new"
                continue
            changed = (part for part in parts if parts[part] != self._tools[target].get(part))
            yield from (f"{target}: its {part} changed" for part in changed)


def _confusions(scores: list[Score]) -> Counter[tuple[str, str]]:
    """Count how often each expected tool gave way to each other one."""
    misses = (miss for score in scores for miss in score.misses.elements())
    return Counter((miss.expected, miss.called) for miss in misses if miss.kind == "wrong tool")


def _explained(score: Score) -> list[str]:
    """List an eval's misses, the commonest first."""
    return [f"{n} of {score.tally.runs}: {m.message}" for m, n in score.misses.most_common()]


def _for_people(scores: list[Score], repeat: int) -> Iterator[RenderableType]:
    """Show the misses, the tools that were confused, and a table with a column for each model."""
    for score in (score for score in scores if score.misses):
        yield cell(f"{score.eval.name}  ({score.model})", "bold")
        yield from (cell(f"  {line}") for line in _explained(score))
    confused = _confusions(scores)
    if confused:
        yield cell("Confused tools, whose descriptions may need rewriting", "bold")
        for (expected, called), count in confused.most_common():
            yield cell(f"  {called} was called for {expected}, {counted(count, 'time')}")
    if any(score.misses for score in scores):
        yield cell("")
    models = [*dict.fromkeys(score.model for score in scores)]
    columns = [[score for score in scores if score.model == model] for model in models]
    rows = [
        [row[0].eval.name, *(_rate(s, repeat) for s in row)] for row in zip(*columns, strict=True)
    ]
    totals = [_totals(column, min(repeat, _K)) for column in columns]
    rows += ([label, *(each[label] for each in totals)] for label in totals[0])
    yield table(["Eval", *models], ([*map(cell, row)] for row in rows))


def _rate(score: Score, repeat: int) -> str:
    (passes, runs), (low, high) = score.tally, score.tally.interval()
    if not runs or repeat == 1:
        return "not run" if not runs else "pass" if passes else "MISS"
    return f"{passes}/{runs} ({low:.0%} to {high:.0%})"


def _totals(scores: list[Score], k: int) -> dict[str, str]:
    usage = sum((score.usage for score in scores), Usage())
    runs = sum(score.tally.runs for score in scores)
    chances = [score.tally.pass_k(k) for score in scores if score.tally.runs >= k]
    return {
        "": "",
        f"pass^{k}": f"{fmean(chances):.0%}" if chances else "",
        "tokens": f"{usage.input_tokens:,} in, {usage.output_tokens:,} out",
        "time per request": f"{sum(s.seconds for s in scores) / runs:.1f} s" if runs else "",
    }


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
        tools = _fingerprints([score.eval for score in scores])
        changes = [*before.changes(tools)] if before else []
        if self.junit:
            write_junit(self.junit, verdicts, errors)
        if not self._console.as_json:
            self._console.terminal.print_rich(*_for_people(scores, self.repeat))
            self._console.write("".join(f"since the baseline, {line}\n" for line in changes))
        result = {
            "evals": [
                s.to_json() | {"status": v.status} for s, v in zip(scores, verdicts, strict=True)
            ],
            "confusions": [
                {"expected": expected, "called": called, "times": count}
                for (expected, called), count in _confusions(scores).most_common()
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
            problems = [Problem("", line) for line in _explained(score)]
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
