"""The copy of a project, and which of its files have changed."""

import contextlib
import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

_LARGEST_FILE = 100 * 2**20
_MOST_BYTES = 2**30
"""Beyond these sizes a file is linked, provided that the link cannot be written through."""
_PRIVILEGE_NOT_HELD = 1314
_MOST_FILES = 5000
"""Beyond this number the largest folders are linked, on the same condition."""
_LARGEST_HASHED = 2**20
_LEFT_OUT = {"__pycache__", ".mypy_cache", ".ruff_cache", ".pytest_cache", ".tox", ".nox"}
_MOST_NEIGHBOURS = 300
_MOST_OPEN = 30
_MOST_SURVEYED = 2000


def is_environment(folder: str | Path) -> bool:
    """Return whether a folder holds installed packages, which are linked and never copied."""
    marks = (f"{folder}/pyvenv.cfg", f"{folder}/conda-meta")
    return str(folder).endswith(f"{os.sep}node_modules") or any(map(os.path.exists, marks))


def is_no_project(folder: Path) -> bool:
    """Return whether a folder holds a bit of everything, as the user's home folder does."""
    places = (Path.home(), Path(tempfile.gettempdir()))
    return any(place.resolve().is_relative_to(folder) for place in places)


def is_within(path: str, folder: str | Path) -> bool:
    """Do as `Path.is_relative_to`, which is too slow to ask of every write."""
    return f"{path}{os.sep}".startswith(f"{str(folder).rstrip(os.sep)}{os.sep}")


def moved(text: str, old: Path, new: Path) -> str:
    """Rewrite each mention of a folder, or of a path in it."""
    if str(old) not in text or old == old.parent:
        return text
    return re.sub(rf"(?<![\w.~-]){re.escape(str(old))}(?![\w-]|\.\w)", lambda _: str(new), text)


def remove(path: str | Path) -> None:
    """Remove whatever is at a path, also if a tool has taken its permissions away."""
    paths, folders = [str(path)], []
    for each in paths:  # No recursion, since a tool may have nested a thousand folders.
        with contextlib.suppress(OSError):
            status = os.lstat(each)  # A junction of Windows is a link that passes for a folder.
            if stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0):
                folders.append(each)
                os.chmod(each, 0o700)
                paths += [f"{each}{os.sep}{name}" for name in os.listdir(each)]
            else:
                os.unlink(each)
    for folder in reversed(folders):
        with contextlib.suppress(OSError):
            os.rmdir(folder)


