"""`Dialect`: a wire format, the rewrites that make a schema fit it, and the rules that remain."""

import abc
import copy
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from aifn.common.errors import ArgumentError, DefinitionError, Problem
from aifn.common.wording import JsonPath, format_path, join
from aifn.dialects.reshaping import Restored
from aifn.dialects.transforms import Transform, describe_required
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.results.result_type import any_to_json
from aifn.schema import text as json_text
from aifn.schema.normalize import normalized
from aifn.schema.shape import Shape
from aifn.schema.text import Limits
from aifn.schema.walk import (
    ROOT,
    ROOT_KEYWORDS,
    SUBSCHEMA_LISTS,
    SUBSCHEMA_MAPS,
    JsonSchema,
    follow,
    parts,
    without,
)

_REASON_KEYS = ("finish_reason", "stop_reason", "finishReason", "stopReason", "reason")
_CUT_OFF = (
    "length", "model_length", "max_tokens", "MAX_TOKENS", "max_output_tokens", "incomplete",
    "model_context_window_exceeded", "budget_exceeded", "requires_continuation",
    "schema_enforcement_failed", "malformed_tool_use",
)  # fmt: skip

Severity = Literal["error", "warning", "rewritten"]
Fault = tuple[str, str]
"""A path, and what is wrong there."""


@dataclass(frozen=True)
class ToolCall:
    """A tool call, as read from a provider's message."""

    id: Any
    """The provider's ID for the call, which the reply repeats. `None` if it has none."""
    name: str
    """The name of the tool."""
    arguments: Any
    """The arguments as they were sent: a dictionary, JSON text or `None`."""

    def read_arguments(self, limits: Limits) -> dict[str, Any]:
        """Return the arguments as a dictionary, which is empty for `None` or blank text.

        Raises:
            ArgumentError: They are not a JSON object, repeat a key, or exceed the limits.
        """
        given = self.arguments
        if isinstance(given, dict):
            json_text.check_depth(given, limits)
            return given
        text = given if isinstance(given, str | None) else json_text.dumps(given)
        return json_text.parse_arguments(text or "", limits, refuse_duplicates=True)


class Wire(abc.ABC):
    """How a provider spells a tool's definition, a call of it, and the reply.

    A subclass must implement `definition`. The other methods are needed only to run calls that were
    pasted in the provider's format.
    """

    @abc.abstractmethod
    def definition(self, function: AIFunctionDeclaration, parameters: JsonSchema) -> Any:
        """Return the tool's entry for a request. `parameters` is its rewritten schema."""

    def read_call(self, node: dict[str, Any]) -> ToolCall | None:
        """Return the call if this JSON object is one in the provider's format, or else `None`."""
        return None

    def reply(self, call: ToolCall, result: Any, function: AIFunctionDeclaration) -> Any:
        """Return the message that gives the model a call's result, or a list of messages."""
        return any_to_json(result)

    def error_reply(self, call: ToolCall, message: str) -> Any:
        """Return the message that tells the model that a call failed, and why."""
        return {"error": message}


def name_and_description(function: AIFunctionDeclaration) -> dict[str, Any]:
    """Return a tool's name, and its description if it has one."""
    described = {"description": function.description} if function.description else {}
    return {"name": function.name} | described


def calls_in(document: Any, wires: Sequence[Wire]) -> Iterator[tuple[Wire, ToolCall]]:
    """Yield the calls in a call, a message, a whole response or a list of such.

    Raises:
        ArgumentError: The reply was cut off, so that arguments which look whole may not be.
    """
    pending = [*map(_in_full, reversed(document if isinstance(document, list) else [document]))]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += reversed(node)
        elif isinstance(node, dict):
            _refuse_if_cut_off(node)
            for wire in wires:
                call = wire.read_call(node)
                if call:
                    yield wire, call
                    break
            else:
                pending += reversed(node.values())


