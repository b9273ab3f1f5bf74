"""Everything that a callable says about itself, read once."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import typing_extensions
from pydantic import Field
from pydantic.fields import FieldInfo

from aifn.common.errors import DefinitionError
from aifn.functions.signature.annotations import Namespace, is_type_alias
from aifn.functions.signature.docstring import Docstring, parse_docstring
from aifn.functions.signature.parameter import (
    EMPTY,
    VARIADIC,
    DeclaredParameter,
    Marker,
    is_dependency,
    static_attribute,
    without_none,
)

_QUALIFIERS = (typing.Required, typing.NotRequired, typing_extensions.ReadOnly)


class Peeled(NamedTuple):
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
        peeled = _with_fixed(peel(target.__func__), (instance,), {})
        return peeled._replace(owner=owner, doc=inspect.getdoc(target) or peeled.doc)
    if inspect.isclass(target):
        return _peel_class(target)
    if callable(static_attribute(target, "__wrapped__")):
        return _peel_wrapper(target)
    own = getattr(target, "__dict__", {}).values() if inspect.isfunction(target) else ()
    for member in own:
        if isinstance(member, functools.partialmethod):
            return _peel_partial_method(member)
    if inspect.isroutine(target):
        doc = inspect.getdoc(target) or ""
        return Peeled(_signature(target), target, target.__name__, doc, _is_async(target))
    return _peel_object(target)


def _peel_partial(partial: functools.partial[Any]) -> Peeled:
    peeled = _with_fixed(peel(partial.func), partial.args, partial.keywords)
    own = vars(partial)
    doc = inspect.cleandoc(own.get("__doc__") or "") or peeled.doc
    return peeled._replace(name=own.get("__name__", peeled.name), doc=doc)


def _peel_partial_method(method: functools.partialmethod[Any]) -> Peeled:
    """Describe a `partialmethod` that was read from its class, and so still takes `self`."""
    peeled = peel(method.func)
    first, *rest = peeled.signature.parameters.values()
    without_self = peeled._replace(signature=peeled.signature.replace(parameters=rest))
    fixed = _with_fixed(without_self, method.args, method.keywords)
    parameters = [first, *fixed.signature.parameters.values()]
    return fixed._replace(signature=fixed.signature.replace(parameters=parameters))


def _with_fixed(peeled: Peeled, args: tuple[Any, ...], keywords: dict[str, Any]) -> Peeled:
    def stand_in() -> None: ...

    stand_in.__signature__ = peeled.signature  # type: ignore[attr-defined]
    signature = inspect.signature(functools.partial(stand_in, *args, **keywords))
    remaining = [p for p in signature.parameters.values() if p.name not in keywords]
    fixed = {*peeled.signature.parameters, *keywords} - {p.name for p in remaining}
    signature = signature.replace(parameters=remaining)
    return peeled._replace(signature=signature, fixed=peeled.fixed | fixed)


def _peel_class(cls: Any) -> Peeled:
    definition = cls.__init__ if inspect.isfunction(cls.__init__) else cls
    signature = _signature(cls).replace(return_annotation=cls)
    docs = [cls.__doc__, definition.__doc__ if definition is not cls else None]
    doc = "\n\n".join(inspect.cleandoc(text) for text in docs if text)
    return Peeled(signature, inspect.unwrap(definition), cls.__name__, doc, False, owner=cls)


def _peel_wrapper(wrapper: Any) -> Peeled:
    inner = peel(wrapper.__wrapped__)
    is_async = _is_async(wrapper) or _is_async(type(wrapper).__call__)
    return inner._replace(
        signature=_wrapper_signature(wrapper, inner.signature),
        name=getattr(wrapper, "__name__", inner.name),
        doc=inner.doc if inner.fixed else inspect.getdoc(wrapper) or inner.doc,
        is_async=is_async,
    )


def _wrapper_signature(wrapper: Any, wrapped: inspect.Signature) -> inspect.Signature:
    """Trust a wrapper that states its own parameters, and otherwise the function within."""
    stated = getattr(wrapper, "__signature__", None)
    if isinstance(stated, inspect.Signature):
        return stated
    if not inspect.isfunction(wrapper):
        return wrapped
    own = _signature(wrapper, follow_wrapped=False)
    kinds = {parameter.kind for parameter in own.parameters.values()}
    if kinds.isdisjoint(VARIADIC) and own.parameters.keys() < wrapped.parameters.keys():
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
    return peeled._replace(name=name if isinstance(name, str) else type(target).__name__, doc=doc)


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _signature(target: Callable[..., Any], **options: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    return inspect.signature(target, **options)


def _defining_class(function: Any) -> type | None:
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


class Signature(NamedTuple):
    """A callable's name, parameters and prose."""

    name: str
    parameters: tuple[DeclaredParameter, ...]
    fixed: frozenset[str]
    """Names that a partial or a method's instance has already filled."""
    return_annotation: Any
    """As it was written. It is resolved in `namespace` when it is first needed."""
    namespace: Namespace
    docstring: Docstring
    is_async: bool
    definition: Any
    overridden: "Signature | None"
    """The base class's method that this one overrides."""
    needs_instance: bool
    """This is a plain `Class.method`. Its `self` is not among the parameters."""


