"""The options of `AIFunctionFactory`, and how layers of them combine."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from aifn.functions.binding.binders import Binder, chain_binders
from aifn.functions.limits import Limits
from aifn.functions.wording import did_you_mean

if TYPE_CHECKING:
    from aifn.functions.call_arguments import AIFunctionArguments
    from aifn.functions.cancellation import CancellationToken
    from aifn.functions.declaration import AIFunctionDeclaration
    from aifn.functions.json_options import SchemaOptions, SerializerOptions

ArgumentMarshaller = Callable[[dict[str, Any], "AIFunctionDeclaration"], dict[str, Any]]
ResultMarshaller = Callable[[Any, Any, "CancellationToken"], Any]


@dataclass(frozen=True, kw_only=True)
class AIFunctionFactoryOptions:
    """The options for making an `AIFunction`. A field that is `None` is not set."""

    name: str | None = None
    description: str | None = None
    additional_properties: Mapping[str, Any] | None = None
    read_only: bool | None = None
    """Declares that the tool changes nothing, so that `aifn fuzz` may call it."""
    requires_approval: bool | None = None
    """A person must approve each call. Once this is set, no other option can turn it off."""
    target: object = None
    """The instance to call a `Class.method` on. aifn never closes it."""
    create_instance: Callable[[AIFunctionArguments], object] | type | None = None
    """Makes an instance for each call of a `Class.method`. It is closed after the call."""
    configure_parameter_binding: Binder | None = None
    """A binder: a function that gets each `Parameter`, and may return a `ParameterBinding`."""
    marshal_arguments: ArgumentMarshaller | None = None
    """Repairs the arguments, in place of `repair_arguments`. They are validated afterwards."""
    marshal_result: ResultMarshaller | None = None
    """Converts the result, in place of `to_json_value`.

    The function then has no return schema, unless the marshaller has `keeps_shape = True`.
    """
    serializer_options: SerializerOptions | None = None
    schema_options: SchemaOptions | None = None
    exclude_result_schema: bool | None = None
    limits: Limits | None = None


_NAMES = [field.name for field in dataclasses.fields(AIFunctionFactoryOptions)]


def options_from(keywords: Mapping[str, Any]) -> AIFunctionFactoryOptions:
    """Build options from keyword arguments, pointing out a misspelt one."""
    for name in keywords.keys() - _NAMES:
        raise TypeError(f"there is no option {name!r}{did_you_mean(name, _NAMES)}")
    return AIFunctionFactoryOptions(**keywords)


def overlay(*layers: AIFunctionFactoryOptions | None) -> AIFunctionFactoryOptions:
    """Combine options. Later layers win, but none can undo another's safeguards."""
    present = [layer for layer in layers if layer is not None]
    merged = {k: v for layer in present for k, v in vars(layer).items() if v is not None}
    merged["additional_properties"] = {
        k: v for layer in present for k, v in (layer.additional_properties or {}).items()
    }
    merged["requires_approval"] = any(layer.requires_approval for layer in present)
    merged["configure_parameter_binding"] = chain_binders(
        layer.configure_parameter_binding for layer in reversed(present)
    )
    return AIFunctionFactoryOptions(**merged)
