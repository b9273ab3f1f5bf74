"""Holding what came of a call against what its step expects."""

import itertools
from typing import Any

from aifn.console.failures import Failure
from aifn.functions.shapes import Shape
from aifn.functions.wording import is_within, join
from aifn.testing.cases.matching import Matcher
from aifn.testing.cases.model import Step, text_of, texts_of
from aifn.testing.cases.nodes import MistakeError, Node
from aifn.testing.cases.values import Values
from aifn.testing.outcomes import Outcome

_MOST_DIFFERENCES = 1000


def judge(step: Step, outcome: Outcome, values: Values, matcher: Matcher) -> Failure | None:
    """Give the way in which an outcome falls short, if it does."""
    failure, node = outcome.failure, step.expected
    if failure and failure.kind not in ("arguments", "tool"):
        return failure
    if node and step.expects == "refused":
        return _judge_refusal(texts_of(node, "refused"), failure)
    if node and step.expects == "raises":
        return _judge_exception(text_of(node, "raises"), failure)
    if failure or node is None:
        return failure
    expected = expected_value(node, outcome, values, matcher.is_subset)
    if matcher.is_subset and isinstance(expected, dict) and matcher.matches(expected, {}, ()):
        raise MistakeError(node.line, "all that `contains` has is ignored, so it expects nothing")
    found = [*itertools.islice(matcher.differences(expected, outcome.value), _MOST_DIFFERENCES)]
    return Failure("check", "the result is not as expected", found) if found else None


def expected_value(node: Node, outcome: Outcome, values: Values, is_subset: bool) -> Any:
    """Read what a result should be or contain. A list may be said to contain one item."""
    shape: Shape = outcome.result_shape
    if is_subset and not (node.text or node.items or node.members):
        raise MistakeError(node.line, "an empty `contains` expects nothing")
    if is_subset and isinstance(outcome.value, list) and node.items is None:
        return [values.of(node, shape.child(0))]
    is_part_of_text = is_subset and isinstance(outcome.value, str) and node.text is not None
    return node.text if is_part_of_text else values.of(node, shape)


def _judge_refusal(paths: list[str], failure: Failure | None) -> Failure | None:
    wanted = f"expected {join([path or 'the arguments' for path in paths], 'and')} to be refused"
    if failure is None or failure.kind != "arguments":
        return _instead(wanted, "the arguments were taken", failure)
    found = [[each for each in failure.problems if is_within(each.path, path)] for path in paths]
    # An unknown key among other problems is more likely a parameter that has been renamed.
    is_renamed = any(all(each.message.startswith("unknown key") for each in at) for at in found)
    if all(found) and not (is_renamed and set(failure.problems) - {p for at in found for p in at}):
        return None
    return Failure("check", f"{wanted}, but the problems are", failure.problems)


def _judge_exception(text: str, failure: Failure | None) -> Failure | None:
    """Read `Type`, `Type: part of its message`, or a part of the message alone."""
    name, _, part = text.partition(":")
    if not name.replace(".", "_").isidentifier():
        name, part = "BaseException", text
    if not text.strip():
        return Failure("check", "an empty `raises` expects nothing")
    if failure and failure.kind == "tool":
        types = [cls.__name__ for cls in type(failure.culprit).__mro__]
        if name.rpartition(".")[2] in types and " ".join(part.split()) in " ".join(
            failure.message.split()
        ):
            return None
    return _instead(f"expected it to raise {text}", "it returned", failure)


def _instead(wanted: str, success: str, failure: Failure | None) -> Failure:
    if failure is None:
        return Failure("check", f"{wanted}, but {success}")
    happened = f"it raised {failure.message}" if failure.kind == "tool" else failure.message
    return Failure("check", f"{wanted}, but {happened}", failure.problems, failure.trace)
