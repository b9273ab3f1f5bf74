"""The names by which frameworks' servers, agents and tools are known. Plugins call them."""

import enum


class Kind(enum.IntEnum):
    """What holds tools. Each is usually made of those before it."""

    TOOL = 1
    TOOLKIT = 2
    """A list of tools is one too."""
    AGENT = 3
    SERVER = 4


_LANGCHAIN = (
    "tool BaseTool StructuredTool Tool create_retriever_tool",
    "BaseToolkit ToolNode",
    "create_agent create_deep_agent create_react_agent AgentExecutor CompiledStateGraph",
)
_NAMES = {
    "agent_framework": ("tool ai_function FunctionTool", "", "Agent ChatAgent"),
    "agents": ("function_tool tool FunctionTool", "", "Agent"),
    "agno": ("tool Function", "Toolkit", "Agent Team"),
    "anthropic": ("beta_tool beta_async_tool BetaFunctionTool BetaAsyncFunctionTool",),
    "claude_agent_sdk": ("tool SdkMcpTool", "create_sdk_mcp_server"),
    "crewai": ("tool BaseTool", "", "Agent Crew"),
    "deepagents": _LANGCHAIN,
    "dspy": ("Tool", "", "ReAct"),
    "fastmcp": ("", "", "", "FastMCP"),
    "google.adk": (
        "BaseTool FunctionTool LongRunningFunctionTool",
        "BaseToolset",
        "Agent LlmAgent",
    ),
    "langchain": _LANGCHAIN,
    "langchain_classic": _LANGCHAIN,
    "langchain_core": _LANGCHAIN,
    "langgraph": _LANGCHAIN,
    "llama_index": ("BaseTool FunctionTool", "BaseToolSpec", "FunctionAgent ReActAgent"),
    "mcp": ("", "", "", "FastMCP MCPServer Server"),
    "pydantic_ai": ("Tool", "AbstractToolset CombinedToolset FunctionToolset", "Agent"),
    "smolagents": ("tool Tool", "ToolCollection", "CodeAgent MultiStepAgent ToolCallingAgent"),
    "strands": ("tool AgentTool PythonAgentTool", "", "Agent"),
}
"""By package: the classes, decorators and functions that make each kind, in the order of `Kind`."""
PACKAGES = tuple(_NAMES)
SPEC = "TOOL_SPEC"
"""The attribute that makes a whole module one tool, for Strands."""
_TOPICS = (b"tool", b"mcp", b"agent", b"server", b"description")


def is_on_topic(source: bytes) -> bool:
    """Say whether a file could have to do with tools. Most do not, and need not be parsed."""
    lowered = source.lower()
    return any(word in lowered for word in _TOPICS)


def package_of(dotted: str) -> str | None:
    """Give the framework that a module, or a name in one, belongs to."""
    parts = dotted.split(".")
    return next((name for name in (parts[0], ".".join(parts[:2])) if name in _NAMES), None)


def kind_of_name(dotted: str) -> Kind | None:
    """Say what a framework's class or function makes, whichever module it is imported from."""
    groups = _NAMES.get(package_of(dotted) or "", ())
    name = dotted.rpartition(".")[2]
    return next((k for k, names in zip(Kind, groups, strict=False) if name in names.split()), None)


def kind_of_class(cls: type) -> Kind | None:
    """Say what the instances of a class are, if it derives from one of a framework's."""
    kinds = (kind_of_name(f"{base.__module__}.{base.__name__}") for base in cls.__mro__)
    return next(filter(None, kinds), None)
