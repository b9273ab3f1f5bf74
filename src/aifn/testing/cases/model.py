"""The cases of a file, read and checked. Values stay nodes until their tool's schema is known."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from aifn.console.failures import Failure
from aifn.console.reading import read_document
from aifn.console.stopping import checked_timeout
from aifn.functions.json.shape import Shape
from aifn.functions.wording import join, suggest_or_list
from aifn.host import settings as host_settings
from aifn.testing.cases.matching import Pattern, read_pattern
from aifn.testing.cases.values import NUMBER, typed_text
from aifn.testing.cases.yaml.parse import MistakeError, Node, decode, parse
from aifn.testing.discovery import shown

VERSION = 1
EXPECTATIONS = ("returns", "contains", "refused", "raises")
NAMES = ("profile", *host_settings.NAMES)
LISTS = host_settings.LISTS
TABLES = (*host_settings.TABLES, "config")

_INHERITED = ("tool", "ignore", "tolerance", "timeout", "approve")
_OF_STEP = ("name", *_INHERITED, "args", *EXPECTATIONS)
_OF_CASE = (*_OF_STEP, *NAMES, *LISTS, *TABLES, "steps")
_SETTINGS = frozenset((*NAMES, *LISTS, *TABLES))
_BOOLEAN = Shape.of({"type": "boolean"})


@dataclass(frozen=True)
class Step:
    """One call, and what is expected of it."""

    node: Node
    tool: str
    args: Node | None
    expects: str | None
    """One of `EXPECTATIONS`. With none, the call only has to succeed."""
    expected: Node | None
    ignore: list[Pattern]
    tolerance: float | None
    timeout: float | None
    approve: bool


@dataclass(frozen=True)
class Case:
    """Steps that share their settings and their state."""

    file: Path
    text: str
    """That of the whole file."""
    line: int
    name: str
    settings: dict[str, Node]
    steps: list[Step]


class CaseFile:
    """A file's text and its cases. A file that does not exist yet is an empty one."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data = path, data
        self.text, self._mark, self._encoding = decode(data)
        self.root = parse(self.text)
        self.cases = [_case(path, self.text, node) for node in _case_nodes(self.root)]

    def encoded(self, text: str) -> bytes:
        """Give other text in this file's encoding."""
        return (self._mark + text).encode(self._encoding)


def read_case_file(
    path: Path, earlier: CaseFile | None = None, *, must_exist: bool = False
) -> CaseFile:
    """Read a file, or raise the `Failure` that names its mistake. Reuse an `earlier` reading."""
    try:
        data = read_document(path) if must_exist or path.exists() else b""
        return earlier if earlier and earlier.data == data else CaseFile(path, data)
    except OSError as error:
        raise Failure("usage", f"cannot read {shown(path)}: {error.strerror}") from None
    except MistakeError as error:
        raise Failure("configuration", f"{shown(path)}:{error.line}: {error.message}") from None


def _case_nodes(root: Node | None) -> list[Node]:
    if root is None or root.is_empty:
        return []
    if root.members is None or "version" not in root.members:
        raise MistakeError(
            root.line, f"a case file begins with `version: {VERSION}`, then `cases:`"
        )
    version = root.members["version"]
    if version.text != str(VERSION):
        fault = f"version {version.text} is unknown; this aifn reads version {VERSION}"
        raise MistakeError(version.line, fault)
    anchors = [key for key in root.members if key.startswith("x-")]
    cases = _members(root, "a case file", ("version", "cases", *anchors)).get("cases")
    return [] if cases is None or cases.is_empty else _items(cases, "cases")


def _members(node: Node, label: str, known: Collection[str]) -> dict[str, Node]:
    if node.members is None:
        raise MistakeError(node.line, f"{label} must be a mapping of keys to values")
    members: dict[str, Node] = {}
    for written, value in node.members.items():
        key = written if written in known else written.replace("_", "-")
        if key not in known or key in members:
            fault = f"{written!r} is no key of {label}{suggest_or_list(written, list(known))}"
            raise MistakeError(node.keys.get(written, value).line, fault)
        members[key] = value
    return members


