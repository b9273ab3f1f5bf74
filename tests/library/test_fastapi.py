"""A route's function does under aifn what it does for a request. FastAPI itself is the judge."""

import functools
import gc
import subprocess
import sys
import weakref
from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Query, Security
from fastapi.security import SecurityScopes
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import aifn


def make_dependency(name, style, markers, log):
    """Make a dependency on up to two others, which logs all that it is given."""
    first, second = [*markers, Depends(lambda: None), Depends(lambda: None)][:2]

    def plain(item: int, wanted: SecurityScopes, a=first, b=second, size: str = "unset"):
        log.append([name, item, size, wanted.scopes, a, b])
        return f"{name} {len(log)}"

    def untyped(item, a=first, b=second, count: Annotated[float, Query(alias="size")] = 0.5):
        log.append([name, item, count, a, b])
        return f"{name} {len(log)}"

    async def generator(a=first, b=second):
        log.append([name, a, b])
        yield f"{name} {len(log)}"
        log.append([name, "closed"])

    return [plain, untyped, generator][style]


@settings(max_examples=15)
@given(st.data())
def test_dependencies_run_as_they_do_for_a_request(data):
    log, functions = [], []

    def markers(among):
        marker = st.builds(
            Security,
            st.sampled_from(among),
            scopes=st.sampled_from([None, None, ["read"], ["write"]]),
            use_cache=st.booleans(),
        )
        return data.draw(st.lists(marker, max_size=2)) if among else []

    def dependency(name, among):
        return make_dependency(name, data.draw(st.integers(0, 2)), markers(among), log)

    for number in range(3):
        functions.append(dependency(f"real {number}", functions))
    inner = APIRouter(dependencies=markers(functions))
    outer = APIRouter(dependencies=markers(functions))
    app = FastAPI(dependencies=markers(functions))
    own = Depends(functions[-1])

    @inner.get("/{item}", dependencies=markers(functions))
    def tool(item: int, size: int = 10, value=own) -> str:
        log.append(["tool", item, size])
        return value

    outer.include_router(inner, dependencies=markers(functions))
    app.include_router(outer, dependencies=markers(functions))
    function = aifn.create(tool)
    for number in data.draw(st.sets(st.integers(0, 2))):
        app.dependency_overrides[functions[number]] = dependency("fake", functions[:number])
    query = data.draw(st.sampled_from([{}, {"size": 3}]))
    expected = TestClient(app).get("/7", params=query).json(), log.copy()
    log.clear()
    assert (function.invoke_sync({"item": 7, **query}), log) == expected


def database():
    return "real"


def forbid():
    raise HTTPException(403)


def reader():
    def read(db=Depends(database)) -> str:
        return db

    return read


def serving(tool, fake=None, **options):
    app = FastAPI()
    app.get("/", **options)(tool)
    if fake:
        app.dependency_overrides[database] = lambda: fake
    return app


def test_an_override_is_read_at_each_call_also_from_a_later_application():
    tool = reader()
    function = aifn.create(tool)
    first = serving(tool)
    assert function.invoke_sync() == "real"
    second = serving(tool, "fake")
    assert function.invoke_sync() == "fake"
    second.dependency_overrides = first.dependency_overrides
    assert function.invoke_sync() == "real"


def test_applications_that_disagree_are_refused_unless_one_is_gone_or_unrelated():
    tool = reader()
    apps = [serving(tool, "one"), serving(tool, "two"), serving(reader(), "unrelated")]
    with pytest.raises(aifn.BindingError, match="several FastAPI applications override database"):
        aifn.create(tool).invoke_sync()
    apps[:2] = [serving(tool, "three")]
    assert aifn.create(tool).invoke_sync() == "three"


@pytest.mark.parametrize("is_served", [True, False])
def test_the_overrides_of_a_dropped_application_end_with_it(is_served):
    def application():
        app = serving(tool if is_served else reader())
        app.state.name = "fake"
        app.dependency_overrides[database] = lambda: app.state.name
        return app

    tool = reader()
    app, function = application(), aifn.create(tool)
    assert function.invoke_sync() == "fake"
    del app
    assert function.invoke_sync() == "real"


def test_no_application_is_kept_alive():
    tool = reader()
    app = serving(tool)
    aifn.create(tool).invoke_sync()
    app = weakref.ref(app)
    gc.collect()
    assert app() is None


def test_routers_are_searched_for_again_only_after_a_change(monkeypatch):
    gc.collect()
    tool = reader()
    function = aifn.create(tool)
    _app = serving(tool)
    function.invoke_sync()
    monkeypatch.delattr(gc, "get_referrers")
    assert function.invoke_sync() == "real"


def test_a_local_application_with_overrides_costs_no_collection_for_each_call(monkeypatch):
    tool = reader()
    app, function = serving(tool), aifn.create(tool)
    app.dependency_overrides[database] = lambda: "fake"
    function.invoke_sync()
    monkeypatch.delattr(gc, "collect")
    monkeypatch.delattr(gc, "get_referrers")
    app.dependency_overrides[database] = lambda: "another"
    assert function.invoke_sync() == "another"


class Team(BaseModel):
    name: str
    budget: int = 0


class User(BaseModel):
    name: str = Field(serialization_alias="userName")
    email: str | None = None
    role: str = "member"
    teams: list[Team] = []


