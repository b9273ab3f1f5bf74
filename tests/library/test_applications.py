"""What real applications bring: dependencies, tables, rows and entities."""

import asyncio
import contextlib
import sqlite3
import sys
from typing import Annotated, Any

import attrs
import fastapi
import fastmcp.dependencies
import pandas
import pytest
import sqlalchemy
import sqlalchemy.orm
from pydantic import AliasChoices, AliasPath, BaseModel, Field

import aifn
from support import arrives, result_of


@pytest.mark.parametrize("depends", [fastapi.Depends, fastmcp.dependencies.Depends])
def test_a_dependency_is_hidden_resolved_once_and_cleaned_up(depends):
    events = []

    def connect():
        events.append("open")
        yield "db"
        events.append("close")

    database = connect if depends is fastapi.Depends else contextlib.contextmanager(connect)

    async def signed_in(db=depends(database)):
        return f"ann in {db}"

    def orders(count: int, user: Annotated[str, depends(signed_in)], db=depends(database)):
        events.append("run")
        return [count, user, db]

    function = aifn.create(orders)
    assert list(function.json_schema["properties"]) == ["count"]
    assert function.invoke_sync({"count": 1}) == [1, "ann in db", "db"]
    assert events == ["open", "run", "close"]
    with pytest.raises(aifn.ArgumentError):
        function.invoke_sync({"count": 1, "user": "root"})


DEPENDENT = """
from fastapi import Depends

def connect():
    raise RuntimeError("the real database")

def signed_in(db=Depends(connect)):
    return f"ann in {db}"

def whoami(user: str = Depends(signed_in)) -> str:
    return user

def fake():
    return "a fake"
"""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--bind", "user=bob"], "bob"),
        (["--provide", "user=app:fake"], "a fake"),
        (["--provide", "db=app:fake"], "ann in a fake"),
        (["--provide", "connect=app:fake"], "ann in a fake"),
    ],
)
def test_flags_override_a_dependency_at_any_depth(project, flags, expected):
    project.write("app.py", DEPENDENT)
    assert expected in project.run("invoke", "app:whoami", *flags).out


class Sale(BaseModel):
    city: str


FRAME = pandas.DataFrame(
    {
        "city": ["Oslo", "Lima"],
        "sold": pandas.array([1, None], dtype="Int64"),
        "day": pandas.to_datetime(["2031-03-09", None]),
    }
)
RECORDS = [
    {"city": "Oslo", "sold": 1, "day": "2031-03-09T00:00:00"},
    {"city": "Lima", "sold": None, "day": None},
]


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        (pandas.DataFrame, FRAME, RECORDS),
        (Any, {"rows": FRAME.set_index("city")}, {"rows": RECORDS}),
        (list[dict[str, Any]], FRAME, RECORDS),
        (list[Sale], FRAME, [{"city": "Oslo"}, {"city": "Lima"}]),
        (Sale, FRAME.iloc[0], {"city": "Oslo"}),
        (Any, FRAME.set_index("city")["sold"], {"Oslo": 1, "Lima": None}),
        (Any, FRAME["sold"], [1, None]),
        (Any, [pandas.NaT, pandas.NA], [None, None]),
    ],
)
def test_pandas_values_become_records_and_null(declared, value, expected):
    assert result_of(declared, value) == expected


@attrs.define
class Stop:
    city: str
    _key: str = "private"


class Base(sqlalchemy.orm.DeclarativeBase):
    pass


class Shop(Base):
    __tablename__ = "shops"
    city = sqlalchemy.orm.mapped_column(sqlalchemy.String, primary_key=True)
    alarm_code = sqlalchemy.orm.mapped_column(sqlalchemy.String)


def test_rows_and_attrs_instances_become_objects():
    engine = sqlalchemy.create_engine("sqlite://")
    with engine.connect() as db:
        rows = db.execute(sqlalchemy.text("select 'Oslo' as city")).all()
    engine.dispose()
    for value in (rows, [Stop("Oslo")]):
        for declared in (Any, list[Stop], list[Sale]):
            assert result_of(declared, value) == [{"city": "Oslo"}]


