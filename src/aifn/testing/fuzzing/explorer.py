"""Choosing the calls, so that every tool gets to do its job and is then tried at its edges."""

import itertools
from collections.abc import Callable, Iterator

from aifn.testing.fuzzing.edges import Edges, Probes, interleaved
from aifn.testing.fuzzing.model import FuzzedTool, Step
from aifn.testing.fuzzing.sequences import CallSequence


class Explorer:
    """Learns from one sequence to the next."""

    def __init__(self, tools: list[FuzzedTool], examples: int, seed: int) -> None:
        self.is_finished = False
        """Nothing new turns up any more."""
        plans: list[Iterator[Step]] = []
        for tool in tools:
            probes = Probes(tool.shape, Edges(tool.constants))
            calls = itertools.chain(probes.bases(), probes.singles(probes.bases()[0]))
            plans.append(map(Step, itertools.repeat(tool, examples), calls))
        self._steps = interleaved(plans)

    def explore(self, sequence: CallSequence, follow_up: Callable[[CallSequence], None]) -> None:
        """Make calls until a fresh start would be better. Call `follow_up` after each."""
        for step in self._steps:
            sequence.call(step)
            follow_up(sequence)
        self.is_finished = True
