"""What to write in place of a value that must not be saved: a secret, or one that varies."""

import datetime
import functools
import os
import re
import time
from typing import Any

from aifn.common.secrets import MASK, SecretNames, Secrets
from aifn.common.wording import JsonPath, did_you_mean, format_path
from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.schema.walk import JsonSchema
from aifn.testing.matching.comparison import json_in
from aifn.testing.matching.matchers import UUID, as_datetime
from aifn.testing.matching.values import ANYTHING
from aifn.testing.yaml.dump import Verbatim, from_environment, on_one_line, quoted, unused_name

SECRET = Shape.of({"writeOnly": True})

_SHORTEST_TO_RECOGNISE = 8

_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*+(?:Z|[+-]\d\d:?\d\d)?"
_ANY_TIME, _ANY_UUID = r"\d{4}-\d\d-\d\d[T ][\d:.Z+-]+", "[0-9a-fA-F-]{36}"
_KINDS_BY_PATTERN = {f"^{_ANY_TIME}$": "!is datetime", f"^{_ANY_UUID}$": "!is uuid"}
_ID_OR_TIME = re.compile(f"({UUID.pattern.removeprefix('(?i)')}|{_TIME})", re.IGNORECASE)
_HEX_UUID = r"[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}"
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y_%m_%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"),
    *("%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%Y", "%d %B %Y", "%d %b %Y"),
    *("%B %d, %Y", "%b %d, %Y", "%B %d %Y", "%b %d %Y"),
)
_IN_MESSAGES = (
    r"0x[0-9A-Fa-f]{6,}|[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:[\d:.Z+-]++|\S*[/\\](?:tmp|Temp)\b\S*"
)
_RECENT_SECONDS = 3600
"""How long ago the calls of a REPL session may have been made."""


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
        if value in (None, "", *shape.choices) or isinstance(value, bool | Verbatim):
            return value
        is_misplaced = not shape.admits_kind_of(value) and shape.holds_secret
        has_secret_key = isinstance(value, dict) and any(map(self._secrets.is_secret, value))
        if shape.is_secret or is_misplaced or has_secret_key or self._names.is_secret(value, name):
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

    def result(self, value: Any, path: JsonPath = (), name: str | None = None) -> Any:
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

    def _key(self, key: str, path: JsonPath) -> str:
        if not self._secrets.is_secret(key):
            return key
        self.masked.append(f"a key of {format_path(path, 'result')}")
        return self._secrets.conceal(key)

    def _holds_secret(self, value: Any, name: str) -> bool:
        parsed = [each for each in json_in(value) if isinstance(each, dict | list)]
        return any(self._secrets.holds_secret(each, name) for each in (value, *parsed))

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
        self.unset.append(unused_name(base, (*os.environ, *self.unset)))
        return self.unset[-1]


def _variables_holding(text: str) -> list[str]:
    return [variable for variable, held in os.environ.items() if held == text]


def _place_of(key: str, holder: Shape, names: SecretNames) -> Shape:
    """A key that has no place may be a secret's, misspelt."""
    shape = holder.child(key)
    secret = (k for k in holder.properties if holder.child(k).is_secret or names.is_secret_name(k))
    return SECRET if not shape.alternatives and did_you_mean(key, secret) else shape


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json_text.dumps_as_written(value)


def _is_like(variable: str, name: str) -> bool:
    """Return whether a variable is named after a parameter, as `SHOP_USER` is after `user`."""
    return f"_{variable}".lower().endswith(f"_{name}".lower())


