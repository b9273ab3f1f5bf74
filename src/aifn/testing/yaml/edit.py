"""Changing a file's text in place, so that its comments and layout stay as they are."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from aifn.console.failures import Failure
from aifn.testing.projects import shown
from aifn.testing.yaml import dump
from aifn.testing.yaml.parse import Document, MistakeError, Node

_REST_OF_LINE = re.compile(r"[^\r\n]*")
_BLOCK_HEADER = re.compile(r"[|>][-+0-9]*")
_DOCUMENT_END = re.compile(r"^\.\.\.(?:\s|\Z)", re.MULTILINE)


class Edit(NamedTuple):
    """Text to put in place of a span."""

    start: int
    end: int
    text: str


def lock() -> contextlib.AbstractContextManager[object]:
    """Return the one lock under which a user's aifn processes edit files. An edit is brief."""
    import filelock  # It takes as long to import as thirty cases take to run.
    import platformdirs

    folder = platformdirs.user_cache_path("aifn", appauthor=False)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):  # A container's user may have no home.
        folder = Path(tempfile.gettempdir())
    return filelock.FileLock(folder / "aifn.lock", is_singleton=True)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Keep other aifn processes from editing a file, and word the errors of editing it."""
    try:
        with lock():
            yield
    except OSError as error:
        raise Failure("output", f"cannot write to {shown(path)}: {error.strerror}") from None
    except MistakeError as error:
        raise Failure("output", f"{shown(path)} was left as it is: {error.message}") from None


class Editor:
    """Plans edits to the nodes of one text."""

    def __init__(self, text: str) -> None:
        self._text = text

    def write_in_line(self, node: Node, value: Any) -> list[Edit]:
        """Write a value on one line, in place of a node."""
        edit = Edit(node.start, self._end_of(node), dump.on_one_line(value))
        return self._keeping_comments(edit, node)

    def replace_member(self, holder: Node, key: str, value: Any) -> list[Edit]:
        """Write a key's value anew."""
        name, end = holder.keys[key], self._end_of((holder.members or {})[key])
        # A comment after the old value would become part of a block scalar.
        if holder.is_block and end == self._end_of_line(end) < len(self._text):
            rest = dump.after_key(value, name.column, key)
        else:
            rest = f": {dump.on_one_line(value)}"
        edit = Edit(name.start, end, self._text[name.start : name.end] + rest)
        return self._keeping_comments(edit, holder)

    def add_members(self, holder: Node, members: dict[str, Any]) -> Edit:
        """Add keys at the end of a mapping."""
        own = (node for key, node in (holder.members or {}).items() if key in holder.keys)
        end = max(map(self._end_of, own))
        if holder.is_block:
            return self._on_next_line(holder, end, dump.members(members, self._column_of(holder)))
        return Edit(end, end, f", {dump.on_one_line(members)[1:-1]}")

    def add_item(self, holder: Node, value: Any) -> Edit:
        """Add an item at the end of a list that has some."""
        end = max(map(self._end_of, holder.parts))
        if holder.is_block:
            return self._on_next_line(holder, end, dump.item(value, self._column_of(holder)))
        return Edit(end, end, f", {dump.on_one_line(value)}")

    def remove_parts(self, holder: Node, gone: list[bool]) -> list[Edit]:
        """Remove some members or items, each with the separator before it, or after a first one."""
        starts = [node.start for node in holder.items or holder.keys.values()]
        ends = [*map(self._end_of, holder.parts)]
        first_kept = gone.index(False)
        edits = self._keeping_comments(Edit(starts[0], starts[first_kept], ""), holder)
        for index in (index for index in range(first_kept, len(gone)) if gone[index]):
            start, end = ends[index - 1], ends[index]
            if holder.is_block:
                start, end = self._end_of_line(start), self._end_of_line(end)
                margin = "\n" + " " * self._column_of(holder)
                comments = self._comments_in(start, end, holder)
                edits.append(Edit(start, end, "".join(margin + each for each in comments)))
            else:
                edits += self._keeping_comments(Edit(start, end, ""), holder)
        return edits

    def add_entry(self, root: Node, key: str, entry: dict[str, Any]) -> list[Edit]:
        """Add a mapping to the list under a top-level key."""
        entries = (root.members or {}).get(key)
        if entries is None and root.is_block:
            return [self._lines_after(root, f"{key}:\n{_entry(entry, 2)}", is_last=True)]
        if entries is None or entries.is_shared:
            raise MistakeError(root.line, f"it has no list `{key}` of its own to add to")
        if entries.items and entries.is_block:
            lines = _entry(entry, self._column_of(entries))
            return [self._lines_after(entries, lines, is_last=entries.end == root.end)]
        if entries.items:
            last = entries.items[-1]
            return [Edit(last.end, last.end, f",\n{' ' * last.column}{dump.on_one_line(entry)}")]
        if not root.is_block:
            return [Edit(entries.start, entries.end, f" [{dump.on_one_line(entry)}]")]
        name = root.keys[key]
        added = self._lines_after(entries, _entry(entry, name.column + 2), is_last=False)
        return [Edit(name.end, entries.end, ":"), added]

    def _lines_after(self, node: Node, lines: str, *, is_last: bool) -> Edit:
        """Add lines after a node or, if it ends the document, after the last comments too."""
        if is_last and not _DOCUMENT_END.search(self._text, node.end):
            return _lines_at_end(self._text, lines)
        end = self._end_of_line(self._end_of(node))
        return Edit(end, end, f"\n{lines}\n" if end == len(self._text) else f"\n{lines}")

    def _on_next_line(self, holder: Node, position: int, text: str) -> Edit:
        end = self._end_of_line(position)
        return Edit(end, end, f"\n{' ' * self._column_of(holder)}{text}")

    def _keeping_comments(self, edit: Edit, holder: Node) -> list[Edit]:
        """Move the comments that an edit would take with it to the lines above."""
        comments = self._comments_in(edit.start, edit.end, holder)
        if not comments:
            return [edit]
        start = max(self._text.rfind(each, 0, edit.start) for each in "\r\n") + 1
        line = self._text[start : edit.start]
        margin = line.removesuffix(line.lstrip(" "))
        return [Edit(start, start, "".join(f"{margin}{each}\n" for each in comments)), edit]

    def _comments_in(self, start: int, end: int, holder: Node) -> list[str]:
        """List the comments in a part of a node's text. A `#` inside a scalar starts none."""
        if "#" not in self._text[start:end]:
            return []
        characters = list(self._text[start:end])
        for scalar in _scalars(holder):
            first = self._end_of_line(scalar.start) if scalar.is_block else scalar.start
            for position in range(max(first, start), min(scalar.end, end)):
                characters[position - start] = "\n"
        return re.findall(r"#[^\r\n]*", "".join(characters))

    def _end_of(self, node: Node) -> int:
        """Give where a node's own text ends. A block scalar's span takes in the lines after it."""
        return node.start + len(self._text[node.start : node.end].rstrip(" \r\n"))

    def _end_of_line(self, position: int) -> int:
        """Give where the line ends, after any comment on it."""
        return next(_REST_OF_LINE.finditer(self._text, position)).end()

    def _column_of(self, block: Node) -> int:
        """Give the column of a block's keys or dashes, which an anchor before it would hide."""
        if block.items is None:
            return next(iter(block.keys.values())).column
        if self._text[block.start] == "-":
            return block.column
        dash = self._text.rindex("-", 0, block.items[0].start)
        return dash - self._text.rfind("\n", 0, dash) - 1