def _items(node: Node, label: str) -> list[Node]:
    if node.items is None:
        raise MistakeError(node.line, f"{label} must be a list")
    return node.items


def text_of(node: Node, label: str) -> str:
    """Give a scalar's text."""
    if node.text is None or node.is_empty:
        raise MistakeError(node.line, f"{label} takes one piece of text")
    return node.text


def texts_of(node: Node, label: str) -> list[str]:
    """Give the text of a scalar, or of each in a list."""
    return [text_of(item, label) for item in ([node] if node.items is None else node.items)]


def messages_of(node: Node) -> list[str]:
    """Give each turn as `ROLE: TEXT`, which YAML takes for a mapping unless it is quoted."""
    turns = []
    for item in [node] if node.items is None else node.items:
        if not (members := item.members):
            turns.append(text_of(item, "message"))
        elif len(members) == 1 and members.keys() <= {"system", "user", "assistant"}:
            turns += (f"{role}: {text_of(text, role)}" for role, text in members.items())
        else:
            raise MistakeError(
                item.line, "a message is `user: TEXT`, or so for system or assistant"
            )
    return turns


def _case(file: Path, text: str, node: Node) -> Case:
    members = _members(node, "a case", _OF_CASE)
    settings = {key: value for key, value in members.items() if key in _SETTINGS}
    for key, value in settings.items():
        if key == "message":
            messages_of(value)
        elif key not in TABLES:
            (text_of if key in NAMES else texts_of)(value, key)
        elif value.members is None:
            raise MistakeError(value.line, f"{key} must be a mapping of names to values")
    steps = _steps(members) if "steps" in members else [_step(node, members)]
    name = text_of(members["name"], "name") if "name" in members else steps[-1].tool
    return Case(file, text, node.line, name, settings, steps)


def _steps(case: dict[str, Node]) -> list[Step]:
    for key in case.keys() & {"args", *EXPECTATIONS}:
        raise MistakeError(case[key].line, f"in a case with steps, {key} belongs to a step")
    if not (listed := _items(case["steps"], "steps")):
        raise MistakeError(case["steps"].line, "steps is empty")
    inherited = {key: case[key] for key in _INHERITED if key in case}
    return [_step(node, inherited | _members(node, "a step", _OF_STEP)) for node in listed]


def _step(node: Node, members: dict[str, Node]) -> Step:
    if "tool" not in members:
        raise MistakeError(node.line, "this names no tool")
    expects = [key for key in EXPECTATIONS if key in members]
    if len(expects) > 1:
        raise MistakeError(members[expects[1]].line, f"expect only one of {join(expects, 'and')}")
    if (args := members.get("args")) and args.members is None and not args.is_empty:
        raise MistakeError(args.line, "args must be a mapping of names to values")
    return Step(
        node,
        tool=text_of(members["tool"], "tool"),
        args=args,
        expects=expects[0] if expects else None,
        expected=members[expects[0]] if expects else None,
        ignore=_patterns(members["ignore"]) if "ignore" in members else [],
        tolerance=_tolerance(members["tolerance"]) if "tolerance" in members else None,
        timeout=_timeout(members["timeout"]) if "timeout" in members else None,
        approve=_approval(members["approve"]) if "approve" in members else False,
    )


def _patterns(node: Node) -> list[Pattern]:
    try:
        return [each for text in texts_of(node, "ignore") for each in read_pattern(text)]
    except ValueError as error:
        raise MistakeError(node.line, str(error)) from None


def _tolerance(node: Node) -> float:
    text = text_of(node, "tolerance")
    if not NUMBER.fullmatch(text) or not 0 <= float(text) < math.inf:
        raise MistakeError(node.line, "tolerance takes a number, such as 0.001")
    return float(text)


def _timeout(node: Node) -> float | None:
    try:
        return checked_timeout(text_of(node, "timeout"), "timeout")
    except Failure as failure:
        raise MistakeError(node.line, failure.message) from None


def _approval(node: Node) -> bool:
    value = typed_text(text_of(node, "approve")[:20], _BOOLEAN)
    if not isinstance(value, bool):
        raise MistakeError(node.line, "approve takes true or false")
    return value
