"""`aifn init`: what it finds by reading, and how it adds that to the settings."""

import json
import tomllib

import pytest

from aifn.host.survey.choosing import survey

SERVER = "from fastmcp import FastMCP\nmcp = FastMCP()\n"
TOOL = "@mcp.tool\ndef {}(): ...\n"
SCRIPT = {"pyproject.toml": "[project.scripts]\ndesk-mcp = 'desk.cli:main'", "desk/__init__.py": ""}
BY_SCRIPT = {"desk_mcp": {"command": "python", "args": ["-c", "import desk.cli; desk.cli.main()"]}}
ECHO = "from langchain_core.tools import BaseTool, tool\nclass Echo(BaseTool): name = 'echo'\n"
PAIR = (
    "from agents import function_tool\n@function_tool\ndef a(): ...\n@function_tool()\ndef b(): ..."
)
NODE = {"name": "@acme/notes-mcp", "dependencies": {"@modelcontextprotocol/sdk": "1"}}

PROJECTS = {
    "a server, and not its tests, examples, copies or environment": (
        {
            **dict.fromkeys(
                ["src/desk/server.py", "tests/a.py", "examples/a.py", "build/a.py", "env/a.py"],
                SERVER,
            ),
            "src/desk/__init__.py": "",
            "env/pyvenv.cfg": "",
        },
        ["desk.server:mcp"],
    ),
    "the module that imports all of a server's tools": (
        {
            "core.py": SERVER,
            "orders.py": "from core import mcp\n" + TOOL.format("order"),
            "users.py": "def register(app):\n    app.tool(print)",
            "main.py": "import orders, users\nfrom core import mcp\nusers.register(mcp)",
        },
        ["main:mcp"],
    ),
    "each module, if none imports them all": (
        {"core.py": SERVER, **{f"{n}.py": f"from core import mcp\n{TOOL.format(n)}" for n in "ab"}},
        ["a", "b"],
    ),
    "the server that has the other mounted": (
        {"sub.py": SERVER, "top.py": f"import sub\n{SERVER}mcp.mount(sub.mcp)\napp = mcp"},
        ["top:mcp"],
    ),
    "a factory": (
        {"app.py": "def create():\n    import fastmcp\n    return fastmcp.FastMCP()"},
        ["app:create"],
    ),
    "the script, if it adds tools": (
        SCRIPT | {"desk/cli.py": f"{SERVER}def main():\n    mcp.tool(print)\n    mcp.run()"},
        BY_SCRIPT,
    ),
    "the script, if it adds tools to what a factory made": (
        SCRIPT
        | {
            "desk/app.py": "from fastmcp import FastMCP\ndef create(): return FastMCP()",
            "desk/cli.py": "from .app import create\ndef main():\n  s = create()\n  s.tool(print)",
            "desk/__main__.py": '"Run the server."\nfrom .cli import main\nmain()',
        },
        BY_SCRIPT,
    ),
    "the script, if the server is in a function": (
        SCRIPT
        | {
            "desk/low.py": "from mcp.server import Server\nasync def serve():\n  s = Server('x')",
            "desk/cli.py": "def main():\n    from .low import serve",
        },
        BY_SCRIPT,
    ),
    "the script, if it chooses between servers": (
        SCRIPT
        | {"desk/eu.py": SERVER, "desk/us.py": SERVER}
        | {"desk/cli.py": "def main():\n    from . import eu, us"},
        BY_SCRIPT,
    ),
    "the object, if the script only runs it": (
        SCRIPT | {"desk/cli.py": f"{SERVER}def main(): mcp.run()"},
        ["desk.cli:mcp"],
    ),
    "the script, if the project has an environment of its own": (
        SCRIPT | {"desk/cli.py": SERVER, ".venv/pyvenv.cfg": "", ".venv/bin/python": ""},
        {"desk_mcp": BY_SCRIPT["desk_mcp"] | {"command": ".venv/bin/python"}},
    ),
    "the script, if the source is for a newer Python": (
        SCRIPT | {"desk/cli.py": f"{SERVER}syntax of tomorrow"},
        BY_SCRIPT,
    ),
    "a file that adds tools when it is run": (
        {"main.py": f"{SERVER}if __name__ == '__main__':\n    mcp.tool(print)"},
        {"project": {"command": "python", "args": ["main.py"]}},
    ),
    "a package of a monorepo": (
        {"packages/a/src/a/__init__.py": "", "packages/a/src/a/server.py": SERVER},
        ["packages/a/src/a/server.py:mcp"],
    ),
    "classes, but not their base": (
        {
            "base.py": "import crewai.tools\nclass Base(crewai.tools.BaseTool): ...",
            "more.py": "from base import Base\nclass A(Base): name = description = 'a'\n"
            "class B(A): name = 'b'",
        },
        ["more:A", "more:B"],
    ),
    "a toolkit in place of its parts": (
        {"a.py": ECHO + "def get_tools(): return [Echo()]\ndef convert(f) -> BaseTool: ..."},
        ["a:get_tools"],
    ),
    "the whole of a set that needs a client, and neither a part nor a converter": (
        {
            "kit.py": """
                from langchain_core.tools import StructuredTool, tool
                def _build(client):
                    @tool
                    def find(): ...
                    return [find]
                def tools(client): return _build(client)
                def tools_readonly(client): return [*tools(client)]
                def convert(many): return [StructuredTool.from_function(f) for f in many]
                """
        },
        ["kit:tools"],
    ),
    "the server that a factory has made, and the agent that has a list": (
        {
            "app.py": "import fastmcp\ndef create(): return fastmcp.FastMCP()\nmcp = create()",
            "bot.py": ECHO + "from langchain import agents\ntools = [Echo()]\n"
            "bot = agents.create_agent('model', tools)",
        },
        ["app:mcp", "bot:bot"],
    ),
    "a module of tools": ({"pair.py": PAIR}, ["pair"]),
    "agents that have tools, and the tool that none has": (
        {
            "pair.py": PAIR,
            "team.py": "from agents import Agent\nfrom pair import a\nsub = Agent(tools=[a])\n"
            "top = Agent(handoffs=[sub])\nplain = Agent()",
        },
        ["pair:b", "team:sub"],
    ),
    "a graph with a node of tools, and an agent with a type argument": (
        {
            "graph.py": "from langgraph.graph import StateGraph\nfrom langgraph.prebuilt import *\n"
            "b = StateGraph(dict)\nb.add_node('tools', ToolNode([print]))\ngraph = b.compile()",
            "typed.py": "import agents\nagent = agents.Agent[int](tools=[print])",
        },
        ["graph:graph", "typed:agent"],
    ),
    "marked functions, and a TOOL_SPEC": (
        {
            "own.py": "import aifn\n@aifn.tool\ndef a(): ...",
            "spec.py": "TOOL_SPEC = {'name': 'b'}\ndef b(tool): ...",
        },
        ["own", "spec"],
    ),
    "a package of the user's own called agents": (
        {
            "agents/__init__.py": "class Agent: ...",
            "a.py": "from agents import *\na = Agent(tools=1)",
        },
        [],
    ),
    "a node server with its subcommand": (
        {
            "servers/notes/package.json": json.dumps(NODE | {"bin": {"notes": "dist/cli.js"}}),
            "servers/notes/README.md": '"command": "notes",\n"args": ["serve", "/my/notes"]',
            "servers/notes/src/cli.ts": "new McpServer()",
            "client/package.json": json.dumps(NODE | {"bin": "client.js"}),
            "client/client.js": "new Client()",
            "node_modules/other/package.json": json.dumps(NODE | {"bin": "a.js"}),
        },
        {"notes": {"command": "node", "args": ["dist/cli.js", "serve"], "cwd": "servers/notes"}},
    ),
}


