"""Server objects of FastMCP and of the MCP SDK, each through its own client, in this process.

A command talks to a server on a thread of its own, and a test on the test's event loop.
"""

import asyncio
import contextlib
import contextvars
import copy
import functools
import importlib
import inspect
import sys
import sysconfig
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import mcp
import pydantic

import aifn
from aifn.remote import BreachError, McpSession, McpTools, ProtocolError, schema_problems
from aifn_frameworks import common
from aifn_frameworks.audit import note_parsed_text
from aifn_frameworks.holders import ORIGINAL, handlers_of, is_fastmcp, own_tools, tools_of

_RPC_ERROR: Any = getattr(mcp, "MCPError", None) or vars(mcp)["McpError"]
_IS_VERSION_1 = not hasattr(mcp, "Client")
_FOR_ONE_CALL = {"mode": mcp.types.LATEST_PROTOCOL_VERSION, "raise_exceptions": True}
"""For a client of version 2: no negotiation, and a handler's exception as the error's cause."""
_LISTINGS = {
    "tools/list": "list_tools",
    "prompts/list": "list_prompts",
    "resources/list": "list_resources",
    "resources/templates/list": "list_resource_templates",
}
_READINGS = {"resources/read": "read_resource", "prompts/get": "get_prompt"}
_raised = contextvars.ContextVar[list[BaseException]]("raised")
"""What a server has caught during the current call."""

_REAL = object()
_RETRY_SECONDS = 0.005
_OWN_FOLDERS = (str(Path(__file__).parent), str(Path(aifn.__file__).parent))


@contextlib.asynccontextmanager
async def _connect(server: Any, **options: Any) -> AsyncIterator["_Session"]:
    """Open a session through the client of the server's own library."""
    if is_fastmcp(server):
        opening = importlib.import_module("fastmcp").Client(server)
    elif not _IS_VERSION_1:
        opening = mcp.Client(server, **options)
    else:
        memory: Any = importlib.import_module("mcp.shared.memory")
        opening = memory.create_connected_server_and_client_session(
            getattr(server, "_mcp_server", server)
        )
    async with opening as client:
        yield _Session(getattr(client, "session", client), getattr(server, "instructions", None))


def _core_of(server: Any) -> Any:
    """Return the low-level server that every server is built on."""
    return getattr(server, "_lowlevel_server", getattr(server, "_mcp_server", server))


