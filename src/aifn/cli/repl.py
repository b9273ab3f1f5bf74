"""`aifn repl`."""

import typer

from aifn.cli.shared import Targets, Timeout, Yes
from aifn.console.console import Console
from aifn.console.stopping import checked_timeout


def repl(
    console: Console, targets: Targets = None, timeout: Timeout = None, yes: Yes = False
) -> None:
    """Try, edit and retry tools in one session. Piped lines are run as a script."""
    from aifn.repl.start import hold_session  # No other command should pay for this import.

    raise typer.Exit(hold_session(console, targets or [], checked_timeout(timeout), yes))