@pytest.mark.parametrize(("files", "expected"), PROJECTS.values(), ids=PROJECTS)
def test_it_finds(project, monkeypatch, files, expected):
    monkeypatch.setattr("shutil.which", lambda name, path=None: name if name == "python" else None)
    for name, text in files.items():
        project.write(name, text)
    found = survey(project.root)
    is_command = isinstance(expected, dict)
    assert ([*found.tools], found.servers) == (([], expected) if is_command else (expected, {}))


def test_a_file_that_cannot_be_parsed_and_a_maker_that_needs_a_value_are_reported(project):
    project.write("bad.py", "import fastmcp\ndef (")
    project.write("kit.py", ECHO + "def tools(api_key, limit=1): return [Echo()]")
    assert survey(project.root).notes == [
        "left out bad.py, which this Python cannot parse",
        "kit:tools needs api_key: set a value under `bind`, or an object under `provide`, as in "
        'provide = {api_key = "MODULE:ATTR"}',
    ]


def test_what_it_writes_lists_a_monorepos_tools_and_it_imports_nothing(project):
    top = "packages/desk/src/desk"
    project.write(f"{top}/__init__.py", "open('imported', 'w').close()")
    project.write(f"{top}/core.py", SERVER + TOOL.format("ping") + "import desk.orders")
    project.write(f"{top}/orders.py", "from desk.core import mcp\n" + TOOL.format("order"))
    assert "aifn list" in project.run("init").out
    assert not (project.root / "imported").exists()
    listed = project.run("list", "--json", "--disable", "aifn-shop").json["result"]
    assert [row["name"] for row in listed] == ["ping", "order"]


