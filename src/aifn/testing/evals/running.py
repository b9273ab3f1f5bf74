"""Asking models, several requests at a time. No tool runs: models are given only declarations."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aifn.chat.messages import ChatClient, ChatOptions, Usage
from aifn.common.errors import AifnError
from aifn.console.console import CommandConsole
from aifn.console.progress import Progress
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.testing.evals.files import Eval
from aifn.testing.evals.scoring import Miss, misses
from aifn.testing.projects import shown

_Z = 1.96
_CHANCE = 0.05


class Tally(NamedTuple):
    """How many runs passed, of how many."""

    passes: int = 0
    runs: int = 0

    def interval(self) -> tuple[float, float]:
        """Return Wilson's 95% interval for the pass rate."""
        if not self.runs:
            return 0.0, 1.0
        middle = self.passes + _Z**2 / 2
        margin = _Z * math.sqrt(self.passes * (1 - self.passes / self.runs) + _Z**2 / 4)
        scale = self.runs + _Z**2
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
        return ways / math.comb(self.runs + before.runs, passes) <= _CHANCE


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


class Run:
    """Its scores grow as replies come, so they can be reported whenever it is stopped."""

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
