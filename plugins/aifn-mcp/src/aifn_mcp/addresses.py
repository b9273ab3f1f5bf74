"""Where a server is, from `--mcp`, `[tool.aifn.mcp.NAME]` or a client's configuration."""

import contextlib
import itertools
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import aifn

HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_REVISION = "2026-07-28"
PORT = "{port}"

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("command", "cwd", "url", "type"), (str,)),
    **dict.fromkeys(("args", "include", "exclude", "roots"), (list,)),
    **dict.fromkeys(("env", "headers"), (dict,)),
    "oauth": (dict, bool),
    "revision": (object,),  # Without quotes, it is a date in TOML.
    "start-timeout": (int, float),
}
_NAMES = {str: "text", list: "a list", dict: "a table", int: "a number"}
_KINDS = {"stdio": None, "sse": "sse", "http": "http", "streamablehttp": "http"}
_OAUTH_KEYS = ("grant", "client-id", "client-secret", "scope", "port", "redirect-uri")


@dataclass(frozen=True, kw_only=True)
class Address:
    """What holds for a server however it is reached."""

    revisions: tuple[str, ...]
    """With none, it is negotiated. With several, each case runs under each."""
    roots: list[Path] | None
    start_seconds: float
    include: list[str] | None
    exclude: list[str]
    name: str = ""
    """Each name is one identity, with its own sign-in."""
    servers: Mapping[str, Callable[[], "Address"]] = field(default_factory=dict, repr=False)
    """All that are configured, this one among them."""

    def revision_in(self, turn: int) -> str | None:
        """Return the revision for one of a case's runs."""
        return self.revisions[turn % len(self.revisions)] if self.revisions else None

    def offers(self, tool: str) -> bool:
        """Return whether a tool is to be listed."""
        return tool not in self.exclude and (self.include is None or tool in self.include)


@dataclass(frozen=True)
class Command(Address):
    """A server to start, which speaks over its standard streams."""

    words: list[str]
    folder: Path
    env: dict[str, str | None] = field(repr=False)
    inherits: str = ""
    """A pattern for the names of the variables that it gets from aifn's own environment."""

    @property
    def identity(self) -> str:
        """The same for two commands that start the same process."""
        return repr([self.words, self.folder, self.env])


@dataclass(frozen=True)
class Url(Address):
    """A server that listens, or will once its `command` is run."""

    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    oauth: dict[str, str] = field(repr=False)
    kind: str | None = None
    """`http` or `sse`. With neither, both are tried."""
    signs_in: bool = True
    command: Command | None = None


@dataclass(frozen=True)
class Entry:
    """One of the configured servers. Calling it reads its address."""

    name: str
    read: Callable[[], Address]
    servers: Mapping[str, Callable[[], Address]] = field(repr=False)

    def __call__(self) -> Address:
        address = replace(self.read(), name=self.name, servers=self.servers)
        if isinstance(address, Url):
            return replace(address, command=self._command_behind(address))
        return address

    def _command_behind(self, address: Url) -> Command | None:
        """Find what starts a URL, under the first name that has it, so that users can share it."""
        found: dict[str, Command] = {}
        for name, read in self.servers.items():
            with contextlib.suppress(aifn.AifnError):  # That is for the other name to report.
                other = read()
                if isinstance(other, Url) and other.url == address.url and other.command:
                    found.setdefault(other.command.identity, replace(other.command, name=name))
        if address.command:
            return found[address.command.identity]
        if PORT in address.url and len(found) != 1:
            how_many = "several other servers have" if found else "no other server has"
            fault = f"its url has {PORT}, and {how_many} that url and a command"
            raise aifn.AifnError(f"{self.name} needs a command: {fault}")
        return next(iter(found.values())) if len(found) == 1 else None


def read_address(name: str, given: Any, *, here: Path, home: Path) -> Address:
    """Read a command line or a URL that was typed `here`, or a table of the settings in `home`."""
    table, folder = (_as_table(name, given), here) if isinstance(given, str) else (given, home)
    label = f"the setting mcp.{name}"
    address = from_table(table, label, folder, lambda text: _VARIABLE.sub(_value, text))
    if "env" in table and "command" not in table:
        raise aifn.AifnError(
            f"{label} has `env`, but no command to give it to; "
            "if that is the project's `env`, move it above the table's header"
        )
    return address


