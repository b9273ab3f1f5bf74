"""Arguments that a schema admits, from hypothesis-jsonschema, which reads only draft 7."""

import base64
import contextlib
import datetime
import warnings
from typing import Any

import hypothesis
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

from aifn.schema.walk import NO_CONSTRAINT, JsonSchema, Subschema, expand_references, without

_MOST_DEPTH = 3
_MOST_NODES = 1500


def arguments_for(schema: JsonSchema) -> st.SearchStrategy[Any]:
    """Make a strategy for a function's arguments."""
    return from_schema({"type": "object"} | unrolled(schema), custom_formats=_formats())


def random_arguments(schema: JsonSchema, count: int, seed: int) -> list[dict[str, Any]]:
    """Draw some arguments, or none if the schema is beyond the generator.

    Hypothesis also draws constants from imported modules, so never call this beside a user's code.
    """
    drawn: list[dict[str, Any]] = []

    def keep(arguments: dict[str, Any]) -> None:
        drawn.append(arguments)

    settings = hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate],
    )
    with warnings.catch_warnings(), contextlib.suppress(Exception):
        warnings.simplefilter("ignore", hypothesis.errors.HypothesisWarning)
        hypothesis.seed(seed)(settings(hypothesis.given(arguments_for(schema))(keep)))()
    return drawn


def unrolled(schema: JsonSchema) -> JsonSchema:
    """Translate a schema to draft 7, with recursive types written out as deep as there is room."""
    for depth in range(_MOST_DEPTH, 0, -1):
        draft, fits = expand_references(schema, _as_draft_7, max_nodes=_MOST_NODES, max_depth=depth)
        if fits:
            break
    return draft


def _as_draft_7(node: JsonSchema, target: Subschema | None) -> JsonSchema:
    is_tagged = "discriminator" in node
    node = without(node, *NO_CONSTRAINT)
    if node.pop("$ref", None):
        if not isinstance(target, dict):
            target = {"not": {}} if target is False else {}
        return {"allOf": [target, node]} if node else target
    if is_tagged and "oneOf" in node:  # Its members exclude each other as it is.
        node["anyOf"] = node.pop("oneOf")
    if "prefixItems" in node:
        node["additionalItems"] = node.get("items", True)
        node["items"] = node.pop("prefixItems")
    if "contentEncoding" in node:
        node["format"] = node.pop("contentEncoding")
    match node.get("anyOf"):
        case [{"type": "number"}, text, *_] if text == {"type": "string"}:  # Pydantic's Decimal.
            node["anyOf"] = [*node["anyOf"], {"type": "string", "format": "decimal"}]
    return node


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
        # Names that are set aside for examples, since a tool may well fetch what it is given.
        "ipvanyaddress": st.ip_addresses(network="192.0.2.0/24").map(str),
        "ipv6": st.ip_addresses(network="2001:db8::/32").map(str),
        "hostname": st.from_regex(r"[a-z]{1,8}\.invalid", fullmatch=True),
        "uri": st.from_regex(r"https://[a-z]{1,8}\.invalid(/[a-z0-9]{0,8}){0,3}", fullmatch=True),
        "email": st.from_regex(r"[a-z]{1,8}@example\.com", fullmatch=True),
    }
