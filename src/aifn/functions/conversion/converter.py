"""The schema of a function's arguments, and the conversion that enforces it."""

import inspect
import typing
from functools import cached_property
from typing import Annotated, Any

from pydantic import AliasChoices, Field
from pydantic_core import SchemaValidator

from aifn.functions.binding import ARGUMENTS, Binding, CallPlan
from aifn.functions.conversion import scalars
from aifn.functions.conversion.exact import exact_validator
from aifn.functions.conversion.fields import field_for, keys_of, to_camel_case, typed_dict_of
from aifn.functions.conversion.problems import explain, unknown_key
from aifn.functions.conversion.validation import Refused, is_unchanged, validate
from aifn.functions.core_schemas import Node
from aifn.functions.errors import ArgumentError, DefinitionError, Problem
from aifn.functions.inspection.adapters import core_schema_of
from aifn.functions.inspection.signature import Signature
from aifn.functions.limits import Limits
from aifn.functions.options import SerializerOptions
from aifn.functions.parameters import Parameter
from aifn.functions.quick.reading import Reader, reader_for
from aifn.functions.schema import generate_schema
from aifn.functions.shapes import JsonSchema, Shape
from aifn.functions.wording import format_path, type_name


class ArgumentConverter:
    """Converts the model's arguments to the values of the parameters that it is shown."""

    def __init__(self, signature: Signature, plan: CallPlan, options: SerializerOptions) -> None:
        self._signature = signature
        self._options = options
        visible = [binding for binding in plan.bindings if binding.visible]
        self._named = [b for b in visible if b.parameter.kind is not inspect.Parameter.VAR_KEYWORD]
        self._kwargs = next((b for b in visible if b not in self._named), None)
        self._is_open = bool(self._kwargs) or (
            not visible and any(source is ARGUMENTS for _, source in plan.injected)
        )
        self._keys = {
            b.parameter.name: keys_of(b.parameter, options.camel_case) for b in self._named
        }
        self._reserved = self._reserved_keys(plan)
        self._core_schema, self.json_schema = self._describe(visible)

    def _reserved_keys(self, plan: CallPlan) -> set[str]:
        """Gather the keys that are refused even where unknown ones are welcome."""
        hidden = {*self._signature.fixed, *map(to_camel_case, self._signature.fixed)}
        taken: dict[str, str] = {}
        for binding in plan.bindings:
            parameter = binding.parameter
            if parameter.kind is inspect.Parameter.VAR_KEYWORD:
                continue
            keys = keys_of(parameter, self._options.camel_case)
            for key in keys:
                if taken.setdefault(key, parameter.name) != parameter.name:
                    raise DefinitionError(
                        f"parameters '{taken[key]}' and '{parameter.name}' are both called '{key}'"
                    )
            if not binding.visible:
                hidden |= {parameter.name, *keys}
            elif self._is_open:  # An extra key by this name would overwrite the parameter.
                hidden.add(parameter.name)
        return hidden - {key for keys in self._keys.values() for key in keys}

    def _describe(self, visible: list[Binding]) -> tuple[Node, JsonSchema]:
        for binding in visible:
            if reason := binding.parameter.unresolved:
                raise DefinitionError(
                    f"the annotation of parameter '{binding.parameter.name}', "
                    f"{binding.parameter.annotation}, cannot be resolved: {reason}; "
                    "import it at the top of the module, or inject the parameter"
                )
        parameters = [binding.parameter for binding in visible]
        is_usual = self._options == SerializerOptions() and not self._is_open
        if is_usual and all(map(scalars.is_scalar, parameters)):
            return scalars.describe(parameters, self._signature.docstring.parameters)
        try:
            core_schema = self._build({b.parameter.name: self._field(b) for b in self._named})
            return core_schema, self._generate(core_schema)
        except Exception as error:
            for binding in visible:
                self._check_alone(binding.parameter)
            raise DefinitionError(f"the parameters cannot be described: {error}") from error

    def _check_alone(self, parameter: Parameter) -> None:
        try:
            only_field = {parameter.name: field_for(parameter, parameter.name, None)}
            self._generate(core_schema_of(typed_dict_of(only_field), self._signature.namespace))
        except Exception as error:
            raise DefinitionError(_undescribable(parameter, error)) from error

    def _generate(self, core_schema: Node) -> JsonSchema:
        return generate_schema(core_schema, "validation", self._options)

    def _field(self, binding: Binding) -> Any:
        name = binding.parameter.name
        documented = self._signature.docstring.parameters.get(name)
        return field_for(binding.parameter, self._keys[name][0], documented)

    def _build(self, fields: dict[str, Any]) -> Node:
        if not self._is_open:
            return core_schema_of(typed_dict_of(fields), self._signature.namespace)
        extras = self._kwargs.parameter.hint if self._kwargs else Any
        return core_schema_of(typed_dict_of(fields, extras), self._signature.namespace)

    @cached_property
    def _validator(self) -> SchemaValidator:
        """Built at the first call that needs it, since listing a tool never does."""
        schema = self._core_schema
        if any(binding.source for binding in self._named):
            schema = self._build({b.parameter.name: self._checked(b) for b in self._named})
        return exact_validator(schema, self._options.unknown_keys)

    def _checked(self, binding: Binding) -> Any:
        """Give the field to validate. A binder reads its own key, and says if it may be absent."""
        if binding.source is None:
            return self._field(binding)
        keys = AliasChoices(*self._keys[binding.parameter.name])
        return typing.NotRequired[Annotated[Any, Field(validation_alias=keys)]]

    @cached_property
    def _shape(self) -> Shape:
        return Shape.of(self.json_schema)

    def convert(self, arguments: dict[str, Any], limits: Limits) -> dict[str, Any]:
        """Give the values by parameter name, or raise an `ArgumentError` with every problem."""
        problems = [
            Problem(format_path((key,)), self._refuse_reserved(key, arguments))
            for key in arguments
            if key in self._reserved
        ]
        allowed = {key: value for key, value in arguments.items() if key not in self._reserved}
        try:
            values = validate(self._validator, allowed, limits)
        except Refused as refused:
            problems += explain(refused.errors, refused.values, self._shape)
        if problems:
            raise ArgumentError(problems)
        return self._for_the_tool(values, allowed)

    def _refuse_reserved(self, key: str, arguments: dict[str, Any]) -> str:
        if self._is_open:
            return "this key cannot be given; leave it out"
        return unknown_key(key, self._shape, arguments)

    def _for_the_tool(self, values: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        if self._is_open and (self._kwargs is None or self._kwargs.source):
            values = {name: values[name] for name in self._keys if name in values}
        for binding in self._named:
            name = binding.parameter.name
            key = self._keys[name][0]
            if binding.source:
                values.pop(name, None)
            elif key in given and is_unchanged(given[key], values.get(name)):
                values[name] = given[key]
        return values

    def quick_reader(self, limits: Limits) -> Reader | None:
        """Make the reader of the quick path, if these parameters allow one."""
        if self._is_open or (self._reserved and self._options.unknown_keys == "ignore"):
            return None
        return reader_for(self._core_schema, self.json_schema, limits)


def _undescribable(parameter: Parameter, error: Exception) -> str:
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
