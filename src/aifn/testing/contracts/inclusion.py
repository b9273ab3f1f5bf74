"""Finding out whether every value that one schema allows, another allows too.

The answer errs on one side only: what cannot be shown to be allowed is a finding.
"""

import itertools
import math
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, Literal, NamedTuple, Self

from aifn.common.wording import join
from aifn.schema.shape import Shape
from aifn.schema.walk import NO_CONSTRAINT, WORDING, JsonSchema, Subschema, item_schema
from aifn.testing.contracts.options import (
    GROUPS,
    UNEVALUATED,
    Document,
    Option,
    allows_anything,
    are_same,
    as_text,
    key_schema,
    listed,
    names_in,
)

_NUMERIC = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
_SIZES = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
_BOUNDS = {*_NUMERIC, *(keyword for pair in _SIZES.values() for keyword in pair), "uniqueItems"}
_UNDERSTOOD = {
    *NO_CONSTRAINT, *_BOUNDS, "type", "required", "properties", "additionalProperties",
    "patternProperties", "propertyNames", "prefixItems", "items", *itertools.chain(*GROUPS),
}  # fmt: skip
_SAFE = 2**53 - 1
"""The largest integer that JavaScript holds exactly. zod 4 writes it as every integer's bound."""
_MOST_PIECES = 100
_MOST_FINDINGS = 100
"""For each node. Shared definitions can make the number of paths grow exponentially."""

Nature = Literal["refused", "tolerated", "removed", "added", "default", "meaning", "wording"]
_HARMFUL = "refused", "removed", "meaning"


class Finding(NamedTuple):
    """A difference, at a path such as `.lines[].sku`."""

    path: str
    message: str
    nature: Nature = "refused"
    """`refused` says that a value of the inner schema may not fit the outer. So does `tolerated`,
    but only because of a key that the old schema did not name, which no caller sends or reads."""


