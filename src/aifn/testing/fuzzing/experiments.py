"""Extra calls that give the rules something to judge, such as reading back what was written."""

from aifn.testing.fuzzing.model import FuzzedTool
from aifn.testing.fuzzing.sequences import CallSequence


class Experiments:
    """Follows the explorer's calls up."""

    def __init__(self, tools: list[FuzzedTool]) -> None:
        self._tools = tools

    def follow_up(self, sequence: CallSequence) -> None:
        """Make further calls, if the last one calls for any."""
