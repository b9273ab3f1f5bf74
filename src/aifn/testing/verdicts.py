"""How a case or an eval ended, and the reports of that: for people, as JSON and as JUnit."""

import functools
import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args
from xml.etree import ElementTree

from aifn.common.secrets import Secrets
from aifn.common.wording import join
from aifn.console.failures import Failure
from aifn.console.output import write_or_fail
from aifn.console.terminal import as_text
from aifn.testing.projects import shown
from aifn.testing.yaml.edit import Edit

_MOST_PRINTED = 10_000

Status = Literal["failed", "updated", "passed", "skipped", "xfailed"]

_NOT_XML = re.compile("[\ufffe\uffff]")
_path = functools.lru_cache(maxsize=64)(Path)


class ToolUse(NamedTuple):
    """A tool that a case called, or one that counts towards coverage."""

    identity: str
    """The same for one tool under any of its targets."""
    target: str
    parameters: list[str] | None = None
    """All that a model can give. It is `None` if the case did not call the tool."""
    given: list[str] | None = None
    fault: str = ""
    """Why a configured tool or server could not be loaded or described."""


class Update(NamedTuple):
    """The edits that would make a case pass, and the text of the file that they are for."""

    edits: list[Edit]
    reasons: list[str]
    length: int
    digest: str


@dataclass
class Verdict:
    """How one run of a case ended."""

    file: Path
    line: int
    name: str
    status: Status = "passed"
    failure: Failure | None = None
    failed_at: int = 0
    """The line of the step that failed, if that is known."""
    reason: str = ""
    """Why it was skipped, or was expected to fail."""
    seconds: float = 0.0
    update: Update | None = None
    tools: list[ToolUse] = field(default_factory=list)
    details: dict[str, str] = field(default_factory=dict)
    """For a failure: the step's `arguments`, the `variables`, and what was `printed`."""
    recording: tuple[str, str] | None = None
    """Under `--record`, the case's key and what a plugin recorded, which has yet to be replayed."""
    revisions: dict[str, list[str]] = field(default_factory=dict)
    """For each server that it called, the revisions of MCP that were spoken."""
    turns: int = 1
    """How often it has to run, to be tested under each revision that is set."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Each case sends the parent two verdicts, and a `Path` is the slowest part to rebuild."""
        file, *others = vars(self).values()
        return _unpickled, (str(file), *others)

    def joined_with(self, later: "Verdict") -> "Verdict":
        """Add a run under other revisions to this one, which has not failed."""
        if not later.failure and (later.status, later.update) != (self.status, self.update):
            later.fail(Failure("check", "it ends differently under an earlier revision"))
        later.seconds += self.seconds
        later.tools = self.tools + later.tools  # Only the first run lists those that no case calls.
        if later.failure:
            later.details["earlier runs"] = " ".join(revisions_spoken([self]))
            return later
        for server, earlier in self.revisions.items():
            later.revisions[server] = [*dict.fromkeys(earlier + later.revisions.get(server, []))]
        return later

    def fail(self, failure: Failure) -> None:
        """Record a failure. The first one stands."""
        self.status, self.failure = "failed", self.failure or failure
        self.update = self.recording = None

    def keep_printed(self, text: str, secrets: Secrets) -> None:
        """Keep the end of what a case that failed has printed."""
        if self.failure and text.strip():
            shown = secrets.conceal(text[-2 * _MOST_PRINTED :]).strip("\n")
            is_long = len(shown) > _MOST_PRINTED
            self.details["printed"] = f"…{shown[-_MOST_PRINTED:]}" if is_long else shown

    @property
    def location(self) -> str:
        """The file and the line at which it failed, or else begins."""
        return f"{shown(self.file)}:{(self.failure and self.failed_at) or self.line}"


def _unpickled(file: str, *others: Any) -> Verdict:
    return Verdict(_path(file), *others)


def explanation(failure: Failure) -> str:
    """Return a failure's traceback and its message."""
    # A traceback ends with the exception, which the text has on one line.
    is_told = " ".join(failure.trace.split()).endswith(" ".join(failure.text.split()))
    return "\n".join(filter(None, [failure.trace, "" if is_told else failure.text]))


