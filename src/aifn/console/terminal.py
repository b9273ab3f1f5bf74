"""The two output streams: results on one, and progress and everything else on the other."""

import contextlib
import errno
import io
import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO

from aifn.schema import text as json_text

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table
    from rich.text import Text


# Control characters other than tab and newline, and those that break or reorder lines.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {"error": "1;31", "warning": "1;33"}
_LONGEST_TO_COLOUR = 200_000
_PIPE_CLOSED = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)


_DELAY_SECONDS = 0.4
_FRAME_SECONDS = 0.1
_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_BAR = 16


def as_text(text: str) -> str:
    """Spell out the characters that a terminal would obey. JSON text stays the same JSON."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def redraw_line(stream: TextIO, text: str) -> None:
    """Put text in place of a terminal's current line."""
    stream.write(f"\r\x1b[K{text}")
    stream.flush()


def is_terminal(stream: TextIO | None) -> bool:
    """Do as `isatty`, which on Windows is also true of the null device."""
    if stream is None or not stream.isatty():
        return False
    if sys.platform == "win32":
        import ctypes
        import msvcrt

        handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(ctypes.c_ulong())))
    return True


class Terminal:
    """Standard output and standard error, as they were when the command began."""

    def __init__(self, out: TextIO, err: TextIO) -> None:
        self.out = out
        self.err = err
        self.has_lost_output = False
        self.is_output_open = True
        """Whether standard output can still be written to."""

    @classmethod
    def of_current_streams(cls) -> "Terminal":
        """Use the streams without moving them."""
        return cls(sys.stdout, sys.stderr)

    @classmethod
    def take_over(cls) -> "Terminal":
        """Keep standard output for the result, and send all other output to standard error.

        It is the descriptor that moves, so C code and child processes follow. It never moves back,
        since their buffers, and a tool's `atexit`, are flushed only as the process ends.
        """
        sys.stdout.flush()
        out = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace", newline="")
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        return cls(out, cls.of_standard_error().err)

    @classmethod
    def of_standard_error(cls) -> "Terminal":
        """Write everything to standard error, through a descriptor that no tool can close."""
        err = os.fdopen(os.dup(2), "w", 1, encoding=sys.stderr.encoding, errors="backslashreplace")
        return cls(err, err)

    @property
    def is_interactive(self) -> bool:
        """Whether there is a person to ask."""
        return is_terminal(sys.stdin) and is_terminal(self.err)

    def confirm(self, question: str) -> bool:
        """Ask for a yes. Anything else is a no."""
        return self.ask(f"{question} [y/N] ").strip().lower() in ("y", "yes")

    def ask(self, question: str) -> str:
        """Read a person's answer."""
        self.err.write(question)
        self.err.flush()
        return sys.stdin.readline()

    def shorten(self, text: str) -> str:
        """Return as much of a result as is to be shown."""
        return text

    def leave(self) -> None:
        """Put the terminal back as it was, since the process is about to be ended."""

    def print_json(self, value: object, indent: int | None = 2) -> None:
        """Write a JSON value to standard output, in colour if that is a terminal."""
        text = as_text(self.shorten(json_text.dumps(value, indent=indent)))
        if _wants_colour(self.out) and len(text) < _LONGEST_TO_COLOUR:
            from rich.highlighter import JSONHighlighter

            self.print_rich(JSONHighlighter()(text), soft_wrap=True)
        else:
            self._write(text)

    def print_text(self, text: str, *, ends_line: bool = True) -> None:
        """Write text to standard output: exactly, unless a terminal would obey it."""
        text = self.shorten(text)
        self._write(as_text(text.replace("\r\n", "\n")) if self.out.isatty() else text, ends_line)

    def print_rich(self, *renderables: "RenderableType", soft_wrap: bool = False) -> None:
        """Write tables or the like to standard output. No string in them is read as markup."""
        from rich.console import Console

        is_seen = is_terminal(self.out)
        console = Console(
            file=io.StringIO(),
            force_terminal=is_seen,
            width=os.get_terminal_size(self.out.fileno()).columns or 80 if is_seen else 10_000,
            color_system="standard" if _wants_colour(self.out) else None,
            markup=False,
            emoji=False,
            highlight=False,
        )
        with console.capture() as capture:
            for renderable in renderables:
                console.print(renderable, soft_wrap=soft_wrap)
        self._write("\n".join(line.rstrip(" ") for line in capture.get().split("\n")))

    def _write(self, text: str, ends_line: bool = True) -> None:
        try:
            self.out.write(text if text.endswith("\n") or not ends_line else f"{text}\n")
            self.out.flush()
        except OSError as error:
            # What is still buffered must go somewhere, or Python complains again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.out.fileno())
            self.is_output_open = False
            if error.errno not in _PIPE_CLOSED:  # `| head` has simply seen enough.
                self.tell(f"cannot write to standard output: {error.strerror}", "error")
                self.has_lost_output = True

    def note(self, message: str) -> None:
        """Write an aside to standard error."""
        dim, plain = ("\x1b[2m", "\x1b[0m") if _wants_colour(self.err) else ("", "")
        self._tell(f"{dim}{as_text(message)}{plain}")

    def tell(self, message: str, label: str | None = None) -> None:
        """Write a message to standard error, after a label such as `error`."""
        lead = f"{label}: " if label else ""
        if label in _COLOURS and _wants_colour(self.err):
            lead = f"\x1b[{_COLOURS[label]}m{label}:\x1b[0m "
        self._tell(f"{lead}{as_text(message)}")

    def _tell(self, line: str) -> None:
        with contextlib.suppress(OSError, ValueError):  # There is nowhere left to say so.
            self.err.write(f"{line}\n")
            self.err.flush()


def _wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def claim_standard_input() -> io.BufferedReader:
    """Move standard input out of the way of tools, which would otherwise read what comes next."""
    claimed: io.BufferedReader = io.BufferedReader(io.FileIO(os.dup(0)))
    with io.FileIO(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return claimed


def reopen_closed_streams() -> None:
    """Give the next tool the streams that the last one closed, as the built-in `exit()` does."""
    for name, descriptor in (("stdin", 0), ("stdout", 2), ("stderr", 2)):
        if getattr(getattr(sys, name), "closed", False):
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", 1, closefd=False))


@contextlib.contextmanager
def output_diverted() -> Iterator[None]:
    """Send standard output to standard error for a while, as plugins are imported for `--help`."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def cell(text: str, style: str = "") -> "Text":
    """Make a cell whose text stays text."""
    from rich.text import Text

    return Text(as_text(text), style)


def table(headings: list[str], rows: Iterable[list["Text"]]) -> "Table":
    """Make a table that wraps its cells, and never cuts them short."""
    from rich.table import Table

    drawn = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        drawn.add_column(heading, overflow="fold")
    for row in rows:
        drawn.add_row(*row)
    return drawn


class Printed(io.TextIOWrapper):
    """Captures output. One serves a whole run, since a log handler keeps its first stream."""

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
            if sys.breakpointhook is not sys.__breakpointhook__ or os.getenv("PYTHONBREAKPOINT"):
                sys.breakpointhook(*args, **kwargs)
                return
            import pdb

            pdb.Pdb().set_trace(sys._getframe(1))  # The usual hook would stop here, not there.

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
