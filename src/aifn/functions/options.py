"""The options of `AIFunctionFactory`, how `@aifn.tool` records them, and how layers combine."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload

from aifn.common.errors import DefinitionError
from aifn.common.wording import did_you_mean
from aifn.functions.binding.sources import Binder, chain_binders
from aifn.functions.signature.parameter import TOOL_MARK, static_attribute

if TYPE_CHECKING:
    from aifn.functions.declaration import AIFunctionDeclaration, SchemaOptions, SerializerOptions
    from aifn.functions.inputs import AIFunctionArguments, CancellationToken
    from aifn.schema.text import Limits


ArgumentMarshaller = Callable[[dict[str, Any], "AIFunctionDeclaration"], dict[str, Any]]
ResultMarshaller = Callable[[Any, Any, "CancellationToken"], Any]

_F = TypeVar("_F")


@dataclass(frozen=True, kw_only=True)
class AIFunctionFactoryOptions:
    """The options for making an `AIFunction`. A field that is `None` is not set."""

    name: str | None = None
    """Replaces the callable's own name."""
    description: str | None = None
    """Replaces the description from its docstring."""
    additional_properties: Mapping[str, Any] | None = None
    """Metadata of your own."""
    read_only: bool | None = None
    """Declares that the tool changes nothing, so that it may be fuzzed unconfined."""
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
    """Publishes no return schema."""
    limits: Limits | None = None


_NAMES = [field.name for field in dataclasses.fields(AIFunctionFactoryOptions)]


def options_from(keywords: Mapping[str, Any]) -> AIFunctionFactoryOptions:
    """Build options from keyword arguments, pointing out a misspelt one."""
    for name in keywords:
        if name not in _NAMES:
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


@overload
def tool(function: _F, /) -> _F: ...
@overload
def tool(**options: Any) -> Callable[[_F], _F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Mark a function as a tool, as in `@aifn.tool` or `@aifn.tool(read_only=True)`.

    The keywords are the fields of `AIFunctionFactoryOptions`. The function is returned unchanged.
    """
    recorded = options_from(options)

    def mark(marked: _F) -> _F:
        holder = marked.__func__ if isinstance(marked, staticmethod | classmethod) else marked
        if not callable(holder) or inspect.isclass(holder) or inspect.ismethod(holder):
            raise DefinitionError(
                "@aifn.tool marks a function where it is defined, and takes its options by "
                f"keyword, as in @aifn.tool(name=...); it was given {marked!r}"
            )
        setattr(holder, TOOL_MARK, overlay(recorded_options(holder), recorded))
        return marked

    return mark if function is None else mark(function)


def recorded_options(function: object) -> AIFunctionFactoryOptions | None:
    """Find what `tool` recorded on a callable, or on whatever it wraps or overrides."""
    if inspect.ismethod(function):
        owner = function.__self__
        cls = owner if isinstance(owner, type) else type(owner)
        name = getattr(function, "__name__", "")
        return recorded_options(function.__func__) or inherited_options(cls, name)
    options = static_attribute(function, TOOL_MARK)
    if isinstance(options, AIFunctionFactoryOptions):
        return options
    if isinstance(function, functools.partial):
        return recorded_options(function.func)
    if isinstance(function, staticmethod | classmethod):
        return recorded_options(function.__func__)
    if callable(function) and not inspect.isroutine(function) and not inspect.isclass(function):
        return inherited_options(type(function), "__call__")
    return None


def inherited_options(cls: type, name: str) -> AIFunctionFactoryOptions | None:
    """Find a method's options in its class or a base, so that an override still needs approval."""
    found = (recorded_options(vars(base).get(name)) for base in cls.__mro__)
    return next(filter(None, found), None)
