"""aifn beside its peers and a floor: JSON text in, JSON text out, in turns within one process."""

import asyncio
import datetime
import functools
import gc
import json
import statistics
import time
import types
import typing
from decimal import Decimal

import agents
import fastmcp.tools
import langchain_core.tools
import pydantic
import pydantic_ai
from agents.tool_context import ToolContext
from mcp.server.mcpserver import tools as mcp_tools
from pydantic_core import to_json
from typing_extensions import TypedDict

import aifn

ROUNDS, SECONDS_PER_TURN = 25, 0.02


class Line(pydantic.BaseModel):
    sku: str
    quantity: int
    price: float


class Receipt(pydantic.BaseModel):
    lines: int
    total: float


class ExactLine(pydantic.BaseModel):
    sku: str
    due: datetime.date
    price: Decimal


class ExactReceipt(pydantic.BaseModel):
    lines: int
    total: Decimal


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def blocking_add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def order(customer: str, lines: list[Line]) -> Receipt:
    """Place an order."""
    return Receipt(lines=len(lines), total=sum(line.quantity * line.price for line in lines))


async def exact_order(customer: str, lines: list[ExactLine]) -> ExactReceipt:
    """Place an order."""
    return ExactReceipt(lines=len(lines), total=sum(line.price for line in lines))


def order_of(**line):
    return json.dumps({"customer": "C7", "lines": [{"sku": f"A{n}", **line} for n in range(10)]})


CALLS = {
    "Async `add`": (add, '{"a": 1, "b": 2}'),
    "Async order of ten models": (order, order_of(quantity=2, price=1.5)),
    "Sync `add`, awaited": (blocking_add, '{"a": 1, "b": 2}'),
    "The order with decimals and dates": (exact_order, order_of(due="2031-03-09", price="1.50")),
    "The same, decimals sent as numbers": (exact_order, order_of(due="2031-03-09", price=1.25)),
}


# Each of these gives a tool's input schema, and a function from text to text.
def floor(tool):
    hints = {name: hint for name, hint in typing.get_type_hints(tool).items() if name != "return"}
    adapter = pydantic.TypeAdapter(TypedDict("Arguments", hints))
    validate = adapter.validator.validate_json
    awaited = tool if tool is not blocking_add else functools.partial(asyncio.to_thread, tool)

    async def call(text):
        return to_json(await awaited(**validate(text))).decode()

    return adapter.json_schema(), call


def with_aifn(tool):
    function = aifn.create(tool)
    return function.json_schema, function.invoke_json


def with_pydantic_ai(tool):
    schema = pydantic_ai.Tool(tool).function_schema
    validate = schema.validator.validate_json

    async def call(text):
        return to_json(await schema.call(validate(text), None)).decode()

    return schema.json_schema, call


def with_mcp(tool):
    made = mcp_tools.Tool.from_function(tool)

    async def call(text):
        return to_json(await made.run(json.loads(text), None)).decode()

    return made.parameters, call


def with_agents(tool):
    made = agents.function_tool(tool)
    context = ToolContext(None, tool_name=made.name, tool_call_id="1", tool_arguments="")

    async def call(text):
        return to_json(await made.on_invoke_tool(context, text)).decode()

    return made.params_json_schema, call


def with_fastmcp(tool):
    made = fastmcp.tools.Tool.from_function(tool)

    async def call(text):
        return (await made.run(json.loads(text))).content[0].text

    return made.parameters, call


def with_langchain(tool):
    made = langchain_core.tools.tool(tool)

    async def call(text):
        return to_json(await made.ainvoke(json.loads(text))).decode()

    return made.tool_call_schema.model_json_schema(), call


MAKERS = {
    "Floor": floor,
    "aifn": with_aifn,
    "pydantic-ai": with_pydantic_ai,
    "MCP SDK": with_mcp,
    "OpenAI Agents": with_agents,
    "FastMCP": with_fastmcp,
    "LangChain": with_langchain,
}


async def seconds_each(call, given, count):
    start = time.perf_counter()
    for _ in range(count):
        await call(given)
    return (time.perf_counter() - start) / count


async def race(label, calls, given):
    """Print the floor's time, and the median of each round's ratios to it."""
    answers = [json.loads(await call(given)) for call in calls]
    assert all(answer == answers[0] for answer in answers), answers
    counts = [max(3, int(SECONDS_PER_TURN / await seconds_each(c, given, 50))) for c in calls]
    rounds = [
        [await seconds_each(call, given, count) for call, count in zip(calls, counts, strict=True)]
        for _ in range(ROUNDS)
    ]
    ratios = (statistics.median(r[n] / r[0] for r in rounds) for n in range(1, len(calls)))
    least = statistics.median(each[0] for each in rounds) * 1e6
    print(f"| {label} | {least:,.1f} µs |", *(f"{ratio:.2f} |" for ratio in ratios))


def creating(make):
    async def create(tool):
        # A new function each time, since some keep what they made of one.
        fresh = functools.update_wrapper(types.FunctionType(tool.__code__, globals()), tool)
        del fresh.__wrapped__
        return json.dumps(list(make(fresh)[0]["properties"]))

    return create


async def main():
    gc.freeze()  # Or whoever set off a collection would pay for all the peers' modules.
    print("| Work |", *(f"{name} |" for name in MAKERS))
    print("|---" * (len(MAKERS) + 1) + "|")
    for label, (tool, text) in CALLS.items():
        await race(label, [make(tool)[1] for make in MAKERS.values()], text)
    for tool in (add, order):
        label = f"Create `{tool.__name__}` and its schema"
        await race(label, [*map(creating, MAKERS.values())], tool)


if __name__ == "__main__":
    asyncio.run(main())
