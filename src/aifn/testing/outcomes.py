"""Making a call for the sake of what comes of it, be that a result, a refusal or an exception."""

import copy
import re
import sys
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from aifn.console.answering import Answer, ScriptedClient
from aifn.console.console import Console
from aifn.console.failures import Failure, breach
from aifn.console.preview import converted_arguments
from aifn.functions.client import called_by
from aifn.functions.content import is_content
from aifn.functions.errors import ArgumentError, Problem
from aifn.functions.exchange import Exchange
from aifn.functions.function import CallableFunction
from aifn.functions.json.shape import Shape
from aifn.functions.json.validate import JsonValidator
from aifn.functions.results.projector import any_to_json
from aifn.functions.signature.parameter import without_none
from aifn.functions.signature.reading import split_metadata
from aifn.functions.wording import Path
from aifn.host.host import Host
from aifn.host.hosted import HostedFunction

_NOT_TEXT = (
    r"[-+]?\d[\d.]*+(?:[eE][-+]?\d++|/\d++)?"  # A decimal, a fraction or an IP address.
    r"|\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.Z+-]++)?|\d\d:\d\d[\d:.Z+-]*+|-?P(?=.*\d)[\d.YMWDTHS]++"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)


class Source(NamedTuple):
    """The place in an earlier call's result from which an argument was taken."""

    outcome: "Outcome"
    path: Path


@dataclass(eq=False)
class Outcome:
    """A call, and how it ended."""

    function: HostedFunction
    arguments: dict[str, Any]
    value: Any = None
    """The result, as JSON."""
    failure: Failure | None = None
    breaks_schema: bool = False
    """There is a result, and `failure` says how it breaks the tool's own return schema."""
    is_invalid: bool = False
    """The arguments were made to break the schema."""
    exchange: Exchange = field(default_factory=Exchange)
    answers: list[Any] = field(default_factory=list)
    """What a person said to the tool's questions."""
    sources: dict[Path, Source] = field(default_factory=dict)
    """By their paths, the arguments that were written as references, such as the REPL's `_.id`."""

    @property
    def is_refused(self) -> bool:
        """Whether the arguments kept the call from reaching the tool."""
        return self.failure is not None and self.failure.kind == "arguments"

    @property
    def is_served(self) -> bool:
        """Whether the tool is an MCP server's, which is then the judge of its arguments."""
        return is_served(self.function)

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
        if self.function.writes_text and isinstance(self.value, str):
            return Shape.of({"type": "string"})
        return self.function.result_shape

    @property
    def is_declared_text(self) -> bool:
        """Whether a string result is text for certain, though it may look like a decimal."""
        leaf = self.function.find(CallableFunction)
        declared = split_metadata(leaf.result_type.declared)[0] if leaf else None
        return self.function.writes_text or without_none(declared) is str


def is_served(function: HostedFunction) -> bool:
    """Return whether a function is an MCP server's, in this process or another."""
    if function.find(CallableFunction):
        return False
    from aifn.remote.mcp_functions import McpFunction

    return function.find(McpFunction) is not None


def reads_as_text(value: str, shape: Shape) -> bool:
    """Return whether a string is free text, to judge by its schema and by how it looks."""
    is_choice = value in shape.choices
    return not (is_choice or shape.is_binary or re.fullmatch(_NOT_TEXT, value))


class Caller:
    """Calls functions, and holds their results to their return schemas."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._validators: WeakKeyDictionary[HostedFunction, JsonValidator] = WeakKeyDictionary()

    def call(
        self,
        function: HostedFunction,
        arguments: dict[str, Any],
        timeout: float | None,
        closing: Host | None,
        answers: list[Answer] | None = None,
    ) -> Outcome:
        """Make a call, and close a host with it. Being stopped is raised, not returned."""
        console, client = self._console, ScriptedClient(answers)
        outcome = Outcome(function, arguments, exchange=Exchange(is_checked=False))
        function.supplied(None)  # New services are registered here, where no event loop runs.
        with console.calling(function, timeout, spins=False), outcome.exchange, called_by(client):
            try:
                result = console.run(console.invoke(function, copy.deepcopy(arguments), closing))
            except BaseException as error:
                if isinstance(error, KeyboardInterrupt):
                    raise
                outcome.failure = console.failure_of(error)
        for note in outcome.exchange.notes:
            print(f"note: {note}", file=sys.stderr)
        if not outcome.failure:
            outcome.value = any_to_json(result, function.limits)
            if not is_content(result) and (problems := self._schema_problems(outcome)):
                message = "the result breaks the tool's own return schema"
                outcome.failure, outcome.breaks_schema = Failure("result", message, problems), True
        if outcome.exchange.breaches:
            outcome.failure = breach(outcome.exchange.breaches)
        elif (faults := client.faults()) and not outcome.is_refused:
            outcome.failure = Failure("check", "; ".join(faults))
        return outcome

    def refusal_of(self, function: HostedFunction, arguments: dict[str, Any]) -> Outcome | None:
        """Give the outcome of a call whose arguments would be refused, without making it."""
        if is_served(function):
            return None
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
            self._validators[function] = JsonValidator(schema)
        return self._validators[function].result_problems(outcome.value)
