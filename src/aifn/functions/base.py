"""What every tool is: a declaration for the model, and a way to call it."""

import abc
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeVar

from aifn.functions import json_text
from aifn.functions.arguments import AIFunctionArguments, ServiceProvider
from aifn.functions.cancellation import CancellationToken
from aifn.functions.errors import DefinitionError
from aifn.functions.limits import Limits
from aifn.functions.parameters import Parameter
from aifn.functions.results.writer import any_to_json
from aifn.functions.runtime.calling_thread import CallingThread, refuse_running_loop
from aifn.functions.shapes import JsonSchema, Shape

_T = TypeVar("_T")


class AIFunctionDeclaration:
    """A tool as a model sees it, with no way to call it."""

    description: str = ""
    return_json_schema: JsonSchema | None = None
    additional_properties: Mapping[str, Any] = MappingProxyType({})
    read_only: bool = False
    """Its author says that it changes nothing."""
    requires_approval: bool = False
    """A person must agree to each call. Asking is up to whoever calls."""

    def __init__(
        self,
        name: str,
        description: str | None = None,
        json_schema: JsonSchema | None = None,
        return_json_schema: JsonSchema | None = None,
    ) -> None:
        if not name.strip():
            raise DefinitionError("a declaration needs a name")
        self.name = name
        self.description = description or ""
        self.json_schema = {} if json_schema is None else json_schema
        self.return_json_schema = return_json_schema

    # Cached properties, unlike plain ones, leave a subclass free to assign or override them.
    @cached_property
    def name(self) -> str:
        """The name that the model calls it by."""
        return type(self).__name__

    @cached_property
    def json_schema(self) -> JsonSchema:
        """The JSON schema of its arguments."""
        return {}

    def find(self, layer_type: type[_T]) -> _T | None:
        """Give the outermost layer of this type among the function and those that it wraps."""
        return self if isinstance(self, layer_type) else None

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


def shape_of(function: AIFunctionDeclaration) -> Shape:
    """Give the shape of a function's arguments, which is kept for as long as its schema is."""
    schema = function.json_schema
    known: tuple[JsonSchema, Shape] | None = vars(function).get("_shape")
    if known is None or known[0] is not schema:
        known = vars(function)["_shape"] = schema, Shape.of(schema)
    return known[1]


class AIFunction(AIFunctionDeclaration, abc.ABC):
    """A tool that can be called. A subclass implements `invoke`, and the other two use it."""

    underlying: Any = None
    """The callable that it was made from."""
    limits: Limits = Limits()
    trusted_parameters: Sequence[Parameter] = ()
    """What it reads from the context by name, which a host lets `--provide` and `--bind` fill."""

    def __init__(self) -> None:
        pass

    @abc.abstractmethod
    async def invoke(
        self,
        arguments: Mapping[str, Any] | None = None,
        *,
        cancellation: CancellationToken | None = None,
    ) -> Any:
        """Call the tool, and give its result as a JSON value or as content.

        Raises:
            ArgumentError: The arguments were refused.
            BindingError: A value that the host should supply is missing.
            ResultError: The tool ran, and its result cannot be JSON.
        """

    async def invoke_json(
        self,
        text: str | bytes,
        *,
        context: Mapping[Any, Any] | None = None,
        services: ServiceProvider | None = None,
        cancellation: CancellationToken | None = None,
    ) -> str:
        """Call the tool with JSON text, and give JSON text. Content becomes tagged objects."""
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
        """Give a view of this function that describes it and cannot call it."""
        return _DeclarationView(self)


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
    read_only = _forwarded("read_only")
    requires_approval = _forwarded("requires_approval")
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
