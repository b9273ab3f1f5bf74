"""How long `aifn invoke` takes to end after a timeout or a signal, whatever the tool is doing."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOOLS = """
import asyncio, re, sqlite3, time

def begin(): print(time.time(), flush=True)
async def awaiting(): begin(); await asyncio.sleep(600)
def sleeping(): begin(); time.sleep(600)
def regex(): begin(); re.match("(a+)+$", "a" * 60 + "b")
def holding_the_lock(): begin(); sum(range(10**14))
def query():
    endless = "with recursive n(i) as (select 1 union all select i from n) select max(i) from n"
    begin(); sqlite3.connect(":memory:").execute(endless)
"""
LABELS = {
    "awaiting": "An async tool",
    "sleeping": "`time.sleep`",
    "regex": "A runaway regex",
    "query": "A long SQLite query",
    "holding_the_lock": "C code that holds the GIL",
}
DELAY = 0.5


def seconds_to_end(folder: str, tool: str, stop: signal.Signals | None) -> str:
    timeout = [] if stop else ["--timeout", str(DELAY)]
    command = [sys.executable, "-m", "aifn", "invoke", f"tools.{tool}", *timeout]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as process:
        asked = float(process.stderr.readline()) + DELAY
        if stop:
            time.sleep(asked - time.time())
            process.send_signal(stop)
        code = process.wait()
        return f"{time.time() - asked:.2f} s, exit {code}"


with tempfile.TemporaryDirectory() as folder:
    Path(folder, "tools.py").write_text(TOOLS)
    print("| Tool | Timeout | Ctrl-C | SIGTERM |\n|---|---|---|---|")
    for tool, label in LABELS.items():
        ends = [seconds_to_end(folder, tool, s) for s in (None, signal.SIGINT, signal.SIGTERM)]
        print("|", " | ".join([label, *ends]), "|")
