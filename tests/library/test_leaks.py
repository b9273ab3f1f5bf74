"""What was not declared, or was meant to be hidden, stays in."""

import dataclasses
import functools
from collections import ChainMap, defaultdict
from collections.abc import Collection, Reversible, ValuesView
from typing import NamedTuple, TypeVar

import pytest
from pydantic import BaseModel, Field, IPvAnyAddress, SecretStr, field_serializer, model_serializer

import aifn
from support import problems, receiver, result_of


class User(BaseModel):
    name: str


class Account(User):
    password: str = "hunter2"


class Row(NamedTuple):
    name: str


ANN = Account(name="ann")


@pytest.mark.parametrize(
    ("declared", "value", "written"),
    [
        (Collection[User], [ANN], [{"name": "ann"}]),
        (Reversible[User] | None, [ANN], [{"name": "ann"}]),
        (ValuesView[User], {1: ANN}.values(), [{"name": "ann"}]),
        (defaultdict[str, User], defaultdict(None, a=ANN), {"a": {"name": "ann"}}),
        (ChainMap[str, Collection[User]], ChainMap({"a": [ANN]}), {"a": [{"name": "ann"}]}),
        (TypeVar("T", bound=User), ANN, {"name": "ann"}),
        (User | str, [ANN], [{"name": "ann"}]),
        (Row, ("ann", "hunter2"), ["ann"]),
        (Row, ANN, ["ann"]),
        (list[Row], [ANN.model_dump()], [["ann"]]),
    ],
)
def test_only_declared_fields_are_written(declared, value, written):
    assert result_of(declared, value) == written


def test_a_subclass_keeps_its_own_redactions():
    class Masked(User):
        @field_serializer("name")
        def mask(self, name):
            return "***"

    class Nameless(User):
        name: str = Field(exclude=True)

    assert result_of(list[User], [Masked(name="a"), Nameless(name="b")]) == [{"name": "***"}, {}]


def test_a_mapping_with_none_of_the_fields_does_not_become_the_defaults():
    class Outcome(BaseModel):
        ok: bool = True

    with pytest.raises(aifn.ResultError, match="none of the fields of Outcome; its keys are error"):
        result_of(Outcome, {"error": "down"})


def test_a_secret_in_a_value_of_the_wrong_shape_is_not_quoted():
    class Login(BaseModel):
        password: SecretStr

    assert "hunter2" not in problems(list[Login], '{"password": "hunter2"}')["x"]


@pytest.mark.parametrize("text", ["true", "1"])
def test_a_number_is_no_address(text):
    assert problems(IPvAnyAddress, text) == {"x": f"expected a string, got {text}"}


def test_a_field_that_cannot_be_given_is_not_offered():
    @dataclasses.dataclass
    class Job:
        name: str
        token: str = dataclasses.field(default="", init=False)

    assert list(receiver(Job)[0].json_schema["$defs"]["Job"]["properties"]) == ["name"]


class Desk:
    def greet(self, user_id: int, word: str):
        return f"{word} {user_id}"

    regular = functools.partialmethod(greet, user_id=7)


def test_what_a_partialmethod_fixed_is_hidden():
    function = aifn.create(Desk.regular, target=Desk())
    assert function.invoke_sync({"word": "hi"}) == "hi 7"
    with pytest.raises(aifn.ArgumentError):
        function.invoke_sync({"word": "hi", "user_id": 8})


def test_a_dictionary_is_written_by_its_own_keys():
    class Guarded(dict):
        def keys(self):
            return ["user"]

    assert result_of(dict[str, str], Guarded(user="a", password="p")) == {"user": "a"}


@pytest.mark.parametrize("is_inherited", [False, True])
def test_a_subclass_may_redact_as_a_whole_but_not_add(is_inherited):
    class Plain(BaseModel):
        name: str

    class Masked(Plain):
        @model_serializer(mode="wrap")
        def mask(self, default):
            written = default(self)
            return written | {"name": f"<{len(written['name'])}>"}

    class Heir(Masked):
        password: str = "p"

    declared = Masked if is_inherited else Plain
    assert result_of(list[declared], [Heir(name="anna")]) == [{"name": "<4>"}]
