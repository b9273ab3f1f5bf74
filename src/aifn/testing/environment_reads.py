"""Noticing that code has read an environment variable and kept its value.

A module that reads `DB_URL` as it is imported never sees the value that a later case sets, and that
case would use the real database in silence. pytest loads this module early, so it imports little.
"""

import dis
import functools
import os
import sys
from collections.abc import Collection, Iterator
from types import FrameType, MethodType
from typing import Any, NamedTuple

from aifn.common.user_code import is_the_users

_PLUMBING = ("os", "collections.abc", "_collections_abc", __name__)
_KEEP_NOTHING = ("aifn.", "_pytest.", "dotenv.")


class Reader(NamedTuple):
    """Code that keeps what it reads."""

    module: str
    when: str
    is_the_users: bool
    cached: Any = None
    """A function with `lru_cache`, which forgets if its cache is cleared."""
    may_forget: bool = False
    """It is a test's own code, or stores what a fixture may well reset, or what may not last."""


class EnvironmentReads:
    """Records who reads `os.environ` while a module is imported, or to fill a cache."""

    def __init__(self) -> None:
        self._by_name: dict[str, dict[Reader, str | None]] = {}
        self._wholes: dict[Reader, dict[str, str]] = {}
        self._iterating = 0
        self._plain = type(os.environ)

    def start(self) -> None:
        """Begin to record. `os.environ` stays the same object, since modules hold on to it."""
        reads = self

        class Watched(self._plain):  # type: ignore[name-defined, misc]
            def __getitem__(self, name: str) -> Any:
                reads._note_one(name)
                return super().__getitem__(name)

            def __iter__(self) -> Any:
                reads._note_all()
                return super().__iter__()

        os.environ.__class__ = Watched

    def stop(self) -> None:
        """Record no more."""
        os.environ.__class__ = self._plain

    def of(self, name: str) -> Iterator[tuple[Reader, str | None]]:
        """Yield whoever still holds a value of a variable, and that value."""
        from_wholes = {reader: whole.get(name) for reader, whole in self._wholes.items()}
        for reader, value in (from_wholes | self._by_name.get(name, {})).items():
            if reader.cached is None or reader.cached.cache_info().currsize:
                yield reader, value

    def _value(self, name: str) -> str | None:
        try:
            return self._plain.__getitem__(os.environ, name)
        except KeyError:
            return None

    def _note_one(self, name: str) -> None:
        caller = _caller()
        reader = None if id(caller) == self._iterating else _reader_behind(caller)
        if reader:
            self._by_name.setdefault(name, {})[reader] = self._value(name)

    def _note_all(self) -> None:
        """A settings class reads them all. So does a library that starts a process, harmlessly."""
        caller = _caller()
        self._iterating = id(caller)
        reader = _reader_behind(caller)
        if reader and reader.is_the_users:
            names: Collection[str] = [*self._plain.__iter__(os.environ)]
            self._wholes[reader] = {name: self._value(name) or "" for name in names}


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _PLUMBING:
        frame = frame.f_back
    return frame


def _reader_behind(caller: FrameType) -> Reader | None:
    """Find the innermost code on a stack that is likely to keep what is read."""
    if str(caller.f_globals.get("__name__")).startswith(_KEEP_NOTHING):
        return None
    frame: FrameType | None = caller
    suspect = None
    while frame:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        is_own = is_the_users(code.co_filename)
        if code.co_name == "<module>" and module not in ("__main__", "__mp_main__"):
            is_test = module.rpartition(".")[2].startswith(("conftest", "test_"))
            return Reader(module, "as it was imported", is_own, may_forget=is_test)
        function = _function_of(frame) if is_own else None
        if hasattr(type(function), "cache_info"):
            return Reader(module, f"in the cached function {code.co_name}", is_own, function)
        if is_own and dis.opmap["STORE_GLOBAL"] in code.co_code[::2]:
            return Reader(module, f"in {code.co_name}", is_own, may_forget=True)
        if suspect is None and is_own and _may_store(frame):
            suspect = Reader(module, f"in {code.co_name}", is_own, may_forget=True)
        frame = frame.f_back
    return suspect


def _function_of(frame: FrameType) -> object:
    """Return what a running function or method is known as, with its decorators."""
    first, *others = frame.f_code.co_qualname.split(".")
    found = frame.f_globals.get(first)
    for name in others:
        found = getattr(found, name, None) if isinstance(found, type) else None
    return found.__func__ if isinstance(found, MethodType) else found


def _may_store(frame: FrameType) -> bool:
    """Whether a function fills an attribute, a closure or a global table, as a singleton does."""
    code = frame.f_code
    if code.co_name in ("__init__", "__post_init__"):  # Its caller decides how long that lasts.
        return False
    operations = code.co_code[::2]
    writes_item = dis.opmap["STORE_SUBSCR"] in operations or "setdefault" in code.co_names
    return (
        dis.opmap["STORE_ATTR"] in operations
        or isinstance(_function_of(frame), functools.cached_property)
        or (dis.opmap["STORE_DEREF"] in operations and bool(code.co_freevars))
        or (writes_item and any(type(frame.f_globals.get(name)) is dict for name in code.co_names))
    )
