"""Telling a secret by its name or its look. Names go by whole words: a secretary is no secret."""

import os
import re

from aifn.host.secrets import Secrets
from aifn.host.settings import Settings

_SHORTEST_KEY = 8

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CREDENTIAL = re.compile(
    r"\b(?:\w*passw(?:or)?ds?|pwd|passphrase|secrets?|credentials?|cookies?|authorization|jwt)\b"
    r"|\b(?:api|private|access|signing|encryption) ?key\b|(?:^|db |user )pass$"
    r"|(?<!page )(?<!next )(?<!continuation )(?<!sync )(?<!cancellation )(?<!stop )token$"
)
_PRIVATE = re.compile(r"\b(?:keys?|auth|dsn|signature|session|bearer|private|pin|pass|otp|token)\b")
_LOOK = re.compile(
    r"://[^/\s:@]*+:[^/\s@]++@"
    r"|(?i:(?:passw(?:or)?d|pwd|secret|api[_-]?key|(?:access|auth)[_-]?token)"
    r"[\"']?\s*+[=:]\s*+[\"']?[^\s*\"'])"
    r"|(?i:[?&](?:token|key|sig|[\w-]{0,12}signature)=)"
    r"|(?:^|: |\")(?:Bearer [\w.~+/=-]{8}|Basic (?=[A-Za-z]*+[0-9+/=]|.[A-Z])[A-Za-z0-9+/=]{8})"
    r"|\b(?:sk-[\w-]{16}|[sr]k_live_|gh[pousr]_\w{16}|github_pat_|glpat-|xox[abprs]-"
    r"|AKIA[A-Z0-9]{16}|AIza[\w-]{30}|eyJ[\w-]{8,200}+\.eyJ)|-----BEGIN [A-Z ]{0,20}PRIVATE KEY"
)


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


def is_credential_name(name: str) -> bool:
    """Say whether a name can hardly be that of anything but a secret."""
    return bool(_CREDENTIAL.search(_words(name)))


def is_secret_name(name: str) -> bool:
    """Say whether a name may be a secret's, for where hiding too much costs little."""
    return is_credential_name(name) or bool(_PRIVATE.search(_words(name)))


def looks_secret(value: object) -> bool:
    """Recognise text such as a URL with a password in it, or a well-known kind of key."""
    return isinstance(value, str) and bool(_LOOK.search(value))


def note_secrets(settings: Settings, secrets: Secrets) -> None:
    """Have the secrets among the settings and in the environment masked from now on."""
    for name, value in os.environ.items():
        is_key = is_credential_name(name) or name.upper().endswith("_KEY")
        # A path is where a secret is kept, or the shell's own `PWD`.
        if len(value) >= _SHORTEST_KEY and is_key and value[0] != "/":
            secrets.add(value, f"${name}")
    bound = {each.key: each.value for each in settings.overrides if each.setting == "bind"}
    for key, given in (*bound.items(), *settings.context.items(), *settings.options.items()):
        if isinstance(given, str) and (is_credential_name(str(key)) or looks_secret(given)):
            secrets.add(given, str(key))
