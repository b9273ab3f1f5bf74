"""Taking a schema apart into options, so that it does not matter how its unions were written."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from aifn.schema.normalize import as_draft_2020, of_one_kind
from aifn.schema.text import kind_of
from aifn.schema.validate import fits_node
from aifn.schema.walk import (
    DEFINITIONS,
    NO_CONSTRAINT,
    SUBSCHEMA_LISTS,
    SUBSCHEMA_MAPS,
    SUBSCHEMAS,
    JsonSchema,
    Subschema,
    follow,
    item_schema,
    listed_values,
    map_schema,
    target_of,
    types_of,
    without,
)

UNEVALUATED = frozenset(("unevaluatedItems", "unevaluatedProperties"))
"""These depend on every other keyword of their node, so it cannot be taken apart."""
GROUPS = ("if", "then", "else"), ("contains", "minContains", "maxContains")
"""Keywords that have a meaning only together."""

_ALL_KINDS = ("null", "boolean", "number", "string", "array", "object")
_FEW_VALUES: dict[str, list[Any]] = {"null": [None], "boolean": [False, True]}
_COMBINERS = ("anyOf", "oneOf", "allOf")
_PARTS = ("properties", "additionalProperties", "prefixItems", "items")
_NOT_MERGED = frozenset((*UNEVALUATED, *itertools.chain(*GROUPS), "patternProperties"))
_REMARKS = (
    "$id", "id", "$anchor", "example", "externalDocs", "markdownDescription", "enumNames",
    "enumDescriptions", "propertyOrdering", "nullable",
)  # fmt: skip
_MOST_OPTIONS = 2000


@dataclass(frozen=True, eq=False)
class Option:
    """One type with its constraints, or one listed value."""

    kind: str
    node: JsonSchema
    value: str | None = None
    """The value as JSON, if it is a listed one."""
    rivals: tuple["Option", ...] = ()
    """The other members of a `oneOf`, which a value must not fit."""

    def shares_kind(self, other: "Option") -> bool:
        """Return whether a value could be of both options' types."""
        return self.kind == other.kind or {self.kind, other.kind} == {"integer", "number"}


