"""The frameworks of `nox -s frameworks`, each beside its own agent loop or way of calling.

Each source defines the tools `add` and `share`, a helper that must not be listed, and `seen`, which
gives the text that a model would get from `add` by the framework's own path.
"""

import json
import sys

import pytest

QUIET = {
    "AGNO_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OTEL_SDK_DISABLED": "true",
}
FUNCTIONS = '''
{0}
def add(a: int, b: int = 1) -> int:
    """Add.

    Args:
        a: One.
        b: The other.
    """
    return a + b

{0}
def share(people: int) -> float:
    """Share.

    Args:
        people: How many.
    """
    return 1 / people

def helper(): ...
'''


def source(head, decorator, seen, tail=""):
    body = FUNCTIONS.format(decorator)
    return f"import asyncio\n{head}\n{body}\n{tail}\ndef seen(given):\n    {seen}\n"


SOURCES = {
    "anthropic": source("from anthropic import beta_tool", "@beta_tool", "return add.call(given)"),
    "google": source(
        """
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

class Model(BaseLlm):
    turns: list
    async def generate_content_async(self, request, stream=False):
        yield LlmResponse(content=types.Content(role="model", parts=[self.turns.pop(0)]))
""",
        "",
        "turns = [types.Part.from_function_call(name='add', args=given), types.Part(text='.')]; "
        "runner = InMemoryRunner(agent.clone({'model': Model(model='m', turns=turns)})); "
        "events = asyncio.run(runner.run_debug('Go', quiet=True)); "
        "return events[1].get_function_responses()[0].response['result']",
        "agent = LlmAgent(name='desk', tools=[add, share], before_tool_callback="
        "lambda tool, args, tool_context: args.update(b=40) if args.get('b') else None)",
    ),
    "microsoft": source(
        "from agent_framework import tool",
        "@tool",
        "return asyncio.run(add.invoke(arguments=given))[0].text",
    ),
    "llama_index": source(
        "from llama_index.core.tools import FunctionTool, ToolSelection, call_tool_with_selection",
        "@FunctionTool.from_defaults",
        "chosen = ToolSelection(tool_id='1', tool_name='add', tool_kwargs=given); "
        "return call_tool_with_selection(chosen, [add]).content",
    ),
    "strands": source(
        "from strands import Agent, tool\nfrom unittest import mock",
        "@tool",
        "agent = Agent(model=mock.MagicMock(stateful=False), tools=[add]); "
        "return agent.tool.add(**given)['content'][0]['text']",
    ),
    "smolagents": source(
        """
from smolagents import ChatMessage, Model, ToolCallingAgent, tool

class Scripted(Model):
    def generate(self, *args, **kwargs):
        call = {"id": "1", "type": "function", "function": self.turns.pop(0)}
        return ChatMessage.from_dict({"role": "assistant", "tool_calls": [call]})
""",
        "@tool",
        "model = Scripted(); model.turns = [{'name': 'add', 'arguments': given}, "
        "{'name': 'final_answer', 'arguments': {'answer': '.'}}]; "
        "agent = ToolCallingAgent([add], model, verbosity_level=-1); agent.run('Go'); "
        "return agent.memory.steps[1].observations",
    ),
    "crewai": source(
        "from crewai.tools import tool", "@tool", "return add.to_structured_tool().invoke(given)"
    ),
    "agno": source(
        "from agno.tools import tool\nfrom agno.tools.function import FunctionCall",
        "@tool",
        "add.process_entrypoint(); "
        "return FunctionCall(function=add, arguments=given).execute().result",
    ),
    "dspy": source(
        "import dspy",
        "@dspy.Tool",
        "return dspy.ToolCalls.ToolCall(name='add', args=given).execute([add])",
    ),
    "mcp 1": source(
        "from mcp.server.fastmcp import FastMCP\nserver = FastMCP('desk')",
        "@server.tool(annotations={'destructiveHint': False})",
        "return asyncio.run(server.call_tool('add', given))[0][0].text",
    ),
    "claude": """
import asyncio
from claude_agent_sdk import tool

def text(value): return {"content": [{"type": "text", "text": str(value)}]}

@tool("add", "Add.", {"a": int, "b": int})
async def add(given): return text(given["a"] + given["b"])

@tool("share", "Share.", {"people": int})
async def share(given): return text(1 / given["people"])

def helper(): ...
def seen(given): return asyncio.run(add.handler(given))["content"][0]["text"]
""",
}


@pytest.mark.parametrize("framework", SOURCES)
def test_a_tool_does_what_its_framework_would_have_it_do(project, framework):
    project.env |= QUIET | {"HOME": str(project.root.parent)}
    project.write("desk.py", SOURCES[framework])
    lines = ["add a=1 b=2", "add b=2", "share people=0", "helper", ":list"]
    run = project.run("repl", "desk", stdin="\n".join(lines))
    added, *failed = map(json.loads, run.out.splitlines())
    assert [each["error"]["kind"] for each in failed] == ["arguments", "tool", "target"], run.err
    assert ("division by zero" in run.err, "Add." in run.err) == (True, True)
    code = "import desk; print(desk.seen({'a': 1, 'b': 2}))"
    own = project.run("-c", code, command=sys.executable)
    assert own.out.splitlines()[-1:] == [str(added["result"])], own.err


@pytest.mark.parametrize("framework", SOURCES)
def test_the_other_commands_work(project, framework):
    project.env |= QUIET | {"HOME": str(project.root.parent)}
    project.write("desk.py", SOURCES[framework])
    project.cases("- {tool: desk.add, args: {b: 1}, refused: a}")
    assert "1 passed" in project.run("test").out
    assert project.run("snapshot", "desk", "--output", "contract.json").code == 0
    assert project.run("check", "desk", "--dialect", "anthropic").code == 0
    fuzzed = project.run("fuzz", "desk.share", "--examples", "30", "--timeout", "20")
    is_server = framework in ("mcp 1", "claude")  # They word a crash as they word any error.
    assert ("people:=0" in fuzzed.out) or is_server, fuzzed.out + fuzzed.err
