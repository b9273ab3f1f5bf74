"""An async connection that callers on any thread and any event loop can use."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

_C = TypeVar("_C")
_CLOSING_SECONDS = 10


class BackgroundConnection(Generic[_C]):
    """Keeps an async connection open on a background thread until `close()`."""

    def __init__(self, manager: contextlib.AbstractAsyncContextManager[_C]) -> None:
        self._loop = asyncio.new_event_loop()
        self._opened: asyncio.Future[_C] = self._loop.create_future()
        self._closing = asyncio.Event()
        self._holding = self._loop.create_task(self._hold(manager))
        self._thread = threading.Thread(target=self._run, name="aifn-connection", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
            if not self._opened.done():
                self._holding.cancel()
            runner.run(asyncio.wait([self._holding]))

    async def _hold(self, manager: contextlib.AbstractAsyncContextManager[_C]) -> None:
        try:
            async with manager as connection:
                self._opened.set_result(connection)
                await self._closing.wait()
        except (Exception, SystemExit) as error:  # Once it is open, its calls will tell of this.
            if not self._opened.done():
                self._opened.set_exception(
                    error if isinstance(error, Exception) else RuntimeError(repr(error))
                )

    def submit(self, job: Callable[[_C], Awaitable[Any]]) -> "concurrent.futures.Future[Any]":
        """Run a job with the connection, once that is open. Cancelling the future cancels it."""

        async def run() -> Any:
            return await job(await asyncio.shield(self._opened))

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def close(self) -> None:
        """Leave the context manager, and wait for that."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(_CLOSING_SECONDS)
