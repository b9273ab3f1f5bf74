"""The model's side of a signature, as the fields of one `TypedDict`.

A `TypedDict` rather than a `BaseModel`, whose own names would clash with parameters such as
`model_config` or `_x`.
"""

import inspect
import re
import typing
from collections.abc import Generator, Iterable, Iterator
from typing import Annotated, Any

import typing_extensions
from pydantic import AfterValidator, AliasChoices, AliasPath, Field

from aifn.functions.signature.parameter import DeclaredParameter
from aifn.functions.signature.reading import alias_of

_WORD_BREAK = re.compile(r"(?<=[^_])_+([^_])")


def keys_of(parameter: DeclaredParameter, camel_case: bool) -> list[str]:
    """List the keys that a parameter is read from. The schema shows the first."""
    alias = alias_of(parameter)
    if alias is None:
        return [to_camel_case(parameter.name) if camel_case else parameter.name]
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    paths = [each.path if isinstance(each, AliasPath) else [each] for each in choices]
    # A schema cannot show a path, so pydantic shows the first plain alias, or else the name.
    plain = (str(path[0]) for path in paths if len(path) == 1 and not isinstance(alias, AliasPath))
    return list(dict.fromkeys([next(plain, parameter.name), *(str(path[0]) for path in paths)]))


def to_camel_case(name: str) -> str:
    """Spell `order_id` as `orderId`."""
    return _WORD_BREAK.sub(lambda match: match[1].upper(), name)


def field_for(parameter: DeclaredParameter, key: str, description: str | None) -> Any:
    """Give the annotation of a parameter's field."""
    hint, optional = parameter.hint, False
    if typing.get_origin(hint) is typing.NotRequired:
        hint, optional = typing.get_args(hint)[0], True
    if typing.get_origin(parameter.annotation) in (Iterator, Generator):
        hint = _as_iterator(parameter)
    if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
        hint, optional = list[hint], True  # type: ignore[valid-type]
    overrides: dict[str, Any] = {"description": description} if description else {}
    # Said again at the top, where pydantic looks for it, in case it was inside `... | None`.
    if key != parameter.name or alias_of(parameter):
        overrides["validation_alias"] = alias_of(parameter) or key
    hint = Annotated[hint, Field(**overrides)] if overrides else hint
    return typing.NotRequired[hint] if optional else hint


def _as_iterator(parameter: DeclaredParameter) -> Any:
    item, *_ = typing.get_args(parameter.annotation) or (Any,)
    default = [Field(default=parameter.default)] if parameter.has_default else []
    lazily = AfterValidator(lambda items: (each for each in items))
    return Annotated[Iterable[item], *parameter.metadata, lazily, *default]  # type: ignore[valid-type]


def typed_dict_of(fields: dict[str, Any], extras: Any = typing_extensions.NoExtraItems) -> Any:
    """Make the class. With `extras`, other keys are allowed and are of that type."""
    make: Any = typing_extensions.TypedDict
    return make("Arguments", fields, extra_items=extras)
