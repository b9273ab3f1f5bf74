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
from aifn.functions.inspection.annotations import Namespace
from aifn.functions.inspection.callables import Peeled, defining_class, peel
from aifn.functions.inspection.docstring import Docstring, parse_docstring
from aifn.functions.parameters import EMPTY, Parameter, without_none
from aifn.functions.sources import Source

_QUALIFIERS = (typing.Required, typing.NotRequired, typing_extensions.ReadOnly)


class Signature(NamedTuple):
    """A callable's name, parameters and prose."""

    name: str
    parameters: tuple[Parameter, ...]
    fixed: frozenset[str]
    """Names that a partial or a method's instance has already filled."""
    return_annotation: Any
    """As it was written. It is resolved in `namespace` when it is first needed."""
    namespace: Namespace
    docstring: Docstring
    is_async: bool
    definition: Any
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
    return Signature(
        name=peeled.name or "",
        parameters=parameters,
        fixed=fixed,
        return_annotation=peeled.signature.return_annotation,
        namespace=namespace,
        docstring=parse_docstring(peeled.doc, documented),
        is_async=peeled.is_async,
        definition=peeled.definition,
        needs_instance=needs_instance,
    )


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


def _read(written: inspect.Parameter, namespace: Namespace) -> Iterator[Parameter]:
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


def _unpack(typed_dict: Any) -> Iterator[Parameter]:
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


def _parameter(written: inspect.Parameter, hint: Any) -> Parameter:
    default = written.default
    if isinstance(default, FieldInfo | Source):
        hint, default = Annotated[hint, default], EMPTY
    elif default is not EMPTY:
        hint = Annotated[hint, Field(default=default)]
    annotation, metadata = split_metadata(hint)
    if default is not EMPTY:
        metadata = metadata[:-1]
    for field in metadata:
        if default is EMPTY and isinstance(field, FieldInfo) and not field.is_required():
            default = _MadeByFactory(field) if field.default_factory else field.default
    return Parameter(written.name, annotation, metadata, default, written.kind, hint)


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


def default_value(parameter: Parameter) -> Any:
    """Give the value that a parameter takes when nothing fills it."""
    if isinstance(parameter.default, _MadeByFactory):
        return parameter.default.field.get_default(call_default_factory=True, validated_data={})
    return parameter.default


def text_in(metadata: tuple[Any, ...]) -> str | None:
    """Find a description among `Annotated` metadata: plain text, or `Doc(...)`."""
    texts = (getattr(item, "documentation", item) for item in metadata)
    return " ".join(inspect.cleandoc(text) for text in texts if isinstance(text, str)) or None
