"""Results become JSON by their declared type, and nothing leaks."""

import array
import asyncio
import collections
import contextlib
import dataclasses
import datetime as dt
import enum
import ipaddress
import itertools
import math
import pathlib
import re
import sqlite3
import types
import typing
import uuid
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple

import numpy
import pydantic
import pytest
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    computed_field,
    field_serializer,
    model_serializer,
)

import aifn
from support import result_of, returning, strict_json


class Public(BaseModel):
    name: str


class Private(Public, extra="allow"):
    password: str


@dataclasses.dataclass
class PublicData:
    name: str


class PublicDict(typing.TypedDict):
    name: str


class Team(BaseModel):
    lead: Public


def database_row():
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("select 'n' as name, 'p' as password").fetchone()


WITH_A_PASSWORD = [
    Private(name="n", password="p", other="p"),
    {"name": "n", "password": "p"},
    types.SimpleNamespace(name="n", password="p"),
    dataclasses.make_dataclass("Sub", ["password"], bases=(PublicData,))("n", "p"),
    collections.namedtuple("Row", "name password")("n", "p"),
    database_row(),
]


@pytest.mark.parametrize("declared", [Public, PublicData, PublicDict])
@pytest.mark.parametrize("value", WITH_A_PASSWORD, ids=lambda value: type(value).__name__)
def test_only_the_declared_fields_are_written(declared, value):
    clean = {"name": "n"}
    assert result_of(declared, value) == clean
    assert result_of(declared | None | str, value) == clean
    assert result_of(dict[str, Sequence[declared]], {"k": (value,)}) == {"k": [clean]}
    assert result_of(tuple[int, declared], [1, value]) == [1, clean]
    assert result_of(list[int] | list[declared], [value]) == [clean]
    assert result_of(Team, {"lead": value}) == {"lead": clean}
    assert result_of(Team, Team.model_construct(lead=value)) == {"lead": clean}


@pytest.mark.parametrize("value", [{"nmae": "n"}, object(), Public.model_construct()])
@pytest.mark.parametrize("declared", [Public, Public | None, PublicDict])
def test_a_missing_field_is_an_error_and_never_an_emptied_result(declared, value):
    function = returning(list[declared], [value])
    with pytest.raises(aifn.ResultError, match=r"result\[0\]\.name is missing"):
        asyncio.run(function.invoke_json(""))


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: int = 0


class Login(BaseModel):
    password: pydantic.SecretStr
    pin: int = Field(0, exclude=True)


class Loose(BaseModel):
    value: Any = None
    ratio: float = 0.0


class Pair(NamedTuple):
    who: Public
    count: int


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        (Cat | Dog, {"kind": "dog", "lives": 1}, {"kind": "dog", "tricks": 0}),
        (Public | Private, Private(name="n", password="p"), {"name": "n", "password": "p"}),
        (
            Private,
            {"name": "n", "password": "p", "more": 1},
            {"name": "n", "password": "p", "more": 1},
        ),
        (Public | dict[str, Any], {"name": "n", "more": 1}, {"name": "n", "more": 1}),
        (Any, Private(name="n", password="p"), {"name": "n", "password": "p"}),
        (Login, {"password": "p", "pin": 1}, {"password": "**********"}),
        (Pair, ({"name": "n", "password": "p"}, 1), [{"name": "n"}, 1]),
        (pydantic.RootModel[list[Public]], [{"name": "n", "password": "p"}], [{"name": "n"}]),
        (None, "ignored", None),
        (int, "7", "7"),
        (int, True, True),
        (Sequence[str], "text", "text"),
        (list[str], {"error": "none"}, {"error": "none"}),
        (tuple[int, int], range(1, 4), [1, 2, 3]),
        (pathlib.Path, None, None),
        (float, math.nan, "NaN"),
        (list[float | None], [math.inf, None], ["Infinity", None]),
        (Loose, Loose(value=[math.nan], ratio=-math.inf), {"value": ["NaN"], "ratio": "-Infinity"}),
        (Loose, Loose(value=numpy.int8(1)), {"value": 1, "ratio": 0.0}),
        (Any, {"a": numpy.array([[1.5, numpy.nan]])}, {"a": [[1.5, "NaN"]]}),
        (list[int], numpy.arange(2), [0, 1]),
        (numpy.ndarray, numpy.array([True]), [True]),
        (Any, [numpy.float32(0.5), numpy.float64("inf"), numpy.True_], [0.5, "Infinity", True]),
        (Any, numpy.datetime64("2031-03-09", "ns"), "2031-03-09T00:00:00.000000000"),
        (Any, array.array("i", [1]), [1]),
        (float, Decimal("1.5"), 1.5),
        (Decimal, Decimal("12345678901234567.890"), "12345678901234567.890"),
        (Any, Fraction(1, 3), "1/3"),
        (bytes, b"\xfb\xff", "+/8="),
        (Any, {"k": [b"\xfb\xff"]}, {"k": ["+/8="]}),
        (Loose, Loose(value=b"text"), {"value": "text", "ratio": 0.0}),
        (set[str], {"b", "a", "c"}, ["a", "b", "c"]),
        (Any, {1: None, dt.date(2031, 3, 9): range(1)}, {"1": None, "2031-03-09": [0]}),
        (Mapping[str, Iterable[int]], {"k": {1: 2}.values()}, {"k": [2]}),
        (int, 10**30, 10**30),
        (str, "half a pair: \ud800", "half a pair: \ud800"),
        (str, "\0", "\0"),
    ],
)
def test_a_result_is_written_by_its_type_or_else_of_current_streams(declared, value, expected):
    result = result_of(declared, value)
    assert repr(result) == repr(expected)


