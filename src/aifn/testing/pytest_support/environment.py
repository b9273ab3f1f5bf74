"""The setting `env` in pytest's process, where one run may cover several projects."""

import contextlib
import os
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from aifn.host.errors import ConfigurationError
from aifn.host.settings import Settings
from aifn.testing.pytest_support.channel import Channel


class ProjectEnvironment:
    """Keeps the variables of one project in force, and no other project's."""

    def __init__(self, channel: str | None) -> None:
        flags = Channel(Path(channel)).read_request().options.flags if channel else {}
        self._profile = flags.get("profile")
        self._by_folder: dict[Path, dict[str, str]] = {}
        self._by_value: dict[str, dict[str, str]] = {}
        self._in_force: dict[str, str] = {}
        self._replaced: dict[str, str | None] = {}

    @contextlib.contextmanager
    def starting_in(self, here: Path, folders: list[Path]) -> Iterator[None]:
        """Set the variables for each `conftest.py` that pytest imports as it starts.

        One that lies above all the folders may import any project's code, so it gets them all.
        """

        def before_conftest(home: Path) -> None:
            if not all(folder.is_relative_to(home) for folder in folders):
                self.switch_to(home)

        wanted = {id(each): each for each in map(self._of, folders) if each}
        first, *others = wanted.values() or [self._of(here)]
        self._switch(dict(ChainMap(first, *others)) if others else first)
        sys.meta_path.insert(0, watcher := _ConftestWatcher(before_conftest))
        yield
        sys.meta_path.remove(watcher)

    def switch_to(self, folder: Path) -> None:
        """Set the variables of a folder's project."""
        if (wanted := self._of(folder)) is not self._in_force:
            self._switch(wanted)

    def _of(self, folder: Path) -> dict[str, str]:
        if folder not in self._by_folder:
            found = variables_for(folder, self._profile)
            self._by_folder[folder] = self._by_value.setdefault(repr(found), found)
        return self._by_folder[folder]

    def _switch(self, wanted: dict[str, str]) -> None:
        for name, before in self._replaced.items():
            if os.environ.get(name) != self._in_force[name]:
                # A `conftest.py` has set it. That stands, and is now this project's value too.
                self._in_force[name] = os.environ.get(name, self._in_force[name])
            elif before is None:
                del os.environ[name]
            else:
                os.environ[name] = before
        self._in_force, self._replaced = wanted, {name: os.environ.get(name) for name in wanted}
        os.environ.update(wanted)


class _ConftestWatcher:
    """Reports the folder of a `conftest.py` just before its import. pytest has no such hook."""

    def __init__(self, report: Callable[[Path], None]) -> None:
        self._report = report

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        spec = name.rpartition(".")[2] == "conftest" and PathFinder.find_spec(name, path)
        if spec and spec.origin:
            self._report(Path(spec.origin).parent)


def variables_for(folder: Path, profile: str | None) -> dict[str, str]:
    """Return the setting `env` of a folder's project."""
    with contextlib.suppress(ConfigurationError, OSError), contextlib.chdir(folder):
        return Settings.load(profile).env
    return {}  # Each case will say what is wrong.