class Volatile:
    """Replaces the fresh ids and the current times in the results of one case."""

    def __init__(self, given: Any) -> None:
        """`given` holds the arguments as they were typed. What they contain does not vary."""
        self.replaced: list[str] = []
        self.captured: dict[str, str] = {}
        """The name of the variable that holds each text."""
        self._given = json_text.dumps_as_written(given).lower()
        days = {datetime.date.today(), datetime.datetime.now(datetime.UTC).date()}
        is_given = any(re.search(spellings_of(day), self._given, re.IGNORECASE) for day in days)
        self._today = "(?!)" if is_given else "|".join(map(spellings_of, days))

    def replace(self, value: Any, path: JsonPath = ()) -> Any:
        """Return what to expect in place of a result, or of a part of one."""
        if isinstance(value, dict) and any(map(self._pattern, value)):  # A key takes no matcher.
            self.replaced.append(f"the keys of {format_path(path, 'result')} as !schema")
            return Verbatim(f"!schema {on_one_line(self._schema(value, path))}")
        if isinstance(value, dict):
            return {key: self.replace(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.replace(item, (*path, index)) for index, item in enumerate(value)]
        matcher = self._matcher(value)
        if matcher is None:
            return value
        if value in self.captured:
            return Verbatim(f"!var {self.captured[value]}")
        self.replaced.append(f"{format_path(path, 'result')} as " + matcher.partition(' "')[0])
        return Verbatim(matcher)

    def _matcher(self, value: object) -> str | None:
        if isinstance(value, int | float):
            now = time.time()
            is_now = any((now - _RECENT_SECONDS) * k < value <= now * k for k in (1, 1000))
            return "!is number" if is_now and self._is_new(str(value)) else None
        if not isinstance(value, str):
            return None
        if value == datetime.date.today().isoformat() and self._is_new(value):
            return "!is date"
        pattern = self._pattern(value)
        return pattern and _KINDS_BY_PATTERN.get(pattern, f"!regex {quoted(pattern)}")

    def _pattern(self, text: str) -> str | None:
        """Give a pattern for a text as it will be in other runs, if it will differ."""
        if re.fullmatch(_HEX_UUID, text) and self._is_new(text):
            return "^[0-9a-f]{32}$"
        pieces = _ID_OR_TIME.split(text)
        forms = [self._form(each) if index % 2 else None for index, each in enumerate(pieces)]
        if not any(forms) and not re.search(self._today, text):
            return None
        escaped = (form or self._on_any_day(each) for form, each in zip(forms, pieces, strict=True))
        return f"^{''.join(escaped)}$"

    def _schema(self, value: Any, path: JsonPath) -> JsonSchema:
        """Describe a value as exactly as `replace` does, but in a JSON Schema."""
        if isinstance(value, dict):
            return self._object_schema(value, path)
        if isinstance(value, list) and value:
            items = [self._schema(item, (*path, index)) for index, item in enumerate(value)]
            return {"type": "array", "prefixItems": items, "minItems": len(items), "items": False}
        written = self.replace(value, path)
        if not (isinstance(written, Verbatim) and written.text.startswith(("!is", "!regex"))):
            return {"const": written}
        if isinstance(value, str):
            return {"type": "string", "pattern": self._pattern(value) or "."}
        return {"type": "number" if written.text == "!is number" else "string"}

    def _object_schema(self, value: dict[str, Any], path: JsonPath) -> JsonSchema:
        """Keys that are spelt like a varying one vary too, as yesterday's date does."""
        varying: JsonSchema = {each: {"anyOf": []} for each in map(self._pattern, value) if each}
        fixed = {}
        for key, item in value.items():
            schema = self._schema(item, (*path, key))
            patterns = [each for each in varying if re.search(each, key)]
            for pattern in patterns:
                varying[pattern]["anyOf"].append(schema)
            if not patterns:
                fixed[key] = schema
        keywords = {"properties": fixed, "required": [*fixed], "patternProperties": varying}
        return {
            "type": "object",
            **{keyword: part for keyword, part in keywords.items() if part},
            "additionalProperties": False,
            "minProperties": len(value),
            "maxProperties": len(value),
        }

    def _on_any_day(self, text: str) -> str:
        """Give a pattern for text in which today's date stands for any date that is spelt alike."""
        pattern, position = "", 0
        for match in re.finditer(self._today, text):
            pattern += _escaped(text[position : match.start()]) + _any_date_like(match[0])
            position = match.end()
        return pattern + _escaped(text[position:])

    def stable_part(self, text: str) -> str:
        """Give the longest part of a message that has no id, time, address or temporary folder."""
        return max(re.split(f"{_IN_MESSAGES}|{self._today}", text), key=len)

    def _form(self, text: str) -> str | None:
        if not self._is_new(text):
            return None
        moment = as_datetime(text)
        if moment:
            return _ANY_TIME if _is_current(moment) else None
        # Versions 3 and 5 are made from a name, and so are the same in every run.
        return _ANY_UUID if UUID.fullmatch(text) and text[14] in "1467" else None

    def _is_new(self, text: str) -> bool:
        return text.lower() not in self._given


@functools.lru_cache(maxsize=2)
def spellings_of(day: datetime.date) -> str:
    """Give a pattern for a date in its usual forms, with or without its weekday and its zeros."""
    texts = (_escaped(day.strftime(each)) for each in _DATE_FORMATS)
    either = "|".join(re.sub(r"(?<!\d)0(?=\d\b)", "0?", text) for text in texts)
    return rf"(?:(?:{day:%A}|{day:%a}),? )?(?<!\d)(?:{either})(?!\d)"


def _any_date_like(date: str) -> str:
    def field(match: re.Match[str]) -> str:
        if match[0].isalpha():
            return "[A-Z][a-z]+"
        return r"\d\d?" if len(match[0]) <= len("31") else rf"\d{{{len(match[0])}}}"

    return re.sub(r"\d+|[A-Za-z]+", field, _escaped(date))


def _is_current(moment: datetime.datetime) -> bool:
    """A time with no zone may be local or UTC. One to come that has microseconds is an expiry."""
    readings = (moment, moment.replace(tzinfo=moment.tzinfo or datetime.UTC))
    now = datetime.datetime.now(datetime.UTC)
    if abs(moment.year - now.year) > 1:
        return False
    ages = [now.timestamp() - each.timestamp() for each in readings]
    is_expiry = bool(moment.microsecond) and ages[0] < 0
    return is_expiry or any(abs(age) < _RECENT_SECONDS for age in ages)


def _escaped(text: str) -> str:
    return re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", text)
