"""Write docs/terminal.svg: a real shell on a pseudo-terminal, with the README's `billing.py`."""

import contextlib
import itertools
import os
import re
import sys
import tempfile
from pathlib import Path
from xml.sax.saxutils import escape

import pexpect
import pyte

ROOT = Path(__file__).parent.parent
COLUMNS, ROWS = 92, 60
WIDTH, HEIGHT, MARGIN = 8.4, 19, 14
FOREGROUND, BACKGROUND = "#d8dee9", "#20242c"
COLOURS = {
    "red": "#f07178",
    "green": "#a3d977",
    "brown": "#ffcb6b",
    "blue": "#82aaff",
    "magenta": "#c792ea",
    "cyan": "#89ddff",
}
SCRIPT = [
    "aifn init\r",
    "aifn fuzz\r",
    "aifn invoke billing.share cents=900 people=3 --save billing.aifn.yaml\r",
    "aifn test\r",
    "aifn repl billing.py\r",
    "share cents=900 peple=3\r",
    "share cents=900 people=3 tip=",
]
QUIET_SECONDS = 5
"""A command has finished when the terminal has been silent for this long."""


def record(folder):
    """Type the script, and return the screen."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    Path(folder, "billing.py").write_text(re.search(r"(?s)# billing.py\n(.*?)```", readme)[1])
    own = {"PS1": "$ ", "TERM": "xterm", "HOME": folder, "LANG": "C.UTF-8"}
    environment = own | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
    shell = pexpect.spawn("sh", cwd=folder, env=environment, dimensions=(ROWS, COLUMNS))
    screen = pyte.Screen(COLUMNS, ROWS)
    screen.write_process_input = shell.send
    stream = pyte.ByteStream(screen)
    for keys in ["", *SCRIPT]:
        shell.send(keys)
        with contextlib.suppress(pexpect.TIMEOUT):
            while True:
                data = shell.read_nonblocking(65536, timeout=QUIET_SECONDS)
                stream.feed(data.replace(f"{folder}/".encode(), b""))  # It differs in each run.
    shell.close(force=True)
    return screen


def colour(name, default):
    return f"#{name}" if re.fullmatch("[0-9a-f]{6}", name) else COLOURS.get(name, default)


def draw(cells, y):
    """Yield the SVG of one line, with each run of one style placed by its column."""
    column = 0
    for style, run in itertools.groupby(cells, lambda c: (c.fg, c.bg, c.bold, c.reverse)):
        text, x = "".join(cell.data for cell in run), MARGIN + column * WIDTH
        column += len(text)
        ink, paper = colour(style[0], FOREGROUND), colour(style[1], BACKGROUND)
        ink, paper = (paper, ink) if style[3] else (ink, paper)
        if paper != BACKGROUND:
            size = f'width="{len(text) * WIDTH:.1f}" height="{HEIGHT}"'
            yield f'<rect x="{x:.1f}" y="{y}" {size} fill="{paper}"/>'
        if text := text.rstrip():
            place = f'x="{x:.1f}" y="{y + 14}" textLength="{len(text) * WIDTH:.1f}"'
            weight = ' font-weight="bold"' if style[2] else ""
            yield f'<text {place} fill="{ink}"{weight}>{escape(text)}</text>'


def as_svg(screen):
    used = [n for n, line in enumerate(screen.display) if line.strip()]
    # The REPL's status lines are at the bottom of the screen, so long gaps are closed.
    rows = [n for n in range(used[-1] + 1) if n in used or n - 1 in used]
    width, height = round(COLUMNS * WIDTH + 2 * MARGIN), len(rows) * HEIGHT + 2 * MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-size="14" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" xml:space="preserve">',
        f'<rect width="100%" height="100%" rx="8" fill="{BACKGROUND}"/>',
    ]
    for number, row in enumerate(rows):
        lines += draw([screen.buffer[row][n] for n in range(COLUMNS)], MARGIN + number * HEIGHT)
    return "\n".join([*lines, "</svg>\n"])


with tempfile.TemporaryDirectory() as scratch:
    (ROOT / "docs/terminal.svg").write_text(as_svg(record(scratch)), encoding="utf-8")
