"""The `AIFunction` that is made from a callable, the steps of its call, and its factory."""

import asyncio
import importlib.util
import inspect
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import replace
from functools import cached_property, partial
from types import CoroutineType, MappingProxyType
from typing import Any

from aifn.common.errors import (
    ArgumentError,
    CarriedStopError,
    DefinitionError,
    note_raised_by_tool,
    note_raised_in_set_up,
)
from aifn.common.secrets import names_in_force
from aifn.common.wording import type_name
from aifn.functions.arguments.converter import ArgumentConverter, Visibility, as_fields
from aifn.functions.arguments.repair import repair_arguments
from aifn.functions.base import AIFunction, ApprovalRequiredAIFunction, preview_value
from aifn.functions.binding.factories import Binding, CallPlan
from aifn.functions.binding.planning import ARGUMENTS, TOKEN, CalledTool, Guards, plan_binding
from aifn.functions.binding.routes import response_models, routes_to
from aifn.functions.binding.services import Constructed, plan_receiver
from aifn.functions.binding.sources import ABSENT, FromContext, Parameter
from aifn.functions.declaration import SchemaOptions, SerializerOptions
from aifn.functions.inputs import AIFunctionArguments, CancellationToken, ServiceProvider
from aifn.functions.options import AIFunctionFactoryOptions, options_from, overlay, recorded_options
from aifn.functions.results.fallbacks import drain, drain_async
from aifn.functions.results.result_type import ResponseModel, ResultType, any_to_json, route_result
from aifn.functions.running import (
    Call,
    Steps,
    as_current,
    directly,
    hand_over,
    run_here,
    run_in_own_task,
    run_on_worker,
)
from aifn.functions.signature.cache import TypeCache, copied
from aifn.functions.signature.json_schema import apply_schema_options, without_secret_defaults
from aifn.functions.signature.reading import (
    Signature,
    alias_of,
    default_identity,
    description_of,
    is_foreign_tool,
    read_signature,
)
from aifn.functions.threads import pinned_to
from aifn.schema import text as json_text
from aifn.schema.text import Limits
from aifn.schema.validate import JsonValidator, plain_json_check
from aifn.schema.walk import JsonSchema

_Written = tuple[Any, bytes | None]
"""A result as a value, and as JSON text if that has been made."""
_MOST_FINISHED_TYPES = 64


