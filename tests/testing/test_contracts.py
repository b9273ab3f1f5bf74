"""`aifn snapshot` and `aifn diff`."""

import copy
import json
import types

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aifn
from aifn.testing.contracts.changes import changes_between, terms_of

TOOLS = """
import enum
from typing import Annotated, Literal
from pydantic import BaseModel, Field

class Unit(enum.Enum):
    PIECE = "piece"
    BOX = "box"
class Line(BaseModel):
    unit: Unit
    count: Annotated[int, Field(le=10)] = 1
    parts: list["Line"] = []
class Card(BaseModel):
    kind: Literal["card"]
    number: str
class Cash(BaseModel):
    kind: Literal["cash"]
class Receipt(BaseModel):
    total: int
    note: str = ""

def order(
    lines: list[Line], pay: Annotated[Card | Cash, Field(discriminator="kind")], rush: bool = False
) -> Receipt:
    "Order things."
def ping(): ...
"""

EDITS = [
    ("def ping(): ...", "", "breaking", "", "was removed"),
    ("def ping(): ...", "def ping(): ...\ndef pong(): ...", "compatible", "", "was added"),
    ("Order things.", "Order stuff.", "wording", "", "its description changed"),
    ("le=10", "le=10, description='How many'", "wording", "arguments.lines[].count", "description"),
    (", rush: bool = False", "", "breaking", "arguments.rush", "was removed"),
    ("rush: bool = False", "rush: bool", "breaking", "arguments.rush", "is now required"),
    ("rush: bool", "to: str, rush: bool", "breaking", "arguments.to", "is new, and required"),
    ("rush: bool", "to: str = '', rush: bool", "compatible", "arguments.to", "was added"),
    ("bool = False", "bool = True", "breaking", "arguments.rush", "was false, and is now true"),
    ("bool = False", "bool | None = False", "compatible", "arguments.rush", "now allows null"),
    ('    BOX = "box"\n', "", "breaking", "arguments.lines[].unit", 'no longer allows "box"'),
    ('"box"\n', '"box"\n    BAG = "bag"\n', "compatible", "arguments.lines[].unit", '"bag"'),
    ("le=10", "lt=10", "breaking", "arguments.lines[].count", "now has exclusiveMaximum 10"),
    ("le=10", "le=11", "compatible", "arguments.lines[].count", "now has maximum 11"),
    ("number: str", "number: int", "breaking", "arguments.pay.number", "no longer allows a string"),
    ("total: int", "total: int | None", "breaking", "result.total", "now allows null"),
    ("total: int", "total: int = 0", "breaking", "result.total", "is no longer required"),
    ('    note: str = ""\n', "", "breaking", "result.note", "was removed"),
    ("total: int", "total: int\n    tax: int", "compatible", "result.tax", "was added"),
    ("total: int", "total: Literal[1]", "compatible", "result.total", "no longer allows"),
    (" -> Receipt", "", "breaking", "result", "no schema any more"),
]


def terms(source):
    module = types.ModuleType("versions")
    exec(source, vars(module))
    functions = [v for v in vars(module).values() if isinstance(v, types.FunctionType)]
    return {f.__name__: terms_of(aifn.create(f)) for f in functions if f.__module__ == "versions"}


@pytest.mark.parametrize(("old", "new", "severity", "path", "message"), EDITS)
def test_each_change_is_classed_and_placed(old, new, severity, path, message):
    changes = changes_between(terms(TOOLS), terms(TOOLS.replace(old, new)))
    assert changes[0].severity == severity
    assert any((c.severity, c.path) == (severity, path) and message in c.message for c in changes)
    assert {change.path for change in changes} == {path}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("dict[str, int]", "dict[int, int]"),
        ("Decimal", "Annotated[Decimal, Field(decimal_places=2)]"),
        ("datetime", "AwareDatetime"),
        ("date", "Annotated[date, Field(ge=date(2030, 1, 1))]"),
    ],
)
def test_a_constraint_that_json_schema_has_no_word_for_counts_too(old, new):
    names = "; ".join(f"from {m} import *" for m in ("datetime", "decimal", "pydantic", "typing"))
    before, after = (terms(f"{names}\ndef tool(x: {hint}): ...") for hint in (old, new))
    assert [change.severity for change in changes_between(before, after)] == ["breaking"]
    assert [change.severity for change in changes_between(after, before)] == ["compatible"]


def test_renaming_a_class_or_reordering_a_union_changes_nothing():
    edited = TOOLS.replace("Line", "Item").replace("Card | Cash", "Cash | Card")
    assert changes_between(terms(TOOLS), terms(edited)) == []


