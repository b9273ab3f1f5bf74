"""Payloads against the providers' own SDK types, and the way back from each."""

import datetime
import enum
import json
import warnings
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from provider_types import bedrock_accepts, survives
from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, create_model
from spelling import plain_json_schema, written

import aifn
from aifn import dialects
from aifn.dialects.transforms import each_node
from aifn.functions.results.result_type import any_to_json


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Point(NamedTuple):
    x: int
    label: str = "p"
    z: int = 0


class Note(BaseModel):
    """Keys that are also keywords."""

    title: str
    default: int = 3
    properties: dict[str, bool] = {}


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(gt=0, lt=10)] = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: int | None


class Tree(BaseModel):
    size: tuple[int, str] = (0, "")
    kids: list["Tree"] = []


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "a", "1", "[", '"']),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)
NOTES = st.builds(Note, default=st.integers(), properties=st.dictionaries(st.text(), st.booleans()))
TREES = st.recursive(
    st.builds(Tree), lambda t: st.builds(Tree, size=..., kids=st.lists(t)), max_leaves=3
)
# Each type, with values of it where Hypothesis cannot tell them from the type.
TYPES = {
    "optional_model": (Note | None, st.none() | NOTES | st.builds(Note)),
    "tagged": (
        Annotated[Cat | Dog, Field(discriminator="kind", description="A pet.")],
        st.builds(Cat, lives=st.integers(1, 9)) | st.builds(Cat) | st.builds(Dog),
    ),
    "recursive": (Tree, TREES),
    "counts": (dict[str, int], None),
    "by_colour": (dict[Colour, list[tuple[int, str]]], None),
    "by_number": (dict[int, dict[str, bool]], None),
    "free_form": (dict[str, Any], st.dictionaries(st.text(), JSON)),
    "anything": (Any, JSON),
    "json_or_text": (JsonValue | str, JSON),
    "bare_list": (list, st.lists(JSON)),
    "pair": (tuple[int, int], None),
    "mixed": (tuple[str, bool, int | None], None),
    "named": (Point, st.builds(Point) | st.builds(Point, z=...) | st.builds(Point, label=...)),
    "map_or_list": (dict[str, int] | list[str], None),
    "map_or_tuple": (dict[str, int] | tuple[int, str] | None, None),
    "open_model": (
        Open,
        st.builds(
            lambda more: Open(name="n", **more), st.dictionaries(st.sampled_from("ab"), JSON)
        ),
    ),
    "choices": (Literal[1, 2, "many", None], None),
    "tags": (set[Colour], None),
    "money": (Annotated[Decimal, Field(ge=0)], st.decimals(0, 99, places=2)),
    "day": (datetime.date, None),
    "data": (bytes, None),
}


def tool_of(name):
    async def tool(value, other=5, maybe="x"):
        """Do something."""

    tool.__annotations__ = {"value": TYPES[name][0], "other": int, "maybe": str | None}
    return aifn.create(tool, name=name)


def nothing() -> None: ...
def keywords(a: int, **rest: str): ...


AWKWARD = [*map(tool_of, TYPES), aifn.create(nothing), aifn.create(keywords)]
NOT_EXPRESSIBLE = {("recursive", "anthropic-strict"), ("recursive", "gemini-openapi")}


@pytest.fixture(scope="module")
def sdk():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import anthropic.types
        import mcp.types
        import openai.types.chat
        import openai.types.responses
        from google.genai import interactions
        from google.genai import types as gemini

    def typed(cls):
        adapter = TypeAdapter(cls)
        return lambda payload: adapter.validate_python(payload, strict=True, extra="forbid")

    return {
        "openai": typed(openai.types.chat.ChatCompletionFunctionToolParam),
        "openai-responses": typed(openai.types.responses.FunctionToolParam),
        "anthropic": TypeAdapter(anthropic.types.ToolParam).validate_python,
        "gemini": gemini.FunctionDeclaration.model_validate,
        "gemini-openapi": gemini.FunctionDeclaration.model_validate,
        "gemini-interactions": lambda payload: survives(interactions.Function, payload),
        "bedrock": lambda payload: bedrock_accepts("Tool", payload),
        "mcp": mcp.types.Tool.model_validate,
    }


def nodes_of(schema):
    found = []
    each_node(schema, lambda node, _: found.append(node) or node)
    return found


