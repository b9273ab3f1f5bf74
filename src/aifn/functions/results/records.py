"""Reading the declared fields out of whatever a tool returned in a class's place."""

from collections import deque
from collections.abc import Iterator, Mapping, MappingView
from functools import cached_property
from typing import Any, Self

import pydantic_core

from aifn.functions.core_schemas import Node, declared_extra, field_list, fields_of
from aifn.functions.results.leaves import LEAVES
from aifn.functions.results.place import Place
from aifn.functions.wording import join, type_name

UNSET: Any = pydantic_core.PydanticUndefined
LISTS = (list, tuple, set, frozenset, deque, range, MappingView, Iterator)


def is_keyed(value: object) -> bool:
    """Recognise a mapping, or a database row that works like one."""
    cls = type(value)
    return isinstance(value, Mapping) or (hasattr(cls, "keys") and hasattr(cls, "__getitem__"))


def could_have_fields(value: object) -> bool:
    """Say whether a value is more than a scalar or a plain list."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return True
    return not isinstance(value, LEAVES) and not isinstance(value, LISTS)


def tuple_fields(node: Node) -> list[Node]:
    """List the fields of a named tuple, and none for any other type."""
    if node["type"] == "call":  # As older pydantic has it.
        return list(node["arguments_schema"]["arguments_schema"])
    return list(node["fields"]) if node["type"] == "named-tuple" else []


def declared_items(fields: list[Node], value: Any, place: Place) -> Any:
    """Give only what a named tuple declares, out of a longer row or of something with fields."""
    if not could_have_fields(value):
        return value[: len(fields)] if isinstance(value, list | tuple) else value
    by_name = {field["name"]: field for field in fields}
    record = Record({"type": "typed-dict", "fields": by_name}, value).completed(place)
    return [item for _, _, _, item in record.to_write(place)]


class Record:
    """An instance, mapping or object, seen through the fields of a declared class."""

    def __init__(self, node: Node, value: Any) -> None:
        self.node = node
        self.value = value
        self.fields = {n: f for n, f in fields_of(node).items() if not f.get("init_only")}
        self._is_instance = node["type"] != "typed-dict" and isinstance(value, node["cls"])
        self._keys = set(value.keys()) if not self._is_instance and is_keyed(value) else None

    def get(self, name: str, field: Node) -> Any:
        """Give a field's value, or `UNSET`. A mapping may use the name or an alias."""
        if self._keys is None:
            return getattr(self.value, name, UNSET)
        key = next((key for key in _names(name, field) if key in self._keys), None)
        return UNSET if key is None else self.value[key]

    @cached_property
    def present(self) -> dict[str, Any]:
        """The fields that the value has."""
        values = {name: self.get(name, field) for name, field in self.fields.items()}
        return {name: value for name, value in values.items() if value is not UNSET}

    @cached_property
    def missing(self) -> list[str]:
        """The required fields that it lacks."""
        return [
            name
            for name, field in self.fields.items()
            if name not in self.present
            and field["schema"]["type"] != "default"
            and field.get("required", True)
            and field.get("init", True)
            and not field.get("serialization_exclude")
        ]

    @property
    def is_unrelated(self) -> bool:
        """Whether it is an object that shares nothing with the class."""
        return (
            bool(self.fields) and not self.present and self._keys is None and not self._is_instance
        )

    def extras(self) -> dict[Any, Any]:
        """Give the keys beyond the fields, where the class allows any."""
        if declared_extra(self.node) != "allow":
            return {}
        if self._keys is None:
            return getattr(self.value, "__pydantic_extra__", None) or {}
        known = {key for name, field in self.fields.items() for key in _names(name, field)}
        return {key: self.value[key] for key in self.value.keys() if key not in known}  # noqa: SIM118

    def completed(self, place: Place) -> Self:
        """Give this record, unless it lacks a required field or would be written empty."""
        declared = getattr(self.node.get("cls"), "__name__", "its type")
        if self.missing:
            raise place.at(self.missing[0]).error(
                f"is missing: {declared} requires it, and the tool returned "
                f"{type_name(type(self.value))}"
            )
        if self._keys and self.fields and not self.present and not self.extras():
            keys = join(sorted(map(str, self._keys)), "and")
            raise place.error(f"has none of the fields of {declared}; its keys are {keys}")
        return self

    def to_write(self, place: Place) -> Iterator[tuple[str, str, Node, Any]]:
        """Yield the name, key, node and value of each field, and then of each computed field."""
        for name, field in self.fields.items():
            value = self.present.get(name, field["schema"].get("default", UNSET))
            if value is not UNSET and value is not pydantic_core.MISSING and is_kept(field, value):
                yield name, field.get("serialization_alias", name), field["schema"], value
        for field in field_list(self.node).get("computed_fields", ()):
            name = field["property_name"]
            key = field.get("alias") or name
            try:
                value = self.get(name, field)
                value = getattr(self.instance, name) if value is UNSET else value
            except Exception as error:
                raise place.at(key).error(f"could not be computed: {error!r}") from error
            if is_kept(field, value):
                yield name, key, field["return_schema"], value

    @cached_property
    def instance(self) -> Any:
        """The value as an instance, for the class's own serializers and computed fields."""
        if self._is_instance or self.node["type"] == "typed-dict":
            return self.value
        cls = self.node["cls"]
        instance = cls.model_construct() if self.node["type"] == "model" else cls.__new__(cls)
        for name, value in self.present.items():
            object.__setattr__(instance, name, value)
        return instance


def is_kept(field: Node, value: object) -> bool:
    """Say whether a field is written when it has this value."""
    exclude_if = field.get("serialization_exclude_if")
    return not (field.get("serialization_exclude") or (exclude_if and exclude_if(value)))


def _names(name: str, field: Node) -> list[str]:
    aliases = (field.get(key) for key in ("serialization_alias", "validation_alias", "alias"))
    return [name, *(alias for alias in aliases if isinstance(alias, str))]
