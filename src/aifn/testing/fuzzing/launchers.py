"""Letting `npx` and `uvx` start a server from the user's cache, without writing to it.

Neither runs with a cache that is read-only. So each gets one whose upper folders are its own, with
links to the user's packages below.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from aifn.testing.fuzzing.copying import ProjectCopy

HINT = "nothing is downloaded while fuzzing; to fetch a server, run `aifn list` on it first"
CONFIGURATIONS = (".npmrc", ".config/uv")
"""These name the registry, under which the packages are cached."""


class _Launcher(NamedTuple):
    cache_variable: str
    variables: dict[str, str]
    depths: dict[str, int]
    """For each part of its cache that is needed, how many levels of folders it writes in."""


_NPM = _Launcher(
    "npm_config_cache",
    {"npm_config_offline": "true", "npm_config_update_notifier": "false"},
    {"_cacache/content-*": 0, "_cacache/index-*": 3},
)
_UV = _Launcher(
    "UV_CACHE_DIR",
    {"UV_OFFLINE": "1", "UV_NO_SYNC": "1", "UV_LINK_MODE": "copy"},
    {"simple-*": 0, "flat-*": 0, "archive-*": 1, "environments-*": 2, "git-*": 2}
    | {"wheels-*": 4, "sdists-*": 5},
)
_LAUNCHERS = {"npx": _NPM, "npm": _NPM, "uvx": _UV, "uv": _UV}


class Launchers:
    """Make it while the home folder is still the user's own."""

    def __init__(self, scratch: Path) -> None:
        variable, home = os.environ.get, Path.home()
        npm = variable("npm_config_cache") or variable("NPM_CONFIG_CACHE") or home / ".npm"
        uv = variable("UV_CACHE_DIR") or Path(variable("XDG_CACHE_HOME") or home / ".cache", "uv")
        self._caches = {_NPM.cache_variable: Path(npm), _UV.cache_variable: Path(uv)}
        self._scratch = scratch
        own, copied = Path(npm, "_npx").absolute(), scratch / _NPM.cache_variable / "_npx"
        self._installed = ProjectCopy(own, copied, scratch, can_link=False, is_whole=True)

    @property
    def were_used(self) -> bool:
        """Whether any child has run one."""
        return any((self._scratch / name).exists() for name in self._caches)

    def variables_for(self, words: list[str]) -> dict[str, str]:
        """If a command is a launcher's, give it its cache, and say how it is to run."""
        launcher = _LAUNCHERS.get(Path(words[0]).stem) if words else None
        if launcher is None:
            return {}
        cache = self._scratch / launcher.cache_variable
        own = self._caches[launcher.cache_variable].absolute()
        with contextlib.suppress(FileExistsError):
            cache.mkdir()
            for pattern, depth in launcher.depths.items():
                for part in own.glob(pattern):
                    (cache / part.relative_to(own)).parent.mkdir(exist_ok=True)
                    _mirror(part, cache / part.relative_to(own), depth)
        if launcher is _NPM:
            self._copy_installed(words)
        return launcher.variables | {launcher.cache_variable: str(cache)}

    def _copy_installed(self, words: list[str]) -> None:
        """Copy the packages that a command names. npx would take a link for a broken install."""
        for file in self._installed.project.glob("*/package.json"):
            with contextlib.suppress(FileExistsError, ValueError):
                names = json.loads(file.read_bytes()).get("dependencies", {})
                if any(name in word for name in names for word in words[1:]):
                    target = self._installed.root / file.parent.name
                    shutil.copytree(file.parent, target, symlinks=True)

    def restore(self, written: Iterable[str]) -> None:
        """Undo what a server has written beside its own code."""
        self._installed.restore(set(written) - {str(self._installed.root)})


def _mirror(source: Path, target: Path, depth: int) -> None:
    if source.is_symlink():
        target.symlink_to(source.readlink())
    elif depth and source.is_dir():
        target.mkdir()
        for inner in source.iterdir():
            _mirror(inner, target / inner.name, depth - 1)
    elif not source.name.startswith(".") and source.suffix != ".lock":
        target.symlink_to(source)
