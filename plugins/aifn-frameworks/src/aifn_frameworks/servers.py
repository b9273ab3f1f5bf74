"""Server objects of FastMCP and of the MCP SDK, each through its own client, in this process."""

import asyncio
import contextlib
import functools
import sys
import sysconfig
import threading
import traceback
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import mcp

import aifn
from aifn.remote import McpTools
from aifn_frameworks.audit import note_parsed_text
from aifn_frameworks.common import hints_of, value_of
from aifn_frameworks.registered import is_fastmcp, own_tools, tools_of
from aifn_frameworks.sessions import ServerInTest, connect

_REAL = object()
_RETRY_SECONDS = 0.005
_OWN_FOLDERS = (str(Path(__file__).parent), str(Path(aifn.__file__).parent))


def adapt(server: Any, keep: Any, *, in_test: bool = False, only: str | None = None) -> Any:
    """Give a server's tools, of which the caller may need `only` one.

    Outside a test, its lifespan begins now, and ends with the command.
    """
    key: tuple[object, ...] = "server", id(server)  # What is kept holds the server, and so its id.
    if in_test:
        tools = keep(key, lambda: ServerInTest(server)).tools(only)
    else:  # A module that has been imported since the last listing may have added tools.
        key += (*own_tools(server),)
        opening = functools.partial(_connect, server, keep.transcript.add)
        tools = keep(key, lambda: McpTools(opening, _explain)).functions()
        note_parsed_text(server, tools)
    has_depends = is_fastmcp(server) and "uncalled_for" in sys.modules  # The home of `Depends`.
    registered = tools_of(server) if has_depends else own_tools(server)
    return [_finished(t, getattr(registered.get(t.name), "fn", None), has_depends) for t in tools]


def _finished(tool: aifn.AIFunction, code: Any, has_depends: bool) -> aifn.AIFunction:
    markers = [*_dependencies(code)] if has_depends else []
    tool = _WithFakes(tool, markers) if markers else tool
    tool.__module__ = getattr(code, "__module__", tool.__module__)  # As `functools.wraps` would.
    return tool


class _ExitError(Exception):
    """A tool called `sys.exit`. In a process of its own, that would have ended the server."""


@contextlib.asynccontextmanager
async def _connect(server: Any, record: Any) -> AsyncIterator[Any]:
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
        async with connect(server) as session:
            vars(session)["call_tool"] = functools.partial(call_tool, session.call_tool)
            yield session


@contextlib.contextmanager
def _around_calls(server: Any, wrapper: Any) -> Iterator[None]:
    """Wrap a low-level server's handler of `tools/call`, which all servers are built on."""
    core = getattr(server, "_lowlevel_server", getattr(server, "_mcp_server", server))
    handlers = vars(core).get("_request_handlers", vars(core).get("request_handlers", {}))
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


Marked = list[tuple[aifn.Parameter, Any]]
"""Each name by which a dependency can be replaced, with its `Depends(...)`."""


def _dependencies(function: Any) -> Iterator[tuple[aifn.Parameter, Any]]:
    find = sys.modules["uncalled_for"].get_dependency_parameters
    if not function:
        return
    for name, marker in find(function).items():
        if factory := getattr(marker, "factory", None):
            hint = hints_of(function).get(name, Any)
            for key in dict.fromkeys([name, getattr(factory, "__name__", name)]):
                yield aifn.Parameter(key, hint), marker
            yield from _dependencies(factory)


class _WithFakes(aifn.DelegatingAIFunction):
    """FastMCP has no way to override a dependency, so its factory is replaced during a call.

    Calls that need different values for one dependency therefore take turns.
    """

    def __init__(self, inner: aifn.AIFunction, marked: Marked) -> None:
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
                wanted[id(marker)].fake = value_of(parameter, context)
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
