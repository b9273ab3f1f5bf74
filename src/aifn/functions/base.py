"""`AIFunction`, a declaration that can be called, and the functions that wrap one."""

import abc
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar

from aifn.common.errors import ResultError
from aifn.common.wording import type_name
from aifn.functions.binding.factories import Binding
from aifn.functions.binding.sources import ABSENT, Parameter
from aifn.functions.declaration import AIFunctionDeclaration, shape_of
from aifn.functions.inputs import AIFunctionArguments, CancellationToken, ServiceProvider
from aifn.functions.results.result_type import any_to_json
from aifn.functions.threads import CallingThread, refuse_running_loop
from aifn.schema import text as json_text
from aifn.schema.text import Limits
from aifn.schema.walk import JsonSchema

_T = TypeVar("_T")


class AIFunction(AIFunctionDeclaration, abc.ABC):
    """A tool that can be called. `aifn.create` makes one from a function.

    To write your own, implement `invoke`. `invoke_json` and `invoke_sync` call that.
    """

    underlying: Any = None
    """The callable that this function was made from, if any."""
    limits: Limits = Limits()
    trusted_parameters: Sequence[Parameter] = ()
    """The parameters that it reads from the call's context. `--bind` and `--provide` fill them."""

    # For aifn's own use, as are the methods after `as_declaration`. Wrappers forward them all.
    injected_parameters: Mapping[str, Binding] = MappingProxyType({})
    """The parameters that the model does not fill, including those of the constructor."""
    declared_result: Any = None
    """The return annotation, if aifn has read one."""
    writes_text = False
    """A result marshaller is in force, so a string that comes back is not a JSON value."""
    is_mcp = False
    """It is an MCP server's, in this process or another, and the server judges its arguments."""

    def __init__(self) -> None:
        pass

    @abc.abstractmethod
    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        """Call the tool, and return its result as a JSON value or as content.

        An exception that the tool raises is passed on unchanged.

        Raises:
            ArgumentError: The arguments were refused.
            BindingError: A value that your application should supply is missing.
            ResultError: The tool ran, but its result cannot be written as JSON.
        """

    async def invoke_json(
        self,
        text: str | bytes,
        *,
        context: Mapping[Any, Any] | None = None,
        services: ServiceProvider | None = None,
        cancellation: CancellationToken | None = None,
    ) -> str:
        """Call the tool with its arguments as JSON text, and return the result as JSON text.

        Content is written as an object with a `type` key.
        """
        values = json_text.parse_arguments(text, self.limits)
        arguments = AIFunctionArguments(values, context=context, services=services)
        result = await self.invoke(arguments, cancellation=cancellation)
        return json_text.dumps(any_to_json(result, self.limits))

    def invoke_sync(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        """Call the tool from code that is not async. A sync tool runs on this thread."""
        refuse_running_loop()
        with CallingThread() as thread:
            return thread.run(
                self.invoke(AIFunctionArguments.of(arguments), cancellation=cancellation)
            )

    def as_declaration(self) -> AIFunctionDeclaration:
        """Return a description of this function that cannot be called."""
        return _DeclarationView(self)

    def preview_arguments(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return, as JSON, what the tool would get by parameter name, or raise `ArgumentError`."""
        self.check_before_sending(arguments, self.json_schema)
        return {name: preview_value(value) for name, value in arguments.items()}

    def check_before_sending(self, arguments: Mapping[str, Any], schema: JsonSchema) -> None:
        """Raise `ArgumentError` if arguments that break `schema` would not be sent to the tool."""

    def argument_key(self, name: str) -> str:
        """Return the key under which a model gives the parameter of this name."""
        return name

    def start_server(self) -> None:
        """Start the process that runs the tool, if there is one, so that a call need not wait."""


def preview_value(value: object, as_sent: Any = ABSENT) -> Any:
    """Return a value as JSON. If it has no JSON form, return what was sent, or else its type."""
    try:
        return any_to_json(value)
    except ResultError:
        return f"<{type_name(type(value))}>" if as_sent is ABSENT else preview_value(as_sent)


def _forwarded(name: str) -> Any:
    return cached_property(lambda self: getattr(self.inner, name))


class Forwarding(AIFunctionDeclaration):
    """Describes itself as its `inner` function does."""

    inner: AIFunction

    name = _forwarded("name")
    description = _forwarded("description")
    json_schema = _forwarded("json_schema")
    return_json_schema = _forwarded("return_json_schema")
    additional_properties = _forwarded("additional_properties")
    is_remote = _forwarded("is_remote")
    read_only = _forwarded("read_only")
    requires_approval = _forwarded("requires_approval")
    python_signature = _forwarded("python_signature")
    result_fault = _forwarded("result_fault")
    underlying = _forwarded("underlying")
    limits = _forwarded("limits")
    trusted_parameters = _forwarded("trusted_parameters")

    def __init__(self, inner: AIFunction) -> None:
        if not isinstance(inner, AIFunction):
            raise TypeError(
                f"only an AIFunction can be wrapped, not {type(inner).__name__}; "
                "make one with aifn.create"
            )
        self.inner = inner

    def find(self, layer_type: type[_T]) -> _T | None:
        return self if isinstance(self, layer_type) else self.inner.find(layer_type)


class _DeclarationView(Forwarding):
    pass


class DelegatingAIFunction(Forwarding, AIFunction):
    """A wrapper that passes everything on to the function `inner`.

    Override `invoke` to add logging, retries or the like. `invoke_json` and `invoke_sync` then go
    through it too.
    """

    injected_parameters = _forwarded("injected_parameters")
    declared_result = _forwarded("declared_result")
    writes_text = _forwarded("writes_text")
    is_mcp = _forwarded("is_mcp")
    check_before_sending = _forwarded("check_before_sending")
    argument_key = _forwarded("argument_key")
    start_server = _forwarded("start_server")

    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        return await self.inner.invoke(AIFunctionArguments.of(arguments), cancellation=cancellation)

    async def invoke_json(
        self,
        text: str | bytes,
        *,
        context: Mapping[Any, Any] | None = None,
        services: ServiceProvider | None = None,
        cancellation: CancellationToken | None = None,
    ) -> str:
        invoke = super().invoke_json if self._intercepts() else self.inner.invoke_json
        return await invoke(text, context=context, services=services, cancellation=cancellation)

    def invoke_sync(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        invoke = super().invoke_sync if self._intercepts() else self.inner.invoke_sync
        return invoke(arguments, cancellation=cancellation)

    def preview_arguments(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        # A wrapper with a schema of its own has its own idea of what the arguments are.
        if self.python_signature and shape_of(self).properties == shape_of(self.inner).properties:
            return self.inner.preview_arguments(arguments)
        return super().preview_arguments(arguments)

    def _intercepts(self) -> bool:
        return getattr(self.invoke, "__func__", None) is not DelegatingAIFunction.invoke


class ApprovalRequiredAIFunction(DelegatingAIFunction):
    """Wraps a function and sets its `requires_approval`. The caller must ask for the approval."""

    requires_approval = True
