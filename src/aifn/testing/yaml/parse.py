"""Reading YAML as nodes that keep their text and their place. No object is constructed from it.

A scalar gets its type from a schema. YAML's own guesses would make `no` false and `007` 7.
"""

import codecs
import contextlib
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import yaml

from aifn.common.errors import AifnError
from aifn.common.wording import did_you_mean, likely_slip, suggest_or_list
from aifn.console.failures import Failure
from aifn.console.items import read_document
from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.schema.text import Limits
from aifn.testing.projects import shown

MATCHER_TAGS = ("is", "regex", "has", "equals", "json", "schema", "all", "not")
TAGGED_KINDS = {"int": "integer", "float": "number", "bool": "boolean", "null": "null"}
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?")

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_ENDS = (yaml.SequenceEndEvent, yaml.MappingEndEvent)
_TAG_PREFIX = "tag:yaml.org,2002:"
_TAGS = ("str", *TAGGED_KINDS)
_MARKERS = {f"!{name}": name for name in ("var", "text", "fixture", *MATCHER_TAGS)}
_DEEPEST = Limits.max_depth + 8
"""A case's own keys come on top of the arguments' levels."""
_MOST_ALIASED = 2_000_000
_BOMS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_YES_OR_NO = {"yes": True, "on": True, "no": False, "off": False}


class MistakeError(AifnError):
    """Something is wrong on a line of a file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")
        self.line, self.message = line, message

    def in_file(self, path: Path) -> Failure:
        """Return the failure that names the file and the line."""
        return Failure("configuration", f"{shown(path)}:{self.line}: {self.message}")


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
    """How many nodes it stands for once its aliases are expanded. A long text counts for more."""
    height: int = 1

    @property
    def is_empty(self) -> bool:
        """Whether nothing at all is written here."""
        return self.text == "" and self.tag is None and self.marker is None

    @property
    def parts(self) -> Iterable["Node"]:
        """Its items, or the values of its members."""
        return self.items or (self.members or {}).values()


class Document:
    """A file that has a `version` and a list of entries. A subclass reads the entries."""

    kind: ClassVar[str]
    """What messages call such a file."""
    version: ClassVar[int]
    list_key: ClassVar[str]

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data = path, data
        self._encoding = _BOMS.get(data[:2], "utf-8")
        try:
            text = data.decode(self._encoding)
        except UnicodeDecodeError as error:
            fault = f"this is not {self._encoding.upper()}; save it as UTF-8"
            raise MistakeError(data.count(b"\n", 0, error.start) + 1, fault) from None
        self._byte_order_mark = "\ufeff" if text.startswith("\ufeff") else ""
        self.text = text.removeprefix(self._byte_order_mark)
        self.root = parse(self.text)

    @classmethod
    def read(cls, path: Path, earlier: Self | None = None, *, must_exist: bool = False) -> Self:
        """Read a file, or raise a `Failure`. An `earlier` reading is reused if it is up to date."""
        try:
            data = read_document(path) if must_exist or path.exists() else b""
            return earlier if earlier and earlier.data == data else cls(path, data)
        except OSError as error:
            raise Failure("usage", f"cannot read {shown(path)}: {error.strerror}") from None
        except MistakeError as error:
            raise error.in_file(path) from None

    def encoded(self, text: str) -> bytes:
        """Encode a text as this file is encoded."""
        return (self._byte_order_mark + text).encode(self._encoding)

    def top_level(self, *other_keys: str) -> dict[str, Node]:
        """Return the root's members, with the version and the keys checked."""
        root = self.root
        if root is None or root.is_empty:
            return {}
        if root.members is None or "version" not in root.members:
            start = f"`version: {self.version}`, then `{self.list_key}:`"
            raise MistakeError(root.line, f"{self.kind} begins with {start}")
        version = root.members["version"]
        if version.text != str(self.version):
            fault = f"version {version.text} is unknown; this aifn reads version {self.version}"
            raise MistakeError(version.line, fault)
        anchors = [key for key in root.members if key.startswith("x-")]
        return members_of(root, self.kind, ("version", *other_keys, self.list_key, *anchors))


def text_of(node: Node, label: str) -> str:
    """Give a scalar's text."""
    if node.marker:
        raise MistakeError(node.line, f"{label} takes plain text, with no !{node.marker}")
    if node.text is None or node.is_empty:
        raise MistakeError(node.line, f"{label} must be a single value")
    return node.text


