"""`patch` replaces what a tool creates for itself, in every command, and is undone afterwards."""

import json

import pytest

from support import junit_failures

PATCH = "store.db.connect=fakes:connect"
CONFIGURED = '[tool.aifn]\npatch = {"store.db.connect" = "fakes:connect"}\n'


@pytest.fixture
def shop(project):
    project.write("store/__init__.py", "")
    project.write(
        "store/db.py",
        """
        LIMIT = 5
        def connect(): return "real"
        class Client:
            @staticmethod
            def get(): return "real"
        """,
    )
    project.write(
        "t.py",
        """
        from store import db
        from store.db import LIMIT, Client, connect as opened
        OTHER = 5
        AT_IMPORT = opened()
        def default(open=opened): return open()
        def ways() -> str: return " ".join({db.connect(), opened(), default()})
        def at_import() -> str: return AT_IMPORT
        def limits() -> list[int]: return [LIMIT, OTHER]
        def get() -> str: return Client().get()
        def late() -> str:
            import later
            return later.connect()
        class Desk:
            def __init__(self): self.db = opened()
            def used(self) -> str: return self.db
        """,
    )
    project.write("later.py", "from store.db import connect")
    project.write(
        "fakes.py",
        """
        from store.db import connect as real
        NINE = 9
        def connect(*_): return "fake"
        def spy(): return f"spied {real()}"
        """,
    )
    return project


def results(run):
    return [each.get("result", "failed") for each in map(json.loads, run.out.splitlines())]


def test_a_cases_patch_reaches_every_copy_and_ends_with_the_case(shop):
    shop.cases("""
        - {tool: t.ways, returns: real}
        - {tool: t.ways, patch: &fake {store.db.connect: "fakes:connect"}, returns: fake}
        - {tool: t.Desk.used, patch: *fake, returns: fake}
        - {tool: t.late, patch: *fake, returns: fake}
        - {tool: t.late, returns: real}
        - {tool: t.ways, patch: {store.db.connect: "fakes:spy"}, returns: spied real}
        - {tool: t.limits, patch: {store.db.LIMIT: "fakes:NINE"}, returns: [9, 5]}
        - {tool: t.late, patch: {t.opened: "fakes:connect"}, returns: real}
        - {tool: t.get, patch: {store.db.Client.get: "fakes:connect"}, returns: fake}
        - {tool: t.get, returns: real}
        - {tool: t.ways, returns: real}
    """)
    assert "11 passed" in shop.run("test").out


def test_copies_of_one_fake_each_get_their_own_real_thing_back(shop):
    shop.write("mail.py", "def send(): return 'mail'")
    shop.write("sms.py", "def send(): return 'sms'")
    shop.write(
        "both.py",
        """
        from mail import send as one
        from sms import send as other
        def f() -> list[str]: return [one(), other()]
        """,
    )
    shop.cases("""
        - tool: both.f
          patch: {mail.send: "fakes:connect", sms.send: "fakes:connect"}
          returns: [fake, fake]
        - {tool: both.f, returns: [mail, sms]}
    """)
    assert "2 passed" in shop.run("test").out


def test_a_patch_that_would_not_take_effect_is_an_error(shop):
    shop.write(
        "own.py",
        """
        from fastapi import Depends
        from store.db import connect
        def fake(): return "fake"
        def f() -> str: return connect()
        def session(db=Depends(connect)): return db
        def g(db=Depends(session)) -> str: return db
        """,
    )
    shop.write("early.py", "import own\nfrom fakes import connect")
    shop.cases("""
        - {tool: own.f, patch: {store.db.connect: "own:fake"}, returns: real}
        - {tool: own.g, patch: {store.db.connect: "early:connect"}, returns: real}
        - {tool: t.ways, patch: {t.ways: "fakes:connect"}, returns: fake}
        - {tool: t.ways, patch: {store.db.conect: "fakes:connect"}, returns: real}
        - {tool: t.ways, patch: {store.db.connect: fakes}, returns: real}
        - {tool: t.ways, patch: {store: "fakes:connect"}, returns: real}
        - {tool: t.ways, patch: {store.db.connect: "fakes:connect", x.y: "fakes:spy"}, returns: a}
        - {tool: t.ways, returns: real}
    """)
    out = shop.run("test").out
    assert "7 failed, 1 passed" in out
    for hint in ("module of its own", "use `provide`", "the tool itself", 'mean "connect"'):
        assert hint in out


