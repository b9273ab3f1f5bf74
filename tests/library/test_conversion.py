"""A value arrives as it was meant, or the call is refused."""

import asyncio
import collections
import copy
import dataclasses
import datetime as dt
import enum
import ipaddress
import math
import pathlib
import types
import typing
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

import numpy
import pydantic
import pytest
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

import aifn
from support import WINDOWS, arrives, arrives_from_python, problems, receiver


class Colour(enum.Enum):
    RED = "red"
    DARK_BLUE = "darkBlue"


class Gear(enum.IntEnum):
    LOW = 1
    HIGH = 4


class Item(BaseModel):
    count: int = 1
    weight: float = 0.0
    price: Decimal = Decimal(0)
    seen: dt.datetime | None = None
    blob: bytes = b""


@dataclasses.dataclass
class Point:
    x: Annotated[int, Field(ge=0)]
    y: float = 0.0


class Options(typing.TypedDict):
    size: int
    more: NotRequired[list["Options"]]


class Pair(NamedTuple):
    left: int
    right: str = "r"


class Cat(BaseModel):
    kind: Literal["cat"]
    age: int


class Dog(BaseModel):
    kind: Literal["dog"]
    age: str


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]

ACCEPTED = [
    (int, "3.0", 3),
    (int, "1e2", 100),
    (int, '"3"', 3),
    (int, "9007199254740993.0", 9007199254740993),
    (int, "123456789012345678901234567890", 123456789012345678901234567890),
    (pydantic.StrictInt, "3.0", 3),
    (float, "2", 2.0),
    (float, "1.10", 1.1),
    (bool, '"true"', True),
    (int | None, '"null"', None),
    (str | None, '"null"', "null"),
    (str, '"[1]"', "[1]"),
    (Any, '"3"', "3"),
    (Any, "[1.10]", [1.1]),
    (str | int, '"12"', "12"),
    (int | str, '"12"', "12"),
    (int | float, "3.0", 3.0),
    (float | int, "3", 3),
    (int | bool, "true", True),
    (bytes | str, '"abcd"', "abcd"),
    (Decimal, "12345678901234567.89", Decimal("12345678901234567.89")),
    (Decimal, "19.90", Decimal("19.90")),
    (Decimal, "0.1", Decimal("0.1")),
    (Decimal, '"1.10"', Decimal("1.10")),
    (Decimal, "1e999", Decimal("1e999")),
    (float | Decimal, "12345678901234567.89", Decimal("12345678901234567.89")),
    (list[Decimal], '"[1.10]"', [Decimal("1.10")]),
    (dt.datetime, '"2031-03-09"', dt.datetime(2031, 3, 9)),
    (dt.datetime | dt.date, '"2031-03-09"', dt.date(2031, 3, 9)),
    (dt.date | dt.datetime, '"2031-03-09T00:00:00"', dt.datetime(2031, 3, 9)),
    (dt.time, '"09:30"', dt.time(9, 30)),
    (dt.timedelta, '"PT1H30M"', dt.timedelta(minutes=90)),
    (bytes, '"+/8="', b"\xfb\xff"),
    (pydantic.Base64Bytes, '"aGk="', b"hi"),
    (pydantic.Json[list[Decimal]], '"[1.10]"', [Decimal("1.10")]),
    (pydantic.SecretStr, '"k"', pydantic.SecretStr("k")),
    (Colour, '"DARKBLUE"', Colour.DARK_BLUE),
    (list[Colour | None], '["Red", null]', [Colour.RED, None]),
    (Literal[Colour.RED], '"red"', Colour.RED),
    (Literal["ab", "AB"], '"AB"', "AB"),
    (Literal[1, 2], "2.0", 2),
    (Gear, '"4"', Gear.HIGH),
    (pathlib.Path, '"a/b"', pathlib.Path("a/b")),
    (uuid.UUID, '"00000000-0000-0000-0000-000000000001"', uuid.UUID(int=1)),
    (ipaddress.IPv4Address, '"127.0.0.1"', ipaddress.IPv4Address("127.0.0.1")),
    (Fraction, '"1/3"', Fraction(1, 3)),
    (tuple[int, str], '["1", "1"]', (1, "1")),
    (frozenset[int], "[2, 1]", frozenset({1, 2})),
    (Sequence[int], '["1"]', [1]),
    (Iterable[int], "[1, 2]", [1, 2]),
    (collections.deque[int], "[1]", collections.deque([1])),
    (Mapping[int, bool], '{"1": "true"}', {1: True}),
    (dict[Gear, int], '{"4": 1}', {Gear.HIGH: 1}),
    (dict[dt.date, int], '{"2031-03-09": 1}', {dt.date(2031, 3, 9): 1}),
    (dict[int | str, int], '{"1": 1}', {"1": 1}),
    (Pair, '["1"]', Pair(1)),
    (Point, '"{\\"x\\": \\"1\\"}"', Point(1)),
    (Options, '{"size": "1", "more": [{"size": 2.0}]}', {"size": 1, "more": [{"size": 2}]}),
    (Item, '{"price": 1.10, "blob": "aGk="}', Item(price=Decimal("1.10"), blob=b"hi")),
    (Pet, '{"kind": "CAT", "age": "3"}', Cat(kind="cat", age=3)),
    (Cat | Dog, '{"kind": "dog", "age": "3"}', Dog(kind="dog", age="3")),
]

