"""The form that each of a server's messages must have, as the official SDK's client checks it.

A form is a type, a tuple of the allowed values, a list of one form, a function that lists faults,
or a dictionary of forms. There, a key that ends in `?` may be missing or null.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_REVISION = "2026-07-28"
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

Message = dict[str, Any]
_Check = Callable[[Any, str], Iterator[str]]

_NOUNS = {
    str: "text",
    bool: "true or false",
    int: "an integer",
    float: "a number",
    dict: "an object",
    list: "a list",
}
_HEADER = "x-mcp-header"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HOLD_SCHEMAS = (
    *("items", "contains", "unevaluatedItems", "prefixItems", "contentSchema", "propertyNames"),
    *("additionalProperties", "unevaluatedProperties", "allOf", "anyOf", "oneOf"),
    *("not", "if", "then", "else"),
)
_NAME_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def value_at(value: Any, *keys: str) -> Any:
    """Follow keys into a JSON value of any form. Return `None` if they lead nowhere."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _faults(value: Any, form: Any, path: str) -> Iterator[str]:
    if isinstance(form, type):
        if not _is_of_type(value, form):
            yield f"{path} is not {_NOUNS[form]}"
    elif isinstance(form, tuple):
        if value not in form:
            yield f"{path} is {value!r:.50}, not {' or '.join(form)}"
    elif callable(form):
        yield from form(value, path)
    elif not isinstance(value, type(form)):
        yield f"{path} is not {_NOUNS[type(form)]}"
    elif isinstance(form, list):
        for index, item in enumerate(value):
            yield from _faults(item, form[0], f"{path}[{index}]")
    else:
        yield from _faults_of_members(value, form, path)


def _faults_of_members(value: Message, form: Message, path: str) -> Iterator[str]:
    for written, inner in form.items():
        key = written.removesuffix("?")
        if key == written and key not in value:
            yield f"{path} has no `{key}`"
        elif key == written or value.get(key) is not None:
            yield from _faults(value[key], inner, f"{path}.{key}")


def _is_of_type(value: Any, kind: type) -> bool:
    if kind not in (int, float):
        return isinstance(value, kind)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and (kind is float or value % 1 == 0)


def _by_type(**forms: Message) -> _Check:
    """Make the form of an object whose `type` says which of these it is."""

    def check(value: Any, path: str) -> Iterator[str]:
        untyped = [*_faults(value, {"type": (*forms,)}, path)]
        yield from untyped or _faults(value, forms[value["type"]], path)

    return check


def _fraction(value: Any, path: str) -> Iterator[str]:
    if not (_is_of_type(value, float) and 0 <= value <= 1):
        yield f"{path} is not a number from 0 to 1"


def _token(value: Any, path: str) -> Iterator[str]:
    if not (isinstance(value, str) or _is_of_type(value, int)):
        yield f"{path} is neither text nor an integer"


def _contents(value: Any, path: str) -> Iterator[str]:
    body = "blob" if isinstance(value, dict) and isinstance(value.get("blob"), str) else "text"
    return _faults(value, _META | {"uri": str, "mimeType?": str, body: str}, path)


def _sampled(value: Any, path: str) -> Iterator[str]:
    return _faults(value, [_SAMPLED] if isinstance(value, list) else _SAMPLED, path)


def _elicitation(value: Any, path: str) -> Iterator[str]:
    value = {"mode": "form"} | value if isinstance(value, dict) else value
    is_link = isinstance(value, dict) and value.get("mode") == "url"
    schema = {"type": ("object",), "properties": dict, "required?": [str]}
    rest: Message = {"url": str} if is_link else {"mode": ("form",), "requestedSchema": schema}
    return _faults(value, {"message": str} | rest, path)


def _completions(value: Any, path: str) -> Iterator[str]:
    yield from _faults(value, [str], path)
    if isinstance(value, list) and value[100:]:
        yield f"{path} has more than 100 items"


def _properties(value: Any, path: str) -> Iterator[str]:
    if not (isinstance(value, dict) and all(isinstance(v, dict | bool) for v in value.values())):
        yield f"{path} is not an object of schemas"


