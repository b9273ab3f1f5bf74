"""A matcher says yes, no or "does not apply", and `!not` turns only a no into a yes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aifn.common.secrets import Secrets
from aifn.schema.shape import Shape
from aifn.testing.matching.comparison import Comparison
from aifn.testing.matching.differences import as_problem
from aifn.testing.matching.values import ANYTHING, Values
from aifn.testing.yaml.parse import parse

YES, NO, NEITHER = (True, False), (False, True), (False, False)


def passes(written, value, *, is_subset=False, ignore=(), shape=ANYTHING):
    expected = Values(Secrets()).of(parse(f"x: {written}").members["x"], shape)
    return Comparison([*ignore], None, is_subset).matches({"x": expected}, {"x": value}, ())


def answer(written, value, **rules):
    return passes(written, value, **rules), passes(f"!not [{written}]", value, **rules)


BOUND = "{properties: {total: {minimum: 0}}}"
ANSWERS = [
    ("!has error", {"error": "boom"}, NEITHER),
    ("!has error", None, NEITHER),
    ("!has 4", 41, NEITHER),
    ("!has '4111'", "4111111111111111", NEITHER),
    ("!has '9'", "4111111111111111", NO),
    ("!has {error: !is anything}", {"ok": 1}, NO),
    ("!has {error: !is anything}", '{"error": 1}', NEITHER),
    ("admin", ["admin"], NEITHER),
    ("admin", None, NO),
    ("null", ["admin"], NO),
    ("5", "5.00", NEITHER),
    ('"2031-03-09T10:00:00Z"', "2031-03-09T10:00:00+00:00", NEITHER),
    ("!is text", {}, NO),
    ("!has {a: !equals [1, 2]}", {"a": [1, 2], "b": 0}, YES),
    ("!has {a: !equals [1, 2]}", {"a": [2, 1]}, NO),
    ("!has {a: !equals {b: 1}}", {"a": {"b": 1, "c": 2}}, NO),
    ("!has [!equals {b: !has [1]}]", [{"b": [2, 1]}], YES),
    ("!equals admin", ["admin"], NEITHER),
    ("!equals 5", "5.00", NEITHER),
    ("!regex a", ["a"], NEITHER),
    ("!json {a: 1}", {"a": 1}, NEITHER),
    ("!json {a: 1}", "Traceback", NEITHER),
    ("!json {a: 1}", '{"a": [1]}', NEITHER),
    ("!all [!is text, !has error]", {"error": 1}, NEITHER),
    ("!not [!not [!has error]]", {"error": 1}, NEITHER),
    ("!has [guest]", ["admin"], NO),
    ("!has [guest]", [], NO),
    ("!has [guest, admin]", ["admin"], NEITHER),
    ("!has [guest, admin]", ["owner"], NO),
    ("!has [admin, admin]", ["admin"], NO),
    ("!has [password, token]", "the password is", NEITHER),
    ("!has [password, token]", "nothing", NO),
    ("!all [!has password, !has token]", "the password is", NO),
    ("!has {pin: !is anything, key: !is anything}", {"pin": 1}, NEITHER),
    ("!has {pin: !is anything, key: !is anything}", {"id": 1}, NO),
    ("!has {role: admin, active: true}", {"role": "admin"}, NO),
    ("!has [guest]", ["admin", 1, None, {}], NO),
    ("!has [guest]", [{"name": "guest"}, None], NEITHER),
    ("!has [!has error]", ["fine", {"error": 1}], NEITHER),
    ("!has [{roles: admin}]", [{"roles": None}, {"roles": ["admin"]}], NEITHER),
    ("!has [{type: a, data: x}]", [{"type": "a", "data": "y"}, {"type": "b", "data": {}}], NO),
    ("!schema {properties: {a: {const: 1}, cuont: {const: 1}}}", {"a": 1, "count": 0}, NEITHER),
    ("!schema {properties: {a: {const: 1}, note: {const: 1}}}", {"a": 1, "count": 0}, YES),
    ("!schema {properties: {ids: {const: 1}, idz: {const: 1}}}", {"ids": 1}, YES),
    (
        "!schema {items: {allOf: [{required: [a], properties: {nmae: {const: x}}}]}}",
        [{"a": 1, "name": "y"}],
        NEITHER,
    ),
    ("!schema {minimum: 0}", None, NEITHER),
    ("!schema {minimum: 0}", "-1e-400", NO),
    ("!schema {multipleOf: 0.01}", "0.07", YES),
    ("!schema {type: string, minimum: 0}", "-5", NO),
    ("!schema {type: string, minimum: 0}", "many", NEITHER),
    ("!schema {type: number, minimum: 0}", "5", NEITHER),
    ("!schema {type: [number, 'null'], minimum: 0}", None, YES),
    ("!schema {not: {minimum: 0}}", "many", NEITHER),
    (f"!schema {BOUND}", {"total": "5.00"}, YES),
    (f"!schema {BOUND}", {"total": "-5.00"}, NO),
    (f"!schema {BOUND}", {"total": [-5]}, NEITHER),
    (f"!schema {BOUND}", {"sum": -5}, NEITHER),
    (f"!schema {{items: {BOUND}}}", [{"total": 1}, {"total": "-1"}], NO),
    ("!schema {items: {anyOf: [{minimum: 0}, {type: 'null'}]}}", [None, "1"], YES),
    ("!schema {items: {anyOf: [{minimum: 0}, {type: 'null'}]}}", [None, "-1"], NO),
    ("!schema {items: {$ref: '#/$defs/n'}, $defs: {n: {maximum: 1}}}", ["1.5"], NO),
    ("!schema {unevaluatedProperties: {maximum: 1}}", {"a": "1.5"}, NO),
    ("!schema {items: {maxLength: 1}}", [[1, 2]], NEITHER),
    ("!schema {items: {pattern: '^1', minimum: 2}}", ["10"], YES),
]


@pytest.mark.parametrize(("written", "value", "expected"), ANSWERS)
def test_a_matcher_and_its_negation_answer(written, value, expected):
    assert answer(written, value) == expected


def test_a_value_of_another_member_of_a_declared_union_is_a_plain_no():
    assert answer("unknown", 7, shape=Shape.of({"type": ["integer", "string"]})) == NO
    assert answer("!equals unknown", 7, shape=Shape.of({"type": ["integer", "string"]})) == NO
    assert answer("admin", ["admin"], shape=Shape.of({"type": ["array", "string"]})) == NEITHER


def test_a_schema_may_list_an_absent_property_only_if_the_result_may_have_it():
    shape = Shape.of({"type": "object", "properties": {"a": {}, "quantity": {}}})
    written = "!schema {properties: {a: {const: 1}, KEY: {minimum: 1}}}"
    assert answer(written.replace("KEY", "quantity"), {"a": 1}, shape=shape) == YES
    assert answer(written.replace("KEY", "qty"), {"a": 1}, shape=shape) == NEITHER


def test_contains_on_a_decimal_fails_in_the_users_own_terms():
    expected = Values(Secrets()).part_of(parse("90"), ANYTHING)
    [difference] = Comparison([], None, True).differences(expected, "1900.00")
    message = as_problem(difference, Secrets()).message
    assert message.startswith('expected 90, got "1900.00"; a number')


def test_ignore_leaves_out_plain_values_but_no_matcher():
    assert passes("{a: 1, b: !is text}", {"a": 2, "b": "c"}, ignore=[("x",)])
    assert not passes("{a: 1, b: !is text}", {"a": 1, "b": 2}, ignore=[("x",)])
    assert not passes("{b: !is text}", {}, ignore=[("x", "b")])


# Each of these looks at the values of one kind only.
LOOKS_AT = {
    "a": str,
    "1": int,
    "[a]": list,
    "{a: 1}": dict,
    "!equals a": str,
    "!equals [a]": list,
    "!regex a": str,
    "!has a": str | list,
    "!has {a: 1}": dict | list,
    "!json {a: 1}": str,
    "!schema {minimum: 1}": int | str,
    "!schema {maxItems: 1}": list,
}
VALUES = st.recursive(
    st.sampled_from([None, 0, 1, "a", "b", "1", '{"a": 1}']),
    lambda part: st.lists(part, max_size=3) | st.dictionaries(st.sampled_from("ab"), part),
    max_leaves=6,
)
# Each wraps a matcher, and puts a value where the inner matcher meets it.
WRAPPERS = [
    ("!not [%s]", lambda value: value),
    ("!all [%s, !is anything]", lambda value: value),
    ("{a: %s}", lambda value: {"a": value}),
    ("!has {a: %s}", lambda value: {"a": value, "b": 1}),
    ("!equals {a: %s}", lambda value: {"a": value}),
    ("[%s]", lambda value: [value]),
    ("!has [%s]", lambda value: [value]),
    ("!json {a: %s}", lambda value: json.dumps({"a": value})),
]


@settings(derandomize=True, deadline=None, max_examples=500)
@given(
    st.sampled_from([*LOOKS_AT]),
    VALUES,
    st.lists(st.sampled_from(WRAPPERS), max_size=4),
    st.booleans(),
    st.booleans(),
)
def test_a_matcher_and_its_negation_never_both_pass_and_neither_passes_unseen(
    written, value, wrappers, is_subset, is_ignored
):
    is_unseen = value is not None and not isinstance(value, LOOKS_AT[written])
    for form, place in wrappers:
        written, value = form % written, place(value)
    ignore = [("x",)] if is_ignored and written.startswith("!") else []
    found = answer(written, value, is_subset=is_subset, ignore=ignore)
    assert found == NEITHER if is_unseen else found in (YES, NO, NEITHER)


def test_the_failure_says_what_to_write_instead(project):
    project.write("t.py", "def f() -> dict: return {'error': 'boom', 'roles': ['admin'], 'id': 1}")
    project.cases("""
        - {tool: t.f, returns: !not [!has error]}
        - {tool: t.f, contains: {roles: !not [admin]}}
        - {tool: t.f, contains: !all [{id: 2}], ignore: id}
        - {tool: t.f, returns: !not [!not [!is anything]]}
    """)
    out = project.run("test").out
    assert "4 failed" in out
    assert "!has {KEY: !is anything}" in out
    assert 'result.roles: "admin" does not apply to ["admin"]; for a list, write !has [ITEM]' in out
