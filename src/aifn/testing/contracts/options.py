"""A schema as a flat list of options, each of one JSON type."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from aifn.schema.normalize import of_one_kind
from aifn.schema.shape import Shape
from aifn.schema.text import kind_of
from aifn.schema.validate import fits_node
from aifn.schema.walk import (
    NO_CONSTRAINT,
    SUBSCHEMA_LISTS,
    SUBSCHEMA_MAPS,
    SUBSCHEMAS,
    JsonSchema,
    Subschema,
    alternatives,
    follow,
    listed_values,
    target_of,
    types_of,
)

_ALL_KINDS = ("null", "boolean", "number", "string", "array", "object")
_FEW_VALUES: dict[str, list[Any]] = {"null": [None], "boolean": [False, True]}


@dataclass(frozen=True, eq=False)
class Option:
    """One type with its constraints, or one listed value."""

    kind: str
    node: JsonSchema
    value: tuple[Any, ...] = ()
    """Holds the value, if it is a listed one."""

    def describe(self) -> str:
        """Say what it allows."""
        if self.value:
            return json.dumps(self.value[0], ensure_ascii=False)
        if self.kind == "object" and (tags := self.tags):
            return "an object with " + ", ".join(f"{k} = {v}" for k, v in tags.items())
        return Shape.of({"type": self.kind}).describe()

    def excludes(self, other: "Option") -> bool:
        """Return whether it is plain that no value is of both options."""
        if self.value and other.value:
            return as_text(self.value) != as_text(other.value)
        if self.kind != other.kind:
            return {self.kind, other.kind} != {"integer", "number"}
        required, is_closed = (
            self.node.get("required", ()),
            other.node.get("additionalProperties") is False,
        )
        has_other_tag = any(
            other.tags.get(k, v) != v and k in required for k, v in self.tags.items()
        )
        return has_other_tag or (
            is_closed and not {*required} <= {*other.node.get("properties", ())}
        )

    @property
    def tags(self) -> dict[str, str]:
        """The keys that have one value only, which tell the members of a union apart."""
        members = self.node.get("properties", {}).items()
        return {k: as_text(v["const"]) for k, v in members if isinstance(v, dict) and "const" in v}


class Document:
    """A whole schema, against which references are resolved."""

    def __init__(self, root: JsonSchema) -> None:
        self.root = root
        self._options: dict[int, tuple[Subschema, list[Option]]] = {}

    def options(self, node: Subschema) -> list[Option]:
        """List what a node allows. What cannot be taken apart stays as a keyword of each option."""
        if id(node) not in self._options:  # The node is held, so that its id stays its own.
            self._options[id(node)] = node, []  # For a `oneOf` that is a member of itself.
            found: list[Option] = []
            for each in alternatives([node], self.root, self._split_by):
                # Each alternative keeps the same options, since comparisons are cached by them.
                found += self._by_type(each) if each is node else self.options(each)
            self._options[id(node)] = node, list(dict.fromkeys(found))
        return self._options[id(node)][1]

    def _split_by(self, node: JsonSchema) -> str | None:
        """Name a node's reference or union, if splitting it by that loses no constraint."""
        match list(node.keys() - NO_CONSTRAINT):
            case ["$ref"] if target_of(node, self.root) is not None:
                return "$ref"
            case ["anyOf"]:
                return "anyOf"
            case ["oneOf"] if self._are_exclusive(node):
                return "oneOf"
        return None

    def _by_type(self, node: JsonSchema) -> Iterator[Option]:
        if "const" in node or "enum" in node:
            kept = (value for value in listed_values(node) if fits_node(value, node, self.root))
            yield from (Option(kind_of(value) or "", node, (value,)) for value in kept)
            return
        for kind in types_of(node, _ALL_KINDS):
            own = of_one_kind(node, kind)
            few = _FEW_VALUES.get(kind) if own.keys() <= {"type", *NO_CONSTRAINT} else None
            yield from [Option(kind, own, (v,)) for v in few] if few else [Option(kind, own)]

    def _are_exclusive(self, node: JsonSchema) -> bool:
        """Return whether no value fits two members of a `oneOf`, which is then an `anyOf`."""
        pairs = itertools.combinations(map(self.options, node["oneOf"]), 2)
        rivals = (pair for one, other in pairs for pair in itertools.product(one, other))
        return "discriminator" in node or all(a.excludes(b) or b.excludes(a) for a, b in rivals)

    def allows(self, option: Option, value: object) -> bool:
        """Say whether an option is known to allow a value."""
        if option.value:
            return as_text(option.value[0]) == as_text(value)
        return fits_node(value, option.node | {"type": option.kind}, self.root)

    def annotation(self, node: Subschema, keyword: str) -> Any:
        """Give what a node says of itself, or else what the node that it refers to says."""
        if not isinstance(node, dict):
            return None
        nodes = node, target_of(node, self.root)
        said = [each[keyword] for each in nodes if isinstance(each, dict) and keyword in each]
        return said or None


def are_same(one: Subschema, its: Document, other: Subschema, theirs: Document) -> bool:
    """Say whether two nodes have the same constraints, wherever their references lead."""
    pending: list[tuple[Any, Any]] = [(one, other)]
    seen: set[tuple[int, int]] = set()
    while pending:
        left, right = pending.pop()
        if not (isinstance(left, dict) and isinstance(right, dict)):
            if as_text(left) != as_text(right):
                return False
        elif (id(left), id(right)) not in seen:
            seen.add((id(left), id(right)))
            if left.keys() - NO_CONSTRAINT != right.keys() - NO_CONSTRAINT:
                return False
            for keyword in left.keys() - NO_CONSTRAINT:
                pending += _parts(keyword, left[keyword], its, right[keyword], theirs)
    return True


def _parts(
    keyword: str, left: Any, its: Document, right: Any, theirs: Document
) -> list[tuple[Any, Any]]:
    """Pair up what must be the same for a keyword to be."""
    if keyword == "$ref":
        targets = follow(left, its.root), follow(right, theirs.root)
        return [(left, right) if None in targets else targets]
    if keyword in SUBSCHEMAS:
        return [(left, right)]
    if keyword in SUBSCHEMA_LISTS and len(left) == len(right):
        return list(zip(left, right, strict=True))
    if keyword in SUBSCHEMA_MAPS and left.keys() == right.keys():
        return [(left[name], right[name]) for name in left]
    return [(as_text(left), as_text(right))]


def as_text(value: object) -> str:
    """Write a value so that only the same JSON compares equal: in Python, `True == 1`."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)
