"""Schemas that aifn did not write: each payload is valid, and its calls find their way back."""

import functools

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spelling import plain_json_schema, written

import aifn
from aifn import dialects
from aifn.dialects.checking import check
from aifn.dialects.transforms import each_node
from aifn.schema.normalize import normalized
from aifn.testing.fuzzing.generating import arguments_for

pytestmark = pytest.mark.filterwarnings("ignore:Overriding standard format")
FIXED_FORMS = ["openai-strict", "anthropic-strict", "gemini-openapi"]
DRAFT_4 = "http://json-schema.org/draft-04/schema#"
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": [*required]}


def closed(node):
    return node | {"additionalProperties": False}


def tagged(tag, inner):
    return closed(record([tag], kind={"const": tag, "default": tag}, **{tag: inner}))


def holders(inner):
    return st.one_of(
        inner.map(lambda a: {"type": "array", "items": a}),
        inner.map(lambda a: {"type": "object", "additionalProperties": a}),
        inner.map(lambda a: {"anyOf": [a, {"type": "null"}]}),
        st.builds(lambda a, b: record(["a"], a=a, b=b), inner, inner),
        st.builds(lambda a, b: {"oneOf": [tagged("x", a), tagged("y", b)]}, inner, inner),
        inner.map(lambda a: record(a=a, b=TEXT) | {"anyOf": [{"required": [k]} for k in "ab"]}),
        inner.map(lambda a: {"allOf": [record(["a"], a=a), record(b=WHOLE)]}),
    )


LEAVES = [TEXT, WHOLE, {"type": ["boolean", "null"]}, {"type": "string", "enum": ["p", "q"]}]
LEAVES += [{"type": "object"}]
SCHEMAS = st.recursive(st.sampled_from(LEAVES), holders, max_leaves=3)


def sendable(payload):
    """Say in plain JSON Schema what a model can send, with valid text where JSON is asked for."""

    def change(node, _):
        if "as JSON text" in node.get("description", ""):
            return {"enum": ["1", '"a"', "[]"]}
        if "key" in node.get("items", {}).get("properties", {}):
            node = node | {"maxItems": 1}  # The same key twice has no meaning.
        return closed(node) if "properties" in node else node

    return each_node(plain_json_schema(payload), change)


@pytest.mark.parametrize("name", FIXED_FORMS)
@settings(max_examples=40)
@given(inner=SCHEMAS, data=st.data())
def test_every_call_that_fits_the_payload_fits_the_tool(name, inner, data):
    schema, dialect = record(["v"], v=inner), dialects.get(name)
    function = aifn.AIFunctionDeclaration("t", "A tool.", schema)
    payload = dialect.parameters(function)
    jsonschema.Draft202012Validator.check_schema(payload)
    sent = data.draw(arguments_for(sendable(payload)))
    jsonschema.validate(dialect.restore(sent, function), schema)


@pytest.mark.parametrize("name", FIXED_FORMS)
@settings(max_examples=40)
@given(inner=SCHEMAS, data=st.data())
def test_every_value_of_the_tool_has_a_form_in_the_payload(name, inner, data):
    schema = record(["v"], v=inner)
    payload = dialects.get(name).parameters(aifn.AIFunctionDeclaration("t", "A tool.", schema))
    named = each_node(normalized(schema), lambda n, _: closed(n) if "properties" in n else n)
    value, payload = data.draw(arguments_for(named)), plain_json_schema(payload)
    assert written(value, payload, payload) is not NotImplemented


def test_an_older_draft_is_translated():
    pair = {"type": "array", "items": [TEXT, WHOLE], "additionalItems": False}
    above = WHOLE | {"minimum": 0, "exclusiveMinimum": True}
    schema = record(pair=pair, n={"$ref": "#/definitions/n"})
    schema |= {"$schema": DRAFT_4, "definitions": {"n": above}}
    old, new = (
        jsonschema.Draft4Validator(schema),
        jsonschema.Draft202012Validator(normalized(schema)),
    )
    values = [{"n": 0}, {"n": 1}, {"pair": ["a", 1]}, {"pair": [1]}, {"pair": ["a", 1, 2]}]
    assert [*map(new.is_valid, values)] == [*map(old.is_valid, values)]


def test_what_a_client_sends_unchanged_is_an_error_for_another_makers_tool():
    tools = {"t": aifn.AIFunctionDeclaration("t", "A tool.", record(xs={"type": "array"}))}
    found = check(tools, [dialects.get("openai"), dialects.get("openai-strict")])
    errors = {(p.dialect, p.finding.rule) for p in found if p.finding.severity == "error"}
    assert errors == {("openai", "array-items")}


@pytest.mark.parametrize(
    ("node", "is_wrong"),
    [
        ({"anyOf": [TEXT | {"enum": ["x"]}, {"type": "null", "enum": ["x"]}]}, True),
        ({"type": "array", "items": WHOLE, "enum": [3, 4]}, True),
        (TEXT | {"enum": ["1", 2]}, True),
        (TEXT | {"const": None}, True),
        (WHOLE | {"enum": [True]}, True),
        (WHOLE | {"enum": [1.5]}, True),
        (WHOLE | {"enum": [1, 2.0]}, False),
        ({"type": "number", "enum": [1, 2.5]}, False),
        ({"type": ["string", "null"], "enum": ["x", None]}, False),
        ({"enum": ["x", 1, None]}, False),
        (TEXT | {"enum": ["x"]}, False),
    ],
)
def test_a_choice_that_contradicts_its_type_is_reported(node, is_wrong):
    tools = {"t": aifn.AIFunctionDeclaration("t", "A tool.", record(v=node))}
    found = check(tools, [dialects.get("anthropic"), dialects.get("openai-strict")])
    told = {(p.dialect, *p.finding[1:3]) for p in found if p.finding.rule == "enum-type"}
    expected = {(None, "warning", "arguments.v"), ("openai-strict", "error", "arguments.v")}
    assert told == (expected if is_wrong else set())


def test_each_item_of_an_older_drafts_tuple_is_repaired_by_its_own_schema():
    row = {"type": "array", "items": [WHOLE, TEXT], "additionalItems": {"type": "boolean"}}
    function = aifn.AIFunctionDeclaration("tool", json_schema=record(row=row))
    assert aifn.repair_arguments({"row": ["1", "2", "true"]}, function) == {"row": [1, "2", True]}


def test_making_a_key_nullable_leaves_the_keys_that_refer_to_it_alone():
    schema = record(["second"], first=TEXT, second={"$ref": "#/properties/first"})
    function = aifn.AIFunctionDeclaration("tool", json_schema=schema)
    accepts = jsonschema.Draft202012Validator(dialects.get("openai-strict").parameters(function))
    assert accepts.is_valid({"first": None, "second": "a"})
    assert not accepts.is_valid({"first": "a", "second": None})


@pytest.mark.parametrize(
    ("schema", "rule"),
    [
        (functools.reduce(lambda inner, _: record(["a"], a=inner), range(11), TEXT), "depth"),
        (record(a={"enum": [f"choice {n}" for n in range(1001)]}), "size"),
    ],
)
def test_openais_strict_limits_are_enforced(schema, rule):
    with pytest.raises(aifn.DefinitionError, match=rf"\({rule}\)"):
        dialects.get("openai-strict")(aifn.AIFunctionDeclaration("tool", json_schema=schema))
