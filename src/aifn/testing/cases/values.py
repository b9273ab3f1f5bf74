"""What a node means where a schema stands. YAML's own guesses would make `no` false and `007` 7."""

import json
import os
import re
from typing import Any

from aifn.functions.arguments.repair import read_text
from aifn.functions.arguments.trusted import Untyped
from aifn.functions.errors import ArgumentError
from aifn.functions.json import text as json_text
from aifn.functions.json.shape import Shape
from aifn.functions.secrets import Secrets
from aifn.testing.cases.yaml.parse import MistakeError, Node

ANYTHING = Shape.of({})
NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?")

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_YES_OR_NO = {"yes": True, "on": True, "no": False, "off": False}
TAGGED_KINDS = {"int": "integer", "float": "number", "bool": "boolean", "null": "null"}
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")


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


class Values:
    """Reads nodes, and takes what `{env: NAME}` stands for to be secret."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets

    def arguments(self, node: Node | None, shape: Shape) -> dict[str, Any]:
        """Read a call's arguments, of which one may well be called `env`."""
        return self._members(node.members, shape) if node and node.members else {}

    def of(self, node: Node, shape: Shape) -> Any:
        """Read a value."""
        if node.text is not None:
            return _scalar(node, node.text, shape)
        if node.items is not None:
            return [self.of(item, shape.child(index)) for index, item in enumerate(node.items)]
        if variable := variable_of(node, shape):
            return read_text(self._read_variable(variable, node), shape)
        return self._members(node.members or {}, shape)

    def _members(self, members: dict[str, Node], shape: Shape) -> dict[str, Any]:
        shape = shape.narrowed_to({key: node.text for key, node in members.items()})
        return {key: self.of(node, shape.child(key)) for key, node in members.items()}

    def setting(self, node: Node) -> str:
        """Read a value as the text that would follow `--context KEY=`."""
        if variable := variable_of(node, None):
            return self._read_variable(variable, node)
        return (
            json_text.dumps_as_written(self.of(node, ANYTHING)) if node.text is None else node.text
        )

    def bound(self, node: Node) -> object:
        """Read a value for `bind`, whose type is known only when its parameter is met."""
        return self.setting(node) if variable_of(node, None) else _Bound(self, node)

    def _read_variable(self, name: str, node: Node) -> str:
        if name not in os.environ:
            raise MistakeError(node.line, f"the environment variable {name} is not set")
        self._secrets.add(os.environ[name], f"${name}")
        return os.environ[name]


class _Bound(Untyped):
    def __init__(self, values: Values, node: Node) -> None:
        self._values, self._node = values, node

    def typed_by(self, shape: Shape) -> Any:
        return self._values.of(self._node, shape)

    def __repr__(self) -> str:
        return _spelling(self._node)


def _spelling(node: Node) -> str:
    """Give text that is the same for nodes that mean the same."""
    parts = {key: _spelling(value) for key, value in (node.members or {}).items()}
    items = None if node.items is None else [*map(_spelling, node.items)]
    return repr([node.tag, node.text, items, parts])


def variable_of(node: Node, shape: Shape | None) -> str | None:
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
        raise MistakeError(node.line, f"{json.dumps(text)} is no !!{node.tag}")
    return value