def read_signature(target: Callable[..., Any]) -> Signature:
    """Inspect a callable. Annotations that cannot be resolved are noted, not raised."""
    if not callable(target):
        raise DefinitionError(f"a tool must be callable, and {type(target).__name__} is not")
    try:
        peeled = peel(target)
    except (TypeError, ValueError) as error:
        raise DefinitionError(f"cannot read the signature: {error}") from None
    owner = peeled.owner or _defining_class(peeled.definition)
    namespace = Namespace(peeled.definition, owner)
    written = list(peeled.signature.parameters.values())
    needs_instance = _is_plain_method(peeled, owner)
    fixed = peeled.fixed | {written.pop(0).name} if needs_instance else peeled.fixed
    parameters = tuple(found for each in written for found in _read(each, namespace))
    documented = {*fixed, *(p.name for p in written), *(p.name for p in parameters)}
    docstring = parse_docstring(peeled.doc, frozenset(documented))
    overridden = _overridden(peeled.definition, owner)
    if overridden:
        inherited = {each.name: each for each in overridden.parameters}
        parameters = tuple(_inheriting(p, inherited.get(p.name), docstring) for p in parameters)
        described = overridden.docstring.parameters | docstring.parameters
        docstring = docstring._replace(parameters=described)
    return Signature(
        name=peeled.name or "",
        parameters=parameters,
        fixed=fixed,
        return_annotation=peeled.signature.return_annotation,
        namespace=namespace,
        docstring=docstring,
        is_async=peeled.is_async,
        definition=peeled.definition,
        overridden=overridden,
        needs_instance=needs_instance,
    )


def _overridden(definition: Any, owner: type | None) -> Signature | None:
    name = getattr(definition, "__name__", "")
    found = (vars(base).get(name) for base in (owner.__mro__ if owner else ()))
    methods = [inspect.unwrap(each) for each in found if inspect.isfunction(each)]
    if name == "__init__" or definition not in methods[:-1]:
        return None
    later = (each for each in methods[methods.index(definition) :] if each is not definition)
    return next(map(read_signature, later), None)


def _inheriting(
    own: DeclaredParameter, base: DeclaredParameter | None, docstring: Docstring
) -> DeclaredParameter:
    """Give a parameter the alias and the description that it had in the overridden method."""
    inherited: dict[str, Any] = {}
    if base and alias_of(base) and not alias_of(own):
        inherited["validation_alias"] = alias_of(base)
    is_described = description_of(own) or own.name in docstring.parameters
    if base and description_of(base) and not is_described:
        inherited["description"] = description_of(base)
    return replace(own, metadata=(*own.metadata, Field(**inherited))) if inherited else own


def alias_of(parameter: DeclaredParameter) -> Any:
    """Return the alias that a `Field` gives a parameter: text, `AliasPath` or `AliasChoices`."""
    fields = (item for item in reversed(parameter.metadata) if isinstance(item, FieldInfo))
    return next(filter(None, (each.validation_alias or each.alias for each in fields)), None)


def description_of(parameter: DeclaredParameter) -> str | None:
    """Return the description in a parameter's `Field`, or else in its `Annotated` text."""
    fields = (item for item in reversed(parameter.metadata) if isinstance(item, FieldInfo))
    return next(filter(None, (each.description for each in fields)), text_in(parameter.metadata))


