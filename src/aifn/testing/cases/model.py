"""Cases, their steps, and the options of a run. Values stay nodes until their schema is known."""

import hashlib
import itertools
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from aifn.console.items import EVERY
from aifn.host import settings as host_settings
from aifn.testing.cases import keys
from aifn.testing.matching.comparison import (
    Comparison,
    Pattern,
    opened,
    read_pattern,
    step_matches,
)
from aifn.testing.matching.matchers import compiled
from aifn.testing.matching.values import variables_in
from aifn.testing.yaml.parse import MistakeError, Node, one_or_many, tagged_in, text_of, texts_of

NAMES = ("profile", *host_settings.NAMES)
LISTS = host_settings.LISTS
TABLES = (*host_settings.TABLES, "config")


class Capture(NamedTuple):
    """Where in a result one variable's value is."""

    written: str
    paths: list[Pattern]
    regex: re.Pattern[str] | None = None

    @classmethod
    def read(cls, text: str, *, is_regex: bool) -> "Capture":
        """Read a path or a pattern, or raise a `ValueError`."""
        if is_regex:
            return cls(f"!regex {text!r}", [], compiled(text))
        paths = [] if text in (".", "$") else read_pattern(text)
        return cls(text, [*paths, ()] if text in (".", "$", "result") else paths)

    def find(self, result: Any) -> list[Any]:
        """Return the value in a list, which is empty if there is none."""
        if self.regex is None:
            return next(filter(None, (_at(path, result) for path in self.paths)), [])
        matches = (self.regex.search(text) for text in _texts(result))
        found = (match[min(1, self.regex.groups)] for match in matches if match)
        return [text for text in found if text is not None][:1]


def _at(path: Pattern, value: Any) -> list[Any]:
    """A step for every item gives the list of what is found in each."""
    if not path:
        return [value]
    value = opened(value)
    if not isinstance(value, dict | list):
        return []
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    found = [
        each for key, part in parts if step_matches(path[0], key) for each in _at(path[1:], part)
    ]
    return [found] if found and path[0] in ("*", EVERY) else found


def _texts(result: Any) -> list[str]:
    """List a text result, or the texts among a result's content."""
    parts = result if isinstance(result, list) else [result]
    texts = (p.get("text") if isinstance(p, dict) and p.get("type") == "text" else p for p in parts)
    return [text for text in texts if isinstance(text, str)]


@dataclass(slots=True)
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
    reports: dict[str, Node]
    """What is expected under `notified` and `stderr`."""
    restarts: bool
    group: Node | None = None
    """The `together` that it is in."""

    @property
    def variables(self) -> set[str]:
        """The variables that it uses."""
        expected = self.expected, self.reply, *self.reports.values()
        return variables_in([self.args, *expected, *self.answers])

    @property
    def expects_something(self) -> bool:
        """Whether it asks more of the call than to succeed."""
        return bool(self.expects or self.reply or self.max_tokens or self.reports)


def in_groups(steps: list[Step]) -> list[list[Step]]:
    """Group the steps that start at once. Any other step is alone in its group."""
    return [[*group] for _, group in itertools.groupby(steps, lambda s: id(s.group or s))]


@dataclass(eq=False)
class Case:
    """Steps that share their settings and their state. Each item of `each` makes one."""

    file: Path
    text: str
    """That of the whole file."""
    node: Node
    """Its members include those that it takes from the file's `defaults`."""
    name: str
    members: dict[str, Node]
    steps: list[Step]
    teardown: list[Step]
    skip: str
    xfail: str
    restarts: bool
    """Whether all its servers get new processes first."""
    files: Path | None
    variables: dict[str, Node] = field(default_factory=dict)
    numbered_name: str = ""
    """For a row of `each`, its name with its number in place of its values."""
    file_cases: dict[str, list["Case"]] = field(default_factory=dict, repr=False)
    """All the cases of its file, by name."""

    def __post_init__(self) -> None:
        self.all_steps = self.steps + self.teardown

    @cached_property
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
        return bool(self.files) or (self.node.has_markers and "tmp" in variables_in([self.node]))

    @property
    def fixtures(self) -> list[str]:
        """The pytest fixtures that it asks for, in either way."""
        named = texts_of(self.members["fixtures"], "fixtures") if "fixtures" in self.members else []
        return named + [str(n.text) for n in tagged_in(self.node) if n.marker == "fixture"]

    @property
    def marks(self) -> dict[str, Node | None]:
        """Its pytest marks, each with its arguments if it has any."""
        marks: dict[str, Node | None] = {}
        for node in one_or_many(self.members["marks"]) if "marks" in self.members else ():
            marks.update(node.members or dict.fromkeys([text_of(node, "a mark")]))
        return marks

    def is_named(self, name: str) -> bool:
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


def messages_of(node: Node) -> list[str]:
    """Give each turn as `ROLE: TEXT`, which YAML takes for a mapping unless it is quoted."""
    turns = []
    for item in one_or_many(node):
        members = item.members
        if not members:
            turns.append(text_of(item, "message"))
        elif len(members) == 1 and members.keys() <= {"system", "user", "assistant"}:
            turns += (f"{role}: {text_of(text, role)}" for role, text in members.items())
        else:
            fault = "a message is `user: TEXT`, `system: TEXT` or `assistant: TEXT`"
            raise MistakeError(item.line, fault)
    return turns


@dataclass(frozen=True)
class RunOptions:
    """The flags of `aifn test`, as plain data that can be handed to another process."""

    flags: dict[str, Any] = field(default_factory=dict)
    """The shared settings, which are laid over each case's own."""
    timeout: float | None = None
    updates: bool = False
    records: bool = False
    stops_early: bool = False
    word: str | None = None
    """Only the cases that have this text in their name or tool are run."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """For a file of which only some cases are to run, their names."""
    for_pytest: list[str] = field(default_factory=list)
    """Flags that only pytest understands."""
    recordings: dict[str, str] | None = None
    """After a run with `--record`: what each case, by its key, is now to replay. No other runs."""

    def selects(self, case: Case) -> bool:
        """Return whether a case is to be run."""
        if self.recordings is not None:
            return case.key in self.recordings
        names = self.names.get(str(case.file)) if self.names else None
        if names is not None and not any(map(case.is_named, names)):
            return False
        if not self.word:
            return True
        words = [case.name, *(step.tool for step in case.steps)]
        return self.word.casefold() in " ".join(words).casefold()

    @property
    def has_expression(self) -> bool:
        """Whether `word` could be one of pytest's expressions, such as `a or b`."""
        return bool(re.search(r"(?<![^\s()])(?:and|or|not)(?![^\s()])", self.word or ""))

    @property
    def shows_pytest(self) -> bool:
        """Whether the user has asked for pytest's own output."""
        return not {"-v", "-s", "--pdb"}.isdisjoint(self.for_pytest)

    @property
    def is_partial(self) -> bool:
        """Whether some cases may have been left out."""
        has_filter = not {"-k", "-m", "--lf"}.isdisjoint(self.for_pytest)
        return bool(self.word or self.names or self.stops_early or has_filter)
