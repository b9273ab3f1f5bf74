"""Functions that are known by a schema: an MCP server's tools, resources and prompts."""

import abc
import base64
import contextlib
import logging
import math
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

from aifn.common.errors import AifnError, ArgumentError, Problem, ToolError
from aifn.common.wording import JsonPath, encodable, format_path, join
from aifn.functions.base import AIFunction
from aifn.functions.content import AIContent, DataContent, TextContent, UriContent
from aifn.functions.declaration import INVALID_KEYWORDS, MALFORMED, shape_of
from aifn.functions.exchange import (
    INVALID_PARAMS,
    BreachError,
    CrashError,
    Exchange,
    ProtocolError,
    current_exchange,
)
from aifn.functions.inputs import CancellationToken
from aifn.functions.results.result_type import any_to_json
from aifn.schema.normalize import without_invalid_keywords
from aifn.schema.shape import Shape
from aifn.schema.text import WrittenFloat
from aifn.schema.validate import JsonValidator
from aifn.schema.walk import ROOT_KEYWORDS, JsonSchema

if TYPE_CHECKING:
    from aifn.remote.mcp import McpTools

_MOST_PAGES = 10_000
# What the MCP SDK, FastMCP and aifn answer for an exception that the tool did not mean to raise.
_CRASH = re.compile(r"(?s)Error executing tool [^\s:]+|Error calling tool '.*|The tool failed\.")
# Python's SDK before 2.0, and TypeScript's, pass any exception's message on. These are the
# messages of the language itself, which no author would write.
_LANGUAGE_ERROR = re.compile(
    r"(?:division|modulo) by zero|index out of range|object (?:has no attribute|is not \w+able)"
    r"|unsupported operand type|invalid literal for int|maximum recursion depth|values to unpack"
    r"|^Error executing tool \S+: '[^']*'$|Cannot (?:read|set) propert|Cannot destructure"
    r"|\S is not (?:a function|iterable)|Maximum call stack|Invalid (?:array length|time value)"
)
# The SDKs give these the code for invalid arguments, though they say nothing of the arguments.
_SERVER_FAULT = re.compile(r"Output validation error|Unknown tool|Tool \S+ not found")
# The code for invalid arguments, also where an SDK turns it into the text of an error result.
_INVALID_ARGUMENTS = re.compile(rf"(?:MCP error )?{INVALID_PARAMS}\b|Input validation error: ")
_TEXT = {"type": "string"}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
METHODS: dict[str, tuple[str, dict[str, JsonSchema]]] = {
    "resources/list": ("resources", {}),
    "resources/templates/list": ("resourceTemplates", {}),
    "resources/read": ("contents", {"uri": _TEXT}),
    "prompts/list": ("prompts", {}),
    "prompts/get": ("messages", {"name": _TEXT, "arguments": _TEXTS}),
}
"""For each, the key of the list in its result, and its parameters. The first is required."""
_OF_CONNECTION = ("logging/setLevel", "resources/subscribe", "subscriptions/listen")
"""These change what a server sends, so the next case must not have the same connection."""
READING = (
    *METHODS,
    *_OF_CONNECTION,
    *("server/discover", "tools/list", "completion/complete", "resources/unsubscribe"),
    *("tasks/get", "tasks/list", "tasks/result"),
)
"""The protocol's requests that change nothing but the connection."""
_ENVELOPE = ("resultType", "ttlMs", "cacheScope", "_meta")
"""What only some revisions add to a result."""
_SEE_ALL = "`--raw`, or `reply` in a case, has the whole result"
_FIELD_TYPES = {"name": str, "description": str, "annotations": dict, "outputSchema": dict}


