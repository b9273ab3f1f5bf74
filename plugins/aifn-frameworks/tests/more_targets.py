"""The classes, toolkits and agents of the frameworks in `nox -s frameworks`, as targets."""

import json
import sys
from pathlib import Path

import pytest

QUIET = json.loads((Path(__file__).parent / "quiet.json").read_text())
FUNCTION = '''
def one(a: int) -> int:
    """One.

    Args:
        a: A number.
    """
    return a + 1
'''
SOURCES = {
    "agno": """
from agno.agent import Agent
from agno.tools import Toolkit
class Kit(Toolkit):
    def __init__(self, step: int = 1, **options):
        super().__init__(name="kit", tools=[self.two], **options)
    def two(self, a: int): return a + 2
    def helper(self): ...
def agent(): return Agent(tools=[one, Kit()])
EXPECTED = {"Kit": "two", "agent": "one two"}
""",
    "crewai": """
from crewai import Agent
from crewai.tools import BaseTool
class Two(BaseTool):
    name: str = "two"
    description: str = "Two."
    def _run(self, a: int) -> int: return a + 2
def agent(): return Agent(role="r", goal="g", backstory="b", tools=[Two()])
EXPECTED = {"Two": "two", "agent": "two"}
""",
    "google": """
from google.adk.agents import Agent
from google.adk.tools import AgentTool, BaseTool, FunctionTool, google_search
from google.adk.tools.base_toolset import BaseToolset
from google.genai import types
class Two(BaseTool):
    def __init__(self): super().__init__(name="two", description="Two.")
    def _get_declaration(self):
        schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
        return types.FunctionDeclaration(name=self.name, parameters_json_schema=schema)
    async def run_async(self, *, args, tool_context): return args["a"] + 2
class Kit(BaseToolset):
    async def get_tools(self, readonly_context=None): return [FunctionTool(one)]
agent = Agent(name="desk", tools=[Two(), Kit(), google_search, AgentTool(Agent(name="aide"))])
EXPECTED = {"Two": "two", "Kit": "one", "agent": "two one"}
""",
    "llama_index": """
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import MockLLM
from llama_index.core.tools.tool_spec.base import BaseToolSpec
class Spec(BaseToolSpec):
    spec_functions = ["two"]
    def two(self, a: int): return a + 2
    def drop(self): ...
spec = Spec()
agent = FunctionAgent(tools=[one], llm=MockLLM())
EXPECTED = {"Spec": "two", "spec": "two", "agent": "one"}
""",
    "strands": """
import sys, types
from strands import Agent, tool
class Desk:
    step = 2
    @tool
    def two(self, a: int) -> int:
        "Two."
        return a + self.step
    def helper(self): ...
desk = Desk()
spec = sys.modules["spec"] = types.ModuleType("spec")
schema = {"json": {"type": "object", "properties": {"a": {"type": "integer"}}}}
spec.TOOL_SPEC = {"name": "one", "description": "One.", "inputSchema": schema}
spec.one = lambda use, **_: {
    "toolUseId": use["toolUseId"], "status": "success", "content": [{"json": use["input"]["a"] + 1}]
}
tools = [spec, desk.two]
def agent(): return Agent(tools=[tool(one), desk.two])
EXPECTED = {"Desk": "two", "desk": "two", "spec": "one", "spec.one": "one", "tools": "one two"}
EXPECTED["agent"] = "one two"
""",
    "smolagents": """
from smolagents import Model, Tool, ToolCallingAgent, tool
class Two(Tool):
    name, description, output_type = "two", "Two.", "integer"
    inputs = {"a": {"type": "integer", "description": "A number."}}
    def forward(self, a: int): return a + 2
agent = ToolCallingAgent([Two()], Model())
EXPECTED = {"Two": "two", "agent": "two"}
""",
    "agent_framework": """
from unittest.mock import Mock
from agent_framework import Agent, tool
class Desk:
    @tool
    def two(self, a: int) -> int: return a + 2
agent = Agent(Mock(), tools=[one])
EXPECTED = {"Desk": "two", "agent": "one"}
""",
    "claude_agent_sdk": """
from claude_agent_sdk import create_sdk_mcp_server, tool
def server():
    @tool("two", "Two.", {"a": int})
    async def two(args): return {"content": [{"type": "text", "text": str(args["a"] + 2)}]}
    return create_sdk_mcp_server("desk", tools=[two])
EXPECTED = {"server": "two"}
""",
    "dspy": """
import dspy
agent = dspy.ReAct("question -> answer", tools=[one])
EXPECTED = {"agent": "one"}
""",
}
CHECK = """
import asyncio, aifn, kinds
async def main():
    async with aifn.Host.load() as host:
        for name, expected in kinds.EXPECTED.items():
            tools = host.functions(f"kinds:{name}")
            assert [tool.name for tool in tools] == expected.split(), (name, tools)
            for tool in tools:
                result = await tool.invoke({"a": 40})
                assert str({"one": 41, "two": 42}[tool.name]) in str(result), (name, result)
asyncio.run(main())
"""


@pytest.mark.parametrize("framework", SOURCES)
def test_each_form_has_just_its_tools_and_they_run(project, framework):
    project.write("kinds.py", FUNCTION + SOURCES[framework])
    done = project.run(
        "-c", CHECK, command=sys.executable, env=QUIET | {"OPENAI_API_KEY": "unused"}
    )
    assert done.code == 0, done.err
    if framework == "google":
        assert "google_search is left out" in done.err
        assert "aide is left out" in done.err
