"""Making the command's own process fit to run other people's code in."""

import faulthandler
import os
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

exit_at_once = os._exit
"""Ends the process with no clean-up. This is the real one, whatever `watch_for_death` does."""


def open_missing_streams() -> None:
    """Stand in for a stream that the shell closed, before another file takes its descriptor."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))


def watch_for_death() -> None:
    """Have a crash say where it was, and keep `os._exit(0)` from passing for success."""
    faulthandler.enable(file=2, all_threads=False)
    os._exit = failing_exit(2)


def failing_exit(descriptor: int) -> Callable[..., NoReturn]:
    """Make a stand-in for `os._exit` that says who called it, and always exits with 1."""
    own = os.getpid()

    def exit_as_failure(status: int) -> NoReturn:
        if os.getpid() != own:  # A forked child has every right.
            exit_at_once(status)
        caller = traceback.extract_stack(limit=2)[0]
        place = f"{caller.filename}:{caller.lineno}"
        os.write(descriptor, f"error: os._exit({status}) ended the process, at {place}\n".encode())
        exit_at_once(1)

    return exit_as_failure
