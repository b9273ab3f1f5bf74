"""What a few repeats of an eval do and do not show."""

import math
from typing import NamedTuple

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