REFUSED = [
    (int, "true", "x"),
    (int, "3.5", "x"),
    (int, "3.0000000000000000001", "x"),
    (int, "1e999", "x"),
    (int, "null", "x"),
    (int, '"007"', "x"),
    (int, '"1_000"', "x"),
    (int, '"\\"3\\""', "x"),
    (float, "false", "x"),
    (float, "NaN", "x"),
    (float, '"NaN"', "x"),
    (float, "-1e999", "x"),
    (float, "1" + "0" * 400, "x"),
    (Decimal, "true", "x"),
    (Decimal, "NaN", "x"),
    (Decimal, '"Infinity"', "x"),
    (Decimal, "1e99999999999999999999", "x"),
    (Any, '{"a": [NaN]}', "x"),
    (dict, '{"a": 1e999}', "x.a"),
    (list, "[Infinity]", "x[0]"),
    (pydantic.JsonValue, "[NaN]", "x"),
    (bool, "1", "x"),
    (bool, '"yes"', "x"),
    (bool, '"True"', "x"),
    (str, "42", "x"),
    (list[int], "1", "x"),
    (list[int], '"[1,]"', "x"),
    (Iterable[int], '[1, "b"]', "x[1]"),
    (Literal[1, 2], "true", "x"),
    (Literal[True], "1", "x"),
    (Literal["ab", "AB"], '"Ab"', "x"),
    (Gear, "true", "x"),
    (Gear, "99", "x"),
    (Colour, '"DARK_BLUE"', "x"),
    (dt.datetime, "20310309", "x"),
    (dt.datetime, '"2031"', "x"),
    (dt.datetime, '"-1.5"', "x"),
    (dt.date, '"0"', "x"),
    (dt.date, '"2031-03-09T00:00:00+09:00"', "x"),
    (dt.time, "930", "x"),
    (dt.timedelta, "90", "x"),
    (dt.timedelta, '"90"', "x"),
    (bytes, '"not base64!"', "x"),
    (bytes, '"-_8="', "x"),
    (ipaddress.IPv4Address, "1", "x"),
    (pydantic.Json[int], '"true"', "x"),
    (dict[int, int], '{"true": 1}', "x.true"),
    (dict[int, int], '{"1": 1, "1.0": 2}', "x"),
    (dict[dt.date, int], '{"0": 1}', "x.0"),
    (Annotated[int, "text", Field(lt=9)], "40", "x"),
    (Item, '{"count": true}', "x.count"),
    (Item, '{"weight": 1e999}', "x.weight"),
    (Item, '{"seen": 5}', "x.seen"),
    (list[Item], '[{}, {"cuont": 1}]', "x[1].cuont"),
    (Point, '{"x": 1, "z": 1}', "x.z"),
    (Point, '{"x": -1}', "x.x"),
    (Pair, "[true]", "x[0]"),
    (Options, '{"size": 1, "more": [{"size": 1, "z": 1}]}', "x.more[0].z"),
    (Pet, '{"kind": "cat", "age": true}', "x.age"),
    (Pet, '{"kind": "cow"}', "x.kind"),
    (Cat | Dog, '{"kind": "dog", "age": 3}', "x.age"),
    (int | list[int], "[true]", "x[0]"),
]


@pytest.mark.parametrize(("annotation", "text", "expected"), ACCEPTED)
def test_a_value_arrives_as_it_was_meant(annotation, text, expected):
    value = arrives(annotation, text)
    assert (value, type(value), repr(value)) == (expected, type(expected), repr(expected))


@pytest.mark.parametrize(("annotation", "text", "path"), REFUSED)
def test_a_value_that_would_be_altered_is_refused_by_its_path(annotation, text, path):
    assert list(problems(annotation, text)) == [path]


