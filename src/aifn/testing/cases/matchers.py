"""What the tags `!is`, `!regex`, `!has`, `!json`, `!schema`, `!all` and `!not` stand for."""

import contextlib
import datetime
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jsonschema_rs

from aifn.functions.json import text as json_text
from aifn.functions.json.normalize import KEYWORDS_OF_KIND
from aifn.functions.json.shape import Shape
from aifn.functions.json.validate import plain_json
from aifn.functions.json.walk import JsonSchema, map_subschemas
from aifn.functions.wording import did_you_mean

UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?")


def as_datetime(value: object) -> datetime.datetime | None:
    """Read ISO text that has a date and a time."""
    with contextlib.suppress(ValueError):
        if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:", value):
            return datetime.datetime.fromisoformat(value)
    return None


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


def regex(pattern: str) -> Test:
    """Match text in which a pattern is found.

    Raises:
        ValueError: The pattern is wrong, or is found in any text.
    """
    search = compiled(pattern).search
    if all(map(search, ("", "a", "\n", "0 -"))):
        raise ValueError(f"!regex {pattern!r} matches any text; if you mean that, write !is text")
    return Test("regex", pattern, lambda value: isinstance(value, str) and search(value))


def compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern, or raise a `ValueError` that says what is wrong with it."""
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!r} is not a valid regular expression: {error}") from None


_KEYWORDS = {
    **KEYWORDS_OF_KIND,
    "any": "type enum const allOf anyOf oneOf not if then else $ref",
    "none": "$schema $defs definitions $comment title description default examples",
}
_KIND_OF_KEYWORD = {word: kind for kind, words in _KEYWORDS.items() for word in words.split()}


def schema(written: Any) -> Test:
    """Match what fits a JSON Schema, and is of the kind that its keywords are about.

    By JSON Schema alone, `{minimum: 0}` would take `null`, and also a decimal written as `"-5"`.

    Raises:
        ValueError: It is no valid schema, or has a keyword that would be passed over.
    """
    kinds = {*map(_kind_of_keyword, written)} - {"none"} if isinstance(written, dict) else set()
    if not kinds:
        raise ValueError("!schema takes a JSON Schema that rules something out")
    map_subschemas(written, _with_known_keywords)
    typed = written if "any" in kinds else {"type": sorted(kinds)} | written
    try:
        validator = jsonschema_rs.validator_for(
            plain_json(typed), offline=True, validate_formats=True, ignore_unknown_formats=False
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"!schema is not valid: {str(error).splitlines()[0]}") from None

    def passes(value: Any) -> bool:
        is_decimal = kinds == {"number"} and isinstance(value, str) and NUMBER.fullmatch(value)
        return validator.is_valid(plain_json(json_text.parse(value) if is_decimal else value))

    return Test("schema", written, passes)


def _kind_of_keyword(keyword: str) -> str:
    if keyword not in _KIND_OF_KEYWORD:
        hint = did_you_mean(keyword, _KIND_OF_KEYWORD)
        raise ValueError(f"{keyword!r} is not a JSON Schema keyword{hint}")
    return _KIND_OF_KEYWORD[keyword]


def _with_known_keywords(node: JsonSchema, _: object) -> JsonSchema:
    return {key: value for key, value in node.items() if _kind_of_keyword(key)}
