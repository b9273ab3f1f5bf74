"""The schema of a function's arguments, and the conversion that enforces it."""

import inspect
import math
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import orjson
from pydantic import AliasChoices, Field
from pydantic_core import ValidationError

from aifn.functions.arguments.fields import field_for, keys_of, to_camel_case, typed_dict_of
from aifn.functions.arguments.problems import explain
from aifn.functions.arguments.validator import exact_validator
from aifn.functions.errors import ArgumentError, DefinitionError, Problem
from aifn.functions.json import text as json_text
from aifn.functions.json.messages import unknown_key
from aifn.functions.json.shape import Shape
from aifn.functions.json.walk import JsonSchema
from aifn.functions.json_options import SerializerOptions
from aifn.functions.limits import Limits
from aifn.functions.results.projector import any_to_json
from aifn.functions.signature.core_schema import CoreSchema, core_schema_of, depth_of, walk
from aifn.functions.signature.json_schema import generate_schema
from aifn.functions.signature.parameter import DeclaredParameter
from aifn.functions.signature.reading import Signature, description_of
from aifn.functions.wording import format_path, type_name

Validate = Callable[[Mapping[str, Any]], dict[str, Any]]

_VAR_KEYWORD = inspect.Parameter.VAR_KEYWORD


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
        reserved = {*self._signature.fixed, *map(to_camel_case, self._signature.fixed)}
        taken: dict[str, str] = {}
        for parameter in (p for p in (*self._named, *visibility.hidden) if p.kind != _VAR_KEYWORD):
            for key in (keys := keys_of(parameter, self._options.camel_case)):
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
        if parameter := next((each for each in shown if each.unresolved), None):
            raise DefinitionError(
                f"the annotation of parameter '{parameter.name}', {parameter.annotation}, cannot "
                f"be resolved: {parameter.unresolved}; import it at the top of the module, or "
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
            only_field = {parameter.name: field_for(parameter, parameter.name, None)}
            self._generate(core_schema_of(typed_dict_of(only_field), self._signature.namespace))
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
            return field_for(parameter, self.keys[parameter.name][0], description)
        except Exception as error:
            raise DefinitionError(_undescribable(parameter, error)) from error

    def _build(self, fields: dict[str, Any]) -> CoreSchema:
        extras = [self._kwargs.hint if self._kwargs else Any] if self._is_open else []
        return core_schema_of(typed_dict_of(fields, *extras), self._signature.namespace)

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
        native = exact_validator(
            schema, self._options.unknown_keys, is_probed=is_probed
        ).validate_python
        reserved, keeps_all = self._reserved, self._keeps_all

        def validate(arguments: Mapping[str, Any]) -> dict[str, Any]:
            problems: list[Problem] | None = None
            if reserved and not reserved.isdisjoint(arguments):
                problems = [
                    self._reserved_problem(k, arguments) for k in arguments if k in reserved
                ]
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

    def _reserved_problem(self, key: str, arguments: Mapping[str, Any]) -> Problem:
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
                return (plain := json_text.parse_arguments(text, limits)), plain
            if json_text.rounds_a_number(text, has_decimals=has_decimals):
                return json_text.parse(text if isinstance(text, str) else text.decode()), plain
            return plain, plain

        return read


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
