"""Comparing a result with what a case expects of it."""

import itertools
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from aifn.console.items import EVERY, split_path
from aifn.functions.errors import ArgumentError, Problem
from aifn.functions.json import text as json_text
from aifn.functions.secrets import MASK, Secrets
from aifn.functions.wording import Path, format_path
from aifn.testing.cases.values import NUMBER

Pattern = Path
"""A path in which `EVERY` stands for any item, and `*` for any key."""

_LONGEST_SHOWN = 70


def read_pattern(text: str) -> list[Pattern]:
    """Read a path of `ignore`. It may begin with `result`, as the paths of differences do."""
    try:
        path, rest = split_path(text.replace("[*]", "[]").removeprefix("$").removeprefix("."))
    except ArgumentError:
        path, rest = (), text
    if rest or not path:
        raise ValueError(f"{text!r} is no path such as id or lines[].created")
    return [path, path[1:]] if path[0] == "result" and path[1:] else [path]


@dataclass(frozen=True)
class Matcher:
    """The rules of one comparison."""

    ignore: list[Pattern]
    tolerance: float | None
    is_subset: bool
    secrets: Secrets

    def differences(self, expected: Any, actual: Any, path: Path = ()) -> Iterator[Problem]:
        """Yield each place where a result is not as expected."""
        if self.ignores(path):
            return
        if isinstance(expected, dict) and isinstance(actual, dict):
            yield from self._members(expected, actual, path)
        elif isinstance(expected, list) and isinstance(actual, list):
            compare = self._some_items if self.is_subset and expected else self._items
            yield from compare(expected, actual, path)
        elif not self._equal(expected, actual):
            yield self._problem(path, self._contrast(expected, actual, path))

    def part_of_text(self, part: str, actual: str, *, is_text: bool) -> Iterator[Problem]:
        """Look for a part of a text. A decimal, a date or the like is compared whole."""
        if not is_text:
            yield from self.differences(part, actual)
        elif part not in actual:
            yield self._problem((), f"{self._show(part, ())} is not in {self._show(actual, ())}")

    def matches(self, expected: Any, actual: Any, path: Path) -> bool:
        """Say whether there is no difference."""
        return next(self.differences(expected, actual, path), None) is None

    def ignores(self, path: Path) -> bool:
        """Say whether a place is one of the volatile ones."""
        return any(len(p) == len(path) and all(map(_is_step, p, path)) for p in self.ignore)

    def _members(self, expected: Any, actual: Any, path: Path) -> Iterator[Problem]:
        for key, value in expected.items():
            if key in actual:
                yield from self.differences(value, actual[key], (*path, key))
            elif value == MASK or not self.ignores((*path, key)):
                yield self._problem(
                    (*path, key), f"missing; expected {self._show(value, (*path, key))}"
                )
        for key in () if self.is_subset else actual:
            if key not in expected and not self.ignores((*path, key)):
                yield self._problem(
                    (*path, key), f"not expected, but is {self._show(actual[key], (*path, key))}"
                )

    def _items(self, expected: list[Any], actual: list[Any], path: Path) -> Iterator[Problem]:
        if len(expected) != len(actual):
            yield self._problem(path, f"expected {len(expected)} items, got {len(actual)}")
        yield from self._members(dict(enumerate(expected)), dict(enumerate(actual)), path)

    def _some_items(self, expected: list[Any], actual: list[Any], path: Path) -> Iterator[Problem]:
        """Find each expected item one of its own, in any order."""
        owners: dict[int, int] = {}

        def place(wanted: int, tried: set[int]) -> bool:
            for index in sorted(range(len(actual)), key=owners.__contains__):
                if index not in tried and self.matches(
                    expected[wanted], actual[index], (*path, index)
                ):
                    tried.add(index)
                    if index not in owners or place(owners[index], tried):
                        owners[index] = wanted
                        return True
            return False

        for wanted in [each for each in range(len(expected)) if not place(each, set())]:
            others = (i for i in range(len(actual)) if i not in owners)
            found = ([*self.differences(expected[wanted], actual[i], (*path, i))] for i in others)
            nearest = min(found, key=len, default=[]) if isinstance(expected[wanted], dict) else []
            yield self._problem(path, f"has no item like {self._show(expected[wanted], path)}")
            yield from nearest

    def _equal(self, expected: Any, actual: Any) -> bool:
        if isinstance(expected, bool) or isinstance(actual, bool):
            return expected is actual
        if isinstance(expected, str) != isinstance(actual, str):
            return False
        if isinstance(expected, str) and (self.tolerance is None or expected == actual):
            return bool(expected == actual)
        one, other = _number(expected), _number(actual)
        if one is None or other is None:
            return bool(expected == actual)
        return one == other or abs(one - other) <= Decimal(repr(self.tolerance or 0))

    def _contrast(self, expected: Any, actual: Any, path: Path) -> str:
        """Show two values, or for long texts the part where they begin to differ."""
        if isinstance(expected, str) and isinstance(actual, str):
            texts = [self._masked(expected, path), self._masked(actual, path)]
            same = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, *texts)))
            if same > _LONGEST_SHOWN // 2:
                expected, actual = (f"…{text[same - 20 :]}" for text in texts)
        return f"expected {self._show(expected, path)}, got {self._show(actual, path)}"

    def _masked(self, value: Any, path: Path) -> Any:
        for name in [step for step in path if isinstance(step, str)] or [""]:
            value = self.secrets.masked(value, name)
        return value

    def _show(self, value: Any, path: Path) -> str:
        text = json_text.dumps_as_written(self._masked(value, path))
        return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"

    def _problem(self, path: Path, message: str) -> Problem:
        return Problem(format_path(path, "result"), message)


def _is_step(wanted: str | int, step: str | int) -> bool:
    return wanted in ("*", EVERY) or str(wanted) == str(step)


def _number(value: object) -> Decimal | None:
    """Give a number by its digits. Text counts too, since that is how a `Decimal` is written."""
    text = (
        value if isinstance(value, str) else repr(value) if isinstance(value, int | float) else ""
    )
    is_in_range = not re.search(r"[eE][-+]?[0-9]{5}", text)
    return Decimal(text) if NUMBER.fullmatch(text) and is_in_range else None
