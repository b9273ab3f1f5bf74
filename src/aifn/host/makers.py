"""Makers: the classes and functions that give a framework's tool, toolkit, agent or server."""

import ast
import functools
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from aifn.common.errors import TargetError
from aifn.common.user_code import read
from aifn.common.wording import join
from aifn.functions.binding.factories import CallPlan, Factory
from aifn.functions.binding.planning import plan_factory
from aifn.functions.binding.sources import Binder, FromServices, Parameter, ParameterBinding
from aifn.functions.options import recorded_options
from aifn.host.frameworks import PACKAGES, Kind, is_on_topic, kind_of_class, package_of
from aifn.host.importing import base_of

if TYPE_CHECKING:
    from aifn.host.reading import Block, Reader

_LATE_IMPORT = re.compile(rb"\n[ \t]+(?:from \S+ )?import ")

Make = Callable[[Any], object]
"""Calls a maker with the settings in force, once for each scope."""


class Makers:
    """Recognises makers by their classes and their source, since calling a tool could do harm."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._module_source = functools.cache(self._read_module)

    @functools.cached_property
    def _reader(self) -> "Reader":
        from aifn.host.reading import Reader  # Plain functions have no use for it.

        return Reader(self._folders)

    def _read_module(self, name: str | None) -> "Block | None":
        """Parse an imported module, unless it cannot have a framework's tools."""
        file = Path(getattr(sys.modules.get(name or ""), "__file__", None) or "")
        source = read(str(file)) if file.suffix == ".py" else None
        if not (name and source and is_on_topic(source)):
            return None
        if sys.modules.keys().isdisjoint(PACKAGES) and not _LATE_IMPORT.search(source):
            return None
        self._reader.add_folder(base_of(file))
        return self._reader.module(file, name)

    def kind_of(self, thing: object) -> Kind | None:
        """Say what a class or a function makes, if it is a maker."""
        if isinstance(thing, type) and kind_of_class(thing):
            return kind_of_class(thing)
        block = self._source_of(thing)
        meaning = self._reader.meaning(block.node, block.parent) if block and block.parent else None
        return meaning.kind if meaning and meaning.is_maker else None

    def _source_of(self, thing: Any) -> "Block | None":
        if not _is_unmarked_definition(thing):
            return None
        block = self._module_source(getattr(thing, "__module__", None))
        for name in getattr(thing, "__qualname__", "?").replace(".<locals>", "").split("."):
            nodes = block.names.get(name, ()) if block else ()
            block = next((b.inner[node] for node, b in reversed(nodes) if node in b.inner), None)
        return block

    def in_module(self, module: ModuleType, public: dict[str, Any]) -> dict[str, Kind]:
        """Give a module's own makers by name, without the classes that are only bases."""
        own = {name: value for name, value in public.items() if _belongs_to(module, value)}
        bases = {base for cls in own.values() if isinstance(cls, type) for base in cls.__mro__[1:]}
        kinds = {name: self.kind_of(v) for name, v in own.items() if not _is_only_a_base(v, bases)}
        first_names = {id(own[name]): name for name in reversed(kinds)}
        return {name: kind for name, kind in kinds.items() if kind and name in first_names.values()}

    def imports(self, module: ModuleType, name: str) -> bool:
        """Say whether a module has something from another, and does not make it itself."""
        block = self._module_source(module.__name__)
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


def _is_unmarked_definition(thing: Any) -> bool:
    """Say whether this is a class or a function that `@aifn.tool` has not made a tool already."""
    if isinstance(thing, type):
        return not any(callable(each) and recorded_options(each) for each in vars(thing).values())
    is_function = inspect.isfunction(thing) or inspect.ismethod(thing)
    is_wrapper = callable(thing) and inspect.getattr_static(thing, "__wrapped__", None)
    return bool(is_function or is_wrapper) and not recorded_options(thing)


def _is_only_a_base(cls: object, bases: set[type]) -> bool:
    if not isinstance(cls, type):
        return False
    if inspect.isabstract(cls):
        return True
    # A class that names a tool is one, even if another derives from it.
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
