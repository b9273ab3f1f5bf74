"""Progress on the terminal: a spinner for a slow call, and a count for many."""

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, TextIO

from aifn.console.terminal import Terminal, as_text, redraw_line

_DELAY_SECONDS = 0.4
_FRAME_SECONDS = 0.1
_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_BAR = 16


class Spinner:
    """Turns on a terminal until the call ends or the tool prints, which may be a prompt."""

    def __init__(self, stream: TextIO, label: str) -> None:
        self.status = ""
        """How far the tool says that it has got."""
        self._stream = stream
        self._label = as_text(label)[-50:]
        self._stopped = threading.Event()
        self._lock = threading.RLock()
        self._is_drawn = False

    @contextlib.contextmanager
    def turning(self) -> Iterator[None]:
        """Show the spinner if the block turns out to be slow."""
        if not self._stream.isatty():
            yield
            return
        watched: Any = _StopsSpinner(sys.stderr, self)
        threading.Thread(target=self._turn, name="aifn-spinner", daemon=True).start()
        with contextlib.redirect_stdout(watched), contextlib.redirect_stderr(watched):
            try:
                yield
            finally:
                self.stop()

    def _turn(self) -> None:
        start, pause = time.monotonic(), _DELAY_SECONDS
        for frame in itertools.cycle(_FRAMES):
            self._stopped.wait(pause)
            with self._lock:
                if self._stopped.is_set():
                    return
                seconds = time.monotonic() - start
                status = as_text(" ".join(self.status.split()))[:30]
                line = f"{frame} {self._label} {seconds:.1f} s {status}".rstrip()
                redraw_line(self._stream, f"{line}\r")
                self._is_drawn, pause = True, _FRAME_SECONDS

    def stop(self) -> None:
        """Erase the spinner for good."""
        with self._lock:
            self._stopped.set()
            if self._is_drawn:
                redraw_line(self._stream, "")
                self._is_drawn = False


class _StopsSpinner:
    """A stream that erases the spinner before anything is written to it."""

    def __init__(self, stream: TextIO, spinner: Spinner) -> None:
        self._stream = stream
        self._spinner = spinner

    def write(self, text: str) -> int:
        self._spinner.stop()
        return self._stream.write(text)

    def __enter__(self) -> "_StopsSpinner":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stream.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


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
