"""`--save`, `:save` and `--update`."""

import json
import os
import subprocess

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import aifn
from aifn.common.secrets import Secrets
from aifn.testing.cases.reader import CaseFile
from aifn.testing.cases.redact import Redactor
from aifn.testing.cases.updating import Patcher
from aifn.testing.matching.comparison import Comparison
from aifn.testing.matching.values import ANYTHING, Values
from aifn.testing.yaml import dump, edit
from support import AIFN, WINDOWS

FILE = "my.aifn.yaml"
TOOLS = """
import decimal, aifn
from pydantic import SecretStr

class Mailer:
    def send(self): return "real"
class Fake:
    def send(self): return "fake"

def send(mailer: Mailer, sender: str): return [mailer.send(), sender]
def other(unrelated: int): ...
def pay(amount: decimal.Decimal, note: str = ""): return amount
def login(user: str, pin: SecretStr, api_key: str, dsn: str):
    return {"user": user, "key": api_key, "header": f"Key {api_key}", "pin": len(pin)}
"""


@pytest.fixture
def tools(project):
    project.write("tools.py", TOOLS)
    return project


def saved(project):
    return yaml.safe_load((project.root / FILE).read_bytes().replace(b"!is ", b"is "))["cases"]


def test_each_kind_of_outcome_is_saved_and_replays(tools):
    calls = [
        ["tools.pay", "amount:=12345678901234567.89"],
        ["tools.pay", "amount=1", "note:=7"],
        ["tools.py:pay", "amount=1", "note=no", "--result-marshaller", "yaml"],
        ["shop.quote", "sku=Z"],
        ["shop.quote", "sku=Z"],
        ["shop.sales_chart"],
    ]
    assert [tools.run("invoke", *call, "--save", FILE).code for call in calls] == [0, 3, 0, 1, 1, 0]
    cases = saved(tools)
    assert cases[0]["returns"] == "12345678901234567.89"
    assert (cases[1]["refused"], cases[3]["raises"][:9]) == ("note", "ToolError")
    assert cases[4]["name"] == "quote sku=Z (2)"
    assert tools.run("test").out.endswith("\n6 passed\n")


def test_a_call_against_a_fake_never_replays_against_the_real_thing(tools):
    settings = 'tools = ["tools"]\nprovide = {Mailer = "tools.py:Fake"}\nbind = {unrelated = 1}'
    tools.write("pyproject.toml", f"[tool.aifn]\n{settings}")
    tools.write("sub/keep", "")
    call = ["../tools.py:send", "--bind", "sender=007", "--save", f"../{FILE}"]
    assert tools.run("invoke", *call, cwd="sub").result == ["fake", "007"]
    [case] = saved(tools)
    assert (case["tool"], case["provide"]) == ("tools.py:send", {"Mailer": "tools.py:Fake"})
    tools.write("pyproject.toml", "")
    assert tools.run("test").code == 0


def test_secrets_and_approval_are_never_written(tools):
    env = {"SERVICE_KEY": "sk-0123456789", "LOGIN_USER": "ann"}
    secrets = ["pin=9137", "dsn=db://a:s3cret@host", "--bind", "api_key=sk-0123456789"]
    run = tools.run("invoke", "tools.login", *secrets, "--bind=user=ann", "--save", FILE, env=env)
    assert "fails until you set PIN and DSN" in run.err
    text = (tools.root / FILE).read_text()
    assert not any(secret in text for secret in ("9137", "s3cret", "sk-0123456789"))
    assert saved(tools)[0]["bind"] == {
        "api_key": {"env": "SERVICE_KEY"},
        "user": {"env": "LOGIN_USER"},
    }
    assert "variable PIN is not set" in tools.run("test", env=env).out
    assert tools.run("test", env=env | {"PIN": "9137", "DSN": "x", "LOGIN_USER": "ann"}).code == 0

    refund = ["shop.refund", "order_id=1", "amount=1", "--context", "user_id=7", "--yes"]
    assert "approve: true" in tools.run("invoke", *refund, "--save", FILE).err
    assert "approve" not in saved(tools)[1]


