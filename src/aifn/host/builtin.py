"""aifn's own strategies, offered through the hooks that any plugin has."""

from collections.abc import Callable, Mapping
from typing import Any

from aifn.functions.arguments.repair import repair_arguments
from aifn.functions.binding.sources import Binder, FromServices, Parameter, ParameterBinding
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.inputs import CancellationToken
from aifn.functions.options import ArgumentMarshaller, ResultMarshaller
from aifn.functions.results.result_type import to_json_value
from aifn.host.hookspecs import hookimpl


@hookimpl
def aifn_binders(service_types: list[Any]) -> Mapping[str, Binder]:
    def services(parameter: Parameter) -> ParameterBinding | None:
        """Inject each parameter whose type is a registered service."""
        if parameter.value_type in service_types:
            return ParameterBinding(FromServices(), exclude_from_schema=True)
        return None

    return {"services": services}


@hookimpl
def aifn_arg_marshallers() -> Mapping[str, ArgumentMarshaller]:
    return {"json": repair_arguments, "strict": strict}


@hookimpl
def aifn_result_marshallers() -> Mapping[str, ResultMarshaller]:
    return {"json": as_json}


@hookimpl
def aifn_dialects() -> Mapping[str, Callable[..., object]]:
    from aifn.dialects import BUILT_IN  # Most commands have no use for them.

    return BUILT_IN


def strict(arguments: dict[str, Any], function: AIFunctionDeclaration) -> dict[str, Any]:
    """Repair nothing: the arguments must fit the schema as they are."""
    return arguments


def as_json(value: object, declared_type: Any, cancellation: CancellationToken) -> Any:
    """Write the result as JSON, by its declared type."""
    return to_json_value(value, declared_type)
