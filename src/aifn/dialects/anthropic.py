"""Anthropic's Messages, with and without strict mode."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from aifn.dialects import shared, transforms
from aifn.dialects.dialect import Dialect, Quota, Rewrite, ToolCall, Wire, name_and_description
from aifn.functions.content import PDF, AIContent, is_media
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.results.result_type import contents_of, text_of
from aifn.schema.walk import DEFINITIONS, JsonSchema, map_schema, parts


@dataclass(frozen=True)
class _Messages(Wire):
    is_strict: bool

    def definition(self, function: AIFunctionDeclaration, parameters: JsonSchema) -> Any:
        strict = {"strict": True} if self.is_strict else {}
        return name_and_description(function) | {"input_schema": parameters} | strict

    def read_call(self, node: dict[str, Any]) -> ToolCall | None:
        match node:
            case {"type": "tool_use", "name": str(name), "input": arguments}:
                return ToolCall(node.get("id"), name, arguments)
        return None

    def reply(self, call: ToolCall, result: Any, function: AIFunctionDeclaration) -> Any:
        contents = contents_of(result)
        if any(map(is_media, contents)):
            return self._message(call, content=[*map(_block, contents)])
        return self._message(call, content="\n".join(map(text_of, contents)))

    def error_reply(self, call: ToolCall, message: str) -> Any:
        return self._message(call, content=message, is_error=True)

    def _message(self, call: ToolCall, **members: Any) -> dict[str, Any]:
        block = {"type": "tool_result", "tool_use_id": call.id or "", **members}
        return {"role": "user", "content": [block]}


def _block(content: AIContent) -> dict[str, Any]:
    if not is_media(content):
        return {"type": "text", "text": text_of(content)}
    source = {"type": "base64", "media_type": content.media_type, "data": content.base64}
    return {"type": "document" if content.media_type == PDF else "image", "source": source}


_STRICT_KEYWORDS = (
    "type", "title", "properties", "required", "additionalProperties", "items", "enum", "const",
    "anyOf", "$ref", *DEFINITIONS, "default", "pattern", "format", "minItems",
)  # fmt: skip
# Lookaround, backreferences, word boundaries, and counts of a hundred or more.
_HARD_PATTERN = re.compile(r"\(\?<?[=!]|\(\?P=|\\[1-9bBk]|\{(?:\d*,)?\d{3}")


def _is_refused(keyword: str, value: Any) -> bool:
    match keyword:
        case "pattern":
            return bool(_HARD_PATTERN.search(value))
        case "format":
            return value not in (*shared.STRING_FORMATS, "uri")
        case "minItems":
            return value not in (0, 1)
    return shared.is_reshaped_default(keyword, value)


def _without_typed_unions(schema: JsonSchema) -> JsonSchema:
    """A union beside a type only constrains it further, so that is said in words."""

    def change(node: JsonSchema, path: tuple[str, ...]) -> JsonSchema:
        is_typed = "type" in node or "properties" in node
        return transforms.in_words(node, "anyOf") if is_typed and path else node

    return map_schema(schema, change)


def _parameters(node: Any) -> Iterator[tuple[JsonSchema, bool]]:
    """Yield each key's schema and whether it is required, leaving out those behind a reference."""
    if not isinstance(node, dict):
        return
    for keyword, step, part in parts(node):
        if keyword == "properties":
            yield part, step[1:] in node.get("required", ())
        yield from _parameters(part)


def _count_optional(schema: JsonSchema) -> int:
    return sum(not is_required for _, is_required in _parameters(schema))


def _count_unions(schema: JsonSchema) -> int:
    return sum("anyOf" in node for node, _ in _parameters(schema))


_RULES = (
    shared.tool_name("[a-zA-Z0-9_-]{1,128}"),
    shared.property_names("[a-zA-Z0-9_.-]{1,64}"),
    shared.plain_root("oneOf", "anyOf", "allOf"),
)

DIALECTS = (
    Dialect(
        "anthropic",
        "Anthropic Messages.",
        _Messages(False),
        [shared.DRAFT, shared.OBJECT_ROOT],
        _RULES,
        is_sent_unchanged=True,
    ),
    Dialect(
        "anthropic-strict",
        "Anthropic Messages in strict mode.",
        _Messages(True),
        rewrites=[
            *shared.FIXED_FORMS,
            shared.CLOSED,
            Rewrite("keyword", _without_typed_unions),
            shared.only_keywords(_STRICT_KEYWORDS, _is_refused),
        ],
        rules=[*_RULES, shared.NO_RECURSION, shared.LOCAL_REFERENCES],
        quotas=[
            Quota("tool-count", "error", 20, "strict tools"),
            Quota("optional-count", "error", 24, "optional parameters", _count_optional),
            Quota("union-count", "error", 16, "parameters that are unions", _count_unions),
        ],
    ),
)
