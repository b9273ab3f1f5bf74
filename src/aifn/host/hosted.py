"""The outermost layer of each function that a host gives out, and the name that a model gets."""

import copy
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

from aifn.common.errors import AifnError
from aifn.common.scoped import Scoped, state_in_force
from aifn.functions.base import AIFunction, DelegatingAIFunction
from aifn.functions.binding.services import LayeredServices
from aifn.functions.inputs import AIFunctionArguments, CancellationToken
from aifn.functions.signature.json_schema import without_secret_defaults
from aifn.functions.threads import pinned_to
from aifn.schema.shape import Shape
from aifn.schema.validate import JsonValidator
from aifn.schema.walk import JsonSchema

if TYPE_CHECKING:
    from aifn.host.scope import Scope


_LONGEST_NAME = 64


class HostedFunction(DelegatingAIFunction):
    """Gives each call its scope's context and services, and its blocking tool the host's thread."""

    def __init__(
        self,
        inner: AIFunction,
        *,
        target: str,
        scope: "Scope",
        services: LayeredServices,
    ) -> None:
        super().__init__(inner)
        self.target = target
        self.secret_names = scope.settings.secret_names
        self._scope = scope
        self._settings = scope.settings
        self._services = services

    @cached_property
    def json_schema(self) -> JsonSchema:
        """The schema, without any secret default that a server or a framework has put in it."""
        return without_secret_defaults(self.inner.json_schema, self.secret_names)[0]

    @cached_property
    def shape(self) -> Shape:
        """What its arguments are declared to be."""
        return self._scope.host.cache.of_schema(Shape.of, self.json_schema)

    @cached_property
    def result_shape(self) -> Shape:
        """What its results are declared to be."""
        return self._scope.host.cache.of_schema(Shape.of, self.return_json_schema or {})

    @cached_property
    def result_validator(self) -> JsonValidator | None:
        """Checks results against the return schema, if there is one."""
        schema = self.return_json_schema
        return None if schema is None else self._scope.host.cache.of_schema(JsonValidator, schema)

    def supplied(self, arguments: Mapping[str, Any] | None) -> AIFunctionArguments:
        """Add the host's context and services to a call's own, which come first."""
        self._scope.environment.apply()  # A function may be called again after `Host.aclose`.
        self._scope.apply_patches()
        if self._scope.patches and self.is_remote:
            self._scope.patches.refuse_other_process(self.target)
        own = AIFunctionArguments.of(arguments)
        services = self._services.under(*([] if own.services is None else [own.services]))
        return AIFunctionArguments(
            own, context={**self._settings.context, **own.context}, services=services
        )

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        supplied = self.supplied(arguments)
        worker = self._scope.worker_for_call()
        with pinned_to(worker), self._with_state(), self._in_conversation(supplied):
            return await self.inner.invoke(supplied, cancellation=cancellation)

    def invoke_sync(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        supplied = self.supplied(arguments)
        with self._with_state(), self._in_conversation(supplied):
            return self._scope.host.worker_for_call().call(
                lambda: self.inner.invoke_sync(supplied, cancellation=cancellation)
            )

    def _with_state(self) -> AbstractContextManager[None]:
        return Scoped(state_in_force, {} if self._scope.host.is_serving else self._scope.state)

    def _in_conversation(self, arguments: AIFunctionArguments) -> AbstractContextManager[None]:
        """Give a call the context of a model's only call, unless it has a real one."""
        settings = self._settings
        if not (settings.messages or settings.options):
            return nullcontext()
        from aifn.chat import loop, messages  # Few calls need them.

        if loop.current_context():
            return nullcontext()
        call = messages.FunctionCallContent("call_1", self.name, dict(arguments))
        history = [messages.ChatMessage(role, text) for role, text in settings.messages]
        history.append(messages.ChatMessage("assistant", call))
        properties = copy.deepcopy(settings.options)
        options = messages.ChatOptions(tools=[self], additional_properties=properties)
        context = loop.FunctionInvocationContext(
            function=self, call=call, arguments=arguments, messages=history, options=options
        )
        return loop.as_current(context)


def by_unique_name(functions: list[AIFunction]) -> dict[str, AIFunction]:
    """Key tools by their names. Those that share one go by their targets, as in `git_status`."""
    counts, offered = Counter(function.name for function in functions), {}
    for function in functions:
        qualified = re.sub(r"[^A-Za-z0-9_-]", "_", target_of(function))[-_LONGEST_NAME:]
        name = function.name if counts[function.name] == 1 else qualified
        if name in offered:
            raise AifnError(f"two tools would be called {name!r}; offer only one of them")
        offered[name] = function
    return offered


def target_of(function: AIFunction) -> str:
    """Return what a user types for a tool."""
    hosted = function.find(HostedFunction)
    return hosted.target if hosted else function.name
