"""Cutting the parameters' descriptions out of a docstring, and keeping all the rest.

A docstring is the model's instructions, so a line is removed only when it is known to describe a
parameter. General-purpose parsers work the other way round, and drop what they do not understand.
"""

import functools
import re
from collections.abc import Collection
from typing import NamedTuple

_TITLE = r"(?:(?:keyword|other|optional|required) )?(?:args?|arguments?|param(?:eter)?s?|kwargs)"
_HEADING = re.compile(rf"[#* ]*+{_TITLE}[* ]*+(?::[* ]*+(?P<rest>.*))?", re.IGNORECASE)
_UNDERLINE = re.compile(r"[-=~]{3,}")
_NAME = r"[`*\\]*+\w++[`*]*+"
_ENTRY = re.compile(
    rf"(?:[-*+•] ++)?(?P<names>{_NAME}(?:, *+{_NAME})*+) *+(?:\(.*?\)|\[.*?\]|\{{.*?\}})?"
    r" *+(?:(?P<mark>:|-{1,2}(?= )|[\u2013\u2014]) *+(?P<text>.*))?"
)
_FIELD = re.compile(
    r"[:@](?P<role>param|parameter|arg|argument|key|keyword|kwarg|type) ++"
    r"(?P<words>[^:]++)(?:: *+(?P<text>.*))?"
)
_OTHER_HEADING = re.compile(r"[A-Z][A-Za-z ]*+:")


class Docstring(NamedTuple):
    """A docstring, split into the tool's description and those of its parameters."""

    description: str
    parameters: dict[str, str]
    strays: list[str]
    """Names that it describes as parameters, but that the callable does not have."""


class _Line(NamedTuple):
    raw: str
    text: str
    indent: int


@functools.lru_cache(maxsize=256)  # Each scope reads its tools again.
def parse_docstring(doc: str, names: frozenset[str]) -> Docstring:
    """Read a cleaned Google, NumPy or Sphinx docstring of a callable with these parameters."""
    return _Reader(doc, names).read()


