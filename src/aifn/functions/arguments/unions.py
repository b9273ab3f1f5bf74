"""Keeping the work on a union in proportion to the size of the value.

pydantic tries every member in full. For `And | Or | Eq`, where members hold the union again, that
doubles the work at each level. So a member first looks at an object's tag and keys alone. Where
that cannot tell the members apart, the number of attempts is limited.
"""

import contextvars
import itertools
from collections.abc import Callable, Mapping, ValuesView
from typing import Any, NamedTuple

from aifn.common.errors import ArgumentError
from aifn.common.scoped import Scoped
from aifn.functions.arguments.fallbacks import exact_leaf
from aifn.functions.signature.core_schema import (
    ANY,
    RECORDS,
    CoreSchema,
    declared_extra,
    field_list,
    fields_of,
    first_of,
    lookup_paths,
    references,
)

_SPARE_ATTEMPTS = 2000
_ATTEMPTS_PER_CONTAINER = 16

_attempts_left: contextvars.ContextVar[list[int]] = contextvars.ContextVar("attempts")


class Outline(NamedTuple):
    """What can be seen of a record without validating any of its parts."""

    keys: set[str]
    required: set[str]
    tags: dict[str, CoreSchema]
    """The literal of each field that has one."""
    is_closed: bool

    def excludes(self, other: "Outline") -> bool:
        """Return whether no object that fits this outline fits the other."""
        shared = self.tags.keys() & other.tags.keys() & self.required
        return (other.is_closed and not self.required <= other.keys) or any(
            all(value not in other.tags[key]["expected"] for value in self.tags[key]["expected"])
            for key in shared
        )


def outline_of(
    node: CoreSchema, definitions: Mapping[str, CoreSchema], extra: str
) -> Outline | None:
    """Return a record's outline, unless its author's code or aliases could take other keys."""
    while node["type"] in ("definition-ref", "function-after"):
        node = node.get("schema") or definitions[node["schema_ref"]]
    if node["type"] not in RECORDS or node.get("root_model") or node.get("custom_init"):
        return None
    if node.get("schema", node) is not field_list(node):
        return None
    outline = Outline(set(), set(), {}, (declared_extra(node) or extra) == "forbid")
    for name, field in fields_of(node).items():
        [(key, *deeper), *others] = lookup_paths(name, field, node.get("config", {}))
        if deeper or others:
            return None
        outline.keys.add(key)
        if (schema := field["schema"])["type"] == "default":
            schema = schema["schema"]
        elif field.get("required", True) and field.get("init", True):
            outline.required.add(key)
        if schema["type"] == "literal":
            outline.tags[key] = schema
    return outline


def gate_for(outline: Outline) -> CoreSchema:
    """Make a node that refuses a dictionary which does not fit an outline, and passes all else."""
    tags = {key: exact_leaf(node, {}, is_lenient=False) for key, node in outline.tags.items()}
    fields = {
        key: {
            "type": "typed-dict-field",
            "schema": tags.get(key, ANY),
            "required": key in outline.required,
        }
        for key in sorted(outline.keys)
    }
    extra = "forbid" if outline.is_closed else "allow"
    shallow = {"type": "typed-dict", "fields": fields, "extra_behavior": extra}
    return first_of({"type": "is-instance", "cls": _NotADict}, shallow)


class _Negating(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return type(instance) is not dict


class _NotADict(metaclass=_Negating):
    """pydantic-core has no negation, so this class stands for one."""


def can_multiply(
    members: list[CoreSchema], outlines: list[Outline | None], definitions: Mapping[str, CoreSchema]
) -> bool:
    """Return whether two recursive members could take the same value, which doubles the work."""
    recursive = [
        (_container_kind(member), outline)
        for member, outline in zip(members, outlines, strict=True)
        if _is_recursive(member, definitions)
    ]
    return any(
        {kind, other_kind} != {"array", "object"}
        and not (one and other and (one.excludes(other) or other.excludes(one)))
        for (kind, one), (other_kind, other) in itertools.combinations(recursive, 2)
    )


def _container_kind(node: CoreSchema) -> str | None:
    return {"list": "array", "dict": "object"}.get(node["type"])


def _is_recursive(node: CoreSchema, definitions: Mapping[str, CoreSchema]) -> bool:
    used = references(node, definitions)
    return any(ref in references(definitions[ref], definitions) for ref in used)


def with_attempt_limit(arguments: Any, validate: Callable[[Any], Any]) -> Any:
    """Validate, allowing `count_attempt` a number of calls that suits the size of the arguments."""
    with Scoped(_attempts_left, [_SPARE_ATTEMPTS + _ATTEMPTS_PER_CONTAINER * _size(arguments)]):
        return validate(arguments)


def _size(value: object) -> int:
    parts = value.values() if isinstance(value, dict) else value
    return 1 + sum(map(_size, parts)) if isinstance(parts, ValuesView | list | tuple) else 0


def count_attempt(value: Any) -> Any:
    """Pass a value on to a union whose members cannot be told apart, while attempts are left."""
    left = _attempts_left.get()
    if isinstance(value, dict | list | tuple):
        left[0] -= 1
    if left[0] < 0:
        raise ArgumentError(
            "the arguments are nested too deeply for this tool: its schema has a recursive union "
            "whose members look alike, so each level doubles the work. Send fewer levels, or give "
            "each member a Literal field that tells it from the others"
        )
    return value
