"""Wording the differences between a result and what was expected, with secrets masked."""

import difflib
import itertools
import json
import operator
import re
import unicodedata
from typing import Any

from aifn.common.errors import Problem
from aifn.common.secrets import Secrets
from aifn.common.wording import JsonPath, format_path
from aifn.schema import text as json_text
from aifn.testing.matching.comparison import Difference, json_in
from aifn.testing.matching.matchers import KINDS, Has, Matcher

_LONGEST_SHOWN = 70
_LONGEST_LINE, _MOST_LINES_SHOWN, _MOST_LINES_TO_COMPARE = 200, 40, 4000
_TAG = "\0!"
"""Begins the one key of an object that stands for a matcher."""
_FORMS = {
    "unequal": "expected {expected}, got {actual}",
    "missing": "missing; expected {expected}",
    "extra": "not expected, but is {actual}",
    "no item": "has no item like {expected}",
    "no part": "{expected} is not in {actual}",
    **dict.fromkeys(("other kind", "unclear"), "{expected} does not apply to {actual}"),
}


def as_problem(difference: Difference, secrets: Secrets, root: str = "result") -> Problem:
    """Say what differs, and where."""
    kind, path, expected, actual, advice = difference
    hint = _hint(expected, actual) if kind == "unequal" else ""
    if advice or difference.does_not_apply:
        hint = f"; {advice or _what_applies_to(actual)}"
    expected, actual = (_masked(each, path, secrets) for each in (_as_data(expected), actual))
    if kind == "unequal" and isinstance(expected, str) and isinstance(actual, str):
        diff = _diff_of_lines(expected, actual)
        if diff:
            return Problem(format_path(path, root), f"differs (- expected, + actual):{diff}")
        same = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, expected, actual)))
        if same > _LONGEST_SHOWN // 2:  # Show where two long texts begin to differ.
            expected, actual = (f"…{text[same - 20 :]}" for text in (expected, actual))
        if expected != actual and _as_it_looks(expected) == _as_it_looks(actual):
            return Problem(format_path(path, root), _lookalikes(expected, actual))
    message = _FORMS[kind].format(expected=_shown(expected), actual=_shown(actual))
    return Problem(format_path(path, root), message + hint)


def _diff_of_lines(expected: str, actual: str) -> str:
    """Show the lines in which two long texts differ, or nothing if they are not made of lines."""
    one, other = expected.split("\n"), actual.split("\n")
    is_long = max(len(expected), len(actual)) > _LONGEST_SHOWN
    if not is_long or not 2 < len(one) + len(other) <= _MOST_LINES_TO_COMPARE:
        return ""
    # In quotes, so that a space or a carriage return at the end of a line can be seen.
    one, other = ([json_text.dumps(line) for line in lines] for lines in (one, other))
    changes = [*difflib.unified_diff(one, other, n=1, lineterm="")][2:]
    if any(len(line) > _LONGEST_LINE for line in changes if line[0] in "+-"):
        return ""
    shown = [line[:_LONGEST_LINE] for line in changes[:_MOST_LINES_SHOWN]]
    more = ["…"] if changes[_MOST_LINES_SHOWN:] else []
    return "".join(f"\n    {line}" for line in [*shown, *more])


def _as_it_looks(text: str) -> str:
    visible = (each for each in text if unicodedata.category(each) != "Cf")
    return unicodedata.normalize("NFKC", "".join(visible))


def _lookalikes(expected: str, actual: str) -> str:
    """Spell out the characters of two texts that would look the same."""
    one, other = (json.dumps(text[:_LONGEST_SHOWN]) for text in (expected, actual))
    return f"expected {one}, got {other}, which only looks the same"


def _hint(expected: Any, actual: Any) -> str:
    for kind in ("uuid", "datetime"):
        if KINDS[kind](expected) and KINDS[kind](actual):
            return f"; if it differs from run to run, write !is {kind}"
    if any(isinstance(each, str) and re.fullmatch("“.*”", each) for each in (expected, actual)):
        return '; in YAML, curly quotes are part of the text, and only straight ones (") enclose it'
    return ""


def _what_applies_to(actual: Any) -> str:
    if isinstance(actual, dict):
        return "for an object, write !has {KEY: VALUE}, or !has {KEY: !is anything} for a key"
    if isinstance(actual, list):
        return "for a list, write !has [ITEM], where the item may be a matcher"
    if any(isinstance(each, dict | list) for each in json_in(actual)):
        return "for text that holds JSON, write !json {KEY: VALUE}"
    if isinstance(actual, str):
        return "for text, write it in quotes, or use !has or !regex"
    if actual is None or isinstance(actual, bool):
        return f"if that is the right value, write {json.dumps(actual)}"
    return "for a number, write a number, or bounds such as !schema {minimum: 0}"


def _as_data(expected: Any) -> Any:
    """Turn each matcher into an object with the one key `!TAG`, which can be masked."""
    if isinstance(expected, Has) and not expected.is_tagged:
        return _as_data(expected.operand)
    if isinstance(expected, Matcher):
        return {_TAG + expected.tag: _as_data(expected.operand)}
    if isinstance(expected, dict):
        return {key: _as_data(value) for key, value in expected.items()}
    return [*map(_as_data, expected)] if isinstance(expected, list) else expected


def _masked(value: Any, path: JsonPath, secrets: Secrets) -> Any:
    if isinstance(value, dict) and f"{_TAG}is" in value:
        return value
    return secrets.masked(value, secrets.names.name_at(path))


def _shown(value: Any) -> str:
    text = _written(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value[:_LONGEST_SHOWN]))}]"
    if not isinstance(value, dict):
        return json_text.dumps_as_written(value)
    for key, operand in value.items():
        if key.startswith(_TAG):
            tag = key.removeprefix(_TAG)
            return f"!{tag} {operand if tag == 'is' else _written(operand)}"
    return "{" + ", ".join(f"{json_text.dumps(k)}: {_written(v)}" for k, v in value.items()) + "}"
