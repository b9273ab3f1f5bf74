"""A fake never gives way to the real thing, and no run is green that tested nothing."""

import pytest

from support import junit_failures

each_runner = pytest.mark.parametrize("runner", ["aifn", "pytest"])
PAY = "def charge(live: bool = True) -> str: return 'real' if live else 'fake'"
FAKE = "[tool.aifn]\nbind = {live = false}"


def run_cases(project, runner, *words, **options):
    run = project.pytest if runner == "pytest" else lambda *w, **o: project.run("test", *w, **o)
    return run(*words, **options)


def test_settings_apply_in_a_package_that_has_its_own_pyproject(project):
    project.write("pyproject.toml", '[tool.aifn]\nprovide = {live = "fakes.py:NO"}')
    project.write("fakes.py", "NO = False")
    project.write("pkg/pyproject.toml", "[project]\nname = 'pkg'")
    project.write("pkg/src/pay.py", PAY)
    assert project.run("invoke", "pay.charge", "--save", "a.aifn.yaml", cwd="pkg").result == "fake"
    project.cases("- {tool: pay.charge, returns: fake}", "pkg/b.aifn.yaml")
    assert project.run("test").out.endswith("\n2 passed\n")


def test_a_packages_own_fakes_are_not_passed_over_from_the_root(project):
    project.write("pkg/pyproject.toml", FAKE)
    project.write("pkg/pay.py", PAY)
    run = project.run("invoke", "pkg/pay.py:charge")
    assert (run.code, "run aifn in" in run.err) == (2, True)
    assert project.run("invoke", "pkg/pay.py:charge", "--bind", "live=false").result == "fake"


def test_a_packages_table_for_a_plugin_hides_no_fake(project):
    project.write("pyproject.toml", FAKE)
    project.write("pkg/pyproject.toml", "[tool.aifn.check]")
    project.write("pkg/pay.py", PAY)
    assert "would hide the fakes" in project.run("invoke", "pay.charge", cwd="pkg").err


def test_a_fake_cannot_reach_an_instance_that_is_made_already(project):
    project.write("pyproject.toml", '[tool.aifn]\ntools = ["t.other"]\nprovide = {db = "t:FAKE"}')
    desk = "class Desk:\n def __init__(self, db='real'): ...\n def ask(self): ..."
    project.write("t.py", f"FAKE = 1\ndef other(db): ...\n{desk}\ndesk = Desk()")
    assert [project.run("invoke", t).code for t in ("t:Desk.ask", "t:desk.ask")] == [0, 2]


def test_settings_are_not_taken_from_outside_the_repository(project):
    project.write("pyproject.toml", FAKE)
    project.write("other/.git", "")
    project.write("other/pay.py", PAY)
    assert project.run("invoke", "pay.charge", cwd="other").result == "real"


@pytest.mark.parametrize(
    "table",
    ["tool.aifn-kit", "tool.AIFN", "tool.ai_fn", "tool.afin", "aifn", "tools.aifn", '"tool.aifn"'],
)
def test_a_near_miss_of_the_tables_name_is_an_error(project, table):
    project.write("pyproject.toml", FAKE.replace("tool.aifn", table))
    project.write("pay.py", PAY)
    run = project.run("invoke", "pay.charge")
    assert (run.code, f"[{table}]" in run.err) == (2, True)


def test_another_tools_table_is_no_near_miss(project):
    project.write("pyproject.toml", f"[tool.main]\nx = 1\n[tool.uv.sources]\naifn-kit = 1\n{FAKE}")
    project.write("pay.py", PAY)
    assert project.run("invoke", "pay.charge").result == "fake"


GUARDS = """
import os, socket, pytest

def guard(scope):
    @pytest.fixture(autouse=True, scope=scope)
    def fixture():
        os.environ[scope] = "fake"
        yield
        del os.environ[scope]
    return fixture

a, b, c, d, e = map(guard, ["session", "package", "module", "class", "function"])

@pytest.fixture(autouse=True, params=["one", "two"])
def isolated(request, monkeypatch, tmp_path):
    monkeypatch.setattr("tools.SERVICE", "fake")
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.chdir(tmp_path)
"""
GUARDED = """
import os
SERVICE = "real"
def where():
    open("written", "w").close()
    return [SERVICE, *(os.getenv(s) for s in ["session", "package", "module", "class", "function"])]
"""


