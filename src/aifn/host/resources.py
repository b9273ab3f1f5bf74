"""Connections and other resources that plugins share between hosts."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

_T = TypeVar("_T")


class SharedResources:
    """Holds one object for each key until the command ends. Each has `close`, and may `reset`."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Return the object for this key, and make it on first use."""
        if key not in self._kept:
            self._kept[key] = make()
        thing: _T = self._kept[key]
        return thing

    def __bool__(self) -> bool:
        return bool(self._kept)

    def reset(self) -> None:
        """Tell each object to forget the state that calls have left in it."""
        for thing in self._kept.values():
            getattr(thing, "reset", lambda: None)()

    def close(self) -> None:
        """Close each."""
        with contextlib.ExitStack() as closing:
            for thing in self._kept.values():
                closing.callback(thing.close)
