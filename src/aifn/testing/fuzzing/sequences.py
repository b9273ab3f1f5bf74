"""Sequences of calls that share state. Each has a new process, and a fresh copy of the project."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

from aifn.console.failures import Failure
from aifn.console.supervisor import Child, Supervisor
from aifn.testing.cases.model import Capture
from aifn.testing.fuzzing.clues import plant_samples
from aifn.testing.fuzzing.model import Answer, Arguments, FuzzCall, Reference, Step
from aifn.testing.fuzzing.sandbox import Sandbox
from aifn.testing.fuzzing.worker import Catalog, Describe, MakeCall, serve


class SequenceOverError(Exception):
    """No further call can be made: the process has gone, or the time is up."""


class CallSequence:
    """The calls that one child process has made so far."""

    def __init__(self, child: Child, timeout: float) -> None:
        self.calls: list[FuzzCall] = []
        self.on_call: Callable[[CallSequence], object] = lambda _: None
        """Is told of each call, whoever made it. It may raise `SequenceOverError`."""
        self._child = child
        self._messages = child.messages()
        self._timeout = timeout
        self._made: dict[Step, FuzzCall] = {}

    @property
    def is_over(self) -> bool:
        """Whether the process has gone."""
        return self._child.death is not None

    def describe(self) -> Catalog:
        """List the tools."""
        catalog: Catalog | None = self._ask(Describe())
        if catalog is None:
            raise self._child.death or Failure("loading", "the tools could not be loaded")
        return catalog

    def call(self, step: Step) -> FuzzCall:
        """Make a call, with each referenced argument taken from this sequence's own results."""
        if self._child.death:
            raise SequenceOverError
        arguments = self._resolved(step)
        answer = self._ask(MakeCall(step.tool.target, arguments, self._timeout)) or self._death()
        call = self._made[step] = FuzzCall(step, arguments, answer)
        self.calls.append(call)
        self.on_call(self)
        return call

    def _ask(self, request: object) -> Any:
        self._child.send(request)
        return next(self._messages, None)

    def _death(self) -> Answer:
        death = self._child.death
        if death is None or death.kind == "interrupted":
            raise death or SequenceOverError
        if death.kind == "timeout":
            return Answer("hang", failure=death)
        return Answer("crash", failure=dataclasses.replace(death, kind="tool"))

    def _resolved(self, step: Step) -> Arguments:
        arguments = copy.deepcopy(step.arguments) if step.references else step.arguments
        for (*way, last), reference in step.references.items():
            holder: Any = arguments
            for key in way:
                holder = holder[key]
            for value in self._referenced(reference):
                # An id may be a number to one tool and a text to another.
                is_number = type(holder[last]) is int and str(value).isdecimal()
                holder[last] = int(value) if is_number else str(value)
        return arguments

    def _referenced(self, reference: Reference) -> list[Any]:
        """Return the value in a list, which is empty if this sequence has none."""
        earlier = self._made.get(reference.step)
        found = Capture("", [reference.path]).find(earlier.answer.value) if earlier else []
        if found and reference.pattern:
            return Capture.read(reference.pattern, is_regex=True).find(found[0])
        return found


@dataclasses.dataclass
class Sequences:
    """Starts sequences, one at a time."""

    supervisor: Supervisor
    sandbox: Sandbox
    targets: list[str]
    timeout: float
    _child: Child | None = None

    def start(self) -> CallSequence:
        """End the current sequence, and begin another."""
        if self._child:
            self._child.kill()
        self.sandbox.reset()
        plant_samples(self.sandbox.start)
        self._child = self.supervisor.start(functools.partial(serve, self.targets, self.sandbox))
        return CallSequence(self._child, self.timeout)

    def replay(self, steps: Iterable[Step]) -> list[FuzzCall]:
        """Make some calls from a fresh start, as far as the process lives."""
        sequence = self.start()
        for step in steps:
            try:
                sequence.call(step)
            except SequenceOverError:
                break
        return sequence.calls
