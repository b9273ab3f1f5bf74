import threading

import desk
from llama_index.core.agent.workflow import FunctionAgent, ToolCallResult
from llama_index.core.base.llms.types import ChatMessage, ImageBlock, TextBlock, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context

LACKS = ["refuse"]
MORE = [([("thread", {})], False), ([("note", {}), ("note", {})], 2)]
GIVEN = [({"state": {"n": 5}}, ["count", "count"], ["6", "7"])]


def chart():
    return [TextBlock(text="Sales"), ImageBlock(image=desk.PNG)]


async def count(ctx: Context):
    async with ctx.store.edit_state() as store:
        store["state"]["n"] += 1
    return str(await ctx.store.get("state.n"))


async def note(ctx: Context):
    await ctx.store.set("notes", await ctx.store.get("notes", 0) + 1)
    return await ctx.store.get("notes")


def thread():
    return threading.current_thread() is threading.main_thread()


def body():
    return "sync"


async def async_body():
    return "async"


def agent(model):
    both = FunctionTool.from_defaults(body, async_fn=async_body)
    own = [*desk.PLAIN, desk.wait, chart, count, note, thread, both]
    return FunctionAgent(tools=own, llm=model, initial_state={"n": 0}, streaming=False)


tools = agent(MockFunctionCallingLLM())


async def production(calls):
    turns = [
        ToolCallBlock(tool_call_id=str(number), tool_name=name, tool_kwargs=arguments)
        for number, (name, arguments) in enumerate(calls)
    ]

    def answer(messages, **_):
        block = turns.pop(0) if turns else TextBlock(text="Done.")
        return ChatMessage(role="assistant", blocks=[block])

    run = agent(MockFunctionCallingLLM(response_generator=answer, is_chat_model=True)).run("Go")
    events = [event async for event in run.stream_events()]
    await run
    return [_seen(each.tool_output) for each in events if isinstance(each, ToolCallResult)]


def _seen(output):
    images = [each.resolve_image().read() for each in output.blocks if isinstance(each, ImageBlock)]
    return desk.Seen(output.content, images, output.is_error)
