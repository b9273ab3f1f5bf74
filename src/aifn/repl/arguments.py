"""From the words after a tool's name to its arguments, by way of `aifn invoke`'s own reading."""

import copy
import re
from typing import Any

from aifn.console.items import apply_items
from aifn.console.reading import read_arguments
from aifn.functions.base import AIFunction
from aifn.functions.declaration import shape_of
from aifn.functions.errors import ArgumentError
from aifn.functions.json import text as json_text
from aifn.repl.results import REFERENCE, Results
from aifn.repl.words import STRING, Word, split_words

_STRING_OR_REFERENCE = re.compile(rf"{STRING}|{REFERENCE.pattern}")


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
