"""Finding where a value differs from an expected one, which may hold matchers."""

import functools
import itertools
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, NamedTuple

from aifn.common.errors import ArgumentError
from aifn.common.secrets import MASK
from aifn.common.wording import JsonPath
from aifn.console.items import EVERY, split_path
from aifn.console.outcome import reads_as_text
from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.testing.matching.matchers import (
    DoesNotApplyError,
    Has,
    Matcher,
    Not,
    Predicate,
    as_datetime,
    as_number,
    holds_matcher,
)

Kind = Literal["unequal", "missing", "extra", "no item", "no part", "other kind", "unclear"]
Pattern = JsonPath
"""A path in which `EVERY` stands for any item, and `*` for any key."""
Fits = Callable[[int, int], bool]
"""Says whether the expected item at one index matches the actual item at another."""

_MOST_EXPLAINED = 5
_FURTHEST_LOOK = 12
_COMPARED_WHOLE = "a number, a date or a choice is compared whole; for a part of it, write !regex"
_SOME_PARTS = (
    "only some of the parts are there; to rule out each, write !not [!has A, !has B], or to rule "
    "out only all at once, !not [!all [!has A, !has B]]"
)
_SPELT_OTHERWISE = "it is the same value in another spelling; write it as the result does"


def read_pattern(text: str) -> list[Pattern]:
    """Read a path of `ignore`. It may begin with `result`, as the paths of differences do."""
    try:
        path, rest = split_path(text.replace("[*]", "[]").removeprefix("$").removeprefix("."))
    except ArgumentError:
        path, rest = (), text
    if rest or not path:
        raise ValueError(f"{text!r} is not a path; write one such as id or lines[].created")
    return [path, path[1:]] if path[0] == "result" and path[1:] else [path]


class Difference(NamedTuple):
    """One place where a result is not as expected. It is worded only if it is shown."""

    kind: Kind
    path: JsonPath
    expected: Any = None
    actual: Any = None
    advice: str = ""

    @property
    def does_not_apply(self) -> bool:
        """Whether the answer here is "does not apply", and not "no"."""
        return self.kind in ("other kind", "unclear")


