"""Judging a call's outcome by what its step expects."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

from aifn.common.errors import Problem, ToolError, raised_in_set_up, summarize
from aifn.common.secrets import MASK, Secrets
from aifn.common.wording import JsonPath, did_you_mean, format_path, is_within, join
from aifn.console.failures import Failure
from aifn.console.items import split_path
from aifn.console.outcome import Outcome
from aifn.functions.declaration import shape_of
from aifn.functions.exchange import CrashError, HTTPError
from aifn.schema.shape import Shape
from aifn.testing import tokens
from aifn.testing.cases.model import Step
from aifn.testing.matching.comparison import Comparison
from aifn.testing.matching.differences import as_problem
from aifn.testing.matching.matchers import Has, Matcher, Predicate
from aifn.testing.matching.values import ANYTHING, Values
from aifn.testing.yaml.parse import MistakeError, Node, one_or_many, text_of

_MOST_DIFFERENCES = 1000
_BLOCK = {"type": "object", "properties": {"text": {"type": "string"}}}
_REPLY = Shape.of({"type": "object", "properties": {"content": {"type": "array", "items": _BLOCK}}})
_MESSAGE = {"type": "object", "properties": {"method": {"type": "string"}}}
_REPORTED = {
    "notified": Shape.of({"type": "array", "items": _MESSAGE}),
    "stderr": Shape.of({"type": "string"}),
}
_NOTIFICATIONS = (
    *("cancelled", "message", "progress", "resources/updated", "tasks", "tasks/status"),
    *("prompts/list_changed", "resources/list_changed", "tools/list_changed"),
)
_QUESTIONS = ("elicitation/create", "roots/list", "sampling/createMessage")
_METHODS = {n: f"notifications/{n}" for n in _NOTIFICATIONS} | {q: q for q in _QUESTIONS}


def judge(step: Step, outcome: Outcome, values: Values, secrets: Secrets) -> Failure | None:
    """Return how an outcome falls short, if it does.

    Raises:
        MistakeError: The expectation could not have failed.
    """
    failure, node = outcome.failure, step.expected
    if failure and failure.kind not in ("arguments", "tool"):
        return failure
    if step.reply:
        fault = _judge_reply(step.reply, step, outcome, values, secrets)
        # An error is a success only if the reply, or another key, expects one.
        if fault or (node is None and "isError" in (step.reply.members or ())):
            return fault
    if node and step.expects == "refused":
        return _judge_refusal(_texts(node, values), node.line, outcome)
    if node and step.expects == "raises":
        return _judge_exception(_text(node, values), node.line, failure)
    if failure or node is None:
        return failure
    rules = step.comparison
    read = values.part_of if rules.is_subset else values.of
    expected = read(node, outcome.result_shape)
    if isinstance(expected, Has) and isinstance(outcome.value, str):
        expected = replace(expected, is_text=outcome.is_declared_text)
    _refuse_empty(node, "contains", expected, outcome.value, rules, "result")
    problems = _problems(rules, expected, outcome.value, "result", secrets)
    return Failure("check", "the result is not as expected", problems) if problems else None


def over_budget(step: Step, outcome: Outcome) -> Failure | None:
    """Return how a result exceeds `max-tokens`, if it does."""
    if step.max_tokens is None:
        return None
    [cost] = tokens.count([tokens.text_of_result(outcome.value, outcome.function.limits)])
    message = f"the result takes {cost:,} tokens, and max-tokens is {step.max_tokens:,}"
    return Failure("check", message) if cost > step.max_tokens else None


def judge_reports(
    step: Step, reported: dict[str, Any], values: Values, secrets: Secrets
) -> Failure | None:
    """Return how a server's notifications or its standard error fall short, if they do."""
    rules = replace(step.comparison, ignore=[], is_subset=True)
    for key, node in step.reports.items():
        expected = values.part_of(node, _REPORTED[key])
        if isinstance(expected, Has):
            expected = replace(expected, is_text=key == "stderr")
        _refuse_empty(node, key, expected, reported[key], rules, key)
        if key == "notified":
            _refuse_misspelt_methods(node, {each["method"] for each in reported[key]})
        problems = _problems(rules, expected, reported[key], key, secrets)
        if problems:
            return Failure("check", f"`{key}` is not as expected", problems)
    return None