class Mood(enum.Enum):
    GOOD = (1, 2)


class Wrapped(BaseModel):
    n: int

    @model_serializer(mode="wrap")
    def tagged(self, handler, info):
        return {**handler(self), "mode": info.mode}


class Everything(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", ser_json_timedelta="float", extra="allow")
    card: str = Field("12345678", serialization_alias="cardNumber")
    blob: bytes = b"\xff"
    span: dt.timedelta = dt.timedelta(seconds=90)
    when: dt.datetime = dt.datetime(2031, 3, 9, tzinfo=dt.UTC)
    ident: uuid.UUID = uuid.UUID(int=1)
    path: pathlib.Path = pathlib.Path("a")
    url: pydantic.AnyUrl = pydantic.AnyUrl("https://example.com")
    address: ipaddress.IPv4Network = ipaddress.IPv4Network("127.0.0.0/8")
    pattern: re.Pattern = re.compile("a+")
    mood: Mood = Mood.GOOD
    queue: collections.deque[int] = collections.deque([1])
    ordered: collections.OrderedDict[str, Wrapped] = collections.OrderedDict(k=Wrapped(n=1))
    secret: pydantic.SecretBytes = pydantic.SecretBytes(b"k")
    encoded: pydantic.Base64Str = "text"
    any_kind: pydantic.SerializeAsAny[Public] = Private(name="n", password="p")
    unchecked: pydantic.SkipValidation[Public] = Public(name="n")
    doubled: Annotated[int, pydantic.PlainSerializer(lambda n: n * 2)] | None = 2
    zero: int = Field(0, exclude_if=lambda n: n == 0)

    @field_serializer("card", when_used="json")
    def mask(self, card, info):
        return f"{info.field_name} {self.doubled} {card[-4:]}"

    @computed_field(alias="twiceAsLong")
    def twice(self) -> dt.timedelta:
        return self.span * 2


def test_a_models_own_settings_and_serializers_stand_as_in_pydantic():
    value = Everything(more=Decimal("1.10"))
    expected = value.model_dump(mode="json", by_alias=True)
    assert result_of(Everything, value) == result_of(Any, value) == expected
    assert result_of(Everything, {"more": "1.10"}) == expected
    assert result_of(Wrapped, {"n": 1, "password": "p"}) == {"n": 1, "mode": "json"}


def cycle():
    value = {}
    value["a"] = value["b"] = value
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"rows": [1, object()]}, r"result\.rows\[1\] is of type object"),
        (print, "the result is of type builtin_function_or_method"),
        (Loose(value=types.SimpleNamespace()), r"result\.value is of type types\.SimpleNamespace"),
        (Loose(value=b"\xff"), "ser_json_bytes"),
        ({1: "a", "1": "b"}, "two different keys"),
        (cycle(), "contains itself"),
        ({"endless": itertools.count()}, r"result\.endless yields more than the limit of 5"),
    ],
)
def test_what_cannot_be_json_is_an_error_with_its_path(value, message):
    with pytest.raises(aifn.ResultError, match=message):
        returning(Any, value, limits=aifn.Limits(max_items=5)).invoke_sync()


