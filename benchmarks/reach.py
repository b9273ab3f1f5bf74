"""How many tools of published MCP servers `aifn fuzz` gets to do their job.

A tool counts if a call without an error changed the files' content or, for a tool that only reads,
returned something. The benchmark judges that for itself. It needs uv, npm and git.
"""

import argparse
import contextlib
import fnmatch
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from aifn.cli.main import run
from aifn.testing.fuzzing import explorer, sequences


class Server(NamedTuple):
    packages: str
    command: str
    skipped: tuple[str, ...] = ()
    """Tools that run other programs or fetch addresses."""
    in_memory: tuple[str, ...] = ()
    """Tools whose job leaves no trace in a file, so that their word has to be taken."""


NPM = "@modelcontextprotocol/server"
TUNED = {
    "mcp-server-git": Server("mcp-server-git==2026.10.19", "{bin}/mcp-server-git"),
    "mcp-server-sqlite": Server(
        "mcp-server-sqlite==2025.4.25 mcp==1.30.0",
        "{bin}/mcp-server-sqlite --db-path app.db",
        in_memory=("append_insight",),
    ),
    "server-filesystem": Server(f"{NPM}-filesystem@2026.8.31", "{bin}/mcp-server-filesystem ."),
    "server-memory": Server(
        f"{NPM}-memory@2026.8.31",
        "sh -c 'MEMORY_FILE_PATH=$PWD/memory.jsonl exec {bin}/mcp-server-memory'",
    ),
    "mcp-server-time": Server("mcp-server-time==2026.10.19", "{bin}/mcp-server-time"),
    "excel-mcp-server": Server("excel-mcp-server==2.2.2", "{bin}/excel-mcp-server stdio"),
    "office-word-mcp-server": Server(
        "office-word-mcp-server==1.1.11", "{bin}/word_mcp_server", skipped=("convert_to_pdf",)
    ),
}
# Nothing was tuned to these. Keep it so: read their errors only after adding others.
UNSEEN = {
    "mcp-taskmanager": Server(
        "@kazuph/mcp-taskmanager@1.1.1",
        "sh -c 'TASK_MANAGER_FILE_PATH=$PWD/tasks.json exec {bin}/mcp-taskmanager'",
        in_memory=("open_task_details",),
    ),
    "mcp-text-editor": Server("mcp-text-editor==1.0.2 mcp==1.30.0", "{bin}/mcp-text-editor"),
    "office-powerpoint-mcp-server": Server(
        "office-powerpoint-mcp-server==2.0.7 mcp==1.30.0", "{bin}/ppt_mcp_server", in_memory=("*",)
    ),
}
READS = re.compile(r"(?:^|[_-])(?:get|list|read|describe|find|search|validate|show)")
NOTHING = re.compile(r"\A(?:\W*\Z|No \w+|[^\n]*:\s*\Z|\s*Total: 0|[^\n]*ENOENT[^\n]*\Z)")
ERROR = re.compile(r"(?i)\W*(?:\w+ )?(?:error|failed|invalid|cannot|could not|unable)\b")


def install(folder: Path, server: Server) -> Path:
    """Give a server an environment of its own, and return the folder of its programs."""
    packages = server.packages.split()
    is_python = "==" in server.packages
    programs = folder / ("bin" if is_python else "node_modules/.bin")
    if not programs.exists() and is_python:
        subprocess.run(["uv", "venv", "-q", folder], check=True)
        command = ["uv", "pip", "install", "-q", "--compile-bytecode", "-p", folder, *packages]
        subprocess.run(command, check=True)
    elif not programs.exists():
        subprocess.run(["npm", "install", "-s", "--prefix", folder, *packages], check=True)
    return programs


def content(file: Path) -> bytes:
    """Saving a document changes its timestamps, even if nothing else has happened."""
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        parts = [name for name in sorted(archive.namelist()) if name != "docProps/core.xml"]
        return b"".join(map(archive.read, parts))
    return file.read_bytes()