class Inclusion:
    """Compares an inner schema with an outer one, of which either may be the older."""

    def __init__(self, inner: Document, outer: Document, reverse: Self | None = None) -> None:
        """The inner schema is the old one, unless this is the `reverse` of another comparison."""
        self._inner, self._outer = inner, outer
        self._inner_is_old = reverse is None
        self._known: dict[tuple[Option, Option], list[Finding]] = {}
        self.reverse: Inclusion = reverse or Inclusion(outer, inner, self)

    def findings(self) -> list[Finding]:
        """List the differences between the two roots."""
        return self._compare(self._inner.root, self._outer.root)

    def _compare(self, inner: Subschema, outer: Subschema, step: str = "") -> list[Finding]:
        found = [*dict.fromkeys([*self._options(inner, outer), *self._annotations(inner, outer)])]
        found.sort(key=lambda each: each.nature not in _HARMFUL)
        return [each._replace(path=step + each.path) for each in found[:_MOST_FINDINGS]]

    def _options(self, inner: Subschema, outer: Subschema) -> Iterator[Finding]:
        if allows_anything(outer):
            return
        theirs = self._outer.options(outer)
        own = [piece for each in self._inner.options(inner) for piece in self._pieces(each, theirs)]
        outcomes = {option: self._placed(option, own, theirs) for option in own}
        matched = {option: found for option, found in outcomes.items() if found is not None}
        for option, found in matched.items():
            yield from (self._located(each, option, matched) for each in found)
        lost = [self._describe(option, theirs) for option in own if option not in matched]
        if lost and allows_anything(inner) and theirs:
            kept = _cut(join([*dict.fromkeys(map(_in_words, theirs))]))
            old, new = self._old_and_new("any value", f"only {kept}")
            yield Finding("", f"allowed {old}, and now {new}")
        elif lost:
            lead = "no longer allows" if self._inner_is_old else "now allows"
            yield Finding("", f"{lead} {join([*dict.fromkeys(lost)])}")

    def _located(
        self, finding: Finding, option: Option, matched: dict[Option, list[Finding]]
    ) -> Finding:
        """Name the member of a union, if a finding is not true of all that have its key."""
        key = _first_key(finding)
        if all(finding in found for each, found in matched.items() if key in names_in(each.node)):
            return finding
        return finding._replace(message=f"{finding.message}, in {self._outline(option)}")

    def _pieces(self, option: Option, theirs: list[Option]) -> list[Option]:
        """Cut an option up where the outer schema does: by a tag, or into a few integers."""
        alike = [each for each in theirs if each.shares_kind(option)]
        if len(alike) < 2 or option.value is not None:
            return [option]
        if option.kind == "integer":
            least = _lower_bound(option.node, _NUMERIC[:2], 1, "integer")[0]
            most = -_lower_bound(option.node, _NUMERIC[2:4], -1, "integer")[0]
            if most - least < _MOST_PIECES:
                numbers = range(least, most + 1)
                return [listed(n) for n in numbers if self._inner.allows(option, str(n))]
        tags = {name for each in alike for name in self._outer.tags(each)}
        for name in (each for each in option.node.get("required", ()) if each in tags):
            values = [each.value for each in self._inner.of_key(option, name)]
            if len(values) > 1 and None not in values:
                return [self._inner.tagged(option, name, value) for value in values if value]
        return [option]

    def _placed(
        self, option: Option, own: list[Option], theirs: list[Option]
    ) -> list[Finding] | None:
        """Compare an option with the nearest outer one, or return `None` if none is like it."""
        if option.value is not None:
            return [] if any(self._outer.allows(each, option.value) for each in theirs) else None
        siblings = [each for each in own if each.shares_kind(option) and each.value is None]
        kinds = {option.kind, "number"} if option.kind == "integer" else {option.kind}
        candidates = [each for each in theirs if each.kind in kinds and each.value is None]
        if len(siblings) > 1 or len(candidates) > 1:
            candidates = [each for each in candidates if self._tags_agree(option, each)]
        if not candidates:
            return None
        nearest = self._nearest(option, candidates)
        found = self._cached(option, nearest)
        if not _refusals(found):
            return found
        names = {*names_in(nearest.node)}
        if {*names_in(option.node)} != names and any(
            {*names_in(each.node)} == names and not _refusals(self._cached(each, nearest))
            for each in siblings
        ):
            return None  # The nearest is another member's counterpart.
        return self._of_a_split(option, found, candidates) if len(siblings) == 1 else found

    def _tags_agree(self, inner: Option, outer: Option) -> bool:
        for name in self._inner.tags(inner).keys() | self._outer.tags(outer).keys():
            own = {each.value for each in self._inner.of_key(inner, name)}
            theirs = {each.value for each in self._outer.of_key(outer, name)}
            if own and theirs and None not in own | theirs and own.isdisjoint(theirs):
                return False
        return True

    def _nearest(self, option: Option, candidates: list[Option]) -> Option:
        """Choose a member that allows the option, or else the one with the most similar keys."""

        def unshared(other: Option) -> int:
            return len({*names_in(option.node)} ^ {*names_in(other.node)})

        distances = {}
        for each in sorted(candidates, key=unshared):
            found = self._cached(option, each)
            if not found:
                return each
            is_harmed = any(finding.nature in _HARMFUL for finding in found)
            distances[each] = is_harmed, unshared(each), len(_refusals(found)), len(found)
        return min(distances, key=distances.__getitem__)

    def _of_a_split(
        self, option: Option, found: list[Finding], members: list[Option]
    ) -> list[Finding]:
        """Leave out what is true of the nearest member of a union, but not of another."""

        def is_elsewhere(finding: Finding, member: Option) -> bool:
            is_of_a_value = member.kind == "object" and not finding.message.endswith("required")
            has_a_say = not is_of_a_value or _first_key(finding) in names_in(member.node)
            return has_a_say and finding not in self._cached(option, member)

        doubtful = [f for f in _refusals(found) if any(is_elsewhere(f, each) for each in members)]
        if not doubtful:
            return found
        message = "is now a union, and no one member allows all that it did"
        if not self._inner_is_old:
            message = "was a union, and now allows more than any one member did"
        return [Finding("", message), *(each for each in found if each not in doubtful)]

    def _describe(self, option: Option, theirs: list[Option]) -> str:
        """Say what an option allows that the outer options do not."""
        alike = [*dict.fromkeys(_in_words(each) for each in theirs if each.shares_kind(option))]
        if option.value is not None or not alike:
            return _in_words(option)
        if option.kind == "object":
            return self._outline(option)
        return f"{_in_words(option)} other than {_cut(join(alike))}"

    def _outline(self, option: Option) -> str:
        """Tell an object from the other members of its union."""
        tags = [f"{name} = {value}" for name, value in self._inner.tags(option).items()]
        marks = tags or names_in(option.node)
        return f"an object with {_cut(join(marks, 'and'))}" if marks else "any object"

    def _cached(self, inner: Option, outer: Option) -> list[Finding]:
        """Compare two options once. A pair in progress is assumed to fit, which ends recursion."""
        key = inner, outer
        if key not in self._known:
            count = len(self._known)
            self._known[key] = []
            found = list(self._constraints(inner, outer.node))
            if not _refusals(found):
                found += self._overlaps(inner, outer)
            if _refusals(found):
                for later in list(self._known)[count + 1 :]:  # They may have assumed that it fits.
                    if not _refusals(self._known[later]):
                        del self._known[later]
            self._known[key] = found
        return self._known[key]

    def _overlaps(self, inner: Option, outer: Option) -> Iterator[Finding]:
        """Find the other members of a `oneOf` that an inner value may fit as well."""
        when = "now refuses" if self._inner_is_old else "no longer refuses"
        for rival in outer.rivals:
            if self._are_apart(inner, rival) or any(self._covers(e, rival) for e in inner.rivals):
                continue
            is_silent = "properties" in inner.node and "additionalProperties" not in inner.node
            known = {*names_in(inner.node), *inner.node.get("required", ())}
            if is_silent and not known.issuperset(rival.node.get("required", ())):
                yield Finding("", f"{when} the keys of two members of a oneOf at once", "tolerated")
            else:
                yield Finding("", f"{when} a value that fits two members of a oneOf")

    def _covers(self, inner: Option, outer: Option) -> bool:
        """Return whether an inner option allows all that an outer one does."""
        if outer.value is not None:
            return self._inner.allows(inner, outer.value)
        if inner.value is not None or inner.kind not in (outer.kind, "number"):
            return False
        if not {*inner.node.get("required", ())} <= {*outer.node.get("required", ())}:
            return False  # This spares most comparisons in a large union.
        found = self.reverse._cached(outer, inner)
        return not any(each.nature in ("refused", "tolerated") for each in found)

    def _are_apart(self, inner: Option, outer: Option, *, looks_inside: bool = True) -> bool:
        """Return whether it is plain that no value is of both options."""
        if not inner.shares_kind(outer):
            return True
        if inner.value is not None:
            return not self._outer.allows(outer, inner.value)
        if outer.value is not None:
            return not self._inner.allows(inner, outer.value)
        if not (looks_inside and inner.kind == "object"):
            return False
        for name in {*inner.node.get("required", ()), *outer.node.get("required", ())}:
            values = self._inner.of_key(inner, name), self._outer.of_key(outer, name)
            if all(self._are_apart(*p, looks_inside=False) for p in itertools.product(*values)):
                return True
        return False

    def _constraints(self, inner: Option, outer: JsonSchema) -> Iterator[Finding]:
        if UNEVALUATED & outer.keys():
            if not are_same(inner.node, self._inner, outer, self._outer):
                yield Finding("", "changed in a way that cannot be classified")
            return
        for keywords in _tighter_bounds(inner, outer):
            yield self._changed(keywords, inner.node, outer)
        for keywords in (*GROUPS, *((each,) for each in sorted(outer.keys() - _UNDERSTOOD))):
            own, theirs = ({k: n[k] for k in keywords if k in n} for n in (inner.node, outer))
            if theirs and not are_same(own, self._inner, theirs, self._outer):
                yield self._changed(keywords, inner.node, outer)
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
        count = max(len(node.get("prefixItems", ())) for node in (inner, outer))
        for index in range(min(count + 1, inner.get("maxItems", count + 1))):
            step = f"[{index}]" if index < count else "[]"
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
        others = key_schema(inner, None), key_schema(outer, None)
        if others[1] is not False or others[0] is False:
            yield from self._compare(*others, ".*")
        elif self._inner_is_old:
            yield Finding("", "no longer allows other keys")
        else:
            yield Finding("", "now allows other keys", "tolerated")
        text = {"type": "string"}
        names = [text | {"allOf": [each.get("propertyNames", True)]} for each in (inner, outer)]
        if "propertyNames" in outer and _refusals(self._compare(names[0], names[1])):
            yield self._changed(("propertyNames",), inner, outer)

    def _member(self, name: str, inner: JsonSchema, outer: JsonSchema) -> Iterator[Finding]:
        step = f".{name}"
        found = self._compare(key_schema(inner, name), key_schema(outer, name), step)
        is_wanted = name in outer.get("required", ()) and name not in inner.get("required", ())
        old, new = self._old_and_new(inner, outer)
        was, is_now = name in names_in(old), name in names_in(new)
        is_refused = is_wanted or bool(_refusals(found))
        if was == is_now:
            if is_wanted:
                yield Finding(step, f"is {'now' if self._inner_is_old else 'no longer'} required")
            yield from found
        elif was and self._inner_is_old and not is_refused and _is_opened(old, new):
            yield Finding(step, "was described, and now passes as any other key", "added")
        elif was:
            yield Finding(step, "was removed", "refused" if is_refused else "removed")
        elif is_wanted:
            yield Finding(step, "is new, and required")
        elif not is_refused:
            yield Finding(step, "was added", "added")
        elif _gives_other_keys_a_meaning(old):
            yield Finding(step, "is new, and was not treated this way as one of the other keys")
        else:
            yield Finding(step, "was added", "tolerated")

    def _annotations(self, inner: Subschema, outer: Subschema) -> Iterator[Finding]:
        for keyword in (*WORDING, "default"):
            said = self._inner.annotation(inner, keyword), self._outer.annotation(outer, keyword)
            old, new = self._old_and_new(*said)
            if keyword in WORDING:
                if {*map(as_text, old)} != {*map(as_text, new)}:
                    yield Finding("", f"its {keyword} changed", "wording")
            elif as_text(old[:1]) != as_text(new[:1]):
                # One that comes or goes may only have been written down, or left unsaid.
                is_other = old and new and old[0] != new[0]
                old, new = (_briefly(each[0]) if each else "none" for each in (old, new))
                message = f"its default was {old}, and is now {new}"
                yield Finding("", message, "meaning" if is_other else "default")


