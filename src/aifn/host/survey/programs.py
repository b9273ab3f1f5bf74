"""The commands that start a project's servers: console scripts, modules and `package.json`."""

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aifn.common.errors import ArgumentError
from aifn.common.user_code import read
from aifn.host.importing import is_source_root
from aifn.host.settings import PYPROJECT, read_toml
from aifn.schema import text as json_text

_ENVIRONMENTS = (".venv", "venv")
_PYTHONS = ("bin/python", "Scripts/python.exe")
_NODE_SDKS = re.compile(r"@modelcontextprotocol/(?:sdk|server)|fastmcp|mcp-framework")
_NODE_SERVER = re.compile(rb"McpServer|MCPServer|FastMCP|ServerTransport|sdk/server")


@dataclass
class Findings:
    """What a project has, in the form of its settings."""

    root: Path
    tools: dict[str, str] = field(default_factory=dict)
    """A few words on each target."""
    servers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The table of each MCP server that is run as a command."""
    notes: list[str] = field(default_factory=list)
    """What the user has yet to do or to decide."""
    has_frameworks: bool = False

    def add_server(self, package: str, table: dict[str, Any], folder: Path) -> None:
        """Add a command once, under a short name, since that starts each of its tools' targets."""
        where = "" if folder == self.root else folder.relative_to(self.root).as_posix()
        table = {key: value for key, value in (table | {"cwd": where}).items() if value}
        words = re.findall(r"[a-z0-9]+", package.rpartition("/")[2].lower())
        name = "_".join(word for word in words if word not in ("mcp", "server")) or "server"
        while name in self.servers or self._has_module(name):  # A server's name would hide it.
            name += "_mcp"
        if table not in self.servers.values():
            self.servers[name] = table

    def _has_module(self, name: str) -> bool:
        patterns = (f"{top}{name}{end}" for top in ("", "src/") for end in (".py", "/*.py"))
        return any(any(self.root.glob(each)) for each in patterns)


def add_node_package(file: Path, found: Findings) -> None:
    """Add the program of a `package.json`, if that is an MCP server's."""
    root = found.root
    data = read(str(file)) or b""
    if not _NODE_SDKS.search(data.replace(b"\0", b"").decode("latin-1")):
        return
    try:
        package = dict(json.loads(json_text.decode(data)))
    except (ArgumentError, TypeError, ValueError) as error:
        found.notes.append(f"cannot read {file.relative_to(root)}: {error}")
        return
    needs = [*package.get("dependencies", ()), *package.get("devDependencies", ())]
    programs = package.get("bin") or {}
    programs = programs if isinstance(programs, dict) else {"": programs}
    named_first = sorted(programs, key=lambda name: "mcp" not in name)
    start = re.fullmatch(r"node +(\S+)", package.get("scripts", {}).get("start", ""))
    choices = [*map(programs.get, named_first), start and start[1], package.get("main")]
    program = next(filter(None, choices), None)
    if not any(map(_NODE_SDKS.fullmatch, needs)) or (program is None and package.get("workspaces")):
        return
    if not _makes_node_server(file.parent):
        return
    where = file.parent.relative_to(root).as_posix()
    table: dict[str, Any] = {"command": "npm", "args": ["start", "--silent"]}
    if program and not program.endswith(".ts"):
        table = {"command": "node", "args": [program, *_subcommand(file.parent, [*programs])]}
    elif "start" not in package.get("scripts", {}):
        found.notes.append(f"{file.relative_to(root)} uses MCP, but has no program to start")
        return
    found.add_server(package.get("name") or file.parent.name, table, file.parent)
    is_installed = any((each / "node_modules").is_dir() for each in (file.parent, root))
    steps = [] if is_installed else ["npm install"]
    steps += ["npm run build"] if program and not (file.parent / program).exists() else []
    if steps:
        found.notes.append(f"first run `{' && '.join(steps)}` in {where}".removesuffix(" in ."))


