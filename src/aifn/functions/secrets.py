"""Deciding what is secret. Schemas, saved cases, history and reports all ask this module.

A value is secret if any of these holds:

- Its name says so. Some names settle it (`password`, `api_keys`). Others are shared with ordinary
  values, so the value must look the part too: `maps_key=Zq81hT` is secret, `maps_key=name` is not.
- It has a known format, such as `sk-…` or a URL with a password in it.
- It is already known to be one: from a `SecretStr`, a binder, or a secret environment variable.
"""

import bisect
import collections
import contextlib
import enum
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from aifn.functions.json.shape import Shape

MASK = "**********"

Replace = Callable[[str, str], Any]
"""Gives what stands in for a secret, from its text and its label."""


class _Span(NamedTuple):
    start: int
    end: int
    label: str = ""


class _Suspicion(enum.Enum):
    """What a name says about the values that it is given to."""

    NONE = enum.auto()
    IF_RANDOM = enum.auto()
    UNLESS_WORDS = enum.auto()
    IF_DIGITS = enum.auto()
    ALWAYS = enum.auto()


_KINDS_OF_KEY = (
    "api|app|access|account|admin|auth|bearer|bot|client|consumer|csrf|deploy|(?:en|de)cryption|"
    "hmac|licen[cs]e|master|priv(?:ate)?|refresh|service|session|signing|ssh|subscription|webhook|"
    "anthropic|aws|github|open ?ai|slack|stripe"
)
# Each is tried on a name's words, in lower case. Spaces are optional, for `clientsecret`.
_NAME_RULES = (
    (
        _Suspicion.NONE,
        r" (?:at|count|days|enabled|env|expiry|field|file|format|header|hint|length|limit|method"
        r"|mode|names?|path|policy|prefix|scopes?|size|status|ttl|type|ur[il]|var)$"
        r"|\b(?:cache|column|file|foreign|group|hot|idempotency|issue|lookup|map|object|order"
        r"|partition|primary|project|public|range|row|s|shard|sort|translation|unique) ?keys?$"
        r"|\b(?:cancellation|continuation|cursor|eos|max|next|page|pagination|stop|sync) ?tokens?$",
    ),
    (
        _Suspicion.ALWAYS,
        r"passw(?:or)?d|pass ?(?:phrase|code)|secret(?![aei])|credential|seed ?phrase|card ?number"
        rf"|conn(?:ection)? ?str(?:ing)?s?$|(?:{_KINDS_OF_KEY}) ?(?:key|token)s?\b|pwds?$"
        r"|token(?: value)?$|authori[sz]ation$"
        r"|\b(?:bearer|cookies?|creds|cv[cv]|jwts?|mnemonic|ssn|t?otps?)\b"
        r"|(?:auth|backup|mfa|recovery|security|verification) ?codes?$|(?:db|smtp|user) ?pass$",
    ),
    (_Suspicion.IF_DIGITS, r"\b(?:pins?(?: ?code| number)?|pass|pw)$"),
    (_Suspicion.UNLESS_WORDS, r".keys?$|tokens$|auth$|\b(?:dsn|pats?|salt|sig|signatures?)$"),
    (_Suspicion.IF_RANDOM, r"^keys?$|\bsessions?(?: ?ids?)?$|\b(?:sid|nonce|private)$"),
)
_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_UUID = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_RANDOM = r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{10}"
_NOT_WORDS = r"(?![A-Z]+-\d+$)(?=.*[A-Za-z])(?=.*(?:[\d:]|[A-Za-z]{13}))[^\s/]{4,}"