def _is_opened(old: JsonSchema, new: JsonSchema) -> bool:
    """Return whether an object now takes other keys on purpose, and does not just ignore them."""
    was_closed = key_schema(old, None) is False
    return "properties" not in new or (was_closed and "additionalProperties" in new)


def _gives_other_keys_a_meaning(holder: JsonSchema) -> bool:
    others = key_schema(holder, None)
    return others is not False and ("properties" not in holder or not allows_anything(others))


def _tighter_bounds(inner: Option, outer: JsonSchema) -> Iterator[tuple[str, ...]]:
    """Yield the keywords of each bound of `outer` that a value of `inner` may break."""
    node = inner.node
    if inner.kind in ("integer", "number"):
        for sign, keywords in ((1, _NUMERIC[:2]), (-1, _NUMERIC[2:4])):
            own, theirs = (_lower_bound(n, keywords, sign, inner.kind) for n in (node, outer))
            is_implied = inner.kind == "integer" and (own[0], theirs[0]) == (-math.inf, -_SAFE)
            if own < theirs and not is_implied:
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


def _refusals(findings: list[Finding]) -> list[Finding]:
    return [each for each in findings if each.nature == "refused"]


def _first_key(finding: Finding) -> str:
    return re.split(r"[.\[]", finding.path.removeprefix("."))[0]


def _in_words(option: Option) -> str:
    return option.value or Shape.of({"type": option.kind}).describe()


def _briefly(value: object) -> str:
    return _cut(as_text(value))


def _cut(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:60]}…"
