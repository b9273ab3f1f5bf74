"""Making do with a schema that is not valid, as hand-written ones often are not."""

from typing import Any

from aifn.functions.json_validation import validator_for
from aifn.functions.schema import SUBSCHEMA_LISTS, SUBSCHEMA_MAPS, SUBSCHEMAS
from aifn.functions.shapes import JsonSchema


def salvaged(schema: JsonSchema) -> tuple[JsonSchema, list[str]]:
    """Give a schema without the keywords that break JSON Schema's rules, and where those were."""
    draft = schema.get("$schema")
    meta = validator_for({"$schema": draft} if isinstance(draft, str) else {}).META_SCHEMA
    is_valid, dropped = validator_for(dict(meta)).is_valid, []

    def salvage(node: Any, path: str) -> Any:
        if is_valid(node):
            return node
        if not isinstance(node, dict):
            dropped.append(path)
            return {}
        parts = {key: within(key, value, f"{path}/{key}") for key, value in node.items()}
        faulty = [key for key, value in parts.items() if not is_valid({key: value})]
        dropped.extend(f"{path}/{key}" for key in faulty)
        return {key: value for key, value in parts.items() if key not in faulty}

    def within(keyword: str, value: Any, path: str) -> Any:
        if keyword in SUBSCHEMA_MAPS and isinstance(value, dict):
            return {name: salvage(node, f"{path}/{name}") for name, node in value.items()}
        if keyword in SUBSCHEMA_LISTS and isinstance(value, list):
            return [salvage(node, f"{path}/{index}") for index, node in enumerate(value)]
        return salvage(value, path) if keyword in SUBSCHEMAS and isinstance(value, dict) else value

    return salvage(schema, "#"), dropped
