"""Trusted values for a function that is not made from a callable, such as another framework's."""

from collections.abc import Mapping
from typing import Any

from aifn.functions.arguments.repair import read_text
from aifn.functions.base import AIFunction
from aifn.functions.binding.binders import Binder
from aifn.functions.binding.parameter import Parameter
from aifn.functions.binding.plan import Binding, CallPlan
from aifn.functions.binding.planning import plan_binding
from aifn.functions.call_arguments import AIFunctionArguments
from aifn.functions.cancellation import CancellationToken
from aifn.functions.declaration import shape_of
from aifn.functions.errors import ArgumentError, BindingError, Problem
from aifn.functions.json.messages import unknown_key
from aifn.functions.running.call import Call
from aifn.functions.running.drivers import directly
from aifn.functions.wording import format_path, is_within
from aifn.functions.wrappers import DelegatingAIFunction


def rebound(function: AIFunction, binder: Binder) -> AIFunction:
    """Ask a binder about the keys of a function's schema, and about its trusted parameters."""
    shown = [Parameter(name) for name in function.json_schema.get("properties", ())]
    bindings = [plan_binding(each, binder) for each in (*shown, *function.trusted_parameters)]
    filled = [each for each in bindings if each.source]
    return Rebound(function, filled) if filled else function


class Rebound(DelegatingAIFunction):
    """Fills some keys itself, hiding them, and hands trusted parameters over in the context."""

    def __init__(self, inner: AIFunction, bindings: list[Binding]) -> None:
        super().__init__(inner)
        self.plan = CallPlan(bindings)
        schema, trusted = inner.json_schema, inner.trusted_parameters
        self._keys = {each.parameter.name for each in bindings if each.parameter not in trusted}
        properties = {k: v for k, v in schema.get("properties", {}).items() if k not in self._keys}
        required = [key for key in schema.get("required", ()) if key not in self._keys]
        if self._keys:
            self.json_schema = schema | {"properties": properties, "required": required}

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        given = AIFunctionArguments.of(arguments)
        if sent := sorted(self._keys & given.keys()):
            shape = shape_of(self)
            raise ArgumentError(
                Problem(format_path((k,)), unknown_key(k, shape, given)) for k in sent
            )
        call = Call(given, cancellation or CancellationToken(), directly)
        try:
            result = await self._filled(call)
        except BaseException as error:
            await call.lifetime.close(directly, error)
            raise
        await call.lifetime.close(directly)
        return result

    async def _filled(self, call: Call) -> Any:
        given, shape = call.arguments, shape_of(self.inner)
        values: dict[str, Any] = {}
        await self.plan.inject(values, call)
        keys = {key: values.pop(key) for key in self._keys}
        typed = {k: read_text(v, shape.child(k)) if type(v) is str else v for k, v in keys.items()}
        arguments = AIFunctionArguments(
            given | typed, context=given.context | values, services=given.services
        )
        try:
            return await self.inner.invoke(arguments, cancellation=call.token)
        except ArgumentError as error:
            own = [key for key in keys for each in error.problems if is_within(each.path, key)]
            if own:  # The model cannot mend that, and must not be shown the value.
                raise BindingError(f"the value supplied for {own[0]!r} does not fit") from None
            raise
