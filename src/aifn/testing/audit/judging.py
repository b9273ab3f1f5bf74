"""Could a model have made this call, and would the result have reached it?"""

import contextlib
import copy
import dataclasses
import inspect
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol
from unittest.mock import NonCallableMock

import pydantic
import pydantic_core
from pydantic.fields import FieldInfo

from aifn.common.errors import ArgumentError, summarize
from aifn.schema.validate import JsonValidator
from aifn.schema.walk import JsonSchema

_DEEPEST = 60
_UNTOUCHABLE = NonCallableMock, FieldInfo, Iterator, AsyncIterator, Awaitable
_OPAQUE = object()
"""Stands for a value that holds a mock or an iterator, which even `str` or a loop would change."""


class Framework(Protocol):
    """What a framework would do with one tool's calls. The hook `aifn_audit` describes it."""

    keys: Mapping[str, str]
    result_schema: JsonSchema | None

    def receive(self, sent: dict[str, Any]) -> Mapping[str, Any]: ...

    def deliver(self, result: Any) -> Any: ...


class Fault(NamedTuple):
    """What is wrong with a call. `path` is `result`, or names an argument."""

    path: str
    message: str
    is_error: bool = False


class Call:
    """Copies of what went into a tool and came out, since the tool or the test may change those."""

    def __init__(
        self, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.is_counted = False
        self.mismatch = ""
        self.results: list[object] = []
        """Empty if the tool raised."""
        given: dict[str, Any] = {}
        try:
            given |= signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            self.mismatch = str(error)
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= given.pop(name, {})
        self.names = [*given]
        self.mocks = [name for name, value in given.items() if _is_a(value, NonCallableMock)]
        defaults = {name: each.default for name, each in signature.parameters.items()}
        self.given = {k: _copied(v) for k, v in given.items() if v is not defaults.get(k, _OPAQUE)}
        """Without those that are their parameter's default, which a model would leave out."""

    def finish(self, result: object) -> None:
        """Note what the tool returned."""
        self.results.append(_copied(result))

    @property
    def has_opaque_result(self) -> bool:
        """Whether the result cannot be judged."""
        return any(result is _OPAQUE for result in self.results)


def _is_a(value: object, kinds: Any) -> bool:
    return issubclass(type(value), kinds)  # `Mock(spec=X)` deceives `isinstance`.


def _copied(value: object) -> Any:
    try:
        return _copy(value, _DEEPEST)
    except Exception:
        return _OPAQUE


def _copy(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind in (str, int, float, bool, bytes) or value is None:
        return value
    if not depth or _is_a(value, _UNTOUCHABLE):
        raise ValueError
    if _is_a(value, dict):
        return {_copy(k, depth - 1): _copy(v, depth - 1) for k, v in value.items()}
    if _is_a(value, (list, tuple, set, frozenset)):
        items = [_copy(each, depth - 1) for each in value]
        return kind(items) if kind.__module__ == "builtins" else value
    if _is_a(value, pydantic.BaseModel) or dataclasses.is_dataclass(kind):
        twin = copy.copy(value)
        getattr(twin, "__dict__", {}).update(_copy(getattr(value, "__dict__", {}), depth - 1))
        return twin
    return value


class Judge:
    """Judges the calls of one tool."""

    def __init__(self, function: Callable[..., Any], framework: Framework) -> None:
        self.framework = framework
        self._function = function
        self._parameters = inspect.signature(function).parameters

    def key(self, name: str) -> str | None:
        """Give the key by which a model sends a parameter, or `None` if it is injected."""
        return self.framework.keys.get(name, None if name in self._parameters else name)

    def faults(self, call: Call) -> list[Fault]:
        """List what is wrong. What comes of arguments that no model could send is no error."""
        if call.mismatch:
            return [Fault("arguments", f"they do not fit the function: {call.mismatch}")]
        faults = [*self._argument_faults(call)]
        if call.results and not call.has_opaque_result and not faults:
            faults += self._result_faults(call.results[0])
        return [*faults, *self._mocks(call), *self._inverted_flags(call)]

    def _mocks(self, call: Call) -> Iterator[Fault]:
        for key in filter(None, map(self.key, call.mocks)):
            yield Fault(f"arguments.{key}", "the test passes a mock, but a model would send JSON")

    def _inverted_flags(self, call: Call) -> Iterator[Fault]:
        for name, key in self.framework.keys.items():
            default: Any = getattr(self._parameters.get(name), "default", None)
            if name not in call.given and _is_a(default, FieldInfo) and default.default is False:
                message = "left out, it is the Field(...) itself, which is true; a model gets False"
                yield Fault(f"arguments.{key}", message)

    def _argument_faults(self, call: Call) -> Iterator[Fault]:
        keys = {name: key for name in call.given for key in [self.key(name)] if key}
        if any(call.given[name] is _OPAQUE for name in keys):
            return
        sent = {}
        for name, key in keys.items():
            try:
                sent[key] = _as_json(call.given[name])
            except (ValueError, pydantic_core.PydanticSerializationError):
                kind = type(call.given[name]).__name__
                yield Fault(f"arguments.{key}", f"this {kind} cannot be sent as JSON")
                return
        try:
            received = self.framework.receive(sent)
        except NotImplementedError:
            raise
        except Exception as error:
            path, reason = _reason(error)
            yield Fault(f"arguments{path}", f"it would be refused: {reason}")
            return
        for name, key in keys.items():
            given = call.given[name]
            arrived = received.get(name, received.get(key, given))
            if type(arrived) is not type(given) and not self._is_declared(name, given, arrived):
                kinds = f"{type(given).__name__}, but a model's would be {type(arrived).__name__}"
                yield Fault(f"arguments.{key}", f"the test's value is of type {kinds}")

    def _is_declared(self, name: str, given: object, arrived: object) -> bool:
        """Say whether the tool has asked for such a value, although its framework converts it."""
        with contextlib.suppress(Exception):
            if given == arrived or _as_list(given) == _as_list(arrived):
                return True
        try:
            hint = typing.get_type_hints(self._function)[name]
            pydantic.TypeAdapter(hint).validate_python(given, strict=True)
        except Exception as error:
            return not isinstance(error, pydantic.ValidationError)
        return True

    def _result_faults(self, result: object) -> Iterator[Fault]:
        try:
            structured = self.framework.deliver(result)
        except NotImplementedError:
            raise
        except Exception as error:
            path, reason = _reason(error)
            yield Fault(f"result{path.removeprefix('.result')}", reason, is_error=True)
            return
        if structured is not NotImplemented and not self._results.is_valid(structured):
            for problem in self._results.result_problems(structured)[:1]:
                path = problem.path.replace("result.result", "result", 1)
                yield Fault(path, problem.message, is_error=True)

    @cached_property
    def _results(self) -> JsonValidator:
        return JsonValidator(self.framework.result_schema or {})


def _as_list(value: Any) -> Any:
    return [*value] if isinstance(value, tuple) else value


def _as_json(value: Any) -> Any:
    """Write a value as a model would send it. Raises `ValueError` if there is no way."""
    if isinstance(value, pydantic.BaseModel):
        value = value.model_dump(by_alias=True, exclude_unset=True, round_trip=True, warnings=False)
    if isinstance(value, pydantic.SecretStr | pydantic.SecretBytes):
        value = value.get_secret_value()
    if isinstance(value, dict):
        value = {key: _as_json(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        value = [*map(_as_json, value)]
    return pydantic_core.from_json(pydantic_core.to_json(value), allow_inf_nan=False)


def _reason(error: BaseException) -> tuple[str, str]:
    """Give the path, with its leading dot, and the gist of a framework's complaint."""
    if isinstance(error, ArgumentError) and error.problems:
        path, message = error.problems[0]
        return f".{path}" if path else "", message
    invalid = error if isinstance(error, pydantic.ValidationError) else error.__cause__
    if not isinstance(invalid, pydantic.ValidationError):
        return "", summarize(error)
    first = invalid.errors()[0]
    path = "".join(f".{step}" for step in first["loc"][:1])
    given = "" if "missing" in first["type"] else f" (got {type(first['input']).__name__})"
    return path, first["msg"] + given
