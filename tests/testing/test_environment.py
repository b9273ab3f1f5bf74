"""Each case and each test sees the environment variables that are meant for it, or fails."""

import asyncio
import os
import textwrap

import pytest

import aifn

READERS = {
    "at import": "DB = os.getenv('DB', 'real')\ndef db(): return DB",
    "all at import": "ALL = dict(os.environ)\ndef db(): return ALL.get('DB', 'real')",
    "into a cache": (
        "@functools.cache\ndef _db(): return os.getenv('DB', 'real')\ndef db(): return _db()"
    ),
}
VARYING = """
    - {name: before, tool: t.db, returns: real}
    - {name: own, tool: t.db, env: {DB: !var tmp}, returns: !var tmp}
    - {name: after, tool: t.db, returns: real}
"""
LIVE = "import os\ndef db(): return os.getenv('DB', 'unset')"


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("conftest", [None, "import t"])
def test_a_case_gets_a_new_process_if_its_env_would_come_too_late(project, reader, conftest):
    project.write("t.py", f"import functools, os\n{READERS[reader]}")
    if conftest:
        project.write("conftest.py", conftest)
    project.cases(VARYING)
    assert project.run("test").out == "3 passed\n"


@pytest.mark.parametrize("reader", READERS)
def test_bare_pytest_fails_such_a_case_before_it_calls_anything(project, reader):
    project.write("t.py", f"import functools, os\n{READERS[reader]}")
    project.cases(VARYING)
    out = project.pytest().out
    assert ("1 failed, 2 passed" in out, "t read DB" in out) == (True, True)


def test_cases_share_a_process_if_the_variable_is_read_in_each_call(project):
    project.write("t.py", LIVE.replace("unset", "real") + "\nopen('imports', 'a').write('x')")
    project.cases(VARYING)
    assert project.run("test").out == "3 passed\n"
    assert (project.root / "imports").read_text() == "x"


def test_a_fixture_beats_the_projects_env_and_a_case_beats_both(project):
    project.write("t.py", LIVE)
    project.write("pyproject.toml", "[tool.aifn]\nenv = {DB = 'project'}")
    project.write(
        "conftest.py",
        """
        import pytest
        @pytest.fixture
        def fake(monkeypatch): monkeypatch.setenv('DB', 'fixture')
        """,
    )
    project.write(
        "test_t.py",
        """
        def test(fake, aifn_host):
            assert aifn_host.functions('t.db')[0].invoke_sync() == 'fixture'
        """,
    )
    project.cases("""
        - {name: fixture, tool: t.db, fixtures: fake, returns: fixture}
        - {name: case, tool: t.db, fixtures: fake, env: {DB: case}, returns: case}
        - {name: project, tool: t.db, returns: project}
    """)
    assert project.run("test").out == "3 passed\n"
    assert "4 passed" in project.pytest().out


def test_a_profiles_env_ends_with_its_test(project):
    project.write("t.py", LIVE)
    project.write("pyproject.toml", "[tool.aifn.profiles.staging]\nenv = {DB = 'staging'}")
    project.write(
        "test_t.py",
        """
        import os, pytest
        @pytest.mark.aifn(profile="staging")
        def test_one(monkeypatch, aifn_host):
            assert aifn_host.functions("t.db")[0].invoke_sync() == "staging"
            monkeypatch.setenv("DB", "other")
        def test_two(): assert "DB" not in os.environ
        """,
    )
    assert "2 passed" in project.pytest().out


def test_hosts_that_overlap_restore_the_environment_in_any_order(inside):
    inside.write("t.py", LIVE)
    first, second = (aifn.Host.load(env={"DB": name}) for name in ("first", "second"))
    (db,) = first.functions("t.db")
    asyncio.run(first.aclose())
    assert os.environ["DB"] == "second"
    asyncio.run(second.aclose())
    assert "DB" not in os.environ
    assert db.invoke_sync() == "first"
    asyncio.run(first.aclose())
    assert "DB" not in os.environ


def monorepo(project, **settings):
    project.write("pytest.ini", "")
    for name, (env, expected) in settings.items():
        project.write(f"{name}/pyproject.toml", f"[tool.aifn]\nenv = {{{env}}}")
        project.write(f"{name}/{name}_tools.py", LIVE)
        project.cases(f"- {{tool: {name}_tools.db, returns: {expected}}}", f"{name}/my.aifn.yaml")


