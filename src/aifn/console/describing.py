"""Describing things for display: tools, what a call would be given, and binary results."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from aifn.common.errors import AifnError
from aifn.common.secrets import Secrets
from aifn.console.output import holds_bytes
from aifn.console.terminal import cell
from aifn.functions.base import preview_value
from aifn.functions.binding.factories import Binding
from aifn.functions.binding.sources import ABSENT, FromContext
from aifn.functions.content import DataContent, is_content
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.inputs import AIFunctionArguments
from aifn.host.host import Host
from aifn.host.hosted import HostedFunction
from aifn.host.scope import Built

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text


def origin(binding: Binding) -> str:
    """Say where an injected parameter's value comes from."""
    return binding.source.describe(binding.parameter) if binding.source else "the model"


def preview(
    function: HostedFunction, arguments: Mapping[str, Any], secrets: Secrets
) -> dict[str, Any]:
    """Describe a call: its converted arguments, and where each other value comes from."""
    secrets.note(arguments)
    supplied = function.supplied(arguments)
    values = function.preview_arguments(arguments)
    return {
        "tool": function.target,
        "arguments": secrets.masked(values),
        "bindings": {
            name: _describe(b, supplied, secrets)
            for name, b in function.injected_parameters.items()
        },
        "requires_approval": function.requires_approval,
    }


def _describe(binding: Binding, arguments: AIFunctionArguments, secrets: Secrets) -> dict[str, Any]:
    parameter, source = binding.parameter, binding.source
    described: dict[str, Any] = {"from": origin(binding)}
    key = source.key_for(parameter) if isinstance(source, FromContext) else parameter.name
    if isinstance(source, FromContext) and key not in arguments.context:
        return described | {"from": f"{described['from']}, which is not set"}
    value = source.peek(parameter, arguments) if source else ABSENT
    if value is ABSENT:
        return described
    shown = secrets.masked(secrets.masked(preview_value(value), parameter.name), str(key))
    return described | {"value": shown}


def declaration(function: AIFunctionDeclaration) -> dict[str, Any]:
    """Return what a model is told about a tool."""
    return {
        "name": function.name,
        "description": function.description,
        "parameters": function.json_schema,
        "returns": function.return_json_schema,
    }


def describer(host: Host, dialect: str | None) -> Callable[[AIFunctionDeclaration], Any]:
    """Return the way to describe a tool: aifn's own, or as a provider's payload."""
    if dialect is None:
        return declaration
    return functools.partial(host.dialects.get(dialect), ignore=host.dialects.ignored())


def row_of(built: Built) -> dict[str, Any]:
    """Return a tool's facts for a listing."""
    row: dict[str, Any] = {"target": built.tool.target, "name": built.tool.name}
    function = built.outcome
    if isinstance(function, AifnError):
        return row | {"error": str(function)}
    return row | {
        "name": function.name,
        "description": function.description,
        "parameters": list(function.json_schema.get("properties", ())),
        "required": function.json_schema.get("required", []),
        "injected": {
            name: origin(binding) for name, binding in function.injected_parameters.items()
        },
        "read_only": function.read_only,
        "requires_approval": function.requires_approval,
        "error": None,
        "warning": function.result_fault,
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
    if not row["target"].endswith((f".{row['name']}", f":{row['name']}")):
        parts.append(cell(f"  named {row['name']}"))
    if row["injected"]:
        parts.append(cell(f"  injected: {', '.join(row['injected'])}", "magenta"))
    if row["requires_approval"]:
        parts.append(cell("  requires approval", "yellow"))
    return cell("").join(parts)


def without_binary_data(result: Any, value: Any, function: HostedFunction | None) -> Any:
    """Put a few words in place of binary data, which is no use on a screen."""
    if function and holds_bytes(result, function) and len(result) > 100:
        return _placeholder(len(result.rstrip("=")) * 3 // 4)
    if isinstance(result, DataContent):
        return value | {"data": _placeholder(len(result.data))}
    if is_content(result) and isinstance(result, list | tuple):
        return [
            without_binary_data(part, item, None) for part, item in zip(result, value, strict=True)
        ]
    return value


def _placeholder(size: int) -> str:
    return f"<{size:,} bytes; save them with --output FILE>"