def test_a_contract_is_stable_holds_no_bound_value_and_catches_a_break(project):
    project.write("pyproject.toml", "")
    project.write("src/desk.py", TOOLS.replace("def ping()", "def ping(key: str)"))
    take = ["snapshot", "desk.py", "--bind", "key=hunter2", "--output", "../tests/contract.json"]
    assert project.run(*take, cwd="src").code == 0
    first = (project.root / "tests/contract.json").read_text()
    project.run(*take, cwd="src")
    assert (project.root / "tests/contract.json").read_text() == first
    assert "hunter2" not in first
    assert project.run("diff", "contract.json", cwd="tests").out == "no changes\n"

    project.write("src/desk.py", TOOLS.replace("things", "stuff"))
    assert project.run("diff", "tests/contract.json").code == 0
    project.write("src/desk.py", TOOLS.replace('    BOX = "box"\n', ""))
    run = project.run("diff", "tests/contract.json")
    line = 'breaking    src/desk.py:order arguments.lines[].unit: no longer allows "box"'
    assert (run.code, run.out) == (1, f"{line}\n1 breaking\n")
    (project.root / "src/desk.py").unlink()
    assert (
        project.run("diff", "tests/contract.json", "--json").json["error"]["message"]
        == "2 breaking"
    )


@pytest.mark.parametrize(
    ("text", "message"), [('{"version": 2}', "version 2 is unknown"), ("[]", "not a contract")]
)
def test_an_unknown_file_is_refused(project, text, message):
    project.write("contract.json", text)
    run = project.run("diff", "contract.json")
    assert (run.code, message in run.err) == (2, True)


def changes_of(old, new, side="parameters"):
    base = {"name": "t", "description": "", "read_only": False, "requires_approval": False}
    base |= {"parameters": {}, "returns": {}}
    return changes_between({"t": base | {side: old}}, {"t": base | {side: new}})


def test_shared_definitions_do_not_make_the_work_explode():
    def ladder(kind):
        refs = ({"$ref": f"#/$defs/{n + 1}"} for n in range(60))
        defs = {
            str(n): {"type": "object", "properties": {"a": r, "b": r}} for n, r in enumerate(refs)
        }
        return {"$ref": "#/$defs/0", "$defs": defs | {"60": {"type": kind}}}

    assert changes_of(ladder("number"), ladder("integer"))[0].severity == "breaking"


NAMES = st.sampled_from("ab")
SMALL = st.integers(0, 3)
LEAF_VALUES = [None, True, False, -1, 0, 1, 2, 3, 4, 0.5, 2.5, "", "a", "ab", "bbbb"]
VALUES = [
    *LEAF_VALUES,
    *([*[value] * count] for value in LEAF_VALUES for count in (1, 2, 4)),
    *({name: value} for name in "abc" for value in [*LEAF_VALUES, [], [1], {}, {"a": 1}]),
    *({"a": one, "b": other} for one in (1, "a", None) for other in (1, "a", {"a": "a"})),
    [], {}, [1, "a"], ["a", 1], [[1]], [{"a": 1}],
]  # fmt: skip


def keywords(child):
    kinds = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
    numbers = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]
    sizes = ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"]
    options = {
        "type": kinds | st.lists(kinds, min_size=1, max_size=3, unique=True),
        "enum": st.lists(st.sampled_from(LEAF_VALUES), min_size=1, max_size=3),
        "const": st.sampled_from(LEAF_VALUES),
        "multipleOf": st.sampled_from([0.5, 1, 2]),
        "pattern": st.sampled_from(["^a", "b"]),
        "uniqueItems": st.booleans(),
        "required": st.lists(NAMES, unique=True),
        "properties": st.dictionaries(NAMES, child),
        "patternProperties": st.dictionaries(st.just("^[bc]"), child),
        "$ref": st.just("#/$defs/shared"),
        **dict.fromkeys(numbers, SMALL | st.just(0.5)),
        **dict.fromkeys(sizes, SMALL),
        **dict.fromkeys(["items", "additionalProperties", "not", "contains"], child),
        **dict.fromkeys(["anyOf", "oneOf", "prefixItems"], st.lists(child, min_size=1, max_size=2)),
    }
    names = st.sampled_from([*options, *["type", "properties", "anyOf", "items"] * 3])
    return names.flatmap(lambda name: st.tuples(st.just(name), options[name]))


