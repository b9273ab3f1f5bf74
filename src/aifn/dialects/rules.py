"""What a provider rejects, or what hurts on any of them, as rules that make findings."""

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
    """A rule that a tool breaks. An `error` cannot be expressed; aifn mends what is `rewritten`."""

    rule: str
    severity: Severity
    path: str
    message: str
    fix: str


@dataclass(frozen=True)
class Rule:
    """A check of one tool, given its schema in the dialect's form."""

    name: str
    severity: Severity
    fix: str
    faults: Callable[[AIFunctionDeclaration, JsonSchema], Iterable[Fault]]

    def findings(self, function: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Finding]:
        """Apply the rule."""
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
    """Make the rule that a tool's name has a form."""

    def faults(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
        if not re.fullmatch(pattern, function.name):
            yield "", f"the name {function.name!r} does not match {pattern}"

    return Rule("tool-name", severity, "Rename it, as with @aifn.tool(name=...).", faults)


def property_names(pattern: str) -> Rule:
    """Make the rule that each key's name has a form."""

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
    return ((path, "this type holds itself") for path in cycles(schema))


def _loose_references(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    for path, node in walk(schema):
        if "$ref" in node and follow(node["$ref"], schema) is None:
            yield path, f"{node['$ref']} is not in the schema"


NO_RECURSION = Rule(
    "recursion", "error", "Take a flat list whose items name their parents.", _recursion
)
LOCAL_REFERENCES = Rule("reference", "error", "Put the definition under $defs.", _loose_references)
