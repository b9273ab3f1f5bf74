"""Laws that hold for any type and any value of it."""

import asyncio
import base64
import contextlib
import dataclasses
import datetime as dt
import enum
import json
import linecache
import sys
import textwrap
import types
import uuid
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple

import jsonschema
import pydantic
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
@given(kinds(PLAIN + BINARY), st.data())
def test_any_value_written_as_json_satisfies_the_schema_and_arrives_equal(kind, data):
    value, text = data.draw(kind.values)
    schema = receiver(kind.annotation)[0].json_schema
    jsonschema.Draft202012Validator(schema).validate({"x": json.loads(text)})
    arrived = arrives(kind.annotation, text)
    assert arrived == value
    assert type(arrived) is type(value)


@settings(max_examples=300)
@given(kinds(PLAIN), st.data())
def test_any_result_satisfies_the_return_schema_and_reads_back_equal(kind, data):
    value, _ = data.draw(kind.values)
    result = result_of(kind.annotation, value)
    schema = returning(kind.annotation, value).return_json_schema
    jsonschema.Draft202012Validator(schema).validate(result)
    assert arrives(kind.annotation, json.dumps(result)) == value


WRONG = {
    int: ["true", "1.5", "null", '"x"', "NaN", "1e999"],
    float: ["true", "NaN", "-Infinity", "1e999", "9" * 400],
    bool: ["1", "0", '"yes"'],
    str: ["7", "true", "null"],
    Decimal: ["true", '"NaN"', "NaN"],
    Level: ["true", "2", "0.5"],
    dt.date: ["1930780800", '"20310309"', '"2031-03-09T00:00:00"'],
    dt.datetime: ["1930780800", '"1930780800"'],
    dt.timedelta: ["60", '"60"'],
}


def holding(inner):
    """Types that hold a value of `inner` once, beside other values."""
    others = kinds(PLAIN)

    def single(kind):
        return Kind(list[kind.annotation], kind.values.map(lambda pair: array(list, [pair])))

    return st.recursive(
        st.just(inner),
        lambda held: st.one_of(
            st.builds(single, held),
            st.builds(tuple_of, others, held),
            st.builds(record_of, held, others, st.sampled_from([*CONFIGS, "dataclass", "dict"])),
        ),
        max_leaves=1,
    )


@settings(max_examples=300)
@given(st.sampled_from([(t, text) for t, texts in WRONG.items() for text in texts]), st.data())
def test_what_the_conversion_table_refuses_is_refused_at_any_depth(wrong, data):
    annotation, wrong_text = wrong
    kind = data.draw(holding(Kind(annotation, st.just((None, wrong_text)))))
    with pytest.raises(aifn.ArgumentError) as raised:
        arrives(kind.annotation, data.draw(kind.values)[1])
    assert len(raised.value.problems) == 1


@settings(max_examples=200)
@given(st.sampled_from(["before", "after", "wrap", "plain"]), st.integers(0, 99), st.data())
def test_an_authors_validator_runs_once_and_its_answer_is_judged_by_pydantics_rules(
    mode, number, data
):
    seen = []

    def scale(value, handler=int):
        seen.append(value)
        return handler(str(value * 100))

    validator = {
        "before": pydantic.BeforeValidator(lambda value: scale(value, str)),
        "after": pydantic.AfterValidator(lambda value: scale(value)),
        "wrap": pydantic.WrapValidator(lambda value, handler: scale(value, handler)),
        "plain": pydantic.PlainValidator(lambda value: scale(value), json_schema_input_type=int),
    }[mode]
    kind = data.draw(holding(Kind(Annotated[int, validator], st.just((number * 100, str(number))))))
    value, text = data.draw(kind.values)
    assert arrives(kind.annotation, text) == value
    assert seen == [number]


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


@settings(max_examples=500)
@given(kinds(PLAIN), st.data())
def test_a_spoilt_result_is_strict_json_or_a_result_error(kind, data):
    value = spoilt(data.draw(kind.values)[0], data.draw)
    with contextlib.suppress(aifn.ResultError):
        text = asyncio.run(returning(kind.annotation, value).invoke_json(""))
        assert "NaN" not in text.replace('"NaN"', "")


