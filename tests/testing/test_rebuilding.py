"""Scopes share what is compiled from types, yet each sees whatever a fixture has changed."""

import asyncio
import dataclasses
import enum
import sys
import types

import pytest
from pydantic import Field
from pydantic.fields import FieldInfo

import aifn
from aifn.functions.arguments import converter
from aifn.functions.results import result_type

SOURCE = '''
import dataclasses, enum, typing
from typing import Annotated, Literal
import aifn, pydantic, typing_extensions
from pydantic import Field
from pydantic_core import core_schema

MOST = 5
REGIONS = ["eu"]
Size = int

class Colour(enum.Enum):
    RED = "red"

class Line(pydantic.BaseModel):
    count: int = 1

class Order(pydantic.BaseModel):
    line: Line
    colour: Colour = Colour.RED

@dataclasses.dataclass
class Box:
    size: Size = 1

class Crate(typing_extensions.TypedDict):
    size: Size

Sizes = typing_extensions.TypeAliasType("Sizes", "list[Size]")

class Region(str):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.literal_schema(list(REGIONS))

def list_regions(schema):
    schema["enum"] = list(REGIONS)

def scalar(x: int = 1, *, y: str = "hunter2-hunter2") -> list:
    """Echo.

    Args:
        x: The first.
    """
    return [x, y]

def tags(x: list[str] = ["a"], y: dict[str, int] = {"a": 1}) -> list: return [x, y]
def made(x: list[int] = Field(default_factory=list)) -> list: return x
def anything(x=1): return repr(x)
def bounded(x: Annotated[int, Field(le=MOST)] = 1) -> Size: return x
def line(x: Line | None = None) -> Line: return x or Line()
def order(x: Order | None = None) -> list[Order]: return [x or Order(line=Line())]
def given(x: Line = Line()) -> int: return x.count
def box(x: Box | None = None) -> Box: return x or Box()
def crate(x: Crate | None = None) -> Crate: return x or {"size": 1}
def sizes(x: Sizes = ()) -> int: return len(x)
def colour(x: Colour = Colour.RED) -> Colour: return x
def region(x: Region = "eu") -> str: return x
def extra(x: Annotated[str, Field(json_schema_extra=list_regions)] = "eu") -> str: return x
def trusted(user: Annotated[Size, aifn.FromContext()]) -> str: return repr(user)
def checked(x: Annotated[int, pydantic.AfterValidator(abs)] = 1) -> int: return x
def undeclared(x: int = 0): return {"line": Line()}
'''
POSTPONED = "from __future__ import annotations\n"


def add_field(model, name):
    model.model_fields[name] = FieldInfo.from_annotated_attribute(int, Field(default=7))
    model.model_rebuild(force=True)


def add_member(cls, name, value):
    member = object.__new__(cls)
    member._name_, member._value_ = name, value
    cls._member_map_[name] = cls._value2member_map_[value] = member


def change_default(model, name, value):
    model.model_fields[name].default = value
    model.model_rebuild(force=True)


def rename_key(mapping):
    mapping["b"] = mapping.pop("a")


