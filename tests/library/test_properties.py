"""Laws that hold for any type and any value of it."""

import asyncio
import base64
import dataclasses
import datetime as dt
import enum
import inspect
import json
import re
import uuid
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple

import jsonschema
import pydantic
import pydantic_core
import pytest
import typing_extensions
from hypothesis import given, settings
from hypothesis import strategies as st

import aifn
from support import arrives, receiver, result_of, returning


class Colour(enum.Enum):
    RED = "red"
    BLUE = "Blue"


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


class Kind(NamedTuple):
    """A type, with values of it that are each paired with their JSON text."""

    annotation: object
    values: st.SearchStrategy


def leaf(annotation, values, write=json.dumps):
    return Kind(annotation, values.map(lambda value: (value, write(value))))


def iso(value):
    return pydantic.TypeAdapter(type(value)).dump_json(value).decode()


PLAIN = [
    leaf(int, st.integers()),
    leaf(float, st.floats(allow_nan=False, allow_infinity=False)),
    leaf(bool, st.booleans()),
    leaf(str, st.text(max_size=5) | st.sampled_from(["3", "null", "[1]", "NaN"])),
    leaf(Colour, st.sampled_from(Colour), iso),
    leaf(Literal["a", "A"], st.sampled_from("aA")),
    leaf(uuid.UUID, st.uuids(), iso),
    leaf(Decimal, st.decimals(allow_nan=False, allow_infinity=False), str),
    leaf(Decimal, st.decimals(allow_nan=False, allow_infinity=False), iso),
    leaf(dt.date, st.dates(), iso),
    leaf(dt.datetime, st.datetimes(timezones=st.sampled_from([None, dt.UTC])), iso),
    leaf(dt.time, st.times(), iso),
]
CAREFUL = [
    leaf(Level, st.sampled_from(Level)),
    leaf(int | str, st.integers() | st.sampled_from(["1", ""])),
    leaf(dt.timedelta, st.timedeltas(dt.timedelta(-9999), dt.timedelta(9999)), iso),
]
BINARY = [leaf(bytes, st.binary(max_size=5), lambda b: f'"{base64.b64encode(b).decode()}"')]


def array(build, pairs):
    return build(value for value, _ in pairs), f"[{', '.join(text for _, text in pairs)}]"


def members(build, pairs):
    text = ", ".join(f"{json.dumps(str(key))}: {text}" for key, (_, text) in pairs.items())
    return build({key: value for key, (value, _) in pairs.items()}), f"{{{text}}}"


def list_of(kind):
    return Kind(
        list[kind.annotation], st.lists(kind.values, max_size=3).map(lambda p: array(list, p))
    )


def optional(kind):
    return Kind(kind.annotation | None, kind.values | st.just((None, "null")))


def dict_of(kind, key_type):
    entries = st.dictionaries(st.integers(-9, 9).map(key_type), kind.values, max_size=2)
    return Kind(dict[key_type, kind.annotation], entries.map(lambda p: members(dict, p)))


def tuple_of(a, b):
    pairs = st.tuples(a.values, b.values)
    return Kind(tuple[a.annotation, b.annotation], pairs.map(lambda p: array(tuple, p)))


CONFIGS = {"model": {}, "strict model": {"strict": True}}


def record_of(a, b, style):
    fields = {"a": a.annotation, "b": b.annotation}
    if style in CONFIGS:
        cls = pydantic.create_model("Record", __config__=CONFIGS[style], **fields)
        build = lambda values: cls.model_construct(**values)  # noqa: E731
    elif style == "dataclass":
        cls = dataclasses.make_dataclass("Record", fields.items())
        build = lambda values: cls(**values)  # noqa: E731
    else:
        cls, build = typing_extensions.TypedDict("Record", fields), dict
    entries = st.tuples(a.values, b.values).map(lambda pair: dict(zip("ab", pair, strict=True)))
    return Kind(cls, entries.map(lambda p: members(build, p)))


def kinds(leaves):
    return st.recursive(
        st.sampled_from(leaves),
        lambda inner: st.one_of(
            st.builds(list_of, inner),
            st.builds(optional, inner),
            st.builds(dict_of, inner, st.sampled_from([str, int])),
            st.builds(tuple_of, inner, inner),
            st.builds(record_of, inner, inner, st.sampled_from([*CONFIGS, "dataclass", "dict"])),
        ),
        max_leaves=4,
    )


@settings(max_examples=300)
@given(kinds(PLAIN + CAREFUL + BINARY), st.data())
def test_any_value_written_as_json_satisfies_the_schema_and_arrives_equal(kind, data):
    value, text = data.draw(kind.values)
    schema = receiver(kind.annotation)[0].json_schema
    jsonschema.Draft202012Validator(schema).validate({"x": json.loads(text)})
    arrived = arrives(kind.annotation, text)
    assert arrived == value
    assert type(arrived) is type(value)


@settings(max_examples=300)
@given(kinds(PLAIN + CAREFUL), st.data())
def test_any_result_satisfies_the_return_schema_and_reads_back_equal(kind, data):
    value, _ = data.draw(kind.values)
    result = result_of(kind.annotation, value)
    schema = returning(kind.annotation, value).return_json_schema
    jsonschema.Draft202012Validator(schema).validate(result)
    assert arrives(kind.annotation, json.dumps(result)) == value


def outcome(annotation, text, **options):
    try:
        return repr(arrives(annotation, text, **options))
    except aifn.ArgumentError as error:
        return error.problems