class _Reader:
    def __init__(self, doc: str, names: Collection[str]) -> None:
        self._lines = [
            _Line(line.rstrip(), line.strip(), len(line) - len(line.lstrip()))
            for line in doc.split("\n")
        ]
        self._names = names
        self._at = 0
        self._prose: list[str] = []
        self._parameters: dict[str, str] = {}
        self._strays: list[str] = []

    def read(self) -> Docstring:
        while self._at < len(self._lines):
            if not (self._read_sphinx_field() or self._read_section()):
                self._prose.append(self._take().raw)
        description = re.sub(r"\n{3,}", "\n\n", "\n".join(self._prose)).strip("\n")
        return Docstring(description, self._parameters, list(dict.fromkeys(self._strays)))

    def _peek(self, ahead: int = 0) -> _Line:
        at = self._at + ahead
        return self._lines[at] if at < len(self._lines) else _Line("", "", 0)

    def _take(self) -> _Line:
        self._at += 1
        return self._peek(-1)

    def _blank_lines(self) -> int:
        count = 0
        while self._at + count < len(self._lines) and not self._peek(count).text:
            count += 1
        return count

    def _next_text(self) -> _Line:
        return self._peek(self._blank_lines())

    def _take_indented(self, indent: int) -> list[_Line]:
        """Take the lines that hang under one at this indent, paragraph breaks included."""
        lines: list[_Line] = []
        while self._next_text().indent > indent:
            lines += [self._take() for _ in range(self._blank_lines() + 1)]
        return lines

    def _record(self, names: list[str], first: str | None, more: list[_Line]) -> None:
        text = "\n".join([first or "", *(line.text for line in more)]).strip()
        # Wrapped lines are joined again; paragraphs and the items of a list stay apart.
        text = re.sub(r"(?<!\n)\n(?!\n|[-*•] )", " ", text)
        for name in names:
            self._parameters[name] = f"{self._parameters.get(name, '')} {text}".strip()

    def _read_sphinx_field(self) -> bool:
        line = self._peek()
        field = _FIELD.fullmatch(line.text)
        if not field:
            return False
        words = [word.strip("`*\\") for word in field["words"].split()] or [""]
        if field["text"] is None:
            name, text = words[0], " ".join(field["words"].split()[1:])
        else:
            name, text = words[-1], field["text"]
        if name not in self._names:
            self._strays.append(name)
            return False
        self._take()
        more = self._take_indented(line.indent)
        if field["role"] != "type":
            self._record([name], text, more)
        return True

    def _read_section(self) -> bool:
        heading = self._peek()
        match = _HEADING.fullmatch(heading.text)
        if not match or (match["rest"] and not self._known_names(match["rest"])):
            return False
        title = [self._take().raw]
        underlined = bool(_UNDERLINE.fullmatch(self._peek().text))
        if underlined:
            title.append(self._take().raw)
        if match["rest"]:
            self._at -= 1
            indent = max(self._peek(1).indent, heading.indent + 1)
            self._lines[self._at] = _Line(match["rest"], match["rest"], indent)
            title = [heading.raw.removesuffix(match["rest"]).rstrip()]
        start = self._at
        leftovers = self._read_entries(heading.indent, underlined)
        self._prose += [*title, *leftovers] if leftovers or self._at == start else [""]
        return True

    def _read_entries(self, heading_indent: int, underlined: bool) -> list[str]:
        """Record a section's entries, and return its lines that describe no parameter."""
        leftovers: list[str] = []
        while self._next_text().text:
            line, blanks = self._next_text(), self._blank_lines()
            names = self._known_names(line.text)
            if not names and self._ends_section(blanks, heading_indent, underlined):
                break
            self._at += blanks + 1
            more = self._take_indented(line.indent)
            if names:
                if line.indent > heading_indent:
                    more += self._take_unindented_continuation(line.indent)
                self._record(names, _entry_text(line.text, underlined, bool(more)), more)
            else:
                self._note_stray(line.text, underlined)
                leftovers += [line.raw, *(extra.raw for extra in more)]
        return leftovers

    def _note_stray(self, text: str, underlined: bool) -> None:
        entry = _ENTRY.fullmatch(text)
        if entry and (entry["mark"] or underlined) and not _OTHER_HEADING.match(text):
            self._strays += [name for name in _names_in(entry) if name not in self._names]

    def _ends_section(self, ahead: int, heading_indent: int, underlined: bool) -> bool:
        line = self._peek(ahead)
        if _UNDERLINE.fullmatch(self._peek(ahead + 1).text) or _FIELD.fullmatch(line.text):
            return True
        if line.indent > heading_indent:
            # A heading on the docstring's first line has lost its indent to the ones after it.
            return bool(_OTHER_HEADING.fullmatch(line.text))
        entry = _ENTRY.fullmatch(line.text)
        may_be_prose = _OTHER_HEADING.match(line.text) and (ahead or not underlined)
        return not (entry and entry["text"]) or bool(may_be_prose)

    def _take_unindented_continuation(self, indent: int) -> list[_Line]:
        """Take the lines that continue an unfinished sentence without being indented further."""
        lines = []
        while (line := self._peek()).text and line.indent == indent:
            if self._peek(-1).text.endswith((".", "!", "?")):
                break
            entry = _ENTRY.fullmatch(line.text)
            if self._known_names(line.text) or (entry and entry["mark"]):
                break
            lines.append(self._take())
        return lines

    def _known_names(self, text: str) -> list[str]:
        entry = _ENTRY.fullmatch(text)
        names = _names_in(entry) if entry else []
        return names if all(name in self._names for name in names) else []


def _names_in(entry: re.Match[str]) -> list[str]:
    return [name.strip(" `*\\") for name in entry["names"].split(",")]


def _entry_text(line: str, underlined: bool, continues: bool) -> str | None:
    """Give the description on an entry's first line. NumPy's `name : type` has none."""
    entry = _ENTRY.fullmatch(line)
    if entry is None or (underlined and entry["mark"] == ":" and (continues or " :" in line)):
        return None
    return entry["text"]
