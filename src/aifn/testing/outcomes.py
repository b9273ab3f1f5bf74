"""Making a call for the sake of what comes of it, be that a result, a refusal or an exception."""

import copy
import itertools
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.console.mismatches import NON_FINITE, mismatches
from aifn.console.preview import converted_arguments
from aifn.functions.callable_function import CallableFunction
from aifn.functions.content import is_content
from aifn.functions.errors import ArgumentError, Problem
from aifn.functions.inspection.signature import split_metadata
from aifn.functions.json_validation import validator_for
from aifn.functions.parameters import without_none
from aifn.functions.results.writer import any_to_json
from aifn.functions.shapes import Shape
from aifn.functions.wording import format_path
from aifn.host.host import Host
from aifn.host.hosted import HostedFunction

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_MOST_PROBLEMS = 10
_LONGEST_MESSAGE = 200
_NOT_TEXT = (
    r"[-+]?\d[\d.]*+(?:[eE][-+]?\d++|/\d++)?"  # A decimal, a fraction or an IP address.
    r"|\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.Z+-]++)?|\d\d:\d\d[\d:.Z+-]*+|-?P(?=.*\d)[\d.YMWDTHS]++"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)


@dataclass
class Outcome:
    """A call, and how it ended."""

    function: HostedFunction
    arguments: dict[str, Any]
    value: Any = None
    """The result, as JSON."""
    failure: Failure | None = None
    breaks_schema: bool = False
    """There is a result, and `failure` says how it breaks the tool's own return schema."""

    @property
    def is_refused(self) -> bool:
        """Whether the arguments kept the call from reaching the tool."""
        return self.failure is not None and self.failure.kind == "arguments"

    @property
    def has_hung(self) -> bool:
        """Whether the call ran out of time."""
        return self.failure is not None and self.failure.kind == "timeout"

    @property
    def can_be_saved(self) -> bool:
        """Whether it is the tool's own answer, not a fault of the settings or an interruption."""
        return self.failure is None or self.failure.kind in ("arguments", "tool")

    @cached_property
    def result_shape(self) -> Shape:
        """What the result is declared to be."""
        is_text = self.function.writes_text and isinstance(self.value, str)
        return Shape.of({"type": "string"} if is_text else self.function.return_json_schema or {})

    @property
    def is_text(self) -> bool:
        """Whether a string result is real text, not the JSON form of a decimal, a date or so."""
        leaf = self.function.find(CallableFunction)
        declared = split_metadata(leaf.result_type.declared)[0] if leaf else None
        is_declared = self.function.writes_text or without_none(declared) is str
        return is_declared or reads_as_text(self.value, self.result_shape)


def reads_as_text(value: str, shape: Shape) -> bool:
    """Return whether a string is free text, to judge by its schema and by how it looks."""
    is_choice = value in shape.choices
    return not (is_choice or shape.is_binary or re.fullmatch(_NOT_TEXT, value))


class Caller:
    """Calls functions, and holds their results to their return schemas."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._validators: WeakKeyDictionary[HostedFunction, Validator] = WeakKeyDictionary()

    def call(
        self,
        function: HostedFunction,
        arguments: dict[str, Any],
        timeout: float | None,
        closing: Host | None,
    ) -> Outcome:
        """Make a call, and close a host with it. Being stopped is raised, not returned."""
        console = self._console
        function.supplied(None)  # New services are registered here, where no event loop runs.
        with console.calling(function, timeout, spins=False):
            try:
                result = console.run(console.invoke(function, copy.deepcopy(arguments), closing))
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt):
                    raise
                return Outcome(function, arguments, failure=console.failure_of(error))
        outcome = Outcome(function, arguments, any_to_json(result, function.limits))
        if not is_content(result) and (problems := self._schema_problems(outcome)):
            message = "the result breaks the tool's own return schema"
            outcome.failure, outcome.breaks_schema = Failure("result", message, problems), True
        return outcome

    def refusal_of(self, function: HostedFunction, arguments: dict[str, Any]) -> Outcome | None:
        """Give the outcome of a call whose arguments would be refused, without making it."""
        self._console.secrets.note(arguments)
        try:
            converted_arguments(function, arguments)
        except ArgumentError as error:
            return Outcome(function, arguments, failure=self._console.failure_of(error))
        return None

    def _schema_problems(self, outcome: Outcome) -> list[Problem]:
        function, schema = outcome.function, outcome.function.return_json_schema
        if schema is None:
            return []
        if function not in self._validators:
            self._validators[function] = validator_for(schema)
        value = _with_non_finite(outcome.value, outcome.result_shape)
        errors = [*itertools.islice(self._validators[function].iter_errors(value), _MOST_PROBLEMS)]
        return (errors and mismatches(outcome.value, schema)) or [*map(self._problem, errors)]

    def _problem(self, error: Any) -> Problem:
        from jsonschema.exceptions import best_match

        deepest = best_match([error])
        message = self._console.secrets.conceal(deepest.message)[-_LONGEST_MESSAGE:]
        return Problem(format_path(tuple(deepest.absolute_path), "result"), message)


def _with_non_finite(value: Any, shape: Shape) -> Any:
    """Let the three words that stand for a float count as numbers."""
    if isinstance(value, str):
        is_number = value in NON_FINITE and "number" in shape.kinds and "string" not in shape.kinds
        return float(value) if is_number else value
    if isinstance(value, dict):
        shape = shape.narrowed_to(value)
        return {key: _with_non_finite(item, shape.child(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_non_finite(item, shape.child(index)) for index, item in enumerate(value)]
    return value
