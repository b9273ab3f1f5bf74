"""The hooks. An object is known by the names of its classes, so that no framework is imported."""

import contextlib
import functools
import importlib
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from types import ModuleType
from typing import Any, NamedTuple

import aifn


class _Framework(NamedTuple):
    adapter: str
    distribution: str
    classes: str
    least: str
    """No earlier version can work."""
    tried: str


_FRAMEWORKS = {
    "agent_framework": _Framework("microsoft", "agent-framework-core", "FunctionTool", "1", "1.26"),
    "agents": _Framework("openai_agents", "openai-agents", "FunctionTool Agent", "0.20", "0.30"),
    "agno": _Framework("agno", "agno", "Function Toolkit Agent", "2", "3.1"),
    "anthropic": _Framework("anthropic", "anthropic", "BaseFunctionTool", "0", "2.25"),
    "claude_agent_sdk": _Framework("claude_agent", "claude-agent-sdk", "SdkMcpTool", "0", "0.2"),
    "crewai": _Framework("crewai", "crewai", "BaseTool", "1.9", "1.15"),
    "dspy": _Framework("dspy", "dspy", "Tool", "3", "3.5"),
    "fastmcp": _Framework("servers", "fastmcp", "FastMCP", "2", "4.2"),
    "google": _Framework("google_adk", "google-adk", "BaseTool LlmAgent", "2", "2.17"),
    "langchain_core": _Framework("langchain", "langchain-core", "BaseTool", "1", "1.9"),
    "langgraph": _Framework("langchain", "langchain-core", "CompiledStateGraph", "1", "1.9"),
    "llama_index": _Framework(
        "llama_index", "llama-index-core", "BaseTool BaseWorkflowAgent", "0.12", "0.14"
    ),
    "mcp": _Framework("servers", "mcp", "MCPServer Server FastMCP", "1", "1.30 and 2.4"),
    "pydantic_ai": _Framework(
        "pydantic_ai", "pydantic-ai-slim", "Tool AbstractToolset Agent", "2", "2.85"
    ),
    "smolagents": _Framework("smolagents", "smolagents", "Tool", "1", "1.26"),
    "strands": _Framework("strands", "strands-agents", "AgentTool Agent", "1", "1.70"),
}
"""By the top-level package that defines the classes."""


@aifn.hookimpl
def aifn_adapt_tool(tool: object, keep: Any, in_test: bool) -> Any:
    framework = _framework_of(type(tool))
    if framework is None and not _may_hold_tools(tool):
        return None
    from aifn_frameworks import holders

    holders.warn_of_servers(tool)
    if framework is None:
        return holders.unpack(tool)
    with _adapter(framework) as adapter:
        if framework.adapter in ("servers", "claude_agent"):
            return adapter.adapt(tool, keep, in_test=in_test)
        return adapter.adapt(tool)


@aifn.hookimpl
def aifn_find_tool(tool: Any, nearby: Any, keep: Any, in_test: bool) -> Any:
    if _framework_of(type(tool)) or not {"mcp", "pydantic_ai"} & sys.modules.keys():
        return None
    from aifn_frameworks.holders import find

    found = find(tool, nearby)
    if found is None:
        return None
    holder, name = found
    framework = _framework_of(type(holder)) or _FRAMEWORKS["mcp"]
    with _adapter(framework) as adapter:
        if framework.adapter == "servers":
            functions = adapter.adapt(holder, keep, in_test=in_test, only=name)
        else:
            functions = adapter.adapt(holder)
        for function in functions:
            if function.name == name:
                return function
    raise aifn.AifnError(
        f"the function is registered as {name!r}, but no model is offered that tool"
    )


@aifn.hookimpl
def aifn_audit(audit: Any) -> None:
    from aifn_frameworks.audit import start

    start(audit)


def _may_hold_tools(thing: object) -> bool:
    if type(thing) is dict:
        return "claude_agent_sdk" in sys.modules
    packages = {str(cls.__module__).partition(".")[0] for cls in type(thing).__mro__}
    return isinstance(thing, ModuleType) or bool(packages & {*_FRAMEWORKS, "langchain_classic"})


def _framework_of(kind: type) -> _Framework | None:
    for cls in kind.__mro__:
        framework = _FRAMEWORKS.get(str(cls.__module__).partition(".")[0])
        if framework and cls.__name__ in framework.classes.split():
            return framework
    return None


@functools.cache  # Reading it takes milliseconds, and what has been imported cannot change.
def _version(framework: _Framework) -> str:
    try:
        return metadata.version(framework.distribution)
    except metadata.PackageNotFoundError:
        return framework.least


@contextlib.contextmanager
def _adapter(framework: _Framework) -> Iterator[Any]:
    """Give a framework's adapter, and blame the version for whatever the framework lacks."""
    installed = _version(framework)
    mismatch = (
        f"{framework.distribution} {installed} is not supported; aifn-frameworks needs at least "
        f"{framework.least}, and was tried with {framework.tried}"
    )
    if _numbers(installed) < _numbers(framework.least):
        raise aifn.AifnError(mismatch)
    try:
        yield importlib.import_module(f"aifn_frameworks.{framework.adapter}")
    except (ImportError, AttributeError) as error:
        raise aifn.AifnError(f"{mismatch} ({type(error).__name__}: {error})") from None


def _numbers(version: str) -> list[int]:
    return [*map(int, re.findall(r"\d+", version))]