@each_runner
def test_autouse_fixtures_of_every_scope_apply(project, runner):
    project.write("pyproject.toml", "")
    project.write("tests/conftest.py", GUARDS)
    project.write("src/tools.py", GUARDED)
    case = "- {tool: tools.where, timeout: 30, returns: [fake, fake, fake, fake, fake, fake]}"
    project.cases(case, "tests/deep/a.aifn.yaml")
    run = run_cases(project, runner)
    assert (run.code, "2 passed" in run.out) == (0, True), run.out
    assert not (project.root / "written").exists()


@pytest.mark.skipif(pytest.version_tuple < (8, 4), reason="`-p` ignores `pythonpath` there")
def test_a_guard_applies_from_any_folder_and_through_pytests_configuration(project):
    project.write(".git", "")
    project.write("pytest.ini", "[pytest]\npythonpath = .\naddopts = -p guard")
    project.write("guard.py", "import os\nos.environ['WHERE'] = 'fake'")
    project.write("pkg/tools.py", "import os\ndef where(): return os.getenv('WHERE')")
    project.cases("- {tool: tools.where, returns: fake}", "pkg/a.aifn.yaml")
    assert project.run("test", cwd="pkg").out == "1 passed\n"


def test_a_guard_that_the_environment_names_applies(project):
    project.install("guards", {"guard": "import os\nos.environ['WHERE'] = 'fake'"})
    project.write("tools.py", "import os\ndef where(): return os.getenv('WHERE')")
    project.cases("- {tool: tools.where, returns: fake}")
    assert project.run("test", env={"PYTEST_PLUGINS": "guard"}).code == 0


def test_saving_says_that_fixtures_do_not_guard_its_call(project):
    project.write("tests/conftest.py", GUARDS)
    run = project.run("invoke", "shop.view_cart", "--save", "tests/a.aifn.yaml")
    assert "the fixtures in tests/conftest.py apply only when cases run" in run.err


def test_through_pytest_the_flags_and_reports_are_aifns(project):
    project.write("conftest.py", "")
    project.write("test_other.py", "def test(): assert False")
    project.write("pay.py", PAY)
    file = project.cases("""
        - {name: one, tool: pay.charge, returns: fake}
        - {name: two, tool: pay.charge, returns: old}
    """)
    run = project.run("test", "--bind", "live=false", "--json", "--junit", "out.xml")
    rows = [(row["name"], row["line"], row["status"]) for row in run.json["result"]["cases"]]
    assert (run.code, rows) == (1, [("one", 4, "passed"), ("two", 5, "failed")])
    assert 'expected "old", got "fake"' in junit_failures(project.root / "out.xml")["two"]
    assert project.run("test", "-k", "TWO", "--update").out.endswith("\n1 updated\n")
    assert "returns: real" in file.read_text()
    assert project.run("test", "--bind", "lve=1").code == 2


@pytest.mark.parametrize(
    ("conftest", "code", "message"),
    [
        ("import missing", 2, "No module named 'missing'"),
        ("@pytest.fixture(autouse=True)\ndef f(): raise OSError('no db')", 1, "OSError: no db"),
        ("@pytest.fixture(autouse=True)\ndef f(): yield; assert 0, 'dirty'", 1, "dirty"),
        ("def pytest_collection_modifyitems(items): items.clear()", 1, "selected none"),
        ("def pytest_configure(config): config.option.setuponly = True", 1, "did not run it"),
        ("def pytest_sessionfinish(session): session.exitstatus = 1", 1, "pytest failed"),
    ],
)
def test_whatever_pytest_finds_wrong_is_reported(project, conftest, code, message):
    project.write("conftest.py", f"import pytest\n{conftest}")
    project.write("pay.py", PAY)
    project.cases("- {tool: pay.charge, returns: real}")
    run = project.run("test")
    assert (run.code, message in run.out + run.err) == (code, True), run


STORE = """
import aifn
class Store(list): ...
def store():
    yield Store()
    print("closed")
def add(rows: Store, name: str): rows.append(name)
def names(rows: Store = aifn.FromServices()): return rows
def aifn_services(services): services.add_factory(Store, lambda: 1 / 0)
"""


