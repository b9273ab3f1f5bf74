import json

import desk
from agno.agent import Agent
from agno.exceptions import RetryAgentRun
from agno.media import Image
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.run import RunContext
from agno.tools import Toolkit, tool
from agno.tools.function import ToolResult

MORE = [
    ([("clear", {}), ("count", {})], "10"),
    ([("whoami", {})], "desk ann ann 7"),
    ([("broken", {})], KeyError),
    ([("stream", {})], "ab"),
    ([("greet", {"name": "Eve"})], "not Eve"),
]
GIVEN = [
    ({"session_state": {"n": 5}}, ["count", "count"], ["6", "7"]),
    ({"aifn_body": "async"}, ["body"], ["async"]),
    ({"user_id": "bob", "db": 8}, ["whoami"], ["desk bob bob 8"]),
]


def refuse():
    raise RetryAgentRun("no such order")


def chart():
    return ToolResult(content="Sales", images=[Image(content=desk.PNG, mime_type="image/png")])


def count(run_context: RunContext):
    run_context.session_state["n"] += 1
    return str(run_context.session_state["n"])


def clear(run_context: RunContext):
    run_context.session_state = {"n": 9}


def whoami(agent: Agent, run_context: RunContext):
    user = run_context.session_state["current_user_id"]
    return f"{agent.name} {run_context.user_id} {user} {run_context.dependencies['db']}"


def broken():
    yield "a"
    yield {}["b"]


async def stream():
    yield "a"
    yield "b"


def body():
    return "sync"


async def async_body():
    return "async"


def guard(function_call, arguments):
    return "not Eve" if arguments.get("name") == "Eve" else function_call(**arguments)


def agent(awaited, **options):
    decorated = map(tool, [desk.ship, desk.share, desk.give, refuse, chart, count, clear])
    toolkit = Toolkit("kit", tools=[body], async_tools=[(async_body, "body")])
    return Agent(
        name="desk",
        user_id="ann",
        tools=[*decorated, tool(tool_hooks=[guard])(desk.greet), whoami, broken, toolkit, *awaited],
        session_state={"n": 0},
        dependencies={"db": lambda: 7},
        telemetry=False,
        **options,
    )


AWAITED = [tool(desk.wait), stream]
tools = agent(AWAITED)


async def production(calls):
    turns, last = list(calls), []

    class Scripted(Model):
        invoke_stream = ainvoke_stream = None
        _parse_provider_response = _parse_provider_response_delta = None

        def invoke(self, messages, **_):
            last[:] = messages
            if not turns:
                return ModelResponse(role="assistant", content="Done.")
            name, arguments = turns.pop(0)
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"id": str(len(turns)), "type": "function", "function": function}
            return ModelResponse(role="assistant", tool_calls=[call])

        async def ainvoke(self, messages, **_):
            return self.invoke(messages)

    if calls[0][0] in ("wait", "stream"):
        await agent(AWAITED, model=Scripted(id="m")).arun("Go")
    else:
        agent([], model=Scripted(id="m")).run("Go")
    images = [image.content for message in last for image in message.images or ()]
    answers = (message for message in last if message.role == "tool")
    return [desk.Seen(each.content, images, each.tool_call_error) for each in answers]
