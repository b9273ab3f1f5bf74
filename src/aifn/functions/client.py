"""What a running tool can send to the client that called it: progress, logs and questions."""

import contextlib
import contextvars
from collections.abc import Callable
from typing import Any, Protocol

from aifn.common.errors import ArgumentError, ToolError
from aifn.common.scoped import Scoped

Listener = Callable[[float, float | None, str | None], object]

_listener: contextvars.ContextVar[Listener | None] = contextvars.ContextVar(
    "progress", default=None
)

ELICIT, SAMPLE = "elicitation/create", "sampling/createMessage"
INPUT = "aifn/input"
"""A question that is not MCP's: its `message` is answered with any `value`."""


def report_progress(done: float, total: float | None = None, message: str | None = None) -> None:
    """Say how far the running tool has got. A generator's items are counted without this."""
    listener = _listener.get()
    if listener:
        listener(done, total, message)


def watching_progress(listener: Listener) -> contextlib.AbstractContextManager[None]:
    """Call `listener(done, total, message)` when a call in the `with` block reports progress.

    It may be called on any thread.
    """
    return Scoped(_listener, listener)


class ToolClient(Protocol):
    """Whoever gets a tool's logs and questions: an MCP client, a person, or a case's `answers`."""

    def log(self, level: str, data: Any) -> None:
        """Receive a log message. This may be called on any thread."""

    async def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Answer the MCP request `method`, or raise `ToolError`. Any event loop may call this."""


_client: contextvars.ContextVar[ToolClient | None] = contextvars.ContextVar("client", default=None)
current_client = _client.get


def called_by(client: ToolClient) -> contextlib.AbstractContextManager[None]:
    """Send the logs and questions of all calls in the `with` block to this client."""
    return Scoped(_client, client)


def log(data: Any, level: str = "info") -> None:
    """Send text, or any JSON value, to the client's log. The levels are those of syslog."""
    client = current_client()
    if client:
        client.log(level, data)


async def elicit(message: str, schema: dict[str, Any]) -> dict[str, Any] | None:
    """Ask the user to fill in a form, given as a flat JSON schema.

    Return the answers, or `None` if the user declines.

    Raises:
        ToolError: The client cannot ask, or its answer does not fit the schema.
    """
    from aifn.schema.validate import JsonValidator  # A tool's module may import this one.

    answer = await ask_client(ELICIT, {"message": message, "requestedSchema": schema})
    if answer.get("action") != "accept":
        return None
    values = answer.get("content") or {}
    problems = JsonValidator(schema).problems(values)
    if problems:
        raise ToolError(f"the answer does not fit the form: {ArgumentError(problems)}")
    return values


async def sample(prompt: str, *, max_tokens: int = 1024) -> str:
    """Ask the client's model to answer a prompt.

    Raises:
        ToolError: The client does not support this, or refuses.
    """
    message = {"role": "user", "content": {"type": "text", "text": prompt}}
    answer = await ask_client(SAMPLE, {"messages": [message], "maxTokens": max_tokens})
    content = answer["content"]
    blocks = content if isinstance(content, list) else [content]
    return "".join(block.get("text", "") for block in blocks)


async def ask_client(method: str, params: dict[str, Any]) -> dict[str, Any]:
    """Send an MCP request, such as `elicitation/create`, to the client that made this call."""
    client = current_client()
    if client is None:
        raise ToolError("the tool has a question, and there is no client to answer it")
    return await client.ask(method, params)
