"""What tags such as `!is`, `!regex`, `!has`, `!schema` and `!not` stand for.

A matcher has three answers: yes, no, and "does not apply". `!not` turns only a no into a yes.
"""

import contextlib
import datetime
import functools
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import jsonschema_rs

from aifn.common.wording import JsonPath, did_you_mean, join
from aifn.schema import text as json_text
from aifn.schema.normalize import KEYWORDS_OF_KIND
from aifn.schema.shape import Shape
from aifn.schema.validate import plain_json
from aifn.schema.walk import JsonSchema, map_schema, types_of
from aifn.testing.yaml.parse import NUMBER

UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


_KEYWORDS = {
    **KEYWORDS_OF_KIND,
    "any": "type enum const allOf anyOf oneOf not if then else $ref",
    "none": "$schema $defs definitions $comment title description default examples",
}
_KIND_OF_KEYWORD = {word: kind for kind, words in _KEYWORDS.items() for word in words.split()}
_BOUNDS: dict[str, Callable[[Decimal, Decimal], bool]] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
    "multipleOf": lambda number, unit: Fraction(number) % Fraction(unit) == 0,
}
_DECIMAL = {"format": "aifn-decimal"}
_LIKENESS = 0.75
"""As alike as two words of four letters, of which two have changed places."""
_ADVICE = (
    "a keyword is about another kind of value, or about keys that are absent; correct it, or "
    "state what may come here with `type` and `required`"
)


def as_datetime(value: object) -> datetime.datetime | None:
    """Read ISO text that has a date and a time."""
    with contextlib.suppress(ValueError):
        if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:", value):
            return datetime.datetime.fromisoformat(value)
    return None


def as_number(value: object) -> Decimal | None:
    """Give a number by its digits. Text counts too, since that is how a `Decimal` is written."""
    if not isinstance(value, str | int | float):
        return None
    text = value if isinstance(value, str) else repr(value)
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
class Predicate(Matcher):
    """A matcher that judges a value by itself."""

    passes: Callable[[Any], object]
    """It may raise `DoesNotApplyError`."""


class DoesNotApplyError(Exception):
    """A predicate can say neither yes nor no, because of the value at this path in what it got."""

    def __init__(self, advice: str = "", path: JsonPath = ()) -> None:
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


def regex(pattern: str) -> Predicate:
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

    return Predicate("regex", pattern, passes)


def compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern, or raise a `ValueError` that says what is wrong with it."""
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{pattern!r} is not a valid regular expression: {error}") from None


def schema(written: Any, declared: Shape) -> Predicate:
    """Match what fits a JSON Schema. Its bounds hold for a decimal that is written as text too.

    JSON Schema passes over a keyword that does not apply. So the schema is compiled twice: once so
    that such a keyword holds, and once so that it fails. Where the two disagree there is no answer.

    Raises:
        ValueError: It is no valid schema, or has a keyword that would always be passed over.
    """
    if not isinstance(written, dict) or not {*map(_kind_of_keyword, written)} - {"none"}:
        raise ValueError("!schema takes a JSON Schema that rules something out")
    _validator(written, {})
    strict = _SchemaCompiler(is_strict=True).validator(written)
    lenient = _SchemaCompiler(is_strict=False).validator(written)
    listed = Shape.of(written)

    def passes(value: Any) -> bool:
        value = plain_json(value)
        if isinstance(value, dict | list):
            _refuse_misspelt_properties(listed, declared, value, ())
        answer = strict.is_valid(value)
        if answer != lenient.is_valid(value):
            error = next((lenient if answer else strict).iter_errors(value))
            raise DoesNotApplyError(_ADVICE, tuple(error.instance_path))
        return answer

    return Predicate("schema", written, passes)


def _refuse_misspelt_properties(listed: Shape, declared: Shape, value: Any, path: JsonPath) -> None:
    """Look, at any depth, for a property that is neither in the value nor declared to come."""
    listed, declared = listed.narrowed_to(value), declared.narrowed_to(value)
    parts = [part for node in listed.alternatives for part in node.get("allOf", ())]
    listed = Shape([*listed.alternatives, *parts], listed.root) if parts else listed
    if isinstance(value, dict):
        required = {key for node in listed.alternatives for key in node.get("required", ())}
        is_open = any(node.get("additionalProperties") for node in declared.alternatives)
        known = value.keys() | declared.properties.keys()
        for key in (k for k, part in listed.properties.items() if part and k not in known):
            hint = did_you_mean(key, known - listed.properties.keys(), _LIKENESS)
            if hint or (declared.properties and not is_open and key not in required):
                raise DoesNotApplyError(f"there is no property {key!r} here{hint}", path)
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            inner = listed.child(step), declared.child(step)
            _refuse_misspelt_properties(*inner, item, (*path, step))


class _SchemaCompiler:
    """Rewrites a schema. Only a `format` can run Python on a string, so those bound decimals."""

    def __init__(self, *, is_strict: bool) -> None:
        self._is_strict = is_strict
        self._formats: dict[str, Callable[[str], bool]] = {
            _DECIMAL["format"]: lambda text: as_number(text) is not None
        }

    def validator(self, written: JsonSchema) -> jsonschema_rs.Validator:
        return _validator(map_schema(written, self._rewritten), self._formats)

    def _rewritten(self, node: JsonSchema, _: object) -> JsonSchema:
        for keyword in ("unevaluatedItems", "unevaluatedProperties"):  # `map_schema` skips them.
            if isinstance(node.get(keyword), dict):
                node[keyword] = map_schema(node[keyword], self._rewritten)
        kinds = {*map(_kind_of_keyword, node)} & KEYWORDS_OF_KIND.keys()
        conditions = _conditions_to_apply(node, kinds)
        added = conditions if self._is_strict else []
        if "number" in kinds:
            name = f"aifn-bounds-{len(self._formats)}"
            self._formats[name] = functools.partial(_is_within_bounds, node)
            added.append({"format": name})
            types = types_of(node)
            if not self._is_strict and types and "string" not in types:
                node["type"] = [*types, "string"]  # `type: number` says nothing of a decimal.
                added.append(_DECIMAL)
        return node | {"allOf": [*node.get("allOf", ()), *added]} if added else node


def _conditions_to_apply(node: JsonSchema, kinds: set[str]) -> list[JsonSchema]:
    """List what a value must be for a node's keywords to say anything about it."""
    stated = {"number" if name == "integer" else name for name in types_of(node)}
    conditions: list[JsonSchema] = []
    for kind in sorted(kinds - stated):
        if kind == "number" and (not stated or "string" in stated):
            conditions.append(_DECIMAL if stated else {"type": ["number", "string"], **_DECIMAL})
        elif not stated:
            conditions.append({"type": kind})
        elif kind != "string" or "format" not in node:  # OpenAPI has formats for numbers.
            words = join([word for word in node if _KIND_OF_KEYWORD[word] == kind], "and")
            raise ValueError(f"in !schema, {words} cannot apply to the type {join([*stated])}")
    keys = [key for key, part in node.get("properties", {}).items() if part is not False]
    if keys and "required" not in node:
        conditions.append({"anyOf": [{"required": [key]} for key in keys]})
    return conditions


def _is_within_bounds(node: JsonSchema, text: str) -> bool:
    number = as_number(text)
    bounds = ((holds, as_number(node.get(keyword))) for keyword, holds in _BOUNDS.items())
    return number is None or all(bound is None or holds(number, bound) for holds, bound in bounds)


def _kind_of_keyword(keyword: str) -> str:
    if keyword not in _KIND_OF_KEYWORD:
        hint = did_you_mean(keyword, _KIND_OF_KEYWORD)
        raise ValueError(f"{keyword!r} is not a JSON Schema keyword{hint}")
    return _KIND_OF_KEYWORD[keyword]


def _validator(
    node: JsonSchema, formats: dict[str, Callable[[str], bool]]
) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(
            plain_json(node),
            formats=formats,
            offline=True,
            validate_formats=True,
            ignore_unknown_formats=False,
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"!schema is not valid: {str(error).splitlines()[0]}") from None
