"""A return value or an exception, as an object that can cross between threads and tasks."""

from collections.abc import Awaitable, Callable
from typing import Any


class Completion:
    """How something ended.

    `SystemExit` and `KeyboardInterrupt` travel in one too: raised in a task or a thread of ours,
    they would end the loop or the thread instead of reaching the caller.
    """

    __slots__ = ("error", "value")

    def __init__(self, value: Any = None, error: BaseException | None = None) -> None:
        self.value = value
        self.error = error

    def unwrap(self) -> Any:
        """Return the value, or raise the exception."""
        if self.error is not None:
            raise self.error
        return self.value


def capture(function: Callable[[], object]) -> Completion:
    """Call a function and keep whatever comes of it."""
    try:
        return Completion(function())
    except BaseException as error:
        return Completion(error=error)


async def settle(awaitable: Awaitable[object]) -> Completion:
    """Await something and keep whatever comes of it."""
    try:
        return Completion(await awaitable)
    except GeneratorExit:
        raise
    except BaseException as error:
        return Completion(error=error)
