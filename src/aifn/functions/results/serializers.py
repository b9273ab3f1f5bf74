"""Running the serializer functions that a type's author wrote, as pydantic would."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aifn.functions.core_schemas import RECORDS, Node, walk
from aifn.functions.results.leaves import SECRETS
from aifn.functions.results.place import Place

FUNCTIONS = ("function-plain", "function-wrap", "to-string", "format")


@dataclass(frozen=True)
class _Info:
    """pydantic's `SerializationInfo` protocol, for JSON by alias."""

    field_name: str | None
    exclude_none: bool
    mode: str = "json"
    by_alias: bool = True
    include: None = None
    exclude: None = None
    context: None = None
    exclude_unset: bool = False
    exclude_defaults: bool = False
    exclude_computed_fields: bool = False
    serialize_as_any: bool = False
    polymorphic_serialization: None = None
    round_trip: bool = False

    def mode_is_json(self) -> bool:
        return True


def applies(serializer: Node, value: object) -> bool:
    """Say whether a serializer is to be used for this value."""
    by_default = "json-unless-none" if serializer["type"] in ("to-string", "format") else "always"
    return value is not None or not serializer.get("when_used", by_default).endswith("unless-none")


def is_pydantics_own(serializer: Node) -> bool:
    """Recognise the serializers of standard types, which expect a value of exactly their type."""
    module = getattr(serializer.get("function"), "__module__", None) or "operator"
    return module.partition(".")[0] in ("pydantic", "operator", "builtins")


def authors_own(node: Node) -> set[object]:
    """Give the serializer functions that were written for a field itself."""
    found = set()
    while node:
        if (serializer := node.get("serialization")) and not is_pydantics_own(serializer):
            found.add(serializer["function"])
        node = node.get("schema", {}) if node["type"] not in RECORDS else {}
    return found


def holds_secret(node: Node) -> bool:
    """Recognise the node of a secret type."""
    python_side = node.get("python_schema", {})
    classes = [part.get("cls") for part in walk(python_side)] if python_side else []
    return node["type"] == "json-or-python" and any(
        isinstance(cls, type) and issubclass(cls, SECRETS) for cls in classes[:2]
    )


def run(
    serializer: Node, value: Any, place: Place, default: Callable[[Any], Any], omit_nulls: bool
) -> Any:
    """Call a serializer. A wrapping one gets `default` as its handler."""
    if serializer["type"] == "to-string":
        return str(value)
    if serializer["type"] == "format":
        return format(value, serializer["formatting_string"])
    arguments = [place.record.instance, value] if serializer.get("is_field_serializer") else [value]
    if serializer["type"] == "function-wrap":
        arguments.append(lambda item, _index=None: default(item))
    if serializer.get("info_arg"):
        arguments.append(_Info(place.field_name, omit_nulls))
    return serializer["function"](*arguments)
