"""Finding the instance on which a plain `Class.method` is called."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aifn.functions.binding.binders import Binder
from aifn.functions.binding.factories import Factory, adopt
from aifn.functions.binding.parameter import Parameter
from aifn.functions.binding.planning import plan_factory
from aifn.functions.binding.services import LastingObjects
from aifn.functions.binding.sources import Source
from aifn.functions.call_arguments import AIFunctionArguments
from aifn.functions.errors import BindingError, DefinitionError
from aifn.functions.running.call import Call
from aifn.functions.signature.reading import Signature

_SELF = Parameter("self")


@dataclass(frozen=True)
class _Fixed(Source):
    instance: object

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        return self.instance

    def describe(self, parameter: Parameter) -> str:
        return "the target"


@dataclass(frozen=True)
class Constructed(Source):
    """An instance whose constructor is filled from the services: one for each call, or lasting."""

    factory: Factory
    lasting: LastingObjects | None = None

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        return await self.factory.make_once(self.lasting.lend_to(call) if self.lasting else call)

    def describe(self, parameter: Parameter) -> str:
        return f"a new {self.factory.name}"


@dataclass(frozen=True)
class _Created(Source):
    create: Callable[[AIFunctionArguments], object]

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        instance = self.create(call.arguments)
        if inspect.iscoroutine(instance):
            instance = await call.wait(instance)
        await adopt(instance, call.lifetime, call.wait)
        return instance

    def describe(self, parameter: Parameter) -> str:
        return "create_instance"


class Receiver:
    """Supplies a method's `self`, and checks that it is of the method's class."""

    def __init__(self, source: Source, method: Any) -> None:
        self.source = source
        self._method = method
        self._class_name = method.__qualname__.rpartition(".")[0]

    async def get(self, call: Call) -> object:
        """Give the instance for a call. This is a step of the call."""
        instance = await self.source.resolve(_SELF, call)
        if not self.accepts(type(instance)):
            raise BindingError(self.complaint(type(instance)))
        return instance

    def accepts(self, cls: type) -> bool:
        """Say whether the method is one of this class's."""
        # By name, since a class defined in a function cannot be reached from its method.
        return any(
            base.__qualname__ == self._class_name or self._method in vars(base).values()
            for base in cls.__mro__
        )

    def complaint(self, cls: type) -> str:
        """Say that the instance is of the wrong class."""
        wanted = self._class_name.rpartition(".")[2]
        return f"the instance must be a {wanted}, not {cls.__name__}"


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
    receiver = Receiver(_Fixed(target), signature.definition)
    if not receiver.accepts(type(target)):
        raise DefinitionError(receiver.complaint(type(target)))
    return receiver
