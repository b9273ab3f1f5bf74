"""Turning pydantic's errors into problems that name the path, the value and the fix."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from pydantic_core import ErrorDetails

from aifn.functions.conversion.exact import BRANCH, TAG_BEFORE
from aifn.functions.conversion.given import WRONG_KIND
from aifn.functions.errors import Problem
from aifn.functions.json_text import kind_of
from aifn.functions.shapes import Shape
from aifn.functions.wording import Path, did_you_mean, format_path, join

_MISSING = ("missing", "missing_argument", "missing_positional_only_argument")
_UNKNOWN = ("extra_forbidden", "unexpected_keyword_argument")
_NOT_OF_THE_TYPE = (WRONG_KIND, "enum", "literal_error", "is_instance_of", "none_required")
_LONGEST_VALUE = 60


class _Error(NamedTuple):
    path: Path
    details: ErrorDetails

    @property
    def is_about_kind(self) -> bool:
        kind = self.details["type"]
        return kind in _NOT_OF_THE_TYPE or kind.endswith("_type")


def explain(
    errors: Iterable[ErrorDetails],
    values: dict[str, Any],
    shape: Shape,
    *,
    show_values: bool = True,
) -> list[Problem]:
    """Give one problem for each fault, however many members of a union complained of it."""
    located = [_Error(_without_tags(error["loc"]), error) for error in errors]
    wording = _Wording(values, shape, show_values)
    return list(dict.fromkeys(map(wording.problem, _choose_branches(located))))


def unknown_key(key: str, shape: Shape, given: object) -> str:
    """Say that an object has no such key, and what may have been meant."""
    present = given if isinstance(given, Mapping) else {}
    unused = [name for name in shape.properties if name not in present]
    if suggestion := did_you_mean(key, unused):
        return f"unknown key{suggestion}"
    if known := list(shape.properties):
        return f"unknown key; the keys are {join(known, 'and')}"
    return "unknown key; none is taken" if "object" in shape.kinds else "unknown key"


def _without_tags(location: Path) -> Path:
    path: list[str | int] = []
    for step in location:
        if step == TAG_BEFORE:
            path.pop()
        else:
            path.append(step)
    return tuple(path)


def _choose_branches(errors: list[_Error]) -> Iterator[_Error]:
    """Of each union's members, hear only the one that the value came closest to."""
    unions: dict[Path, dict[object, list[_Error]]] = defaultdict(lambda: defaultdict(list))
    order: list[_Error | Path] = []
    for error in errors:
        fork = next((i for i, step in enumerate(error.path) if str(step).startswith(BRANCH)), None)
        if fork is None:
            order.append(error)
            continue
        place, branch, rest = error.path[:fork], error.path[fork], error.path[fork + 1 :]
        if place not in unions:
            order.append(place)
        unions[place][branch].append(error._replace(path=place + rest))
    for entry in order:
        if isinstance(entry, _Error):
            yield entry
        else:
            branches = [list(_choose_branches(branch)) for branch in unions[entry].values()]
            yield from min(branches, key=lambda branch: _distance(branch, entry))


def _distance(errors: list[_Error], place: Path) -> tuple[bool, bool, int]:
    wrong_kind = any(error.path == place and error.is_about_kind for error in errors)
    wrong_tag = any(error.details["type"] == "literal_error" for error in errors)
    return wrong_kind, wrong_tag, len(errors)


