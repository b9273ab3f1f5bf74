"""Converting a value that the host supplies, such as text from `--context` or the environment."""

import abc
from typing import Annotated, Any

from pydantic.fields import FieldInfo
from pydantic_core import ValidationError

from aifn.functions.arguments.fields import typed_dict_of
from aifn.functions.arguments.problems import explain
from aifn.functions.arguments.repair import read_text, repair
from aifn.functions.arguments.validator import exact_validator
from aifn.functions.errors import BindingError
from aifn.functions.json.shape import Shape
from aifn.functions.json_options import SerializerOptions
from aifn.functions.results.projector import any_to_json
from aifn.functions.signature.core_schema import core_schema_of
from aifn.functions.signature.json_schema import generate_schema
from aifn.functions.signature.parameter import DeclaredParameter
from aifn.functions.wording import type_name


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
            schema = core_schema_of(typed_dict_of(fields))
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
