"""Validating a value against a JSON schema, never fetching a reference."""

from typing import TYPE_CHECKING, Any

from aifn.functions.shapes import JsonSchema

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


def validator_for(schema: JsonSchema | bool) -> "Validator":
    """Make a validator, by default of draft 2020-12. Only this imports the slow jsonschema."""
    import jsonschema
    import referencing

    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    return draft(schema, registry=referencing.Registry())


def is_valid(value: Any, node: JsonSchema, root: JsonSchema) -> bool:
    """Say whether a value is known to fit one node of a schema."""
    try:
        return validator_for(root).evolve(schema=node).is_valid(value)
    except Exception:  # A reference or a pattern that cannot be read.
        return False
