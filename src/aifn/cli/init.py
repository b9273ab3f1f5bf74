"""`aifn init`: finding a project's tools, and adding them to its settings."""

import gc
import json
import os
import re
import shlex
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from aifn.cli.shared import AsJson
from aifn.common.errors import AifnError
from aifn.common.secrets import Secrets
from aifn.common.wording import join
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.output import write_or_fail
from aifn.host.plugins import installed_plugins
from aifn.host.settings import (
    OWN_FILE,
    PYPROJECT,
    Settings,
    project_files,
    read_settings,
    refuse_misnamed,
    table_name,
)
from aifn.host.survey.choosing import survey
from aifn.host.survey.programs import Findings
from aifn.schema import text as json_text

_CLIENTS_FILES = (
    ".mcp.json",
    "mcp.json",
    ".vscode/mcp.json",
    ".cursor/mcp.json",
    ".gemini/settings.json",
    ".codex/config.toml",
    "claude_desktop_config.json",
)
_SIGNS_OF_ROOT = ("package.json", "setup.py", "requirements.txt", "go.mod", "Cargo.toml")
_NOTHING = (
    "found no MCP server and no framework's tools here. For plain functions, write "
    "`tools = [\"MODULE\"]` in {table}. For a server, run: aifn init --mcp 'NAME=COMMAND'"
)