class _Wording:
    def __init__(self, values: dict[str, Any], shape: Shape, show_values: bool) -> None:
        self._values = values
        self._shape = shape
        self._show_values = show_values

    def problem(self, error: _Error) -> Problem:
        path, details = error
        kind = details["type"]
        if path[-1:] == ("[key]",):
            return Problem(format_path(path[:-1]), _bad_key(error))
        if kind in _UNKNOWN:
            parent = self._shape.at(path[:-1], self._values)
            message = unknown_key(str(path[-1]), parent, _value_at(self._values, path[:-1]))
        elif kind in _MISSING:
            message = f"missing; expected {self._shape.at(path, self._values).describe()}"
        elif kind.startswith("union_tag") and (tag := self._tag_of(error)):
            return self._bad_tag(error, tag)
        else:
            message = self._bad_value(error)
        return Problem(format_path(path), message)

    def _tag_of(self, error: _Error) -> str | None:
        names = error.details.get("ctx", {}).get("discriminator", "").replace("'", "").split(" | ")
        properties = self._shape.at(error.path, self._values).properties
        return next((name for name in names if name in properties), None)

    def _bad_tag(self, error: _Error, tag: str) -> Problem:
        union = self._shape.at(error.path[:-1], self._values).child(error.path[-1])
        shape, holder = union.child(tag), error.details["input"]
        if isinstance(holder, Mapping) and tag in holder:
            message = self._expected(shape, holder[tag])
        else:
            message = f"missing; expected {shape.describe()}"
        return Problem(format_path((*error.path, tag)), message)

    def _bad_value(self, error: _Error) -> str:
        path, details = error
        shape = self._shape.at(path, self._values)
        value = _value_at(self._values, path, details["input"])
        kind = details["type"]
        if kind == "decimal_parsing":  # Its schema allows a string, but not just any.
            return f'expected a number such as 19.90 or "19.90"{self._got(shape, value)}'
        if error.is_about_kind and shape.alternatives:
            return self._expected(shape, value)
        if kind.endswith("_parsing"):
            reason = details.get("ctx", {}).get("error")
            return self._expected(shape, value) + (f" ({reason})" if reason else "")
        if kind == "finite_number":
            holds = isinstance(value, list | dict)
            return (
                "holds NaN or a number that overflows"
                if holds
                else (f"expected a finite number{self._got(shape, value)}")
            )
        if kind in ("value_error", "assertion_error") and not self._may_show(shape):
            return "was refused by its validator"  # Its text could quote the value.
        reason = _reason(details)
        if kind in ("too_short", "too_long") and isinstance(value, str):
            reason = reason.replace(" item", " character")  # pydantic's word, for a secret.
        return f"{reason}{self._got(shape, value)}"

    def _expected(self, shape: Shape, value: object) -> str:
        texts = [choice for choice in shape.choices if isinstance(choice, str)]
        hint = did_you_mean(value, texts) if isinstance(value, str) and self._show_values else ""
        return f"expected {shape.describe()}{self._got(shape, value)}{hint}"

    def _may_show(self, shape: Shape) -> bool:
        return self._show_values and not shape.is_secret

    def _got(self, shape: Shape, value: object) -> str:
        return f", got {show_value(value, shape)}" if self._may_show(shape) else ""


def show_value(value: object, shape: Shape) -> str:
    """Quote a value briefly, as JSON, with the secrets in it left out."""
    text = "".join(_fragments(value, shape, [_LONGEST_VALUE]))
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _fragments(value: Any, shape: Shape, budget: list[int]) -> Iterator[str]:
    budget[0] -= 1
    if shape.is_secret or (not shape.admits_kind_of(value) and shape.holds_secret):
        yield "…"
    elif isinstance(value, dict | list):
        is_object = isinstance(value, dict)
        yield "{" if is_object else "["
        for count, key in enumerate(value if is_object else range(len(value))):
            if budget[0] < 0:
                break
            yield ", " * bool(count) + (f"{_scalar(key)}: " if is_object else "")
            yield from _fragments(value[key], shape.child(str(key) if is_object else key), budget)
        yield "}" if is_object else "]"
    else:
        yield _scalar(value)


def _scalar(value: object) -> str:
    if isinstance(value, str):
        return json.dumps(value[: _LONGEST_VALUE + 1], ensure_ascii=False)
    if kind_of(value) is None:
        return f"a Python {type(value).__name__}"
    if isinstance(value, int) and value.bit_length() > 4 * _LONGEST_VALUE:
        return "a very large integer"
    return (
        repr(value) if isinstance(value, float) and repr(value)[-1].isdigit() else json.dumps(value)
    )


def _bad_key(error: _Error) -> str:
    reason = "is not of the declared type" if error.is_about_kind else _reason(error.details)
    expected = error.details.get("ctx", {}).get("expected")
    return f"this key {f'should be {expected}' if expected else reason}"


def _reason(details: ErrorDetails) -> str:
    message = details["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
    subject, should, rest = message.partition(" should ")
    is_pydantics = should and details["type"] != "value_error" and subject.count(" ") < 2
    return f"should {rest}".partition(" after validation")[0] if is_pydantics else message


def _value_at(value: Any, path: Path, default: object = None) -> object:
    for step in path:
        if not isinstance(value, dict | list | tuple):
            return default
        try:
            value = value[step]  # type: ignore[index]
        except (LookupError, TypeError):
            return default
    return value
