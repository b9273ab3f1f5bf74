"""JSON schemas that say what aifn really accepts and writes."""

import copy
import math
import typing
from collections.abc import Callable
from typing import Any

from pydantic import PydanticInvalidForJsonSchema
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import PydanticSerializationError

from aifn.common.errors import ResultError
from aifn.common.secrets import MASK, SecretNames, Secrets
from aifn.functions.declaration import SchemaOptions, SerializerOptions
from aifn.functions.signature.annotations import field_hint, without_qualifiers
from aifn.functions.signature.core_schema import CoreSchema, declared_extra, fields_of
from aifn.functions.signature.reading import split_metadata, text_in
from aifn.schema.shape import Shape
from aifn.schema.walk import JsonSchema, map_subschemas

DRAFT = "https://json-schema.org/draft/2020-12/schema"

_DECIMAL_KEYWORDS = {"decimal_places": "decimalPlaces", "max_digits": "maxDigits"}
_TEMPORAL_KEYWORDS = {
    "ge": "formatMinimum",
    "gt": "formatExclusiveMinimum",
    "le": "formatMaximum",
    "lt": "formatExclusiveMaximum",
    "now_op": "pastOrFuture",
    "tz_constraint": "timezone",
}


def generate_schema(
    node: CoreSchema,
    mode: JsonSchemaMode,
    options: SerializerOptions,
    to_json: Callable[[Any], Any],
) -> JsonSchema:
    """Describe a core schema, as input or as output. `to_json` writes its defaults and bounds."""
    return _Generator(options, to_json).describe(node, mode)


def without_secret_defaults(
    schema: JsonSchema, declared: SecretNames
) -> tuple[JsonSchema, list[str]]:
    """Return a schema without secret defaults or examples, and the names with such a default."""
    secrets, names = Secrets(declared), []

    def drop(node: JsonSchema, path: tuple[str, ...]) -> JsonSchema:
        name = path[-1] if path[-2:-1] == ("properties",) else ""
        examples = node.get("examples")
        if isinstance(examples, list):
            secrets.catch_up()
            # An example of a password is made up, so a guess from the name is no reason to drop it.
            own = "" if declared.declared(name) is None else name
            node = node | {"examples": [e for e in examples if not secrets.holds_secret(e, own)]}
        default = node.get("default")
        if default is None or isinstance(default, bool):
            return node
        if default in Shape([node], schema).choices:  # The schema lists it anyway.
            return node
        if not isinstance(default, int | float):
            secrets.catch_up()
        if not (MASK in str(default) or secrets.holds_secret(default, name)):
            return node
        names.append(name)
        return {keyword: value for keyword, value in node.items() if keyword != "default"}

    public = map_subschemas(schema, drop)
    return schema if public == schema else public, names


