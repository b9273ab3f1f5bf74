"""The hooks. This module is imported at every start, and the SDK only when a server is used."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from aifn import hookimpl


@hookimpl
def aifn_flag() -> tuple[str, str]:
    return "NAME=COMMAND|URL", "Use an MCP server as the namespace NAME."


@hookimpl
def aifn_namespaces(keep: Any, config: Mapping[str, Any]) -> Mapping[str, Callable[[], object]]:
    return {name: functools.partial(_tools, name, given, keep) for name, given in config.items()}


def _tools(name: str, given: object, keep: Any) -> object:
    from aifn_mcp.addresses import read_address
    from aifn_mcp.client import connection_to

    address = read_address(name, given)
    return keep(("mcp", name, repr(given)), lambda: connection_to(address)).functions()


@hookimpl
def aifn_commands() -> Mapping[str, Callable[..., Any]]:
    from aifn_mcp.command import serve

    return {"serve": serve}
