"""What a real suite needs: variables, matchers, set-up and teardown, under both runners."""

import itertools
import json
import subprocess
import sys
from xml.etree import ElementTree

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from aifn.testing.cases import keys
from aifn.testing.matching.comparison import misfits_in_order, pair_in_any_order
from support import REPOSITORY, WINDOWS

DESK = """
import datetime, decimal, json, os, pathlib, time, uuid

class Desk:
    def __init__(self):
        self.tickets = {}

    def open(self, subject: str) -> dict:
        key = str(uuid.uuid4())
        self.tickets[key] = subject
        return {
            "id": key,
            "note": f"Opened {key}",
            "at": datetime.datetime.now(datetime.UTC),
            "raw": json.dumps({"count": len(self.tickets)}),
            "price": decimal.Decimal("-5.00"),
        }

    def get(self, id: str) -> dict:
        return {"id": id, "subject": self.tickets[id]}

def echo(value=None):
    return value

def kind(value) -> str:
    return type(value).__name__

def log(line: str, seconds: float = 0):
    print("about to write", line)
    time.sleep(seconds)
    with open("log.txt", "a") as file:
        file.write(line + "\\n")

def touch(name: str) -> list[str]:
    folder = pathlib.Path(os.environ["DESK_HOME"])
    (folder / name).touch()
    return sorted(path.name for path in folder.iterdir())

def variable(name: str) -> str | None:
    return os.environ.get(name)
"""


@pytest.fixture
def desk(project):
    project.write("t.py", DESK)
    return project


def statuses(project, *flags):
    run = project.run("test", "--json", *flags)
    return {case["name"]: case["status"] for case in run.json["result"]["cases"]}


def test_variables_keep_their_types_under_both_runners(desk):
    desk.cases("""
        - name: ticket
          each: [{subject: fire}, {subject: 007}]
          steps:
            - tool: t:Desk.open
              args: {subject: !var subject}
              capture: {ticket: id, count: raw.count, all: ., note: note}
            - tool: t:Desk.get
              args: {id: !var ticket}
              returns: {id: !var ticket, subject: !text "{subject}"}
            - {tool: t.kind, args: {value: !var count}, returns: int}
            - {tool: t.kind, args: {value: !var all}, returns: dict}
            - {tool: t.echo, args: {value: !var note}, capture: {again: !regex "Opened (.+)"}}
            - {tool: t.echo, args: {value: !text "{{count}}={count} {again}"},
               returns: !has ["{count}=1", !var ticket]}
    """)
    assert statuses(desk) == {"ticket[fire]": "passed", "ticket[007]": "passed"}
    assert "2 passed" in desk.pytest().out


MATCHERS = [
    ("id", "!is uuid", "!is datetime"),
    ("at", "!is datetime", "!is date"),
    ("note", "!is text", "!is number"),
    ("note", '!regex "^Open"', '!regex "^Shut"'),
    ("note", "!has pened", "!has flood"),
    ("price", '!has "-5.00"', '!has "5"'),
    ("raw", "!json {count: !is integer}", "!json {count: 2}"),
    ("note", "!schema {maxLength: 50}", "!schema {maxItems: 50}"),
    ("price", "!schema {maximum: 0}", "!schema {minimum: 0}"),
    ("id", "!schema {format: uuid}", "!schema {format: email}"),
    ("note", "!all [!has Opened, !not [!has flood]]", "!all [!has Opened, !not [!has Open]]"),
]