def has_content(value: Any) -> bool:
    """Empty lists, a count of none and "No matches" are no job done."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return has_content(json.loads(value))
        return not NOTHING.search(value)
    parts = [*value.values()] if isinstance(value, dict) else value
    if not isinstance(parts, list):
        return value is not None
    lists = [part for part in parts if isinstance(part, list)]
    return any(map(has_content, parts if any(lists) else lists or parts))


class Judge:
    """Watches every call of a run."""

    def __init__(self, server: Server) -> None:
        self.server, self.folder = server, Path()
        self.tools: list[str] = []
        self.calls = 0
        self.witnesses: dict[str, str] = {}
        self.errors = defaultdict[str, Counter[str]](Counter)
        self._digests: dict[object, bytes] = {}

    def state(self) -> dict[str, bytes]:
        found = {}
        for folder, _, names in os.walk(self.folder):
            found[folder] = b""
            for file in (f"{folder}/{name}" for name in names):
                with contextlib.suppress(OSError):
                    status = Path(file).stat()
                    key = file, status.st_mtime_ns, status.st_size
                    if key not in self._digests:
                        self._digests[key] = hashlib.sha1(content(Path(file))).digest()
                    found[file] = self._digests[key]
        return found

    def call(self, make: Any, step: Any) -> Any:
        name = step.tool.name
        is_in_memory = any(fnmatch.fnmatch(name, each) for each in self.server.in_memory)
        only_reads = step.tool.read_only or READS.search(name) or is_in_memory
        is_open = name in self.tools and name not in self.witnesses
        before = self.state() if is_open and not only_reads else None
        call = make(step)
        self.calls += 1
        value = call.answer.value
        text = value if isinstance(value, str) else json.dumps(value)
        if not call.has_succeeded or ERROR.match(text):
            error = (call.answer.error or text).replace(f"{self.folder}/", "")
            self.errors[name][re.sub(r"Error executing tool \S+|zq\w+", "", error)[:120]] += 1
        elif is_open and (has_content(value) if only_reads else self.state() != before):
            self.witnesses[name] = f"{json.dumps(call.arguments)[:200]} -> {text[:150]!r}"
        return call


def measure(server: Server, programs: Path, flags: list[str]) -> Judge:
    """Fuzz a server in an empty project."""
    judge = Judge(server)
    call, init = sequences.CallSequence.call, explorer.Explorer.__init__

    def watched_init(self: Any, tools: list[Any], examples: int, seed: int, folder: Path) -> None:
        judge.folder = folder
        judge.tools = [*(tool.name for tool in tools if not tool.templates), *server.skipped]
        init(self, tools, examples, seed, folder)

    def watched_call(self: Any, step: Any) -> Any:
        return judge.call(lambda step: call(self, step), step)

    command = ["aifn", "fuzz", "s", "--mcp", f"s={server.command.format(bin=programs)}", *flags]
    command += [f"--skip={name}" for name in server.skipped]
    project = tempfile.mkdtemp()  # A `TemporaryDirectory` would go when a forked child exits.
    with (
        contextlib.chdir(project),
        mock.patch.object(explorer.Explorer, "__init__", watched_init),
        mock.patch.object(sequences.CallSequence, "call", watched_call),
        mock.patch.object(sys, "argv", command),
        contextlib.suppress(SystemExit),
    ):
        Path("aifn.toml").touch()
        if "git" in server.packages:
            Path("README.md").write_text("A project.\n")
            for words in ("init -q", "config user.name A", "config user.email a@example.com"):
                subprocess.run(["git", *words.split()], check=True)
            subprocess.run("git add . && git commit -qm Begin", shell=True, check=True)
        run()
    shutil.rmtree(project)
    return judge


def main() -> None:
    servers = TUNED | UNSEEN
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to aifn fuzz.")
    parser.add_argument("--only", action="append", choices=servers)
    parser.add_argument("--servers", type=Path, default=Path(tempfile.gettempdir(), "servers"))
    parser.add_argument("--details", action="store_true", help="show a call or an error per tool")
    options, flags = parser.parse_known_args()
    rows = ["| Server | Tools that worked | Calls | Missed |", "|---|---|---|---|"]
    for name in options.only or servers:
        programs = install(options.servers.resolve() / name, servers[name])
        judge = measure(servers[name], programs, flags)
        missed = [tool for tool in judge.tools if tool not in judge.witnesses]
        worked = f"{len(judge.witnesses)} of {len(judge.tools)}"
        rows.append(f"| {name} | {worked} | {judge.calls} | {', '.join(missed)} |")
        if options.details:
            print(*(f"+ {tool}: {call}" for tool, call in judge.witnesses.items()), sep="\n")
            print(*(f"- {tool}: {judge.errors[tool].most_common(4)}" for tool in missed), sep="\n")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
