"""`aifn fuzz` and `aifn generate`, from start to finish."""

import math
from pathlib import Path

from aifn.common.wording import counted, join
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.output import CASE_SUFFIXES, make_way_for
from aifn.testing.cases.reader import CaseFile
from aifn.testing.fuzzing.campaign import Campaign, FuzzOptions, TimeIsUpError, started
from aifn.testing.fuzzing.report import Report
from aifn.testing.fuzzing.suites import SuiteMaker, scenarios_of_findings
from aifn.testing.fuzzing.trials import Draft
from aifn.testing.projects import shown

_STARTS_TO_SAVE, _STARTS_TO_SAVE_ONE = 4, 3
_STARTS_TO_GENERATE = 25
"""About how many processes it takes, for which time has to be left."""


def fuzz(console: CommandConsole, options: FuzzOptions, file: Path | None) -> int:
    """Fuzz the targets, report, save the findings in a file, and return the exit code."""
    file = file and _checked(console, file)
    with started(console, options) as campaign:
        campaign.run(*((_STARTS_TO_SAVE, _STARTS_TO_SAVE_ONE) if file else ()))
        report = Report(campaign)
        report.show()
        if file and campaign.findings:
            with campaign.stoppable():
                _save(campaign, file)
    return report.conclude()


def generate(console: CommandConsole, options: FuzzOptions, file: Path) -> int:
    """Fuzz the targets, write a suite of what worked, and return the exit code."""
    file = _checked(console, file)
    with started(console, options) as campaign:
        campaign.run(_STARTS_TO_GENERATE)
        report = Report(campaign)
        report.show()
        if report.working and not campaign.stopped_by:
            with campaign.stoppable():
                _write_suite(campaign, report, file)
    return report.conclude()


def _checked(console: CommandConsole, file: Path) -> Path:
    """Refuse a file at once, while no finding can be lost."""
    path = console.folder / file.expanduser()
    make_way_for(path)
    CaseFile.read(path)
    if not path.name.endswith(CASE_SUFFIXES):
        console.warn(f"only files called *{CASE_SUFFIXES[0]} are found without being named")
    return path


def _save(campaign: Campaign, file: Path) -> None:
    campaign.allow_overtime()
    draft = Draft(campaign, file)
    scenarios = scenarios_of_findings(campaign, draft)
    if not scenarios:
        campaign.console.note("nothing was saved; a warning is saved only with --strict")
        return
    draft.write(scenarios)
    campaign.console.note(
        f"saved {counted(len(scenarios), 'case')} to {shown(file)}. Each fails until its tool is "
        "fixed; then aifn test --update records the result, or you add `refused` or `raises`"
    )


def _write_suite(campaign: Campaign, report: Report, file: Path) -> None:
    draft = Draft(campaign, file)
    maker = SuiteMaker(campaign, draft)
    try:
        scenarios = maker.make()
    except TimeIsUpError:
        needed = max(campaign.seconds_for(2 * _STARTS_TO_GENERATE), 2 * campaign.options.seconds)
        fault = "no case was written, since there was no time to verify them"
        raise Failure("check", f"{fault}; raise --time to {math.ceil(needed)} or more") from None
    campaign.allow_overtime()
    successes = [each for each in scenarios if each.calls[-1].has_succeeded]
    covered = {call.tool for each in successes for call in each.calls}
    left_out: dict[str, list[str]] = {}
    for tool in (tool for tool in report.working if tool not in covered):
        reason = maker.reasons.get(tool, "it did not succeed again in a fresh copy")
        left_out.setdefault(report.clean(reason), []).append(tool.target)
    for reason, targets in left_out.items():
        campaign.console.warn(f"no case succeeds with {join(targets, 'and')}, since {reason}")
    if not successes:
        hint = "write one by hand, whose `env` or `bind` keeps the tools' files in `tmp`"
        raise Failure("check", f"no case was written, since none is safe and repeatable; {hint}")
    draft.write(scenarios)
    campaign.console.note(
        f"wrote {counted(len(scenarios), 'case')} to {shown(file)}, in which "
        f"{len(covered)} of {counted(len(campaign.tools), 'tool')} succeed. "
        "They record what the tools do now, right or wrong, so review them"
    )
