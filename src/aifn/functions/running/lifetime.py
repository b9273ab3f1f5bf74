"""Things that were opened together and are closed together."""

import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from aifn.functions.running.calling_thread import loop_is_running

Wait = Callable[[Awaitable[Any]], Awaitable[Any]]
_Exit = Callable[..., Any]


class Lifetime:
    """Like `AsyncExitStack`, but it needs no event loop and no clean-up can swallow a failure."""

    def __init__(self) -> None:
        self.made: dict[object, Any] = {}
        self.lock = threading.RLock()
        self._exits: list[tuple[_Exit, bool]] = []

    def enter(self, manager: contextlib.AbstractContextManager[Any]) -> Any:
        """Enter a context manager until the lifetime ends."""
        value = manager.__enter__()
        self.defer(manager.__exit__)
        return value

    async def enter_async(self, manager: contextlib.AbstractAsyncContextManager[Any]) -> Any:
        """Enter an async context manager until the lifetime ends. Await it on the loop."""
        value = await manager.__aenter__()
        self.defer(manager.__aexit__)
        return value

    def defer(self, exit_: _Exit) -> None:
        """Call a function when the lifetime ends, with the arguments of `__exit__`."""
        self._exits.append((exit_, loop_is_running()))

    async def close(self, wait: Wait, error: BaseException | None = None) -> None:
        """Close everything, newest first. Each sees the failure so far, and may replace it."""
        failure, traceback = error, error.__traceback__ if error else None
        while self._exits:
            try:
                await _run_exit(*self._exits.pop(), failure, wait)
            except BaseException as new:
                if new is not failure and new.__context__ is None:
                    new.__context__ = failure
                failure = new
        self.made.clear()
        if error is not None:  # Passing through a generator must not add to where it came from.
            error.__traceback__ = traceback
        if failure is not None and failure is not error:
            raise failure


async def _run_exit(
    exit_: _Exit, opened_on_loop: bool, error: BaseException | None, wait: Wait
) -> None:
    if opened_on_loop and not loop_is_running():
        await wait(_run_exit(exit_, opened_on_loop, error, lambda awaitable: awaitable))
        return
    result = exit_(type(error), error, error.__traceback__) if error else exit_(None, None, None)
    if inspect.isawaitable(result):
        await wait(result)
