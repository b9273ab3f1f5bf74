"""Tools in the forms that their authors keep them in: classes, toolkits, lists and factories."""

import sys

import pytest

import aifn

KINDS = """
from langchain_core.tools import BaseTool, BaseToolkit

def helper(): ...

class Base(BaseTool):
    description: str = "A tool."
    def _run(self, text: str) -> str: return text

class Echo(Base):
    name: str = "echo"

class Greet(Base):
    name: str = "greet"
    greeting: str = "hi"
    def _run(self, name: str) -> str: return f"{self.greeting} {name}"
"""
KITS = """
from langchain_core.tools import BaseToolkit
from kinds import Echo, Greet

class Kit(BaseToolkit):
    def get_tools(self): return [Echo(), Greet(greeting="hello")]

class Client:
    def connect(self): ...
    def as_tools(self):
        tools = []
        tools.append(Echo())
        return tools

def _unclear(): return globals()["Kit"]()
"""
SERVER = """
from mcp.server.mcpserver import MCPServer

def helper(): ...

def create_server(greeting="hi"):
    server, seen = None, []
    server = MCPServer("x")
    @server.tool()
    def greet(name: str) -> dict[str, str]:
        seen.append(name)
        return {"text": f"{greeting} {len(seen)}"}
    return server

def main():
    create_server().run()
"""
FILES = {
    "kinds.py": KINDS,
    "kits.py": KITS,
    "app.py": SERVER,
    "listed.py": "import kinds\ndef shout(text: str): ...\ndef helper(): ...\n"
    "tools = [shout, kinds.Echo()]\nsizes = [1, 2]",
    "twice.py": "import kits\nkit = kits.Kit()\ntools = kit.get_tools()",
    "makers.py": """
        from app import create_server
        async def later(): return create_server()
        def declared() -> "list[BaseTool]": return eval("[Echo()]")
        from kinds import BaseTool, Echo
        class Wrapper:
            def __init__(self): self._server = create_server()
            def run(self): ...
        def agent():
            from pydantic_ai import Agent
            def ask(question: str): ...
            return Agent(tools=[ask])
        def keyed(api_key: str): return [Echo()]
        """,
    "hidden.py": """
        def helper(): ...
        def serve():
            from mcp.server import Server
            Server("x")
        """,
    "adds.py": "def register(mcp):\n    @mcp.tool()\n    def one(): ...",
    "model.py": """
        from langchain_core.language_models.fake_chat_models import FakeChatModel
        model = FakeChatModel()
        """,
    "desk/__init__.py": "",
    "desk/core.py": "from fastmcp import FastMCP\nmcp = FastMCP()\n@mcp.tool\ndef ping(): ...",
    "desk/orders.py": "from .core import mcp\n@mcp.tool(name='order')\ndef get_order(): ...",
    "desk/users.py": "from .core import mcp\n@mcp.tool\ndef user(): ...",
    "desk/main.py": "from .core import mcp\nfrom . import orders, users",
}


@pytest.fixture
def load(inside):
    for name, source in FILES.items():
        inside.write(name, source)
    hosts = []

    def load(**settings):
        hosts.append(aifn.Host.load(**settings))
        return hosts[-1]

    yield load
    for host in hosts:
        host.resources.close()


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ("kinds:Echo", "echo"),
        ("kinds", "echo greet"),
        ("kinds.greet", "greet"),
        ("kits:Kit", "echo greet"),
        ("kits:Kit.greet", "greet"),
        ("kits:Client", "echo"),
        ("kits:_unclear()", "echo greet"),
        ("listed", "shout echo"),
        ("twice", "echo greet"),
        ("app", "greet"),
        ("app.py:create_server", "greet"),
        ("makers:later", "greet"),
        ("makers:declared", "echo"),
        ("makers:Wrapper", "greet"),
        ("makers:agent", "ask"),
        ("desk.orders desk.users", "order user"),
        ("desk.main", "ping order user"),
        ("desk.main desk.core", "ping order user ping order user"),
    ],
)
def test_a_target_has_just_the_tools_that_a_model_would_get(load, targets, expected):
    assert [function.name for function in load().functions(*targets.split())] == expected.split()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("hidden", "hidden.serve sets up a server but does not return it"),
        ("adds", "adds.register sets up a server"),
        ("makers", "can make several servers; name one: makers.later or makers.Wrapper"),
        ("makers:keyed", "keyed needs api_key to make its tools; pass --bind api_key=VALUE"),
        ("model:model", "holds no tools"),
    ],
)
def test_what_would_give_a_wrong_list_is_refused(load, target, message):
    with pytest.raises(aifn.AifnError, match=message):
        load().functions(target)


def test_without_the_plugin_a_tools_class_is_refused(load):
    with pytest.raises(aifn.AifnError, match="needs the plugin aifn-frameworks"):
        load(disable=["aifn-frameworks"]).functions("kits:Kit")