class CheckedFunction(AIFunction):
    """A function whose arguments are checked against its `json_schema`, and then sent as JSON."""

    keeps_digits = False
    """Set this if `send` writes numbers without rounding them to floats, as `write_json` does."""

    @property
    def is_checked(self) -> bool:
        """Whether the arguments of a call that is made now are checked."""
        return True

    @abc.abstractmethod
    async def send(self, arguments: dict[str, Any]) -> Any:
        """Make the call, with arguments that fit the schema. Cancelling the call cancels this."""

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        shape = shape_of(self) if self.is_checked else Shape.of({})
        values = self._sendable(dict(arguments or {}), shape, ())
        if self.is_checked:
            self.check_before_sending(values, self.json_schema)
        sending = self.send(values)
        return await (sending if cancellation is None else cancellation.run(sending))

    def check_before_sending(self, arguments: Mapping[str, Any], schema: JsonSchema) -> None:
        problems = schema_problems(dict(arguments), schema) if self.is_checked else []
        if problems:
            raise ArgumentError(problems)

    def _sendable(self, value: Any, shape: Shape, path: JsonPath) -> Any:
        """Convert a value to plain JSON, without rounding a number."""
        if isinstance(value, dict):
            shape = shape.narrowed_to(value)
            parts = ((str(key), item) for key, item in value.items())
            return {k: self._sendable(v, shape.child(k), (*path, k)) for k, v in parts}
        if isinstance(value, list | tuple):
            return [self._sendable(v, shape.child(i), (*path, i)) for i, v in enumerate(value)]
        if type(value) is WrittenFloat and self.keeps_digits and not self.is_checked:
            return value
        if isinstance(value, float) and not math.isfinite(value):
            raise ArgumentError([Problem(format_path(path), "expected a finite number")])
        if type(value) is not WrittenFloat:
            return any_to_json(value)
        if Decimal(repr(value)) != Decimal(float.__repr__(value)):
            return _with_every_digit(value, shape, path, self.keeps_digits)
        return value if self.keeps_digits else float(value)


def _with_every_digit(value: WrittenFloat, shape: Shape, path: JsonPath, can_be_sent: bool) -> Any:
    """Send a number that no float holds as an integer, or as text where a decimal may be that."""
    if {"string", "number"} <= shape.kinds and "object" not in shape.kinds:
        return repr(value)
    exact = Decimal(repr(value))
    if exact == exact.to_integral_value():
        return int(exact)
    if can_be_sent:
        return value
    message = f"has more digits than can be sent to this tool; the nearest is {float(value)!r}"
    raise ArgumentError([Problem(format_path(path), message)])


def schema_problems(value: Any, schema: JsonSchema) -> list[Problem]:
    """List where a value breaks a schema. A reference that leads outside it allows anything."""
    return JsonValidator(schema).problems(value)


def schema_check(schema: JsonSchema) -> Callable[[Any], bool]:
    """Make a function that returns whether a value fits a schema. It is quicker to reuse."""
    return JsonValidator(schema).is_valid


class McpSession(Protocol):
    """An open connection to an MCP server. A request returns the reply's `result`, as JSON.

    Only `list_tools` and `call_tool` must be written. Add `async request(method, params)` to make
    every other request a target.
    """

    start_seconds: float = 60
    """How long the server may take to list its tools."""
    revision: str | None = None
    """The revision of the protocol, for reports."""
    revisions: Sequence[str] = ()
    """Those under which each case is to run. For each run, `keep.turn` is the index of one."""

    async def list_tools(self, cursor: str | None) -> dict[str, Any]:
        """Return one page of `tools/list`."""

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Call a tool.

        Raise `ProtocolError` for a JSON-RPC error, and any other exception for a lost connection.
        """

    def take_breaches(self) -> list[str]:
        """Return a message for each protocol violation since this was last called."""
        return []

    def error_output(self) -> str:
        """Return what the server logged during the last call, to explain a crash."""
        return ""

    def faults_of(self, tool: Any) -> list[str]:
        """List what a client would reject in a tool's definition."""
        return []

    def has_new_tools(self, *, is_one_missing: bool = False) -> bool:
        """Return whether the tools have to be listed again."""
        return False

    def watch(self, *, from_start: bool) -> Callable[[], dict[str, Any]]:
        """Return a function that gives `notified` and `stderr` from now on, if it knows them."""
        return dict


