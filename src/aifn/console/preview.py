"""What a call would be given, worked out without making it."""

from collections.abc import Mapping
from typing import Any

from aifn.functions.arguments.records import as_fields
from aifn.functions.base import AIFunction
from aifn.functions.binding.instances import Constructed
from aifn.functions.binding.plan import Binding
from aifn.functions.binding.sources import ABSENT, FromContext
from aifn.functions.call_arguments import AIFunctionArguments
from aifn.functions.declaration import shape_of
from aifn.functions.errors import ArgumentError, ResultError
from aifn.functions.function import CallableFunction
from aifn.functions.results.projector import any_to_json
from aifn.functions.secrets import Secrets
from aifn.functions.wording import type_name
from aifn.host.hosted import HostedFunction
from aifn.host.rebinding import Rebound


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
