"""Comparing a model's reply with the calls that an eval expects."""

import contextlib
import copy
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal, NamedTuple

from aifn.chat.loop import read_arguments
from aifn.chat.messages import ChatResponse, FunctionCallContent
from aifn.common.errors import ArgumentError
from aifn.common.secrets import Secrets
from aifn.functions.declaration import shape_of
from aifn.schema.shape import Shape
from aifn.testing.evals.files import Eval, Expected, received
from aifn.testing.matching.comparison import Comparison, Difference, pair_in_any_order
from aifn.testing.matching.differences import as_problem
from aifn.testing.matching.matchers import holds_matcher

_EXACTLY = Comparison([], None, is_subset=False)
_BY_VALUE = Comparison([], 0, is_subset=False)


class Miss(NamedTuple):
    """One way in which a reply was wrong."""

    kind: Literal["wrong tool", "wrong argument", "refused", "no call", "extra call"]
    message: str
    expected: str = ""
    called: str = ""


def misses(each: Eval, reply: ChatResponse, secrets: Secrets) -> list[Miss]:
    """List what is wrong with a reply. Its calls may come in any order."""
    if reply.refusal:
        return [Miss("no call", f"the model gave no answer: {secrets.conceal(reply.refusal)}")]
    calls = [_ModelCall(call, each) for message in reply.messages for call in message.calls]
    unplaced, free = pair_in_any_order(
        [range(len(calls))] * len(each.calls),
        len(calls),
        lambda wanted, at: calls[at].meets(each.calls[wanted]),
    )
    return [*_explained([each.calls[i] for i in unplaced], [calls[i] for i in free], secrets)]


def _explained(
    wanted: list[Expected], spare: list["_ModelCall"], secrets: Secrets
) -> Iterator[Miss]:
    uncalled = []
    for expected in wanted:
        near = [call for call in spare if call.name == expected.tool]
        if not near:
            uncalled.append(expected.tool)
            continue
        call = min(near, key=lambda each: len(each.differences(expected)))
        spare.remove(call)
        if call.refusal:
            reason = secrets.conceal(call.refusal)
            yield Miss("refused", f"{call.name} would refuse its arguments: {reason}")
        for difference in call.differences(expected):
            path, message = as_problem(difference, secrets, "arguments")
            yield Miss("wrong argument", f"{call.name} {path}: {message}")
    for tool, call in zip(uncalled, spare, strict=False):
        yield Miss("wrong tool", f"called {call.name} instead of {tool}", tool, call.name)
    yield from (Miss("no call", f"did not call {tool}", tool) for tool in uncalled[len(spare) :])
    for call in spare[len(uncalled) :]:
        yield Miss("extra call", f"called {call.name}, which was not expected", called=call.name)


class _ModelCall:
    """A call that the model made, with its arguments as the tool would get them."""

    def __init__(self, call: FunctionCallContent, each: Eval) -> None:
        self.name, self.refusal = call.name, ""
        self._rules = Comparison([], each.tolerance, is_subset=False)
        if call.name in each.tools:
            self._function = each.tools[call.name]
            self._shape = shape_of(self._function)
            try:
                self._sent = read_arguments(call, self._function)
                self._received = received(self._function, self._sent)
            except ArgumentError as error:
                self.refusal = " ".join(str(error).split())

    def meets(self, expected: Expected) -> bool:
        return self.name == expected.tool and not (self.refusal or self.differences(expected))

    def differences(self, expected: Expected) -> list[Difference]:
        if self.refusal:
            return []
        wanted = {key: self._converted(key, value) for key, value in expected.arguments.items()}
        found = self._rules.differences(wanted, self._received)
        return [each for each in found if not self._is_harmless(each)]

    def _converted(self, key: str, value: Any) -> Any:
        """An expected value is converted too, since a date or a decimal has several spellings."""
        with contextlib.suppress(ArgumentError):
            if not holds_matcher(value):
                return received(self._function, self._sent | {key: value}).get(key, value)
        return value

    def _is_harmless(self, difference: Difference) -> bool:
        kind, path, expected, actual, _ = difference
        if kind == "unequal":
            return _is_same_value(expected, actual, self._shape.at(path, self._received))
        holders = self._shape.at(path[:-1], self._received).alternatives
        nodes = (holder.get("properties", {}).get(path[-1]) for holder in holders)
        defaults = [
            node["default"] for node in nodes if isinstance(node, dict) and "default" in node
        ]
        if kind == "missing":
            return any(self._rules.matches(expected, each, path) for each in defaults)
        is_default = any(_EXACTLY.matches(each, actual, path) for each in defaults)
        return kind == "extra" and (is_default or self._changes_nothing(path))

    def _changes_nothing(self, path: tuple[str | int, ...]) -> bool:
        """Recognise a default that the schema does not state, such as that of a factory."""
        with contextlib.suppress(ArgumentError, LookupError, TypeError):
            sent: Any = self._sent
            got: Any = self._received
            for step in path[:-1]:
                sent, got = sent[step], got[step]
            if isinstance(sent, dict) and path[-1] not in sent:
                return set(sent) <= set(got)  # Or it may have been sent under an alias.
            return _EXACTLY.matches(
                received(self._function, _without(self._sent, path)), self._received, ()
            )
        return False


def _is_same_value(one: Any, other: Any, shape: Shape) -> bool:
    """A decimal and an instant are written as text, which can differ where they are equal."""
    if any(node.get("format") == "date-time" for node in shape.alternatives):
        with contextlib.suppress(TypeError, ValueError):
            return datetime.fromisoformat(one) == datetime.fromisoformat(other)
    return "number" in shape.kinds and _BY_VALUE.matches(one, other, ())


def _without(value: Any, path: tuple[str | int, ...]) -> Any:
    """Copy a value without one part. Raise `LookupError` if it has no such part."""
    value = copy.copy(value)
    if path[1:]:
        value[path[0]] = _without(value[path[0]], path[1:])
    else:
        del value[path[0]]
    return value
