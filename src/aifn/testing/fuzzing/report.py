"""Telling what a run of fuzzing has found, for people and as JSON, and whether it passes."""

import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from aifn.common.errors import Problem
from aifn.common.wording import counted, join
from aifn.console.failures import Failure
from aifn.console.terminal import as_text
from aifn.schema import text as json_text
from aifn.testing.fuzzing.campaign import Campaign, by_fault
from aifn.testing.fuzzing.errors import error_of, kind_of_error
from aifn.testing.fuzzing.model import Denial, Finding, FuzzCall, FuzzedTool
from aifn.testing.fuzzing.scripts import command_for, steps_for, written_flags
from aifn.testing.fuzzing.shrinking import evidence, mapped, with_origins
from aifn.testing.yaml import dump

_LONGEST_LINE = 200
_MOST_STEPS = 12
_MOST_TOOLS = 10
"""With more, the tools that worked get no line of their own."""
_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)(?:\n {4,}(\S.*))?')

_ADVICE = {
    "blocked": "Give it what it needs with --provide, --bind or --context.",
    "denied": "It needs more than the sandbox permits. Give it a fake with --provide, or --allow.",
    "crash": "Mend the crash, or give it what it needs with --provide, --bind or --context.",
    "hang": "If it is only slow, raise --timeout.",
    "untried": "Raise --time, or fuzz it by itself.",
}
_NEEDS_A_VALUE = (
    "If it needs a particular value, save a call that works with `aifn invoke --save`, or use "
    "--bind NAME=VALUE. If it needs a database or a user, use --provide or --context."
)


def by_error(calls: list[FuzzCall]) -> list[list[FuzzCall]]:
    """Group calls whose errors differ only in their particulars, the commonest first."""
    groups: dict[str, list[FuzzCall]] = {}
    for call in calls:
        groups.setdefault(kind_of_error(call), []).append(call)
    return sorted(groups.values(), key=len, reverse=True)


