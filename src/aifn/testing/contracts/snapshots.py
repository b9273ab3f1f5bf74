"""Taking a contract of tools and servers, reading one, and comparing today's tools with it."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from aifn.common.errors import AifnError, ArgumentError, TargetError
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.items import read_document
from aifn.functions.base import AIFunction
from aifn.functions.exchange import ProtocolError
from aifn.functions.signature.json_schema import without_secret_defaults
from aifn.host.collecting import Tool
from aifn.host.host import Host
from aifn.host.settings import KEYS, Settings
from aifn.remote.functions import METHODS, McpMethod, McpTool, WithDefaults, all_pages
from aifn.remote.mcp import McpTools
from aifn.schema import text as json_text
from aifn.schema.validate import fits_node
from aifn.testing import tokens
from aifn.testing.contracts.changes import Change, Terms, changes_between, server_changes, terms_of
from aifn.testing.projects import ProjectPaths

VERSION = 1

_DISCOVER = "server/discover"
_METHOD_NOT_FOUND = -32601
_KEPT_FLAGS = ("profile", "binder", "result_marshaller", "plugin", "disable", "mcp_config")
_TERMS: dict[str, Any] = {
    "name": str,
    "description": str,
    "parameters": dict,
    "returns": dict | None,
    "read_only": bool,
    "requires_approval": bool,
}
_ENTRIES = {"type": "object", "additionalProperties": {"type": "object"}}
_OFFER = {
    "type": "object",
    "required": ["instructions", "prompts", "templates"],
    "properties": {"prompts": _ENTRIES, "templates": _ENTRIES},
}
_SERVERS = {"type": "object", "additionalProperties": _OFFER}


def take_snapshot(console: CommandConsole, targets: list[str], file: Path | None) -> dict[str, Any]:
    """Describe tools, with the flags that bear on their schemas. No bound value is kept."""
    project = ProjectPaths.of(file or Path("contract.json"), console.folder)
    flags = project.portable_flags(console.flags)
    with contextlib.chdir(project.root):
        host = console.new_host(project.settings(flags))
        named = [project.portable(target) for target in targets or host.settings.tools]
        if not named:
            raise Failure("usage", "give a target, or list some in the setting `tools`")
        found, servers = _find(host, named)
        tools = {
            each.tool.target: _redacted(terms_of(each.unwrap()), console)
            for each in host.own_scope.build(found)
        }
        offers = {name: _server_terms(name, each, console) for name, each in servers.items()}
    return {
        "version": VERSION,
        "targets": sorted(set(named)),
        "settings": _settings_to_save(flags, host, console),
        "tools": dict(sorted(tools.items())),
        **({"servers": _concealed(offers, console)} if offers else {}),
    }


def _find(
    host: Host, targets: list[str], on_missing: Callable[[str], None] | None = None
) -> tuple[list[Tool], dict[str, list[McpTools]]]:
    tools: dict[str, Tool] = {}
    servers: dict[str, list[McpTools]] = {}
    for target in targets:
        try:
            its_tools, its_servers = _tools_and_servers(host, target)
        except TargetError as error:
            if on_missing is None:
                raise
            on_missing(str(error))
        else:
            tools |= {tool.target: tool for tool in its_tools}
            servers |= its_servers
    return [*tools.values()], dict(sorted(servers.items()))


def _tools_and_servers(host: Host, target: str) -> tuple[list[Tool], dict[str, list[McpTools]]]:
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
            if function.server not in known:
                known.append(function.server)
    return tools, servers


def _settings_to_save(
    flags: Mapping[str, Any], host: Host, console: CommandConsole
) -> dict[str, Any]:
    settings = {key.replace("_", "-"): flags[key] for key in _KEPT_FLAGS if key in flags}
    settings |= {
        name: _without_secrets(name, table, console)
        for name, table in host.settings.plugin_flags.items()
    }
    hidden = sorted([*flags.get("bind", ()), *flags.get("provide", ())])
    return settings | ({"hidden": hidden} if hidden else {})


def _without_secrets(flag: str, values: dict[str, str], console: CommandConsole) -> dict[str, str]:
    kept = {k: v for k, v in values.items() if console.conceal(v) == v}
    for key in values.keys() - kept.keys():
        console.warn(f"--{flag} {key} holds a secret and is not kept; give it to aifn diff too")
    return kept


def read_snapshot(file: Path) -> dict[str, Any]:
    """Read a contract, or raise the `Failure` that says what is wrong with it."""
    try:
        text = json_text.decode(read_document(file))
        json_text.parse(text, refuse_duplicates=True)
    except (OSError, ArgumentError) as error:
        raise Failure("usage", f"cannot read {file}: {getattr(error, 'strerror', error)}") from None
    snapshot = json.loads(text)
    if isinstance(snapshot, dict) and snapshot.get("version", VERSION) != VERSION:
        fault = f"version {snapshot['version']!r} is unknown; this aifn reads version {VERSION}"
        raise Failure("configuration", f"{file}: {fault}")
    if not _is_contract(snapshot):
        raise Failure("configuration", f"{file} is not a contract; `aifn snapshot` writes one")
    return dict(snapshot)


def _is_contract(snapshot: Any) -> bool:
    match snapshot:
        case {
            "version": int(),
            "targets": [_, *_] as targets,
            "settings": {**settings},
            "tools": {**tools},
        }:
            hidden = settings.get("hidden", [])
            names = [*targets, *hidden] if isinstance(hidden, list) else [None]
            are_names = all(isinstance(name, str) for name in names)
            are_servers = fits_node(snapshot.get("servers", {}), _SERVERS, {})
            return are_names and are_servers and all(map(_are_terms, tools.values()))
    return False


def _are_terms(terms: Any) -> bool:
    return isinstance(terms, dict) and all(
        k in terms and isinstance(terms[k], t) for k, t in _TERMS.items()
    )


def growth(snapshot: dict[str, Any], today: dict[str, Any]) -> str | None:
    """Say how much larger the tools' definitions are than in a contract, or return `None`."""
    old, new = (
        [[terms[key] for key in ("name", "description", "parameters")] for terms in tools.values()]
        for tools in (snapshot["tools"], today["tools"])
    )
    unit, sizes = "characters", [len(json_text.dumps(each)) for each in (old, new)]
    if tokens.can_count():
        unit, sizes = "tokens", [sum(tokens.count(each)) for each in (old, new)]
    before, after = sizes
    return f"the tools grew from {before:,} to {after:,} {unit}" if after > before else None


