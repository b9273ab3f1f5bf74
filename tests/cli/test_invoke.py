"""`aifn invoke` and `aifn schema`, through the real command."""

import base64
import json
import subprocess

import pytest

from support import AIFN, needs_posix

TOOLS = '''
import asyncio, atexit, ctypes, sqlite3, subprocess, sys
from decimal import Decimal
from typing import Annotated, Literal
import aifn

print("printed at import")
db = sqlite3.connect(":memory:")

def add(a: int, b: int = 2) -> int:
    """Add two numbers."""
    return a + b

def refund(amount: Decimal) -> str:
    return f"refunded {amount}"

def noisy() -> str:
    print("from Python")
    print("from the old stream", file=sys.__stdout__)
    ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).puts(b"from C")
    subprocess.run("echo from a child", shell=True)
    atexit.register(print, "at exit")
    return "\\x1b[31m\\x9b[bold]é"

def helper(key):
    return {}[key]

def crash():
    try:
        helper("missing")
    except KeyError as error:
        raise ValueError("[red]\\x1b[2J") from error

def leave(code: int):
    sys.exit(code)

async def leave_later(code: int):
    sys.exit(code)

def exhausted():
    return next(iter([]))

def tell():
    raise aifn.ToolError("out of stock")

def nested():
    return aifn.create(add).invoke_sync({})

def query():
    return db.execute("select 1").fetchone()[0]

async def query_later():
    return query()

def own_loop():
    return asyncio.run(query_later())

def opaque():
    return {"db": db}

def liar() -> list[Literal["a"] | float]:
    return ["a", float("nan"), "b"]

def wipe():
    open("wiped", "w").close()
    return "wiped"

guarded = aifn.create(wipe, requires_approval=True)

def picture():
    return aifn.DataContent(b"\\x89PNG", "image/png")

def album():
    return [aifn.TextContent("two"), picture(), aifn.DataContent(b"2", "image/png")]

def raw() -> bytes:
    return b"\\xfb\\xff"

def long():
    return list(range(100_000))
'''


@pytest.fixture(autouse=True)
def tools(project):
    project.write("tools.py", TOOLS)


def test_schema_gives_one_declaration_or_a_list(project):
    assert project.run("schema", "tools.add").result == {
        "name": "add",
        "description": "Add two numbers.",
        "parameters": {
            "type": "object",
            "properties": {"a": {"type": "integer"}, "b": {"type": "integer", "default": 2}},
            "required": ["a"],
            "additionalProperties": False,
        },
        "returns": {"type": "integer"},
    }
    project.write("one.py", "def only(): ...")
    assert [each["name"] for each in project.run("schema", "one").result] == ["only"]


def test_arguments_come_from_a_file_or_standard_input_and_items_override_them(project):
    project.write("args.json", '{"a": 1, "b": 1}')
    assert project.run("invoke", "tools.add", "--args", "args.json").result == 2
    assert project.run("invoke", "tools.add", "b=5", "--args", "-", stdin='{"a": 1}').result == 6


@pytest.mark.parametrize("way", [["amount=%s"], ["amount:=%s"], ["--args", "-"]])
def test_no_digit_is_lost(project, way):
    digits = "12345678901234567.890"
    words = [word.replace("%s", digits) for word in way]
    run = project.run("invoke", "tools.refund", *words, stdin=f'{{"amount": {digits}}}')
    assert run.result == f"refunded {digits}"


def test_standard_output_holds_the_result_alone(project):
    run = project.run("invoke", "tools.noisy", env={"PYTHONIOENCODING": "ascii"})
    assert run.out == '"\\u001b[31m\\u009b[bold]é"\n'
    for noise in ("at import", "from Python", "old stream", "from C", "from a child", "at exit"):
        assert noise in run.err


def test_a_failing_tool_shows_its_own_frames_as_text(project):
    run = project.run("invoke", "tools.crash")
    assert (run.code, run.out) == (1, "")
    assert run.err.endswith("error: ValueError: [red]\\u001b[2J\n")
    assert "in helper" in run.err
    assert all("tools.py" in line for line in run.err.splitlines() if line.startswith("  File"))


