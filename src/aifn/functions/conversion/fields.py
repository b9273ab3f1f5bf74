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
from pydantic.fields import FieldInfo

from aifn.functions.inspection.signature import text_in
from aifn.functions.inspection.typed_dicts import backport_typed_dicts
from aifn.functions.parameters import Parameter

_WORD_BREAK = re.compile(r"(?<=[^_])_+([^_])")


def keys_of(parameter: Parameter, camel_case: bool) -> list[str]:
    """List the keys that a parameter is read from. The schema shows the first."""
    aliases = (
        f.validation_alias or f.alias for f in parameter.metadata if isinstance(f, FieldInfo)
    )
    alias = next(filter(None, reversed(list(aliases))), None)
    if alias is None:
        return [to_camel_case(parameter.name) if camel_case else parameter.name]
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [str(choice.path[0]) if isinstance(choice, AliasPath) else choice for choice in choices]


def to_camel_case(name: str) -> str:
    """Spell `order_id` as `orderId`."""
    return _WORD_BREAK.sub(lambda match: match[1].upper(), name)


def field_for(parameter: Parameter, key: str, documented: str | None) -> Any:
    """Give the annotation of a parameter's field."""
    hint, optional = parameter.hint, False
    if typing.get_origin(hint) is typing.NotRequired:
        hint, optional = typing.get_args(hint)[0], True
    if typing.get_origin(parameter.annotation) in (Iterator, Generator):
        hint = _as_iterator(parameter)
    if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
        hint, optional = list[hint], True  # type: ignore[valid-type]
    hint = backport_typed_dicts(hint)
    if overrides := _overrides(parameter, key, documented):
        hint = Annotated[hint, Field(**overrides)]
    return typing.NotRequired[hint] if optional else hint


def _overrides(parameter: Parameter, key: str, documented: str | None) -> dict[str, Any]:
    fields = [item for item in parameter.metadata if isinstance(item, FieldInfo)]
    texts = [field.description for field in reversed(fields)]
    description = next(filter(None, [*texts, text_in(parameter.metadata), documented]), None)
    overrides: dict[str, Any] = {"description": description} if description else {}
    aliases = [field.validation_alias or field.alias for field in reversed(fields)]
    # Said again at the top, where pydantic looks for it, in case it was inside `... | None`.
    if key != parameter.name or any(aliases):
        overrides["validation_alias"] = next(filter(None, aliases), key)
    return overrides


def _as_iterator(parameter: Parameter) -> Any:
    item, *_ = typing.get_args(parameter.annotation) or (Any,)
    default = [Field(default=parameter.default)] if parameter.has_default else []
    lazily = AfterValidator(lambda items: (each for each in items))
    return Annotated[Iterable[item], *parameter.metadata, lazily, *default]  # type: ignore[valid-type]


def typed_dict_of(fields: dict[str, Any], extras: Any = typing_extensions.NoExtraItems) -> Any:
    """Make the class. With `extras`, other keys are allowed and are of that type."""
    make: Any = typing_extensions.TypedDict
    return make("Arguments", fields, extra_items=backport_typed_dicts(extras))