def edited(text: str, edits: list[Edit]) -> str:
    """Apply edits that do not overlap, in the line endings that the text has."""
    first_break = re.search(r"\r\n|\r|\n", text)
    newline = first_break[0] if first_break else "\n"
    pieces, position = [], 0
    for edit in sorted(edits, key=lambda each: each[:2]):
        pieces += [text[position : edit.start], edit.text.replace("\n", newline)]
        position = max(position, edit.end)
    return "".join([*pieces, text[position:]])


def with_edits(file: Document, edits: list[Edit]) -> bytes:
    """Return a file's bytes after some edits.

    A block scalar that ends the file without a line break would gain one from a line added after
    it, so its header is changed to strip that.
    """
    root, text = file.root, file.text
    if root and root.end == len(text) and text[-1] not in "\r\n":
        last = max(_scalars(root), key=lambda node: node.start)
        is_replaced = any(edit.start <= last.start < edit.end for edit in edits)
        if last.is_block and not is_replaced and any(edit.start == last.end for edit in edits):
            header = next(_BLOCK_HEADER.finditer(text, last.start))
            edits = [*edits, Edit(*header.span(), re.sub("[-+]", "", header[0]) + "-")]
    return file.encoded(edited(text, edits))


def with_entry(file: Document, entry: dict[str, Any]) -> bytes:
    """Return a file's bytes with one more entry after the others."""
    if file.root and file.root.members is not None:
        return with_edits(file, Editor(file.text).add_entry(file.root, file.list_key, entry))
    lines = f"version: {file.version}\n{file.list_key}:\n{_entry(entry, 2)}"
    return with_edits(file, [_lines_at_end(file.text, lines)])


def _entry(entry: dict[str, Any], column: int) -> str:
    return " " * column + dump.item(entry, column, is_block=True)


def _lines_at_end(text: str, lines: str) -> Edit:
    line_break = "" if text[-1:] in ("", "\n", "\r") else "\n"
    return Edit(len(text), len(text), f"{line_break}{lines}\n")


def _scalars(node: Node) -> Iterator[Node]:
    """Yield the scalars that are written within a node, and not just referred to."""
    if node.text is not None:
        yield node
    for part in (*node.keys.values(), *node.parts):
        if node.start <= part.start < node.end:
            yield from _scalars(part)
