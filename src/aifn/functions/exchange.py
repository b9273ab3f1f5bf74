"""What passes between aifn and an MCP server besides a call's arguments and its result."""

import collections
import contextvars
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from aifn.common.errors import AifnError, Problem, ToolError
from aifn.common.secrets import Secrets
from aifn.schema import text as json_text

INVALID_PARAMS = -32602
_LOGGED = "!"
_MOST_MESSAGES, _MOST_LINES, _MOST_PIECES = 6, 10, 50
_LONGEST_LINE = 300
# What SDKs and pydantic put around any error. It has the tool's name, and all the arguments.
_BOILERPLATE = re.compile(
    r"^Error (?:executing|calling) tool \S+|Invalid arguments for tool \S+"
    r"|\d+ validation errors? for \S+|\[type=\w+, input_value=.*|For further information visit .*"
)


class ProtocolError(AifnError):
    """A server answered with a JSON-RPC error. The message begins with its code."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(f"{code} {message}")
        self.code = code


class HTTPError(AifnError):
    """A server would not let the client in. The message begins with the status, 401 or 403."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status} {message}")
        self.status = status


class BreachError(AifnError):
    """A server broke the protocol, so that the call has no result."""


class CrashError(ToolError):
    """A server's error that is known to stand for an unexpected exception."""

    output = ""
    """What the server wrote to standard error during the call, which is often a traceback."""


@dataclass
class Exchange:
    """Enter it around a call. It reaches the tool through any wrappers, and is filled in there."""

    is_checked: bool = True
    """Whether arguments that break the tool's schema are refused without being sent."""
    reply: dict[str, Any] | None = None
    """The server's whole result."""
    refusal: str | None = None
    """The text of an error that could be a refusal of the arguments."""
    ruled_out: list[Problem] = field(default_factory=list)
    """Where the arguments break the server's own schema, as far as that error is about it."""
    breaches: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)

    def refusal_names(self, name: str) -> bool:
        """Return whether the server's refusal has a name in it as a whole word."""
        message = _BOILERPLATE.sub("", self.refusal or "")
        return bool(name and re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", message))


_current: contextvars.ContextVar[Exchange | None] = contextvars.ContextVar("exchange", default=None)
current_exchange = _current.get


class Entry(NamedTuple):
    """One message, or some lines of a server's standard error."""

    server: str
    sign: str
    """`>` if it was sent, `<` if it came, and `!` for standard error."""
    content: Any

    def shown(self, secrets: Secrets) -> str:
        """Write it with its secrets masked, and with the server's name before each line."""
        if isinstance(self.content, str):
            lines = secrets.conceal(self.content).splitlines()
        else:
            lines = [json_text.dumps_as_written(secrets.masked(self.content))]
        return "\n".join(f"{self.server} {self.sign} {line}".rstrip() for line in lines)


class Transcript:
    """Keeps the last few entries, and passes each to a listener. Any thread may add one."""

    def __init__(self) -> None:
        self.listener: Callable[[Entry], object] | None = None
        self._messages = collections.deque[Entry](maxlen=_MOST_MESSAGES)
        self._logs = collections.deque[Entry](maxlen=_MOST_PIECES)

    def add(self, server: str, sign: str, content: Any) -> None:
        """Add an entry."""
        entry = Entry(server, sign, content)
        (self._logs if sign == _LOGGED else self._messages).append(entry)
        if self.listener:
            self.listener(entry)

    def clear(self) -> None:
        """Forget what has passed, as a case begins."""
        self._messages.clear()
        self._logs.clear()

    def summary(self, secrets: Secrets) -> dict[str, str]:
        """Return the last `messages`, and the end of `stderr`, as far as there are any."""
        messages = (_bare(entry).shown(secrets) for entry in self._messages.copy())
        logs = (  # A key may have been wrapped over two pieces.
            Entry(server, _LOGGED, "".join(piece.content for piece in pieces)).shown(secrets)
            for server, pieces in itertools.groupby(self._logs.copy(), lambda each: each.server)
        )
        lines = {"messages": [*messages], "stderr": "\n".join(logs).splitlines()[-_MOST_LINES:]}
        return {key: "\n".join(map(_short, own)) for key, own in lines.items() if own}


def _short(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"


def _bare(entry: Entry) -> Entry:
    """Leave out what every message has, and the arguments, which a report masks by their types."""
    if not isinstance(entry.content, dict):
        return entry
    content = {key: value for key, value in entry.content.items() if key != "jsonrpc"}
    if entry.sign == ">" and "params" in content:
        params = content["params"].items()
        content["params"] = {k: "…" if k == "arguments" else v for k, v in params if k != "_meta"}
    return entry._replace(content=content)
