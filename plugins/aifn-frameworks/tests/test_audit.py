"""`pytest --aifn-audit`, and what `aifn check` can tell of a server without a call."""

import re
from importlib import metadata, util

SDK = "mcpserver import MCPServer" if metadata.version("mcp") >= "2" else "fastmcp import FastMCP"
FRAMEWORKS = {
    "sdk": f"from mcp.server.{SDK} as Server, Context\ntool = Server('s').tool()",
    "fastmcp": "from fastmcp import FastMCP, Context\ntool = FastMCP('s').tool",
    "marked": "import aifn\ntool, Context = aifn.tool, aifn.CancellationToken",
}
INSTALLED = [name for name in FRAMEWORKS if name != "fastmcp" or util.find_spec(name)]
TOOLS = """
import datetime, warnings
from typing import Annotated
from pydantic import AfterValidator, BaseModel, Field

def store(): raise OSError("the real store")
def checked(key):
    store_key(key)
    if key.startswith("bad"): raise ValueError(f"{key} is revoked")
    return key
def store_key(key): pass

class Item(BaseModel):
    count: int

@tool
def length(name: str) -> int: return store().length(name)
@tool
async def fetch(ctx: Context, item: Item, limit: int = 1, spare: int = 0) -> list[int]:
    return [item.count] if limit else "none"
@tool
def echo(text: str) -> str: return text
@tool
def outer() -> str: return str(echo(5))
@tool
def delete(force: bool = Field(default=False)) -> bool: return bool(force)
@tool
def when(day: datetime.date) -> str: return str(day)
@tool
def login(api_key: Annotated[str, AfterValidator(checked)]) -> None: pass
@tool
def old() -> None: warnings.warn("old", DeprecationWarning, stacklevel=2)
@tool
def idle() -> None: pass
"""
SOUND = """
import asyncio, datetime, inspect, pytest
from unittest.mock import Mock, patch
from {0} import *

def test_injected_mocks_and_later_changes_are_no_faults():
    item = Item(count=1)
    result = asyncio.run(fetch(Mock(), item, limit=2))
    result.append("later")
    item.count = "later"
def test_nested_calls_are_not_judged(): assert outer() == "5"
def test_declared_types_are_no_faults(): when(datetime.date(2020, 1, 2))
def test_a_mock_as_a_result_is_left_alone():
    with patch("{0}.store") as store:
        assert not length("k").mock_calls
        store.assert_called_once()
def test_validators_do_not_touch_the_mocks():
    with patch("{0}.store_key") as store_key:
        login("good")
        store_key.assert_not_called()
def test_functions_look_the_same():
    assert inspect.iscoroutinefunction(fetch) and not inspect.iscoroutinefunction(echo)
    assert [*inspect.signature(echo).parameters] == ["text"]
    assert "return text" in inspect.getsource(echo)
    fetch(Mock(), Item(count=1)).close()
    with pytest.warns(DeprecationWarning) as caught: old()
    assert caught[0].filename == __file__
@pytest.mark.xfail(strict=True)
def test_failing_tests_are_not_judged(): assert echo(5) == "5"
"""
FAULTY = """
import asyncio, pytest
from unittest.mock import Mock, patch
from {0} import *

def test_error_text():
    with patch("{0}.store") as store:
        store().length.return_value = "Error: down"
        assert length("k") == "Error: down"
def test_async_error_text(): asyncio.run(fetch(None, Item(count=1), 0))
def test_wrong_type(): assert echo([5]) == [5]
def test_mock(): asyncio.run(fetch(None, Mock(count=1)))
def test_flag(): assert delete()
def test_converted(): when("2020-01-02")
def test_secret(): login("bad" + "Zq81x7Lm42Pw90Tt")
def test_missing():
    with pytest.raises(TypeError): fetch()
"""


def run_audit(project, *flags):
    """Load only the plugins that matter, since the others take seconds."""
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return project.pytest("-p", "aifn", "-p", "xdist", "--aifn-audit", *flags, env=env)