@pytest.mark.parametrize(
    ("words", "code", "kind", "message"),
    [
        (["tools.crash"], 1, "tool", "ValueError"),
        (["tools.leave", "code=0"], 1, "tool", "sys.exit(0)"),
        (["tools.leave_later", "code=0"], 1, "tool", "sys.exit(0)"),
        (["tools.exhausted"], 1, "tool", "StopIteration"),
        (["tools.tell"], 1, "tool", "ToolError: out of stock"),
        (["tools.nested"], 1, "tool", "ArgumentError"),
        (["tools.opaque"], 1, "result", "result.db is of type sqlite3.Connection"),
        (["tools.ad"], 2, "target", 'did you mean "add"'),
        (["tools"], 2, "target", "is a group of tools"),
        (["tools.guarded"], 2, "approval", "--yes"),
        (["tools.add", "--bogus"], 2, "usage", "--bogus"),
        (["tools.add", "--timeout", "0"], 2, "usage", "above zero"),
        (["tools.add", "--profile", "none"], 2, "configuration", "no profile"),
        ([], 2, "usage", "Missing argument"),
        (["tools.add", "--args", "none.json"], 3, "arguments", "cannot read none.json"),
        (["tools.add", "--args", '{"a": 1}'], 3, "arguments", "takes a file"),
        (["tools.add", "a=true"], 3, "arguments", "refused"),
    ],
)
def test_every_failure_is_one_object_with_its_exit_code(project, words, code, kind, message):
    run = project.run("invoke", *words, "--json")
    assert (run.code, run.json["ok"], run.json["error"]["kind"]) == (code, False, kind)
    assert list(run.json["error"]) == ["kind", "message", "problems"]
    assert message in run.json["error"]["message"]


def test_json_gives_the_result_or_each_problem(project):
    assert project.run("invoke", "tools.add", "a=1", "--json").json == {"ok": True, "result": 3}
    assert project.run("invoke", "tools.add", "b=x", "--json").json["error"]["problems"] == [
        {"path": "a", "message": "missing; expected an integer"},
        {"path": "b", "message": 'expected an integer, got "x"'},
    ]


@pytest.mark.parametrize("tool", ["query", "query_later", "own_loop"])
def test_a_module_level_connection_works(project, tool):
    assert project.run("invoke", f"tools.{tool}").result == 1


def test_a_result_of_the_wrong_type_is_given_and_pointed_out(project):
    run = project.run("invoke", "tools.liar")
    assert run.result == ["a", "NaN", "b"]
    assert run.err.splitlines()[1:] == [
        'warning: result[2] is declared as "a" or a number, but is "b"'
    ]


def test_a_guarded_tool_runs_only_with_yes_and_never_in_a_dry_run(project):
    assert project.run("invoke", "tools.guarded", stdin="y\n").code == 2
    assert project.run("invoke", "tools.guarded", "--dry-run", "--yes").result["requires_approval"]
    assert not (project.root / "wiped").exists()
    assert project.run("invoke", "tools.guarded", "--yes").result == "wiped"


def test_a_dry_run_shows_converted_arguments_or_refuses_them(project):
    assert project.run("invoke", "tools.add", "a:=3.0", "--dry-run").result["arguments"] == {
        "a": 3,
        "b": 2,
    }
    assert project.run("invoke", "tools.add", "--dry-run").code == 3


def test_binary_content_is_tagged_in_a_pipe_and_raw_in_a_file(project):
    assert base64.b64decode(project.run("invoke", "tools.picture").result["data"]) == b"\x89PNG"
    for tool, expected in [("picture", b"\x89PNG"), ("raw", b"\xfb\xff"), ("query", b"1\n")]:
        assert project.run("invoke", f"tools.{tool}", "--output", "out").out == ""
        assert (project.root / "out").read_bytes() == expected


def test_no_part_of_a_result_is_lost_to_output(project):
    result = project.run("invoke", "tools.album", "--output", "p.png").result
    assert [part.get("text") or part["file"] for part in result] == ["two", "p.png", "p-2.png"]
    assert (project.root / "p-2.png").read_bytes() == b"2"


@needs_posix("/dev/full")
def test_a_result_that_cannot_be_written_is_printed(project):
    full = project.run("invoke", "tools.query", "--output", "/dev/full")
    assert (full.code, full.json) == (1, 1)
    full = project.run("invoke", "tools.query", "--output", "/dev/full", "--json")
    assert (full.code, full.json["ok"]) == (1, False)


