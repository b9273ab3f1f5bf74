"""Going through a JSON schema: by its keywords, or by the paths of the values that it describes."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

JsonSchema = dict[str, Any]
NodeChange = Callable[[JsonSchema, tuple[str, ...]], JsonSchema]


SUBSCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
SUBSCHEMA_LISTS = ("prefixItems", "anyOf", "oneOf", "allOf")
SUBSCHEMAS = (
    "items", "additionalProperties", "propertyNames", "contains", "contentSchema",
    "not", "if", "then", "else",
)  # fmt: skip
_HOLDERS = frozenset((*SUBSCHEMA_MAPS, *SUBSCHEMA_LISTS, *SUBSCHEMAS))

ROOT = "arguments"


def follow(reference: str, root: JsonSchema) -> JsonSchema | bool | None:
    """Resolve a local reference. Any other is never fetched, and gives `None`."""
    head, *steps = unquote(reference).split("/")
    node: Any = root if head == "#" else None
    for step in steps:
        members = {str(i): item for i, item in enumerate(node)} if isinstance(node, list) else node
        key = step.replace("~1", "/").replace("~0", "~")
        node = members.get(key) if isinstance(members, dict) else None
    return node if isinstance(node, dict | bool) else None


def listed_values(node: JsonSchema | bool) -> list[Any]:
    """Return the values in a node's `const` or `enum`, if it has one."""
    if isinstance(node, bool):
        return []
    return [node["const"]] if "const" in node else node.get("enum") or []


def map_schema(schema: JsonSchema, change: NodeChange) -> JsonSchema:
    """Copy a schema with every node changed, children first and the root last.

    `change` gets a shallow copy of the node, so it must not alter a list such as `required`.
    """
    return change(map_subschemas(schema, change), ())


def map_subschemas(
    schema: JsonSchema, change: NodeChange, path: tuple[str, ...] = ()
) -> JsonSchema:
    """Copy a schema with every schema under it changed, children before their parents."""
    result = dict(schema)
    if _HOLDERS.isdisjoint(schema):  # Most nodes are leaves.
        return result
    for keyword, value in schema.items():
        if keyword in SUBSCHEMA_MAPS and isinstance(value, dict):
            result[keyword] = {k: _mapped(v, change, (*path, keyword, k)) for k, v in value.items()}
        elif keyword in SUBSCHEMA_LISTS or keyword in SUBSCHEMAS:
            result[keyword] = _mapped(value, change, (*path, keyword))
    return result


def _mapped(node: Any, change: NodeChange, path: tuple[str, ...]) -> Any:
    if isinstance(node, list):  # Older drafts write a tuple's `items` this way.
        return [_mapped(each, change, (*path, str(index))) for index, each in enumerate(node)]
    return change(map_subschemas(node, change, path), path) if isinstance(node, dict) else node


def parts(node: JsonSchema) -> Iterator[tuple[str, str, Any]]:
    """Yield the keyword, the step of the path and the schema of each part of a value."""
    for keyword, value in node.items():
        if keyword == "properties":
            yield from ((keyword, f".{key}", each) for key, each in value.items())
        elif keyword == "prefixItems":
            yield from ((keyword, f"[{index}]", each) for index, each in enumerate(value))
        elif keyword == "patternProperties":
            yield from ((keyword, ".*", each) for each in value.values())
        elif keyword in ("anyOf", "oneOf", "allOf"):
            yield from ((keyword, "", member) for member in value)
        elif keyword in ("items", "additionalProperties"):
            yield keyword, "[]" if keyword == "items" else ".*", value


def walk(schema: JsonSchema) -> Iterator[tuple[str, JsonSchema]]:
    """Yield each node once, with the shortest path to it, such as `arguments.lines[].sku`."""
    pending: deque[tuple[str, Any]] = deque([(ROOT, schema)])
    seen: set[int] = set()
    while pending:
        path, node = pending.popleft()
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield path, node
            if "$ref" in node:
                pending.appendleft((path, follow(node["$ref"], schema)))
            pending += ((path + step, part) for _, step, part in parts(node))


def cycles(schema: JsonSchema, *, forced: bool = False) -> Iterator[str]:
    """Yield the paths at which a type contains itself.

    With `forced`, leave out the cycles that pass through anything optional.
    """
    open_nodes: set[int] = set()
    finished: set[int] = set()

    def visit(path: str, node: Any) -> Iterator[str]:
        if id(node) in open_nodes:
            yield path
        elif isinstance(node, dict) and id(node) not in finished:
            open_nodes.add(id(node))
            if "$ref" in node:
                yield from visit(path, follow(node["$ref"], schema))
            for keyword, step, part in parts(node):
                if not (forced and _is_optional(node, keyword, step)):
                    yield from visit(path + step, part)
            open_nodes.remove(id(node))
            finished.add(id(node))

    for path, node in walk(schema):
        yield from visit(path, node)


def _is_optional(node: JsonSchema, keyword: str, step: str) -> bool:
    if keyword == "properties":
        return step[1:] not in node.get("required", ())
    if keyword in ("anyOf", "oneOf"):
        return {"type": "null"} in node[keyword]
    return keyword.endswith("Properties") or (keyword == "items" and not node.get("minItems"))
