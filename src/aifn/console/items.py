"""Reading a call's arguments: from a file, or from items such as `k=v`, `k:=json` and `k=@file`."""

import base64
import contextlib
import errno
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from aifn.common.errors import ArgumentError, Problem
from aifn.common.wording import JsonPath, format_path
from aifn.functions.arguments.repair import read_text
from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.schema.text import Limits

_KEY = r"(?:[^.\[\]=:]|:(?!=))++"
_QUOTED = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_STEP = re.compile(rf"\.(?P<key>{_KEY})|\[(?P<index>[0-9]{{0,9}})\]|\[(?P<quoted>{_QUOTED})\]")
_IF_TEXT_WAS_MEANT = """; for text that starts with @, write KEY:='"@…"'"""
EVERY = -1
"""The step `[]`. In an item it stands for one more, and in a pattern for each."""


def read_arguments(source: str, limits: Limits) -> dict[str, Any]:
    """Read a JSON object from a file, or from standard input for `-`."""
    data = read_bytes(source, limits)
    with naming_file(source):
        return json_text.parse_arguments(data, limits, refuse_duplicates=True)


def read_bytes(source: str, limits: Limits, hint: str = "") -> bytes:
    """Read a file, refusing one past the size limit without reading it all.

    `hint` ends the message if the file cannot be read.
    """
    try:
        if source == "-":
            data = _read_at_most(sys.stdin.buffer if sys.stdin else None, limits.max_bytes + 1)
        else:
            with Path(source).expanduser().open("rb") as file:
                data = _read_at_most(file, limits.max_bytes + 1)
    except (OSError, ValueError, RuntimeError) as error:
        message = f"cannot read {source}: {getattr(error, 'strerror', error)}{hint}"
        if source.lstrip().startswith("{"):
            message = "--args takes a file, not JSON; pipe the JSON to --args -, or write key=value"
        raise ArgumentError(message) from None
    with naming_file(source):
        json_text.check_size(data, limits)
    return data


def read_document(path: Path) -> bytes:
    """Read a case file or a contract. An `OSError` says what is wrong, its size included."""
    with path.open("rb") as file:
        data = _read_at_most(file, Limits.max_bytes + 1)
    if len(data) > Limits.max_bytes:
        raise OSError(errno.EFBIG, "it is larger than the limit of 64 MiB")
    return data


def _read_at_most(stream: Any, count: int) -> bytes:
    """Read in pieces, since `read(count)` would set aside room for all of a raised limit."""
    pieces = []
    while stream and count > 0 and (piece := stream.read1(min(count, 1 << 20))):
        pieces.append(piece)
        count -= len(piece)
    return b"".join(pieces)


@contextlib.contextmanager
def naming_file(source: str) -> Iterator[None]:
    """Put the file's name in front of an `ArgumentError` that is raised in the block."""
    try:
        yield
    except ArgumentError as error:
        raise ArgumentError(f"{'standard input' if source == '-' else source}: {error}") from None


class _Item(NamedTuple):
    path: JsonPath
    is_json: bool
    text: str


def apply_items(
    arguments: dict[str, Any], items: Iterable[str], shape: Shape, limits: Limits
) -> dict[str, Any]:
    """Set each item in the arguments, in place. An item's text is typed by the schema."""
    problems: list[Problem] = []
    placed: dict[JsonPath, _Item] = {}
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


def split_path(text: str, most_steps: int = Limits.max_depth) -> tuple[JsonPath, str]:
    """Read the path, such as `lines[0].sku`, that text begins with. Return the rest too."""
    source = text if text.startswith("[") else f".{text}"
    path: list[str | int] = []
    position = 0
    while len(path) <= most_steps:
        step = _STEP.match(source, position)
        if step is None:
            break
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


def _place(
    arguments: dict[str, Any], item: _Item, shape: Shape, placed: dict[JsonPath, _Item]
) -> JsonPath:
    """Create the containers on an item's path, put its text there, and return the actual path."""
    container: Any = arguments
    path: JsonPath = ()
    for depth, written in enumerate(item.path):
        path = (*path, _step_into(container, written, path))
        is_last = depth == len(item.path) - 1
        if path in placed and (is_last or not placed[path].is_json):
            raise _error_at(path, f"is given twice; for a list, write {format_path(path)}[]=VALUE")
        child = _existing(container, path[-1])
        is_replaced = is_last and isinstance(child, list | dict)
        if is_replaced and any(other[: len(path)] == path for other in placed):
            raise _error_at(path, "is given both as a whole and in parts; keep one")
        if is_last:
            child = item.text
        elif child is None:
            child = [] if _is_array(item.path[depth + 1], shape.at(path, arguments)) else {}
        _assign(container, path[-1], child)
        container = child
    return path


def _is_array(next_step: str | int, shape: Shape) -> bool:
    """Let the schema settle `scores[3]` for a dictionary and `lines.0` for a list."""
    if ("array" in shape.kinds) != ("object" in shape.kinds):
        return "array" in shape.kinds and (isinstance(next_step, int) or next_step.isdecimal())
    return isinstance(next_step, int)


def _step_into(container: Any, step: str | int, path: JsonPath) -> str | int:
    if isinstance(container, dict) and step != EVERY:
        return str(step)
    if not isinstance(container, list) or not str(step).removeprefix("-").isdecimal():
        raise _error_at(path, f"is {_article(container)}, so it has no {format_path((step,))}")
    index = len(container) if step == EVERY else int(str(step)[:10])
    if not 0 <= index <= len(container):
        raise _error_at((*path, index), f"skips an item; give item {len(container)} first")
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


def _set(arguments: dict[str, Any], path: JsonPath, value: object) -> None:
    container: Any = arguments
    for step in path[:-1]:
        container = container[step]
    container[path[-1]] = value


def _error_at(path: JsonPath, message: str) -> ArgumentError:
    return ArgumentError([Problem(format_path(path), message)])


def _read_json(item: _Item, path: JsonPath, limits: Limits) -> Any:
    try:
        if item.text.startswith("@"):
            return _parse_file(item.text[1:], limits)
        return json_text.parse(item.text, refuse_duplicates=True)
    except ArgumentError as error:
        hint = "; for text, write = in place of :=" if item.text[:1].isalpha() else ""
        raise _error_at(path, f"{error}{hint}") from None


def _typed(item: _Item, shape: Shape, limits: Limits) -> Any:
    if not item.text.startswith("@"):
        return read_text(item.text, shape)
    source = item.text[1:]
    if shape.is_binary:
        return base64.b64encode(read_bytes(source, limits, _IF_TEXT_WAS_MEANT)).decode()
    if "string" not in shape.kinds:
        return _parse_file(source, limits)
    text = _decode_file(source, limits).replace("\r\n", "\n")
    return text if shape.takes_free_text else text.strip()


def _decode_file(source: str, limits: Limits) -> str:
    data = read_bytes(source, limits, _IF_TEXT_WAS_MEANT)
    with naming_file(source):
        return json_text.decode(data)


def _parse_file(source: str, limits: Limits) -> Any:
    text = _decode_file(source, limits)
    with naming_file(source):
        return json_text.parse(text, refuse_duplicates=True)
