"""The values that binders have supplied, which must never be printed."""

import json

from aifn.functions.results.leaves import MASK, SECRETS

_SHORTEST = 4
"""Masking every "7" would hide nothing but the message."""
_QUOTED_PART = 59
"""As much of a long value as a refusal shows."""


class Secrets:
    """Each value's text, with a few words on where it came from: `$NAME` for a variable."""

    def __init__(self) -> None:
        self.origins: dict[str, str] = {}

    def add(self, value: object, origin: str) -> None:
        """Remember a value, if it is text that could turn up in a message."""
        plain = value.get_secret_value() if isinstance(value, SECRETS) else value
        text = plain.decode(errors="replace") if isinstance(plain, bytes) else str(plain)
        if len(text) >= _SHORTEST and not isinstance(plain, bool | None):
            is_variable = origin.startswith("$")
            self.origins[text] = origin if is_variable else self.origins.get(text, origin)

    def conceal(self, message: str) -> str:
        """Mask the values in a message, as they stand, quoted, or cut short."""
        for text in sorted(self.origins, key=len, reverse=True):
            for form in (text, repr(text)[1:-1], json.dumps(text)[1:-1], text[:_QUOTED_PART]):
                message = message.replace(form, MASK)
        return message
