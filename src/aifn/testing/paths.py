"""Where a case file's or a contract's targets are looked for, whatever the current folder."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from aifn.host.errors import ConfigurationError
from aifn.host.importing import split_reference
from aifn.host.project import project_files
from aifn.host.settings import Settings


@dataclass(frozen=True)
class ProjectPaths:
    """A file's project, its own folder, and the folder in which aifn was started."""

    root: Path
    beside: Path
    start: Path

    @classmethod
    def of(cls, file: Path, start: Path) -> Self:
        """Find a file's project. One that lies outside any belongs to where the user is."""
        beside = Path(os.path.normpath(start / file)).parent
        files = project_files(beside) or project_files(start)
        return cls(files[0].parent if files else start, beside, start)

    def settings(self, given: Mapping[str, Any]) -> Settings:
        """Load the project's settings. The current folder must be its root."""
        settings = Settings.load(**given)
        settings.further_folders = [self.beside, self.start]
        return settings

    def portable(self, reference: str) -> str:
        """Write a target that was typed in the starting folder as it is from the root."""
        file = split_reference(reference)[0]
        if (not file.endswith(".py") and "/" not in file) or file.startswith("@"):
            return reference
        path = self.start / Path(file).expanduser()
        return (
            Path(os.path.relpath(path, self.root)).as_posix() + reference[len(file) :]
            if path.exists()
            else reference
        )

    def from_root(self, file: Path | str) -> str:
        """Write the path of a file that was named in the starting folder as it is from the root."""
        path = self.start / Path(file).expanduser()
        if not path.is_relative_to(self.root) and path.is_relative_to(Path.home()):
            return (Path("~") / path.relative_to(Path.home())).as_posix()
        return Path(os.path.relpath(path, self.root)).as_posix()

    def portable_flags(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Do the same for the files that flags name."""
        changed = dict(flags)
        if "plugin" in flags:
            changed["plugin"] = [self.portable(each) for each in flags["plugin"]]
        if "mcp_config" in flags:
            changed["mcp_config"] = [self.from_root(each) for each in flags["mcp_config"]]
        if "provide" in flags:
            changed["provide"] = {k: self.portable(v) for k, v in flags["provide"].items()}
        return changed

    def found(self, reference: str) -> str:
        """Let a reference name a Python file that is beside this file, if the root has none."""
        file = split_reference(reference)[0]
        is_beside = (
            file.endswith(".py")
            and not (self.root / file).exists()
            and (self.beside / file).exists()
        )
        return (
            os.path.relpath(self.beside / file, self.root) + reference[len(file) :]
            if is_beside
            else reference
        )


def variables_for(folder: Path, profile: str | None) -> dict[str, str]:
    """Return the setting `env` of a folder's project."""
    with contextlib.suppress(ConfigurationError, OSError), contextlib.chdir(folder):
        return Settings.load(profile).env
    return {}  # Each case will say what is wrong.
