"""Any callable, with any parameters, runs unchanged."""

import asyncio
import functools
import inspect
import sqlite3
import typing
from collections.abc import Callable
from typing import Annotated, NotRequired, Unpack

import pytest
from pydantic import AliasChoices, Field

import aifn


def add(a: int, b: int = 2) -> int:
    """Add."""
    return a + b


async def add_later(a: int, b: int = 2) -> int:
    """Add."""
    await asyncio.sleep(0)
    return a + b


def passing_through(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def by_position_only(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def add_three(first: int, a: int, b: int = 2, last: int = 0) -> int:
    """Add."""
    return first + a + b + last


@functools.wraps(add_three)
def filling_in(a, b=2):
    return add_three(0, a, b)


class Adder:
    """Add."""

    def method(self, a: int, b: int = 2) -> int:
        """Add."""
        return a + b

    @classmethod
    def of_class(cls, a: int, b: int = 2) -> int:
        """Add."""
        return a + b

    @staticmethod
    def static(a: int, b: int = 2) -> int:
        """Add."""
        return a + b

    async def __call__(self, a: int, b: int = 2) -> int:
        return a + b


class Heir(Adder):
    def method(self, a: int, b: int = 2) -> int:
        return a + b


@pytest.mark.parametrize(
    "function",
    [
        add,
        add_later,
        Adder().method,
        Heir().method,
        Adder.of_class,
        Adder.static,
        Adder(),
        functools.partial(add_three, 0, last=0),
        functools.update_wrapper(functools.partial(add_three, 0, last=0), add_three),
        functools.partial(Adder.method, Adder()),
        passing_through(functools.partial(add_three, 0, last=0)),
        passing_through(add),
        passing_through(add_later),
        by_position_only(add),
        filling_in,
        functools.cache(add),
    ],
)
def test_every_kind_of_callable_gives_the_same_tool(function):
    created = aifn.create(function)
    assert created.json_schema == {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer", "default": 2}},
        "required": ["a"],
        "additionalProperties": False,
    }
    assert (created.description, created.return_json_schema) == ("Add.", {"type": "integer"})
    assert created.underlying is function
    assert created.invoke_sync({"b": 5, "a": 1}) == 6
    assert asyncio.run(created.invoke({"a": 1})) == 3
    assert asyncio.run(created.invoke_json('{"a": 1}')) == "3"


def test_every_kind_of_parameter_is_passed_its_own_way():
    def tool(a: int, b: int = 2, /, c: int = 3, *rest: int, d: int = 4, **more: int):
        return [a, b, c, rest, d, more]

    function = aifn.create(tool)
    assert function.invoke_sync({"a": 1}) == [1, 2, 3, [], 4, {}]
    assert function.invoke_sync({"a": 1, "rest": ["5"], "e": "6"}) == [1, 2, 3, [5], 4, {"e": 6}]
    assert function.json_schema["additionalProperties"] == {"type": "integer"}
    with pytest.raises(aifn.ArgumentError, match="e: expected an integer"):
        function.invoke_sync({"a": 1, "e": True})


def test_unpacked_keywords_are_parameters():
    class Options(typing.TypedDict):
        size: int
        label: NotRequired[Annotated[str, "What it says."]]

    def tool(**options: Unpack[Options]):
        return options

    function = aifn.create(tool)
    assert function.json_schema["required"] == ["size"]
    assert function.json_schema["properties"]["label"]["description"] == "What it says."
    assert function.invoke_sync({"size": "1"}) == {"size": 1}


@pytest.mark.parametrize(
    "name", ["_x", "model_config", "schema", "args", "kwargs", "self", "__base__", "title", "größe"]
)
def test_a_parameter_may_have_any_name(name):
    function = aifn.create(eval(f"lambda {name}: {name}"), name="f")
    assert list(function.json_schema["properties"]) == [name]
    assert function.invoke_sync({name: 1}) == 1


def test_fields_give_defaults_and_aliases():
    def tool(
        sender: Annotated[str, Field(alias="from")],
        to: Annotated[str, Field(validation_alias=AliasChoices("to", "recipient"))] = "all",
        paper: str = Field("A4"),
        tags: list[str] = Field(default_factory=list),
    ):
        return [sender, to, paper, tags]

    function = aifn.create(tool)
    assert list(function.json_schema["properties"]) == ["from", "to", "paper", "tags"]
    assert function.invoke_sync({"from": "me", "recipient": "you"}) == ["me", "you", "A4", []]


def test_defaults_keep_their_identity_but_leak_nothing_between_calls():
    unset = object()

    def tool(marker: int = unset, seen: list[int] = []):
        seen.append(1)
        return [marker is unset, seen]

    function = aifn.create(tool)
    assert function.invoke_sync() == function.invoke_sync() == [True, [1]]
    assert "default" not in function.json_schema["properties"]["marker"]


def test_null_never_selects_the_default_and_nullable_is_not_optional():
    def tool(floor: int | None, speed: int = 1): ...

    with pytest.raises(aifn.ArgumentError) as caught:
        aifn.create(tool).invoke_sync({"speed": None})
    assert [problem.path for problem in caught.value.problems] == ["floor", "speed"]


def test_options_win_over_the_marker_which_wins_over_the_factory():
    def plain(a: int): ...

    before = inspect.signature(plain)
    marked = aifn.tool(name="marked", description="marked", additional_properties={"a": 1})(plain)
    factory = aifn.AIFunctionFactory(description="factory", additional_properties={"b": 2})
    function = factory.create(marked, aifn.AIFunctionFactoryOptions(name="given"), read_only=True)
    assert marked is plain
    assert inspect.signature(plain) == before
    assert (function.name, function.description, str(function)) == ("given", "marked", "given")
    assert (function.additional_properties, function.read_only) == ({"a": 1, "b": 2}, True)
    with pytest.raises(TypeError):
        function.additional_properties["c"] = 3


def test_approval_survives_partials_wrappers_overrides_and_options():
    class Base:
        @aifn.tool(requires_approval=True)
        def wipe(self, disk: str): ...

    class Child(Base):
        def wipe(self, disk: str): ...

    wipe = Base().wipe
    for function in (wipe, Child().wipe, functools.partial(wipe, "c"), passing_through(wipe)):
        assert aifn.create(function, requires_approval=False).requires_approval


def connect(db: sqlite3.Connection): ...
def call_back(then: Callable[[], None] | None = None): ...
def clash(a: Annotated[int, Field(alias="b")], b: Annotated[int, aifn.FromContext()]): ...
def buried(users: list[Annotated[str, aifn.FromContext("user")]]): ...


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (connect, {}, r"connect: parameter 'db'.*--provide db=.*FromServices"),
        (call_back, {}, "parameter 'then'"),
        (clash, {}, "both called 'b'"),
        (buried, {}, "whole parameter"),
        (lambda: 1, {}, "pass name="),
        (None, {}, "must be callable"),
        (Adder.method, {}, "needs an instance"),
        (Adder.method, {"target": 3}, "must be a Adder, not int"),
        (Adder.static, {"create_instance": Adder}, "only for a plain"),
    ],
)
def test_what_cannot_be_a_tool_says_why(function, options, message):
    with pytest.raises(aifn.DefinitionError, match=message):
        aifn.create(function, **options)


def test_a_misspelt_option_is_pointed_out():
    with pytest.raises(TypeError, match='did you mean "requires_approval"'):
        aifn.tool(require_approval=True)


@pytest.mark.parametrize("error", [KeyError("k"), SystemExit(3), StopIteration(), aifn.ToolError()])
def test_a_tools_exception_reaches_a_direct_caller_untouched(error):
    def tool():
        raise error

    with pytest.raises(type(error)) as caught:
        aifn.create(tool).invoke_sync()
    assert caught.value is error
    assert caught.traceback[-1].name == "tool"
