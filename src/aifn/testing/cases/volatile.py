"""Writing a saved result so that it passes again: with variables and matchers for what varies."""

import datetime
import functools
import re
import time
from typing import Any

from aifn.functions.json import text as json_text
from aifn.functions.wording import Path, format_path
from aifn.testing.cases.matchers import UUID, as_datetime
from aifn.testing.cases.yaml.dump import Verbatim, quoted

_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*+(?:Z|[+-]\d\d:?\d\d)?"
_ANY_TIME, _ANY_UUID = r"\d{4}-\d\d-\d\d[T ][\d:.Z+-]+", "[0-9a-fA-F-]{36}"
_ID_OR_TIME = re.compile(f"({UUID.pattern.removeprefix('(?i)')}|{_TIME})", re.IGNORECASE)
_HEX_UUID = r"[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}"
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y_%m_%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"),
    *("%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d-%b-%Y", "%d %B %Y", "%d %b %Y"),
    *("%B %d, %Y", "%b %d, %Y", "%B %d %Y", "%b %d %Y"),
)
_IN_MESSAGES = (
    r"0x[0-9a-f]{6,}|[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:[\d:.Z+-]++|\S*[/\\](?:tmp|Temp)\b\S*"
)
_RECENT_SECONDS = 3600
"""How long ago the calls of a REPL session may have been made."""


class Volatile:
    """Replaces the fresh ids and the current times in the results of one case."""

    def __init__(self, given: Any) -> None:
        """`given` holds the arguments as they were typed. What they contain does not vary."""
        self.replaced: list[str] = []
        self.captured: dict[str, str] = {}
        """The name of the variable that holds each text."""
        self._given = json_text.dumps_as_written(given).lower()
        days = {datetime.date.today(), datetime.datetime.now(datetime.UTC).date()}
        is_given = any(re.search(_spellings(day), self._given, re.IGNORECASE) for day in days)
        self._today = "(?!)" if is_given else "|".join(map(_spellings, days))

    def replace(self, value: Any, path: Path = ()) -> Any:
        """Return what to expect in place of a result, or of a part of one."""
        if isinstance(value, dict):
            return {key: self.replace(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.replace(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, Verbatim) or (matcher := self._matcher(value)) is None:
            return value
        if value in self.captured:
            return Verbatim(f"!var {self.captured[value]}")
        self.replaced.append(f"{format_path(path, 'result')} as " + matcher.partition(' "')[0])
        return Verbatim(matcher)

    def _matcher(self, value: object) -> str | None:
        if isinstance(value, int | float):
            now = time.time()
            is_now = any((now - _RECENT_SECONDS) * k < value <= now * k for k in (1, 1000))
            return "!is number" if is_now and self._is_new(str(value)) else None
        if not isinstance(value, str):
            return None
        if re.fullmatch(_HEX_UUID, value) and self._is_new(value):
            return '!regex "^[0-9a-f]{32}$"'
        if value == datetime.date.today().isoformat() and self._is_new(value):
            return "!is date"
        pieces = _ID_OR_TIME.split(value)
        forms = [self._form(each) if index % 2 else None for index, each in enumerate(pieces)]
        if not any(forms) and not re.search(self._today, value):
            return None
        if pieces == ["", value, ""] and forms[1]:
            return "!is uuid" if forms[1] == _ANY_UUID else "!is datetime"
        escaped = (form or self._on_any_day(each) for form, each in zip(forms, pieces, strict=True))
        return f"!regex {quoted('^' + ''.join(escaped) + '$')}"

    def _on_any_day(self, text: str) -> str:
        """Give a pattern for text in which today's date stands for any date that is spelt alike."""
        pattern, position = "", 0
        for match in re.finditer(self._today, text):
            pattern += _escaped(text[position : match.start()]) + _any_date_like(match[0])
            position = match.end()
        return pattern + _escaped(text[position:])

    def lasting_part(self, text: str) -> str:
        """Give the longest part of a message that has no id, time, address or temporary folder."""
        return max(re.split(f"{_IN_MESSAGES}|{self._today}", text), key=len)

    def _form(self, text: str) -> str | None:
        if not self._is_new(text):
            return None
        if moment := as_datetime(text):
            return _ANY_TIME if _is_current(moment) else None
        # Versions 3 and 5 are made from a name, and so are the same in every run.
        return _ANY_UUID if UUID.fullmatch(text) and text[14] in "1467" else None

    def _is_new(self, text: str) -> bool:
        return text.lower() not in self._given


@functools.lru_cache(maxsize=2)
def _spellings(day: datetime.date) -> str:
    """Give a pattern for a date in its usual forms, with or without its weekday and its zeros."""
    texts = (_escaped(day.strftime(each)) for each in _DATE_FORMATS)
    either = "|".join(re.sub(r"(?<!\d)0(?=\d\b)", "0?", text) for text in texts)
    return rf"(?:(?:{day:%A}|{day:%a}),? )?(?<!\d)(?:{either})(?!\d)"


def _any_date_like(date: str) -> str:
    def field(match: re.Match[str]) -> str:
        if match[0].isalpha():
            return "[A-Z][a-z]+"
        return r"\d\d?" if len(match[0]) <= len("31") else rf"\d{{{len(match[0])}}}"

    return re.sub(r"\d+|[A-Za-z]+", field, _escaped(date))


def _is_current(moment: datetime.datetime) -> bool:
    """A time with no zone may be local or UTC. One to come that has microseconds is an expiry."""
    readings = (moment, moment.replace(tzinfo=moment.tzinfo or datetime.UTC))
    now = datetime.datetime.now(datetime.UTC)
    if abs(moment.year - now.year) > 1:
        return False
    ages = [now.timestamp() - each.timestamp() for each in readings]
    is_expiry = bool(moment.microsecond) and ages[0] < 0
    return is_expiry or any(abs(age) < _RECENT_SECONDS for age in ages)


def _escaped(text: str) -> str:
    return re.sub(r"[.^$*+?{}\[\]\\|()]", r"\\\g<0>", text)
