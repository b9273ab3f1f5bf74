"""The state of one call, and the things that were opened for it."""

import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from aifn.common.scoped import Scoped
from aifn.functions.call_arguments import AIFunctionArguments
from aifn.functions.cancellation import CancellationToken, WithdrawingToken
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


@dataclass(slots=True)
class Call:
    """One invocation, from the building of its instance to its clean-up."""

    arguments: AIFunctionArguments
    token: CancellationToken
    wait: Wait
    """The only way for a step to await what is not another step: see `drivers.py`."""
    lifetime: Lifetime = field(default_factory=Lifetime)
    """What is closed when the call ends."""
    on_abandon: list[Callable[[], object]] = field(default_factory=list)
    """Called if the call is abandoned, to take the shared objects that it holds out of use."""
    building: tuple[object, ...] = ()
    """The services that are waiting for the one now being made."""
    caller_left: bool = False
    tool: Any = None
    """The tool and its arguments, for its dependencies: see `binding/dependencies.py`."""

    @property
    def withdrawn(self) -> bool:
        """Whether the caller has given up, so that whatever the tool returns is no success."""
        return self.caller_left or (
            isinstance(self.token, WithdrawingToken) and self.token.cancelled
        )


current_call: contextvars.ContextVar[Call | None] = contextvars.ContextVar("call", default=None)


def as_current(call: Call) -> Scoped[Call | None]:
    """If a call has services, let those that are looked up by hand in this block belong to it."""
    return Scoped(current_call, current_call.get() if call.arguments.services is None else call)
