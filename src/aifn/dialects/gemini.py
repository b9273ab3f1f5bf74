"""Gemini's function declarations, in JSON Schema or its subset of OpenAPI, and its Interactions."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from aifn.dialects import shared, transforms
from aifn.dialects.dialect import (
    Dialect,
    Fault,
    Quota,
    Rewrite,
    Rule,
    ToolCall,
    Wire,
    name_and_description,
)
from aifn.functions.content import PDF, AIContent, is_content, is_media
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.results.result_type import contents_of, text_of
from aifn.schema.walk import DEFINITIONS, JsonSchema, cycles, map_schema, without


@dataclass(frozen=True)
class _Declarations(Wire):
    key: str

    def definition(self, function: AIFunctionDeclaration, parameters: JsonSchema) -> Any:
        is_empty = self.key == "parameters" and not parameters.get("properties")
        return name_and_description(function) | ({} if is_empty else {self.key: parameters})

    def read_call(self, node: dict[str, Any]) -> ToolCall | None:
        call = node.get("functionCall") or node.get("function_call")
        if isinstance(call, dict) and isinstance(call.get("name"), str) and "arguments" not in call:
            return ToolCall(call.get("id"), call["name"], call.get("args"))
        return None

    def reply(self, call: ToolCall, result: Any, function: AIFunctionDeclaration) -> Any:
        contents = contents_of(result)
        output = "\n".join(map(text_of, contents)) if is_content(result) else result
        blobs = ({"mimeType": c.media_type, "data": c.base64} for c in contents if is_media(c))
        media = [{"inlineData": blob} for blob in blobs]
        return self._message(
            call, {"response": {"output": output}} | ({"parts": media} if media else {})
        )

    def error_reply(self, call: ToolCall, message: str) -> Any:
        return self._message(call, {"response": {"error": message}})

    def _message(self, call: ToolCall, members: dict[str, Any]) -> dict[str, Any]:
        response = ({"id": call.id} if call.id else {}) | {"name": call.name} | members
        return {"role": "user", "parts": [{"functionResponse": response}]}


class _Interactions(Wire):
    def definition(self, function: AIFunctionDeclaration, parameters: JsonSchema) -> Any:
        return {"type": "function", **name_and_description(function), "parameters": parameters}

    def read_call(self, node: dict[str, Any]) -> ToolCall | None:
        match node:
            case {"type": "function_call", "id": call_id, "name": str(name), "arguments": dict()}:
                return ToolCall(call_id, name, node["arguments"])
        return None

    def reply(self, call: ToolCall, result: Any, function: AIFunctionDeclaration) -> Any:
        return self._step(call, contents_of(result))

    def error_reply(self, call: ToolCall, message: str) -> Any:
        return self._step(call, contents_of(message)) | {"is_error": True}

    def _step(self, call: ToolCall, contents: list[AIContent]) -> dict[str, Any]:
        result = [*map(_content, contents)]
        return {"type": "function_result", "call_id": call.id, "name": call.name, "result": result}


def _content(content: AIContent) -> dict[str, Any]:
    if not is_media(content):
        return {"type": "text", "text": text_of(content)}
    kind = "document" if content.media_type == PDF else "image"
    return {"type": kind, "mime_type": content.media_type, "data": content.base64}


_SHARED_KEYWORDS = (
    "type", "title", "format", "default", "enum", "items", "minItems", "maxItems", "properties",
    "required", "minLength", "maxLength", "pattern", "minimum", "maximum", "anyOf", "$ref",
)  # fmt: skip
_JSON_KEYWORDS = (*_SHARED_KEYWORDS, *DEFINITIONS, "prefixItems", "additionalProperties")
_OPENAPI_KEYWORDS = (*_SHARED_KEYWORDS, "nullable", "minProperties", "maxProperties")


def _is_refused_by_openapi(keyword: str, value: Any) -> bool:
    if keyword == "enum":
        return not all(isinstance(each, str) and each for each in value)
    is_unconfirmed = keyword == "format" and value != "date-time"
    return is_unconfirmed or shared.is_reshaped_default(keyword, value)


def _required_cycles(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    message = "this type is recursive, and every field on the way is required"
    return ((path, message) for path in cycles(schema, forced=True))


def _without_additional_properties(schema: JsonSchema) -> JsonSchema:
    return map_schema(schema, lambda n, _: without(n, "additionalProperties"))


_CHOICES_AND_BOUNDS = (
    Rewrite(
        "const", transforms.const_as_enum, "const is not supported", "It is written as an enum."
    ),
    Rewrite(
        "exclusive-bound",
        transforms.inclusive_bounds,
        "{} is not supported",
        "It is written as the inclusive bound that means the same.",
    ),
)
_JSON_FORM = (
    *shared.NORMAL_FORM,
    shared.OBJECT_ROOT,
    Rewrite("all-of", transforms.unwrap_all_of),
    shared.ONE_OF,
    *_CHOICES_AND_BOUNDS,
)
_RULES = (shared.tool_name("[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"), shared.plain_root())
_QUOTAS = (Quota("tool-count", "error", 512, "tools"), Quota("tool-count", "warning", 128, "tools"))


def _json_schema_dialect(name: str, summary: str, wire: Wire, keywords: Collection[str]) -> Dialect:
    beside_references = ("description", "default")
    rewrites = [
        *_JSON_FORM,
        shared.only_keywords(keywords),
        Rewrite("reference", lambda s: transforms.isolate_references(s, beside_references)),
    ]
    recursion = Rule("recursion", "warning", "Make one of them optional.", _required_cycles)
    return Dialect(name, summary, wire, rewrites, [*_RULES, recursion], _QUOTAS)


DIALECTS = (
    _json_schema_dialect(
        "gemini",
        "Gemini, by parametersJsonSchema.",
        _Declarations("parametersJsonSchema"),
        _JSON_KEYWORDS,
    ),
    Dialect(
        "gemini-openapi",
        "Gemini, by parameters, its subset of OpenAPI.",
        _Declarations("parameters"),
        rewrites=[
            *shared.FIXED_FORMS,
            *_CHOICES_AND_BOUNDS,
            Rewrite("closed", _without_additional_properties),
            Rewrite(
                "reference",
                transforms.inline_references,
                "references are not supported",
                "The definition is written out.",
            ),
            Rewrite(
                "nullable",
                transforms.nullable_as_keyword,
                "a union cannot include null",
                "It is written as nullable: true.",
            ),
            shared.only_keywords(_OPENAPI_KEYWORDS, _is_refused_by_openapi),
        ],
        rules=[
            *_RULES,
            shared.property_names("[A-Za-z_][A-Za-z0-9_]{0,63}"),
            shared.NO_RECURSION,
            shared.LOCAL_REFERENCES,
        ],
        quotas=_QUOTAS,
    ),
    _json_schema_dialect(
        "gemini-interactions",
        "Gemini's Interactions.",
        _Interactions(),
        {*_JSON_KEYWORDS} - {"minLength", "maxLength"},  # It ignores them.
    ),
)
