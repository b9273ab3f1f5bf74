"""Finding out whether a project's pytest set-up applies to a case file."""

import importlib.util
import itertools
import os
import re
from importlib import metadata
from pathlib import Path

from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.host.project import folders_up_from, is_repository, project_files
from aifn.testing.cases.model import Case
from aifn.testing.cases.options import RunOptions
from aifn.testing.discovery import shown

_OWN_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
_SHARED_FILES = ("pyproject.toml", "tox.ini", "setup.cfg")
_SECTION = re.compile(rb"(?m)^\s*\[(?:tool[.:])?pytest\b")


def needs_pytest(cases: list[Case], options: RunOptions, console: CommandConsole) -> bool:
    """Return whether a flag, a case's key or the project's pytest set-up calls for pytest.

    Raises:
        Failure: One does, and pytest is not installed.
    """
    folders = {file.parent for file in {case.file for case in cases}}
    governing = {each for folder in folders for each in governing_folders(folder, console.folder)}
    conftests = sorted(file for each in governing if (file := each / "conftest.py").is_file())
    reasons = itertools.chain(
        (f"{flag} is a flag of pytest" for flag in options.for_pytest),
        (f"the case {c.name!r} has marks or fixtures" for c in cases if c.marks or c.fixtures),
        (f"{shown(file)} may guard these cases with fixtures" for file in conftests),
    )
    reason = next(reasons, None)
    if not (reason or any(map(_has_configuration, governing)) or _has_own_plugins()):
        return False
    if (is_installed := bool(importlib.util.find_spec("pytest"))) or not reason:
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
    if guard := next((f for f in files if f.is_file() and b"autouse" in f.read_bytes()), None):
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