def _in_full(pasted: Any) -> Any:
    """Give a bare name and arguments the marks of the provider that spells them so.

    With other keys, or inside another object, they are in some format that aifn does not know.
    """
    match pasted:
        case {"name": _, "input": _, **rest} if rest.keys() <= {"id"}:
            return {"type": "tool_use", **pasted}
        case {"name": _, "args": _, **rest} if rest.keys() <= {"id"}:
            return {"functionCall": pasted}
        case {"name": _, "arguments": str(), **rest} if not rest:
            return {"function": pasted}
        case {"name": _, "arguments": dict(), **rest} if rest.keys() <= {"_meta"}:
            return {"method": "tools/call", "params": pasted}
    return pasted


def _refuse_if_cut_off(node: dict[str, Any]) -> None:
    reasons = [*map(node.get, _REASON_KEYS)]
    # A tool's result in the same conversation may have a `status` too.
    if "id" in node and node.keys() & {"output", "steps", "outputs", "arguments"}:
        reasons.append(node.get("status"))
    for reason in reasons:
        if reason in _CUT_OFF:
            raise ArgumentError(f"the model's reply ended with {reason}, so its call is not whole")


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
        """Yield a finding if these schemas together pass the limit."""
        total = sum(map(self.count, schemas))
        if total > self.most:
            message = f"one request would have {total:,} {self.what}; the limit is {self.most:,}"
            yield Finding(self.name, self.severity, "", message, "Send fewer tools at a time.")


@dataclass(frozen=True)
class Rewrite:
    """One step that changes a schema into a form that a provider accepts."""

    name: str
    """The rule name under which `aifn check` reports the change."""
    transform: Transform
    """Takes a schema and returns the changed one, without modifying its argument."""
    message: str = ""
    """What the provider does not accept. If it is empty, the change is not reported.

    `{}` in it is replaced by the keywords that the transform removed.
    """
    fix: str = ""
    """A sentence that tells the user what the transform does about it."""
    undo: Callable[[Any, Shape], Any] | None = None
    """Converts one value that a model sent back to the form in the tool's own schema.

    It takes the value and its `Shape` in that schema. Only a transform that changes the form of
    values needs it, such as one that turns a dictionary into a list.
    """

    def apply(self, before: JsonSchema) -> tuple[JsonSchema, list[Finding]]:
        """Return the transformed schema, and a finding for each place that changed."""
        after = self.transform(before)
        if after == before:
            return before, []
        if not self.message:
            return after, []
        findings = []
        for path, lost in _differences(before, after):
            message = self.message.replace("{}", join(lost or ["this"], "and"))
            findings.append(Finding(self.name, "rewritten", path, message, self.fix))
        return after, findings


Known = dict[tuple[int, int], tuple[JsonSchema, list[Finding]]]
"""What each rewrite made of each schema, by the identities of the two."""


