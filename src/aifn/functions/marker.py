"""`@aifn.tool`: options recorded on a function, which stays the function that it was."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from aifn.functions.errors import DefinitionError
from aifn.functions.options import AIFunctionFactoryOptions, options_from, overlay
from aifn.functions.signature.parameter import TOOL_MARK

_F = TypeVar("_F")


@overload
def tool(function: _F, /) -> _F: ...
@overload
def tool(**options: Any) -> Callable[[_F], _F]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Mark a function as a tool, as in `@aifn.tool` or `@aifn.tool(read_only=True)`.

    The keywords are the fields of `AIFunctionFactoryOptions`. The function is returned unchanged.
    """
    recorded = options_from(options)

    def mark(marked: _F) -> _F:
        holder = marked.__func__ if isinstance(marked, staticmethod | classmethod) else marked
        if not callable(holder) or inspect.isclass(holder) or inspect.ismethod(holder):
            raise DefinitionError(
                "@aifn.tool marks a function where it is defined, and takes its options by "
                f"keyword, as in @aifn.tool(name=...); it was given {marked!r}"
            )
        setattr(holder, TOOL_MARK, overlay(recorded_options(holder), recorded))
        return marked

    return mark if function is None else mark(function)


def recorded_options(function: object) -> AIFunctionFactoryOptions | None:
    """Find what `tool` recorded on a callable, or on whatever it wraps or overrides."""
    if inspect.ismethod(function):
        owner = function.__self__
        cls = owner if isinstance(owner, type) else type(owner)
        name = getattr(function, "__name__", "")
        return recorded_options(function.__func__) or inherited_options(cls, name)
    # A static look, since a proxy or a mock would claim to have any attribute.
    options = inspect.getattr_static(function, TOOL_MARK, None)
    if isinstance(options, AIFunctionFactoryOptions):
        return options
    if isinstance(function, functools.partial):
        return recorded_options(function.func)
    if isinstance(function, staticmethod | classmethod):
        return recorded_options(function.__func__)
    if callable(function) and not inspect.isroutine(function) and not inspect.isclass(function):
        return inherited_options(type(function), "__call__")
    return None


def inherited_options(cls: type, name: str) -> AIFunctionFactoryOptions | None:
    """Find a method's options in its class or a base, so that an override still needs approval."""
    found = (recorded_options(vars(base).get(name)) for base in cls.__mro__)
    return next(filter(None, found), None)