class Document:
    """A whole schema, against which references are resolved."""

    def __init__(self, schema: JsonSchema) -> None:
        self.root = map_schema(as_draft_2020(schema), _plain)
        self._options: dict[int, tuple[Subschema, list[Option]]] = {}
        self._joined: dict[frozenset[int], JsonSchema] = {}
        self._tagged: dict[tuple[Option, str, str], Option] = {}

    def options(self, node: Subschema) -> list[Option]:
        """List what a node allows. What cannot be taken apart stays as a keyword of each option."""
        # Each node keeps the same options, since comparisons are cached by them.
        if id(node) not in self._options:  # The node is held, so that its id stays its own.
            self._options[id(node)] = node, []  # For a union that is a member of itself.
            demands = [*self._demands(node)] or [self._by_type({})]
            self._options[id(node)] = node, reduce(self._common, demands)
        return self._options[id(node)][1]

    def _demands(self, node: Subschema) -> Iterator[list[Option]]:
        """Yield lists of options. A value must fit one option of each list."""
        if isinstance(node, bool):
            yield self._by_type({}) if node else []
            return
        if UNEVALUATED & node.keys():
            yield self._by_type(node)
            return
        target = target_of(node, self.root)
        own = without(node, *_COMBINERS, *([] if target is None else ["$ref"]))
        if not allows_anything(own):
            yield self._by_type(own)
        if target is not None:
            yield self.options(target)
        yield from map(self.options, node.get("allOf", ()))
        for keyword in (each for each in ("anyOf", "oneOf") if each in node):
            members = [*map(self.options, node[keyword])]
            if keyword == "oneOf" and "discriminator" not in node:
                members = [self._unrivalled(members, index) for index in range(len(members))]
            yield _few(list(dict.fromkeys(itertools.chain(*members))))

    def _by_type(self, node: JsonSchema) -> list[Option]:
        if "const" in node or "enum" in node:
            return self._listed(listed_values(node), node)
        found = []
        for kind in types_of(node, _ALL_KINDS):
            own = of_one_kind(node, kind) | {"type": kind}
            if kind not in _FEW_VALUES:
                found.append(Option(kind, own))
            elif allows_anything(without(own, "type")):
                found += map(listed, _FEW_VALUES[kind])
            else:
                found += self._listed(_FEW_VALUES[kind], own)
        return found

    def _listed(self, values: list[Any], node: JsonSchema) -> list[Option]:
        do_all_fit = fits_node(values, {"items": node}, self.root)  # Each call compiles the schema.
        return [listed(each) for each in values if do_all_fit or fits_node(each, node, self.root)]

    def _unrivalled(self, members: list[list[Option]], index: int) -> list[Option]:
        """List the options of one member of a `oneOf`, less what the other members allow."""
        others = [*itertools.chain(*members[:index], *members[index + 1 :])]
        found = []
        for option in members[index]:
            rivals = tuple(filter(option.shares_kind, others))
            if option.value is None:
                found.append(replace(option, rivals=option.rivals + rivals))
            elif not any(self.allows(each, option.value) for each in rivals):
                found.append(option)
        return found

    def _common(self, ones: list[Option], others: list[Option]) -> list[Option]:
        """List what two lists of options both allow."""
        found = []
        for one, other in itertools.product(ones, others):
            if not one.shares_kind(other):
                continue
            if one.value is not None:
                found += [one] if self.allows(other, one.value) else []
            elif other.value is not None:
                found += [other] if self.allows(one, other.value) else []
            else:
                kind = one.kind if one.kind == other.kind else "integer"
                node = self._merged(one.node | {"type": kind}, other.node | {"type": kind})
                found.append(Option(kind, node, rivals=one.rivals + other.rivals))
        return _few(found)

    def _merged(self, one: JsonSchema, other: JsonSchema) -> JsonSchema:
        merged = one | other
        is_bare = allows_anything(without(one, "type", "properties")) and not names_in(one)
        is_exact = is_bare or not _NOT_MERGED & merged.keys()
        for keyword in one.keys() & other.keys() - {*NO_CONSTRAINT, *_PARTS}:
            pair = one[keyword], other[keyword]
            if keyword == "required":
                merged[keyword] = [*dict.fromkeys(itertools.chain(*pair))]
            elif keyword.startswith(("min", "exclusiveMin")):
                merged[keyword] = max(pair)
            elif keyword.startswith(("max", "exclusiveMax")):
                merged[keyword] = min(pair)
            elif as_text(pair[0]) != as_text(pair[1]):
                is_exact = False
        if not is_exact:
            return one | {"allOf": [*one.get("allOf", ()), other]}
        if "properties" in merged:
            names = [*one.get("properties", ()), *other.get("properties", ())]
            merged["properties"] = {
                name: self._both(key_schema(one, name), key_schema(other, name)) for name in names
            }
        if "prefixItems" in merged:
            count = max(len(each.get("prefixItems", ())) for each in (one, other))
            merged["prefixItems"] = [
                self._both(item_schema(one, n), item_schema(other, n)) for n in range(count)
            ]
        for keyword in one.keys() & other.keys() & {"additionalProperties", "items"}:
            merged[keyword] = self._both(one[keyword], other[keyword])
        return merged

    def _both(self, one: Subschema, other: Subschema) -> Subschema:
        """Join two nodes. The same parts always give the same node, so that recursion ends."""
        if one is True or other is False:
            return other
        if other is True or one is False:
            return one
        lists = (each["allOf"] if each.keys() == {"allOf"} else [each] for each in (one, other))
        parts = {id(part): part for part in itertools.chain(*lists)}
        return self._joined.setdefault(frozenset(parts), {"allOf": [*parts.values()]})

    def allows(self, option: Option, value: str) -> bool:
        """Return whether an option is known to allow a value, which is given as JSON."""
        if option.value is not None:
            return option.value == value
        data = json.loads(value)
        fits = option.shares_kind(listed(data)) and fits_node(data, option.node, self.root)
        return fits and not any(self.allows(rival, value) for rival in option.rivals)

    def of_key(self, option: Option, name: str) -> list[Option]:
        """List what an object may have under a key, or more than that."""
        is_known = name in names_in(option.node) or "patternProperties" not in option.node
        return self.options(key_schema(option.node, name) if is_known else True)

    def tags(self, option: Option) -> dict[str, str]:
        """Return the keys that have one value only, which tell the members of a union apart."""
        keys = {name: self.of_key(option, name) for name in names_in(option.node)}
        return {k: v[0].value for k, v in keys.items() if len(v) == 1 and v[0].value is not None}

    def tagged(self, option: Option, name: str, value: str) -> Option:
        """Narrow an object to one value of a key."""
        if (option, name, value) not in self._tagged:
            tag = {name: {"const": json.loads(value), "allOf": [key_schema(option.node, name)]}}
            node = option.node | {"properties": option.node.get("properties", {}) | tag}
            self._tagged[option, name, value] = replace(option, node=node)
        return self._tagged[option, name, value]

    def annotation(self, node: Subschema, keyword: str) -> list[Any]:
        """List a keyword's values in a node, then in what it refers to and in its members."""
        said: dict[str, Any] = {}
        pending: list[Any] = [node]
        seen: set[int] = set()
        for each in pending:
            if isinstance(each, dict) and id(each) not in seen:
                seen.add(id(each))
                said |= {as_text(each[keyword]): each[keyword]} if keyword in each else {}
                pending.append(target_of(each, self.root))
                pending += (member for key in _COMBINERS for member in each.get(key, ()))
        return [*said.values()]