# In each format, the one group is the part to hide.
_FORMATS = (
    r"://[^/\s:@]*+:([^/\s]+)@"
    r"|://([0-9a-f]{20,}+)@"
    r"|://[^\s'\"]{1,200}?/(?=[\w=-]*(?:[A-Z]|[0-9a-f]{12}))([\w=-]{20,}+)/(?:mcp|sse)\b"
    r"|(?i:<[\w:-]{0,20}(?:password|secret|token|api_?key)>)([^<]++)"
    r"|\b(?:PASSWORD|IDENTIFIED BY) '([^']++)|\s(?:-u|--user) ['\"]?[\w.@-]++:(?!\d+\s)([^\s'\"]++)"
    r"|hooks\.slack\.com/services/([\w/]++)"
    r"|\bBearer ((?=[A-Za-z]*+[\d._~+/=-][\w.~+/=-])[\w.~+/=-]{8,}+|[A-Za-z]{16,}+)"
    r"|\bBasic ((?=[A-Za-z]*+[0-9+/=]|.[A-Z])[A-Za-z0-9+/=]{8,}+)"
    r"|\b((?:sk-[\w-]{16}|[sr]k_(?:live|test)_|whsec_|gh[pousr]_\w{16}|github_pat_|glpat-"
    r"|xox[abprs]-|hf_[A-Za-z]{30}|npm_[A-Za-z0-9]{30}|pypi-AgE|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30}"
    r"|eyJ[\w-]{8,}+\.eyJ[\w-]*+\.?)[\w-]*+)"
    r"|(-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?s:.*?)(?:-----END [A-Z ]*+-----|\Z))"
)
_ASSIGNMENT = (
    r"""(?<![\w-])(?=(?P<name>(?P<flag>--)?[\w-]{2,60}+)\\?["']?"""
    r"""(?P<sign>[ \t]*+[=:][ \t]*+|(?(flag) |(?!)))(?P<quote>\\?["'])?"""
    r"""(?P<value>(?(quote)[^"'\\\n]{1,4096}+"""
    r"""|(?:(?:Bearer|Basic|Token) )?[^\s"'&,;)\]}]{1,4096}+)))"""
)
_SCHEME = r"(?i)^(?:Bearer|Basic|Token|Bot|Api-?Key|Key) +"
_PLACEHOLDER = r"[*…$<{\[(]|--|(?:None|null|[Tt]rue|[Ff]alse|VALUE|MODULE:ATTR)$"
_LINE = r"[^\s│](?:.*[^\s│])?"
"""A line without its margins, or the box that a logger has drawn around it."""

_SHORTEST = 4
"""Masking every "7" would hide nothing but the message."""
_DISTINCTIVE = 8
"""A shorter secret is masked only as a whole word, since it may be a part of another by chance."""
_QUOTED_PART = 59
"""As much of a long value as a refusal shows."""
_MOST_UNREAD = 64

_configured: set[tuple[str, str]] = set()


@functools.lru_cache(maxsize=4096)
def _suspicion(name: str) -> _Suspicion:
    words = " ".join(re.findall(_WORD, name[-200:])).lower()
    return next((level for level, rule in _NAME_RULES if re.search(rule, words)), _Suspicion.NONE)


def is_secret_name(name: str) -> bool:
    """Return whether a name is a secret's whatever its value, or whenever that has digits."""
    return _suspicion(name) in (_Suspicion.ALWAYS, _Suspicion.IF_DIGITS)


def is_secret_by_name(value: object, name: str) -> bool:
    """Return whether a value is secret because of what it is called."""
    level = _suspicion(name)
    if level is _Suspicion.NONE or isinstance(value, bool) or value in (None, "", [], {}):
        return False
    if isinstance(value, str) and re.fullmatch(r"[A-Z]{2,4}|\W{1,3}", value):  # token=ETH, or "<"
        return False
    if level is _Suspicion.ALWAYS or not isinstance(value, str | int | float):
        return level is _Suspicion.ALWAYS
    text = str(value)
    if level is _Suspicion.IF_DIGITS and len(text) >= _SHORTEST and re.search(r"\d", text):
        return True
    if level is not _Suspicion.IF_RANDOM and re.fullmatch(_NOT_WORDS, text):
        return True
    return bool(re.search(_RANDOM, text)) and " " not in text and not re.fullmatch(_UUID, text)


def named_parts(value: object, name: str) -> Iterator[tuple[Any, Any, str]]:
    """Yield the key or index, the value and the name of each part of an object or a list.

    A part may be named by its neighbour, as in `["X-Api-Key", "…"]`, `["--token", "…"]` and
    `{"name": "Authorization", "value": "…"}`. All parts of a secret take that secret's name.
    """
    is_inherited = _suspicion(name) is _Suspicion.ALWAYS
    if isinstance(value, dict):
        labels = (v for k, v in value.items() if str(k).lower() in ("name", "key", "header"))
        label = next((each for each in labels if isinstance(each, str)), "value")
        for key, item in value.items():
            own = label if str(key).lower() == "value" else str(key)
            yield key, item, name if is_inherited else own
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            is_labelled = index and not is_inherited and _is_label(value[index - 1], item, value)
            yield index, item, value[index - 1] if is_labelled else name


def _is_label(before: object, item: object, items: list[Any] | tuple[Any, ...]) -> bool:
    if not isinstance(before, str) or not is_secret_by_name(item, before):
        return False
    # `["password", "email"]` is a list of fields.
    is_fields = before.islower() and before.isidentifier() and str(item).replace("_", "").isalpha()
    return before.startswith("-") or (len(items) == 2 and not is_fields)


