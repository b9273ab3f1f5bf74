"""The modules that are the user's own, as they were when they were imported."""

import contextlib
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import linecache
import sys
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

_NOT_THE_USERS = (Path(importlib.__file__).parent.parent, Path(__file__).parent.parent)


class SourceFile(NamedTuple):
    """A file's bytes, and the code that they were compiled to."""

    text: bytes | None
    code: CodeType | None = None


@functools.lru_cache(maxsize=4096)
def is_the_users(file: str | None) -> bool:
    """Say whether a file is Python source that is neither installed, Python's own nor aifn's."""
    path = Path(file or "")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    if path.suffix != ".py" or is_installed:
        return False
    return not any(path.is_relative_to(folder) for folder in _NOT_THE_USERS)


def read(file: str) -> bytes | None:
    """Give a file's bytes, or `None` if it has gone."""
    try:
        return Path(file).read_bytes()
    except OSError:
        return None


def forget_users_modules() -> dict[str, ModuleType]:
    """Have each of the user's modules run again at its next import. Give those that there were."""
    modules = {name: module for name, module in list(sys.modules.items()) if name != "__main__"}
    own = {name: module for name, module in modules.items() if is_the_users(_file_of(module))}
    for name in own:
        del sys.modules[name]
        # A package with no `__init__.py` stays, and `from package import name` would look there.
        package, _, attribute = name.rpartition(".")
        if package in modules and package not in own:
            vars(modules[package]).pop(attribute, None)
    importlib.invalidate_caches()
    linecache.clearcache()
    return own


def reinstate(modules: dict[str, ModuleType]) -> None:
    """Undo `forget_users_modules`, and whatever has been imported in their place."""
    forget_users_modules()
    sys.modules.update(modules)
    for name, module in modules.items():
        package, _, attribute = name.rpartition(".")
        if package in sys.modules and package not in modules:
            setattr(sys.modules[package], attribute, module)


def _file_of(module: object) -> str | None:
    """Look without asking the module, which would make a lazy one load."""
    file = inspect.getattr_static(module, "__file__", None)
    return file if isinstance(file, str) else None


class SourceRecorder:
    """An import hook that notes the exact source of each of the user's modules.

    It also bypasses their cached bytecode, which Python trusts after an edit that keeps a file's
    size and falls within the same second.
    """

    def __init__(self) -> None:
        self.sources: dict[str, SourceFile] = {}

    def install(self) -> None:
        """Begin to record, for the rest of the process's life."""
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[object, ...]) -> None:
        """Hear of the files that are run without being imported, as by `runpy`."""
        code = arguments[0] if event == "exec" else None
        file = code.co_filename if isinstance(code, CodeType) else ""
        if file and file not in self.sources and is_the_users(file):
            self.sources[file] = SourceFile(read(file))
            with contextlib.suppress(OSError):  # Its own loader would trust this too far.
                Path(importlib.util.cache_from_source(file)).unlink()

    def changed(self) -> list[str]:
        """List the files that differ from what was imported."""
        return [file for file, source in list(self.sources.items()) if read(file) != source.text]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        is_plain = spec and type(spec.loader) is importlib.machinery.SourceFileLoader
        if spec and is_plain and is_the_users(spec.origin):
            spec.loader = self.loader(name, str(spec.origin))
        return spec

    def loader(self, name: str, file: str) -> importlib.machinery.SourceFileLoader:
        """Make a loader that records what it reads."""
        return _RecordingLoader(name, file, self.sources)


def loader_for(name: str, file: str) -> importlib.machinery.SourceFileLoader:
    """Make a loader for a file that no finder would find, which a recorder still hears of."""
    recorder = next((f for f in sys.meta_path if isinstance(f, SourceRecorder)), None)
    return (recorder.loader if recorder else importlib.machinery.SourceFileLoader)(name, file)


class _RecordingLoader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, file: str, sources: dict[str, SourceFile]) -> None:
        super().__init__(name, file)
        self._sources = sources

    def get_code(self, fullname: str) -> CodeType:
        text = self.get_data(self.path)
        self._sources[self.path] = SourceFile(text)  # It counts even if it does not compile.
        code = compile(text, self.path, "exec", dont_inherit=True)
        self._sources[self.path] = SourceFile(text, code)
        return code
