"""What the command line says about a run."""

import re
from dataclasses import dataclass, field
from typing import Any

from aifn.testing.cases.model import Case


@dataclass(frozen=True)
class RunOptions:
    """It is plain data, so that it can be handed to pytest's process."""

    flags: dict[str, Any] = field(default_factory=dict)
    """The shared settings, which are laid over each case's own."""
    timeout: float | None = None
    updates: bool = False
    records: bool = False
    stops_early: bool = False
    word: str | None = None
    """Only the cases that have this text in their name or tool are run."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """For a file of which only some cases are to run, their names."""
    for_pytest: list[str] = field(default_factory=list)
    """Flags that only pytest understands."""
    recordings: dict[str, str] | None = None
    """After a run with `--record`: what each case, by its key, is now to replay. No other runs."""

    def selects(self, case: Case) -> bool:
        """Return whether a case is to be run."""
        if self.recordings is not None:
            return case.key in self.recordings
        if self.names and (names := self.names.get(str(case.file))) is not None:
            return any(map(case.goes_by, names)) and self._has_word(case)
        return self._has_word(case)

    def _has_word(self, case: Case) -> bool:
        text = self.word and " ".join([case.name, *(step.tool for step in case.steps)])
        return (self.word or "").casefold() in (text or "").casefold()

    @property
    def has_expression(self) -> bool:
        """Whether `word` could be one of pytest's expressions, such as `a or b`."""
        return bool(re.search(r"(?<![^\s()])(?:and|or|not)(?![^\s()])", self.word or ""))

    @property
    def shows_pytest(self) -> bool:
        """Whether the user has asked for pytest's own output."""
        return not {"-v", "-s", "--pdb"}.isdisjoint(self.for_pytest)

    @property
    def is_partial(self) -> bool:
        """Whether some cases may have been left out."""
        has_filter = not {"-k", "-m", "--lf"}.isdisjoint(self.for_pytest)
        return bool(self.word or self.names or self.stops_early or has_filter)
