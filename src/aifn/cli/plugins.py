"""`aifn plugins` and `aifn new-plugin`."""

import keyword
import re
import string
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aifn.cli.shared import AsJson
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.terminal import cell, table
from aifn.host.host import Host
from aifn.host.plugins import Plugin
from aifn.host.strategies import HOOKS_BY_KIND, Offer, offers_of

if TYPE_CHECKING:
    from rich.text import Text


_STATE_STYLES = {"loaded": "green", "failed": "red", "disabled": "yellow", "in use": "green"}
_NAME = re.compile(r"(?:aifn[-_])?([a-z][a-z0-9]*+(?:[-_][a-z0-9]++)*+)", re.IGNORECASE | re.ASCII)
_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "__init__.py": "src/$package/__init__.py",
    "tools.py": "src/$package/tools.py",
    "plugin.py": "src/$package/plugin.py",
    "test_plugin.py": "tests/test_$namespace.py",
}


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
        _strategy(kind, offer, same_kind, host)
        for kind, same_kind in offers.items()
        for offer in sorted(same_kind, key=lambda offer: offer.name)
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


def _strategy(kind: str, offer: Offer, same_kind: list[Offer], host: Host) -> dict[str, Any]:
    settings = host.settings
    named = {
        "binder": settings.binders,
        "arg-marshaller": [settings.arg_marshaller or "json"],
        "result-marshaller": [settings.result_marshaller or "json"],
    }.get(kind, [])
    clashes = sum(each.name == offer.name for each in same_kind) > 1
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


def new_plugin(
    name: Annotated[str, typer.Argument(help="The plugin's name, which is also its folder's.")],
) -> None:
    """Create a plugin package in a new folder, with an example tool and a test.

    Example:
        aifn new-plugin acme-tools
    """
    folder = Path(name)
    match = _NAME.fullmatch(folder.name)
    if not match or keyword.iskeyword(match[1].lower()):
        raise Failure(
            "usage", f"{folder.name!r} cannot name a plugin; use letters, digits and single dashes"
        )
    namespace = match[1].lower().replace("-", "_")
    names = {
        "namespace": namespace,
        "package": f"aifn_{namespace}",
        "distribution": f"aifn-{namespace.replace('_', '-')}",
    }
    if names["distribution"] == "aifn-kit":
        raise Failure("usage", "aifn-kit is aifn itself; choose another name")
    try:
        if folder.exists() and any(folder.iterdir()):
            raise Failure("usage", f"{folder} is there already, and is not empty")
        _write_files(folder, names)
    except OSError as error:
        raise Failure("usage", f"cannot write {folder}: {error.strerror}") from None
    print(
        f"Wrote {names['distribution']} to {folder}. In that folder, try:\n"
        '  pip install -e ".[test]" && pytest\n'
        f"  aifn invoke {namespace}.greet name=world"
    )


def _write_files(folder: Path, names: dict[str, str]) -> None:
    templates = resources.files("aifn.cli") / "plugin_template"
    for template, place in _FILES.items():
        text = (templates / f"{template}.template").read_text(encoding="utf-8")
        file = folder / string.Template(place).substitute(names)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(string.Template(text).substitute(names), encoding="utf-8")
