import operator
from typing import Annotated

import desk
from langchain.agents import AgentState, create_agent
from langchain.tools import BaseTool, ToolRuntime, tool
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import StructuredTool, ToolException
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

MORE = [([("note", {}), ("note", {}), ("note", {})], "['milk', 'milk']"), ([("old", {})], "sync")]
GIVEN = [
    ({"state": {"n": 5}}, ["count", "count"], ["6", "7"]),
    ({"aifn_body": "async"}, ["body"], ["async"]),
]


class State(AgentState):
    n: Annotated[int, operator.add]
    notes: Annotated[list, lambda notes, note: [*notes, note]]


def _told(text, runtime, **update):
    return Command(
        update=update | {"messages": [ToolMessage(text, tool_call_id=runtime.tool_call_id)]}
    )


def refuse():
    """Refuse."""
    raise ToolException("no such order")


def chart():
    """Draw."""
    image = {"type": "image_url", "image_url": {"url": desk.PNG_URL}}
    return [{"type": "text", "text": "Sales"}, image]


def count(runtime: ToolRuntime):
    """Count."""
    return _told(str(runtime.state["n"] + 1), runtime, n=1)


def note(runtime: ToolRuntime):
    """Keep a note, by a reducer that cannot be given its own result."""
    return _told(str(runtime.state["notes"]), runtime, notes="milk")


async def async_body():
    return "async"


class Old(BaseTool):
    name: str = "old"
    description: str = "Has an async body in name only."

    def _run(self):
        return "sync"

    async def _arun(self):
        raise NotImplementedError("no async")


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def agent(turns):
    both = StructuredTool.from_function(lambda: "sync", async_body, "body", "Say which body ran.")
    own = [*map(tool, [*desk.PLAIN, desk.wait, refuse, chart, count, note]), both, Old()]
    return create_agent(
        Scripted(messages=iter(turns)), own, state_schema=State, store=InMemoryStore()
    )


tools = agent([])


async def production(calls):
    turns = [
        AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": str(number)}])
        for number, (name, arguments) in enumerate(calls)
    ]
    made, given = agent([*turns, AIMessage("Done.")]), {"messages": ["Go"]}
    state = await made.ainvoke(given) if calls[0][0] == "wait" else made.invoke(given)
    return [_seen(each) for each in state["messages"] if isinstance(each, ToolMessage)]


def _seen(message):
    images = [desk.data_in("," + b["base64"]) for b in message.content_blocks if "base64" in b]
    is_text = images or isinstance(message.content, str)
    text = message.text if is_text else str(message.content)
    return desk.Seen(text, images, message.status == "error")
