"""Choosing the member of a union by which a returned value is written."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from aifn.functions.results.fallbacks import CLASSES_BY_NODE_TYPE, LISTS, as_dict, could_have_fields
from aifn.functions.results.records import limits_fields
from aifn.functions.signature.annotations import Unknown
from aifn.functions.signature.core_schema import (
    MAPPINGS,
    RECORDS,
    SEQUENCES,
    CoreSchema,
    fields_of,
    is_required,
    lookup_paths,
    reachable,
    union_members,
    unknown_in,
    without_default,
)
from aifn.functions.signature.parameter import EMPTY

# A record that lacks a field outranks a dictionary of the wrong values: a row meant for that
# record must end in an error rather than be written whole.
NO_FIT, SAME_CONTAINER, INCOMPLETE, UNCHECKED, LOOK_ALIKE, INSTANCE, EXACT = 0, 1, 2, 3, 4, 5, 6

_INNER_KEYS = {
    "default": "schema",
    "custom-error": "schema",
    "json": "schema",
    "function-before": "schema",
    "function-after": "schema",
    "function-wrap": "schema",
    "lax-or-strict": "strict_schema",
    "json-or-python": "json_schema",
}


def inner_node(node: CoreSchema, definitions: Mapping[str, CoreSchema]) -> CoreSchema | None:
    """Look through a node that changes nothing about how its value is written."""
    if node["type"] == "definition-ref":
        return definitions[node["schema_ref"]]
    if node["type"] == "chain":
        last: CoreSchema = node["steps"][-1]
        return last
    return node.get(_INNER_KEYS.get(node["type"], ""))


def class_of(node: CoreSchema, definitions: Mapping[str, CoreSchema]) -> type | None:
    """Return the class of a member that is a model or a dataclass."""
    while node["type"] not in RECORDS and (inner := inner_node(node, definitions)):
        node = inner
    return node["cls"] if node["type"] in ("model", "dataclass") else None


def local_class(missing: Unknown, value: object) -> type | None:
    """Find a class that was defined in a function, among those of one of its instances."""
    classes = type(value).__mro__
    return next((c for c in classes if f"{c.__module__}.{c.__qualname__}" == missing.home), None)


def member_for(
    members: list[CoreSchema], value: Any, definitions: Mapping[str, CoreSchema]
) -> CoreSchema | None:
    """Return the member that a value fits best, or `None` if it fits none."""
    ratings = [fit(member, value, definitions) for member in members]
    best = max(ratings)
    member = members[ratings.index(best)]
    if best == SAME_CONTAINER:  # Its items are wrong, and may be meant for another member.
        return member if any(map(limits_fields, reachable(member, definitions))) else None
    return None if best == NO_FIT else member


def fit(node: CoreSchema, value: Any, definitions: Mapping[str, CoreSchema]) -> float:
    """Rate how well a value fits a type, from `NO_FIT` to `EXACT`."""
    kind = node["type"]
    if kind == "json-or-python":
        return max(fit(node[side], value, definitions) for side in ("json_schema", "python_schema"))
    if inner := inner_node(node, definitions):
        return fit(inner, value, definitions)
    if missing := unknown_in(node):
        return INSTANCE if local_class(missing, value) else INCOMPLETE
    if kind == "nullable":
        return EXACT if value is None else fit(node["schema"], value, definitions)
    if kind in ("union", "tagged-union"):
        return max(fit(member, value, definitions) for member in union_members(node))
    if kind in RECORDS:
        return _fit_record(node, value, definitions)
    if kind in SEQUENCES or kind == "tuple" or kind in MAPPINGS:
        return _fit_container(node, value, definitions)
    if kind == "literal":
        return EXACT if any(_is_same(value, option) for option in node["expected"]) else NO_FIT
    if kind in CLASSES_BY_NODE_TYPE or "cls" in node:
        return max(
            _fit_class(cls, value) for cls in CLASSES_BY_NODE_TYPE.get(kind) or [node["cls"]]
        )
    return UNCHECKED


def _is_same(value: object, option: object) -> bool:
    value, option = getattr(value, "_value_", value), getattr(option, "_value_", option)
    return type(value) is type(option) and value == option


def _fit_class(cls: type, value: object) -> float:
    if not isinstance(value, cls):
        return NO_FIT
    ancestry = type(value).__mro__
    return INSTANCE + 1 / (1 + (ancestry.index(cls) if cls in ancestry else len(ancestry)))


def _fit_record(node: CoreSchema, value: Any, definitions: Mapping[str, CoreSchema]) -> float:
    if node["type"] != "typed-dict" and isinstance(value, node["cls"]):
        return _fit_class(node["cls"], value)
    if node.get("root_model"):
        return min(fit(node["schema"], value, definitions), LOOK_ALIKE)
    if not could_have_fields(value):
        return NO_FIT
    members, fields, config = as_dict(value), fields_of(node), node.get("config", {})
    present: dict[str, Any] = {}
    for name, field in fields.items():
        for key, *_ in lookup_paths(name, field, config):
            held = getattr(value, key, EMPTY) if members is None else members.get(key, EMPTY)
            if held is not EMPTY:
                present[name] = held
    if fields and not present and members is None:
        return NO_FIT
    is_missing = any(is_required(field) for name, field in fields.items() if name not in present)
    tags = ((_tag(fields[name]["schema"]), held) for name, held in present.items())
    wrong_tag = any(tag and fit(tag, held, definitions) == NO_FIT for tag, held in tags)
    share = 1 - 1 / (1 + len(present))
    return (INCOMPLETE if is_missing or wrong_tag else LOOK_ALIKE) + share


def _tag(node: CoreSchema) -> CoreSchema | None:
    node = without_default(node)
    return node if node["type"] == "literal" else None


def _fit_container(node: CoreSchema, value: Any, definitions: Mapping[str, CoreSchema]) -> float:
    if node["type"] in MAPPINGS:
        if not isinstance(value, Mapping):
            return NO_FIT
        pairs = [(node.get("values_schema"), item) for item in value.values()]
    elif not isinstance(value, LISTS):
        return NO_FIT
    elif isinstance(value, Iterator):
        return UNCHECKED
    else:
        declared = node.get("items_schema")
        nodes = (
            itertools.cycle(declared or [None])
            if isinstance(declared, list)
            else itertools.repeat(declared)
        )
        pairs = list(zip(nodes, cast(Iterable[Any], value), strict=False))
    worst = min((fit(n, item, definitions) for n, item in pairs if n), default=EXACT)
    if worst == UNCHECKED:  # `dict[str, Any]` describes any dictionary in full.
        return EXACT
    return max(worst, SAME_CONTAINER)