@pytest.mark.parametrize("name", dialects.BUILT_IN)
def test_payloads_pass_the_providers_sdk_or_are_not_expressible(name, sdk):
    dialect = dialects.get(name)
    for function in (*AWKWARD, *aifn.Host.load().functions("shop")):
        before = json.dumps(function.json_schema)
        if (function.name, name) in NOT_EXPRESSIBLE:
            with pytest.raises(
                aifn.DefinitionError, match=r"arguments\.value\.kids\[\].*is recursive"
            ):
                dialect(function)
        else:
            sdk[name.removesuffix("-strict")](dialect(function))
            jsonschema.Draft202012Validator.check_schema(dialect.parameters(function))
        assert json.dumps(function.json_schema) == before


@pytest.mark.parametrize("function", AWKWARD, ids=str)
def test_openais_own_helper_finds_nothing_to_make_stricter(function, sdk):
    from openai.lib._pydantic import _ensure_strict_json_schema

    schema, again = (dialects.get("openai-strict").parameters(function) for _ in range(2))
    assert _ensure_strict_json_schema(again, path=(), root=again) == schema
    for node in nodes_of(schema):
        assert node.keys() & {"type", "anyOf"} or node.keys() == {"$ref"}
        assert not node.keys() & {"oneOf", "allOf", "prefixItems", "default", "uniqueItems"}
        assert node.get("type") != "object" or node["additionalProperties"] is False


def test_what_a_dialect_cannot_carry_is_said_in_words_and_still_enforced():
    def book(guests: Annotated[int, Field(gt=0, description="Party size")] = 2): ...

    function, dialect = aifn.create(book), dialects.get("anthropic-strict")
    assert dialect(function)["input_schema"]["properties"]["guests"] == {
        "type": "integer",
        "default": 2,
        "description": "Party size (exclusiveMinimum: 0)",
    }
    with pytest.raises(aifn.ArgumentError, match="greater than 0"):
        function.invoke_sync(dialect.restore({"guests": 0}, function))


@pytest.mark.parametrize("name", dialects.BUILT_IN)
@settings(max_examples=15)
@given(data=st.data())
def test_arguments_in_the_dialects_form_satisfy_its_schema_and_come_back_equal(name, data):
    dialect = dialects.get(name)
    for function in (
        f for f in AWKWARD if f.name in TYPES and (f.name, name) not in NOT_EXPRESSIBLE
    ):
        annotation, values = TYPES[function.name]
        value = data.draw(
            st.from_type(annotation) if values is None else values, label=function.name
        )
        rest = data.draw(st.sampled_from([{"maybe": None}, {"maybe": "m", "other": 1}]))
        is_model = isinstance(value, BaseModel)
        sent = value.model_dump(mode="json", exclude_unset=True) if is_model else any_to_json(value)
        schema = plain_json_schema(dialect.parameters(function))
        form = written({"value": sent, **rest}, schema, schema)
        jsonschema.validate(form, schema)
        arrived = function.convert(dialect.restore(form, function))
        assert arrived == {"value": value, "other": 5, **rest}
        assert type(arrived["value"]) is type(value)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("counts", [{"key": "a", "value": 1}, {"key": "a", "value": 2}], 'the key "a" twice'),
        ("anything", '{"a": ', "invalid JSON"),
        ("mixed", {"item_1": "a", "item_3": 1}, "has no item_2"),
    ],
)
def test_a_form_with_no_one_meaning_is_refused_with_its_path(name, value, message):
    with pytest.raises(aifn.ArgumentError, match=f"^value: .*{message}"):
        dialects.get("openai-strict").restore({"value": value}, tool_of(name))


def test_a_further_key_cannot_fill_a_hidden_parameter():
    def tool(user: int = aifn.FromContext(), **rest: int): ...

    function = aifn.create(tool)
    sent = {"other_entries": [{"key": "user", "value": 1}]}
    with pytest.raises(aifn.ArgumentError, match="user"):
        function.invoke_sync(dialects.get("openai-strict").restore(sent, function))


def test_a_schema_that_explodes_when_written_out_is_refused():
    model = int
    for level in range(40):
        model = create_model(f"M{level}", a=model, b=model)

    def tool(value: model): ...

    with pytest.raises(aifn.DefinitionError, match="more than 20,000 nodes"):
        dialects.get("gemini-openapi")(aifn.create(tool))