class CallableFunction(AIFunction):
    """A Python callable as a tool. All that does not depend on the arguments is decided here."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: AIFunctionFactoryOptions,
        cache: TypeCache | None = None,
    ) -> None:
        self._cache = cache
        self.underlying = function
        self.options = options
        self.limits = options.limits or Limits()
        self.read_only = bool(options.read_only)
        self.additional_properties = MappingProxyType(dict(options.additional_properties or {}))
        self._serializer_options = options.serializer_options or SerializerOptions()
        self._schema_options = options.schema_options or SchemaOptions()
        self.writes_text = bool(options.marshal_result) and not keeps_shape(options.marshal_result)
        self._finished_types = set[type]()
        self._responses: list[ResponseModel] = []
        try:
            _refuse_foreign_tool(function)
            self._prepare(read_signature(function))
        except DefinitionError as error:
            label = options.name or getattr(function, "__name__", None)
            raise DefinitionError(f"{label}: {error}" if label else str(error)) from error.__cause__

    def _prepare(self, signature: Signature) -> None:
        options = self.options
        self.signature = self.python_signature = signature
        self.name = signature.name if options.name is None else options.name
        if self.name == "<lambda>":
            raise DefinitionError("a lambda has no name; pass name=")
        prose = signature.docstring.description
        self.description = prose if options.description is None else options.description
        binder = options.configure_parameter_binding
        self.receiver = plan_receiver(signature, options.target, options.create_instance, binder)
        parameters = (Parameter.of(each, self._cache) for each in signature.parameters)
        self.plan = CallPlan(plan_binding(each, binder) for each in parameters)
        self._converter = self._make_converter(_visibility(self.plan))
        self._secret_names = names_in_force.get()
        public, self.secret_defaults = without_secret_defaults(
            copied(self._converter.json_schema), self._secret_names
        )
        self.json_schema = apply_schema_options(public, self._schema_options)
        self._takes_token = any(source is TOKEN for _, source in self.plan.injected)
        self._guards = Guards(signature.definition, binder)

    def _make_converter(self, visibility: Visibility) -> ArgumentConverter:
        signature, options = self.signature, self._serializer_options
        describe = self._schema_options.describe_parameter
        make = partial(ArgumentConverter, signature, visibility, options, describe)
        if self._cache is None or describe:
            return make()
        inputs = [
            [(p.name, int(p.kind), p.hint, p.written_default) for p in visibility.shown],
            [p.unresolved for p in visibility.shown],
            [(p.name, int(p.kind), alias_of(p)) for p in visibility.hidden],
            [(default_identity(p), alias_of(p), description_of(p)) for p in visibility.shown],
            *(sorted(visibility.bound), visibility.takes_all, sorted(signature.fixed)),
            *(signature.docstring.parameters, vars(options)),
        ]
        return self._cache.get(make, inputs, signature.namespace)

    @cached_property
    def _is_route(self) -> bool:
        """Whether FastAPI leads to it, which is settled at the first call."""
        return bool(routes_to(self.signature.definition))

    @cached_property
    def _has_steps(self) -> bool:
        return bool(self.receiver or self.plan.injected or self._is_route)

    @cached_property
    def _needs_call(self) -> bool:
        is_direct = self.signature.is_async and self.plan.all_by_keyword
        return self._has_steps or self.options.marshal_result is not None or not is_direct

    @cached_property
    def result_type(self) -> ResultType:
        """The declared result. Listing a tool does not need it, so it waits for its first use."""
        return self._read_result_type()

    def _read_result_type(self) -> ResultType:
        self._responses = responses = response_models(self.signature.definition)
        if responses:
            return route_result(responses, self.signature, self._serializer_options, self.limits)
        return ResultType.of_signature(
            self.signature, self._serializer_options, self.limits, self._cache
        )

    @cached_property
    def return_json_schema(self) -> JsonSchema | None:  # type: ignore[override]
        """The JSON schema of the result, if that can be described."""
        marshal = self.options.marshal_result
        if self.options.exclude_result_schema or not (marshal is None or keeps_shape(marshal)):
            return None
        schema = self.result_type.json_schema
        if schema is None:
            return None
        public, _ = without_secret_defaults(copied(schema), self._secret_names)
        return apply_schema_options(public, self._schema_options, is_type=True)

    @cached_property
    def trusted_parameters(self) -> list[Parameter]:  # type: ignore[override]
        """What it reads from the context by name."""
        marked = ((p, s.key_for(p)) for p, s in self.plan.injected if isinstance(s, FromContext))
        return [replace(parameter, name=key) for parameter, key in marked if isinstance(key, str)]

    @cached_property
    def injected_parameters(self) -> dict[str, Binding]:  # type: ignore[override]
        bindings = {b.parameter.name: b for b in self.plan.bindings if b.source}
        if self.receiver and isinstance(self.receiver.source, Constructed):
            factory = self.receiver.source.factory
            bindings |= {f"{factory.name}({b.parameter.name})": b for b in factory.plan.bindings}
        return bindings

    @cached_property
    def declared_result(self) -> Any:
        return self.result_type.declared

    @cached_property
    def result_fault(self) -> str | None:  # type: ignore[override]
        return None if self.options.marshal_result else self.result_type.fault

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        return (await self._start(arguments, arguments, cancellation))[0]

    async def invoke_json(
        self,
        text: str | bytes,
        *,
        context: Mapping[Any, Any] | None = None,
        services: ServiceProvider | None = None,
        cancellation: CancellationToken | None = None,
    ) -> str:
        arguments, plain = self._read_text(text)
        if context is not None or services is not None:
            arguments = AIFunctionArguments(arguments, context=context, services=services)
        result, data = await self._start(arguments, plain, cancellation)
        return json_text.dumps(any_to_json(result, self.limits)) if data is None else data.decode()

    def invoke_sync(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        if self.signature.is_async:
            return super().invoke_sync(arguments, cancellation=cancellation)
        call = Call(
            AIFunctionArguments.of(arguments), cancellation or CancellationToken(), hand_over
        )
        try:
            with as_current(call), pinned_to(None):
                return run_here(self._steps(call, None, cancellation), call)[0]
        except CarriedStopError as carrier:
            stop = carrier.stop
        raise stop

    @cached_property
    def _read_text(self) -> Callable[[str | bytes], tuple[Any, Any]]:
        return self._converter.text_reader(self.limits)

    @cached_property
    def _is_sound(self) -> Callable[[Any], bool]:
        """A native check. Arguments that pass are within the limits and need no repair."""
        if self.options.marshal_arguments not in (None, repair_arguments):
            return lambda _: False
        schema, cache = self._converter.json_schema, self._cache
        fits = (cache.of_schema(JsonValidator, schema) if cache else JsonValidator(schema)).accepts
        if self._converter.depth <= self.limits.max_depth:
            return fits
        is_shallow = plain_json_check(self.limits.max_depth)
        return lambda arguments: is_shallow(arguments) and fits(arguments)

    def convert(self, arguments: Mapping[str, Any], plain: Any = None) -> dict[str, Any]:
        """Repair and validate the model's arguments, and return values by parameter name.

        `plain` is the same arguments with ordinary floats, if the caller has that.
        """
        probed = plain or arguments
        try:
            is_sound = self._is_sound(probed)
        except (ValueError, DefinitionError):  # Python objects, or a schema that is not valid.
            is_sound = False
        try:
            if is_sound and probed is arguments:
                return self._converter.validate_probed(arguments)
            return self._converter.validate(arguments if is_sound else self._marshalled(arguments))
        except RecursionError:
            raise ArgumentError("the arguments are nested too deeply to read") from None

    def preview_arguments(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: preview_value(as_fields(value), arguments.get(self.argument_key(name), ABSENT))
            for name, value in self.convert(arguments).items()
        }

    def argument_key(self, name: str) -> str:
        return next(iter(self._converter.keys.get(name, ())), name)

    def _marshalled(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(arguments)
        json_text.check_depth(given, self.limits)
        marshalled: object = (self.options.marshal_arguments or repair_arguments)(given, self)
        if not isinstance(marshalled, Mapping):
            kind = type(marshalled).__name__
            raise DefinitionError(f"the argument marshaller returned {kind}, not a dict")
        values = dict(marshalled)
        json_text.check_depth(values, self.limits)
        return values

    def _start(
        self, arguments: Mapping[str, Any] | None, plain: Any, token: CancellationToken | None
    ) -> Awaitable[_Written]:
        """A `Call` is made only if there is something to inject, to close or to run on a thread."""
        if self._needs_call or type(arguments) is not dict:
            return self._in_call(AIFunctionArguments.of(arguments), plain, token)
        return self._run((), self.convert(arguments, plain), token, None)

    async def _in_call(
        self, arguments: AIFunctionArguments, plain: Any, token: CancellationToken | None
    ) -> _Written:
        is_async = self.signature.is_async
        call = Call(arguments, token or CancellationToken(), directly if is_async else hand_over)
        steps = self._steps(call, plain if type(plain) is dict else None, token)
        with as_current(call):
            if not is_async:
                return await run_on_worker(steps, call)
            with pinned_to(None):
                try:
                    return await steps
                except asyncio.CancelledError:
                    call.token.cancel()
                    raise

    def _steps(self, call: Call, plain: Any, token: CancellationToken | None) -> Steps[_Written]:
        token = call.token if self._takes_token else token
        return self._within_lifetime(call, plain, token, was_cancelled=call.token.cancelled)

    async def _within_lifetime(
        self, call: Call, plain: Any, token: CancellationToken | None, *, was_cancelled: bool
    ) -> _Written:
        is_set_up = False
        try:
            if self._has_steps:
                instance, values = await self._set_up(call, plain)
            else:
                instance, values = [], self.convert(call.arguments, plain)
            is_set_up = True
            if call.withdrawn or (call.token.cancelled and not was_cancelled):
                raise asyncio.CancelledError
            positional = instance + self.plan.take_positional(values)
            written = await self._run(positional, values, token, call)
        except BaseException as error:
            if not is_set_up:
                note_raised_in_set_up(error)
            if not isinstance(error, GeneratorExit):
                await call.lifetime.close(call.wait, error)
            raise
        await call.lifetime.close(call.wait)
        return written

    async def _set_up(self, call: Call, plain: Any) -> tuple[list[Any], dict[str, Any]]:
        """Give a method's instance, if it needs one, and the value of each parameter."""
        values: dict[str, Any] = {}
        call.tool = CalledTool(self.signature.definition, self.plan, self._converter.keys, values)
        instance = [] if self._is_route or not self.receiver else [await self.receiver.get(call)]
        values |= self.convert(call.arguments, plain)
        if self._is_route:  # Even a constructor's dependencies come after the route's.
            await self._guards.run(call)
            if response_models(self.signature.definition) != self._responses:
                self.result_type = self._read_result_type()
            instance = [await self.receiver.get(call)] if self.receiver else []
        await self.plan.inject(values, call)
        return instance, values

    async def _run(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        token: CancellationToken | None,
        call: Call | None,
    ) -> _Written:
        """Call the tool, wait for it or drain it, and write its result."""
        try:
            result = self.underlying(*args, **kwargs)
            while type(result) not in self._finished_types:
                if type(result) is CoroutineType or inspect.isawaitable(result):
                    if token is not None:
                        result = (
                            run_in_own_task(token, result)
                            if self._takes_token
                            else token.run(result)
                        )
                    result = await (result if call is None else call.wait(result))
                else:
                    result = self._drained(result, token)
        except StopIteration as stop:
            raise CarriedStopError(stop) from stop
        except BaseException as error:
            note_raised_by_tool(error)
            raise
        if call is None:
            return self.result_type.write(result)
        if call.withdrawn:  # The caller was told of a cancellation, so nothing may commit.
            raise asyncio.CancelledError
        return await self._marshal(result, call)

    def _drained(self, result: Any, token: CancellationToken | None) -> Any:
        """Return a generator's items, or an awaitable of them. Other classes are finished."""
        if isinstance(result, Iterator):
            return drain(result, self.limits, token)
        if isinstance(result, AsyncIterable) and not isinstance(result, Iterable):
            return drain_async(aiter(result), self.limits, token)
        if len(self._finished_types) > _MOST_FINISHED_TYPES:  # A mock has a class of its own.
            self._finished_types = set()
        self._finished_types.add(type(result))
        return result

    async def _marshal(self, result: Any, call: Call) -> _Written:
        marshal = self.options.marshal_result
        if marshal is None:
            return self.result_type.write(result)
        answer = marshal(result, self.result_type.declared, call.token)
        return await call.wait(answer) if inspect.isawaitable(answer) else answer, None


