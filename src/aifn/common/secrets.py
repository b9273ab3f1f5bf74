"""Deciding what is secret. Schemas, saved cases, history and reports all ask this module.

A value is secret if any of these holds:

- Its name says so, by the settings or by a guess.
- It has a known format, such as `sk-…` or a URL with a password in it.
- It is already known to be one: from a `SecretStr`, a binder, or a secret environment variable.

Some names settle it (`password`, `api_keys`). Others are shared with ordinary values, so the value
must look the part too: `maps_key=Zq81hT` is secret, and `maps_key=name` is not.
"""

import bisect
import collections
import contextlib
import contextvars
import enum
import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from urllib.parse import quote, quote_plus

if TYPE_CHECKING:
    from aifn.schema.shape import Shape


SHORTEST = 4
"""Masking every "7" would hide nothing but the message."""
_SCHEME = r"(?i)^(?:Bearer|Basic|Token|Bot|Api-?Key|Key) +"
"""What stands before the credential in an `Authorization` header."""

MASK = "**********"

Replace = Callable[[str, str], Any]
"""Gives what stands in for a secret, from its text and its label."""


class _Suspicion(enum.IntEnum):
    """What a name says about the values that it is given to."""

    NONE = enum.auto()
    IF_RANDOM = enum.auto()
    IF_CODE = enum.auto()
    IF_DIGITS = enum.auto()
    UNLESS_PLAIN = enum.auto()
    ALWAYS = enum.auto()


_KINDS_OF_KEY = (
    "api|app|access|account|admin|auth|bearer|bot|client|consumer|csrf|deploy|(?:en|de)cryption|"
    "hmac|licen[cs]e|master|priv(?:ate)?|refresh|service|session|signing|ssh|subscription|webhook|"
    "anthropic|aws|github|open ?ai|slack|stripe"
)
_CREDENTIAL = (
    r"(?:passw(?:or)?d|pass ?(?:phrase|code)|secret(?![aei])|credential|seed ?phrase|card ?number"
    rf"|(?:{_KINDS_OF_KEY}) ?(?:key|token)(?=s?\b)|\b(?:bearer|creds|cv[cv]|jwt|ssn|t?otp)(?=s?\b))"
)
# After these, a name is still that of the credential itself, and not of something about it.
_ITSELF = (
    r"again|answer|b|base|code|confirm\w*|current|data|hash|input|json|key|new|old|phrase|plain\w*"
    r"|raw|repeat|str|string|text|token|value|word|admin|db|dev|live|prod\w*|root|staging|test|user"
    r"|(?:for|of) .*"
)
# Each is tried on a name's words, in lower case. Spaces are optional, for `clientsecret`.
_NAME_RULES = (
    (
        _Suspicion.NONE,
        r" (?:age|at|count|days|enabled|env|error|expir(?:y|es|es in)|field|file|format|header|hint"
        r"|length|level|limit|message|method|mode|names?|path|policy|prefix|provider|rules?|scopes?"
        r"|score|size|source|status|strength|ttl|type|ur[il]|var|version)$|^(?:has|is|num|total) "
        r"|\b(?:cache|column|file|foreign|group|hot|idempotency|issue|lookup|map|object|order"
        r"|partition|primary|project|public|range|row|s|shard|sort|translation|unique) ?keys?$"
        r"|\b(?:cancellation|continuation|cursor|eos|max|next|page|pagination|stop|sync) ?tokens?$",
    ),
    (
        _Suspicion.ALWAYS,
        rf"{_CREDENTIAL}s?(?: ?(?:{_ITSELF}))*$|conn(?:ection)? ?str(?:ing)?s?$|pwds?$"
        r"|authori[sz]ation$|\bmnemonic$|(?:db|smtp|user) ?pass$"
        r"|(?:auth|backup|mfa|recovery|security|verification) ?codes?$",
    ),
    (_Suspicion.UNLESS_PLAIN, rf"{_CREDENTIAL}|token(?: value)?$|\b(?:cookies?|mnemonic)\b"),
    (_Suspicion.IF_DIGITS, r"\b(?:pins?(?: ?code| number)?|pass|pw)$"),
    (_Suspicion.IF_CODE, r".keys?$|tokens$|auth$|\b(?:dsn|pats?|salt|sig|signatures?)$"),
    (_Suspicion.IF_RANDOM, r"^keys?$|\bsessions?(?: ?ids?)?$|\b(?:app ?id|sid|nonce|private)$"),
)
_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_UUID = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_RANDOM = r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{10}"
_CODE = r"(?![A-Z]+-\d+$)(?=.*[A-Za-z])(?=.*(?:[\d:]|[A-Za-z]{13}))[^\s/]{4,}"
_PLAIN_WORD = r"[#▁Ġ]*+(?:[^\W\d_][^\W\dA-Z_]{0,11}|[A-Z]{2,6}|\d{1,3})(?:'[a-z]{1,2})?[.,!?]?"
_DATE = r"\d{4}-\d\d-\d\d(?:[T ][\d:.Z+-]+)?"
_LARGEST_PLAIN_NUMBER = 99_999
"""A one-time code has six digits."""