def test_each_matcher_passes_and_fails(desk):
    call = 'tool: "t:Desk.open", args: {subject: a}'
    desk.cases(
        "\n".join(
            f"- {{name: {status} {number}, {call}, contains: {{{key}: {matcher}}}}}"
            for number, (key, *pair) in enumerate(MATCHERS)
            for status, matcher in zip(("passed", "failed"), pair, strict=True)
        )
    )
    found = statuses(desk)
    assert len(found) == 2 * len(MATCHERS)
    assert all(name.startswith(status) for name, status in found.items()), found
    assert "result.id: expected !is datetime, got" in desk.run("test").out


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("args: {value: !var tciket}", "there is no variable 'tciket'"),
        ("args: {value: !is text}", "!is can be used only in what a step expects"),
        ("each: [{v: !is text}], args: {value: !var v}", "!is can be used only"),
        ('returns: !regex "("', "is not a valid regular expression"),
        ('returns: !regex "x*"', "matches any text"),
        ("returns: !is uid", "!is takes"),
        ("returns: !schema {maxLenght: 1}", "did you mean"),
        ("returns: !not []", "takes a list with something"),
        ("args: {value: !fixture db}", "!fixture can be used only"),
        ("each: []", "would never run"),
        ("each: [{value: 1}]", "does not use 'value' of `each`"),
        ("each: [{v: 1}, {v: 2, twice: 4}], args: {value: !var v}", "does not use 'twice'"),
        (
            "each: [{v: 1}], steps: [{capture: {v: .}}, {returns: !var v}]",
            "before the `capture` that overwrites it",
        ),
        ("returns: !schema {items: {type: array, maxLength: 1}}", "maxLength cannot apply"),
        ("files: nowhere", "is not a folder"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(desk, keys, message):
    desk.cases(f"- {{tool: t.log, args: {{line: a}}, returns: null}}\n- {{tool: t.echo, {keys}}}")
    run = desk.run("test")
    assert (run.code, "my.aifn.yaml:4: " in run.err, message in run.err) == (2, True, True), run.err
    assert not (desk.root / "log.txt").exists()


def test_teardown_runs_after_a_failure_or_a_timeout_if_it_has_its_variables(desk):
    desk.cases("""
        - name: fails
          tool: t.log
          steps:
            - {tool: t.echo, args: {value: made}, returns: other, capture: {one: .}}
            - {tool: t.echo, capture: {two: .}}
          teardown: [{args: {line: !var two}}, {args: {line: !var one}}]
        - {name: hangs, tool: t.log, args: {line: a, seconds: 60}, returns: null, timeout: 0.3,
           teardown: [{args: {line: after}}]}
        - {name: untidy, tool: t.echo, returns: null, teardown: [{tool: t.log}]}
        - {name: finds nothing, tool: t.echo, returns: null, capture: {id: id}}
    """)
    assert set(statuses(desk).values()) == {"failed"}
    assert (desk.root / "log.txt").read_text() == "made\nafter\n"


def test_each_case_has_its_own_folder_and_environment(desk):
    desk.write("seed/old", "")
    desk.write("pyproject.toml", '[tool.aifn.env]\nLEVEL = "project"')
    desk.write("conftest.py", 'import os\nassert os.environ["LEVEL"] == "project"')
    desk.cases("""
        - {tool: t.touch, env: {DESK_HOME: !var tmp}, files: seed, args: {name: a},
           returns: [a, old]}
        - {tool: t.touch, env: {DESK_HOME: !var tmp}, args: {name: b}, returns: [b]}
        - {tool: t.variable, env: {LEVEL: 007}, args: {name: LEVEL}, returns: "007"}
        - {tool: t.variable, args: {name: LEVEL}, returns: project}
        - {tool: t.variable, args: {name: DESK_HOME}, returns: null}
    """)
    assert "5 passed" in desk.pytest().out
    (desk.root / "conftest.py").unlink()
    assert "5 passed" in desk.run("test").out
    assert desk.run("invoke", "t.variable", "name=LEVEL").result == "project"


@pytest.mark.parametrize("flags", [[], ["-v"]])
def test_skip_and_xfail(desk, flags):
    desk.cases("""
        - {name: skipped, skip: later, tool: t.gone, returns: 1}
        - {name: xfailed, xfail: a bug, tool: t.echo, returns: 1}
        - {name: failed by passing, xfail: a bug, tool: t.echo, returns: null}
        - {name: failed to load, xfail: a bug, tool: t.gone, returns: 1}
        - {name: failed by a slip, xfail: a bug, tool: t.echo, args: {valeu: 1}, returns: 1}
        - {name: failed to expect, xfail: a bug, tool: t.echo}
    """)
    assert [*statuses(desk, *flags).values()] == ["skipped", "xfailed", *["failed"] * 4]


def test_a_fixture_is_given_of_current_streams(desk):
    desk.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(params=["t:echo", len])
        def thing(request):
            return request.param

        @pytest.fixture
        def patched(monkeypatch):
            monkeypatch.setenv("LEVEL", "patched")
        """,
    )
    desk.cases("""
        - {tool: t.kind, provide: {value: !fixture thing}, returns: !regex "^(str|builtin)"}
        - {tool: t.variable, fixtures: patched, args: {name: LEVEL}, returns: patched}
    """)
    assert "3 passed" in desk.run("test").out


def test_selecting_cases(desk):
    desk.write("pytest.ini", "[pytest]\nmarkers = slow")
    desk.cases("""
        - {name: one, tool: t.echo, returns: 1}
        - {name: two, tool: t.echo, returns: null, marks: slow}
        - {name: three, tool: t.echo, returns: 3}
    """)
    assert [*statuses(desk, "-m", "slow")] == ["two"]
    assert [*statuses(desk, "-k", "one or two")] == ["one", "two"]
    assert [*statuses(desk, "my.aifn.yaml::three")] == ["three"]
    assert [*statuses(desk, "-x")] == ["one"]
    assert [*statuses(desk, "--lf")] == ["one", "three"]
    assert len(statuses(desk, "-n", "2")) == 3
    assert desk.run("test", "my.aifn.yaml::four").code == 2


def test_update_leaves_matchers_alone(desk):
    call = "tool: t.echo, args: {value: {a: x, b: 2}}"
    file = desk.cases(f"""
        - {{{call}, returns: {{a: !is text, b: 1}}}}
        - {{{call}, returns: {{a: !is integer, b: 1}}}}
        - {{{call}, returns: {{a: x, b: 2, c: !is text}}}}
    """)
    before = file.read_text()
    assert "2 failed" in desk.pytest("--aifn-update").out
    assert file.read_text() == before.replace("!is text, b: 1", "!is text, b: 2")


@pytest.mark.parametrize("governed", [False, True])
def test_a_failure_shows_its_arguments_variables_and_output_without_secrets(desk, governed):
    desk.write("conftest.py" if governed else "other.py", "")
    desk.cases("""
        - steps:
            - {tool: t.echo, args: {value: [s3cr3t-9911, 7]}, capture: {token: "[0]", n: "[1]"}}
            - {tool: t.log, args: {line: !text "{n} {token}"}, returns: 1}
    """)
    run = desk.run("test")
    assert 'arguments: {"line": "7 **********"}' in run.out
    assert 'variables: {"token": "**********", "n": 7}' in run.out
    assert "printed: about to write 7 **********" in run.out
    assert "s3cr3t" not in run.out + run.err


def test_a_secret_is_masked_in_every_spelling(desk):
    desk.write(
        "s.py",
        """
        import pydantic, urllib.parse
        def connect(code: pydantic.SecretStr, other: str):
            raise ValueError(urllib.parse.urlencode({"k": code.get_secret_value(), "o": other}))
        """,
    )
    desk.cases("""
        - {each: [{password: hunter2Xy9}], tool: s.connect, returns: 1,
           args: {code: plum/tree+77, other: !var password}}
    """)
    assert "ValueError: k=**********&o=**********" in desk.run("test").out


def test_under_contains_not_rules_out_a_part(desk):
    desk.cases("""
        - {name: failed, tool: t.echo, args: {value: "Error: x"}, contains: !not [Error]}
        - {name: passed, tool: t.echo, args: {value: [a]}, contains: !all [a, !not [b]]}
    """)
    assert statuses(desk) == {"failed": "failed", "passed": "passed"}


def test_update_fills_in_what_passes_again(desk):
    desk.cases("""
        - {tool: t.echo, args: {value: {id: 7}}}
        - {tool: t.echo, args: {value: !text "{tmp}/{{a}}"}}
    """)
    assert "2 updated" in desk.run("test", "--update").out
    assert "2 passed" in desk.run("test").out


def test_one_inserted_item_is_one_line(desk):
    numbers = [*range(30)]
    desk.cases(f"- {{tool: t.echo, args: {{value: {[0, 99, *numbers[1:]]}}}, returns: {numbers}}}")
    [case] = desk.run("test", "--json").json["result"]["cases"]
    assert case["error"]["problems"] == [
        {"path": "result[1]", "message": "not expected, but is 99"}
    ]


SMALL = st.lists(st.integers(0, 2), max_size=6)


@given(SMALL, SMALL)
def test_lists_have_misfits_unless_they_are_equal(wanted, got):
    misfits = [*misfits_in_order(len(wanted), len(got), lambda a, b: wanted[a] == got[b])]
    assert bool(misfits) == (wanted != got)


@given(st.lists(st.sets(st.integers(0, 3)), max_size=4))
def test_items_are_paired_whenever_some_order_pairs_them(allowed):
    orders = itertools.permutations(range(4), len(allowed))
    is_possible = any(all(map(set.__contains__, allowed, order)) for order in orders)
    unplaced, _ = pair_in_any_order([range(4)] * len(allowed), 4, lambda a, b: b in allowed[a])
    assert (not unplaced) == is_possible


def test_a_saved_session_passes_on_its_first_run(desk):
    script = "open subject=a\nopen subject=b\nget id=_1.id\n:again\n:save my.aifn.yaml 4\n"
    run = desk.run("repl", "t:Desk", stdin=script.encode())
    assert "result.id as !is uuid" in run.err
    text = (desk.root / "my.aifn.yaml").read_text()
    assert "capture: {id: id}" in text
    assert (
        text.count("args: {id: !var id}") == text.count("returns: {id: !var id, subject: a}") == 2
    )
    assert "1 passed" in desk.run("test").out


def test_the_repl_says_what_a_saved_call_depends_on(desk):
    run = desk.run("repl", "t:Desk", stdin=b"open subject=a\nget id=_.id\n:save my.aifn.yaml\n")
    assert "leaves out earlier calls of open; :save my.aifn.yaml 2" in run.err


def test_the_published_schema_is_current_and_takes_the_shops_cases():
    schema = json.loads((REPOSITORY / "docs/cases.schema.json").read_text())
    assert schema == keys.json_schema()
    [file, *_] = (REPOSITORY / "plugins/aifn-shop").rglob("*.aifn.yaml")
    jsonschema.validate(yaml.safe_load(file.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"version": 1, "cases": [{"retruns": 1}]}, schema)


def test_watch_runs_again_after_a_change(desk):
    file = desk.cases("- {tool: t.echo, returns: 1}")
    command = [sys.executable, "-m", "aifn", "test", "--watch"]
    options = {"cwd": desk.root, "env": desk.environment(), "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            assert "1 failed\n" in process.stdout
            file.write_text(file.read_text().replace("returns: 1", "returns: null"))
            assert "1 passed\n" in process.stdout
        finally:
            process.terminate()


def test_a_package_includes_its_submodules_marked_tools(desk):
    desk.write("pkg/__init__.py", "")
    desk.write("pkg/deep/tools.py", "import aifn\n@aifn.tool\ndef a(): ...\ndef helper(): ...")
    desk.write("pkg/script.py", "raise SystemExit(1)")
    assert [row["target"] for row in desk.run("list", "pkg", "--json").json["result"]] == [
        "pkg.deep.tools.a"
    ]
    assert "targets too: t.Desk" in desk.run("list", "t").err


def test_a_failed_import_points_to_the_projects_own_environment(desk):
    desk.write("needy.py", "import not_installed_here")
    desk.write(".venv/pyvenv.cfg", "")
    python = ".venv/Scripts/python" if WINDOWS else ".venv/bin/python"
    assert f"uv pip install --python {python} 'aifn-kit @ file://" in desk.run("list", "needy").err


def test_a_run_that_skips_every_case_is_not_green(project):
    project.cases("- {name: c, skip: later, tool: shop.view_cart, returns: 1}")
    run = project.run("test")
    assert (run.code, "every case was skipped" in run.err) == (1, True)
    assert project.run("test", "-k", "c").code == 0


def test_cases_share_built_functions_but_never_a_fixtures_value_or_patch(project):
    project.write(
        "tools.py",
        """
        def fake(): return "first"
        def show(db: str, word: str = "own"): return f"{db} {word}"
        """,
    )
    project.write(
        "conftest.py",
        """
        import itertools, pytest
        numbers = itertools.count(1)

        @pytest.fixture
        def number(): return next(numbers)
        @pytest.fixture
        def other_tool(monkeypatch): monkeypatch.setattr("tools.show", lambda db: "replaced")
        @pytest.fixture
        def other_fake(monkeypatch): monkeypatch.setattr("tools.fake", lambda: "second")
        @pytest.fixture
        def other_default(monkeypatch): monkeypatch.setattr("tools.show.__defaults__", ("new",))
        """,
    )
    faked = 'tool: tools.show, provide: {db: "tools:fake"}'
    project.cases(f"""
        - {{tool: tools.show, provide: {{db: !fixture number}}, returns: 1 own}}
        - {{tool: tools.show, provide: {{db: !fixture number}}, returns: 2 own}}
        - {{{faked}, returns: first own}}
        - {{{faked}, fixtures: [other_tool], returns: replaced}}
        - {{{faked}, fixtures: [other_fake], returns: second own}}
        - {{{faked}, fixtures: [other_default], returns: first new}}
        - {{{faked}, returns: first own}}
    """)
    assert "7 passed" in project.run("test").out


def test_a_misspelt_keyword_deep_in_a_schema_is_a_mistake_that_junit_reports(project):
    project.write("tools.py", "def one(): return {'n': 1}")
    project.cases("- {tool: tools.one, returns: !schema {properties: {n: {minimun: 5}}}}")
    assert project.run("test", "--junit", "report.xml").code == 2
    error = ElementTree.parse(project.root / "report.xml").find(".//error")
    assert 'did you mean "minimum"' in error.text


def test_what_building_a_tool_reads_is_read_anew_after_a_fixture_or_under_another_env(project):
    project.write(
        "tools.py",
        """
        from __future__ import annotations
        import os
        from typing import Annotated
        from fastapi import Depends
        from pydantic import BaseModel, Field

        class Config(BaseModel):
            region: str = Field(default_factory=lambda: os.environ["REGION"])
        class Shop:
            def __init__(self, db): self.db = db
            def who(self): return self.db

        def get_db(): return "real"
        def who(db: Annotated[str, Depends(get_db)]): return db
        def region(config: Config): return config.region
        """,
    )
    project.write(
        "conftest.py",
        "import pytest\n@pytest.fixture\n"
        "def fake(monkeypatch): monkeypatch.setattr('tools.get_db', lambda: 'fake')",
    )
    project.cases("""
        - {tool: tools.who, each: [{db: real}], returns: !var db}
        - {tool: tools.who, fixtures: [fake], returns: fake}
        - {tool: tools.who, returns: real}
        - {tool: "tools:Shop.who", provide: {db: "tools:get_db"}, fixtures: [fake], returns: fake}
        - {tool: "tools:Shop.who", provide: {db: "tools:get_db"}, returns: real}
        - tool: tools.region
          each: [{region: us}, {region: asia}]
          bind: {config: {}}
          env: {REGION: !var region}
          returns: !var region
    """)
    assert "7 passed" in project.run("test").out
