"""The hooks. This module is imported at every start, and the rest only when a server is used."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from aifn import hookimpl


@hookimpl
def aifn_flag() -> tuple[str, str]:
    return "NAME=COMMAND|URL", "Use an MCP server. Its tools become the targets NAME.TOOL."


@hookimpl
def aifn_namespaces(
    keep: Any, config: Mapping[str, Any], home: Path, mcp_configs: list[Path]
) -> Mapping[str, Callable[[], object]]:
    if not (config or mcp_configs):
        return {}
    from aifn_mcp.addresses import configured_servers

    entries = configured_servers(config, home, mcp_configs)
    return {name: functools.partial(_tools, name, read, keep) for name, read in entries.items()}


def _tools(name: str, read: Callable[[], Any], keep: Any) -> object:
    from aifn_mcp.client import Server

    server = keep(("mcp", repr(read)), lambda: Server(name, read, keep))
    keep(("mcp", name), _Latest).replace(server)
    return server


class _Latest:
    """The server that last had a name. Where each case names its own `tmp`, they would pile up."""

    server: Any = None

    def replace(self, server: Any) -> None:
        if self.server not in (None, server):
            self.server.restart()
        self.server = server

    def close(self) -> None:
        pass


@hookimpl
def aifn_commands() -> Mapping[str, Callable[..., Any]]:
    from aifn_mcp.command import logout, serve

    return {"serve": serve, "logout": logout}
