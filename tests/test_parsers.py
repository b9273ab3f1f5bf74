"""Damaged input to each parser gives that parser's own error, and never another exception.

The inputs are sound samples with a few random edits. `FUZZ_ROUNDS=100` tries 100 times as many.
"""

import asyncio
import contextlib
import copy
import json
import os
import random
import re

import pytest

import aifn
from aifn.console.answering import ScriptedClient
from aifn.console.items import apply_items
from aifn.remote import BreachError, ProtocolError
from aifn.remote.functions import McpMethod, McpTool
from aifn.repl.parsing import entries, split_words
from aifn.testing.cases.model import Capture
from aifn.testing.cases.reader import CaseFile
from aifn.testing.yaml.edit import with_entry
from aifn.testing.yaml.parse import MistakeError
from aifn_mcp.addresses import read_address
from aifn_mcp.session import Session

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1))
PIECES = [
    *"[]{}.:=,\"'\\-*&!|>#?%@$ \t\n\r\0",
    *("", "[]", "{}", "\n  ", "\n- ", ": ", "null", "true", "0", "-1", "1e999", "9" * 5000, "²"),
    *("é", "\ufeff", "\u2028", "\x85", "\\ud800", "<<", "&a ", "*a", "---\n", "...\n", "!!int "),
    *("!var ", "!text ", "!has ", "!is ", "!regex ", "!schema ", "!not ", "!all ", "!fixture "),
    *("!json ", "{env: X}", "steps", "each", "tmp", "(", "[" * 200),
]
VALUES = [None, True, 0, -1, 1, 2.5, 10**400, "", "x", "\ud800", [], [[]], [None], {}, {"": {}}]


def damaged(samples, count):
    chance = random.Random(0)
    for _ in range(count * ROUNDS):
        words = re.findall(r"\w+|\W", chance.choice(samples))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(words) + 1)
            new = chance.choice(PIECES if chance.random() < 0.7 or not words else words)
            words[at : at + chance.choice([0, 1, 1, 3])] = [new]
        yield "".join(words)


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def with_wrong_values(samples, count):
    chance = random.Random(0)
    for _ in range(count * ROUNDS):
        sample = copy.deepcopy(chance.choice(samples))
        for holder, key in chance.sample([*places_in(sample)], chance.randint(1, 2)):
            holder[key] = copy.deepcopy(chance.choice(VALUES))
        yield sample


@contextlib.contextmanager
def failing_only_with(*errors, on):
    try:
        yield
    except errors:
        pass
    except Exception as error:
        pytest.fail(f"{error!r} for {on!r:.3000}")


def order(lines: list[dict[str, int]], note: str | None, scores: dict[int, float], data: bytes): ...


