"""What goes with a call to an MCP tool besides its arguments, and comes back besides its result."""

import contextvars
import re
from dataclasses import dataclass, field
from typing import Any, Self

from aifn.common.errors import AifnError, Problem, ToolError
from aifn.common.scoped import Scoped

INVALID_PARAMS = -32602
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
        self._scope = Scoped(_current, self)
        self._scope.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._scope.__exit__(*exception)

    def refusal_names(self, name: str) -> bool:
        """Return whether the server's refusal has a name in it as a whole word."""
        message = _BOILERPLATE.sub("", self.refusal or "")
        return bool(name and re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", message))


_current: contextvars.ContextVar[Exchange | None] = contextvars.ContextVar("exchange", default=None)
current_exchange = _current.get
