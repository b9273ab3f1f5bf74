"""The `AIFunction` that the factory makes, and the steps of its call."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from types import CoroutineType, MappingProxyType
from typing import Any

from aifn.functions import json_text
from aifn.functions.arguments import AIFunctionArguments, ServiceProvider
from aifn.functions.base import AIFunction
from aifn.functions.binding import TOKEN, CallPlan, plan_binding
from aifn.functions.cancellation import CancellationToken
from aifn.functions.content import is_content
from aifn.functions.conversion.converter import ArgumentConverter
from aifn.functions.conversion.repair import repair_arguments
from aifn.functions.errors import ArgumentError, DefinitionError
from aifn.functions.inspection.signature import Signature, read_signature
from aifn.functions.instances import plan_receiver
from aifn.functions.limits import Limits
from aifn.functions.options import AIFunctionFactoryOptions, SchemaOptions, SerializerOptions
from aifn.functions.parameters import Parameter
from aifn.functions.quick.reading import Reader
from aifn.functions.quick.writing import TextWriter
from aifn.functions.results.draining import drain, drain_async
from aifn.functions.results.result_type import ResultType
from aifn.functions.results.writer import any_to_json
from aifn.functions.runtime.call import Call, as_current
from aifn.functions.runtime.steps import (
    Steps,
    directly,
    hand_over,
    run_here,
    run_on_worker,
    tied_to,
)
from aifn.functions.runtime.workers import pinned_to
from aifn.functions.schema import apply_schema_options, without_secret_defaults
from aifn.functions.shapes import JsonSchema
from aifn.functions.sources import FromContext

_QuickPath = tuple[Reader, TextWriter, bool]
_NO_ARGUMENTS = AIFunctionArguments()
_FINISHED = frozenset({type(None), bool, int, float, str, list, dict})


class CallableFunction(AIFunction):
    """A Python callable as a tool. All that does not depend on the arguments is decided here."""

    def __init__(self, function: Callable[..., Any], options: AIFunctionFactoryOptions) -> None:
        self.underlying = function
        self.options = options
        self.limits = options.limits or Limits()
        self.read_only = bool(options.read_only)
        self.additional_properties = MappingProxyType(dict(options.additional_properties or {}))
        self._serializer_options = options.serializer_options or SerializerOptions()
        self._schema_options = options.schema_options or SchemaOptions()
        self._quick_path: _QuickPath | None = None  # Quicker to read than a `cached_property`.
        try:
            self._prepare(read_signature(function))
        except DefinitionError as error:
            label = options.name or getattr(function, "__name__", None)
            raise DefinitionError(f"{label}: {error}" if label else str(error)) from error.__cause__

    def _prepare(self, signature: Signature) -> None:
        options = self.options
        self.signature = signature
        self.name = signature.name if options.name is None else options.name
        if self.name == "<lambda>":
            raise DefinitionError("a lambda has no name; pass name=")
        prose = signature.docstring.description
        self.description = prose if options.description is None else options.description
        self.receiver = plan_receiver(signature, options)
        binder = options.configure_parameter_binding
        self.plan = CallPlan(plan_binding(p, binder) for p in signature.parameters)
        self._converter = ArgumentConverter(signature, self.plan, self._serializer_options)
        public, self.secret_defaults = without_secret_defaults(self._converter.json_schema)
        self.json_schema = apply_schema_options(public, self._schema_options)
        self._takes_token = any(source is TOKEN for _, source in self.plan.injected)

    @cached_property
    def result_type(self) -> ResultType:
        """The declared result. Listing a tool does not need it, so it waits for its first use."""
        return ResultType.of_signature(self.signature, self._serializer_options, self.limits)

    @cached_property
    def return_json_schema(self) -> JsonSchema | None:  # type: ignore[override]
        """The JSON schema of the result, if that can be described."""
        marshal = self.options.marshal_result
        if self.options.exclude_result_schema or not (marshal is None or keeps_shape(marshal)):
            return None
        schema = self.result_type.json_schema
        if schema is None:
            return None
        public, _ = without_secret_defaults(schema)
        return apply_schema_options(public, self._schema_options, is_type=True)

    @cached_property
    def trusted_parameters(self) -> list[Parameter]:  # type: ignore[override]
        """What it reads from the context by name."""
        marked = ((p, s.key_for(p)) for p, s in self.plan.injected if isinstance(s, FromContext))
        return [replace(parameter, name=key) for parameter, key in marked if isinstance(key, str)]

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        call = self._new_call(arguments, cancellation)
        steps = self._steps(call, cancellation is not None)
        with as_current(call):
            if not self.signature.is_async:
                return await run_on_worker(steps, call)
            with pinned_to(None):
                try:
                    return await steps
                except asyncio.CancelledError:
                    call.token.cancel()
                    raise

    def invoke_sync(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        if self.signature.is_async:
            return super().invoke_sync(arguments, cancellation=cancellation)
        call = self._new_call(arguments, cancellation)
        try:
            with as_current(call), pinned_to(None):
                return run_here(self._steps(call, cancellation is not None), call)
        except CarriedStopError as carrier:
            stop = carrier.stop
        raise stop

    async def invoke_json(
        self,
        text: str | bytes,
        *,
        context: Mapping[Any, Any] | None = None,
        services: ServiceProvider | None = None,
        cancellation: CancellationToken | None = None,
    ) -> str:
        # With nothing to inject, close or cancel, and text that needs no care, the steps come down
        # to one pass of pydantic-core on each side of the call.
        read, write, is_async = self._quick_path or self._plan_quick_path()
        values = read(text) if cancellation is None and services is None else None
        if values is None:
            parsed = json_text.parse_arguments(text, self.limits)
            arguments = AIFunctionArguments(parsed, context=context, services=services)
            return self._text_of(await self.invoke(arguments, cancellation=cancellation))
        if not is_async:
            call = Call(_NO_ARGUMENTS, CancellationToken(), hand_over)
            return await run_on_worker(self._bare_steps(values, call), call)
        result = self.underlying(**values)
        if type(result) is CoroutineType:
            result = await result
        return write(result) or await self._finish_text(result)

    def _plan_quick_path(self) -> _QuickPath:
        options = self.options
        is_custom = options.marshal_arguments or options.marshal_result or options.schema_options
        has_steps = self.receiver or self.plan.injected or not self.plan.all_by_keyword
        reader = None if is_custom or has_steps else self._converter.quick_reader(self.limits)
        write = self.result_type.write_quickly
        self._quick_path = reader or (lambda _: None), write, self.signature.is_async
        return self._quick_path

    async def _bare_steps(self, values: dict[str, Any], call: Call) -> str:
        result = await self._run_tool([], values, call, cancellable=False)
        return self.result_type.write_quickly(result) or self._write_carefully(result)

    async def _finish_text(self, result: Any) -> str:
        call = self._new_call(None, None)
        return self._write_carefully(await self._complete(result, call, cancellable=False))

    def _write_carefully(self, result: Any) -> str:
        return json_text.dumps(self.result_type.write_carefully(result))

    def _text_of(self, result: Any) -> str:
        is_json = self.options.marshal_result is None and not is_content(result)
        return json_text.dumps(result if is_json else any_to_json(result, self.limits))

    def convert(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Marshal and validate the model's arguments, giving values by parameter name."""
        marshal = self.options.marshal_arguments or repair_arguments
        try:
            marshalled: object = marshal(dict(arguments), self)
            if not isinstance(marshalled, Mapping):
                raise DefinitionError(
                    f"the argument marshaller returned {type(marshalled).__name__}, not a dict"
                )
            json_text.check_depth(dict(marshalled), self.limits)
            return self._converter.convert(dict(marshalled), self.limits)
        except RecursionError:
            json_text.check_depth(dict(arguments), self.limits)
            raise ArgumentError("the arguments are nested too deeply to read") from None

    def _new_call(
        self, arguments: Mapping[str, Any] | None, token: CancellationToken | None
    ) -> Call:
        wait = directly if self.signature.is_async else hand_over
        return Call(AIFunctionArguments.of(arguments), token or CancellationToken(), wait)

    def _steps(self, call: Call, has_token: bool) -> Steps[Any]:
        return self._within_lifetime(call, has_token or self._takes_token, call.token.cancelled)

    async def _within_lifetime(self, call: Call, cancellable: bool, was_cancelled: bool) -> Any:
        try:
            args, kwargs = await self._bind(call)
            if call.withdrawn or (call.token.cancelled and not was_cancelled):
                raise asyncio.CancelledError
            result = await self._run_tool(args, kwargs, call, cancellable)
            if call.withdrawn:  # The caller was told of a cancellation, so nothing may commit.
                raise asyncio.CancelledError
            result = await self._marshal(result, call)
        except BaseException as error:
            if not isinstance(error, GeneratorExit):
                await call.lifetime.close(call.wait, error)
            raise
        await call.lifetime.close(call.wait)
        return result

    async def _bind(self, call: Call) -> tuple[list[Any], dict[str, Any]]:
        instance = [await self.receiver.get(call)] if self.receiver else []
        values = self.convert(call.arguments)
        await self.plan.inject(values, call)
        return instance + self.plan.take_positional(values), values

    async def _run_tool(
        self, args: list[Any], kwargs: dict[str, Any], call: Call, cancellable: bool
    ) -> Any:
        try:
            result = self.underlying(*args, **kwargs)
        except StopIteration as stop:
            raise CarriedStopError(stop) from stop
        return await self._complete(result, call, cancellable)

    async def _complete(self, result: Any, call: Call, cancellable: bool) -> Any:
        """Await a result, and drain it if it is a generator."""
        if type(result) in _FINISHED:
            return result

        def wait(awaitable: Awaitable[Any]) -> Awaitable[Any]:
            return call.wait(tied_to(call.token, awaitable) if cancellable else awaitable)

        while inspect.isawaitable(result):
            result = await wait(result)
        if isinstance(result, AsyncIterator):
            return await wait(drain_async(result, self.limits, call.token))
        if isinstance(result, Iterator):
            return drain(result, self.limits, call.token)
        return result

    async def _marshal(self, result: Any, call: Call) -> Any:
        marshal = self.options.marshal_result
        if marshal is None:
            return self.result_type.to_json_or_content(result)
        answer = marshal(result, self.result_type.declared, call.token)
        return await call.wait(answer) if inspect.isawaitable(answer) else answer


def keeps_shape(marshaller: object) -> bool:
    """Say whether a result marshaller promises results that fit the return schema."""
    return getattr(marshaller, "keeps_shape", False) is True


class CarriedStopError(RuntimeError):
    """Carries a tool's `StopIteration`, which no coroutine can pass on."""

    def __init__(self, stop: StopIteration) -> None:
        super().__init__("the tool raised StopIteration")
        self.stop = stop