_ROLE = ("user", "assistant")
_META: Message = {"_meta?": dict}
_ICON = {"src": str, "mimeType?": str, "sizes?": [str], "theme?": ("dark", "light")}
_NAMED: Message = {"name": str, "title?": str, "description?": str}
_LISTED = _META | _NAMED | {"icons?": [_ICON]}
_ANNOTATED = _META | {
    "annotations?": {"audience?": [_ROLE], "priority?": _fraction, "lastModified?": str}
}
_RESOURCE = _LISTED | _ANNOTATED | {"uri": str, "mimeType?": str, "size?": int}
_MEDIA = {
    "text": _ANNOTATED | {"text": str},
    **dict.fromkeys(("image", "audio"), _ANNOTATED | {"data": str, "mimeType": str}),
}
_BLOCK = _by_type(**_MEDIA, resource_link=_RESOURCE, resource=_ANNOTATED | {"resource": _contents})
_SAMPLED = _by_type(
    **_MEDIA,
    tool_use={"id": str, "name": str, "input": dict},
    tool_result={"toolUseId": str, "content": [_BLOCK]},
)
_HINTS = ("readOnlyHint?", "destructiveHint?", "idempotentHint?", "openWorldHint?")
_OBJECT_SCHEMA = {"type": ("object",), "properties?": _properties, "required?": [str]}
_ANY_TOOL = _LISTED | {
    "annotations?": {"title?": str, **dict.fromkeys(_HINTS, bool)},
    "execution?": {"taskSupport?": ("forbidden", "optional", "required")},
}
_NEW_TOOL = _ANY_TOOL | {"inputSchema": {"type": ("object",)}, "outputSchema?": dict}
_OLD_TOOL = _ANY_TOOL | {"inputSchema": _OBJECT_SCHEMA, "outputSchema?": _OBJECT_SCHEMA}
_CAPABILITIES = {
    **dict.fromkeys(("completions?", "experimental?", "extensions?", "logging?", "tasks?"), dict),
    **{key: {"listChanged?": bool} for key in ("prompts?", "tools?")},
    "resources?": {"listChanged?": bool, "subscribe?": bool},
}
_TASK = {
    "taskId": str,
    "status": ("working", "input_required", "completed", "failed", "cancelled"),
    "createdAt": str,
    "lastUpdatedAt": str,
    "pollInterval?": float,
    "pollIntervalMs?": float,
}
_COMPLETION = {"values": [str], "total?": int, "hasMore?": bool}
_PAGE = {"nextCursor?": str}
_TEMPLATE = _LISTED | _ANNOTATED | {"uriTemplate": str, "mimeType?": str}
_PROMPT = _LISTED | {"arguments?": [_NAMED | {"required?": bool}]}
_CACHED: dict[str, Message] = {
    "tools/list": _PAGE | {"tools": list},  # Each tool is checked by itself.
    "prompts/list": _PAGE | {"prompts": [_PROMPT]},
    "resources/list": _PAGE | {"resources": [_RESOURCE]},
    "resources/templates/list": _PAGE | {"resourceTemplates": [_TEMPLATE]},
    "resources/read": {"contents": [_contents]},
}
_ANY_RESULTS: dict[str, Message] = {
    "prompts/get": {"description?": str, "messages": [{"role": _ROLE, "content": _BLOCK}]},
    "tasks/get": _TASK,
}
_CALLED = {"content": [_BLOCK], "isError": bool}
_OLD_RESULTS: dict[str, Message] = {
    **_CACHED,
    **_ANY_RESULTS,
    "initialize": {
        "protocolVersion": str,
        "capabilities": _CAPABILITIES,
        "instructions?": str,
        "serverInfo": _NAMED | {"version": str, "icons?": [_ICON], "websiteUrl?": str},
    },
    "tools/call": _CALLED | {"structuredContent?": dict},
    "completion/complete": {"completion": _COMPLETION},
}
_CACHE = {"ttlMs": int, "cacheScope": ("private", "public")}
_NEW_RESULTS: dict[str, Message] = {
    **{method: form | _CACHE for method, form in _CACHED.items()},
    **_ANY_RESULTS,
    "tools/call": _CALLED,
    "completion/complete": {"completion": _COMPLETION | {"values": _completions}},
}
_DISCOVERY = {"supportedVersions": [str], "capabilities": _CAPABILITIES, "instructions?": str}
_MAY_ASK = ("tools/call", "prompts/get", "resources/read")
_PARAMS: dict[str, Any] = {
    "elicitation/create": _elicitation,
    "sampling/createMessage": {
        "messages": [{"role": _ROLE, "content": _sampled}],
        "maxTokens": int,
        "systemPrompt?": str,
        "temperature?": float,
        "stopSequences?": [str],
    },
    "notifications/message": {"level": LOG_LEVELS, "data": object, "logger?": str},
    "notifications/progress": {
        "progressToken": _token,
        "progress": float,
        "total?": float,
        "message?": str,
    },
    "notifications/resources/updated": {"uri": str},
    "notifications/subscriptions/acknowledged": {"notifications": dict},
}


