"""A call as a command to paste into a shell."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from aifn.functions.secrets import Secrets

_PLAIN_KEY = re.compile(r"\w[\w-]*", re.ASCII)


def command_for(
    target: str, arguments: dict[str, Any], flags: Mapping[str, Any], secrets: Secrets
) -> str:
    """Write the `aifn invoke` that repeats a call. A secret flag's value becomes a variable."""
    items = (
        f"{key if _PLAIN_KEY.fullmatch(key) else f'[{json.dumps(key)}]'}:={_compact(value)}"
        for key, value in arguments.items()
    )
    return " ".join([shlex.join(["aifn", "invoke", target, *items]), *_flags(flags, secrets)])


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")).replace("\x7f", "\\u007f")


def _flags(flags: Mapping[str, Any], secrets: Secrets) -> Iterator[str]:
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        if not isinstance(value, dict):
            values = value if isinstance(value, list) else [value]
            yield from (f"{flag} {shlex.quote(str(each))}" for each in values)
            continue
        for key, text in value.items():
            if not isinstance(text, str):
                key, text = f"{key}:", _compact(text)
            is_secret = name != "provide" and secrets.is_secret(text, key)
            variable = re.sub(r"\W", "_", key.upper())
            yield f"{flag} {shlex.quote(key)}=" + (
                f'"${variable}"' if is_secret else shlex.quote(text)
            )
