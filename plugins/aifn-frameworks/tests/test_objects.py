"""Objects as targets of `aifn_host`, under the test's own mocks."""

import asyncio
import contextlib
import contextvars
import functools
import importlib
import importlib.util
import sqlite3
import traceback
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

import aifn

USER = contextvars.ContextVar("user", default="nobody")


@pytest.fixture(params=["mcp", "fastmcp"])
def new_server(request):
    if request.param == "fastmcp":
        return pytest.importorskip("fastmcp").FastMCP
    if importlib.util.find_spec("mcp.server.mcpserver"):
        return importlib.import_module("mcp.server.mcpserver").MCPServer
    return importlib.import_module("mcp.server.fastmcp").FastMCP


@pytest.fixture
def server(new_server):
    return new_server("desk")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def test_a_registered_function_is_judged_by_its_server(aifn_host, server):
    store = Mock()

    @server.tool(name="read_names")
    def names(limit: int) -> list[str]:
        return store.read(limit)

    function = aifn_host.function(names)
    store.read.return_value = ["a"]
    assert (function.name, function.invoke_sync({"limit": True})) == ("read_names", ["a"])
    store.read.assert_called_once_with(1)  # aifn itself would have refused `true`.
    with pytest.raises(aifn.ArgumentError, match="limit"):
        function.invoke_sync({})
    store.read.return_value = "Error: down"
    with pytest.raises(aifn.AifnError, match=r"Error: down|Error executing tool"):
        function.invoke_sync({"limit": 1})


def test_a_failure_has_the_tools_own_exception_as_its_cause(aifn_host, server):
    failure = OSError("the store is down")

    @server.tool()
    def read() -> str:
        raise failure

    with pytest.raises(aifn.ToolError) as caught:
        aifn_host.function(read).invoke_sync()
    assert caught.value.__cause__ is failure
    assert traceback.extract_tb(failure.__traceback__)[-1].name == "read"


def test_a_sync_tool_has_the_tests_thread_and_context(aifn_host, server):
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:

        @server.tool()
        def who() -> str:
            return connection.execute("select ?", [USER.get()]).fetchone()[0]

        function = aifn_host.function(who)
        token = USER.set("ada")
        assert function.invoke_sync() == "ada"
        USER.reset(token)
        assert function.invoke_sync() == "nobody"


@pytest.mark.anyio
async def test_overlapping_calls_have_the_tests_loop_and_their_own_context(aifn_host, server):
    loop, both, send = asyncio.get_running_loop(), asyncio.Barrier(2), AsyncMock()

    @server.tool()
    async def who() -> str:
        assert asyncio.get_running_loop() is loop
        await both.wait()
        await send()
        return USER.get()

    async def call_as(user):
        USER.set(user)
        return await aifn_host.function(who).invoke()

    assert await asyncio.gather(call_as("ada"), call_as("bo")) == ["ada", "bo"]
    assert send.await_count == 2


@pytest.fixture
def events(new_server):
    happened = []
    yield happened
    assert happened == ["start", "call", "call", "end"]


@pytest.fixture
def with_lifespan(new_server, events):
    @contextlib.asynccontextmanager
    async def lifespan(_):
        events.append("start")
        yield {}
        events.append("end")

    server = new_server("desk", lifespan=lifespan)
    server.tool(name="note")(lambda: events.append("call"))
    return server


def test_a_lifespan_lasts_from_the_first_call_to_the_end(events, aifn_host, with_lifespan):
    note = aifn_host.function(with_lifespan)
    assert events == []
    note.invoke_sync()
    aifn_host.function(with_lifespan).invoke_sync()


@pytest.mark.anyio
async def test_a_lifespan_ends_after_an_async_test_too(events, aifn_host, with_lifespan):
    await aifn_host.function(with_lifespan).invoke()
    await aifn_host.function(with_lifespan).invoke()
    assert events == ["start", "call", "call"]


def test_a_server_is_found_for_a_method_behind_a_decorator_and_out_of_sight(aifn_host, new_server):
    class Desk:
        def __init__(self):
            self.server = new_server("desk")
            self.server.tool(name="registered")(self.double)

        def double(self, n: int) -> int:
            return 2 * n

    desk = Desk()
    logged = functools.wraps(desk.double)(lambda n: desk.double(n))
    assert [f.name for f in aifn_host.functions(desk.double, logged)] == ["registered"] * 2


def test_the_nearest_server_is_chosen_and_a_tie_is_an_error(aifn_host, new_server):
    def ping() -> str:
        return "pong"

    far = SimpleNamespace(server=new_server("far"))
    far.server.tool(name="far_ping")(ping)
    near = new_server("near")
    near.tool()(ping)
    assert aifn_host.function(ping).name == "ping"
    _other = far.server
    with pytest.raises(aifn.AifnError, match="'ping' on 'near' and 'far_ping' on 'far'"):
        aifn_host.function(ping)


def test_a_group_lists_its_tools_as_they_are_now(aifn_host, server):
    server.tool(name="one")(lambda: "1")
    assert aifn_host.function(server).name == "one"
    server.tool(name="two")(lambda: "2")
    with pytest.raises(aifn.AifnError, match=r"one and two; .* function\(target, 'one'\)"):
        aifn_host.function(server)
    assert aifn_host.function(server, "two").invoke_sync() == "2"
    with pytest.raises(aifn.AifnError, match="no tool 'twoo'; did you mean"):
        aifn_host.function(server, "twoo")


def test_each_tool_from_a_factory_is_its_own(aifn_host):
    tool = pytest.importorskip("langchain_core.tools").tool

    def make(prefix):
        @tool
        def greet(name: str) -> str:
            """Greet."""
            return prefix + name

        return greet

    greetings = [aifn_host.function(make(p)).invoke_sync({"name": "!"}) for p in "abc"]
    assert greetings == ["a!", "b!", "c!"]
    assert [f.name for f in aifn_host.functions([make("a")])] == ["greet"]
    with pytest.raises(aifn.DefinitionError, match=r"aifn_host\.function") as caught:
        aifn.create(make("a"))
    assert "install" not in str(caught.value).lower()


@pytest.mark.aifn(context={"deps": 7})
def test_an_agents_function_is_called_through_the_agent(aifn_host):
    framework = pytest.importorskip("pydantic_ai")
    agent = framework.Agent(deps_type=int)

    @agent.tool
    def user(ctx: framework.RunContext[int]) -> int:
        return ctx.deps

    assert aifn_host.function(user).invoke_sync() == 7


def test_a_function_on_no_server_is_a_plain_tool(aifn_host, server):
    def double(n: int) -> int:
        return 2 * n

    with pytest.raises(aifn.ArgumentError, match="expected an integer"):
        aifn_host.function(double).invoke_sync({"n": True})
    with pytest.raises(aifn.AifnError, match="None is not a function"):
        aifn_host.function(None)


@pytest.mark.aifn(disable=["frameworks"])
def test_a_server_is_not_skipped_for_want_of_the_plugin(aifn_host, server):
    @server.tool()
    def ping() -> str:
        return "pong"

    with pytest.raises(aifn.AifnError, match="aifn-frameworks"):
        aifn_host.function(ping)


def test_a_servers_tool_object_is_a_target_even_on_no_server(aifn_host):
    def double(n: int) -> int:
        return 2 * n

    for module in ("fastmcp.tools", "mcp.server.mcpserver.tools"):
        tool = pytest.importorskip(module).Tool.from_function(double, name="twice")
        assert aifn_host.function(tool).invoke_sync({"n": True}) == 2
