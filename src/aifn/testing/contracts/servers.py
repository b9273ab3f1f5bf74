"""What an MCP server promises beside its tools: instructions, prompts and resource templates."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from typing import Any

from aifn.common.errors import AifnError, TargetError
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.functions.base import AIFunction
from aifn.functions.exchange import ProtocolError
from aifn.host.collecting import Tool
from aifn.host.host import Host
from aifn.remote.functions import METHODS, McpMethod, McpTool, WithDefaults, all_pages
from aifn.remote.mcp import McpTools
from aifn.schema.validate import fits_node
from aifn.testing.contracts.changes import Change, Severity, Terms, schema_changes

_DISCOVER = "server/discover"
_METHOD_NOT_FOUND = -32601
_WORDING = "name", "title", "description"
_QUERY = re.compile(r"\{[?&]([^}]*)\}")
_ENTRIES = {"type": "object", "additionalProperties": {"type": "object"}}
_FORM = {
    "type": "object",
    "required": ["instructions", "prompts", "templates"],
    "properties": {"prompts": _ENTRIES, "templates": _ENTRIES},
}


def tools_and_servers(host: Host, target: str) -> tuple[list[Tool], dict[str, list[McpTools]]]:
    """Find a target's tools, and by name the servers that it means as a whole."""
    try:
        tools = host.tools_of([target])
        whole = [] if host.targets.find(target).is_single else tools
    except TargetError as error:  # A server may have prompts and no tools.
        try:
            tools, whole = [], [host.one_tool(f"{target}.{_DISCOVER}")]
        except AifnError:
            raise error from None
        if whole[0].name != _DISCOVER:
            raise
    servers: dict[str, list[McpTools]] = {}
    for tool in (each for each in whole if isinstance(each.subject, AIFunction)):
        function = tool.subject.find(McpTool) or tool.subject.find(McpMethod)
        if function:
            known = servers.setdefault(tool.target.removesuffix(tool.name).rstrip(".:"), [])
            known += [] if function.server in known else [function.server]
    return tools, servers


def server_terms(name: str, servers: list[McpTools], console: CommandConsole) -> Terms:
    """Ask for what a server offers. A module may hold several, which are taken together."""
    try:
        offers = [console.run(each.run(_offer, is_read_only=True)) for each in servers]
        prompts = {p["name"]: _prompt_terms(p) for each in offers for p in each["prompts"]}
        templates = {
            template["uriTemplate"]: _only(template, *_WORDING, "mimeType")
            for each in offers
            for template in each["resourceTemplates"]
        }
        return {
            "instructions": "\n\n".join(filter(None, (each["instructions"] for each in offers))),
            "prompts": dict(sorted(prompts.items())),
            "templates": dict(sorted(templates.items())),
        }
    except (AttributeError, KeyError, TypeError):
        fault = "what it sent is malformed"
    except Failure:  # The command was stopped.
        raise
    except (AifnError, ConnectionError) as error:
        fault = str(error)
    raise AifnError(f"cannot list the prompts and resource templates of {name}: {fault}")


async def _offer(session: Any) -> dict[str, Any]:
    """Ask only for what the server says that it has, as a client does."""
    async with asyncio.timeout(WithDefaults(session).start_seconds):
        about = await session.request(_DISCOVER, {}) if hasattr(session, "request") else {}
        offer = {"instructions": about.get("instructions")}
        for method in ("prompts/list", "resources/templates/list"):
            is_offered = method.partition("/")[0] in (about.get("capabilities") or ())
            offer[METHODS[method][0]] = await _listing(session, method) if is_offered else []
        return offer


async def _listing(session: Any, method: str) -> list[Any]:
    async def page(cursor: str | None) -> Any:
        return await session.request(method, {} if cursor is None else {"cursor": cursor})

    try:
        return await all_pages(page, METHODS[method][0])
    except ProtocolError as error:
        if error.code != _METHOD_NOT_FOUND:
            raise
    return []


def _prompt_terms(prompt: dict[str, Any]) -> Terms:
    arguments = prompt.get("arguments") or []
    parameters = {
        "properties": {each["name"]: _only(each, "title", "description") for each in arguments},
        "required": [each["name"] for each in arguments if each.get("required")],
    }
    return _only(prompt, "title", "description") | {"parameters": parameters}


def _only(entry: dict[str, Any], *keys: str) -> Terms:
    return {key: entry[key] for key in keys if entry.get(key)}


def are_server_terms(servers: object) -> bool:
    """Return whether this can be the `servers` of a contract."""
    return fits_node(servers, {"type": "object", "additionalProperties": _FORM}, {})


def server_changes(old: Mapping[str, Terms], new: Mapping[str, Terms]) -> Iterator[Change]:
    """Compare servers by their names. One that is missing offers nothing."""
    nothing = {"instructions": "", "prompts": {}, "templates": {}}
    for name in {**old, **new}:
        before, now = old.get(name, nothing), new.get(name, nothing)
        if before["instructions"] != now["instructions"]:
            yield Change("wording", name, "", "its instructions changed")
        for kind in ("prompt", "template"):
            for severity, place, message in _of_entries(kind, before[f"{kind}s"], now[f"{kind}s"]):
                yield Change(severity, name, f"{kind} {place}", message)


def _of_entries(
    kind: str, old: Mapping[str, Terms], new: Mapping[str, Terms]
) -> Iterator[tuple[Severity, str, str]]:
    added = [key for key in new if key not in old]
    for key, terms in old.items():
        heirs = (each for each in added if kind == "template" and _matches_all_of(each, key))
        heir = key if key in new else next(heirs, None)
        if heir is None:
            yield "breaking", key, "was removed"
            continue
        if heir != key:
            added.remove(heir)
            yield "compatible", key, f"is now {heir}, which matches the same addresses"
        for severity, path, message in _of_entry(terms, new[heir]):
            yield severity, f"{key} {path}".strip(), message
    yield from (("compatible", key, "was added") for key in added)


def _of_entry(old: Terms, new: Terms) -> Iterator[tuple[Severity, str, str]]:
    for key in _WORDING:
        if old.get(key) != new.get(key):
            yield "wording", "", f"its {key} changed"
    was, now = old.get("mimeType"), new.get("mimeType")
    if was != now:
        message = f"its media type was {was or 'not given'}, and is now {now or 'not given'}"
        yield "breaking" if was else "compatible", "", message
    yield from schema_changes("arguments", old.get("parameters", {}), new.get("parameters", {}))


def _matches_all_of(new: str, old: str) -> bool:
    """An address does not show the name of a variable, except in the query, which is optional."""
    paths = [re.sub(r"(\{[+#./]?|,)\w+(?=[^{}]*\})", r"\1", _QUERY.sub("", t)) for t in (old, new)]
    queries = [
        {name for names in _QUERY.findall(t) for name in names.split(",")} for t in (old, new)
    ]
    return paths[0] == paths[1] and queries[0] <= queries[1]
