"""A count on the terminal, while a command works through many calls."""

from aifn.console.terminal import Terminal, as_text, redraw_line

_BAR = 16


class Progress:
    """Shows which of how many is running. The line is erased before the command prints."""

    def __init__(self, terminal: Terminal, total: int) -> None:
        self._stream = terminal.err
        self._total = total
        self._count = 0
        self._is_shown = self._stream.isatty()

    def advance(self, label: str) -> None:
        """Show the next one's label."""
        self._count += 1
        if self._is_shown and (self._total < 500 or not self._count % 10):
            done = min(_BAR * self._count // max(self._total, 1), _BAR)
            total = f"/{self._total}" if self._count <= self._total else ""
            text = f"{self._count}{total} {as_text(' '.join(label.split()))[:45]}"
            text = f"{'━' * done}{'─' * (_BAR - done)} {text}\r"
            redraw_line(self._stream, text)

    def erase(self) -> None:
        """Clear the line."""
        if self._is_shown:
            redraw_line(self._stream, "")
