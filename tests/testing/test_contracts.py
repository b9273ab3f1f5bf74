"""`aifn snapshot` and `aifn diff`."""

import copy
import json
import random
import types

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aifn
from aifn.testing.contracts.changes import changes_between, server_changes, terms_of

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


UNIONS = ["anyOf", "oneOf", "allOf"]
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
        **dict.fromkeys(["propertyNames", "if", "then", "unevaluatedProperties"], child),
        **dict.fromkeys([*UNIONS, "prefixItems"], st.lists(child, min_size=1, max_size=3)),
    }
    names = st.sampled_from([*options, *["type", "properties", "items", *UNIONS] * 3])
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


def accepted(schema):
    is_valid = jsonschema_rs.Draft202012Validator(schema).is_valid
    return {index for index, value in enumerate(VALUES) if is_valid(value)}


def assert_no_value_is_lost_unseen(old, new):
    """Only a key that the old schema does not name may be lost without a breaking change."""
    before, now = accepted(old), accepted(new)
    for side, lost in (("parameters", before - now), ("returns", now - before)):
        changes = changes_of(old, new, side) if lost else []
        is_of_keys = all("{" in json.dumps(VALUES[index]) for index in lost)
        excuses = (
            "was added",
            "now allows other keys",
            "now refuses the keys",
            "no longer refuses the",
        )
        assert not lost or any(
            each.severity == "breaking" or (is_of_keys and each.message.startswith(excuses))
            for each in changes
        )


@settings(max_examples=300)
@given(versions())
def test_where_nothing_is_called_breaking_no_value_is_lost(pair):
    assert_no_value_is_lost_unseen(*pair)


TEXT, WHOLE, NULL, ANY_OBJECT = ({"type": each} for each in ("string", "integer", "null", "object"))
CLOSED, OPEN = ({"additionalProperties": each} for each in (False, True))


def record(required="", **properties):
    return ANY_OBJECT | {"properties": properties, "required": [*required]}


def random_union(rng, depth=2):
    """Make unions of objects with the same few keys, which overlap as hand-written ones do."""
    leaves = [TEXT, WHOLE, NULL, {}, {"const": 1}, {"const": "a"}, {"enum": [1, "a", None]}]
    leaves += [WHOLE | {"minimum": 0, "maximum": 2}, {"type": "number"}, ANY_OBJECT]
    if depth and rng.random() < 0.7:
        members = [random_union(rng, depth - 1) for _ in range(rng.randint(1, 3))]
        return {rng.choice(UNIONS): members}
    keys = {name: rng.choice(leaves) for name in rng.sample("ab", rng.randint(1, 2))}
    holder = record(rng.sample("ab", rng.randint(0, 2)), **keys) | rng.choice([{}, CLOSED, OPEN])
    return copy.deepcopy(rng.choice([holder, holder, rng.choice(leaves)]))


@pytest.mark.parametrize("seed", range(3))
def test_no_edit_of_a_union_loses_a_value_unseen(seed):
    rng = random.Random(seed)
    for _ in range(150):
        old = {"anyOf": [random_union(rng)]}
        new = copy.deepcopy(old)
        node = rng.choice([*nodes_in(new)][1:])
        replacement = random_union(rng, rng.randint(0, 1))
        if rng.random() < 0.5:
            node.clear()
        node.update(replacement)
        assert_no_value_is_lost_unseen(old, new)


@pytest.mark.parametrize("seed", range(3))
def test_another_spelling_of_a_schema_or_a_wider_union_is_never_breaking(seed):
    rng = random.Random(seed)
    for _ in range(60):
        node = random_union(rng)
        old, reference = record(v=node), {"$ref": "#/$defs/v"}
        for same in ({rng.choice(UNIONS): [reference]}, reference | {"x-note": 1}):
            new = record(v=same) | {"$defs": {"v": node}}
            assert changes_of(old, new) == changes_of(old, new, "returns") == []
        wider = record(v={"anyOf": rng.sample([node, random_union(rng)], 2)})
        assert "breaking" not in [each.severity for each in changes_of(old, wider)]


def tagged(tag, **properties):
    return record("k", k={"const": tag}, **properties)


