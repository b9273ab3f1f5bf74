"""Use an `AIFunction` as a tool in LangChain, pydantic-ai or the OpenAI Agents SDK.

A framework is imported only when its function here is called.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import aifn

__all__ = ["to_langchain", "to_openai_agents", "to_pydantic_ai"]


def to_langchain(function: aifn.AIFunction, services: aifn.ServiceProvider | None = None) -> Any:
    """Wrap a function as a LangChain tool.

    Parameters marked `FromContext` are filled from the run's `configurable` and its runtime
    context. Those marked `FromServices` are filled from `services`.

    Raises:
        DefinitionError: The function requires approval, which a LangChain tool cannot ask for.
    """
    from aifn_frameworks.langchain import export

    return export(function, services)


def to_pydantic_ai(function: aifn.AIFunction, services: aifn.ServiceProvider | None = None) -> Any:
    """Wrap a function as a pydantic-ai `Tool`, which requires approval if the function does.

    Parameters marked `FromContext` are filled from the attributes or keys of the run's `deps`.
    Those marked `FromServices` are filled from `services`.
    """
    from aifn_frameworks.pydantic_ai import export

    return export(function, services)


def to_openai_agents(
    function: aifn.AIFunction, services: aifn.ServiceProvider | None = None
) -> Any:
    """Wrap a function as a `FunctionTool` of the OpenAI Agents SDK.

    The tool uses strict mode if its schema allows, and needs approval if the function does.
    Parameters marked `FromContext` are filled from the attributes or keys of the run's `context`.
    Those marked `FromServices` are filled from `services`.
    """
    from aifn_frameworks.openai_agents import export

    return export(function, services)
