"""What came of a call, be that a result, a refusal or an exception."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from aifn.common.errors import Problem
from aifn.common.wording import JsonPath
from aifn.console.failures import Failure, breach
from aifn.functions.content import is_content
from aifn.functions.exchange import Exchange
from aifn.functions.results.result_type import any_to_json
from aifn.functions.signature.parameter import without_none
from aifn.functions.signature.reading import split_metadata
from aifn.host.hosted import HostedFunction
from aifn.schema.shape import Shape

_NOT_TEXT = (
    r"[-+]?\d[\d.]*+(?:[eE][-+]?\d++|/\d++)?"  # A decimal, a fraction or an IP address.
    r"|\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.Z+-]++)?|\d\d:\d\d[\d:.Z+-]*+|-?P(?=.*\d)[\d.YMWDTHS]++"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)


class ResultPart(NamedTuple):
    """The place in an earlier call's result from which an argument was taken."""

    outcome: "Outcome"
    path: JsonPath


@dataclass(eq=False)
class Outcome:
    """A call, and how it ended. `CommandConsole.observe` makes the call and fills this in."""

    function: HostedFunction
    arguments: dict[str, Any]
    result: Any = None
    """What the function returned."""
    error: BaseException | None = None
    """What it raised instead."""
    failure: Failure | None = None
    """That error as it is reported, or else how the call broke the protocol or the schema."""
    seconds: float = 0.0
    failed_in_clean_up: bool = False
    """The error came from closing the instances and services after the call."""
    breaks_schema: bool = False
    """There is a result, and `failure` says how it breaks the tool's own return schema."""
    exchange: Exchange = field(default_factory=Exchange)
    answers: list[Any] = field(default_factory=list)
    """What a person said to the tool's questions."""
    sources: dict[JsonPath, ResultPart] = field(default_factory=dict)
    """By their paths, the arguments that were written as references, such as the REPL's `_.id`."""

    @cached_property
    def value(self) -> Any:
        """The result as JSON."""
        return any_to_json(self.result, self.function.limits)

    def unwrap(self) -> Any:
        """Return the result, or raise the error."""
        if self.error:
            raise self.error
        return self.result

    def schema_problems(self) -> list[Problem]:
        """List where the result breaks the tool's own return schema."""
        validator = self.function.result_validator
        if validator is None or self.error or is_content(self.result):
            return []
        return validator.result_problems(self.value)

    def check_conformance(self) -> None:
        """Fail it, as a test does, if it breaks the protocol or the tool's return schema."""
        if self.exchange.breaches:
            self.failure = breach(self.exchange.breaches)
            return
        problems = self.schema_problems()
        if problems:
            message = "the result breaks the tool's own return schema"
            self.failure, self.breaks_schema = Failure("result", message, problems), True

    @property
    def is_refused(self) -> bool:
        """Whether the arguments kept the call from reaching the tool."""
        return self.failure is not None and self.failure.kind == "arguments"

    @property
    def can_be_saved(self) -> bool:
        """Whether it is the tool's own answer, not a fault of the settings or an interruption."""
        return self.failure is None or self.failure.kind in ("arguments", "tool")

    @cached_property
    def result_shape(self) -> Shape:
        """What the result is declared to be."""
        if self.function.writes_text and isinstance(self.value, str):
            return Shape.of({"type": "string"})
        return self.function.result_shape

    @property
    def is_declared_text(self) -> bool:
        """Whether a string result is text for certain, though it may look like a decimal."""
        declared = split_metadata(self.function.declared_result)[0]
        return self.function.writes_text or without_none(declared) is str


def reads_as_text(value: str, shape: Shape) -> bool:
    """Return whether a string is free text, to judge by its schema and by how it looks."""
    is_choice = value in shape.choices
    return not (is_choice or shape.is_binary or re.fullmatch(_NOT_TEXT, value))
