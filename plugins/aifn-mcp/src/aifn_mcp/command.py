"""`aifn serve` and `aifn logout`."""

import re
from importlib import metadata
from typing import Annotated

import typer

import aifn


def serve(
    console: aifn.Console,
    targets: Annotated[
        list[str] | None,
        typer.Argument(help="By default, the configured or installed tools.", show_default=False),
    ] = None,
    http: Annotated[bool, typer.Option("--http", help="Serve over HTTP, not stdio.")] = False,
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="The address for --http. Beyond loopback, set AIFN_MCP_TOKEN."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="The port for --http, or 0 for any.")
    ] = 8000,
    threads: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=1,
            max=256,
            help="Threads for each target's sync tools. Above 1, they must be thread-safe.",
        ),
    ] = 1,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Serve the tools that require approval too.")
    ] = False,
) -> None:
    """Serve tools over the Model Context Protocol.

    Examples:
        aifn serve billing
        aifn serve billing --http --port 8000
    """
    version = metadata.version("mcp")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < (2, 4):
        raise aifn.AifnError(
            f"serving needs mcp 2.4 or later, and {version} is installed; "
            "run `pip install -U mcp`. Testing a server needs no SDK"
        )
    from aifn_mcp import server  # `--help` should not pay for the SDK.

    transport = server.Http(host, port, console) if http else server.Stdio(console)
    functions = console.functions_to_serve(targets or [], threads, yes)
    console.run(transport.serve(server.build(functions, console, transport.text_of)))


def logout(
    console: aifn.Console,
    name: Annotated[
        str | None, typer.Argument(help="A server's name. By default, all.", show_default=False)
    ] = None,
) -> None:
    """Forget the tokens from signing in to MCP servers.

    Examples:
        aifn logout
        aifn logout tracker
    """
    from aifn_mcp import oauth_store
    from aifn_mcp.addresses import configured_servers

    settings = console.host.settings
    tables = settings.plugin_tables.get("mcp", {})
    servers = configured_servers(tables, settings.home, settings.mcp_configs)
    if name is not None and name in servers:
        count = oauth_store.forget_at(servers[name]())
    else:
        count = oauth_store.forget(name)
        if name is not None and not count:
            known = f"; the servers here are {', '.join(servers)}" if servers else ""
            raise aifn.AifnError(f"no server is named {name!r}{known}")
    console.note(f"forgot {count} sign-in{'' if count == 1 else 's'}")
