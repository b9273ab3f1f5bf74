"""Judging a call's outcome by what its step expects."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from aifn.console.failures import Failure
from aifn.console.items import split_path
from aifn.functions.declaration import shape_of
from aifn.functions.errors import Problem
from aifn.functions.json.shape import Shape
from aifn.functions.secrets import MASK
from aifn.functions.wording import Path, did_you_mean, format_path, is_within, join
from aifn.host.errors import summarize
from aifn.testing.cases.matching import Matcher
from aifn.testing.cases.model import Step, text_of, texts_of
from aifn.testing.cases.values import Values
from aifn.testing.cases.yaml.parse import MistakeError, Node
from aifn.testing.outcomes import Outcome

_MOST_DIFFERENCES = 1000


def judge(step: Step, outcome: Outcome, values: Values, matcher: Matcher) -> Failure | None:
    """Return how an outcome falls short, if it does.

    Raises:
        MistakeError: The expectation could not have failed.
    """
    failure, node = outcome.failure, step.expected
    if failure and failure.kind not in ("arguments", "tool"):
        return failure
    if node and step.expects == "refused":
        return _judge_refusal(node, outcome)
    if node and step.expects == "raises":
        return _judge_exception(node, failure)
    if failure or node is None:
        return failure
    return _judge_result(node, outcome, values, matcher)


def _judge_result(node: Node, outcome: Outcome, values: Values, matcher: Matcher) -> Failure | None:
    shape, actual = outcome.result_shape, outcome.value
    if matcher.is_subset and not (node.text or node.items or node.members):
        raise MistakeError(node.line, "an empty `contains` expects nothing")
    if matcher.is_subset and isinstance(actual, str) and node.text is not None:
        found = matcher.part_of_text(node.text, actual, is_text=outcome.is_text)
    else:
        is_one_item = matcher.is_subset and isinstance(actual, list) and node.items is None
        expected = [values.of(node, shape.child(0))] if is_one_item else values.of(node, shape)
        for path in _places_that_expect_nothing(expected, (), matcher):
            fault = "is empty, or has only ignored keys, so it expects nothing"
            raise MistakeError(
                node.line, f"what is expected of {format_path(path, 'result')} {fault}"
            )
        found = matcher.differences(expected, actual)
    problems = [*itertools.islice(found, _MOST_DIFFERENCES)]
    return Failure("check", "the result is not as expected", problems) if problems else None


def _places_that_expect_nothing(expected: Any, path: Path, matcher: Matcher) -> Iterator[Path]:
    """Under `returns` a nested object still rules out other keys, so only the whole is judged."""
    if not isinstance(expected, dict | list):
        return
    parts = expected.items() if isinstance(expected, dict) else enumerate(expected)
    checked = {key: v for key, v in parts if v == MASK or not matcher.ignores((*path, key))}
    is_exactly_empty = not expected and (isinstance(expected, list) or not matcher.is_subset)
    if not checked and not (is_exactly_empty and not matcher.ignores((*path, "*"))):
        yield path
    for key, value in checked.items():
        if matcher.is_subset or (len(checked) == 1 and value and isinstance(expected, dict)):
            yield from _places_that_expect_nothing(value, (*path, key), matcher)


def _judge_refusal(node: Node, outcome: Outcome) -> Failure | None:
    if not (paths := texts_of(node, "refused")):
        raise MistakeError(node.line, "an empty `refused` expects nothing")
    wanted = f"expected {join([path or 'the arguments' for path in paths], 'and')} to be refused"
    failure = outcome.failure
    if failure is None or not outcome.is_refused:
        return _instead(wanted, "the arguments were taken", failure)
    unknown = unknown_keys(outcome)
    has_others = any(not any(is_within(p.path, path) for path in paths) for p in failure.problems)

    def counts(problem: Problem) -> bool:
        """A slip in the case, or a renamed parameter, gets any tool's arguments refused."""
        if problem.path in unknown:
            return not has_others and (problem.path in paths or not unknown[problem.path])
        is_missing = not _is_given(split_path(problem.path)[0], outcome.arguments)
        return not (is_missing and unknown.keys() - set(paths))

    if all(any(is_within(p.path, path) and counts(p) for p in failure.problems) for path in paths):
        return None
    hint = f" (the tool has no {join([*unknown])})" if unknown else ""
    return Failure("check", f"{wanted}{hint}, but the problems are", failure.problems)


def unknown_keys(outcome: Outcome) -> dict[str, bool]:
    """Find the paths of arguments that the tool does not declare, and if each is a near miss."""
    return dict(_unknown_keys(outcome.arguments, shape_of(outcome.function), ()))


def _unknown_keys(value: Any, shape: Shape, path: Path) -> Iterator[tuple[str, bool]]:
    shape = shape.narrowed_to(value)
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown_keys(item, shape.child(index), (*path, index))
    elif isinstance(value, dict) and "object" in shape.kinds:
        for key, item in value.items():
            unused = () if key in shape.properties else shape.properties.keys() - value.keys()
            is_near_miss = bool(unused and did_you_mean(key, unused))
            if is_near_miss or not shape.child(key).alternatives:
                yield format_path((*path, key)), is_near_miss
            else:
                yield from _unknown_keys(item, shape.child(key), (*path, key))


def _is_given(path: Path, value: Any) -> bool:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return False
    return True


class ExpectedException(NamedTuple):
    """What `raises` says: `Type`, `Type: part of its message`, or a part of the message alone."""

    type_name: str | None
    part: str

    @classmethod
    def read(cls, text: str) -> Self:
        """Split the text of `raises`."""
        name, _, part = text.partition(":")
        if not name.replace(".", "_").isidentifier():
            return cls(None, " ".join(text.split()))
        return cls(name.rpartition(".")[2], " ".join(part.split()))

    def is_met_by(self, error: BaseException) -> bool:
        """Return whether an exception is of the type or a subclass, and has the text."""
        types = [cls.__name__ for cls in type(error).__mro__]
        return self.type_name in (None, *types) and self.part in message_of(error)


def message_of(error: BaseException) -> str:
    """Return an exception's message on one line, without the name of its type."""
    return re.sub(rf"^{re.escape(type(error).__name__)}(: |$)", "", summarize(error))


def _judge_exception(node: Node, failure: Failure | None) -> Failure | None:
    if not (text := text_of(node, "raises")).strip():
        raise MistakeError(node.line, "an empty `raises` expects nothing")
    culprit = failure.culprit if failure and failure.kind == "tool" else None
    if culprit and ExpectedException.read(text).is_met_by(culprit):
        return None
    return _instead(f"expected it to raise {text}", "it returned", failure)


def _instead(wanted: str, success: str, failure: Failure | None) -> Failure:
    if failure is None:
        return Failure("check", f"{wanted}, but {success}")
    happened = f"it raised {failure.message}" if failure.kind == "tool" else failure.message
    return Failure("check", f"{wanted}, but {happened}", failure.problems, failure.trace)
