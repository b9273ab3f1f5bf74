"""What a Python tool's own code tells a search: its constants, and which lines a call has run."""

import contextlib
import dis
import enum
import functools
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from re import _parser
from types import CodeType, FrameType
from typing import Any

from aifn.functions.base import AIFunction
from aifn.testing.fuzzing.edges import may_be_real
from aifn.testing.fuzzing.endings import error_in

_MOST_FUNCTIONS = 50
_MOST_CONSTANTS = 60
_MOST_REPEATS = 200
_MOST_TRACED_LINES = 20_000
"""Tracing slows a loop down, which must not pass for a hang."""
_ROUTINE = (
    LookupError,
    ValueError,
    FileNotFoundError,
    StopIteration,
    StopAsyncIteration,
    GeneratorExit,
)
"""Exceptions by which code ends a loop, or asks whether something is there or is well formed."""
_REFLECTION = frozenset(["locals", "vars", "eval", "exec", "currentframe", "_getframe"])
"""With these, code can read a variable without naming it."""
_LOOKS_LIKE_REGEX = re.compile(r"\\[dws]|\[\w-\w")


class ToolCode:
    """A tool's function, and those in its file that it names. It is empty for a remote tool."""

    def __init__(self, function: AIFunction) -> None:
        self._codes: dict[CodeType, None] = {}
        self._values: list[Any] = []
        inner = function.underlying
        for attribute in ("function", "func", "fn"):  # A partial's, or a framework's.
            inner = getattr(inner, attribute, None) or inner
        self._add(inspect.unwrap(inner) if callable(inner) else None)
        self.file = next((code.co_filename for code in self._codes), None)
        is_bare = self._codes and not hasattr(inner, "__wrapped__")  # A decorator may read them.
        self.unread = _unread_parameters(inner.__code__) if is_bare else frozenset()

    def _add(self, function: Any) -> None:
        code = getattr(function, "__code__", None)
        if (
            not isinstance(code, CodeType)
            or code in self._codes
            or len(self._codes) > _MOST_FUNCTIONS
        ):
            return
        owner = function.__globals__.get(function.__qualname__.partition(".")[0])
        known = {**function.__globals__, **(vars(owner) if isinstance(owner, type) else {})}
        for each in _nested(code):
            self._codes[each] = None
            self._values += (v for v in each.co_consts if v is not function.__doc__)
            # From Python 3.14, a small integer is in its instruction and not among the constants.
            steps = dis.get_instructions(each)
            self._values += (step.argval for step in steps if step.opname == "LOAD_SMALL_INT")
            for value in (known[name] for name in each.co_names if name in known):
                if getattr(getattr(value, "__code__", None), "co_filename", "") == code.co_filename:
                    self._add(value)
                else:
                    self._values.append(value)

    def constants(self) -> list[Any]:
        """List the texts and numbers in the code, and in the tables that it reads."""
        found = (each for value in self._values for each in _scalars(value, levels=2))
        return [*dict.fromkeys(found)][:_MOST_CONSTANTS]

    def lines(self) -> set[int]:
        """Return the lines that a call could run."""
        lines = {line for code in self._codes for _, _, line in code.co_lines() if line}
        return lines - {code.co_firstlineno for code in self._codes}

    @contextlib.contextmanager
    def tracing(self) -> Iterator[tuple[set[int], list[BaseException]]]:
        """Gather the lines that this thread runs in a block, and the failures that they meet."""
        lines, errors, budget = set[int](), list[BaseException](), iter(range(_MOST_TRACED_LINES))

        def trace(frame: FrameType, event: str, details: Any) -> Any:
            if frame.f_code.co_filename != self.file:
                return None
            lines.add(frame.f_lineno)
            if event == "exception" and not issubclass(details[0], _ROUTINE):
                errors.append(details[1])
            if next(budget, None) is None:
                sys.settrace(None)
            return trace

        before = sys.gettrace()
        sys.settrace(trace if self.file else before)
        try:
            yield lines, errors
        finally:
            sys.settrace(before)


def _unread_parameters(code: CodeType) -> frozenset[str]:
    if not _REFLECTION.isdisjoint(code.co_names):
        return frozenset()
    # One instruction may load two variables, and then has a pair of names.
    steps = (step for step in dis.get_instructions(code) if "_FAST" in step.opname)
    named = (step.argval if isinstance(step.argval, tuple) else [step.argval] for step in steps)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return frozenset(parameters).difference(code.co_cellvars, *named)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        yield from _nested(each) if isinstance(each, CodeType) else ()


@functools.cache
def shortest_match(pattern: Any) -> list[str]:
    """List a text that gets past a pattern, with each of its optional groups absent."""
    # Hypothesis could find one, but takes seconds to index Unicode in a child that has no cache.
    with contextlib.suppress(re.error, RecursionError, OverflowError, TypeError):
        text = "".join(_shortest(_parser.parse(getattr(pattern, "pattern", pattern))))
        return [text] if re.fullmatch(pattern, text) and not may_be_real(text) else []
    return []


def _shortest(parts: Any) -> Iterator[str]:
    """Spell a parsed pattern, with each repeat at its least and the first of each choice."""
    for operator, operand in parts:
        match operator.name:
            case "LITERAL":
                yield chr(operand)
            case "ANY" | "NOT_LITERAL" | "NEGATE":
                yield "a"
            case "IN":
                yield from _shortest(operand[:1])
            case "RANGE":
                yield chr(operand[0])
            case "CATEGORY":
                yield {"CATEGORY_DIGIT": "1", "CATEGORY_SPACE": " "}.get(operand.name, "a")
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                yield "".join(_shortest(operand[2])) * min(operand[0], _MOST_REPEATS)
            case "SUBPATTERN":
                yield from _shortest(operand[-1])
            case "BRANCH":
                yield from _shortest(operand[1][0])


def _scalars(value: Any, levels: int) -> Iterator[Any]:
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, re.Pattern) or (type(value) is str and _LOOKS_LIKE_REGEX.search(value)):
        yield from shortest_match(value)
    is_word = type(value) is str and 0 < len(value) < 40 and not may_be_real(value)
    # A message is no use as an argument, and would then pass for its echo.
    is_word = is_word and len(value.split()) < 4 and not error_in(value)
    if is_word or (type(value) in (int, float) and abs(value) < 1e12):
        yield value
    elif levels and isinstance(value, Mapping | list | tuple | set | frozenset):
        ordered = sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
        for item in ordered[:12]:
            yield from _scalars(item, levels - 1)