def with_details(verdict: Verdict, failure: Failure) -> str:
    """Return a failure's explanation, and under it what the step was given and printed."""
    revisions = ", ".join(f"{own[-1]} ({name})" for name, own in verdict.revisions.items())
    labelled = ({"revision": revisions} if revisions else {}) | verdict.details
    details = (
        f"{label}:\n{textwrap.indent(text, '  ')}" if "\n" in text else f"{label}: {text}"
        for label, text in labelled.items()
    )
    return "\n".join([explanation(failure), *details])


def for_people(verdict: Verdict) -> str:
    """Write a case's status, place and name, and under them why it failed or was updated."""
    heading = f"{verdict.status.upper()} {verdict.location} {verdict.name}"
    if verdict.failure:
        return f"{heading}\n{textwrap.indent(with_details(verdict, verdict.failure), '  ')}\n\n"
    reasons = verdict.update.reasons if verdict.update else filter(None, [verdict.reason])
    return "\n".join([heading, *(textwrap.indent(each, "  ") for each in reasons)])


def as_json(verdict: Verdict) -> dict[str, Any]:
    """Return a case's row of `--json`."""
    return {
        "name": verdict.name,
        "file": shown(verdict.file),
        "line": verdict.line,
        "status": verdict.status,
        "seconds": round(verdict.seconds, 6),
        "error": verdict.failure.to_json() if verdict.failure else None,
        **({"revisions": verdict.revisions} if verdict.revisions else {}),
        **(verdict.details if verdict.failure else {}),
    }


def counts(verdicts: Iterable[Verdict]) -> dict[str, int]:
    """Count the verdicts of each status."""
    counted = Counter(verdict.status for verdict in verdicts)
    return {status: counted[status] for status in get_args(Status)}


def tally(verdicts: Iterable[Verdict]) -> str:
    """Write a line such as `1 failed, 3 passed`."""
    return ", ".join(f"{count} {status}" for status, count in counts(verdicts).items() if count)


def revisions_spoken(verdicts: Iterable[Verdict]) -> list[str]:
    """Write a line for each server, which says under what it was tested."""
    spoken: dict[str, set[str]] = {}
    for verdict in verdicts:
        for server, revisions in verdict.revisions.items():
            spoken.setdefault(server, set()).update(revisions)
    return [f"{name} spoke MCP {join(sorted(own), 'and')}." for name, own in spoken.items()]


def write_junit(path: Path, verdicts: list[Verdict], errors: list[Failure]) -> None:
    """Write the report. An error is a fault outside any case."""
    suite = _element(
        "testsuite",
        name="aifn",
        tests=len(verdicts) + len(errors),
        failures=sum(verdict.status == "failed" for verdict in verdicts),
        errors=len(errors),
        skipped=sum(verdict.status in ("skipped", "xfailed") for verdict in verdicts),
        time=f"{sum(verdict.seconds for verdict in verdicts):.3f}",
    )
    suite.extend([*map(_case, verdicts), *map(_error, errors)])
    suites = _element("testsuites")
    suites.append(suite)
    write_or_fail(path, ElementTree.tostring(suites, "utf-8", xml_declaration=True) + b"\n")


def _case(verdict: Verdict) -> ElementTree.Element:
    file, time = shown(verdict.file), f"{verdict.seconds:.3f}"
    case = _element(
        "testcase", name=verdict.name, classname=file, file=file, line=verdict.line, time=time
    )
    if verdict.revisions:
        case.append(_element("properties"))
        for server, revisions in verdict.revisions.items():
            name, value = f"MCP revision of {server}", " ".join(revisions)
            case[0].append(_element("property", name=name, value=value))
    if verdict.failure:
        case.append(_failure("failure", verdict.failure, with_details(verdict, verdict.failure)))
    elif verdict.status in ("skipped", "xfailed"):
        case.append(_element("skipped", type=verdict.status, message=verdict.reason))
    return case


def _error(error: Failure) -> ElementTree.Element:
    case = _element("testcase", name=error.kind, classname="aifn")
    case.append(_failure("error", error, explanation(error)))
    return case


def _failure(tag: str, failure: Failure, text: str) -> ElementTree.Element:
    element = _element(tag, message=failure.message, type=failure.kind)
    element.text = _legal(text)
    return element


def _element(tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.Element(tag, {k: _legal(str(v)) for k, v in attributes.items()})


def _legal(text: str) -> str:
    return _NOT_XML.sub("\ufffd", as_text(text))
