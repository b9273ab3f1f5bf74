"""How scalars, collections, unions and values of no declared type are written."""

import contextlib
import dataclasses
import datetime
import functools
import itertools
import operator
import uuid
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, cast

import pydantic_core

from aifn.functions.results import fallbacks
from aifn.functions.results.compiler import Compiler, Memo, Position, Rule, branches, in_python
from aifn.functions.results.fallbacks import CLASSES_BY_NODE_TYPE, LEAVES, LISTS, as_items
from aifn.functions.results.records import limits_fields
from aifn.functions.signature.annotations import Unknown
from aifn.functions.signature.core_schema import (
    ANY,
    FINITE_FLOAT,
    MAPPINGS,
    RECORDS,
    SEQUENCES,
    CoreSchema,
    by_type,
    calling,
    chain,
    fields_of,
    first_of,
    is_required,
    lookup_paths,
    reachable,
    union_members,
    unknown_in,
    without_default,
)
from aifn.functions.signature.parameter import EMPTY
from aifn.schema import text as json_text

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

_LIST_OF_ANY: CoreSchema = {"type": "list of any"}
_DICT_OF_ANY: CoreSchema = {"type": "dict of any"}
_SCALARS: dict[type, CoreSchema] = {
    **dict.fromkeys((str, int, bool, type(None)), ANY),
    float: FINITE_FLOAT,
    json_text.WrittenFloat: ANY,  # A server's number, with every digit that it was sent with.
    Decimal: calling(str),
    uuid.UUID: calling(pydantic_core.to_jsonable_python),
}
_TEMPORAL = dict.fromkeys(
    (datetime.date, datetime.datetime, datetime.time, datetime.timedelta),
    calling(pydantic_core.to_jsonable_python),
)


def inner_node(node: CoreSchema, definitions: Mapping[str, CoreSchema]) -> CoreSchema | None:
    """Look through a node that changes nothing about how its value is written."""
    if node["type"] == "definition-ref":
        return definitions[node["schema_ref"]]
    if node["type"] == "chain":
        last: CoreSchema = node["steps"][-1]
        return last
    return node.get(_INNER_KEYS.get(node["type"], ""))


def record_under(node: CoreSchema, definitions: Mapping[str, CoreSchema]) -> CoreSchema | None:
    """Return the record that a node stands for, under any validators and references."""
    if node["type"] in RECORDS:
        return node
    inner = inner_node(node, definitions)
    return inner and record_under(inner, definitions)


def _scalars(at: Position) -> dict[type, CoreSchema]:
    has_own_times = any(key != "ser_json_bytes" for key, _ in at.settings)
    return _SCALARS if has_own_times else _SCALARS | _TEMPORAL


