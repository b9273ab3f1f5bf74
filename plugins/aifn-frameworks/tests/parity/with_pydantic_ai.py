from dataclasses import dataclass

import desk
import pydantic_ai as ai
from pydantic_ai.models.function import FunctionModel

import aifn

LACKS = ["body"]
MORE = [([("attach", {})], aifn.DataContent(desk.PNG, "image/png"))]
GIVEN = [({"n": 5}, ["count", "count"], ["6", "7"])]
IMAGE = ai.BinaryContent(desk.PNG, media_type="image/png")


@dataclass
class Deps:
    n: int = 0


def refuse():
    raise ai.ModelRetry("no such order")


def chart():
    return ["Sales", IMAGE]


def attach():
    return ai.ToolReturn("Sales", content=[IMAGE])


def count(context: ai.RunContext[Deps]):
    context.deps.n += 1
    return str(context.deps.n)


tools = ai.Agent(deps_type=Deps, tools=[*desk.PLAIN, desk.wait, refuse, chart, attach, count])


async def production(calls):
    turns = [*(ai.ToolCallPart(*call) for call in calls), ai.TextPart("Done.")]
    seen = []

    def answer(messages, info):
        seen[:] = (_seen(*request.parts) for request in messages[2::2])
        return ai.ModelResponse([turns.pop(0)])

    await tools.run("Go", model=FunctionModel(answer), deps=Deps())
    return seen


def _seen(part, attached=None):
    if not (part.files or attached):
        return desk.Seen(part.model_response_str(), failed=part.outcome != "success")
    items = [*part.content_items(mode="str"), *(attached.content if attached else ())]
    images = [each.data for each in items if isinstance(each, ai.BinaryContent)]
    return desk.Seen("".join(each for each in items if isinstance(each, str)), images)
