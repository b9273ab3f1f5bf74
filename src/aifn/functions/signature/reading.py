"""Everything that a callable says about itself, read once."""

import inspect
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import typing_extensions
from pydantic import Field
from pydantic.fields import FieldInfo

from aifn.functions.errors import DefinitionError
from aifn.functions.signature.annotations import Namespace
from aifn.functions.signature.callables import Peeled, defining_class, peel
from aifn.functions.signature.docstring import Docstring, parse_docstring
from aifn.functions.signature.parameter import (
    EMPTY,
    DeclaredParameter,
    Marker,
    is_dependency,
    without_none,
)

_QUALIFIERS = (typing.Required, typing.NotRequired, typing_extensions.ReadOnly)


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
    owner = peeled.owner or defining_class(peeled.definition)
    namespace = Namespace(peeled.definition, owner)
    written = list(peeled.signature.parameters.values())
    needs_instance = _is_plain_method(peeled, owner)
    fixed = peeled.fixed | {written.pop(0).name} if needs_instance else peeled.fixed
    parameters = tuple(found for each in written for found in _read(each, namespace))
    documented = {*fixed, *(p.name for p in written), *(p.name for p in parameters)}
    docstring = parse_docstring(peeled.doc, documented)
    if overridden := _overridden(peeled.definition, owner):
        inherited = {each.name: each for each in overridden.parameters}
        parameters = tuple(_inheriting(p, inherited.get(p.name), docstring) for p in parameters)
        described = overridden.docstring.parameters | docstring.parameters
        docstring = replace(docstring, parameters=described)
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
            while (origin := typing.get_origin(hint)) in _QUALIFIERS:
                required = {typing.Required: True, typing.NotRequired: False}.get(origin, required)
                hint = typing.get_args(hint)[0]
            if not parameter.unresolved:
                parameter = _parameter(written, hint)
            yield parameter if required else replace(parameter, hint=typing.NotRequired[hint])


def _parameter(written: inspect.Parameter, hint: Any) -> DeclaredParameter:
    default = written.default
    if isinstance(default, FieldInfo | Marker) or is_dependency(default):
        hint, default = Annotated[hint, default], EMPTY
    elif default is not EMPTY:
        hint = Annotated[hint, Field(default=default)]
    annotation, metadata = split_metadata(hint)
    if default is not EMPTY:
        metadata = metadata[:-1]
    for field in metadata:
        if default is EMPTY and isinstance(field, FieldInfo) and not field.is_required():
            default = _MadeByFactory(field) if field.default_factory else field.default
    return DeclaredParameter(written.name, annotation, metadata, default, written.kind, hint)


def split_metadata(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """Separate a type from its `Annotated` metadata, also behind `| None` or a `type` alias."""
    if type(hint).__name__ == "TypeAliasType":
        annotation, metadata = split_metadata(hint.__value__)
        return (annotation, metadata) if metadata else (hint, ())
    if typing.get_origin(hint) is Annotated:
        annotation, inner = split_metadata(hint.__origin__)
        return annotation, (*inner, *hint.__metadata__)
    if (present := without_none(hint)) is not hint:
        annotation, metadata = split_metadata(present)
        if metadata:
            return typing.Optional[annotation], metadata  # noqa: UP045 - `|` needs a real type.
    return hint, ()


@dataclass(frozen=True)
class _MadeByFactory:
    """Stands for a default that `Field(default_factory=...)` makes anew for each call."""

    field: FieldInfo


def default_value(parameter: DeclaredParameter) -> Any:
    """Give the value that a parameter takes when nothing fills it."""
    if isinstance(parameter.default, _MadeByFactory):
        return parameter.default.field.get_default(call_default_factory=True, validated_data={})
    return parameter.default


def text_in(metadata: tuple[Any, ...]) -> str | None:
    """Find a description among `Annotated` metadata: plain text, or `Doc(...)`."""
    texts = (getattr(item, "documentation", item) for item in metadata)
    return " ".join(inspect.cleandoc(text) for text in texts if isinstance(text, str)) or None
