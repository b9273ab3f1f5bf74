"""What the adapters share: their base class, a run's state and context, and results."""

import abc
import asyncio
import base64
import concurrent.futures
import contextlib
import dataclasses
import functools
import inspect
import json
import mimetypes
import typing
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import typing_extensions

import aifn
from aifn.chat import FunctionCallContent
from aifn.dialects import ToolCall
from aifn.remote import schema_problems, scope_state

CALL_ID = "call_1"
_ABSENT = object()
_T = TypeVar("_T")

_DATA_TYPES = (str, int, float, list, tuple, set, dict, type(None), pydantic.BaseModel)

BODY = "aifn_body"
"""The key of the context that chooses a tool's sync or async body."""


def lasting(key: object, make: Callable[[], _T]) -> _T:
    """Return the object that the calls of one case or REPL session share under this key."""
    kept = scope_state()
    if (__package__, key) not in kept:
        kept[__package__, key] = make()
    thing: _T = kept[__package__, key]
    return thing


def lasting_state(
    framework: str, given: Mapping[str, Any], initial: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return a framework's state as earlier calls have left it, for this call to change."""
    return seeded(lasting((framework, "state"), dict), framework, given, initial)


def seeded(
    state: dict[str, Any],
    framework: str,
    given: Mapping[str, Any],
    initial: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """Fill in the `initial` values that an agent starts with, and those that the user has `given`.

    A given value is put in once, and again only if the user changes it.
    """
    applied: dict[str, Any] = lasting((framework, "given"), dict)
    for key, value in (initial or {}).items():
        state.setdefault(key, copied(value))
    for key, value in given.items():
        if key not in applied or not _is_same(applied[key], value):
            applied[key], state[key] = value, copied(value)
    return state


def copied(value: Any) -> Any:
    """Copy lists and dictionaries, which the next case may be given too, but not a fake."""
    if type(value) is dict:
        return {key: copied(each) for key, each in value.items()}
    return [*map(copied, value)] if type(value) is list else value


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and (one == other) is True)


def object_in(context: Mapping[Any, Any], name: str) -> Mapping[str, Any]:
    """Take the object that is given for a framework's state from the context."""
    state = structured(context.get(name, {}))
    if not isinstance(state, Mapping):
        raise aifn.BindingError(f"{name} must be an object, as in --context '{name}:={{...}}'")
    return state


class RunContextValue:
    """A framework's `deps` or `context`: given whole under its name, or else field by field."""

    def __init__(self, name: str, annotation: Any) -> None:
        is_known = annotation is not None and not isinstance(annotation, TypeVar)
        self._whole = aifn.Parameter(name, annotation if is_known else Any, default=None)
        self._fields = _fields_of(self._whole.value_type)
        self.parameters = [self._whole, *(each for each in self._fields if each.name != name)]

    def build(self, context: Mapping[Any, Any], *, is_needed: bool = True) -> Any:
        """Make the value from a call's context. One that is not needed is `None` if that fails.

        As in an agent's run, later calls get the same object, unless they are given other values.
        """
        names = [each.name for each in self.parameters] if self._fields else [*context]
        given = {name: context[name] for name in names if name in context}
        last: dict[str, Any] = lasting((self._whole.name, self._whole.value_type), dict)
        try:
            if not _is_same(last.get("given"), given):
                last.update(value=self._build(context), given=given)
        except aifn.BindingError:
            if is_needed:
                raise
            return None
        return last["value"]

    def _build(self, context: Mapping[Any, Any]) -> Any:
        whole = self._whole
        if whole.name in context and all(each.name != whole.name for each in self._fields):
            return value_of(whole, context)
        cls = typing.get_origin(whole.value_type) or whole.value_type
        if cls in (Any, dict, Mapping):
            return _Members({key: structured(value) for key, value in context.items()})
        if not self._fields:
            may_be_none = cls in (type(None), object) or whole.value_type != whole.annotation
            return None if may_be_none else value_of(whole, context)
        given = [each for each in self._fields if each.name in context or not each.has_default]
        return whole.value_type(**{each.name: value_of(each, context) for each in given})


class _Members(dict[Any, Any]):
    """Serves for a context whose type is not declared, by key and by attribute."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(
                f"the context has no {name!r}; pass --context {name}=VALUE"
            ) from None


def _fields_of(cls: Any) -> list[aifn.Parameter]:
    if not isinstance(cls, type) or cls.__module__ in ("builtins", "typing"):
        return []
    if typing_extensions.is_typeddict(cls):
        optional = getattr(cls, "__optional_keys__", ())
        defaults = {
            name: None if name in optional else inspect.Parameter.empty
            for name in cls.__annotations__
        }
    else:
        parameters = inspect.signature(cls).parameters.values()
        defaults = {
            p.name: p.default for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        }
    hints = hints_of(cls) | hints_of(getattr(cls, "__init__", None))
    return [
        aifn.Parameter(name, hints.get(name, Any), default=default)
        for name, default in defaults.items()
    ]


def value_of(parameter: aifn.Parameter, context: Mapping[Any, Any]) -> Any:
    """Take a parameter's value from the context, converting text to its type."""
    name = parameter.name
    if name not in context:
        hint = f"pass --context {name}=VALUE or --provide {name}=MODULE:ATTR"
        raise aifn.BindingError(f"the tool's run context needs {name!r}; {hint}")
    return parameter.convert(context[name]) if type(context[name]) is str else context[name]


def hints_of(thing: Any) -> dict[str, Any]:
    """Give a function's or a class's annotations, or none if they cannot be resolved."""
    try:
        return typing.get_type_hints(thing)
    except (NameError, TypeError):
        return {}


def context_type_of(function: Any, *wrappers: type) -> Any:
    """Return `T` if the function has a parameter of type `Wrapper[T]`, for one of `wrappers`."""
    for hint in hints_of(function).values():
        if (typing.get_origin(hint) or hint) in wrappers:
            return next(iter(typing.get_args(hint)), None)
    return None


def members_of(holder: Any, function: aifn.AIFunction) -> dict[Any, Any]:
    """Return an object's attributes. A property is read only if the function asks for it."""
    if isinstance(holder, Mapping):
        return dict(holder)
    slots = (name for name in dir(type(holder)) if _is_stored(getattr(type(holder), name, None)))
    names = {*slots, *(each.name for each in function.trusted_parameters)}
    found = {name: getattr(holder, name, _ABSENT) for name in names}
    return getattr(holder, "__dict__", {}) | {k: v for k, v in found.items() if v is not _ABSENT}


def _is_stored(descriptor: object) -> bool:
    return type(descriptor).__name__ in ("member_descriptor", "_tuplegetter")


def as_text(arguments: Mapping[str, Any] | None) -> str:
    """Write arguments as a model would send them, with each digit."""
    return FunctionCallContent(CALL_ID, "", arguments).arguments_text


def read_exactly(arguments: Any, function: aifn.AIFunction) -> dict[str, Any]:
    """Read a model's arguments, text or not, without losing a digit."""
    return ToolCall(CALL_ID, function.name, arguments).read_arguments(function.limits)


def refusal(errors: Iterable[Any]) -> aifn.ArgumentError:
    """Convert a framework's pydantic errors to an `ArgumentError` with the same paths."""
    return aifn.ArgumentError(aifn.Problem.at(each["loc"], each["msg"]) for each in errors)


def text_of(result: Any) -> str:
    """Give a JSON value as text for a model."""
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)