class ProjectCopy:
    """Stands for a project. What it leaves out can be read through links, if they are safe."""

    def __init__(
        self, project: Path, root: Path, scratch: Path, *, can_link: bool, is_whole: bool = False
    ) -> None:
        self.project = project
        self.root = root
        self.environments: list[Path] = []
        self._scratch = str(scratch)
        self._can_link = can_link
        self._is_whole = is_whole
        self.is_shallow = is_no_project(project)
        self._bytes = 0
        self._worktrees: set[str] = set()
        self._verdicts: dict[str, bool] = {}
        self._linked: set[str] = set()

    def make(self, start: Path | None = None) -> None:
        """Copy the project, for tools that `start` in a folder of it."""
        if self._can_link and not self.is_shallow:
            self._linked = self._largest_folders(start or self.project)
        self._copy(str(self.project), str(self.root))
        if self._can_link and not self.is_shallow:  # For a path such as `../server/main.py`.
            with contextlib.suppress(OSError):
                for name in sorted(os.listdir(self.project.parent))[:_MOST_NEIGHBOURS]:
                    if name != self.root.name:
                        (self.root.parent / name).symlink_to(self.project.parent / name)

    def _largest_folders(self, start: Path) -> set[str]:
        """Choose those for which there is no room. The nearest go in first, then the smallest."""
        way = [str(each) for each in (start, *start.parents) if each.is_relative_to(self.project)]
        room, linked = _MOST_FILES, set()
        for folder in way:
            inner = [path for path in _folders_in(folder)[0] if path not in way]
            for size, path in sorted((_size_of(path), path) for path in inner):
                if size > room:
                    linked.add(path)
                else:
                    room -= size
        return linked

    def restore(self, paths: Iterable[str]) -> None:
        """Make these paths of the copy as they are in the project."""
        root, done = str(self.root), "\0"
        paths = [*paths]
        paths += [git for git in self._worktrees if any(is_within(path, git) for path in paths)]
        for path in sorted(paths, key=lambda each: each.split(os.sep)):
            if is_within(path, root) and not is_within(path, done):
                done = path
                remove(path)
                with contextlib.suppress(OSError):
                    self._copy(f"{self.project}{path.removeprefix(root)}", path)

    def _copy(self, source: str, target: str) -> None:
        status = os.lstat(source)
        if stat.S_ISLNK(status.st_mode):
            self._copy_link(source, target)
        elif source.endswith(f".git{os.sep}objects") and stat.S_ISDIR(status.st_mode):
            _borrow_objects(source, target)
        elif source.endswith(f"{os.sep}.git") and _worktree_of(source):
            self._copy_worktree(source, target)
        elif self._is_left_out(source, status):
            if self._can_link or is_environment(source):
                _link(source, target)
        elif stat.S_ISDIR(status.st_mode):
            os.mkdir(target)
            for name in os.listdir(source):
                inner = os.path.join(source, name)
                if name not in _LEFT_OUT and inner != self._scratch:
                    with contextlib.suppress(PermissionError, FileNotFoundError):
                        self._copy(inner, f"{target}{os.sep}{name}")
        elif stat.S_ISREG(status.st_mode):
            _copy_file(source, target, status)

    def _is_left_out(self, source: str, status: os.stat_result) -> bool:
        if self._is_whole or source == str(self.project):
            return False
        if stat.S_ISDIR(status.st_mode):
            if is_environment(source):
                self.environments.append(Path(source))
                return True
            return self.is_shallow or source in self._linked
        return self._can_link and self._is_too_large(source, status.st_size)

    def _is_too_large(self, source: str, size: int) -> bool:
        if size > _LARGEST_HASHED and source not in self._verdicts:
            self._verdicts[source] = size > _LARGEST_FILE or self._bytes > _MOST_BYTES
            self._bytes += 0 if self._verdicts[source] else size
        return self._verdicts.get(source, False)

    def _copy_worktree(self, source: str, target: str) -> None:
        """Give a git worktree a repository of its own, or commits would go to the real one."""
        own = Path(_worktree_of(source))
        self._copy(os.path.realpath(own / (own / "commondir").read_text().strip()), target)
        for name in ("worktrees", "HEAD", "index"):
            remove(f"{target}/{name}")
            with contextlib.suppress(FileNotFoundError):
                shutil.copy2(own / name, target)
        self._worktrees.add(target)

    def _copy_link(self, source: str, target: str) -> None:
        """Keep a link into the project inside the copy, and any other pointing where it did."""
        text, end = os.readlink(source), os.path.realpath(source)
        if not is_within(end, self.project):
            text = end
        elif os.path.isabs(text) or ".." in text:
            text = os.path.relpath(end, os.path.dirname(source))
        _link(text, target)


def _link(text: str, path: str) -> None:
    """Make a symbolic link, or do without it where Windows lets only some users make one."""
    try:
        os.symlink(text, path)
    except OSError as error:
        if getattr(error, "winerror", None) != _PRIVILEGE_NOT_HELD:
            raise


def _folders_in(folder: str) -> tuple[list[str], int]:
    """Return a folder's ordinary folders, and how many entries it has in all."""
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        entries = [each for each in listing if each.name not in _LEFT_OUT and each.name != ".git"]
        folders = (each.path for each in entries if each.is_dir(follow_symlinks=False))
        return [path for path in folders if not is_environment(path)], len(entries)
    return [], 0


def _size_of(folder: str) -> int:
    """Count what there is to copy in a folder, until that is known to be too much."""
    size, pending = 0, [folder]
    while pending and size <= _MOST_FILES:
        inner, count = _folders_in(pending.pop())
        size += count
        pending += inner
    return size


