"""The setting `env` in pytest's process, where one run may cover several projects."""

import contextlib
from pathlib import Path

from aifn.functions.environment import environment
from aifn.host.errors import ConfigurationError
from aifn.host.settings import Settings
from aifn.testing.pytest_support.channel import Channel


class ProjectEnvironment:
    """Keeps the variables of one project in force, and no other project's."""

    def __init__(self, channel: str | None) -> None:
        flags = Channel(Path(channel)).read_request().options.flags if channel else {}
        self._profile = flags.get("profile")
        self._by_folder: dict[Path, dict[str, str]] = {}
        self._in_force: dict[str, str] = {}
        self._undo = contextlib.ExitStack()

    def switch_to(self, folder: Path) -> None:
        """Set the variables of a folder's project."""
        if folder not in self._by_folder:
            self._by_folder[folder] = variables_for(folder, self._profile)
        if (wanted := self._by_folder[folder]) != self._in_force:
            self._undo.close()
            self._undo.enter_context(environment(wanted, {}))
            self._in_force = wanted


def variables_for(folder: Path, profile: str | None) -> dict[str, str]:
    """Return the setting `env` of a folder's project."""
    with contextlib.suppress(ConfigurationError), contextlib.chdir(folder):
        return Settings.load(profile).env
    return {}  # Each case will say what is wrong.
