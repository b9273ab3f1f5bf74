"""Finding the parameters that `--bind` and `--provide` cannot override.

An override that matches one is an error, since the tool would use the real thing in silence.
"""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

from aifn.functions.base import AIFunction
from aifn.functions.binding.parameter import Parameter
from aifn.functions.function import CallableFunction
from aifn.functions.signature.parameter import DeclaredParameter
from aifn.functions.signature.reading import read_signature


def of_ready_made(function: AIFunction) -> list[Parameter]:
    """List the parameters of a function that cannot be rebuilt."""
    leaf = function.find(CallableFunction)
    own = [binding.parameter for binding in leaf.plan.bindings] if leaf else []
    shown = function.json_schema.get("properties", ())
    return own + [Parameter(name) for name in shown if all(p.name != name for p in own)]


def fixed_by_partial(subject: Any) -> Iterator[DeclaredParameter]:
    """Yield the parameters to which a partial has given values."""
    if isinstance(subject, functools.partial):
        left = {parameter.name for parameter in read_signature(subject).parameters}
        yield from (p for p in read_signature(subject.func).parameters if p.name not in left)
        yield from (Parameter(name, type(value)) for name, value in subject.keywords.items())


def behind_kwargs(cls: type) -> Iterator[DeclaredParameter]:
    """Yield the parameters of base classes that a constructor reaches only through `**kwargs`."""
    found = (vars(base).get("__init__") for base in cls.__mro__)
    inits = [init for init in found if inspect.isfunction(init)]
    if inits and inits[0].__code__.co_flags & inspect.CO_VARKEYWORDS:
        named = inspect.signature(inits[0]).parameters
        for init in inits[1:]:
            parameters = read_signature(init).parameters
            yield from (p for p in parameters if p.name not in named and p.has_default)


def of_finished_instance(subject: Any) -> list[DeclaredParameter]:
    """List the constructor's parameters of the object that a method is bound to."""
    init = inspect.getattr_static(type(getattr(subject, "__self__", None)), "__init__")
    if not inspect.ismethod(subject) or not inspect.isfunction(init):
        return []
    own = {parameter.name for parameter in read_signature(subject).parameters}
    return [p for p in read_signature(init).parameters if p.name not in own]