def leaf(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
    """Write a type that has no parts. A value of another type is written as it is."""
    kind = node["type"]

    def write(value: Any, memo: Memo) -> Any:
        if kind in ("int", "float") and isinstance(value, Decimal | Fraction):
            value = fallbacks.as_number(value)
        return compiler.write(ANY, at, value, memo)

    if kind in ("str", "int", "bool"):
        return first_of({"type": kind, "strict": True}, in_python(write))
    if kind == "enum":
        member = chain(calling(operator.attrgetter("_value_")), by_type({str: ANY, int: ANY}))
        return branches({}, write, {node["cls"]: member})
    classes = CLASSES_BY_NODE_TYPE.get(kind, (str, int))
    return branches({}, write, {cls: each for cls, each in _scalars(at).items() if cls in classes})


def unknown(compiler: Compiler, node: CoreSchema, missing: Unknown, at: Position) -> CoreSchema:
    """Write a value whose type cannot be found, unless it has fields that may be undeclared."""
    listed = {"type": "list", "items_schema": node}

    def write(value: Any, memo: Memo) -> Any:
        cls = _local_class(missing, value)
        schema = compiler.writers.schema_of(cls) if cls else node
        if not unknown_in(schema):
            return compiler.write(schema, at, value, memo)
        if isinstance(value, LEAVES):
            return compiler.write(ANY, at, value, memo)
        if not fallbacks.could_have_fields(value):
            return compiler.write(listed, at, value, memo)
        raise fallbacks.fault(
            f"is declared as {missing.__name__}, which cannot be resolved, so the fields that may "
            "be shown are not known; define or import that type at the top of its module"
        )

    return in_python(write)


def _any(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
    learnt = {cls: compiler.shared(each, at) for cls, each in compiler.writers.learnt[at].items()}
    items, members = compiler.shared(_LIST_OF_ANY, at), compiler.shared(_DICT_OF_ANY, at)
    containers = {list: items, tuple: items, dict: members, **learnt}
    return branches(containers, functools.partial(_write_other, compiler, at), _scalars(at))


def _write_other(compiler: Compiler, at: Position, value: Any, memo: Memo) -> Any:
    """Write a value by what it is."""
    cls, marks = type(value), ("__pydantic_fields__", "__dataclass_fields__", "__attrs_attrs__")
    has_fields = any(hasattr(cls, mark) for mark in marks)
    schema = compiler.writers.schema_of(cls) if has_fields else ANY
    if schema is not ANY:
        compiler.writers.learn(cls, at)
        return compiler.write(schema, at, value, memo)
    plain = _nearer_to_json(compiler, at, value, memo)
    return plain if type(plain) in (str, int, type(None)) else compiler.write(ANY, at, plain, memo)


def _nearer_to_json(compiler: Compiler, at: Position, value: Any, memo: Memo) -> Any:
    if fallbacks.is_missing(value):
        return None
    if isinstance(value, LEAVES):
        with contextlib.suppress(pydantic_core.PydanticSerializationError, TypeError):
            return fallbacks.simplified(value, dict(at.settings))
    elif fallbacks.is_keyed(value) and (
        not fallbacks.is_pandas(value) or fallbacks.has_labels(value)
    ):
        return _with_text_keys(compiler, ANY, at, value, memo)
    elif dataclasses.is_dataclass(type(value)):  # Its fields' types are beyond pydantic.
        return fallbacks.dataclass_members(value)
    elif isinstance(value, LISTS) or fallbacks.is_table(value):
        return as_items(value, compiler.writers.limits)
    elif fallbacks.is_pandas(value):  # A period or an interval.
        return str(value)
    else:
        with contextlib.suppress(Exception):
            plain = fallbacks.as_python(value)
            return fallbacks.write_by_pydantic(value, {}) if plain is value else plain
    raise fallbacks.fault(fallbacks.unwritable(type(value)))


def _plain_list(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
    def build() -> CoreSchema:
        item = node.get("items_schema", ANY)
        items = compiler.node(item[0] if isinstance(item, list) else item, at.inner())
        return {"type": "list", "items_schema": items, "fail_fast": True}

    return compiler.within_depth(at, build)


def _list(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
    def write(value: Any, memo: Memo) -> Any:
        listed = as_items(value, compiler.writers.limits)
        if listed is None:
            return compiler.write_misfit(node, at, value, memo)
        return compiler.write(node, at, listed, memo)

    return branches({list: _plain_list(compiler, node, at)}, write)


def _tuple(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
    declared = node.get("items_schema", [ANY])
    if node.get("variadic_item_index") is not None or not declared:
        return _list(compiler, node if len(declared) == 1 else _LIST_OF_ANY, at)

    def build() -> CoreSchema:
        items = [compiler.node(each, at.inner()) for each in declared]
        return chain({"type": "tuple", "items_schema": items, "fail_fast": True}, calling(list))

    def prepare(value: Any) -> Any:
        listed = as_items(value, compiler.writers.limits)
        return tuple(listed) if listed and len(listed) == len(declared) else _Misfit(listed, value)

    def write(misfit: _Misfit, memo: Memo) -> Any:
        return compiler.write_misfit(node, at, misfit.items or misfit.value, memo)

    return chain(calling(prepare), branches({tuple: compiler.within_depth(at, build)}, write))


@dataclasses.dataclass
class _Misfit:
    items: list[Any] | None
    """What was read of the value, which may be an iterator."""
    value: Any


def _plain_dict(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
    def build() -> CoreSchema:
        values = compiler.node(node.get("values_schema", ANY), at.inner())
        keys = {"type": "str", "strict": True}
        return {"type": "dict", "keys_schema": keys, "values_schema": values, "fail_fast": True}

    return compiler.within_depth(at, build)


def _dict(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
    keys, by_text = node.get("keys_schema", ANY), node | {"keys_schema": ANY}

    def write(value: Any, memo: Memo) -> Any:
        if not fallbacks.is_keyed(value):
            return compiler.write_misfit(node, at, value, memo)
        return compiler.write(by_text, at, _with_text_keys(compiler, keys, at, value, memo), memo)

    is_text = keys["type"] in ("str", "any") and "serialization" not in keys
    return branches({dict: _plain_dict(compiler, node, at)} if is_text else {}, write)


def _with_text_keys(
    compiler: Compiler, keys: CoreSchema, at: Position, value: Any, memo: Memo
) -> dict[str, Any]:
    """Return a mapping or a row as a dictionary whose keys are as JSON writes them."""
    write = compiler.writers.get(keys, at._replace(depth=0))
    pairs = fallbacks.pairs_of(value)
    return fallbacks.distinct([(_key_text(write(key, context=memo)), item) for key, item in pairs])


def _key_text(key: object) -> str:
    if isinstance(key, list):
        return ",".join(map(_key_text, key))
    return key if isinstance(key, str) else json_text.dumps(key)


def _union(compiler: Compiler, node: CoreSchema, at: Position) -> CoreSchema:
    members, sources = union_members(node), compiler.sources
    if not any(limits_fields(each) or "serialization" in each for each in reachable(node, sources)):
        return _any(compiler, ANY, at)

    def write(value: Any, memo: Memo) -> Any:
        if isinstance(value, Iterator) or fallbacks.is_frame(value):
            value = as_items(value, compiler.writers.limits)
        member = _member_for(members, value, sources)
        if member is not None:
            return compiler.write(member, at, value, memo)
        if isinstance(value, LEAVES):
            return compiler.write(ANY, at, value, memo)
        return compiler.write_misfit(node, at, value, memo)

    classes = ((_class_of(each, sources), each) for each in reversed(members))
    return branches({cls: compiler.node(each, at) for cls, each in classes if cls}, write)


def _class_of(node: CoreSchema, definitions: Mapping[str, CoreSchema]) -> type | None:
    """Return the class of a member that is a model or a dataclass."""
    record = record_under(node, definitions)
    return record["cls"] if record and record["type"] != "typed-dict" else None


def _member_for(
    members: list[CoreSchema], value: Any, definitions: Mapping[str, CoreSchema]
) -> CoreSchema | None:
    """Return the member that a value fits best, or `None` if it fits none."""
    ratings = [_fit(member, value, definitions) for member in members]
    best = max(ratings)
    member = members[ratings.index(best)]
    if best == SAME_CONTAINER:  # Its items are wrong, and may be meant for another member.
        return member if any(map(limits_fields, reachable(member, definitions))) else None
    return None if best == NO_FIT else member


def _fit(node: CoreSchema, value: Any, definitions: Mapping[str, CoreSchema]) -> float:
    """Rate how well a value fits a type, from `NO_FIT` to `EXACT`."""
    kind = node["type"]
    if kind == "json-or-python":
        sides = node["json_schema"], node["python_schema"]
        return max(_fit(side, value, definitions) for side in sides)
    inner = inner_node(node, definitions)
    if inner:
        return _fit(inner, value, definitions)
    missing = unknown_in(node)
    if missing:
        return INSTANCE if _local_class(missing, value) else INCOMPLETE
    if kind == "nullable":
        return EXACT if value is None else _fit(node["schema"], value, definitions)
    if kind in ("union", "tagged-union"):
        return max(_fit(member, value, definitions) for member in union_members(node))
    if kind in RECORDS:
        return _fit_record(node, value, definitions)
    if kind in SEQUENCES or kind == "tuple" or kind in MAPPINGS:
        return _fit_container(node, value, definitions)
    if kind == "literal":
        return EXACT if _is_listed(value, node) else NO_FIT
    if kind in CLASSES_BY_NODE_TYPE or "cls" in node:
        classes = CLASSES_BY_NODE_TYPE.get(kind) or [node["cls"]]
        return max(_fit_class(cls, value) for cls in classes)
    return UNCHECKED


def _is_listed(value: object, literal: CoreSchema) -> bool:
    """Return whether a `Literal` has a value. An enum member counts as its own value."""
    plain = getattr(value, "_value_", value)
    options = (getattr(each, "_value_", each) for each in literal["expected"])
    return any(type(plain) is type(option) and plain == option for option in options)


def _fit_class(cls: type, value: object) -> float:
    if not isinstance(value, cls):
        return NO_FIT
    ancestry = type(value).__mro__
    return INSTANCE + 1 / (1 + (ancestry.index(cls) if cls in ancestry else len(ancestry)))


def _fit_record(node: CoreSchema, value: Any, definitions: Mapping[str, CoreSchema]) -> float:
    if node["type"] != "typed-dict" and isinstance(value, node["cls"]):
        return _fit_class(node["cls"], value)
    if node.get("root_model"):
        return min(_fit(node["schema"], value, definitions), LOOK_ALIKE)
    if not fallbacks.could_have_fields(value):
        return NO_FIT
    members, fields, config = fallbacks.as_dict(value), fields_of(node), node.get("config", {})
    present: dict[str, Any] = {}
    for name, field in fields.items():
        for key, *_ in lookup_paths(name, field, config):
            held = getattr(value, key, EMPTY) if members is None else members.get(key, EMPTY)
            if held is not EMPTY:
                present[name] = held
    if fields and not present and members is None:
        return NO_FIT
    is_missing = any(is_required(field) for name, field in fields.items() if name not in present)
    wrong_tag = any(_is_wrong_tag(fields[name], held) for name, held in present.items())
    share = 1 - 1 / (1 + len(present))
    return (INCOMPLETE if is_missing or wrong_tag else LOOK_ALIKE) + share


def _is_wrong_tag(field: CoreSchema, value: object) -> bool:
    node = without_default(field["schema"])
    return node["type"] == "literal" and not _is_listed(value, node)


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
        nodes = declared if isinstance(declared, list) else [declared]  # A tuple has several.
        pairs = list(zip(itertools.cycle(nodes), cast(Iterable[Any], value), strict=False))
    worst = min((_fit(n, item, definitions) for n, item in pairs if n), default=EXACT)
    if worst == UNCHECKED:  # `dict[str, Any]` describes any dictionary in full.
        return EXACT
    return max(worst, SAME_CONTAINER)


def _local_class(missing: Unknown, value: object) -> type | None:
    """Find a class that was defined in a function, among those of one of its instances."""
    classes = type(value).__mro__
    return next((c for c in classes if f"{c.__module__}.{c.__qualname__}" == missing.home), None)


CONTAINERS: dict[str, Rule] = {
    **dict.fromkeys(SEQUENCES, _list),
    **dict.fromkeys(MAPPINGS, _dict),
    "tuple": _tuple,
    "union": _union,
    "tagged-union": _union,
    "any": _any,
    "list of any": _plain_list,
    "dict of any": _plain_dict,
}
