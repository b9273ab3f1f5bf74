"""Turning what a framework would send a model into an aifn result."""

import base64
import contextlib
import dataclasses
import json
import mimetypes
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pydantic

import aifn

_DATA = (str, int, float, list, tuple, set, dict, type(None), pydantic.BaseModel)


def as_seen(value: Any, text: str) -> Any:
    """Return the value that a tool gave if the model's `text` shows all of it, or else the text.

    A case can look inside a value, but must not find there what no model gets: the items of a
    generator, say, or a field that `str` leaves out.
    """
    if isinstance(value, _DATA) or dataclasses.is_dataclass(value):
        with contextlib.suppress(aifn.ResultError, ValueError):
            data = aifn.to_json_value(value)
            is_printed = text == str(value) and all(key in text for key in _keys(data))
            if not aifn.AIContent.parts_of(data) and (is_printed or json.loads(text) == data):
                return data
    return text


def _keys(data: Any) -> Iterator[str]:
    """Yield the keys, at any depth, that could be the names of fields."""
    if isinstance(data, dict):
        yield from filter(str.isidentifier, data)
        data = [*data.values()]
    for each in data if isinstance(data, list) else ():
        yield from _keys(each)


def of_parts(parts: Iterable[str | aifn.AIContent]) -> Any:
    """Make a result of texts and media. A single part stands by itself, as an MCP tool's does."""
    kept = [part for part in parts if part != ""] or [""]
    if len(kept) == 1:
        return kept[0]
    return [aifn.TextContent(part) if isinstance(part, str) else part for part in kept]


def media(source: bytes | str | Path, media_type: str | None = None) -> aifn.AIContent:
    """Make content of bytes, a file or a URL. Nothing is fetched."""
    if isinstance(source, Path):
        return media(source.read_bytes(), media_type or mimetypes.guess_type(source)[0])
    if isinstance(source, bytes):
        return aifn.DataContent(source, media_type or "application/octet-stream")
    head, is_inline, data = source.partition(";base64,")
    if is_inline and head.startswith("data:"):
        return decoded(data, head.removeprefix("data:"))
    return aifn.UriContent(source, media_type)


def decoded(data: str | bytes, media_type: str | None) -> aifn.AIContent:
    """Make content of base64 text."""
    try:
        return media(base64.b64decode(data, validate=True), media_type)
    except (TypeError, ValueError):
        raise aifn.ResultError("has an image or a file whose data is not base64") from None