def test_a_patch_precedes_the_import_and_is_saved(shop):
    saved = shop.run("invoke", "t.at_import", "--patch", PATCH, "--save", "my.aifn.yaml")
    assert saved.result == "fake"
    assert "1 passed" in shop.run("test").out


def test_a_server_in_another_process_is_not_called_without_its_patch(shop):
    server = f"s={shop.command} serve t.ways"
    run = shop.run("invoke", "s.ways", "--mcp", server, "--patch", PATCH, "--yes")
    assert run.code == 2
    assert "another process" in run.err
    assert shop.run("invoke", "s.ways", "--mcp", f"{server} --patch {PATCH}", "-y").result == "fake"


def test_another_projects_patches_are_not_ignored(shop):
    shop.write("inner/pyproject.toml", CONFIGURED)
    shop.write("inner/tool.py", "def f() -> int: return 1")
    assert "sets fakes" in shop.run("invoke", "inner/tool.py:f").err


def test_the_repl_keeps_a_patch_through_a_reload_until_it_is_removed(shop):
    lines = [
        *("ways", f":patch {PATCH}", "ways", ":context a=1", "ways", ":reload", "ways"),
        *(":patch store.db.connect=fakes:spy", "ways", ":patch -store.db.connect", "ways"),
        *(":patch store.db.conect=fakes:spy", "ways"),
    ]
    run = shop.run("repl", "t.ways", stdin="\n".join(lines))
    assert results(run) == ["real", "fake", "fake", "fake", "spied real", "real", "failed"]


def test_under_pytest_a_fixtures_patch_wins_and_nothing_is_left_behind(shop):
    shop.write("pyproject.toml", CONFIGURED + '[tool.pytest.ini_options]\npythonpath = ["."]')
    shop.write(
        "conftest.py",
        """
        from unittest import mock
        import pytest, t
        @pytest.fixture
        def monkeyed(monkeypatch): monkeypatch.setattr("store.db.connect", lambda: "fixture")
        @pytest.fixture
        def mocked():
            with mock.patch("store.db.connect", return_value="fixture"):
                yield
        @pytest.fixture
        def own(): return lambda: "own"
        """,
    )
    shop.cases("""
        - {tool: t.ways, fixtures: monkeyed, returns: fixture}
        - {tool: t.ways, fixtures: mocked, returns: fixture}
        - {tool: t.ways, returns: fake}
        - {tool: t.ways, fixtures: mocked, patch: {store.db.connect: !fixture own}, returns: own}
    """)
    shop.write(
        "test_t.py",
        """
        import asyncio
        import aifn, t
        def test_host(aifn_host, monkeypatch):
            assert aifn_host.functions("t.ways")[0].invoke_sync() == "fake"
            monkeypatch.setattr("store.db.connect", lambda: "own")
        def test_hosts_may_close_in_any_order():
            first, second = (aifn.Host.load(patch={"store.db.connect": f}) for f in (str, int))
            first.functions("t.ways"), second.functions("t.ways")
            asyncio.run(first.aclose())
            assert t.opened is t.db.connect is int
            asyncio.run(second.aclose())
        def test_all_is_undone(): assert t.ways() == "real"
        """,
    )
    run = shop.pytest()
    assert "7 passed" in run.out, run.out


@pytest.mark.parametrize("through_pytest", [False, True])
def test_what_a_module_built_in_one_case_does_not_reach_a_case_with_other_patches(
    shop, through_pytest
):
    if through_pytest:
        shop.write("conftest.py", "")
    patched = "patch: {store.db.connect: 'fakes:connect'}"
    shop.cases(
        f"""
        - {{name: before, tool: t.at_import, returns: real}}
        - {{name: patched, tool: t.at_import, {patched}, returns: fake}}
        - {{name: after, tool: t.at_import, returns: real}}
        """
    )
    assert shop.run("test").out.splitlines()[-1] == "3 passed"