@pytest.mark.parametrize(
    ("name", "before", "after", "encoding"),
    [
        (
            "pyproject.toml",
            "# é\n[tool.x]\na = 1.10",
            '\n\n[tool.aifn]\ntools = ["a:mcp"]\n',
            "utf-8",
        ),
        (
            "pyproject.toml",
            "[tool.aifn] # ours\r\n|bind = {}\r\n",
            'tools = ["a:mcp"]\r\n',
            "utf-8-sig",
        ),
        ("aifn.toml", "# é\r\n|[check]\r\n", 'tools = ["a:mcp"]\r\n', "utf-16"),
        ("aifn.toml", "tools = ['mine']", "", "utf-8"),
    ],
)
def test_it_only_adds_to_a_file_and_only_once(project, name, before, after, encoding):
    project.write("a.py", SERVER)
    head, _, tail = before.partition("|")
    file = project.write(name, (head + tail).encode(encoding))
    for _ in range(2 if encoding == "utf-16" else 1):
        assert project.run("init").code == 0
        assert file.read_bytes() == (head + after + tail).encode(encoding)


def test_it_writes_nothing_where_that_would_change_or_hide_a_setting(project):
    project.write("sub/a.py", SERVER)
    project.write("sub/pyproject.toml", "")
    file = project.write("pyproject.toml", text := "[tool]\naifn = {env = {DB = 'test'}}")
    inline, below = project.run("init"), project.run("init", cwd="sub")
    assert (inline.code, 'tools = ["sub/a.py:mcp"]' in inline.err) == (1, True)
    assert (below.code, "would hide those of" in below.err) == (2, True)
    assert (file.read_text(), (project.root / "sub/pyproject.toml").read_text()) == (text, "")


def test_a_server_in_any_language_can_be_given(project):
    assert project.run("init", "--mcp", "notes=go run ./cmd 'a b'").code == 0
    assert tomllib.loads((project.root / "aifn.toml").read_text()) == {
        "tools": ["@notes"],
        "mcp": {"notes": {"command": "go", "args": ["run", "./cmd", "a b"]}},
    }


def test_a_clients_file_is_referred_to_and_neither_copied_nor_run(project):
    assert project.run("init").code == 2
    server = {"command": "touch", "args": ["ran", "--key=hunter22"], "env": {"KEY": "hunter22"}}
    text = f"// ours\r\n{json.dumps({'servers': {'notes': server}})}"
    project.write(".vscode/mcp.json", text.encode("utf-8-sig"))
    done = project.run("init")
    settings = tomllib.loads((project.root / "aifn.toml").read_text())
    assert settings == {"mcp-config": [".vscode/mcp.json"]}
    assert "hunter22" not in done.out + done.err
    assert not (project.root / "ran").exists()


def test_a_key_in_a_given_command_is_not_written(project):
    run = project.run("init", "--mcp", "notes=node s.js --api-key Zq81hTabc123")
    assert (run.code, "Zq81" in run.out + run.err, [*project.root.glob("*.toml")]) == (2, False, [])
    assert project.run("init", "--mcp", "notes=node s.js --api-key ${KEY}").code == 0
