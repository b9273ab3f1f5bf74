"""The SDK's own client against `aifn serve`, on both transports and both revisions."""

import asyncio
import contextlib
import json
import subprocess

import httpx2
import mcp
import pytest
from mcp.client.stdio import stdio_client

from support import AIFN

TOOLS = """
import asyncio, decimal, os, sqlite3, threading
from typing import Annotated
from pydantic import Field
import aifn

print("noise at import")
db, both, seen = sqlite3.connect(":memory:"), threading.Barrier(2, timeout=20), []

def total(amount: decimal.Decimal) -> list[decimal.Decimal]:
    os.write(1, b"noise from C\\n")
    return [amount, db.execute("select 1").fetchone()[0] * amount]
def sound(): return aifn.DataContent(b"hi", "audio/wav")
def boom(): raise KeyError("inner secret")
def leave(): raise SystemExit(3)
def liar() -> int: return "seven"
def latin() -> str: return os.fsdecode(b"caf\\xe9")
async def orphan():
    (task := asyncio.create_task(asyncio.sleep(9))).cancel()
    await task
def price() -> Annotated[float, Field(multiple_of=0.01)]: return 19.99
def count(): yield from "abc"
def wait(token: aifn.CancellationToken):
    aifn.report_progress(0, 1, "waiting")
    seen.append(token.wait(20))
def cancelled(): return seen
async def quick(): return "quick"
def stuck():
    aifn.report_progress(0)
    threading.Event().wait(60)
def meet(): return both.wait()
"""


@pytest.fixture
def tools(project):
    project.write("tools.py", TOOLS)
    project.env["no_proxy"] = "127.0.0.1"
    return project


@contextlib.contextmanager
def http_server(project, *arguments):
    command = [AIFN, "serve", *arguments, "--http", "--port", "0"]
    options = {"cwd": project.root, "env": project.environment(), "text": True}
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as process:
        try:
            yield next(line.split()[-1] for line in process.stderr if line.startswith("serving"))
        finally:
            process.terminate()
            assert "KeyboardInterrupt" not in process.communicate()[1]


def with_client(project, use, *arguments, transport="stdio", mode="auto"):
    async def run(server):
        async with mcp.Client(server, mode=mode) as client:
            await use(client)

    if transport == "http":
        with http_server(project, *arguments) as url:
            return asyncio.run(run(url))
    words = {"command": AIFN, "args": ["serve", *arguments], "cwd": project.root}
    with (project.root / "log").open("w") as log:
        server = mcp.StdioServerParameters(env=project.environment(), **words)
        return asyncio.run(run(stdio_client(server, errlog=log)))


async def started(client, name):
    heard = asyncio.Event()

    async def hear(*progress):
        heard.set()

    task = asyncio.create_task(client.call_tool(name, progress_callback=hear))
    await heard.wait()
    return task


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_sdks_client(tools, transport, mode, revision):
    async def use(client):
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert (client.protocol_version, "refund" in listed) == (revision, False)
        assert listed["quote"].annotations.read_only_hint

        call = client.call_tool
        assert (await call("get_order", {"order_id": 1})).structured_content["total"] == "44.90"
        assert (await call("total", {"amount": 2})).structured_content == {"result": ["2", "2"]}
        assert (await call("price")).structured_content == {"result": 19.99}
        kinds = [(await call(name)).content[0].type for name in ("sales_chart", "sound")]
        assert kinds == ["image", "audio"]
        for _ in range(2):  # Each call has an instance of its own.
            assert (await call("add_to_cart", {"sku": "A1"})).structured_content["total"] == "1.00"

        for name, arguments, text in [
            ("quote", {"sku": 1}, "sku: expected a string, got 1"),
            (
                "get_order",
                {"order_id": 3, "user_id": 8},
                "user_id: unknown key; the keys are order_id",
            ),
            ("quote", {"sku": "Z"}, "search_products finds the codes"),
            ("boom", {}, "The tool failed."),
            ("leave", {}, "The tool failed."),
            ("orphan", {}, "The tool failed."),
            ("latin", {}, "breaks its schema."),
            ("liar", {}, "breaks its schema."),
        ]:
            result = await call(name, arguments)
            assert (result.is_error, result.content[0].text.endswith(text)) == (True, True)
        with pytest.raises(mcp.MCPError, match="no tool"):
            await call("refund", {})

        heard = []

        async def hear(done, total, message):
            heard.append(done)

        await call("count", progress_callback=hear)
        waiting = await started(client, "wait")
        assert heard == [1, 2, 3]
        assert (await call("quick")).content[0].text == "quick"
        assert not (await call("quote", {"sku": "A1"})).is_error
        waiting.cancel()
        assert (await call("cancelled")).content[0].text == "[true]"

    with_client(
        tools, use, "tools", "shop", "--context", "user_id=7", transport=transport, mode=mode
    )


