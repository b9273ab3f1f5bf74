"""Turning nodes into values and matchers: typed by a schema, and with variables filled in."""

import copy
import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from aifn.common.errors import ArgumentError
from aifn.common.secrets import Secrets
from aifn.common.wording import did_you_mean, join, suggest_or_list
from aifn.functions.arguments.converter import Untyped
from aifn.functions.arguments.repair import read_text
from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.testing.matching import matchers
from aifn.testing.matching.matchers import Has, Matcher, Not, Predicate
from aifn.testing.yaml.parse import (
    MATCHER_TAGS,
    NUMBER,
    TAGGED_KINDS,
    MistakeError,
    Node,
    mistakes_at,
    tagged_in,
    text_of,
    typed_text,
)

PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w-]*\})\}|\{([^\W\d][\w-]*)\}")
"""In `!text`, `{name}` is a variable and `{{name}}` is the text `{name}`."""

_WHERE = {
    "fixture": "as a whole value in provide, patch, bind or context",
    **dict.fromkeys(MATCHER_TAGS, "in what a step expects, such as returns or contains"),
}

ANYTHING = Shape.of({})
Fixtures = Callable[[str], Any]

_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")


@dataclass(frozen=True)
class KnownVariables:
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
            with mistakes_at(tagged):
                _check_operand(tag, tagged)
            for name in variables_of(tagged):
                self._check_variable(name, tagged.line, matches=matches and tag == "var")

    def _check_variable(self, name: str, line: int, *, matches: bool) -> None:
        if name in self.others:
            return
        if name not in self.given:
            hint = suggest_or_list(name, [*self.given, *self.others])
            raise MistakeError(line, f"there is no variable {name!r} here{hint}")
        KnownVariables({}, ["tmp"]).check(self.given[name], matches=matches)


def variables_of(node: Node) -> list[str]:
    """List the variables that one tagged node names."""
    if node.marker == "text":
        return [name for _, name in PLACEHOLDER.findall(node.text or "") if name]
    return [node.text or ""] if node.marker == "var" else []


def variables_in(nodes: Iterable[Node | None]) -> set[str]:
    """Return the variables that are used anywhere in these nodes."""
    tagged = (each for node in nodes if node for each in tagged_in(node))
    return {name for each in tagged for name in variables_of(each)}


def _check_operand(tag: str, node: Node) -> None:
    if tag in ("var", "text", "is", "regex") and node.text is None:
        raise ValueError(f"!{tag} takes a single value; put it in quotes")
    if tag in ("all", "not") and not node.items:
        raise ValueError(f"!{tag} takes a list with something in it, as in !{tag} [!has error]")
    if tag == "has" and not (node.text or node.items or node.members):
        raise ValueError("an empty !has expects nothing")
    if tag == "equals" and node.text == "" and node.tag is None:
        raise ValueError("!equals takes a value, as in !equals [1, 2]")
    if tag == "is" and node.text not in matchers.KINDS:
        raise ValueError(f"!is takes {join([*matchers.KINDS])}, not {node.text!r}")
    if tag == "regex":
        matchers.regex(str(node.text))


