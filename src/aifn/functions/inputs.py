"""What a caller hands to a function: the arguments, trusted values and a cancellation token."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, TypeVar, runtime_checkable

_T = TypeVar("_T")


@runtime_checkable
class ServiceProvider(Protocol):
    """Anything that finds a service by its type. A plain `dict` keyed by type will do."""

    def get(self, service_type: Any, /) -> Any:
        """Return the service, or `None` if there is none of that type."""


class AIFunctionArguments(dict[str, Any]):
    """The model's arguments by name, with the trusted `context` and `services` beside them.

    The mappings are copied. Built from another `AIFunctionArguments`, it keeps that one's context
    and services unless others are given.
    """

    __slots__ = ("context", "services")

    def __init__(
        self,
        arguments: Mapping[str, Any] | None = None,
        /,
        *,
        context: Mapping[Any, Any] | None = None,
        services: ServiceProvider | None = None,
    ) -> None:
        if arguments is not None and not isinstance(arguments, Mapping):
            raise TypeError(
                f"arguments must be a mapping, not {type(arguments).__name__}; "
                "JSON text goes to invoke_json"
            )
        super().__init__(arguments or ())
        if isinstance(arguments, AIFunctionArguments):
            context = arguments.context if context is None else context
            services = arguments.services if services is None else services
        self.context: dict[Any, Any] = dict(context or ())
        self.services: ServiceProvider | None = services

    @classmethod
    def of(cls, arguments: Mapping[str, Any] | None) -> "AIFunctionArguments":
        """Return `arguments` itself if it is an `AIFunctionArguments`, and otherwise wrap it."""
        return arguments if isinstance(arguments, cls) else cls(arguments)


class CancellationToken:
    """A request to stop a call. It is safe to share between threads.

    A tool gets the token of its call by declaring a parameter of this type. When `cancel` is
    called, an async tool is cancelled. A sync tool must check `cancelled`, or use `wait`.
    """

    def __init__(self) -> None:
        self._cancelled = False
        self._callbacks: dict[object, Callable[[], object]] = {}

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` has been called."""
        return self._cancelled

    def cancel(self) -> None:
        """Ask every call that holds this token to stop."""
        self._cancelled = True
        for key in list(self._callbacks):
            self._fire(key)

    def wait(self, timeout: float | None = None) -> bool:
        """Block until `cancel` is called or `timeout` seconds pass. Return `cancelled`."""
        fired = threading.Event()
        with self.watching(fired.set):
            return fired.wait(timeout)

    def watching(self, callback: Callable[[], object]) -> contextlib.AbstractContextManager[None]:
        """Call `callback` if the token is cancelled during the `with` block.

        It runs once, on the thread that calls `cancel`.
        """
        return _Watch(self, callback)

    async def run(self, awaitable: Awaitable[_T]) -> _T:
        """Await something, and cancel it if the token is cancelled.

        Like `asyncio.timeout`, this cancels the current task and starts no other. If the task is
        cancelled from outside, the token is cancelled too.
        """
        task: Any = asyncio.current_task()
        is_running, has_cancelled = True, False

        def cancel() -> None:
            nonlocal has_cancelled
            has_cancelled = is_running and task.cancel()

        self._callbacks[cancel] = lambda: call_soon(task.get_loop(), cancel)
        if self._cancelled:
            self._fire(cancel)
        try:
            return await awaitable
        except asyncio.CancelledError:
            is_running = False
            self.cancel()
            raise
        finally:
            is_running = False
            self._callbacks.pop(cancel, None)
            if has_cancelled:
                task.uncancel()

    def _fire(self, key: object) -> None:
        # An atomic pop stands in for a lock, so that a signal handler may cancel too.
        callback = self._callbacks.pop(key, None)
        if callback:
            callback()


class _Watch:
    def __init__(self, token: CancellationToken, callback: Callable[[], object]) -> None:
        self._token = token
        self._callback = callback

    def __enter__(self) -> None:
        self._token._callbacks[self] = self._callback
        if self._token._cancelled:
            self._token._fire(self)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._token._callbacks.pop(self, None)


class WithdrawingToken(CancellationToken):
    """The token of a caller who, once it fires, will take no result: so nothing may commit."""


def call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> None:
    """Schedule a callback from any thread, unless the loop has closed and nobody is waiting."""
    try:  # noqa: SIM105 - `suppress` would cost each call a microsecond.
        loop.call_soon_threadsafe(callback, *args)
    except RuntimeError:
        pass