@dataclass(frozen=True)
class Dialect:
    """One provider's format for tools, with its rules. Call it with a tool to get the payload."""

    name: str
    """The name that `--dialect` takes, such as `openai-strict`."""
    summary: str
    """A one-line description for listings."""
    wire: Wire
    """Writes definitions and replies, and reads calls, as the provider spells them."""
    rewrites: Sequence[Rewrite] = ()
    """The changes that are made to a tool's schema, in order."""
    rules: Sequence[Rule] = ()
    """The checks that each tool must pass after the rewrites."""
    quotas: Sequence[Quota] = ()
    """The limits on all the tools of one request together, such as their number."""
    is_sent_unchanged: bool = False
    """Whether clients send an MCP server's schema to this provider without rewriting it.

    If so, `aifn check` reports an error wherever a server's tool would need a rewrite.
    """

    def __call__(self, function: AIFunctionDeclaration, ignore: Collection[str] = ()) -> Any:
        """Return the tool's entry for a request's list of tools.

        Raises:
            DefinitionError: The provider would reject the tool, by a rule that is not in `ignore`.
        """
        schema, findings = self.assess(function)
        errors = [each for each in findings if each.severity == "error"]
        fatal = [each for each in errors if each.rule not in ignore or schema is None]
        if fatal:
            reasons = "; ".join(f"{Problem(e.path, e.message)} ({e.rule})" for e in fatal[:5])
            raise DefinitionError(
                f"{function.name} cannot be expressed in {self.name}: {reasons}. {fatal[0].fix}"
            )
        return self.wire.definition(function, copy.deepcopy(schema or {}))

    def parameters(self, function: AIFunctionDeclaration) -> JsonSchema:
        """Return the schema of the tool's arguments after the rewrites. No rule is checked."""
        schema = function.json_schema
        for rewrite in self.rewrites:
            schema = rewrite.transform(schema)
        return copy.deepcopy(schema)

    def assess(
        self, function: AIFunctionDeclaration, known: Known | None = None
    ) -> tuple[JsonSchema | None, list[Finding]]:
        """Return the rewritten schema, and the findings of every rewrite and rule.

        The schema is `None` if a rewrite is impossible. `known` is an optional cache: pass the same
        dictionary to several dialects, and the rewrites that they share are done once.
        """
        schema, findings = function.json_schema, []
        known = {} if known is None else known
        for rewrite in self.rewrites:
            key = id(schema), id(rewrite)
            try:
                if key not in known:
                    known[key] = rewrite.apply(schema)
            except DefinitionError as error:
                found = [f for rule in self.rules for f in rule.findings(function, schema)]
                stuck = Finding(rewrite.name, "error", "", str(error), "Use simpler types.")
                return None, found if any(f.severity == "error" for f in found) else [stuck]
            schema, changes = known[key]
            findings += changes
        findings += [found for rule in self.rules for found in rule.findings(function, schema)]
        return schema, list(dict.fromkeys(findings))

    def restore(
        self, arguments: Mapping[str, Any], function: AIFunctionDeclaration
    ) -> dict[str, Any]:
        """Convert arguments that follow the rewritten schema to the form that the tool expects.

        Raises:
            ArgumentError: A value cannot be converted, such as entries that repeat a key.
        """
        undos = [rewrite.undo for rewrite in self.rewrites if rewrite.undo]
        if not undos:
            return dict(arguments)
        problems: list[Problem] = []

        def restored(value: Any, shape: Shape, path: JsonPath) -> Any:
            try:
                for undo in undos:
                    value = undo(value, shape)
            except ArgumentError as error:
                problems.append(Problem(format_path(path), str(error)))
            if isinstance(value, dict):
                shape = shape.narrowed_to(value)
                return {k: restored(v, shape.child(k), (*path, k)) for k, v in value.items()}
            if isinstance(value, list):
                return [restored(v, shape.child(i), (*path, i)) for i, v in enumerate(value)]
            return value.value if isinstance(value, Restored) else value

        shape = Shape.of(describe_required(normalized(function.json_schema)))
        result = restored(dict(arguments), shape, ())
        if problems:
            raise ArgumentError(problems)
        return dict(result)


def _differences(before: JsonSchema, after: JsonSchema) -> Iterator[tuple[str, list[str]]]:
    """Yield each place that a transform has changed, with the keywords that it lost there."""
    pending: list[tuple[str, Any, Any]] = [(ROOT, before, after)]
    seen: set[int] = set()
    for path, old, new in pending:
        if not (isinstance(old, dict) and isinstance(new, dict)) or id(old) in seen:
            continue
        seen.add(id(old))
        if _own_keywords(old) != _own_keywords(new):
            yield path, [keyword for keyword in old if keyword not in new]
        if "$ref" in old:
            target = follow(old["$ref"], before), follow(old["$ref"], after)
            pending.append((path, *target))
        counterparts = _parts_by_place(new)
        for (keyword, step, number), part in _parts_by_place(old).items():
            pending.append((path + step, part, counterparts.get((keyword, step, number))))


def _parts_by_place(node: JsonSchema) -> dict[tuple[str, str, int], Any]:
    """Key the parts by keyword, step and number. The members of a union differ only in the last."""
    return {
        (keyword, step, number): part
        for _, group in itertools.groupby(parts(node), key=lambda each: each[:2])
        for number, (keyword, step, part) in enumerate(group)
    }


def _own_keywords(node: JsonSchema) -> JsonSchema:
    """Return a node's own keywords for comparison, with its subschemas reduced to a summary."""
    own = without(node, *ROOT_KEYWORDS, "description", "propertyNames")
    for keyword, value in own.items():
        if keyword in SUBSCHEMA_LISTS:
            own[keyword] = len(value)
        elif keyword in (*SUBSCHEMA_MAPS, "items", "additionalProperties"):
            own[keyword] = value is False
    return own
