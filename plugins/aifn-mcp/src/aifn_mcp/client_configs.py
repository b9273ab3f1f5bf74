"""The files in which Claude, Cursor, VS Code, Codex and Gemini CLI keep their servers."""

import dataclasses
import functools
import io
import json
import os
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aifn
from aifn.remote import read_json
from aifn_mcp.addresses import Address, Command, from_table, variable

_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex")
_TABLES = ("mcpServers", "servers", "mcp_servers")
_SAME = ("command", "args", "env", "cwd", "url", "headers", "type", "revision")
_RENAMED = {
    **dict(zip(_SAME, _SAME, strict=True)),
    "httpUrl": "url",
    "http_headers": "headers",
    "startup_timeout_sec": "start-timeout",
    **dict.fromkeys(("enabled_tools", "includeTools"), "include"),
    **dict.fromkeys(("disabled_tools", "excludeTools"), "exclude"),
}
"""aifn's key for each of the clients'. The later one wins, and any other is of no concern here."""
_OAUTH = {"clientId": "client-id", "clientSecret": "client-secret", "callbackPort": "port"}
_OAUTH["redirectUri"] = "redirect-uri"
_ALWAYS_INHERITED = (
    "APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATH PATHEXT PROCESSOR_ARCHITECTURE "
    "PROGRAMDATA PROGRAMFILES SYSTEMDRIVE SYSTEMROOT TEMP USERNAME USERPROFILE WINDIR"
    if os.name == "nt"
    else "HOME LOGNAME PATH SHELL TERM USER"
).split()
_KEPT_BY_GEMINI = (
    r"(?i)GEMINI_CLI_|(?!.*(?:TOKEN|SECRET|PASSWORD|PASSWD|KEY|AUTH|CREDENTIAL|CREDS|PRIVATE|CERT)"
    r"|(?:CLIENT_ID|DB_URI|CONNECTION_STRING|DATABASE_URL)$)"
)
_BRACED, _BARE = r"\$\{(?P<inside>[^}]*)\}", r"\$(?P<bare>[A-Za-z_]\w*)"


def servers_in(file: Path) -> dict[str, Callable[[], Address]]:
    """List a file's servers. Each is read when it is used, so a fault in one spoils no other."""
    document = _read(file)
    # VS Code's settings and Claude Code's file for the user keep some further down.
    own_project = _table(document, "projects", str(Path.cwd()))
    holders = [document, _table(document, "mcp"), own_project]
    if not any(key in holder for holder in holders for key in _TABLES):
        raise aifn.AifnError(f"{file} has no mcpServers, servers or mcp_servers")
    entries = {
        k: v for holder in holders for key in _TABLES for k, v in _table(holder, key).items()
    }
    return {
        name: functools.partial(_address, f"{name} in {file.name}", entry, file)
        for name, entry in entries.items()
        if not isinstance(entry, dict) or (entry.get("enabled", True) and not entry.get("disabled"))
    }


