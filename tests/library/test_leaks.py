"""What was not declared, or was meant to be hidden, stays in."""

import dataclasses
import functools
import traceback
import types
from collections import ChainMap, defaultdict, namedtuple
from collections.abc import Collection, ItemsView, Iterator, Reversible, ValuesView
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import pytest
from pydantic import (
    BaseModel,
    Field,
    IPvAnyAddress,
    SecretStr,
    field_serializer,
    field_validator,
    model_serializer,
)

import aifn
from support import problems, receiver, result_of, returning


class User(BaseModel):
    name: str


class Account(User):
    password: str = "hunter2"


class Row(NamedTuple):
    name: str


class Shelf(BaseModel, arbitrary_types_allowed=True):
    users: Collection[User]
    by_name: defaultdict[str, Annotated[User, Field(default_factory=User)]]


Item = TypeVar("Item", bound=User)


@dataclasses.dataclass
class Box(Generic[Item]):
    item: Item


ANN = Account(name="ann")
SHELF = {"users": [{"name": "ann"}], "by_name": {"a": {"name": "ann"}}}


@pytest.mark.parametrize(
    ("declared", "value", "written"),
    [
        (Collection[User], [ANN], [{"name": "ann"}]),
        (Reversible[User] | None, [ANN], [{"name": "ann"}]),
        (ValuesView[User], {1: ANN}.values(), [{"name": "ann"}]),
        (defaultdict[str, User], defaultdict(None, a=ANN), {"a": {"name": "ann"}}),
        (ChainMap[str, Collection[User]], ChainMap({"a": [ANN]}), {"a": [{"name": "ann"}]}),
        (TypeVar("T", bound=User), ANN, {"name": "ann"}),
        (ItemsView[str, User], {"a": ANN}.items(), [["a", {"name": "ann"}]]),
        (Iterator[User], [ANN], [{"name": "ann"}]),
        (Shelf, Shelf(users=[ANN], by_name={"a": ANN}), SHELF),
        (Box[User], Box(ANN), {"item": {"name": "ann"}}),
        (Box, Box(ANN), {"item": {"name": "ann"}}),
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


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (User, [ANN]),
        (User | str, [ANN]),
        (User, "hunter2"),
        (User, None),
        (User, {"name": ["hunter2"]}),
        (list[User], ANN.model_dump()),
        (list[User], {"rows": [ANN.model_dump()]}),
        (dict[str, User], [ANN]),
        (tuple[int, User], (1, 2, ANN)),
    ],
)
def test_a_value_that_cannot_be_read_by_its_fields_is_an_error_that_shows_no_value(declared, value):
    with pytest.raises(aifn.ResultError, match="cannot be read as its declared type") as raised:
        result_of(declared, value)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value, limit=0))


class Card(BaseModel):
    number: str = Field(validation_alias="pan")

    @field_validator("number")
    @classmethod
    def mask(cls, number):
        if not number.isdigit():
            raise ValueError(f"{number} is no card number")
        return "*" + number[-2:]


@pytest.mark.parametrize("make", [dict, types.SimpleNamespace, namedtuple("Row", "pan")])
def test_what_stands_in_a_models_place_is_read_by_its_aliases_and_validators(make):
    assert result_of(list[Card], [make(pan="4111"), Card(pan="4222")]) == [
        {"number": "*11"},
        {"number": "*22"},
    ]
    with pytest.raises(aifn.ResultError, match=r"result\.pan .* refused by a validator") as raised:
        result_of(Card, make(pan="4111-x"))
    assert "4111" not in str(raised.value)


def test_a_field_that_the_constructor_does_not_take_is_still_written():
    @dataclasses.dataclass
    class Total:
        net: int
        gross: int = dataclasses.field(init=False)

        def __post_init__(self):
            self.gross = self.net * 2

    assert result_of(Total, Total(1)) == result_of(Any, Total(1)) == {"net": 1, "gross": 2}
    assert "gross" in returning(Total, None).return_json_schema["properties"]
