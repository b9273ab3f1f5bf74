"""Where a parameter gets its value: the sources, and the binders that choose among them.

A tool's module imports these to mark its parameters, so this module loads no pydantic.
"""

from __future__ import annotations

import abc
import dataclasses
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from aifn.common.errors import BindingError
from aifn.common.wording import type_name
from aifn.functions.signature.parameter import EMPTY, DeclaredParameter, Marker

if TYPE_CHECKING:
    from aifn.functions.arguments.converter import TrustedConverter
    from aifn.functions.inputs import AIFunctionArguments, ServiceProvider
    from aifn.functions.running import Call
    from aifn.functions.signature.cache import TypeCache


ABSENT = EMPTY
"""A source's answer when it has no value, so that the parameter's default applies."""


class Parameter(DeclaredParameter):
    """One parameter of a tool: its `name`, `annotation`, `metadata` and `default`."""

    _cache: TypeCache | None = None

    @classmethod
    def of(cls, declared: DeclaredParameter, cache: TypeCache | None = None) -> Self:
        """Copy a parameter that was read from a signature."""
        copy = cls(**{f.name: getattr(declared, f.name) for f in dataclasses.fields(declared)})
        vars(copy)["_cache"] = cache
        return copy

    def convert(self, value: object) -> Any:
        """Convert trusted text, or a JSON value, to this parameter's type.

        Raises:
            BindingError: It does not fit. The message leaves the value out.
        """
        return self._converter.convert(value)

    @cached_property
    def _converter(self) -> TrustedConverter:
        # Imported late, so that marking a parameter loads no pydantic.
        from aifn.functions.arguments.converter import TrustedConverter

        if self._cache is None:
            return TrustedConverter(self)
        constraints = [each for each in self.metadata if not isinstance(each, Marker)]
        inputs = [TrustedConverter, self.name, self.annotation, constraints, self.unresolved]
        return self._cache.get(lambda: TrustedConverter(self), inputs)


class Source(Marker, abc.ABC):
    """Supplies a parameter on each call."""

    label: str

    @abc.abstractmethod
    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        """Give the value or `ABSENT`. This is a step of the call: see `running.py`."""

    def describe(self, parameter: Parameter) -> str:
        """Say where the value comes from."""
        return self.label

    def peek(self, parameter: Parameter, arguments: AIFunctionArguments) -> Any:
        """Give the value if that runs none of the user's code, and `ABSENT` if it would."""
        return ABSENT


@dataclass(frozen=True)
class FromContext(Source):
    """Hides a parameter from the model, and fills it from the call's context.

    Write `user_id: Annotated[int, FromContext()]`. The key is `key`, or else the parameter's name.
    A string is converted to the parameter's type, and any other value is passed unchanged.
    """

    key: Any = None

    def key_for(self, parameter: Parameter) -> Any:
        """Give the key that fills this parameter."""
        return parameter.name if self.key is None else self.key

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        return self.peek(parameter, call.arguments)

    def peek(self, parameter: Parameter, arguments: AIFunctionArguments) -> Any:
        key = self.key_for(parameter)
        value = arguments.context.get(key, ABSENT)
        if value is ABSENT and not parameter.has_default:
            raise BindingError(
                f"parameter '{parameter.name}' needs {key!r} in the context; pass "
                f"--context {key}=VALUE, or context={{{key!r}: ...}} in Python"
            )
        return parameter.convert(value) if type(value) is str else value

    def describe(self, parameter: Parameter) -> str:
        return f"context {self.key_for(parameter)}"


class ScopedProvider(abc.ABC):
    """A service provider whose factories can be async, and can last for one call."""

    @abc.abstractmethod
    async def resolve(self, service_type: Any, call: Call) -> Any:
        """Give the service or `None`. This is a step of the call."""


async def find_service(provider: ServiceProvider | None, service_type: Any, call: Call) -> Any:
    """Ask any kind of provider for a service, giving `None` if it has none."""
    if isinstance(provider, ScopedProvider):
        return await provider.resolve(service_type, call)
    try:
        return None if provider is None else provider.get(service_type)
    except LookupError:
        return None


@dataclass(frozen=True)
class FromServices(Source):
    """Hides a parameter from the model, and fills it with one of the call's services.

    Write `db: Annotated[Database, FromServices()]`. The service is the one registered for
    `service_type`, or else for the parameter's type.
    """

    service_type: Any = None

    def type_for(self, parameter: Parameter) -> Any:
        """Give the type of the service that fills this parameter."""
        return parameter.value_type if self.service_type is None else self.service_type

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        wanted = self.type_for(parameter)
        service = await find_service(call.arguments.services, wanted, call)
        if service is not None:
            return service
        if parameter.has_default:
            return ABSENT
        name = parameter.name
        raise BindingError(
            f"parameter '{name}' needs a service of type {type_name(wanted)}, and none is "
            f"registered; pass --provide {name}=MODULE:ATTR or --bind {name}=VALUE, "
            "or add it to the Services in Python"
        )

    def describe(self, parameter: Parameter) -> str:
        return f"service {type_name(self.type_for(parameter))}"


@dataclass(eq=False)
class FromCall(Source):
    """A value that is at hand for each call, such as its token, provider or arguments."""

    label: str
    pick: Callable[[Call], object]

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        value = self.pick(call)
        if value is None and not parameter.has_default:
            raise BindingError(f"parameter '{parameter.name}' needs {self.label}; there is none")
        return ABSENT if value is None else value


@dataclass(eq=False)
class FromBinder(Source):
    """The `bind` function of a `ParameterBinding`."""

    bind: Callable[[Parameter, AIFunctionArguments], Any]
    label: str = "a binder"

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        value = self.bind(parameter, call.arguments)
        # A plain value that happens to be awaitable, such as a connection pool, is left alone.
        return await call.wait(value) if inspect.iscoroutine(value) else value


@dataclass(frozen=True)
class ParameterBinding:
    """Where a parameter's value comes from, and whether the model is shown the parameter."""

    bind: Callable[[Parameter, AIFunctionArguments], Any] | Source | None = None
    """Returns the value for each call, and may be async. The value is not converted."""
    exclude_from_schema: bool = False


Binder = Callable[[Parameter], ParameterBinding | None]


def chain_binders(binders: Iterable[Binder | None]) -> Binder | None:
    """Ask every binder. The first to give a value wins, and any of them can hide the parameter."""
    chain = [binder for binder in binders if binder is not None]
    if len(chain) < 2:
        return chain[0] if chain else None
    return lambda parameter: merge_bindings([binder(parameter) for binder in chain])


def merge_bindings(answers: Iterable[ParameterBinding | None]) -> ParameterBinding | None:
    """Combine answers about one parameter, the first of which wins."""
    given = [answer for answer in answers if answer is not None]
    if not given:
        return None
    bind = next((answer.bind for answer in given if answer.bind is not None), None)
    return ParameterBinding(bind, any(answer.exclude_from_schema for answer in given))
