"""YAML as nodes that keep their text and their place. No object is ever constructed from it."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from aifn.common.errors import AifnError
from aifn.common.limits import Limits
from aifn.common.wording import did_you_mean, likely_slip

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_ENDS = (yaml.SequenceEndEvent, yaml.MappingEndEvent)
_TAG_PREFIX = "tag:yaml.org,2002:"
_TAGS = ("str", "int", "float", "bool", "null")
MATCHER_TAGS = ("is", "regex", "has", "json", "schema", "all", "not")
_MARKERS = tuple(f"!{name}" for name in ("var", "text", "fixture", *MATCHER_TAGS))
_DEEPEST = Limits.max_depth + 8
"""A case's own keys come on top of the arguments' levels."""
_MOST_ALIASED = 2_000_000
_BOMS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class MistakeError(AifnError):
    """Something in a case file is wrong."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")
        self.line, self.message = line, message


@dataclass(slots=True, eq=False)
class Node:
    """A scalar, a sequence or a mapping. `start` and `end` count characters."""

    line: int
    column: int
    start: int
    end: int
    text: str | None = None
    items: "list[Node] | None" = None
    members: "dict[str, Node] | None" = None
    keys: "dict[str, Node]" = field(default_factory=dict)
    """The nodes of the keys that are written in this mapping itself."""
    tag: str | None = None
    """A scalar's type, if that is not left to the schema. Quotes make it `str`."""
    marker: str | None = None
    """One of aifn's own tags, such as `var`."""
    has_markers: bool = False
    """It has one, or a node under it does."""
    is_block: bool = False
    is_shared: bool = False
    """It has an anchor or is an alias, so it cannot be edited in one place alone."""
    size: int = 1
    height: int = 1

    @property
    def is_empty(self) -> bool:
        """Whether nothing at all is written here."""
        return self.text == "" and self.tag is None and self.marker is None


def decode(data: bytes) -> tuple[str, str, str]:
    """Give a file's text, with the byte-order mark and the encoding to write it back in."""
    encoding = _BOMS.get(data[:2], "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise MistakeError(line, f"this is not {encoding.upper()}; save it as UTF-8") from None
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    return text.removeprefix(mark), mark, encoding


def parse(text: str) -> Node | None:
    """Read one document, or give `None` if there is none."""
    try:
        return _Composer(yaml.parse(text, _LOADER)).document()
    except yaml.MarkedYAMLError as error:
        context = error.context_mark and f" ({error.context} on line {error.context_mark.line + 1})"
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; indent with spaces" if "\t" in "".join(text.split("\n")[line - 1 : line]) else ""
        hint = likely_slip(text, line) or hint
        raise MistakeError(line, f"invalid YAML: {error.problem}{context or ''}{hint}") from None
    except MistakeError as error:
        raise MistakeError(error.line, error.message + likely_slip(text, error.line)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise MistakeError(line, f"invalid YAML: {error.reason}") from None


class _Composer:
    """Builds nodes from events, since PyYAML's composer bounds neither depth nor aliases."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._next = events.__next__
        self._anchors: dict[str, Node] = {}
        self._aliased = 0

    def document(self) -> Node | None:
        self._next()
        if isinstance(self._next(), yaml.StreamEndEvent):
            return None
        root = self._node(self._next(), 1)
        self._next()
        if not isinstance(event := self._next(), yaml.StreamEndEvent):
            raise MistakeError(event.start_mark.line + 1, "a case file holds one YAML document")
        return root

    def _node(self, event: Any, depth: int) -> Node:
        mark = event.start_mark
        node = Node(mark.line + 1, mark.column, mark.index, event.end_mark.index)
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(node, event.anchor, depth)
        if event.tag in _MARKERS:
            node.marker, node.has_markers = event.tag[1:], True
        elif event.tag is not None:
            node.tag = _tag(event.tag, node, kind is yaml.ScalarEvent)
        if kind is yaml.ScalarEvent:
            node.text, node.is_block = event.value, event.style in ("|", ">")
            node.tag = node.tag or ("str" if event.style else None)
        else:
            self._fill(node, event, depth)
        if event.anchor is not None:
            node.is_shared, self._anchors[event.anchor] = True, node
        return node

    def _fill(self, node: Node, start: Any, depth: int) -> None:
        if depth > _DEEPEST:
            raise MistakeError(node.line, f"this is nested deeper than {_DEEPEST} levels")
        parts = []
        event: Any
        while type(event := self._next()) not in _ENDS:
            parts.append(part := self._node(event, depth + 1))
            node.size += part.size
            node.has_markers |= part.has_markers
            node.height = max(node.height, part.height + 1)
        node.is_block = not start.flow_style
        # A block's own end is where the next thing starts, which is past any comments.
        node.end = parts[-1].end if node.is_block else event.end_mark.index
        if type(start) is yaml.SequenceStartEvent:
            node.items = parts
        else:
            node.members = _members(node, parts)

    def _alias(self, node: Node, anchor: str, depth: int) -> Node:
        if anchor not in self._anchors:
            raise MistakeError(
                node.line, f"*{anchor} refers to an anchor that is not defined above it"
            )
        target = self._anchors[anchor]
        self._aliased += target.size + len(target.text or "") // 32
        if self._aliased > _MOST_ALIASED or depth + target.height > _DEEPEST + 1:
            raise MistakeError(node.line, "aliases expand to more than a case file may hold")
        for name in ("text", "items", "members", "keys", "tag", "marker", "has_markers", "height"):
            setattr(node, name, getattr(target, name))
        node.is_shared, node.size = True, target.size + len(target.text or "") // 32
        return node


def _tag(tag: str, node: Node, is_scalar: bool) -> str:
    name = tag.removeprefix(_TAG_PREFIX)
    if not (is_scalar and name in _TAGS):
        shown, known = tag.replace(_TAG_PREFIX, "!!"), ", ".join(f"!!{each}" for each in _TAGS)
        hint = did_you_mean(shown, _MARKERS) or f"; there are {', '.join(_MARKERS)}, {known}"
        raise MistakeError(node.line, f"the tag {shown} is not supported{hint}")
    return name


def _members(mapping: Node, parts: list[Node]) -> dict[str, Node]:
    members: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        if key.text is None or key.marker:
            raise MistakeError(key.line, "a key must be text")
        if key.text in mapping.keys:
            raise MistakeError(key.line, f"duplicate key {key.text!r}; keep one")
        mapping.keys[key.text] = key
        if key.text == "<<" and key.tag is None:
            merged = _merged(value)
        else:
            members[key.text] = value
    return merged | members if merged else members


def _merged(value: Node) -> dict[str, Node]:
    merged: dict[str, Node] = {}
    for source in [value] if value.items is None else value.items:
        if source.members is None:
            raise MistakeError(value.line, "<< takes a mapping, or a list of them")
        merged = source.members | merged
    return merged