def _refuse_misspelt_methods(node: Node, sent: set[str]) -> None:
    """No server sends such a method, so under `!not` it could never fail."""
    method, known = (node.members or {}).get("method"), (*sent, *_METHODS.values())
    for item in node.items or ():
        _refuse_misspelt_methods(item, sent)
    if method and method.text and not method.marker and method.text not in known:
        name = re.sub(r"^notifications?/", "", method.text)
        for short, meant in _METHODS.items():
            if did_you_mean(name, [short], likeness=0.9):
                fault = f'MCP has no method "{method.text}"; did you mean "{meant}"?'
                raise MistakeError(method.line, fault)


def _problems(
    rules: Comparison, expected: Any, actual: Any, label: str, secrets: Secrets
) -> list[Problem]:
    found = itertools.islice(rules.differences(expected, actual), _MOST_DIFFERENCES)
    return [as_problem(each, secrets, label) for each in found]


def _judge_reply(
    node: Node, step: Step, outcome: Outcome, values: Values, secrets: Secrets
) -> Failure | None:
    if not outcome.function.is_mcp:
        fault = f"`reply` works only with MCP tools, and {step.tool} is not one"
        raise MistakeError(node.line, fault)
    reply = outcome.exchange.reply
    if reply is None:
        return outcome.failure
    rules, expected = replace(step.comparison, ignore=[], is_subset=True), values.of(node, _REPLY)
    for _ in _places_that_expect_nothing(expected, reply, (), rules):
        raise MistakeError(node.line, "an empty object in `reply` expects nothing")
    problems = _problems(rules, expected, {"isError": False} | reply, "reply", secrets)
    return Failure("check", "the reply is not as expected", problems) if problems else None


def _refuse_empty(
    node: Node, key: str, expected: Any, actual: Any, rules: Comparison, label: str
) -> None:
    is_contains = rules.is_subset and isinstance(expected, Has)
    if is_contains and (node.is_empty or expected.operand in ("", [], {})):
        raise MistakeError(node.line, f"an empty `{key}` expects nothing")
    if _is_anything(expected):
        raise MistakeError(node.line, "`!is anything` alone expects nothing")
    for path in _places_that_expect_nothing(expected, actual, (), rules):
        fault = "is empty, or has only ignored keys, so it expects nothing"
        raise MistakeError(node.line, f"what is expected of {format_path(path, label)} {fault}")


def _is_anything(expected: Any) -> bool:
    match expected:
        case Matcher("is", "anything"):
            return True
        case Matcher("all", operands):
            return all(map(_is_anything, operands))
        case Matcher("not", operands):
            inner = [each.operand for each in operands if getattr(each, "tag", "") == "not"]
            return len(inner) == len(operands) and all(any(map(_is_anything, i)) for i in inner)
    return False


def _texts(node: Node, values: Values) -> list[str]:
    value = values.of(node, ANYTHING) if node.marker else None
    if isinstance(value, list):
        return [*map(str, value)]
    return [_text(each, values) for each in one_or_many(node)]


def _text(node: Node, values: Values) -> str:
    """Read the text of `raises`, or one path of `refused`, with its variables filled in."""
    text = values.text(node) if node.marker else None
    return text_of(node, "this expectation") if text is None else text


def _places_that_expect_nothing(
    expected: Any, actual: Any, path: JsonPath, rules: Comparison
) -> Iterator[JsonPath]:
    """Under `returns` a nested object still rules out other keys, so only the whole is judged."""
    if isinstance(expected, Has):
        is_one_item = isinstance(actual, list) and not isinstance(expected.operand, list)
        inner = [expected.as_item] if is_one_item else expected.operand
        yield from _places_that_expect_nothing(inner, None, path, rules.as_subset)
    elif isinstance(expected, Matcher) and expected.tag == "equals":
        yield from _places_that_expect_nothing(expected.operand, actual, path, rules.as_whole)
    elif isinstance(expected, Matcher) and not isinstance(expected, Predicate):
        for each in [expected.operand] if expected.tag == "json" else expected.operand:
            yield from _places_that_expect_nothing(each, actual, path, rules)
    if not isinstance(expected, dict | list):
        return
    parts = expected.items() if isinstance(expected, dict) else enumerate(expected)
    checked = {key: v for key, v in parts if v == MASK or not rules.ignores((*path, key))}
    is_exactly_empty = not expected and (isinstance(expected, list) or not rules.is_subset)
    if not checked and not (is_exactly_empty and not rules.ignores((*path, "*"))):
        yield path
    for key, value in checked.items():
        if rules.is_subset or (len(checked) == 1 and value and isinstance(expected, dict)):
            yield from _places_that_expect_nothing(value, None, (*path, key), rules)


