import json

import desk
from crewai import Agent, BaseLLM
from crewai.tools import BaseTool, tool
from crewai.tools.tool_failure import ToolFailure

LACKS = ["chart", "count"]
MORE = [([("address", {})], {"city": "York", "floor": 0})]
GIVEN = [({}, ["once"], ["ran"])] * 2  # Its limit is not used up by an earlier case.


def refuse():
    """Refuse."""
    return ToolFailure(message="no such order", code="404")


def address() -> desk.Address:
    """Give a result that has a schema."""
    return desk.Address(city="York")


class Body(BaseTool):
    name: str = "body"
    description: str = "Say which body ran."

    def _run(self):
        return "sync"

    async def _arun(self):
        return "async"


@tool("once", max_usage_count=1)
def once():
    """Run once."""
    return "ran"


tools = [*map(tool, [*desk.PLAIN, desk.wait, refuse, address]), Body(), once]


def production(calls):
    [(name, arguments)], seen = calls, []

    class Scripted(BaseLLM):
        def supports_function_calling(self):
            return True

        def call(self, messages, *_, **__):
            seen[:] = [each["content"] for each in messages if each["role"] == "tool"]
            function = {"name": name, "arguments": json.dumps(arguments)}
            return "Done." if seen else [{"id": "1", "type": "function", "function": function}]

    agent = Agent(role="Desk", goal="Help.", backstory="", llm=Scripted(model="m"), tools=tools)
    failures = agent.kickoff("Go").tool_failures
    return [desk.Seen(text, failed=bool(failures)) for text in seen]