@dataclass(frozen=True)
class SecretNames:
    """The settings `secret` and `not-secret`, and the guesses for all other names."""

    secret: frozenset[str] = frozenset()
    not_secret: frozenset[str] = frozenset()

    def declaring(self, secret: Iterable[str], not_secret: Iterable[str]) -> Self:
        """Add declarations, which win over the earlier ones."""
        yes, no = frozenset(map(_folded, secret)), frozenset(map(_folded, not_secret))
        return type(self)(self.secret - no | yes, self.not_secret - yes | no)

    def declared(self, name: str) -> bool | None:
        """Return whether the settings call a name secret, or `None` if they do not have it."""
        if not (self.secret or self.not_secret):
            return None
        if _folded(name) in self.secret:
            return True
        return False if _folded(name) in self.not_secret else None

    def is_secret_name(self, name: str) -> bool:
        """Return whether a name is more likely a secret's than not, whatever its value."""
        declared = self.declared(name)
        return _suspicion(name) >= _Suspicion.IF_DIGITS if declared is None else declared

    def is_secret(self, value: object, name: str) -> bool:
        """Return whether a value is secret because of what it is called."""
        if isinstance(value, bool) or value in (None, "", [], {}):
            return False
        declared = self.declared(name)
        return _looks_secret(value, name) if declared is None else declared

    def inner_name(self, outer: str, own: str) -> str:
        """Give the name that a part goes by. The parts of a secret take that secret's name."""
        if self.declared(own) is not None:
            return own
        is_stronger = _suspicion(outer) >= max(_suspicion(own), _Suspicion.UNLESS_PLAIN)
        declared = self.declared(outer)
        return outer if declared or (declared is None and is_stronger) else own

    def name_at(self, path: Iterable[str | int]) -> str:
        """Give the name that the value at a path goes by."""
        return functools.reduce(self.inner_name, (s for s in path if isinstance(s, str)), "")

    def parts(self, value: object, name: str) -> Iterator[tuple[Any, Any, str]]:
        """Yield the key or index, the value and the name of each part of an object or a list.

        A part may be named by its neighbour, as in `["X-Api-Key", "…"]`, `["--token", "…"]` and
        `{"name": "Authorization", "value": "…"}`.
        """
        if isinstance(value, dict):
            labels = (v for k, v in value.items() if str(k).lower() in ("name", "key", "header"))
            label = next((each for each in labels if isinstance(each, str)), "value")
            for key, item in value.items():
                own = label if str(key).lower() == "value" else str(key)
                yield key, item, self.inner_name(name, own)
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                is_labelled = index and self._is_label(value[index - 1], item, len(value))
                yield index, item, self.inner_name(name, value[index - 1]) if is_labelled else name

    def _is_label(self, before: object, item: object, count: int) -> bool:
        if not isinstance(before, str) or not self.is_secret(item, before):
            return False
        # `["password", "email"]` is a list of fields.
        is_field = before.islower() and before.isidentifier()
        is_fields = is_field and str(item).replace("_", "").isalpha() and not self.declared(before)
        return before.startswith("-") or (count == 2 and not is_fields)