def _judge_refusal(paths: list[str], line: int, outcome: Outcome) -> Failure | None:
    if not paths:
        raise MistakeError(line, "an empty `refused` expects nothing")
    wanted = f"expected {join([path or 'the arguments' for path in paths], 'and')} to be refused"
    failure = _servers_refusal(paths, outcome) or outcome.failure
    if failure is None or failure.kind != "arguments":
        return _unmet(wanted, "the arguments were accepted", failure)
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


def refused_by_server(outcome: Outcome) -> list[Problem]:
    """List the problems for which a server refused a call, if `refused` could expect them."""
    problems = outcome.exchange.ruled_out
    paths = [problem.path for problem in problems]
    return problems if paths and _judge_refusal(paths, 0, outcome) is None else []


def _servers_refusal(paths: list[str], outcome: Outcome) -> Failure | None:
    """A server's error refuses the paths that it names, and with -32602 any invalid one."""
    exchange = outcome.exchange
    if exchange.refusal is None or outcome.failure is None:
        return None
    keys = {p: [s for s in split_path(p)[0] if isinstance(s, str)][-1:] for p in paths}
    named = [path for path in paths if any(map(exchange.refusal_names, keys[path]))]
    problems = [*exchange.ruled_out, *(Problem(path, outcome.failure.message) for path in named)]
    return Failure("arguments", outcome.failure.message, problems) if problems else None


def unknown_keys(outcome: Outcome) -> dict[str, bool]:
    """Find the paths of arguments that the tool does not declare, and if each is a near miss."""
    return dict(_unknown_keys(outcome.arguments, shape_of(outcome.function), ()))


def _unknown_keys(value: Any, shape: Shape, path: JsonPath) -> Iterator[tuple[str, bool]]:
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


def _is_given(path: JsonPath, value: Any) -> bool:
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

    @property
    def status(self) -> str:
        """The digits with which the part begins."""
        return "".join(itertools.takewhile(str.isdigit, self.part))

    def is_met_by(self, error: BaseException) -> bool:
        """Return whether an exception is of the type or a subclass, and has the text."""
        types = [None, *(cls.__name__ for cls in type(error).__mro__)]
        if isinstance(error, HTTPError):  # The tool never ran, so nothing vaguer will do.
            types = ["HTTPError"] if self.status in ("", str(error.status)) else []
        return self.type_name in types and self.part in message_of(error)


def expects_http_error(step: Step, values: Values) -> bool:
    """Return whether a step expects that a server will not let it in."""
    with contextlib.suppress(MistakeError, KeyError):  # A variable has yet to be captured.
        if step.expected and step.expects == "raises":
            return ExpectedException.read(_text(step.expected, values)).type_name == "HTTPError"
    return False


def type_name_of(error: BaseException | None) -> str:
    """Return the name by which `raises` knows an exception. MCP has only one kind of error."""
    return "ToolError" if isinstance(error, CrashError) else type(error).__name__


def message_of(error: BaseException) -> str:
    """Return an exception's message on one line, without the name of its type."""
    return re.sub(rf"^{re.escape(type(error).__name__)}(: |$)", "", summarize(error))


def _judge_exception(text: str, line: int, failure: Failure | None) -> Failure | None:
    if not text.strip():
        raise MistakeError(line, "an empty `raises` expects nothing")
    exception = failure.exception if failure and failure.kind == "tool" else None
    expected = ExpectedException.read(text)
    if not (failure and exception and expected.is_met_by(exception)):
        return _unmet(f"expected it to raise {text}", "it returned", failure)
    if raised_in_set_up(exception) and not expected.part and not isinstance(exception, ToolError):
        # A missing variable in a constructor is a `KeyError` too.
        message = (
            f"{failure.message} was raised by a constructor or a dependency, so the tool never "
            f'ran; if that is the test, add a part of the message, as in `raises: "{text}: …"`'
        )
        return Failure("check", message, trace=failure.trace)
    return None


def _unmet(wanted: str, success: str, failure: Failure | None) -> Failure:
    if failure is None:
        return Failure("check", f"{wanted}, but {success}")
    happened = f"it raised {failure.message}" if failure.kind == "tool" else failure.message
    return Failure("check", f"{wanted}, but {happened}", failure.problems, failure.trace)