class WithDefaults:
    """A session with `McpSession`'s optional members, even if it does not inherit them."""

    def __init__(self, session: McpSession) -> None:
        self._session = session

    def __getattr__(self, name: str) -> Any:
        if hasattr(self._session, name):
            return getattr(self._session, name)
        default = getattr(McpSession, name)
        return partial(default, self._session) if callable(default) else default


class McpFunction(CheckedFunction):
    """One kind of request. With an `Exchange` that is not checked, the server alone judges it."""

    is_mcp = True

    def __init__(self, server: "McpTools") -> None:
        self.server = server
        self.is_remote = self.keeps_digits = server.is_remote

    def start_server(self) -> None:
        if self.is_remote:
            self.server.start()

    @property
    def is_checked(self) -> bool:
        """A server in this process is always asked, as any other framework is."""
        exchange = current_exchange()
        return self.is_remote and (exchange is None or exchange.is_checked)

    async def send(self, arguments: dict[str, Any]) -> Any:
        exchange = current_exchange() or Exchange()
        session: McpSession | None = None

        async def job(given: McpSession) -> dict[str, Any]:
            nonlocal session
            session = WithDefaults(given)
            try:
                return await self._request(session, arguments)
            finally:
                exchange.breaches += session.take_breaches()

        try:
            leaves_no_state = self.read_only and self.name not in _OF_CONNECTION
            exchange.reply = await self.server.run(job, is_read_only=leaves_no_state)
            return self._result(exchange.reply, exchange)
        except CrashError as crash:
            crash.output = session.error_output() if session else ""
            raise
        except (ToolError, ProtocolError) as error:
            is_refusal = type(error) is ToolError or getattr(error, "code", None) == INVALID_PARAMS
            if is_refusal and _SERVER_FAULT.search(str(error)):
                if isinstance(self, McpMethod):  # There, an unknown tool is the caller's doing.
                    raise
                raise CrashError(str(error)) from None
            if is_refusal:
                exchange.refusal = str(error)
                problems = schema_problems(arguments, self.json_schema)
                exchange.ruled_out = [p for p in problems if _is_about(p.path, exchange)]
            if exchange.ruled_out and exchange.is_checked:
                raise ArgumentError(exchange.ruled_out) from None
            raise
        finally:
            if current_exchange() is None:  # Then no caller will report them.
                for text in (*exchange.breaches, *exchange.notes):
                    logging.getLogger("aifn").warning(encodable(f"{self.name}: {text}"))

    @abc.abstractmethod
    async def _request(self, session: McpSession, arguments: dict[str, Any]) -> dict[str, Any]:
        """Make the request, and return the server's reply."""

    @abc.abstractmethod
    def _result(self, reply: dict[str, Any], exchange: Exchange) -> Any:
        """Return the function's result from a reply."""


def _is_about(path: str, exchange: Exchange) -> bool:
    """Arguments may break the schema while the server fails for quite another reason."""
    keys = re.findall(r"[^\W\d][\w-]*", path)
    is_of_arguments = _INVALID_ARGUMENTS.match(exchange.refusal or "")
    return bool(is_of_arguments) or any(map(exchange.refusal_names, keys))


class McpMethod(McpFunction):
    """Any request, such as `resources/read`. It is a target, but not among the server's tools."""

    def __init__(self, name: str, server: "McpTools") -> None:
        super().__init__(server)
        self.name, self.description = name, f"MCP's request {name}."
        self.read_only = name in READING
        self.requires_approval = not self.read_only
        self._key, self._parameters = METHODS.get(name, ("", {}))

    @cached_property
    def json_schema(self) -> JsonSchema:
        own = {"properties": self._parameters, "required": [*self._parameters][:1]}
        return {"type": "object", **own, "additionalProperties": not self._key}

    async def _request(self, session: Any, arguments: dict[str, Any]) -> dict[str, Any]:
        async def page(cursor: str | None) -> Any:
            rest = {} if cursor is None else {"cursor": cursor}
            return await session.request(self.name, arguments | rest)

        is_listing = self._key and self.name.endswith("/list")
        return {self._key: await all_pages(page, self._key)} if is_listing else await page(None)

    def _result(self, reply: dict[str, Any], exchange: Exchange) -> Any:
        if not self._key:
            return {key: value for key, value in reply.items() if key not in _ENVELOPE}
        items = _list_in(reply, self._key)
        return _as_result([*map(_content, items)]) if self._key == "contents" else items