def users():
    def read() -> list[dict]:
        teams = [{"name": "red", "budget": 0, "code": "1234"}]
        return [{"name": "ann", "email": None, "password": "hunter2", "teams": teams}]

    return read


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"include": {0: {"name"}}},
        {"exclude": {"__all__": {"email": True, "teams": {"__all__": {"budget"}}}}},
        {"exclude_unset": True},
        {"exclude_defaults": True},
        {"exclude_none": True},
        {"by_alias": False},
    ],
)
def test_a_response_model_and_its_options_apply_as_for_a_request(options):
    tool = users()
    keywords = {f"response_model_{name}": value for name, value in options.items()}
    app, function = serving(tool, response_model=list[User], **keywords), aifn.create(tool)
    assert function.invoke_sync() == TestClient(app).get("/").json()
    assert ("userName" in str(function.return_json_schema)) == (not options)


def test_a_function_shows_only_what_all_its_routes_show_even_those_added_later():
    tool = users()
    app, function = serving(tool, response_model=list[User]), aifn.create(tool)
    assert "email" in function.invoke_sync()[0]
    router = APIRouter()
    router.get("/short", response_model=list[User], response_model_include={0: {"role"}})(tool)
    app.include_router(router)
    assert function.invoke_sync() == [{"role": "member"}]


@pytest.mark.parametrize("options", [{}, {"response_model_exclude_none": True}])
def test_a_result_that_misfits_its_response_model_is_refused_and_not_quoted(options):
    def read():
        return {"role": "admin", "password": "hunter2"}

    _app = serving(read, response_model=User, **options)
    with pytest.raises(aifn.ResultError, match="name is missing") as caught:
        aifn.create(read).invoke_sync()
    assert "hunter2" not in f"{caught.value} {caught.value.__context__}"


def test_a_mounted_application_has_its_own_overrides_first():
    tool, site = reader(), FastAPI(dependencies=[Depends(forbid)])
    site.mount("/inner", inner := serving(tool))
    site.dependency_overrides[database] = lambda: "site's"
    assert aifn.create(tool).invoke_sync() == "site's"
    inner.dependency_overrides[database] = lambda: "own"
    assert aifn.create(tool).invoke_sync() == TestClient(site).get("/inner/").json() == "own"


def test_a_function_must_pass_the_dependencies_of_all_its_routes_through_any_decorator():
    async def report() -> int:
        return 1

    function = aifn.create(report)
    app = serving(report)
    wrapper = functools.wraps(report)(lambda: report())
    app.get("/admin", dependencies=[Depends(forbid)])(wrapper)
    with pytest.raises(HTTPException):
        function.invoke_sync()


def test_an_argument_meets_a_dependencys_constraints_and_is_not_taken_for_a_header():
    def check(size: Annotated[int, Query(le=5)], user: Annotated[str, Header()] = "nobody"):
        return user

    def tool(user: str, size: int = 1, checked=Depends(check)) -> str:
        return checked

    app, function = serving(tool), aifn.create(tool)
    assert function.invoke_sync({"user": "root", "size": 5}) == "nobody"
    for arguments in ({"user": "root", "size": 6}, {"user": "root"}):
        assert TestClient(app).get("/", params=arguments).status_code == 422
        with pytest.raises(aifn.ArgumentError, match="size"):
            function.invoke_sync(arguments)


def test_a_fastmcp_dependency_gets_the_arguments_that_it_asks_for():
    uses = pytest.importorskip("uncalled_for")

    def account(db, user: str = uses.CallArgument("owner")):
        return f"{user} in {db}"

    marker = uses.Depends(account, db=uses.Depends(database))

    def show(owner: str, found=marker) -> str:
        return found

    assert aifn.create(show).invoke_sync({"owner": "ann"}) == "ann in real"


ROUTER = """
from fastapi import APIRouter, Depends
router = APIRouter()
def database(): return "real"
@router.get("/")
def read(db=Depends(database)) -> str: return db
"""
MAIN = """
from fastapi import Depends, FastAPI, Header, HTTPException
import items
def signed_in(x_user: str = Header()):
    if x_user != "ann": raise HTTPException(403)
app = FastAPI(dependencies=[Depends(signed_in)])
app.include_router(items.router)
"""


def test_a_routers_application_applies_and_must_be_imported(project):
    project.write("items.py", ROUTER)
    project.write("main.py", MAIN)
    assert "main.py, which is not imported" in project.run("invoke", "items.read").err
    assert "real" in project.run("invoke", "main:items.read", "--bind", "x_user=ann").out
    project.write(
        "conftest.py",
        """
        import items, main, pytest
        @pytest.fixture(autouse=True)
        def fake(): main.app.dependency_overrides[items.database] = lambda: "fake"
        """,
    )
    project.cases("""
        - {tool: items.read, bind: {x_user: ann}, returns: fake}
        - {tool: items.read, bind: {signed_in: null}, returns: fake}
        - {tool: items.read, bind: {x_user: bob}, raises: "HTTPException: 403"}
    """)
    cases = project.run("test", "--json").json["result"]["cases"]
    assert [case["status"] for case in cases] == ["passed"] * 3


def test_an_application_is_found_after_a_freeze_and_fastapi_is_not_imported_unasked():
    script = """
import gc, sys, aifn
assert aifn.create(lambda: 1, name="one").invoke_sync() == 1 and "fastapi" not in sys.modules
from fastapi import Depends, FastAPI
app = FastAPI(dependencies=[Depends(lambda: print("guarded"))])
@app.get("/")
def tool(): ...
gc.freeze()
aifn.create(tool).invoke_sync()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "guarded\n"