GUESSES = SecretNames()
names_in_force = contextvars.ContextVar("secret_names", default=GUESSES)
"""A host sets this while it builds a function, whose schema leaves out secret defaults."""


def is_secret_type(value: object) -> bool:
    """Recognise `SecretStr` and its kin."""
    return hasattr(type(value), "get_secret_value")


def _looks_random(text: str) -> bool:
    """Return whether text has a long run of letters and digits, and is no sentence or UUID."""
    return bool(re.search(_RANDOM, text)) and " " not in text and not re.fullmatch(_UUID, text)


@functools.lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    """Make `X-Api-Key`, `x_api_key` and `xApiKey` one name."""
    return re.sub(r"[\W_]", "", name).lower()


@functools.lru_cache(maxsize=4096)
def _suspicion(name: str) -> _Suspicion:
    words = " ".join(re.findall(_WORD, name[-200:])).lower()
    level = next((level for level, rule in _NAME_RULES if re.search(rule, words)), _Suspicion.NONE)
    # As a flag, a variable or a header, a token is no word of a text.
    is_setting = name.isupper() or name.lower().startswith(("--", "x-"))
    is_credential = level is _Suspicion.UNLESS_PLAIN and is_setting and words.endswith("token")
    return _Suspicion.ALWAYS if is_credential else level


def _looks_secret(value: object, name: str) -> bool:
    level = _suspicion(name)
    if level is _Suspicion.NONE or not isinstance(value, str | int | float):
        return level is _Suspicion.ALWAYS
    text = str(value)
    if re.fullmatch(r"[A-Z]{2,4}|\W{1,3}", text):  # token=ETH, or "<"
        return False
    if level is _Suspicion.ALWAYS:
        is_count = re.fullmatch(r"\d{1,3}", text) and re.search(r"(?i)[^s]s$", name)
        return not is_count
    if level is _Suspicion.UNLESS_PLAIN:
        return not _is_plain(value)
    if level is _Suspicion.IF_DIGITS and len(text) >= SHORTEST and re.search(r"\d", text):
        return True
    return _looks_random(text) or bool(level >= _Suspicion.IF_CODE and re.fullmatch(_CODE, text))


def _is_plain(value: str | float) -> bool:
    """Recognise a small number, a date, or words such as a person would write."""
    if not isinstance(value, str):
        return isinstance(value, float) or value <= _LARGEST_PLAIN_NUMBER
    if re.match(_SCHEME, value) or re.search("(?i)secret|passw", value):
        return False
    is_words = all(re.fullmatch(_PLAIN_WORD, word) for word in value.split())
    return is_words or bool(re.fullmatch(_DATE, value))


class _Span(NamedTuple):
    start: int
    end: int
    label: str = ""