def _worktree_of(file: str) -> str:
    """Return the folder to which the `.git` of a worktree points, if that is what this is."""
    with contextlib.suppress(OSError, UnicodeError):
        folder = Path(file).parent / Path(file).read_text().removeprefix("gitdir:").strip()
        if (folder / "commondir").is_file():
            return str(folder)
    return ""


def _borrow_objects(source: str, target: str) -> None:
    """Have git read the history where it is. It writes new objects in the copy."""
    os.makedirs(f"{target}/info")
    os.mkdir(f"{target}/pack")
    Path(target, "info", "alternates").write_bytes(os.fsencode(f"{source}\n"))


def _copy_file(source: str, target: str, status: os.stat_result) -> None:
    """Do as `shutil.copy2`, with a third of the system calls for a small file."""
    if status.st_size > _LARGEST_HASHED or os.name == "nt":
        shutil.copy2(source, target)
        return
    with open(source, "rb", buffering=0) as reading:
        writing = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode & 0o777)
        try:
            os.write(writing, reading.read(status.st_size))
            os.utime(writing, ns=(status.st_atime_ns, status.st_mtime_ns))
        finally:
            os.close(writing)


Stamp = tuple[int, ...] | None
"""Changes when a file is written. It is `None` if there is no file."""


def stamp_of(path: str) -> Stamp:
    """Look at a file without reading it."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino


def content_of(path: str, stamp: Stamp) -> object:
    """Return something that stays the same if a small file is written again as it was."""
    if stamp and stat.S_ISREG(stamp[0]) and stamp[1] <= _LARGEST_HASHED:
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            return stamp[0], hashlib.sha1(file.read(), usedforsecurity=False).digest()
    return stamp


def stamps_under(folders: Iterable[Path]) -> Iterator[tuple[str, Stamp]]:
    """Look at everything in some folders."""
    for top in folders:
        yield str(top), stamp_of(str(top))
        for folder, inner, files in os.walk(top):
            inner[:] = [name for name in inner if name != "__pycache__"]
            for path in (f"{folder}{os.sep}{name}" for name in (*inner, *files)):
                yield path, stamp_of(path)


class Journal:
    """Knows what has changed because it is told of each write, just before it happens."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[Stamp, object]] = {}
        self._recent: set[str] = set()
        self._opened: dict[str, None] = {}

    def note(self, path: str, *, stays_open: bool) -> None:
        """Remember a file as it is, since it is about to be written."""
        if path not in self._seen:
            stamp = stamp_of(path)
            self._seen[path] = stamp, content_of(path, stamp)
        self._recent.add(path)
        if stays_open:
            self._opened[path] = None

    def changes(self) -> list[str]:
        """List what has changed since the last time."""
        # A database or a log is written long after it was opened, and that is not announced.
        opened = [*self._opened]
        changed = []
        for path in {*self._recent, *opened[:_MOST_OPEN], *opened[-_MOST_OPEN:]}:
            stamp, (old_stamp, old_content) = stamp_of(path), self._seen[path]
            if path in self._recent or stamp != old_stamp:
                self._seen[path] = stamp, content_of(path, stamp)
                if self._seen[path][1] != old_content:
                    changed.append(path)
        self._recent.clear()
        return changed

    def written(self) -> Collection[str]:
        """List all that may have changed since the journal began."""
        return self._seen


class Survey:
    """Knows what has changed by looking at every file, where writes cannot be watched."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._first = self._last = dict(stamps_under(folders))

    def changes(self) -> list[str]:
        """List what has changed since the last time, unless there is too much to look at."""
        if len(self._first) > _MOST_SURVEYED:
            return []
        before, self._last = self._last, dict(stamps_under(self._folders))
        return [*{path for path, _ in before.items() ^ self._last.items()}]

    def written(self) -> Collection[str]:
        """List all that has changed since the survey began."""
        return {path for path, _ in self._first.items() ^ set(stamps_under(self._folders))}
