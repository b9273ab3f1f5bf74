"""How long the REPL takes to complete, with 1,000 tools loaded."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from aifn.console.console import CommandConsole
from aifn.console.terminal import Terminal
from aifn.repl.interactive import SchemaCompleter, SessionCompletions
from aifn.repl.project import Project
from aifn.repl.session import Session, ToolThread

HEAD = """
from typing import Literal
from pydantic import BaseModel
class Line(BaseModel):
    sku: str
    unit: Literal["piece", "box"]
"""
TOOL = "def tool_{}(lines: list[Line], note: str = '') -> int: ...\n"
TEXTS = {
    "Every tool's name": "t",
    "The keys of a tool that has not been built yet": "tool_{} ",
    "A nested choice in JSON": 'tool_{} {{"lines": [{{"unit": "',
}


def measure() -> int:
    project = thread.run(lambda: Project(console, ["tools"]))
    completer = SchemaCompleter(SessionCompletions(Session(console, thread, project, None)))
    print("| Completing | Median | Slowest of 100 |\n|---|---|---|")
    for label, text in TEXTS.items():
        times = []
        for number in range(100):
            start = time.perf_counter()
            assert list(completer.get_completions(Document(text.format(number)), CompleteEvent()))
            times.append((time.perf_counter() - start) * 1000)
        print(f"| {label} | {statistics.median(times):.1f} ms | {max(times):.1f} ms |")
    return 0


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    Path("tools.py").write_text(HEAD + "".join(map(TOOL.format, range(1000))))
    console = CommandConsole(Terminal.of_current_streams(), {})
    with console.as_command():
        thread = ToolThread(console, survives_ctrl_c=False)
        raise SystemExit(thread.serve_during(measure))
