"""The lines that are kept from one session to the next, in a file that only its owner can read."""

import contextlib
import os
import re
from pathlib import Path

import platformdirs
from prompt_toolkit.history import FileHistory

from aifn.functions.declaration import shape_of
from aifn.repl.arguments import REFERENCE
from aifn.repl.commands import command_of
from aifn.repl.prompt import SessionCompletions
from aifn.repl.session import Session
from aifn.repl.words import split_name

_KEY = re.compile(r'\b([\w-]++)(?::?=|["\']?\s*+:)')
_SHORTEST_TELLING_VALUE = 4


class PrivateHistory(FileHistory):
    """Recalls every line of this session, but writes only those that `keep` lets through."""

    def __init__(self) -> None:
        super().__init__(_private_file() or os.devnull)

    def store_string(self, string: str) -> None:
        """Do nothing yet: what a line holds is known only once it has run."""

    def keep(self, entry: str, session: Session) -> None:
        """Write an entry to the file, unless it may hold a trusted value or a secret."""
        if _is_harmless(entry, session):
            with contextlib.suppress(OSError):
                super().store_string(entry)


def _private_file() -> Path | None:
    file = platformdirs.user_data_path("aifn", appauthor=False) / "history"
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)
        file.chmod(0o600)
    except OSError:
        return None
    return file


def _is_harmless(entry: str, session: Session) -> bool:
    command = command_of(entry)
    if _holds_trusted_value(entry, session) or session.console.conceal(entry) != entry:
        return False
    if command and not command.makes_call:
        return not command.takes_secrets
    # A line that names nothing may be a misspelt `:context`, and an unknown key a hidden one.
    function = SessionCompletions(session).function(
        None if command else split_name(entry)[0].rstrip("?")
    )
    if function is None:
        return bool(REFERENCE.fullmatch(entry))
    keys, hidden = _KEY.findall(entry), function.injected_parameters
    shape, is_secret_name = shape_of(function), session.console.secrets.names.is_secret_name
    takes_secret = shape.holds_secret or any(map(is_secret_name, shape.properties))
    is_secret = takes_secret and bool(split_name(entry)[1].strip())
    return not is_secret and not any(key in hidden or is_secret_name(key) for key in keys)


def _holds_trusted_value(entry: str, session: Session) -> bool:
    settings = session.workspace.settings
    bound = (override.value for override in settings.overrides if override.setting == "bind")
    values = map(str, (*bound, *settings.context.values()))
    return any(len(value) >= _SHORTEST_TELLING_VALUE and value in entry for value in values)
