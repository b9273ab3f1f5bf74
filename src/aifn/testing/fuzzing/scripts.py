"""Writing calls down for a person to repeat: as a command, or as the steps of a case."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from aifn.common.secrets import Secrets
from aifn.common.wording import JsonPath, format_path
from aifn.testing.fuzzing.model import Arguments, FuzzCall, Reference, Step
from aifn.testing.yaml import dump
from aifn.testing.yaml.dump import Verbatim

_PLAIN_KEY = re.compile(r"\w[\w-]*", re.ASCII)


def command_for(target: str, arguments: Arguments) -> str:
    """Write the `aifn invoke` that repeats a call."""
    items = (
        f"{key if _PLAIN_KEY.fullmatch(key) else f'[{json.dumps(key)}]'}:={_compact(value)}"
        for key, value in arguments.items()
    )
    return shlex.join(["aifn", "invoke", target, *items])


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")).replace("\x7f", "\\u007f")


def written_flags(flags: Mapping[str, Any], secrets: Secrets) -> Iterator[str]:
    """Write the shared flags as they were typed. A secret value becomes a variable."""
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


def steps_for(calls: list[FuzzCall], arguments: list[Arguments]) -> list[dict[str, Any]]:
    """Write calls as steps with these arguments, and a capture for each reference."""
    steps: list[dict[str, Any]] = []
    written: dict[Step, dict[str, Any]] = {}
    names: dict[tuple[int, JsonPath, str | None], str] = {}
    for call, given in zip(calls, arguments, strict=True):
        typed = dump.with_type_tags(given, call.tool.shape)
        for path, reference in call.step.references.items():
            source = written.get(reference.step)
            if source is None:
                continue
            part = id(source), reference.path, reference.pattern
            if part not in names:
                key = [key for key in path if isinstance(key, str)][-1]
                stem = re.sub(r"\W+|^(?=\d|$)", "_", key)
                names[part] = dump.unused_name(stem, ("tmp", *names.values()))
                source.setdefault("capture", {})[names[part]] = _capture(reference)
            _put(typed, path, Verbatim(f"!var {names[part]}"))
        written[call.step] = {"tool": call.tool.target} | ({"args": typed} if typed else {})
        steps.append(written[call.step])
    return steps


def _capture(reference: Reference) -> str | Verbatim:
    if reference.pattern:
        return Verbatim(f"!regex {dump.quoted(reference.pattern)}")
    return format_path(reference.path) or "."


def _put(holder: Any, path: JsonPath, value: Any) -> None:
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
