"""What has changed between two sets of tools or servers, and whether it breaks their callers."""

import html
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from aifn.console.describing import declaration, origin
from aifn.functions.base import AIFunction
from aifn.functions.binding.factories import Binding
from aifn.functions.binding.sources import FromContext, FromServices
from aifn.schema.walk import JsonSchema
from aifn.testing.contracts.inclusion import Inclusion
from aifn.testing.contracts.options import Document, as_text

Severity = Literal["breaking", "compatible", "wording"]
Terms = dict[str, Any]
_Found = Iterator[tuple[Severity, str, str]]
"""Changes without their tool: the severity, the path and the message of each."""

_SEVERITIES: dict[str, Severity] = {
    "refused": "breaking",
    "removed": "breaking",
    "added": "compatible",
    "tolerated": "compatible",
    "default": "compatible",
    "meaning": "breaking",
    "wording": "wording",
}
_QUERY = re.compile(r"\{[?&]([^}]*)\}")


class Change(NamedTuple):
    """One difference. The path, such as `arguments.lines[].sku`, is empty for the whole tool."""

    severity: Severity
    tool: str
    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.severity:<10}  {f'{self.tool} {self.path}'.strip()}: {self.message}"


def terms_of(function: AIFunction) -> Terms:
    """Return all that a function promises to its callers."""
    hidden = function.injected_parameters
    return declaration(function) | {
        **({"mcp": True} if function.is_mcp else {}),
        "read_only": function.read_only,
        "requires_approval": function.requires_approval,
        "hidden": sorted(hidden),
        "trusted": sorted({origin(each) for each in hidden.values() if _must_be_supplied(each)}),
    }


def _must_be_supplied(binding: Binding) -> bool:
    is_trusted = isinstance(binding.source, FromContext | FromServices)
    return is_trusted and not binding.parameter.has_default


def changes_between(old: Mapping[str, Terms], new: Mapping[str, Terms]) -> list[Change]:
    """Compare tools by their targets. Breaking changes come first."""
    changes = [Change("breaking", tool, "", "was removed") for tool in old if tool not in new]
    changes += [Change("compatible", tool, "", "was added") for tool in new if tool not in old]
    for tool in (tool for tool in old if tool in new):
        changes += [Change(s, tool, path, text) for s, path, text in _of_tool(old[tool], new[tool])]
    return sorted(dict.fromkeys(changes), key=lambda change: change[:2])


def _of_tool(old: Terms, new: Terms) -> _Found:
    if old["name"] != new["name"]:
        yield "breaking", "", f"was called {old['name']}, and is now called {new['name']}"
    if old["description"] != new["description"]:
        yield "wording", "", "its description changed"
    yield from _of_marks(old, new)
    # A contract that was taken before these were kept says nothing of them.
    needed = {*new["trusted"]} - {*old["trusted"]} if "trusted" in old else set()
    for source in sorted(needed):
        yield "breaking", "", f"now needs a value from {source}, which the application must supply"
    for name in sorted({*old.get("hidden", ())} & {*new["parameters"].get("properties", ())}):
        yield "breaking", f"arguments.{name}", "was hidden, and now a model can set it"
    yield from _of_schema("arguments", old["parameters"], new["parameters"])
    if None not in (old["returns"], new["returns"]):
        yield from _of_schema("result", old["returns"], new["returns"])
    elif old["returns"] is not None:
        yield "breaking", "result", "has no schema any more"
    elif new["returns"] is not None:
        yield "compatible", "result", "now has a schema"


def _of_marks(old: Terms, new: Terms) -> _Found:
    if new["read_only"] and not old["read_only"]:
        yield "compatible", "", "is now marked read-only"
    elif old["read_only"] and not new["read_only"]:
        yield "breaking", "", "is no longer marked read-only"
    if new["requires_approval"] and not old["requires_approval"]:
        yield "breaking", "", "now requires approval"
    elif old["requires_approval"] and not new["requires_approval"]:
        if not new.get("mcp"):
            yield "breaking", "", "no longer requires approval"
        elif not new["read_only"]:  # A server's hints describe a tool, and guard nothing.
            yield "compatible", "", "is no longer marked destructive"


def _of_schema(root: str, old: JsonSchema, new: JsonSchema) -> _Found:
    """Old arguments must fit the new schema, and new results must fit the old one."""
    if as_text(old) == as_text(new):
        return
    try:
        inclusion = Inclusion(Document(old), Document(new))
        narrowed, widened = inclusion.findings(), inclusion.reverse.findings()
    except (AttributeError, TypeError, ValueError, ArithmeticError, RecursionError):
        # A keyword has a form that draft 2020-12 does not give it, or the schema is very deep.
        yield "breaking", root, "changed in a way that cannot be classified"
        return
    harmful, harmless = (narrowed, widened) if root == "arguments" else (widened, narrowed)
    for path, message, nature in harmful:
        is_harmless = root == "result" and message.startswith("its default")
        yield "compatible" if is_harmless else _SEVERITIES[nature], root + path, message
    told = {each[:2] for each in harmful}
    settled = {each.path for each in harmful if each.message.startswith(("was ", "is new"))}
    for each in harmless:
        is_news = each.path not in settled and each[:2] not in told
        if each.nature in ("refused", "tolerated") and is_news:
            yield "compatible", root + each.path, each.message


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


def _of_entries(kind: str, old: Mapping[str, Terms], new: Mapping[str, Terms]) -> _Found:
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


def _of_entry(old: Terms, new: Terms) -> _Found:
    for key in ("name", "title", "description"):
        if old.get(key) != new.get(key):
            yield "wording", "", f"its {key} changed"
    was, now = old.get("mimeType"), new.get("mimeType")
    if was != now:
        message = f"its media type was {was or 'not given'}, and is now {now or 'not given'}"
        yield "breaking" if was else "compatible", "", message
    yield from _of_schema("arguments", old.get("parameters", {}), new.get("parameters", {}))


def _matches_all_of(new: str, old: str) -> bool:
    """An address does not show the name of a variable, except in the query, which is optional."""
    paths = [re.sub(r"(\{[+#./]?|,)\w+(?=[^{}]*\})", r"\1", _QUERY.sub("", t)) for t in (old, new)]
    queries = [
        {name for names in _QUERY.findall(t) for name in names.split(",")} for t in (old, new)
    ]
    return paths[0] == paths[1] and queries[0] <= queries[1]


def as_markdown(changes: list[Change], summary: str) -> str:
    """Write a report for a pull request. Names and values in it stay text."""

    def text(words: str) -> str:
        one_line = html.escape(" ".join(words.split()), quote=False)
        return re.sub(r"[\\`*_\[\]|~]", r"\\\g<0>", one_line)

    lines = [f"### Tools: {summary}"]
    for severity, group in itertools.groupby(changes, key=lambda change: change.severity):
        lines += ["", f"**{severity.capitalize()}**", ""]
        lines += ["| Tool | Where | Change |", "|---|---|---|"]
        lines += (f"| {' | '.join(map(text, change[1:]))} |" for change in group)
    return "\n".join(lines)