class McpTool(McpFunction):
    """A listed tool. What is malformed in its definition is left out, for `aifn check` to name."""

    is_app_only = False

    def __init__(
        self,
        listed: Any,
        number: int,
        server: "McpTools",
        faults: Sequence[str] = (),
        listing: object = None,
    ) -> None:
        """`number` is its position in the server's `listing`, and names it if it has no name."""
        super().__init__(server)
        self._listing = listing
        given = listed if isinstance(listed, dict) else {}
        self._faults = [*_faults_of(given)] or [*faults]
        self._tool = {k: v for k, v in given.items() if isinstance(v, _FIELD_TYPES.get(k, dict))}
        hints = self._tool.get("annotations", {})
        self.name = self._tool.get("name") or f"unnamed-{number}"
        self.description = self._tool.get("description", "")
        self.read_only = hints.get("readOnlyHint") is True
        self.is_idempotent = hints.get("idempotentHint") is True
        # A tool that says nothing is destructive, by the protocol's default.
        self.requires_approval = not self.read_only and hints.get("destructiveHint") is not False
        match self._tool.get("_meta"):
            case {"ui": {"visibility": list(viewers)}}:
                self.is_app_only = "model" not in viewers

    @property
    def is_replaced(self) -> bool:
        """Whether the server has changed its tools, so that this definition may be out of date."""
        is_listed = self._listing is not None
        return self.is_remote and is_listed and self.server.has_replaced(self._listing)

    # Checking a schema takes milliseconds, and a call needs those of one tool only.
    @cached_property
    def _input(self) -> tuple[JsonSchema, list[str]]:
        schema, dropped = without_invalid_keywords(self._tool.get("inputSchema", {}))
        return schema | {"type": "object"}, dropped

    @cached_property
    def _output(self) -> tuple[JsonSchema | None, list[str]]:
        schema = self._tool.get("outputSchema")
        return (None, []) if schema is None else without_invalid_keywords(schema)

    @cached_property
    def json_schema(self) -> JsonSchema:
        return self._input[0]

    @cached_property
    def additional_properties(self) -> dict[str, Any]:  # type: ignore[override]
        found = {INVALID_KEYWORDS: self._input[1], MALFORMED: self._faults}
        return {key: faults for key, faults in found.items() if faults}

    @cached_property
    def return_json_schema(self) -> JsonSchema | None:  # type: ignore[override]
        output, _ = self._output
        return _unwrapped(output) if output and _is_wrapper(output) else output

    async def _request(self, session: McpSession, arguments: dict[str, Any]) -> dict[str, Any]:
        return await session.call_tool(self.name, arguments)

    def _result(self, reply: dict[str, Any], exchange: Exchange) -> Any:
        contents = [*map(_content, _list_in({"content": []} | reply, "content"))]
        if reply.get("isError"):
            texts = [each.text for each in contents if isinstance(each, TextContent)]
            text = "\n".join(texts) or "the tool failed, and did not say why"
            is_crash = _CRASH.fullmatch(text) or _LANGUAGE_ERROR.search(text)
            raise CrashError(text) if is_crash else ToolError(text)
        schema, invalid = self._output
        if invalid:  # A client cannot check the result by it.
            exchange.breaches.append(f"{invalid[0]} in its outputSchema is not valid JSON Schema")
        structured = reply.get("structuredContent")
        if structured is None and (schema is None or "structuredContent" not in reply):
            if schema is not None:
                exchange.breaches.append(
                    "the tool has an outputSchema, but no structuredContent came"
                )
            return _as_result(contents)
        others = [each.as_text() for each in contents if not isinstance(each, TextContent)]
        if others and schema is None:
            exchange.notes.append(f"it sent structured content too; {_SEE_ALL}")
            return _as_result(contents)
        if others:
            exchange.notes.append(f"it sent {join(others, 'and')} too; {_SEE_ALL}")
        if schema and _is_wrapper(schema):
            if isinstance(structured, dict) and "result" in structured:
                return structured["result"]
            exchange.breaches.append("its structuredContent lacks the `result` of its outputSchema")
        return structured