class _Session(McpSession):
    def __init__(self, session: Any, instructions: str | None) -> None:
        self._session = session
        self._instructions = instructions
        self.revision = getattr(session, "protocol_version", None)

    async def list_tools(self, cursor: str | None) -> dict[str, Any]:
        return await self.request("tools/list", {} if cursor is None else {"cursor": cursor})

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Make one of the requests that describe the server, or read a resource or a prompt."""
        own = self._session
        if method == "server/discover":
            offered = own.get_server_capabilities() if _IS_VERSION_1 else own.server_capabilities
            kinds = {kind: each for kind, each in _as_json(offered).items() if each is not None}
            return {"capabilities": kinds, "instructions": self._instructions}
        try:
            if method in _READINGS:
                return _as_json(await getattr(own, _READINGS[method])(**params))
            page = {"params": mcp.types.PaginatedRequestParams(**params)} if params else {}
            return _as_json(await getattr(own, _LISTINGS[method])(**page))
        except _RPC_ERROR as error:
            raise ProtocolError(error.error.code, str(error)) from None
        except (pydantic.ValidationError, TypeError) as error:
            # No refusal: the server may never have been asked, or its reply is malformed.
            raise aifn.AifnError(f"the SDK's client could not make {method}: {error}") from None

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return _as_json(await self._session.call_tool(name, arguments))
        except _RPC_ERROR as error:
            _raised.get([]).extend(filter(None, [error.__cause__]))
            raise ProtocolError(error.error.code, str(error)) from None
        except RuntimeError as error:  # Its client has held the result to the output schema.
            raise BreachError(str(error)) from None

    def expect(self, name: str) -> None:
        """Keep the client from listing every tool to check one result, which the caller will do."""
        getattr(self._session, "_tool_output_schemas", {})[name] = None


def _as_json(result: Any) -> dict[str, Any]:
    return dict(result.model_dump(mode="json", by_alias=True, exclude_unset=True))


class _ServerInTest(McpTools):
    """A server whose lifespan lasts from a test's first call to its end, on the caller's loop.

    Each call has a session of its own, whose tasks inherit the caller's context variables.
    """

    def __init__(self, server: Any) -> None:
        super().__init__(lambda: _connect(server))
        self._server = server
        self._core = _core_of(server)
        self._output_schemas: dict[str, Any] = {}
        self._lifespans: dict[asyncio.AbstractEventLoop, _Lifespan] = {}
        self._undo = contextlib.ExitStack()
        self._record_exceptions()

    def tools(self, only: str | None) -> list[aifn.AIFunction]:
        """List the tools, if possible without the lifespan, which the test may have yet to mock."""
        registered = tools_of(self._server)
        offered = self._definitions(registered, only) if registered else []
        listed = [_as_json(tool) for tool in offered if only in (None, tool.name)]
        self._output_schemas |= {tool["name"]: tool.get("outputSchema") for tool in listed}
        functions = self.functions(listed)
        super().close()
        for function in functions:
            self._keep_on_callers_thread(registered.get(function.name))
        return [_WithCause(function) for function in functions]

    def _definitions(self, registered: dict[str, Any], only: str | None) -> Any:
        if not is_fastmcp(self._server):
            return common.completed_soon(self._server.list_tools)
        if only is not None:
            return [registered[only].to_mcp_tool(name=only)]
        try:
            return [tool.to_mcp_tool() for tool in common.completed(self._server.list_tools())]
        except Exception:  # Its middleware needs a session or the lifespan, so it must be asked.
            return []

    async def run(self, job: Callable[[Any], Awaitable[Any]], *, is_read_only: bool) -> Any:
        return await job(self)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Make one call, in place of a lasting session."""

        async def call(session: _Session) -> dict[str, Any]:
            if name in self._output_schemas:
                session.expect(name)
            return await session.call_tool(name, arguments)

        reply = await self._in_new_session(call, **_FOR_ONE_CALL)
        schema = self._output_schemas.get(name)
        if schema and not reply.get("isError"):
            for problem in schema_problems(reply.get("structuredContent"), schema):
                raise BreachError(f"the result of {name} breaks its output schema: {problem}")
        return reply

    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Make any other request, also in a session of its own."""
        return await self._in_new_session(lambda session: session.request(method, params))

    async def _in_new_session(
        self, job: Callable[[_Session], Awaitable[dict[str, Any]]], **options: Any
    ) -> dict[str, Any]:
        async with _connect(await self._started(), **options) as session:
            # Raised in here, an error would be wrapped in the client's exception groups.
            (reply,) = await asyncio.gather(job(session), return_exceptions=True)
        if isinstance(reply, BaseException):
            raise reply
        return reply

    async def _started(self) -> Any:
        """Return the server in a form that a session can connect to without a second lifespan."""
        loop, server = asyncio.get_running_loop(), self._server
        if loop not in self._lifespans or self._lifespans[loop].has_ended:
            is_counted = is_fastmcp(server)  # It starts the lifespan only for the first that asks.
            manager = server._lifespan_manager() if is_counted else self._core.lifespan(self._core)
            self._lifespans[loop] = _Lifespan(manager)
            self._undo.callback(self._lifespans[loop].end)
        state = await asyncio.shield(self._lifespans[loop].state)
        if is_fastmcp(server):
            return server if _IS_VERSION_1 else self._core
        started = copy.copy(self._core)
        started.lifespan = lambda _: contextlib.nullcontext(state)
        if _IS_VERSION_1:  # With no version, it would read its package's metadata for each session.
            started.version = started.version or "1"
        return started

    def _record_exceptions(self) -> None:
        """Wrap the last method that sees a tool's exception before it becomes text."""
        owner = getattr(self._server, "_tool_manager", self._server)

        async def call_tool(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return await original(*args, **kwargs)
            except Exception as error:
                _raised.get([]).append(error)
                raise

        def make_error_result(original: Any, message: str) -> Any:
            _raised.get([]).extend(filter(None, [sys.exception()]))
            return original(message)

        if self._server is not self._core:
            self._replace(owner, call_tool=functools.partial(call_tool, owner.call_tool))
        elif _IS_VERSION_1:
            wrapped = functools.partial(make_error_result, owner._make_error_result)
            self._replace(owner, _make_error_result=wrapped)

    def _keep_on_callers_thread(self, tool: Any) -> None:
        """A server sends a sync tool to a worker thread, where a test's connection would fail."""
        is_threaded = getattr(tool, "run_in_thread", not _IS_VERSION_1)
        function: Any = getattr(tool, "fn", None)
        if not is_threaded or not _is_sync_function(function):
            return
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code and "from_thread" not in code.co_names:  # That works only on a worker thread.
            flag = {"is_async": True} if hasattr(tool, "is_async") else {}
            self._replace(tool, fn=_as_async(function), **flag)

    def _replace(self, owner: object, **members: object) -> None:
        own = vars(owner)
        for name, value in members.items():
            if name in own:
                self._undo.callback(own.update, {name: own[name]})
            else:
                self._undo.callback(own.pop, name, None)
            own[name] = value

    def close(self) -> None:
        """End the lifespan, and leave the server as it was."""
        self._undo.close()
        self._lifespans.clear()


def _is_sync_function(thing: object) -> bool:
    return inspect.isroutine(thing) and not inspect.iscoroutinefunction(thing)


@functools.lru_cache(maxsize=256)  # FastMCP builds a validator for each function that is new to it.
def _as_async(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        result = await common.on_tool_thread(lambda: function(*args, **kwargs))
        return await result if inspect.isawaitable(result) else result

    vars(call)[ORIGINAL] = function
    return call


class _Lifespan:
    """Holds a context manager open in a task, until `end` or the closing of its event loop."""

    def __init__(self, manager: contextlib.AbstractAsyncContextManager[Any]) -> None:
        self._loop = asyncio.get_running_loop()
        self.state: asyncio.Future[Any] = self._loop.create_future()
        self._task = self._loop.create_task(self._hold(manager))

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    async def _hold(self, manager: contextlib.AbstractAsyncContextManager[Any]) -> None:
        try:
            async with manager as state:
                self.state.set_result(state)
                with contextlib.suppress(asyncio.CancelledError):  # So that it ends normally.
                    await asyncio.Event().wait()
                self._task.uncancel()
        except Exception as error:
            if self.state.done():
                raise
            self.state.set_exception(error)

    def end(self) -> None:
        if not self._task.done() and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._task.cancel)
            if not self._loop.is_running():
                self._loop.run_until_complete(asyncio.wait([self._task]))
        if self._task.done() and not self._task.cancelled():
            self._task.result()


class _WithCause(aifn.DelegatingAIFunction):
    """Gives the error that a client gets the exception behind it as its `__cause__`."""

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: aifn.CancellationToken | None = None,
    ) -> Any:
        raised: list[BaseException] = []
        token = _raised.set(raised)
        try:
            return await self.inner.invoke(arguments, cancellation=cancellation)
        except aifn.AifnError as error:
            if not raised:
                raise
            raise error from _unwrapped(raised[-1])
        finally:
            _raised.reset(token)


