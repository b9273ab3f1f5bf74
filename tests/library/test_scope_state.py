"""What a plugin keeps from call to call."""

import asyncio
import json

import pytest

from aifn.host.host import Host
from aifn.host.settings import Settings

COUNTER = """
    from aifn.remote import scope_state

    def count() -> int:
        state = scope_state()
        state["n"] = state.get("n", 0) + 1
        return state["n"]
"""


def test_it_lasts_through_a_case_and_no_longer(project):
    project.write("desk.py", COUNTER)
    steps = "- steps: [{tool: desk.count, returns: 1}, {tool: desk.count, returns: 2}]\n"
    project.cases(steps * 2)
    assert "2 passed" in project.run("test").out


def test_it_lasts_through_a_session_until_a_reset(project):
    project.write("desk.py", COUNTER)
    run = project.run("repl", "desk", stdin="count\n:context a=1\ncount\n:reset\ncount")
    assert [json.loads(line)["result"] for line in run.out.splitlines()] == [1, 2, 1]


@pytest.mark.parametrize(("threads", "expected"), [(None, [1, 2]), (1, [1, 1])])
def test_a_server_shares_none_between_its_calls(inside, threads, expected):
    inside.write("desk.py", COUNTER)

    async def counts():
        async with Host(Settings.load(), serving_threads=threads) as host:
            count = host.function("desk.count")
            return [await count.invoke(), count.invoke_sync()]

    assert asyncio.run(counts()) == expected
