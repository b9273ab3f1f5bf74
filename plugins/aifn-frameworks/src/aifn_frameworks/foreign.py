"""The base of the functions that stand for another framework's tool."""

import abc
import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
import json
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any

import pydantic

import aifn
from aifn.remote import schema_problems
from aifn_frameworks import common

BODY = "aifn_body"
"""The key of the context that chooses a tool's sync or async body."""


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
        running = self._surviving_exit(aifn.AIFunctionArguments(arguments))
        return aifn.to_json_value(await (cancellation.run(running) if cancellation else running))

    async def _surviving_exit(self, arguments: aifn.AIFunctionArguments) -> Any:
        try:
            return await self.run(arguments)
        except SystemExit as error:  # Out of a task, it would end the event loop.
            raise RuntimeError(f"the tool called sys.exit({error.code!r})") from error

    def say_once(self, text: str) -> None:
        """Tell the user something at the tool's first call in a case or a session."""
        common.lasting((self.name, text), lambda: aifn.log(text))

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
                return common.refusal(each.errors())
        problems = schema_problems(dict(arguments), self.json_schema)
        return aifn.ArgumentError(problems) if problems else error


class CalledDirectly(ForeignFunction):
    """A tool whose framework has one method that validates the arguments and calls it."""

    def __init__(self, tool: object, definition: Mapping[str, Any], code: object) -> None:
        """`definition` has `name`, `description` and `parameters`. `code` is the user's own."""
        super().__init__(tool, *map(definition.get, ("name", "description", "parameters")))  # type: ignore[arg-type]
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
    return dict(json.loads(common.as_text(arguments)))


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