SAFE = {"minimum": -(2**53 - 1), "maximum": 2**53 - 1}
BY_A, BY_B = record("a", a=TEXT), record("b", b=TEXT)
A_OR_B = {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
IF_A = {"if": {"required": ["a"]}, "then": {"required": ["b"]}}
ARGUMENTS = {
    "zod's bounds": (WHOLE, WHOLE | SAFE, []),
    "a bound beside zod's": (
        WHOLE,
        WHOLE | SAFE | {"minimum": 1},
        ["breaking v: had no minimum, and now has minimum 1"],
    ),
    "64 bits become 53": (
        WHOLE | {"maximum": 2**63},
        WHOLE | SAFE,
        [f"breaking v: had maximum {2**63}, and now has maximum {2**53 - 1}"],
    ),
    "zod's record": (ANY_OBJECT, ANY_OBJECT | {"propertyNames": TEXT}, []),
    "remarks": (TEXT, TEXT | {"$id": "urn:v", "example": "a", "x-order": 1}, []),
    "nullable is lost": (TEXT | {"nullable": True}, TEXT, ["breaking v: no longer allows null"]),
    "a range is listed": (WHOLE | {"minimum": 1, "maximum": 3}, {"enum": [1, 2.0, 3]}, []),
    "text is listed": (
        TEXT,
        {"enum": ["a", "b"]},
        ['breaking v: no longer allows a string other than "a" or "b"'],
    ),
    "an object is opened": (
        BY_A | CLOSED,
        ANY_OBJECT,
        [
            "compatible v.a: was described, and now passes as any other key",
            "compatible v: now allows other keys",
        ],
    ),
    "a key is now ignored": (
        record(a=TEXT, b=TEXT) | CLOSED,
        record(a=TEXT),
        ["breaking v.b: was removed", "compatible v: now allows other keys"],
    ),
    "any object gains a rule": (
        ANY_OBJECT,
        record(a=TEXT),
        ["breaking v.a: is new, and was not treated this way as one of the other keys"],
    ),
    "a union is wrapped and narrowed": (
        {"oneOf": [BY_A, record("k", k={})]},
        {"anyOf": [{"oneOf": [BY_A, tagged("x")]}, TEXT]},
        [
            'breaking v.k: allowed any value, and now only "x"',
            "compatible v: no longer refuses the keys of two members of a oneOf at once",
            "compatible v: now allows a string",
        ],
    ),
    "a member is lost": (
        {"anyOf": [BY_A, BY_B]},
        BY_A,
        ["breaking v: no longer allows an object with b"],
    ),
    "any object is gained": (
        BY_A,
        {"anyOf": [BY_A, ANY_OBJECT]},
        ["compatible v: now allows any object"],
    ),
    "one member is narrowed": (
        {"oneOf": [tagged(1, n={"type": "number"}), tagged(2, n={"type": "number"})]},
        {"oneOf": [tagged(1, n={"type": "number"}), tagged(2, n=WHOLE)]},
        ["breaking v.n: no longer allows a number other than an integer, in an object with k = 2"],
    ),
    "a tag becomes a union": (
        record("k", k={"enum": [1, 2]}),
        {"oneOf": [*map(tagged, (1, 2))]},
        [],
    ),
    "one of two keys is wanted": (
        record(a=TEXT, b=TEXT),
        record(a=TEXT, b=TEXT) | A_OR_B,
        ["breaking v: is now a union, and no one member allows all that it did"],
    ),
    "any object becomes one of two": (
        ANY_OBJECT,
        {"anyOf": [record("ac", a=TEXT, c={}), record("bc", b=TEXT, c={})]},
        [
            "breaking v.c: is new, and required",
            "breaking v: is now a union, and no one member allows all that it did",
        ],
    ),
    "a tag is lost": (
        record("k", k={"enum": [1, 2, 3]}),
        {"anyOf": [record("k", k={"enum": [1, 2]}), tagged(4)]},
        [
            "breaking v: no longer allows an object with k = 3",
            "compatible v: now allows an object with k = 4",
        ],
    ),
    "a key is added beside a condition": (
        record(a=TEXT, b=TEXT) | IF_A,
        record(a=TEXT, b=TEXT, c=TEXT) | IF_A,
        ["compatible v.c: was added"],
    ),
    "a default in a member": (
        {"anyOf": [WHOLE | {"default": 1}, NULL]},
        {"anyOf": [WHOLE | {"default": 2}, NULL]},
        ["breaking v: its default was 1, and is now 2"],
    ),
}


def lines_of(old, new, side="parameters"):
    changes = changes_of(record(v=old), record(v=new), side)
    return sorted(f"{c.severity} {c.path.partition('.')[2]}: {c.message}" for c in changes)


@pytest.mark.parametrize(("old", "new", "lines"), ARGUMENTS.values(), ids=ARGUMENTS)
def test_each_line_about_an_argument_is_true(old, new, lines):
    assert lines_of(old, new) == lines


def test_a_closed_result_may_gain_a_field_but_not_lose_one():
    one, two = record(a=TEXT) | CLOSED, record(a=TEXT, b=TEXT) | CLOSED
    assert lines_of(one, two, "returns") == ["compatible v.b: was added"]
    assert lines_of(two, one, "returns") == ["breaking v.b: was removed"]
    assert "breaking v.a: was removed" in lines_of(one, ANY_OBJECT, "returns")


def test_the_last_argument_of_an_open_tool_is_not_removed_unseen():
    assert [*map(str, changes_of(record(a=TEXT), ANY_OBJECT))] == [
        "breaking    t arguments.a: was removed"
    ]


def test_a_root_that_is_a_reference_is_compared_key_by_key():
    old, new = (
        {"$ref": "#/$defs/v", "$defs": {"v": each | IF_A}}
        for each in (record(a=TEXT), record(a=TEXT, b=TEXT))
    )
    assert [*map(str, changes_of(old, new))] == ["compatible  t arguments.b: was added"]


def test_a_definition_that_an_anchor_names_is_compared():
    old, new = (
        record(v={"$ref": "#v"}) | {"$defs": {"v": each | {"$anchor": "v"}}}
        for each in (TEXT, WHOLE)
    )
    assert changes_of(old, new)[0].severity == "breaking"


def test_recursive_types_that_extend_each_other_are_compared():
    def tree(kind):
        base, node = ({"$ref": f"#/$defs/{name}"} for name in ("base", "node"))
        definitions = {"base": record(up=base), "node": {"allOf": [base, record(up=node, n=kind)]}}
        return record(v=node) | {"$defs": definitions}

    changes = changes_of(tree(WHOLE), tree({"type": "number"}))
    assert {each.severity for each in changes} == {"compatible"}


@pytest.mark.parametrize(
    ("is_mcp", "read_only", "lines"),
    [
        (True, True, ["compatible  t: is now marked read-only"]),
        (True, False, ["compatible  t: is no longer marked destructive"]),
        (False, False, ["breaking    t: no longer requires approval"]),
    ],
)
def test_a_servers_milder_hints_break_nobody_but_a_lost_guard_does(is_mcp, read_only, lines):
    new = terms_of(aifn.create(lambda: None, name="t")) | {"mcp": is_mcp, "read_only": read_only}
    old = new | {"read_only": False, "requires_approval": True}
    assert [*map(str, changes_between({"t": old}, {"t": new}))] == lines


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


@pytest.mark.parametrize(
    ("old", "new", "severities"),
    [
        ("a://{id}/b", "a://{key}/b", ["compatible"]),
        ("a://{id}{?x}", "a://{id}{?y,x}", ["compatible"]),
        ("a://{id}", "a://{id}{?x}", ["compatible"]),
        ("a://{id}{?x}", "a://{id}{?y}", ["breaking", "compatible"]),
        ("a://{+path}", "a://{path}", ["breaking", "compatible"]),
        ("a://{id}/b", "a://{id}/c", ["breaking", "compatible"]),
        ("a://{id}", "a://{id}/{page}", ["breaking", "compatible"]),
    ],
)
def test_a_resource_template_is_judged_by_the_addresses_that_it_matches(old, new, severities):
    servers = ({"s": {"instructions": "", "prompts": {}, "templates": {t: {}}}} for t in (old, new))
    assert [change.severity for change in server_changes(*servers)] == severities


SERVER_OBJECT = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("s", instructions="Be brief.")
@server.tool()
def ping() -> str: ...
@server.prompt()
def greet(who: str, tone: str = "") -> str: ...
@server.resource("note://{id}", mime_type="text/plain")
def note(id: str) -> str: ...
"""


def test_a_server_objects_prompts_templates_and_instructions_are_held_too(project):
    pytest.importorskip("mcp.server.mcpserver")
    project.write("app.py", SERVER_OBJECT)
    project.run("snapshot", "app", "-o", "c.json")
    edited = SERVER_OBJECT.replace("tone", "mood").replace("plain", "html")
    project.write("app.py", edited.replace("brief", "kind"))
    assert project.run("diff", "c.json").out.splitlines()[:-1] == [
        "breaking    app prompt greet arguments.tone: was removed",
        "breaking    app template note://{id}: its media type was text/plain, and is now text/html",
        "compatible  app prompt greet arguments.mood: was added",
        "wording     app: its instructions changed",
    ]
