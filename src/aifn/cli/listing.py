"""`aifn list`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from aifn.cli.completion import complete_target
from aifn.cli.shared import AsJson
from aifn.cli.tables import cell
from aifn.console.console import Console
from aifn.console.preview import injected, origin
from aifn.functions.errors import AifnError
from aifn.host.host import Built

if TYPE_CHECKING:
    from rich.console import RenderableType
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
        console.terminal.print_rich(*map(_entry, rows))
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


def _entry(row: dict[str, Any]) -> "RenderableType":
    """Give a tool two paragraphs, since a table of four columns does not fit a narrow screen."""
    from rich.console import Group
    from rich.padding import Padding

    if row["error"]:
        heading, description = cell(row["target"], "bold red"), cell(row["error"], "red")
    else:
        heading = _signature(row)
        description = cell(" ".join(row["description"].partition("\n\n")[0].split()))
    return Group(heading, Padding.indent(description, 4)) if description else heading


def _signature(row: dict[str, Any]) -> "Text":
    seen = [name if name in row["required"] else f"{name}?" for name in row["parameters"]]
    parts = [cell(row["target"], "bold"), cell(f"({', '.join(seen)})", "cyan")]
    if row["injected"]:
        parts.append(cell(f"  injected: {', '.join(row['injected'])}", "magenta"))
    if row["requires_approval"]:
        parts.append(cell("  requires approval", "yellow"))
    return cell("").join(parts)
