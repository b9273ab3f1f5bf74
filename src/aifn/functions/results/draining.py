"""Reading generators to their end, or to the limit."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Any

from aifn.functions.cancellation import CancellationToken
from aifn.functions.errors import ResultError
from aifn.functions.limits import Limits
from aifn.functions.progress import report_progress


class _Items(list[Any]):
    def __init__(self, limits: Limits, token: CancellationToken | None) -> None:
        self._most = limits.max_items
        self._token = None if token is None or token.cancelled else token

    def add(self, item: object) -> None:
        if len(self) >= self._most:
            raise ResultError(f"yields more than the limit of {self._most:,} items (max_items)")
        if self._token is not None and self._token.cancelled:
            raise asyncio.CancelledError
        self.append(item)
        report_progress(len(self))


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
    items: AsyncIterator[Any], limits: Limits, token: CancellationToken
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
