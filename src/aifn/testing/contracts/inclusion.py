"""Finding out whether every value that one schema allows, another allows too.

The answer errs on one side only: what cannot be shown to be allowed is a finding.
"""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from aifn.common.wording import join
from aifn.schema.walk import NO_CONSTRAINT, WORDING, JsonSchema, Subschema, item_schema
from aifn.testing.contracts.options import (
    Document,
    Option,
    are_same,
    as_text,
)

_NUMERIC = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
_SIZES = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
KEYWORDS = {*_NUMERIC, *(keyword for pair in _SIZES.values() for keyword in pair), "uniqueItems"}

_TAKEN_APART = {
    *NO_CONSTRAINT, *KEYWORDS, "type", "required", "properties", "additionalProperties",
    "patternProperties", "prefixItems", "items",
}  # fmt: skip
_READING_THEIR_SIBLINGS = (
    "unevaluatedItems", "unevaluatedProperties", "if", "then", "else", "minContains", "maxContains",
)  # fmt: skip
_MOST_FINDINGS = 100
"""For each node. Shared definitions can make the number of paths grow exponentially."""


def tighter_bounds(inner: Option, outer: JsonSchema) -> Iterator[tuple[str, ...]]:
    """Yield the keywords of each bound of `outer` that a value of `inner` may break."""
    node = inner.node
    if inner.kind in ("integer", "number"):
        for sign, keywords in ((1, _NUMERIC[:2]), (-1, _NUMERIC[2:4])):
            if _floor(node, keywords, sign, inner.kind) < _floor(outer, keywords, sign, inner.kind):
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


def _floor(node: JsonSchema, keywords: tuple[str, ...], sign: int, kind: str) -> tuple[Any, bool]:
    """Give the lower bound and whether it is left out. With a sign of -1, that of the negation."""
    bounds = [(sign * node[k], k.startswith("exclusive")) for k in keywords if k in node]
    if kind == "integer":
        bounds = [(math.floor(n) + 1 if out else math.ceil(n), False) for n, out in bounds]
    return max(bounds, default=(-math.inf, False))


def _is_multiple(step: float | None, of: float) -> bool:
    return step is not None and Fraction(str(step)) % Fraction(str(of)) == 0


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
        offers, unmatched = self._outer.options(outer), []
        for option in self._inner.options(inner):
            if option.value and any(self._outer.allows(each, *option.value) for each in offers):
                continue
            rivals = [] if option.value else [each for each in offers if _could_hold(each, option)]
            if rivals:
                yield from min((self._remembered(option, each) for each in rivals), key=_weight)
            else:
                unmatched.append(option.describe())
        if unmatched:
            lead = "no longer allows" if self._inner_is_old else "now allows"
            yield Finding("", f"{lead} {join(unmatched)}")

    def _remembered(self, inner: Option, outer: Option) -> list[Finding]:
        """Take a pair that is being compared to fit, which is what ends a recursive type."""
        key = id(inner), id(outer)
        if key not in self._known:
            count = len(self._known)
            self._known[key] = []
            found = list(itertools.islice(self._constraints(inner, outer.node), _MOST_FINDINGS))
            if any(each.nature == "refused" for each in found):
                for later in list(self._known)[count + 1 :]:  # Those that leant on it are void.
                    if not any(each.nature == "refused" for each in self._known[later]):
                        del self._known[later]
            self._known[key] = found
        return self._known[key]

    def _constraints(self, inner: Option, outer: JsonSchema) -> Iterator[Finding]:
        if any(keyword in outer for keyword in _READING_THEIR_SIBLINGS):
            if not are_same(inner.node, self._inner, outer, self._outer):
                yield Finding("", "changed in a way that cannot be classified")
            return
        for keywords in tighter_bounds(inner, outer):
            yield self._changed(keywords, inner.node, outer)
        for keyword in sorted(k for k in outer.keys() - _TAKEN_APART if not k.startswith("x-")):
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
        if any(patterns) and (patterns[0].keys(), own.keys()) != (
            patterns[1].keys(),
            theirs.keys(),
        ):
            yield Finding("", "its patternProperties changed in a way that cannot be classified")
            return
        for name in dict.fromkeys([*own, *theirs, *outer.get("required", ())]):
            yield from self._member(name, inner, outer)
        for pattern, node in patterns[0].items():
            yield from self._compare(node, patterns[1][pattern], ".*")
        others = _member(inner, None), _member(outer, None)
        if others[1] is False and others[0] is not False:
            yield Finding("", f"{'no longer' if self._inner_is_old else 'now'} allows other keys")
        else:
            yield from self._compare(*others, ".*")

    def _member(self, name: str, inner: JsonSchema, outer: JsonSchema) -> Iterator[Finding]:
        step = f".{name}"
        found = self._compare(_member(inner, name), _member(outer, name), step)
        is_wanted = name in outer.get("required", ()) and name not in inner.get("required", ())
        was, is_ = (name in node.get("properties", ()) for node in self._old_and_new(inner, outer))
        is_refused = is_wanted or any(each.nature == "refused" for each in found)
        if was and not is_:
            yield Finding(step, "was removed", "refused" if is_refused else "removed")
        elif is_ and not was and is_wanted:
            yield Finding(step, "is new, and required")
        elif is_ and not was and is_refused and not self._is_free(inner):
            yield Finding(step, "is new, and was not treated this way as one of the other keys")
        elif is_ and not was:
            yield Finding(step, "was added", "added")
        else:
            if is_wanted:
                yield Finding(step, f"is {'now' if self._inner_is_old else 'no longer'} required")
            yield from found

    def _is_free(self, inner: JsonSchema) -> bool:
        """Return whether the old object said nothing of other keys, so that none had a meaning."""
        return self._inner_is_old and _allows_anything(_member(inner, None))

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


def _allows_anything(node: Subschema) -> bool:
    return node is True or (isinstance(node, dict) and not node.keys() - NO_CONSTRAINT)


def _could_hold(outer: Option, inner: Option) -> bool:
    """Say whether an option is the other's counterpart: of its type, and with no other tag."""
    is_kind = outer.kind == inner.kind or (outer.kind, inner.kind) == ("number", "integer")
    tags = outer.tags
    return is_kind and not outer.value and all(tags.get(k, v) == v for k, v in inner.tags.items())


def _weight(findings: list[Finding]) -> tuple[int, int]:
    return sum(each.nature == "refused" for each in findings), len(findings)


def _member(holder: JsonSchema, name: str | None) -> Subschema:
    node: Subschema = holder.get("properties", {}).get(
        name, holder.get("additionalProperties", True)
    )
    return node


def _briefly(value: object) -> str:
    text = as_text(value)
    return text if len(text) <= 60 else f"{text[:60]}…"
