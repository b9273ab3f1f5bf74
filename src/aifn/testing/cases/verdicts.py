"""The result of running a case. It is plain data, so that another process can report it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from aifn.console.failures import Failure
from aifn.functions.errors import Problem
from aifn.functions.secrets import Secrets
from aifn.testing.cases.yaml.edit import Edit
from aifn.testing.discovery import shown

_MOST_PRINTED = 10_000

Status = Literal["failed", "updated", "passed", "skipped", "xfailed"]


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

    def fail(self, failure: Failure) -> None:
        """Record a failure. The first one stands."""
        self.status, self.failure, self.update = "failed", self.failure or failure, None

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

    def to_json(self) -> dict[str, Any]:
        """Return a form that `from_json` reads."""
        failure = self.failure and [
            self.failure.kind,
            self.failure.message,
            [[*problem] for problem in self.failure.problems],
            self.failure.trace,
        ]
        update = self.update and [[[*edit] for edit in self.update.edits], *self.update[1:]]
        plain = {"file": str(self.file), "failure": failure, "update": update}
        return vars(self) | plain | {"tools": [[*use] for use in self.tools]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Undo `to_json`."""
        verdict = cls(**data)
        if data["failure"]:
            kind, message, problems, trace = data["failure"]
            verdict.failure = Failure(kind, message, [Problem(*each) for each in problems], trace)
        if data["update"]:
            edits, *rest = data["update"]
            verdict.update = Update([Edit(*each) for each in edits], *rest)
        verdict.file, verdict.tools = Path(data["file"]), [ToolUse(*use) for use in data["tools"]]
        return verdict
