"""The connection to one MCP server. The transport is a plugin's: here, all is plain JSON."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Protocol, TypeVar

from aifn.common.errors import AifnError, ToolError
from aifn.functions.base import AIFunction
from aifn.functions.exchange import BreachError, ProtocolError, current_exchange
from aifn.remote.mcp_functions import METHODS, McpMethod, McpTool, all_pages

_C = TypeVar("_C")
_CLOSING_SECONDS = 10

_METHOD_NOT_FOUND = -32601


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


class McpSession(Protocol):
    """An open connection to an MCP server. Each method returns the reply's `result`, as JSON.

    These further methods are optional:

    - `async request(method, params)` makes resources and prompts available.
    - `take_breaches()` returns a message for each protocol violation since its last call.
    - `error_output()` returns what the server logged during a call, to explain a crash.
    """

    async def list_tools(self, cursor: str | None) -> dict[str, Any]:
        """Return one page of `tools/list`."""

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Call a tool.

        Raise `ProtocolError` for a JSON-RPC error, and any other exception for a lost connection.
        """


class McpTools:
    """The tools of one MCP server. It connects on first use, and again after a lost connection."""

    def __init__(
        self,
        connect: Callable[[], contextlib.AbstractAsyncContextManager[McpSession]],
        explain: Callable[[BaseException], str] = str,
        *,
        surroundings: Callable[[], object] | None = None,
    ) -> None:
        """`connect` opens a session, and `explain` makes a message of a connection error.

        For a server in another process, pass `surroundings`, a function that returns what the
        server depends on, such as the environment. When its value changes, the server is restarted.
        """
        self.is_remote = surroundings is not None
        self._connect = connect
        self._explain = explain
        self._surroundings = surroundings or (lambda: None)
        self._started_in: object = None
        self._current: BackgroundConnection[McpSession] | None = None
        self._listed: list[Any] | None = None
        self._has_methods = False
        self._may_have_changed = False
        self._session: object = None
        self._late_breaches: list[str] = []

    def functions(self) -> list[AIFunction]:
        """List the server's tools, to the last page."""
        if self._listed is None:
            self._listed = self._wait_for(self._list)
        return [McpTool(tool, number, self) for number, tool in enumerate(self._listed, 1)]

    def methods(self) -> list[AIFunction]:
        """List `resources/read` and the like, except those whose name a real tool has."""
        taken = {function.name for function in self.functions()}
        return [
            McpMethod(name, self) for name in METHODS if self._has_methods and name not in taken
        ]

    async def _list(self, session: McpSession) -> list[Any]:
        self._has_methods = hasattr(session, "request")
        try:
            async with asyncio.timeout(getattr(session, "start_seconds", 60)):
                return await all_pages(session.list_tools, "tools")
        except ProtocolError as error:
            if error.code != _METHOD_NOT_FOUND:
                raise
        return []

    def start(self) -> None:
        """Start the server now, so that its start does not count towards a call's timeout."""
        if self._current is None or self._started_in != self._surroundings():
            self._wait_for(lambda _: asyncio.sleep(0))

    def _wait_for(self, job: Callable[[McpSession], Awaitable[Any]]) -> Any:
        try:
            return self._connection().submit(job).result()
        except Exception as error:
            raise AifnError(self._give_up(error)) from None

    async def run(self, job: Callable[[Any], Awaitable[Any]], *, is_read_only: bool) -> Any:
        """Make a request on the connection's own thread."""
        connection = self._connection()
        self._may_have_changed |= not is_read_only

        def on(session: McpSession) -> Awaitable[Any]:
            self._session = session
            return job(session)

        try:
            return await asyncio.wrap_future(connection.submit(on))
        except (ToolError, ProtocolError):
            raise
        except (BreachError, asyncio.CancelledError):
            self._may_have_changed = True  # It may be stuck.
            raise
        except Exception as error:
            raise ConnectionError(await asyncio.to_thread(self._give_up, error)) from None

    def _connection(self) -> BackgroundConnection[McpSession]:
        if (now := self._surroundings()) != self._started_in:
            self.close()
        self._current, self._started_in = (
            self._current or BackgroundConnection(self._connect()),
            now,
        )
        return self._current

    def _give_up(self, error: BaseException) -> str:
        self._session = None  # The error says what became of it.
        self.close()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self._explain(error) or type(error).__name__

    def reset(self) -> None:
        """Have the next call start a new server, unless only read-only tools were called."""
        if self._may_have_changed:
            self.close()
            self._listed = None

    def close(self) -> None:
        """End the connection, and report what the server did wrong after its last reply."""
        held, self._current, self._may_have_changed = self._current, None, False
        session, self._session = self._session, None
        if held:
            held.close()
        late: list[str] = getattr(session, "take_breaches", list)()
        self._late_breaches += (f"after its last reply, {text}" for text in late)
        if exchange := current_exchange():
            exchange.breaches += self._late_breaches
            self._late_breaches = []
