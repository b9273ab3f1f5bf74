"""`aifn repl`."""

import typer

from aifn.cli.shared import Targets, Timeout, Yes
from aifn.console.console import CommandConsole
from aifn.console.stopping import checked_timeout


def repl(
    console: CommandConsole, targets: Targets = None, timeout: Timeout = None, yes: Yes = False
) -> None:
    """Call tools at a prompt, with completion. Your edits are reloaded.

    If standard input is not a terminal, its lines are run as a script.

    Example:
        aifn repl billing.py
    """
    from aifn.repl.start import hold_session  # No other command should pay for this import.

    raise typer.Exit(hold_session(console, targets or [], checked_timeout(timeout), yes))
