"""Finding one's way in pydantic-core's schemas, which are trees of plain dictionaries."""

from collections.abc import Callable, Iterator
from typing import Any

Node = dict[str, Any]

RECORDS = frozenset({"model", "dataclass", "typed-dict"})
SEQUENCES = frozenset({"list", "set", "frozenset", "deque", "generator"})
MAPPINGS = frozenset({"dict", "frozendict", "ordered-dict", "counter"})
FUNCTIONS = frozenset({"function-before", "function-after", "function-wrap", "function-plain"})

_CHILD_KEYS = frozenset({
    "schema", "items_schema", "keys_schema", "values_schema", "extras_schema",
    "extras_keys_schema", "lax_schema", "strict_schema", "json_schema", "python_schema",
    "arguments_schema", "choices", "steps", "fields", "definitions",
})  # fmt: skip


def map_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """Copy a node, with `change` applied to each node directly under it."""

    def visit(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(map(visit, part))
        if not isinstance(part, dict):
            return part
        if isinstance(part.get("type"), str):
            return change(part)
        return {key: visit(value) for key, value in part.items()}

    return {key: visit(value) if key in _CHILD_KEYS else value for key, value in node.items()}


def children(node: Node) -> list[Node]:
    """List the nodes directly under a node."""
    found: list[Node] = []

    def collect(child: Node) -> Node:
        found.append(child)
        return child

    map_children(node, collect)
    return found


def walk(node: Node) -> Iterator[Node]:
    """Yield a node and all those under it, without following references."""
    yield node
    for child in children(node):
        yield from walk(child)


def split_definitions(schema: Node) -> tuple[Node, dict[str, Node]]:
    """Separate a schema's root from the definitions that it refers to."""
    if schema["type"] != "definitions":
        return schema, {}
    return schema["schema"], {node["ref"]: node for node in schema["definitions"]}


def with_definitions(node: Node, definitions: dict[str, Node]) -> Node:
    """Undo `split_definitions`."""
    listed = [{**definition, "ref": ref} for ref, definition in definitions.items()]
    return {"type": "definitions", "schema": node, "definitions": listed} if listed else node


def field_list(record: Node) -> Node:
    """Find the node that lists a record's fields, beneath the class's own validators."""
    node = record if record["type"] == "typed-dict" else record["schema"]
    while node["type"] in FUNCTIONS and "schema" in node:
        node = node["schema"]
    return node


def fields_of(record: Node) -> dict[str, Node]:
    """Give a record's fields by their Python names."""
    fields = field_list(record).get("fields", {})
    return fields if isinstance(fields, dict) else {field["name"]: field for field in fields}


def union_members(node: Node) -> list[Node]:
    """List the members of a union, tagged or not."""
    choices = node["choices"]
    members = choices.values() if isinstance(choices, dict) else choices
    return [member[0] if isinstance(member, tuple) else member for member in members]


def declared_extra(record: Node) -> str | None:
    """Give the `extra` setting of the record's own class, never one that it inherits by nesting."""
    if "extras_schema" in record:
        return "allow"
    cls = record.get("cls")
    config = getattr(
        cls, "model_config" if record["type"] == "model" else "__pydantic_config__", {}
    )
    extra: str | None = config.get("extra")
    return extra
