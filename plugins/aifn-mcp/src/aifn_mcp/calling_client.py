"""The MCP client of a served call, as the tool sees it: progress, logs and questions."""

import asyncio
import collections
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import MCPError, types
from mcp.shared.message import ServerMessageMetadata

import aifn

_REPORTS_AT_FULL_RATE = 100
_SECONDS_BETWEEN_LATER_REPORTS = 0.1
_REQUESTS: dict[str, tuple[str, Any, Any]] = {
    "elicitation/create": ("elicitation", types.ElicitRequest, types.ElicitResult),
    "sampling/createMessage": ("sampling", types.CreateMessageRequest, types.CreateMessageResult),
}
LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

Question = tuple[dict[str, Any], "asyncio.Future[dict[str, Any]]"]


class CallingClient:
    """Passes on what a tool says from any thread, in order, and all of it before the result."""

    def __init__(self, context: Any, least_level: str) -> None:
        self.context = context
        """That of the request. It is another once the client has come back with answers."""
        self.questions: asyncio.Queue[Question] | None = None
        """For a revision in which a question ends the request."""
        self._least_level = least_level
        self._loop = asyncio.get_running_loop()
        self._unsent: collections.deque[Callable[[], Awaitable[object]]] = collections.deque()
        self._sender: asyncio.Task[None] | None = None
        self._done, self._reports, self._reported_at = -math.inf, 0, 0.0

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        """Report progress, if it has risen."""
        is_late = time.monotonic() - self._reported_at > _SECONDS_BETWEEN_LATER_REPORTS
        if done > self._done and (self._reports < _REPORTS_AT_FULL_RATE or is_late):
            self._done, self._reports, self._reported_at = done, self._reports + 1, time.monotonic()
            self._send(lambda: self.context.session.report_progress(done, total, message))

    def log(self, level: str, data: Any) -> None:
        """Send a log message, unless it is below the level that the client has set."""
        level, plain = level if level in LEVELS else "info", aifn.to_json_value(data)
        if LEVELS.index(level) >= LEVELS.index(self._least_level):
            self._send(lambda: self._log(level, plain))

    async def _log(self, level: str, data: Any) -> None:
        context = self.context
        await context.session.send_log_message(level, data, related_request_id=context.request_id)

    def _send(self, job: Callable[[], Awaitable[object]]) -> None:
        self._unsent.append(job)
        self._loop.call_soon_threadsafe(self._start_sending)

    def _start_sending(self) -> None:
        async def send() -> None:
            while self._unsent:
                await self._unsent.popleft()()

        if self._unsent and (self._sender is None or self._sender.done()):
            self._sender = self._loop.create_task(send())

    async def flush(self) -> None:
        """Wait until all has been sent."""
        self._start_sending()
        if self._sender:
            await asyncio.wait([self._sender])

    async def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Put a question to the client."""
        asking = asyncio.run_coroutine_threadsafe(self._ask(method, params), self._loop)
        return await asyncio.wrap_future(asking)

    async def _ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        (capability, request, result), session = _REQUESTS[method], self.context.session
        if getattr(session.client_capabilities, capability, None) is None:
            raise aifn.ToolError(f"this tool needs {capability}, which the client does not offer")
        await self.flush()
        if self.questions is not None:
            answer = self._loop.create_future()
            self.questions.put_nowait(({"method": method, "params": params}, answer))
            return dict(await answer)
        related = ServerMessageMetadata(related_request_id=self.context.request_id)
        try:
            typed = request.model_validate({"method": method, "params": params})
            return as_json(await session.send_request(typed, result, metadata=related))
        except MCPError as error:
            raise aifn.ToolError(f"the client refused the {capability}: {error}") from None


def as_json(model: Any) -> dict[str, Any]:
    """Return one of the SDK's objects as it is on the wire."""
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True))
