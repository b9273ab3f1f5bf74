"""`aifn plugins`."""

from typing import TYPE_CHECKING, Any

from aifn.cli.shared import AsJson
from aifn.console.console import CommandConsole
from aifn.console.tables import cell, table
from aifn.host.host import Host
from aifn.host.plugins import Plugin
from aifn.host.strategies import HOOKS_BY_KIND, Offer, offers_of

if TYPE_CHECKING:
    from rich.text import Text

_STATE_STYLES = {"loaded": "green", "failed": "red", "disabled": "yellow", "in use": "green"}


def plugins(console: CommandConsole, as_json: AsJson = False) -> None:
    """List the installed plugins, and what they offer.

    A strategy is something that a plugin offers by name, such as a value for --binder.

    Example:
        aifn plugins
    """
    host = console.host
    # Whatever can be tried without a tool is tried first, so that the states are true.
    host.installed_tools()
    offers = {kind: offers_of(host.plugins, hook) for kind, hook in HOOKS_BY_KIND.items()}
    offers["dialect"] = offers_of(host.plugins, "aifn_dialects")
    offers["chat client"] = offers_of(host.plugins, "aifn_chat_clients")
    offers["command"] = offers_of(host.plugins, "aifn_commands")
    strategies = [
        _strategy(kind, offer, rivals, host)
        for kind, rivals in offers.items()
        for offer in sorted(rivals, key=lambda offer: offer.name)
    ]
    found = [_plugin(plugin) for plugin in host.plugins.all]
    if as_json:
        console.show({"plugins": found, "strategies": strategies})
        return
    show = console.terminal.print_rich
    show(table(["Plugin", "Group", "Origin", "State"], map(_plugin_cells, found)))
    console.terminal.print_text("")
    show(table(["Strategy", "Kind", "State", "Description"], map(_strategy_cells, strategies)))


def _plugin(plugin: Plugin) -> dict[str, Any]:
    return {
        "name": plugin.name,
        "group": plugin.group,
        "origin": plugin.origin,
        "distribution": plugin.package,
        "version": plugin.distribution.version if plugin.distribution else None,
        "state": plugin.state,
        "error": plugin.error,
    }


def _strategy(kind: str, offer: Offer, rivals: list[Offer], host: Host) -> dict[str, Any]:
    settings = host.settings
    named = {
        "binder": settings.binders,
        "arg-marshaller": [settings.arg_marshaller or "json"],
        "result-marshaller": [settings.result_marshaller or "json"],
    }.get(kind, [])
    clashes = sum(rival.name == offer.name for rival in rivals) > 1
    in_use = any(offer.goes_by(name) for name in named)
    return {
        "name": offer.qualified_name if clashes else offer.name,
        "kind": kind,
        "plugin": offer.plugin.name,
        "state": "in use" if in_use else "available",
        "description": offer.summary,
    }


def _plugin_cells(row: dict[str, Any]) -> list["Text"]:
    package = f" ({row['distribution']} {row['version']})" if row["distribution"] else ""
    return [
        cell(row["name"], "bold"),
        cell(row["group"]),
        cell(row["origin"] + package),
        cell(row["error"] or row["state"], _STATE_STYLES.get(row["state"], "")),
    ]


def _strategy_cells(row: dict[str, Any]) -> list["Text"]:
    return [
        cell(row["name"], "bold").append_text(cell(f" ({row['plugin']})", "not bold dim")),
        cell(row["kind"]),
        cell(row["state"], _STATE_STYLES.get(row["state"], "")),
        cell(row["description"]),
    ]
