"""The cases that failed when they last ran, for `--lf`. The list is kept outside the project."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

import platformdirs

from aifn.testing.cases.verdicts import Verdict


class LastFailed:
    """The list for runs that start in one folder. Losing it costs only a longer run."""

    def __init__(self, folder: Path) -> None:
        name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
        self._file = platformdirs.user_cache_path("aifn", appauthor=False) / "failed" / name
        self.cases: set[tuple[str, str]] = set()
        """The file and the name of each."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            self.cases = {(file, name) for file, name in json.loads(self._file.read_bytes())}

    def update(self, verdicts: list[Verdict]) -> None:
        """Keep the failures of this run, and those of the cases that it left out."""
        now = self.cases - {(str(each.file), each.name) for each in verdicts}
        now |= {(str(each.file), each.name) for each in verdicts if each.failure}
        if now != self.cases:
            with contextlib.suppress(OSError):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                self._file.write_text(json.dumps(sorted(now)))
