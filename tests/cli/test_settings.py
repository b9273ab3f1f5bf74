"""Trusted values, fakes and configuration, for code that knows nothing of aifn."""

import asyncio
import sys
import threading

import pytest

import aifn

TOOLS = """
import sqlite3
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated
import aifn

def count(db: sqlite3.Connection, table: str = "real"):
    return db.execute(f"select count(*) from {table}").fetchone()[0]

def pay(amount: Decimal, user_id: int, api_key: str = "", **more):
    return [str(amount), user_id]

def now(clock: Callable[[], int]):
    return clock()

def whoami(user: Annotated[int, aifn.FromContext()]):
    return user

class Ledger:
    def __init__(self, db: sqlite3.Connection, currency: str):
        self.db, self.currency = db, currency
    def total(self, fail: bool = False):
        assert not fail
        return f"{count(self.db, 'fake')} {self.currency}"
"""
FAKES = """
import sqlite3

shared = sqlite3.connect(":memory:")
shared.executescript("create table fake(n); insert into fake values (1)")

def db():
    try:
        yield shared
    except Exception as error:
        print("saw", type(error).__name__)
    finally:
        print("closed")

def failing():
    yield shared
    raise OSError("commit failed")

def clock():
    return 1200
"""


@pytest.fixture(autouse=True)
def files(project):
    project.write("tools.py", TOOLS)
    project.write("checks/fakes.py", FAKES)


def function(target, *args, **settings):
    (only,) = aifn.Host.load(*args, **settings).functions(target)
    return only


def test_bind_hides_a_parameter_and_converts_its_value(project):
    flags = ["--bind", "user_id=7", "--bind", "amount=1.10"]
    assert list(project.run("schema", "tools.pay", *flags).result["parameters"]["properties"]) == [
        "api_key"
    ]
    assert project.run("invoke", "tools.pay", *flags).result == ["1.10", 7]
    assert project.run("invoke", "tools.pay", *flags, "user_id=8").code == 3


@pytest.mark.parametrize("key", ["db", "Connection", "sqlite3.Connection"])
@pytest.mark.parametrize("fake", ["checks.fakes:shared", "checks/fakes.py:db"])
def test_provide_gives_a_fake_by_name_or_type(inside, key, fake):
    assert function("tools.count", provide={key: fake}).invoke_sync({"table": "fake"}) == 1


def test_a_function_is_the_value_itself_where_a_callable_is_wanted(inside):
    assert function("tools.now", provide={"clock": "checks.fakes:clock"}).invoke_sync() == 1200


@pytest.mark.parametrize(
    ("target", "good", "bad", "error"),
    [
        ("tools.count", ["table=fake"], [], "OperationalError"),
        (
            "tools.Ledger.total",
            ["--bind=currency=EUR"],
            ["--bind=currency=", "fail=true"],
            "Assert",
        ),
    ],
)
def test_a_generator_factory_is_closed_after_the_call_and_sees_its_exception(
    project, target, good, bad, error
):
    passed = project.run("invoke", target, *good, "--provide", "db=checks.fakes:db")
    assert (passed.code, passed.err) == (0, "closed\n")
    failed = project.run("invoke", target, *bad, "--provide", "db=checks.fakes:db")
    assert failed.code == 1
    assert failed.err.startswith(f"saw {error}")
    spoilt = project.run("invoke", target, *good, "--provide=db=checks.fakes:failing", "--json")
    assert (spoilt.code, spoilt.json["error"]["message"]) == (1, "OSError: commit failed")


SERVED = """
from typing import Annotated
import aifn

class Db:
    name = "real"
class Repo:
    def __init__(self, db: Db): self.db = db
class Fake:
    name = "fake"

def aifn_services(services):
    services.add_factory(Db, Db).add_factory(Repo, Repo)

def look(repo: Annotated[Repo, aifn.FromServices()]): return repo.db.name
def plain(db: Db, n: int = 0): return db.name
"""


@pytest.mark.parametrize("key", ["Db", "db"])
def test_a_fake_replaces_the_real_thing_behind_other_services_too(inside, key):
    inside.write("served.py", SERVED)
    assert function("served.look").invoke_sync() == "real"
    assert function("served.look", provide={key: "served:Fake"}).invoke_sync() == "fake"


def test_the_services_binder_injects_by_type_once_it_is_named(inside):
    inside.write("served.py", SERVED)
    with pytest.raises(aifn.DefinitionError):
        function("served.plain")
    bound = function("served.plain", binder="services")
    assert (list(bound.json_schema["properties"]), bound.invoke_sync()) == (["n"], "real")


