"""The parts of messages that quote a JSON value or name a key."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from aifn.functions.json.shape import Shape
from aifn.functions.json.text import kind_of
from aifn.functions.wording import did_you_mean, join

_LONGEST_VALUE = 60


def unknown_key(key: str, shape: Shape, given: object) -> str:
    """Say that an object has no such key, and what may have been meant."""
    present = given if isinstance(given, Mapping) else {}
    unused = [name for name in shape.properties if name not in present]
    if suggestion := did_you_mean(key, unused):
        return f"unknown key{suggestion}"
    if known := list(shape.properties):
        return f"unknown key; the keys are {join(known, 'and')}"
    return "unknown key; no keys are accepted here" if "object" in shape.kinds else "unknown key"


def suggest_choice(value: object, shape: Shape) -> str:
    """Return a sentence ending that suggests the choice nearest to a string, or nothing."""
    if not isinstance(value, str):
        return ""
    return did_you_mean(value, (choice for choice in shape.choices if isinstance(choice, str)))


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
            if count:
                yield ", "
            if is_object:
                yield f"{_scalar(key)}: "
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
    if isinstance(value, float) and repr(value)[-1].isdigit():  # Not `nan` or `inf`.
        return repr(value)
    return json.dumps(value)