def test_an_entity_needs_a_declared_model():
    shop = Shop(city="Oslo", alarm_code="1234")
    assert result_of(Sale, shop) == {"city": "Oslo"}
    for declared in (Any, Shop):
        with pytest.raises(aifn.ResultError, match="declare a pydantic model"):
            result_of(declared, shop)


ENTITY = """
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
import aifn

class Base(DeclarativeBase): pass

class Shop(Base):
    __tablename__ = "shops"
    id: Mapped[int] = mapped_column(primary_key=True)

@aifn.tool
def shops() -> list[Shop]:
    "List the shops."
"""


@pytest.mark.parametrize("command", ["list", "check"])
def test_an_entity_as_the_return_type_is_pointed_out_beforehand(project, command):
    project.write("app.py", ENTITY)
    ran = project.run(command, "app.py")
    assert "ORM entity" in ran.out + ran.err


@pytest.mark.parametrize("alias", [AliasPath("a", 0), AliasChoices(AliasPath("a", 0), "b")])
def test_what_fits_the_schema_of_an_alias_path_is_accepted(alias):
    class Deep(BaseModel):
        first: int = Field(validation_alias=alias)

    def tool(first: Annotated[int, Field(validation_alias=alias)]):
        return first

    function = aifn.create(tool)
    [key] = function.json_schema["properties"]
    assert function.invoke_sync({key: 1}) == 1
    assert arrives(Deep, f'{{"{key}": 1}}').first == 1


def test_an_overriding_method_inherits_aliases_and_descriptions():
    class Search:
        def find(self, text: Annotated[str, Field(alias="q", description="What to find.")]):
            """Find things."""

    class Local(Search):
        def find(self, text: str):
            return text

    function = aifn.create(Local().find)
    assert function.description == "Find things."
    assert function.json_schema["properties"]["q"]["description"] == "What to find."
    assert function.invoke_sync({"q": "x"}) == "x"


def test_an_option_supplies_the_descriptions_of_parameters():
    def tool(a: int, b: Annotated[int, "Its own."]): ...

    options = aifn.SchemaOptions(describe_parameter=lambda p: "Given." if p.name == "a" else None)
    described = aifn.create(tool, schema_options=options).json_schema["properties"]
    assert [each["description"] for each in described.values()] == ["Given.", "Its own."]


@pytest.mark.parametrize("name", ["", None])
def test_a_declaration_needs_a_name(name):
    with pytest.raises(aifn.DefinitionError, match="name"):
        aifn.AIFunctionDeclaration(name, "Text.", {"type": "object"})


def test_a_session_made_by_the_caller_can_be_provided(project, monkeypatch):
    project.write(
        "rows.py", "def count(db) -> int:\n    return db.execute('select 7').fetchone()[0]"
    )
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(sys, "path", [*sys.path])
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        [count] = aifn.Host.load(provide={"db": db}).functions("rows.py:count")
        assert count.invoke_sync() == asyncio.run(count.invoke()) == 7


def test_a_value_that_only_a_running_server_has_must_be_provided():
    def whoami(request=fastmcp.dependencies.CurrentRequest()): ...

    function = aifn.create(whoami)
    assert function.json_schema["properties"] == {}
    with pytest.raises(aifn.BindingError, match="--provide request="):
        function.invoke_sync()


def test_a_frame_inside_a_returned_mapping_keeps_only_the_declared_columns():
    class Row(BaseModel):
        name: str

    class Page(BaseModel):
        rows: list[Row]

    frame = pandas.DataFrame([{"name": "ann", "password": "x"}])
    assert result_of(Page, {"rows": frame}) == {"rows": [{"name": "ann"}]}


def test_a_schemas_pattern_may_be_in_pythons_syntax():
    schema = {"type": "string", "pattern": r"(?x) \A a+ \Z"}
    assert [bool(aifn.remote.schema_problems(text, schema)) for text in ("aa", "ab")] == [
        False,
        True,
    ]