class Report:
    """What a campaign has to tell. Its paths are the project's, and its secrets are masked."""

    def __init__(self, campaign: Campaign) -> None:
        self._campaign = campaign
        self._console = campaign.console
        self._sandbox = campaign.sequences.sandbox
        self._calls: dict[FuzzedTool, list[FuzzCall]] = {tool: [] for tool in campaign.tools}
        for call in (call for sequence in campaign.history for call in sequence):
            self._calls[call.tool].append(call)
        self._idle = [t for t, own in self._calls.items() if not any(c.has_succeeded for c in own)]
        self.working = [tool for tool in campaign.tools if tool not in self._idle]

    def show(self) -> None:
        """Print it for a person."""
        if not self._console.as_json:
            parts = [self.clean("\n".join(self._summary()))]
            parts += map(self._fault, by_fault(self._campaign.findings))
            parts += map(self.clean, [*self._denials(), *self._idle_tools()])
            self._console.terminal.print_text(as_text("\n\n".join(parts)))

    def conclude(self) -> int:
        """Report why the run fails, and with `--json` all the rest. Return the exit code."""
        campaign, is_strict = self._campaign, self._campaign.options.strict
        problems = [
            Problem(each.tool.target, self.clean(each.remark.message))
            for each in campaign.findings
            if each.remark.is_finding or is_strict
        ]
        failures = [*filter(None, [campaign.stopped_by])]
        if problems and self._console.as_json:  # A person has been shown each already.
            failures.append(Failure("check", "fuzzing found faults", problems))
        failures += self._untested(is_told=bool(problems))
        if campaign.catalog.undescribed:
            undescribed = campaign.catalog.undescribed
            failures.append(Failure("check", "some tools cannot be described", undescribed))
        rows = [self._row(tool) for tool in campaign.tools] if self._console.as_json else []
        return self._console.conclude(rows, failures) or int(bool(problems))

    def _untested(self, *, is_told: bool) -> list[Failure]:
        """A tool that never worked fails the run if it was asked for by name, or if none did."""
        campaign = self._campaign
        is_all = not self.working
        is_each_needed = is_all or campaign.options.strict
        idle = [
            t.target for t in self._idle if is_each_needed or t.target in campaign.catalog.named
        ]
        if not idle or (is_told and not self._console.as_json):
            return []
        if is_all:
            return [Failure("check", "nothing was tested, since no call succeeded")]
        return [Failure("check", f"no call to {join(idle)} succeeded")]

    def clean(self, text: str) -> str:
        """Give a text the project's paths, and mask its secrets."""
        return self._console.conceal(self._sandbox.in_project(text))

    def _relative(self, file: str) -> str:
        return self._sandbox.in_project(file).removeprefix(f"{self._console.folder}{os.sep}")

    def _cleaned(self, value: Any) -> Any:
        """Made-up arguments are no secrets, whatever their names, but a known secret is."""
        return mapped(value, lambda _, leaf: self.clean(leaf) if isinstance(leaf, str) else leaf)

    def _summary(self) -> Iterator[str]:
        tools, groups = self._campaign.tools, by_fault(self._campaign.findings)
        findings = sum(group[0].remark.is_finding for group in groups)
        calls = counted(sum(map(len, self._calls.values())), "call")
        yield (
            f"{len(self.working)} of {counted(len(tools), 'tool')} worked, in {calls}; "
            f"{counted(findings, 'finding')}, {counted(len(groups) - findings, 'warning')}"
        )
        for tool in tools if len(tools) <= _MOST_TOOLS else ():
            own, lines = self._calls[tool], self._unreached(tool)
            line = f"  {tool.target}: {sum(c.has_succeeded for c in own)} of {len(own)} succeeded"
            if lines and tool.file and tool not in self._idle:
                numbers = join([*map(str, lines)], "or")
                line += f"; none reached line {numbers} of {self._relative(tool.file)}"
            yield line

    def _unreached(self, tool: FuzzedTool) -> list[int]:
        return sorted(tool.lines.difference(*(call.answer.lines for call in self._calls[tool])))

    def _fault(self, group: list[Finding]) -> str:
        finding = group[0]
        label = "FINDING" if finding.remark.is_finding else "WARNING"
        lines = [self._line(finding.remark.message), *map(self.clean, self._place(finding))]
        if finding.is_flaky:
            lines.append("It did not happen again in a fresh copy, so it is only a warning.")
        elif finding.calls and not finding.is_confirmed:
            lines.append("The run ended before this could be confirmed in a fresh copy.")
        lines += self._how_to_repeat(finding)
        others = [*dict.fromkeys(f.tool.target for f in group if f.tool is not finding.tool)]
        if others:
            lines.append(f"Also in {join(others, 'and', most=8)}.")
        body = textwrap.indent("\n".join(lines), "  ")
        return f"{label} {finding.remark.rule} in {finding.tool.target}\n{body}"

    def _line(self, text: str) -> str:
        """Mask before cutting, since half a secret would not be recognised."""
        line = " ".join(self.clean(text).split())
        half = _LONGEST_LINE // 2
        return line if len(line) <= 2 * _LONGEST_LINE else f"{line[: 3 * half]} … {line[-half:]}"

    def _place(self, finding: Finding) -> Iterator[str]:
        """Of a traceback or a server's log, keep the innermost frame of the project's own."""
        failure = finding.calls[-1].answer.failure if finding.calls else None
        if failure is None:
            return
        yield from (self._line(str(problem)) for problem in failure.problems[:3])
        frames = _FRAME.findall(self._sandbox.in_project(failure.trace))
        project = f"{self._sandbox.project}{os.sep}"
        inside = (frame for frame in frames if frame[0].startswith(project))
        own = [frame for frame in inside if "site-packages" not in frame[0]]
        place = finding.calls[-1].answer.place.partition(" at ")[2]
        if place and not frames:
            yield f"at {self._relative(place)}"
        for file, number, name, code in (own or frames)[-1:]:
            yield f"at {self._relative(file)}:{number}, in {name}: {code}".removesuffix(": ")

    def _how_to_repeat(self, finding: Finding) -> list[str]:
        calls = shown_calls(finding)
        if len(calls) <= 1:
            return [self._command(finding)] if calls else []
        if len(calls) > _MOST_STEPS:
            return [f"It takes {len(calls)} calls; --save writes them as a case."]
        lines = ["- steps:"]
        for call, step in zip(calls, self._steps(calls), strict=True):
            lines.append(f"    - {dump.on_one_line(step)}")
            if call is calls[-1] and not call.answer.failure:
                lines.append(f"      # gave {self._line(self._result_of(call))}")
        return lines + (["  approve: true"] if any(c.tool.requires_approval for c in calls) else [])

    def _result_of(self, call: FuzzCall) -> str:
        return json_text.dumps(self._console.secrets.masked(call.answer.value))

    def _steps(self, calls: list[FuzzCall]) -> list[dict[str, Any]]:
        steps = steps_for(calls, [self._cleaned(call.arguments) for call in calls])
        for captures in (step.get("capture", {}) for step in steps):  # A pattern quotes a result.
            patterns = {k: v.text for k, v in captures.items() if isinstance(v, dump.Verbatim)}
            captures |= {name: dump.Verbatim(self.clean(text)) for name, text in patterns.items()}
        return steps

    def _command(self, finding: Finding) -> str:
        calls = shown_calls(finding)
        last, flags = calls[-1], [*written_flags(self._console.flags, self._console.secrets)]
        if last.answer.ending == "hang":
            flags.append(f"--timeout {self._campaign.options.timeout:g}")
        if len(calls) == 1:
            flags += ["--raw"] if last.step.breaks_schema and last.tool.is_served else []
            return " ".join([command_for(last.tool.target, self._cleaned(last.arguments)), *flags])
        approval = {"approve": True} if any(c.tool.requires_approval for c in calls) else {}
        file = dump.members({"version": 1, "cases": [approval | {"steps": self._steps(calls)}]}, 0)
        return " ".join(["aifn test /dev/stdin", *flags, f"<<'EOF'\n{file}\nEOF"])

    def _denials(self) -> Iterator[str]:
        """List what the sandbox refused each tool most often."""
        tools = {denial: ["at the start"] for denial in self._campaign.sequences.denied_at_start}
        for tool in self._campaign.tools:
            for denial in self._denials_of(tool):
                tools.setdefault(denial, []).append(tool.target)
        lines = [f"  {join(own, 'and', most=4)}: {denial}" for denial, own in tools.items()]
        if lines:
            yield "\n".join(["DENIED", *lines[:_MOST_TOOLS]])

    def _denials_of(self, tool: FuzzedTool) -> list[Denial]:
        found = {
            denial.allow: denial
            for call in reversed(self._calls[tool])
            for denial in call.answer.denials
        }
        counts = Counter(d.allow for call in self._calls[tool] for d in call.answer.denials)
        return [found[allow] for allow, _ in counts.most_common(2)]

    def _idle_tools(self) -> Iterator[str]:
        """List the tools that never worked, under what would help them."""
        by_advice: dict[str, dict[str, tuple[str, list[str]]]] = {}
        for tool in self._idle:
            error, advice = self._obstacle(tool)
            example = self._commonest_failure(tool)
            kind = kind_of_error(example) if example else ""
            by_advice.setdefault(advice, {}).setdefault(kind, (error, []))[1].append(tool.target)
        for advice, kinds in by_advice.items():
            lines = [f"{join(names, 'and', most=8)}: {error}" for error, names in kinds.values()]
            body = "\n".join([*lines, textwrap.fill(advice, 96)])
            yield f"NEVER WORKED\n{textwrap.indent(body, '  ')}"

    def _commonest_failure(self, tool: FuzzedTool) -> FuzzCall | None:
        """A denial says the most of why a tool never worked, and a refusal the least."""
        valid = [call for call in self._calls[tool] if not call.step.breaks_schema]
        denied = [call for call in valid if call.answer.ending == "denied"]
        reached = [call for call in valid if call.answer.ending != "refused"]
        return by_error(denied or reached or valid)[0][0] if valid else None

    def _obstacle(self, tool: FuzzedTool) -> tuple[str, str]:
        """Return a tool's commonest error, and what would help."""
        example = self._commonest_failure(tool)
        if example is None:
            return "it was not called", _ADVICE["untried"]
        error = textwrap.shorten(self._line(error_of(example)), _LONGEST_LINE, placeholder=" …")
        advice = _ADVICE.get(example.answer.ending, _NEEDS_A_VALUE)
        return error, advice if self._campaign.is_finished else f"{advice} More --time may help."

    def _row(self, tool: FuzzedTool) -> dict[str, Any]:
        calls = self._calls[tool]
        endings = Counter(call.answer.ending for call in calls)
        declined = by_error([call for call in calls if call.answer.ending == "declined"])
        own = [each for each in self._campaign.findings if each.tool is tool]
        error, advice = self._obstacle(tool) if tool in self._idle else (None, None)
        return {
            "tool": tool.target,
            "calls": len(calls),
            "reached": len(calls) - endings["refused"] - endings["blocked"],
            "declined": endings["declined"],
            "tool_errors": {self.clean(error_of(each[0])): len(each) for each in declined},
            "unreached_lines": self._unreached(tool),
            "succeeded": endings["success"],
            "obstacle": error,
            "advice": advice,
            "denials": self._cleaned([each._asdict() for each in self._denials_of(tool)]),
            "findings": [self._entry(each) for each in own if each.remark.is_finding],
            "warnings": [self._entry(each) for each in own if not each.remark.is_finding],
        }

    def _entry(self, finding: Finding) -> dict[str, Any]:
        calls, message = shown_calls(finding), finding.remark.message
        is_crash = calls and calls[-1].answer.ending in ("crash", "hang")
        failure = (calls[-1].answer.failure if is_crash else None) or Failure("check", message)
        sequence = [{"tool": call.tool.target, "arguments": call.arguments} for call in calls]
        has_command = len(calls) == 1 or (calls and os.name != "nt")  # That has no here-document.
        return {
            "rule": finding.remark.rule,
            "message": self.clean(message),
            "confirmed": finding.is_confirmed,
            "arguments": self._cleaned(calls[-1].arguments) if calls else {},
            "error": self._cleaned(failure.to_json()),
            "sequence": self._cleaned(sequence),
            "command": self._command(finding) if has_command else None,
        }


def shown_calls(finding: Finding) -> list[FuzzCall]:
    """Return a finding's calls or, if it could not be shrunk, those that it likely depends on."""
    is_long = len(finding.calls) > _MOST_STEPS or bool(finding.calls[-1].answer.error)
    if finding.is_confirmed or not is_long:
        return finding.calls
    return with_origins(finding.calls, evidence(finding))
