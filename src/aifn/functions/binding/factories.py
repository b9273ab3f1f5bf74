"""Calling a tool, a factory or a constructor with the values that no model supplies."""

import asyncio
import contextlib
import inspect
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from dataclasses import replace
from typing import Any, NamedTuple

from aifn.common.errors import BindingError
from aifn.functions.binding.sources import ABSENT, Parameter, Source
from aifn.functions.running import Call, Lifetime, Wait
from aifn.functions.signature.parameter import TOOL_MARK, VARIADIC
from aifn.functions.signature.reading import default_value

_Kind = inspect.Parameter
_NOTHING = object()


class Binding(NamedTuple):
    """One parameter and its origin."""

    parameter: Parameter
    source: Source | None
    """`None` when the value is converted from the model's arguments."""
    visible: bool


class CallPlan:
    """A callable's bindings, and the way to pass their values to it."""

    def __init__(self, bindings: Iterable[Binding]) -> None:
        self.bindings = tuple(bindings)
        self.injected = [(b.parameter, b.source) for b in self.bindings if b.source is not None]
        parameters = [binding.parameter for binding in self.bindings]
        by_kind = {parameter.kind: parameter.name for parameter in parameters}
        self._var_positional = by_kind.get(_Kind.VAR_POSITIONAL)
        last = _Kind.POSITIONAL_OR_KEYWORD if self._var_positional else _Kind.POSITIONAL_ONLY
        self._positional = [p.name for p in parameters if p.kind <= last]
        self.all_by_keyword = not self._positional and not self._var_positional

    async def inject(self, values: dict[str, Any], call: Call) -> None:
        """Add the values that do not come from the model, left to right."""
        for parameter, source in self.injected:
            value = await source.resolve(parameter, call)
            if value is ABSENT or value is parameter.default:
                if parameter.has_default:
                    values[parameter.name] = default_value(parameter)
                elif parameter.kind not in VARIADIC:
                    raise BindingError(f"parameter '{parameter.name}' was given no value")
            elif parameter.kind is _Kind.VAR_KEYWORD:
                values.update(value)
            else:
                values[parameter.name] = value

    def take_positional(self, values: dict[str, Any]) -> list[Any]:
        """Remove, in order, the values that cannot be passed by keyword."""
        positional = [values.pop(name) for name in self._positional]
        if self._var_positional:
            positional += values.pop(self._var_positional, ())
        return positional


class Factory:
    """Makes a value for a lifetime. `plan` supplies its parameters."""

    def __init__(
        self, function: Callable[..., Any], plan: CallPlan, *, dispose: bool = False
    ) -> None:
        """With `dispose`, what is made is closed by its own `close` or the like."""
        self._function = function
        self._dispose = dispose
        self.name = getattr(function, "__name__", type(function).__name__)
        self.plan = plan

    async def make_once(self, call: Call) -> Any:
        """Give the one value that this factory makes for the call's lifetime."""
        lifetime = call.lifetime
        if self not in lifetime.made:
            args, kwargs = await self._arguments(call)
            with lifetime.lock:
                is_mine = self not in lifetime.made
                if is_mine:
                    lifetime.made[self] = self._open(self._function(*args, **kwargs), lifetime)
            if is_mine and self._dispose:
                await self._adopt(call)
        made = lifetime.made[self]
        return await call.wait(made.get()) if isinstance(made, Pending) else made

    async def _arguments(self, call: Call) -> tuple[list[Any], dict[str, Any]]:
        if self in call.building:
            chain = " -> ".join(getattr(f, "name", "") for f in (*call.building, self))
            raise BindingError(f"services depend on each other in a circle: {chain}")
        values: dict[str, Any] = {}
        await self.plan.inject(values, replace(call, building=(*call.building, self)))
        return self.plan.take_positional(values), values

    def _open(self, made: Any, lifetime: Lifetime) -> Any:
        """Run a generator up to its `yield`, whether or not it was made a context manager."""
        if inspect.isgenerator(made):
            return lifetime.enter(contextlib.contextmanager(self._yielding_once)(made))
        if inspect.isasyncgen(made):
            manager = contextlib.asynccontextmanager(self._yielding_once_async)(made)
            return Pending(self, lifetime, lambda: lifetime.enter_async(manager))
        if inspect.iscoroutine(made):
            return Pending(self, lifetime, lambda: made)
        core = inspect.unwrap(self._function)
        if inspect.isgeneratorfunction(core):
            return lifetime.enter(made)
        if inspect.isasyncgenfunction(core):
            return Pending(self, lifetime, lambda: lifetime.enter_async(made))
        return made

    def _yielding_once(self, generator: Generator[Any, Any, Any]) -> Iterator[Any]:
        """Do what `contextmanager` does, but name the factory that does not yield once."""
        with contextlib.closing(generator):
            value = next(generator, _NOTHING)
            if value is _NOTHING:
                raise self._yield_error("ended before its yield")
            with contextlib.suppress(StopIteration):
                try:
                    yield value
                except BaseException as error:
                    generator.throw(error)
                else:
                    next(generator)
                raise self._yield_error("yields more than once")

    async def _yielding_once_async(self, generator: AsyncGenerator[Any, Any]) -> AsyncIterator[Any]:
        async with contextlib.aclosing(generator):
            value = await anext(generator, _NOTHING)
            if value is _NOTHING:
                raise self._yield_error("ended before its yield")
            with contextlib.suppress(StopAsyncIteration):
                try:
                    yield value
                except BaseException as error:
                    await generator.athrow(error)
                else:
                    await anext(generator)
                raise self._yield_error("yields more than once")

    def _yield_error(self, fault: str) -> BindingError:
        module = getattr(self._function, "__module__", "")
        return BindingError(f"the factory {module}:{self.name} {fault}")

    async def _adopt(self, call: Call) -> None:
        try:
            await adopt(call.lifetime.made[self], call.lifetime, call.wait)
        except BaseException:
            del call.lifetime.made[self]
            raise


class Pending:
    """A value that an async factory has yet to give. Calls that want it at once share it."""

    def __init__(
        self, factory: Factory, lifetime: Lifetime, start: Callable[[], Awaitable[Any]]
    ) -> None:
        self._factory = factory
        self._made = lifetime.made
        self._start = start
        self._lock = asyncio.Lock()
        self._value: list[Any] = []

    async def get(self) -> Any:
        async with self._lock:
            if not self._value:
                if self._made.get(self._factory) is not self:
                    raise BindingError(
                        f"service factory {self._factory.name} failed in another call"
                    )
                try:
                    self._value.append(await self._start())
                except BaseException:
                    del self._made[self._factory]
                    raise
                self._made[self._factory] = self._value[0]
        return self._value[0]


async def adopt(instance: Any, lifetime: Lifetime, wait: Wait) -> None:
    """Dispose of an instance when the lifetime ends, in the first way that it offers."""
    if isinstance(instance, contextlib.AbstractAsyncContextManager):
        await wait(lifetime.enter_async(instance))
    elif _has_disposer(instance, "aclose"):
        lifetime.defer(lambda *_: instance.aclose())
    elif isinstance(instance, contextlib.AbstractContextManager):
        lifetime.enter(instance)
    elif _has_disposer(instance, "close"):
        lifetime.defer(lambda *_: instance.close())


def _has_disposer(instance: object, name: str) -> bool:
    """Look for `close` or `aclose`. One of the tools, such as `close(ticket_id)`, is neither."""
    method = getattr(instance, name, None)
    if not callable(method) or hasattr(method, TOOL_MARK):
        return False
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    except ValueError:  # Written in C, with no signature to go by.
        pass
    return True