@settings(max_examples=200)
@given(st.sampled_from([*CONFIGS, "dataclass", "dict"]), st.booleans(), st.data())
def test_an_undeclared_field_gets_out_at_no_depth(style, as_mapping, data):
    declared = record_of(PLAIN[0], PLAIN[0], style).annotation
    value = Secretive().model_dump() if as_mapping else Secretive()
    kind = data.draw(holding(Kind(declared, st.just((value, "")))))
    text = json.dumps(result_of(kind.annotation, data.draw(kind.values)[0]))
    assert '{"a": 1, "b": 2}' in text
    assert "never written" not in text


HOLDERS = [
    "{name} = list[{inner}]; value = [value]",
    "{name} = dict[str, {inner}]; value = dict(k=value)",
    "{name} = tuple[int, {inner}]; value = (1, value)",
    "{name} = typing.Collection[{inner}]; value = [value]",
    "{name} = typing.Union[{inner}, int, None]",
    "{name} = typing.NewType('{name}', {inner})",
    "{name} = typing_extensions.TypeAliasType('{name}', {inner})",
    "{name} = Box[{inner}]; value = Box(value)",
    "{name} = Crate[{inner}]; value = Crate(value)",
    "@dataclasses.dataclass\nclass {name}(Box[{inner}]): pass\nvalue = {name}(value)",
    "@dataclasses.dataclass\nclass {name}: x: {inner}\nvalue = {name}(value)",
    "@dataclasses.dataclass(slots=True)\nclass {name}: x: {inner}\nvalue = dict(x=value)",
    "class {name}(typing.NamedTuple): x: {inner}\nvalue = {name}(value)",
    "class {name}(typing.TypedDict): x: typing.NotRequired[{inner}]\nvalue = dict(x=value)",
    "class {name}(typing_extensions.TypedDict): x: {inner}\nvalue = dict(x=value)",
    "@attrs.define\nclass {name}: x: {inner}\nvalue = {name}(value)",
]
PUBLIC = [
    "class Public(typing.TypedDict): a: int",
    "class Public(pydantic.BaseModel): a: int",
    "@dataclasses.dataclass\nclass Public: a: int",
]
PRELUDE = """
import attrs, dataclasses, pydantic, typing, typing_extensions
T = typing.TypeVar("T")
@dataclasses.dataclass
class Box(typing.Generic[T]): x: T
@attrs.define
class Crate(typing.Generic[T]): x: T
if typing.TYPE_CHECKING:
    import not_installed
    from not_installed import Absent
"""
RETURNED = ["{}", "{} | None", "typing.Annotated[{}, 'text']"]
UNRESOLVABLE = ["Absent", "Absent[{}]", "not_installed.Page[{}]", "Absent | int", "{}.Nothing"]


def result_in_module(source):
    module = types.ModuleType("generated")
    module.__file__ = "<generated>"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "generated", module)
        lines = source.splitlines(keepends=True)
        patch.setitem(linecache.cache, "<generated>", (0, None, lines, "<generated>"))
        exec(source, vars(module))
        return json.dumps(aifn.create(module.tool).invoke_sync())


@settings(max_examples=300)
@given(
    public=st.sampled_from(PUBLIC),
    holders=st.lists(st.sampled_from(HOLDERS), max_size=3),
    returned=st.sampled_from(RETURNED) | st.sampled_from(RETURNED + UNRESOLVABLE),
    is_postponed=st.booleans(),
    place=st.sampled_from(["module", "function", "function that hides a name"]),
)
def test_an_undeclared_field_stays_in_however_its_type_is_written(
    public, holders, returned, is_postponed, place
):
    lines, inner = [public, "value = dict(a=1, secret='never written')"], "Public"
    for depth, holder in enumerate(holders):
        lines.append(holder.format(name=f"Level{depth}", inner=inner))
        inner = f"Level{depth}"
    body = "\n".join([*lines, f"def tool() -> {returned.format(inner)!r}: return value"])
    if place != "module":
        body = f"def make():\n{textwrap.indent(body, '  ')}\n  return tool\ntool = make()"
    if "hides" in place:
        body = f"Public = Level0 = Level1 = Level2 = typing.Any\n{body}"
    future = "from __future__ import annotations" * is_postponed
    try:
        text = result_in_module(future + PRELUDE + body)
    except aifn.ResultError as error:
        text = str(error)
        assert "cannot be resolved" in text
        assert place != "module" or returned in UNRESOLVABLE
    else:
        assert '{"a": 1}' in text
    assert "never written" not in text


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
def test_repairs_come_before_any_validator(annotation, text, expected):
    assert arrives(annotation, text) == expected


def test_an_open_model_arrives_open():
    assert arrives(Open, "{}").model_extra == {}
