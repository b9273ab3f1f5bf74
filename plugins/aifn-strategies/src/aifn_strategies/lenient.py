"""The `lenient` argument marshaller: the default repairs, and the habits of small models."""

import re
from collections import Counter
from typing import Any

import aifn

_BOOLEANS = {
    **dict.fromkeys(("yes", "y", "true", "on"), True),
    **dict.fromkeys(("no", "n", "false", "off"), False),
}
# Only words that say nothing of their own: `{"exclude": {"ids": [1]}}` does not mean `ids=[1]`.
_WRAPPER = re.compile(
    r".*(?:arguments|args|parameters|params|inputs?|request)"
    r"|properties|data|payload|body|fields|values?|json|object|wrapper"
)
_MOST_ROUNDS = 32


def lenient(arguments: dict[str, Any], function: aifn.AIFunctionDeclaration) -> dict[str, Any]:
    """Also repair key case, yes/no booleans, a single value for a list, and wrapper objects."""
    shape = aifn.Shape.of(function.json_schema)
    if arguments.get("name") == function.name and "name" not in shape.properties:
        # The model has sent the whole call, as in {"name": ..., "arguments": {...}}.
        rest = {key: value for key, value in arguments.items() if key != "name"}
        if _wrapped(rest, shape, function.name) is not None:
            arguments = rest
    # One mending can uncover the next: JSON in a string, under a misspelt key, inside a wrapper.
    for _ in range(_MOST_ROUNDS):
        repaired = aifn.repair_arguments(arguments, function)
        arguments = _mend(repaired, shape, function.name)
        if arguments == repaired:
            break
    return arguments


def _mend(value: Any, shape: aifn.Shape, name: str) -> Any:
    """Mend a value. `name` is its key, or for the whole the tool's name."""
    if type(value) is str and "boolean" in shape.kinds and "string" not in shape.kinds:
        value = _BOOLEANS.get(value.strip().casefold(), value)
    if _is_lone_item(value, shape):
        return [value]
    if type(value) is list:
        return [_mend(item, shape.child(index), name) for index, item in enumerate(value)]
    if type(value) is not dict or "object" not in shape.kinds:
        return value
    renamed = _renamed(value, shape)
    if renamed.keys() != value.keys():
        return renamed
    inner = _wrapped(value, shape, name)
    if inner is not None:
        return inner
    shape = shape.narrowed_to(value)
    return {key: _mend(item, shape.child(key), key) for key, item in value.items()}


def _is_lone_item(value: object, shape: aifn.Shape) -> bool:
    if "array" not in shape.kinds or shape.admits_kind_of(value):
        return False
    if isinstance(value, str):  # A list that failed to parse is not one item, nor is "" any.
        return bool(value.strip()) and not value.lstrip().startswith("[")
    return isinstance(value, int | float | dict)


def _folded(key: str) -> str:
    return re.sub(r"[\s_-]", "", str(key)).casefold()


def _renamed(members: dict[str, Any], shape: aifn.Shape) -> dict[str, Any]:
    """Rename each key that has no place of its own and could be only one of the named keys."""
    names = Counter(map(_folded, shape.properties))
    given = Counter(map(_folded, members))
    meant = {_folded(name): name for name in shape.properties}

    def name_for(key: str) -> str:
        is_plain = names[_folded(key)] == given[_folded(key)] == 1
        return meant[_folded(key)] if is_plain and not shape.child(key).kinds else key

    return {name_for(key): value for key, value in members.items()}


def _wrapped(members: dict[str, Any], shape: aifn.Shape, name: str) -> dict[str, Any] | None:
    """Give the object inside `{"arguments": {...}}`, where that key has no place of its own."""
    if len(members) != 1:
        return None
    [(key, inner)] = members.items()
    if shape.child(key).kinds:
        return None
    if isinstance(inner, str):
        schema = {"properties": {"inner": {"type": "object"}}}
        holder = aifn.AIFunctionDeclaration("wrapper", json_schema=schema)
        inner = aifn.repair_arguments({"inner": inner}, holder)["inner"]
    if not isinstance(inner, dict):
        return None
    folded = _folded(key)
    is_wrapper = _folded(name) in (folded, f"{folded}s") or _WRAPPER.fullmatch(folded)
    return inner if is_wrapper else None
