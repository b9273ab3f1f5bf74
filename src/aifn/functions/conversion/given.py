"""Telling what the caller sent from what a validator made of it."""

import contextvars
from collections import deque
from functools import cached_property

from pydantic_core import PydanticCustomError

from aifn.functions.runtime.scoped import Scoped

WRONG_KIND = "aifn_wrong_kind"
COLLECTIONS = (list, tuple, set, frozenset, deque)


class _Given:
    def __init__(self, values: object) -> None:
        self._roots = [values]

    @cached_property
    def identities(self) -> set[int]:
        """Worked out only when something is about to be refused."""
        return _identities(self._roots)

    def add(self, value: object) -> None:
        self._roots.append(value)
        if "identities" in vars(self):
            self.identities |= _identities([value])


def _identities(roots: list[object]) -> set[int]:
    found: set[int] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if id(value) not in found:
            found.add(id(value))
            if isinstance(value, dict):
                pending += [*value, *value.values()]
            elif isinstance(value, COLLECTIONS):
                pending += value
    return found


_given: contextvars.ContextVar[_Given] = contextvars.ContextVar("given")


def validating(values: object) -> Scoped[_Given]:
    """Treat these values, at any depth, as the caller's for the length of the block."""
    return Scoped(_given, _Given(values))


def count_as_given(value: object) -> None:
    """Add a value that was read out of the caller's text."""
    _given.get().add(value)


def wrong_kind(value: object) -> object:
    """Refuse a value of the wrong kind, unless it is the work of the author's own validator.

    A validator that splits "1,2" into strings for a `list[int]` relies on pydantic to go on from
    there, so such values are left to pydantic's usual rules.
    """
    if id(value) in _given.get().identities:
        raise refusal()
    return value


def refusal() -> PydanticCustomError:
    """Make the error for a value that is not what the schema asks for."""
    return PydanticCustomError(WRONG_KIND, "not what the schema asks for")
