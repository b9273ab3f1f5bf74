"""Arguments that a schema admits, from hypothesis-jsonschema, which reads only draft 7."""

import base64
import datetime
from typing import Any

from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

from aifn.dialects.transforms import DEFINITIONS, without
from aifn.schema.walk import JsonSchema, follow, map_subschemas
from aifn.testing.contracts.options import NO_CONSTRAINT

_NOTHING: JsonSchema = {"not": {}}
_MOST_UNROLLINGS = 3
_MOST_NODES = 1500


def arguments_for(schema: JsonSchema) -> st.SearchStrategy[Any]:
    """Make a strategy for a function's arguments."""
    return from_schema({"type": "object"} | unrolled(schema), custom_formats=_formats())


def unrolled(schema: JsonSchema) -> JsonSchema:
    """Translate a schema, with references written out as deep as there is room for."""
    for depth in range(_MOST_UNROLLINGS, 1, -1):
        unroller = _Unroller(schema, depth)
        result = unroller.node(schema, ())
        if unroller.has_room:
            return result
    return _Unroller(schema, 1).node(schema, ())


class _Unroller:
    def __init__(self, root: JsonSchema, most: int) -> None:
        self._root = root
        self._most = most
        self._nodes = 0

    @property
    def has_room(self) -> bool:
        return self._nodes < _MOST_NODES

    def node(self, node: JsonSchema, trail: tuple[str, ...]) -> JsonSchema:
        own = without(node, *DEFINITIONS)
        return self._translate(map_subschemas(own, lambda n, _: self._translate(n, trail)), trail)

    def _translate(self, node: JsonSchema, trail: tuple[str, ...]) -> JsonSchema:
        self._nodes += 1
        is_tagged = "discriminator" in node
        node = without(node, *NO_CONSTRAINT)
        if reference := node.pop("$ref", None):
            target = self._follow(reference, trail)
            return {"allOf": [target, node]} if node else target
        if is_tagged and "oneOf" in node:  # Its members exclude each other as it is.
            node["anyOf"] = node.pop("oneOf")
        if "prefixItems" in node:
            node["additionalItems"], node["items"] = (
                node.get("items", True),
                node.pop("prefixItems"),
            )
        if encoding := node.pop("contentEncoding", None):
            node["format"] = encoding
        if (
            node.get("anyOf", [])[1:2] == [{"type": "string"}]
            and node["anyOf"][0].get("type") == "number"
        ):
            node["anyOf"] = [*node["anyOf"], {"type": "string", "format": "decimal"}]
        return node

    def _follow(self, reference: str, trail: tuple[str, ...]) -> JsonSchema:
        target = follow(reference, self._root)
        if target is False or trail.count(reference) >= self._most or not self.has_room:
            return _NOTHING
        return self.node(target, (*trail, reference)) if isinstance(target, dict) else {}


def _formats() -> dict[str, st.SearchStrategy[str]]:
    uuids = {f"uuid{n}": st.uuids(version=n).map(str) for n in (1, 3, 4, 5)}
    return {
        **uuids,
        "uuid": st.uuids().map(str),
        "decimal": st.decimals(-(10**6), 10**6, places=2).map(str),
        "duration": st.integers(-(10**9), 10**9).map(lambda n: f"{'-' * (n < 0)}PT{abs(n)}S"),
        "date-time": st.datetimes(timezones=st.sampled_from([None, datetime.UTC])).map(
            datetime.datetime.isoformat
        ),
        "base64": st.binary().map(lambda data: base64.b64encode(data).decode()),
        "base64url": st.binary().map(lambda data: base64.urlsafe_b64encode(data).decode()),
        "base16": st.binary().map(bytes.hex),
        "ipvanyaddress": st.ip_addresses().map(str),
        # Names that are set aside for examples, since a tool may well fetch what it is given.
        "uri": st.from_regex(r"https://[a-z]{1,8}\.invalid(/[a-z0-9]{0,8}){0,3}", fullmatch=True),
        "email": st.from_regex(r"[a-z]{1,8}@example\.com", fullmatch=True),
    }