def test_items(inside, monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    shape = aifn.Shape.of(aifn.create(order).json_schema)
    samples = ['lines[0].n=1 lines[]:={"n":2} note:=null', 'scores[3]=1.5 scores["4"]=2 data=@no']
    for text in damaged([*samples, "lines.0.n=1 lines:=[] lines[0]=x"], 2000):
        with failing_only_with(aifn.ArgumentError, on=text):
            apply_items({}, text.split(" "), shape, aifn.Limits())


def test_paths():
    result = {"lines": [{"id": 1, "text": '{"a": [1]}'}], "a.b": {"x": None}}
    for text in damaged(["lines[].id", "$.lines[0].text.a[*]", '["a.b"].*', "result.lines"], 2000):
        with failing_only_with(ValueError, on=text):
            capture = Capture.read(text, is_regex=False)
            with failing_only_with(on=text):
                assert len(capture.find(result)) <= 1


def test_repl_entries():
    for text in damaged(['quote {"a":\n [1, "}"]}\n:again n:=[1, 2] s="a b" t=\'c\' @file'], 2000):
        for entry in entries(text.splitlines()):
            ends = [word.end for word in split_words(entry)]
            assert ends == sorted(set(ends))


CASES = [
    """version: 1
x-shared: &shared {tool: desk.open, timeout: 5}
cases:
  - <<: *shared
    each: [{subject: fire}, {subject: "007"}]
    env: {DESK: !text "{tmp}/desk.db"}
    bind: {user: 7}
    steps:
      - args: {subject: !var subject, tags: [a, !!int 2]}
        contains: {id: !is integer, note: !regex "^Op", tags: !has [a]}
        capture: {ticket: id}
      - args: {subject: !var ticket}
        refused: [subject]
    teardown:
      - args: {subject: bye}
""",
    """version: 1
cases:
- name: one  # a comment
  tool: desk.open
  context: {who: {env: HOME}}
  args:
    subject: |
      two
      lines
  ignore: [tags, "lines[].id"]
  tolerance: 0.5
  returns: !all [{id: !schema {minimum: 0}, note: !not [!json {a: 1}]}]
- {tool: desk.open, args: {subject: x}, raises: "ValueError: no", xfail: why, limit: {max_depth: 9}}
""",
]


def test_a_case_file_is_refused_or_keeps_its_cases_when_one_is_added(tmp_path):
    path = tmp_path / "my.aifn.yaml"
    for text in damaged(CASES, 1500):
        with failing_only_with(MistakeError, on=text):
            file = CaseFile(path, text.encode())
            longer = with_entry(file, {"name": "new", "tool": "desk.open"})
            with failing_only_with(on=text):
                names = [case.name for case in CaseFile(path, longer).cases]
                assert names == [*(case.name for case in file.cases), "new"]


@pytest.mark.parametrize("flags", [[], ["--update"]])
def test_running_damaged_case_files_meets_no_fault_of_aifn(project, flags):
    project.write(
        "desk.py",
        "def open(subject: str, tags: list[str | int] = [], user: int = 0) -> dict:\n"
        "    return {'id': 1, 'note': 'Opened', 'tags': tags}",
    )
    texts = [text for text in damaged(CASES, 600) if "!fixture" not in text]  # That needs pytest.
    for number, text in enumerate(texts):
        project.write(f"{number}.aifn.yaml", text.encode())
    run = project.run("test", "--json", *flags)
    assert "Traceback" not in run.err
    errors = [case["error"] for case in run.json["result"]["cases"] if case["error"]]
    assert [each for each in errors if each["kind"] in ("internal", "tool")] == []
    assert run.json["result"]["passed"]


REPLIES = [
    {"id": 1, "result": {"content": [{"type": "text", "text": "a"}], "isError": False}},
    {
        "id": 1,
        "result": {
            "content": [
                {"data": "aGk=", "mimeType": "image/png"},
                {"uri": "a:b", "mimeType": "a/b"},
            ],
            "structuredContent": {"result": 1},
        },
    },
    {"id": 1, "result": {"contents": [{"uri": "a:b", "blob": "aGk="}], "nextCursor": None}},
    {
        "id": 1,
        "result": {
            "resultType": "input_required",
            "inputRequests": {
                "q": {
                    "method": "elicitation/create",
                    "params": {
                        "message": "?",
                        "requestedSchema": {"properties": {"a": {"default": 1}}},
                    },
                }
            },
            "requestState": "s",
        },
    },
    {"id": 1, "error": {"code": -32602, "message": "no", "data": {"a": 1}}},
    {"method": "notifications/progress", "params": {"progressToken": 1, "progress": 1, "total": 2}},
    {"method": "notifications/message", "params": {"level": "info", "data": "hello"}},
    {"id": "q", "method": "elicitation/create", "params": {"message": "?", "requestedSchema": {}}},
]
MESSAGES = [{"jsonrpc": "2.0"} | each for each in REPLIES]
TOOL = {
    "name": "t",
    "annotations": {"readOnlyHint": True},
    "inputSchema": {"type": "object", "properties": {"uri": {"type": "string"}}, "required": []},
    "outputSchema": {"properties": {"result": {"type": "integer"}}, "required": ["result"]},
}


class OneLineServer:
    """Answers a request with one line, and hangs up."""

    is_remote = True

    def __init__(self, line, folder):
        self.line = line
        self.address = read_address("s", "server", here=folder, home=folder)

    async def send(self, message):
        self.session.receive(self.line)
        self.session.lose(ConnectionError("it hung up"))

    async def run(self, job, *, is_read_only):
        self.session = Session(self.address)
        self.session.transport = self
        try:
            return await job(self.session)
        finally:
            await self.session.stop_background()


def test_json_rpc_messages(tmp_path):
    texts = damaged([*map(json.dumps, MESSAGES)], 700)
    lines = [*texts, *map(json.dumps, with_wrong_values(MESSAGES, 700))]
    errors = BreachError, ProtocolError, ConnectionError, aifn.ToolError

    async def call_with_each():
        for line in lines:
            server = OneLineServer(line.encode(), tmp_path)
            for function in McpTool(TOOL, 1, server), McpMethod("resources/read", server):
                client = ScriptedClient([lambda shape: {"kinds": sorted(shape.kinds)}])
                with failing_only_with(*errors, on=line), aifn.called_by(client):
                    aifn.to_json_value(await function.invoke({"uri": "a:b"}))

    asyncio.run(call_with_each())


def test_listed_tools(tmp_path):
    for listed in with_wrong_values([TOOL], 300):
        tool = McpTool(listed, 1, OneLineServer(json.dumps(MESSAGES[1]), tmp_path))
        with failing_only_with(aifn.ArgumentError, on=listed):
            assert isinstance(tool.return_json_schema, dict | None)
            tool.invoke_sync({"uri": "a:b"})
