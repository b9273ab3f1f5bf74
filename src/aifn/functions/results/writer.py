"""Writing a value as JSON by its declared type.

pydantic's serializer trusts a value to be of its type: given a dictionary in a model's place it
writes every key, and inside a model it turns NaN into null. This walks the same core schema, runs
the same serializer functions, and trusts nothing.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import pydantic_core
from pydantic import BaseModel

from aifn.functions import json_text
from aifn.functions.content import AIContent
from aifn.functions.core_schemas import (
    MAPPINGS,
    RECORDS,
    SEQUENCES,
    Node,
    field_list,
    fields_of,
    split_definitions,
    union_members,
)
from aifn.functions.errors import ResultError
from aifn.functions.inspection.adapters import core_schema_of
from aifn.functions.limits import Limits
from aifn.functions.results import leaves, serializers
from aifn.functions.results.draining import drain
from aifn.functions.results.place import ROOT, Place
from aifn.functions.results.records import (
    LISTS,
    Record,
    could_have_fields,
    declared_items,
    is_kept,
    is_keyed,
    tuple_fields,
)
from aifn.functions.results.unions import INCOMPLETE, NO_FIT, fit, inner_node, item_nodes
from aifn.functions.wording import type_name

ANY: Node = {"type": "any"}

_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_SCALAR_NODES = frozenset({"str", "int", "bool", "float", "none", "literal"})


def any_to_json(value: object, limits: Limits | None = None) -> Any:
    """Write a value that has no declared type."""
    return Writer({}, limits or Limits()).to_json(ANY, value)


class Writer:
    """Writes values by the nodes of one core schema."""

    def __init__(
        self, definitions: Mapping[str, Node], limits: Limits, omit_nulls: bool = False
    ) -> None:
        self._definitions = definitions
        self._limits = limits
        self._omit_nulls = omit_nulls

    def to_json(self, node: Node, value: object) -> Any:
        """Write a whole result."""
        try:
            return self.write(node, value, ROOT)
        except RecursionError:
            raise ResultError("contains itself, or is nested too deeply to write") from None

    def write(self, node: Node, value: Any, place: Place) -> Any:
        """Write a value by its declared type, or as it is if it is of another."""
        while True:
            if (serializer := node.get("serialization")) and serializers.applies(serializer, value):
                return self._write_serialized(node, serializer, value, place)
            kind = node["type"]
            if kind == "any":
                return self.write_any(value, place)
            if type(value) in _AS_THEY_ARE and kind in _SCALAR_NODES:
                return value
            if kind == "nullable" and value is None:
                return None
            inner = node["schema"] if kind == "nullable" else inner_node(node, self._definitions)
            if kind in ("union", "tagged-union"):
                inner = self._member_for(node, value)
            if inner is None:
                return self._write_as(node, value, place)
            node = inner

    def _member_for(self, union: Node, value: object) -> Node:
        rated = [(fit(member, value, self._definitions), member) for member in union_members(union)]
        rating, member = max(rated, key=lambda pair: pair[0])
        if rating != NO_FIT:
            return member
        rows = value[:1] if isinstance(value, list | tuple) else ()
        return next((m for _, m in rated for row in rows if self._stands_for_record(m, row)), ANY)

    def _write_as(self, node: Node, value: Any, place: Place) -> Any:
        kind = node["type"]
        if kind in RECORDS and not isinstance(value, AIContent):
            return self._write_record(node, value, place)
        if fields := tuple_fields(node):
            return self._write_sequence(node, declared_items(fields, value, place), place)
        if kind in SEQUENCES or kind == "tuple":
            return self._write_sequence(node, value, place)
        if kind in MAPPINGS and is_keyed(value):
            return self._write_members(value, place, node)
        if kind in ("int", "float") and isinstance(value, Decimal | Fraction):
            return self.write_any(leaves.as_number(value), place)
        return self.write_any(value, place)

    def _write_serialized(self, node: Node, serializer: Node, value: Any, place: Place) -> Any:
        bare = {key: part for key, part in node.items() if key != "serialization"}
        if serializer["type"] not in serializers.FUNCTIONS:
            return self.write(serializer if serializer["type"] == "any" else bare, value, place)
        if serializers.is_pydantics_own(serializer):
            if serializers.holds_secret(bare):
                return None if value is None else self.write_any(leaves.masked(value), place)
            if node["type"] in ("json-or-python", "lax-or-strict") and "schema" in serializer:
                return self.write(bare, value, place)  # A collection, to be written as a list.
        elif node["type"] in ("model", "dataclass"):
            if not could_have_fields(value) or (record := Record(node, value)).is_unrelated:
                return self.write(bare, value, place)
            value = record.completed(place).instance
        return self._run_serializer(bare, serializer, value, place)

    def _run_serializer(self, bare: Node, serializer: Node, value: Any, place: Place) -> Any:
        default = functools.partial(self.write, serializer.get("schema", bare), place=place)
        try:
            result = serializers.run(serializer, value, place, default, self._omit_nulls)
        except (ResultError, RecursionError):
            raise
        except Exception as error:
            if serializers.is_pydantics_own(serializer):
                return self.write(bare, value, place)
            raise place.error(f"failed in its serializer: {error!r}") from error
        return self.write(serializer.get("return_schema", ANY), result, place)

    def _write_sequence(self, node: Node, value: Any, place: Place) -> Any:
        if not isinstance(value, LISTS):
            item = node.get("items_schema")
            if isinstance(item, dict) and self._stands_for_record(item, value):
                return self.write(item, value, place)
            if isinstance(value, leaves.LEAVES) or is_keyed(value) or _has_own_schema(value):
                return self.write_any(value, place)
            plain = iter(value) if _is_plainly_iterable(value) else leaves.as_python(value)
            if not isinstance(plain, LISTS):
                return self.write_any(value, place)
            value = plain
        items = self._items_of(value, place)
        nodes = item_nodes(node, len(items))
        return [self._write_at(nodes[i] or ANY, item, place, i) for i, item in enumerate(items)]

    def _write_at(self, node: Node, value: Any, place: Place, step: str | int) -> Any:
        """Write a member. Most are scalars, which need no place."""
        if type(value) in _AS_THEY_ARE and node is ANY:
            return value
        return self.write(node, value, place.at(step))

    def _stands_for_record(self, node: Node, value: object) -> bool:
        """Spot one row where a list was declared, or the reverse, so that neither can leak."""
        return could_have_fields(value) and fit(node, value, self._definitions) > INCOMPLETE

    def _items_of(self, value: Any, place: Place) -> list[Any]:
        self._check_depth(place)
        if isinstance(value, set | frozenset):
            try:
                return sorted(value)  # Sorted, so that a result is the same from run to run.
            except TypeError:
                return sorted(value, key=lambda item: json_text.dumps(self.write_any(item, place)))
        if isinstance(value, list | tuple):
            return list(value)
        try:
            return drain(iter(value), self._limits)
        except ResultError as error:
            raise place.error(error.message) from None

    def _write_members(self, value: Any, place: Place, node: Node = ANY) -> dict[str, Any]:
        self._check_depth(place)
        keys, values = node.get("keys_schema", ANY), node.get("values_schema", ANY)
        members: dict[str, Any] = {}
        for key in value.keys():  # noqa: SIM118 - A database row iterates over its values.
            is_text = type(key) is str and keys is ANY
            text = key if is_text else self._key_text(self.write(keys, key, place))
            if text in members:
                raise place.at(text).error("stands for two different keys")
            members[text] = self._write_at(values, value[key], place, text)
        return members

    def _key_text(self, key: object) -> str:
        if isinstance(key, list):
            return ",".join(map(self._key_text, key))
        return key if isinstance(key, str) else json_text.dumps(key)

    def _write_record(self, node: Node, value: Any, place: Place) -> Any:
        config = {"ser_json_bytes": "utf8"} if node["type"] == "model" else dict(place.config)
        place = place._replace(config=config | node.get("config", {}))
        if node.get("root_model"):
            root = value.root if isinstance(value, node["cls"]) else value
            return self.write(node["schema"], root, place._replace(record=Record(node, value)))
        if not could_have_fields(value):
            return self._write_misplaced(node, value, place)
        record = Record(node, value)
        if record.is_unrelated and not record.missing:
            return self.write_any(value, place)
        self._check_depth(place)
        writer, own = self._subclass_of(record)
        written = dict(self._write_fields(record.completed(place), place, writer, own))
        if not self._has_other_serializer(record, own):
            return written
        # The subclass has the last word on each declared field, and can add none.
        whole = writer.write(own, value, place)
        return {k: v for k, v in whole.items() if k in written} if type(whole) is dict else whole

    def _has_other_serializer(self, record: Record, own: Node) -> bool:
        if not (found := serializers.authors_own(own)):
            return False
        return bool(found - serializers.authors_own(self._record_of(record.node["cls"])[1]))

    def _write_misplaced(self, node: Node, value: Any, place: Place) -> Any:
        if not isinstance(value, LISTS):
            return self.write_any(value, place)
        return [
            self.write(node if self._stands_for_record(node, item) else ANY, item, place.at(index))
            for index, item in enumerate(self._items_of(value, place))
        ]

    def _write_fields(
        self, record: Record, place: Place, own_writer: "Writer", own_node: Node
    ) -> Iterator[tuple[str, Any]]:
        own_fields = fields_of(own_node) if own_node else {}
        for name, key, node, value in record.to_write(place):
            own = own_fields.get(name)
            if (value is None and self._omit_nulls) or (own and not is_kept(own, value)):
                continue
            at = Place((*place.path, key), place.config, record, name)
            if own and serializers.authors_own(own["schema"]) - serializers.authors_own(node):
                yield key, own_writer.write(own["schema"], value, at)
            else:
                yield key, self.write(node, value, at)
        if extras := record.extras():
            extras_node = {"values_schema": field_list(record.node).get("extras_schema", ANY)}
            yield from self._write_members(extras, place, extras_node).items()

    def _subclass_of(self, record: Record) -> "tuple[Writer, Node]":
        """Give the record as a returned subclass has it, since that may redact or exclude."""
        cls, declared = record.value.__class__, record.node.get("cls", object)
        is_subclass = cls is not declared and declared in cls.__mro__
        return self._record_of(cls) if is_subclass and _has_own_schema(record.value) else (self, {})

    def _record_of(self, cls: Any) -> "tuple[Writer, Node]":
        root, definitions = split_definitions(_schema_of_class(cls) or ANY)
        while inner := inner_node(root, definitions):
            root = inner
        writer = type(self)(definitions, self._limits, self._omit_nulls)
        return writer, root if root["type"] in RECORDS else {}

    def write_any(self, value: Any, place: Place) -> Any:
        """Write a value by what it is."""
        if type(value) in _AS_THEY_ARE or (type(value) is float and math.isfinite(value)):
            return value
        if type(value) is dict:
            return self._write_members(value, place)
        if type(value) is list:
            return self._write_sequence(ANY, value, place)
        if isinstance(value, leaves.LEAVES):
            return self._write_leaf(value, place)
        if _has_own_schema(value):
            return self._write_instance(value, place)
        if isinstance(value, Mapping) or (is_keyed(value) and not hasattr(value, "__array__")):
            return self._write_members(value, place)
        if isinstance(value, LISTS):
            return self._write_sequence(ANY, value, place)
        try:
            plain = leaves.as_python(value)
            if plain is value:
                plain = leaves.write_by_pydantic(value, place.config)
        except Exception:
            return self.write_unknown(value, place)
        return self.write_any(plain, place)

    def write_unknown(self, value: object, place: Place) -> Any:
        """Deal with a value that has no JSON form."""
        raise place.error(
            f"is of type {type_name(type(value))}, which cannot be JSON; return plain data, or "
            "declare a return type that lists its fields"
        )

    def _write_leaf(self, value: Any, place: Place) -> Any:
        try:
            plain = leaves.simplified(value, place)
        except (pydantic_core.PydanticSerializationError, TypeError):
            return self.write_unknown(value, place)
        return self.write_any(plain, place)

    def _write_instance(self, value: Any, place: Place) -> Any:
        if isinstance(value, AIContent):
            place = place._replace(config={})
        elif schema := _schema_of_class(value.__class__):
            root, definitions = split_definitions(schema)
            writer = type(self)(definitions, self._limits, self._omit_nulls)
            return writer.write(root, value, place)
        if not dataclasses.is_dataclass(value):
            return self.write_unknown(value, place)
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        kept = {name: v for name, v in fields.items() if v is not None or not self._omit_nulls}
        return self._write_members(kept, place)

    def _check_depth(self, place: Place) -> None:
        if len(place.path) >= self._limits.max_depth:
            raise place._replace(path=place.path[:3]).error(
                "contains itself, or is nested deeper than the limit of "
                f"{self._limits.max_depth} levels (max_depth)"
            )


def _has_own_schema(value: object) -> bool:
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_dataclass or isinstance(value, BaseModel)


@functools.lru_cache(maxsize=256)
def _schema_of_class(cls: type) -> Node | None:
    try:
        return core_schema_of(cls, loosely=True)
    except Exception:  # Its fields' types are beyond pydantic, so the values speak for themselves.
        return None


def _is_plainly_iterable(value: object) -> bool:
    return hasattr(type(value), "__iter__") and not hasattr(type(value), "tolist")
