"""Changing a case file's text in place, so that its comments and layout stay as they are."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from aifn.console.failures import Failure
from aifn.console.output import write_whole
from aifn.testing.cases.keys import VERSION
from aifn.testing.cases.reader import CaseFile, read_case_file
from aifn.testing.projects import shown
from aifn.testing.yaml import dump
from aifn.testing.yaml.parse import MistakeError, Node

_REST_OF_LINE = re.compile(r"[^\r\n]*")
_BLOCK_HEADER = re.compile(r"[|>][-+0-9]*")
_DOCUMENT_END = re.compile(r"^\.\.\.(?:\s|\Z)", re.MULTILINE)


class Edit(NamedTuple):
    """Text to put in place of a span."""

    start: int
    end: int
    text: str


def rewrite(path: Path, plan: Callable[[CaseFile], list[Edit]], earlier: CaseFile | None) -> None:
    """Edit a file as it is now, whole or not at all, and with no other aifn at it."""
    try:
        with _lock_for(path):
            file = read_case_file(path, earlier)
            write_whole(path, file.encoded(edited(file.text, plan(file))))
    except OSError as error:
        raise Failure("output", f"cannot write to {shown(path)}: {error.strerror}") from None
    except MistakeError as error:
        raise Failure("output", f"{shown(path)} was left as it is: {error.message}") from None


def _lock_for(path: Path) -> AbstractContextManager[object]:
    """The file itself is replaced, and a lock file beside it would be litter."""
    import filelock  # It takes as long to import as thirty cases take to run.

    name = hashlib.sha256(os.fsencode(f"{Path.home()} {path.resolve()}")).hexdigest()[:16]
    return filelock.FileLock(Path(tempfile.gettempdir(), f"aifn-{name}.lock"))


def edited(text: str, edits: list[Edit]) -> str:
    """Apply edits that do not overlap, in the line endings that the text has."""
    newline = match[0] if (match := re.search(r"\r\n|\r|\n", text)) else "\n"
    pieces, position = [], 0
    for edit in sorted(edits, key=lambda each: each[:2]):
        pieces += [text[position : edit.start], edit.text.replace("\n", newline)]
        position = max(position, edit.end)
    return "".join([*pieces, text[position:]])


def end_of(node: Node, text: str) -> int:
    """Give where a node's own text ends. A block scalar's span takes in the lines after it."""
    end = node.end
    while end > node.start and text[end - 1] in " \r\n":
        end -= 1
    return end


def end_of_line(position: int, text: str) -> int:
    """Give where the line ends, after any comment on it."""
    return position + len(next(_REST_OF_LINE.finditer(text, position))[0])


def missing_line_break(text: str) -> str:
    """Return a line break if the last line of a text lacks one."""
    return "" if text[-1:] in ("", "\n", "\r") else "\n"


def comments_in(text: str, start: int, end: int, holder: Node) -> list[str]:
    """List the comments in a part of a node's text. A `#` inside a scalar starts none."""
    if "#" not in text[start:end]:
        return []
    characters = list(text[start:end])
    for scalar in _scalars(holder):
        first = end_of_line(scalar.start, text) if scalar.is_block else scalar.start
        for position in range(max(first, start), min(scalar.end, end)):
            characters[position - start] = "\n"
    return re.findall(r"#[^\r\n]*", "".join(characters))


def _scalars(node: Node) -> Iterator[Node]:
    """Yield the scalars that are written within a node, and not just referred to."""
    if node.text is not None:
        yield node
    for part in (*(node.items or ()), *node.keys.values(), *(node.members or {}).values()):
        yield from _scalars(part) if node.start <= part.start < node.end else ()


def column_of(block: Node, text: str) -> int:
    """Give the column of a block's keys or dashes, which an anchor before it would hide."""
    if block.items is None:
        return next(iter(block.keys.values())).column
    dash = text.rindex("-", 0, block.items[0].start)
    return block.column if text[block.start] == "-" else dash - text.rfind("\n", 0, dash) - 1


def appended(file: CaseFile, case: dict[str, Any]) -> list[Edit]:
    """Plan to add a case after the others."""
    return with_last_block_intact(file, _appended(file.text, file.root, case))


def with_last_block_intact(file: CaseFile, edits: list[Edit]) -> list[Edit]:
    """Keep a line that is added from changing a block scalar that ends the file unfinished."""
    ends_unfinished = file.root and file.root.end == len(file.text) and file.text[-1] not in "\r\n"
    last = (
        max(_scalars(file.root), key=lambda n: n.start) if file.root and ends_unfinished else None
    )
    if not (last and last.is_block) or any(e.start <= last.start < e.end for e in edits):
        return edits
    if all(edit.start != last.end for edit in edits):
        return edits
    header = next(_BLOCK_HEADER.finditer(file.text, last.start))
    return [*edits, Edit(*header.span(), re.sub("[-+]", "", header[0]) + "-")]


def _appended(text: str, root: Node | None, case: dict[str, Any]) -> list[Edit]:
    if root is None or root.members is None:
        lead = missing_line_break(text)
        body = f"{lead}version: {VERSION}\ncases:\n  {dump.item(case, 2, is_block=True)}\n"
        return [Edit(len(text), len(text), body)]
    cases = root.members.get("cases")
    if cases is None and root.is_block:
        return [_at_end(root, text, f"cases:\n  {dump.item(case, 2, is_block=True)}", is_last=True)]
    if cases is None or cases.is_shared:
        raise MistakeError(root.line, "it has no list `cases` of its own to add to")
    if cases.items and cases.is_block:
        column = column_of(cases, text)
        entry = " " * column + dump.item(case, column, is_block=True)
        return [_at_end(cases, text, entry, is_last=cases.end == root.end)]
    if cases.items:
        end = cases.items[-1].end
        return [Edit(end, end, f",\n{' ' * cases.items[-1].column}{dump.on_one_line(case)}")]
    if not root.is_block:
        return [Edit(cases.start, cases.end, f" [{dump.on_one_line(case)}]")]
    key = root.keys["cases"]
    entry = " " * (key.column + 2) + dump.item(case, key.column + 2, is_block=True)
    return [Edit(key.end, cases.end, ":"), _at_end(cases, text, entry, is_last=False)]


def _at_end(node: Node, text: str, lines: str, *, is_last: bool) -> Edit:
    """Add lines after a node or, if it ends the document, after the comments that follow it too."""
    if is_last and not _DOCUMENT_END.search(text, node.end):
        return Edit(len(text), len(text), f"{missing_line_break(text)}{lines}\n")
    end = end_of_line(end_of(node, text), text)
    return Edit(end, end, f"\n{lines}\n" if end == len(text) else f"\n{lines}")
