"""Cases and their steps. Values stay nodes until their tool's schema is known."""

import hashlib
import itertools
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from aifn.host import settings as host_settings
from aifn.testing.cases import keys
from aifn.testing.cases.captures import Capture
from aifn.testing.cases.matching import Comparison
from aifn.testing.cases.tags import tagged_in, variables_of
from aifn.testing.cases.yaml.parse import MistakeError, Node

NAMES = ("profile", *host_settings.NAMES)
LISTS = host_settings.LISTS
TABLES = (*host_settings.TABLES, "config")


@dataclass(frozen=True)
class Step:
    """One call, and what is expected of it."""

    node: Node
    tool: str
    args: Node | None
    expects: str | None
    """One of `EXPECTATIONS`. With none, the call only has to succeed."""
    expected: Node | None
    comparison: Comparison
    timeout: float | None
    approve: bool
    captures: dict[str, Capture]
    reply: Node | None
    answers: list[Node]
    max_tokens: int | None

    @property
    def variables(self) -> set[str]:
        """The variables that it uses."""
        nodes = (
            each
            for node in (self.args, self.expected, self.reply, *self.answers)
            if node
            for each in tagged_in(node)
        )
        return {name for node in nodes for name in variables_of(node)}


@dataclass(eq=False)
class Case:
    """Steps that share their settings and their state. Each item of `each` makes one."""

    file: Path
    text: str
    """That of the whole file."""
    node: Node
    name: str
    members: dict[str, Node]
    steps: list[Step]
    teardown: list[Step]
    skip: str
    xfail: str
    files: Path | None
    variables: dict[str, Node] = field(default_factory=dict)
    numbered_name: str = ""
    """For a row of `each`, its name with its number in place of its values."""
    file_cases: dict[str, list["Case"]] = field(default_factory=dict, repr=False)
    """All the cases of its file, by name."""

    @property
    def key(self) -> str:
        """Tells it from every other case, also in another process."""
        return f"{self.file}::{self.node.start}::{self.name}"

    @cached_property
    def fingerprint(self) -> str:
        """A digest of what it calls: its tools, their arguments, and its row of `each`."""
        calls = [(step.tool, _as_written(step.args)) for step in self.all_steps]
        row = {name: _as_written(node) for name, node in self.variables.items()}
        return hashlib.sha256(json.dumps([calls, row], sort_keys=True).encode()).hexdigest()[:12]

    @property
    def line(self) -> int:
        """Where it begins."""
        return self.node.line

    @property
    def all_steps(self) -> list[Step]:
        """The steps, and then the teardown."""
        return self.steps + self.teardown

    @property
    def settings(self) -> dict[str, Node]:
        """Those of its keys that are laid over the project's settings."""
        return {key: node for key, node in self.members.items() if key in keys.SETTINGS}

    @property
    def for_plugins(self) -> dict[str, Node]:
        """Those of its keys that a plugin has to honour."""
        return {key: node for key, node in self.members.items() if key not in keys.OF_CASE}

    @property
    def changes_environment(self) -> bool:
        """Whether it may run with other environment variables than its project's."""
        return "env" in self.members or "profile" in self.members

    @property
    def needs_folder(self) -> bool:
        """Whether it uses `tmp`."""
        return bool(self.files) or any("tmp" in variables_of(n) for n in tagged_in(self.node))

    @property
    def fixtures(self) -> list[str]:
        """The pytest fixtures that it asks for, in either way."""
        named = texts_of(self.members["fixtures"], "fixtures") if "fixtures" in self.members else []
        return named + [str(n.text) for n in tagged_in(self.node) if n.marker == "fixture"]

    @property
    def marks(self) -> dict[str, Node | None]:
        """Its pytest marks, each with its arguments if it has any."""
        node = self.members.get("marks")
        listed = [] if node is None else [node] if node.items is None else node.items
        pairs = (n.members.items() if n.members else [(text_of(n, "a mark"), None)] for n in listed)
        return dict(itertools.chain.from_iterable(pairs))

    def goes_by(self, name: str) -> bool:
        """Return whether this is its name, with or without what `each` or pytest adds to that."""
        return (
            name in (self.name, self.numbered_name or self.name)
            or self.name.startswith(f"{name}[")
            or name.startswith(f"{self.name}[")
        )


def _as_written(node: Node | None) -> object:
    """Return what a node says, whatever its layout and its quotes."""
    if node is None or node.is_empty or node.members == {}:
        return None
    if node.items is not None:
        return [node.marker, [*map(_as_written, node.items)]]
    if node.members is not None:
        return [node.marker, {key: _as_written(part) for key, part in node.members.items()}]
    return [node.marker, node.text]


def text_of(node: Node, label: str) -> str:
    """Give a scalar's text."""
    if node.marker:
        raise MistakeError(node.line, f"{label} takes plain text, with no !{node.marker}")
    if node.text is None or node.is_empty:
        raise MistakeError(node.line, f"{label} must be a single value")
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
                item.line, "a message is `user: TEXT`, `system: TEXT` or `assistant: TEXT`"
            )
    return turns
