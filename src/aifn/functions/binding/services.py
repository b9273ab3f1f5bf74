"""The objects that are made for a tool: its services, and the instance of its class."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn, Self, TypeVar, overload

from aifn.common.errors import AifnError, BindingError, DefinitionError
from aifn.common.wording import type_name
from aifn.functions.binding.factories import CallPlan, Factory, adopt
from aifn.functions.binding.planning import plan_factory
from aifn.functions.binding.sources import (
    Binder,
    FromCall,
    Parameter,
    ScopedProvider,
    Source,
    find_service,
)
from aifn.functions.inputs import AIFunctionArguments, CancellationToken, ServiceProvider
from aifn.functions.running import (
    Call,
    Lifetime,
    Wait,
    current_call,
    directly,
    hand_over,
    run_here,
    run_without_loop,
)
from aifn.functions.signature.reading import Signature

_T = TypeVar("_T")

_SELF = Parameter("self")


class LastingObjects:
    """The services that outlive a call. Several providers may share them, and close as one."""

    def __init__(self, context: Mapping[Any, Any] | None = None) -> None:
        self._lifetime = Lifetime()
        self.context = context

    @property
    def made(self) -> list[Factory]:
        """The factories that have made something since the last close."""
        return [key for key in self._lifetime.made if isinstance(key, Factory)]

    def as_call(self, provider: ServiceProvider | None, wait: Wait) -> Call:
        """Stand in for a call while making a lasting service, which must keep no call's values."""
        arguments = AIFunctionArguments(context=self.context, services=provider)
        return Call(arguments, CancellationToken(), wait, self._lifetime)

    def lend_to(self, call: Call) -> Call:
        """Give the stand-in for a real call, and retire these services should it be abandoned."""
        owner = self.as_call(call.arguments.services, call.wait)
        call.on_abandon.append(lambda: self._retire(owner.lifetime))
        # What outlasts a call heeds its tool's overrides, but must not be made of its arguments.
        tool = call.tool and replace(call.tool, plan=CallPlan(()))
        return replace(owner, on_abandon=call.on_abandon, building=call.building, tool=tool)

    def _retire(self, lifetime: Lifetime) -> None:
        if self._lifetime is lifetime:
            self._lifetime = Lifetime()

    async def close(self, wait: Wait, error: BaseException | None = None) -> None:
        """Close all that was made. This is a step: see `running.py`."""
        await self._lifetime.close(wait, error)


class _Provider(ScopedProvider):
    """Lets a tool look services up by hand, within the lifetime of the call that it is in."""

    def __init__(self, lasting: LastingObjects) -> None:
        self._lasting = lasting

    @overload
    def get(self, service_type: type[_T], /) -> _T | None: ...
    @overload
    def get(self, service_type: Any, /) -> Any: ...
    def get(self, service_type: Any, /) -> Any:
        """Return the service, or `None`. One with an async factory needs `aget`."""

        def refuse() -> NoReturn:
            raise BindingError(
                f"service {type_name(service_type)} has an async factory; declare it with "
                "FromServices(), or use `await services.aget(...)`"
            )

        return run_without_loop(self.resolve(service_type, self._call(hand_over)), refuse)

    async def aget(self, service_type: Any, /) -> Any:
        """Return the service, or `None`."""
        return await self.resolve(service_type, self._call(directly))

    def _call(self, wait: Wait) -> Call:
        call = current_call.get()
        if call is None:
            return self._lasting.as_call(self, wait)
        arguments = call.arguments
        if arguments.services is not self:
            arguments = AIFunctionArguments(arguments, services=self)
        return replace(call, arguments=arguments, wait=wait)


