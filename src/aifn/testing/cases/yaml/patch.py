"""The smallest edits that make a node stand for another value."""

from typing import Any

from aifn.functions.json.shape import Shape
from aifn.functions.wording import Path
from aifn.testing.cases.matching import Comparison
from aifn.testing.cases.redact import Redactor
from aifn.testing.cases.values import Values, variable_of
from aifn.testing.cases.yaml import dump
from aifn.testing.cases.yaml.edit import Edit, column_of, comments_in, end_of, end_of_line
from aifn.testing.cases.yaml.parse import MistakeError, Node


class Patcher:
    """Plans edits to one text. What still matches, or is ignored, stays as it was written."""

    def __init__(
        self, text: str, comparison: Comparison, values: Values, redactor: Redactor
    ) -> None:
        self._text = text
        self._comparison = comparison
        self._values = values
        self._redactor = redactor

    def member(self, holder: Node, key: str, value: Any, shape: Shape, path: Path) -> list[Edit]:
        """Bring the value under a key up to date."""
        node = (holder.members or {})[key]
        edits = self._within(node, value, shape, path)
        return (
            self.replace(holder, key, None, self._written(value, shape, path))
            if edits is None
            else edits
        )

    def _within(self, node: Node, value: Any, shape: Shape, path: Path) -> list[Edit] | None:
        """Edit a node where it stands, or give `None` if it has to be written anew."""
        if self._comparison.matches(self._values.of(node, shape), value, path):
            return []
        if node.marker:
            return self._in_line(node, value, shape, path)
        if node.members and isinstance(value, dict) and not variable_of(node, shape):
            return self._mapping(node, node.members, value, shape.narrowed_to(value), path)
        if node.items and isinstance(value, list) and self._comparison.is_subset:
            fault = "--update does not change a list under `contains`; edit it yourself"
            raise MistakeError(node.line, fault)
        if node.items and isinstance(value, list) and value:
            return self._sequence(node, node.items, value, shape, path)
        if node.is_block or node.is_empty:
            return None
        return self._in_line(node, value, shape, path)

    def _in_line(self, node: Node, value: Any, shape: Shape, path: Path) -> list[Edit]:
        line = dump.on_one_line(self._written(value, shape, path))
        return self._keeping_comments(Edit(node.start, end_of(node, self._text), line), node)

    def _keeping_comments(self, edit: Edit, holder: Node) -> list[Edit]:
        """Move the comments that an edit would take with it to the lines above."""
        if not (comments := comments_in(self._text, edit.start, edit.end, holder)):
            return [edit]
        start = self._text.rfind("\n", 0, edit.start) + 1
        start = max(start, self._text.rfind("\r", start, edit.start) + 1)
        margin = " " * (len(line := self._text[start : edit.start]) - len(line.lstrip(" ")))
        return [Edit(start, start, "".join(f"{margin}{each}\n" for each in comments)), edit]

    def _mapping(
        self, node: Node, members: dict[str, Node], value: Any, shape: Shape, path: Path
    ) -> list[Edit] | None:
        matters = {key for key in (*members, *value) if not self._comparison.ignores((*path, key))}
        gone = [key for key in members if key not in value and key in matters]
        new = [key for key in value if key not in members and key in matters]
        if len(gone) == len(members):
            return None
        edits = [
            e
            for k in members
            if k in value
            for e in self.member(node, k, value[k], shape.child(k), (*path, k))
        ]
        spans = [(node.keys[key].start, end_of(members[key], self._text)) for key in members]
        edits += self._removals(node, spans, [key in gone for key in members])
        if new and not self._comparison.is_subset:
            edits.append(
                self.add(
                    node, {k: self._written(value[k], shape.child(k), (*path, k)) for k in new}
                )
            )
        return edits

    def _sequence(
        self, node: Node, items: list[Node], value: list[Any], shape: Shape, path: Path
    ) -> list[Edit]:
        edits = []
        gone = self._items_gone(items, value, shape, path)
        kept = [item for item, is_gone in zip(items, gone, strict=True) if not is_gone]
        for index, (item, part) in enumerate(zip(kept, value, strict=False)):
            place = part, shape.child(index), (*path, index)
            inner = self._within(item, *place)
            edits += self._in_line(item, *place) if inner is None else inner
        spans = [(item.start, end_of(item, self._text)) for item in items]
        edits += self._removals(node, spans, gone)
        for index in range(len(items), len(value)):
            written = self._written(value[index], shape.child(index), (*path, index))
            line = (
                dump.item(written, column_of(node, self._text))
                if node.is_block
                else dump.on_one_line(written)
            )
            edits.append(self._after_last(node, spans[-1][1], line))
        return edits

    def _items_gone(
        self, items: list[Node], value: list[Any], shape: Shape, path: Path
    ) -> list[bool]:
        """Take a shorter list to have lost the items that no longer match, so comments stay put."""
        gone: list[bool] = []
        index = 0
        for item in items:
            is_same = index < len(value) and self._comparison.matches(
                self._values.of(item, shape.child(index)), value[index], (*path, index)
            )
            gone.append(not is_same and len(gone) - index < len(items) - len(value))
            index += not gone[-1]
        return gone

    def _removals(self, node: Node, spans: list[tuple[int, int]], gone: list[bool]) -> list[Edit]:
        """Remove each part with the separator before it or, if it leads, the one after it."""
        first_kept = gone.index(False)
        edits = self._keeping_comments(Edit(spans[0][0], spans[first_kept][0], ""), node)
        for index in (index for index in range(first_kept, len(spans)) if gone[index]):
            start, end = spans[index - 1][1], spans[index][1]
            if node.is_block:
                start, end = end_of_line(start, self._text), end_of_line(end, self._text)
                margin = "\n" + " " * column_of(node, self._text)
                comments = comments_in(self._text, start, end, node)
                edits.append(Edit(start, end, "".join(margin + each for each in comments)))
            else:
                edits += self._keeping_comments(Edit(start, end, ""), node)
        return edits

    def add(self, holder: Node, members: dict[str, Any]) -> Edit:
        """Add keys at the end of a mapping."""
        end = max(
            end_of(node, self._text)
            for key, node in (holder.members or {}).items()
            if key in holder.keys
        )
        if holder.is_block:
            return self._after_last(
                holder, end, dump.members(members, column_of(holder, self._text))
            )
        return self._after_last(holder, end, dump.on_one_line(members)[1:-1])

    def _after_last(self, holder: Node, end: int, text: str) -> Edit:
        if not holder.is_block:
            return Edit(end, end, f", {text}")
        end = end_of_line(end, self._text)
        return Edit(end, end, f"\n{' ' * column_of(holder, self._text)}{text}")

    def replace(self, holder: Node, key: str, new_key: str | None, value: Any) -> list[Edit]:
        """Write a key's value anew, under another key if one is given."""
        written, end = holder.keys[key], end_of((holder.members or {})[key], self._text)
        # A comment after the old value would become part of a block scalar.
        is_free = holder.is_block and end == end_of_line(end, self._text) < len(self._text)
        rest = (
            dump.after_key(value, written.column, key)
            if is_free
            else f": {dump.on_one_line(value)}"
        )
        name = new_key or self._text[written.start : written.end]
        return self._keeping_comments(Edit(written.start, end, name + rest), holder)

    def _written(self, value: Any, shape: Shape, path: Path) -> Any:
        return dump.settled(self._redactor.result(value, path), shape)
