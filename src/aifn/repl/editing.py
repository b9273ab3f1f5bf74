"""Editing the last call's arguments in the user's editor."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from aifn.console.failures import Failure
from aifn.functions.json import text as json_text
from aifn.repl.session import Session


def edit_last_call(session: Session) -> None:
    """Repeat the last call with what the editor saves. Bad JSON is kept for the next edit."""
    last = session.last
    edited = _edited(last.draft or json_text.dumps_as_written(last.arguments, "  ") + "\n")
    last.draft = json_text.decode(edited)
    limits = session.function(last.name).limits
    session.call(last.name, "", json_text.parse_arguments(edited, limits, refuse_duplicates=True))


def _edited(text: str) -> bytes:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory(prefix="aifn-") as folder:
        file = Path(folder, "arguments.json")
        file.write_text(text, encoding="utf-8")
        try:
            subprocess.run([*shlex.split(editor), str(file)], check=True)
            return file.read_bytes()
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            reason = getattr(error, "strerror", None) or "it ended with an error"
            raise Failure("usage", f"nothing was called, since {editor} failed: {reason}") from None
