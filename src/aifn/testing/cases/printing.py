"""Holding back what a tool prints, to show it with the case's failure."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import Any


class Printed(io.TextIOWrapper):
    """One stream for a whole run, since a log handler keeps the stream that it first saw."""

    def __init__(self) -> None:
        self._data = _Unclosable()
        super().__init__(self._data, "utf-8", "backslashreplace", write_through=True)

    def fileno(self) -> int:
        """A child process that is handed this stream writes to standard error."""
        return 2

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        """Stand in for standard output and standard error."""
        before = sys.stdout, sys.stderr, sys.breakpointhook

        def restore() -> None:
            sys.stdout, sys.stderr, sys.breakpointhook = before

        def debug(*args: Any, **kwargs: Any) -> None:
            restore()
            sys.breakpointhook(*args, **kwargs)

        sys.stdout, sys.stderr, sys.breakpointhook = self, self, debug
        try:
            yield
        finally:
            restore()

    def take(self) -> str:
        """Return what has been printed since the last time."""
        data = self._data.getvalue()
        self._data.seek(self._data.truncate(0))
        return data.decode(errors="replace")


class _Unclosable(io.BytesIO):
    def close(self) -> None:
        pass