STRAYS = ["true", "1", "1.0", '"1"', "null", "[]", '{"z": 1}', '"RED"', f'"{"a" * 32}"']
STRAYS += ["NaN", "-Infinity", "1e999", "1E+0999", "9" * 400, "9" * 250 + "e99"]
STRAYS += ["19.90", '"NaN"', '" 1_0 "', '"86400"', '"2031-03-09"', '"2031-03-09T00:00Z"', '"12:30"']


@settings(max_examples=600)
@given(kinds(PLAIN), st.data())
def test_the_quick_path_and_the_careful_one_agree_on_good_and_spoilt_text(kind, data):
    _, text = data.draw(kind.values)
    if spots := list(re.finditer(r'(?<=[ \[])[-\w.+]+|^[-\w.+]+$|"[-\w.:+]*"(?!:)', text)):
        spot, stray = data.draw(st.sampled_from(spots)), data.draw(st.sampled_from([None, *STRAYS]))
        text = text[: spot.start()] + (stray or spot[0]) + text[spot.end() :]
    careful = outcome(kind.annotation, text, marshal_arguments=aifn.repair_arguments)
    assert outcome(kind.annotation, text) == careful


class Secretive(pydantic.BaseModel):
    a: int = 1
    b: int = 2
    secret: str = "never written"


class Text(str):
    pass


MISFITS = [None, True, 7, 1.5, float("nan"), "\0", "\ud800", Text("a"), b"x", (1,), {1}, {1: 2}]
MISFITS += [Decimal("NaN"), Decimal("1E+3"), Colour.RED, Level.LOW, dt.date.min, dt.datetime.min]
MISFITS += [uuid.UUID(int=1), Secretive(), {"a": 1, "b": 2, "secret": 3}, 10**5000, object()]


def spoilt(value, draw):
    """Put a misfit in the place of a value, or of one of its parts."""
    parts = vars(value) if isinstance(value, pydantic.BaseModel) else value
    if not (isinstance(parts, list | dict) and parts and draw(st.integers(0, 3))):
        return MISFITS[draw(st.integers(0, len(MISFITS) - 1))]
    key = draw(st.sampled_from(range(len(parts)) if isinstance(parts, list) else list(parts)))
    parts[key] = spoilt(parts[key], draw)
    return value


def written(write):
    try:
        return pydantic_core.to_json(write())
    except (aifn.ResultError, pydantic_core.PydanticSerializationError) as error:
        return str(error)


@settings(max_examples=500)
@given(kinds(PLAIN + CAREFUL), st.data())
def test_the_quick_writer_and_the_careful_one_agree_on_good_and_spoilt_results(kind, data):
    value, _ = data.draw(kind.values)
    value = spoilt(value, data.draw) if data.draw(st.integers(0, 3)) else value
    function = returning(kind.annotation, value)
    careful = written(lambda: function.result_type.write_carefully(value))
    assert written(function.invoke_sync) == careful


SCALARS = st.tuples(
    st.sampled_from([str, int, float, bool]),
    st.sampled_from([inspect.Parameter.empty, "a", 1, 1.5, float("inf"), True, None]),
    st.booleans(),
)


@given(st.dictionaries(st.sampled_from(["a", "title", "_b"]), SCALARS), st.data())
def test_scalars_are_described_and_read_as_pydantic_would_have_them(parameters, data):
    def seen(wrap):
        def tool(**values):
            return repr(values)

        tool.__doc__ = "".join(f"\n:param {n}: Text." for n, p in parameters.items() if p[2])
        kind = inspect.Parameter.KEYWORD_ONLY
        tool.__signature__ = inspect.Signature(
            inspect.Parameter(name, kind, annotation=wrap(hint), default=default)
            for name, (hint, default, _) in parameters.items()
        )
        function = aifn.create(tool)
        try:
            answer = asyncio.run(function.invoke_json(text))
        except aifn.ArgumentError as error:
            answer = error.problems
        return json.dumps(function.json_schema), answer

    given = {name: data.draw(st.sampled_from([None, *STRAYS])) for name in [*parameters, "z"]}
    text = "{" + ",".join(f'"{key}": {value}' for key, value in given.items() if value) + "}"
    assert seen(lambda hint: hint) == seen(lambda hint: Annotated[hint, object()])


@given(st.text('{}[]",:0123456789.eE-\\xtrue ', max_size=20) | st.binary(max_size=12))
def test_no_text_raises_anything_but_an_argument_error(text):
    function, received = receiver(list[Decimal] | dict[int, float])
    try:
        asyncio.run(function.invoke_json(text if isinstance(text, bytes) else f'{{"x":{text}}}'))
    except aifn.ArgumentError as error:
        outcome = error.problems
    else:
        outcome = received
    assert outcome


class Guessing(enum.StrEnum):
    HIGH = "high"
    UNKNOWN = "unknown"

    @classmethod
    def _missing_(cls, value):
        return cls.UNKNOWN


class Open(pydantic.BaseModel, extra="allow"):
    a: int = 1


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (Guessing, '"HIGH"', Guessing.HIGH),
        (list[pydantic.OnErrorOmit[Decimal]], "[1, 2.5]", [1, 2.5]),
        (Annotated[str, pydantic.Field(json_schema_extra={"enum": ["eur"]})], '"EUR"', "eur"),
    ],
)
def test_types_that_only_look_plain_take_the_careful_path(annotation, text, expected):
    assert arrives(annotation, text) == expected


def test_an_open_model_arrives_open():
    assert arrives(Open, "{}").model_extra == {}