def _unwrapped(error: BaseException) -> BaseException:
    """Take off the exceptions that a server's library has raised from the tool's own."""
    while error.__cause__ and error.__traceback__:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith(("mcp.", "fastmcp.")):
            break
        error = error.__cause__
    return error


def adapt(server: Any, keep: Any, *, in_test: bool = False, only: str | None = None) -> Any:
    """Give a server's tools, of which the caller may need `only` one.

    Outside a test, its lifespan begins now, and ends with the command.
    """
    key: tuple[object, ...] = "server", id(server)  # What is kept holds the server, and so its id.
    if in_test:
        tools = keep(key, lambda: _ServerInTest(server)).tools(only)
    else:  # A module that has been imported since the last listing may have added tools.
        key += (*own_tools(server),)
        opening = functools.partial(_connect_for_command, server, keep.transcript.add)
        tools = keep(key, lambda: McpTools(opening, _explain)).functions()
        note_parsed_text(server, tools)
    has_depends = is_fastmcp(server) and "uncalled_for" in sys.modules  # The home of `Depends`.
    registered = tools_of(server) if has_depends else own_tools(server)
    adapted = []
    for tool in tools:
        code = getattr(registered.get(tool.name), "fn", None)
        markers = [*_dependencies(code)] if has_depends and code else []
        function = _WithFakes(tool, markers) if markers else tool
        function.__module__ = getattr(code, "__module__", function.__module__)  # As `wraps` does.
        adapted.append(function)
    return adapted


class _ExitError(Exception):
    """A tool called `sys.exit`. In a process of its own, that would have ended the server."""


