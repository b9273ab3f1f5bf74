"""Amazon Bedrock's Converse, as its JSON is sent over HTTP."""

import re
from typing import Any

from aifn.dialects import shared
from aifn.dialects.dialect import Dialect, ToolCall, Wire, name_and_description
from aifn.functions.content import PDF, AIContent, is_media
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.results.result_type import contents_of, text_of
from aifn.schema.walk import JsonSchema


class _Converse(Wire):
    def definition(self, function: AIFunctionDeclaration, parameters: JsonSchema) -> Any:
        return {"toolSpec": name_and_description(function) | {"inputSchema": {"json": parameters}}}

    def read_call(self, node: dict[str, Any]) -> ToolCall | None:
        match node:
            case {"toolUseId": call_id, "name": str(name), "input": arguments} if (
                node.get("type") != "server_tool_use"
            ):
                return ToolCall(call_id, name, arguments)
        return None

    def reply(self, call: ToolCall, result: Any, function: AIFunctionDeclaration) -> Any:
        """JSON goes as text, since a `json` block can hold only an object."""
        # No two documents of a request may have one name, and a name has few kinds of character.
        prefix = re.sub(r"[^A-Za-z0-9]+", "-", str(call.id))
        contents = enumerate(contents_of(result), 1)
        return self._message(call, content=[_block(each, f"{prefix}-{n}") for n, each in contents])

    def error_reply(self, call: ToolCall, message: str) -> Any:
        # Only some models are shown `status`, so the text says it too.
        return self._message(call, content=[{"text": f"Error: {message}"}], status="error")

    def _message(self, call: ToolCall, **members: Any) -> dict[str, Any]:
        return {"role": "user", "content": [{"toolResult": {"toolUseId": call.id, **members}}]}


def _block(content: AIContent, name: str) -> dict[str, Any]:
    if not is_media(content):
        return {"text": text_of(content)}
    data = {"format": content.media_type.partition("/")[2], "source": {"bytes": content.base64}}
    return {"document": {"name": name, **data}} if content.media_type == PDF else {"image": data}


DIALECTS = (
    Dialect(
        "bedrock",
        "Amazon Bedrock's Converse.",
        _Converse(),
        [shared.OBJECT_ROOT],
        [shared.tool_name("[a-zA-Z0-9_-]{1,64}"), shared.plain_root()],
        is_sent_unchanged=True,
    ),
)
