import json

import desk
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FunctionInvocationContext,
    FunctionInvocationLayer,
    Message,
    tool,
)

LACKS = ["refuse", "body"]
GIVEN = [
    ({"session_state": {"n": 5}}, ["count", "count"], ["6", "7"]),
    *[({}, ["once"], ["ran"])] * 2,  # Its limit is not used up by an earlier case.
]


def chart():
    return [Content.from_text("Sales"), Content.from_data(desk.PNG, "image/png")]


def count(context: FunctionInvocationContext):
    context.session.state["n"] = context.session.state.get("n", 0) + 1
    return str(context.session.state["n"])


@tool(max_invocations=1)
def once():
    return "ran"


tools = [*map(tool, [*desk.PLAIN, desk.wait, chart, count]), once]


async def production(calls):
    turns, seen = list(calls), []

    class Scripted(FunctionInvocationLayer, BaseChatClient):
        async def _inner_get_response(self, *, messages, **_):
            contents = (content for message in messages for content in message.contents)
            seen[:] = (_seen(each) for each in contents if each.type == "function_result")
            content = Content.from_text("Done.")
            if turns:
                name, arguments = turns.pop(0)
                call = {"name": name, "arguments": json.dumps(arguments)}
                content = Content.from_function_call(str(len(turns)), **call)
            return ChatResponse(messages=[Message("assistant", [content])])

    agent = Agent(Scripted(), tools=tools)
    await agent.run("Go", session=agent.create_session())
    return seen


def _seen(result):
    images = [desk.data_in(each.uri) for each in result.items if each.type == "data"]
    return desk.Seen(result.result, images, bool(result.exception))
