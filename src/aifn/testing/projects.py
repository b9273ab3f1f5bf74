"""Finding case files, and the project, modules and pytest set-up that each belongs to."""

import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from aifn.common.errors import ConfigurationError
from aifn.common.user_code import is_the_users
from aifn.common.wording import relative_path
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.output import CASE_SUFFIXES
from aifn.host.importing import is_file_reference, put_on_path, split_reference
from aifn.host.settings import (
    FILE_NAMES,
    Settings,
    check_plugin_tables,
    folders_up_from,
    is_repository,
    project_files,
)

_NEVER_THE_USERS = {".git", ".hg", ".jj", "__pycache__", "node_modules", "site-packages"}

_OWN_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
_SHARED_FILES = ("pyproject.toml", "tox.ini", "setup.cfg")
_SECTION = re.compile(rb"(?m)^\s*\[(?:tool[.:])?pytest\b")


@dataclass
class Discovery:
    """What a search for case files found."""

    files: list[Path] = field(default_factory=list)
    left_out: list[Path] = field(default_factory=list)
    """Files that are in a hidden folder or a build's output, or that are not named quite right."""


def discover(paths: list[Path], suffixes: tuple[str, ...] = CASE_SUFFIXES) -> Discovery:
    """Search folders, following links. A path that is a file is taken whatever it is called."""
    found, seen = Discovery(), set[Path]()
    for path in paths:
        if not path.exists():
            raise Failure("usage", f"there is no file or folder {shown(path)}")
        found.files += (
            _candidates(path, suffixes, seen, found.left_out) if path.is_dir() else [path]
        )
    first_names = {file.resolve(): file for file in reversed(found.files)}
    found.files = [*reversed(first_names.values())]
    found.left_out = [file for file in found.left_out if file.resolve() not in first_names]
    return found


def holds_copies(folder: Path) -> bool:
    """Return whether a folder is hidden, or is the `build` or `dist` of a package."""
    if folder.name in ("build", "dist"):
        return any((folder.parent / name).exists() for name in (*FILE_NAMES, "setup.py"))
    return folder.name.startswith(".")


def _candidates(
    folder: Path, suffixes: tuple[str, ...], seen: set[Path], left_out: list[Path]
) -> Iterator[Path]:
    if folder.resolve() in seen or (folder / "pyvenv.cfg").exists():
        return
    seen.add(folder.resolve())
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        left_out.append(folder / f"* ({error.strerror})")
        return
    misnamed = rf"(?i){suffixes[0].split('.')[1]}\.(?:ya?ml(?:\.txt)?|json)$"
    for entry in (entry for entry in entries if not entry.is_dir()):
        if entry.name.endswith(suffixes):
            yield folder / entry.name
        elif re.search(misnamed, entry.name) and folder.name != "workflows":
            left_out.append(folder / entry.name)
    for inner in (Path(e) for e in entries if e.is_dir() and e.name not in _NEVER_THE_USERS):
        if holds_copies(inner):
            left_out += [*_candidates(inner, suffixes, set(seen), left_out)]
        else:
            yield from _candidates(inner, suffixes, seen, left_out)


def left_out_message(files: list[Path]) -> str:
    """Tell the user of files that were not run, and how to run them."""
    names = ", ".join(map(shown, files[:10])) + (", …" if len(files) > 10 else "")
    return (
        f"not run: {names}. A search skips hidden folders and a package's build output, and takes "
        f"only files called *{CASE_SUFFIXES[0]}; to run another, name it"
    )


