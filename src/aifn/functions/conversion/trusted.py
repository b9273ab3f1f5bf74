"""Converting a value that the host supplies, such as text from `--context` or the environment."""

import abc
from typing import Annotated, Any

from pydantic.fields import FieldInfo

from aifn.functions.conversion.exact import exact_validator
from aifn.functions.conversion.fields import typed_dict_of
from aifn.functions.conversion.problems import explain
from aifn.functions.conversion.repair import read_text, repair
from aifn.functions.conversion.validation import Refused, validate
from aifn.functions.errors import BindingError
from aifn.functions.inspection.adapters import core_schema_of
from aifn.functions.inspection.typed_dicts import backport_typed_dicts
from aifn.functions.limits import Limits
from aifn.functions.options import SerializerOptions
from aifn.functions.parameters import Parameter
from aifn.functions.schema import generate_schema
from aifn.functions.shapes import Shape
from aifn.functions.wording import type_name


class Untyped(abc.ABC):
    """A value whose meaning depends on its parameter's type, as an unquoted YAML scalar's does."""

    @abc.abstractmethod
    def typed_by(self, shape: Shape) -> Any:
        """Give the JSON value that it is there."""


class TrustedConverter:
    """Applies the rules for arguments to one hidden parameter, and never quotes the value."""

    def __init__(self, parameter: Parameter) -> None:
        self._name = parameter.name
        fields = {parameter.name: backport_typed_dicts(_constrained_type(parameter))}
        try:
            if parameter.unresolved:
                raise NameError(parameter.unresolved)
            schema = core_schema_of(typed_dict_of(fields))
            self._shape = Shape.of(generate_schema(schema, "validation", SerializerOptions()))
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
            return validate(self._validator, {self._name: typed}, Limits())[self._name]
        except Refused as refused:
            problems = explain(refused.errors, refused.values, self._shape, show_values=False)
        # Raised out here, so that pydantic's error, which holds the value, is not its context.
        raise BindingError(f"the value supplied does not fit: {'; '.join(map(str, problems))}")


def _constrained_type(parameter: Parameter) -> Any:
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
