"""The base of the functions that stand for another framework's tool."""

import abc
import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
import json
import traceback
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any

import pydantic

import aifn
from aifn.remote import schema_problems
from aifn_frameworks import common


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

    def blamed(
        self, error: BaseException, arguments: Mapping[str, Any], code: object
    ) -> BaseException:
        """Return what the user's function `code` raised, or else the framework's refusal.

        Frameworks wrap both in the same types, so only a traceback can tell them apart.
        """
        own = getattr(inspect.unwrap(code), "__code__", None) if callable(code) else None
        for each in _chain(error):
            if any(frame.f_code is own for frame, _ in traceback.walk_tb(each.__traceback__)):
                return each
        for each in _chain(error):
            if isinstance(each, pydantic.ValidationError):
                return common.refusal(each.errors())
        problems = schema_problems(dict(arguments), self.json_schema)
        return aifn.ArgumentError(problems) if problems else error


class CalledDirectly(ForeignFunction):
    """A tool whose framework has one method that validates the arguments and calls it."""

    def __init__(
        self,
        tool: object,
        definition: Mapping[str, Any],
        call: Callable[..., Any],
        code: object,
    ) -> None:
        """`definition` has `name`, `description` and `parameters`.

        `call` takes the arguments as a dictionary, and each trusted parameter by keyword. `code` is
        the function that the user wrote.
        """
        super().__init__(tool, *map(definition.get, ("name", "description", "parameters")))  # type: ignore[arg-type]
        self._call, self._code = call, code

    async def run(self, arguments: aifn.AIFunctionArguments) -> Any:
        trusted = {p.name: common.value_of(p, arguments.context) for p in self.trusted_parameters}
        try:
            result = await on_tool_thread(lambda: self._call(as_parsed(arguments), **trusted))
            return await result if inspect.isawaitable(result) else result
        except aifn.ToolError:
            raise
        except Exception as error:
            failure = self.blamed(error, arguments, self._code)
        raise failure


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
