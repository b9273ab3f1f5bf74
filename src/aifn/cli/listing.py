"""`aifn list`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from aifn.cli.completion import complete_target
from aifn.cli.shared import AsJson
from aifn.cli.tables import cell, table
from aifn.console.console import Console
from aifn.console.preview import injected, origin
from aifn.functions.errors import AifnError
from aifn.host.host import Built

if TYPE_CHECKING:
    from rich.text import Text


def list_tools(
    console: Console,
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            help="Namespaces, modules, files or classes. By default, all that aifn knows of.",
            autocompletion=complete_target,
            show_default=False,
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List tools, with the parameters that the model sees and those that are injected."""
    host = console.host
    tools = host.tools_of(targets or host.settings.tools)
    if not targets:
        listed = {tool.target for tool in tools}
        tools += [tool for tool in host.installed_tools() if tool.target not in listed]
    rows = [_row(built) for built in host.build(tools)]
    if as_json:
        console.show(rows)
    elif rows:
        headings = ["Tool", "Model sees", "Injected", "Description"]
        console.terminal.print_rich(table(headings, map(_cells, rows)))
    else:
        console.terminal.tell("No tools are installed or configured. Try: aifn list FILE.py")


def _row(built: Built) -> dict[str, Any]:
    row: dict[str, Any] = {"target": built.tool.target, "name": built.tool.name}
    function = built.outcome
    if isinstance(function, AifnError):
        return row | {"error": str(function)}
    return row | {
        "name": function.name,
        "description": function.description,
        "parameters": list(function.json_schema.get("properties", ())),
        "required": function.json_schema.get("required", []),
        "injected": {name: origin(binding) for name, binding in injected(function).items()},
        "read_only": function.read_only,
        "requires_approval": function.requires_approval,
        "error": None,
    }


def _cells(row: dict[str, Any]) -> list["Text"]:
    if row["error"]:
        return [cell(row["target"], "bold red"), cell(""), cell(""), cell(row["error"], "red")]
    seen = [name if name in row["required"] else f"{name}?" for name in row["parameters"]]
    description = cell(" ".join(row["description"].partition("\n\n")[0].split()))
    if row["requires_approval"]:
        description.append(" Requires approval.", "yellow")
    return [
        cell(row["target"], "bold"),
        cell(", ".join(seen), "cyan"),
        cell(", ".join(row["injected"]), "magenta"),
        description,
    ]
