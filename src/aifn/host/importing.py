"""Importing the user's modules and files, and telling a missing one from one that fails."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import itertools
import json
import os
import re
import shlex
import sys
import traceback
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from aifn.common.errors import LoadError, TargetError, TargetNotFoundError, summarize
from aifn.common.user_code import loader_for
from aifn.common.wording import did_you_mean, relative_path
from aifn.host.frameworks import package_of
from aifn.host.settings import FILE_NAMES, folders_up_from

_MARK = re.compile(rb"@(?:aifn\.)?tool\b|\baifn\.tool\b|(?:from|import) aifn\b")
_NOT_TOOLS = re.compile(r"__main__|conftest|tests?|test_.*|venv")


def hint_to_install() -> str:
    """Give a sentence ending about the project's virtual environment, unless aifn runs in it."""
    beside = (each / name for each in folders_up_from(Path.cwd()) for name in (".venv", "venv"))
    active = [Path(os.environ["VIRTUAL_ENV"])] if os.environ.get("VIRTUAL_ENV") else []
    found = next((each for each in (*beside, *active) if (each / "pyvenv.cfg").is_file()), None)
    if found is None or found.resolve() == Path(sys.prefix).resolve():
        return ""
    programs = Path(relative_path(found, Path.cwd()), "Scripts" if os.name == "nt" else "bin")
    python, aifn = (shlex.quote((programs / name).as_posix()) for name in ("python", "aifn"))
    has_pip = any((found / programs.name).glob("pip*"))
    install = f"{python} -m pip install" if has_pip else f"uv pip install --python {python}"
    return (
        f". aifn is not running in this project's virtual environment; install it there with "
        f"`{install} {_source()}`, and run {aifn}"
    )


def _source() -> str:
    """Return where this aifn was installed from, in the form that pip takes."""
    origin = json.loads(metadata.distribution("aifn-kit").read_text("direct_url.json") or "{}")
    scheme = f"{origin['vcs_info']['vcs']}+" if "vcs_info" in origin else ""
    return shlex.quote(f"aifn-kit @ {scheme}{origin['url']}") if origin else "aifn-kit"


class Importer:
    """Imports as the project's own code would: the current folder and the project's come first."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = [f for f in dict.fromkeys([Path.cwd(), *folders]) if f.is_dir()]
        self._unshadowed: dict[str, ModuleType] = {}
        put_on_path(self._folders)

    def load(self, reference: str) -> Any:
        """Give what `module`, `module:attr`, `file.py` or `file.py:attr` names."""
        head, attributes = split_reference(reference)
        found = self.module(head)
        for name in attributes:
            found = attribute(found, name, head)
        return found

    def module(self, name: str) -> ModuleType:
        """Import a module by its dotted name, or a file by its path."""
        if is_file_reference(name):
            return self._file(_existing_file(name))
        if not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
            raise TargetNotFoundError(f"{name!r} is not the name of a module")
        self._refuse_shadowed(name.partition(".")[0])
        with blamed_on(name):
            try:
                return importlib.import_module(name)
            except ModuleNotFoundError as error:
                if not f"{name}.".startswith(f"{error.name}."):
                    raise
                missing = error.name
        hint = did_you_mean(missing, self.local_modules())
        raise TargetNotFoundError(f"there is no module {missing!r}{hint}")

    def local_modules(self) -> list[str]:
        """List the top-level modules and packages of the project."""
        paths = (p for f in self._folders for p in (*f.glob("*.py"), *f.glob("*/__init__.py")))
        return [path.parent.name if path.stem == "__init__" else path.stem for path in paths]

    def _refuse_shadowed(self, name: str) -> None:
        """Keep the user's `calendar.py` from silently standing for Python's, or the reverse."""
        if name not in sys.modules or self._unshadowed.get(name) is sys.modules[name]:
            return
        local = importlib.machinery.PathFinder.find_spec(name, [*map(str, self._folders)])
        loaded = getattr(sys.modules[name], "__file__", None)
        if local and local.origin and not (loaded and _is_same_file(loaded, local.origin)):
            raise TargetError(
                f"{name!r} could mean your {local.origin} or the module already loaded from "
                f"{loaded or 'Python itself'}; name your file by its path, as in "
                f"{Path(local.origin).name}:FUNCTION, or rename it"
            )
        self._unshadowed[name] = sys.modules[name]

    def _file(self, path: Path) -> ModuleType:
        file = path.resolve()
        with blamed_on(str(path)):
            for name in self._names_for(file):
                if _leads_to(name, file):
                    return importlib.import_module(name)
            return _import_under_new_name(file)

    def _names_for(self, file: Path) -> Iterator[str]:
        """Offer the names that other code would import it by, so that it is loaded only once."""
        module = file.parent if file.stem == "__init__" else file.with_suffix("")
        base = base_of(module)
        if base == module.parent and re.search(rb"(?m)^from \.", file.read_bytes()):
            # Its folder is a package all the same.
            base = next(filter(is_source_root, base.parents), base.parent)
        if base == module.parent or base not in self._folders:
            put_on_path([base], first=False)  # A script imports the files beside it.
        # A package of a monorepo imports itself by its own name, and not by its path from the top.
        own = [base] if base != module.parent and is_source_root(base) else []
        for folder in (*own, *sorted(self._folders, key=lambda f: -len(f.parts)), base):
            if module.is_relative_to(folder) and base.is_relative_to(folder):
                parts = module.relative_to(folder).parts
                if parts and all(part.isidentifier() for part in parts):
                    yield ".".join(parts)


def base_of(file: Path) -> Path:
    """Give the folder that a file's outermost package is in."""
    return next(
        folder
        for folder in file.parents
        if not (folder.name.isidentifier() and (folder / "__init__.py").is_file())
    )


