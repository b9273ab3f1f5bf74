"""Reading a JSON schema: a node's keywords, its references, and the subschemas under it.

References are resolved only here. `alternatives` follows those at one place in a value, and
`expand_references` writes out all of them.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

JsonSchema = dict[str, Any]
Subschema = JsonSchema | bool
NodeChange = Callable[[JsonSchema, tuple[str, ...]], JsonSchema]

DEFINITIONS = ("$defs", "definitions")
ROOT_KEYWORDS = ("$schema", *DEFINITIONS)
WORDING = ("title", "description", "examples", "deprecated", "$comment")
NO_CONSTRAINT = (*WORDING, *ROOT_KEYWORDS, "default", "readOnly", "writeOnly", "discriminator")
SUBSCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", *DEFINITIONS)
SUBSCHEMA_LISTS = ("prefixItems", "anyOf", "oneOf", "allOf")
SUBSCHEMAS = (
    "items", "additionalProperties", "propertyNames", "contains", "contentSchema",
    "not", "if", "then", "else",
)  # fmt: skip
_HOLDERS = frozenset((*SUBSCHEMA_MAPS, *SUBSCHEMA_LISTS, *SUBSCHEMAS))

ROOT = "arguments"


def without(node: JsonSchema, *keywords: str) -> JsonSchema:
    """Return a copy of one node without these keywords."""
    return {keyword: value for keyword, value in node.items() if keyword not in keywords}


def types_of(node: JsonSchema, default: Iterable[str] = ()) -> list[str]:
    """List the types that a node states, or `default` if it has no `type`."""
    stated = node.get("type", default)
    return [stated] if isinstance(stated, str) else list(stated)


def listed_values(node: Subschema) -> list[Any]:
    """Return the values in a node's `const` or `enum`, if it has one."""
    if isinstance(node, bool):
        return []
    return [node["const"]] if "const" in node else node.get("enum") or []


def item_schema(array: JsonSchema, index: int) -> Subschema:
    """Return the schema of the item at an index of an array."""
    first, rest = array.get("prefixItems", ()), array.get("items", True)
    if isinstance(rest, list):  # Older drafts write tuples this way.
        first, rest = rest, array.get("additionalItems", True)
    item: Subschema = first[index] if index < len(first) else rest
    return item


def follow(reference: str, root: JsonSchema) -> Subschema | None:
    """Resolve a local reference. Any other is never fetched, and gives `None`."""
    head, *steps = unquote(reference).split("/")
    node: Any = root if head == "#" else None
    for step in steps:
        members = {str(i): item for i, item in enumerate(node)} if isinstance(node, list) else node
        key = step.replace("~1", "/").replace("~0", "~")
        node = members.get(key) if isinstance(members, dict) else None
    return node if isinstance(node, dict | bool) else None


def target_of(node: JsonSchema, root: JsonSchema) -> Subschema | None:
    """Return what a node refers to, or `None` if it has no `$ref` that can be resolved."""
    return follow(node["$ref"], root) if "$ref" in node else None


def alternatives(
    nodes: Iterable[Subschema], root: JsonSchema, split_by: Callable[[JsonSchema], str | None]
) -> Iterator[JsonSchema]:
    """Yield the nodes that references and unions lead to, following each reference once.

    `split_by(node)` names the keyword whose subschemas replace a node, such as `$ref` or `anyOf`,
    or returns `None` to keep the node. A reference that cannot be resolved allows anything.
    """
    followed: set[str] = set()
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, bool):
            if node:
                yield {}
            continue
        keyword = split_by(node)
        if keyword is None:
            yield node
        elif keyword != "$ref":
            pending += reversed(node[keyword])
        elif node["$ref"] not in followed:
            followed.add(node["$ref"])
            target = target_of(node, root)
            pending.append(True if target is None else target)


def expand_references(
    schema: JsonSchema,
    combine: Callable[[JsonSchema, Subschema | None], JsonSchema],
    *,
    max_nodes: int,
    max_depth: int = 1,
) -> tuple[JsonSchema, bool]:
    """Return a schema without definitions, and whether it stayed within `max_nodes`.

    Each node becomes `combine(node, target)`, where the target of its `$ref` is already expanded.
    The target is `False` once `max_nodes` is passed, or a definition is `max_depth` deep in itself.
    """
    body = without(schema, *DEFINITIONS)
    count = 0

    def expand(part: JsonSchema, references: tuple[str, ...]) -> JsonSchema:
        def change(node: JsonSchema, _: object) -> JsonSchema:
            nonlocal count
            count += 1
            target = target_of(node, schema)
            if not isinstance(target, dict):
                return combine(node, target)
            if count > max_nodes or references.count(node["$ref"]) >= max_depth:
                return combine(node, False)
            return combine(node, expand(target, (*references, node["$ref"])))

        return map_schema(body if part is schema else part, change)

    return expand(schema, ()), count <= max_nodes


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
            pending.appendleft((path, target_of(node, schema)))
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
            yield from visit(path, target_of(node, schema))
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
