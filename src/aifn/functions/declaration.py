"""A tool as a model sees it, and the options for reading, writing and describing its JSON."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from aifn.common.errors import DefinitionError
from aifn.schema.shape import Shape
from aifn.schema.walk import JsonSchema

if TYPE_CHECKING:
    from aifn.functions.signature.reading import Signature

_T = TypeVar("_T")
INVALID_KEYWORDS, MALFORMED = "invalid_keywords", "malformed"
"""The additional properties that list what is wrong in someone else's schema, and definition."""
PARSED_TEXT = "parsed_text"
"""The additional property that lists the arguments whose text a server first parses as JSON."""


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


class AIFunctionDeclaration:
    """A tool's name, description and schemas, without a way to call it."""

    description: str = ""
    return_json_schema: JsonSchema | None = None
    additional_properties: Mapping[str, Any] = MappingProxyType({})
    is_remote: bool = False
    """Whether the tool runs in another process, as an MCP server's tool does."""
    read_only: bool = False
    """Whether its author declares that it changes nothing."""
    requires_approval: bool = False
    """Whether a person must approve each call. The caller must ask; `invoke` does not."""

    # For aifn's own use, and no part of the public API. Wrappers forward these.
    python_signature: "Signature | None" = None
    """The signature that aifn read, unless a framework or a server has defined the tool."""
    result_fault: str | None = None
    """Why its results cannot be written, if that is plain from its return type."""

    def __init__(
        self,
        name: str,
        description: str | None = None,
        json_schema: JsonSchema | None = None,
        return_json_schema: JsonSchema | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise DefinitionError(f"a declaration needs a name, and was given {name!r}")
        self.name = name
        self.description = description or ""
        self.json_schema = {} if json_schema is None else json_schema
        self.return_json_schema = return_json_schema

    # Cached properties, unlike plain ones, leave a subclass free to assign or override them.
    @cached_property
    def name(self) -> str:
        """The name that the model calls it by."""
        return type(self).__name__

    @cached_property
    def json_schema(self) -> JsonSchema:
        """The JSON schema of its arguments."""
        return {}

    def find(self, layer_type: type[_T]) -> _T | None:
        """Return this function, or one that it wraps, if it is of this type. Else return `None`."""
        return self if isinstance(self, layer_type) else None

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


def shape_of(function: AIFunctionDeclaration) -> Shape:
    """Return the shape of a function's arguments, which is kept for as long as its schema is."""
    schema = function.json_schema
    known: tuple[JsonSchema, Shape] | None = vars(function).get("_shape")
    if known is None or known[0] is not schema:
        known = vars(function)["_shape"] = schema, Shape.of(schema)
    return known[1]