def _is_plain_method(peeled: Peeled, owner: type | None) -> bool:
    first = next(iter(peeled.signature.parameters.values()), None)
    code = getattr(peeled.definition, "__code__", None)
    if first is None or peeled.owner or not (code and code.co_argcount):
        return False
    if first.name != code.co_varnames[0]:
        return False
    if owner is not None:
        member = vars(owner).get(peeled.definition.__name__)
        return not isinstance(member, staticmethod | classmethod)
    *scopes, _ = peeled.definition.__qualname__.split(".")
    return first.name == "self" and bool(scopes) and scopes[-1] != "<locals>"


def _read(written: inspect.Parameter, namespace: Namespace) -> Iterator[DeclaredParameter]:
    try:
        hint = Any if written.annotation is EMPTY else namespace.resolve(written.annotation)
    except Exception as error:
        text = str(getattr(written.annotation, "__forward_arg__", written.annotation))
        yield replace(_parameter(written, Any), annotation=text, unresolved=str(error))
        return
    if written.kind is written.VAR_KEYWORD and _is_unpack(hint):
        yield from _unpack(typing.get_args(hint)[0])
    else:
        yield _parameter(written, hint)


def _is_unpack(hint: Any) -> bool:
    return typing.get_origin(hint) in (typing.Unpack, typing_extensions.Unpack)


def _unpack(typed_dict: Any) -> Iterator[DeclaredParameter]:
    """Read `**kwargs: Unpack[Options]` as the keyword parameters that it stands for."""
    namespace = Namespace(typed_dict)
    for name, annotation in typed_dict.__annotations__.items():
        written = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
        for parameter in _read(written, namespace):
            hint, required = parameter.hint, name in typed_dict.__required_keys__
            while typing.get_origin(hint) in _QUALIFIERS:
                if typing.get_origin(hint) is not typing_extensions.ReadOnly:
                    required = typing.get_origin(hint) is typing.Required
                hint = typing.get_args(hint)[0]
            if not parameter.unresolved:
                parameter = _parameter(written, hint)
            yield parameter if required else replace(parameter, hint=typing.NotRequired[hint])


def _parameter(written: inspect.Parameter, hint: Any) -> DeclaredParameter:
    default = written.default
    if isinstance(default, FieldInfo | Marker) or is_dependency(default):
        hint, default = Annotated[hint, default], EMPTY
    annotation, metadata = split_metadata(hint)
    written_default = default
    for info in metadata:
        if default is EMPTY and isinstance(info, FieldInfo) and not info.is_required():
            default = _MadeByFactory(info) if info.default_factory else info.default
    return DeclaredParameter(
        written.name,
        annotation,
        metadata,
        default,
        written.kind,
        hint,
        written_default=written_default,
    )


def split_metadata(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """Separate a type from its `Annotated` metadata, also behind `| None` or a `type` alias."""
    if is_type_alias(hint):
        annotation, metadata = split_metadata(hint.__value__)
        return (annotation, metadata) if metadata else (hint, ())
    if typing.get_origin(hint) is Annotated:
        annotation, inner = split_metadata(hint.__origin__)
        return annotation, (*inner, *hint.__metadata__)
    present = without_none(hint)
    if present is not hint:
        annotation, metadata = split_metadata(present)
        if metadata:
            return typing.Optional[annotation], metadata  # noqa: UP045 - `|` needs a real type.
    return hint, ()


@dataclass(eq=False)
class _MadeByFactory:
    """Stands for a default that `Field(default_factory=...)` makes anew for each call."""

    field: FieldInfo


def default_identity(parameter: DeclaredParameter) -> int:
    """Return a number that changes if the default is replaced, even by an equal one."""
    default = parameter.default
    return id(default.field.default_factory if isinstance(default, _MadeByFactory) else default)


def default_value(parameter: DeclaredParameter) -> Any:
    """Give the value that a parameter takes when nothing fills it."""
    if isinstance(parameter.default, _MadeByFactory):
        return parameter.default.field.get_default(call_default_factory=True, validated_data={})
    return parameter.default


def text_in(metadata: tuple[Any, ...]) -> str | None:
    """Find a description among `Annotated` metadata: plain text, or `Doc(...)`."""
    texts = (getattr(item, "documentation", item) for item in metadata)
    return " ".join(inspect.cleandoc(text) for text in texts if isinstance(text, str)) or None
