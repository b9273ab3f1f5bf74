"""The same replies, sound and damaged, given to aifn's client and to the official SDK's."""

import asyncio
import contextlib
import copy
import json
import logging
import re
import warnings
from pathlib import Path

import anyio
import pytest

import aifn
from aifn.remote import BreachError, ProtocolError
from aifn_mcp.addresses import read_address
from aifn_mcp.messages import faults_of_params
from aifn_mcp.session import Session, StartAgainError

mcp = pytest.importorskip("mcp")
if not hasattr(mcp, "Client"):
    pytest.skip("needs the SDK's version 2", allow_module_level=True)

OLD, NEW = "2025-11-25", "2026-07-28"
ICONS = [{"src": "a://b", "sizes": ["48x48"], "theme": "dark"}]
NOTES = {"audience": ["user"], "priority": 0.5, "lastModified": "2027"}
NAMED = {"name": "n", "title": "N", "description": "D.", "icons": ICONS, "_meta": {}}
RESOURCE = NAMED | {"uri": "a://b", "mimeType": "text/plain", "size": 1, "annotations": NOTES}
CONTENTS = [{"uri": "a://b", "text": "hi", "mimeType": "a/b"}, {"uri": "a://b", "blob": "aGk="}]
BLOCKS = [
    {"type": "text", "text": "hi", "annotations": NOTES, "_meta": {}},
    {"type": "image", "data": "aGk=", "mimeType": "image/png"},
    {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"},
    {"type": "resource_link"} | RESOURCE,
    *({"type": "resource", "resource": each} for each in CONTENTS),
]
TOOL = NAMED | {
    "inputSchema": {"type": "object", "properties": {"a": {}}, "required": ["a"]},
    "annotations": {"title": "T", "readOnlyHint": True, "openWorldHint": False},
    "execution": {"taskSupport": "optional"},
}
RESULTS = {
    "tools/list": {"tools": [TOOL]},
    "tools/call": {"content": BLOCKS, "isError": False, "structuredContent": {}, "_meta": {}},
    "resources/list": {"resources": [RESOURCE], "nextCursor": "c"},
    "resources/templates/list": {"resourceTemplates": [NAMED | {"uriTemplate": "a://{b}"}]},
    "resources/read": {"contents": CONTENTS},
    "prompts/list": {"prompts": [NAMED | {"arguments": [{"name": "a", "required": True}]}]},
    "prompts/get": {"description": "D.", "messages": [{"role": "user", "content": BLOCKS[0]}]},
    "completion/complete": {"completion": {"values": ["a"], "total": 1, "hasMore": False}},
}
INFO = {"name": "s", "version": "1", "title": "S"}
GREETING = {
    "capabilities": {"tools": {"listChanged": False}, "completions": {}},
    "instructions": "",
}
ENVELOPE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
SDK_CALLS = {
    "tools/call": lambda session: session.call_tool("n", {}),
    "resources/list": lambda session: session.list_resources(),
    "resources/templates/list": lambda session: session.list_resource_templates(),
    "resources/read": lambda session: session.read_resource("a://b"),
    "prompts/list": lambda session: session.list_prompts(),
    "prompts/get": lambda session: session.get_prompt("n"),
    "completion/complete": lambda session: session.complete(
        mcp.types.PromptReference(name="n"), {"name": "a", "value": ""}
    ),
}


def sound_results(revision):
    if revision == OLD:
        return RESULTS | {"initialize": GREETING | {"protocolVersion": OLD, "serverInfo": INFO}}
    results = RESULTS | {"server/discover": GREETING | {"supportedVersions": [NEW]}}
    return {method: result | ENVELOPE for method, result in results.items()}


def damaged(value, path=""):
    """Yield copies that each lack one part, or have a wrong value in its place."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        place = f"{path}.{key}"
        wrong = [(f"{place} = {each}", each) for each in (None, [7], "odd")]
        for label, part in [*wrong, *damaged(value[key], place)]:
            changed = copy.copy(value)
            changed[key] = part
            yield label, changed
        if isinstance(value, dict):
            yield f"no {place}", {k: v for k, v in value.items() if k != key}


def reply_to(request, results):
    if request["method"] in results:
        return {"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]}
    return {"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "No."}}


async def verdict_of_sdk(results, method):
    from mcp.shared.message import SessionMessage

    to_client, incoming = anyio.create_memory_object_stream(10)

    class Outgoing(contextlib.nullcontext):
        async def send(self, sent):
            request = sent.message.model_dump(by_alias=True)
            if "id" in request:
                reply = mcp.types.jsonrpc_message_adapter.validate_python(
                    reply_to(request, results)
                )
                await to_client.send(SessionMessage(reply))

        async def aclose(self):
            pass

    with to_client, incoming, contextlib.suppress(Exception):
        async with mcp.Client(contextlib.nullcontext((incoming, Outgoing()))) as client:
            listed = await client.session.list_tools()
            await SDK_CALLS[method](client.session)
            return client.protocol_version if listed.tools else None
    return None


async def verdict_of_aifn(results, method):
    session = Session(read_address("s", "server", here=Path(), home=Path()))

    class Transport:
        async def send(self, request):
            if "id" in request:
                session.receive(json.dumps(reply_to(request, results)))

    session.transport, session.patience = Transport(), 1
    with contextlib.suppress(BreachError, ProtocolError, aifn.ToolError, StartAgainError):
        await session.open(None)
        await session.list_tools(None)
        if method == "tools/call":
            await session.call_tool("n", {})
        else:
            await session.request(method, {})
        return None if session.take_breaches() else session.revision
    return None


def disagreements(trials):
    """Run each of `(label, results, method)`, and list those that only one client takes."""

    async def run():
        verdicts = {
            label: (await verdict_of_sdk(results, method), await verdict_of_aifn(results, method))
            for label, results, method in trials
        }
        assert len({sdk for sdk, _ in verdicts.values()}) > 1
        return {label: both for label, both in verdicts.items() if both[0] != both[1]}

    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            return asyncio.run(run())
    finally:
        logging.disable(logging.NOTSET)


@pytest.mark.parametrize("revision", [OLD, NEW])
def test_both_clients_reject_the_same_damaged_results(revision):
    sound = sound_results(revision)
    trials = (
        (
            f"{method}: {label}",
            sound | {method: result},
            method if method in SDK_CALLS else "tools/call",
        )
        for method in sound
        for label, result in damaged(sound[method])
    )
    found = disagreements(trials)
    # Under the newest revision, the SDK lets these pass, though the specification does not.
    stricter = r"resultType = odd$|no .*content(\.\d)?\.type$|read: no \.(ttlMs|cacheScope)$"
    assert [label for label in found if found[label][1] or not re.search(stricter, label)] == []
    assert bool(found) == (revision == NEW)


def test_both_clients_get_the_same_revision_from_a_server_that_has_both():
    both = sound_results(OLD) | sound_results(NEW)
    probes = damaged(both["server/discover"])
    trials = ((label, both | {"server/discover": probe}, "tools/call") for label, probe in probes)
    assert disagreements(trials) == {}


def test_both_clients_drop_the_same_tools_for_their_headers():
    def marked(name="Region", kind="string"):
        return {"type": kind, "x-mcp-header": name}

    properties = [
        *({"a": marked(kind=kind)} for kind in ("string", "integer", "boolean", "number", "array")),
        *({"a": marked(name)} for name in ("", "a b", "é", 7, "X-1", "a\n")),
        {"a": marked(kind=["string", "null"])},
        {"a": marked(), "b": marked("REGION")},
        {"a": {"properties": {"b": marked()}}},
        {"a": {"items": marked()}},
        {"a": {"anyOf": [marked()]}},
        {"a": {"default": marked()}},
        {"x-mcp-header": {"type": "string"}},
    ]
    schemas = [{"properties": each} for each in properties]
    schemas += [{"$defs": {"a": marked()}}, {"x-mcp-header": "Root"}]
    tools = (TOOL | {"inputSchema": {"type": "object"} | schema} for schema in schemas)
    trials = (
        (str(tool), sound_results(NEW) | {"tools/list": ENVELOPE | {"tools": [tool]}}, "tools/call")
        for tool in tools
    )
    assert disagreements(trials) == {}


FORM = {"type": "object", "properties": {}, "required": ["a"]}
SENT_BY_SERVER = {
    "notifications/message": {"level": "info", "data": "hi", "logger": "a"},
    "notifications/progress": {"progressToken": 1, "progress": 1, "total": 2, "message": "hi"},
    "notifications/resources/updated": {"uri": "a://b"},
    "elicitation/create": {"message": "Who?", "mode": "form", "requestedSchema": FORM},
    "sampling/createMessage": {
        "messages": [{"role": "user", "content": BLOCKS[0]}],
        "maxTokens": 9,
    },
}


@pytest.mark.parametrize("method", SENT_BY_SERVER)
def test_both_clients_reject_the_same_notifications_and_questions(method):
    from mcp_types import methods

    is_question = not method.startswith("notifications/")
    parse = methods.parse_server_request if is_question else methods.parse_server_notification

    def is_taken_by_sdk(params):
        with contextlib.suppress(ValueError):
            return bool(parse(method, OLD, params))
        return False

    trials = [("sound", SENT_BY_SERVER[method]), *damaged(SENT_BY_SERVER[method])]
    differing = [k for k, v in trials if is_taken_by_sdk(v) == bool(faults_of_params(method, v))]
    assert differing == []
