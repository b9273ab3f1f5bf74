"""Keeping as cases the calls that someone else makes, such as a model."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aifn.console.console import CommandConsole, Console
from aifn.console.outcome import Outcome
from aifn.functions.base import AIFunction
from aifn.functions.cancellation import CancellationToken
from aifn.functions.wrappers import DelegatingAIFunction
from aifn.host.hosted import HostedFunction
from aifn.testing.cases.saving import Saver


class CaseRecorder:
    """Records calls of a console's functions, and adds them to a case file."""

    def __init__(self, console: Console, path: Path) -> None:
        self._console = CommandConsole.behind(console)
        self._saver = Saver(self._console, path)
        self._outcomes: list[Outcome] = []

    def recording(self, function: AIFunction) -> AIFunction:
        """Wrap one of `console.host.functions(...)`, so that its calls are recorded."""
        return _Recording(function, self._console, self._outcomes)

    def save(self) -> None:
        """Add the recorded calls to the file.

        Each becomes a case. If one may have changed some state, they become the steps of one case.
        """
        outcomes = [outcome for outcome in self._outcomes if outcome.can_be_saved]
        self._outcomes.clear()
        are_apart = all(each.function.read_only or each.is_refused for each in outcomes[:-1])
        for steps in [[outcome] for outcome in outcomes] if are_apart else [outcomes]:
            self._saver.save(steps, self._console.host.settings, None, None)


class _Recording(DelegatingAIFunction):
    def __init__(self, inner: AIFunction, console: CommandConsole, outcomes: list[Outcome]) -> None:
        super().__init__(inner)
        hosted = inner.find(HostedFunction)
        if hosted is None:
            raise TypeError("only a host's function can be recorded, since a case names its target")
        self._hosted, self._console, self._outcomes = hosted, console, outcomes

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        outcome = Outcome(self._hosted, copy.deepcopy(dict(arguments or {})))
        self._console.secrets.note(arguments)
        await self._console.observe(outcome, super().invoke(arguments, cancellation=cancellation))
        self._console.warn_of_breaches(outcome.exchange)
        if isinstance(outcome.error, Exception | SystemExit | None):  # Or it was cancelled.
            self._outcomes.append(outcome)
        return outcome.unwrap()
