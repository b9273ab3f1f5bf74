"""Comparing a result with what a case expects of it."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, NamedTuple

from aifn.console.items import EVERY, split_path
from aifn.functions.errors import ArgumentError
from aifn.functions.json import text as json_text
from aifn.functions.secrets import MASK
from aifn.functions.wording import Path
from aifn.testing.cases import pairing
from aifn.testing.cases.matchers import NUMBER, Has, Matcher, Test
from aifn.testing.outcomes import reads_as_text

Pattern = Path
"""A path in which `EVERY` stands for any item, and `*` for any key."""

_MOST_EXPLAINED = 5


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

    kind: Literal["unequal", "missing", "extra", "no item", "no part"]
    path: Path
    expected: Any = None
    actual: Any = None


@dataclass(frozen=True)
class Comparison:
    """The rules by which one step's result is compared."""

    ignore: list[Pattern]
    tolerance: float | None
    is_subset: bool

    def differences(self, expected: Any, actual: Any, path: Path = ()) -> Iterator[Difference]:
        """Yield each place where a result is not as expected."""
        if self.ignore and self.ignores(path):
            return
        if isinstance(expected, Matcher):
            yield from self._by_matcher(expected, actual, path)
        elif isinstance(expected, dict) and isinstance(actual, dict):
            yield from self._members(expected, actual, path)
        elif isinstance(expected, list) and isinstance(actual, list):
            compare = self._some_items if self.is_subset and expected else self._items
            yield from compare(expected, actual, path)
        elif not self._equal(expected, actual):
            yield Difference("unequal", path, expected, actual)

    def matches(self, expected: Any, actual: Any, path: Path) -> bool:
        """Say whether there is no difference."""
        return next(self.differences(expected, actual, path), None) is None

    def ignores(self, path: Path) -> bool:
        """Say whether a place is one of the volatile ones."""
        return any(len(p) == len(path) and all(map(is_step, p, path)) for p in self.ignore)

    @cached_property
    def as_subset(self) -> "Comparison":
        """The same rules, as `contains` has them."""
        return replace(self, is_subset=True)

    def _by_matcher(self, matcher: Matcher, actual: Any, path: Path) -> Iterator[Difference]:
        if isinstance(matcher, Has):
            yield from self.as_subset._within(matcher, actual, path)
        elif isinstance(matcher, Test):
            if not matcher.passes(actual):
                yield Difference("unequal", path, matcher, actual)
        elif matcher.tag == "all":
            for each in matcher.operand:
                yield from self.differences(each, actual, path)
        elif matcher.tag == "not":
            for each in (each for each in matcher.operand if self.matches(each, actual, path)):
                yield Difference("unequal", path, Matcher("not", [each]), actual)
        elif parsed := json_in(actual):
            yield from self.differences(matcher.operand, parsed[0], path)
        else:
            yield Difference("unequal", path, matcher, actual)

    def _within(self, has: Has, actual: Any, path: Path) -> Iterator[Difference]:
        if (
            isinstance(actual, str)
            and has.parts
            and (has.is_text or reads_as_text(actual, has.shape))
        ):
            yield from (
                Difference("no part", path, p, actual) for p in has.parts if p not in actual
            )
        elif isinstance(actual, list) and not isinstance(has.operand, list):
            yield from self.differences([has.as_item], actual, path)
        else:  # A decimal, a date or the like is compared whole.
            is_text = isinstance(actual, str) and has.parts and not isinstance(has.operand, list)
            expected = has.parts[0] if is_text and has.parts else has.operand
            yield from self.differences(expected, actual, path)

    def _members(self, expected: Any, actual: Any, path: Path) -> Iterator[Difference]:
        for key, value in expected.items():
            if key in actual:
                yield from self.differences(value, actual[key], (*path, key))
            elif value == MASK or not self.ignores((*path, key)):
                yield Difference("missing", (*path, key), value)
        if self.is_subset:
            return
        for key in actual:
            if key not in expected and not self.ignores((*path, key)):
                yield Difference("extra", (*path, key), actual=actual[key])

    def _items(self, expected: list[Any], actual: list[Any], path: Path) -> Iterator[Difference]:
        def fits(wanted: int, index: int) -> bool:
            return self.matches(expected[wanted], actual[index], (*path, index))

        for wanted, index in pairing.misfits_in_order(len(expected), len(actual), fits):
            if wanted is None:
                yield Difference("extra", (*path, index), actual=actual[index])
            elif index < 0:
                yield Difference("missing", (*path, wanted), expected[wanted])
            else:
                yield from self.differences(expected[wanted], actual[index], (*path, index))

    def _some_items(
        self, expected: list[Any], actual: list[Any], path: Path
    ) -> Iterator[Difference]:
        """Find each expected item one of its own, in any order."""
        index = pairing.Index(actual, self._is_compared_exactly)
        unplaced, free = pairing.in_any_order(
            [index.candidates(item) for item in expected],
            len(actual),
            lambda wanted, at: self.matches(expected[wanted], actual[at], (*path, at)),
        )
        for count, item in enumerate(expected[wanted] for wanted in unplaced):
            yield Difference("no item", path, item)
            if count < _MOST_EXPLAINED and isinstance(item, dict):
                found = (self.differences(item, actual[at], (*path, at)) for at in free)
                yield from min(([*itertools.islice(f, 20)] for f in found), key=len, default=[])

    def _is_compared_exactly(self, keys: Path, value: Any) -> bool:
        """Return whether a scalar at these keys of an item matches only an equal one."""
        steps = (0, *keys)
        is_ignored = any(is_step(p[-1], s) for p in self.ignore for s in steps)
        has_index = any(str(pattern[-1]).isdecimal() for pattern in self.ignore)
        return not (is_ignored or has_index) and (self.tolerance is None or _number(value) is None)

    def _equal(self, expected: Any, actual: Any) -> bool:
        if isinstance(expected, bool) or isinstance(actual, bool):
            return expected is actual
        if isinstance(expected, str) != isinstance(actual, str):
            return False
        if type(expected) is type(actual) is int and self.tolerance is None:
            return bool(expected == actual)
        if isinstance(expected, str) and (self.tolerance is None or expected == actual):
            return bool(expected == actual)
        one, other = _number(expected), _number(actual)
        if one is None or other is None:
            return bool(expected == actual)
        return one == other or abs(one - other) <= Decimal(repr(self.tolerance or 0))


def is_step(wanted: str | int, step: str | int) -> bool:
    """Return whether a step of a pattern stands for a step of a path."""
    return wanted in ("*", EVERY) or str(wanted) == str(step)


def json_in(value: object) -> list[Any]:
    """Return what a text holds as JSON, in a list that is empty if it is no such text."""
    try:
        return [json_text.parse(value)] if isinstance(value, str) else []
    except ArgumentError:
        return []


def _number(value: object) -> Decimal | None:
    """Give a number by its digits. Text counts too, since that is how a `Decimal` is written."""
    text = (
        value if isinstance(value, str) else repr(value) if isinstance(value, int | float) else ""
    )
    is_in_range = not re.search(r"[eE][-+]?[0-9]{5}", text)
    return Decimal(text) if NUMBER.fullmatch(text) and is_in_range else None
