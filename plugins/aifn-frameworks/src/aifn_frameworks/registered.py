"""Finding the server or agent that a function is registered on. The function has no link to it."""

import gc
import importlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import aifn
from aifn_frameworks.foreign import completed, completed_soon

ORIGINAL = "_aifn_original"
"""The attribute in which a stand-in for a tool's function holds that function."""
_SERVERS = {
    "mcp.server.mcpserver": "MCPServer",
    "mcp.server.fastmcp": "FastMCP",
    "fastmcp.server.server": "FastMCP",
}
_AGENTS = {"pydantic_ai.agent": "Agent", "pydantic_ai.toolsets.function": "FunctionToolset"}


def is_fastmcp(thing: object) -> bool:
    """Tell FastMCP's servers and tools from the MCP SDK's, whose server once had the same name."""
    bases = (cls for cls in type(thing).__mro__ if cls.__module__.startswith("fastmcp."))
    return any(cls.__name__ in ("FastMCP", "Tool") for cls in bases)


def tools_of(server: Any) -> dict[str, Any]:
    """Give a server's own tool objects by name. A low-level server has none."""
    if not is_fastmcp(server):
        manager = getattr(server, "_tool_manager", None)
        return {tool.name: tool for tool in manager.list_tools()} if manager else {}
    if hasattr(server, "get_tools"):  # FastMCP 2
        return dict(completed(server.get_tools()))
    if len(server.providers) == 1 and not server.transforms:  # This way needs no event loop.
        return _local_tools(server)
    return {tool.name: tool for tool in completed(server.list_tools(run_middleware=False))}


def own_tools(server: Any) -> dict[str, Any]:
    """Do as `tools_of`, but leave out what is mounted on it, which may take a network to list."""
    return _local_tools(server) if hasattr(server, "local_provider") else tools_of(server)


def _local_tools(server: Any) -> dict[str, Any]:
    return {tool.name: tool for tool in completed_soon(server.local_provider.list_tools)}


def find(tool: Any, nearby: Iterable[list[object]]) -> tuple[Any, str] | None:
    """Give the nearest server or agent that has a function or a tool object, and its name there."""
    is_object = type(tool).__module__.startswith(("mcp.", "fastmcp.")) and hasattr(tool, "fn")
    function = tool.fn if is_object else tool
    if not callable(function):
        return None
    name = tool.name if is_object else None
    near = (_places(holders, function, name) for holders in _circles([*nearby]))
    found = next(filter(None, near), None) or _anywhere(function, name)
    if found:
        return _only(found)
    return (_server_for(tool), tool.name) if is_object else None


def _anywhere(function: object, name: str | None) -> list[tuple[Any, str]]:
    found = _places(_alive(), function, name)
    if len(found) < 2:
        return found
    found.clear()
    gc.collect()  # The servers of earlier tests may be garbage.
    return _places(_alive(), function, name)


def _places(holders: list[Any], function: object, name: str | None) -> list[tuple[Any, str]]:
    found = ((holder, each) for holder in holders for each in _names_on(holder, function))
    return [(holder, each) for holder, each in found if name in (None, each)]


def _only(found: list[tuple[Any, str]]) -> tuple[Any, str]:
    if len(found) > 1:
        places = (f"{name!r} on {getattr(each, 'name', 'a toolset')!r}" for each, name in found)
        raise aifn.AifnError(
            f"the function is registered as {' and '.join(places)}; "
            f"choose one, as in function(server, {found[0][1]!r})"
        )
    return found[0]


def _circles(nearby: list[list[object]]) -> Iterator[list[Any]]:
    """Yield the servers and agents in each scope, and then those in the modules that they name."""
    kinds = (*_imported(_SERVERS), *_imported(_AGENTS))
    modules = (each for values in nearby for each in values if type(each) is ModuleType)
    yield from (_instances(values, kinds) for values in nearby)
    yield _instances([value for module in modules for value in vars(module).values()], kinds)


def _alive() -> list[Any]:
    """List every server in the process, which takes as long as a walk over all its objects."""
    kinds = _imported(_SERVERS)
    classes = [*kinds]
    for cls in classes:
        classes += cls.__subclasses__()
    return _instances(gc.get_referrers(*classes), kinds) if kinds else []


def _imported(classes: dict[str, str]) -> tuple[type, ...]:
    found = (getattr(sys.modules.get(module), name, None) for module, name in classes.items())
    return tuple(each for each in found if isinstance(each, type))


def _instances(values: list[Any], kinds: tuple[type, ...]) -> list[Any]:
    """A mock may claim to be an instance, so this goes by the real type."""
    matching = {cls for cls in {*map(type, values)} if any(kind in cls.__mro__ for kind in kinds)}
    return [*{id(each): each for each in values if type(each) in matching}.values()]


def _names_on(holder: Any, function: object) -> list[str]:
    if isinstance(holder, _imported(_AGENTS)):
        adapter = importlib.import_module("aifn_frameworks.pydantic_ai")
        return _names_in(adapter.functions_of(holder), function)
    has_others = len(getattr(holder, "providers", ())) > 1  # Listing those may reach a network.
    if has_others and not _names_in(_functions(_local_tools(holder)), function):
        return []
    return _names_in(_functions(tools_of(holder)), function)


def _functions(tools: dict[str, Any]) -> dict[str, Any]:
    functions = {name: getattr(tool, "fn", None) for name, tool in tools.items()}
    return {name: getattr(each, ORIGINAL, each) for name, each in functions.items()}


def _names_in(functions: dict[str, Any], function: object) -> list[str]:
    exact = [name for name, each in functions.items() if each == function]
    return exact or [
        name for name, each in functions.items() if _wraps(each, function) or _wraps(function, each)
    ]


def _wraps(outer: Any, inner: object) -> bool:
    return bool(inspect.unwrap(outer, stop=lambda each: each == inner) == inner)


def _server_for(tool: Any) -> Any:
    if is_fastmcp(tool):
        return importlib.import_module("fastmcp").FastMCP(tools=[tool])
    return _imported(_SERVERS)[0](tools=[tool])
