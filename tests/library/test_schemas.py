"""Schemas say what a call really accepts and gives."""

import dataclasses
import enum
import math
from typing import Annotated

import jsonschema
from pydantic import BaseModel, ConfigDict, Field, SecretStr
from typing_extensions import Doc

import aifn
from support import receiver, result_of, returning


class Size(enum.Enum):
    SMALL = "s"


class Book(BaseModel):
    title: Annotated[str, "As on the cover."]
    size: Size = Size.SMALL
    sequel: "Book | None" = None


@dataclasses.dataclass
class Note:
    text: Annotated[str, "What it says."]
    due_at: int | None


def test_generated_titles_go_and_a_property_called_title_stays():
    schema = receiver(Book)[0].json_schema
    jsonschema.Draft202012Validator.check_schema(schema)
    assert "title" not in schema
    assert schema["$defs"]["Size"] == {"type": "string", "enum": ["s"]}
    assert list(schema["$defs"]["Book"]) == [
        "type",
        "properties",
        "required",
        "additionalProperties",
    ]
    assert schema["$defs"]["Book"]["properties"]["title"] == {
        "type": "string",
        "description": "As on the cover.",
    }


def test_an_authors_own_title_stays():
    class Titled(BaseModel):
        model_config = ConfigDict(title="A better name")
        n: int = Field(title="Count")

    described = receiver(Titled)[0].json_schema["$defs"]["Titled"]
    assert (described["title"], described["properties"]["n"]["title"]) == ("A better name", "Count")


def test_a_field_outranks_annotated_text_which_outranks_the_docstring():
    def tool(
        a: Annotated[int, Field(description="field"), "text"],
        b: Annotated[int, "text", Field(gt=0)] | None,
        c: Annotated[int, Doc("doc")],
        d: int,
        note: Note,
    ) -> Annotated[int, "The sum."]:
        """
        Args:
            a: docstring
            b: docstring
            d: docstring
        """

    function = aifn.create(tool)
    properties = function.json_schema["properties"]
    assert [properties[n]["description"] for n in "abcd"] == ["field", "text", "doc", "docstring"]
    note = function.json_schema["$defs"]["Note"]
    assert note["properties"]["text"]["description"] == "What it says."
    assert function.return_json_schema == {"type": "integer", "description": "The sum."}


def test_defaults_are_shown_as_they_would_be_sent_or_not_at_all():
    def tool(
        blob: bytes = b"\xfb\xff", most: float = math.inf, key: SecretStr = SecretStr("k")
    ): ...

    properties = aifn.create(tool).json_schema["properties"]
    assert properties["blob"] == {"type": "string", "contentEncoding": "base64", "default": "+/8="}
    assert properties["most"] == {"type": "number"}
    assert properties["key"].get("default") != "k"


def test_camel_case_renames_parameters_only():
    def tool(order_id: int, note: Note, is_new: Annotated[bool, Field(alias="is_new")] = True):
        return order_id

    function = aifn.create(tool, serializer_options=aifn.SerializerOptions(camel_case=True))
    assert list(function.json_schema["properties"]) == ["orderId", "note", "is_new"]
    assert function.invoke_sync({"orderId": 7, "note": {"text": "", "due_at": None}}) == 7


def test_ignoring_unknown_keys_opens_the_schema():
    options = aifn.SerializerOptions(unknown_keys="ignore")
    assert "additionalProperties" not in str(
        receiver(Note, serializer_options=options)[0].json_schema
    )


def test_omitting_nulls_makes_nullable_fields_optional():
    options = {"serializer_options": aifn.SerializerOptions(omit_nulls=True)}
    value = {"a": Note("t", None), "b": None}
    assert result_of(dict[str, Note | None], value, **options) == {"a": {"text": "t"}, "b": None}
    assert returning(Note, None, **options).return_json_schema["required"] == ["text"]


def test_schema_options_reach_both_schemas_and_not_the_call():
    def tool(items: list[int]) -> int:
        return sum(items)

    options = aifn.SchemaOptions(
        transform_node=lambda node, path: {**node, "at": "/".join(path)},
        include_schema_keyword=True,
    )
    function = aifn.create(tool, schema_options=options)
    assert next(iter(function.json_schema)) == next(iter(function.return_json_schema)) == "$schema"
    assert function.json_schema["properties"]["items"]["items"]["at"] == "properties/items/items"
    assert "at" not in function.json_schema
    assert function.return_json_schema["at"] == ""
    assert function.invoke_sync({"items": [1, 2]}) == 3
    assert aifn.create(tool, exclude_result_schema=True).return_json_schema is None
