"""Converting arguments to the values of parameters: a model's, and those that are trusted.

The parameters are read as the fields of a `TypedDict`, rather than of a `BaseModel`, whose own
names would clash with parameters such as `model_config` or `_x`.
"""

import abc
import dataclasses
import functools
import inspect
import math
import re
import typing
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import orjson
import typing_extensions
from pydantic import AfterValidator, AliasChoices, AliasPath, Field
from pydantic.fields import FieldInfo
from pydantic_core import ValidationError

from aifn.common.errors import ArgumentError, BindingError, DefinitionError, Problem
from aifn.common.wording import format_path, type_name
from aifn.functions.arguments.problems import explain
from aifn.functions.arguments.repair import read_text, repair
from aifn.functions.arguments.validator import exact_validator
from aifn.functions.declaration import SerializerOptions
from aifn.functions.results.fallbacks import is_model_or_dataclass
from aifn.functions.results.result_type import any_to_json
from aifn.functions.signature.core_schema import (
    RECORDS,
    CoreSchema,
    core_schema_of,
    depth_of,
    fields_of,
    lookup_paths,
    walk,
)
from aifn.functions.signature.json_schema import generate_schema
from aifn.functions.signature.parameter import EMPTY, DeclaredParameter
from aifn.functions.signature.reading import Signature, alias_of, description_of
from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.schema.text import Limits
from aifn.schema.validate import unknown_key
from aifn.schema.walk import JsonSchema

Validate = Callable[[Mapping[str, Any]], dict[str, Any]]

_VAR_KEYWORD = inspect.Parameter.VAR_KEYWORD
_WORD_BREAK = re.compile(r"(?<=[^_])_+([^_])")


class Visibility(NamedTuple):
    """Which of a signature's parameters the model is shown."""

    shown: list[DeclaredParameter]
    hidden: list[DeclaredParameter]
    bound: set[str]
    """The names of those that are shown, but that a binder reads from the arguments by itself."""
    takes_all: bool
    """The tool is given the arguments object, and so may read keys that it does not declare."""