def audit(project, tests, *flags):
    """Run the same tests on the same tools in each framework, and give the audit's section."""
    for name in INSTALLED:
        source = FRAMEWORKS[name] + TOOLS
        project.write(f"{name}_tools.py", source)
        project.write(f"test_{name}.py", tests.format(f"{name}_tools"))
    done = run_audit(project, "-v", "-W", "error", *flags)
    assert " failed" not in done.out.splitlines()[-1], done.out
    return done.code, done.out.partition(" aifn audit ")[2]


def places(report):
    lines = re.findall(r"(?m)^  (\S.*?) ((?:result|arguments)[\w.]*): ", report)
    return {f"{tool} {path}" for tools, path in lines for tool in re.split(", | and ", tools)}


def in_each_framework(*places):
    return {f"{name}_tools:{place}" for name in INSTALLED for place in places}


def test_sound_tests_pass_unchanged_with_no_finding(project):
    code, report = audit(project, SOUND)
    count = len(INSTALLED)
    assert code == 0, report
    assert f"{7 * count} direct calls judged: 0 errors, 0 warnings; {count} results not" in report
    (tools,) = re.findall("No test calls (.*)", report)
    assert tools.count("idle") == tools.count("delete") == count
    assert "fetch" not in tools
    assert report.count("fetch(spare)") == count
    assert "(ctx)" not in report


def test_each_framework_judges_its_calls_and_workers_report_together(project):
    code, report = audit(project, FAULTY, "-n", "2")
    errors, warnings = report.split("Calls that no model could make:")
    assert code == 1
    assert places(errors) == in_each_framework("fetch result", "length result"), report
    assert places(warnings) == in_each_framework(
        "delete arguments.force",
        "echo arguments.text",
        "fetch arguments",
        "fetch arguments.item",
        "login arguments.api_key",
        "when arguments.day",
    ), report
    assert "is revoked" in report
    assert "Zq81x7" not in report


def test_an_audit_of_nothing_says_so(project):
    project.write("test_it.py", "def test_it(): assert 1")
    assert "no tool was seen" in run_audit(project).out
    project.write(
        "test_it.py",
        """
        import aifn
        @aifn.tool
        def one() -> int: return "one"
        def test_it(): aifn.create(one, marshal_result=lambda *_: 1).invoke_sync()
        """,
    )
    assert "no passing test called" in run_audit(project).out


def test_marked_tools_are_judged_with_their_decorators_and_settings(project):
    project.write("pyproject.toml", '[tool.aifn.provide]\ndb = "app:Db"')
    project.write(
        "app.py",
        """
        import aifn, functools
        class Db: pass
        def as_number(function):
            @functools.wraps(function)
            def wrapper(): return int(function())
            return wrapper
        @as_number
        @aifn.tool
        def size() -> int: return "3"
        class Desk:
            def __init__(self, name="desk"): pass
            @aifn.tool
            def find(self, key: str, db: Db) -> int: return key
        """,
    )
    project.write(
        "test_it.py",
        """
        from unittest.mock import Mock
        import app
        def test_it():
            assert app.size() == 3
            assert app.Desk().find("k", Mock()) == "k"
        """,
    )
    done = run_audit(project)
    assert "2 direct calls judged: 1 error, 0 warnings" in done.out, done.out
    assert "Desk.find result" in done.out


def test_check_finds_a_visible_context_and_text_that_is_parsed(project):
    source = f"""
        from mcp.server.{SDK} as Server, Context
        from mcp.types import CallToolResult
        import datetime
        server = Server("s")
        @server.tool()
        def bad(ctx: CallToolResult, value: str | bytes | int) -> None: "Do."
        @server.tool()
        def good(
            ctx: Context, context: str, either: str | dict, day: datetime.date, tags: list[str]
        ) -> None: "Do."
    """
    project.write("app.py", source)
    checked = project.run("check", "app", "--dialect", "mcp").out
    found = re.findall(r"\[([\w-]+)\].*\n +app\.(\w+ [\w.]+):", checked)
    assert sorted(found) == [
        ("json-text", "bad arguments.value"),
        ("visible-context", "bad arguments.ctx"),
    ], checked
    assert "good arguments" not in checked
