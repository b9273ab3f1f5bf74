"""The Model Context Protocol, in a form that revisions 2025-11-25 and 2026-07-28 both take."""

from typing import Any

from aifn.dialects import shared, transforms
from aifn.dialects.dialect import Dialect, Quota, ToolCall, Wire, name_and_description
from aifn.functions.content import AIContent, DataContent, UriContent, is_content
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.results.result_type import contents_of, text_of
from aifn.schema.shape import Shape
from aifn.schema.walk import ROOT_KEYWORDS, JsonSchema, map_schema, without

_CONTENT_KEYS = ({"type", "text"}, {"type", "data", "media_type"}, {"type", "uri", "media_type"})


class _Tools(Wire):
    def definition(self, function: AIFunctionDeclaration, parameters: JsonSchema) -> Any:
        tool = name_and_description(function) | {"inputSchema": parameters}
        schema = _output_schema(function)
        if schema:
            schema = map_schema(schema, _without_fractional_steps)
            tool["outputSchema"] = (
                transforms.object_root(schema) if _is_object(schema) else _wrapped(schema)
            )
        if function.read_only or function.requires_approval:
            # Beside readOnlyHint, a client would take no notice of the other, and not ask.
            hint = "destructiveHint" if function.requires_approval else "readOnlyHint"
            tool["annotations"] = {hint: True}
        return tool

    def read_call(self, node: dict[str, Any]) -> ToolCall | None:
        match node:
            case {"method": "tools/call", "params": {"name": str(name)} as params}:
                return ToolCall(node.get("id"), name, params.get("arguments"))
        return None

    def reply(self, call: ToolCall, result: Any, function: AIFunctionDeclaration) -> Any:
        answer: dict[str, Any] = {"content": [*map(_block, contents_of(result))]}
        schema = _output_schema(function)
        if schema and not is_content(result):
            answer["structuredContent"] = result if _is_object(schema) else {"result": result}
        return self._response(call, answer)

    def error_reply(self, call: ToolCall, message: str) -> Any:
        return self._response(
            call, {"content": [{"type": "text", "text": message}], "isError": True}
        )

    def _response(self, call: ToolCall, answer: dict[str, Any]) -> dict[str, Any]:
        result = answer | {"resultType": "complete"}
        return result if call.id is None else {"jsonrpc": "2.0", "id": call.id, "result": result}


def _output_schema(function: AIFunctionDeclaration) -> JsonSchema | None:
    """Return the result's schema, unless it may be content, which has no structured form."""
    shape = Shape.of(function.return_json_schema or {})
    options = (*shape.alternatives, *shape.child(0).alternatives)
    may_be_content = any(set(node.get("properties", ())) in _CONTENT_KEYS for node in options)
    return None if shape.is_untyped or may_be_content else function.return_json_schema


def _without_fractional_steps(node: JsonSchema, _: object) -> JsonSchema:
    """Clients divide floats, and so would throw away 19.99 as no multiple of 0.01."""
    return without(node, "multipleOf") if node.get("multipleOf", 1) % 1 else node


def _is_object(schema: JsonSchema) -> bool:
    return Shape.of(schema).kinds == {"object"}


def _wrapped(schema: JsonSchema) -> JsonSchema:
    """Put a result in an object, since the older revision takes nothing else."""
    shared = {key: schema[key] for key in ROOT_KEYWORDS if key in schema}
    properties = {"result": without(schema, *shared)}
    return {"type": "object", "properties": properties, "required": ["result"], **shared}


def _block(content: AIContent) -> dict[str, Any]:
    if isinstance(content, UriContent):
        kind = {"mimeType": content.media_type} if content.media_type else {}
        return {"type": "resource_link", "uri": content.uri, "name": content.uri, **kind}
    if not isinstance(content, DataContent):
        return {"type": "text", "text": text_of(content)}
    family = content.media_type.partition("/")[0]
    if family in ("image", "audio"):
        return {"type": family, "data": content.base64, "mimeType": content.media_type}
    resource = {"uri": "aifn:result", "mimeType": content.media_type, "blob": content.base64}
    return {"type": "resource", "resource": resource}


DIALECTS = (
    Dialect(
        "mcp",
        "The Model Context Protocol.",
        _Tools(),
        [shared.OBJECT_ROOT],
        [shared.tool_name("[A-Za-z0-9_.-]{1,128}", "warning"), shared.plain_root()],
        [Quota("tool-count", "warning", 128, "tools, which VS Code may refuse")],
    ),
)