def test_generators_are_drained_and_closed_at_the_limit():
    closed = []

    def count(to: int) -> Iterator[int]:
        try:
            yield from range(to)
        finally:
            closed.append(to)

    async def count_later(to: int) -> AsyncIterator[int]:
        try:
            for n in range(to):
                yield n
        finally:
            closed.append(to)

    for tool in (count, count_later):
        function = aifn.create(tool, limits=aifn.Limits(max_items=2))
        assert function.return_json_schema == {"type": "array", "items": {"type": "integer"}}
        assert asyncio.run(function.invoke_json('{"to": 2}')) == "[0,1]"
        with pytest.raises(aifn.ResultError, match="max_items"):
            function.invoke_sync({"to": 3})
    assert closed == [2, 3, 2, 3]


def test_an_async_iterable_that_is_no_iterator_is_drained():
    class Pages:
        async def __aiter__(self):
            yield 1

    assert returning(collections.abc.AsyncIterable[int], Pages()).invoke_sync() == [1]


def doubled(times):
    value = ["x"]
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "value", ["x" * 1001, doubled(50), itertools.repeat("x" * 100)], ids=["text", "doubled", "lazy"]
)
def test_a_result_has_a_size_limit(value):
    with pytest.raises(aifn.ResultError, match="max_bytes"):
        returning(Any, value, limits=aifn.Limits(max_bytes=1000)).invoke_sync()


def test_content_passes_through_and_is_tagged_in_text():
    image = aifn.DataContent(b"\xfb\xff", "image/png")
    both = [aifn.TextContent("look"), image]
    assert returning(aifn.DataContent, image).invoke_sync() is image
    assert returning(Any, both).invoke_sync() is both
    assert strict_json(asyncio.run(returning(list[aifn.AIContent], both).invoke_json(""))) == [
        {"type": "text", "text": "look"},
        {"type": "data", "data": "+/8=", "media_type": "image/png"},
    ]


def test_a_result_marshaller_gets_the_value_the_declared_type_and_the_token():
    seen, token, child = [], aifn.CancellationToken(), Private(name="n", password="p")

    async def marshal(*arguments):
        seen.append(arguments)
        return "marshalled"

    def stream() -> Iterator[int]:
        yield 1

    def broken() -> int:
        raise KeyError

    functions = [
        returning(t, v, marshal_result=marshal) for t, v in [(Public, child), (None, None)]
    ]
    functions += [aifn.create(f, name="f", marshal_result=marshal) for f in (stream, lambda: 1)]
    assert {function.invoke_sync(cancellation=token) for function in functions} == {"marshalled"}
    with pytest.raises(KeyError):
        aifn.create(broken, marshal_result=marshal).invoke_sync()
    expected = [(child, Public), (None, None), ([1], list[int]), (1, Any)]
    assert seen == [(*pair, token) for pair in expected]


def test_only_a_marshaller_that_keeps_the_shape_keeps_the_return_schema():
    def marshal(value, declared_type, cancellation):
        return aifn.to_json_value(value, declared_type)

    assert returning(int, 1, marshal_result=marshal).return_json_schema is None
    marshal.keeps_shape = True
    function = returning(Public, {"name": "n", "password": "p"}, marshal_result=marshal)
    assert function.return_json_schema["required"] == ["name"]
    assert function.invoke_sync() == {"name": "n"}


@pytest.mark.parametrize("declared", [None, sqlite3.Connection, "Nowhere"])
def test_there_is_no_return_schema_for_nothing_or_the_indescribable(declared):
    assert returning(declared, None).return_json_schema is None


def leak(*_):
    raise RuntimeError("hunter" + "2")


class BadComputedField(pydantic.BaseModel):
    @pydantic.computed_field
    def n(self) -> int:
        return leak()


class BadFieldSerializer(pydantic.BaseModel):
    n: int

    @pydantic.field_serializer("n")
    def write(self, n):
        return leak()


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (BadComputedField, BadComputedField()),
        (BadFieldSerializer, BadFieldSerializer(n=1)),
        (Annotated[int, pydantic.PlainSerializer(lambda n: leak())], 1),
        (
            pydantic.create_model(
                "Row", n=Annotated[int, pydantic.AfterValidator(lambda n: leak())]
            ),
            {"n": 1},
        ),
    ],
)
def test_an_exception_in_the_types_own_code_is_named_without_its_message(annotation, value):
    with pytest.raises(aifn.ResultError, match=r"RuntimeError at .*test_results\.py") as caught:
        aifn.to_json_value(value, annotation)
    assert "hunter2" not in str(caught.value)
