"""Rules that check a tool or a whole request, and the findings that they report."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.json.walk import ROOT, JsonSchema, cycles, follow, walk

Severity = Literal["error", "warning", "rewritten"]
Fault = tuple[str, str]
"""A path, and what is wrong there."""


class Finding(NamedTuple):
    """One thing that `aifn check` reports about a tool."""

    rule: str
    """The name of the rule, rewrite or quota that reported it."""
    severity: Severity
    """`error` if the tool cannot be used as it is, `rewritten` if aifn fixes it, or `warning`."""
    path: str
    """Where it is, such as `arguments.lines[].sku`. Empty for the tool as a whole."""
    message: str
    """What is wrong."""
    fix: str
    """What the user should do about it, or what aifn has done."""


@dataclass(frozen=True)
class Rule:
    """A check of one tool, which runs after the dialect's rewrites."""

    name: str
    """The name under which its findings are reported, and by which it can be ignored."""
    severity: Severity
    """The severity of its findings."""
    fix: str
    """A sentence that tells the user what to do about a finding."""
    faults: Callable[[AIFunctionDeclaration, JsonSchema], Iterable[Fault]]
    """Takes the tool and its rewritten schema, and yields `(path, message)` for each problem."""

    def findings(self, function: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Finding]:
        """Check a tool and its rewritten schema, and yield a finding for each problem."""
        for path, message in self.faults(function, schema):
            yield Finding(self.name, self.severity, path, message, self.fix)


@dataclass(frozen=True)
class Quota:
    """A limit on all the tools of one request together."""

    name: str
    severity: Severity
    most: int
    what: str
    count: Callable[[JsonSchema], int] = lambda _: 1

    def findings(self, schemas: Sequence[JsonSchema]) -> Iterator[Finding]:
        """Apply the limit."""
        if (total := sum(map(self.count, schemas))) > self.most:
            message = f"one request would have {total:,} {self.what}; the limit is {self.most:,}"
            yield Finding(self.name, self.severity, "", message, "Send fewer tools at a time.")


def tool_name(pattern: str, severity: Severity = "error") -> Rule:
    """Make a rule that a tool's name must match a pattern."""

    def faults(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
        if not re.fullmatch(pattern, function.name):
            yield "", f"the name {function.name!r} does not match {pattern}"

    return Rule("tool-name", severity, "Rename it, as with @aifn.tool(name=...).", faults)


def property_names(pattern: str) -> Rule:
    """Make a rule that each property's name must match a pattern."""

    def faults(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
        for path, node in walk(schema):
            names = (n for n in node.get("properties", ()) if not re.fullmatch(pattern, n))
            yield from ((f"{path}.{name}", f"the name does not match {pattern}") for name in names)

    return Rule("property-name", "error", "Rename it, or give it a Field(alias=...).", faults)


def plain_root(*refused: str) -> Rule:
    """Make the rule that the root is an object, without these keywords."""

    def faults(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
        if schema.get("type") != "object":
            yield ROOT, "the root is not an object"
        yield from ((ROOT, f"the root has {keyword}") for keyword in refused if keyword in schema)

    return Rule("root", "error", "Make it one parameter of an object.", faults)


def _recursion(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    return ((path, "this type is recursive") for path in cycles(schema))


def _loose_references(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    for path, node in walk(schema):
        if "$ref" in node and follow(node["$ref"], schema) is None:
            yield path, f"{node['$ref']} is not in the schema"


NO_RECURSION = Rule(
    "recursion", "error", "Use a flat list in which each item has its parent's id.", _recursion
)
LOCAL_REFERENCES = Rule("reference", "error", "Put the definition under $defs.", _loose_references)