def test_an_iterator_parameter_gets_an_iterator():
    assert next(arrives(Iterator[int], "[7]")) == 7


def test_invoke_json_keeps_the_last_of_two_keys():
    assert arrives(int, '1, "x": 2') == 2
    assert arrives(Decimal, '1, "x": 2') == 2


class Stay(BaseModel):
    model_config = ConfigDict(strict=True)
    arrives: dt.date
    beds: tuple[int, int]
    tags: list[int] = []

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        data = {"beds": [1, 0], **data}
        if "from" in data:
            data["arrives"] = data.pop("from")
        return data

    @field_validator("tags", mode="before")
    @classmethod
    def split(cls, value):
        return value.split(",") if isinstance(value, str) else value


def test_a_models_own_validators_work_as_in_pydantic():
    stay = arrives(Stay, '{"from": "2031-03-09", "tags": "1,2"}')
    assert (stay.arrives.day, stay.beds, stay.tags) == (9, (1, 0), [1, 2])


def test_a_validator_opens_no_door_for_inexact_values():
    text = '{"arrives": 86400, "beds": [true, 0], "pets": 1}'
    assert list(problems(Stay, text)) == ["x.arrives", "x.beds[0]", "x.pets"]


def test_a_validator_may_take_what_the_bare_type_would_not():
    from_epoch = BeforeValidator(lambda seconds: dt.datetime.fromtimestamp(seconds, dt.UTC))
    assert arrives(Annotated[dt.datetime, from_epoch], "86400").day == 2


def test_validators_run_once_and_the_model_is_whole():
    calls = []

    class Counted(BaseModel):
        count: int
        other: int = 0
        _made: str = "no"

        @model_validator(mode="after")
        def note(self):
            calls.append(self.count)
            return self

        def model_post_init(self, context):
            self._made = "yes"

    made = arrives(Counted, '{"count": "3"}')
    assert (calls, made._made, made.model_fields_set) == ([3], "yes", {"count"})


def test_a_models_own_init_runs_and_its_fields_stay_exact():
    class Own(Item):
        def __init__(self, dozens=0, **data):
            super().__init__(**{"count": dozens * 12, **data})

    made = arrives(Own, '{"dozens": 2, "price": 1.10, "blob": "aGk="}')
    assert (made.count, str(made.price), made.blob) == (24, "1.10", b"hi")
    assert "__pydantic_validator__" not in vars(made)
    assert list(problems(Own, '{"count": true, "z": 1}')) == ["x.count", "x.z"]


def test_a_pydantic_dataclass_is_exact_too():
    @pydantic.dataclasses.dataclass(frozen=True, slots=True)
    class Box:
        depth: int

    assert arrives(Box, '{"depth": 2.0}') == Box(2)
    assert list(problems(Box, '{"depth": true, "z": 1}')) == ["x.depth", "x.z"]


def test_the_users_class_is_left_as_it_was():
    problems(Item, '{"count": true}')
    assert Item.model_validate({"count": True, "z": 1}).count == 1


def test_only_a_class_that_sets_extra_is_open():
    class Open(BaseModel, extra="allow"):
        point: Point | None = None

    class Deaf(BaseModel, extra="ignore"):
        pass

    assert arrives(Open, '{"z": 1.10}').model_extra == {"z": 1.1}
    assert arrives(Deaf, '{"z": 1}') == Deaf()
    assert list(problems(Open, '{"point": {"x": 1, "z": 1}, "y": NaN}')) == ["x.point.z", "x.y"]


def test_unknown_keys_can_be_ignored_at_any_depth():
    options = aifn.SerializerOptions(unknown_keys="ignore")
    assert arrives(Point, '{"x": 1, "z": 1}, "y": 2', serializer_options=options) == Point(1)


