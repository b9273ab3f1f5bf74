"""The `truncate` result marshaller."""

import bisect
import itertools
import json
from collections.abc import Callable
from typing import Any

SMALLEST_BUDGET = 200

# Each step keeps one more item of every list, and this many more keys and characters. Keys are the
# last to go, since they give a result its shape.
_KEYS_PER_STEP, _CHARACTERS_PER_STEP = 8, 16
_BYTES_PER_NOTE = 400


def truncator(budget: int) -> Callable[[Any], str]:
    """Make a function that writes JSON text of at most `budget` bytes, a final newline included."""
    if type(budget) is not int or budget < SMALLEST_BUDGET:
        raise ValueError(
            f"the setting strategies.truncate is a number of bytes, at least {SMALLEST_BUDGET}"
        )

    def is_too_long(text: str) -> bool:
        return len(text.encode()) >= budget

    def truncate(value: Any) -> str:
        """Write compact JSON within a size budget, saying what was cut."""
        whole = _dumps(value)
        if not is_too_long(whole):
            return whole

        def cut_to(steps: int) -> str:
            cuts: list[str] = []
            kept = _cut(value, steps, "result", cuts)
            return _dumps(
                {"result": kept, "truncated": _summary(cuts, 1 + budget // _BYTES_PER_NOTE)}
            )

        most = 1
        while not is_too_long(cut_to(most)):
            most *= 2
        fitting = bisect.bisect(range(most), False, key=lambda steps: is_too_long(cut_to(steps)))
        return cut_to(max(fitting - 1, 0))

    return truncate


def _cut(value: Any, steps: int, path: str, cuts: list[str]) -> Any:
    if type(value) is int and not steps:
        cuts.append(f"{path}: a number too long to keep")
        return None
    if not isinstance(value, str | list | dict):
        return value
    units = {str: ("characters", _CHARACTERS_PER_STEP), dict: ("keys", _KEYS_PER_STEP)}
    unit, per_step = units.get(type(value), ("items", 1))
    room = steps * per_step
    if len(value) > room:
        cuts.append(f"{path[-60:]}: kept {room} of {len(value)} {unit}")
    if isinstance(value, str):
        return value[:room]
    if isinstance(value, list):
        return [_cut(item, steps, f"{path}[{i}]", cuts) for i, item in enumerate(value[:room])]
    members = itertools.islice(value.items(), room)
    return {key: _cut(item, steps, f"{path}.{key}", cuts) for key, item in members}


def _summary(cuts: list[str], most: int) -> list[str]:
    return cuts if len(cuts) <= most else [*cuts[:most], f"and {len(cuts) - most} more cuts"]


def _dumps(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace").decode()  # Half a surrogate pair, escaped.
