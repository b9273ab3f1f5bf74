"""A client's side of MCP, over raw JSON-RPC messages.

The SDK's client suits an application: it rejects a whole listing for one odd schema, rounds
numbers, and waits for ever on a reply that it cannot read. A tester must see the wire as it is.
"""

import asyncio
import contextlib
import contextvars
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import aifn
from aifn.remote import BreachError, HTTPError, McpSession, ProtocolError
from aifn_mcp import messages
from aifn_mcp.addresses import Address
from aifn_mcp.messages import HANDSHAKE_REVISIONS, STATELESS_REVISION, Message, value_at
from aifn_mcp.processes import Log
from aifn_mcp.rpc import Peer, result_of

META = "io.modelcontextprotocol/"
_TASKS = f"{META}tasks"
_INFO = {"name": "aifn", "version": metadata.version("aifn-mcp")}
_QUESTIONS = ("elicitation/create", "sampling/createMessage")
_METHOD_NOT_FOUND, _UNSUPPORTED_REVISION = -32601, -32022
_MOST_ROUNDS = 100
_MOST_UNWATCHED = 1000
_GRACE_SECONDS = 0.2
_ACKNOWLEDGEMENT_SECONDS = 2


class StartAgainError(Exception):
    """Finding the revision has spoilt the connection. The session's `patience` suits a new one."""


@dataclass(eq=False)
class _Call:
    """A request that a caller is waiting for, with the task that it may have become."""

    token: object
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    """The caller's, which knows where progress, logs and questions are to go."""
    progress: float = -math.inf


_reading_for = contextvars.ContextVar[_Call | None]("reading_for", default=None)
"""Over HTTP, the call whose response is being read. What comes in that belongs to the call."""


