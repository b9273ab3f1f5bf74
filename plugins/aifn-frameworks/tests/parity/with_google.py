import json

import desk
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import LongRunningFunctionTool, ToolContext
from google.genai import types

LACKS = ["refuse", "body"]
MORE = [
    ([("whoami", {})], "desk 0"),
    ([("count", {}), ("whoami", {})], "desk 1"),
    ([("save", {}), ("save", {})], 1),
    ([("greet", {"name": "Eve"})], "Hello 'nobody'"),
]
GIVEN = [
    ({"n": 5}, ["count", "count"], ["6", "7"]),
    ({"state": {"n": 5}}, ["count"], ["6"]),
    ({}, ["start"], [None]),
]


def chart():
    return types.Part.from_bytes(data=desk.PNG, mime_type="image/png")


def count(tool_context: ToolContext):
    tool_context.state["n"] = tool_context.state.get("n", 0) + 1
    return str(tool_context.state["n"])


def whoami(tool_context: ToolContext):
    return f"{tool_context.agent_name} {tool_context.session.state.get('n', 0)}"


async def save(tool_context: ToolContext):
    return await tool_context.save_artifact("note", types.Part(text="milk"))


def start(): ...


def guard(tool, args, tool_context):
    if args.get("name") == "Eve":
        args["name"] = "nobody"


tools = LlmAgent(
    name="desk",
    tools=[*desk.PLAIN, desk.wait, chart, count, whoami, save, LongRunningFunctionTool(start)],
    before_tool_callback=guard,
)


async def production(calls):
    turns = [types.Part.from_function_call(name=name, args=given) for name, given in calls]
    seen = []

    class Scripted(BaseLlm):
        async def generate_content_async(self, request, stream=False):
            answers = (part.function_response for each in request.contents for part in each.parts)
            seen[:] = map(_seen, filter(None, answers))
            part = turns.pop(0) if turns else types.Part(text="Done.")
            yield LlmResponse(content=types.Content(role="model", parts=[part]))

    await InMemoryRunner(tools.clone({"model": Scripted(model="m")})).run_debug("Go", quiet=True)
    return seen


def _seen(answer):
    response = answer.model_dump(mode="json", include={"response"})["response"]
    value = response.get("result", response or "")
    text = value if isinstance(value, str) else json.dumps(value)
    images = [part.inline_data.data for part in answer.parts or ()]
    return desk.Seen(text, images, "error" in response)
