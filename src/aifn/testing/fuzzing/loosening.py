"""Making one expectation of what several runs gave. Only what differed between them is loosened."""

import datetime
import itertools
import re
from collections.abc import Mapping
from typing import Any

from aifn.testing.cases.redact import spellings_of
from aifn.testing.matching.comparison import json_in
from aifn.testing.yaml.dump import Verbatim, on_one_line, quoted

VARIES = "\uf8ff"
"""Stands in a text for what no second run could show to vary: a sandbox's folder, or today."""

_TOKEN = re.compile(rf"[\w{VARIES}]+(?:[-.:+][\w{VARIES}]+)*|\s+|.", re.DOTALL)
_LONGEST = 1500
"""Of a longer text or list, only the start is expected, so that the suite can be reviewed."""


def loosened(values: list[Any], variables: Mapping[str, str]) -> Any:
    """Return what to expect in place of these values, one from each run.

    `variables` has the name of each captured variable, by the `repr` of its values in those runs.
    """
    first = values[0]
    if any(value != first for value in values) and repr(values) in variables:
        return Verbatim(f"!var {variables[repr(values)]}")
    if all(isinstance(value, dict) for value in values):
        return _object(values, variables)
    if all(isinstance(value, list) for value in values):
        return _list(values, variables)
    if all(isinstance(value, str) for value in values):
        return _text(values, variables)
    if all(value == first for value in values):
        return first
    kinds = {*map(type, values)}
    if kinds <= {int, float}:
        return Verbatim("!is number" if float in kinds else "!is integer")
    return Verbatim("!schema {type: boolean}" if kinds == {bool} else "!is anything")


def _object(values: list[dict[str, Any]], variables: Mapping[str, str]) -> Any:
    keys = [k for k in values[0] if all(k in each for each in values) and _marked(k) == k]
    members = {key: loosened([each[key] for each in values], variables) for key in keys}
    if all(len(each) == len(keys) for each in values):
        return members
    if members:
        return Verbatim(f"!has {on_one_line(members)}")
    return Verbatim(f"!schema {{type: object, minProperties: {min(1, *map(len, values))}}}")


def _list(values: list[list[Any]], variables: Mapping[str, str]) -> Any:
    first = values[0]
    common = [item for item in first if all(item in each for each in values)]
    is_shuffled = len(common) == len(first) and any(each != first for each in values)
    is_long = len(repr(first)) > _LONGEST and len(first) > 3
    if all(len(each) == len(first) for each in values) and not (is_shuffled or is_long):
        return [loosened([*items], variables) for items in zip(*values, strict=True)]
    items = [loosened([item], {}) for item in (common[:3] if is_long else common)]
    if items:
        return Verbatim(f"!has {on_one_line(items)}")
    return Verbatim(f"!schema {{type: array, minItems: {min(1, *map(len, values))}}}")


def _text(texts: list[str], variables: Mapping[str, str]) -> Any:
    parts = stable_parts(texts)
    if parts == texts[:1] and len(texts[0]) <= _LONGEST:
        return texts[0]
    parsed = [value for text in texts for value in json_in(text) if isinstance(value, dict | list)]
    if len(parsed) == len(texts):
        inner = loosened(parsed, variables)
        if not isinstance(inner, Verbatim):  # A node takes only one tag.
            return Verbatim(f"!json {on_one_line(inner)}")
    return _regex(parts)


def _regex(parts: list[str]) -> Verbatim:
    if not "".join(parts).strip():
        return Verbatim("!is text")
    whole = VARIES.join(parts)
    is_long = len(whole) > _LONGEST
    escaped = re.sub(
        r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", whole[: _LONGEST // 5] if is_long else whole
    )
    pattern = f"^{escaped.replace(VARIES, '.*')}{'' if is_long else '$'}"
    return Verbatim(f"!regex {quoted(f'(?s){pattern}')}")


def stable_parts(texts: list[str]) -> list[str]:
    """Split a text at each word that differs between its runs."""
    runs = [_TOKEN.findall(_marked(text)) for text in texts]
    if all(len(run) == len(runs[0]) for run in runs):
        words = zip(*runs, strict=True)
        tokens = [each[0] if len({*each}) == 1 else VARIES for each in words]
    else:
        start = _common_start(runs)
        end = _common_start([run[len(start) :][::-1] for run in runs])
        tokens = [*start, VARIES, *end[::-1]]
    text = "".join(VARIES if VARIES in token else token for token in tokens)
    return re.split(f"{VARIES}+", text)


def _common_start(runs: list[list[str]]) -> list[str]:
    alike = itertools.takewhile(lambda words: len({*words}) == 1, zip(*runs, strict=False))
    return [words[0] for words in alike]


def _marked(text: str) -> str:
    days = {datetime.date.today(), datetime.datetime.now(datetime.UTC).date()}
    today = "|".join(map(spellings_of, days))
    return re.sub(rf"(?:{today})(?:[T, ]+\d\d?:\d\d[\d:.Z+-]*)?", VARIES, text)