def _secret_spans(text: str, *, is_code: bool = False) -> Iterator[_Span]:
    """Yield where text holds a secret of a known format, or one that follows its name."""
    for match in re.finditer(_FORMATS, text):
        if not re.match(r"\*\*\*|\$?\{", match[match.lastindex or 0]):
            yield _Span(*match.span(match.lastindex or 0))
    for match in re.finditer(_ASSIGNMENT, text):
        if _is_secret_assignment(match) and (match["quote"] or not is_code):
            yield _Span(*match.span("value"), match["name"])


def _is_secret_assignment(match: re.Match[str]) -> bool:
    name, value = match["name"], match["value"]
    before = match.string[max(match.start() - 40, 0) : match.start()]
    if name == "key" and before.endswith(("?", "&")):
        name = "api_key"
    if not is_secret_by_name(value, name) or re.match(_PLACEHOLDER, value):
        return False
    # "invalid token: expired" is a sentence.
    is_prose = ":" in match["sign"] and value.rstrip(".").isalpha() and re.search(r"\w $", before)
    return bool(match["quote"]) or not is_prose


@functools.lru_cache(maxsize=4096)  # Each tool's schema is held against the same environment.
def _secrets_in_variable(name: str, value: str) -> tuple[str, ...]:
    """Return the value if it is secret, and with a URL also the password in it."""
    is_common = len(value) < _DISTINCTIVE and value.isalpha()  # PASSWORD=test
    is_path = name.endswith("PWD") and value.startswith("/")
    parts = [value[start:end] for start, end, _ in _secret_spans(value)] if "://" in value else []
    if not parts and (is_common or is_path or not is_secret_by_name(value, name)):
        return ()
    return value, *(part for part in parts if len(part) >= _DISTINCTIVE and not part.isalpha())


def keep_secret(settings: Mapping[str, str | None]) -> None:
    """Mask those of these values whose names suggest a secret, in all messages and saved files."""
    _configured.update((name, value) for name, value in settings.items() if value)