@pytest.mark.parametrize("paths", [[], ["a", "b"]])
def test_pytest_refuses_projects_that_disagree_and_aifn_test_runs_them_apart(project, paths):
    monorepo(project, a=("DB = 'a'", "a"), b=("DB = 'b'", "b"))
    for name in "ab":
        project.write(f"{name}/conftest.py", f"import os\nassert os.environ['DB'] == '{name}'")
    run = project.pytest(*paths)
    assert (run.code, "gives it another value" in run.err) == (4, True)
    assert project.run("test", *paths).out.endswith("\n2 passed\n")
    assert project.pytest("b").code == 0


def test_a_case_never_sees_another_projects_env(project):
    monorepo(project, a=("DB = 'a'", "a"), b=("OTHER = 'b'", "shell"))
    assert "2 passed" in project.pytest(env={"DB": "shell"}).out


def test_pytest_refuses_a_projects_env_that_comes_after_the_import(project):
    monorepo(project, a=("DB = 'a'", "a"))
    project.write("shared.py", "import os\nDB = os.getenv('DB')")
    project.write("conftest.py", "import shared")
    run = project.pytest()
    assert (run.code, "shared has already read it" in run.err) == (4, True)


def test_the_setting_env_never_undoes_what_a_conftest_has_set(project):
    monorepo(project, a=("DB = 'a'", "conftest"))
    project.write("conftest.py", "import os\nos.environ['DB'] = 'conftest'")
    assert "1 passed" in project.pytest().out


KEEPERS = """
import functools, os

class _Store:
    one = None
    @classmethod
    def get(cls):
        if cls.one is None:
            cls.one = os.getenv("SINGLETON", "real")
        return cls.one
    @functools.cached_property
    def url(self): return os.getenv("PROPERTY", "real")
    @classmethod
    @functools.cache
    def cached(cls): return os.getenv("METHOD", "real")

def _lazily():
    kept = None
    def get():
        nonlocal kept
        kept = kept or os.getenv("CLOSURE", "real")
        return kept
    return get

_store, _table, _get, _url = _Store(), {}, _lazily(), None

def _connect():
    global _url
    if _url is None:
        _url = os.getenv("LAZY", "real")
    return _url

def lazy(): return _connect()

def singleton(): return _Store.get()
def property(): return _store.url
def method(): return _Store.cached()
def table(): return _table.setdefault("url", os.getenv("TABLE", "real"))
def closure(): return _get()
"""


KEPT = ("lazy", "singleton", "property", "method", "table", "closure")


def twice_each(names):
    return "".join(
        f"- {{tool: keep.{name}, returns: real}}\n"
        f"- {{tool: keep.{name}, env: {{{name.upper()}: fake}}, returns: fake}}\n"
        for name in names
    )


def test_a_value_that_a_call_has_stored_does_not_beat_a_later_env(project):
    project.write("keep.py", KEEPERS)
    project.cases(twice_each(KEPT))
    assert project.run("test").out.splitlines()[-1] == "12 passed"
    out = project.pytest("--tb=line").out
    assert "6 failed, 6 passed" in out
    assert all(f"keep read {name.upper()} in" in out for name in KEPT)


def test_plain_pytest_runs_a_case_if_nothing_is_kept_any_more(project):
    more = """
        class Client:
            url = None
            def get(self):
                self.url = self.url or os.getenv("FRESH", "real")
                return self.url

        def fresh(): return Client().get()

        def logged():
            _store.last = value = os.getenv("LOGGED", "real")
            return value
    """
    project.write("keep.py", KEEPERS + textwrap.dedent(more))
    project.write(
        "conftest.py",
        """
        import keep, pytest

        @pytest.fixture(autouse=True)
        def reset():
            keep._url = keep._Store.one = None
            keep._table.clear()
            vars(keep._store).pop("url", None)
        """,
    )
    project.cases(twice_each(("lazy", "singleton", "property", "table", "fresh", "logged")))
    assert "12 passed" in project.pytest().out
