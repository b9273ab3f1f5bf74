"""Makers: the classes and functions that give a framework's tool, toolkit, agent or server."""

import ast
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from aifn.common.errors import TargetError
from aifn.common.wording import join
from aifn.functions.binding.factories import CallPlan, Factory
from aifn.functions.binding.planning import plan_factory
from aifn.functions.binding.sources import Binder, FromServices, Parameter, ParameterBinding
from aifn.functions.options import recorded_options
from aifn.host.frameworks import Kind, kind_of_class, package_of
from aifn.host.reading import Block, Reader

Make = Callable[[Any], object]
"""Calls a maker with the settings in force, once for each scope."""


class Makers:
    """Recognises makers by their classes and their source, since calling a tool could do harm."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._reader = Reader(folders)

    def kind_of(self, thing: object) -> Kind | None:
        """Say what a class or a function makes, if it is a maker."""
        if isinstance(thing, type) and kind_of_class(thing):
            return kind_of_class(thing)
        block = self._source_of(thing)
        meaning = self._reader.meaning(block.node, block.parent) if block and block.parent else None
        return meaning.kind if meaning and meaning.is_maker else None

    def _source_of(self, thing: Any) -> Block | None:
        if isinstance(thing, type):
            is_marked = any(callable(m) and recorded_options(m) for m in vars(thing).values())
            return None if is_marked else self._reader.block_of(thing)
        is_function = inspect.isfunction(thing) or inspect.ismethod(thing)
        is_wrapper = callable(thing) and inspect.getattr_static(thing, "__wrapped__", None)
        is_plain = (is_function or is_wrapper) and not recorded_options(thing)
        return self._reader.block_of(thing) if is_plain else None

    def in_module(self, module: ModuleType, public: dict[str, Any]) -> dict[str, Kind]:
        """Give a module's own makers by name, without the classes that are only bases."""
        own = {name: value for name, value in public.items() if _belongs_to(module, value)}
        bases = {base for cls in own.values() if isinstance(cls, type) for base in cls.__mro__[1:]}
        kinds = {
            name: self.kind_of(value)
            for name, value in own.items()
            if not (
                isinstance(value, type) and (inspect.isabstract(value) or _is_base(value, bases))
            )
        }
        first_names = {id(own[name]): name for name in reversed(kinds)}
        return {name: kind for name, kind in kinds.items() if kind and name in first_names.values()}

    def imports(self, module: ModuleType, name: str) -> bool:
        """Say whether a module has something from another, and does not make it itself."""
        block = self._reader.block_of(module)
        if block is None:
            return False
        values = [value for value, _ in block.names.get(name, ())]
        return name in block.imports or not any(
            isinstance(v, ast.Call | ast.AnnAssign) for v in values
        )

    def refuse_hidden_server(self, module: ModuleType, public: dict[str, Any]) -> None:
        """Keep a module's helpers from passing for the tools of a server that is out of reach."""
        for name, value in public.items():
            block = self._source_of(value) if _belongs_to(module, value) else None
            if block and not isinstance(value, type) and self._reader.sets_up_server(block):
                raise TargetError(
                    f"{module.__name__}.{name} sets up a server but does not return it. Name the "
                    "server, or a function that returns it, or run it with --mcp 'NAME=COMMAND'. "
                    "`aifn init` works out which"
                )


def chosen(makers: dict[str, Kind], prefix: str) -> list[str]:
    """Choose the makers that stand for a module: the others most likely make their parts."""
    greatest = max(makers.values())
    names = [name for name, kind in makers.items() if kind is greatest]
    if len(names) > 1 and greatest >= Kind.AGENT:
        raise TargetError(
            f"{prefix[:-1]} can make several {greatest.name.lower()}s; name one: "
            f"{join([prefix + name for name in names])}"
        )
    return names


def factory_of(maker: Any, binder: Binder, service_types: list[Any]) -> Factory:
    """Plan the call of a maker. A class is left to fill in its own defaults."""
    bases = (base for base in getattr(maker, "__mro__", ()) if package_of(base.__module__))
    fields = {name for base in bases for name in inspect.get_annotations(base)}

    def bind(parameter: Parameter) -> ParameterBinding | None:
        # A framework's field, such as `name`, must not take what is meant for a tool's parameter.
        return None if parameter.has_default and parameter.name in fields else binder(parameter)

    bindings = plan_factory(maker, bind).bindings
    unfilled = [
        each.parameter
        for each in bindings
        if each.source == FromServices() and each.parameter.value_type not in service_types
    ]
    needed = [each.name for each in unfilled if not each.has_default]
    if needed:
        raise TargetError(
            f"{maker.__qualname__} needs {join(needed, 'and')} to make its tools; pass "
            f"--bind {needed[0]}=VALUE, or --provide {needed[0]}=MODULE:ATTR for an object"
        )
    left = unfilled if isinstance(maker, type) else []
    return Factory(maker, CallPlan(each for each in bindings if each.parameter not in left))


def _is_base(cls: type, bases: set[type]) -> bool:
    """A class that names a tool is one, even if another derives from it."""
    return cls in bases and "name" not in {*vars(cls), *inspect.get_annotations(cls)}


def _belongs_to(module: ModuleType, value: object) -> bool:
    """Say whether a module defines or exports something, or is the package that it is in."""
    if not callable(value):
        return False
    home = inspect.getattr_static(value, "__module__", None)
    home = getattr(value, "__module__", None) if inspect.isroutine(value) else home
    if not isinstance(home, str):
        return False
    is_exported = "__all__" in vars(module) and not package_of(home)
    return is_exported or f"{home}.".startswith(f"{module.__name__}.")
