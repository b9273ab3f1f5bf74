"""`aifn fuzz` and `aifn generate`, from start to finish."""

from pathlib import Path

from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.testing.fuzzing.campaign import FuzzOptions, started
from aifn.testing.fuzzing.report import Report


def fuzz(console: CommandConsole, options: FuzzOptions, file: Path | None) -> int:
    """Fuzz the targets, report, save the findings in a file, and return the exit code."""
    if file:
        raise Failure("usage", "--save is not built yet")
    with started(console, options) as campaign:
        campaign.run()
        report = Report(campaign)
        report.show()
    return report.conclude()


def generate(console: CommandConsole, options: FuzzOptions, file: Path) -> int:
    """Fuzz the targets, write a suite of what worked, and return the exit code."""
    raise Failure("usage", "generate is not built yet")