def _table(value: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _read(file: Path) -> dict[str, Any]:
    try:
        text = _text_of(file)
        return _table(tomllib.loads(text) if file.suffix == ".toml" else _json_with_comments(text))
    except (aifn.ArgumentError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise aifn.AifnError(f"cannot read {file}: {error}") from None


def _text_of(file: Path) -> str:
    try:
        data = file.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise aifn.AifnError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        fault = f"it is not valid {error.encoding.upper()}; save it as UTF-8"
        raise aifn.AifnError(f"cannot read {file}: {fault}") from None


def _json_with_comments(text: str) -> Any:
    """Blank out comments and trailing commas, so that an error keeps its line.

    JSON5 would go too far: it takes the path "C:\\server" without a word, and drops the backslash.
    """
    string = r'"(?:[^"\\\n]|\\.)*+"'
    for unwanted in (r"//[^\r\n]*|/\*(?s:.*?)\*/", r",(?=\s*[}\]])"):
        text = re.sub(f"({string})|{unwanted}", lambda m: m[1] or re.sub(r"\S", " ", m[0]), text)
    return read_json(text, refuse_duplicates=True)


def _address(label: str, entry: Any, file: Path) -> Address:
    entry = _table(entry)
    workspace = file.parent.parent if file.parent.name in _FOLDERS else file.parent
    is_users_own = workspace == Path.home() or file.name == "claude_desktop_config.json"
    workspace = Path.cwd() if is_users_own else workspace
    fill = functools.partial(_filled, file=file, workspace=workspace)
    table = {ours: entry[key] for key, ours in _RENAMED.items() if entry.get(key) is not None}
    table["oauth"] = _oauth(entry)
    if {"command", "url"} <= table.keys():
        raise aifn.AifnError(f"{label} has both a command and a URL; no client takes that")
    if "httpUrl" in entry:
        table["type"] = "http"
    address = from_table(table, label, workspace, fill)
    if hasattr(address, "headers"):
        address.headers.update(_headers_from_variables(entry, label))
    scopes = _table(entry, "oauth").get("scopes") or entry.get("scopes")
    if hasattr(address, "oauth") and scopes:
        address.oauth["scopes"] = fill(" ".join(scopes) if isinstance(scopes, list) else scopes)
    if not isinstance(address, Command):
        return address
    if entry.get("envFile"):
        address.env.update(_env_file(workspace / fill(str(entry["envFile"]))) | address.env)
    return dataclasses.replace(address, inherits=_inherited(entry, file))


def _inherited(entry: dict[str, Any], file: Path) -> str:
    """Give a pattern for the variables that this client passes on. The others pass on all."""
    if _is_geminis(file):
        return _KEPT_BY_GEMINI
    if file.name == "claude_desktop_config.json":
        names = [*_ALWAYS_INHERITED]
    elif file.suffix == ".toml":
        listed = entry.get("env_vars")
        own = (_table(e).get("name", e) for e in (listed if isinstance(listed, list) else ()))
        names = [*_ALWAYS_INHERITED, "LANG", "LC_ALL", "TMPDIR", "TZ", *map(str, own)]
    else:
        return ""
    return f"(?:{'|'.join(map(re.escape, names))})$"


def _is_geminis(file: Path) -> bool:
    return file.name == "settings.json" and file.parent.name not in (".vscode", "User")


def _oauth(entry: dict[str, Any]) -> dict[str, Any] | bool:
    given = _table(entry, "oauth")
    if entry.get("oauth") is False or given.get("enabled") is False:
        return False
    table = {ours: given[key] for key, ours in _OAUTH.items() if given.get(key) is not None}
    if "port" in table:  # The key is Claude Code's, and so is the address that was registered.
        table.setdefault("redirect-uri", f"http://localhost:{table['port']}/callback")
    return table


def _headers_from_variables(entry: dict[str, Any], label: str) -> dict[str, str]:
    if "headersHelper" in entry:
        raise aifn.AifnError(f"{label} has a headersHelper, which aifn does not run; use headers")
    headers = {
        name: variable(key).strip() for name, key in _table(entry, "env_http_headers").items()
    }
    if name := entry.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer {variable(name).strip()}"
    return headers


def _env_file(file: Path) -> dict[str, str | None]:
    from dotenv.parser import parse_stream

    variables = {}
    for each in parse_stream(io.StringIO(_text_of(file), newline=None)):
        if each.error:  # dotenv would skip it, and the server might then use the real database.
            raise aifn.AifnError(f"line {each.original.line} of {file} is not NAME=VALUE")
        if each.key:
            variables[each.key] = each.value
    return variables


def _filled(text: str, *, file: Path, workspace: Path) -> str:
    """Put in the values of variables. Only Gemini CLI takes `$NAME` for one, and Codex has none."""
    if file.suffix == ".toml":
        return text
    known = {
        "workspaceFolder": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": str(Path.home()),
        **dict.fromkeys(("pathSeparator", "/"), os.sep),
    }

    def value(match: re.Match[str]) -> str:
        inside = match["inside"] if match["inside"] is not None else match["bare"]
        if inside in known:
            return known[inside]
        if inside.startswith("input:"):  # VS Code would ask.
            return variable("AIFN_INPUT_" + re.sub(r"\W", "_", inside[6:]).upper())
        if named := re.fullmatch(r"(?:env:)?(\w+)(?::-(.*))?", inside):
            return variable(named[1], named[2])
        raise aifn.AifnError(f"aifn cannot resolve the variable {match[0]} in {file.name}")

    return re.sub(f"{_BRACED}|{_BARE}" if _is_geminis(file) else _BRACED, value, text)
