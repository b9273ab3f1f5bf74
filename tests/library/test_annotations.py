"""Postponed annotations are resolved one by one, in the tool's own module."""

import importlib
import sys

import pytest

import aifn

SOURCE = """
from __future__ import annotations
import dataclasses, typing
from typing import TYPE_CHECKING, Annotated, Literal
import aifn

if typing.TYPE_CHECKING:
    from _typeshed import StrPath
    from decimal import Decimal
    import datetime as dt
    Money = Decimal | int

@dataclasses.dataclass
class Bill:
    total: Decimal

@dataclasses.dataclass
class Public:
    name: str
    where: StrPath

def guarded(amount: Money, day: dt.date, bill: Bill) -> Bill:
    return Bill(amount + bill.total + day.day)

def unknown_result(n: int) -> Nowhere:
    return n

def partly_known() -> list[Public | Nowhere]:
    return [{"name": "n", "where": "w", "password": "p"}]

def unknown_parameter(n: int, path: StrPath = "."):
    return n

class Desk:
    Mode = Literal["up", "down"]
    def list(self, modes: list[Mode]) -> list[str]:
        return modes

def make():
    Size = Literal["s", "l"]
    def inner(size: Size):
        return size in Size.__args__
    return inner
"""


@pytest.fixture
def module(inside):
    inside.write("postponed.py", SOURCE)
    sys.path.insert(0, str(inside.root))
    return importlib.import_module("postponed")


def test_type_checking_names_are_found_without_changing_the_module(module):
    function = aifn.create(module.guarded)
    arguments = {"amount": "0.10", "day": "2031-03-09", "bill": {"total": 1}}
    assert function.invoke_sync(arguments) == {"total": "10.10"}
    assert function.return_json_schema["properties"] == {"total": {"type": "string"}}
    assert not hasattr(module, "Decimal")


def test_an_unresolved_return_type_means_no_return_schema(module):
    function = aifn.create(module.unknown_result)
    assert (function.return_json_schema, function.invoke_sync({"n": 1})) == (None, 1)


def test_the_resolvable_part_of_a_return_type_still_stops_leaks(module):
    function = aifn.create(module.partly_known)
    assert function.return_json_schema is None
    assert function.invoke_sync() == [{"name": "n", "where": "w"}]


def test_an_unresolved_parameter_is_an_error_only_while_it_is_visible(module):
    with pytest.raises(aifn.DefinitionError, match=r"'path'.*StrPath"):
        aifn.create(module.unknown_parameter)

    def hide(parameter):
        return aifn.ParameterBinding(exclude_from_schema=parameter.name == "path")

    function = aifn.create(module.unknown_parameter, configure_parameter_binding=hide)
    assert function.invoke_sync({"n": 1}) == 1


def test_class_and_closure_names_are_seen_and_a_method_shadows_no_type(module):
    assert aifn.create(module.Desk().list).invoke_sync({"modes": ["UP"]}) == ["up"]
    assert aifn.create(module.make()).json_schema["properties"]["size"]["enum"] == ["s", "l"]


LOCAL = """
from __future__ import annotations
import dataclasses, typing, pydantic

class User(pydantic.BaseModel):
    name: str
    password: str

class Row(typing.TypedDict):
    name: str

@dataclasses.dataclass
class Page:
    rows: list[Row]
    next: Page | None = None

def turn(page: Page) -> Page:
    assert type(page) is type(page.next) is Page
    return Page([page.rows[0] | {"password": "p"}])

def make(pick):
    from postponed import Public
    class User(pydantic.BaseModel):
        name: str
    class Private(User):
        password: str
    value = pick(Private)
    def user() -> list[User | None]:
        return [value, None]
    def imported() -> Public:
        return value
    return user, imported
"""


@pytest.fixture
def local(module, inside):
    inside.write("local_types.py", LOCAL)
    return importlib.import_module("local_types")


def test_a_typed_dict_inside_a_dataclass_is_read_and_written_by_its_fields(local):
    function = aifn.create(local.turn)
    page = {"rows": [{"name": "n"}], "next": {"rows": []}}
    assert function.invoke_sync({"page": page}) == {"rows": [{"name": "n"}], "next": None}
    assert set(function.return_json_schema["$defs"]) == {"Page", "Row"}


def test_a_local_class_is_known_by_its_instance_but_not_by_its_name_alone(local):
    user, _ = local.make(lambda private: private(name="n", password="p"))
    assert aifn.create(user).invoke_sync() == [{"name": "n"}, None]
    user, _ = local.make(lambda _: local.User(name="n", password="p"))
    with pytest.raises(aifn.ResultError, match="User, which cannot be resolved"):
        aifn.create(user).invoke_sync()


def test_a_type_that_the_enclosing_function_imports_is_found(local):
    _, imported = local.make(lambda _: {"name": "n", "where": "w", "password": "p"})
    assert aifn.create(imported).invoke_sync() == {"name": "n", "where": "w"}