def shown(path: Path) -> str:
    """Write a path relative to the current folder, if it is inside that."""
    here = Path.cwd()
    return path.relative_to(here).as_posix() if path.is_relative_to(here) else str(path)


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
        if not is_file_reference(file) or file.startswith("@"):
            return reference
        return self._moved_to(self.start / Path(file).expanduser(), reference)

    def from_root(self, file: Path | str) -> str:
        """Write the path of a file that was named in the starting folder as it is from the root."""
        path = self.start / Path(file).expanduser()
        if not path.is_relative_to(self.root) and path.is_relative_to(Path.home()):
            return (Path("~") / path.relative_to(Path.home())).as_posix()
        return relative_path(path, self.root)

    def portable_flags(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Do the same for the files that flags name."""
        changed = dict(flags)
        if "plugin" in flags:
            changed["plugin"] = [self.portable(each) for each in flags["plugin"]]
        if "mcp_config" in flags:
            changed["mcp_config"] = [self.from_root(each) for each in flags["mcp_config"]]
        for name in flags.keys() & {"provide", "patch"}:
            changed[name] = {k: self.portable(v) for k, v in flags[name].items()}
        return changed

    def found(self, reference: str) -> str:
        """Let a reference name a Python file that is beside this file, if the root has none."""
        file = split_reference(reference)[0]
        if not file.endswith(".py") or (self.root / file).exists():
            return reference
        return self._moved_to(self.beside / file, reference)

    def _moved_to(self, path: Path, reference: str) -> str:
        """Let a reference begin with this path from the root, if there is such a file."""
        rest = reference.removeprefix(split_reference(reference)[0])
        return relative_path(path, self.root) + rest if path.exists() else reference


def variables_for(folder: Path, profile: str | None, *, strictly: bool = False) -> dict[str, str]:
    """Return the setting `env` of a folder's project.

    Faulty settings give none, since each case will say what is wrong. With `strictly`, they raise.
    """
    tolerated = (OSError,) if strictly else (OSError, ConfigurationError)
    with contextlib.suppress(*tolerated), contextlib.chdir(folder):
        settings = Settings.load(profile)
        others = {name for name in settings.plugin_tables if not name.lower().startswith("env")}
        if strictly and settings.plugin_tables.keys() - others and not settings.plugins:
            installed = metadata.entry_points(group="aifn.plugins").names
            check_plugin_tables(settings, [*others, *installed])  # It may be a misspelt `env`.
        return settings.env
    return {}


class ProjectImports:
    """Puts away what was imported for one project while another's cases run."""

    def __init__(self) -> None:
        self._root: Path | None = None
        self._path, self._names = list(sys.path), set(sys.modules)
        self._put_away: dict[Path, tuple[list[str], dict[str, ModuleType]]] = {}

    def switch_to(self, root: Path) -> None:
        """Make this project's folders and modules the ones in force."""
        if root == self._root:
            return
        if self._root is not None:
            folders = [folder for folder in sys.path if folder not in self._path]
            names = [name for name in sys.modules.keys() - self._names if _is_in(name, folders)]
            self._put_away[self._root] = list(sys.path), {n: sys.modules.pop(n) for n in names}
            sys.path[:], modules = self._put_away.pop(root, (self._path, {}))
            sys.modules.update(modules)
        put_on_path([root / "src", root])
        self._root = root

    def forget(self) -> None:
        """Have the other projects' modules imported again too."""
        self._put_away.clear()


def _is_in(name: str, folders: list[str]) -> bool:
    attributes = getattr(sys.modules[name], "__dict__", {})
    # A package with no `__init__.py` has folders only.
    places = [
        attributes.get("__file__") or f"{p}/__init__.py" for p in attributes.get("__path__", [""])
    ]
    return any(is_the_users(p) and Path(p).is_relative_to(f) for p in places for f in folders)


def needs_pytest(files: set[Path], reasons: list[str], console: CommandConsole) -> bool:
    """Return whether one of these reasons, or the project's pytest set-up, calls for pytest.

    Raises:
        Failure: One does, and pytest is not installed.
    """
    folders = {file.parent for file in files}
    governing = {each for folder in folders for each in governing_folders(folder, console.folder)}
    conftests = sorted(filter(Path.is_file, (each / "conftest.py" for each in governing)))
    guards = [f"{shown(file)} may guard these cases with fixtures" for file in conftests]
    reason = next(iter(reasons + guards), None)
    if not (reason or any(map(_has_configuration, governing)) or _has_own_plugins()):
        return False
    is_installed = bool(importlib.util.find_spec("pytest"))
    if is_installed or not reason:
        return is_installed
    raise Failure(
        "usage",
        f"{reason}, so the cases must run through pytest, which is not installed here; "
        "run `pip install pytest`",
    )


def _has_own_plugins() -> bool:
    """Return whether the environment gives pytest a plugin that may be the team's own."""
    others = (each for each in metadata.entry_points(group="pytest11") if each.name != "aifn")
    # A package that was not installed from an index has this file.
    return any(map(os.environ.get, ("PYTEST_PLUGINS", "PYTEST_ADDOPTS"))) or any(
        each.dist and (each.dist.read_text("direct_url.json") or not each.dist.read_text("RECORD"))
        for each in others
    )


def warn_of_unused_guards(console: CommandConsole, folder: Path, *, may_go_on: bool = True) -> None:
    """Say that autouse fixtures do not apply to a command that calls tools without pytest.

    Raises:
        Failure: There are such fixtures, and the command may not go on without them.
    """
    files = (each / "conftest.py" for each in governing_folders(folder, console.folder))
    guard = next((f for f in files if f.is_file() and b"autouse" in f.read_bytes()), None)
    if guard:
        message = (
            f"the fixtures in {shown(guard)} apply only when cases run, so not to these calls; "
            "give fakes with --provide or --bind"
        )
        if not may_go_on:
            raise Failure("approval", f"{message}, and pass --yes to go on without the fixtures")
        console.warn(message)


def governing_folders(folder: Path, start: Path) -> list[Path]:
    """List the folders whose `conftest.py` applies to a folder's cases, the nearest first."""
    above = [*folders_up_from(folder)]
    for index, each in enumerate(above):
        is_below_start = each != start and each.is_relative_to(start)
        if (_has_configuration(each) and not is_below_start) or is_repository(each):
            return above[: index + 1]
    known = [start, *(file.parent for file in project_files(folder))]
    return above[: max((above.index(each) for each in known if each in above), default=0) + 1]


def _has_configuration(folder: Path) -> bool:
    shared = (folder / name for name in _SHARED_FILES)
    return any((folder / name).is_file() for name in _OWN_FILES) or any(
        _SECTION.search(file.read_bytes()) for file in shared if file.is_file()
    )
