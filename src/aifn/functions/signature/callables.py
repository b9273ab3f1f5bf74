"""Seeing through partials, bound methods, decorators and callable objects."""

import functools
import inspect
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

_VARIADIC = {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}


@dataclass(frozen=True)
class Peeled:
    """A callable's own signature, and the definition at its core."""

    signature: inspect.Signature
    definition: Any
    """The function or class whose module the annotations belong to."""
    name: str | None
    doc: str
    is_async: bool
    owner: type | None = None
    fixed: frozenset[str] = frozenset()
    """Parameters that already have their value, from a partial or as `self`."""


def peel(target: Any) -> Peeled:
    """Describe a callable. Unlike `inspect.signature`, omit the keywords that a partial sets."""
    if isinstance(target, functools.partial):
        return _peel_partial(target)
    if inspect.ismethod(target):
        instance = target.__self__
        owner = instance if isinstance(instance, type) else type(instance)
        peeled = _fix(peel(target.__func__), (instance,), {})
        return replace(peeled, owner=owner, doc=inspect.getdoc(target) or peeled.doc)
    if inspect.isclass(target):
        return _peel_class(target)
    if callable(inspect.getattr_static(target, "__wrapped__", None)):
        return _peel_wrapper(target)
    own = getattr(target, "__dict__", {}).values() if inspect.isfunction(target) else ()
    if method := next((v for v in own if isinstance(v, functools.partialmethod)), None):
        return _peel_partial_method(method)
    if inspect.isroutine(target):
        doc = inspect.getdoc(target) or ""
        return Peeled(_signature(target), target, target.__name__, doc, _is_async(target))
    return _peel_object(target)


def _peel_partial(partial: functools.partial[Any]) -> Peeled:
    peeled = _fix(peel(partial.func), partial.args, partial.keywords)
    own = vars(partial)
    doc = inspect.cleandoc(own.get("__doc__") or "") or peeled.doc
    return replace(peeled, name=own.get("__name__", peeled.name), doc=doc)


def _peel_partial_method(method: functools.partialmethod[Any]) -> Peeled:
    """Describe a `partialmethod` that was read from its class, and so still takes `self`."""
    peeled = peel(method.func)
    first, *rest = peeled.signature.parameters.values()
    without_self = replace(peeled, signature=peeled.signature.replace(parameters=rest))
    fixed = _fix(without_self, method.args, method.keywords)
    parameters = [first, *fixed.signature.parameters.values()]
    return replace(fixed, signature=fixed.signature.replace(parameters=parameters))


def _fix(peeled: Peeled, args: tuple[Any, ...], keywords: dict[str, Any]) -> Peeled:
    def stand_in() -> None: ...

    stand_in.__signature__ = peeled.signature  # type: ignore[attr-defined]
    signature = inspect.signature(functools.partial(stand_in, *args, **keywords))
    remaining = [p for p in signature.parameters.values() if p.name not in keywords]
    fixed = {*peeled.signature.parameters, *keywords} - {p.name for p in remaining}
    signature = signature.replace(parameters=remaining)
    return replace(peeled, signature=signature, fixed=peeled.fixed | fixed)


def _peel_class(cls: Any) -> Peeled:
    definition = cls.__init__ if inspect.isfunction(cls.__init__) else cls
    signature = _signature(cls).replace(return_annotation=cls)
    docs = [cls.__doc__, definition.__doc__ if definition is not cls else None]
    doc = "\n\n".join(inspect.cleandoc(text) for text in docs if text)
    return Peeled(signature, inspect.unwrap(definition), cls.__name__, doc, False, owner=cls)


def _peel_wrapper(wrapper: Any) -> Peeled:
    inner = peel(wrapper.__wrapped__)
    is_async = _is_async(wrapper) or _is_async(type(wrapper).__call__)
    return replace(
        inner,
        signature=_wrapper_signature(wrapper, inner.signature),
        name=getattr(wrapper, "__name__", inner.name),
        doc=inner.doc if inner.fixed else inspect.getdoc(wrapper) or inner.doc,
        is_async=is_async,
    )


def _wrapper_signature(wrapper: Any, wrapped: inspect.Signature) -> inspect.Signature:
    """Trust a wrapper that states its own parameters, and otherwise the function within."""
    if isinstance(stated := getattr(wrapper, "__signature__", None), inspect.Signature):
        return stated
    if not inspect.isfunction(wrapper):
        return wrapped
    own = _signature(wrapper, follow_wrapped=False)
    kinds = {parameter.kind for parameter in own.parameters.values()}
    if not kinds & _VARIADIC and own.parameters.keys() < wrapped.parameters.keys():
        kept = [p for p in wrapped.parameters.values() if p.name in own.parameters]
        return wrapped.replace(parameters=kept)
    has_same_names = wrapped.parameters.keys() <= own.parameters.keys()
    if inspect.Parameter.VAR_KEYWORD not in kinds and not has_same_names:
        return wrapped.replace(parameters=[*map(_by_position, wrapped.parameters.values())])
    return wrapped


def _by_position(parameter: inspect.Parameter) -> inspect.Parameter:
    either = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    return parameter.replace(kind=parameter.POSITIONAL_ONLY) if either else parameter


def _peel_object(target: Any) -> Peeled:
    peeled = peel(target.__call__)
    has_own_doc = getattr(target.__call__, "__doc__", None)
    doc = peeled.doc if has_own_doc else inspect.cleandoc(type(target).__doc__ or "")
    name = getattr(target, "__name__", None)
    return replace(peeled, name=name if isinstance(name, str) else type(target).__name__, doc=doc)


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _signature(target: Callable[..., Any], **options: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    return inspect.signature(target, **options)


def defining_class(function: Any) -> type | None:
    """Find the class in whose body a function was written, if its module can still name it."""
    found: Any = sys.modules.get(getattr(function, "__module__", None) or "")
    for name in getattr(function, "__qualname__", "").split(".")[:-1]:
        found = getattr(found, name, None)
    return found if isinstance(found, type) else None


_NAMES = ("name", "tool_name")
_DESCRIPTIONS = ("description", "desc", "tool_spec")
_SCHEMAS = (
    "parameters", "inputs", "args", "args_schema", "input_schema", "inputSchema", "json_schema",
    "params_json_schema", "parameters_json_schema", "parameters_schema", "tool_spec", "fn_schema",
)  # fmt: skip


def is_foreign_tool(thing: object) -> bool:
    """Recognise an object with its own name, description and schema: some framework's tool."""
    if inspect.isfunction(thing) or isinstance(thing, type | types.ModuleType):
        return False

    def has(*names: str) -> bool:
        return any(inspect.getattr_static(thing, name, None) is not None for name in names)

    is_described = has(*_DESCRIPTIONS) and has(*_NAMES) and has(*_SCHEMAS)
    return is_described or (has("metadata") and has("call", "acall") and callable(thing))
