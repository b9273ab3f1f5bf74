"""Splitting what is typed into entries, and an entry into words.

Quotes work as in a shell, and JSON needs none around it.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'

_NAME = re.compile(r"\s*+([^\s{(]*+)")
_LEAD = re.compile(rf"""(?:\[{STRING}\]|[^\s="'{{@])++=@?|@""")
_QUOTED = re.compile(r"""'[^']*+'|"[^"\\]*+(?:\\.[^"\\]*+)*+\"""", re.DOTALL)
_JSON_MARK = re.compile(rf'{STRING}|"[^\n]*+|[{{}}\[\]]|\s')
_PLAIN = re.compile(r"\S*+")
_SPACE = re.compile(r"\s*+")
_NEW_ENTRY = re.compile(r":[a-z]|(?!(?:true|false|null)\b)[A-Za-z]")


class Word(NamedTuple):
    """A word such as `lines:=[1, 2]`, of which `lines:=` is the lead."""

    lead: str
    value: str
    form: Literal["plain", "quoted", "json", "misquoted"]
    end: int
    open_brackets: int = 0


def split_name(entry: str) -> tuple[str, str]:
    """Give an entry's first word, and the rest."""
    match = _NAME.match(entry)
    assert match, "it matches empty text too"
    return match[1], entry[match.end() :]


def split_words(text: str) -> Iterator[Word]:
    """Yield the words of what follows a name. Any text can be split, finished or not."""
    position = _end_of(_SPACE, text, 0)
    while position < len(text):
        word = _word_at(text, position)
        yield word
        position = _end_of(_SPACE, text, word.end)


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _word_at(text: str, position: int) -> Word:
    start = _end_of(_LEAD, text, position)
    lead, first = text[position:start], text[start : start + 1]
    if (lead.endswith(":=") and first != "'") or (not lead and first == "{"):
        end, depth = _end_of_json(text, start)
        return Word(lead, text[start:end], "json", end, depth)
    if first in ("'", '"'):
        return _quoted(lead, text, start)
    end = _end_of(_PLAIN, text, start)
    if lead.endswith("=") and first in ("[", "{"):  # It may as well be text, such as a pattern.
        end_of_json, depth = _end_of_json(text, start)
        end = end if depth else end_of_json
    return Word(lead, text[start:end], "plain", end)


def _quoted(lead: str, text: str, start: int) -> Word:
    end = _end_of(_QUOTED, text, start)
    if end == start or text[end : end + 1].strip():
        return Word(lead, text[start:], "misquoted", len(text))
    inner = text[start + 1 : end - 1]
    value = re.sub(r'\\(["\\])', r"\1", inner) if text[start] == '"' else inner
    return Word(lead, value, "quoted", end)


def _end_of_json(text: str, start: int, depth: int = 0) -> tuple[int, int]:
    """Find the first space outside brackets and strings. Say how many brackets are still open."""
    for mark in _JSON_MARK.finditer(text, start):
        if mark[0].isspace() and depth <= 0:
            return mark.start(), 0
        if mark[0][0] == '"' and not re.fullmatch(STRING, mark[0]):
            return mark.end(), 0  # No further line can mend a string that is not closed.
        if mark[0] in ("{", "["):
            depth += 1
        elif mark[0] in ("}", "]"):
            depth -= 1
    return len(text), max(depth, 0)


def open_brackets(text: str, depth: int = 0) -> int:
    """Count the brackets that are open after a line, given how many were before it."""
    if depth:
        end, depth = _end_of_json(text, 0, depth)
        return depth or max((word.open_brackets for word in split_words(text[end:])), default=0)
    return max((word.open_brackets for word in split_words(split_name(text)[1])), default=0)


def entries(lines: Iterable[str]) -> Iterator[str]:
    """Join the lines of JSON that spans several, and drop blank lines and comments."""
    pending: list[str] = []
    depth = 0
    for line in lines:
        if pending and _NEW_ENTRY.match(line):  # A missing bracket must not swallow what follows.
            yield "\n".join(pending)
            pending, depth = [], 0
        if pending or line.strip()[:1] not in ("", "#"):
            pending.append(line.rstrip("\r\n"))
            depth = open_brackets(pending[-1], depth)
        if pending and not depth:
            yield "\n".join(pending).strip()
            pending = []
    if pending:
        yield "\n".join(pending)