@dataclass(frozen=True)
class Comparison:
    """The rules by which one step's result is compared."""

    ignore: list[Pattern]
    tolerance: float | None
    is_subset: bool
    is_negated: bool = False
    """Under `!not` a difference lets the case pass, so even plain values need the third answer."""

    def differences(self, expected: Any, actual: Any, path: JsonPath = ()) -> Iterator[Difference]:
        """Yield each place where a result is not as expected."""
        if self.ignore and self.ignores(path):
            yield from self._matchers_alone(expected, actual, path)
        elif isinstance(expected, Matcher):
            yield from self._by_matcher(expected, actual, path)
        elif isinstance(expected, dict) and isinstance(actual, dict):
            yield from self._members(expected, actual, path)
        elif isinstance(expected, list) and isinstance(actual, list):
            compare = self._some_items if self.is_subset and expected else self._items
            yield from compare(expected, actual, path)
        elif not self._equal(expected, actual):
            yield self._inequality(expected, actual, path)

    def matches(self, expected: Any, actual: Any, path: JsonPath) -> bool:
        """Say whether there is no difference."""
        return next(self.differences(expected, actual, path), None) is None

    def ignores(self, path: JsonPath) -> bool:
        """Say whether a place is one of the volatile ones."""
        return any(len(p) == len(path) and all(map(step_matches, p, path)) for p in self.ignore)

    @cached_property
    def as_subset(self) -> "Comparison":
        """The same rules, as `contains` has them."""
        return replace(self, is_subset=True)

    @cached_property
    def as_whole(self) -> "Comparison":
        """The same rules, as `returns` has them."""
        return replace(self, is_subset=False)

    def _matchers_alone(self, expected: Any, actual: Any, path: JsonPath) -> Iterator[Difference]:
        """`ignore` leaves out plain values. A matcher was written to be checked, so it is."""
        if not holds_matcher(expected):
            return
        if not (isinstance(expected, dict) and isinstance(actual, dict)):
            yield from replace(self, ignore=[]).differences(expected, actual, path)
            return
        for key, value in expected.items():
            if key in actual:
                yield from self._matchers_alone(value, actual[key], (*path, key))
            elif holds_matcher(value):
                yield Difference("missing", (*path, key), value)

    def _inequality(self, expected: Any, actual: Any, path: JsonPath) -> Difference:
        """Anything may be null, so being null or not is always a plain answer."""
        if self.is_negated and expected is not None and actual is not None:
            if _is_same_in_other_spelling(expected, actual):
                return Difference("unclear", path, expected, actual, _SPELT_OTHERWISE)
            if _kind(expected) != _kind(actual):
                return Difference("other kind", path, expected, actual)
        return Difference("unequal", path, expected, actual)

    def _by_matcher(self, matcher: Matcher, actual: Any, path: JsonPath) -> Iterator[Difference]:
        if isinstance(matcher, Has):
            yield from self.as_subset._within(matcher, actual, path)
        elif isinstance(matcher, Predicate):
            yield from _by_predicate(matcher, actual, path)
        elif isinstance(matcher, Not):
            yield from replace(self, is_negated=True)._none_of(matcher, actual, path)
        elif matcher.tag == "equals":
            yield from self.as_whole.differences(matcher.operand, actual, path)
        elif matcher.tag == "all":
            for each in matcher.operand:
                yield from self.differences(each, actual, path)
        else:
            parsed = json_in(actual)
            if parsed:
                yield from self.differences(matcher.operand, parsed[0], path)
            else:
                yield Difference("other kind", path, matcher, actual)

    def _none_of(self, matcher: Not, actual: Any, path: JsonPath) -> Iterator[Difference]:
        for each in matcher.operand:
            found = [*self.differences(each, actual, path)]
            if not found:
                yield Difference("unequal", path, Matcher("not", [each]), actual)
            elif _has_only_some(each, found, path):
                yield Difference("unclear", path, each, actual, _SOME_PARTS)
            elif not _are_alternatives(each, actual, matcher.shape):
                yield from (difference for difference in found if difference.does_not_apply)

    def _within(self, has: Has, actual: Any, path: JsonPath) -> Iterator[Difference]:
        if isinstance(actual, str) and has.parts:
            yield from self._within_text(has, has.parts, actual, path)
        elif isinstance(actual, list):
            items = has.operand if isinstance(has.operand, list) else [has.as_item]
            yield from self.differences(items, actual, path)
        elif isinstance(actual, dict) and isinstance(has.operand, dict):
            yield from self.differences(has.operand, actual, path)
        elif not self._equal(has.operand, actual):
            if has.is_tagged or (self.is_negated and isinstance(actual, dict | None)):
                is_key = isinstance(actual, dict) and not actual.keys().isdisjoint(has.parts or ())
                yield Difference("unclear" if is_key else "other kind", path, has, actual)
            else:
                yield self._inequality(has.operand, actual, path)

    def _within_text(
        self, has: Has, parts: list[str], text: str, path: JsonPath
    ) -> Iterator[Difference]:
        absent = [part for part in parts if part not in text]
        if has.is_text or reads_as_text(text, has.shape):
            yield from (Difference("no part", path, part, text) for part in absent)
        elif not all(self._equal(part, text) for part in parts):
            if absent:
                yield self._inequality(absent[0], text, path)
            else:
                kind: Kind = "unclear" if has.is_tagged or self.is_negated else "unequal"
                yield Difference(kind, path, has, text, _COMPARED_WHOLE)

    def _members(self, expected: Any, actual: Any, path: JsonPath) -> Iterator[Difference]:
        for key, value in expected.items():
            if key in actual:
                yield from self.differences(value, actual[key], (*path, key))
            elif value == MASK or holds_matcher(value) or not self.ignores((*path, key)):
                yield Difference("missing", (*path, key), value)
        if self.is_subset:
            return
        for key in actual:
            if key not in expected and not self.ignores((*path, key)):
                yield Difference("extra", (*path, key), actual=actual[key])

    def _items(
        self, expected: list[Any], actual: list[Any], path: JsonPath
    ) -> Iterator[Difference]:
        def fits(wanted: int, index: int) -> bool:
            return self.matches(expected[wanted], actual[index], (*path, index))

        for wanted, index in misfits_in_order(len(expected), len(actual), fits):
            if wanted is None:
                yield Difference("extra", (*path, index), actual=actual[index])
            elif index < 0:
                yield Difference("missing", (*path, wanted), expected[wanted])
            else:
                yield from self.differences(expected[wanted], actual[index], (*path, index))

    def _some_items(
        self, expected: list[Any], actual: list[Any], path: JsonPath
    ) -> Iterator[Difference]:
        """Find each expected item one of its own, in any order."""
        index = _Index(actual, self._is_compared_exactly)
        unplaced, free = pair_in_any_order(
            [index.candidates(item) for item in expected],
            len(actual),
            lambda wanted, at: self.matches(expected[wanted], actual[at], (*path, at)),
        )
        for count, item in enumerate(expected[wanted] for wanted in unplaced):
            yield Difference("no item", path, item)
            if self.is_negated:
                yield from self._doubts_among(item, actual, path)
            elif count < _MOST_EXPLAINED and isinstance(item, dict):
                found = (self.differences(item, actual[at], (*path, at)) for at in free)
                yield from min(([*itertools.islice(f, 20)] for f in found), key=len, default=[])

    def _doubts_among(self, wanted: Any, items: list[Any], path: JsonPath) -> Iterator[Difference]:
        """Yield why an item that was not found may be there all the same.

        A list may mix kinds, so it is enough if the expected item applies to some of them.
        """
        doubts: list[Difference | None] = []
        for at, item in enumerate(items):
            if item is None:
                continue
            found = [*self.differences(wanted, item, (*path, at))]
            doubts.append(next((each for each in found if each.does_not_apply), None))
            may_be_the_item = all(each.does_not_apply for each in found)
            if may_be_the_item:
                yield from (d for d in found if d.kind == "unclear" or d.path != (*path, at))
        if all(doubts):
            yield from filter(None, doubts[:1])

    def _is_compared_exactly(self, keys: JsonPath, value: Any) -> bool:
        """Return whether a scalar at these keys of an item matches only an equal one."""
        steps = (0, *keys)
        is_ignored = any(step_matches(p[-1], s) for p in self.ignore for s in steps)
        has_index = any(str(pattern[-1]).isdecimal() for pattern in self.ignore)
        return not (is_ignored or has_index) and (
            self.tolerance is None or as_number(value) is None
        )

    def _equal(self, expected: Any, actual: Any) -> bool:
        if isinstance(expected, bool) or isinstance(actual, bool):
            return expected is actual
        if isinstance(expected, str) != isinstance(actual, str):
            return False
        if type(expected) is type(actual) is int and self.tolerance is None:
            return bool(expected == actual)
        if isinstance(expected, str) and (self.tolerance is None or expected == actual):
            return bool(expected == actual)
        one, other = as_number(expected), as_number(actual)
        if one is None or other is None:
            return bool(expected == actual)
        return one == other or abs(one - other) <= Decimal(repr(self.tolerance or 0))


