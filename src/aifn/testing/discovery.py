"""Finding the case files under a folder, and those that a search leaves out."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from aifn.console.failures import Failure
from aifn.console.output import CASE_SUFFIXES

_NEVER_THE_USERS = {".git", ".hg", ".jj", "__pycache__", "node_modules", "site-packages"}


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
        return any((folder.parent / name).exists() for name in ("pyproject.toml", "setup.py"))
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
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