def test_a_pool_runs_blocking_calls_together_and_approval_can_be_given_by_name(tools):
    async def use(client):
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert listed["refund"].annotations.destructive_hint
        results = await asyncio.gather(*(client.call_tool("meet") for _ in range(2)))
        assert sorted(result.content[0].text for result in results) == ["0", "1"]

    with_client(tools, use, "tools.meet", "shop", "shop.refund", "--threads", "2")


def test_a_cancelled_call_that_does_not_stop_holds_up_no_other(tools):
    async def use(client):
        (await started(client, "stuck")).cancel()
        assert not (await asyncio.wait_for(client.call_tool("cancelled"), 30)).is_error

    with_client(tools, use, "tools")


META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
PARAMS = {"name": "total", "arguments": {"amount": 0}, "_meta": META}
CALL = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": PARAMS}).replace(
    '"amount": 0', '"amount": 12345678901234567.89'
)
HEADERS = {
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
    "mcp-protocol-version": "2026-07-28",
    "mcp-method": "tools/call",
    "mcp-name": "total",
}


def test_stdio_keeps_every_digit_and_nothing_but_messages_is_written(tools):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([AIFN, "serve", "tools"], cwd=tools.root, text=True, **pipes) as process:
        print(CALL, file=process.stdin, flush=True)
        answer = json.loads(process.stdout.readline())
        rest, errors = process.communicate(timeout=30)
    assert answer["result"]["structuredContent"]["result"][0] == "12345678901234567.89"
    assert (process.returncode, rest, errors) == (0, "", "noise at import\nnoise from C\n")


def test_http_checks_the_token_the_host_and_the_origin(tools):
    tools.env["AIFN_MCP_TOKEN"] = "open-sesame"
    with http_server(tools, "tools") as url, httpx2.Client(trust_env=False) as http:

        def post(**headers):
            return http.post(url, content=CALL, headers=HEADERS | headers)

        known = {"authorization": "Bearer open-sesame"}
        assert "12345678901234567.89" in post(**known).text
        assert [post().status_code, post(authorization="Bearer open").status_code] == [401, 401]
        assert post(**known, origin="https://other.example").status_code == 403
        assert post(**known, host="other.example").status_code == 421


def test_a_read_only_tool_that_requires_approval_is_held_by_its_client(project):
    mark = "@aifn.tool(read_only=True, requires_approval=True)"
    project.write("pay.py", f"import aifn\n{mark}\ndef salary(): ...")
    run = project.run("invoke", "far.salary", "--mcp", f"far={AIFN} serve pay.salary")
    assert (run.code, "requires approval" in run.err) == (2, True)


def test_an_address_beyond_loopback_is_refused_without_a_token(project):
    run = project.run("serve", "shop", "--http", "--host", "0.0.0.0", env={"AIFN_MCP_TOKEN": ""})
    assert (run.code, "needs a bearer token" in run.err) == (2, True)


def test_aifn_is_its_own_client_over_http_with_headers(tools):
    tools.env["AIFN_MCP_TOKEN"] = "open-sesame"
    with http_server(tools, "shop") as url:
        assert "answered 401" in tools.run("list", "far", "--mcp", f"far={url}").err
        table = f'url = "{url}"\nheaders = {{Authorization = "Bearer ${{AIFN_MCP_TOKEN}}"}}'
        tools.write("pyproject.toml", f"[tool.aifn.mcp.far]\n{table}")
        tools.env["AIFN_MCP_TOKEN"] = "open\nsesame-and-more"
        assert "sesame" not in tools.run("list", "far").err
        tools.env["AIFN_MCP_TOKEN"] = "open-sesame\n"
        far, near = (tools.run("invoke", f"{name}.search_products") for name in ("far", "shop"))
        assert far.result == near.result
