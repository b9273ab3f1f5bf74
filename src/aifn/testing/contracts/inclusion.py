"""Finding out whether every value that one schema allows, another allows too.

The answer errs on one side only: what cannot be shown to be allowed is a finding.
"""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from aifn.common.wording import join
from aifn.schema.normalize import of_one_kind
from aifn.schema.shape import Shape
from aifn.schema.text import kind_of
from aifn.schema.validate import fits_node
from aifn.schema.walk import (
    NO_CONSTRAINT,
    SUBSCHEMA_LISTS,
    SUBSCHEMA_MAPS,
    SUBSCHEMAS,
    WORDING,
    JsonSchema,
    Subschema,
    alternatives,
    follow,
    item_schema,
    target_of,
    types_of,
)

_ALL_KINDS = ("null", "boolean", "number", "string", "array", "object")
_FEW_VALUES: dict[str, list[Any]] = {"null": [None], "boolean": [False, True]}

_NUMERIC = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
_SIZES = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
_BOUNDS = {*_NUMERIC, *(keyword for pair in _SIZES.values() for keyword in pair), "uniqueItems"}
_UNDERSTOOD = {
    *NO_CONSTRAINT, *_BOUNDS, "type", "required", "properties", "additionalProperties",
    "patternProperties", "prefixItems", "items",
}  # fmt: skip
_DEPENDENT_KEYWORDS = (
    "unevaluatedItems", "unevaluatedProperties", "if", "then", "else", "minContains", "maxContains",
)  # fmt: skip
_MOST_FINDINGS = 100
"""For each node. Shared definitions can make the number of paths grow exponentially."""


@dataclass(frozen=True, eq=False)
class Option:
    """One type with its constraints, or one listed value."""

    kind: str
    node: JsonSchema
    value: tuple[Any, ...] = ()
    """Holds the value, if it is a listed one."""

    def describe(self) -> str:
        """Return what it allows, in words."""
        if self.value:
            return json.dumps(self.value[0], ensure_ascii=False)
        if self.kind == "object" and self.tags:
            return "an object with " + ", ".join(f"{k} = {v}" for k, v in self.tags.items())
        return Shape.of({"type": self.kind}).describe()

    def excludes(self, other: "Option") -> bool:
        """Return whether it is plain that no value is of both options."""
        if self.value and other.value:
            return as_text(self.value) != as_text(other.value)
        if self.kind != other.kind:
            return {self.kind, other.kind} != {"integer", "number"}
        required = self.node.get("required", ())
        if any(other.tags.get(k, v) != v and k in required for k, v in self.tags.items()):
            return True
        is_closed = other.node.get("additionalProperties") is False
        return is_closed and not {*required} <= {*other.node.get("properties", ())}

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
            values = [node["const"]] if "const" in node else node["enum"]
            kept = (value for value in values if fits_node(value, node, self.root))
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
        """Return whether an option is known to allow a value."""
        if option.value:
            return as_text(option.value[0]) == as_text(value)
        return fits_node(value, option.node | {"type": option.kind}, self.root)

    def annotation(self, node: Subschema, keyword: str) -> Any:
        """List a keyword's value in a node and in what it refers to, or return `None`."""
        if not isinstance(node, dict):
            return None
        nodes = node, target_of(node, self.root)
        said = [each[keyword] for each in nodes if isinstance(each, dict) and keyword in each]
        return said or None


def are_same(one: Subschema, one_in: Document, other: Subschema, other_in: Document) -> bool:
    """Return whether two nodes have the same constraints, wherever their references lead."""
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
                pending += _parts(keyword, left[keyword], one_in, right[keyword], other_in)
    return True


def _parts(
    keyword: str, left: Any, one_in: Document, right: Any, other_in: Document
) -> list[tuple[Any, Any]]:
    """Pair up what must be the same for a keyword to be."""
    if keyword == "$ref":
        targets = follow(left, one_in.root), follow(right, other_in.root)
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


class Finding(NamedTuple):
    """A difference, at a path such as `.lines[].sku`."""

    path: str
    message: str
    nature: Literal["refused", "removed", "added", "default", "meaning", "wording"] = "refused"
    """Only `refused` says that a value of the inner schema may not fit the outer."""


