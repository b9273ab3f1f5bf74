"""The result marshallers: `markdown`, `yaml` and `truncate`."""

import bisect
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import aifn

# An underscore between letters starts no emphasis, and keys are full of them.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_LINE_BREAK = re.compile(r"\r\n|[\n\r\x0b\x0c\x85\u2028\u2029]")

# PyYAML quotes the strings that YAML 1.1 would misread. These are the ones that only 1.2, or a
# stricter reader of 1.1, takes for a number or a boolean.
_ALSO_QUOTED_IN_YAML = r"[-+]?(?:\.?[0-9][0-9_.]*(?:[eE][-+]?[0-9]+)?|0o[0-7]+)|[yYnN]"

SMALLEST_BUDGET = 200

# Each step keeps one more item of every list, and this many more keys and characters. Keys are the
# last to go, since they give a result its shape.
_KEYS_PER_STEP, _CHARACTERS_PER_STEP = 8, 16
_BYTES_PER_NOTE = 400


def on_json(write: Callable[[Any], str]) -> Callable[[object, Any, aifn.CancellationToken], object]:
    """Make a result marshaller of a function that writes a JSON value as text."""

    def marshal(value: object, declared_type: Any, cancellation: aifn.CancellationToken) -> object:
        # By the declared type first, so that no format shows a field that JSON would not.
        result = aifn.to_json_value(value, declared_type)
        parts = result if isinstance(result, list | tuple | set | frozenset) else [result]
        return result if any(isinstance(part, aifn.AIContent) for part in parts) else write(result)

    marshal.__doc__ = write.__doc__
    return marshal


def to_markdown(value: Any) -> str:
    """Write the result as Markdown tables."""
    if isinstance(value, str):
        return value
    if not value or not isinstance(value, dict | list):
        return _cell(value)
    if isinstance(value, list):
        return _table_of_items(value)
    plain = [(key, item) for key, item in value.items() if not _is_records(item)]
    sections = [_table(["key", "value"], plain)] if plain else []
    sections += [
        f"### {_cell(k)}\n\n{_table_of_items(v)}" for k, v in value.items() if _is_records(v)
    ]
    return "\n\n".join(sections)


def _is_records(value: object) -> bool:
    return isinstance(value, list) and any(value) and all(isinstance(v, dict) for v in value)


def _table_of_items(items: list[Any]) -> str:
    if not _is_records(items):
        return _table(["value"], ([item] for item in items))
    keys = list(dict.fromkeys(key for item in items for key in item))
    return _table(keys, ([item.get(key, "") for key in keys] for item in items))


def _table(headings: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [map(_cell, headings), ["---"] * len(headings), *(map(_cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _LINE_BREAK.sub("<br>", _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text))


def to_yaml(value: Any) -> str:
    """Write the result as YAML."""
    import yaml  # Listing the marshallers should not cost this import.

    text: str = yaml.dump(
        value, Dumper=_yaml_dumper(), sort_keys=False, allow_unicode=True, width=100
    )
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


@functools.cache
def _yaml_dumper() -> Any:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    def represent(dumper: Dumper, text: str) -> yaml.Node:
        style = None
        if not text.replace("\n", "").isprintable():
            style = '"'
        elif "\n" in text.strip():
            style = "|"
        elif re.fullmatch(_ALSO_QUOTED_IN_YAML, text):
            style = "'"
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, represent)
    return Dumper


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
        whole = _compact_json(value)
        if not is_too_long(whole):
            return whole

        def cut_to(steps: int) -> str:
            cuts: list[str] = []
            kept = _cut(value, steps, "result", cuts)
            return _compact_json(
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


def _compact_json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace").decode()  # Half a surrogate pair, escaped.
