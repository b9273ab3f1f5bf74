"""`aifn test` and the pytest plugin, which must agree."""

import json
import re
import textwrap

import pytest

from support import junit_failures

TOOLS = """
import datetime, decimal, math, os, sqlite3, time
from typing import Annotated, Any, Literal
from pydantic import BaseModel, Field
import aifn

db = sqlite3.connect(":memory:")

def typed(country: str, code: str, version: str, price: decimal.Decimal, day: datetime.date,
          flag: bool, note: str | None, extra: Any) -> list[str]:
    return [repr(v) for v in (country, code, version, price, day, flag, note, extra)]

class Row(BaseModel):
    code: str
    price: decimal.Decimal
    day: datetime.date | None

def row() -> Row: return Row(code="007", price="1.10", day=None)
def echo(x: Any = None): return x
def deploy(env: str): return env
def divide(a: float, b: Annotated[float, Field(ge=0)] = 1) -> float: return a / b
def total() -> decimal.Decimal: return decimal.Decimal("1900.00")
def today(): return datetime.date(2031, 3, 9)
def state() -> Literal["active", "inactive"]: return "inactive"
def zip_code() -> str: return "90210"
def rows(rows: list[Row]): ...
def broken(): raise KeyError("the fake is broken")
def nan() -> float: return math.nan
def liar() -> Annotated[int, Field(gt=0)]: return -1
def sleep(): time.sleep(600)
def ask_db(): return db.execute("select 1").fetchone()[0]
def whoami(user, token: str = aifn.FromContext("token")): return [user, len(token)]
def fail(): raise aifn.ToolError("no such order")
def wipe(n: int = 0): open("wiped", "w").close()
wipe.__aifn_options__ = aifn.AIFunctionFactoryOptions(requires_approval=True)

class Counter:
    def __init__(self, shared: list = aifn.FromServices()): self.count, self.shared = 0, shared
    def bump(self):
        self.count += 1
        self.shared.append(1)
        return [self.count, len(self.shared)]

def aifn_services(services): services.add_instance(list, [])
"""

