"""Rewriting pydantic's schema for a type so that it converts exactly, or refuses.

Neither of pydantic's modes will do. Lax mode reads `true` as 1 and 20310309 as a day in 1970;
strict mode refuses a date inside any model that has a validator. So a guard goes before each leaf
of the lax schema, which is after the author's own validators have had their turn.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import EncodedBytes
from pydantic_core import SchemaValidator

from aifn.functions.conversion import guards
from aifn.functions.conversion.given import validating
from aifn.functions.conversion.stand_ins import build_through_init, stand_in_for
from aifn.functions.core_schemas import (
    FUNCTIONS,
    MAPPINGS,
    RECORDS,
    Node,
    children,
    declared_extra,
    field_list,
    fields_of,
    map_children,
    split_definitions,
    union_members,
    with_definitions,
)
from aifn.functions.json_text import kind_of

BRANCH = "\0"
"""Starts the part of an error's location that names a member of a union."""
TAG_BEFORE = "\1"
"""Follows the part of an error's location that is the tag of a tagged union."""


def exact_validator(schema: Node, unknown_keys: str) -> SchemaValidator:
    """Build the validator. Use it inside `given.validating`."""
    root, definitions = split_definitions(schema)
    rewriter = _Rewriter(definitions, "forbid" if unknown_keys == "refuse" else "ignore")
    return rewriter.validator(rewriter.rewrite(root, {}))


def _before(guard: guards.Guard, node: Node) -> Node:
    function = {"type": "no-info", "function": guard}
    return {"type": "function-before", "function": function, "schema": node}


def _around(guard: Callable[[Any, Any], Any], node: Node) -> Node:
    function = {"type": "no-info", "function": guard}
    return {"type": "function-wrap", "function": function, "schema": node}


def _labelled(members: list[Node], label: str) -> list[tuple[Node, str]]:
    return [(member, f"{label}{index}") for index, member in enumerate(members)]


class _Rewriter:
    def __init__(self, definitions: dict[str, Node], extra: str) -> None:
        self._extra = extra
        self._definitions = {ref: self.rewrite(node, {}) for ref, node in definitions.items()}

    def validator(self, node: Node) -> SchemaValidator:
        return SchemaValidator(with_definitions(node, self._definitions))

    def rewrite(self, node: Node, config: Node) -> Node:
        kind = node["type"]
        # Strictness is the guards' job: pydantic's would refuse the JSON form of a date or tuple.
        node = {key: value for key, value in node.items() if key not in ("ref", "strict")}
        if kind in RECORDS:
            return self._record(node)
        if special := _SPECIAL.get(kind):
            return special(self, node, config)
        if kind == "function-after" and _decodes_bytes(node):
            return node
        node = map_children(node, lambda child: self.rewrite(child, config))
        if kind in MAPPINGS:
            return _with_text_keys(node)
        guard = _guard_for(node, config)
        return _before(guard, node) if guard else node

    def _generator(self, node: Node, config: Node) -> Node:
        """Read an iterable in full, so that a bad item is refused before the tool runs."""
        return self.rewrite({**node, "type": "list"}, config)

    def _lax_or_strict(self, node: Node, config: Node) -> Node:
        return self.rewrite(node["strict_schema"], config)

    def _json_or_python(self, node: Node, config: Node) -> Node:
        """Choose by what the value is, since JSON arrives here as Python objects too."""
        sides = [self.rewrite(node[side], config) for side in ("json_schema", "python_schema")]
        return {
            "type": "tagged-union",
            "choices": {label: side for side, label in _labelled(sides, BRANCH)},
            "discriminator": lambda value: f"{BRANCH}{int(kind_of(value) is None)}",
        }

    def _json(self, node: Node, config: Node) -> Node:
        inner = self.rewrite(node.get("schema", {"type": "any"}), config)
        return _before(guards.json_in_text, inner)

    def _union(self, node: Node, config: Node) -> Node:
        # "2031-03-09" is also a datetime at midnight, but where a date is on offer it is the date.
        members = sorted(union_members(node), key=lambda member: member["type"] != "date")
        rewritten = [self.rewrite(member, config) for member in members]
        return {**node, "choices": _labelled(rewritten, BRANCH)}

    def _tagged_union(self, node: Node, config: Node) -> Node:
        def marked(member: Node) -> Node:
            only_member = [(self.rewrite(member, config), TAG_BEFORE)]
            return {"type": "union", "choices": only_member, "auto_collapse": False}

        return map_children(node, marked)

    def _record(self, source: Node) -> Node:
        config = {k: v for k, v in source.get("config", {}).items() if k != "strict"}
        node = map_children({**source, "config": config}, lambda child: self.rewrite(child, config))
        if not source.get("root_model"):
            self._close(field_list(node), source, config)
        if source["type"] == "typed-dict":
            return node
        node["cls"] = stand_in_for(source["cls"])
        if node.pop("custom_init", False):
            own_part = cache(lambda: self.validator(node))
            return _around(build_through_init(source["cls"], own_part), node)
        return _before(self._instance_guard(source), node)

    def _close(self, fields: Node, source: Node, config: Node) -> None:
        fields["extra_behavior"] = declared_extra(source) or self._extra
        config["extra_fields_behavior"] = fields["extra_behavior"]
        if fields["extra_behavior"] == "allow" and fields["type"] != "dataclass-args":
            fields.setdefault("extras_schema", self.rewrite({"type": "any"}, config))

    def _instance_guard(self, record: Node) -> guards.Guard:
        """Check an instance's fields, since nothing may have: a dataclass takes any value."""
        cls = record["cls"]
        fields = {
            name: field["schema"]
            for name, field in ({} if record.get("root_model") else fields_of(record)).items()
            if not _runs_own_code(field["schema"])
        }
        validator = cache(lambda: self._fields_validator(fields))

        def guard(value: Any) -> Any:
            if isinstance(value, cls):
                held = {n: getattr(value, n, inspect.Parameter.empty) for n in fields}
                held = {n: v for n, v in held.items() if not _is_default_or_unset(fields[n], v)}
                with validating(held):
                    validator().validate_python(held)
            return value

        return guard

    def _fields_validator(self, fields: dict[str, Node]) -> SchemaValidator:
        optional = {
            name: {"type": "typed-dict-field", "schema": self.rewrite(_sans_default(node), {})}
            for name, node in fields.items()
        }
        return self.validator({"type": "typed-dict", "fields": optional, "total": False})