def texts_of(node: Node, label: str) -> list[str]:
    """Give the text of a scalar, or of each in a list."""
    return [text_of(item, label) for item in one_or_many(node)]


def one_or_many(node: Node) -> list[Node]:
    """Return a list's items, or else the node alone."""
    return [node] if node.items is None else node.items


def members_of(node: Node, label: str, known: Collection[str]) -> dict[str, Node]:
    """Return a mapping's members, refusing any key that is not known."""
    if node.members is None or node.marker:
        raise MistakeError(node.line, f"{label} must be a mapping of keys to values")
    members: dict[str, Node] = {}
    for written, value in node.members.items():
        key = written if written in known else written.replace("_", "-")
        if key not in known or key in members:
            fault = f"{written!r} is not a key of {label}{suggest_or_list(written, list(known))}"
            raise MistakeError(node.keys.get(written, value).line, fault)
        members[key] = value
    return members


def items_of(node: Node, label: str) -> list[Node]:
    """Return a list's items."""
    if node.items is None or node.marker:
        raise MistakeError(node.line, f"{label} must be a list")
    return node.items


def tagged_in(node: Node) -> Iterator[Node]:
    """Yield each node at or under this one that has one of aifn's tags."""
    if node.has_markers:
        if node.marker:
            yield node
        for part in node.parts:
            yield from tagged_in(part)


def typed_text(text: str, shape: Shape) -> Any:
    """Give what an unquoted scalar means: a literal if one may stand here, and else its text."""
    if text in _WORDS or NUMBER.fullmatch(text):
        value = _WORDS[text] if text in _WORDS else json_text.parse(text)
        is_text = text in shape.choices or (
            "string" in shape.kinds and not shape.admits_kind_of(value)
        )
        return text if is_text else value
    if "boolean" in shape.kinds and "string" not in shape.kinds:
        return _YES_OR_NO.get(text.lower(), text)
    return text


@contextlib.contextmanager
def mistakes_at(node: Node) -> Iterator[None]:
    """Report a `ValueError` as a mistake on a node's line."""
    try:
        yield
    except ValueError as error:
        raise MistakeError(node.line, str(error)) from None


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
        event = self._next()
        if not isinstance(event, yaml.StreamEndEvent):
            raise MistakeError(event.start_mark.line + 1, "a file holds only one YAML document")
        return root

    def _node(self, event: Any, depth: int) -> Node:
        mark = event.start_mark
        node = Node(mark.line + 1, mark.column, mark.index, event.end_mark.index)
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(node, event.anchor, depth)
        if event.tag in _MARKERS:
            node.marker, node.has_markers = _MARKERS[event.tag], True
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
        while type(event := self._next()) not in _ENDS:
            part = self._node(event, depth + 1)
            parts.append(part)
            node.size += part.size
            node.has_markers |= part.has_markers
            if part.height >= node.height:
                node.height = part.height + 1
        node.is_block = not start.flow_style
        # A block's own end is where the next thing starts, which is past any comments.
        node.end = parts[-1].end if node.is_block else event.end_mark.index
        if type(start) is yaml.SequenceStartEvent:
            node.items = parts
        else:
            node.members = _members(node, parts)

    def _alias(self, node: Node, anchor: str, depth: int) -> Node:
        if anchor not in self._anchors:
            fault = f"*{anchor} refers to an anchor that is not defined above it"
            raise MistakeError(node.line, fault)
        target = self._anchors[anchor]
        node.is_shared, node.size = True, target.size + len(target.text or "") // 32
        self._aliased += node.size
        if self._aliased > _MOST_ALIASED or depth + target.height > _DEEPEST + 1:
            raise MistakeError(node.line, "aliases expand to more than a file may hold")
        for name in ("text", "items", "members", "keys", "tag", "marker", "has_markers", "height"):
            setattr(node, name, getattr(target, name))
        return node


def _tag(tag: str, node: Node, is_scalar: bool) -> str:
    name = tag.removeprefix(_TAG_PREFIX)
    if not (is_scalar and name in _TAGS):
        written, known = tag.replace(_TAG_PREFIX, "!!"), ", ".join(f"!!{each}" for each in _TAGS)
        hint = did_you_mean(written, _MARKERS) or f"; there are {', '.join(_MARKERS)}, {known}"
        raise MistakeError(node.line, f"the tag {written} is not supported{hint}")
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
    for source in one_or_many(value):
        if source.members is None:
            raise MistakeError(value.line, "<< takes a mapping, or a list of them")
        merged = source.members | merged
    return merged