class Session(Peer, McpSession):
    """Speaks one revision of MCP to one server."""

    log: Log | None = None
    """The server's standard error, if aifn has started it."""
    patience: float = 0
    """Seconds to wait for `server/discover` before trying `initialize`. With 0, it is not sent."""

    def __init__(
        self, address: Address, record: Callable[[str, Any], object] = lambda *_: None
    ) -> None:
        super().__init__(record)
        self.revisions = address.revisions
        self.start_seconds = address.start_seconds
        self.start_deadline = asyncio.timeout(address.start_seconds)
        self.tools: dict[str, Message] = {}
        """The listed definitions, by name."""
        self._address = address
        self._greeting: Message = {}
        """The result of `initialize` or `server/discover`."""
        self._faults_at_start: list[str] = []
        self._faults_of_listing: list[str] = []
        self._is_listed = False
        self._may_keep_listing = True
        self._tokens = itertools.count(1)
        self._calls: list[_Call] = []
        self._call_began = 0
        self._heard: list[Message] = []
        self._is_watched = False
        self._acknowledgement: asyncio.Future[Any] | None = None
        self._subscribing = asyncio.Lock()

    @property
    def _is_stateless(self) -> bool:
        return self.revision == STATELESS_REVISION

    def _offers(self, *path: str) -> Any:
        return value_at(self._greeting, "capabilities", *path)

    def _capabilities(self) -> Message:
        own: Message = {"elicitation": {}, "sampling": {}}
        if self._address.roots is not None:
            own["roots"] = {}
        if self._offers("extensions", _TASKS) is not None:
            own["extensions"] = {_TASKS: {}}
        return own

    async def open(self, wanted: str | None) -> None:
        """Agree on a revision: the wanted one, or else that which the SDK's client would get."""
        if wanted == STATELESS_REVISION:
            discovery = await self._discover()
            if not messages.offers_stateless_revision(discovery):
                raise ProtocolError(_UNSUPPORTED_REVISION, f"it does not speak revision {wanted}")
            await self._begin_stateless(discovery)
        elif wanted or not self.patience:
            await self.shake_hands(wanted)
        else:
            await self._negotiate()
        self._faults_at_start = self.take_breaches()

    async def _negotiate(self) -> None:
        """Probe first. An old server may never answer that, so `initialize` soon follows."""
        probe, handshake = self.in_background(self._probe()), None
        await asyncio.wait([probe], timeout=None if self.patience == math.inf else self.patience)
        if not (probe.done() and probe.result()):
            handshake = self.in_background(self._initialize(None))
            await asyncio.wait([probe, handshake], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([probe, handshake], timeout=_GRACE_SECONDS)
        refusal = handshake.exception() if handshake and handshake.done() else None
        if getattr(refusal, "code", None) == _UNSUPPORTED_REVISION:
            await asyncio.wait([probe])
        discovery = probe.result() if probe.done() else None
        if discovery:
            self.patience = math.inf
            if handshake and not isinstance(refusal, ProtocolError):
                raise StartAgainError  # `initialize` may have tied it to an older revision.
            await self._begin_stateless(discovery)
            return
        assert handshake is not None
        if probe.cancel():
            self.patience = 0
        try:
            greeting = await handshake
        except (ConnectionError, ProtocolError):
            self.patience = 0
            raise StartAgainError from None  # It may not have survived the probe.
        await self._begin(greeting, None)

    async def _probe(self) -> Message | None:
        try:
            discovery = await self._discover()
        except HTTPError as refusal:  # A gateway may let through only the methods that it knows.
            if refusal.status != 403:
                raise
        except (ProtocolError, BreachError, ConnectionError):
            pass
        else:
            return discovery if messages.offers_stateless_revision(discovery) else None
        return None

    async def _discover(self) -> Message:
        return await self.ask("server/discover", {"_meta": self._envelope()})

    def _envelope(self) -> Message:
        own: Message = {"protocolVersion": STATELESS_REVISION, "clientInfo": _INFO}
        own |= {"clientCapabilities": self._capabilities(), "logLevel": "info"}
        return {META + name: value for name, value in own.items()}

    async def _begin_stateless(self, discovery: Message) -> None:
        self.revision, self._greeting = STATELESS_REVISION, discovery
        kinds = ("tools", "prompts", "resources")
        changes = {
            f"{kind}ListChanged": True for kind in kinds if self._offers(kind, "listChanged")
        }
        if changes:  # Older revisions send these unasked.
            with contextlib.suppress(ProtocolError, BreachError):
                await self._listen({"notifications": changes})

    async def shake_hands(self, wanted: str | None) -> None:
        """Begin a session of a revision that has them, perhaps in place of one that has expired."""
        await self._begin(await self._initialize(wanted), wanted)

    async def _initialize(self, wanted: str | None) -> Message:
        offer = {"protocolVersion": wanted or HANDSHAKE_REVISIONS[-1], "clientInfo": _INFO}
        return await self.ask("initialize", offer | {"capabilities": self._capabilities()})

    async def _begin(self, greeting: Message, wanted: str | None) -> None:
        revision = greeting.get("protocolVersion")
        if revision not in ([wanted] if wanted else HANDSHAKE_REVISIONS):
            offered = wanted or HANDSHAKE_REVISIONS[-1]
            raise BreachError(f"it speaks revision {revision}, not {offered}")
        self.revision, self._greeting, self._is_listed = revision, greeting, False
        self.note_breach(*messages.faults_of_result("initialize", greeting, revision))
        await self.send({"method": "notifications/initialized"})
        if self._offers("logging") is not None:
            self.in_background(self.ask("logging/setLevel", {"level": "info"}))
            await asyncio.sleep(0)

    async def list_tools(self, cursor: str | None) -> Message:
        """Give one page of the tools that the configuration lets through."""
        if cursor is None:
            self._is_listed, self._faults_of_listing = True, []
        params = self._stamped({} if cursor is None else {"cursor": cursor})
        page = await self.ask("tools/list", params)
        self._faults_of_listing += messages.faults_of_result("tools/list", page, self.revision)
        self._may_keep_listing = not self._is_stateless or bool(page.get("ttlMs"))
        if not isinstance(page.get("tools"), list):
            return page
        offered = []
        for tool in page["tools"]:
            name = str(value_at(tool, "name"))
            if not self._address.offers(name):
                continue
            offered.append(tool)
            self.tools[name] = tool if isinstance(tool, dict) else {}
            label = f"tools/list: the tool {name}"
            self._faults_of_listing += messages.faults_of_tool(tool, self.revision, label)
        return page | {"tools": offered}

    def faults_of(self, tool: Any) -> list[str]:
        return [*messages.faults_of_tool(tool, self.revision, "tool"), *self._misused_headers(tool)]

    def _misused_headers(self, tool: Any) -> list[str]:
        schema = value_at(tool, "inputSchema")
        return [*messages.faults_of_headers(schema)] if self._is_stateless else []

    def has_new_tools(self, *, is_one_missing: bool = False) -> bool:
        """A listing that may not be cached is asked for again only to find a missing tool."""
        return not self._is_listed or (is_one_missing and not self._may_keep_listing)

    async def call_tool(self, name: str, arguments: Message) -> Message:
        """Call a tool, as a task if it can run in no other way."""
        tool, params = self.tools.get(name), {"name": name, "arguments": arguments}
        self.note_breach(*(f"clients drop {name}: {text}" for text in self._misused_headers(tool)))
        has_tasks = self._offers("tasks", "requests", "tools", "call") is not None
        is_required = value_at(tool, "execution", "taskSupport") == "required"
        if has_tasks and is_required and not self._is_stateless:
            return await self.request("tools/call", params | {"task": {}}, awaits_task=True)
        return await self.request("tools/call", params)

    async def request(self, method: str, params: Message, *, awaits_task: bool = False) -> Message:
        """Make a request, and make it again with the answers for as long as it asks for some."""
        self.note_breach(*self._faults_at_start, *self._faults_of_listing)  # They spoil any call.
        self._call_began = self.log.size if self.log else 0
        if method == "server/discover":
            return await self._description(params)
        if method == "subscriptions/listen" and self._is_stateless:
            return await self._listen(params)
        more: Message = {}
        for _ in range(_MOST_ROUNDS):
            with self._calling(method, params | more) as sent:
                result = await self._checked(method, sent)
                if awaits_task and "task" in result:
                    return await self._result_of_task(result["task"])
                if not self._is_stateless:
                    return result
                if method == "tools/call" and result.get("resultType") == "task":
                    return await self._result_of_task(result)
            if result.get("resultType") != "input_required":
                return result
            answers = await self._answers(_questions_in(result))
            more = {"inputResponses": answers or None, "requestState": result.get("requestState")}
            more = {key: value for key, value in more.items() if value is not None}
            await asyncio.sleep(0 if answers else 0.1)
        raise BreachError(f"it still asked for input after {_MOST_ROUNDS} rounds")

    @contextlib.contextmanager
    def _calling(self, method: str, params: Message) -> Iterator[Message]:
        if method == "tools/call":
            params = _with_meta(params, {"progressToken": next(self._tokens)})
        call = _Call(value_at(params, "_meta", "progressToken"))
        self._calls.append(call)
        before = _reading_for.set(call)
        try:
            yield params
        finally:
            _reading_for.reset(before)
            self._calls.remove(call)

    def _stamped(self, params: Message) -> Message:
        return _with_meta(params, self._envelope()) if self._is_stateless else params

    async def _checked(self, method: str, params: Message) -> Message:
        result = await self.ask(method, self._stamped(params))
        self.note_breach(*messages.faults_of_result(method, result, self.revision))
        return result

    async def _description(self, params: Message) -> Message:
        """Give the server's name, capabilities and instructions in one form for all revisions."""
        if not self._is_stateless:
            return self._greeting | {"supportedVersions": [self.revision]}
        result = await self._checked("server/discover", params)
        info = value_at(result, "_meta", f"{META}serverInfo")
        return result | {"protocolVersion": self.revision} | ({"serverInfo": info} if info else {})

    async def _listen(self, params: Message) -> Message:
        """Subscribe. The request stays open, so its acknowledgement stands for the result."""
        async with self._subscribing:
            self._acknowledgement = agreed = asyncio.get_running_loop().create_future()
            request = self.in_background(self.ask("subscriptions/listen", self._stamped(params)))
            await asyncio.wait(
                [agreed, request],
                timeout=_ACKNOWLEDGEMENT_SECONDS,
                return_when=asyncio.FIRST_COMPLETED,
            )
        if agreed.done():
            return {"notifications": value_at(agreed.result(), "notifications")}
        if request.done():
            request.result()
        raise BreachError("it did not acknowledge subscriptions/listen")

    async def _result_of_task(self, task: Any) -> Message:
        """Follow a task to its end, and cancel it if the call is stopped before that."""
        if self._is_stateless and self._offers("extensions", _TASKS) is None:
            raise BreachError(f"it answered with a task, but does not offer the extension {_TASKS}")
        named = {"taskId": value_at(task, "taskId")}
        try:
            task = await self._poll(task, named)
            if task.get("status") == "cancelled":
                result = {}
            elif self._is_stateless:
                result = {"resultType": "complete"} | result_of(task)
            else:  # This waits for the end, and brings any questions.
                result = await self.ask("tasks/result", named)
            if task.get("status") == "input_required":
                with contextlib.suppress(ProtocolError):  # It may have forgotten the task by now.
                    task = await self._checked("tasks/get", named)
        except asyncio.CancelledError:
            self.call_off(self.ask("tasks/cancel", self._stamped(named)))
            raise
        if task.get("status") in ("failed", "cancelled") and not result.get("isError"):
            reason = task.get("statusMessage") or "it did not say why"
            raise aifn.ToolError(f"the task ended as {task['status']}: {reason}")
        self.note_breach(*messages.faults_of_result("tools/call", result, self.revision))
        return result

    async def _poll(self, task: Any, named: Message) -> Any:
        unfinished = ("working", "input_required") if self._is_stateless else ("working",)
        answered: set[str] = set()
        pause = 0.01  # Most tasks under test end long before the interval that they suggest.
        while True:
            interval = value_at(task, "pollIntervalMs") or value_at(task, "pollInterval")
            pause = min(2 * pause, interval / 1000 if isinstance(interval, int | float) else 1)
            await asyncio.sleep(pause)
            task = await self._checked("tasks/get", named)
            if task.get("status") not in unfinished:
                return task
            new = {key: q for key, q in _questions_in(task).items() if key not in answered}
            answered.update(new)
            if new:
                answers = {"inputResponses": await self._answers(new)}
                await self._checked("tasks/update", named | answers)

    def on_message(self, message: Message) -> None:
        method, params = message["method"], message.get("params")
        calls = [each for each in self._calls if each is _reading_for.get()] or self._calls
        context = calls[-1].context.copy() if calls else contextvars.Context()
        is_sound = self._hear(method, params)
        if "id" in message:
            context.run(self.in_background, self._respond(message["id"], method, params))
        elif is_sound:
            context.run(self._on_notification, method, params)

    def _hear(self, method: str, params: Any) -> bool:
        """Keep a notification or a question for `watch`, and return whether it is well-formed."""
        has_room = self._is_watched or len(self._heard) < _MOST_UNWATCHED
        if has_room and self._reaches_application(method, params):
            self._heard.append({"method": method, "params": {} if params is None else params})
        faults = messages.faults_of_params(method, params)
        self.note_breach(*faults)
        return not faults

    def _reaches_application(self, method: str, params: Any) -> bool:
        """A client keeps its housekeeping to itself, and drops progress that is for no call."""
        if method == "notifications/progress":
            return any(call.token == value_at(params, "progressToken") for call in self._calls)
        return method not in ("ping", "notifications/subscriptions/acknowledged")

    def _on_notification(self, method: str, params: Any) -> None:
        match method.removeprefix("notifications/"):
            case "message":
                aifn.log(params["data"], params["level"])
            case "progress":
                for call in self._calls:
                    if call.token == params["progressToken"]:
                        self._on_progress(call, params)
            case "tools/list_changed":
                self._is_listed = False
            case "subscriptions/acknowledged" if self._acknowledgement:
                self._acknowledgement.set_result(params)
                self._acknowledgement = None

    def _on_progress(self, call: _Call, params: Message) -> None:
        if params["progress"] < call.progress:
            self.note_breach(f"its progress went back from {call.progress} to {params['progress']}")
        call.progress = params["progress"]
        report = call.progress, params.get("total"), params.get("message") or ""
        call.context.copy().run(aifn.report_progress, *report)

    async def _respond(self, key: object, method: str, params: Any) -> None:
        is_too_early = method == "elicitation/create" and str(self.revision) < "2025-06-18"
        try:
            if self._is_stateless or is_too_early:
                self.note_breach(
                    f"it sent the request {method}, which {self.revision} does not have"
                )
                raise ProtocolError(_METHOD_NOT_FOUND, "Method not found")
            reply = {"result": await self._answer(method, params)}
        except (aifn.ToolError, ProtocolError) as error:
            reply = {"error": {"code": getattr(error, "code", -1), "message": str(error)}}
        await self.send({"id": key, **reply})

    async def _answers(self, questions: dict[str, Message]) -> Message:
        answers = {}
        for key, question in questions.items():
            method, params = str(question.get("method")), question.get("params")
            self._hear(method, params)
            answers[key] = await self._answer(method, params)
        return answers

    async def _answer(self, method: str, params: object) -> Message:
        roots = self._address.roots
        if method == "ping":
            return {}
        if method == "roots/list" and roots is not None:
            return {"roots": [{"uri": each.as_uri(), "name": each.name} for each in roots]}
        if method not in _QUESTIONS:
            hint = " unless `roots` is set" if method == "roots/list" else ""
            raise ProtocolError(_METHOD_NOT_FOUND, f"aifn does not answer {method}{hint}")
        return await aifn.ask_client(method, params if isinstance(params, dict) else {})

    def watch(self, *, from_start: bool) -> Callable[[], Message]:
        self._is_watched, log = True, self.log
        heard = 0 if from_start else len(self._heard)
        if log is None:
            return lambda: {"notified": self._heard[heard:]}
        written = 0 if from_start else log.size
        return lambda: {"notified": self._heard[heard:], "stderr": log.since(written)}

    def error_output(self) -> str:
        return self.log.cause_since(self._call_began) if self.log else ""


def _with_meta(params: Message, meta: Message) -> Message:
    """Add to `_meta`, but change nothing that the caller has written there."""
    given = params.get("_meta", {})
    return params | {"_meta": meta | given if isinstance(given, dict) else given}


def _questions_in(result: Message) -> dict[str, Message]:
    questions = result.get("inputRequests") or {}
    if not isinstance(questions, dict) or not all(isinstance(q, dict) for q in questions.values()):
        raise BreachError(f"its inputRequests are not an object of requests: {questions!r:.200}")
    return questions
