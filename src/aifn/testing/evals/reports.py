"""A run's scores, for a person."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from rich.console import RenderableType

from aifn.chat.messages import Usage
from aifn.console.tables import cell, table
from aifn.functions.wording import counted
from aifn.testing.evals.running import Score

_K = 3


def confusions(scores: list[Score]) -> Counter[tuple[str, str]]:
    """Count how often each expected tool gave way to each other one."""
    misses = (miss for score in scores for miss in score.misses.elements())
    return Counter((miss.expected, miss.called) for miss in misses if miss.kind == "wrong tool")


def explained(score: Score) -> list[str]:
    """List an eval's misses, the commonest first."""
    return [f"{n} of {score.tally.runs}: {m.message}" for m, n in score.misses.most_common()]


def for_people(scores: list[Score], repeat: int) -> Iterator[RenderableType]:
    """Show the misses, the tools that were confused, and a table with a column for each model."""
    for score in (score for score in scores if score.misses):
        yield cell(f"{score.eval.name}  ({score.model})", "bold")
        yield from (cell(f"  {line}") for line in explained(score))
    if confused := confusions(scores):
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