class Secrets:
    """Recognises and masks secrets, and remembers those that it has met."""

    def __init__(self) -> None:
        self.origins: dict[str, str] = {}
        """Each known secret's text, and where it came from: `$NAME` for an environment variable."""
        self._variables: dict[str, str] = {}
        """The `$NAME` of the variable that holds each of these secrets, whole or as a part."""
        self._forms: dict[str, str] = {}
        """The secret that each of these texts is a form of."""
        self._unread: collections.deque[object] = collections.deque(maxlen=_MOST_UNREAD)
        self._environment: dict[str, str] = {}
        self._configured: set[tuple[str, str]] = set()
        self._known: re.Pattern[str] | None = None

    def add(self, value: Any, origin: str) -> None:
        """Remember a value as secret, so that it is masked wherever it turns up."""
        plain = value.get_secret_value() if hasattr(type(value), "get_secret_value") else value
        text = plain.decode(errors="replace") if isinstance(plain, bytes) else str(plain)
        if len(text) >= _SHORTEST and not isinstance(plain, bool | None) and text != MASK:
            self._known = self._known if text in self.origins else None
            is_variable = origin.startswith("$")
            self.origins[text] = origin if is_variable else self.origins.get(text, origin)
            self._forms |= {form: text for form in _forms(text) if form not in self.origins}
            self._forms[text] = text

    def learn(self, value: object, name: str = "") -> None:
        """Remember each part of a JSON value that is secret by its name."""
        if isinstance(value, str | int | float) and is_secret_by_name(value, name):
            self.add(value, name)
            self.add(re.sub(_SCHEME, "", str(value)), name)
        for _, item, own in named_parts(value, name):
            self.learn(item, own)

    def learn_typed(self, value: object, shape: Shape) -> None:
        """Remember each part of a JSON value that is secret by its schema, as a `SecretStr` is."""
        if shape.is_secret and isinstance(value, str | int | float):
            self.add(value, "its type")
        elif shape.holds_secret and isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self.learn_typed(item, shape.child(key))

    def note(self, value: object) -> None:
        """Do as `learn`, but not until a message is to be masked. Most calls have none."""
        self._unread.append(value)

    def catch_up(self) -> None:
        """Learn the secrets of the environment as it is now, and of the values that were noted."""
        if (environment := dict(os.environ)) != self._environment:
            for name, value in environment.items() - self._environment.items():
                self._learn_variable(name, value, f"${name}")
            self._environment = environment
        for name, value in _configured - self._configured:
            self._learn_variable(name, value.removeprefix("Bearer "), name)
            self._configured.add((name, value))
        while self._unread:
            with contextlib.suppress(RecursionError):  # It was refused for its depth.
                self.learn(self._unread.pop())

    def _learn_variable(self, name: str, value: str, origin: str) -> None:
        for secret in _secrets_in_variable(name, value):
            self.add(secret, origin if secret == value else name)
            if origin.startswith("$"):
                self._variables[secret] = origin

    def _label(self, text: str, name: str) -> str:
        secret = self._forms.get(text, text)
        origin = self.origins.get(secret, "")
        if origin.startswith("$"):
            return origin
        return self._variables.get(secret) or name or origin or "secret"

    def _spans(self, text: str, *, is_code: bool = False) -> Iterator[_Span]:
        if self._known is None:
            forms = sorted(self._forms, key=len)
            self._known = re.compile("|".join(map(_pattern, reversed(forms))) or "(?!)")
        for match in self._known.finditer(text):
            yield _Span(*match.span(), self.origins[self._forms[match[0]]])
        yield from _secret_spans(text, is_code=is_code)

    def is_secret(self, value: object, name: str = "") -> bool:
        """Return whether a value is a secret, or is text with one in it. Call `catch_up` first."""
        if is_secret_by_name(value, name):
            return True
        if isinstance(value, str):
            return any(self._spans(value))
        return isinstance(value, int | float) and str(value) in self.origins

    def holds_secret(self, value: object, name: str = "") -> bool:
        """Return whether `is_secret` is true of a value, or of a part at any depth."""
        parts = named_parts(value, name)
        return self.is_secret(value, name) or any(
            self.is_secret(key) or self.holds_secret(item, own) for key, item, own in parts
        )

    def masked(self, value: object, name: str = "") -> Any:
        """Copy a JSON value with its secrets masked."""
        return self.replaced(value, name, _mask)

    def replaced(self, value: object, name: str, replace: Replace) -> Any:
        """Copy a JSON value with each secret replaced, be it a whole value or a span of text."""
        self.catch_up()
        return self._replaced(value, name, lambda text, by: replace(text, self._label(text, by)))

    def _replaced(self, value: object, name: str, replace: Replace) -> Any:
        parts = [(k, self._replaced(v, own, replace)) for k, v, own in named_parts(value, name)]
        if isinstance(value, dict):
            return {self._replaced(str(key), "", replace): item for key, item in parts}
        if isinstance(value, list | tuple):
            return [item for _, item in parts]
        if isinstance(value, str) and not is_secret_by_name(value, name):
            return _spliced(value, self._spans(value), lambda t, by: replace(t, by or name))
        return replace(str(value), name) if self.is_secret(value, name) else value

    def conceal(self, text: str) -> str:
        """Mask the secrets in a message."""
        self.catch_up()
        return self._concealed(self._without_wrapped(text))

    def conceal_traceback(self, text: str) -> str:
        """Do the same for a traceback, where a line such as `token=token` is only code."""
        self.catch_up()
        pieces = re.split(r"(?m)((?<=\n)    .*)", self._without_wrapped(text))
        return "".join(self._concealed(p, is_code=bool(i % 2)) for i, p in enumerate(pieces))

    def _concealed(self, text: str, *, is_code: bool = False) -> str:
        return _spliced(text, self._spans(text, is_code=is_code))

    def _without_wrapped(self, text: str) -> str:
        """Mask the secrets that a logger has broken over several lines."""
        if "\n" not in text:
            return text
        lines = [*re.finditer(_LINE, text)]
        starts = [0, *itertools.accumulate(len(line[0]) for line in lines)]
        spans = []
        for start, end, _ in self._spans("".join(line[0] for line in lines), is_code=True):
            first, last = (bisect.bisect(starts, at) - 1 for at in (start, end - 1))
            if first != last:
                begin = lines[first].start() + start - starts[first]
                spans.append(_Span(begin, lines[last].start() + end - starts[last]))
        return _spliced(text, spans)


def _mask(_text: str, _label: str) -> str:
    return MASK


def _spliced(text: str, spans: Iterable[_Span], replace: Replace = _mask) -> str:
    """Replace these spans of a text. Those that overlap count as one."""
    merged: list[_Span] = []
    for span in sorted(spans, key=lambda each: each.start):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, span.end))
        else:
            merged.append(span)
    pieces, position = [], 0
    for start, end, label in merged:
        pieces += [text[position:start], str(replace(text[start:end], label))]
        position = end
    return "".join([*pieces, text[position:]])


def _forms(text: str) -> set[str]:
    """Give a secret as it stands, as it is quoted or put in a URL, line by line, and cut short."""
    lines = (line for line in text.splitlines() if len(line) >= 2 * _DISTINCTIVE)
    data = text.encode(errors="replace")
    in_urls = quote(data), quote(data, safe=""), quote_plus(data)
    return {text, repr(text)[1:-1], json.dumps(text)[1:-1], text[:_QUOTED_PART], *in_urls, *lines}


def _pattern(form: str) -> str:
    escaped = re.escape(form)
    return escaped if len(form) >= _DISTINCTIVE else rf"(?<![^\W_]){escaped}(?![^\W_])"
