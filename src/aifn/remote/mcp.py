"""The connection to one MCP server. The transport is a plugin's: here, all is plain JSON."""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aifn.common.errors import AifnError, ToolError
from aifn.common.wording import did_you_mean
from aifn.functions.base import AIFunction
from aifn.functions.exchange import BreachError, HTTPError, ProtocolError, current_exchange
from aifn.remote.functions import (
    READING,
    McpFunction,
    McpMethod,
    McpSession,
    McpTool,
    UnlistedTool,
    WithDefaults,
    all_pages,
)

_Job = Callable[[McpSession], Awaitable[Any]]

_CLOSING_SECONDS = 10
_METHOD_NOT_FOUND = -32601


class _Connection:
    """Keeps a session open on a background thread until `close()`."""

    def __init__(self, manager: contextlib.AbstractAsyncContextManager[McpSession]) -> None:
        self._loop = asyncio.new_event_loop()
        self._opened: asyncio.Future[McpSession] = self._loop.create_future()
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

    async def _hold(self, manager: contextlib.AbstractAsyncContextManager[McpSession]) -> None:
        try:
            async with manager as session:
                self._opened.set_result(session)
                await self._closing.wait()
        except (Exception, SystemExit) as error:  # Once it is open, its calls will tell of this.
            if not self._opened.done():
                self._opened.set_exception(
                    error if isinstance(error, Exception) else RuntimeError(repr(error))
                )

    def submit(self, job: _Job) -> "concurrent.futures.Future[Any]":
        """Run a job with the session, once that is open. Cancelling the future cancels it."""

        async def run() -> Any:
            return await job(await asyncio.shield(self._opened))

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def close(self) -> None:
        """Leave the context manager, and wait for that."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(_CLOSING_SECONDS)


class ShutOutError(AifnError):
    """A server answered 401 or 403 before any call, so its tools are not known."""

    def __init__(self, message: str, server: "McpTools") -> None:
        super().__init__(message)
        self._server = server

    def stand_in(self, name: str, *, is_approved: bool) -> AIFunction:
        """Make a function that tries a tool or a method all the same, to test the refusal."""
        if name in READING or (is_approved and "/" in name):
            return McpMethod(name, self._server)
        return UnlistedTool(name, self._server, is_approved=is_approved)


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
        self.revision: str | None = None
        """The protocol's revision when the tools were last listed, if it is known."""
        self.turns = 1
        """The number of revisions under which each case is to run."""
        self._connect = connect
        self._explain = explain
        self._surroundings = surroundings or (lambda: None)
        self._surroundings_at_start: object = None
        self._current: _Connection | None = None
        self._listed: list[Any] | None = None
        self._faults: list[list[str]] = []
        """What a client would reject in each of the listed tools."""
        self._lister: McpSession | None = None
        """The session that has listed the tools, while it is open."""
        self._has_methods = False
        self._may_have_changed = False
        self._session: McpSession | None = None
        self._late_breaches: list[str] = []
        self.earlier_faults: list[str] = []
        """What a process did wrong after the case that may have caused it had ended."""
        self._earlier_case = ""
        self._is_idle = False

    @property
    def has_process(self) -> bool:
        """Whether closing the connection ends the server, and so gives it new state."""
        return True

    def functions(self, listed: list[Any] | None = None) -> list[AIFunction]:
        """List the server's tools, to the last page. Given their definitions, it is not asked."""
        if listed:
            return [McpTool(tool, number, self) for number, tool in enumerate(listed, 1)]
        if self._listed is None or (self.is_remote and not self._is_ready()):
            self._wait_for(self._list)
        return [
            McpTool(tool, index + 1, self, self._faults[index], self._listed)
            for index, tool in enumerate(self._listed or ())
        ]

    def aifn_tools(self) -> list[AIFunction]:
        """List the tools, as a namespace does."""
        return self.functions()

    def aifn_tool(self, name: str) -> list[AIFunction]:
        """List the tools of this name. If there is none, a name with a slash is that request."""
        functions = self.functions()
        is_missing = name not in READING and all(each.name != name for each in functions)
        if is_missing and self._session and self._await_new_tools(0 if "/" in name else 1):
            self._wait_for(self._list)
            functions = self.functions()
        named = [function for function in functions if function.name == name]
        if named or "/" not in name or not self._has_methods:
            return named
        lookalikes = [function.name for function in functions if "/" in function.name]
        is_misspelt = name not in READING and did_you_mean(name, lookalikes)
        return [] if is_misspelt else [McpMethod(name, self)]

    def _await_new_tools(self, seconds: float) -> bool:
        """The news of a change may come after the reply to the call that has made it."""
        deadline = time.monotonic() + seconds
        while not (self._lister and self._lister.has_new_tools(is_one_missing=True)):
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
        return True

    async def _list(self, session: McpSession) -> None:
        self._has_methods = hasattr(session, "request")
        lister: McpSession = WithDefaults(session)
        try:
            async with asyncio.timeout(lister.start_seconds):
                listed = await all_pages(session.list_tools, "tools")
        except ProtocolError as error:
            if error.code != _METHOD_NOT_FOUND:
                raise
            listed = []
        self.revision, self.turns = lister.revision, len(lister.revisions) or 1
        self._lister, self._faults = lister, [*map(lister.faults_of, listed)]
        if listed != self._listed:
            self._listed = listed

    def _must_list_again(self) -> bool:
        """Each connection has its own listing, as a real client's has."""
        is_current = self._lister is not None and not self._lister.has_new_tools()
        return self.is_remote and self._listed is not None and not is_current

    def _is_ready(self) -> bool:
        is_open = self._current is not None and self._surroundings_at_start == self._surroundings()
        return is_open and not self._must_list_again()

    def has_replaced(self, listing: object) -> bool:
        """Return whether the tools have changed since this listing, as far as is known."""
        has_news = self._lister is not None and self._must_list_again()
        return has_news or listing is not self._listed

    def start(self) -> None:
        """Start the server now, so that its start does not count towards a call's timeout."""
        if not self._is_ready():
            with contextlib.suppress(ShutOutError):  # That is the call's outcome.
                self._wait_for(self._list_if_stale)

    async def _list_if_stale(self, session: McpSession) -> None:
        if self._must_list_again():
            await self._list(session)

    def watch(self, *, from_start: bool = False) -> Callable[[], dict[str, Any]]:
        """Start the server, and return what its session's `watch` does."""

        async def watch(session: McpSession) -> Any:
            return WithDefaults(session).watch(from_start=from_start)

        self.start()
        read: Callable[[], dict[str, Any]] = self._wait_for(watch)
        return read

    def _wait_for(self, job: _Job) -> Any:
        try:
            return self._connection().submit(job).result()
        except Exception as error:
            message, is_refusal = self._disconnect(error), isinstance(error, HTTPError)
        if is_refusal:
            self._listed = self.revision = None
        raise ShutOutError(message, self) if is_refusal else AifnError(message)

    async def run(self, job: Callable[[Any], Awaitable[Any]], *, is_read_only: bool) -> Any:
        """Make a request on the connection's own thread."""
        if self._earlier_case and not (is_read_only or self._may_have_changed):
            await self.run(self._list, is_read_only=True)  # A write cannot be tried twice.
        connection = self._connection()
        self._may_have_changed |= not is_read_only
        self._is_idle = False

        async def remembering_session(session: McpSession) -> Any:
            self._session = session
            await self._list_if_stale(session)
            return await job(session)

        try:
            return await asyncio.wrap_future(connection.submit(remembering_session))
        except (ToolError, ProtocolError):
            raise
        except HTTPError:
            if self._session is None:  # It never opened, and the next call may be let in.
                await asyncio.to_thread(self.close)
            raise
        except (BreachError, asyncio.CancelledError):
            self._may_have_changed = True  # It may be stuck.
            raise
        except Exception as error:
            earlier_case = "" if self._may_have_changed else self._earlier_case
            reason = await asyncio.to_thread(self._disconnect, error)
            if not earlier_case:
                raise ConnectionError(reason) from None
        result = await self.run(job, is_read_only=True)  # A new process shows whose fault it was.
        self.earlier_faults.append(f"after the case at {earlier_case}, {reason}")
        return result

    def inherit_from(self, case: str) -> None:
        """Note that a case begins, and where the last one is that has used the server."""
        self._earlier_case, self._is_idle = case if self._session else "", True

    def _connection(self) -> _Connection:
        surroundings = self._surroundings()
        if surroundings != self._surroundings_at_start:
            self.close()
        self._surroundings_at_start = surroundings
        if self._current is None:
            self._current = _Connection(self._connect())
        return self._current

    def _disconnect(self, error: BaseException) -> str:
        """Close a connection that has failed, and return the reason in words."""
        self._session = None  # The error says what became of it.
        self.close()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self._explain(error) or type(error).__name__

    def reset(self) -> None:
        """Have the next call start a new server, unless only read-only tools were called."""
        if self._may_have_changed:
            self.restart()

    def restart(self) -> None:
        """Have the next call start a new server."""
        self.close()
        self._may_have_changed = False
        if not self.is_remote:
            self._listed = None

    def close(self) -> None:
        """End the connection, and report what the server did wrong after its last reply."""
        held, self._current, self._lister = self._current, None, None
        session, self._session = self._session, None
        if held:
            held.close()
        if session is not None:
            late = WithDefaults(session).take_breaches()
            is_earlier = self._earlier_case and self._is_idle
            faults = self.earlier_faults if is_earlier else self._late_breaches
            faults += (f"after its last reply, {text}" for text in late)
        self._earlier_case = ""
        exchange = current_exchange()
        if exchange:
            exchange.breaches += self._late_breaches
            self._late_breaches = []


def server_of(function: AIFunction) -> McpTools | None:
    """Return the MCP server that a function calls, if there is one."""
    inner = function.find(McpFunction)  # type: ignore[type-abstract]
    return inner.server if inner else None
