"""Parameters that FastAPI's or FastMCP's `Depends(...)` fills. Neither library is imported."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aifn.functions.binding.factories import Factory, Pending
from aifn.functions.binding.parameter import Parameter
from aifn.functions.binding.plan import CallPlan
from aifn.functions.binding.sources import Source
from aifn.functions.errors import BindingError
from aifn.functions.running.call import Call
from aifn.functions.running.lifetime import Lifetime
from aifn.functions.signature.parameter import is_dependency


def dependency_function(marker: Any, parameter: Parameter) -> Callable[..., Any] | None:
    """Return what a marker calls, or `None` if only its own framework can supply the value."""
    if hasattr(marker, "dependency"):  # FastAPI's. A bare `Depends()` means the parameter's class.
        function: Callable[..., Any] = marker.dependency or parameter.value_type
        return function
    fixed = getattr(marker, "bindings", {})
    if not hasattr(marker, "factory") or any(map(is_dependency, fixed.values())):
        return None
    return functools.partial(marker.factory, **fixed) if fixed else marker.factory


def dependency_names(parameter: Parameter) -> list[str]:
    """List the name of the function that a parameter depends on, by which it can be overridden."""
    functions = (dependency_function(m, parameter) for m in parameter.metadata if is_dependency(m))
    return [each.__name__ for each in functions if each and hasattr(each, "__name__")]


class FromDependency(Factory, Source):
    """Calls a dependency once for each call, however many parameters name it."""

    def __init__(self, marker: Any, function: Callable[..., Any], plan: CallPlan) -> None:
        super().__init__(function, plan)
        self._identity = function if getattr(marker, "use_cache", True) else object()
        self._enters_managers = hasattr(marker, "factory")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FromDependency) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self.name)

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        return await self.make_once(call)

    def describe(self, parameter: Parameter) -> str:
        return f"the dependency {self.name}"

    def _open(self, made: Any, lifetime: Lifetime) -> Any:
        """FastMCP also enters a context manager that a plain function returns."""
        if self._enters_managers and isinstance(made, contextlib.AbstractAsyncContextManager):
            return Pending(self, lifetime, lambda: lifetime.enter_async(made))
        if self._enters_managers and isinstance(made, contextlib.AbstractContextManager):
            return lifetime.enter(made)
        return super()._open(made, lifetime)


@dataclass(frozen=True)
class FromFramework(Source):
    """A value such as `CurrentRequest()`, which exists only inside its framework's server."""

    label: str

    async def resolve(self, parameter: Parameter, call: Call) -> Any:
        raise BindingError(
            f"parameter '{parameter.name}' is filled by {self.label}, which only its own framework "
            f"can supply; pass --provide {parameter.name}=MODULE:ATTR, or --bind for a plain value"
        )

    def describe(self, parameter: Parameter) -> str:
        return self.label
