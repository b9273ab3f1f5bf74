"""A count on the terminal, while a command works through many calls."""

import contextlib
from collections.abc import Iterator

from aifn.console.console import Console
from aifn.console.terminal import as_text, redraw_line


class Progress:
    """Shows which of how many is running. The line is erased before the command prints."""

    def __init__(self, console: Console, total: int) -> None:
        self._stream = console.terminal.err
        self._total = total
        self._count = 0

    @contextlib.contextmanager
    def showing(self, label: str) -> Iterator[None]:
        """Show the next one's label for the length of the block."""
        self._count += 1
        total = f"/{self._total}" if self._count <= self._total else ""
        self._draw(f"{self._count}{total} {as_text(' '.join(label.split()))[:60]}\r")
        try:
            yield
        finally:
            self._draw("")

    def _draw(self, text: str) -> None:
        if self._stream.isatty():
            redraw_line(self._stream, text)
