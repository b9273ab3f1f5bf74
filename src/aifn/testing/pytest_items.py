"""Case files as pytest collects them."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.console.terminal import Terminal, as_text
from aifn.testing.cases import reports
from aifn.testing.cases.model import Case, read_case_file
from aifn.testing.cases.running import CaseRunner

_CASES = pytest.StashKey[list[Case]]()
_RUNNER = pytest.StashKey[tuple[Console, CaseRunner]]()


class CaseCollector(pytest.File):
    """A case file."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            cases = read_case_file(self.path).cases
        except Failure as failure:
            raise self.CollectError(as_text(failure.message)) from None
        self.config.stash.setdefault(_CASES, []).extend(cases)
        taken: set[str] = set()
        for case in cases:
            name = as_text(" ".join(case.name.split()))
            name = f"{name} (line {case.line})" if name in taken else name
            taken.add(name)
            yield CaseItem.from_parent(self, name=name, case=case)


class CaseItem(pytest.Item):
    """A case."""

    def __init__(self, *, case: Case, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._case = case
        self.extra_keyword_matches.update(step.tool for step in case.steps)

    def runtest(self) -> None:
        console, runner = _runner_of(self.config)
        is_timed = any(step.timeout for step in self._case.steps)
        with console.keeping_time() if is_timed else contextlib.nullcontext():
            verdict = runner.run(self._case)
        if verdict.failure and verdict.failure.kind == "interrupted":
            raise KeyboardInterrupt
        if verdict.failure:
            text = f"{reports.explanation(verdict.failure)}\n\n{reports.place_of(verdict)}"
            pytest.fail(as_text(text), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._case.line - 1, self.name


def _runner_of(config: pytest.Config) -> tuple[Console, CaseRunner]:
    if _RUNNER not in config.stash:
        console = Console.as_guest(_CapturedTerminal(), config.invocation_params.dir)
        config.add_cleanup(console.stage.worker.__exit__)
        config.add_cleanup(console.keeper.close)
        config.stash[_RUNNER] = console, CaseRunner(console, config.stash[_CASES])
    return config.stash[_RUNNER]


class _CapturedTerminal(Terminal):
    """Writes to standard error as it is at the moment, which pytest replaces from test to test."""

    def __init__(self) -> None:
        super().__init__(sys.stdout, sys.stderr)

    def tell(self, message: str, label: str | None = None) -> None:
        Terminal.as_it_is().tell(message, label)
