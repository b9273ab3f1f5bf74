"""Things that were opened together and are closed together."""

import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from aifn.functions.marker import recorded_options
from aifn.functions.runtime.calling_thread import loop_is_running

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
        self._defer(manager.__exit__)
        return value

    async def enter_async(self, manager: contextlib.AbstractAsyncContextManager[Any]) -> Any:
        """Enter an async context manager until the lifetime ends. Await it on the loop."""
        value = await manager.__aenter__()
        self._defer(manager.__aexit__)
        return value

    async def adopt(self, instance: object, wait: Wait) -> None:
        """Dispose of an instance when the lifetime ends, in the first way that it offers."""
        if isinstance(instance, contextlib.AbstractAsyncContextManager):
            await wait(self.enter_async(instance))
        elif aclose := disposer(instance, "aclose"):
            self._defer(lambda *_: aclose())
        elif isinstance(instance, contextlib.AbstractContextManager):
            self.enter(instance)
        elif close := disposer(instance, "close"):
            self._defer(lambda *_: close())

    def _defer(self, exit_: _Exit) -> None:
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


def disposer(instance: object, name: str) -> Callable[[], object] | None:
    """Find `close` or `aclose`, unless it is one of the tools, such as `close(ticket_id)`."""
    method: Callable[[], object] | None = getattr(instance, name, None)
    if not callable(method) or recorded_options(method):
        return None
    try:
        inspect.signature(method).bind()
    except TypeError:
        return None
    except ValueError:  # Written in C, with no signature to go by.
        pass
    return method
