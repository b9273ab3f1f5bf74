"""What the tags `!is`, `!regex`, `!has`, `!json`, `!schema`, `!all` and `!not` stand for.

A matcher has three answers: yes, no, and "does not apply". `!not` turns only a no into a yes.
"""

import contextlib
import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from aifn.functions.json import text as json_text
from aifn.functions.json.shape import Shape
from aifn.functions.wording import Path

UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?")


def as_datetime(value: object) -> datetime.datetime | None:
    """Read ISO text that has a date and a time."""
    with contextlib.suppress(ValueError):
        if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:", value):
            return datetime.datetime.fromisoformat(value)
    return None


def as_number(value: object) -> Decimal | None:
    """Give a number by its digits. Text counts too, since that is how a `Decimal` is written."""
    text = (
        value if isinstance(value, str) else repr(value) if isinstance(value, int | float) else ""
    )
    is_in_range = not re.search(r"[eE][-+]?[0-9]{5}", text)
    return Decimal(text) if NUMBER.fullmatch(text) and is_in_range else None


KINDS: dict[str, Callable[[Any], object]] = {
    "anything": lambda value: True,
    "text": lambda value: isinstance(value, str),
    "integer": lambda value: json_text.kind_of(value) == "integer",
    "number": lambda value: json_text.kind_of(value) in ("integer", "number"),
    "uuid": lambda value: isinstance(value, str) and UUID.fullmatch(value),
    "date": lambda value: isinstance(value, str) and as_datetime(f"{value}T00:00"),
    "datetime": as_datetime,
}


@dataclass(frozen=True)
class Matcher:
    """Stands in an expected value for all the values that would do at that place."""

    tag: str
    operand: Any
    """What follows the tag, for messages."""


@dataclass(frozen=True)
class Test(Matcher):
    """A matcher that judges a value by itself."""

    passes: Callable[[Any], object]
    """It may raise `DoesNotApplyError`."""


class DoesNotApplyError(Exception):
    """A `Test` can say neither yes nor no, because of the value at a path under the one it got."""

    def __init__(self, advice: str = "", path: Path = ()) -> None:
        self.advice, self.path = advice, path


@dataclass(frozen=True)
class Not(Matcher):
    """`!not`, with what is declared to come at its place."""

    shape: Shape


@dataclass(frozen=True)
class Has(Matcher):
    """`!has`, and `contains` itself. What its operand means depends on the value that it meets."""

    as_item: Any
    """The operand as one item of a list."""
    parts: list[str] | None
    """The operand as parts of a text."""
    shape: Shape
    is_text: bool = False
    """A string here is declared to be text."""
    is_tagged: bool = False
    """It is written as `!has`, so it asks for a part. `contains` may mean a whole number."""


def holds_matcher(value: Any) -> bool:
    """Return whether an expected value is a matcher, or has one at any depth."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Matcher) or any(map(holds_matcher, parts))


def regex(pattern: str) -> Test:
    """Match text in which a pattern is found.

    Raises:
        ValueError: The pattern is wrong, or is found in any text.
    """
    search = compiled(pattern).search
    if all(map(search, ("", "a", "\n", "0 -"))):
        raise ValueError(f"!regex {pattern!r} matches any text; if you mean that, write !is text")

    def passes(value: Any) -> object:
        if not isinstance(value, str):
            raise DoesNotApplyError
        return search(value)

    return Test("regex", pattern, passes)


def compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern, or raise a `ValueError` that says what is wrong with it."""
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!r} is not a valid regular expression: {error}") from None
