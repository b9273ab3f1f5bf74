"""Describing tools, and what a call would be given, without calling them."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from aifn.common.errors import AifnError, ArgumentError, ResultError
from aifn.common.secrets import Secrets
from aifn.common.wording import type_name
from aifn.console.terminal import cell
from aifn.functions.arguments.converter import as_fields
from aifn.functions.base import AIFunction
from aifn.functions.binding.factories import Binding
from aifn.functions.binding.services import Constructed
from aifn.functions.binding.sources import ABSENT, FromContext
from aifn.functions.call_arguments import AIFunctionArguments
from aifn.functions.declaration import AIFunctionDeclaration, shape_of
from aifn.functions.function import CallableFunction, result_fault
from aifn.functions.results.result_type import any_to_json
from aifn.host.building import Rebound
from aifn.host.host import Host
from aifn.host.hosted import HostedFunction
from aifn.host.scope import Built

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text


def converted_arguments(function: AIFunction, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Give the model's arguments as the tool would get them, or raise their `ArgumentError`."""
    leaf = function.find(CallableFunction)
    if leaf is None:
        _check_if_remote(function, arguments)
    # A wrapper with a schema of its own has its own idea of what the arguments are.
    if leaf is None or shape_of(leaf).properties != shape_of(function).properties:
        return {name: _as_json(value) for name, value in arguments.items()}
    return {
        name: _as_json(as_fields(value), arguments.get(leaf.key_of(name), ABSENT))
        for name, value in leaf.convert(arguments).items()
    }


def _check_if_remote(function: AIFunction, arguments: Mapping[str, Any]) -> None:
    from aifn.remote import CheckedFunction, schema_problems  # Few calls need it.

    remote = function.find(CheckedFunction)  # type: ignore[type-abstract]
    if (
        remote
        and remote.is_checked
        and (problems := schema_problems(dict(arguments), function.json_schema))
    ):
        raise ArgumentError(problems)


def injected(function: AIFunction) -> dict[str, Binding]:
    """Give the parameters that the model does not fill, those of the constructor too."""
    leaf = function.find(CallableFunction)
    if leaf is None:
        rebound = function.find(Rebound)
        return {each.parameter.name: each for each in (rebound.plan.bindings if rebound else ())}
    bindings = {b.parameter.name: b for b in leaf.plan.bindings if b.source}
    if leaf.receiver and isinstance(made := leaf.receiver.source, Constructed):
        factory = made.factory
        bindings |= {f"{factory.name}({b.parameter.name})": b for b in factory.plan.bindings}
    return bindings


def origin(binding: Binding) -> str:
    """Say where an injected parameter's value comes from."""
    return binding.source.describe(binding.parameter) if binding.source else "the model"


def preview(
    function: HostedFunction, arguments: Mapping[str, Any], secrets: Secrets
) -> dict[str, Any]:
    """Describe a call: its converted arguments, and where each other value comes from."""
    secrets.note(arguments)
    supplied = function.supplied(arguments)
    values = converted_arguments(function, arguments)
    return {
        "tool": function.target,
        "arguments": secrets.masked(values),
        "bindings": {
            name: _describe(b, supplied, secrets) for name, b in injected(function).items()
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
    shown = secrets.masked(secrets.masked(_as_json(value), parameter.name), str(key))
    return described | {"value": shown}


def _as_json(value: object, as_sent: Any = ABSENT) -> Any:
    """A value with no JSON form is shown as it was sent, so that two of them can be told apart."""
    try:
        return any_to_json(value)
    except ResultError:
        return f"<{type_name(type(value))}>" if as_sent is ABSENT else _as_json(as_sent)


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