def test_bind_fills_a_constructor_but_not_the_frameworks_own_fields(load):
    greet = load(bind={"greeting": "yo", "name": "Ann"}).function("kinds:Greet")
    assert (greet.name, greet.invoke_sync()) == ("greet", "yo Ann")


def test_a_factory_is_called_once_for_each_case_with_its_settings(project):
    project.write("app.py", SERVER)
    step = "{tool: 'app:create_server.greet', args: {name: a}, returns: {text: %s}}"
    project.cases(
        f"""
        - {{name: one, approve: true, steps: [{step % "hi 1"}, {step % "hi 2"}]}}
        - {{name: two, approve: true, steps: [{step % "hi 1"}]}}
        - {{name: own, approve: true, bind: {{greeting: yo}}, steps: [{step % "yo 1"}]}}
        """
    )
    done = project.run("test")
    assert (done.code, "3 passed" in done.out) == (0, True), done.out + done.err


@pytest.mark.parametrize(
    "head",
    ["from fastmcp import FastMCP", "from mcp.server.mcpserver import MCPServer as FastMCP"],
)
def test_an_exit_in_a_served_tool_fails_that_call_alone(load, inside, head, capfd):
    tools = "@mcp.tool()\ndef bye(): raise SystemExit(3)\n@mcp.tool()\ndef one() -> str: return 'a'"
    inside.write("leaves.py", f"{head}\nmcp = FastMCP('x')\n{tools}")
    bye, one = load().functions("leaves")
    with pytest.raises(ConnectionError, match=r"called sys.exit\(3\) in .*leaves.py, line 4"):
        bye.invoke_sync()
    assert one.invoke_sync() == "a"
    assert "Traceback" not in capfd.readouterr().err


def test_a_lifespan_that_crashes_is_shown_with_its_place(load, inside):
    inside.write(
        "broken.py",
        """
        import contextlib
        from mcp.server.mcpserver import MCPServer
        @contextlib.asynccontextmanager
        async def lifespan(server): yield {}["key"]
        mcp = MCPServer("x", lifespan=lifespan)
        """,
    )
    with pytest.raises(aifn.AifnError, match=r"(?s)broken.py\", line 5.*\nKeyError: 'key'"):
        load().functions("broken")


def test_a_framework_that_lacks_what_is_imported_is_named_with_its_version(load, inside):
    inside.write("newer.py", "from mcp.server.of_tomorrow import Server")
    with pytest.raises(aifn.AifnError, match=r"The installed mcp \d\S+ may be too old"):
        load().functions("newer")


def test_a_listing_fails_if_a_server_crashes_and_keeps_the_lines_of_its_traceback(project):
    done = project.run("list", "--mcp", f"s={sys.executable} -c 1/0")
    assert done.code == 2
    assert "\nZeroDivisionError: division by zero" in done.err
    assert "shop.quote" in done.out


def test_a_listing_shows_the_other_targets_beside_one_that_fails(project):
    project.write("aifn.toml", 'tools = ["@s", "bad", "good"]\nmcp = {s = "no-such-program"}')
    project.write("bad.py", "1 / 0")
    project.write("good.py", "def one(): ...")
    done = project.run("list")
    assert (done.code, "good.one()" in done.out, done.err.count("error:")) == (2, True, 2)


def test_a_tool_in_a_list_is_not_taken_for_the_lists_method(inside):
    inside.write(
        "listed.py",
        """
        from langchain_core.tools import StructuredTool
        TOOLS = [StructuredTool.from_function(lambda: "done", name="clear", description="Clear.")]
        """,
    )
    assert aifn.Host.load().function("listed:TOOLS.clear").invoke_sync() == "done"


def test_a_server_objects_resources_and_prompts_are_targets_and_are_fuzzed(project):
    project.write(
        "app.py",
        """
        from mcp.server.mcpserver import MCPServer
        server, notes = MCPServer("s"), {"1": "milk"}
        @server.tool()
        def count() -> int: return len(notes)
        @server.resource("note://{key}")
        def note(key: str) -> str: return notes[key]
        @server.resource("stats://all")
        def stats() -> str: return str(misspelt)
        @server.prompt()
        def greet(name: str) -> str: return f"Hello {name}"
        """,
    )
    project.cases("""
        - {tool: app.resources/read, args: {uri: "note://1"}, returns: milk}
        - tool: app:server.prompts/get
          args: {name: greet, arguments: {name: you}}
          contains: [{content: {text: Hello you}}]
        - {name: never sent, tool: app.resources/read, args: {}, refused: uri}
    """)
    out = project.run("test").out
    assert (out.splitlines()[-1], "client could not make" in out) == ("1 failed, 2 passed", True)
    out = project.run("fuzz", "app", "--examples=10").out
    assert (out.count("FINDING"), "NameError" in out, "stats://all" in out) == (1, True, True)