def shown(value: Any) -> str:
    """Give any value as text for a person."""
    try:
        return text_of(aifn.to_json_value(value))
    except aifn.ResultError:
        return repr(value)


async def asked(question: Any) -> Any:
    """Put a tool's question to the user, or in a saved case take the next answer."""
    return (await aifn.ask_client("aifn/input", {"message": shown(question)}))["value"]


def structured(value: Any) -> Any:
    """Parse text that holds a JSON object or array, and return any other value unchanged."""
    with contextlib.suppress(ValueError):
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            return json.loads(value)
    return value


def result_as_seen(value: Any, text: str) -> Any:
    """Return the value that a tool gave if the model's `text` shows all of it, or else the text.

    A case can look inside a value, but must not find there what no model gets: the items of a
    generator, say, or a field that `str` leaves out.
    """
    if isinstance(value, _DATA_TYPES) or dataclasses.is_dataclass(value):
        with contextlib.suppress(aifn.ResultError, ValueError):
            data = aifn.to_json_value(value)
            is_printed = text == str(value) and all(key in text for key in _keys(data))
            if not aifn.AIContent.parts_of(data) and (is_printed or json.loads(text) == data):
                return data
    return text


def _keys(data: Any) -> Iterator[str]:
    """Yield the keys, at any depth, that could be the names of fields."""
    if isinstance(data, dict):
        yield from filter(str.isidentifier, data)
        data = [*data.values()]
    for each in data if isinstance(data, list) else ():
        yield from _keys(each)


def result_of_parts(parts: Iterable[str | aifn.AIContent]) -> Any:
    """Make a result of texts and media. A single part stands by itself, as an MCP tool's does."""
    kept = [part for part in parts if part != ""] or [""]
    if len(kept) == 1:
        return kept[0]
    return [aifn.TextContent(part) if isinstance(part, str) else part for part in kept]


def content_of(source: bytes | str | Path, media_type: str | None = None) -> aifn.AIContent:
    """Make content of bytes, a file or a URL. Nothing is fetched."""
    if isinstance(source, Path):
        return content_of(source.read_bytes(), media_type or mimetypes.guess_type(source)[0])
    if isinstance(source, bytes):
        return aifn.DataContent(source, media_type or "application/octet-stream")
    head, is_inline, data = source.partition(";base64,")
    if is_inline and head.startswith("data:"):
        return content_of_base64(data, head.removeprefix("data:"))
    return aifn.UriContent(source, media_type)


