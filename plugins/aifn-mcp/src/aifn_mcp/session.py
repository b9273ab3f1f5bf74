"""A client's side of MCP, over raw JSON-RPC messages.

The SDK's client suits an application: it rejects a whole listing for one odd schema, rounds
numbers, and waits for ever on a reply that it cannot read. A tester must see the wire as it is.
"""

import asyncio
import contextlib
import contextvars
import itertools
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, Protocol

import aifn
from aifn.remote import BreachError, McpSession, ProtocolError, read_json
from aifn_mcp.addresses import HANDSHAKE_REVISIONS, STATELESS_REVISION, Address

Message = dict[str, Any]

_META = "io.modelcontextprotocol/"
_INFO = {"name": "aifn", "version": "0.1.0"}
_CAPABILITIES: Message = {"elicitation": {}, "sampling": {}}
_QUESTIONS = ("elicitation/create", "sampling/createMessage")
_MOST_ROUNDS = 100
_MOST_BREACHES = 5
_MOST_SHOWN = 200


class Transport(Protocol):
    """Carries messages to a server, and gives what comes back to the session's `receive`."""

    async def send(self, message: Message) -> None: ...


class _Pending(NamedTuple):
    answer: "asyncio.Future[Message]"
    context: contextvars.Context
    """The caller's, which knows where progress, logs and questions are to go."""


