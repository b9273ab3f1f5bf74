"""The session's results, and references to them: `_`, `_2` and `_.lines[0].sku`."""

import re
from collections.abc import Iterator
from typing import Any

from aifn.console.items import split_path
from aifn.console.outcome import Outcome, ResultPart
from aifn.functions.errors import ArgumentError
from aifn.functions.wording import Path, counted, format_path, suggest_or_list
from aifn.repl.words import STRING

_NAME = r"_(?:[1-9][0-9]{0,5})?"
REFERENCE = re.compile(rf"(?<![\w.]){_NAME}(?:\.[\w$-]++|\[[0-9]{{1,9}}\]|\[{STRING}\])*+(?!\w)")
START_OF_PATH = re.compile(rf"{_NAME}[.\[]")


class Results(list[Outcome]):
    """The calls that returned. `_1` is the first, and `_` the last."""

    def look_up(self, reference: str) -> Any:
        """Return the value that a reference stands for."""
        name, *path = split_path(reference)[0]
        value = self.source_of(reference).outcome.value
        for depth, step in enumerate(path):
            is_item = isinstance(value, list) and isinstance(step, int) and step < len(value)
            if not is_item and not (isinstance(value, dict) and str(step) in value):
                raise ArgumentError(
                    f"{format_path(tuple(path[:depth]), str(name))} has no {format_path((step,))}"
                    + _what_there_is(value, step)
                )
            value = value[step if is_item else str(step)]
        return value

    def source_of(self, reference: str) -> ResultPart:
        """Return the call and the path that a reference names."""
        name, *path = split_path(reference)[0]
        if not self:
            raise ArgumentError(
                f"{name} is {'an earlier' if name != '_' else 'the last'} result, and there is "
                f'none yet; for text, write "{name}"'
            )
        if (number := int(str(name)[1:] or len(self))) > len(self):
            raise ArgumentError(f"there is no {name}, only {counted(len(self), 'result')} so far")
        return ResultPart(self[number - 1], tuple(path))

    def as_written(self, reference: str, *, is_whole: bool = False) -> Any:
        """Return what goes into a call's arguments for a reference."""
        return self.look_up(reference)


class Tracer(Results):
    """Puts a mark in the place of each reference, to find where in the arguments it lands."""

    def as_written(self, reference: str, *, is_whole: bool = False) -> Any:
        name, *path = split_path(reference)[0]
        # By its number, since `:again` uses the mark when `_` has come to mean a later result.
        reference = format_path(tuple(path), f"_{len(self)}" if name == "_" else str(name))
        if is_whole and isinstance(value := self.look_up(reference), dict):
            return {key: f"\0{format_path((key,), reference)}" for key in value}
        return f"\0{reference}"

    def sources_in(self, value: Any, path: Path = ()) -> Iterator[tuple[Path, ResultPart]]:
        """Yield the path of each mark, and what it refers to."""
        if isinstance(value, str) and value[:1] == "\0" and REFERENCE.fullmatch(value[1:]):
            yield path, self.source_of(value[1:])
        elif isinstance(value, dict | list):
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self.sources_in(part, (*path, key))


def _what_there_is(value: object, step: str | int) -> str:
    if isinstance(value, dict):
        return suggest_or_list(step, list(value))
    return f"; it is a list of {len(value)}" if isinstance(value, list) else ""