class Services(_Provider):
    """A registry of the objects, such as a database, that tools get by their type.

    A factory's own parameters are filled from these services. A factory can be a generator, sync or
    async. It then yields the service, and the code after `yield` cleans up. If the call fails, its
    exception is raised at the `yield`.
    """

    def __init__(
        self, *, _lasting: LastingObjects | None = None, _binder: Binder | None = None
    ) -> None:
        # The arguments are the host's: its providers close as one, and obey `--provide`.
        super().__init__(_lasting or LastingObjects())
        self._binder = _binder
        self._instances: dict[Any, object] = {}
        self._factories: dict[Any, tuple[Factory, bool]] = {}

    def add_instance(self, service_type: Any, instance: object) -> Self:
        """Register an object. It is never closed."""
        self._factories.pop(service_type, None)
        self._instances[service_type] = instance
        return self

    def add_factory(
        self,
        service_type: Any,
        factory: Callable[..., Any] | Factory,
        *,
        per: Literal["call", "provider"] = "call",
    ) -> Self:
        """Register a factory. It runs once for each call, or with `per="provider"` only once."""
        if per not in ("call", "provider"):
            raise DefinitionError(f'per is "call" or "provider", not {per!r}')
        self._instances.pop(service_type, None)
        if not isinstance(factory, Factory):
            factory = Factory(factory, plan_factory(factory, self._binder))
        self._factories[service_type] = factory, per == "provider"
        return self

    @property
    def types(self) -> list[Any]:
        """The types that are registered."""
        return [*self._instances, *self._factories]

    async def resolve(self, service_type: Any, call: Call) -> Any:
        if service_type not in self._factories:
            return self._instances.get(service_type)
        factory, lasts = self._factories[service_type]
        return await factory.make_once(self._lasting.lend_to(call) if lasts else call)

    def close(self) -> None:
        """Clean up the services that were made for this provider."""
        call = self._lasting.as_call(self, hand_over)
        run_here(self._lasting.close(hand_over), call)

    async def aclose(self) -> None:
        """Clean up the services that were made for this provider."""
        await self._lasting.close(directly)


class LayeredServices(_Provider):
    """Several providers as one. The first that has a type supplies it, to the others too."""

    def __init__(self, layers: Iterable[ServiceProvider], lasting: LastingObjects) -> None:
        super().__init__(lasting)
        self._layers = list(layers)

    @property
    def types(self) -> list[Any]:
        """The types that are known to be registered."""
        return [
            kind for layer in self._layers if isinstance(layer, Services) for kind in layer.types
        ]

    def under(self, *layers: ServiceProvider) -> LayeredServices:
        """Give these services with others that come first."""
        return LayeredServices([*layers, *self._layers], self._lasting)

    async def resolve(self, service_type: Any, call: Call) -> Any:
        for layer in self._layers:
            service = await find_service(layer, service_type, call)
            if service is not None:
                return service
        return None


@dataclass(eq=False)
class Constructed(Source):
    """An instance whose constructor is filled from the services: one for each call, or lasting."""

    factory: Factory
    lasting: LastingObjects | None = None

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        return await self.factory.make_once(self.lasting.lend_to(call) if self.lasting else call)

    def describe(self, parameter: Parameter) -> str:
        return f"a new {self.factory.name}"


@dataclass(eq=False)
class _Created(Source):
    create: Callable[[AIFunctionArguments], object]
    label = "create_instance"

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        instance = self.create(call.arguments)
        if inspect.iscoroutine(instance):
            instance = await call.wait(instance)
        await adopt(instance, call.lifetime, call.wait)
        return instance


class Receiver:
    """Supplies a method's `self`, and checks that it is of the method's class."""

    def __init__(self, source: Source, method: Any) -> None:
        self.source = source
        self._method = method
        self._class_name = method.__qualname__.rpartition(".")[0]

    async def get(self, call: Call) -> object:
        """Give the instance for a call. This is a step of the call."""
        instance = await self.source.resolve(_SELF, call)
        self.check(type(instance), BindingError)
        return instance

    def check(self, cls: type, error: type[AifnError]) -> None:
        """Raise an error unless the method is one of this class's."""
        for base in cls.__mro__:
            # By name, since a class defined in a function cannot be reached from its method.
            if base.__qualname__ == self._class_name or self._method in vars(base).values():
                return
        wanted = self._class_name.rpartition(".")[2]
        raise error(f"the instance must be a {wanted}, not {cls.__name__}")


def plan_receiver(
    signature: Signature, target: object, create: Any, binder: Binder | None
) -> Receiver | None:
    """Choose where the instance comes from, if the callable needs one."""
    if target is not None and create is not None:
        raise DefinitionError("give target or create_instance, not both")
    if not signature.needs_instance:
        if target is not None or create is not None:
            raise DefinitionError("target and create_instance are only for a plain Class.method")
        return None
    if isinstance(create, type):
        factory = Factory(create, plan_factory(create, binder), dispose=True)
        return Receiver(Constructed(factory), signature.definition)
    if create is not None:
        return Receiver(_Created(create), signature.definition)
    if target is None:
        raise DefinitionError(
            "a method needs an instance; pass a bound method, target= or create_instance="
        )
    if isinstance(target, Source):
        return Receiver(target, signature.definition)
    receiver = Receiver(FromCall("the target", lambda _: target), signature.definition)
    receiver.check(type(target), DefinitionError)
    return receiver
