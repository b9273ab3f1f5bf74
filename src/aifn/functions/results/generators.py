"""Reading generators to their end, or to the limit."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Iterator
from typing import Any

from aifn.functions.cancellation import CancellationToken
from aifn.functions.errors import ResultError
from aifn.functions.limits import Limits
from aifn.functions.progress import report_progress

_LEVELS_MEASURED = 4


class _Items(list[Any]):
    def __init__(self, limits: Limits, token: CancellationToken | None) -> None:
        self._limits = limits
        self._most = limits.max_items
        self._bytes = 0
        self._token = None if token is None or token.cancelled else token

    def add(self, item: object) -> None:
        if len(self) >= self._most:
            raise ResultError(f"yields more than the limit of {self._most:,} items (max_items)")
        self._bytes += _least_size(item, _LEVELS_MEASURED)
        if self._bytes > self._limits.max_bytes:
            raise ResultError(f"is larger than {self._limits.size_limit}")
        if self._token is not None and self._token.cancelled:
            raise asyncio.CancelledError
        self.append(item)
        report_progress(len(self))


def _least_size(value: object, levels: int) -> int:
    """Estimate an item's size as JSON, on the low side. The whole result is measured exactly."""
    if isinstance(value, str | bytes):
        return len(value) + 1
    if _is_data(value):
        value = getattr(value, "__dict__", {})
    if not isinstance(value, dict | list | tuple | set):
        return 1
    parts = value.values() if isinstance(value, dict) else value
    return 1 + (sum(_least_size(part, levels - 1) for part in parts) if levels else len(parts))


def _is_data(value: object) -> bool:
    """An ORM entity's attributes may lead to a whole database that will not be written."""
    return hasattr(type(value), "__pydantic_fields__") or dataclasses.is_dataclass(type(value))


def drain(
    items: Iterator[Any], limits: Limits, token: CancellationToken | None = None
) -> list[Any]:
    """List what a generator yields. One that is cut short is closed."""
    drained = _Items(limits, token)
    try:
        for item in items:
            drained.add(item)
    except BaseException:
        if close := getattr(items, "close", None):
            close()
        raise
    return list(drained)


async def drain_async(
    items: AsyncIterator[Any], limits: Limits, token: CancellationToken | None
) -> list[Any]:
    """List what an async generator yields. One that is cut short is closed."""
    drained = _Items(limits, token)
    try:
        async for item in items:
            drained.add(item)
    except BaseException:
        if aclose := getattr(items, "aclose", None):
            await aclose()
        raise
    return list(drained)
