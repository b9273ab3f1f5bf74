"""`Dialect`: a wire format, the rewrites that make a schema fit it, and the rules that remain."""

import copy
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aifn.dialects.reshaping import Restored
from aifn.dialects.rules import Finding, Quota, Rule
from aifn.dialects.transforms import DEFINITIONS, Transform, describe_required
from aifn.dialects.wire import Wire
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.errors import ArgumentError, DefinitionError, Problem
from aifn.functions.json.normalize import normalized
from aifn.functions.json.shape import Shape
from aifn.functions.json.walk import (
    ROOT,
    SUBSCHEMA_LISTS,
    SUBSCHEMA_MAPS,
    JsonSchema,
    follow,
    parts,
)
from aifn.functions.wording import Path, format_path, join


@dataclass(frozen=True)
class Rewrite:
    """A transform, with the rule that calls for it."""

    name: str
    transform: Transform
    message: str = ""
    """What the provider does not take. With none, the change is too slight to report."""
    fix: str = ""
    """What aifn does about it."""
    undo: Callable[[Any, Shape], Any] | None = None
    """The way back for one value, if the transform changes its form."""

    def apply(self, before: JsonSchema) -> tuple[JsonSchema, list[Finding]]:
        """Give the changed schema, and a finding for each place that has changed."""
        if (after := self.transform(before)) == before:
            return before, []
        places = _differences(before, after) if self.message else ()
        worded = ((p, self.message.replace("{}", join(k or ["this"], "and"))) for p, k in places)
        return after, [Finding(self.name, "rewritten", *each, self.fix) for each in worded]


Known = dict[tuple[int, int], tuple[JsonSchema, list[Finding]]]


@dataclass(frozen=True)
class Dialect:
    """One provider's way of being told about tools. Calling it gives a tool's payload."""

    name: str
    summary: str
    wire: Wire
    rewrites: Sequence[Rewrite] = ()
    rules: Sequence[Rule] = ()
    quotas: Sequence[Quota] = ()
    is_sent_unchanged: bool = False
    """Clients pass a server's schema on as it is, so no rewrite can be counted on for one."""

    def __call__(self, function: AIFunctionDeclaration, ignore: Collection[str] = ()) -> Any:
        """Give the payload to put in a request.

        Raises:
            DefinitionError: The provider would reject it, by a rule that is not to be ignored.
        """
        schema, findings = self.assess(function)
        errors = [each for each in findings if each.severity == "error"]
        if fatal := [each for each in errors if each.rule not in ignore or schema is None]:
            reasons = "; ".join(f"{Problem(e.path, e.message)} ({e.rule})" for e in fatal[:5])
            raise DefinitionError(
                f"{function.name} cannot be expressed in {self.name}: {reasons}. {fatal[0].fix}"
            )
        return self.wire.definition(function, copy.deepcopy(schema or {}))

    def parameters(self, function: AIFunctionDeclaration) -> JsonSchema:
        """Give the schema of the arguments, as the model is to send them."""
        schema = function.json_schema
        for rewrite in self.rewrites:
            schema = rewrite.transform(schema)
        return copy.deepcopy(schema)

    def assess(
        self, function: AIFunctionDeclaration, known: Known | None = None
    ) -> tuple[JsonSchema | None, list[Finding]]:
        """Give the schema, unless a rewrite is impossible, and all that was found on the way.

        With `known`, the dialects of one function share the rewrites that they begin with.
        """
        schema, findings, known = function.json_schema, [], {} if known is None else known
        for rewrite in self.rewrites:
            try:
                if (key := (id(schema), id(rewrite))) not in known:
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
        """Turn what a model sent under this dialect into what the tool's own schema asks for."""
        ways_back = [rewrite.undo for rewrite in self.rewrites if rewrite.undo]
        problems: list[Problem] = []

        def restored(value: Any, shape: Shape, path: Path) -> Any:
            try:
                for undo in ways_back:
                    value = undo(value, shape)
            except ArgumentError as error:
                problems.append(Problem(format_path(path), str(error)))
            if isinstance(value, dict):
                shape = shape.narrowed_to(value)
                return {k: restored(v, shape.child(k), (*path, k)) for k, v in value.items()}
            if isinstance(value, list):
                return [restored(v, shape.child(i), (*path, i)) for i, v in enumerate(value)]
            return value.value if isinstance(value, Restored) else value

        if not ways_back:
            return dict(arguments)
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
        if _own(old) != _own(new):
            yield path, [keyword for keyword in old if keyword not in new]
        if "$ref" in old:
            target = follow(old["$ref"], before), follow(old["$ref"], after)
            pending.append((path, *target))
        counterparts = {(keyword, step, n): part for n, (keyword, step, part) in _numbered(new)}
        for n, (keyword, step, part) in _numbered(old):
            pending.append((path + step, part, counterparts.get((keyword, step, n))))


def _numbered(node: JsonSchema) -> Iterator[tuple[int, tuple[str, str, Any]]]:
    """Number the members of a union, whose steps are all the same."""
    for _, group in itertools.groupby(parts(node), key=lambda part: part[:2]):
        yield from enumerate(group)


def _own(node: JsonSchema) -> JsonSchema:
    """Give a node with no more of its subschemas than that they are there."""
    nested = (*SUBSCHEMA_MAPS, *SUBSCHEMA_LISTS, "items", "additionalProperties")
    return {
        keyword: (len(value) if keyword in SUBSCHEMA_LISTS else value is False)
        if keyword in nested
        else value
        for keyword, value in node.items()
        if keyword not in (*DEFINITIONS, "description", "propertyNames", "$schema")
    }
