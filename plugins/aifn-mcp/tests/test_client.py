"""aifn's commands against a FastMCP server, and against a hand-made one that misbehaves."""

import contextlib
import json
import signal
import subprocess
import sys
import time

import psutil
import pytest

from support import AIFN, needs_posix

FAST = """
import decimal, os
from typing import Literal
from fastmcp import FastMCP

server = FastMCP("notes", list_page_size=2)
notes = []
open("starts", "a").write("x")

@server.tool(annotations={"readOnlyHint": True})
def share(total: int, people: int, unit: Literal["eur", "usd"] = "eur") -> int:
    "Share."
    return total // people

@server.tool(annotations={"destructiveHint": False})
def note(text: str) -> int:
    notes.append(text)
    return len(notes)

@server.tool(annotations={"readOnlyHint": True})
def echo(amount: decimal.Decimal) -> list[str]: return [str(amount), os.environ["FROM_THE_USER"]]

@server.tool
def wipe() -> None: notes.clear()

server.run(show_banner=False)
"""

# It speaks the older revision by hand, so that it starts at once and can do what no SDK would.
ROUGH = """
import json, os, signal, subprocess, sys, time

signal.signal(signal.SIGTERM, signal.SIG_IGN)
def tool(name, **properties):
    schema = {"type": "object", "properties": properties}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": True}}
FAR = tool("far", x={"$ref": "https://schemas.invalid/x.json"}, n={"type": "integer"})
SLOPPY = tool(
    "far_off",
    a={"type": "str"},
    b={"type": "string", "required": True, "pattern": r"^\\p{L}+$"},
    n={"type": "number"},
)
PAGES = {
    None: {"tools": [tool("die"), tool("hang")], "nextCursor": ""},
    "": {"tools": [FAR, SLOPPY]},
}
for line in sys.stdin:
    request = json.loads(line)
    params, answer = request.get("params") or {}, {"error": {"code": -32601, "message": "no"}}
    if request["method"] == "initialize":
        info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "rough", "version": "1"}}
        answer = {"result": {"protocolVersion": "2025-11-25", **info}}
    elif request["method"] == "tools/list":
        answer = {"result": PAGES[params.get("cursor")]}
    elif params.get("name") == "die":
        sys.exit("last words")
    elif params.get("name") == "hang":
        helper = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
        open("pids", "w").write(f"{os.getpid()} {helper.pid}")
        time.sleep(600)
    elif params.get("name", "").startswith("far"):
        block = {"type": "text", "text": json.dumps(params["arguments"])}
        answer = {"result": {"content": [block]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
NOTES = ["--mcp", f"notes={sys.executable} fast.py"]


@pytest.fixture
def servers(project):
    project.write("fast.py", FAST)
    project.write("rough.py", ROUGH)
    table = f"command = {json.dumps(sys.executable)}\nargs = ['rough.py']"
    project.write("pyproject.toml", f"[tool.aifn.mcp.rough]\n{table}")
    project.env |= {"FROM_THE_USER": "yes", "FASTMCP_CHECK_FOR_UPDATES": "off"}
    project.env["XDG_CACHE_HOME"] = str(project.root.parent / "cache")
    return project


def test_a_session_has_one_connection_and_its_calls_replay_each_on_a_new_server(servers):
    lines = [
        "note text=a",
        ":save a.aifn.yaml",
        ":save a.aifn.yaml",
        ":use arg-marshaller lenient",
        ":again",
        "echo amount:=12345678901234567.89",
        "share total=1 people=0",
        "share totl=1 unit=euro people=1",
        "wipe",
        ":bind people=2",
        "share total=8",
        "share total=8 people=1",
    ]
    run = servers.run("repl", "notes", *NOTES, stdin="\n".join(lines))
    answers = [json.loads(line) for line in run.out.splitlines()]
    outcomes = [each["result"] if each["ok"] else each["error"]["kind"] for each in answers]
    exact = ["12345678901234567.89", "yes"]
    assert outcomes == [1, 2, exact, "tool", "arguments", "approval", 4, "arguments"]
    assert 'totl: unknown key; did you mean "total"?' in run.err
    assert 'unit: expected "eur" or "usd", got "euro"' in run.err
    assert (servers.root / "starts").read_text() == "x"
    assert servers.run("test").out.endswith("\n2 passed\n")


def test_contracts_checks_and_fuzzing(servers):
    assert servers.run("snapshot", "notes", *NOTES, "--output", "contract.json").code == 0
    servers.write("fast.py", FAST.replace('"eur", "usd"', '"eur", "gbp"'))
    assert (
        'notes.share arguments.unit: no longer allows "usd"'
        in servers.run("diff", "contract.json").out
    )
    assert "[reference]" in servers.run("check", "rough", "--dialect", "openai-strict").out
    run = servers.run("fuzz", "notes.share", *NOTES, "--examples", "40")
    assert (run.code, "by zero" in run.out, "people:=0" in run.out) == (1, True, True), run.out


def test_an_empty_cursor_goes_on_and_a_remote_reference_is_not_fetched(servers):
    assert servers.run("invoke", "rough.far", "x:=[1]").result == '{"x": [1]}'
    assert servers.run("invoke", "rough.far", "n=many").code == 3


def test_a_sloppy_schema_is_a_finding_and_the_rest_of_it_holds(servers):
    lines = ["far_off a=1 b=x", "far_off b=x n:=true", "far_off n:=0.1234567890123456789"]
    run = servers.run("repl", "rough", stdin="\n".join([*lines, "far n=9007199254740993.0"]))
    answers = [each.get("result") for each in map(json.loads, run.out.splitlines())]
    assert answers == [
        '{"a": "1", "b": "x"}',
        None,
        '{"n": 0.12345678901234568}',
        '{"n": 9007199254740993}',
    ]
    report = servers.run("check", "rough").out
    assert all(f"#/properties/{place} is not" in report for place in ("a/type", "b/required"))


def test_a_command_may_begin_with_variables_which_are_not_shown(servers):
    command = f"KEY=long-enough {sys.executable} -c 'import os; exit(os.environ[\"KEY\"])'"
    assert servers.run("list", "a", "--mcp", f"a={command}").err.endswith("\n**********\n")


def test_a_server_that_fails_shows_its_standard_error(servers):
    run = servers.run("repl", "rough", stdin="die\nfar n=1")
    died, after = map(json.loads, run.out.splitlines())
    assert ("last words" in died["error"]["message"], after["ok"]) == (True, True)
    for command, words in [(f"{sys.executable} -c 1/0", "ZeroDivisionError"), ("nil", "not found")]:
        run = servers.run("list", "bad", "--mcp", f"bad={command}")
        assert (run.code, run.err.count(words), run.err[7:20]) == (2, 1, "namespace bad")


def test_a_flag_may_give_a_servers_table_as_json(servers):
    table = json.dumps({"command": sys.executable, "args": ["fast.py"], "include": ["wipe"]})
    listed = servers.run("list", "notes", "--mcp", f"notes={table}").out
    assert ("wipe" in listed, "share" in listed) == (True, False)
    assert "is not valid JSON" in servers.run("list", "notes", "--mcp", f"notes={table[:-1]}").err


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("stop", [pytest.param("SIGINT", marks=needs_posix("signals")), "kill"])
def test_the_server_and_its_children_do_not_outlive_aifn(servers, stop):
    pids, deadline = servers.root / "pids", time.monotonic() + 60
    with subprocess.Popen([AIFN, "invoke", "rough.hang"], cwd=servers.root) as process:
        while not (pids.exists() and pids.read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        if stop == "kill":
            process.kill()
        else:
            process.send_signal(signal.SIGINT)
    while any(map(is_running, pids.read_text().split())):
        assert time.monotonic() < deadline
        time.sleep(0.05)
