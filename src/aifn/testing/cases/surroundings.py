"""What plugins put in place around a case."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from aifn.console.failures import Failure
from aifn.functions.base import AIFunction
from aifn.functions.secrets import Secrets
from aifn.functions.wording import did_you_mean
from aifn.host.plugins import Plugins, call_hook
from aifn.testing.cases import keys
from aifn.testing.cases.model import Case


class CaseContext:
    """What the hook `aifn_case_context` is told about a case that is about to run."""

    def __init__(
        self,
        case: Case,
        functions: Mapping[str, AIFunction],
        keys: dict[str, str],
        secrets: Secrets,
        records: bool,
        recording: str | None,
    ) -> None:
        self.file = case.file
        """The case file."""
        self.name = case.name
        """The case's name."""
        self.functions = functions
        """The tools that it calls, by their targets. They are imported when this is first read."""
        self.keys = keys
        """The case's keys that plugins declare, as text. Remove each that you handle."""
        self.records = records
        """Whether `--record` was given."""
        self.recording = recording
        """Under `--record`, set this to what you have recorded, and write no file yet.

        If the case passes, aifn runs it again in a new process, with `records` false and this text
        here. Replay from it, and write your file in an `on_pass` callback.
        """
        self._case = case
        self._secrets = secrets
        self._on_pass: list[Callable[[], object]] = []

    @property
    def fingerprint(self) -> str:
        """A digest of the case's tools, arguments and row of `each`, which survives a rename."""
        return self._case.fingerprint

    @property
    def others(self) -> Collection[str]:
        """The names of the file's other cases. One of them may be this one's too."""
        by_name = self._case.file_cases
        return by_name.keys() if by_name[self.name][1:] else by_name.keys() - {self.name}

    @property
    def occurrence(self) -> int:
        """How many earlier cases of the file have the same name and fingerprint."""
        earlier = itertools.takewhile(
            lambda c: c is not self._case, self._case.file_cases[self.name]
        )
        return sum(each.fingerprint == self.fingerprint for each in earlier)

    def on_pass(self, callback: Callable[[], object]) -> None:
        """Have a function called when the case has ended, but only if it did not fail."""
        self._on_pass.append(callback)

    def _passed(self) -> None:
        for callback in self._on_pass:
            callback()

    def masked(self, value: Any, name: str = "") -> Any:
        """Return a copy of a JSON value with its secrets masked.

        `name` is the value's key or header. A name such as `api_key` makes the value a secret.
        """
        return self._secrets.masked(value, name)

    def replace_secrets(self, value: Any, name: str, replace: Callable[[str, str], Any]) -> Any:
        """Do as `masked`, but put `replace(secret, label)` in place of each secret.

        A secret is a whole value or a span of a text, and is passed as it is spelt there. Its label
        is `$VARIABLE` if it is all or part of an environment variable, or else its name.
        """
        return self._secrets.replaced(value, name, replace)

    def learn(self, value: Any, name: str = "") -> None:
        """Remember the secrets in a JSON value, so that they are known wherever they turn up."""
        self._secrets.replaced(value, name, self._secrets.add)
        self._secrets.learn(value, name)


def enter_plugins(stack: contextlib.ExitStack, plugins: Plugins, case: CaseContext) -> None:
    """Enter each plugin's context manager, and refuse a key that none has honoured."""
    for plugin, hook in plugins.implementers("aifn_case_context"):
        if manager := call_hook(hook, case=case, config=plugin.config):
            stack.enter_context(manager)
    for key in case.keys:
        hint = did_you_mean(key, [*keys.OF_CASE, *keys.declared_by(plugins).keys() - {key}])
        fault = f"{key!r} is not a key of a case, and no plugin handles it"
        raise Failure("configuration", fault + (plugins.note_on_failures() or hint))