_SPECIAL: dict[str, Callable[[_Rewriter, Node, Node], Node]] = {
    "generator": _Rewriter._generator,
    "lax-or-strict": _Rewriter._lax_or_strict,
    "json-or-python": _Rewriter._json_or_python,
    "json": _Rewriter._json,
    "union": _Rewriter._union,
    "tagged-union": _Rewriter._tagged_union,
}


def _guard_for(node: Node, config: Node) -> guards.Guard | None:
    match node["type"]:
        case "bytes":
            return guards.binary(config.get("val_json_bytes"))
        case "enum":
            return guards.choice(node["members"])
        case "literal":
            return guards.choice(node["expected"])
        case "function-plain" if _is_from_pydantics_networks(node):
            return guards.no_number
        case kind:
            return guards.BY_NODE_TYPE.get(kind)


def _is_from_pydantics_networks(node: Node) -> bool:
    """Recognise `IPvAnyAddress` and its kin, which would read `true` as 0.0.0.1."""
    return getattr(node["function"]["function"], "__module__", "") == "pydantic.networks"


def _with_text_keys(node: Node) -> Node:
    keys = node.get("keys_schema", {"type": "any"})
    if keys.get("schema", keys)["type"] in ("str", "any"):
        return _before(guards.collection, node)
    node = {**node, "keys_schema": _around(guards.key, keys)}
    return _before(guards.collection, _around(guards.mapping, node))


def _decodes_bytes(node: Node) -> bool:
    """Recognise `Base64Bytes` and its kin, which must not be decoded twice."""
    return isinstance(getattr(node["function"]["function"], "__self__", None), EncodedBytes)


def _runs_own_code(node: Node) -> bool:
    """Say whether a validator may have changed the value, so that it need not fit the schema."""
    if node["type"] in FUNCTIONS or node["type"] == "json":
        return True
    return node["type"] not in ("model", "dataclass") and any(map(_runs_own_code, children(node)))


def _sans_default(node: Node) -> Node:
    inner: Node = node["schema"] if node["type"] == "default" else node
    return inner


def _is_default_or_unset(node: Node, value: object) -> bool:
    return value is inspect.Parameter.empty or value is node.get("default", inspect.Parameter.empty)
