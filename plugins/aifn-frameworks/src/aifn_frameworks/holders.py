"""Toolkits, agents and servers: the tools that one holds, and the one that holds a function."""

import gc
import importlib
import inspect
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import aifn
from aifn_frameworks.common import completed, completed_soon

ORIGINAL = "_aifn_original"
"""The attribute in which a stand-in for a tool's function holds that function."""
_SERVERS = {
    "mcp.server.mcpserver": "MCPServer",
    "mcp.server.fastmcp": "FastMCP",
    "fastmcp.server.server": "FastMCP",
}
_AGENTS = {"pydantic_ai.agent": "Agent", "pydantic_ai.toolsets.function": "FunctionToolset"}


def unpack(thing: Any) -> Any:
    """Give the tools in a toolkit or an agent, or `None` if this is neither."""
    if isinstance(thing, ModuleType):
        return _of_strands_module(thing)
    if type(thing) is dict:  # As the Claude Agent SDK's `create_sdk_mcp_server` returns.
        is_server = thing.get("type") == "sdk" and "instance" in thing
        return _of_claude_server(thing["instance"]) if is_server else None
    for cls in type(thing).__mro__:
        parts = _PARTS.get((str(cls.__module__).partition(".")[0], cls.__name__))
        if parts:
            return [each for each in parts(thing) if not _is_mcp(each)]
    return None


def warn_of_servers(agent: object) -> None:
    """Say so if an agent also has an MCP server's tools, which would take a connection to list."""
    places = ("tools", "toolsets", "_user_toolsets", "mcp_servers", "mcp_tools", "mcps")
    groups = (vars(agent).get(name) for name in places) if hasattr(agent, "__dict__") else ()
    if any(_is_mcp(each) for group in groups if isinstance(group, list) for each in group):
        _warn("the agent also has the tools of an MCP server; to test those, use --mcp")


def _warn(message: str) -> None:
    logging.getLogger("aifn").warning("warning: %s", message)


def _is_mcp(thing: object) -> bool:
    names = (cls.__name__.lower() for cls in type(thing).__mro__)
    return any(name.startswith(("mcptools", "multimcptools", "mcpserver")) for name in names)


def handlers_of(server: Any) -> Any:
    """Return a low-level server's handlers by request, in either version of the MCP SDK."""
    return vars(server).get("_request_handlers", vars(server).get("request_handlers", {}))


def _of_claude_server(server: Any) -> Any:
    """Give its tools, whose adapter can tell a crash. Only its handlers' closures have them."""
    pending = [getattr(entry, "handler", entry) for entry in handlers_of(server).values()]
    for function in filter(inspect.isfunction, pending):
        variables = inspect.getclosurevars(function).nonlocals
        if "tools_by_name" in variables:
            return _named(variables["tools_by_name"])
        pending += [each for each in variables.values() if all(each is not p for p in pending)]
    return server


def _of_strands_module(module: ModuleType) -> Any:
    spec = module.TOOL_SPEC
    tools = importlib.import_module("strands.tools.tools")
    tool = tools.PythonAgentTool(spec["name"], spec, getattr(module, spec["name"]))
    # Strands completes a schema as an agent's registry takes it in.
    registry = importlib.import_module("strands.tools.registry").ToolRegistry()
    registry.register_tool(tool)
    tool.tool_spec.update(registry.get_all_tools_config().get(tool.tool_name, {}))
    return [tool]


def of_adk(items: Iterable[Any]) -> list[Any]:
    """Give the tools that an ADK agent runs itself, with its toolsets opened."""
    adk = importlib.import_module("google.adk.tools")
    tools: list[Any] = []
    for item in items:
        if hasattr(item, "get_tools_with_prefix"):
            tools += [] if _is_mcp(item) else completed(item.get_tools_with_prefix())
        elif isinstance(item, adk.BaseTool):
            tools.append(item)
        elif callable(item):
            tools.append(adk.FunctionTool(item))
    own = []
    for tool in tools:
        if isinstance(tool, adk.AgentTool):
            _warn(f"{tool.name} is left out, since an agent as a tool needs a real model")
        elif not tool._get_declaration():
            _warn(f"{tool.name} is left out, since it is built in, and declares no function")
        else:
            own.append(tool)
    return own


