"""What plugins keep open, such as a connection, for longer than any one set of instances."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_T = TypeVar("_T")


class Keeper:
    """One command's kept things. Each has `close()`, and may have `reset()`."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Give the one thing for this key, making it if it is the first time."""
        if key not in self._kept:
            self._kept[key] = make()
        thing: _T = self._kept[key]
        return thing

    def __bool__(self) -> bool:
        return bool(self._kept)

    def reset(self) -> None:
        """Tell each that the state of the calls so far is to be forgotten."""
        for thing in self._kept.values():
            getattr(thing, "reset", lambda: None)()

    def close(self) -> None:
        """Close each."""
        with contextlib.ExitStack() as closing:
            for thing in self._kept.values():
                closing.callback(thing.close)
