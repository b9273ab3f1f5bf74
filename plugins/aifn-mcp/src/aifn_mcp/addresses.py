"""Where a server is, from `--mcp` or `[tool.aifn.mcp.NAME]`."""

import itertools
import json
import os
import re
import shlex
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aifn

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_TYPES: dict[str, type] = {
    "command": str, "args": list, "env": dict, "cwd": str, "url": str, "headers": dict, "type": str,
}  # fmt: skip


@dataclass(frozen=True)
class Command:
    """A server to start, which speaks over its standard streams."""

    words: list[str]
    folder: Path
    env: dict[str, str] = field(repr=False)


@dataclass(frozen=True)
class Url:
    """A server that is running."""

    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)


def read_address(name: str, given: Any) -> Command | Url:
    """Read a command line, a URL or a table."""
    table = _as_table(name, given) if isinstance(given, str) else given
    label = f"[tool.aifn.mcp.{name}]"
    if not isinstance(table, dict) or ("command" in table) == ("url" in table):
        raise aifn.AifnError(f"{label} needs either command or url")
    for key, value in table.items():
        if key not in _TYPES:
            raise aifn.AifnError(f"{label} has no setting {key!r}; it takes {', '.join(_TYPES)}")
        if not isinstance(value, _TYPES[key]):
            raise aifn.AifnError(f"{key} in {label} must be a {_TYPES[key].__name__}")
    if "url" in table:
        # A secret that was pasted into a variable often ends with a line break.
        headers = {k: v.strip() for k, v in _all_filled(table.get("headers", {})).items()}
        return Url(_filled(table["url"]).strip(), headers)
    words = [*map(_filled, [table["command"], *table.get("args", ())])]
    folder = Path.cwd() if isinstance(given, str) else _project_root() / table.get("cwd", "")
    return Command(words, folder, _all_filled(table.get("env", {})))


def _as_table(name: str, text: str) -> dict[str, Any]:
    if re.match("https?://", text, re.IGNORECASE):
        return {"url": text}
    try:
        words = shlex.split(text)
        settings = list(itertools.takewhile(_ASSIGNMENT.match, words))
        command, *args = words[len(settings) :]
    except ValueError:
        raise aifn.AifnError(
            f"--mcp {name}= needs a command with its quotes closed, or a URL"
        ) from None
    return {"command": command, "args": args, "env": dict(s.split("=", 1) for s in settings)}


def _project_root() -> Path:
    """Give the folder of the `pyproject.toml` that the server is configured in."""
    here = Path.cwd()
    files = (folder / "pyproject.toml" for folder in (here, *here.parents))
    return next((f.parent for f in files if f.is_file() and _has_settings(f)), here)


def _has_settings(file: Path) -> bool:
    data = file.read_bytes()
    return "aifn" in tomllib.loads(data.decode(json.detect_encoding(data))).get("tool", {})


def _all_filled(table: dict[str, Any]) -> dict[str, str]:
    return {key: _filled(value) for key, value in table.items()}


def _filled(value: object) -> str:
    """Put the value of each `${VARIABLE}` in, so that no secret need stand in the file."""

    def look_up(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise aifn.AifnError(f"the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    return _VARIABLE.sub(look_up, str(value).lower() if isinstance(value, bool) else str(value))