def from_table(table: Any, label: str, folder: Path, fill: Callable[[str], str]) -> Address:
    """Read aifn's own keys. `fill` puts the values of variables into a text."""
    _check(table, label)

    def text(value: object) -> str:
        if isinstance(value, str) and re.match(r"[A-Za-z]:(?:[\\/].*)?[\b\t\n\f\r]", value):
            fix = "write each backslash twice, or use / instead"
            raise aifn.AifnError(f"a path in {label} has an escape such as \\t or \\n; {fix}")
        return fill(str(value).lower() if isinstance(value, bool) else str(value))

    def path(value: object) -> Path:
        return folder / Path(text(value)).expanduser()

    shared: dict[str, Any] = {
        "revisions": _revisions(table.get("revision"), label),
        "roots": [_root(path(each), label) for each in table["roots"]]
        if "roots" in table
        else None,
        "start_seconds": table.get("start-timeout", 60),
        "include": table.get("include"),
        "exclude": table.get("exclude", []),
    }
    command = None
    if "command" in table:
        words = [*map(text, [table["command"], *table.get("args", ())])]
        env = {key: None if v is None else text(v) for key, v in table.get("env", {}).items()}
        command = Command(words, path(table.get("cwd", "")), env, **shared)
    if command and "url" not in table:
        return command
    # A secret that was pasted into a variable often ends with a line break.
    headers, oauth = (
        {k: text(v).strip() for k, v in given.items()}
        for given in (table.get("headers", {}), _oauth(table))
    )
    shared |= {"signs_in": table.get("oauth") is not False, "command": command}
    return Url(text(table["url"]).strip(), headers, oauth, _KINDS[_kind(table)], **shared)


def _root(folder: Path, label: str) -> Path:
    if not folder.is_dir():
        raise aifn.AifnError(f"roots in {label} has {folder}, which is not a folder")
    return folder.resolve()


def _check(table: Any, label: str) -> None:
    if not isinstance(table, dict) or table.keys().isdisjoint(("command", "url")):
        raise aifn.AifnError(f"{label} needs a command, a url or both")
    for key, value in table.items():
        if key not in _TYPES:
            raise aifn.AifnError(f"{label} has no setting {key!r}; it takes {', '.join(_TYPES)}")
        if not isinstance(value, _TYPES[key]):
            raise aifn.AifnError(f"{key} in {label} must be {_NAMES[_TYPES[key][0]]}")
    if _kind(table) not in _KINDS:
        raise aifn.AifnError(f"type in {label} must be stdio, http or sse")
    for key in _oauth(table).keys() - _OAUTH_KEYS:
        raise aifn.AifnError(f"oauth in {label} has no {key!r}; it takes {', '.join(_OAUTH_KEYS)}")


def _oauth(table: dict[str, Any]) -> dict[str, Any]:
    given = table.get("oauth")
    return given if isinstance(given, dict) else {}


def _kind(table: dict[str, Any]) -> str:
    return re.sub(r"[-_]", "", table.get("type", "stdio")).lower()


def _revisions(given: object, label: str) -> tuple[str, ...]:
    """`AIFN_MCP_REVISION` stands in for a missing setting, and chooses from a list."""
    known, chosen = (*HANDSHAKE_REVISIONS, STATELESS_REVISION), os.environ.get("AIFN_MCP_REVISION")
    listed = given if isinstance(given, list) else filter(None, [given or chosen])
    revisions = tuple(dict.fromkeys(map(str, listed)))
    if given == [] or not set(revisions) <= set(known):
        raise aifn.AifnError(f"the revision for {label} must be one of {', '.join(known)}")
    return (chosen,) if chosen and chosen in revisions else revisions


def _as_table(name: str, text: str) -> dict[str, Any]:
    if re.match("https?://", text, re.IGNORECASE):
        return {"url": text}
    # The backslashes of a Windows path are no escapes.
    windows_path = r"(?<![^\s\"=])(?:[A-Za-z]:|\.{1,2})\\[^\s\"']*"
    text = re.sub(
        r"\\" if os.name == "nt" else windows_path, lambda m: m[0].replace("\\", "\0"), text
    )
    try:
        words = [word.replace("\0", "\\") for word in shlex.split(text)]
        settings = list(itertools.takewhile(_ASSIGNMENT.match, words))
        command, *args = words[len(settings) :]
    except ValueError:
        raise aifn.AifnError(
            f"--mcp {name}= needs a command with its quotes closed, or a URL"
        ) from None
    return {"command": command, "args": args, "env": dict(s.split("=", 1) for s in settings)}


def _value(match: re.Match[str]) -> str:
    return variable(match[1], match[2])


def variable(name: str, default: str | None = None) -> str:
    """Return an environment variable. As in a shell, a default stands for an empty one too."""
    if default is None and name not in os.environ:
        raise aifn.AifnError(f"the environment variable {name} is not set")
    return os.environ.get(name) or default or ""
