"""`python compare.py NAME` makes the same calls through a framework's real agent and through aifn.

`with_NAME.py` has `tools`, which aifn is pointed at, and `production(calls)`, which has a scripted
model make the calls in one run, and gives what it sees of each. `LACKS` names the tools that the
framework has no way to write, and `MORE` has runs of its own. `GIVEN` has runs for aifn alone, each
with a context and its results. Each difference is printed.
"""

import asyncio
import importlib
import inspect
import json
import os
import re
import sys
from pathlib import Path

from desk import PNG, Seen

import aifn

QUIET = json.loads((Path(__file__).parents[1] / "quiet.json").read_text())
KINDS = "number dictionary texts empty nothing padded model generator opaque".split()
ANY = object()
# The calls of each run, and what the last gives in every framework, so that both cannot be wrong.
RUNS = [
    ([("ship", {"address": {"city": "York"}})], ANY),
    ([("ship", {"address": {"floor": "top"}})], ANY),
    ([("greet", {"name": "Al", "greeting": "Hi"})], "Hi 'Al'"),
    ([("greet", {"name": "Al"})], ANY),
    ([("greet", {"name": "None"})], ANY),
    ([("greet", {})], aifn.ArgumentError),
    ([("share", {"people": "3"})], ANY),
    ([("share", {"people": 0})], ZeroDivisionError),
    *(([("give", {"kind": kind})], ANY) for kind in KINDS),
    ([("refuse", {})], aifn.ToolError),
    ([("chart", {})], aifn.DataContent(PNG, "image/png")),
    ([("wait", {"name": "Al"})], "waited for Al"),
    ([("count", {}), ("count", {})], "2"),
    ([("count", {})], "1"),  # A new run has new state.
    ([("body", {})], ANY),
]


async def through_aifn(target, calls, context):
    async with aifn.Host.load(context=context) as host:
        tools = {tool.name: tool for tool in host.functions(target)}
        outcomes = []
        for name, arguments in calls:
            outcomes += await asyncio.gather(tools[name].invoke(arguments), return_exceptions=True)
        return outcomes


async def count_after_two_at_once(target):
    async with aifn.Host.load() as host:
        [count] = (tool for tool in host.functions(target) if tool.name == "count")
        await asyncio.gather(count.invoke(), count.invoke())
        return await count.invoke()


def in_production(module, calls):
    try:
        seen = module.production(calls)
        return asyncio.run(seen) if inspect.iscoroutine(seen) else seen
    except Exception as error:  # Some agents let an exception end the run.
        return [Seen(repr(error), failed=True)]


def agree(outcome, seen):
    if isinstance(outcome, Exception) or seen.failed:
        is_told = not isinstance(outcome, aifn.ToolError) or str(outcome) in seen.text
        return isinstance(outcome, Exception) and seen.failed and is_told
    parts = aifn.AIContent.parts_of(outcome) or []
    if seen.images != [part.data for part in parts if isinstance(part, aifn.DataContent)]:
        return False
    if parts:
        return seen.text == "".join(getattr(part, "text", "") for part in parts)
    return _plain(seen.text) in map(_plain, _spellings(outcome))


def _spellings(value):
    """Give the ways in which a framework writes a JSON value."""
    if isinstance(value, str):
        return [value]
    compact = json.dumps(value, separators=(",", ":"))
    return [str(value), json.dumps(value), compact, *[""] * (value in (None, []))]


def _plain(text):
    return re.sub(r"0x[0-9a-f]+", "", text)


def is_expected(outcome, expected):
    if isinstance(expected, type):
        return isinstance(outcome, expected)
    return expected in (ANY, outcome) or expected in (aifn.AIContent.parts_of(outcome) or ())


def differences(name):
    module, target = importlib.import_module(f"with_{name}"), f"with_{name}:tools"
    for calls, expected in [*RUNS, *getattr(module, "MORE", ())]:
        if calls[0][0] not in getattr(module, "LACKS", ()):
            outcomes = asyncio.run(through_aifn(target, calls, {}))
            seen = in_production(module, calls)
            if len(seen) != len(calls) or not all(map(agree, outcomes, seen)):
                yield f"{calls}: aifn gives {outcomes}, but the model sees {seen}"
            elif not is_expected(outcomes[-1], expected):
                yield f"{calls}: both give {outcomes[-1]!r}, not {expected}"
    if "count" not in getattr(module, "LACKS", ()):
        last = asyncio.run(count_after_two_at_once(target))
        if last != "3":
            yield f"after two calls at once, the count is {last!r}"
    for context, calls, expected in getattr(module, "GIVEN", ()):
        outcomes = asyncio.run(through_aifn(target, [(name, {}) for name in calls], context))
        if outcomes != expected:
            yield f"{calls} with {context}: aifn gives {outcomes}, not {expected}"


if __name__ == "__main__":
    os.environ |= QUIET
    found = [*differences(sys.argv[1])]
    print("\n".join(["", *found]) if found else "\nthey agree")
