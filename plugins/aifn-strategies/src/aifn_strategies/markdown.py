"""The `markdown` result marshaller."""

import json
import re
from collections.abc import Iterable
from typing import Any

# An underscore between letters starts no emphasis, and keys are full of them.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LINE_BREAK = re.compile(r"\r\n|[\n\r\x0b\x0c\x85\u2028\u2029]")


def to_markdown(value: Any) -> str:
    """Write the result as Markdown tables."""
    if isinstance(value, str):
        return value
    if not value or not isinstance(value, dict | list):
        return _cell(value)
    if isinstance(value, list):
        return _list(value)
    plain = [(key, item) for key, item in value.items() if not _is_records(item)]
    sections = [_table(["key", "value"], plain)] if plain else []
    sections += [f"### {_cell(k)}\n\n{_list(v)}" for k, v in value.items() if _is_records(v)]
    return "\n\n".join(sections)


def _is_records(value: object) -> bool:
    return isinstance(value, list) and any(value) and all(isinstance(v, dict) for v in value)


def _list(items: list[Any]) -> str:
    if not _is_records(items):
        return _table(["value"], ([item] for item in items))
    keys = list(dict.fromkeys(key for item in items for key in item))
    return _table(keys, ([item.get(key, "") for key in keys] for item in items))


def _table(headings: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [map(_cell, headings), ["---"] * len(headings), *(map(_cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _LINE_BREAK.sub("<br>", _SPECIAL.sub(r"\\\g<0>", text))