def _makes_node_server(folder: Path) -> bool:
    """Tell a server from a client, which depends on the same package."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "node_modules" and name[0] != "."]
        sources = (Path(parent, name) for name in names if re.search(r"\.[cm]?[jt]s$", name))
        if any(_NODE_SERVER.search(read(str(file)) or b"") for file in sources):
            return True
    return False


def _subcommand(folder: Path, programs: list[str]) -> list[str]:
    """Give the words that start the server, if a README's example for clients has any."""
    text = (read(str(folder / "README.md")) or b"").decode("utf-8", "replace")
    words = r'"(?:serve|stdio|mcp|start|--stdio|--transport[ =]stdio)"|"--transport",\s*"stdio"'
    before = rf'"(?:[^"]*[/=])?(?:{"|".join(map(re.escape, programs))})(?:@\w+)?",\s*'
    example = re.search(rf'{before}(?:"args":\s*\[\s*)?((?:(?:{words})[,\s]*)+)', text)
    return re.findall(r"[\w=-]+", example[1]) if programs and example else []


def project_of(file: Path, root: Path) -> Path:
    """Give the folder of the package that a file belongs to, which in a monorepo is not `root`."""
    folders = (each for each in file.parents if each.is_relative_to(root))
    return next((f for f in folders if is_source_root(f) and f.name != "src"), root)


def scripts_of(project: Path) -> dict[str, str]:
    """Give a package's console scripts, each with its `module:function`."""
    document = read_toml(project / PYPROJECT) if (project / PYPROJECT).is_file() else {}
    poetry = document.get("tool", {}).get("poetry", {})
    scripts = poetry.get("scripts", {}) | document.get("project", {}).get("scripts", {})
    for name in ("setup.py", "setup.cfg"):
        text = (read(str(project / name)) or b"").decode("utf-8", "replace")
        entries = text.partition("console_scripts")[2]
        scripts |= dict(re.findall(r"([\w.-]+) *= *([\w.]+:[\w.]+)", entries))
    return {name: entry for name, entry in scripts.items() if isinstance(entry, str)}


def command_for(script: str, entry: str, project: Path) -> dict[str, Any]:
    """Run a console script, in the project's own environment if it has one."""
    words, on_path = _subcommand(project, [script]), shutil.which(script)
    for folder in (f"{venv}/{name}" for venv in _ENVIRONMENTS for name in ("bin", "Scripts")):
        own = shutil.which(script, path=project / folder)
        if own:
            return {"command": script if own == on_path else f"{folder}/{script}", "args": words}
    if on_path:
        return {"command": script, "args": words}
    module, _, function = entry.partition("[")[0].replace(" ", "").partition(":")
    return by_python(project, ["-c", f"import {module}; {module}.{function}()", *words])


def by_python(project: Path, words: list[str]) -> dict[str, Any]:
    """Run Python on a project that need not be installed."""
    own = (f"{venv}/{program}" for venv in _ENVIRONMENTS for program in _PYTHONS)
    python = next((each for each in own if (project / each).exists()), None)
    python = python or ("python" if shutil.which("python") else "python3")
    env = {"PYTHONPATH": "src"} if (project / "src").is_dir() else {}
    return {"command": python, "args": words, "env": env}


def has_other_environment(project: Path) -> bool:
    """Say whether a project has a virtual environment, and aifn is not running in it."""
    found = [project / name for name in _ENVIRONMENTS if (project / name / "pyvenv.cfg").is_file()]
    return bool(found) and Path(sys.prefix).resolve() not in map(Path.resolve, found)


def add_named_script(root: Path, found: Findings) -> None:
    """Go by a script's name, where its source is too new to parse or its framework is unknown."""
    for name, entry in scripts_of(root).items():
        if re.search(r"mcp.server|mcp$", name) and not found.servers:
            found.add_server(name, command_for(name, entry, root), root)
