"""What is set for a while and then put back: context variables and environment variables."""

import contextvars
import os
from collections.abc import Mapping
from typing import Any, Generic, Self, TypeVar

_T = TypeVar("_T")

Variables = Mapping[str, str | None]
"""Values by name. `None` removes a variable."""

_applied: list["Environment"] = []
"""A process has one environment, so those that overlap in time have to know of each other."""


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


class Environment:
    """The variables of the setting `env`, and over them those of one case."""

    def __init__(self, configured: Variables, own: Variables | None = None) -> None:
        self.own = own or {}
        self.variables = {**configured, **self.own}
        self._before: dict[str, str | None] = {}

    def apply(self) -> None:
        """Set the variables, unless that has been done."""
        if self.variables and self not in _applied:
            self._before = {name: os.environ.get(name) for name in self.variables}
            _applied.append(self)
            set_variables(self.variables)

    def restore(self) -> None:
        """Undo `apply`. A variable that a later environment has set is left for it to restore."""
        if self not in _applied:
            return
        later = _applied[_applied.index(self) + 1 :]
        _applied.remove(self)
        for name, value in self._before.items():
            heir = next((each for each in later if name in each.variables), None)
            if heir is None:
                set_variables({name: value})
            else:
                heir._before[name] = value

    def __enter__(self) -> Self:
        self.apply()
        return self

    def __exit__(self, *exception: object) -> None:
        self.restore()


def case_environment(*, with_settings: bool = False) -> dict[str, str | None]:
    """Return the variables that the running case has set, with `None` for those it removed.

    `with_settings` adds those of the setting `env`.
    """
    tables = (each.variables if with_settings else each.own for each in _applied)
    return {name: value for table in tables for name, value in table.items()}


def set_variables(variables: Variables) -> None:
    """Set variables for good."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