def test_a_named_plugins_services_replace_a_tools_own(inside):
    inside.write("served.py", SERVED)
    inside.write(
        "faking.py",
        "from served import Db, Fake\n"
        "def aifn_services(services): services.add_instance(Db, Fake())",
    )
    assert function("served.look", plugin="faking.py").invoke_sync() == "fake"


def test_a_dry_run_names_each_source_masks_secrets_and_makes_nothing(project):
    run = project.run(
        *("invoke", "tools.pay", "amount=1", "password=hunter2", "url=pg://u:hunter2@host"),
        *("--bind=user_id=7", "--bind=api_key=hunter2", "--dry-run"),
    )
    assert run.result["bindings"] == {
        "user_id": {"from": "--bind user_id", "value": 7},
        "api_key": {"from": "--bind api_key", "value": "**********"},
    }
    assert "hunter2" not in run.out
    run = project.run("invoke", "tools.Ledger.total", "--provide=db=checks.fakes:db", "--dry-run")
    assert run.result["bindings"]["Ledger(db)"] == {"from": "--provide db (checks.fakes:db)"}
    assert run.err == ""


@pytest.mark.parametrize(
    "words",
    [
        ["tools.whoami", "--context", "user=hunter2"],
        ["tools.pay", "--bind", "user_id=hunter2"],
        ["tools.pay", "--bind", "hunter2"],
    ],
)
def test_a_trusted_value_that_does_not_fit_is_never_shown(project, words):
    run = project.run("invoke", *words)
    assert run.code == 2
    assert "hunter2" not in run.err


CONFIGURATION = """
[tool.aifn]
tools = ["tools.py:pay", "tools.count"]
bind = {user_id = 1, amount = 12345678901234567.890}
context = {user = 1}
provide.sqlite3.Connection = "checks/fakes.py:db"

[tool.aifn.profiles.second]
bind.user_id = 2
context.user = "2"
"""


def test_flags_win_over_a_profile_which_wins_over_the_table(project):
    project.write("pyproject.toml", CONFIGURATION.encode("utf-8-sig"))

    def run(*words):
        return project.run("invoke", *words, cwd="checks").result

    assert run("tools.pay") == ["12345678901234567.890", 1]
    assert run("tools.pay", "--profile", "second") == ["12345678901234567.890", 2]
    assert run("tools.pay", "--profile", "second", "--bind", "user_id=3")[1] == 3
    assert run("tools.pay", "--provide", "user_id=checks.fakes:clock")[1] == 1200
    assert [run("tools.whoami"), run("tools.whoami", "--profile=second")] == [1, 2]
    assert run("tools.count", "table=fake") == 1


def test_a_host_with_no_targets_builds_the_configured_tools(inside):
    inside.write("pyproject.toml", CONFIGURATION)
    assert [each.name for each in aifn.Host.load("second").functions()] == ["pay", "count"]


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (
            "binders = ['env']",
            {},
            "'binders' in .tool.aifn. is not a setting; did you mean .binder.",
        ),
        ("provides = {db = 'a:b'}", {}, 'did you mean "provide"'),
        ("profile = 'a'\n[tool.aifn.profiles.a]\nbindd = {a = 1}", {}, 'did you mean "bind"'),
        ("bind = ['a=1']", {}, "must be a table"),
        ("bind = {usr_id = 1}", {}, 'bind.usr_id in .tool.aifn. matches no.*"user_id"'),
        ("tools = ['tools.now']\nbind = {usr = 1}", {}, "or the configured `tools`"),
        ("limit = {max_depht = 1}", {}, 'did you mean "max_depth"'),
        ("limit = {max_depth = true}", {}, "whole number"),
        ("oops\n", {}, r"pyproject\.toml.*line 2"),
        (
            "tools = ['tools.count']",
            {"provide": {"db": "checks.fakes:db"}},
            "--provide db matches no",
        ),
        ("", {"bind": {"usr_id": "1"}}, '--bind usr_id matches no.*did you mean "user_id"'),
        ("", {"provide": {"user_id": "checks.fakes:clok"}}, 'did you mean "clock"'),
        ("", {"provide": {"user_id": "7"}}, "use --bind"),
        ("", {"provide": {"user_id": "a:b"}, "bind": {"user_id": 1}}, "both bound and provided"),
        ("", {"binder": "servics"}, 'did you mean "services"'),
        ("", {"result_marshaler": "yaml"}, 'did you mean "result-marshaller"'),
        ("", {"disable": "shp"}, 'did you mean "shop"'),
        ("[tool.aifn.profiles.test]", {"profile": "tset"}, 'did you mean "test"'),
    ],
)
def test_a_setting_that_would_do_nothing_fails_before_any_tool_runs(
    inside, table, settings, message
):
    inside.write("pyproject.toml", f"[tool.aifn]\n{table}")
    with pytest.raises(aifn.AifnError, match=message):
        function("tools.pay", **settings)


