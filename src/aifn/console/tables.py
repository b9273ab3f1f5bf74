"""The one look of the command line's tables. rich is imported only when one is drawn."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from aifn.console.terminal import as_text

if TYPE_CHECKING:
    from rich.table import Table
    from rich.text import Text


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
