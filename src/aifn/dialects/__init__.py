"""Providers' tool formats: build a tool's payload, check it, and read a model's calls of it."""

from collections.abc import Mapping
from types import MappingProxyType

from aifn.common.errors import DefinitionError
from aifn.common.wording import suggest_or_list
from aifn.dialects import anthropic, bedrock, gemini, mcp, openai
from aifn.dialects.dialect import Dialect, Finding, Rewrite, Rule, ToolCall, Wire

__all__ = ["Dialect", "Finding", "Rewrite", "Rule", "ToolCall", "Wire", "get"]

_PROVIDERS = (openai, anthropic, gemini, bedrock, mcp)
BUILT_IN: Mapping[str, Dialect] = MappingProxyType(
    {each.name: each for module in _PROVIDERS for each in module.DIALECTS}
)


def get(name: str) -> Dialect:
    """Return the built-in dialect with this name, such as `"openai-strict"`.

    For the dialects that plugins add, use `Host.dialects`.

    Raises:
        DefinitionError: No built-in dialect has this name.
    """
    if name not in BUILT_IN:
        raise DefinitionError(f"there is no dialect {name!r}{suggest_or_list(name, [*BUILT_IN])}")
    return BUILT_IN[name]