@contextlib.asynccontextmanager
async def _connect_for_command(server: Any, record: Any) -> AsyncIterator[Any]:
    """Connect, and keep a tool's `sys.exit` from ending the event loop in the midst of a call."""
    exits: list[SystemExit] = []

    async def handle(handler: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return await handler(*args, **kwargs)
        except SystemExit as error:
            exits.append(error)
            return mcp.types.CallToolResult.model_validate({"content": [], "isError": True})

    async def call_tool(call: Any, name: str, arguments: dict[str, Any]) -> Any:
        params = {"name": name, "arguments": arguments}
        record(server.name, ">", {"method": "tools/call", "params": params})
        try:
            result = await call(name, arguments)
            record(server.name, "<", {"result": result})
            return result
        finally:
            if exits:
                place = traceback.extract_tb(exits[0].__traceback__)[-1]
                where = f"{place.filename}, line {place.lineno}"
                raise _ExitError(f"the tool called sys.exit({exits[0].code!r}) in {where}")

    with _around_calls(server, handle):
        async with _connect(server) as session:
            vars(session)["call_tool"] = functools.partial(call_tool, session.call_tool)
            yield session


@contextlib.contextmanager
def _around_calls(server: Any, wrapper: Any) -> Iterator[None]:
    """Wrap the handler of `tools/call`."""
    handlers = handlers_of(_core_of(server))
    before = {k: v for k, v in handlers.items() if k in ("tools/call", mcp.types.CallToolRequest)}
    for key, entry in before.items():
        wrapped = functools.partial(wrapper, getattr(entry, "handler", entry))
        handlers[key] = replace(entry, handler=wrapped) if hasattr(entry, "handler") else wrapped
    try:
        yield
    finally:
        handlers.update(before)


def _explain(error: BaseException) -> str:
    """Describe a server's failure, such as its lifespan's, with the frames of the user's code."""
    if isinstance(error, _ExitError):
        return str(error)
    while error.__cause__:
        error = error.__cause__
    frames = traceback.extract_tb(error.__traceback__)
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), *_OWN_FOLDERS)
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    lines = ["the server failed:\n", *traceback.format_list(own or frames[-1:])]
    return "".join([*lines, *traceback.format_exception_only(error)]).rstrip()


def _dependencies(function: Any) -> Iterator[tuple[aifn.Parameter, Any]]:
    """Yield each name by which a dependency can be replaced, with its `Depends(...)`."""
    find = sys.modules["uncalled_for"].get_dependency_parameters
    for name, marker in find(function).items():
        factory = getattr(marker, "factory", None)
        if factory:
            hint = common.hints_of(function).get(name, Any)
            for key in dict.fromkeys([name, getattr(factory, "__name__", name)]):
                yield aifn.Parameter(key, hint), marker
            yield from _dependencies(factory)


class _WithFakes(aifn.DelegatingAIFunction):
    """FastMCP has no way to override a dependency, so its factory is replaced during a call.

    Calls that need different values for one dependency therefore take turns.
    """

    def __init__(self, inner: aifn.AIFunction, marked: list[tuple[aifn.Parameter, Any]]) -> None:
        super().__init__(inner)
        self._marked = marked
        self.trusted_parameters = [*{parameter.name: parameter for parameter, _ in marked}.values()]

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: aifn.CancellationToken | None = None,
    ) -> Any:
        context = aifn.AIFunctionArguments(arguments).context
        wanted = {id(marker): _Use(marker) for _, marker in self._marked}
        for parameter, marker in self._marked:
            if parameter.name in context:
                wanted[id(marker)].given = context[parameter.name]
                wanted[id(marker)].fake = common.value_of(parameter, context)
        while not _claim(wanted):
            pause = asyncio.sleep(_RETRY_SECONDS)  # The other calls may be on another event loop.
            await (cancellation.run(pause) if cancellation else pause)
        try:
            return await self.inner.invoke(arguments, cancellation=cancellation)
        finally:
            _release(wanted)


@dataclass
class _Use:
    """A `Depends(...)` that running calls rely on, with their fake for it if they have one."""

    marker: Any
    original: dict[str, Any] = field(default_factory=dict)
    given: Any = _REAL
    """The fake as the context has it, before any conversion."""
    fake: Any = None
    calls: int = 0

    def agrees_with(self, other: "_Use") -> bool:
        is_text = type(self.given) is type(other.given) is str
        return bool(self.given == other.given) if is_text else self.given is other.given


_uses: dict[int, _Use] = {}
_lock = threading.Lock()


def _claim(wanted: dict[int, _Use]) -> bool:
    """Put a call's fakes in place, unless a running call needs other values there."""
    with _lock:
        if not all(use.agrees_with(_uses.get(key, use)) for key, use in wanted.items()):
            return False
        for key, use in wanted.items():
            if _uses.setdefault(key, use) is use and use.given is not _REAL:
                use.original = dict(vars(use.marker))
                fake = contextlib.nullcontext(use.fake)
                vars(use.marker).update(factory=lambda fake=fake: fake, bindings={})
            _uses[key].calls += 1
        return True


def _release(wanted: dict[int, _Use]) -> None:
    with _lock:
        for key in wanted:
            use = _uses[key]
            use.calls -= 1
            if not use.calls:
                vars(use.marker).update(use.original)
                del _uses[key]