class Session(McpSession):
    """One connection. All of it runs on one event loop."""

    transport: Transport

    def __init__(self, address: Address) -> None:
        self.revision: str | None = None
        self.start_seconds = address.start_seconds
        self.start_deadline = asyncio.timeout(address.start_seconds)
        self.schemas: dict[str, Any] = {}
        """Each listed tool's input schema."""
        self.read_log: Callable[[], str] = str
        """Returns what the server has logged since the last call began, if that is known."""
        self._address = address
        self._greeting: Message = {}
        """The result of `initialize` or `server/discover`."""
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._cancelled: set[int] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._loss: Exception | None = None
        self._breaches: list[str] = []
        self._breaches_at_start: list[str] = []

    async def open(self) -> None:
        """Agree on a revision.

        `initialize` comes first, since an older server may ignore the newer probe or exit on it.
        """
        wanted = self._address.revision
        try:
            await (self._discover() if wanted == STATELESS_REVISION else self._initialize(wanted))
        except ProtocolError as refusal:
            if wanted:
                raise
            try:
                await self._discover()
            except ProtocolError:
                raise refusal from None
        self._breaches_at_start, self._breaches = self._breaches, []

    async def _initialize(self, wanted: str | None) -> None:
        offer = {"protocolVersion": wanted or HANDSHAKE_REVISIONS[-1], "clientInfo": _INFO}
        answer = await self._request("initialize", offer | {"capabilities": _CAPABILITIES})
        self.revision, self._greeting = answer.get("protocolVersion"), answer
        if self.revision not in ([wanted] if wanted else HANDSHAKE_REVISIONS):
            raise BreachError(f"it speaks revision {self.revision}, not {offer['protocolVersion']}")
        await self.transport.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        if isinstance(offered := answer.get("capabilities"), dict) and "logging" in offered:
            self.in_background(self._request("logging/setLevel", {"level": "info"}))
            await asyncio.sleep(0)

    async def _discover(self) -> None:
        self.revision = STATELESS_REVISION
        answer = await self._request("server/discover", {})
        versions = answer.get("supportedVersions")
        if not isinstance(versions, list) or STATELESS_REVISION not in versions:
            raise ProtocolError(-32022, f"it does not speak revision {STATELESS_REVISION}")

    async def list_tools(self, cursor: str | None) -> Message:
        """Give one page of the tools that the configuration lets through."""
        page = await self._request("tools/list", {} if cursor is None else {"cursor": cursor})
        if not isinstance(tools := page.get("tools"), list):
            return page
        names = [str(each.get("name")) if isinstance(each, dict) else "" for each in tools]
        pairs = [*zip(names, tools, strict=True)]
        self.schemas |= {name: each.get("inputSchema") for name, each in pairs if name}
        return page | {"tools": [each for name, each in pairs if self._address.offers(name)]}

    async def call_tool(self, name: str, arguments: Message) -> Message:
        """Call a tool."""
        return await self.request("tools/call", {"name": name, "arguments": arguments})

    async def request(self, method: str, params: Message) -> Message:
        """Make a request, and make it again with the answers for as long as it asks for some."""
        self._breaches[:0] = self._breaches_at_start  # They count against every call.
        if method == "server/discover":
            return await self._description(params)
        more: Message = {}
        for _ in range(_MOST_ROUNDS):
            result = await self._request(method, params | more)
            if result.get("resultType") != "input_required":
                return result
            questions = _questions_in(result).items()
            answers = {k: await _answer(q.get("method"), q.get("params")) for k, q in questions}
            more = {"inputResponses": answers or None, "requestState": result.get("requestState")}
            more = {key: value for key, value in more.items() if value is not None}
            await asyncio.sleep(0 if answers else 0.1)
        raise BreachError(f"it still asked for input after {_MOST_ROUNDS} rounds")

    async def _description(self, params: Message) -> Message:
        """Give the server's name, capabilities and instructions in one form for all revisions."""
        if self.revision != STATELESS_REVISION:
            return self._greeting | {"supportedVersions": [self.revision]}
        result = await self._request("server/discover", params)
        match result.get("_meta"):
            case {"io.modelcontextprotocol/serverInfo": info}:
                result = result | {"serverInfo": info}
        return result | {"protocolVersion": self.revision}

    async def _request(self, method: str, params: Message) -> Message:
        if self._loss:
            raise self._loss
        key, answer = next(self._ids), asyncio.get_running_loop().create_future()
        self._pending[key] = _Pending(answer, contextvars.copy_context())
        if meta := self._meta(method, key):
            given = params.get("_meta", {})
            params = params | {"_meta": meta | given if isinstance(given, dict) else given}
        try:
            await self.transport.send(
                {"jsonrpc": "2.0", "id": key, "method": method, "params": params}
            )
            return _result_of(await answer)
        except asyncio.CancelledError:
            self._cancelled.add(key)
            if method != "initialize":
                notice = {"method": "notifications/cancelled", "params": {"requestId": key}}
                self.in_background(self.transport.send({"jsonrpc": "2.0", **notice}))
            raise
        finally:
            del self._pending[key]
            if not answer.cancel() and not answer.cancelled():
                answer.exception()  # Or asyncio would log a loss that `send` has reported too.

    def _meta(self, method: str, key: int) -> Message:
        meta: Message = {"progressToken": key} if method == "tools/call" else {}
        if self.revision != STATELESS_REVISION:
            return meta
        own = {"protocolVersion": self.revision, "clientInfo": _INFO, "logLevel": "info"}
        own["clientCapabilities"] = _CAPABILITIES
        return meta | {_META + name: value for name, value in own.items()}

    def awaits(self, key: object) -> bool:
        """Return whether a request is still without its answer."""
        return (
            isinstance(key, int) and key in self._pending and not self._pending[key].answer.done()
        )

    def receive(self, data: bytes | str) -> None:
        """Take one line or event from the server."""
        text = data if isinstance(data, str) else data.decode(errors="replace")
        try:
            parsed = read_json(data if isinstance(data, str) else data.decode())
        except (aifn.ArgumentError, UnicodeDecodeError):
            parsed = None
        for message in parsed if isinstance(parsed, list) and parsed else [parsed]:
            if isinstance(message, dict) and not message.keys().isdisjoint(("jsonrpc", "result")):
                self._dispatch(message)
            elif '"jsonrpc"' in text or ('"result"' in text and '"id"' in text):
                self._fail_pending(BreachError(f"a reply cannot be read: {text.strip()!r:.200}"))
            elif text.strip():
                self.note_breach(
                    f"it wrote {text.strip()[:_MOST_SHOWN]!r}, which is not a JSON-RPC message"
                )

    def _dispatch(self, message: Message) -> None:
        key = message.get("id")
        if message.get("jsonrpc") != "2.0":
            self.note_breach('a message lacks "jsonrpc": "2.0"')
        if "method" in message:
            latest = next(reversed(self._pending.values()), None)
            context = latest.context.copy() if latest else contextvars.Context()
            context.run(self._on_request if "id" in message else self._on_notification, message)
        elif isinstance(key, int) and self.awaits(key):
            self._pending[key].answer.set_result(message)
        elif key is None and "error" in message:  # It could not read a request well enough to say.
            for pending in (each for each in self._pending.values() if not each.answer.done()):
                pending.answer.set_result(message)
        elif not isinstance(key, int):
            self._fail_pending(BreachError(f"a reply has the id {key!r:.50}, which no request had"))
        elif key not in self._cancelled:
            self.note_breach(f"a reply has the id {key}, and no request was waiting for that")

    def _on_notification(self, message: Message) -> None:
        match message["method"], message.get("params"):
            case "notifications/message", {"data": data, **rest}:
                aifn.log(data, str(rest.get("level")))
            case "notifications/progress", {"progress": int() | float() as done, **rest}:
                key, total, text = (rest.get(k) for k in ("progressToken", "total", "message"))
                if isinstance(key, int) and self.awaits(key):
                    report = (
                        done,
                        total if isinstance(total, int | float) else None,
                        str(text or ""),
                    )
                    self._pending[key].context.copy().run(aifn.report_progress, *report)

    def _on_request(self, message: Message) -> None:
        params = message.get("params")
        has_text = isinstance(params, dict) and "message" in params
        if message["method"] == "elicitation/create" and not has_text:
            self.note_breach("a question to the user has no `message`")

        async def respond() -> None:
            try:
                reply = {"result": await _answer(message["method"], params)}
            except (aifn.ToolError, ProtocolError) as error:
                reply = {"error": {"code": getattr(error, "code", -1), "message": str(error)}}
            await self.transport.send({"jsonrpc": "2.0", "id": message["id"], **reply})

        self.in_background(respond())

    def in_background(self, job: Coroutine[Any, Any, Any]) -> None:
        """Run a job whose failure, if it matters, a request will meet for itself."""

        def forget(task: "asyncio.Task[None]") -> None:
            self._tasks.discard(task)
            with contextlib.suppress(asyncio.CancelledError):
                task.exception()

        self._tasks.add(task := asyncio.create_task(job))
        task.add_done_callback(forget)

    async def stop_background(self) -> None:
        """End those jobs, before the transport closes."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def note_breach(self, text: str) -> None:
        """Keep a breach of the protocol, which fails the case that is running."""
        if len(self._breaches) < _MOST_BREACHES:
            self._breaches.append(text)

    def take_breaches(self) -> list[str]:
        """Return the breaches since the last time that they were taken."""
        found, self._breaches = self._breaches, []
        return [*dict.fromkeys(found)]

    def error_output(self) -> str:
        return self.read_log()

    def lose(self, error: Exception) -> None:
        """Fail every request, now and from now on."""
        self._loss = error
        self._fail_pending(error)

    def _fail_pending(self, error: Exception) -> None:
        waiting = [each.answer for each in self._pending.values() if not each.answer.done()]
        for answer in waiting:
            answer.set_exception(error)
        if not waiting and isinstance(error, BreachError):
            self.note_breach(str(error))


def _result_of(reply: Message) -> Message:
    match reply:
        case {"error": {"code": int(code), **rest}}:
            data = f": {rest['data']}" if rest.get("data") else ""
            raise ProtocolError(code, f"{rest.get('message', '')}{data}")
        case {"result": dict(result)} if reply.get("error") is None:
            return result
    raise BreachError(f"a reply must have either a result or an error with a code: {reply!r:.200}")


def _questions_in(result: Message) -> dict[str, Message]:
    questions = result.get("inputRequests") or {}
    if not isinstance(questions, dict) or not all(isinstance(q, dict) for q in questions.values()):
        raise BreachError(f"its inputRequests are not an object of requests: {questions!r:.200}")
    return questions


async def _answer(method: object, params: object) -> Message:
    if method == "ping":
        return {}
    if method not in _QUESTIONS:
        raise ProtocolError(-32601, f"aifn does not answer {method}")
    return await aifn.ask_client(str(method), params if isinstance(params, dict) else {})
