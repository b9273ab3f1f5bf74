"""Writing a result as JSON text in one pass."""

import functools
from collections.abc import Callable

from pydantic_core import PydanticSerializationError, SchemaSerializer

from aifn.functions.core_schemas import Node, split_definitions, with_definitions
from aifn.functions.limits import Limits
from aifn.functions.quick.plainness import KINDS, plain_nodes

TextWriter = Callable[[object], str | None]

_NEEDS_CARE = "\0"


def writer_for(schema: Node, limits: Limits) -> TextWriter | None:
    """Make a function that writes JSON text in one pass, if the type allows it.

    No dictionary does: pydantic would read a subclass's storage, past its own keys and order.
    """
    nodes = plain_nodes(schema, KINDS, limits)
    if nodes is None or not all(map(_writes_alike, nodes)):
        return None
    # Only as the member of a union does pydantic check each value's class and fields.
    root, definitions = split_definitions(schema)
    otherwise = {"type": "function-plain", "function": lambda _: _NEEDS_CARE}
    union = {"type": "union", "choices": [root, {"type": "any", "serialization": otherwise}]}
    to_json: Callable[..., bytes] = SchemaSerializer(with_definitions(union, definitions)).to_json
    if any("serialization_alias" in node for node in nodes):
        to_json = functools.partial(to_json, by_alias=True)
    has_floats = any(node["type"] == "float" for node in nodes)

    def write(value: object) -> str | None:
        try:
            text = to_json(value).decode()
        except PydanticSerializationError:
            return None
        # Inside a model, NaN is written as null.
        return None if text == '"\\u0000"' or (has_floats and "null" in text) else text

    return write


def _writes_alike(node: Node) -> bool:
    config = node.get("config", {})
    return not (node.get("computed_fields") or any(key.startswith("ser_json") for key in config))
