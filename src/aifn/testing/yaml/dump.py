"""Writing values as YAML that reads back the same, in aifn and in any other reader."""

import itertools
import json
import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.testing.yaml.parse import TAGGED_KINDS, typed_text

_WIDTH = 100
_PLAIN = re.compile(r"[^\W\d](?:[\w./@+=-]|[ :](?=[\w./]))*+")
_RESERVED = re.compile(r"null|true|false|yes|no|on|off|y|n", re.IGNORECASE)
_UNPRINTABLE = re.compile("[\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff\ud800-\udfff]")
_TAGS = {kind: tag for tag, kind in TAGGED_KINDS.items()}


@dataclass(frozen=True)
class Verbatim:
    """YAML text that stands for one value."""

    text: str


def from_environment(name: str) -> Verbatim:
    """Stand for a value that must not be written."""
    return Verbatim(f"{{env: {quoted(name)}}}")


def unused_name(name: str, taken: Container[str], form: str = "{}_{}") -> str:
    """Return a name for a new entry or variable, numbered from 2 if it is taken."""
    numbered = (form.format(name, number) for number in itertools.count(2))
    return next(each for each in numbered if each not in taken) if name in taken else name


def with_type_tags(value: Any, shape: Shape) -> Any:
    """Tag each scalar that the schema would take for text, such as 7 given for a `str`."""
    if isinstance(value, dict):
        shape = shape.narrowed_to(value)
        return {key: with_type_tags(item, shape.child(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [with_type_tags(item, shape.child(index)) for index, item in enumerate(value)]
    if isinstance(value, str | Verbatim):
        return value
    text = json_text.dumps_as_written(value)
    if isinstance(typed_text(text, shape), str):
        return Verbatim(f"!!{_TAGS[str(json_text.kind_of(value))]} {text}")
    return value


def quoted(text: str) -> str:
    """Write text, in quotes unless nobody could take it for anything else."""
    if _PLAIN.fullmatch(text) and not _RESERVED.fullmatch(text):
        return text
    return _UNPRINTABLE.sub(lambda m: f"\\u{ord(m[0]):04x}", json.dumps(text, ensure_ascii=False))


def on_one_line(value: Any) -> str:
    """Write a value in flow style."""
    if isinstance(value, dict):
        pairs = (f"{_key(key, value)}: {on_one_line(part)}" for key, part in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(on_one_line, value)) + "]"
    if isinstance(value, Verbatim):
        return value.text
    return quoted(value) if isinstance(value, str) else json_text.dumps_as_written(value)


def _key(key: str, holder: dict[str, Any]) -> str:
    """Quote the key of an object that would be taken for `{env: NAME}`."""
    return '"env"' if key == "env" and len(holder) == 1 else quoted(key)


def after_key(value: Any, column: int, key: str = "") -> str:
    """Write the colon and the value that follow a key at this column."""
    line, margin = on_one_line(value), "\n" + " " * (column + 2)
    if isinstance(value, str) and _suits_block(value):
        lines = value.removesuffix("\n").split("\n")
        body = "".join(margin + each if each else "\n" for each in lines)
        return (": |" if value.endswith("\n") else ": |-") + body
    if column + len(key) + 2 + len(line) <= _WIDTH or not isinstance(value, dict | list):
        return f": {line}"
    if isinstance(value, dict):
        return f":{margin}{members(value, column + 2)}" if value else ": {}"
    items = (item(each, column + 2, is_block=key == "steps") for each in value)
    return ":" + ("".join(margin + each for each in items) or " []")


def members(value: dict[str, Any], column: int) -> str:
    """Write a mapping in block style, from the first key on."""
    lines = (_key(k, value) + after_key(v, column, k) for k, v in value.items())
    return ("\n" + " " * column).join(lines)


def item(value: Any, column: int, *, is_block: bool = False) -> str:
    """Write one item of a block sequence, from its dash on."""
    line = on_one_line(value)
    if isinstance(value, dict) and value and (is_block or column + 2 + len(line) > _WIDTH):
        return f"- {members(value, column + 2)}"
    return f"- {line}"


def _suits_block(text: str) -> bool:
    lines = text.removesuffix("\n").split("\n")
    is_tidy = all(line.isprintable() and line == line.rstrip() for line in lines)
    return len(lines) > 1 and is_tidy and bool(lines[-1]) and bool(lines[0][:1].strip())
