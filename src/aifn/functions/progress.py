"""How far a call has got, for a caller that wants to know."""

import contextlib
import contextvars
from collections.abc import Callable

from aifn.functions.scoped import Scoped

Listener = Callable[[float, float | None, str | None], object]

_listener: contextvars.ContextVar[Listener | None] = contextvars.ContextVar(
    "progress", default=None
)


def report_progress(done: float, total: float | None = None, message: str | None = None) -> None:
    """Say how far the running tool has got. A generator's items are counted without this."""
    if listener := _listener.get():
        listener(done, total, message)


def watching_progress(listener: Listener) -> contextlib.AbstractContextManager[None]:
    """Call `listener(done, total, message)` when a call in the `with` block reports progress.

    It may be called on any thread.
    """
    return Scoped(_listener, listener)