def faults_of_result(method: str, result: Message, revision: str | None) -> list[str]:
    """List what a client would reject in the result of a request."""
    label, result = f"{method}: result", {"isError": False} | result
    if revision != STATELESS_REVISION:
        is_task = method == "tools/call" and "task" in result and "content" not in result
        form = {"task": _TASK} if is_task else _OLD_RESULTS.get(method, {})
    elif method not in _NEW_RESULTS:
        form = {}
    elif method == "tools/call" and result.get("resultType") == "task":
        form = _TASK
    elif method in _MAY_ASK and result.get("resultType") == "input_required":
        is_empty = not result.get("inputRequests")
        form = {"requestState": str} if is_empty else {"requestState?": str}
    else:
        form = {"resultType": ("complete",)} | _NEW_RESULTS[method]
    return [*_faults(result, _META | form, label)]


def faults_of_params(method: str, params: Any) -> list[str]:
    """List what a client would reject in a server's notification or question."""
    given = {} if params is None else params
    return [*_faults(given, _PARAMS.get(method, {}), f"{method}: params")]


def offers_stateless_revision(discovery: Message) -> bool:
    """Return whether a client would take a result of `server/discover` for that offer."""
    defaults = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    is_sound = not any(_faults(defaults | discovery, _DISCOVERY | _CACHE | {"resultType": str}, ""))
    return is_sound and STATELESS_REVISION in discovery["supportedVersions"]


def faults_of_tool(tool: Any, revision: str | None, label: str) -> list[str]:
    """List the faults of a tool for which a client rejects the whole listing."""
    return [*_faults(tool, _NEW_TOOL if revision == STATELESS_REVISION else _OLD_TOOL, label)]


def faults_of_headers(schema: Any) -> Iterator[str]:
    """List the misuses of `x-mcp-header`, for which a client drops a tool from the listing."""
    taken: set[str] = set()
    for node, is_property in _marked(schema, is_reachable=True, is_root=True):
        name = node[_HEADER]
        if not is_property:
            yield f"{_HEADER} {name!r:.50} is not reached through `properties` alone"
        elif not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            yield f"{_HEADER} {name!r:.50} is not the name of a header"
        elif node.get("type") not in ("string", "integer", "boolean"):
            yield f"{_HEADER} {name!r} needs the type string, integer or boolean"
        elif name.lower() in taken:
            yield f"{_HEADER} {name!r} is used twice"
        taken.add(str(name).lower())


def _marked(
    schema: Any, *, is_reachable: bool, is_root: bool = False
) -> Iterator[tuple[Message, bool]]:
    if not isinstance(schema, dict):
        return
    if _HEADER in schema:
        yield schema, is_reachable and not is_root
    for key, value in schema.items():
        if key in _NAME_SCHEMAS and isinstance(value, dict):
            for each in value.values():
                yield from _marked(each, is_reachable=is_reachable and key == "properties")
        elif key in _HOLD_SCHEMAS:
            for each in value if isinstance(value, list) else [value]:
                yield from _marked(each, is_reachable=False)