class ArgumentConverter:
    """Converts the model's arguments to the values of the parameters that it is shown."""

    def __init__(
        self,
        signature: Signature,
        visibility: Visibility,
        options: SerializerOptions,
        describe: Callable[[Any], str | None] | None,
    ) -> None:
        self._signature = signature
        self._options = options
        self._describe = describe
        self._bound = visibility.bound
        self._named = [p for p in visibility.shown if p.kind is not _VAR_KEYWORD]
        self._kwargs = next((p for p in visibility.shown if p.kind is _VAR_KEYWORD), None)
        self._is_open = bool(self._kwargs) or (visibility.takes_all and not visibility.shown)
        self.keys = {p.name: keys_of(p, options.camel_case) for p in self._named}
        self._reserved = self._reserved_keys(visibility)
        self._core_schema, self.json_schema = self._schemas(visibility.shown)
        self._keeps_all = not self._bound and (bool(self._kwargs) or not self._is_open)

    def _reserved_keys(self, visibility: Visibility) -> set[str]:
        """Gather the keys that are refused even where unknown ones are welcome."""
        reserved = {*self._signature.fixed, *map(_camel_case, self._signature.fixed)}
        taken: dict[str, str] = {}
        for parameter in (p for p in (*self._named, *visibility.hidden) if p.kind != _VAR_KEYWORD):
            keys = keys_of(parameter, self._options.camel_case)
            for key in keys:
                if taken.setdefault(key, parameter.name) != parameter.name:
                    raise DefinitionError(
                        f"parameters '{taken[key]}' and '{parameter.name}' are both called '{key}'"
                    )
            if parameter in visibility.hidden:
                reserved |= {parameter.name, *keys}
            elif self._is_open:  # An extra key by this name would overwrite the parameter.
                reserved.add(parameter.name)
        return reserved - {key for keys in self.keys.values() for key in keys}

    def _schemas(self, shown: list[DeclaredParameter]) -> tuple[CoreSchema, JsonSchema]:
        for each in shown:
            if each.unresolved:
                raise DefinitionError(
                    f"the annotation of parameter '{each.name}', {each.annotation}, cannot be "
                    f"resolved: {each.unresolved}; import it at the top of the module, or "
                    "inject the parameter"
                )
        fields = {parameter.name: self._field(parameter) for parameter in self._named}
        try:
            core_schema = self._build(fields)
            return core_schema, self._generate(core_schema)
        except Exception as error:
            for parameter in shown:
                self._check_alone(parameter)
            raise DefinitionError(f"the parameters cannot be described: {error}") from error

    def _check_alone(self, parameter: DeclaredParameter) -> None:
        try:
            only_field = {parameter.name: _field_for(parameter, parameter.name, None)}
            self._generate(core_schema_of(_typed_dict_of(only_field), self._signature.namespace))
        except Exception as error:
            raise DefinitionError(_undescribable(parameter, error)) from error

    def _generate(self, core_schema: CoreSchema) -> JsonSchema:
        return generate_schema(core_schema, "validation", self._options, any_to_json)

    def _field(self, parameter: DeclaredParameter) -> Any:
        description = (
            (self._describe and self._describe(parameter))
            or description_of(parameter)
            or self._signature.docstring.parameters.get(parameter.name)
        )
        try:
            return _field_for(parameter, self.keys[parameter.name][0], description)
        except Exception as error:
            raise DefinitionError(_undescribable(parameter, error)) from error

    def _build(self, fields: dict[str, Any]) -> CoreSchema:
        extras = [self._kwargs.hint if self._kwargs else Any] if self._is_open else []
        return core_schema_of(_typed_dict_of(fields, *extras), self._signature.namespace)

    @cached_property
    def depth(self) -> float:
        """How many levels the arguments can have, which is infinite if the types do not say."""
        return math.inf if self._is_open else depth_of(self._core_schema)

    @cached_property
    def validate(self) -> Validate:
        """Gives the values by parameter name, or raises an `ArgumentError` with every problem.

        It is compiled for the first call, since listing a tool does not need it.
        """
        return self._compile(is_probed=False)

    @cached_property
    def validate_probed(self) -> Validate:
        """Like `validate`, but faster, for plain JSON that has already passed the JSON schema."""
        return self._compile(is_probed=True)

    def _compile(self, *, is_probed: bool) -> Validate:
        schema = self._core_schema
        if self._bound:
            schema = self._build({p.name: self._field_to_validate(p) for p in self._named})
        validator = exact_validator(schema, self._options.unknown_keys, is_probed=is_probed)
        native, reserved, keeps_all = validator.validate_python, self._reserved, self._keeps_all

        def validate(arguments: Mapping[str, Any]) -> dict[str, Any]:
            problems: list[Problem] | None = None
            if reserved and not reserved.isdisjoint(arguments):
                problems = [self._refusal_of(k, arguments) for k in arguments if k in reserved]
                arguments = {key: value for key, value in arguments.items() if key not in reserved}
            try:
                values: dict[str, Any] = native(arguments)
            except ValidationError as error:
                problems = [*(problems or ()), *explain(error, dict(arguments), self._shape)]
            if problems:
                raise ArgumentError(problems)
            return values if keeps_all else self._without_bound(values)

        return validate

    def _field_to_validate(self, parameter: DeclaredParameter) -> Any:
        """A binder reads its own key, and says for itself if that may be absent."""
        if parameter.name not in self._bound:
            return self._field(parameter)
        keys = AliasChoices(*self.keys[parameter.name])
        return typing.NotRequired[Annotated[Any, Field(validation_alias=keys)]]

    def _without_bound(self, values: dict[str, Any]) -> dict[str, Any]:
        has_extras = self._kwargs and self._kwargs.name not in self._bound
        return {
            name: value
            for name, value in values.items()
            if (has_extras or name in self.keys) and name not in self._bound
        }

    @cached_property
    def _shape(self) -> Shape:
        return Shape.of(self.json_schema)

    def _refusal_of(self, key: str, arguments: Mapping[str, Any]) -> Problem:
        if self._is_open:
            return Problem(format_path((key,)), "this key cannot be given; leave it out")
        return Problem(format_path((key,)), unknown_key(key, self._shape, arguments))

    def text_reader(self, limits: Limits) -> Callable[[str | bytes], tuple[Any, Any]]:
        """Make a function that parses JSON text into the arguments, and a copy with plain floats.

        The two are the same object, unless a float would lose digits that the tool could use.
        """
        kinds = {node["type"] for node in walk(self._core_schema)}
        has_decimals = not kinds.isdisjoint(("decimal", "fraction", "function-plain"))
        has_decimals |= bool(self._bound) or self._is_open
        longest = limits.max_bytes // 4  # No character takes more than four bytes.

        def read(text: str | bytes) -> tuple[Any, Any]:
            if len(text) > longest:
                json_text.check_size(text, limits)
            try:
                plain = orjson.loads(text)
            except ValueError:  # The full parser says why, or knows the encoding.
                plain = None
            if type(plain) is not dict:
                plain = json_text.parse_arguments(text, limits)
                return plain, plain
            if json_text.rounds_a_number(text, has_decimals=has_decimals):
                return json_text.parse(text if isinstance(text, str) else text.decode()), plain
            return plain, plain

        return read