def test_what_a_provided_factory_makes_lasts_for_a_case_or_a_session(project):
    project.write("tools.py", STORE)
    steps = "steps: [{tool: tools.add, args: {name: a}}, {tool: tools.names, returns: [a]}]"
    project.cases(f"- {{{steps}}}\n" * 2)
    run = project.run("test", "-s", "--provide", "Store=tools:store")
    assert (run.code, run.out.count("closed")) == (0, 2)
    run = project.run("repl", "tools", "--provide", "Store=tools:store", stdin="add name=a\nnames")
    assert (run.out.splitlines()[-1], run.err) == ('{"ok":true,"result":["a"]}', "closed\n")


@each_runner
def test_no_case_file_is_skipped_in_silence(project, runner):
    project.write("pyproject.toml", "")
    project.write("pay.py", PAY)
    case = "- {tool: pay.charge, returns: real}"
    for folder in ("tests/build", "tests/dist/deep", "../elsewhere", "build/lib", ".hidden"):
        project.cases(case, f"{folder}/a.aifn.yaml")
    project.cases(case, "tests/b_aifn.yaml")
    project.write("tests/build/test_no.py", "assert False")
    (project.root / "linked").symlink_to("../elsewhere")
    run = run_cases(project, runner)
    assert (run.code, "3 passed" in run.out) == (0, True), run.out
    for name in ("build/lib/a.aifn.yaml", ".hidden/a.aifn.yaml", "tests/b_aifn.yaml"):
        assert name in run.out + run.err


def test_links_that_loop_or_lead_nowhere(project):
    project.write("pay.py", PAY)
    project.cases("- {tool: pay.charge, returns: real}")
    (project.root / "loop").symlink_to(".")
    assert project.run("test").out.endswith("\n1 passed\n")
    (project.root / "gone.aifn.yaml").symlink_to("nowhere")
    assert project.run("test").code == 2


BROKEN = {
    "a module": '[tool.aifn]\ntools = ["pay", "nosuch"]',
    "a tool": '[tool.aifn]\ntools = ["pay", "odd"]',
    "a server": '[tool.aifn.mcp.gone]\ncommand = "no-such-program"',
    "a server beside tools": 'tool.aifn = {tools = ["pay"], mcp.gone.command = "no-such-program"}',
}


@pytest.mark.parametrize("broken", BROKEN)
def test_a_check_fails_if_something_configured_is_broken(project, broken):
    project.write("pyproject.toml", BROKEN[broken])
    project.write("pay.py", PAY)
    project.write("odd.py", "def odd(x: 'Missing'): ...")
    project.cases("- {tool: pay.charge, returns: real}")
    for run in (project.run("check", "--dialect", "mcp"), project.run("test"), project.pytest()):
        assert run.code in (1, 2)
        assert any(word in run.out + run.err for word in ("nosuch", "Missing", "no-such-program"))


def test_with_no_target_check_says_what_it_checked(project):
    assert "checks only the installed or configured namespaces: shop" in project.run("check").err


def test_a_key_among_a_parameters_examples_is_left_out(project):
    field = 'Field(examples=[os.environ["API_KEY"], "demo"])'
    imports = "import os\nfrom typing import Annotated\nfrom pydantic import Field"
    project.write("keyed.py", f"{imports}\ndef f(who: Annotated[str, {field}]): ...")
    project.env["API_KEY"] = "Zq81hT9xKm42Lp77"
    out = project.run("schema", "keyed.f").out
    assert ("demo" in out, "Zq81" in out) == (True, False)


def test_a_bare_exception_type_is_not_met_before_the_tool_has_run(project):
    project.write(
        "desk.py",
        """
        import os
        from fastapi import Depends

        class Desk:
            def __init__(self): os.environ["NO_SUCH_VARIABLE"]
            def find(self, key: str): return {}[key]

        def user(): raise PermissionError("not signed in")
        def mine(who: str = Depends(user)): return who
        def own(key: str): return {}[key]
        """,
    )
    project.cases("""
        - {name: constructor, tool: "desk:Desk.find", args: {key: a}, raises: KeyError}
        - {name: dependency, tool: desk.mine, raises: PermissionError}
        - {name: meant, tool: desk.mine, raises: "PermissionError: not signed in"}
        - {name: own, tool: desk.own, args: {key: a}, raises: KeyError}
    """)
    cases = project.run("test", "--json").json["result"]["cases"]
    assert [case["status"] for case in cases] == ["failed", "failed", "passed", "passed"]
    assert "the tool never ran" in cases[0]["error"]["message"]