def test_a_fields_python_name_does_not_stand_for_its_alias():
    class Aliased(BaseModel):
        sender: str = Field("nobody", alias="from")

    assert arrives(Aliased, '{"from": "me"}').sender == "me"
    assert list(problems(Aliased, '{"sender": "me"}')) == ["x.sender"]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Point, Point(1)),
        (Item, Item()),
        (Stay, Stay(arrives=dt.date(2031, 3, 9), beds=(1, 0))),
        (Pet, Cat(kind="cat", age=1)),
        (Pair, Pair(1)),
        (str | pathlib.Path, pathlib.Path("a")),
        (str | dt.date, dt.date(2031, 3, 9)),
        (float | Decimal, Decimal("1.5")),
        (bytes, b"raw bytes"),
        (Decimal, Decimal("1.10")),
        (Any, object()),
    ],
)
def test_an_instance_of_the_declared_class_is_passed_itself(annotation, value):
    assert arrives_from_python(annotation, value) is value


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, True),
        (float, math.nan),
        (Decimal, Decimal("NaN")),
        (Annotated[Decimal, Field(gt=0)], Decimal(-1)),
        (Point, Point(-1)),
        (list[Point], [Point(1, math.inf)]),
        (Item, Item(weight=math.nan)),
        (dt.date, dt.datetime(2031, 3, 9, 14)),
        (str, pydantic.SecretStr("would arrive as its mask")),
        (int, numpy.True_),
        (list[int], (flag for flag in [True])),
        (Point, object()),
    ],
)
def test_no_python_object_gets_past_a_refusal_or_a_constraint(annotation, value):
    with pytest.raises(aifn.ArgumentError):
        arrives_from_python(annotation, value)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (int, Decimal(5), 5),
        (Decimal, 0.1, Decimal("0.1")),
        (str, pathlib.PurePosixPath("a"), "a"),
        (list[int], numpy.array([1, 2]), [1, 2]),
        (list[int], range(2), [0, 1]),
        (Point, types.SimpleNamespace(x=1), Point(1)),
        (Point, dataclasses.make_dataclass("Other", ["x"])(Decimal(1)), Point(1)),
        (dict[str, int], types.MappingProxyType({"a": 1}), {"a": 1}),
    ],
)
def test_any_other_object_goes_through_json(annotation, value, expected):
    assert repr(arrives_from_python(annotation, value)) == repr(expected)


def test_a_marshaller_replaces_the_repairs_and_loses_no_digits():
    seen = []

    def copy_only(arguments, function):
        seen.append(function.name)
        return copy.deepcopy(arguments)

    assert str(arrives(Decimal, "19.90", marshal_arguments=copy_only)) == "19.90"
    assert problems(int, '"3"', marshal_arguments=copy_only)
    assert seen == ["tool", "tool"]


def test_repair_arguments_needs_only_a_declaration_and_changes_nothing_it_is_given():
    schema = {"properties": {"n": {"type": "array", "items": {"type": ["integer", "null"]}}}}
    given = {"n": ["1"], "other": "2"}
    repaired = aifn.repair_arguments(given, aifn.AIFunctionDeclaration("f", json_schema=schema))
    assert (repaired, given["n"]) == ({"n": [1], "other": "2"}, ["1"])


def nested(levels):
    return "[" * levels + "]" * levels


def test_nesting_is_refused_just_past_the_limit():
    assert arrives(Any, nested(127))
    assert "128 levels" in problems(Any, nested(128))[""]
    assert "128 levels" in problems(list, f'"{nested(128)}"')[""]
    assert "too deeply" in problems(Any, nested(100_000))[""]
    assert arrives(Any, nested(200), limits=aifn.Limits(max_depth=201))
    assert problems(list[list[int]], "[[1]]", limits=aifn.Limits(max_depth=2))


def test_a_recursive_model_works_up_to_the_limit():
    class Link(BaseModel):
        next: typing.Optional["Link"] = None

    depth = 90 if WINDOWS else 126  # There, pydantic itself stops at 99 levels.
    assert arrives(Link, '{"next": ' * depth + "{}" + "}" * depth).next.next


def test_arguments_that_contain_themselves_are_refused():
    loop = []
    loop += [loop, loop]
    with pytest.raises(aifn.ArgumentError, match="nested"):
        arrives_from_python(list, loop)


def test_size_is_counted_in_bytes():
    function, _ = receiver(str, limits=aifn.Limits(max_bytes=20))
    asyncio.run(function.invoke_json('{"x": "eeeeeeeeee"}'))
    with pytest.raises(aifn.ArgumentError, match="20 bytes"):
        asyncio.run(function.invoke_json('{"x": "éééééééééé"}'))


def test_an_unknown_key_is_refused_even_where_the_shown_schema_allows_it():
    class Size(pydantic.BaseModel):
        width: int

    loosely = Annotated[Size, pydantic.WithJsonSchema({"type": "object"})]
    assert list(problems(loosely, '{"width": 1, "hieght": 2}')) == ["x.hieght"]


def test_two_keys_that_convert_to_one_are_refused():
    assert "two keys that mean the same" in str(
        problems(dict[float, str], '{"1": "a", "1.0": "b"}')
    )
