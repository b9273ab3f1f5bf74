"""Server objects of FastMCP and of the MCP SDK, each through its own client, in this process."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import aifn
from aifn.remote import McpTools
from aifn_frameworks.audit import note_parsed_text
from aifn_frameworks.common import hints_of, value_of
from aifn_frameworks.registered import is_fastmcp, tools_of
from aifn_frameworks.sessions import ServerInTest, connect

_REAL = object()
_RETRY_SECONDS = 0.005


def adapt(server: Any, keep: Any, *, in_test: bool = False, only: str | None = None) -> Any:
    """Give a server's tools, of which the caller may need `only` one.

    Outside a test, its lifespan begins now, and ends with the command.
    """
    key = "server", id(server)  # What is kept holds the server, so the id stays its own.
    if in_test:
        tools = keep(key, lambda: ServerInTest(server)).tools(only)
    else:
        tools = keep(key, lambda: McpTools(lambda: connect(server))).functions()
        note_parsed_text(server, tools)
    if not is_fastmcp(server) or "uncalled_for" not in sys.modules:  # The home of its `Depends`.
        return tools
    registered = tools_of(server)
    markers = {t.name: [*_dependencies(getattr(registered.get(t.name), "fn", None))] for t in tools}
    return [_WithFakes(tool, markers[tool.name]) if markers[tool.name] else tool for tool in tools]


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
