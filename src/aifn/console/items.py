"""Arguments written as items: `k=v`, `k:=json`, `k=@file` and `a.b[0]=v`."""

import base64
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from aifn.console.reading import in_file, read_bytes
from aifn.functions.arguments.repair import read_text
from aifn.functions.errors import ArgumentError, Problem
from aifn.functions.json import text as json_text
from aifn.functions.json.shape import Shape
from aifn.functions.limits import Limits
from aifn.functions.wording import Path, format_path

_KEY = r"(?:[^.\[\]=:]|:(?!=))++"
_QUOTED = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_STEP = re.compile(rf"\.(?P<key>{_KEY})|\[(?P<index>[0-9]{{0,9}})\]|\[(?P<quoted>{_QUOTED})\]")
EVERY = -1
"""The step `[]`. In an item it stands for one more, and in a pattern for each."""


class _Item(NamedTuple):
    path: Path
    is_json: bool
    text: str


def apply_items(
    arguments: dict[str, Any], items: Iterable[str], shape: Shape, limits: Limits
) -> dict[str, Any]:
    """Set each item in the arguments, in place. An item's text is typed by the schema."""
    problems: list[Problem] = []
    placed: dict[Path, _Item] = {}
    for text in items:
        try:
            item = _parse(text, limits)
            path = _place(arguments, item, shape, placed)
            placed[path] = item
            if item.is_json:
                _set(arguments, path, _read_json(item, path, limits))
        except ArgumentError as error:
            problems += error.problems
    # Typed last, since a later item may be the tag that says which member of a union this is.
    for path, item in placed.items():
        try:
            if not item.is_json:
                _set(arguments, path, _typed(item, shape.at(path, arguments), limits))
        except ArgumentError as error:
            problems.append(Problem(format_path(path), str(error)))
    if problems:
        raise ArgumentError(problems)
    return arguments


def typed_pairs(pairs: Mapping[str, str]) -> dict[str, Any]:
    """Read values that no schema types: `KEY=text`, or `KEY:=JSON`."""
    return {
        key.removesuffix(":"): json_text.parse(text) if key.endswith(":") else text
        for key, text in pairs.items()
    }


def text_pairs(pairs: Mapping[str, str]) -> dict[str, str]:
    """Read the same as text, for a parameter's type to convert. JSON is checked, and unquoted."""
    typed = typed_pairs(pairs).items()
    return {k: v if isinstance(v, str) else json_text.dumps_as_written(v) for k, v in typed}


def split_path(text: str, most_steps: int = Limits.max_depth) -> tuple[Path, str]:
    """Read the path, such as `lines[0].sku`, that text begins with. Give the rest too."""
    source = text if text.startswith("[") else f".{text}"
    path: list[str | int] = []
    position = 0
    while (step := _STEP.match(source, position)) and len(path) <= most_steps:
        position = step.end()
        if step["key"] is not None:
            path.append(step["key"])
        elif step["quoted"] is not None:
            path.append(json_text.parse(step["quoted"]))
        else:
            path.append(int(step["index"]) if step["index"] else EVERY)
    return tuple(path), source[position:] if path else text


def _parse(text: str, limits: Limits) -> _Item:
    path, rest = split_path(text, limits.max_depth)
    if len(path) > limits.max_depth:
        raise ArgumentError(f"an item is nested past the limit of {limits.max_depth} (max_depth)")
    if text.lstrip().startswith("{") or not path or not rest.startswith(("=", ":=")):
        raise ArgumentError(_not_an_item(text))
    return _Item(path, rest.startswith(":"), rest.partition("=")[2])


def _not_an_item(text: str) -> str:
    if text.lstrip().startswith("{"):
        return "JSON cannot be given here; pipe it to --args -, or write key=value or key:=json"
    shown = json.dumps(text[:60], ensure_ascii=False)
    if text.endswith(".json"):
        return f"{shown} is not key=value; to read that file, write --args {text.lstrip('@')}"
    return f"{shown} is not key=value, key:=json or key=@file"