class Values:
    """Reads the nodes of one case, and takes what `{env: NAME}` stands for to be secret."""

    def __init__(
        self,
        secrets: Secrets,
        variables: dict[str, Any] | None = None,
        fixtures: Fixtures | None = None,
    ) -> None:
        self.variables = variables or {}
        """One from `each` is still a node, to be typed by the schema wherever it is used."""
        self._secrets = secrets
        self._fixtures = fixtures

    def plain_variables(self) -> dict[str, Any]:
        """Return the variables as JSON values, without those that hold matchers."""
        return {
            name: self._variable(name, ANYTHING)
            for name, value in self.variables.items()
            if not isinstance(value, Node)
            or all(node.marker not in MATCHER_TAGS for node in tagged_in(value))
        }

    def arguments(self, node: Node | None, shape: Shape) -> dict[str, Any]:
        """Read a call's arguments, of which one may well be called `env`."""
        if node is None or node.marker is None:
            return self._members(node.members, shape) if node and node.members else {}
        arguments = self.of(node, shape)
        if not isinstance(arguments, dict):
            raise MistakeError(node.line, "args must be a mapping of names to values")
        return arguments

    def of(self, node: Node, shape: Shape) -> Any:
        """Read a value."""
        if node.marker:
            return self._tagged(node.marker, replace(node, marker=None), shape)
        if node.text is not None:
            return _scalar(node, node.text, shape)
        if node.items is not None:
            return [self.of(item, shape.child(index)) for index, item in enumerate(node.items)]
        if environment_variable_of(node, shape):
            return read_text(self._from_environment(node), shape)
        return self._members(node.members or {}, shape)

    def _members(self, members: dict[str, Node], shape: Shape) -> dict[str, Any]:
        texts = {k: self.text(n) if n.marker else n.text for k, n in members.items()}
        shape = shape.narrowed_to(texts)
        return {key: self.of(node, shape.child(key)) for key, node in members.items()}

    def _tagged(self, tag: str, operand: Node, shape: Shape) -> Any:
        text = str(operand.text)
        match tag:
            case "var":
                return self._variable(text, shape)
            case "text":
                return PLACEHOLDER.sub(lambda m: m[1] or self._as_text(m[2]), text)
            case "is":
                return Predicate(tag, text, matchers.KINDS[text])
            case "regex":
                return matchers.regex(text)
            case "has":
                return self.part_of(operand, shape, is_tagged=True)
            case "schema":
                with mistakes_at(operand):
                    return matchers.schema(self.of(operand, ANYTHING), shape)
            case "equals":
                return Matcher(tag, self.of(operand, shape))
            case "json":
                return Matcher(tag, self.of(operand, ANYTHING))
        return self._all_or_not(tag, operand, shape, self.of)

    def _all_or_not(
        self, tag: str, node: Node, shape: Shape, read: Callable[[Node, Shape], Any]
    ) -> Matcher:
        operands = [read(item, shape) for item in node.items or ()]
        if tag == "all":
            return Matcher(tag, operands)
        for item in node.items or ():
            _refuse_misspelt_keys(item, shape)
        return Not(tag, operands, shape)

    def part_of(self, node: Node, shape: Shape, *, is_tagged: bool = False) -> Any:
        """Read what `contains` or `!has` looks for. The latter takes a list of parts of a text."""
        if node.marker in ("all", "not"):
            return self._all_or_not(node.marker, node, shape, self.part_of)
        whole = self.of(node, shape)
        if isinstance(whole, Matcher):
            return whole
        item = whole if isinstance(whole, list) else self.of(node, shape.child(0))
        texts = [*map(self.text, node.items if is_tagged and node.items else [node])]
        parts = None if None in texts else [*map(str, texts)]
        return Has("has", whole, item, parts, shape, is_tagged=is_tagged)

    def text(self, node: Node) -> str | None:
        """Read a scalar as text, whatever it looks like. Give `None` for anything else."""
        if node.marker == "var":
            value = self.variables[str(node.text)]
            if isinstance(value, Node):
                return self.text(value)
            return None if isinstance(value, dict | list) else self._as_text(str(node.text))
        if node.marker == "text":
            return str(self.of(node, ANYTHING))
        return None if node.marker else node.text

    def _variable(self, name: str, shape: Shape) -> Any:
        value = self.variables[name]
        return self.of(value, shape) if isinstance(value, Node) else copy.deepcopy(value)

    def _as_text(self, name: str) -> str:
        value = self.variables[name]
        if isinstance(value, Node):
            return self.setting(value)
        return value if isinstance(value, str) else json_text.dumps_as_written(value)

    def fixture(self, node: Node) -> Any:
        """Return the value of the pytest fixture that a node names."""
        if self._fixtures is None:
            raise MistakeError(node.line, "a fixture needs pytest; run `pip install pytest`")
        return self._fixtures(str(node.text))

    def setting(self, node: Node) -> str:
        """Read a value as the text that would follow `--context KEY=`."""
        if environment_variable_of(node, None):
            return self._from_environment(node)
        if node.marker == "var":
            return self._as_text(str(node.text))
        text = self.text(node)
        return json_text.dumps_as_written(self.of(node, ANYTHING)) if text is None else text

    def bound(self, node: Node) -> object:
        """Read a value for `bind`, whose type is known only when its parameter is met."""
        return self.setting(node) if environment_variable_of(node, None) else _Bound(self, node)

    def _from_environment(self, node: Node) -> str:
        name = str(environment_variable_of(node, None))
        if name not in os.environ:
            raise MistakeError(node.line, f"the environment variable {name} is not set")
        self._secrets.add(os.environ[name], f"${name}")
        return os.environ[name]


class _Bound(Untyped):
    def __init__(self, values: Values, node: Node) -> None:
        self._values, self._node = copy.copy(values), node
        self._values.variables = dict(values.variables)  # A capture may change them later.

    def typed_by(self, shape: Shape) -> Any:
        return self._values.of(self._node, shape)


def _refuse_misspelt_keys(node: Node, shape: Shape) -> None:
    """Under `!not`, a key that no result has would make an expectation that cannot fail."""
    if node.marker not in (None, "has", "equals", "all"):
        return
    for index, item in enumerate(node.items or ()):
        _refuse_misspelt_keys(item, shape if node.marker == "all" else shape.child(index))
    for key, part in (node.members or {}).items():
        hint = "" if key in shape.properties else did_you_mean(key, shape.properties)
        if hint:
            raise MistakeError(part.line, f"the result is declared to have no {key!r}{hint}")
        _refuse_misspelt_keys(part, shape.child(key))


def environment_variable_of(node: Node, shape: Shape | None) -> str | None:
    """Give the NAME of `{env: NAME}`, unless that is an object that could stand here as it is."""
    if node.members is None or node.members.keys() != {"env"}:
        return None
    name, key = node.members["env"].text, node.keys.get("env")
    if not name or key is None or key.tag is not None:
        return None
    if shape is None or "object" not in shape.kinds:
        return name
    return name if _VARIABLE.fullmatch(name) and "env" not in shape.properties else None


def _scalar(node: Node, text: str, shape: Shape) -> Any:
    try:
        if node.tag is None or node.tag == "str":
            return text if node.tag else typed_text(text, shape)
        value = typed_text(text, ANYTHING)
    except ArgumentError as error:
        raise MistakeError(node.line, str(error)) from None
    if not Shape.of({"type": TAGGED_KINDS[node.tag]}).admits_kind_of(value):
        raise MistakeError(node.line, f"{json.dumps(text)} is not a valid !!{node.tag}")
    return value


def tolerance_of(node: Node) -> float:
    """Read the difference that is allowed between numbers."""
    text = text_of(node, "tolerance")
    if not NUMBER.fullmatch(text) or not 0 <= float(text) < math.inf:
        raise MistakeError(node.line, "tolerance takes a number, such as 0.001")
    return float(text)
