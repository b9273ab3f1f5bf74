"""The phrases that messages share: paths, type names and suggestions."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

JsonPath = tuple[str | int, ...]

_PLAIN_KEY = re.compile(r"[\w$-]+")
_MODULE_PREFIX = re.compile(r"\b(?:typing|typing_extensions|collections\.abc)\.")
_LONGEST_NAME_TO_MATCH = 200


def format_path(path: JsonPath, root: str = "") -> str:
    """Write a path the way that key=value items spell it: `lines[0].sku`."""
    text = root
    for step in path:
        if isinstance(step, str) and _PLAIN_KEY.fullmatch(step):
            text += f".{step}" if text else step
        else:
            text += f"[{json.dumps(step, ensure_ascii=False, default=str)}]"
    return text


def is_within(path: str, other: str) -> bool:
    """Say whether a written path is the other one, or leads into it."""
    return f"{path}.".startswith((f"{other}.", f"{other}["))


def relative_path(path: Path, start: Path) -> str:
    """Write a file's path from a folder, with slashes. One on another drive stays absolute."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return path.as_posix()


def type_name(annotation: object) -> str:
    """Name a type as its user would write it."""
    if isinstance(annotation, str):
        return annotation
    if isinstance(annotation, type):
        name = annotation.__qualname__.rpartition("<locals>.")[2]
        return name if annotation.__module__ == "builtins" else f"{annotation.__module__}.{name}"
    return _MODULE_PREFIX.sub("", repr(annotation))


def did_you_mean(given: object, known: Iterable[str], likeness: float = 0.6) -> str:
    """Give a sentence ending that suggests the nearest known name, or nothing."""
    import difflib  # Only failures need it.

    by_folded = {name.casefold(): name for name in known}
    nearest = difflib.get_close_matches(
        str(given)[:_LONGEST_NAME_TO_MATCH].casefold(), by_folded, n=1, cutoff=likeness
    )
    return f'; did you mean "{by_folded[nearest[0]]}"?' if nearest else ""


def suggest_or_list(given: object, known: Sequence[str]) -> str:
    """Give a sentence ending with the nearest known name or, failing that, all of them."""
    return did_you_mean(given, known) or (f"; choose from {join(known)}" if known else "")


def counted(count: int, noun: str) -> str:
    """Give a number with its noun."""
    return f"{count} {noun}{'s' * (count != 1)}"


def join(words: Sequence[str], conjunction: str = "or", most: int = 12) -> str:
    """List words in a sentence, cutting a long list short."""
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most} more"]
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def encodable(text: str) -> str:
    """Escape half a surrogate pair, as in an undecodable file name, which UTF-8 cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def likely_slip(text: str, line: int) -> str:
    """Name what probably broke a YAML, TOML or JSON file on a line, as the end of a sentence."""
    if re.search(r"(?m)^<{7} ", text):
        return "; the file has a merge conflict that is not resolved"
    written = "".join(text.split("\n")[line - 1 : line])
    if re.search(r"""["'][^"']*(?:\b[A-Za-z]:|\.)\\[^\\]""", written):
        return "; in double quotes, write each backslash of a path twice, or use / instead"
    if re.search("[\u201c\u201d]", written):
        return '; the line has curly quotes, where straight ones (") may be meant'
    space = re.search("(?m)^[ \t]*\xa0|[:=,-]\xa0", text)
    if space:
        number = text.count("\n", 0, space.start()) + 1
        return f"; line {number} has a non-breaking space, where a plain one may be meant"
    return ""
