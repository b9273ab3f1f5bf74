"""Turning an argument that was taken from an earlier result into a capture and a variable."""

import copy
import itertools
import re
from typing import Any

from aifn.console.outcome import Outcome, ResultPart
from aifn.functions.wording import Path
from aifn.testing.cases.yaml.dump import Verbatim


class Links:
    """The variables of one case that is being saved."""

    def __init__(self, outcomes: list[Outcome]) -> None:
        self._outcomes = outcomes
        self._names: dict[ResultPart, str] = {}
        for source in (s for each in outcomes for s in each.sources.values()):
            if source.outcome in outcomes and source not in self._names:
                self._names[source] = self._new_name(source)

    def _new_name(self, source: ResultPart) -> str:
        keys = [step for step in source.path if isinstance(step, str)]
        stem = re.sub(r"\W+|^(?=\d|$)", "_", keys[-1] if keys else source.outcome.function.name)
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        return next(name for name in names if name not in ("tmp", *self._names.values()))

    def with_variables(self, outcome: Outcome) -> dict[str, Any]:
        """Return a call's arguments, with `!var` for each part that an earlier step captures."""
        return self._replaced(outcome, lambda name: Verbatim(f"!var {name}"))

    def typed_arguments(self) -> list[dict[str, Any]]:
        """Return the arguments of all the calls, without the parts that are captured."""
        return [self._replaced(outcome, str) for outcome in self._outcomes]

    def _replaced(self, outcome: Outcome, write: Any) -> dict[str, Any]:
        arguments = copy.deepcopy(outcome.arguments)
        for (*steps, last), source in outcome.sources.items():
            if source in self._names:
                part_at(tuple(steps), arguments)[last] = write(self._names[source])
        return arguments

    def captures_of(self, outcome: Outcome) -> dict[str, tuple[Path, Any]]:
        """Return the path and the value of each variable that a step has to capture."""
        own = ((name, each.path) for each, name in self._names.items() if each.outcome is outcome)
        return {name: (path, part_at(path, outcome.value)) for name, path in own}


def part_at(path: Path, value: Any) -> Any:
    """Follow a path that is known to lead somewhere."""
    for step in path:
        value = value[step if isinstance(value, list) else str(step)]
    return value
