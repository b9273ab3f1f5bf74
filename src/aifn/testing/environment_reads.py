"""Noticing that code has read an environment variable and kept its value.

A module that reads `DB_URL` as it is imported never sees the value that a later case sets, and that
case would use the real database in silence. pytest loads this module early, so it imports little.
"""

import dis
import functools
import gc
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Collection, Iterator
from types import CodeType, FrameType, MethodType
from typing import Any, NamedTuple

from aifn.common.user_code import is_the_users

_PLUMBING = ("os", "collections.abc", "_collections_abc", __name__)
_KEEP_NOTHING = ("aifn.", "_pytest.", "dotenv.")

_IsFilled = Callable[[], bool]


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
        self._empty_places: dict[Reader, list[_IsFilled]] = {}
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

    def is_kept_by(self, reader: Reader) -> bool:
        """Return whether a reader is certain to hold what it read, and no fixture has reset it."""
        if not reader.may_forget:
            return True
        places = self._empty_places.get(reader, ())
        if any(is_filled() for is_filled in places):
            gc.collect()  # The object that holds it may have ended with an earlier case.
        return any(is_filled() for is_filled in places)

    def _value(self, name: str) -> str | None:
        try:
            return self._plain.__getitem__(os.environ, name)
        except KeyError:
            return None

    def _note_one(self, name: str) -> None:
        caller = _caller()
        reader = None if id(caller) == self._iterating else self._reader_for(caller)
        if reader:
            self._by_name.setdefault(name, {})[reader] = self._value(name)

    def _note_all(self) -> None:
        """A settings class reads them all. So does a library that starts a process, harmlessly."""
        caller = _caller()
        self._iterating = id(caller)
        reader = self._reader_for(caller)
        if reader and reader.is_the_users:
            names: Collection[str] = [*self._plain.__iter__(os.environ)]
            self._wholes[reader] = {name: self._value(name) or "" for name in names}

    def _reader_for(self, caller: FrameType) -> Reader | None:
        """Find who keeps what is being read, and note where it is about to be stored."""
        is_aifns = str(caller.f_globals.get("__name__")).startswith(_KEEP_NOTHING)
        keepers = [] if is_aifns else [*_keepers(caller)]
        if not keepers:
            return None
        reader = keepers[-1][0]
        if reader.may_forget:
            frames = (frame for _, frame in keepers if frame.f_code.co_name != "<module>")
            # If none is empty now, the function has read again and so relies on nothing kept.
            self._empty_places[reader] = [each for f in frames for each in _empty_places(f)]
        return reader


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _PLUMBING:
        frame = frame.f_back
    return frame


def _keepers(caller: FrameType) -> Iterator[tuple[Reader, FrameType]]:
    """Yield the code on a stack that may keep what is read, up to the first that is likely to."""
    frame: FrameType | None = caller
    while frame:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        is_own = is_the_users(code.co_filename)
        function = _function_of(frame) if is_own else None
        if code.co_name == "<module>" and module not in ("__main__", "__mp_main__"):
            is_test = module.rpartition(".")[2].startswith(("conftest", "test_"))
            yield Reader(module, "as it was imported", is_own, may_forget=is_test), frame
            return
        if hasattr(type(function), "cache_info"):
            yield Reader(module, f"in the cached function {code.co_name}", is_own, function), frame
            return
        if is_own and _may_store(frame):
            yield Reader(module, f"in {code.co_name}", is_own, may_forget=True), frame
        if is_own and dis.opmap["STORE_GLOBAL"] in code.co_code[::2]:
            return
        frame = frame.f_back


def _function_of(frame: FrameType) -> object:
    """Return what a running function or method is known as, with its decorators."""
    first, *others = frame.f_code.co_qualname.split(".")
    found = frame.f_globals.get(first)
    for name in others:
        found = getattr(found, name, None) if isinstance(found, type) else None
    return found.__func__ if isinstance(found, MethodType) else found


def _may_store(frame: FrameType) -> bool:
    """Whether a function fills a global, an attribute, a closure or a table, as singletons do."""
    code = frame.f_code
    operations = code.co_code[::2]
    if dis.opmap["STORE_GLOBAL"] in operations:
        return True
    if code.co_name in ("__init__", "__post_init__"):  # Its caller decides how long that lasts.
        return False
    writes_item = dis.opmap["STORE_SUBSCR"] in operations or "setdefault" in code.co_names
    return (
        dis.opmap["STORE_ATTR"] in operations
        or isinstance(_function_of(frame), functools.cached_property)
        or (dis.opmap["STORE_DEREF"] in operations and bool(code.co_freevars))
        or (writes_item and bool(_tables(frame)))
    )


def _tables(frame: FrameType) -> list[dict[Any, Any]]:
    """Return the dictionaries that a function names, of those that outlive its call."""
    code, variables = frame.f_code, frame.f_locals
    first = variables.get(code.co_varnames[0]) if code.co_argcount else None
    found = [variables.get(name) for name in code.co_freevars]
    for name in code.co_names:
        found += frame.f_globals.get(name), _attribute(first, name)
    return [each for each in found if type(each) is dict]


def _empty_places(frame: FrameType) -> Iterator[_IsFilled]:
    """Yield a test for each empty place that a function both looks at and fills.

    That is how a singleton is made, as in `if _client is None: _client = Client(…)`.
    """
    code = frame.f_code
    for name in _loaded_and_stored(code, "GLOBAL"):
        yield from _if_empty(functools.partial(frame.f_globals.get, name))
    for name in _loaded_and_stored(code, "DEREF") & {*code.co_freevars}:
        yield from _if_empty(functools.partial(lambda name: frame.f_locals.get(name), name))
    attributes = _loaded_and_stored(code, "ATTR")
    if isinstance(_function_of(frame), functools.cached_property):
        attributes = frozenset([code.co_name])
    for owner in _owners(frame) if attributes else ():
        for name in attributes:
            yield from _if_empty(functools.partial(lambda o, n: _attribute(o(), n), owner, name))
    for table in _tables(frame) if _looks_up_items(code) else ():
        yield functools.partial(lambda table, size: len(table) > size, table, len(table))


def _if_empty(get: Callable[[], object]) -> Iterator[_IsFilled]:
    if get() is None:
        yield lambda: get() is not None


def _owners(frame: FrameType) -> Iterator[Callable[[], object]]:
    """Yield what has attributes that a function could set. Its `self` is not kept alive."""
    code = frame.f_code
    for name in frame.f_globals.keys() & code.co_names:
        yield functools.partial(frame.f_globals.get, name)
    first = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    if type(first).__weakrefoffset__:
        yield weakref.ref(first)


def _attribute(owner: object, name: str) -> object:
    """Return a stored attribute or `None`, without running a property."""
    found = inspect.getattr_static(owner, name, None)
    return None if isinstance(found, functools.cached_property) else found


@functools.cache
def _loaded_and_stored(code: CodeType, kind: str) -> frozenset[str]:
    instructions = [*dis.get_instructions(code)]
    stored = {each.argval for each in instructions if each.opname == f"STORE_{kind}"}
    asked = (f"LOAD_{kind}", "LOAD_CONST")  # A constant, for `hasattr`.
    return frozenset(
        name
        for name in stored
        if any(each.opname in asked and each.argval == name for each in instructions)
    )


def _looks_up_items(code: CodeType) -> bool:
    """Whether a function asks if a table has a key, and is not one that only adds records."""
    asks = {"get", "setdefault", "KeyError"} & {*code.co_names}
    return bool(asks) or dis.opmap["CONTAINS_OP"] in code.co_code[::2]