CHANGES = {
    "function": ("scalar", lambda m: setattr(m, "scalar", m.anything)),
    "default": ("scalar", lambda m: setattr(m.scalar, "__defaults__", (2,))),
    "equal default": ("anything", lambda m: setattr(m.anything, "__defaults__", (True,))),
    "keyword default": ("scalar", lambda m: m.scalar.__kwdefaults__.update(y="other")),
    "list in place": ("tags", lambda m: m.tags.__defaults__[0].append("b")),
    "key in place": ("tags", lambda m: rename_key(m.tags.__defaults__[1])),
    "model default in place": ("given", lambda m: setattr(m.given.__defaults__[0], "count", 2)),
    "factory": (
        "made",
        lambda m: setattr(m.made, "__defaults__", (Field(default_factory=lambda: [1]),)),
    ),
    "docstring": ("scalar", lambda m: setattr(m.scalar, "__doc__", "Echo.\n\n:param x: Other.")),
    "annotation": ("scalar", lambda m: m.scalar.__annotations__.update(x=float)),
    "global in a constraint": ("bounded", lambda m: setattr(m, "MOST", 2)),
    "global as a result": ("bounded", lambda m: setattr(m, "Size", float)),
    "global in a dataclass": ("box", lambda m: setattr(m, "Size", float)),
    "global in a TypedDict": ("crate", lambda m: setattr(m, "Size", float)),
    "global in an alias": ("sizes", lambda m: setattr(m, "Size", float)),
    "global in a trusted parameter": ("trusted", lambda m: setattr(m, "Size", float)),
    "new field": ("line", lambda m: add_field(m.Line, "more")),
    "field's default": ("line", lambda m: change_default(m.Line, "count", 3)),
    "nested model": ("order", lambda m: setattr(m.Line, "__doc__", "A line.")),
    "undeclared result": ("undeclared", lambda m: add_field(m.Line, "more")),
    "dataclass": ("box", lambda m: setattr(m, "Box", dataclasses.make_dataclass("Box", []))),
    "dataclass field": ("box", lambda m: setattr(dataclasses.fields(m.Box)[0], "default", 2)),
    "enum": ("colour", lambda m: setattr(m, "Colour", enum.Enum("Colour", {"BLUE": "blue"}))),
    "enum in place": ("colour", lambda m: add_member(m.Colour, "BLUE", "blue")),
    "schema hook": ("region", lambda m: m.REGIONS.append("us")),
    "schema option": ("extra", lambda m: m.REGIONS.append("us")),
}
ARGUMENTS = [{}, {"x": 3}, {"x": 1.5}, {"x": "blue"}, {"x": "us"}, {"x": {"more": 1}}, {"x": {}}]


@pytest.fixture
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    module = types.ModuleType("rebuilt")
    monkeypatch.setitem(sys.modules, "rebuilt", module)
    exec(POSTPONED + SOURCE, vars(module))
    return module


def behaviour(host, name):
    """Return all that a new scope shows of a tool."""

    async def attempt(arguments):
        try:
            return repr(await function.invoke(arguments))
        except aifn.AifnError as error:
            return str(error)

    function = host.scope(context={"user": "7"}).function(f"rebuilt.{name}")
    results = [asyncio.run(attempt(each)) for each in ARGUMENTS]
    return function.json_schema, function.return_json_schema, results


@pytest.mark.parametrize("change", CHANGES)
def test_a_later_scope_sees_a_change_as_a_new_host_does(module, change):
    name, apply = CHANGES[change]
    host = aifn.Host.load()
    before = behaviour(host, name)
    assert behaviour(host, name) == before
    apply(module)
    assert behaviour(host, name) == behaviour(aifn.Host.load(), name) != before


def test_a_default_is_hidden_once_the_environment_makes_it_a_secret(module, monkeypatch):
    host = aifn.Host.load()
    assert "default" in behaviour(host, "scalar")[0]["properties"]["y"]
    monkeypatch.setenv("DB_PASSWORD", "hunter2-hunter2")
    assert "default" not in behaviour(host, "scalar")[0]["properties"]["y"]


def test_a_default_that_was_replaced_by_an_equal_one_is_let_go(module):
    host, old = aifn.Host.load(), module.tags.__defaults__[0]
    before = behaviour(host, "tags")
    module.tags.__defaults__ = ["a"], {"a": 1}
    old.append("b")
    assert behaviour(host, "tags") == before


def test_a_schema_that_one_scope_alters_is_whole_in_the_next(module):
    host = aifn.Host.load()
    for schema in behaviour(host, "order")[:2]:
        schema["$defs"]["Order"]["required"].clear()
    assert behaviour(host, "order") == behaviour(aifn.Host.load(), "order")


@pytest.mark.parametrize("prefix", ["", POSTPONED])
def test_unchanged_types_are_not_compiled_again(module, monkeypatch, prefix):
    exec(prefix + SOURCE, vars(module))
    host = aifn.Host.load()
    names = "scalar", "tags", "made", "bounded", "order", "given", "box", "crate", "sizes", "colour"
    names += ("trusted", "checked")
    before = [behaviour(host, name) for name in names * 2]
    monkeypatch.setattr(converter, "core_schema_of", None)
    monkeypatch.setattr(result_type, "result_schema", None)
    assert [behaviour(host, name) for name in names * 2] == before