class Inclusion:
    """Compares an inner schema with an outer one, of which either may be the older."""

    def __init__(self, inner: JsonSchema, outer: JsonSchema, *, inner_is_old: bool) -> None:
        self._inner, self._outer = Document(inner), Document(outer)
        self._inner_is_old = inner_is_old
        self._known: dict[tuple[int, int], list[Finding]] = {}

    def findings(self) -> list[Finding]:
        """List the differences between the two roots."""
        return self._compare(self._inner.root, self._outer.root)

    def _compare(self, inner: Subschema, outer: Subschema, step: str = "") -> list[Finding]:
        found = [*self._annotations(inner, outer), *self._options(inner, outer)]
        return [each._replace(path=step + each.path) for each in found[:_MOST_FINDINGS]]

    def _options(self, inner: Subschema, outer: Subschema) -> Iterator[Finding]:
        if _allows_anything(outer):
            return
        outer_options, unmatched = self._outer.options(outer), []
        for option in self._inner.options(inner):
            if option.value and any(
                self._outer.allows(each, *option.value) for each in outer_options
            ):
                continue
            candidates = (
                []
                if option.value
                else [each for each in outer_options if _is_counterpart(each, option)]
            )
            if candidates:
                yield from min((self._cached(option, each) for each in candidates), key=_weight)
            else:
                unmatched.append(option.describe())
        if unmatched:
            lead = "no longer allows" if self._inner_is_old else "now allows"
            yield Finding("", f"{lead} {join(unmatched)}")

    def _cached(self, inner: Option, outer: Option) -> list[Finding]:
        """Compare two options once. A pair in progress is assumed to fit, which ends recursion."""
        key = id(inner), id(outer)
        if key not in self._known:
            count = len(self._known)
            self._known[key] = []
            found = list(itertools.islice(self._constraints(inner, outer.node), _MOST_FINDINGS))
            if any(each.nature == "refused" for each in found):
                for later in list(self._known)[count + 1 :]:  # They may have assumed that it fits.
                    if not any(each.nature == "refused" for each in self._known[later]):
                        del self._known[later]
            self._known[key] = found
        return self._known[key]

    def _constraints(self, inner: Option, outer: JsonSchema) -> Iterator[Finding]:
        if any(keyword in outer for keyword in _DEPENDENT_KEYWORDS):
            if not are_same(inner.node, self._inner, outer, self._outer):
                yield Finding("", "changed in a way that cannot be classified")
            return
        for keywords in _tighter_bounds(inner, outer):
            yield self._changed(keywords, inner.node, outer)
        for keyword in sorted(k for k in outer.keys() - _UNDERSTOOD if not k.startswith("x-")):
            own = {keyword: inner.node[keyword]} if keyword in inner.node else {}
            if not are_same(own, self._inner, {keyword: outer[keyword]}, self._outer):
                yield self._changed((keyword,), inner.node, outer)
        if inner.node.get("contentEncoding") and not outer.get("contentEncoding"):
            yield self._changed(("contentEncoding",), inner.node, outer)._replace(nature="meaning")
        if inner.kind == "array":
            yield from self._items(inner.node, outer)
        elif inner.kind == "object":
            yield from self._members(inner.node, outer)

    def _changed(self, keywords: tuple[str, ...], inner: JsonSchema, outer: JsonSchema) -> Finding:
        old, new = (
            ", ".join(f"{k} {_briefly(node[k])}" for k in keywords if k in node)
            for node in self._old_and_new(inner, outer)
        )
        if old == new:
            return Finding("", f"its {keywords[0]} changed in a way that cannot be classified")
        return Finding("", f"had {old or f'no {keywords[0]}'}, and now has {new or 'none'}")

    def _old_and_new(self, inner: Any, outer: Any) -> tuple[Any, Any]:
        return (inner, outer) if self._inner_is_old else (outer, inner)

    def _items(self, inner: JsonSchema, outer: JsonSchema) -> Iterator[Finding]:
        listed = max(len(node.get("prefixItems", ())) for node in (inner, outer))
        for index in range(min(listed + 1, inner.get("maxItems", listed + 1))):
            step = f"[{index}]" if index < listed else "[]"
            yield from self._compare(item_schema(inner, index), item_schema(outer, index), step)

    def _members(self, inner: JsonSchema, outer: JsonSchema) -> Iterator[Finding]:
        own, theirs = inner.get("properties", {}), outer.get("properties", {})
        patterns = inner.get("patternProperties", {}), outer.get("patternProperties", {})
        has_same_keys = patterns[0].keys() == patterns[1].keys() and own.keys() == theirs.keys()
        if any(patterns) and not has_same_keys:
            yield Finding("", "its patternProperties changed in a way that cannot be classified")
            return
        for name in dict.fromkeys([*own, *theirs, *outer.get("required", ())]):
            yield from self._member(name, inner, outer)
        for pattern, node in patterns[0].items():
            yield from self._compare(node, patterns[1][pattern], ".*")
        others = _key_schema(inner, None), _key_schema(outer, None)
        if others[1] is False and others[0] is not False:
            yield Finding("", f"{'no longer' if self._inner_is_old else 'now'} allows other keys")
        else:
            yield from self._compare(*others, ".*")

    def _member(self, name: str, inner: JsonSchema, outer: JsonSchema) -> Iterator[Finding]:
        step = f".{name}"
        found = self._compare(_key_schema(inner, name), _key_schema(outer, name), step)
        is_wanted = name in outer.get("required", ()) and name not in inner.get("required", ())
        was, is_now = (name in n.get("properties", ()) for n in self._old_and_new(inner, outer))
        is_refused = is_wanted or any(each.nature == "refused" for each in found)
        if was and not is_now:
            yield Finding(step, "was removed", "refused" if is_refused else "removed")
        elif is_now and not was and is_wanted:
            yield Finding(step, "is new, and required")
        elif is_now and not was and is_refused and not self._allowed_any_key(inner):
            yield Finding(step, "is new, and was not treated this way as one of the other keys")
        elif is_now and not was:
            yield Finding(step, "was added", "added")
        else:
            if is_wanted:
                yield Finding(step, f"is {'now' if self._inner_is_old else 'no longer'} required")
            yield from found

    def _allowed_any_key(self, inner: JsonSchema) -> bool:
        """Return whether the old object said nothing of other keys, so that none had a meaning."""
        return self._inner_is_old and _allows_anything(_key_schema(inner, None))

    def _annotations(self, inner: Subschema, outer: Subschema) -> Iterator[Finding]:
        for keyword in (*WORDING, "default"):
            said = self._inner.annotation(inner, keyword), self._outer.annotation(outer, keyword)
            old, new = self._old_and_new(*said)
            if as_text(old) == as_text(new):
                continue
            if keyword in WORDING:
                yield Finding("", f"its {keyword} changed", "wording")
            else:
                # One that comes or goes may only have been written down, or left unsaid.
                is_other = old and new and old[0] != new[0]
                old, new = (_briefly(each[0]) if each else "none" for each in (old, new))
                message = f"its default was {old}, and is now {new}"
                yield Finding("", message, "meaning" if is_other else "default")


