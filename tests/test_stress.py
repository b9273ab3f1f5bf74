"""The command under hostile conditions, with a cap on its memory and its time."""

import json
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import aifn
from aifn.remote import schema_problems
from support import AIFN, Run, needs_posix

TOOLS = """
import ctypes, itertools, multiprocessing, os, signal
import pydantic

def echo(x=None): return x
def endless(): yield from itertools.count()
def endless_within(): return {"a": itertools.repeat(itertools.count())}
def cycle():
    (items := []).extend([items, items])
    return items
def long(): return "x" * 100_000
def leave(): os._exit(0)
def crash(): ctypes.string_at(0)
def fork():
    (child := multiprocessing.get_context("fork").Process(target=int)).start()
    child.join()
    return child.exitcode
def doomed():
    "Let the size limit kill the process, in the middle of the write that reaches it."
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    return long()

Model = pydantic.create_model("M0", x=(int, 1))
for n in range(1, 40):
    Model = pydantic.create_model(f"M{n}", a=(Model | None, None), b=(Model | None, None))
def doubling(model: Model): ...
"""
DEEP = "[" * 100_000 + "]" * 100_000
CASES = "version: 1\ncases:\n  # Kept.\n  - {{name: a, tool: tools.{}, returns: 1}}\n"


@pytest.fixture
def shell(project):
    project.write("tools.py", TOOLS)
    project.write("deep.json", f'{{"x": {DEEP}}}')
    project.write("deep.aifn.yaml", CASES.format(f"echo, args: {{x: {DEEP}}}"))

    def run(line):
        script = f'ulimit -v 2000000 -c 0; aifn() {{ "{AIFN}" "$@"; }}; {line}'
        options = {"cwd": project.root, "env": project.environment(), "timeout": 60}
        done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr
        return Run(done.returncode, done.stdout, done.stderr)

    return run


@needs_posix("a shell, ulimit and devices")
@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("aifn invoke tools.echo --args /dev/zero", 3, "max_bytes"),
        ("aifn invoke tools.echo x=@/dev/zero", 3, "max_bytes"),
        ("aifn repl tools </dev/zero", 3, "max_bytes"),
        ("aifn diff /dev/zero", 2, "64 MiB"),
        ("ln -s /dev/zero a.aifn.yaml; aifn test a.aifn.yaml", 2, "a.aifn.yaml"),
        ("aifn invoke tools.echo --args deep.json", 3, "nested"),
        ("aifn invoke tools --call deep.json", 3, "nested"),
        ("aifn diff deep.json", 2, "nested"),
        ("aifn test deep.aifn.yaml", 2, "nest"),
        ("aifn invoke tools.endless", 1, "max_items"),
        ("aifn invoke tools.endless_within", 1, "max_items"),
        ("aifn invoke tools.cycle", 1, "contains itself"),
        ("aifn schema tools.doubling --dialect gemini-openapi", 2, "20,000 nodes"),
        ("aifn invoke tools.leave", 1, "os._exit(0) ended the process, at"),
        ("aifn invoke tools.crash", 139, "in crash"),
        ("aifn invoke tools.long >/dev/full", 1, "No space left"),
        ("aifn --version >/dev/full", 1, "No space left"),
    ],
)
def test_it_ends_with_the_cause(shell, line, code, words):
    run = shell(line)
    assert (run.code, words in run.err) == (code, True), run.err


@needs_posix("a shell, ulimit and devices")
@pytest.mark.parametrize(
    ("line", "out"),
    [
        ("aifn invoke tools.long | head -c 2", '"x'),
        ("yes long | aifn repl tools | head -c 2", '{"'),
        ("aifn invoke tools.echo x=a <&- 2>&-", '"a"\n'),
        ("aifn invoke tools.echo >&-", ""),
        ("aifn invoke tools.fork", "0\n"),
    ],
)
def test_it_takes_these_in_silence(shell, line, out):
    assert shell(line) == Run(0, out, "")


@needs_posix("a shell, ulimit and devices")
@pytest.mark.parametrize(
    ("command", "tool", "code"),
    [
        ("invoke tools.{} --save", "long", 1),
        ("invoke tools.{} --save", "doomed", 153),
        ("test --update", "long", 1),
    ],
)
def test_a_file_survives_a_write_that_fails_or_is_killed(shell, project, command, tool, code):
    file = project.write("a.aifn.yaml", CASES.format(tool))
    run = shell(f"ulimit -f 20; aifn {command.format(tool)} a.aifn.yaml")
    assert (run.code, file.read_text()) == (code, CASES.format(tool)), run.err
    assert shell(f"aifn {command.format(tool)} a.aifn.yaml").code == 0
    assert "x" * 100 in file.read_text()


def test_references_that_double_or_loop_are_followed_in_time():
    definitions = {"0": {"type": "integer"}, "loop": {"$ref": "#/$defs/loop"}}
    for level in range(1, 60):
        definitions[str(level)] = {"anyOf": [{"$ref": f"#/$defs/{level - 1}"}] * 2}
    properties = {"a": {"$ref": "#/$defs/59"}, "b": {"$ref": "#/$defs/loop"}}
    schema = {"properties": properties, "$defs": definitions}
    assert schema_problems({"a": 1, "b": 1}, schema) == []
    assert schema_problems({"a": "x"}, schema) == [("a", 'expected an integer, got "x"')]


PIECES = [*".:/\\@~ -\0é\n*", "..", "mine", "mine.py", "shop", "quote", "add", "Box", "x" * 300]


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
def test_any_target_gives_tools_or_a_clear_error(inside, target):
    inside.write("mine.py", "def add(a: int): ...\nclass Box:\n    def add(self): ...")
    try:
        outcome = [json.dumps(each.json_schema) for each in aifn.Host.load().functions(target)]
    except aifn.AifnError as error:
        outcome = str(error)
    assert outcome