def _by_predicate(predicate: Predicate, actual: Any, path: JsonPath) -> Iterable[Difference]:
    try:
        return [] if predicate.passes(actual) else [Difference("unequal", path, predicate, actual)]
    except DoesNotApplyError as doubt:
        part = functools.reduce(operator.getitem, doubt.path, actual)
        return [Difference("other kind", (*path, *doubt.path), predicate, part, doubt.advice)]


def _kind(value: object) -> type:
    kinds = (bool, str, list, dict)
    return next((kind for kind in kinds if isinstance(value, kind)), float)


def _is_same_in_other_spelling(one: object, other: object) -> bool:
    """Recognise `5` in `"5.00"`, and one instant in two time zones."""
    readers = (as_number, as_datetime)
    return any(read(one) is not None and read(one) == read(other) for read in readers)


def _has_only_some(expected: object, found: list[Difference], path: JsonPath) -> bool:
    """`!not [!has [password, token]]` reads as "neither", so one of the two is no plain "no"."""
    parts = expected.operand if isinstance(expected, Has) else None
    if isinstance(parts, dict):
        is_keys = all(isinstance(v, Matcher) and v.operand == "anything" for v in parts.values())
        return is_keys and 0 < sum(each.kind == "missing" for each in found) < len(parts)
    if not isinstance(parts, list) or any(parts.count(part) > 1 for part in parts):
        return False  # One part, or a count of an item, as in "not twice".
    absent = sum(each.kind in ("no part", "no item") and each.path == path for each in found)
    return 0 < absent < len(parts)


def _are_alternatives(expected: object, actual: object, shape: Shape) -> bool:
    """Return whether two scalars are of different members of a declared union, as `int | str`."""
    if isinstance(expected, Matcher) and expected.tag == "equals":
        expected = expected.operand
    if (
        shape.is_untyped
        or _kind(expected) == _kind(actual)
        or _is_same_in_other_spelling(expected, actual)
    ):
        return False
    return all(
        isinstance(v, str | int | float) and shape.admits_kind_of(v) for v in (expected, actual)
    )