@pytest.mark.parametrize(
    "before",
    [
        "# Only a comment",
        "version: 1\n",
        "version: 1\ncases:  # none yet\n",
        "version: 1\ncases: []\nx-last: 1\n",
        "cases:\n- tool: t  # why\n  returns: |\n    é😀\n\n# The end.\nversion: 1",
        "version: 1\ncases:\n- tool: t\n  returns: |\n    no line break",
        "---\nversion: 1\ncases:\n    -   tool: t\n        returns: 1\n...\n",
        '{"version": 1, "cases": [{"tool": "t", "returns": 1}]}',
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_appending_leaves_the_rest_of_the_text_alone(before, encoding, newline, tmp_path):
    path, old = tmp_path / FILE, before.replace("\n", newline)
    path.write_bytes(old.encode(encoding))
    after = edit.with_entry(CaseFile.read(path), {"tool": "new", "returns": 2}).decode(encoding)
    earlier = (yaml.safe_load(old) or {}).get("cases") or []
    assert yaml.safe_load(after)["cases"] == [*earlier, {"tool": "new", "returns": 2}]
    rest = iter(after)
    assert all(character in rest for character in old.replace(" []", ""))


def test_a_file_with_a_mistake_stops_the_call_before_it_is_made(project):
    project.write("tools.py", "def mark(): open('called', 'w').close()")
    file = project.write(FILE, "version: 9\n")
    assert project.run("invoke", "tools.mark", "--save", FILE).code == 2
    assert (file.read_text(), (project.root / "called").exists()) == ("version: 9\n", False)


def test_saves_at_the_same_time_lose_nothing(tools):
    commands = ([AIFN, "invoke", "tools.pay", f"amount={n}", "--save", FILE] for n in range(8))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [subprocess.Popen(command, cwd=tools.root, **quiet) for command in commands]
    assert {process.wait() for process in processes} == {0}
    assert sorted(case["returns"] for case in saved(tools)) == list("01234567")
    assert [file.name for file in tools.root.glob("*aifn*")] == [FILE]


def test_the_repl_saves_calls_as_steps(project):
    script = f"add_to_cart sku=A1\n:again\n:save {FILE} 2 two pencils\n:save {FILE}"
    assert "keeps them as steps" in project.run("repl", "shop", stdin=script).err
    assert [case["name"] for case in saved(project)] == ["two pencils", "add_to_cart sku=A1"]
    assert project.run("test", "-k", "two").code == 0


BEFORE = """\
version: 1
cases:
  - name: changed  # stays
    tool: shop.quote
    args: {sku: A1}
    returns:
      # The list price.
      unit_price: 1.00
      total: 9.99  # with tax
      gone: 1
  - name: subset
    tool: shop.quote
    args: {sku: A2}
    contains: {total: 1}
  - name: blank
    tool: shop.view_cart
  - name: mended
    tool: shop.view_cart
    raises: KeyError  # once
  - name: another exception
    tool: shop.quote
    args: {sku: Z}
    raises: KeyError
  - name: reworded
    tool: shop.quote
    args: {sku: Z}
    raises: "ToolError: old wording"
  - name: renamed
    tool: shop.quote
    args: {code: A1, quantity: 1}
    refused: quantity
  - name: broken
    tool: shop.quote
    args: {sku: Z}
    returns: 1
"""
AFTER = (
    BEFORE.replace("9.99", '"1.00"')
    .replace("gone: 1", 'discount: "0.00"')
    .replace("{total: 1}", '{total: "4.50"}')
    .replace("cart\n  - name", 'cart\n    returns: {lines: [], total: "0.00"}\n  - name')
    .replace("old wording", "there is no product 'Z'; search_products finds the codes")
)


def test_update_changes_only_what_differs_and_never_the_kind_of_outcome(project):
    file = project.write(FILE, BEFORE)
    run = project.run("test", "--update")
    assert (run.code, run.out.splitlines()[-1]) == (1, "4 failed, 4 updated")
    assert file.read_text() == AFTER


@pytest.mark.parametrize(
    ("old", "new", "after"),
    [
        ("\n  a: 1\n  # On b.\n  b: '#'", {"b": "#"}, "\n  # On b.\n  b: '#'"),
        ("\n  a: 1\n  # On b.\n  b: 2  # Too.", {"a": 1}, "\n  a: 1\n  # On b.\n  # Too."),
        ("\n  - 1  # One.\n  - 2  # Two.", [2], "\n  # One.\n  - 2  # Two."),
        ("\n  {a: 1,  # On a.\n   b: 2}", {"a": 1}, "\n  # On a.\n  {a: 1}"),
        ("\n  a: |  # Why.\n    # x", {"a": 1}, "\n  # Why.\n  a: 1"),
    ],
)
def test_no_comment_is_lost_with_what_it_stood_by(old, new, after):
    def file(expectation):
        return (
            "version: 1\ncases:\n- tool: t\n  returns:" + expectation.replace("\n", "\n  ") + "\n"
        )

    assert patched(file(old), new) == file(after)


def patched(text, new):
    [step] = CaseFile(None, text.encode()).cases[0].steps
    secrets = Secrets()
    patcher = Patcher(text, Comparison([], None, False), Values(secrets), Redactor(secrets))
    return edit.edited(text, patcher.member(step.node, "returns", new, ANYTHING, ()))


def test_an_exception_is_saved_with_the_part_of_its_message_that_lasts(project):
    code = "def get(): raise LookupError(f'{{object()}} {} for password=hunter2')"
    project.write("tools.py", code.format("has no ticket of that number"))
    project.run("invoke", "tools.get", "--save", FILE)
    assert (
        saved(project)[0]["raises"] == "LookupError: > has no ticket of that number for password="
    )
    assert project.run("test").code == 0
    project.write("tools.py", code.format("is down"))
    assert project.run("test").code == 1


def test_a_misspelt_secret_is_not_written_with_its_refusal(tools):
    run = tools.run("invoke", "tools.login", "pinn=hunter2", "--save", FILE)
    assert "hunter2" not in run.err + (tools.root / FILE).read_text()


@pytest.mark.parametrize("name", [FILE, "link.json", "cases.txt"])
def test_no_output_is_written_over_a_case_file(tools, name):
    text = 'version: 1\ncases: []  # "targets" <testsuite'
    file = tools.write("cases.txt" if name == "cases.txt" else FILE, text)
    (tools.root / "link.json").symlink_to(file)
    commands = [["test", "--junit"], ["snapshot", "shop", "-o"], ["invoke", "shop.view_cart", "-o"]]
    assert [tools.run(*command, name).code for command in commands] == [2, 2, 2]
    assert file.read_text() == text


TEXTS = st.text() | st.sampled_from(["no", "007", "1.10", "null", "a: b", "a\nb\n", "a #b", "<<"])
KEYS = st.sampled_from(["a", "b", "c", "env", "1", "x y"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | TEXTS


def trees(leaves, keys):
    return st.recursive(leaves, lambda v: st.lists(v, max_size=4) | st.dictionaries(keys, v))


def expected_in(text, shape=ANYTHING):
    [case] = CaseFile(None, text.encode()).cases
    return Values(Secrets()).of(case.steps[0].expected, shape)


@settings(max_examples=300)
@given(trees(SCALARS, KEYS | TEXTS), st.sampled_from([{}, {"type": "string"}, {"type": "boolean"}]))
def test_what_is_written_reads_back_the_same_under_any_schema(value, leaf):
    within = {"items": {"$ref": "#"}, "additionalProperties": {"$ref": "#"}}
    shape = aifn.Shape.of({"anyOf": [leaf, {"type": ["array", "object"], **within}]})
    case = {"tool": "t", "returns": dump.with_type_tags(value, shape), "timeout": 1}
    text = edit.with_entry(CaseFile(None, b""), case).decode()
    assert json.dumps(expected_in(text, shape)) == json.dumps(value)


SIMPLE = trees(st.none() | st.integers(0, 3) | st.sampled_from(["a", "b c", "l1\nl2\n"]), KEYS)


@settings(max_examples=400)
@given(SIMPLE, SIMPLE, st.sampled_from([True, False, None]), st.sampled_from(["ours", "theirs"]))
def test_any_expectation_can_be_patched_into_any_other(old, new, is_flow, writer):
    case = {"tool": "t", "returns": old, "timeout": 1}
    if writer == "ours":
        text = edit.with_entry(CaseFile(None, b""), case).decode()
    else:
        text = yaml.safe_dump({"version": 1, "cases": [case]}, default_flow_style=is_flow)
    assert yaml.safe_load(patched(text, new))["cases"] == [case | {"returns": new}]


def test_the_draft_of_a_killed_save_is_removed_by_the_next(project):
    project.write("tools.py", "def one(): return 1")
    project.write("dies.py", "import os\nos.fsync = lambda _: os.kill(os.getpid(), 9)")
    save = "invoke", "tools.one", "--save", "my.aifn.yaml"
    assert project.run(*save, "--plugin", "dies.py").code == (9 if WINDOWS else -9)
    assert len([*project.root.glob(".my.aifn.yaml.*")]) == 1
    of_a_living_process = project.write(f".my.aifn.yaml.{os.getpid()}.tmp", "")
    assert project.run(*save).result == 1
    assert [*project.root.glob(".my.aifn.yaml.*")] == [of_a_living_process]