def init(
    console: CommandConsole,
    mcp: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=COMMAND", help="Add this MCP server, and look for no other."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the settings, and write nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Find this project's tools, and add them to its settings.

    It reads your files, but imports and runs nothing. The settings go in pyproject.toml if there
    is one, and otherwise in aifn.toml. What is there already stays as it is.

    Examples:
        aifn init
        aifn init --mcp 'notes=go run .'
    """
    root = _root_for(console.folder)
    existing = read_settings(project_files(root))
    refuse_misnamed(root, existing[0] if existing else None)
    new_file = root / (PYPROJECT if (root / PYPROJECT).is_file() else OWN_FILE)
    file, table = existing or (new_file, {})
    found = Findings(root, servers=dict(map(_server, mcp))) if mcp else _survey(root)
    configs = [] if mcp else _clients_files(console, root, found)
    targets = [*found.tools, *(f"@{name}" for name in found.servers)]
    wanted = {"tools": targets, "mcp-config": configs, "mcp": found.servers}
    wanted = {key: value for key, value in wanted.items() if value}
    lines = [f"  {target}  ({what})" for target, what in found.tools.items()]
    lines += [f"  {name}  (an MCP server: {_typed(t)})" for name, t in found.servers.items()]
    lines += [f"  {name}  (a client's MCP servers)" for name in configs]
    if lines and not as_json:
        console.terminal.print_text("\n".join(["Found:", *lines]))
    for note in [*found.notes, *_missing_plugins(found)]:
        console.terminal.tell(console.conceal(note), "note")
    if not wanted:
        raise Failure("target", _NOTHING.format(table=table_name(file)))
    report = _save(wanted, file, table, root, dry_run=dry_run)
    if as_json:
        console.show({"file": str(file), "found": wanted, "notes": found.notes, "done": report})
        return
    starts = "start the servers, and " if found.servers or configs else ""
    console.terminal.print_text(
        f"{report}\nNext:\n"
        f"  aifn list      # {starts}see the tools as a model does\n"
        "  aifn fuzz      # look for bugs, in a confined copy of the project\n"
        "  aifn check     # would a provider accept them?\n"
        "  aifn invoke TOOL NAME=VALUE --save tools.aifn.yaml"
    )


def _survey(root: Path) -> Findings:
    """Read the project. Its syntax trees are too many to search for garbage, now or at exit."""
    gc.disable()
    try:
        return survey(root)
    finally:
        gc.freeze()
        gc.enable()


def _root_for(folder: Path) -> Path:
    """Take the nearest project, which need not be Python's."""
    files = project_files(folder)
    if not files:
        return folder
    way = (each for each in (folder, *folder.parents) if each.is_relative_to(files[0].parent))
    has_sign = (each for each in way if any((each / name).is_file() for name in _SIGNS_OF_ROOT))
    return next(has_sign, files[0].parent)


def _server(text: str) -> tuple[str, dict[str, Any]]:
    name, _, line = text.partition("=")
    try:
        command, *args = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError:
        command = ""
    if not command or not re.fullmatch(r"[\w-]+", name, re.ASCII) or re.search("=|://", command):
        raise Failure(
            "usage",
            "--mcp takes NAME=COMMAND. A URL or a variable may hold a key, so add those by hand, "
            "where ${VARIABLE} can stand for it",
        )
    secrets = Secrets()
    secrets.catch_up()
    if secrets.holds_secret([re.sub(r"\$\{.*?\}", "", each) for each in args]):
        raise Failure(
            "usage",
            "the command seems to hold a secret, which would be written to the settings; write "
            "${VARIABLE} in its place, inside single quotes",
        )
    return name, {"command": command, "args": args}


def _typed(table: dict[str, Any]) -> str:
    return shlex.join([table["command"], *table.get("args", ())])


def _clients_files(console: CommandConsole, root: Path, found: Findings) -> list[str]:
    """Choose a client's file to refer to. Nothing is copied from it, since it may hold keys.

    Beside a project's own tools, such a file mostly lists what its developers use.
    """
    files, known = list[str](), set[str]()
    for name in (name for name in _CLIENTS_FILES if (root / name).is_file()):
        try:
            host = console.new_host(Settings(root, root, mcp_configs=[root / name]))
            servers = [each.removeprefix("@") for each in host.configured_namespaces()]
        except AifnError as error:
            found.notes.append(f"left out {name}: {error}")
            continue
        if known.issuperset(servers):
            continue
        known.update(servers)
        if found.tools or found.servers:
            advice = f'to test that too, set mcp-config = "{name}"'
            found.notes.append(f"left out what {name} lists: {join(servers, 'and')}; {advice}")
        else:
            files.append(name)
    return files


def _missing_plugins(found: Findings) -> list[str]:
    installed = {plugin.package for plugin in installed_plugins()}
    needs = {"aifn-frameworks": found.has_frameworks, "aifn-mcp": found.servers}
    return [
        f"these need the plugin {name}, from plugins/ in aifn's repository"
        for name, is_needed in needs.items()
        if is_needed and name not in installed
    ]


def _save(
    wanted: dict[str, Any], file: Path, table: dict[str, Any], root: Path, *, dry_run: bool
) -> str:
    """Add settings to a file that names no tools yet. Return what was done, in words."""
    snippet = _added("", file, wanted, "\n").strip()
    if file.parent != root:
        raise Failure(
            "configuration",
            f"settings here would hide those of {file}; run aifn init in {file.parent}, or copy "
            "the ones that this package needs and add what was found",
        )
    if any(key.replace("_", "-") in ("tools", "mcp", "mcp-config") for key in table):
        return f"{file.name} names tools already, and is unchanged. These would be:\n\n{snippet}\n"
    if dry_run:
        return f"Would add to {file.name}:\n\n{snippet}\n"
    data = file.read_bytes() if file.exists() else b""
    before = json_text.decode(data)
    after = _added(before, file, wanted, "\r\n" if "\r\n" in before else "\n")
    if not _adds_only(wanted, before, after, file):
        raise Failure("output", f"cannot add to {file.name} as it is laid out; add:\n\n{snippet}")
    write_or_fail(file, _encoded(after, like=data))
    return f"Added to {file.name}:\n\n{snippet}\n"


def _added(text: str, file: Path, wanted: dict[str, Any], newline: str) -> str:
    """Put keys at the start of the settings' table, and new tables at the end of the text."""
    prefix = "" if file.name == OWN_FILE else "tool.aifn."
    keys = _lines({key: value for key, value in wanted.items() if key != "mcp"})
    tables = [f"[{prefix}mcp.{name}]\n{_lines(t)}" for name, t in wanted.get("mcp", {}).items()]
    header = r"(?m)^[ \t]*\[[ \t]*\"?tool\"?[ \t]*\.[ \t]*\"?aifn\"?[ \t]*\].*\n?"
    start = re.search(header, text) if prefix else re.match(r"(?:#.*\n?)*", text)
    if start is None:
        tables.insert(0, f"[tool.aifn]\n{keys}")
    elif keys:
        head, rest = _ended(text[: start.end()], newline), text[start.end() :]
        text = head + keys.replace("\n", newline) + rest
    for each in tables:
        text = _ended(text, newline) + (newline if text else "") + each.replace("\n", newline)
    return text


def _ended(text: str, newline: str) -> str:
    return text if not text or text.endswith("\n") else text + newline


def _lines(table: dict[str, Any]) -> str:
    return "".join(f"{key} = {_as_toml(value)}\n" for key, value in table.items())


def _as_toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_as_toml(each)}' for key, each in value.items())} }}"
    short = json.dumps(value, ensure_ascii=False)
    return short if len(short) < 80 else json.dumps(value, ensure_ascii=False, indent=4)


def _adds_only(wanted: dict[str, Any], before: str, after: str, file: Path) -> bool:
    """Say whether a text means what it did before, with just these settings more."""
    expected = table = tomllib.loads(before, parse_float=str)
    for key in () if file.name == OWN_FILE else ("tool", "aifn"):
        table = table.setdefault(key, {})
    table.update(wanted)
    try:
        return tomllib.loads(after, parse_float=str) == expected
    except tomllib.TOMLDecodeError:
        return False


def _encoded(text: str, like: bytes) -> bytes:
    encoding = json.detect_encoding(like)
    if encoding == "utf-16" and like.startswith(b"\xfe\xff"):
        return f"\ufeff{text}".encode("utf-16-be")
    return text.encode(encoding)
