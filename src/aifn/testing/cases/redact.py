"""Keeping secrets, and values from the environment, out of a file that will be committed."""

import contextlib
import itertools
import os
import re
from typing import Any

from aifn.functions.errors import ArgumentError
from aifn.functions.json import text as json_text
from aifn.functions.json.shape import Shape
from aifn.functions.secret_names import SecretNames
from aifn.functions.secrets import MASK, Secrets
from aifn.functions.wording import Path, did_you_mean, format_path
from aifn.testing.cases.values import ANYTHING
from aifn.testing.cases.yaml.dump import Verbatim, from_environment

SECRET = Shape.of({"writeOnly": True})

_SHORTEST_TO_RECOGNISE = 8


class Redactor:
    """Replaces values by `{env: NAME}`, and remembers them so as to know them in a result."""

    def __init__(self, secrets: Secrets) -> None:
        self.unset: list[str] = []
        """The variables that it had to make up."""
        self.masked: list[str] = []
        """The places in a result where a secret had to be masked."""
        self._secrets, self._names = secrets, secrets.names
        secrets.catch_up()

    def setting(self, name: str, value: Any, shape: Shape = ANYTHING) -> Any:
        """Give what to write for a bound value, or one in the context."""
        text = _as_text(value)
        holders = _variables_holding(text)
        is_exported = len(text) >= _SHORTEST_TO_RECOGNISE or any(_is_like(h, name) for h in holders)
        if shape.holds_secret or self._holds_secret(value, name):
            return self._variable(name, text)
        if holders and is_exported and self._names.declared(name) is None:
            # It may be a secret too, unless it is a word or a path.
            return self._variable(name, text, is_secret=not re.fullmatch(r"[A-Za-z]+|/.*", text))
        return value

    def arguments(self, value: Any, shape: Shape, name: str = "") -> Any:
        """Give what to write for a call's arguments."""
        if (
            value is None
            or value == ""
            or isinstance(value, bool | Verbatim)
            or value in shape.choices
        ):
            return value
        is_misplaced = not shape.admits_kind_of(value) and shape.holds_secret
        if (
            shape.is_secret
            or is_misplaced
            or self._names.is_secret(value, name)
            or self._has_secret_key(value)
        ):
            return self._variable(name, _as_text(value))
        parts, shape = self._names.parts(value, name), shape.narrowed_to(value)
        if isinstance(value, dict):
            return {
                k: self.arguments(item, _place_of(k, shape, self._names), own)
                for k, item, own in parts
            }
        if isinstance(value, list):
            return [self.arguments(item, shape.child(index), own) for index, item, own in parts]
        is_secret = shape.holds_secret or self._holds_secret(value, name)
        return self._variable(name, _as_text(value)) if is_secret else value

    def result(self, value: Any, path: Path = (), name: str | None = None) -> Any:
        """Give what to write for a result, or for the part of one at `path`."""
        name = self._names.name_at(path) if name is None else name
        named = self._names.parts(value, name)
        parts = [(key, self.result(item, (*path, key), own)) for key, item, own in named]
        if isinstance(value, dict):
            return {self._key(key, path): item for key, item in parts}
        if isinstance(value, list):
            return [item for _, item in parts]
        origin = self._secrets.origins.get(_as_text(value), "")
        if origin.startswith("$"):
            return from_environment(origin[1:])
        if value != MASK and self._holds_secret(value, name):
            self.masked.append(self._secrets.conceal(format_path(path, "result")))
            return Verbatim("!is text" if isinstance(value, str) else "!is number")
        return value

    def _key(self, key: str, path: Path) -> str:
        if not self._secrets.is_secret(key):
            return key
        self.masked.append(f"a key of {format_path(path, 'result')}")
        return self._secrets.conceal(key)

    def _has_secret_key(self, value: Any) -> bool:
        return isinstance(value, dict) and any(map(self._secrets.is_secret, value))

    def _holds_secret(self, value: Any, name: str) -> bool:
        inner = _structure_in(value) if isinstance(value, str) else None
        return any(self._secrets.holds_secret(each, name) for each in (value, inner))

    def _variable(self, name: str, text: str, *, is_secret: bool = True) -> Verbatim:
        holders = _variables_holding(text)
        if len(text) < _SHORTEST_TO_RECOGNISE:  # It may be the same by chance.
            holders = [variable for variable in holders if _is_like(variable, name)]
        known = self._secrets.origins.get(text, "")
        variable = max(holders, key=lambda each: _is_like(each, name), default=None)
        variable = variable or (known[1:] if known.startswith("$") else self._new_variable(name))
        if is_secret:
            self._secrets.add(text, f"${variable}")
        return from_environment(variable)

    def _new_variable(self, name: str) -> str:
        base = re.sub(r"^(?=\d|$)|[^A-Z0-9]+", "_", name.upper())
        names = (base if number == 1 else f"{base}_{number}" for number in itertools.count(1))
        self.unset.append(next(n for n in names if n not in os.environ and n not in self.unset))
        return self.unset[-1]


def _variables_holding(text: str) -> list[str]:
    return [variable for variable, held in os.environ.items() if held == text]


def _place_of(key: str, holder: Shape, names: SecretNames) -> Shape:
    """A key that has no place may be a secret's, misspelt."""
    shape = holder.child(key)
    is_near = did_you_mean(
        key, (k for k in holder.properties if holder.child(k).is_secret or names.is_secret_name(k))
    )
    return SECRET if not shape.alternatives and is_near else shape


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json_text.dumps_as_written(value)


def _is_like(variable: str, name: str) -> bool:
    """Return whether a variable is named after a parameter, as `SHOP_USER` is after `user`."""
    return f"_{variable}".lower().endswith(f"_{name}".lower())


def _structure_in(text: str) -> Any:
    """Give the object or array that text spells, if it does."""
    with contextlib.suppress(ArgumentError):
        return json_text.parse(text) if text.lstrip()[:1] in ("{", "[") else None
    return None
