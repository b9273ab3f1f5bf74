"""Describing tools: as a model is told of them, and in a listing."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from aifn.console.preview import injected, origin
from aifn.console.tables import cell
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.errors import AifnError
from aifn.functions.function import result_fault
from aifn.host.host import Host
from aifn.host.scope import Built

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text


def declaration(function: AIFunctionDeclaration) -> dict[str, Any]:
    """Give what a model is told about a tool."""
    return {
        "name": function.name,
        "description": function.description,
        "parameters": function.json_schema,
        "returns": function.return_json_schema,
    }


def describer(host: Host, dialect: str | None) -> Callable[[AIFunctionDeclaration], Any]:
    """Give the way to describe a tool: aifn's own, or as a provider's payload."""
    if dialect is None:
        return declaration
    return functools.partial(host.dialects.get(dialect), ignore=host.dialects.ignored())


def row_of(built: Built) -> dict[str, Any]:
    """Give a tool's facts for a listing."""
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
        "warning": result_fault(function),
    }


def entry_of(row: dict[str, Any]) -> "RenderableType":
    """Give a tool two paragraphs, since a table of four columns does not fit a narrow screen."""
    from rich.console import Group
    from rich.padding import Padding

    if row["error"]:
        heading, description = cell(row["target"], "bold red"), cell(row["error"], "red")
    else:
        heading = _signature(row)
        description = cell(" ".join(row["description"].partition("\n\n")[0].split()))
        if row["warning"]:
            description.append(cell(("\n" if description else "") + row["warning"], "yellow"))
    return Group(heading, Padding.indent(description, 4)) if description else heading


def _signature(row: dict[str, Any]) -> "Text":
    seen = [name if name in row["required"] else f"{name}?" for name in row["parameters"]]
    parts = [cell(row["target"], "bold"), cell(f"({', '.join(seen)})", "cyan")]
    if row["injected"]:
        parts.append(cell(f"  injected: {', '.join(row['injected'])}", "magenta"))
    if row["requires_approval"]:
        parts.append(cell("  requires approval", "yellow"))
    return cell("").join(parts)
