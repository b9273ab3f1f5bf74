"""Turning pydantic's errors into problems that name the path, the value and the fix."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic_core import ErrorDetails, ValidationError

from aifn.common.errors import Problem
from aifn.common.wording import JsonPath, format_path
from aifn.functions.arguments.fallbacks import WRONG_KIND
from aifn.functions.arguments.validator import BRANCH, TAG_BEFORE
from aifn.functions.signature.core_schema import FALLBACK, NATIVE
from aifn.schema.shape import Shape
from aifn.schema.validate import show_value, suggest_choice, unknown_key

_MISSING = ("missing", "missing_argument", "missing_positional_only_argument")
_UNKNOWN = ("extra_forbidden", "unexpected_keyword_argument")
_NOT_OF_THE_TYPE = (WRONG_KIND, "enum", "literal_error", "is_instance_of", "none_required")


class _Error(NamedTuple):
    path: JsonPath
    details: ErrorDetails

    @property
    def is_about_kind(self) -> bool:
        kind = self.details["type"]
        return kind in _NOT_OF_THE_TYPE or kind.endswith("_type")


def explain(
    error: ValidationError, values: dict[str, Any], shape: Shape, *, show_values: bool = True
) -> list[Problem]:
    """Return one problem for each fault, however many branches of the validator complained."""
    # Where the native branch declined, the fallback has the last word.
    details = (each for each in error.errors(include_url=False) if NATIVE not in each["loc"])
    located = [_Error(_without_labels(each["loc"]), each) for each in details]
    wording = _Wording(values, shape, show_values)
    return list(dict.fromkeys(map(wording.problem, _choose_branches(located))))


def _without_labels(location: JsonPath) -> JsonPath:
    path: list[str | int] = []
    for step in location:
        if step == TAG_BEFORE:
            path.pop()
        elif step != FALLBACK:
            path.append(step)
    return tuple(path)


def _choose_branches(errors: list[_Error]) -> Iterator[_Error]:
    """For each union, keep only the errors of the member that the value came closest to."""
    unions: dict[JsonPath, dict[object, list[_Error]]] = defaultdict(lambda: defaultdict(list))
    order: list[_Error | JsonPath] = []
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


def _distance(errors: list[_Error], place: JsonPath) -> tuple[bool, bool, int, int]:
    wrong_kind = any(error.path == place and error.is_about_kind for error in errors)
    own = [error.details["type"] for error in errors if len(error.path) == len(place) + 1]
    wrong_keys = sum(kind in _MISSING or kind in _UNKNOWN for kind in own)
    return wrong_kind, "literal_error" in own, wrong_keys, len(errors)


class _Wording:
    def __init__(self, values: dict[str, Any], shape: Shape, show_values: bool) -> None:
        self._values = values
        self._shape = shape
        self._show_values = show_values

    def problem(self, error: _Error) -> Problem:
        path, details = error
        kind = details["type"]
        tag = self._tag_of(error) if kind.startswith("union_tag") else None
        if path[-1:] == ("[key]",):
            return Problem(format_path(path[:-1]), _bad_key(error))
        if kind in _UNKNOWN:
            parent = self._shape.at(path[:-1], self._values)
            message = unknown_key(str(path[-1]), parent, _value_at(self._values, path[:-1]))
        elif kind in _MISSING:
            message = f"missing; expected {self._shape.at(path, self._values).describe()}"
        elif tag:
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
            if isinstance(value, list | dict):
                return "holds NaN or a number that overflows"
            return f"expected a finite number{self._got(shape, value)}"
        if kind in ("value_error", "assertion_error") and not self._may_show(shape):
            return "was refused by its validator"  # Its text could quote the value.
        reason = _reason(details)
        if kind in ("too_short", "too_long") and isinstance(value, str):
            reason = reason.replace(" item", " character")  # pydantic's word, for a secret.
        return f"{reason}{self._got(shape, value)}"

    def _expected(self, shape: Shape, value: object) -> str:
        hint = suggest_choice(value, shape) if self._show_values else ""
        return f"expected {shape.describe()}{self._got(shape, value)}{hint}"

    def _may_show(self, shape: Shape) -> bool:
        return self._show_values and not shape.is_secret

    def _got(self, shape: Shape, value: object) -> str:
        return f", got {show_value(value, shape)}" if self._may_show(shape) else ""


def _bad_key(error: _Error) -> str:
    reason = "is not of the declared type" if error.is_about_kind else _reason(error.details)
    expected = error.details.get("ctx", {}).get("expected")
    return f"this key {f'should be {expected}' if expected else reason}"


def _reason(details: ErrorDetails) -> str:
    message = details["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
    subject, should, rest = message.partition(" should ")
    is_pydantics = should and details["type"] != "value_error" and subject.count(" ") < 2
    return f"should {rest}".partition(" after validation")[0] if is_pydantics else message


def _value_at(value: Any, path: JsonPath, default: object = None) -> object:
    for step in path:
        if not isinstance(value, dict | list | tuple):
            return default
        try:
            value = value[step]  # type: ignore[index]
        except (LookupError, TypeError):
            return default
    return value
