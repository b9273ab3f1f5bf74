"""One run of `aifn fuzz`: exploring the tools within a time limit, and confirming what is found."""

import contextlib
import time
from dataclasses import dataclass

from aifn.console.console import CommandConsole
from aifn.console.supervisor import Supervisor
from aifn.host.settings import Settings
from aifn.testing.fuzzing.experiments import Experiments
from aifn.testing.fuzzing.explorer import Explorer
from aifn.testing.fuzzing.model import Finding, FuzzCall
from aifn.testing.fuzzing.rules import judge_call, judge_run
from aifn.testing.fuzzing.sandbox import Sandbox
from aifn.testing.fuzzing.sequences import CallSequence, SequenceOverError, Sequences


@dataclass(frozen=True)
class FuzzOptions:
    """What the command line says about a run."""

    targets: list[str]
    seconds: float
    examples: int
    timeout: float
    seed: int


class Campaign:
    """Explores the tools, and gathers the findings."""

    def __init__(self, sequences: Sequences, options: FuzzOptions) -> None:
        self.history: list[list[FuzzCall]] = []
        self.findings: dict[tuple[str, str, str], Finding] = {}
        self._sequences = sequences
        self._options = options
        self._deadline = time.monotonic() + options.seconds
        self._sequence = sequences.start()
        self.tools = self._sequence.describe().tools

    def explore(self) -> None:
        """Run sequences until the time is up, or nothing new turns up."""
        explorer = Explorer(self.tools, self._options.examples, self._options.seed)
        experiments, sequence = Experiments(self.tools), self._sequence
        while True:
            sequence.on_call = self._judge
            self.history.append(sequence.calls)
            with contextlib.suppress(SequenceOverError):
                explorer.explore(sequence, experiments.follow_up)
            if explorer.is_finished or time.monotonic() > self._deadline:
                break
            sequence = self._sequences.start()
        for finding in judge_run(self.tools, self.history):
            self.findings[finding.tool.target, finding.remark.rule, finding.remark.key] = finding

    def _judge(self, sequence: CallSequence) -> None:
        tool = sequence.calls[-1].tool
        for remark in judge_call(sequence.calls):
            if (tool.target, remark.rule, remark.key) not in self.findings:
                finding = Finding(tool, remark, [*sequence.calls])
                self.findings[tool.target, remark.rule, remark.key] = finding
        if time.monotonic() > self._deadline:
            raise SequenceOverError


def fuzz(console: CommandConsole, options: FuzzOptions) -> int:
    """Fuzz the targets, report, and return the exit code."""
    with Supervisor(console) as supervisor:
        sandbox = Sandbox.create(Settings.load().home, console.folder, supervisor.scratch)
        campaign = Campaign(
            Sequences(supervisor, sandbox, options.targets, options.timeout), options
        )
        campaign.explore()
    calls = [call for sequence in campaign.history for call in sequence]
    for tool in campaign.tools:
        own = [call for call in calls if call.tool is tool]
        console.write(
            f"{tool.target}: {sum(c.has_succeeded for c in own)} of {len(own)} succeeded\n"
        )
    for finding in campaign.findings.values():
        console.write(f"{finding.tool.target} {finding.remark}\n")
    return any(finding.remark.is_finding for finding in campaign.findings.values())