def _place(arguments: dict[str, Any], item: _Item, shape: Shape, placed: dict[Path, _Item]) -> Path:
    """Make the way to an item's place and put its text there. Give the path that this took."""
    container: Any = arguments
    path: Path = ()
    for depth, written in enumerate(item.path):
        path = (*path, _step_into(container, written, path))
        is_last = depth == len(item.path) - 1
        if path in placed and (is_last or not placed[path].is_json):
            raise _fault(path, f"is given twice; for a list, write {format_path(path)}[]=VALUE")
        if is_last and any(
            other[: len(path)] == path for other in _deeper(placed, container, path)
        ):
            raise _fault(path, "is given both as a whole and in parts; keep one")
        child = item.text if is_last else _existing(container, path[-1])
        if child is None:
            child = [] if _is_array(item.path[depth + 1], shape.at(path, arguments)) else {}
        _assign(container, path[-1], child)
        container = child
    return path


def _deeper(placed: dict[Path, _Item], container: Any, path: Path) -> Iterable[Path]:
    return placed if isinstance(_existing(container, path[-1]), list | dict) else ()


def _is_array(next_step: str | int, shape: Shape) -> bool:
    """Let the schema settle `scores[3]` for a dictionary and `lines.0` for a list."""
    if ("array" in shape.kinds) != ("object" in shape.kinds):
        return "array" in shape.kinds and (isinstance(next_step, int) or next_step.isdecimal())
    return isinstance(next_step, int)


def _step_into(container: Any, step: str | int, path: Path) -> str | int:
    if isinstance(container, dict) and step != EVERY:
        return str(step)
    if not isinstance(container, list) or not str(step).removeprefix("-").isdecimal():
        raise _fault(path, f"is {_article(container)}, so it has no {format_path((step,))}")
    index = len(container) if step == EVERY else int(str(step)[:10])
    if not 0 <= index <= len(container):
        raise _fault((*path, index), f"skips an item; give item {len(container)} first")
    return index


def _article(value: object) -> str:
    kind = json_text.kind_of(value) or ""
    return f"an {kind}" if kind[:1] in "aio" else f"a {kind}"


def _existing(container: Any, step: str | int) -> Any:
    if isinstance(container, dict):
        return container.get(step)
    return container[step] if step != len(container) else None


def _assign(container: Any, step: str | int, value: object) -> None:
    if isinstance(container, list) and step == len(container):
        container.append(value)
    else:
        container[step] = value


def _set(arguments: dict[str, Any], path: Path, value: object) -> None:
    container: Any = arguments
    for step in path[:-1]:
        container = container[step]
    container[path[-1]] = value


def _fault(path: Path, message: str) -> ArgumentError:
    return ArgumentError([Problem(format_path(path), message)])


def _read_json(item: _Item, path: Path, limits: Limits) -> Any:
    try:
        if item.text.startswith("@"):
            return _parse_file(item.text[1:], limits)
        return json_text.parse(item.text, refuse_duplicates=True)
    except ArgumentError as error:
        hint = "; for text, write = in place of :=" if item.text[:1].isalpha() else ""
        raise _fault(path, f"{error}{hint}") from None


def _typed(item: _Item, shape: Shape, limits: Limits) -> Any:
    if not item.text.startswith("@"):
        return read_text(item.text, shape)
    source = item.text[1:]
    if shape.is_binary:
        return base64.b64encode(_read_file(source, limits)).decode()
    if "string" not in shape.kinds:
        return _parse_file(source, limits)
    text = _decode_file(source, limits).replace("\r\n", "\n")
    return text if shape.takes_free_text else text.strip()


def _read_file(source: str, limits: Limits) -> bytes:
    try:
        return read_bytes(source, limits)
    except ArgumentError as error:
        if not str(error).startswith("cannot read"):
            raise
        raise ArgumentError(
            f"""{error}; for text that starts with @, write KEY:='"@…"'"""
        ) from None


def _decode_file(source: str, limits: Limits) -> str:
    data = _read_file(source, limits)
    try:
        return json_text.decode(data)
    except ArgumentError as error:
        raise in_file(source, error) from None


def _parse_file(source: str, limits: Limits) -> Any:
    text = _decode_file(source, limits)
    try:
        return json_text.parse(text, refuse_duplicates=True)
    except ArgumentError as error:
        raise in_file(source, error) from None