def _of_agno(agent: Any) -> list[Any]:
    function = importlib.import_module("agno.tools.function").Function
    if callable(agent.tools):
        _warn("a function gives the agent its tools for each run; name it, as in 'MODULE:NAME()'")
        return []
    tools = (each for each in agent.tools or () if not isinstance(each, dict))
    return [function.from_callable(each) if inspect.isroutine(each) else each for each in tools]


def _of_microsoft(agent: Any) -> list[Any]:
    tools = agent.default_options.get("tools") or ()
    return [each for each in tools if not isinstance(each, dict)]


def _named(tools: dict[str, Any], *built_in: str) -> list[Any]:
    return [tool for name, tool in tools.items() if name not in built_in]


_PARTS: dict[tuple[str, str], Callable[[Any], Iterable[Any]]] = {
    ("agent_framework", "Agent"): _of_microsoft,
    ("agno", "Agent"): _of_agno,
    ("agno", "Team"): _of_agno,
    ("crewai", "BaseAgent"): lambda agent: agent.tools or (),
    ("crewai", "Crew"): lambda crew: (
        tool for user in (*crew.agents, *crew.tasks) for tool in user.tools or ()
    ),
    ("dspy", "ReAct"): lambda agent: _named(agent.tools, "finish", "submit"),
    ("google", "BaseToolset"): lambda toolset: of_adk([toolset]),
    ("langchain_classic", "AgentExecutor"): lambda agent: agent.tools,
    ("langchain_core", "BaseToolkit"): lambda toolkit: toolkit.get_tools(),
    ("langgraph", "ToolNode"): lambda node: _named(node.tools_by_name),
    ("llama_index", "BaseToolSpec"): lambda spec: spec.to_tool_list(),
    ("llama_index", "BaseWorkflowAgent"): lambda agent: agent.tools or (),
    ("smolagents", "MultiStepAgent"): lambda agent: _named(agent.tools, "final_answer"),
    ("smolagents", "ToolCollection"): lambda collection: collection.tools,
    ("strands", "Agent"): lambda agent: _named(agent.tool_registry.registry),
}
"""By the top-level package and the name of a class."""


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
    """Give the nearest server or agent that has a function or a tool object, and its name there.

    A function has no link to what it is registered on, so that has to be searched for.
    """
    is_object = type(tool).__module__.startswith(("mcp.", "fastmcp.")) and hasattr(tool, "fn")
    function = tool.fn if is_object else tool
    if not callable(function):
        return None
    name = tool.name if is_object else None
    near = (_registrations(holders, function, name) for holders in _holders_by_distance([*nearby]))
    found = next(filter(None, near), None) or _registrations_anywhere(function, name)
    if len(found) > 1:
        places = (f"{name!r} on {getattr(each, 'name', 'a toolset')!r}" for each, name in found)
        raise aifn.AifnError(
            f"the function is registered as {' and '.join(places)}; "
            f"choose one, as in function(server, {found[0][1]!r})"
        )
    if found:
        return found[0]
    return (_server_for(tool), tool.name) if is_object else None


def _registrations_anywhere(function: object, name: str | None) -> list[tuple[Any, str]]:
    found = _registrations(_live_servers(), function, name)
    if len(found) < 2:
        return found
    found.clear()
    gc.collect()  # The servers of earlier tests may be garbage.
    return _registrations(_live_servers(), function, name)


def _registrations(holders: list[Any], function: object, name: str | None) -> list[tuple[Any, str]]:
    found = ((holder, each) for holder in holders for each in _names_on(holder, function))
    return [(holder, each) for holder, each in found if name in (None, each)]


def _holders_by_distance(nearby: list[list[object]]) -> Iterator[list[Any]]:
    """Yield the servers and agents in each scope, and then those in the modules that they name."""
    kinds = (*_imported(_SERVERS), *_imported(_AGENTS))
    modules = (each for values in nearby for each in values if type(each) is ModuleType)
    yield from (_instances(values, kinds) for values in nearby)
    yield _instances([value for module in modules for value in vars(module).values()], kinds)


def _live_servers() -> list[Any]:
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
        from aifn_frameworks.pydantic_ai import functions_of

        return _names_in(functions_of(holder), function)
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
