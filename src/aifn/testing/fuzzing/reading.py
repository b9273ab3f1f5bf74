"""Reading tools and results as a person would: what a call does, to what, and what came back."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from aifn.testing.fuzzing.edges import may_be_real
from aifn.testing.fuzzing.model import Arguments, FuzzCall, FuzzedTool

Action = Literal["read", "search", "create", "write", "update", "append", "delete", "other"]

# Patterns for `parameters_named`.
LIMIT = r"limit|(?:page size|per page|top k|top n)|(?:max|num) (?:result|item|count|row|entry)"
POSITION = r"offset|skip|page|page (?:number|num|token)|(?:next |start )?cursor|next token"
QUERY = r"q|(?:search )?(?:query|term|text|keyword)|search"
CONTENT = r"(?:new )?(?:text|content|body|description|note|value|message|comment|markdown|fact)"

MADE_UP = re.compile(r"zebra\d+q|zq[a-z]+x")
"""The words that fuzzing coins. Where a result has one, it can only have come from a call."""
SIGNS = "$$5 $& 100% a+b #1 café 日本語"
"""Text that a replacement pattern, a URL or a narrow encoding would spoil."""

STRAY_OUTPUT = re.compile(r"it wrote .*?, which is not a JSON-RPC message(?:; )?")
NOT_FOUND = re.compile(r"(?i)not found|no such|not exist|n't exist|unknown|not find|n't find|404")

_VERBS: dict[Action, str] = {
    "read": "get read list show view describe fetch retrieve load lookup inspect recall",
    "search": "search find",
    "create": "create add new insert register remember post",
    "write": "write save put store upsert replace overwrite set",
    "update": "update edit modify patch change",
    "append": "append prepend",
    "delete": "delete remove forget destroy drop erase",
}
_ACTIONS = {verb: action for action, verbs in _VERBS.items() for verb in verbs.split()}
_FILLERS = {"all", "a", "an", "the", "by", "id", "or", "my", "detail", "info", "content", "tool"}
_SELECTORS = ("action", "operation", "op", "mode", "command", "method")
_IDENTIFIERS = ("id", "uid", "uuid", "key", "slug", "number", "handle")
_EXAMPLES = re.compile(r"(?i)(?:e\.g\.|for example|examples?:|such as)([^)\n]*)")
_QUOTED = re.compile(r"""(?<!\w)(['"`])(\S[^'"`]{0,60})\1""")
_ENUMERATION = r"((?:[\w-]+, )+[\w-]+,? or [\w-]+)(?:[.;)]|$)"
_LONGEST_SHOWN = 120
_NOTHING = re.compile(r"(?i)\W*(?:no \w[^\n]{0,80}|nothing[^\n]{0,80}|found 0 [^\n]*|none|)\W*")


class Fault(NamedTuple):
    """What a rule has seen."""

    message: str
    key: str = ""
    """Tells apart different faults of one tool under one rule."""
    is_certain: bool = True
    """If it is not, even a rule for findings gives only a warning."""


@functools.lru_cache(maxsize=4096)
def words_of(text: str) -> tuple[str, ...]:
    """Split a name of any style, or a sentence, into words in lower case and in the singular."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", text)
    singular = (re.sub(r"(?<=..)ies$", "y", word.lower()) for word in words)
    return tuple(re.sub(r"(?<=ch|sh|ss)es$|(?<=x)es$|(?<=.[^su])s$", "", w) for w in singular)


def action_of(tool: FuzzedTool, arguments: Arguments) -> Action:
    """Tell what a call does, by an argument such as `action`, or else by the tool's name."""
    chosen = [str(arguments[key]) for key in _SELECTORS if key in arguments]
    words = [word for name in (*chosen, tool.name) for word in words_of(name[:100])]
    action: Action = next((_ACTIONS[word] for word in words if word in _ACTIONS), "other")
    if tool.read_only:
        return "search" if action == "search" else "read"
    if action in ("read", "search") and "create" in words:
        return "other"
    is_append = action == "update" and words_of(tool.description)[:1] in (("append",), ("prepend",))
    return "append" if is_append and not chosen else action


def is_read(call: FuzzCall) -> bool:
    """Return whether a call is meant to change nothing."""
    return action_of(call.tool, call.arguments) in ("read", "search")


def nouns_of(tool: FuzzedTool) -> set[str]:
    """Return what a tool's name says that it works on."""
    return set(words_of(tool.name)) - _ACTIONS.keys() - _FILLERS


def is_identifier(name: str) -> bool:
    """Return whether a key or a parameter is named as an id is."""
    return any(word in _IDENTIFIERS for word in words_of(name)[-1:])


def data_of(value: Any) -> Any:
    """Return a result without its wrapping: the text of its content, or the JSON in its text."""
    is_content = isinstance(value, list) and all(
        isinstance(part, dict) and part.get("type") == "text" and "text" in part for part in value
    )
    if is_content and value:
        parts = [data_of(part["text"]) for part in value]
        return parts[0] if len(parts) == 1 else parts
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def texts_in(value: Any) -> Iterator[str]:
    """Yield every string among the values of some JSON."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)


def record_of(value: Any) -> dict[str, Any]:
    """Return the fields of the one thing that a result describes, also from inside an envelope."""
    data = data_of(value)
    if not isinstance(data, dict):
        return {}
    inner = [part for part in data.values() if isinstance(part, dict)]
    is_envelope = len(inner) == 1 and len(data) <= 3 and not any(map(is_identifier, data))
    return data | inner[0] if is_envelope else data


def records_in(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every object in some JSON, however deep it lies."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from records_in(part)


def items_of(value: Any) -> list[Any] | None:
    """Return the items of a result that is a list, or an object around one list."""
    data = data_of(value)
    if isinstance(data, dict) and "id" not in data:
        lists = [part for part in data.values() if isinstance(part, list)]
        return lists[0] if len(lists) == 1 else None
    return data if isinstance(data, list) else None


def field_named(record: Any, name: str) -> list[Any]:
    """Return the value of the field with a name, in any spelling, in a list that may be empty."""
    fields = record.items() if isinstance(record, dict) else ()
    return [value for key, value in fields if words_of(key) == words_of(name)][:1]


def is_empty(value: Any) -> bool:
    """Return whether a result holds nothing, or says that nothing was found."""
    data = data_of(value)
    if isinstance(data, str):
        return bool(_NOTHING.fullmatch(data))
    return data in (None, {}) or items_of(data) == []


def parameters_named(tool: FuzzedTool, pattern: str) -> list[str]:
    """List the parameters whose words, in the singular and joined by spaces, fit a pattern."""
    return [key for key in tool.shape.properties if re.fullmatch(pattern, " ".join(words_of(key)))]


def required_of(tool: FuzzedTool) -> list[str]:
    """List the parameters that a call must give."""
    return [*tool.json_schema.get("required", ())]


def choices_of(tool: FuzzedTool, name: str) -> list[Any]:
    """List the values of a parameter that has only a few, such as a flag."""
    shape = tool.shape.child(name)
    flags = [False, True] if shape.kinds - {"null"} == {"boolean"} else []
    return [choice for choice in shape.choices if choice is not None] or flags


def examples_of(tool: FuzzedTool, name: str) -> list[str]:
    """List the texts that a parameter's schema gives as examples, which a model will copy."""
    found: list[Any] = []
    for node in (tool.shape.properties.get(name), *tool.shape.child(name).alternatives):
        if isinstance(node, dict):
            found += node.get("examples", ())
            for sentence in _EXAMPLES.findall(str(node.get("description", ""))):
                found += (text for _, text in _QUOTED.findall(sentence))
    texts = (each for each in found if isinstance(each, str) and each not in tool.shape.properties)
    return [text for text in dict.fromkeys(texts) if not may_be_real(text)]


def documented_choices(tool: FuzzedTool, name: str) -> list[str]:
    """List the values that only prose gives for a text, as in "`unit` is mm, cm or inch"."""
    shape = tool.shape.child(name)
    if not shape.takes_free_text:
        return []
    own = [tool.shape.properties.get(name), *shape.alternatives]
    said = [f"{name}: {node.get('description')}" for node in own if isinstance(node, dict)]
    lead = rf"(?m)\b{re.escape(name)}(?:[^.\n]*?(?::|one of)| is| can be| may be| must be| \() ?"
    text = re.sub(r"""['"`]""", "", "\n".join([*said, tool.description]))
    found = re.search(lead + _ENUMERATION, text)
    return re.split(r",? or |, ", found[1]) if found else []


def without(arguments: Arguments, *names: str) -> Arguments:
    """Copy some arguments, less those with these names."""
    return {key: value for key, value in arguments.items() if key not in names}


def shown(value: Any) -> str:
    """Write a value for a message."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"
