"""`capture`: keeping parts of a result for the steps that follow."""

import re
from typing import Any, NamedTuple

from aifn.console.items import EVERY
from aifn.testing.cases.matchers import compiled
from aifn.testing.cases.matching import Pattern, is_step, json_in, read_pattern


class Capture(NamedTuple):
    """Where in a result one variable's value is."""

    written: str
    paths: list[Pattern]
    regex: re.Pattern[str] | None = None

    @classmethod
    def read(cls, text: str, *, is_regex: bool) -> "Capture":
        """Read a path or a pattern, or raise a `ValueError`."""
        if is_regex:
            return cls(f"!regex {text!r}", [], compiled(text))
        paths = [] if text in (".", "$") else read_pattern(text)
        return cls(text, [*paths, ()] if text in (".", "$", "result") else paths)

    def find(self, result: Any) -> list[Any]:
        """Return the value in a list, which is empty if there is none."""
        if self.regex is None:
            return next(filter(None, (_at(path, result) for path in self.paths)), [])
        matches = (self.regex.search(text) for text in _texts(result))
        found = (match[min(1, self.regex.groups)] for match in matches if match)
        return [text for text in found if text is not None][:1]


def _at(path: Pattern, value: Any) -> list[Any]:
    """A step for every item gives the list of what is found in each."""
    if not path:
        return [value]
    value = next(iter(json_in(value)), value)
    if not isinstance(value, dict | list):
        return []
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    found = [each for key, part in parts if is_step(path[0], key) for each in _at(path[1:], part)]
    return [found] if found and path[0] in ("*", EVERY) else found


def _texts(result: Any) -> list[str]:
    """List a text result, or the texts among a result's content."""
    parts = result if isinstance(result, list) else [result]
    texts = (p.get("text") if isinstance(p, dict) and p.get("type") == "text" else p for p in parts)
    return [text for text in texts if isinstance(text, str)]
