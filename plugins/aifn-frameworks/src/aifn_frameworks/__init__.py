"""Other frameworks' tools as targets, and an `AIFunction` as a tool of theirs.

Each function here imports its framework when it is called, and no sooner.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import aifn

__all__ = ["to_langchain", "to_openai_agents", "to_pydantic_ai"]


def to_langchain(function: aifn.AIFunction, services: aifn.ServiceProvider | None = None) -> Any:
    """Make a LangChain tool. Its context is the run's `configurable` and its runtime context.

    Raises:
        DefinitionError: It requires approval, which a LangChain tool cannot ask for by itself.
    """
    from aifn_frameworks.langchain import export

    return export(function, services)


def to_pydantic_ai(function: aifn.AIFunction, services: aifn.ServiceProvider | None = None) -> Any:
    """Make a pydantic-ai tool. Its context is the members of the run's `deps`."""
    from aifn_frameworks.pydantic_ai import export

    return export(function, services)


def to_openai_agents(
    function: aifn.AIFunction, services: aifn.ServiceProvider | None = None
) -> Any:
    """Make a tool for the OpenAI Agents SDK. Its context is the members of the run's `context`."""
    from aifn_frameworks.openai_agents import export

    return export(function, services)
