"""What a name says about whether its value is secret: as the settings declare, or else by a guess.

Some names settle it (`password`, `api_keys`). Others are shared with ordinary values, so the value
must look the part too: `maps_key=Zq81hT` is secret, and `maps_key=name` is not.
"""

import contextvars
import enum
import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

SHORTEST = 4
"""Masking every "7" would hide nothing but the message."""
SCHEME = r"(?i)^(?:Bearer|Basic|Token|Bot|Api-?Key|Key) +"
"""What stands before the credential in an `Authorization` header."""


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


def looks_random(text: str) -> bool:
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
    return looks_random(text) or bool(level >= _Suspicion.IF_CODE and re.fullmatch(_CODE, text))


def _is_plain(value: str | float) -> bool:
    """Recognise a small number, a date, or words such as a person would write."""
    if not isinstance(value, str):
        return isinstance(value, float) or value <= _LARGEST_PLAIN_NUMBER
    if re.match(SCHEME, value) or re.search("(?i)secret|passw", value):
        return False
    is_words = all(re.fullmatch(_PLAIN_WORD, word) for word in value.split())
    return is_words or bool(re.fullmatch(_DATE, value))
