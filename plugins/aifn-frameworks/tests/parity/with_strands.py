import json

import desk
from strands import Agent, ToolContext, tool
from strands.hooks import BeforeToolCallEvent
from strands.models import Model

import aifn

LACKS = ["body"]
MORE = [([("whoami", {})], "desk"), ([("greet", {"name": "Eve"})], aifn.ToolError)]
GIVEN = [({"state": {"n": 5}}, ["count", "count"], ["6", "7"])]


def refuse():
    """Refuse."""
    return {"status": "error", "content": [{"text": "no such order"}]}


def chart():
    """Draw."""
    image = {"format": "png", "source": {"bytes": desk.PNG}}
    return {"status": "success", "content": [{"text": "Sales"}, {"image": image}]}


@tool(context=True)
def count(tool_context: ToolContext):
    """Count."""
    state = tool_context.agent.state
    state.set("n", state.get("n") + 1)
    return str(state.get("n"))


def whoami(agent):
    """Name the agent."""
    return agent.name


def guard(event: BeforeToolCallEvent):
    if event.tool_use["input"].get("name") == "Eve":
        event.cancel_tool = "not Eve"


class Scripted(Model):
    update_config = structured_output = None

    def __init__(self, calls):
        self.turns = list(calls)

    def get_config(self):
        return {}

    async def stream(self, *_, **__):
        yield {"messageStart": {"role": "assistant"}}
        if not self.turns:
            yield {"messageStop": {"stopReason": "end_turn"}}
            return
        name, arguments = self.turns.pop(0)
        use = {"name": name, "toolUseId": str(len(self.turns))}
        yield {"contentBlockStart": {"start": {"toolUse": use}}}
        yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(arguments)}}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use"}}


def agent(calls=()):
    own = [*map(tool, [*desk.PLAIN, desk.wait, refuse, chart, whoami]), count]
    options = {"state": {"n": 0}, "hooks": [guard], "callback_handler": None}
    return Agent(Scripted(calls), name="desk", tools=own, **options)


tools = agent()


def production(calls):
    made = agent(calls)
    made("Go")
    blocks = (block for message in made.messages for block in message["content"])
    return [_seen(block["toolResult"]) for block in blocks if "toolResult" in block]


def _seen(result):
    text = "".join(each.get("text", "") for each in result["content"])
    images = [each["image"]["source"]["bytes"] for each in result["content"] if "image" in each]
    return desk.Seen(text, images, result["status"] == "error")
