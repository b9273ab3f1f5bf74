"""OpenAI's Chat Completions and Responses, each with and without strict mode."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from aifn.dialects import reshaping, shared, transforms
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
from aifn.functions.content import PDF, AIContent, DataContent, is_media
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.results.result_type import contents_of, text_of
from aifn.schema.walk import DEFINITIONS, ROOT, JsonSchema, parts, walk

_RESPONSES_CALLS = ("function_call", "response.function_call_arguments.done")


@dataclass(frozen=True)
class _Chat(Wire):
    is_strict: bool

    def definition(self, function: AIFunctionDeclaration, parameters: JsonSchema) -> Any:
        strict = {"strict": True} if self.is_strict else {}
        return {
            "type": "function",
            "function": name_and_description(function) | {"parameters": parameters} | strict,
        }

    def read_call(self, node: dict[str, Any]) -> ToolCall | None:
        match node:
            case {"function": {"name": str(name), "arguments": arguments}}:
                return ToolCall(node.get("id"), name, arguments)
            case {"function_call": {"name": str(name), "arguments": str(text)}}:
                return ToolCall(None, name, text)
        return None

    def reply(self, call: ToolCall, result: Any, function: AIFunctionDeclaration) -> Any:
        """A tool's message holds only text, so media follow it in one of the user's."""
        contents = contents_of(result)
        message = self._message(call, "\n".join(map(text_of, contents)))
        media = [_chat_part(each) for each in contents if is_media(each)]
        return [message, {"role": "user", "content": media}] if media else message

    def error_reply(self, call: ToolCall, message: str) -> Any:
        return self._message(call, f"Error: {message}")

    def _message(self, call: ToolCall, text: str) -> dict[str, Any]:
        return {"role": "tool", "tool_call_id": call.id or "", "content": text}


@dataclass(frozen=True)
class _Responses(Wire):
    is_strict: bool

    def definition(self, function: AIFunctionDeclaration, parameters: JsonSchema) -> Any:
        # Where `strict` is left out, this API tries it by itself and makes every key required.
        rest = {"parameters": parameters, "strict": self.is_strict}
        return {"type": "function", **name_and_description(function), **rest}

    def read_call(self, node: dict[str, Any]) -> ToolCall | None:
        match node:
            case {"call_id": call_id, "name": str(name), "arguments": arguments} if (
                node.get("type", "function_call") in _RESPONSES_CALLS
            ):
                return ToolCall(call_id, name, arguments)
        return None

    def reply(self, call: ToolCall, result: Any, function: AIFunctionDeclaration) -> Any:
        contents = contents_of(result)
        if not any(map(is_media, contents)):
            return self._item(call, "\n".join(map(text_of, contents)))
        return self._item(call, [*map(_responses_part, contents)])

    def error_reply(self, call: ToolCall, message: str) -> Any:
        return self._item(call, f"Error: {message}")

    def _item(self, call: ToolCall, output: Any) -> dict[str, Any]:
        return {"type": "function_call_output", "call_id": call.id, "output": output}


def _chat_part(media: DataContent) -> dict[str, Any]:
    if media.media_type == PDF:
        return {"type": "file", "file": _file(media)}
    return {"type": "image_url", "image_url": {"url": _data_url(media)}}


def _responses_part(content: AIContent) -> dict[str, Any]:
    if not is_media(content):
        return {"type": "input_text", "text": text_of(content)}
    if content.media_type == PDF:
        return {"type": "input_file", **_file(content)}
    return {"type": "input_image", "image_url": _data_url(content)}


def _file(document: DataContent) -> dict[str, Any]:
    return {"filename": "result.pdf", "file_data": _data_url(document)}


def _data_url(media: DataContent) -> str:
    return f"data:{media.media_type};base64,{media.base64}"


_STRICT_KEYWORDS = (
    "type", "title", "properties", "required", "additionalProperties", "items", "enum", "const",
    "anyOf", "$ref", *DEFINITIONS, "pattern", "format", "minLength", "maxLength",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems",
    "maxItems",
)  # fmt: skip
_MOST_LEVELS = 10


def _is_refused(keyword: str, value: Any) -> bool:
    if keyword == "pattern":
        return bool(re.search(r"\(\?<?[=!]|\\[pP]\{", value))
    if keyword in ("enum", "const"):
        choices = value if keyword == "enum" else [value]
        return any(isinstance(each, str) and re.search(r'[\n"]', each) for each in choices)
    return keyword == "format" and value not in shared.STRING_FORMATS


def _too_deep(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    """Levels are counted in each definition by itself, without following references."""
    paths = {id(node): path for path, node in walk(schema)}
    definitions = [d for key in DEFINITIONS for d in schema.get(key, {}).values()]
    pending = [(node, 0) for node in (schema, *definitions)]
    for node, outer_levels in pending:
        levels = outer_levels + ("properties" in node)
        if levels > _MOST_LEVELS:
            yield paths.get(id(node), ROOT), f"objects are nested more than {_MOST_LEVELS} deep"
        else:
            pending += [(part, levels) for _, _, part in parts(node) if isinstance(part, dict)]


def _too_large(_: AIFunctionDeclaration, schema: JsonSchema) -> Iterator[Fault]:
    nodes = list(walk(schema))
    names = [name for _, node in nodes for name in node.get("properties", ())]
    choices = [value for _, node in nodes for value in node.get("enum", ())]
    constants = [node["const"] for _, node in nodes if "const" in node]
    words = [*names, *choices, *constants, *schema.get("$defs", ())]
    for count, most, what in (
        (len(names), 5000, "properties"),
        (len(choices), 1000, "choices"),
        (sum(len(str(word)) for word in words), 120_000, "characters of names and choices"),
    ):
        if count > most:
            yield ROOT, f"it has {count:,} {what}; the limit is {most:,}"
    for path, node in nodes:
        listed = node.get("enum", ())
        characters = sum(len(each) for each in listed if isinstance(each, str))
        if len(listed) > 250 and characters > 15_000:
            yield path, "more than 250 choices may have 15,000 characters at most"


def _long_description(function: AIFunctionDeclaration, _: JsonSchema) -> Iterator[Fault]:
    length = len(function.description)
    if length > 1024:
        yield "", f"its description has {length:,} characters, and 1,024 was once the limit"


_RULES = (
    shared.tool_name("[a-zA-Z0-9_-]{1,64}"),
    shared.plain_root("oneOf", "anyOf", "allOf", "enum", "not"),
)
_CHAT_RULES = (Rule("long-description", "warning", "Shorten it.", _long_description),)
_STRICT_RULES = (
    Rule("depth", "error", "Flatten it.", _too_deep),
    Rule("size", "error", "Accept a plain string, and check it in the tool.", _too_large),
    shared.LOCAL_REFERENCES,
    shared.choices_of_the_type("error"),
)
_ROOT_PROPERTIES = Rewrite(
    "root-properties",
    lambda schema: transforms.with_default(schema, "properties", {}),
    "the root must have properties, even if there are none",
    "It is given an empty object of them.",
)
_LOOSE = (shared.DRAFT, shared.OBJECT_ROOT, _ROOT_PROPERTIES, shared.ARRAY_ITEMS)
_STRICT = (
    *shared.FIXED_FORMS,
    shared.CLOSED,
    Rewrite(
        "optional",
        transforms.optional_as_nullable,
        "every key must be sent",
        "Null is allowed, and means the default.",
        reshaping.null_to_default,
    ),
    Rewrite("optional", transforms.require_all),
    shared.only_keywords(_STRICT_KEYWORDS, _is_refused),
    Rewrite("reference", transforms.isolate_references),
)
_chat = partial(Dialect, quotas=[Quota("tool-count", "error", 128, "tools")])
_responses = partial(Dialect, quotas=[Quota("tool-count", "warning", 128, "tools")])

DIALECTS = (
    _chat(
        "openai",
        "OpenAI Chat Completions.",
        _Chat(False),
        _LOOSE,
        _RULES + _CHAT_RULES,
        is_sent_unchanged=True,
    ),
    _chat(
        "openai-strict",
        "OpenAI Chat Completions in strict mode.",
        _Chat(True),
        _STRICT,
        _RULES + _CHAT_RULES + _STRICT_RULES,
    ),
    _responses(
        "openai-responses",
        "OpenAI Responses.",
        _Responses(False),
        _LOOSE,
        _RULES,
        is_sent_unchanged=True,
    ),
    _responses(
        "openai-responses-strict",
        "OpenAI Responses in strict mode.",
        _Responses(True),
        _STRICT,
        _RULES + _STRICT_RULES,
    ),
)