def keys_of(parameter: DeclaredParameter, camel_case: bool) -> list[str]:
    """List the keys that a parameter is read from. The schema shows the first."""
    alias = alias_of(parameter)
    if alias is None:
        return [_camel_case(parameter.name) if camel_case else parameter.name]
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    paths = [each.path if isinstance(each, AliasPath) else [each] for each in choices]
    # A schema cannot show a path, so pydantic shows the first plain alias, or else the name.
    plain = (str(path[0]) for path in paths if len(path) == 1 and not isinstance(alias, AliasPath))
    return list(dict.fromkeys([next(plain, parameter.name), *(str(path[0]) for path in paths)]))


def _camel_case(name: str) -> str:
    """Spell `order_id` as `orderId`."""
    return _WORD_BREAK.sub(lambda match: match[1].upper(), name)


def _field_for(parameter: DeclaredParameter, key: str, description: str | None) -> Any:
    """Give the annotation of a parameter's field."""
    hint, optional = parameter.hint, False
    if typing.get_origin(hint) is typing.NotRequired:
        hint, optional = typing.get_args(hint)[0], True
    if typing.get_origin(parameter.annotation) in (Iterator, Generator):
        hint = _as_iterator(parameter)
    if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
        hint, optional = list[hint], True  # type: ignore[valid-type]
    overrides: dict[str, Any] = {"description": description} if description else {}
    if parameter.written_default is not EMPTY:
        overrides["default"] = parameter.written_default
    # Said again at the top, where pydantic looks for it, in case it was inside `... | None`.
    if key != parameter.name or alias_of(parameter):
        overrides["validation_alias"] = alias_of(parameter) or key
    hint = Annotated[hint, Field(**overrides)] if overrides else hint
    return typing.NotRequired[hint] if optional else hint


def _as_iterator(parameter: DeclaredParameter) -> Any:
    item, *_ = typing.get_args(parameter.annotation) or (Any,)
    lazily = AfterValidator(lambda items: (each for each in items))
    return Annotated[Iterable[item], *parameter.metadata, lazily]  # type: ignore[valid-type]


def _typed_dict_of(fields: dict[str, Any], extras: Any = typing_extensions.NoExtraItems) -> Any:
    """Make the class. With `extras`, other keys are allowed and are of that type."""
    make: Any = typing_extensions.TypedDict
    return make("Arguments", fields, extra_items=extras)


def _undescribable(parameter: DeclaredParameter, error: Exception) -> str:
    name, kind = parameter.name, type_name(parameter.annotation)
    if isinstance(error, DefinitionError):
        return f"parameter '{name}': {error}"
    reason = str(error).partition("\n")[0].rstrip(".")
    is_opaque = "Cannot generate a JsonSchema" in reason or "no member" in reason
    fault = "which a model cannot send as JSON" if is_opaque else f"which cannot be read ({reason})"
    return (
        f"parameter '{name}' is of type {kind}, {fault}. Inject it instead: pass "
        f"--provide {name}=MODULE:ATTR, or annotate it Annotated[{kind}, aifn.FromServices()]"
    )