def is_source_root(folder: Path) -> bool:
    """Say whether a folder is plainly one that packages are imported from."""
    signs = (*FILE_NAMES, "setup.py", "requirements.txt")
    return folder.name == "src" or any((folder / name).is_file() for name in signs)


def split_reference(reference: str) -> tuple[str, list[str]]:
    """Split `head:a.b` at its colon, which a Windows drive's is not."""
    head, colon, tail = reference.rpartition(":")
    if not colon or "/" in tail or "\\" in tail:
        return reference, []
    return head, tail.split(".") if tail else []


def is_file_reference(head: str) -> bool:
    """Say whether the part of a reference before its colon is a path."""
    return head.endswith(".py") or "/" in head or "\\" in head


def attribute(holder: object, name: str, label: str, suggestions: list[str] | None = None) -> Any:
    """Get an attribute, or say what may have been meant."""
    with blamed_on(f"{label}.{name}"), contextlib.suppress(AttributeError):
        return getattr(holder, name)
    public = [other for other in dir(holder) if not other.startswith("_")]
    hint = did_you_mean(name, suggestions or ()) or did_you_mean(name, public)
    raise TargetError(f"{label} has no {name!r}{hint}")


def submodules_with_marks(package: ModuleType) -> Iterator[str]:
    """Name the modules under a package that may mark tools. Importing others could do harm."""
    for folder in map(Path, vars(package).get("__path__", ())):
        for file in sorted(folder.rglob("*.py")):
            parts = file.relative_to(folder).with_suffix("").parts
            parts = parts[:-1] if parts[-1] == "__init__" else parts
            is_code = all(p.isidentifier() and not _NOT_TOOLS.fullmatch(p) for p in parts)
            if parts and is_code and _MARK.search(file.read_bytes()):
                yield ".".join([package.__name__, *parts])


def module_exists(name: str) -> bool:
    """Say whether a module could be imported, given that its parent has been."""
    try:
        return name in sys.modules or importlib.util.find_spec(name) is not None
    except (ImportError, ValueError):
        return False


@contextlib.contextmanager
def blamed_on(what: str, *, unless: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Turn a failure of the user's code, `sys.exit` included, into a `LoadError`."""
    try:
        yield
    except unless:
        raise
    except (Exception, SystemExit) as error:
        hint = ""
        if isinstance(error, ImportError):
            hint = _version_at_fault(error) + hint_to_install()
        raise LoadError(f"loading {what} failed: {summarize(error)}{hint}") from error


def _version_at_fault(error: ImportError) -> str:
    """Name an installed framework that lacks what was imported, or cannot import what it needs."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    package = package_of(error.name or "") or package_of(frame.f_globals.get("__name__", ""))
    names = metadata.packages_distributions().get(package, ()) if package else ()
    if not names:
        return ""
    return (
        f". The installed {names[0]} {metadata.version(names[0])} may be too old or too new. A "
        "server that needs other versions than aifn can run in an environment of its own, by --mcp"
    )


def _existing_file(name: str) -> Path:
    try:
        path = Path(name.replace("\\", "/")).expanduser()  # It may have been written on Windows.
        file = path / "__init__.py" if path.is_dir() else path
        if file.is_file():
            return file
        hint = did_you_mean(path, [str(other) for other in path.parent.glob("*.py")])
    except (OSError, RuntimeError, ValueError):  # Too long, of no user's home, or with a null.
        raise TargetNotFoundError(f"{name!r} is not a path that can be read") from None
    raise TargetNotFoundError(f"there is no file {file}{hint}")


def put_on_path(folders: list[Path], *, first: bool = True) -> None:
    """Add to `sys.path` those of the folders that exist and are not on it, in their order."""
    if new := [str(f) for f in folders if str(f) not in sys.path and f.is_dir()]:
        sys.path[:] = [*new, *sys.path] if first else [*sys.path, *new]
        importlib.invalidate_caches()


def _is_same_file(one: str, other: str | Path) -> bool:
    return Path(one).resolve() == Path(other).resolve()


def _leads_to(name: str, file: Path) -> bool:
    """Say whether importing `name` gives this file, without importing a stranger's package."""
    top = name.partition(".")[0]
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:
        return False
    if spec is None:
        return False
    if folders := spec.submodule_search_locations:
        return any(file.is_relative_to(Path(folder).resolve()) for folder in folders)
    return name == top and spec.origin is not None and _is_same_file(spec.origin, file)


def _import_under_new_name(file: Path) -> ModuleType:
    """Load a file whose own name is taken, or is no identifier."""
    for number in itertools.count(1):
        name = f"{file.stem.replace('.', '_')}_{number}"
        if name not in sys.modules:
            break
        if getattr(sys.modules[name], "__file__", None) == str(file):
            return sys.modules[name]
    loader = loader_for(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None, "a spec is always made when the loader is given"
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
