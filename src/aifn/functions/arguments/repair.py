"""The default argument marshaller: it mends only what can have one meaning."""

from __future__ import annotations

import operator
from typing import Any

from aifn.functions.declaration import AIFunctionDeclaration, shape_of
from aifn.functions.errors import ArgumentError
from aifn.functions.json import text as json_text
from aifn.functions.json.shape import Shape

_MENDABLE = frozenset({str, dict, list, tuple})

_NUMBERS = {"integer", "number"}


def repair_arguments(arguments: dict[str, Any], function: AIFunctionDeclaration) -> dict[str, Any]:
    """Mend what can have only one meaning, by the function's schema and at any depth.

    A string where the schema allows none is read as JSON, once. A choice in another letter case
    becomes the one choice that it matches. All else is left for validation to judge, and the
    dictionary that was given is not changed.
    """
    repaired: dict[str, Any] = repair(dict(arguments), shape_of(function))
    return repaired


def repair(value: Any, shape: Shape) -> Any:
    """Mend one value. What needs no mending comes back as the same object."""
    if type(value) is str:
        if "string" in shape.kinds:
            return value if shape.takes_free_text else _match_choice(value, shape)
        value = read_as_json(value, shape)
    if type(value) is dict:
        shape = shape.narrowed_to(value)
        mended = {
            key: new
            for key, item in value.items()
            if type(item) in _MENDABLE and (new := repair(item, shape.child(str(key)))) is not item
        }
        return value | mended if mended else value
    if type(value) in (list, tuple):
        items = [
            repair(item, shape.child(index)) if type(item) in _MENDABLE else item
            for index, item in enumerate(value)
        ]
        return value if all(map(operator.is_, value, items)) else items
    return value


def read_as_json(text: str, shape: Shape) -> Any:
    """Give what the text says as JSON, if the shape has a place for that, and else the text."""
    try:
        value = json_text.parse(text, refuse_duplicates=True)
    except ArgumentError:
        return text
    return value if not isinstance(value, str) and shape.admits_kind_of(value) else text


def read_text(text: str, shape: Shape) -> Any:
    """Type what a person wrote, as in `k=v`: it stays text wherever text can stand."""
    formats = {node.get("format") for node in shape.alternatives if node.get("type") == "string"}
    if formats and formats <= {"date", "date-time", "time", "duration"} and _NUMBERS & shape.kinds:
        return read_as_json(text, Shape.of({"type": "number"}))  # No number is one of those.
    return text if shape.takes_free_text or text in shape.choices else read_as_json(text, shape)


def _match_choice(text: str, shape: Shape) -> str:
    if text in shape.choices:
        return text
    folded = text.casefold()
    matches = {c for c in shape.choices if isinstance(c, str) and c.casefold() == folded}
    return matches.pop() if len(matches) == 1 else text