# In each format, the one group is the part to hide.
_FORMATS = (
    r"://[^/\s:@]*+:([^/\s]+)@"
    r"|://([0-9a-f]{20,}+)@"
    r"|://[^\s'\"]{1,200}?/(?=[\w=-]*(?:[A-Z]|[0-9a-f]{12}))([\w=-]{20,}+)/(?:mcp|sse)\b"
    r"|\b(?:PASSWORD|IDENTIFIED BY) '([^']++)|\s(?:-u|--user) ['\"]?[\w.@-]++:(?!\d+\s)([^\s'\"]++)"
    r"|hooks\.slack\.com/(?:services|triggers|workflows)/([\w/]++)|/services/(T\w++/B\w++/\w++)"
    r"|/webhooks/\d{15,}+/([\w-]{20,}+)|/IncomingWebhook/([\w/-]++)"
    r"|\bbot(\d{6,}+(?::|%3A)[\w-]{30,}+)"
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
_XML_NAME = r"""[^<>]{0,200}?\b(?:name|key)=\\?["'](?P<name>[\w.:-]{2,60}+)\\?["']"""
_XML_TEXT = r"[^<>]{0,400}+(?<!/)>\s*+(?:<!\[CDATA\[)?(?P<value>[^<]{1,4096}?)(?:\]\]>)?\s*+</"
_IN_XML = (
    rf"<(?:[\w.-]{{1,30}}+:)?(?P<name>[\w.-]{{2,60}}+){_XML_TEXT}",
    rf"<\w{_XML_NAME}{_XML_TEXT}",
    rf"""<\w{_XML_NAME}[^<>]{{0,200}}?\bvalue=\\?["'](?P<value>[^"'\\]{{1,4096}}+)""",
)
_MASK_OR_TEMPLATE = r"\*\*\*|\$?\{"
_PLACEHOLDER = r"[*…$<{\[(]|--|(?:None|null|[Tt]rue|[Ff]alse|VALUE|MODULE:ATTR)$"
_LINE = r"[^\s│](?:.*[^\s│])?"
"""A line without its margins, or the box that a logger has drawn around it."""
_WORDS = r"(?:(?:[A-Z]?[a-z]{1,15}+(?:[A-Z][a-z]{2,15}+)*+|[A-Z]{1,15}+|\d{1,6}+)(?:[\W_]++|$))++"
"""Words, names and numbers, such as `Content-Type` or a date. A part of a key rarely looks so."""

_DISTINCTIVE = 8
"""A shorter secret is masked only as a whole word, since it may be a part of another by chance."""
_QUOTED_PART = 59
"""As much of a long value as a refusal shows."""
_MOST_UNREAD = 64

_kept: set[tuple[str, str]] = set()
"""What `keep_secret` was given. A plugin may call that from any thread, with no host at hand."""


def _secret_spans(text: str, names: SecretNames, *, is_code: bool = False) -> Iterator[_Span]:
    """Yield where text holds a secret of a known format, or one that follows its name."""
    for match in re.finditer(_FORMATS, text):
        group = match.lastindex or 0
        if not re.match(_MASK_OR_TEMPLATE, match[group]):
            yield _Span(*match.span(group))
    for match in re.finditer(_ASSIGNMENT, text):
        if _is_secret_assignment(match, names) and (match["quote"] or not is_code):
            yield _Span(*match.span("value"), match["name"])
    for pattern in _IN_XML if "<" in text else ():
        for match in re.finditer(pattern, text):
            name, value = match["name"], match["value"]
            if names.is_secret(value, name) and not re.match(_MASK_OR_TEMPLATE, value):
                yield _Span(*match.span("value"), name)


def _is_secret_assignment(match: re.Match[str], names: SecretNames) -> bool:
    name, value = match["name"], match["value"]
    before = match.string[max(match.start() - 40, 0) : match.start()]
    is_in_query = before.endswith(("?", "&"))
    if is_in_query and name in ("key", "token") and names.declared(name) is None:
        name = f"api_{name}"
    if not names.is_secret(value, name) or re.match(_PLACEHOLDER, value):
        return False
    # "invalid token: expired" is a sentence.
    is_prose = ":" in match["sign"] and value.rstrip(".").isalpha() and re.search(r"\w $", before)
    return bool(match["quote"]) or not is_prose or bool(names.declared(name))


@functools.lru_cache(maxsize=4096)  # Each tool's schema is held against the same environment.
def _secrets_in_variable(name: str, value: str, names: SecretNames) -> tuple[str, ...]:
    """Return the value if it is secret, and with a URL also the credentials in it."""
    declared = names.declared(name)
    if declared is False:
        return ()
    is_common = len(value) < _DISTINCTIVE and value.isalpha()  # PASSWORD=test
    is_path = name.endswith("PWD") and value.startswith("/")
    is_named = declared or (names.is_secret(value, name) and not (is_common or is_path))
    parts = [*_credentials_in_url(name, value, names)] if "://" in value else []
    if not (parts or is_named):
        return ()
    parts.append(re.sub(_SCHEME, "", value))
    return value, *(part for part in parts if len(part) >= _DISTINCTIVE and not _is_word(part))


def _is_word(text: str) -> bool:
    return text.isalpha() and len(text) < 2 * _DISTINCTIVE


def _credentials_in_url(name: str, url: str, names: SecretNames) -> Iterator[str]:
    """Whoever knows a webhook's path can use it, and many APIs take their key in the path."""
    yield from (url[start:end] for start, end, _ in _secret_spans(url, names))
    address = re.fullmatch(r"https?://[^/\s]++/(\S++)", url.strip())
    if address is None:
        return
    is_hook = names.declared(name) or re.search(r"(?i)hook|\bping\b", f"{name} {url}")
    segments = re.split("[/?&=#]", address[1])
    if is_hook and any(re.fullmatch(r"(?=.*\d).{6,}|\w{20,}", each) for each in segments):
        yield address[1].partition("?")[0].rstrip("/")
    for each in segments:
        is_key = _looks_random(each) or (is_hook and not each.isdigit() and not each.islower())
        if is_key and len(each) >= 2 * _DISTINCTIVE:
            yield each


def keep_secret(settings: Mapping[str, str | None]) -> None:
    """Mask the credentials among these values, in all messages, printed results and saved files.

    A value is taken for a credential if its name suggests that, or it is long and looks random.
    """
    _kept.update((name, value) for name, value in settings.items() if value)


def _secrets_in_setting(name: str, value: str, names: SecretNames) -> tuple[str, ...]:
    bare = re.sub(_SCHEME, "", value)
    is_key = re.fullmatch(r"[\w+=-]{16,}", bare) and _looks_random(bare)
    if is_key and names.declared(name) is None:
        return (bare,)
    return _secrets_in_variable(name, bare, names)


class Secrets:
    """Recognises and masks secrets, and remembers those that it has met."""

    def __init__(self, names: SecretNames = GUESSES) -> None:
        self.names = names
        self.origins: dict[str, str] = {}
        """Each known secret's text, and where it came from: `$NAME` for an environment variable."""
        self._variables: dict[str, str] = {}
        """The `$NAME` of the variable that holds each of these secrets, whole or as a part."""
        self._forms: dict[str, str] = {}
        """The secret that each of these texts is a form of."""
        self._unread: collections.deque[object] = collections.deque(maxlen=_MOST_UNREAD)
        self._environment: dict[str, str] = {}
        self._kept: set[tuple[str, str]] = set()
        self._known_pattern: re.Pattern[str] | None = None

    def follow(self, names: SecretNames) -> None:
        """Go by these names from now on, as when a case of another project begins."""
        if names != self.names:
            self._read_notes()
            self.names, self._environment, self._kept = names, {}, set()

    def add(self, value: Any, origin: str) -> None:
        """Remember a value as secret, so that it is masked wherever it turns up."""
        plain = value.get_secret_value() if is_secret_type(value) else value
        text = plain.decode(errors="replace") if isinstance(plain, bytes) else str(plain)
        if len(text) < SHORTEST or isinstance(plain, bool | None) or text == MASK:
            return
        if text not in self.origins:
            self._known_pattern = None
        if text not in self.origins or origin.startswith("$"):
            self.origins[text] = origin

    def learn(self, value: object, name: str = "") -> None:
        """Remember each part of a JSON value that is secret by its name."""
        if isinstance(value, str | int | float) and self.names.is_secret(value, name):
            self.add(value, name)
            self.add(re.sub(_SCHEME, "", str(value)), name)
        for _, item, own in self.names.parts(value, name):
            self.learn(item, own)

    def learn_typed(self, value: object, shape: "Shape") -> None:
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
        environment = dict(os.environ)
        if environment != self._environment:
            for name, value in environment.items() - self._environment.items():
                for secret in _secrets_in_variable(name, value, self.names):
                    self.add(secret, f"${name}" if secret == value else name)
                    self._variables[secret] = f"${name}"
            self._environment = environment
        for name, value in _kept - self._kept:
            for secret in _secrets_in_setting(name, value, self.names):
                self.add(secret, name)
            self._kept.add((name, value))
        self._read_notes()
        for text, origin in [*self.origins.items()] if self.names.not_secret else ():
            if self.names.declared(origin) is False:
                del self.origins[text]
                self._known_pattern = None

    def _read_notes(self) -> None:
        while self._unread:
            with contextlib.suppress(RecursionError):  # It was refused for its depth.
                self.learn(self._unread.pop())

    def _label(self, text: str, name: str) -> str:
        secret = self._forms.get(text, text)
        origin = self.origins.get(secret, "")
        if origin.startswith("$"):
            return origin
        return self._variables.get(secret) or name or origin or "secret"

    def _spans(self, text: str, name: str = "", *, is_code: bool = False) -> Iterator[_Span]:
        yield from self._known_spans(text)
        if self.names.declared(name) is not False:
            yield from _secret_spans(text, self.names, is_code=is_code)

    def _known_spans(self, text: str) -> Iterator[_Span]:
        if self._known_pattern is None:
            self._forms = {form: each for each in self.origins for form in _forms(each)}
            self._forms |= {each: each for each in self.origins}
            longest_first = sorted(self._forms, key=len, reverse=True)
            self._known_pattern = re.compile("|".join(map(_pattern, longest_first)) or "(?!)")
        for match in self._known_pattern.finditer(text):
            yield _Span(*match.span(), self.origins.get(self._forms.get(match[0], ""), ""))

    def is_secret(self, value: object, name: str = "") -> bool:
        """Return whether a value is a secret, or is text with one in it. Call `catch_up` first."""
        if self.names.is_secret(value, name):
            return True
        if isinstance(value, str):
            return any(self._spans(value, name))
        return isinstance(value, int | float) and str(value) in self.origins

    def holds_secret(self, value: object, name: str = "") -> bool:
        """Return whether `is_secret` is true of a value, or of a part at any depth."""
        parts = self.names.parts(value, name)
        return self.is_secret(value, name) or any(
            self.is_secret(key) or self.holds_secret(item, own) for key, item, own in parts
        )

    def without_credentials(self, result: Any) -> Any:
        """Mask in a JSON value only what `keep_secret` was given, which no tool should pass on."""
        own = Secrets()
        for name, value in _kept.copy():
            for secret in _secrets_in_setting(name, value, self.names):
                own.add(secret, name)
        return own._without_known(result) if own.origins else result

    def _without_known(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._without_known(k): self._without_known(v) for k, v in value.items()}
        if isinstance(value, list):
            return [self._without_known(item) for item in value]
        return _spliced(value, self._known_spans(value)) if isinstance(value, str) else value

    def masked(self, value: object, name: str = "") -> Any:
        """Copy a JSON value with its secrets masked."""
        return self.replaced(value, name, _mask)

    def replaced(self, value: object, name: str, replace: Replace) -> Any:
        """Copy a JSON value with each secret replaced, be it a whole value or a span of text."""
        self.catch_up()
        return self._replaced(value, name, lambda text, by: replace(text, self._label(text, by)))

    def _replaced(self, value: object, name: str, replace: Replace) -> Any:
        named = self.names.parts(value, name)
        parts = [(key, self._replaced(item, own, replace)) for key, item, own in named]
        if isinstance(value, dict):
            return {self._replaced(str(key), "", replace): item for key, item in parts}
        if isinstance(value, list | tuple):
            return [item for _, item in parts]
        if isinstance(value, str) and not self.names.is_secret(value, name):
            return _spliced(value, self._spans(value, name), lambda t, by: replace(t, by or name))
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
        joined, spans = "".join(line[0] for line in lines), []
        known = {*self._known_spans(joined)}
        for span in self._spans(joined, is_code=True):
            start, end, _ = span
            first, last = (bisect.bisect(starts, at) - 1 for at in (start, end - 1))
            if first == last:
                continue
            # A guess with no closing mark runs on into the next line, whatever that begins with.
            may_overrun = span not in known and not joined.startswith(("@", "'", '"'), end)
            while may_overrun and last > first and re.fullmatch(_WORDS, joined[starts[last] : end]):
                end, last = starts[last], last - 1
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
    import html  # Its table of entities is slow to load, and most commands mask nothing.

    lines = (line for line in text.splitlines() if len(line) >= 2 * _DISTINCTIVE)
    data = text.encode(errors="replace")
    in_urls = quote(data), quote(data, safe=""), quote_plus(data)
    in_json = json.dumps(text)[1:-1]
    escaped = repr(text)[1:-1], in_json, in_json.replace("/", r"\/"), html.escape(text, quote=False)
    return {text, text[:_QUOTED_PART], *escaped, *in_urls, *lines}


def _pattern(form: str) -> str:
    escaped = re.escape(form)
    return escaped if len(form) >= _DISTINCTIVE else rf"(?<![^\W_]){escaped}(?![^\W_])"
