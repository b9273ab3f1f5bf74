"""What a caller hands to a function: the model's arguments, and the host's trusted values."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class ServiceProvider(Protocol):
    """Anything that finds a service by its type. A plain `dict` keyed by type will do."""

    def get(self, service_type: Any, /) -> Any:
        """Return the service, or `None` if there is none of that type."""


class AIFunctionArguments(dict[str, Any]):
    """The model's arguments by name, with the trusted `context` and `services` beside them.

    The mappings are copied. Built from another `AIFunctionArguments`, it keeps that one's context
    and services unless others are given.
    """

    __slots__ = ("context", "services")

    def __init__(
        self,
        arguments: Mapping[str, Any] | None = None,
        /,
        *,
        context: Mapping[Any, Any] | None = None,
        services: ServiceProvider | None = None,
    ) -> None:
        if arguments is not None and not isinstance(arguments, Mapping):
            raise TypeError(
                f"arguments must be a mapping, not {type(arguments).__name__}; "
                "JSON text goes to invoke_json"
            )
        super().__init__(arguments or ())
        if isinstance(arguments, AIFunctionArguments):
            context = arguments.context if context is None else context
            services = arguments.services if services is None else services
        self.context: dict[Any, Any] = dict(context or ())
        self.services: ServiceProvider | None = services

    @classmethod
    def of(cls, arguments: Mapping[str, Any] | None) -> "AIFunctionArguments":
        """Return `arguments` itself if it is an `AIFunctionArguments`, and otherwise wrap it."""
        return arguments if isinstance(arguments, cls) else cls(arguments)
