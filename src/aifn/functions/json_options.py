"""The options for reading, writing and describing JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from aifn.functions.errors import DefinitionError


@dataclass(frozen=True, kw_only=True)
class SerializerOptions:
    """How JSON is read and written. The schemas reflect these options.

    A pydantic model's own configuration takes precedence.
    """

    omit_nulls: bool = False
    """Leave out the fields of a result that are null. Lists and dictionaries keep theirs."""
    unknown_keys: Literal["refuse", "ignore"] = "refuse"
    """What to do with a key that names no parameter or field. Hidden names are always refused."""
    camel_case: bool = False
    """Show the parameter `order_id` as `orderId`, unless it has an alias."""

    def __post_init__(self) -> None:
        if self.unknown_keys not in ("refuse", "ignore"):
            raise DefinitionError(
                f'unknown_keys is "refuse" or "ignore", not {self.unknown_keys!r}'
            )


@dataclass(frozen=True, kw_only=True)
class SchemaOptions:
    """Changes to the published schemas. They do not change what a call accepts."""

    transform_node: Callable[[dict[str, Any], tuple[str, ...]], dict[str, Any]] | None = None
    """Gets each type's schema and its path of keywords, and returns the schema to use.

    Inner schemas are passed before outer ones.
    """
    include_schema_keyword: bool = False
    """Begin each schema with the `$schema` keyword."""
    describe_parameter: Callable[[Any], str | None] | None = None
    """Takes each visible `Parameter`. Text that it returns replaces the parameter's description."""
