"""Where the end of some unfinished JSON stands."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from aifn.functions.wording import Path
from aifn.repl.words import STRING

_TOKEN = re.compile(rf'(?P<string>{STRING})|[{{}}\[\]:,]|(?P<unfinished>".*+|[^\s{{}}\[\]:,"]++)')


class Cursor(NamedTuple):
    """The position at the end of unfinished JSON, and what is expected there."""

    path: Path
    expects: Literal["key", "value", "punctuation"]
    typed: str
    """As much of that key or value as there is."""
    members: dict[str, Any]
    """The keys that the innermost object has so far, with their values where those are text."""


@dataclass
class _Open:
    step: str | int | None
    """An array's index, or an object's key once it has been read."""
    members: dict[str, Any] = field(default_factory=dict)


def cursor_in(text: str) -> Cursor:
    """Read JSON as far as it goes."""
    stack: list[_Open] = []
    typed = previous = ""
    for token in _TOKEN.finditer(text):
        if token["unfinished"] and token.end() == len(text):
            typed = token[0]
        else:
            _advance(stack, previous := token[0])
    path = tuple(each.step for each in stack if each.step is not None)
    members = stack[-1].members if stack else {}
    if previous not in ("", "{", "[", ",", ":"):
        return Cursor(path, "punctuation", typed, members)
    return Cursor(path, "key" if stack and stack[-1].step is None else "value", typed, members)


def _advance(stack: list[_Open], token: str) -> None:
    if token in ("{", "["):
        stack.append(_Open(None if token == "{" else 0))
    elif not stack:
        return
    elif token in ("}", "]"):
        stack.pop()
    elif token == ",":
        step = stack[-1].step
        stack[-1].step = step + 1 if isinstance(step, int) else None
    elif token.startswith('"') and not isinstance(step := stack[-1].step, int):
        text = json.loads(token)
        if step is None:  # The text is a key.
            stack[-1].step = text
            stack[-1].members[text] = None
        else:
            stack[-1].members[step] = text
