"""The result of running a case. It is plain data, so that another process can report it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from aifn.console.failures import Failure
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
    recording: tuple[str, str] | None = None
    """Under `--record`, the case's key and what a plugin recorded, which has yet to be replayed."""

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
