"""Keeping the modules of one project from standing in for another's of the same name."""

import sys
from pathlib import Path
from types import ModuleType

from aifn.common.user_code import is_the_users
from aifn.host.importing import put_on_path


class ProjectImports:
    """Puts away what was imported for one project while another's cases run."""

    def __init__(self) -> None:
        self._root: Path | None = None
        self._path, self._names = list(sys.path), set(sys.modules)
        self._put_away: dict[Path, tuple[list[str], dict[str, ModuleType]]] = {}

    def switch_to(self, root: Path) -> None:
        """Make this project's folders and modules the ones in force."""
        if self._root is not None and self._root != root:
            folders = [folder for folder in sys.path if folder not in self._path]
            names = [name for name in sys.modules.keys() - self._names if _is_in(name, folders)]
            self._put_away[self._root] = list(sys.path), {n: sys.modules.pop(n) for n in names}
            sys.path[:], modules = self._put_away.pop(root, (self._path, {}))
            sys.modules.update(modules)
        if self._root != root:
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