def content_of_base64(data: str | bytes, media_type: str | None) -> aifn.AIContent:
    """Make content of base64 text."""
    try:
        return content_of(base64.b64decode(data, validate=True), media_type)
    except (TypeError, ValueError):
        raise aifn.ResultError("has an image or a file whose data is not base64") from None


class ForeignFunction(aifn.AIFunction):
    """Another framework's tool. Its arguments are checked by that framework alone, not by aifn."""

    def __init__(
        self, tool: object, name: str, description: str | None, schema: Mapping[str, Any] | None
    ) -> None:
        self.underlying = tool
        self.name, self.description = name, description or ""
        self.json_schema = dict(schema or {"type": "object", "properties": {}})

    @abc.abstractmethod
    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        """Call the tool by its framework's own path."""

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: aifn.CancellationToken | None = None,
    ) -> Any:
        running = self._run_catching_exit(aifn.AIFunctionArguments(arguments))
        return aifn.to_json_value(await (cancellation.run(running) if cancellation else running))

    async def _run_catching_exit(self, arguments: aifn.AIFunctionArguments) -> Any:
        try:
            return await self.run(arguments)
        except SystemExit as error:  # Out of a task, it would end the event loop.
            raise RuntimeError(f"the tool called sys.exit({error.code!r})") from error

    def say_once(self, text: str) -> None:
        """Tell the user something at the tool's first call in a case or a session."""
        lasting((self.name, text), lambda: aifn.log(text))

    def runs_async_body(self, context: Mapping[Any, Any]) -> bool:
        """Choose between two bodies, where it depends on how the application runs its agent."""
        body = context.get(BODY, "sync")
        if body not in ("sync", "async"):
            raise aifn.BindingError(f"{BODY} is sync or async, not {body!r}")
        if BODY not in context:
            hint = f"for the async one, pass --context {BODY}=async"
            self.say_once(f"{self.name} has two bodies, and this runs the sync one; {hint}")
        return bool(body == "async")

    def blamed(
        self, error: BaseException, arguments: Mapping[str, Any], code: object
    ) -> BaseException:
        """Return what the user's function `code` raised, or else the framework's refusal.

        Frameworks wrap both in the same types, so only a traceback can tell them apart.
        """
        own = getattr(inspect.unwrap(code), "__code__", None) if callable(code) else None
        for each in _chain(error):
            trace = each.__traceback__
            while trace and trace.tb_frame.f_code is not own:
                trace = trace.tb_next
            if trace:
                return each.with_traceback(trace)
        for each in _chain(error):
            if isinstance(each, pydantic.ValidationError):
                return refusal(each.errors())
        problems = schema_problems(dict(arguments), self.json_schema)
        return aifn.ArgumentError(problems) if problems else error


class CalledDirectly(ForeignFunction):
    """A tool whose framework has one method that validates the arguments and calls it."""

    def __init__(self, tool: object, definition: Mapping[str, Any], code: object) -> None:
        """`definition` is in OpenAI's form. `code` is the user's function that the tool runs."""
        description, schema = definition.get("description"), definition.get("parameters")
        super().__init__(tool, definition["name"], description, schema)
        self._code = code

    @abc.abstractmethod
    def call(self, tool: Any, given: dict[str, Any]) -> Any:
        """Call that method, on the host's thread. What it returns is awaited if it can be."""

    @abc.abstractmethod
    def result_of(self, value: Any) -> Any:
        """Return what the model would get for the method's value."""

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        try:
            value = await on_tool_thread(lambda: self.call(self.underlying, as_parsed(arguments)))
            value = await value if inspect.isawaitable(value) else value
        except aifn.ToolError:
            raise
        except Exception as error:
            failure = self.blamed(error, arguments, self._code)
        else:
            return self.result_of(value)
        raise failure


def is_written(method: Any) -> bool:
    """Tell a method that does something from one that only raises `NotImplementedError`."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    return code is None or code.co_names != ("NotImplementedError",)


def as_parsed(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return arguments as a framework has them, which reads a model's JSON with plain floats."""
    return dict(json.loads(as_text(arguments)))


async def on_tool_thread(job: Callable[[], Any]) -> Any:
    """Run blocking code on the host's thread, where the tool's module was imported."""
    results = []
    context = {"job": lambda: results.append(job())}
    await _job_runner().invoke(aifn.AIFunctionArguments(context=context))
    return results[0]


@functools.cache  # Making a function takes milliseconds.
def _job_runner() -> aifn.AIFunction:
    def run(job: Any = aifn.FromContext()) -> None:
        job()

    return aifn.create(run)


def completed(work: Coroutine[Any, Any, Any]) -> Any:
    """Wait for async work from plain code, on another thread since this one may have a loop."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def completed_soon(read: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """Do as `completed` for work that changes nothing, but first try it without an event loop."""
    with contextlib.suppress(RuntimeError), contextlib.closing(read()) as work:
        try:
            work.send(None)
        except StopIteration as end:
            return end.value
    return completed(read())


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
