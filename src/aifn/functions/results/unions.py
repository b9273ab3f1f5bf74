"""Choosing the member of a union by which a returned value is written."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from aifn.functions.core_schemas import MAPPINGS, RECORDS, SEQUENCES, Node, union_members
from aifn.functions.results.leaves import CLASSES_BY_NODE_TYPE
from aifn.functions.results.records import LISTS, Record, could_have_fields, tuple_fields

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


def inner_node(node: Node, definitions: Mapping[str, Node]) -> Node | None:
    """Look through a node that changes nothing about how its value is written."""
    if node["type"] == "definition-ref":
        return definitions[node["schema_ref"]]
    if node["type"] == "chain":
        last: Node = node["steps"][-1]
        return last
    return node.get(_INNER_KEYS.get(node["type"], ""))


def fit(node: Node, value: Any, definitions: Mapping[str, Node]) -> float:
    """Rate how well a value fits a type, from `NO_FIT` to `EXACT`."""
    kind = node["type"]
    if kind == "json-or-python":
        return max(fit(node[side], value, definitions) for side in ("json_schema", "python_schema"))
    if inner := inner_node(node, definitions):
        return fit(inner, value, definitions)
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


def _fit_record(node: Node, value: Any, definitions: Mapping[str, Node]) -> float:
    if node["type"] != "typed-dict" and isinstance(value, node["cls"]):
        return _fit_class(node["cls"], value)
    if node.get("root_model"):
        return min(fit(node["schema"], value, definitions), LOOK_ALIKE)
    if not could_have_fields(value):
        return NO_FIT
    record = Record(node, value)
    if record.is_unrelated:
        return NO_FIT
    share = 1 - 1 / (1 + len(record.present))
    tags = (_tag(record.fields[name]["schema"]) for name in record.present)
    wrong_tag = any(
        tag is not None and fit(tag, held, definitions) == NO_FIT
        for tag, held in zip(tags, record.present.values(), strict=True)
    )
    return (INCOMPLETE if record.missing or wrong_tag else LOOK_ALIKE) + share


def _tag(node: Node) -> Node | None:
    node = node["schema"] if node["type"] == "default" else node
    return node if node["type"] == "literal" else None


def _fit_container(node: Node, value: Any, definitions: Mapping[str, Node]) -> float:
    if node["type"] in MAPPINGS:
        if not isinstance(value, Mapping):
            return NO_FIT
        pairs = [(node.get("values_schema"), item) for item in value.values()]
    elif not isinstance(value, LISTS):
        return NO_FIT
    elif isinstance(value, Iterator):
        return UNCHECKED
    else:
        items: list[Any] = [*cast(Iterable[Any], value)]
        pairs = list(zip(item_nodes(node, len(items)), items, strict=True))
    worst = min((fit(n, item, definitions) for n, item in pairs if n), default=EXACT)
    if worst == UNCHECKED:  # `dict[str, Any]` describes any dictionary in full.
        return EXACT
    return max(worst, SAME_CONTAINER)


def item_nodes(node: Node, count: int) -> list[Node | None]:
    """Give the declared type of each item of a list, a tuple or a named tuple."""
    listed = node.get("items_schema")
    if fields := tuple_fields(node):
        listed = [field["schema"] for field in fields]
    if not isinstance(listed, list):
        return [listed] * count
    if (at := node.get("variadic_item_index")) is not None:
        listed = [*listed[:at], *[listed[at]] * (count - len(listed) + 1), *listed[at + 1 :]]
    return [*listed, *[None] * count][:count]
