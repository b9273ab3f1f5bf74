"""The public transforms, one by one."""

import copy

import pytest

from aifn.dialects import transforms

TEXT = {"type": "string"}
CASES = [
    (
        transforms.close_objects,
        {"properties": {}},
        {"properties": {}, "additionalProperties": False},
    ),
    (transforms.close_objects, {"additionalProperties": TEXT}, {"additionalProperties": TEXT}),
    (
        transforms.require_all,
        {"properties": {"a": TEXT}},
        {"properties": {"a": TEXT}, "required": ["a"]},
    ),
    (transforms.nullable_as_keyword, {"type": ["string", "null"]}, TEXT | {"nullable": True}),
    (
        transforms.nullable_as_keyword,
        {"anyOf": [TEXT, {"type": "null"}]},
        TEXT | {"nullable": True},
    ),
    (transforms.move_defaults, {"default": [1, "é"]}, {"description": 'default: [1,"é"]'}),
    (
        transforms.move_defaults,
        {"description": "Size", "default": 1},
        {"description": "Size (default: 1)"},
    ),
    (
        transforms.move_defaults,
        {"properties": {"default": TEXT}},
        {"properties": {"default": TEXT}},
    ),
    (transforms.move_defaults, {"const": {"default": 1}}, {"const": {"default": 1}}),
    (
        transforms.booleans_as_objects,
        {"items": True, "anyOf": [False], "additionalProperties": False},
        {"items": {}, "anyOf": [{"not": {}}], "additionalProperties": False},
    ),
    (transforms.const_as_enum, {"const": 1}, {"enum": [1]}),
    (transforms.unwrap_all_of, {"allOf": [TEXT], "title": "T"}, TEXT | {"title": "T"}),
    (
        transforms.inclusive_bounds,
        {"type": "integer", "exclusiveMaximum": 2.5},
        {"type": "integer", "maximum": 2},
    ),
]


@pytest.mark.parametrize(("transform", "before", "after"), CASES)
def test_a_transform_reaches_definitions_and_tuples_and_changes_nothing_in_place(
    transform, before, after
):
    def holding(node):
        return {"prefixItems": [node], "$defs": {"title": {"not": node}}}

    schema = holding(copy.deepcopy(before))
    assert transform(schema) == holding(after)
    assert schema == holding(before)


def test_a_callback_sees_children_first_with_their_paths():
    paths = []
    transforms.each_node({"properties": {"a": {"items": {}}}}, lambda n, p: paths.append(p) or n)
    assert paths == [("properties", "a", "items"), ("properties", "a"), ()]