def changes_since(
    console: CommandConsole, snapshot: dict[str, Any], file: Path, *, updates: bool
) -> tuple[list[Change], dict[str, Any] | None]:
    """Return the changes since a contract, and the current contract unless a tool is broken."""
    project = ProjectPaths.of(file, console.folder)
    flags = project.portable_flags(console.flags)
    with contextlib.chdir(project.root):
        given = _with_saved_flags(flags, snapshot["settings"], project, console)
        settings = project.settings(given)
        if "mcp_config" not in flags:  # A later file wins, and the contract's must not.
            present = project.settings(flags).mcp_configs
            settings.mcp_configs = settings.mcp_configs[len(present) :] + present
        host = console.new_host(settings)
        # The tools of a missing target are gone, and will be reported so.
        tools, servers = _find(host, [*map(project.found, snapshot["targets"])], console.warn)
        today, faults = _current_terms(host, tools, flags, console)
        offers = {}
        if "servers" in snapshot or updates:
            offers = _current_offers(servers, faults, console)
        elif servers:
            console.note("the contract holds only tools; --update adds prompts and the like")
    old = {
        t: _redacted(terms, console) for t, terms in snapshot["tools"].items() if t not in faults
    }
    broken = [Change("breaking", t, "", f"cannot be described: {e}") for t, e in faults.items()]
    changes = broken + changes_between(old, json.loads(json_text.dumps(today)))
    if "servers" in snapshot:
        known = {name: each for name, each in snapshot["servers"].items() if name not in faults}
        changes += server_changes(_concealed(known, console), offers)
    changes.sort(key=lambda change: change.severity)
    if faults or not (today or offers):
        return changes, None
    kept = _settings_to_save(given, host, console) if updates else snapshot["settings"]
    current = snapshot | {"settings": kept, "tools": dict(sorted(today.items()))}
    return changes, current | ({"servers": offers} if offers or "servers" in snapshot else {})