def _refuse_foreign_tool(thing: object) -> None:
    if is_foreign_tool(thing) and not recorded_options(thing):
        advice = (
            "`aifn.create` uses no plugins: pass it to `Host.function`, which in a test is "
            "`aifn_host.function`. If no plugin adapts it there, name the function inside it"
        )
        if not importlib.util.find_spec("aifn_frameworks"):
            advice += ", or install aifn-frameworks if that knows it"
        raise DefinitionError(
            f"this {type_name(type(thing))} has its own name, description and schema, so it is "
            f"some framework's tool. Called as a plain function, it would be misread. {advice}"
        )


def _visibility(plan: CallPlan) -> Visibility:
    return Visibility(
        shown=[each.parameter for each in plan.bindings if each.visible],
        hidden=[each.parameter for each in plan.bindings if not each.visible],
        bound={each.parameter.name for each in plan.bindings if each.visible and each.source},
        takes_all=any(source is ARGUMENTS for _, source in plan.injected),
    )


def keeps_shape(marshaller: object) -> bool:
    """Say whether a result marshaller promises results that fit the return schema."""
    return getattr(marshaller, "keeps_shape", False) is True


class AIFunctionFactory:
    """Creates functions that share some options.

    Options given to `create` override those of `@aifn.tool`, which override the factory's.
    """

    def __init__(self, options: AIFunctionFactoryOptions | None = None, **overrides: Any) -> None:
        self._options = overlay(options, options_from(overrides))

    def create(
        self,
        function: Callable[..., Any],
        options: AIFunctionFactoryOptions | None = None,
        **overrides: Any,
    ) -> AIFunction:
        """Make an `AIFunction` from a callable, which is not changed.

        Raises:
            DefinitionError: The callable cannot be a tool. The message says what to change.
        """
        layers = self._options, recorded_options(function), options, options_from(overrides)
        return create_with(function, overlay(*layers))


def create_with(
    function: Callable[..., Any], options: AIFunctionFactoryOptions, cache: TypeCache | None = None
) -> AIFunction:
    """Make an `AIFunction` by these options alone."""
    created = CallableFunction(function, options, cache)
    return ApprovalRequiredAIFunction(created) if options.requires_approval else created


def create(
    function: Callable[..., Any], options: AIFunctionFactoryOptions | None = None, **overrides: Any
) -> AIFunction:
    """Make an `AIFunction` from a typed callable, as in `aifn.create(refund, read_only=True)`.

    The keywords are the fields of `AIFunctionFactoryOptions`.

    Raises:
        DefinitionError: The callable cannot be a tool. The message says what to change.
    """
    return AIFunctionFactory().create(function, options, **overrides)
