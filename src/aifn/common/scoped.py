"""Setting a context variable for the length of a block, and the one that has a scope's state."""

import contextvars
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class Scoped(Generic[_T]):
    """A class, since each call enters several and `contextmanager` costs four times as much."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: contextvars.ContextVar[_T], value: _T) -> None:
        self._variable = variable
        self._value = value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._variable.reset(self._token)


state_in_force = contextvars.ContextVar[dict[Any, Any]]("state")


def scope_state() -> dict[Any, Any]:
    """Return a dictionary that the running call shares with the rest of its case or REPL session.

    Under `aifn serve` it lasts for one call, since the next may be another client's. Outside a
    host's call it is always a new one.
    """
    return state_in_force.get({})
