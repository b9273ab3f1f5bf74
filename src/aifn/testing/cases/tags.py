"""Checking a case's tags before anything runs: where each may stand, and what it refers to."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from aifn.functions.wording import join, suggest_or_list
from aifn.testing.cases import matchers
from aifn.testing.cases.yaml.parse import MATCHER_TAGS, MistakeError, Node

PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w-]*\})\}|\{([^\W\d][\w-]*)\}")
"""In `!text`, `{name}` is a variable and `{{name}}` is the text `{name}`."""

_WHERE = {
    "fixture": "as a whole value in provide, bind or context",
    **dict.fromkeys(MATCHER_TAGS, "in what a step expects, such as returns or contains"),
}


@dataclass(frozen=True)
class Scope:
    """The variables that are known at some point of a case."""

    given: Mapping[str, Node]
    """Those of `each`."""
    others: Collection[str]

    def check(self, node: Node, *, matches: bool = False) -> None:
        """Raise a `MistakeError` for the first fault in a value."""
        for tagged in tagged_in(node):
            tag = str(tagged.marker)
            if tag == "fixture" or (tag in MATCHER_TAGS and not matches):
                raise MistakeError(tagged.line, f"!{tag} can be used only {_WHERE[tag]}")
            try:
                _check_operand(tag, tagged)
            except ValueError as error:
                raise MistakeError(tagged.line, str(error)) from None
            for name in variables_of(tagged):
                self._check_variable(name, tagged.line, matches=matches and tag == "var")

    def _check_variable(self, name: str, line: int, *, matches: bool) -> None:
        if name in self.others:
            return
        if name not in self.given:
            hint = suggest_or_list(name, [*self.given, *self.others])
            raise MistakeError(line, f"there is no variable {name!r} here{hint}")
        Scope({}, ["tmp"]).check(self.given[name], matches=matches)


def tagged_in(node: Node) -> Iterator[Node]:
    """Yield each node at or under this one that has one of aifn's tags."""
    if node.has_markers:
        if node.marker:
            yield node
        for part in node.items or (node.members or {}).values():
            yield from tagged_in(part)


def variables_of(node: Node) -> list[str]:
    """List the variables that one tagged node names."""
    if node.marker == "text":
        return [name for _, name in PLACEHOLDER.findall(node.text or "") if name]
    return [node.text or ""] if node.marker == "var" else []


def _check_operand(tag: str, node: Node) -> None:
    if tag in ("var", "text", "is", "regex") and node.text is None:
        raise ValueError(f"!{tag} takes a single value; put it in quotes")
    if tag in ("all", "not") and not node.items:
        raise ValueError(f"!{tag} takes a list with something in it, as in !{tag} [!has error]")
    if tag == "has" and not (node.text or node.items or node.members):
        raise ValueError("an empty !has expects nothing")
    if tag == "is" and node.text not in matchers.KINDS:
        raise ValueError(f"!is takes {join([*matchers.KINDS])}, not {node.text!r}")
    if tag == "regex":
        matchers.regex(str(node.text))
