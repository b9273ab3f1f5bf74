"""Saying where JSON text is wrong, and what its author probably did."""

import json
import re

from aifn.functions.wording import likely_slip

_STRING_OR_BRACE = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")(\s*+:)?|[{}]')
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def locate(text: str, position: int) -> str:
    """Give a position in text as its line and column."""
    line = text.count("\n", 0, position) + 1
    column = position - text.rfind("\n", 0, position)
    return f"line {line}, column {column}"


def explain_syntax(error: json.JSONDecodeError) -> str:
    """Describe a syntax error, and name the mistake if it is a common one."""
    text, position = error.doc, error.pos
    before, rest = text[:position].rstrip(), text[position:]
    if before.endswith(",") and rest.startswith(("}", "]")):
        position, rest = len(before) - 1, f",{rest}"
    fault = _habit(rest) or error.msg[0].lower() + error.msg[1:].removesuffix(" at")
    hint = "" if _habit(rest) else likely_slip(text, error.lineno)
    return f"{locate(text, position)}: invalid JSON: {fault}{hint}"


def _habit(rest: str) -> str | None:
    if not rest:
        return "the text ends before the value does"
    if re.match(r",\s*+[}\]]", rest):
        return "a trailing comma; remove it"
    if rest.startswith(("//", "/*", "#")):
        return "a comment; JSON has none"
    if rest.startswith("```"):
        return "a Markdown code fence; remove it"
    if rest[0] in "'\u2018\u2019":
        return 'single quotes; JSON needs double ones (")'
    if rest[0] in "\u201c\u201d":
        return 'curly quotes; JSON needs straight ones (")'
    if rest[0] in "\u00a0\u200b\ufeff":
        return f"an invisible character, U+{ord(rest[0]):04X}; delete it"
    for python, word in _PYTHON_WORDS.items():
        if rest.startswith(python):
            return f"Python's {python}; JSON spells it {word}"
    return None


def find_duplicate_key(text: str) -> str:
    """Describe the first repeated key. The parser that noticed one does not say where it was."""
    open_objects: list[set[str]] = []
    for token in _STRING_OR_BRACE.finditer(text):
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token[2]:
            key = json.loads(token[1])
            if key in open_objects[-1]:
                return f"{locate(text, token.start())}: duplicate key {token[1]}; keep one"
            open_objects[-1].add(key)
    raise AssertionError("no key is repeated")