def test_output_is_checked_before_the_call_and_untouched_by_a_failure(project):
    assert project.run("invoke", "tools.wipe", "--output", "no/folder").code == 2
    assert not (project.root / "wiped").exists()
    kept = project.write("kept", "old")
    project.run("invoke", "tools.crash", "--output", "kept")
    assert kept.read_text() == "old"


def test_a_closed_pipe_is_no_error(project):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([AIFN, "invoke", "tools.long"], cwd=project.root, **pipes) as process:
        process.stdout.read(1)
        process.stdout.close()
        assert process.stderr.read() == "printed at import\n"
    assert process.returncode == 0


@needs_posix("/dev/full")
def test_a_full_disk_is_an_error(project):
    run = project.run("-c", f"{AIFN} invoke tools.long >/dev/full", command="sh")
    assert run.code == 1
    assert run.err.startswith("printed at import\nerror: cannot write to standard output: No space")


@pytest.mark.parametrize("command", ["check", "repl"])
def test_the_null_device_is_not_taken_for_a_terminal(project, command):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    done = subprocess.run([AIFN, command, "tools.add"], cwd=project.root, timeout=60, **streams)
    assert done.returncode == 0, done.stderr


def test_what_a_tool_prints_to_a_pipe_is_utf_8_whatever_the_code_page(project):
    project.write("polish.py", "def city(): print('Łódź'); raise ValueError('Kraków')")
    run = project.run("invoke", "polish.city", env={"PYTHONIOENCODING": "cp1252"})
    assert run.err.startswith("Łódź\n")
    assert run.err.endswith("ValueError: Kraków\n")


def test_pdb_opens_where_the_tool_failed(project):
    run = project.run("invoke", "tools.leave", "code=41", "--pdb", stdin="p code + 1\nq\n")
    assert (run.code, run.out) == (1, "")
    assert "(Pdb) 42" in run.err


def test_version(project):
    assert project.run("--version").out.startswith("aifn 0.")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("aifn inv", "invoke"),
        ("aifn invoke sh", "shop"),
        ("aifn invoke shop.qu", "shop.quote"),
        ("aifn schema tools.py:ref", "tools.py:refund"),
        ("aifn invoke shop.quote q", "quantity="),
        ("aifn invoke shop.place_order shipping=e", "shipping=express"),
        ("aifn invoke nothing.at", ""),
    ],
)
def test_shell_completion(project, line, expected):
    env = {"_AIFN_COMPLETE": "complete_bash", "COMP_WORDS": line}
    run = project.run(env=env | {"COMP_CWORD": str(line.count(" "))})
    assert (run.out.strip(), run.err) == (expected, "")


def test_a_dry_run_shows_every_field_that_the_tool_will_get(project):
    project.write(
        "bank.py",
        """
        import dataclasses
        from typing import Annotated
        from pydantic import BaseModel, Field, PlainSerializer, RootModel

        class Fee(BaseModel, frozen=True, extra="allow"):
            cents: int = Field(exclude=True)

        @dataclasses.dataclass
        class Transfer:
            to: Annotated[str, Field(alias="payee"), PlainSerializer(lambda to: to[:1])]
            fees: frozenset[Fee]
            then: "Transfer | None" = None

        def send(transfer: Transfer, by_day: RootModel[dict[str, list[Fee]]]): ...
        """,
    )
    arguments = {
        "transfer": {"payee": "shop", "fees": [{"cents": 1}, {"cents": 2}], "then": None},
        "by_day": {"monday": [{"cents": 3, "note": "late"}]},
    }
    run = project.run(
        "invoke", "bank.send", "--args", "-", "--dry-run", stdin=json.dumps(arguments)
    )
    assert run.result["arguments"] == arguments


def test_a_plain_call_imports_nothing_for_makers_patches_or_dialects(project):
    project.write("plain.py", "import sys\ndef loaded() -> list[str]: return [*sys.modules]")
    loaded = {*project.run("invoke", "plain.loaded").result}
    assert "aifn.host.makers" in loaded
    assert not loaded & {"aifn.host.reading", "aifn.host.patches", "aifn.dialects", "aifn.chat"}