NODES = st.recursive(
    st.booleans(), lambda child: st.lists(keywords(child), max_size=3).map(dict), max_leaves=6
)


def nodes_in(node):
    if isinstance(node, dict):
        yield node
        for keyword, value in node.items():
            is_map = keyword in ("properties", "patternProperties", "$defs")
            parts = value.values() if is_map else value if isinstance(value, list) else [value]
            yield from (each for part in parts for each in nodes_in(part))


@st.composite
def versions(draw):
    """A schema with a recursive definition, and the same after one keyword has come or gone."""
    shared = {"properties": {"a": draw(NODES), "b": {"$ref": "#/$defs/shared"}}}
    old = json.loads(json.dumps({"anyOf": [draw(NODES)], "$defs": {"shared": shared}}))
    new = copy.deepcopy(old)
    node = draw(st.sampled_from([n for n in nodes_in(new) if n is not new]))
    if node and draw(st.booleans()):
        del node[draw(st.sampled_from(list(node)))]
    else:
        node.update([draw(keywords(NODES).filter(lambda pair: "$ref" not in json.dumps(pair)))])
    return draw(st.permutations([old, new]))


@settings(max_examples=400)
@given(versions())
def test_where_nothing_is_called_breaking_no_value_is_lost(pair):
    old, new = pair
    before, now = (
        {i for i, v in enumerate(VALUES) if jsonschema.Draft202012Validator(s).is_valid(v)}
        for s in pair
    )
    for side, is_safe in (("parameters", before <= now), ("returns", now <= before)):
        assert is_safe or changes_of(old, new, side)[0].severity == "breaking"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x: str", "x: bytes"),
        ("x: bytes", "x: str"),
        ("x: int", "x: int, user: str = aifn.FromContext()"),
    ],
)
def test_a_change_of_meaning_is_breaking(old, new):
    names = "import aifn"
    before, after = (terms(f"{names}\ndef tool({each}): ...") for each in (old, new))
    assert "breaking" in [change.severity for change in changes_between(before, after)]


def test_a_break_is_reported_in_markdown_and_accepted_by_update(project):
    project.write("desk.py", TOOLS)
    project.run("snapshot", "desk", "--output", "contract.json")
    project.write("desk.py", TOOLS.replace('    BOX = "box"\n', ""))
    run = project.run("diff", "contract.json", "--markdown")
    assert (run.code, "| " in run.out, "no longer allows" in run.out) == (1, True, True)
    assert project.run("diff", "contract.json", "--update").code == 0
    assert project.run("diff", "contract.json").out == "no changes\n"


ONE, TWO = (
    {"properties": {"k": {"const": n}}, "required": ["k"], "type": "object"} for n in (1, 2)
)


@pytest.mark.parametrize(
    ("old", "new", "severities"),
    [
        (
            {"type": "number", "multipleOf": 0.3},
            {"type": "number", "multipleOf": 0.1},
            {"compatible"},
        ),
        ({"type": "integer"}, {"type": "integer", "multipleOf": 2}, {"breaking"}),
        ({"oneOf": [ONE, TWO]}, {"anyOf": [TWO, ONE]}, set()),
        ({"oneOf": [{"const": 1}, {"const": 2}]}, {"enum": [2, 1]}, set()),
        # 1 is both, so `oneOf` refuses it.
        ({"type": "number"}, {"oneOf": [{"type": "number"}, {"type": "integer"}]}, {"breaking"}),
    ],
)
def test_steps_and_exclusive_unions_are_compared_by_their_values(old, new, severities):
    def contract(schema):
        parameters = {"type": "object", "properties": {"x": schema}}
        return {"t": terms_of(aifn.create(lambda: None, name="t")) | {"parameters": parameters}}

    gravest = changes_between(contract(old), contract(new))[:1]
    assert {each.severity for each in gravest} == severities


def test_a_saved_profile_does_not_win_over_another_that_is_configured(project):
    project.write("t.py", "def f(a: int): ...")
    profiles = "profiles = {one = {}, two = {bind = {a = 1}}}"
    project.write("pyproject.toml", f"[tool.aifn]\n{profiles}")
    project.run("snapshot", "t", "--profile", "one", "-o", "c.json")
    assert project.run("diff", "c.json").code == 0
    project.write("pyproject.toml", f"[tool.aifn]\nprofile = 'two'\n{profiles}")
    run = project.run("diff", "c.json")
    assert (run.code, "say with --profile" in run.err) == (2, True)
    assert project.run("diff", "c.json", "--profile", "one").code == 0
