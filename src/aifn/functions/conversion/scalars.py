"""Describing the commonest signatures, those of bare scalars, without asking pydantic."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

from aifn.functions.core_schemas import Node
from aifn.functions.parameters import Parameter
from aifn.functions.shapes import JsonSchema

_TYPES: dict[Any, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}


def is_scalar(parameter: Parameter) -> bool:
    """Say whether a parameter is a scalar with no marks, and any default is JSON of its type."""
    annotation, default = parameter.annotation, parameter.default
    if type(annotation) is not type or annotation not in _TYPES or parameter.metadata:
        return False
    if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
        return False
    if not parameter.has_default:
        return parameter.hint is annotation
    return type(default) is annotation and (type(default) is not float or math.isfinite(default))


def describe(parameters: list[Parameter], documented: Mapping[str, str]) -> tuple[Node, JsonSchema]:
    """Give the core schema and the JSON schema that pydantic would, with unknown keys refused."""
    fields = {each.name: _field(each) for each in parameters}
    properties = {each.name: _property(each, documented.get(each.name)) for each in parameters}
    required = [each.name for each in parameters if not each.has_default]
    schema = {"type": "object", "properties": properties, "required": required}
    if not required:
        del schema["required"]
    return {"type": "typed-dict", "fields": fields}, schema | {"additionalProperties": False}


def _field(parameter: Parameter) -> Node:
    node: Node = {"type": parameter.annotation.__name__}
    if parameter.has_default:
        node = {"type": "default", "schema": node, "default": parameter.default}
    return {"type": "typed-dict-field", "schema": node, "required": not parameter.has_default}


def _property(parameter: Parameter, description: str | None) -> JsonSchema:
    return {
        "type": _TYPES[parameter.annotation],
        **({"default": parameter.default} if parameter.has_default else {}),
        **({"description": description} if description else {}),
    }