PASSING = [
    """tool: tools.typed
args: {country: no, code: 007, version: 1.10, price: 1.10, day: 2031-03-09, flag: no, note: null,
       extra: {n: 1, t: "1"}}
returns: ["'no'", "'007'", "'1.10'", "Decimal('1.10')", "datetime.date(2031, 3, 9)", False, None,
          "{'n': 1, 't': '1'}"]""",
    "tool: tools.row\nreturns: {code: 007, price: 1.10, day: null}",
    "tool: tools.row\ncontains: {code: 007}",
    "tool: tools.row\nreturns: {code: x, day: null}\nignore: [code, result.price]",
    "tool: tools.row\ncontains: {price: 1.104}\ntolerance: 0.005",
    "tool: tools.echo\nargs: {x: [{a: 1, b: 1}, {a: 1}]}\ncontains: [{a: 1}, {b: 1}]",
    "tool: tools.echo\nargs: {x: [{id: 1, a: 2}]}\nreturns: [{a: 2}]\nignore: ['[].id']",
    "tool: tools.echo\nargs: {x: one two three}\ncontains: two",
    "tool: tools.deploy\nargs: {env: PROD}\nreturns: PROD",
    "tool: tools.divide\nargs: {a: 1, b: 3}\nreturns: 0.333\ntolerance: 1e-3",
    "tool: tools.divide\nargs: {a: 1, b: -1}\nrefused: b",
    "tool: tools.divide\nargs: {a: 1, b: 0}\nraises: ArithmeticError",
    "tool: tools.fail\nraises: 'ToolError: no such'",
    "tool: tools.zip_code\ncontains: 902",
    "tool: tools.total\ncontains: 1900.00",
    "tool: tools.divide\nargs: {a: 1, b: -1, c: 1}\nrefused: b",
    "tool: tools.divide\nargs: {a: 1, c: 1}\nrefused: c",
    "tool: tools.divide\nargs: {b: 1}\nrefused: a",
    "tool: tools.echo\nargs: {x: {token: abcd}}\nreturns: {token: '**********'}\nignore: token",
    "tool: tools.nan\nreturns: NaN",
    "tool: tools.ask_db\nreturns: 1\ntimeout: 30",
    "tool: tools.wipe\nargs: {n: x}\nrefused: n",
    "tool: tools.whoami\nbind: {user: 7}\ncontext: {token: {env: TOKEN}}\nreturns: [7, 9]",
    "tool: tools.whoami\nbind: {user: '7'}\ncontext: {token: a}\nreturns: ['7', 1]",
    "tool: tools:Counter.bump\nsteps: [{}, {returns: [2, 2]}]",
    "tool: tools:Counter.bump\nreturns: [1, 1]",
    "tool: shop.quote\nargs: {sku: A1}\nresult-marshaller: yaml\ncontains: \"total: '1.00'\"",
]
FAILING = {
    "tool: tools.row\ncontains: {price: 1.1}": 'result.price: expected "1.1", got "1.10"',
    "tool: tools.row\nreturns: {code: 007, day: null}": "result.price: not expected, but is",
    "tool: tools.echo\nargs: {x: 1}\nreturns: true": "result: expected true, got 1",
    "tool: tools.echo\nargs: {x: '5'}\nreturns: 5": 'result: expected 5, got "5"',
    "tool: tools.echo\nargs: {x: [1]}\ncontains: [1, 1]": "has no item like 1",
    "tool: tools.echo\nargs: {x: {a: 1}}\ncontains: {}": "expects nothing",
    "tool: tools.row\ncontains: {code: x}\nignore: code": "expects nothing",
    "tool: tools.divide\nargs: {old: -1}\nrefused: old": "a: missing",
    "tool: tools.total\ncontains: 90": "compared whole",
    "tool: tools.today\ncontains: 03": "compared whole",
    "tool: tools.state\ncontains: active": 'expected "active", got "inactive"',
    "tool: tools.echo\nargs: {x: {a: 1, b: {}}}\ncontains: {a: 1, b: {}}": "result.b is empty",
    "tool: tools.echo\nargs: {x: [{a: 1}]}\ncontains: [{}]": "result[0] is empty",
    "tool: tools.echo\nargs: {x: [{a: 1}]}\ncontains: {a: 2}\nignore: '[].a'": "expects nothing",
    "tool: tools.echo\nargs: {x: {a: {b: 1}}}\nreturns: {a: {b: 2}}\nignore: a.b": "nothing",
    "tool: tools.echo\nargs: {x: {a: 1}}\nreturns: {}\nignore: '*'": "expects nothing",
    "tool: tools.divide\nargs: {aa: 1}\nrefused: a": "the tool has no aa",
    "tool: tools.rows\nargs: {rows: [{code: a, price: 1, day: null, cod: 1}], x: 1}\n"
    "refused: rows": "the tool has no",
    "tool: tools.divide\nargs: {}\nrefused: []": "expects nothing",
    "tool: tools.divide\nargs: {a: 1, b: 0}\nraises: 'ZeroDivisionError: Error'": "but it raised",
    "tool: tools.echo\nprovide: {x: 'tools:broken'}\nraises: KeyError": "--provide x failed",
    "tool: tools.echo": "expects nothing",
    "tool: tools.divide\nargs: {a: 1, b: 0}\nreturns: 1": "ZeroDivisionError",
    "tool: tools.divide\nargs: {a: 1}\nraises: ValueError": "but it returned",
    "tool: tools.divide\nargs: {}\nrefused: b": "a: missing",
    "tool: tools.divide\nargs: {}\nraises: ArgumentError": "the arguments were refused",
    "tool: tools.liar\nreturns: -1": "breaks the tool's own return schema",
    "tool: tools.sleep\nreturns: null\ntimeout: 0.1": "timed out after 0.1 s, in sleep",
    "tool: tools.wipe\nreturns: null": "approve: true",
    "tool: tools.echo\nargs: {x: {env: UNSET}}\nreturns: 1": "variable UNSET is not set",
    "tool: tools.echo\nargs: {x: {env: TOKEN}}\nreturns: 1": 'got "**********"',
    "tool: tools.echo\nprovide: {user: 'os:getcwd'}\nreturns: null": "matches no parameter",
    "tool: tools.eco\nreturns: null": 'did you mean "echo"',
}


