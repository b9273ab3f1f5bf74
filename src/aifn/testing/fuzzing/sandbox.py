"""The disposable copy of the project in which tools are fuzzed."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sandbox:
    """Made by the parent, and entered by each child before it imports any of the user's code."""

    project: Path
    copy: Path
    start: Path
    """The folder of the copy that stands for the one where the user is."""
    shortfall: str | None
    """Why the tools are not fully confined, if they are not."""

    @classmethod
    def create(cls, project: Path, start: Path, scratch: Path) -> "Sandbox":
        """Copy a project."""
        copy = scratch / "project"
        return cls(project, copy, copy / start.relative_to(project), "confinement is not built yet")

    def reset(self) -> None:
        """Make the copy as the project is."""
        shutil.rmtree(self.copy, ignore_errors=True)
        shutil.copytree(self.project, self.copy, ignore=shutil.ignore_patterns(".venv"))

    def enter(self) -> None:
        """Move this process into the copy, and confine it for good."""
        os.chdir(self.start)