def step_matches(wanted: str | int, step: str | int) -> bool:
    """Return whether a step of a pattern stands for a step of a path."""
    return wanted in ("*", EVERY) or str(wanted) == str(step)


def opened(value: object) -> Any:
    """Return what a text holds as JSON, or else the value itself, for a path to go on into."""
    return next(iter(json_in(value)), value)


def json_in(value: object) -> list[Any]:
    """Return what a text holds as JSON, in a list that is empty if it is no such text."""
    try:
        return [json_text.parse(value)] if isinstance(value, str) else []
    except ArgumentError:
        return []


def misfits_in_order(wanted: int, got: int, fits: Fits) -> Iterator[tuple[int | None, int]]:
    """Yield the indexes of the pairs that differ, realigning after an insertion or a deletion.

    An item that was not expected is paired with `None`, and one that is missing with -1.
    """

    def are_aligned(left: int, right: int) -> bool:
        if left < wanted and right < got:
            return fits(left, right)
        return (left, right) == (wanted, got)

    left = right = 0
    while left < wanted or right < got:
        if are_aligned(left, right):
            left, right = left + 1, right + 1
            continue
        lost, new = min(1, wanted - left), min(1, got - right)
        for skips in _skips(wanted - left, got - right):
            if are_aligned(left + skips[0], right + skips[1]):
                lost, new = skips
                break
        for step in range(max(lost, new)):
            yield left + step if step < lost else None, right + step if step < new else -1
        left, right = left + lost, right + new


def _skips(wanted: int, got: int) -> list[tuple[int, int]]:
    """List how many items might be passed over on each side, the fewest changes first."""
    near = [(a, b) for a in range(_FURTHEST_LOOK) for b in range(_FURTHEST_LOOK) if a or b]
    block = [(max(wanted - got, 0), max(got - wanted, 0))] if wanted != got else []
    return sorted(near + block, key=lambda s: max(s) + abs((wanted - s[0]) - (got - s[1])))


def pair_in_any_order(
    candidates: list[Sequence[int]], got: int, fits: Fits
) -> tuple[list[int], list[int]]:
    """Give as many expected items as possible an item of their own, from among their candidates.

    Return the indexes of the expected items that are left over, and those of the actual ones.
    """
    owners: dict[int, int] = {}
    places: dict[int, int] = {}
    reached: dict[int, int] = {}
    """For each taken item that a search has met, the expected one that could have it instead."""

    def free_place(start: int) -> tuple[int, int] | None:
        queue = deque([start])
        while queue:
            wanted = queue.popleft()
            for at in candidates[wanted]:
                if at not in owners and fits(wanted, at):
                    return wanted, at
            for taken in (at for at in candidates[wanted] if at in owners and at not in reached):
                if fits(wanted, taken):
                    reached[taken] = wanted
                    queue.append(owners[taken])
        return None

    for start in range(len(candidates)):
        move = free_place(start)
        if move is None:  # What this search met stays out of reach of the later ones.
            continue
        while move:
            wanted, at = move
            move = (reached[places[wanted]], places[wanted]) if wanted in places else None
            owners[at], places[wanted] = wanted, at
        reached.clear()
    unplaced = [wanted for wanted in range(len(candidates)) if wanted not in places]
    return unplaced, [at for at in range(got) if at not in owners]


class _Index:
    """Finds the few items of a long list that could match, by the scalars that they hold."""

    def __init__(self, items: list[Any], is_exact: Callable[[JsonPath, Any], bool]) -> None:
        self._is_exact = is_exact
        self._all = range(len(items))
        self._holders: dict[tuple[JsonPath, Any], list[int]] = defaultdict(list)
        for at, item in enumerate(items):
            for scalar in _scalars(item, ()):
                self._holders[scalar].append(at)

    def candidates(self, expected: Any) -> Sequence[int]:
        """Return the indexes of the items that share this one's rarest scalar."""
        exact = (scalar for scalar in _scalars(expected, ()) if self._is_exact(*scalar))
        return min((self._holders[scalar] for scalar in exact), key=len, default=self._all)


def _scalars(value: Any, keys: JsonPath) -> Iterator[tuple[JsonPath, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _scalars(item, (*keys, key))
    elif isinstance(value, str | None) or (isinstance(value, int | float) and abs(value) < 2**53):
        yield keys, value  # A larger float may not hash as the integer with its digits does.