def cases_file(cases):
    bodies = (textwrap.indent(case, "    ") for case in cases)
    return "version: 1\ncases:\n" + "".join(f"  - name: c{i}\n{b}\n" for i, b in enumerate(bodies))


@pytest.fixture
def tools(project):
    project.write("tools.py", TOOLS)
    project.write("pyproject.toml", "")
    project.env["TOKEN"] = "hunter222"
    return project


@pytest.mark.parametrize("runner", ["aifn", "aifn through pytest", "pytest", "xdist"])
def test_verdicts(tools, runner):
    tools.write("tests/all.aifn.yaml", cases_file([*FAILING, *PASSING]).encode())
    if runner == "aifn through pytest":
        tools.write("conftest.py", "")
    if runner.startswith("aifn"):
        code = tools.run("test", "--junit", "out.xml", cwd="tests").code
    else:
        workers = ["-n", "2"] if runner == "xdist" else []
        code = tools.pytest("--junitxml", "out.xml", *workers, cwd="tests").code
    failures = junit_failures(tools.root / "tests/out.xml")
    for index, message in enumerate(FAILING.values()):
        assert message in failures.pop(f"c{index}")
    assert (code, list(failures.values())) == (1, [""] * len(PASSING))
    assert not (tools.root / "wiped").exists()
    assert "hunter222" not in (tools.root / "tests/out.xml").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 2\ncases: []", "1: version 2 is unknown"),
        ("cases: []", "1: a case file begins with `version: 1`"),
        (cases_file(["tool: t\nretruns: 1"]), "5: 'retruns' is not a key of a case; did you mean"),
        (cases_file(["tool: t\nreturns: 1\nreturns: 2"]), "6: duplicate key"),
        (cases_file(["tool: t\nreturns: 1\nraises: E"]), "6: expect only one of"),
        (cases_file(["tool: t\nreturns: [1"]), "6: invalid YAML"),
        (cases_file(["tool: t\nreturns: !!python/name:os.system x"]), "5: the tag !!python/name"),
        (cases_file(["tool: t\ntimeout: soon"]), "5: timeout takes a number"),
        (cases_file(["tool: t\nreturns: " + "[" * 200 + "]" * 200]), "5: this is nested deeper"),
        (cases_file(["tool: t\nreturns: \x00"]), "5: invalid YAML"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases expand to more",
        ),
    ],
    ids=range(11),
)
def test_a_mistake_is_reported_with_its_line(project, text, message):
    project.write("bad.aifn.yaml", text.encode())
    run = project.run("test")
    assert (run.code, "bad.aifn.yaml:" in run.err, message in run.err) == (2, True, True), run.err


def test_anchors_share_settings(tools):
    text = """
        version: 1
        x-ann: &ann {tool: tools.whoami, bind: {user: ann}, context: {token: a}}
        cases:
          - {<<: *ann, returns: [ann, 1]}
          - {<<: *ann, context: {token: abc}, returns: [ann, 3]}
    """
    tools.write("a.aifn.yaml", text)
    assert tools.run("test").out.endswith("\n2 passed\n")


def test_no_cases_is_a_failure_and_so_is_selecting_none(tools):
    assert tools.run("test").code == 1
    tools.write("a.aifn.yaml", cases_file(PASSING[1:2] + list(FAILING)[2:3]))
    assert [tools.run("test", "-k", word).code for word in ("ROW", "echo", "nil")] == [0, 1, 1]


def test_a_wrong_flag_is_the_commands_fault(tools):
    tools.write("a.aifn.yaml", "version: 1\ncases: [{name: a, tool: tools.echo, returns: null}]")
    run = tools.run("test", "a.aifn.yaml", "--bind", "zz=1", "--json")
    assert (run.code, run.json["error"]["kind"]) == (2, "configuration")


