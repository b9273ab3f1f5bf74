"""Files as people save them, and key=value items."""

import codecs
import contextlib
import datetime as dt
from decimal import Decimal
from typing import Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

import aifn
from aifn.console.items import apply_items, read_arguments
from support import needs_posix

LIMITS = aifn.Limits()
CLEAN = '{\n  "name": "Zoë 😀",\n  "n": [1, 2.5]\n}\n'
SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16 LE": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


def read(project, data):
    return read_arguments(str(project.write("args.json", data)), LIMITS)


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_file_reads_the_same_however_it_was_saved(inside, save):
    assert read(inside, save(CLEAN)) == {"name": "Zoë 😀", "n": [1, 2.5]}
    assert items("text=@args.json") == {"text": CLEAN}
    assert items("anything:=@args.json") == {"anything": {"name": "Zoë 😀", "n": [1, 2.5]}}
    assert read(inside, save("")) == read(inside, save(" \n")) == {}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{"a": {"k": "}"},\n "b": {"k": 1, "\\u006b": 2}}', "line 2, column 16: duplicate key"),
        ('{"a": 1,\r\n}', "line 1, column 8: invalid JSON: a trailing comma"),
        ('{"a": 1}\n{"a": 2}', "line 2, column 1: invalid JSON: extra data"),
        ("[]", "the arguments must be a JSON object"),
        (b'\xef\xbb\xbf{"a": "\xff"}', "line 1, column 8: cannot decode byte 0xff"),
    ],
)
def test_a_faulty_file_is_refused_with_its_name_and_place(project, data, message):
    with pytest.raises(aifn.ArgumentError, match=rf"args\.json: {message}"):
        read(project, data)


@needs_posix("/dev/zero")
def test_endless_input_is_refused_at_the_limit(project):
    project.write("tools.py", "def echo(x): return x")
    endless = project.run("invoke", "tools.echo", "--args", "/dev/zero")
    assert endless.code == 3
    assert "64 MiB (max_bytes); raise it with --limit max_bytes=N" in endless.err


def test_a_limit_can_be_moved(project):
    project.write("tools.py", "def echo(x): return x")
    deep = "x:=" + "[" * 200 + "]" * 200
    assert project.run("invoke", "tools.echo", deep).code == 3
    assert project.run("invoke", "tools.echo", deep, "--limit", "max_depth=201").code == 0


class Numbered(BaseModel):
    kind: Literal["number"]
    value: int


class Named(BaseModel):
    kind: Literal["name"]
    value: str


def tool(
    text: str,
    count: int | None,
    size: Literal["auto"] | int,
    amount: Decimal,
    day: dt.date,
    blob: bytes,
    rows: list[list[int]],
    scores: dict[int, float],
    part: Numbered | Named,
    anything: Any,
): ...


SHAPE = aifn.Shape.of(aifn.create(tool).json_schema)


def items(*words, base=None):
    return apply_items(base or {}, words, SHAPE, LIMITS)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["text=007"], {"text": "007"}),
        (["text=a:=b=c"], {"text": "a:=b=c"}),
        (["text="], {"text": ""}),
        (['text:="@me"'], {"text": "@me"}),
        (["count=7", "anything=7"], {"count": 7, "anything": "7"}),
        (["count=null"], {"count": None}),
        (["size=3"], {"size": 3}),
        (["size=auto"], {"size": "auto"}),
        (["amount=1.10", "day=2031-03-09"], {"amount": "1.10", "day": "2031-03-09"}),
        (["rows[0][0]=1", "rows[0][]=2", "rows.1=[3]"], {"rows": [[1, 2], [3]]}),
        (["rows:=[[1]]", "rows[0][1]=2"], {"rows": [[1, 2]]}),
        (["scores[3]=1.5"], {"scores": {"3": 1.5}}),
        (["part.value=1", "part.kind=number"], {"part": {"value": 1, "kind": "number"}}),
        (["part.value=1", "part.kind=name"], {"part": {"value": "1", "kind": "name"}}),
        (['anything["a.b"].c:d=1'], {"anything": {"a.b": {"c:d": "1"}}}),
    ],
)
def test_items_are_typed_by_the_schema(words, expected):
    assert items(*words) == expected


def test_an_item_overrides_only_its_own_place():
    assert items("rows[1][0]=9", base={"rows": [[1], [2, 3]]}) == {"rows": [[1], [9, 3]]}


def test_a_file_is_bytes_or_json_where_the_schema_wants_those(inside):
    inside.write("data", b"\xff\r\n")
    inside.write("rows.json", "[[1]]")
    assert items("blob=@data", "rows=@rows.json") == {"blob": "/w0K", "rows": [[1]]}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["text"], "is not key=value"),
        (["=1"], "is not key=value"),
        (["args.json"], "write --args args.json"),
        (['{"text": "a=b"}'], "JSON cannot be given here"),
        (["text=a", "text=b"], "text: is given twice"),
        (["part.kind=name", "part:={}"], "both as a whole and in parts"),
        (["rows[5]=1"], "give item 0 first"),
        (["text:=1", "text.a=1"], "is an integer, so it has no a"),
        (["text:=hello"], "for text, write ="),
        (['part:={"kind": 1, "kind": 2}'], "duplicate key"),
        (["text=@nobody"], "for text that starts with @"),
        ([".".join("a" * 200) + "=1"], "max_depth"),
    ],
)
def test_a_faulty_item_names_the_fix(words, message):
    with pytest.raises(aifn.ArgumentError, match=message):
        items(*words)


PIECES = [
    "rows",
    "part",
    "text",
    "a",
    ".",
    "[0]",
    "[]",
    '["',
    '"]',
    "=",
    ":=",
    "-1",
    "²",
    "{}",
    "null",
]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map("".join), max_size=4))
def test_any_items_give_an_object_or_an_argument_error(words):
    with contextlib.suppress(aifn.ArgumentError):
        assert all(isinstance(key, str) for key in items(*words))
