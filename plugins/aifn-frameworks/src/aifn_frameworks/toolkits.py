"""Taking toolkits and agents apart into their tools, each of which then goes to its adapter."""

import importlib
import inspect
import logging
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from aifn_frameworks.foreign import completed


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


def _of_claude_server(server: Any) -> Any:
    """Give its tools, whose adapter can tell a crash. Only its handlers' closures have them."""
    handlers = vars(server).get("_request_handlers", vars(server).get("request_handlers", {}))
    pending = [getattr(entry, "handler", entry) for entry in handlers.values()]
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
    return _registered(tool)


def _registered(tool: Any) -> list[Any]:
    """Strands completes a schema as an agent's registry takes it in."""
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