class Untyped(abc.ABC):
    """A value whose meaning depends on its parameter's type, as an unquoted YAML scalar's does."""

    @abc.abstractmethod
    def typed_by(self, shape: Shape) -> Any:
        """Return the JSON value that it means for a parameter of this shape."""


class TrustedConverter:
    """Applies the rules for arguments to one hidden parameter, and never quotes the value."""

    def __init__(self, parameter: DeclaredParameter) -> None:
        self._name = parameter.name
        fields = {parameter.name: _constrained_type(parameter)}
        try:
            if parameter.unresolved:
                raise NameError(parameter.unresolved)
            schema = core_schema_of(_typed_dict_of(fields))
            self._shape = Shape.of(
                generate_schema(schema, "validation", SerializerOptions(), any_to_json)
            )
        except Exception as error:
            raise BindingError(
                f"parameter '{self._name}' is of type {type_name(parameter.annotation)}, which "
                f"cannot be made from text; pass an object, with --provide {self._name}=MODULE:ATTR"
            ) from error
        self._validator = exact_validator(schema, "refuse")

    def convert(self, value: object) -> Any:
        """Give the value as the parameter's type."""
        shape = self._shape.child(self._name)
        value = read_text(value, shape) if type(value) is str else value
        typed = repair(value.typed_by(shape) if isinstance(value, Untyped) else value, shape)
        try:
            return self._validator.validate_python({self._name: typed})[self._name]
        except ValidationError as error:
            problems = explain(error, {self._name: typed}, self._shape, show_values=False)
        # Raised out here, so that pydantic's error, which holds the value, is not its context.
        raise BindingError(f"the value supplied does not fit: {'; '.join(map(str, problems))}")


def _constrained_type(parameter: DeclaredParameter) -> Any:
    """Keep a parameter's constraints, without its markers and aliases."""
    constraints: list[Any] = []
    for item in parameter.metadata:
        if isinstance(item, FieldInfo):
            constraints += item.metadata
        elif not _is_marker(item):
            constraints.append(item)
    return Annotated[parameter.annotation, *constraints] if constraints else parameter.annotation


def _is_marker(item: object) -> bool:
    """Recognise metadata that converts nothing, and may refuse to be shown to a model."""
    return isinstance(item, type) or (
        hasattr(item, "__get_pydantic_json_schema__")
        and not hasattr(item, "__get_pydantic_core_schema__")
    )


def as_fields(value: Any) -> Any:
    """Replace each record in a value by its fields, under the keys that set them.

    A class's serializers and exclusions are for results. Applied to an argument, they could hide a
    value from someone who approves the call, or make two different arguments look equal.
    """
    if getattr(type(value), "__pydantic_root_model__", False):
        return as_fields(value.root)
    if is_model_or_dataclass(value):
        keys = _input_keys(value.__class__)
        return {keys.get(name, name): as_fields(part) for name, part in _members(value).items()}
    if isinstance(value, Mapping):
        return {key: as_fields(part) for key, part in value.items()}
    if isinstance(value, set | frozenset) and any(map(is_model_or_dataclass, value)):
        return sorted(map(as_fields, value), key=repr)
    return [*map(as_fields, value)] if isinstance(value, list | tuple | deque) else value


def _members(record: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(record):
        return {f.name: getattr(record, f.name) for f in dataclasses.fields(record) if f.init}
    return {**vars(record), **(record.__pydantic_extra__ or {})}


@functools.lru_cache(maxsize=256)
def _input_keys(cls: type) -> dict[str, str]:
    return {
        name: ".".join(map(str, lookup_paths(name, field, node.get("config", {}))[0]))
        for node in walk(core_schema_of(cls, loosely=True))
        if node["type"] in RECORDS and node.get("cls") is cls
        for name, field in fields_of(node).items()
    }
