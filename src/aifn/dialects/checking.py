"""Checking a set of tools against the rules of some dialects."""

import inspect
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from aifn.common.errors import AifnError
from aifn.common.secrets import GUESSES
from aifn.common.wording import did_you_mean, join
from aifn.dialects.dialect import Dialect, Fault, Finding, Known, Rule
from aifn.dialects.shared import choices_of_the_type
from aifn.functions.base import Forwarding
from aifn.functions.declaration import (
    INVALID_KEYWORDS,
    MALFORMED,
    PARSED_TEXT,
    AIFunctionDeclaration,
)
from aifn.functions.function import CallableFunction
from aifn.functions.signature.json_schema import without_secret_defaults
from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.schema.validate import fits_node
from aifn.schema.walk import ROOT, JsonSchema, walk

_LONGEST_DESCRIPTION = 2048
_JSON_TEXT = '{"a": 1}'
_NO_MODELS_CONTEXT = "CallToolResult", "Context", "RequestContext", "RunContext", "ToolContext"

Tools = Mapping[str, AIFunctionDeclaration | AifnError]


def _invalid_keywords(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    for pointer in function.additional_properties.get(INVALID_KEYWORDS, ()):
        yield "", f"{pointer} is not valid JSON Schema, so aifn leaves it out"
    for fault in function.additional_properties.get(MALFORMED, ()):
        yield "", f"{fault}, so a client may refuse the server's whole listing"


def _no_description(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    if not function.description.strip():
        yield "", "the model is told nothing but its name"


def _cut_description(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    size = len(function.description)
    if size > _LONGEST_DESCRIPTION:
        limits = "Claude Code shows 2,048 or 4,096, by its version"
        yield "", f"its description has {size:,} characters, and {limits}"


def _untyped(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    shape = Shape.of(schema)
    for name in shape.properties:
        if shape.child(name).is_untyped:
            yield f"{ROOT}.{name}", "it has no type, so the model may send anything"


def _stray_documentation(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    signature = function.python_signature
    parameters = signature.parameters if signature else ()
    if signature and all(each.kind is not inspect.Parameter.VAR_KEYWORD for each in parameters):
        for name in signature.docstring.strays:
            hint = did_you_mean(name, [each.name for each in parameters])
            message = f"the docstring describes it, but there is no such parameter{hint}"
            yield f"{ROOT}.{name}", message


def _bad_defaults(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    for path, node in walk(schema):
        if "default" in node and not fits_node(node["default"], node, schema):
            default = json_text.dumps(node["default"])[:60]
            yield path, f"its default, {default}, would be refused if the model sent it"


def _secret_defaults(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    declared = getattr(function, "secret_names", GUESSES)
    while isinstance(function, Forwarding):
        function = function.inner
    if isinstance(function, CallableFunction):
        names, told = function.secret_defaults, "aifn leaves the default out of the schema"
    else:
        names = without_secret_defaults(function.json_schema, declared)[1]
        told = "its own schema shows that"
    for name in names:
        yield f"{ROOT}.{name}", f"a model can see and set it, and its default is a secret; {told}"


def _unwritable_result(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    if function.result_fault:
        yield "result", function.result_fault


def _visible_context(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    for name in schema.get("required", ()):
        node = schema.get("properties", {}).get(name)
        # `context` is also a good name for text or data, so there the type must give it away.
        type_name = str(node.get("$ref", "")).rpartition("/")[2] if isinstance(node, dict) else ""
        if name.strip("_") == "ctx" or (name == "context" and type_name in _NO_MODELS_CONTEXT):
            message = "it looks like a framework's context, but a call fails unless it is sent"
            yield f"{ROOT}.{name}", message


def _refused_json_text(function: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    shape = Shape.of(schema)
    for name in function.additional_properties.get(PARSED_TEXT, ()):
        child = shape.child(name)
        takes_text = any(
            node.get("type") == "string"
            and node.get("format") in (None, "binary")
            and fits_node(_JSON_TEXT, node, schema)
            for node in child.alternatives
        )
        if takes_text and "object" not in child.kinds:
            yield f"{ROOT}.{name}", f"the server parses text such as {_JSON_TEXT}, then refuses it"


RULES = (
    Rule(
        "unwritable-result",
        "error",
        "Every call fails until you change the return type.",
        _unwritable_result,
    ),
    Rule("invalid-schema", "error", "Correct it in the server.", _invalid_keywords),
    Rule(
        "no-description",
        "warning",
        "Say when to use it, in its docstring or description.",
        _no_description,
    ),
    Rule("cut-description", "warning", "Shorten it, and put the gist first.", _cut_description),
    Rule("untyped", "warning", "Annotate the parameter.", _untyped),
    Rule("stray-documentation", "warning", "Correct the docstring.", _stray_documentation),
    Rule("bad-default", "warning", "Change the default, or widen the type.", _bad_defaults),
    choices_of_the_type("warning"),
    Rule(
        "secret-default",
        "warning",
        "Read the secret inside the tool, or have it injected so that the model cannot set it.",
        _secret_defaults,
    ),
    Rule(
        "visible-context",
        "warning",
        "Annotate it with the framework's own Context type, or remove it.",
        _visible_context,
    ),
    Rule(
        "json-text",
        "warning",
        "If it may hold JSON, annotate it as plain str, which the MCP SDK leaves as it is.",
        _refused_json_text,
    ),
)


class Placed(NamedTuple):
    """A finding and where it applies. `None` means the whole request, or every dialect."""

    tool: str | None
    dialect: str | None
    finding: Finding


def rule_names(dialects: Sequence[Dialect]) -> list[str]:
    """List the rules that can be switched off."""
    own = [rule.name for d in dialects for rule in d.rules]
    own += [quota.name for d in dialects for quota in d.quotas]
    own += [each.name for d in dialects for each in d.rewrites if each.message]
    return sorted({"name-clash", "undescribed", *(rule.name for rule in RULES), *own})


def check(
    tools: Tools,
    dialects: Sequence[Dialect],
    ignore: Collection[str] = (),
    app_only: Collection[str] = (),
) -> list[Placed]:
    """Return every finding about these tools, assuming that they are sent in one request.

    Those that a server keeps for its app reach no model, so they only have to be valid MCP.
    """
    functions = {t: f for t, f in tools.items() if isinstance(f, AIFunctionDeclaration)}
    for_model = {t: f for t, f in functions.items() if t not in app_only}
    found = [*_undescribed(tools), *_clashes(for_model)]
    for target, function in functions.items():
        rules = (rule for rule in RULES if rule.severity == "error" or target in for_model)
        findings = (f for rule in rules for f in rule.findings(function, function.json_schema))
        found += [Placed(target, None, finding) for finding in findings]
    known: Known = {}
    for dialect in dialects:
        found += _in_dialect(functions if dialect.name == "mcp" else for_model, dialect, known)
    return [each for each in found if each.finding.rule not in ignore]


def _in_dialect(
    functions: Mapping[str, AIFunctionDeclaration], dialect: Dialect, known: Known
) -> Iterator[Placed]:
    schemas = []
    for target, function in functions.items():
        schema, findings = dialect.assess(function, known)
        if dialect.is_sent_unchanged and function.python_signature is None:
            findings = [*map(_as_error, findings)]
        schemas.append(schema or {})
        yield from (Placed(target, dialect.name, finding) for finding in findings)
    for quota in dialect.quotas:
        yield from (Placed(None, dialect.name, finding) for finding in quota.findings(schemas))


def with_lenient_quotas(dialect: Dialect) -> Dialect:
    """Make a strict mode's limits on a request warnings, for one who has not chosen that mode.

    Strict mode is asked for tool by tool, so a larger set of tools can still be sent.
    """
    if not dialect.name.endswith("-strict"):
        return dialect
    return replace(dialect, quotas=[replace(each, severity="warning") for each in dialect.quotas])


def _as_error(finding: Finding) -> Finding:
    if finding.severity != "rewritten":
        return finding
    fix = "Clients send this schema as it is, so correct it at its source."
    return finding._replace(severity="error", fix=fix)


def _undescribed(tools: Tools) -> Iterator[Placed]:
    for target, error in tools.items():
        if isinstance(error, AifnError):
            fix = "Fix this before you offer the tool to a model."
            yield Placed(target, None, Finding("undescribed", "error", "", str(error), fix))


def _clashes(functions: Mapping[str, AIFunctionDeclaration]) -> Iterator[Placed]:
    by_name = defaultdict(list)
    for target, function in functions.items():
        by_name[function.name].append(target)
    for name, targets in by_name.items():
        if len(targets) > 1:
            message = f"{join(targets, 'and')} are all called {name!r}, so a call could mean any"
            finding = Finding("name-clash", "error", "", message, "Rename all but one.")
            yield from (Placed(target, None, finding) for target in targets)
