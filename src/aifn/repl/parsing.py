"""Reading what is typed: entries, their words, and a call's arguments.

Quotes work as in a shell, and JSON needs none around it. `_` refers to an earlier result.
"""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from aifn.common.errors import ArgumentError
from aifn.common.wording import JsonPath, counted, format_path, suggest_or_list
from aifn.console.items import apply_items, read_arguments, split_path
from aifn.console.outcome import Outcome, ResultPart
from aifn.functions.base import AIFunction
from aifn.functions.declaration import shape_of
from aifn.schema import text as json_text
from aifn.testing.matching.comparison import opened

STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'

_NAME = re.compile(r"\s*+([^\s{(]*+)")
_LEAD = re.compile(rf"""(?:\[{STRING}\]|[^\s="'{{@])++=@?|@""")
_QUOTED = re.compile(r"""'[^']*+'|"[^"\\]*+(?:\\.[^"\\]*+)*+\"""", re.DOTALL)
_JSON_MARK = re.compile(rf'{STRING}|"[^\n]*+|[{{}}\[\]]|\s')
_PLAIN = re.compile(r"\S*+")
_SPACE = re.compile(r"\s*+")
_NEW_ENTRY = re.compile(r":[a-z]|(?!(?:true|false|null)\b)[A-Za-z]")

_RESULT = r"_(?:[1-9][0-9]{0,5})?"
REFERENCE = re.compile(rf"(?<![\w.]){_RESULT}(?:\.[\w$-]++|\[[0-9]{{1,9}}\]|\[{STRING}\])*+(?!\w)")
START_OF_PATH = re.compile(rf"{_RESULT}[.\[]")
_STRING_OR_REFERENCE = re.compile(rf"{STRING}|{REFERENCE.pattern}")


class Word(NamedTuple):
    """A word such as `lines:=[1, 2]`, of which `lines:=` is the lead."""

    lead: str
    value: str
    form: Literal["plain", "quoted", "json", "misquoted"]
    end: int
    open_brackets: int = 0


def split_name(entry: str) -> tuple[str, str]:
    """Return an entry's first word, and the rest."""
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


class Results(list[Outcome]):
    """The calls that returned. `_1` is the first, and `_` the last."""

    def look_up(self, reference: str) -> Any:
        """Return the value that a reference stands for."""
        name, *path = split_path(reference)[0]
        value = self.source_of(reference).outcome.value
        for depth, step in enumerate(path):
            value = opened(value)
            is_item = isinstance(value, list) and isinstance(step, int) and step < len(value)
            if not is_item and not (isinstance(value, dict) and str(step) in value):
                raise ArgumentError(
                    f"{format_path(tuple(path[:depth]), str(name))} has no {format_path((step,))}"
                    + _what_there_is(value, step)
                )
            value = value[step if is_item else str(step)]
        return value

    def source_of(self, reference: str) -> ResultPart:
        """Return the call and the path that a reference names."""
        name, *path = split_path(reference)[0]
        if not self:
            raise ArgumentError(
                f"{name} is {'an earlier' if name != '_' else 'the last'} result, and there is "
                f'none yet; for text, write "{name}"'
            )
        number = int(str(name)[1:] or len(self))
        if number > len(self):
            raise ArgumentError(f"there is no {name}, only {counted(len(self), 'result')} so far")
        return ResultPart(self[number - 1], tuple(path))

    def as_written(self, reference: str, *, is_whole: bool = False) -> Any:
        """Return what goes into a call's arguments for a reference."""
        return self.look_up(reference)


class Tracer(Results):
    """Puts a mark in the place of each reference, to find where in the arguments it lands."""

    def as_written(self, reference: str, *, is_whole: bool = False) -> Any:
        name, *path = split_path(reference)[0]
        # By its number, since `:again` uses the mark when `_` has come to mean a later result.
        reference = format_path(tuple(path), f"_{len(self)}" if name == "_" else str(name))
        value = self.look_up(reference) if is_whole else None
        if isinstance(value, dict):
            return {key: f"\0{format_path((key,), reference)}" for key in value}
        return f"\0{reference}"

    def sources_in(self, value: Any, path: JsonPath = ()) -> Iterator[tuple[JsonPath, ResultPart]]:
        """Yield the path of each mark, and what it refers to."""
        if isinstance(value, str) and value[:1] == "\0" and REFERENCE.fullmatch(value[1:]):
            yield path, self.source_of(value[1:])
        elif isinstance(value, dict | list):
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self.sources_in(part, (*path, key))


def _what_there_is(value: object, step: str | int) -> str:
    if isinstance(value, dict):
        return suggest_or_list(step, list(value))
    return f"; it is a list of {len(value)}" if isinstance(value, list) else ""


def read_call(
    text: str, function: AIFunction, results: Results, earlier: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Read a whole object, a file or `_`, or else take the earlier arguments; then apply items."""
    json_text.check_size(text, function.limits)
    if text.startswith("("):
        raise ArgumentError('a call has no parentheses; write TOOL key=value or TOOL {"key": 1}')
    words = list(split_words(text))
    for word in words:
        if word.form == "misquoted":
            raise ArgumentError(f"a quote is not closed at the end of its word: {word.value[:40]}")
    wholes = [word for word in words if _is_whole(word)]
    if len(wholes) > 1:
        raise ArgumentError("a call takes one object or file; add to it with key=value")
    arguments = _whole(wholes[0], function, results) if wholes else copy.deepcopy(earlier or {})
    items = [as_item(word, results) for word in words if not _is_whole(word)]
    return apply_items(arguments, items, shape_of(function), function.limits)


def _is_whole(word: Word) -> bool:
    if word.lead:
        return word.lead == "@"
    return word.value.lstrip().startswith("{") or bool(REFERENCE.fullmatch(word.value))


def _whole(word: Word, function: AIFunction, results: Results) -> dict[str, Any]:
    if word.lead:
        return read_arguments(word.value, function.limits)
    text = _with_references(word.value, results, is_whole=True)
    return json_text.parse_arguments(text, function.limits, refuse_duplicates=True)


def as_item(word: Word, results: Results) -> str:
    """Write a word as an item of the command line."""
    key = word.lead.removesuffix("=")
    if not word.lead and word.value.endswith(".json") and "=" not in word.value:
        raise ArgumentError(f"to read that file, write @{word.value}")
    if word.form == "json":
        return word.lead + _with_references(word.value, results)
    if word.lead.endswith("=") and not key.endswith(":"):
        if word.form == "plain" and REFERENCE.fullmatch(word.value):
            return f"{key}:={_with_references(word.value, results)}"
        if word.form == "plain" and word.value.startswith("_."):
            raise ArgumentError(
                f"{word.value} is not a path into the last result; if it is text, quote it"
            )
        if word.form == "quoted" and word.value.startswith("@"):
            return f"{key}:={json_text.dumps(word.value)}"
    return word.lead + word.value


def _with_references(text: str, results: Results, *, is_whole: bool = False) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[0][0] == '"':
            return match[0]
        return json_text.dumps(results.as_written(match[0], is_whole=is_whole and match[0] == text))

    return _STRING_OR_REFERENCE.sub(replace, text)