BUILT_EARLIER = """
import functools
from store import db
from store.db import LIMIT, connect
class Pool:
    def __init__(self): self.db = self._open()
    def _open(self): return connect()
    @classmethod
    def make(cls): return cls()
class Lazy:
    def get(self): return connect()
def helper(): return db.connect()
DIRECT, TWICE = connect(), 2 * LIMIT
HELPED = helper()
POOL = Pool.make()
TABLE = {"open": connect}
LAZY = Lazy()
LATER = [helper, lambda: connect()]
copy = connect
single = None
@functools.cache
def cached(): return connect()
def singleton():
    global single
    if single is None: single = connect()
    return single

def direct(): return DIRECT
def helped(): return HELPED
def pool(): return POOL.db
def table(): return TABLE["open"]()
def default(got: str = connect()): return got
def imported():
    from t import at_import
    return at_import()
def lazy(): return LAZY.get()
def later(): return LATER[0]() and LATER[1]()
def copied(): return copy()
def shadowed(DIRECT: str = ""): return DIRECT or connect()
def fresh(): return Pool().db
"""
PATCHED = "patch: {store.db.connect: 'fakes:connect'}"


def test_a_case_fails_if_its_patch_comes_too_late_for_what_the_tool_uses(shop):
    shop.write("u.py", BUILT_EARLIER)
    shop.write("pytest.ini", "[pytest]\npythonpath = .")
    shop.write(
        "conftest.py",
        """
        import pytest, t, u
        @pytest.fixture
        def own(monkeypatch): monkeypatch.setattr(u, "DIRECT", "fake")
        """,
    )
    stale = "direct helped pool table default imported".split()
    sound = "lazy later copied shadowed fresh cached singleton".split()
    cases = [f"name: {n}, tool: u.{n}, {PATCHED}, returns: real" for n in stale]
    cases += [f"name: ok, tool: u.{n}, {PATCHED}, returns: fake" for n in sound * 2]
    cases += [f"name: {n}, tool: u.{n}, returns: fake" for n in ("cached", "singleton")]
    cases += [
        f"name: ok, tool: u.direct, fixtures: own, {PATCHED}, returns: fake",
        "name: ok, tool: u.direct, patch: {u.DIRECT: 'fakes:NINE'}, returns: 9",
        "name: ok, tool: u.direct, returns: real",
    ]
    shop.cases("".join(f"- {{{case}}}\n" for case in cases))
    shop.pytest("--junitxml", "out.xml")
    failed = {name: text for name, text in junit_failures(shop.root / "out.xml").items() if text}
    assert failed.keys() == {*stale, "cached", "singleton"}, failed
    assert all("was built from" in text for text in failed.values())
    assert "u.DIRECT was built from the real store.db.connect" in failed["direct"]
    assert "u.single was built from another case's fake" in failed["singleton"]


def test_a_singleton_in_a_class_attribute_is_not_shared_between_patches(shop):
    shop.write(
        "u.py",
        """
        from store.db import connect
        class Pool:
            _shared = None
            def __init__(self): self.db = connect()
            @classmethod
            def get(cls):
                if cls._shared is None: cls._shared = cls()
                return cls._shared
        def use(): return Pool.get().db
        """,
    )
    shop.write("conftest.py", "")
    patched = f"- {{tool: u.use, {PATCHED}, returns: fake}}\n"
    shop.cases(f"- {{tool: u.use, returns: real}}\n{patched}{patched}")
    assert shop.run("test").out.splitlines()[-1] == "3 passed"


def test_a_patch_comes_too_late_for_what_its_own_module_builds(shop):
    shop.write("u.py", "def connect(): return 'real'\nDB = connect()\ndef get(): return DB")
    shop.cases("- {tool: u.get, patch: {u.connect: 'fakes:connect'}, returns: real}")
    assert "u.DB was built from the real u.connect" in shop.run("test").out
