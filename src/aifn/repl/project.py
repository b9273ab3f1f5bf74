"""The user's code under the session's settings, kept up to date with both.

Everything here runs the user's code, and so belongs on the tool thread.
"""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aifn.common import user_code
from aifn.console.console import CommandConsole
from aifn.functions.errors import AifnError
from aifn.functions.wording import join
from aifn.host.collecting import Tool
from aifn.host.hosted import HostedFunction
from aifn.host.project import folders_up_from
from aifn.host.settings import Settings
from aifn.repl.swapping import swap_bodies
from aifn.repl.workspace import ALL, Workspace
from aifn.testing.contracts.changes import Terms, changes_between, terms_of

_RESET = "state was reset"
_NO_CHANGES = "no schema changed"
_MOST_CHANGES_SHOWN = 20


class Project:
    """Keeps the loaded tools up to date with the files on disk, and reports each reload."""

    def __init__(self, console: CommandConsole, targets: list[str]) -> None:
        self.flags: Mapping[str, Any] = console.flags
        self._console = console
        self._targets = targets or [ALL]
        self._recorder = user_code.SourceRecorder()
        self._recorder.install()
        self.workspace = self._open(self.flags)

    def _open(self, flags: Mapping[str, Any]) -> Workspace:
        os.chdir(self._console.folder)
        settings = Settings.load(**flags)
        for folder in folders_up_from(self._console.folder):  # A nearer one may yet be written.
            file = str(folder / "pyproject.toml")
            self._recorder.sources.setdefault(file, user_code.Source(user_code.read(file)))
        return Workspace(self._console, settings, self._targets)

    def function(self, name: str) -> HostedFunction:
        """Give the function that a name means. A whole target need not have been loaded."""
        self.refresh(name)
        if not self.workspace.known_as(name) and ("." in name or ":" in name):
            self.workspace.host.one_tool(name)
            name = self.load(name)[0].target
        return self.workspace.function(self.workspace.find(name))

    def load(self, target: str) -> list[Tool]:
        """Add a target's tools, now and at each reload."""
        self.refresh()
        with self._console.at_home():
            tools = self.workspace.load(target)
        if target not in self._targets:
            self._targets.append(target)
        return tools

    def configure(self, flags: Mapping[str, Any]) -> None:
        """Apply new flags. If they are invalid, raise and keep the old ones."""
        self.refresh()
        trial = self._open(flags)
        try:
            trial.check()
        except BaseException:
            trial.scope.environment.restore()
            raise
        self.flags = flags
        if self.workspace.apply(trial.settings):
            trial.scope.environment.restore()
        else:
            self._replace(trial, f"{_RESET}, since it depended on what has changed")

    def refresh(self, wanted: str = "") -> None:
        """Bring edits into effect, or raise what is wrong with them."""
        if self._is_abandoned(self.workspace):
            self.reload("after a call was abandoned")
        elif files := self._recorder.changed():
            names = join([self._short(file) for file in files], "and", most=3)
            if swap_bodies(files, self._recorder.sources, self.workspace.tools.values()):
                self._console.terminal.note(f"reloaded {names}; state was kept\n  {_NO_CHANGES}")
            else:
                self.reload(names, wanted)

    def _is_abandoned(self, workspace: Workspace) -> bool:
        """Return whether a call that never ended still holds the workspace's thread."""
        return workspace.worker is not self._console.worker

    def _short(self, file: str) -> str:
        path, folder = Path(file), self._console.folder
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)

    def reload(self, cause: str, wanted: str = "") -> None:
        """Import all the user's modules anew. If that fails, all stays as it was."""
        is_abandoned = self._is_abandoned(self.workspace)
        before = {} if is_abandoned else _terms(self.workspace)
        sources, modules = dict(self._recorder.sources), user_code.forget_users_modules()
        self._recorder.sources.clear()
        try:
            new = self._open(self.flags)
            broken = [e for t, e in new.failures.items() if t not in self.workspace.failures]
            if broken and not is_abandoned and not new.known_as(wanted):
                new.scope.environment.restore()
                raise broken[0]
        except BaseException:
            user_code.reinstate(modules)
            self._recorder.sources.clear()
            self._recorder.sources.update(sources)
            raise
        details = [] if is_abandoned else _schema_changes(before, new)
        lines = [f"reloaded {cause}; {_RESET}", *details, *broken]
        self._replace(new, "\n  ".join(map(str, lines)))

    def _replace(self, new: Workspace, message: str) -> None:
        old, self.workspace = self.workspace, new
        self._console.terminal.note(message)
        try:
            self.close(old)
        except Exception as error:  # The old code's clean-up is no reason not to run the new.
            self._console.warn(f"closing the old state failed: {self._console.failure_of(error)}")

    def close(self, workspace: Workspace | None = None) -> None:
        """Close the instances and services, unless an abandoned call holds them."""
        workspace = workspace or self.workspace
        if self._is_abandoned(workspace):
            workspace.scope.environment.restore()
        else:
            workspace.close()


def _schema_changes(before: dict[str, Terms], workspace: Workspace) -> list[str]:
    changes = [str(change) for change in changes_between(before, _terms(workspace))]
    if len(changes) > _MOST_CHANGES_SHOWN:
        changes[_MOST_CHANGES_SHOWN:] = [f"and {len(changes) - _MOST_CHANGES_SHOWN} more"]
    return changes or [_NO_CHANGES]


def _terms(workspace: Workspace) -> dict[str, Terms]:
    terms = {}
    for target, tool in workspace.tools.items():
        with contextlib.suppress(AifnError):  # A call of that tool will say what is wrong.
            terms[target] = terms_of(workspace.built(tool).unwrap())
    return terms
