"""Testing MCP servers beside mcp-assert, and `aifn serve` beside the SDK and FastMCP."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN = Path(sys.executable).parent
MINIMAL = """
import json, sys
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}, "annotations": hints}
    for name, hints in [("read", {"readOnlyHint": True}), ("write", {"destructiveHint": False})]
]
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "minimal", "version": "1"}},
    "tools/list": {"tools": TOOLS},
    "tools/call": {"content": [{"type": "text", "text": "ok"}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
SDK = """
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations
server = MCPServer("sdk")
@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def read() -> str: return "ok"
@server.tool(annotations=ToolAnnotations(destructive_hint=False))
def write() -> str: return "ok"
server.run()
"""
TOOLS = """
import pydantic
class Line(pydantic.BaseModel):
    sku: str
    quantity: int
    price: float
def add(a: int, b: int) -> int: return a + b
def echo(lines: list[Line]) -> list[Line]: return lines
"""
SERVING = "import tools\nfrom {0} import {1}\nserver = {1}('s')\n{2}"
RUNNING = "server.tool()(tools.add), server.tool()(tools.echo), server.run()"
SERVERS = {
    "aifn": [BIN / "aifn", "serve", "tools"],
    "MCP SDK": [sys.executable, "-c", SERVING.format("mcp.server.mcpserver", "MCPServer", RUNNING)],
    "FastMCP": [sys.executable, "-c", SERVING.format("fastmcp", "FastMCP", RUNNING)],
}
LINES = [{"sku": f"A{n}", "quantity": n, "price": 1.5} for n in range(100)]
CALLS = {"two integers": ("add", {"a": 1, "b": 2}), "100 models": ("echo", {"lines": LINES})}


def in_turns(folder, *commands, rounds=5):
    def seconds(command):
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - start

    times = zip(*([*map(seconds, commands)] for _ in range(rounds)), strict=True)
    return [*map(statistics.median, times)]


def suites(folder, name, server, tools):
    """Write the same tests for both runners, and give their commands."""
    cases = [
        {"name": f"c{n}", "tool": f"s.{tool}", "returns": "ok"} for n, tool in enumerate(tools)
    ]
    (folder / f"{name}.aifn.yaml").write_text(json.dumps({"version": 1, "cases": cases}))
    (folder / name).mkdir()
    for n, tool in enumerate(tools):
        test = {"name": f"c{n}", "assert": {"tool": tool, "expect": {"contains": ["ok"]}}}
        test["server"] = {"command": sys.executable, "args": [str(folder / server)]}
        (folder / name / f"{n:02}.yaml").write_text(json.dumps(test))
    ours = [BIN / "aifn", "test", f"{name}.aifn.yaml", "--mcp", f"s={sys.executable} {server}"]
    return ours, [BIN / "mcp-assert", "run", "--suite", name]


def testing(folder):
    one_call = [BIN / "aifn", "invoke", "tools.add", "a=1", "b=2"]
    reads, _ = suites(folder, "reads", "minimal.py", ["read"] * 50)
    writes = suites(folder, "writes", "minimal.py", ["write"] * 50)
    mixed = suites(folder, "mixed", "sdk.py", (["read"] * 4 + ["write"]) * 3)
    rows = {
        "50 read-only cases | one local `aifn invoke`": in_turns(folder, reads, one_call),
        "50 cases that each need a new process | mcp-assert": in_turns(folder, *writes),
        "12 reads and 3 writes on an SDK server | mcp-assert": in_turns(folder, *mixed, rounds=1),
    }
    print("| Work | Compared with | aifn's time | Its time | Ratio |\n|---|---|---|---|---|")
    for label, (ours, theirs) in rows.items():
        print(f"| {label} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.2f} |")


def fuzzing(folder):
    """The time is that of the whole command, with its start and its restarts of the server."""
    fields = {key: {"type": "string"} for key in ("title", "text", "tag")}
    schema = repr({"type": "object", "properties": fields})
    (folder / "fuzzed.py").write_text(MINIMAL.replace('{"type": "object"}', schema))
    command = [BIN / "aifn", "fuzz", "s.write", "--mcp", f"s={sys.executable} fuzzed.py", "--json"]
    start = time.perf_counter()
    run = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    seconds, calls = time.perf_counter() - start, json.loads(run.stdout)["result"][0]["calls"]
    print(f"\nFuzzing made {calls} calls to a writing tool, {calls / seconds:.0f} a second.")


def round_trip(server, method, params):
    start = time.perf_counter()
    request = {"jsonrpc": "2.0", "id": time.monotonic_ns(), "method": method, "params": params}
    print(json.dumps(request), file=server.stdin, flush=True)
    line = server.stdout.readline()
    seconds = time.perf_counter() - start
    assert not json.loads(line)["result"].get("isError"), line
    return seconds


def serving(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    servers = [subprocess.Popen(each, cwd=folder, text=True, **pipes) for each in SERVERS.values()]
    info = {"name": "benchmark", "version": "1"}
    for server in servers:
        offer = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}
        round_trip(server, "initialize", offer)
        print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=server.stdin)
    print("\n| A round trip of |", *(f"{name} |" for name in SERVERS), "\n|---|---|---|---|")
    for label, (name, arguments) in CALLS.items():
        params = {"name": name, "arguments": arguments}
        turns = [[round_trip(each, "tools/call", params) for each in servers] for _ in range(300)]
        medians = map(statistics.median, zip(*turns, strict=True))
        print(f"| {label} |", *(f"{seconds * 1000:.2f} ms |" for seconds in medians))
    for server in servers:
        server.communicate()


with tempfile.TemporaryDirectory() as name:
    for file, text in {"minimal.py": MINIMAL, "sdk.py": SDK, "tools.py": TOOLS}.items():
        Path(name, file).write_text(text)
    testing(Path(name))
    fuzzing(Path(name))
    serving(Path(name))