class UnlistedTool(McpTool):
    """A tool of a server that refuses its listing. It may do harm, so a call needs approval."""

    def __init__(self, name: str, server: "McpTools", *, is_approved: bool) -> None:
        super().__init__({"name": name, "inputSchema": {"type": "object"}}, 1, server)
        self.requires_approval = False  # Without it, the listing's refusal stands for the call's.
        self._is_approved = is_approved

    async def _request(self, session: McpSession, arguments: dict[str, Any]) -> dict[str, Any]:
        if not self._is_approved:
            await session.list_tools(None)
            raise ToolError("the server now lists its tools; add `approve: true` to call this one")
        return await super()._request(session, arguments)


def _faults_of(tool: dict[str, Any]) -> Iterator[str]:
    if not tool.get("name"):
        yield "it has no name"
    for key, kind in _FIELD_TYPES.items():
        if not isinstance(tool.get(key), kind | None):
            yield f"its {key} is not {'text' if kind is str else 'an object'}"
    schema = tool.get("inputSchema")
    if not isinstance(schema, dict) or schema.get("type") != "object":
        yield 'its inputSchema is not an object with "type": "object"'


async def all_pages(page: Callable[[str | None], Awaitable[Any]], key: str) -> list[Any]:
    """Gather the list under a key from every page of a listing."""
    items, cursor = [], None
    for _ in range(_MOST_PAGES):
        answer = await page(cursor)
        items += _list_in(answer, key)
        if answer.get("nextCursor") is None:  # An empty cursor is still one.
            return items
        if answer["nextCursor"] == cursor:
            break
        cursor = answer["nextCursor"]
    raise AifnError("its listing never ends")


def _list_in(reply: dict[str, Any], key: str) -> list[Any]:
    items = reply.get(key)
    if not isinstance(items, list):
        raise BreachError(f"the result's `{key}` is not a list")
    return items


def _as_result(contents: list[AIContent]) -> Any:
    if len(contents) != 1:
        return contents or None
    return contents[0].text if isinstance(contents[0], TextContent) else contents[0]


def _content(block: Any) -> AIContent:
    with contextlib.suppress(ValueError):
        match block:
            case {"resource": dict(resource)}:
                return _content(resource)
            case {"text": str(text)}:
                return TextContent(text)
            case {"mimeType": kind} if not isinstance(kind, str | None):
                raise BreachError(f"a block of content has the mimeType {kind!r:.50}")
            case {"data": str(data)} | {"blob": str(data)}:
                kind = block.get("mimeType") or "application/octet-stream"
                return DataContent(base64.b64decode("".join(data.split()), validate=True), kind)
            case {"uri": str(uri)}:
                return UriContent(uri, block.get("mimeType"))
    raise BreachError(f"a block of content has no text, base64 data or URI: {block!r:.100}")


def _is_wrapper(schema: JsonSchema) -> bool:
    """Recognise the object in which servers put a result that is no object."""
    return [*schema.get("properties", ())] == schema.get("required") == ["result"]


def _unwrapped(schema: JsonSchema) -> JsonSchema:
    inner = schema["properties"]["result"]
    shared = {key: schema[key] for key in ROOT_KEYWORDS if key in schema}
    return (inner if isinstance(inner, dict) else {}) | shared
