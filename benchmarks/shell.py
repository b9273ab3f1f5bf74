"""One call from the shell, beside FastMCP's command and a floor, in turns."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 15
TOOL = "def add(a: int, b: int) -> int:\n    return a + b\n"
SERVER = "import fastmcp, tools\n\nmcp = fastmcp.FastMCP()\nmcp.tool(tools.add)\n"
FLOOR = """
from pathlib import Path

import pluggy, pydantic, typer
from typing_extensions import TypedDict

import tools

def main(args: Path):
    pluggy.PluginManager("floor").load_setuptools_entrypoints("floor")
    adapter = pydantic.TypeAdapter(TypedDict("Arguments", {"a": int, "b": int}))
    print(tools.add(**adapter.validate_json(args.read_bytes())))

typer.run(main)
"""
ARGUMENTS = '{"a": 1, "b": 2}'
BIN = Path(sys.executable).parent
COMMANDS = {
    "Floor": [sys.executable, "floor.py", "args.json"],
    "aifn": [BIN / "aifn", "invoke", "tools.add", "--args", "args.json"],
    "FastMCP": [BIN / "fastmcp", "call", "server.py", "add", "--input-json", ARGUMENTS],
}


def run(command, folder):
    """Give the seconds and the peak MiB."""
    environment = os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "env": environment}
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, **options) as process:
        answer = json.loads(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    assert answer in (3, {"result": 3}), answer
    return time.perf_counter() - start, usage.ru_maxrss / 1024


with tempfile.TemporaryDirectory() as folder:
    files = {"tools.py": TOOL, "server.py": SERVER, "floor.py": FLOOR, "args.json": ARGUMENTS}
    for name, text in files.items():
        Path(folder, name).write_text(text)
    rounds = [[run(command, folder) for command in COMMANDS.values()] for _ in range(ROUNDS)]
    print("| Command | Time | Times the floor | Peak memory |\n|---|---|---|---|")
    for n, name in enumerate(COMMANDS):
        seconds = statistics.median(each[n][0] for each in rounds)
        ratio = statistics.median(each[n][0] / each[0][0] for each in rounds)
        print(f"| {name} | {seconds:.2f} s | {ratio:.2f} | {rounds[-1][n][1]:.0f} MiB |")
