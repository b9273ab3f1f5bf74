"""The hook. An object is known by the names of its classes, so that no framework is imported."""

import importlib
from typing import Any

from aifn import hookimpl

_ADAPTERS = {
    ("langchain_core", "BaseTool"): "langchain",
    ("langgraph", "CompiledStateGraph"): "langchain",
    ("pydantic_ai", "Tool"): "pydantic_ai",
    ("pydantic_ai", "AbstractToolset"): "pydantic_ai",
    ("pydantic_ai", "Agent"): "pydantic_ai",
    ("agents", "FunctionTool"): "openai_agents",
    ("agents", "Agent"): "openai_agents",
    ("fastmcp", "FastMCP"): "servers",
    ("mcp", "MCPServer"): "servers",
    ("mcp", "Server"): "servers",
}


@hookimpl
def aifn_adapt_tool(tool: object, keep: Any) -> object | None:
    names = ((str(cls.__module__).partition(".")[0], cls.__name__) for cls in type(tool).__mro__)
    module = next((_ADAPTERS[name] for name in names if name in _ADAPTERS), None)
    return module and importlib.import_module(f"aifn_frameworks.{module}").adapt(tool, keep)