OWN = """
import aifn

@aifn.tool(
    marshal_arguments=lambda arguments, function: {"n": 42},
    marshal_result=lambda value, declared_type, token: {"n": value["n"], "user": value["user"]},
    configure_parameter_binding=lambda p: (
        aifn.ParameterBinding(lambda *_: "own", True) if p.name == "user" else None
    ),
)
def tool(n: int, user: str):
    return {"n": n, "user": user, "password": "p"}

def aifn_binders():
    show = lambda p: aifn.ParameterBinding(exclude_from_schema=False)
    def answer(text):
        return lambda p: aifn.ParameterBinding(lambda *_: text) if p.name == "user" else None
    return {"show": show, "a": answer("a"), "b": answer("b")}
"""


def test_what_the_user_names_wins_over_a_tools_own_options_but_uncovers_nothing(inside):
    inside.write("own.py", OWN)

    def call(**settings):
        made = function("own.tool", plugin="own", **settings)
        assert list(made.json_schema["properties"]) == ["n"]
        return made.invoke_sync({"n": "1"})

    assert (
        call() == call(binder="show") == call(result_marshaller="json") == {"n": 42, "user": "own"}
    )
    assert call(arg_marshaller="json")["n"] == 1
    assert call(result_marshaller="yaml") == "'n': 42\nuser: own\n"
    assert call(binder=["show", "b", "a"])["user"] == "b"
    assert call(binder="a", bind={"user": "bound"})["user"] == "bound"
    inside.write("pyproject.toml", "[tool.aifn]\nbinder = 'a'\narg-marshaller = 'strict'")
    assert call(binder="b", arg_marshaller="json") == {"n": 1, "user": "b"}
    with pytest.raises(aifn.ArgumentError):
        call()


def test_a_ready_made_function_is_rebuilt_or_else_refuses_a_fake(inside):
    inside.write(
        "ready.py",
        """
        import aifn, tools
        made = aifn.create(tools.pay, requires_approval=True)
        wrapped = aifn.DelegatingAIFunction(made)
        """,
    )
    made = function("ready.made", bind={"user_id": 7})
    assert (made.requires_approval, made.invoke_sync({"amount": 1})) == (True, ["1", 7])
    as_yaml = function("ready.wrapped", result_marshaller="yaml", arg_marshaller="lenient")
    assert as_yaml.invoke_sync({"amount": 1, "user_id": 2}) == "- '1'\n- 2\n"
    with pytest.raises(aifn.AifnError, match="ready-made"):
        function("ready.wrapped", bind={"user_id": 7})


THREADED = """
import sqlite3, threading
db = sqlite3.connect(":memory:")
stuck = threading.Event()
log = []

class Desk:
    def __init__(self):
        self.db, self.calls = sqlite3.connect(":memory:"), 0
    def query(self):
        self.calls += 1
        return [db.execute("select 1").fetchone()[0], threading.get_ident()]
    def stick(self, seconds: int):
        self.calls += 1
        stuck.wait(seconds)
        return self.calls
    def close(self):
        self.db.close()
        log.append(self.calls)
"""


class Wrapping:
    @aifn.hookimpl
    def aifn_wrap_function(self, function):
        class Passing(aifn.DelegatingAIFunction):
            async def invoke(self, arguments=None, *, cancellation=None):
                return await asyncio.create_task(super().invoke(arguments))

        return Passing(function)


def test_a_host_imports_runs_and_closes_on_one_thread_whatever_wraps_a_tool(inside):
    inside.write("threaded.py", THREADED)

    async def main():
        async with aifn.Host.load(plugin=Wrapping()) as host:
            (query,) = host.functions("threaded.Desk.query")
            return [*await asyncio.gather(query.invoke(), query.invoke()), query.invoke_sync()]

    results = asyncio.run(main())
    assert results[0] == results[1] == results[2] != [1, threading.get_ident()]
    assert sys.modules["threaded"].log == [3]


def test_a_host_goes_on_with_new_instances_after_abandoning_a_call(inside, monkeypatch):
    monkeypatch.setattr("aifn.functions.running.GRACE_SECONDS", 0.05)
    inside.write("threaded.py", THREADED)

    async def main():
        async with aifn.Host.load() as host:
            (stick,) = host.functions("threaded.Desk.stick")
            assert await stick.invoke({"seconds": 0}) == 1
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(stick.invoke({"seconds": 30}), 0.2)
            assert await stick.invoke({"seconds": 0}) == 1

    asyncio.run(main())
    threaded = sys.modules["threaded"]
    threaded.stuck.set()
    assert threaded.log == [1]
