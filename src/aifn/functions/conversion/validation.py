"""Validating values against a rewritten schema, with Python objects let in by way of JSON."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from aifn.functions.conversion.given import COLLECTIONS, validating
from aifn.functions.core_schemas import Node
from aifn.functions.errors import ResultError
from aifn.functions.json_text import WrittenFloat, kind_of, read_float
from aifn.functions.limits import Limits
from aifn.functions.results.leaves import SECRETS
from aifn.functions.results.place import ROOT, Place
from aifn.functions.results.writer import Writer


class Refused(Exception):  # noqa: N818 - It never leaves this package.
    """Validation failed, on these values."""

    def __init__(self, values: dict[str, Any], error: ValidationError) -> None:
        self.values = values
        self.errors = error.errors(include_url=False)


def validate(validator: SchemaValidator, values: dict[str, Any], limits: Limits) -> dict[str, Any]:
    """Validate, and try again with the JSON form of each object that was of the wrong class."""
    try:
        converted = _attempt(validator, values)
    except Refused as refused:
        foreign = {id(e["input"]) for e in refused.errors if kind_of(e["input"]) is None}
        if not foreign:
            raise
        converted = _attempt(validator, _through_json(values, foreign, limits))
    return converted


def _attempt(validator: SchemaValidator, values: dict[str, Any]) -> dict[str, Any]:
    try:
        with validating(values):
            converted: dict[str, Any] = validator.validate_python(values)
    except ValidationError as error:
        raise Refused(values, error) from None
    return converted


def _through_json(value: Any, foreign: set[int], limits: Limits) -> Any:
    if id(value) in foreign:
        return _json_form(value, limits)
    if isinstance(value, dict):
        return {key: _through_json(item, foreign, limits) for key, item in value.items()}
    if isinstance(value, COLLECTIONS):
        return [_through_json(item, foreign, limits) for item in value]
    return value


def _json_form(value: Any, limits: Limits) -> Any:
    """Give an object as JSON, or leave it to be refused if it has no such form."""
    try:
        return _ArgumentWriter({}, limits).write_any(value, ROOT)
    except ResultError:
        return value


class _ArgumentWriter(Writer):
    """Writes objects as a result would be, except where that would change what they mean."""

    def write_any(self, value: Any, place: Place) -> Any:
        if isinstance(value, SECRETS):
            raise place.error("would be written as its mask")
        if isinstance(value, Decimal) and value.is_finite():
            return read_float(str(value))
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return self.write_any(value._asdict(), place)
        return super().write_any(value, place)

    def write(self, node: Node, value: Any, place: Place) -> Any:
        return (
            self.write_any(value, place)
            if isinstance(value, SECRETS)
            else super().write(node, value, place)
        )

    def write_unknown(self, value: Any, place: Place) -> Any:
        public = {k: v for k, v in getattr(value, "__dict__", {}).items() if k[:1] != "_"}
        return self.write_any(public, place) if public else super().write_unknown(value, place)


def is_unchanged(given: object, converted: object) -> bool:
    """Say whether a value already was what conversion made of it, and so can itself be passed."""
    if given is converted:
        return True
    if not isinstance(given, type(converted)) or type(given) is WrittenFloat:
        return False
    if isinstance(given, Mapping) and isinstance(converted, Mapping):
        return given.keys() == converted.keys() and all(
            is_unchanged(given[key], converted[key]) for key in given
        )
    if isinstance(given, set | frozenset) and isinstance(converted, set | frozenset):
        return given == converted and {*map(type, given)} == {*map(type, converted)}
    if isinstance(given, COLLECTIONS) and isinstance(converted, COLLECTIONS):
        return len(given) == len(converted) and all(map(is_unchanged, given, converted))
    return isinstance(given, str | int | float | bytes) and given == converted