def _plain(node: JsonSchema, path: tuple[str, ...]) -> JsonSchema:
    """Drop what constrains nothing, and leave `properties` out only where any key has a meaning."""
    if node.get("nullable") is True and "type" in node:  # As OpenAPI 3.0 writes it.
        node["type"] = [*dict.fromkeys([*types_of(node), "null"])]
    if not path:
        node.setdefault("properties", {})
    elif node.get("properties") == {}:
        del node["properties"]
    return {k: v for k, v in node.items() if k not in _REMARKS and not k.startswith("x-")}


def _few(options: list[Option]) -> list[Option]:
    if sum(each.value is None for each in options) > _MOST_OPTIONS:
        raise OverflowError("the unions have too many combinations")
    return options


def listed(value: Any) -> Option:
    """Make the option of one value."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return Option(kind_of(value) or "", {}, as_text(value))


def allows_anything(node: Subschema) -> bool:
    """Return whether a node has no constraint."""
    return node is True or (isinstance(node, dict) and not node.keys() - NO_CONSTRAINT)


def names_in(holder: JsonSchema) -> list[str]:
    """List the keys that an object's schema describes."""
    return [*holder.get("properties", ())]


def key_schema(holder: JsonSchema, name: str | None) -> Subschema:
    """Return the schema of an object's key, or with `None` that of the keys it does not name."""
    node: Subschema = holder.get("properties", {}).get(
        name, holder.get("additionalProperties", True)
    )
    return node


def are_same(one: Subschema, one_in: Document, other: Subschema, other_in: Document) -> bool:
    """Return whether two nodes have the same constraints, wherever their references lead."""
    pending: list[tuple[Any, Any]] = [(one, other)]
    seen: set[tuple[int, int]] = set()
    while pending:
        left, right = pending.pop()
        if not (isinstance(left, dict) and isinstance(right, dict)):
            if as_text(left) != as_text(right):
                return False
        elif (id(left), id(right)) not in seen:
            seen.add((id(left), id(right)))
            if left.keys() - NO_CONSTRAINT != right.keys() - NO_CONSTRAINT:
                return False
            for keyword in left.keys() - NO_CONSTRAINT:
                pending += _parts(keyword, left[keyword], one_in, right[keyword], other_in)
    return True


def _parts(
    keyword: str, left: Any, one_in: Document, right: Any, other_in: Document
) -> list[tuple[Any, Any]]:
    """Pair up what must be the same for a keyword to be."""
    if keyword == "$ref":
        targets = follow(left, one_in.root), follow(right, other_in.root)
        if None not in targets:
            return [targets]
        # An anchor or an `$id` may lead to any definition.
        held = ((one_in.root.get(key), other_in.root.get(key)) for key in DEFINITIONS)
        return [(left, right), *((as_text(one), as_text(other)) for one, other in held)]
    if keyword in SUBSCHEMAS:
        return [(left, right)]
    if keyword in SUBSCHEMA_LISTS and len(left) == len(right):
        return list(zip(left, right, strict=True))
    if keyword in SUBSCHEMA_MAPS and left.keys() == right.keys():
        return [(left[name], right[name]) for name in left]
    return [(as_text(left), as_text(right))]


def as_text(value: object) -> str:
    """Write a value so that only the same JSON compares equal: in Python, `True == 1`."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)
