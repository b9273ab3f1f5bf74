"""The frameworks of `nox -s frameworks`: beside their real agents, and under aifn's commands.

Each source defines the tools `add` and `share`, and a helper that must not be listed. Where the
framework keeps state, it has `count` too. None has an agent, as those in `parity/` do.
"""

import json
import sys
from pathlib import Path

import pytest

QUIET = json.loads((Path(__file__).parent / "quiet.json").read_text())
FUNCTIONS = '''
{0}
def add(a: int, b: int = 1) -> str:
    """Add.

    Args:
        a: One.
        b: The other.
    """
    return str(a + b)

{0}
def share(people: int) -> str:
    """Share.

    Args:
        people: How many.
    """
    return str(1 / people)

def helper(): ...
'''


def source(head, decorator, tail=""):
    return f"{head}\n{FUNCTIONS.format(decorator)}\n{tail}\n"


def counter(decorator, parameter, state, store="state['n'] = n"):
    body = f"'Count.'; state = {state}; n = (state.get('n') or 0) + 1; {store}; return str(n)"
    return f"{decorator}\ndef count({parameter}): {body}"


SOURCES = {
    "anthropic": source("from anthropic import beta_tool", "@beta_tool"),
    "google": source(
        "from google.adk.tools import FunctionTool",
        "@FunctionTool",
        counter("@FunctionTool", "tool_context", "tool_context.state"),
    ),
    "microsoft": source("from agent_framework import tool", "@tool"),
    "llama_index": source(
        "from llama_index.core.tools import FunctionTool", "@FunctionTool.from_defaults"
    ),
    "strands": source(
        "from strands import tool",
        "@tool",
        counter("@tool", "agent", "agent.state", "state.set('n', n)"),
    ),
    "smolagents": source("from smolagents import tool", "@tool"),
    "crewai": source("from crewai.tools import tool", "@tool"),
    "agno": source(
        "from agno.tools import tool",
        "@tool",
        counter("@tool", "run_context", "run_context.session_state"),
    ),
    "dspy": source("import dspy", "@dspy.Tool"),
    "mcp 1": source(
        "from mcp.server.fastmcp import FastMCP\nserver = FastMCP('desk')",
        "@server.tool(annotations={'destructiveHint': False})",
    ),
    "claude": """
from claude_agent_sdk import tool

def text(value): return {"content": [{"type": "text", "text": str(value)}]}

@tool("add", "Add.", {"a": int, "b": int})
async def add(given): return text(given["a"] + given["b"])

@tool("share", "Share.", {"people": int})
async def share(given): return text(1 / given["people"])

def helper(): ...
""",
}


@pytest.mark.parametrize("framework", [name for name in SOURCES if name != "mcp 1"])
def test_a_call_gives_what_the_real_agent_shows_its_model(project, framework):
    compare = Path(__file__).with_name("parity") / "compare.py"
    run = project.run(compare, framework, command=sys.executable, env={"HOME": str(project.root)})
    assert run.out.endswith("they agree\n"), run.out + run.err


@pytest.mark.parametrize("framework", SOURCES)
def test_a_session_tells_each_kind_of_failure(project, framework):
    project.env |= QUIET | {"HOME": str(project.root.parent)}
    project.write("desk.py", SOURCES[framework])
    lines = ["add a=1 b=2", "add b=2", "share people=0", "helper", ":list"]
    run = project.run("repl", "desk", stdin="\n".join(lines))
    added, *failed = map(json.loads, run.out.splitlines())
    assert [each["error"]["kind"] for each in failed] == ["arguments", "tool", "target"], run.err
    assert ("division by zero" in run.err, "Add." in run.err) == (True, True)
    assert added["result"] == "3"


@pytest.mark.parametrize("framework", SOURCES)
def test_the_other_commands_work(project, framework):
    project.env |= QUIET | {"HOME": str(project.root.parent)}
    project.write("desk.py", SOURCES[framework])
    cases = ["- {tool: desk.add, args: {b: 1}, refused: a}"]
    counted = "- steps: [{tool: desk.count, returns: '1'}, {tool: desk.count, returns: '2'}]"
    cases += [counted] * 2 if "def count" in SOURCES[framework] else []
    project.cases("\n".join(cases))
    tested = project.run("test")
    assert f"{len(cases)} passed" in tested.out, tested.out + tested.err
    assert project.run("snapshot", "desk", "--output", "contract.json").code == 0
    assert project.run("check", "desk", "--dialect", "anthropic").code == 0
    fuzzed = project.run("fuzz", "desk.share", "--examples", "30", "--timeout", "20")
    assert "people:=0" in fuzzed.out or framework == "mcp 1", fuzzed.out + fuzzed.err