def test_json_says_what_no_case_covers(project):
    project.write("a.aifn.yaml", cases_file(["tool: shop.quote\nargs: {sku: A1}\nreturns: 1"]))
    answer = project.run("test", "--json").json
    assert (answer["ok"], answer["error"]["kind"], answer["result"]["failed"]) == (
        False,
        "check",
        1,
    )
    assert answer["result"]["uncovered"]["parameters"] == {"shop.quote": ["quantity"]}
    assert len(answer["result"]["uncovered"]["tools"]) == 10


def test_cases_go_on_after_one_had_to_be_abandoned(tools):
    endless = "with recursive n(i) as (select 1 union all select i from n) select max(i) from n"
    tools.write("tools.py", f"{TOOLS}\ndef query(): db.execute({endless!r})")
    cases = ["tool: tools.query\nreturns: 1\ntimeout: 0.1", "tool: tools.ask_db\nreturns: 1"]
    tools.write("a.aifn.yaml", cases_file(cases))
    assert tools.run("test").out.endswith("1 failed, 1 passed\n")


def test_a_configured_fake_must_match_some_tool_of_the_run(tools):
    tools.write("pyproject.toml", "[tool.aifn]\nbind = {user = 'ann'}")
    tools.write("a.aifn.yaml", cases_file(PASSING[1:2]))
    assert "matches no parameter" in tools.run("test").out
    who = "tool: tools.whoami\ncontext: {token: a}\nreturns: [ann, 1]"
    tools.write("b.aifn.yaml", cases_file([who]))
    assert tools.run("test").code == 0


def test_each_project_has_its_own_modules(project):
    for name in "ab":
        project.write(f"{name}/pyproject.toml", "")
        project.write(f"{name}/lib/rates.py", f"RATE = {name!r}")
        project.write(f"{name}/tools.py", "from lib import rates\ndef rate(): return rates.RATE")
        project.write(f"{name}/x.aifn.yaml", cases_file([f"tool: tools.rate\nreturns: {name}"]))
    project.write("a/y.aifn.yaml", (project.root / "a/x.aifn.yaml").read_text())
    run = project.run("test", "a/x.aifn.yaml", "b", "a/y.aifn.yaml")
    assert run.out.endswith("\n3 passed\n"), run.out


FIXTURE_TESTS = """
import asyncio, pytest, tools

@pytest.mark.aifn(context={"user_id": 7})
@pytest.mark.parametrize("round", [1, 2])
def test_each_test_has_new_state(aifn_host, round):
    add, order = aifn_host.functions("shop.add_to_cart", "shop.get_order")
    assert add.invoke_sync({"sku": "A1"})["total"] == "1.00"
    assert asyncio.run(order.invoke({"order_id": 1}))["total"] == "44.90"

def test_a_connection_that_pytest_imported(aifn_host):
    (ask,) = aifn_host.functions("tools.ask_db")
    assert ask.invoke_sync() == asyncio.run(ask.invoke()) == 1
"""


def test_the_fixture_gives_a_host(tools):
    tools.write("test_it.py", FIXTURE_TESTS)
    assert "3 passed" in tools.pytest().out


def test_a_project_that_does_not_use_the_plugin_imports_next_to_nothing(project):
    check = "assert not {'pydantic', 'yaml', 'typer', 'aifn.host'} & sys.modules.keys()"
    project.write("test_it.py", f"import sys\ndef test(aifn=sys.modules['aifn']): {check}")
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Others may import such things.
    assert "1 passed" in project.pytest("-p", "aifn").out


def test_long_texts_are_compared_line_by_line(project):
    lines = [f"line number {n}" for n in range(20)]
    project.write("long.py", f"def text() -> str: return '\\n'.join({lines})")
    lines[3], lines[15] = "third", "line number 15 "
    project.cases(f"- {{tool: long.text, returns: {json.dumps(chr(10).join(lines))}}}")
    changes = re.findall(r"(?m)^ +([-+]\".*)", project.run("test").out)
    assert changes == ['-"third"', '+"line number 3"', '-"line number 15 "', '+"line number 15"']