def _tighter_bounds(inner: Option, outer: JsonSchema) -> Iterator[tuple[str, ...]]:
    """Yield the keywords of each bound of `outer` that a value of `inner` may break."""
    node = inner.node
    if inner.kind in ("integer", "number"):
        for sign, keywords in ((1, _NUMERIC[:2]), (-1, _NUMERIC[2:4])):
            if _lower_bound(node, keywords, sign, inner.kind) < _lower_bound(
                outer, keywords, sign, inner.kind
            ):
                yield keywords
        step = node.get("multipleOf", 1 if inner.kind == "integer" else None)
        if "multipleOf" in outer and not _is_multiple(step, outer["multipleOf"]):
            yield ("multipleOf",)
    elif inner.kind in _SIZES:
        least, most = _SIZES[inner.kind]
        if node.get(least, 0) < outer.get(least, 0):
            yield (least,)
        if node.get(most, math.inf) > outer.get(most, math.inf):
            yield (most,)
        if inner.kind == "array" and outer.get("uniqueItems") and not node.get("uniqueItems"):
            yield ("uniqueItems",)


def _lower_bound(
    node: JsonSchema, keywords: tuple[str, ...], sign: int, kind: str
) -> tuple[Any, bool]:
    """Return the lower bound and whether it is exclusive. A sign of -1 negates the upper."""
    bounds = [(sign * node[k], k.startswith("exclusive")) for k in keywords if k in node]
    if kind == "integer":
        bounds = [(math.floor(n) + 1 if out else math.ceil(n), False) for n, out in bounds]
    return max(bounds, default=(-math.inf, False))


def _is_multiple(step: float | None, of: float) -> bool:
    return step is not None and Fraction(str(step)) % Fraction(str(of)) == 0


def _allows_anything(node: Subschema) -> bool:
    return node is True or (isinstance(node, dict) and not node.keys() - NO_CONSTRAINT)


def _is_counterpart(outer: Option, inner: Option) -> bool:
    """Return whether two options are of one type, and have no tag that differs."""
    is_kind = outer.kind == inner.kind or (outer.kind, inner.kind) == ("number", "integer")
    tags = outer.tags
    return is_kind and not outer.value and all(tags.get(k, v) == v for k, v in inner.tags.items())


def _weight(findings: list[Finding]) -> tuple[int, int]:
    return sum(each.nature == "refused" for each in findings), len(findings)


def _key_schema(holder: JsonSchema, name: str | None) -> Subschema:
    node: Subschema = holder.get("properties", {}).get(
        name, holder.get("additionalProperties", True)
    )
    return node


def _briefly(value: object) -> str:
    text = as_text(value)
    return text if len(text) <= 60 else f"{text[:60]}…"
