"""Server objects of FastMCP and of the MCP SDK, each through its own client, in this process."""

import asyncio
import contextlib
import importlib
import sys
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import mcp

import aifn
from aifn.remote import BreachError, McpSession, McpTools, ProtocolError
from aifn_frameworks.audit import note_parsed_text
from aifn_frameworks.common import hints_of, value_of
from aifn_frameworks.foreign import completed

_RPC_ERROR: Any = getattr(mcp, "MCPError", None) or vars(mcp)["McpError"]
_REAL = object()
_RETRY_SECONDS = 0.005


def adapt(server: Any, keep: Any) -> Any:
    """Give a server's tools. Its lifespan begins now, and ends with the command."""
    tools = keep(("server", id(server)), lambda: McpTools(lambda: _connect(server))).functions()
    note_parsed_text(server, tools)
    markers = _dependencies_by_tool(server) if _is_fastmcp(server) else {}
    return [
        _WithFakes(tool, markers[tool.name]) if markers.get(tool.name) else tool for tool in tools
    ]


def _is_fastmcp(server: object) -> bool:
    return any(cls.__module__.startswith("fastmcp.") for cls in type(server).__mro__)


@contextlib.asynccontextmanager
async def _connect(server: Any) -> AsyncIterator["_Session"]:
    if _is_fastmcp(server):
        opening = importlib.import_module("fastmcp").Client(server)
    elif hasattr(mcp, "Client"):
        opening = mcp.Client(server)
    else:  # mcp 1.x
        memory: Any = importlib.import_module("mcp.shared.memory")
        opening = memory.create_connected_server_and_client_session(server)
    async with opening as client:
        yield _Session(getattr(client, "session", client))


class _Session(McpSession):
    def __init__(self, session: Any) -> None:
        self._session = session

    async def list_tools(self, cursor: str | None) -> dict[str, Any]:
        params = None if cursor is None else mcp.types.PaginatedRequestParams(cursor=cursor)
        return _as_json(await self._session.list_tools(params=params))

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return _as_json(await self._session.call_tool(name, arguments))
        except _RPC_ERROR as error:
            raise ProtocolError(error.error.code, str(error)) from None
        except RuntimeError as error:  # Its client has held the result to the output schema.
            raise BreachError(str(error)) from None


def _as_json(result: Any) -> dict[str, Any]:
    return dict(result.model_dump(mode="json", by_alias=True, exclude_unset=True))


Marked = list[tuple[aifn.Parameter, Any]]
"""Each name by which a dependency can be replaced, with its `Depends(...)`."""


def _dependencies_by_tool(server: Any) -> dict[str, Marked]:
    if "uncalled_for" not in sys.modules:  # FastMCP has its `Depends` from there.
        return {}
    tools = completed(server.list_tools(run_middleware=False))
    return {tool.name: [*_dependencies(getattr(tool, "fn", None))] for tool in tools}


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