def apply_schema_options(
    schema: JsonSchema, options: SchemaOptions, *, is_type: bool = False
) -> JsonSchema:
    """Give the schema to publish. The callback sees a root only if that describes a type."""
    change = options.transform_node
    if change:
        schema = map_subschemas(copy.deepcopy(schema), change)
        schema = change(schema, ()) if is_type else schema
    return {"$schema": DRAFT, **schema} if options.include_schema_keyword else schema


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def __init__(self, options: SerializerOptions, to_json: Callable[[Any], Any]) -> None:
        super().__init__()
        self._to_json = to_json
        self._options = options
        self._class_names: set[str] = set()
        self._models: list[CoreSchema] = []

    def describe(self, node: CoreSchema, mode: JsonSchemaMode) -> JsonSchema:
        schema = self.generate(typing.cast(Any, node), mode)
        return self._untitled(map_subschemas(schema, lambda child, _: self._untitled(child)))

    def _untitled(self, schema: JsonSchema) -> JsonSchema:
        """Drop a title that merely repeats the name of a class, and lead with the type."""
        if schema.get("title") in self._class_names:
            del schema["title"]
        return {"type": schema["type"], **schema} if "type" in schema else schema

    def sort(self, value: JsonSchema, parent_key: str | None = None) -> JsonSchema:
        return value

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, float) and not math.isfinite(dft):
            raise PydanticSerializationError("JSON has no such number")
        if isinstance(dft, typing.Iterator):
            raise PydanticSerializationError("showing an iterator would use it up")
        try:
            return self._to_json(dft)
        except ResultError as error:
            raise PydanticSerializationError(str(error)) from None

    def union_schema(self, schema: Any) -> JsonSchema:
        described = super().union_schema(schema)
        if described.get("anyOf") == []:
            raise PydanticInvalidForJsonSchema("no member of the union can be described")
        return described

    def is_subclass_schema(self, schema: Any) -> JsonSchema:
        if self.mode == "validation":  # pydantic would describe it as taking any value.
            raise PydanticInvalidForJsonSchema("Cannot generate a JsonSchema for a class")
        return super().is_subclass_schema(schema)

    def decimal_schema(self, schema: Any) -> JsonSchema:
        # Older pydantic adds a pattern that its own output, such as "1E+3", breaks.
        described = super().decimal_schema(schema)
        for member in described.get("anyOf", [described]):
            member.pop("pattern", None)
            member |= self._with_unstated(schema, member, _DECIMAL_KEYWORDS)
        return described

    def date_schema(self, schema: Any) -> JsonSchema:
        return self._with_unstated(schema, super().date_schema(schema), _TEMPORAL_KEYWORDS)

    def time_schema(self, schema: Any) -> JsonSchema:
        return self._with_unstated(schema, super().time_schema(schema), _TEMPORAL_KEYWORDS)

    def datetime_schema(self, schema: Any) -> JsonSchema:
        return self._with_unstated(schema, super().datetime_schema(schema), _TEMPORAL_KEYWORDS)

    def timedelta_schema(self, schema: Any) -> JsonSchema:
        return self._with_unstated(schema, super().timedelta_schema(schema), _TEMPORAL_KEYWORDS)

    def _with_unstated(
        self, node: CoreSchema, described: JsonSchema, keywords: dict[str, str]
    ) -> JsonSchema:
        """Add the constraints that JSON Schema has no keyword for, since a call must meet them."""
        if self.mode != "validation":
            return described
        stated = {word: self._to_json(node[key]) for key, word in keywords.items() if key in node}
        return described | stated

    def dict_schema(self, schema: Any) -> JsonSchema:
        described = super().dict_schema(schema)
        if self.mode == "validation" and schema.get("keys_schema", {}).get("type") == "int":
            described.setdefault("propertyNames", {"pattern": "^-?[0-9]+$"})
        return described

    def bytes_schema(self, schema: Any) -> JsonSchema:
        config = self._models[-1].get("config", {}) if self._models else {}
        if self.mode == "serialization" and self._models:
            return super().bytes_schema(schema)
        if self.mode == "validation" and config.get("val_json_bytes") == "hex":
            return {"type": "string", "contentEncoding": "base16"}
        described: JsonSchema = {"type": "string", "contentEncoding": "base64"}
        for bound, keyword in (("min_length", "minLength"), ("max_length", "maxLength")):
            if bound in schema:
                described[keyword] = 4 * math.ceil(schema[bound] / 3)
        return described

    def enum_schema(self, schema: Any) -> JsonSchema:
        self._class_names.add(schema["cls"].__name__)
        return super().enum_schema(schema)

    def model_schema(self, schema: Any) -> JsonSchema:
        self._models.append(schema)
        try:
            return self._record(schema, super().model_schema(schema))
        finally:
            self._models.pop()

    def dataclass_schema(self, schema: Any) -> JsonSchema:
        return self._record(schema, super().dataclass_schema(schema))

    def dataclass_args_schema(self, schema: Any) -> JsonSchema:
        if self.mode == "validation":
            schema = {**schema, "fields": [f for f in schema["fields"] if f.get("init", True)]}
        return super().dataclass_args_schema(schema)

    def typed_dict_schema(self, schema: Any) -> JsonSchema:
        return self._record(schema, super().typed_dict_schema(schema))

    def _record(self, record: CoreSchema, described: JsonSchema) -> JsonSchema:
        self._class_names.add(getattr(record.get("cls"), "__name__", ""))
        if record.get("root_model") or "properties" not in described:
            return described
        self._add_annotated_text(record, described["properties"])
        if declared_extra(record) is None:
            described.pop("additionalProperties", None)
            if self.mode == "validation" and self._options.unknown_keys == "refuse":
                described["additionalProperties"] = False
        if self.mode == "serialization" and self._options.omit_nulls:
            self._make_nullable_optional(described)
        return described

    def _add_annotated_text(self, record: CoreSchema, properties: JsonSchema) -> None:
        """Describe fields written as `Annotated[int, "text"]`, which pydantic passes over."""
        for name, field in fields_of(record).items():
            key = field.get(f"{self.mode}_alias", name)
            schema = properties.get(key if isinstance(key, str) else name)
            if schema is None or "description" in schema:
                continue
            text = text_in(_field_metadata(record.get("cls"), name))
            if text:
                schema["description"] = text

    def _make_nullable_optional(self, described: JsonSchema) -> None:
        properties = described["properties"]
        always = [
            name
            for name in described.pop("required", ())
            if "null" not in Shape([self._resolved(properties[name])], {}).kinds
        ]
        if always:
            described["required"] = always

    def _resolved(self, schema: JsonSchema) -> JsonSchema:
        try:
            return self.resolve_ref_schema(schema)
        except (KeyError, RuntimeError):  # A record that is still being described.
            return {"type": "object"}


def _field_metadata(cls: Any, name: str) -> tuple[Any, ...]:
    if name in getattr(cls, "__pydantic_fields__", ()):
        field = cls.__pydantic_fields__[name]
        return (*field.metadata, *split_metadata(field.annotation)[1])
    return split_metadata(without_qualifiers(field_hint(cls, name)))[1]