def _with_saved_flags(
    flags: dict[str, Any], saved: dict[str, Any], project: ProjectPaths, console: CommandConsole
) -> dict[str, Any]:
    """Add the flags that a contract saved, where nothing is configured in their place."""
    saved = {k.replace("-", "_") if k in KEYS else k: v for k, v in saved.items()}
    # Nothing is called, so any object will do to hide a parameter.
    hidden = {n: object() for n in saved.pop("hidden", ()) if n not in flags.get("bind", ())}
    given = flags | {"provide": hidden | flags.get("provide", {})}
    if "profile" in saved and "profile" not in flags:
        given["profile"] = _saved_profile(saved["profile"], project.settings(flags))
    present = project.settings(given)
    for key, value in saved.items():
        if isinstance(value, dict):
            names = {*present.plugin_tables.get(key, ()), *_namespaces(present, console)}
            for name in value:
                _note_flag(console, f"--{key} {name}", is_used=name not in names)
            unset = {name: each for name, each in value.items() if name not in names}
            given |= {key: unset | flags.get(key, {})} if unset else {}
        elif key not in flags:
            # The others are lists, which add to the configured ones as any flag does.
            is_used = key != "result_marshaller" or present.result_marshaller is None
            words = " ".join(map(str, value)) if isinstance(value, list) else value
            _note_flag(console, f"--{key.replace('_', '-')} {words}", is_used=is_used)
            given |= {key: value} if is_used else {}
    return given


def _saved_profile(name: str, present: Settings) -> str:
    """Either profile may be the one that is meant, and the wrong one would hide a change."""
    if present.profile not in (None, name):
        fault = f"the contract is of the profile {name!r}, but {present.profile!r} is configured"
        raise Failure("usage", f"{fault}; say with --profile which one to compare with")
    return name


def _namespaces(settings: Settings, console: CommandConsole) -> list[str]:
    """Name the servers that are configured. Only a plugin can read those of `mcp-config`."""
    if not settings.mcp_configs:
        return []
    namespaces = console.new_host(settings).targets.namespaces()  # This starts none of them.
    return [each.name for each in namespaces if each.kind == "namespace"]


def _note_flag(console: CommandConsole, flag: str, *, is_used: bool) -> None:
    instead = "" if is_used else "the present configuration in place of "
    console.note(f"using {instead}the contract's {flag}")


def _redacted(terms: Terms, console: CommandConsole) -> Terms:
    """Take out secret defaults, and any key that a server has put into a description."""
    terms = terms | {"description": console.conceal(str(terms["description"]))}
    schemas = (key for key in ("parameters", "returns") if terms[key])
    with contextlib.suppress(AttributeError, TypeError):  # It is malformed, and will be told so.
        return terms | {
            key: without_secret_defaults(terms[key], console.secrets.names)[0] for key in schemas
        }
    return terms


def _concealed(value: Any, console: CommandConsole) -> Any:
    if isinstance(value, dict):
        return {console.conceal(str(k)): _concealed(v, console) for k, v in value.items()}
    return console.conceal(value) if isinstance(value, str) else value


def _current_offers(
    servers: dict[str, list[McpTools]], faults: dict[str, AifnError], console: CommandConsole
) -> dict[str, Terms]:
    """Describe the servers, and add to `faults` those that cannot be described."""
    offers = {}
    for name, each in servers.items():
        try:
            offers[name] = _concealed(_server_terms(name, each, console), console)
        except AifnError as error:
            faults[name] = error
    return offers


def _current_terms(
    host: Host, tools: list[Tool], flags: Mapping[str, Any], console: CommandConsole
) -> tuple[dict[str, Terms], dict[str, AifnError]]:
    built = [*map(host.own_scope.build_one, tools)]
    host.own_scope.check_overrides(built, only=[*flags.get("bind", ()), *flags.get("provide", ())])
    terms, faults = {}, {}
    for tool, outcome, _ in built:
        if isinstance(outcome, AifnError):
            faults[tool.target] = outcome
        else:
            terms[tool.target] = _redacted(terms_of(outcome), console)
    return terms, faults


def _server_terms(name: str, servers: list[McpTools], console: CommandConsole) -> Terms:
    """Ask for what a server offers. A module may hold several, which are taken together."""
    try:
        offers = [console.run(each.run(_offer, is_read_only=True)) for each in servers]
        prompts = {p["name"]: _prompt_terms(p) for each in offers for p in each["prompts"]}
        templates = {
            template["uriTemplate"]: _only(template, "name", "title", "description", "mimeType")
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
