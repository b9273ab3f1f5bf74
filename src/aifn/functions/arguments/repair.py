"""The default argument marshaller: it repairs a value only if its meaning is unambiguous."""

from __future__ import annotations

import operator
from typing import Any

from aifn.common.errors import ArgumentError
from aifn.functions.declaration import AIFunctionDeclaration, shape_of
from aifn.schema import text as json_text
from aifn.schema.shape import Shape

_REPAIRABLE = frozenset({str, dict, list, tuple})
_NUMBERS = {"integer", "number"}


def repair_arguments(arguments: dict[str, Any], function: AIFunctionDeclaration) -> dict[str, Any]:
    """Return a model's arguments with unambiguous mistakes repaired, at any depth.

    This is the default argument marshaller. It follows the function's schema. A string in a place
    that allows none is parsed as JSON, so `"7"` becomes `7`. An enum value in the wrong letter case
    becomes the one value that it matches.

    Anything else is left for validation to accept or refuse. `arguments` is not modified.
    """
    repaired: dict[str, Any] = repair(dict(arguments), shape_of(function))
    return repaired


def repair(value: Any, shape: Shape) -> Any:
    """Repair one value. A value that needs no repair is returned as the same object."""
    if type(value) is str:
        if "string" in shape.kinds:
            return value if shape.takes_free_text else _match_choice(value, shape)
        value = _read_as_json(value, shape)
    if type(value) is dict:
        shape = shape.narrowed_to(value)
        members = {
            key: repair(item, shape.child(str(key))) if type(item) in _REPAIRABLE else item
            for key, item in value.items()
        }
        return value if all(map(operator.is_, value.values(), members.values())) else members
    if type(value) in (list, tuple):
        items = [
            repair(item, shape.child(index)) if type(item) in _REPAIRABLE else item
            for index, item in enumerate(value)
        ]
        return value if all(map(operator.is_, value, items)) else items
    return value


def _read_as_json(text: str, shape: Shape) -> Any:
    """Parse text as JSON if the shape allows the resulting type. Otherwise return the text."""
    try:
        value = json_text.parse(text, refuse_duplicates=True)
    except ArgumentError:
        return text
    return value if not isinstance(value, str) and shape.admits_kind_of(value) else text


def read_text(text: str, shape: Shape) -> Any:
    """Convert text that a person typed, as in `k=v`. It stays text wherever text is allowed."""
    formats = {node.get("format") for node in shape.alternatives if node.get("type") == "string"}
    if formats and formats <= {"date", "date-time", "time", "duration"} and _NUMBERS & shape.kinds:
        # A number is never a date or a time.
        return _read_as_json(text, Shape.of({"type": "number"}))
    return text if shape.takes_free_text or text in shape.choices else _read_as_json(text, shape)


def _match_choice(text: str, shape: Shape) -> str:
    if text in shape.choices:
        return text
    folded = text.casefold()
    matches = {c for c in shape.choices if isinstance(c, str) and c.casefold() == folded}
    return matches.pop() if len(matches) == 1 else text
