"""`--patch`: fakes for what a tool creates for itself, in place of modules' attributes."""

import ast
import builtins
import contextlib
import gc
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from aifn.common.errors import BindingError, ConfigurationError, TargetError
from aifn.common.user_code import is_the_users, read
from aifn.functions.base import AIFunction
from aifn.functions.binding.planning import dependency_function
from aifn.functions.binding.sources import Parameter
from aifn.functions.signature.parameter import is_dependency
from aifn.functions.signature.reading import read_signature
from aifn.host.collecting import Tool
from aifn.host.importing import Importer, attribute, module_exists, split_reference
from aifn.host.overrides import load_fake
from aifn.host.settings import Override

_ABSENT = object()
_PLAIN = (type(None), bool, int, float, str, bytes, tuple)
"""Python shares values of these types, so finding one in two modules says nothing."""
_LEFT_ALONE = {*sys.stdlib_module_names, "aifn", "_pytest", "pluggy"}

Place = tuple[int, str]
"""The id of an object, and the name of an attribute."""
_Setting = tuple[Any, str, Any]
"""An object, the name of an attribute, and a value for it."""

_applied: list["Patches"] = []
"""A process has one copy of each module, so scopes that overlap have to know of each other."""


@dataclass(eq=False)
class Patch:
    """One attribute's replacement, along with the copies that `from … import` has made of it."""

    override: Override
    holder: Any
    name: str
    fake: Any
    hidden: Any = _ABSENT
    """The real thing, if a pytest fixture has replaced it already."""
    real: Any = _ABSENT
    late_modules: set[ModuleType] = field(default_factory=set)
    """Those that were imported while it was in force. They are known once it is undone."""
    _changes: list[tuple[Any, str, Any, Any]] = field(default_factory=list)
    _modules: set[ModuleType] = field(default_factory=set)

    @property
    def place(self) -> Place:
        """What it replaces."""
        return id(self.holder), self.name

    def saw_import_of(self, module: ModuleType) -> bool:
        """Return whether a module was imported while it was in force."""
        return module in self.late_modules or (bool(self._modules) and module not in self._modules)

    def apply(self) -> None:
        """Put the fake in place."""
        self.real = _own_value(self.holder, self.name) if self.hidden is _ABSENT else self.hidden
        self._modules = _modules()
        copies = [*self._copies(self._modules, self.real, self.fake)]
        for holder, name, value in [(self.holder, self.name, self.fake), *copies]:
            before = _own_value(holder, name)
            setattr(holder, name, value)
            self._changes.append((holder, name, before, value))

    def undo(self) -> None:
        """Leave a value that someone else has set since. A later `undo` tries that place again."""
        late = _modules() - self._modules if self._modules else set()
        self.late_modules |= late
        for holder, name, real in [*self._copies(late, self.fake, self.real)]:
            if self._is_source_of(holder, name):  # It was imported meanwhile, and copied the fake.
                setattr(holder, name, real)
        changes, self._changes, self._modules = self._changes, [], set()
        for holder, name, before, value in reversed(changes):
            if _own_value(holder, name) is not value:
                self._changes.insert(0, (holder, name, before, value))
            elif before is _ABSENT:
                delattr(holder, name)
            else:
                setattr(holder, name, before)

    def _is_source_of(self, holder: Any, name: str) -> bool:
        """If one fake stands for several things, only the import tells which a copy is of."""
        patches = (patch for each in _applied for patch in each.patches)
        others = (p for p in patches if (p.holder, p.name) != (self.holder, self.name))
        if not any(other.fake is self.fake for other in others):
            return True
        source = _imports(holder).get(name) if isinstance(holder, ModuleType) else None
        return source == (self.holder.__name__.rpartition(".")[2], self.name)

    @property
    def home_of_fake(self) -> str | None:
        """The name of the module in which the fake was written."""
        return getattr(self.fake, "__module__", None)

    @cached_property
    def _reaches_copies(self) -> bool:
        """A patch that names one module's copy means only that. A package passes names on."""
        if not isinstance(self.holder, ModuleType) or self.real is _ABSENT:
            return False
        return "__path__" in vars(self.holder) or self.name not in _imports(self.holder)

    def _copies(self, modules: set[ModuleType], old: Any, new: Any) -> Iterator[_Setting]:
        """Yield what to set for these modules to use `new` where they have `old`."""
        if not self._reaches_copies:
            return
        # A fake may call the real thing, under a name in its own module.
        under = (patch for each in _applied for patch in each.patches if patch.fake is self.real)
        spared = {patch.home_of_fake for patch in (self, *under)}
        for module in modules - {self.holder}:
            if vars(module).get("__name__") not in spared:
                yield from self._copies_in(module, old, new)

    def spares_copy_in(self, module: ModuleType) -> bool:
        """Return whether a module still has the real thing, though the patch is meant for it."""
        copies = self._copies_in(module, self.real, self.fake)
        return self._reaches_copies and module is not self.holder and any(copies)

    def _copies_in(self, module: ModuleType, old: Any, new: Any) -> Iterator[_Setting]:
        names = [name for name, value in [*vars(module).items()] if value is old]
        if type(old) in _PLAIN:
            imports = _imports(module) if names else {}
            imported = {local for local, (_, name) in imports.items() if name == self.name}
            names = [n for n in names if n in imported or (n == self.name and "*" in imports)]
        elif _is_own(module):
            yield from _in_definitions(module, vars(module)["__name__"], old, new)
        yield from ((module, name, new) for name in names)


class Patches:
    """A scope's patches, if it has any. What they name is imported when they are applied."""

    def __init__(self, overrides: list[Override], importer: Importer) -> None:
        winners = {each.key: each for each in reversed(overrides) if each.setting == "patch"}
        self._overrides = [*winners.values()]
        self._importer = importer
        self.patches: list[Patch] = []

    def apply(self, *, after_fixtures: bool = False) -> None:
        """Put the fakes in place, unless that has been done.

        With `after_fixtures`, what a pytest fixture has patched wins over the configuration.
        """
        if self in _applied:
            return
        replaced = replaced_by_fixtures() if after_fixtures else {}
        self.patches = []
        _applied.append(self)
        try:
            for override in self._overrides:  # One by one, since an import may use an earlier one.
                self._add(override, replaced)
        except BaseException:
            self.restore()
            raise

    def _add(self, override: Override, replaced: dict[Place, Any]) -> None:
        holder, name = self._place_of(override)
        patch = Patch(override, holder, name, load_fake(override, self._importer))
        patch.hidden = replaced.get((id(holder), name), _ABSENT)
        if override.table and (id(holder), name) in replaced:
            patch.fake = _own_value(holder, name)
        self.patches.append(patch)
        try:
            patch.apply()
        except (AttributeError, TypeError, ValueError) as error:
            raise ConfigurationError(f"{override} cannot be set: {error}") from None

    def _place_of(self, override: Override) -> tuple[Any, str]:
        head, names = split_reference(override.key)
        if not names:
            head, *names = override.key.split(".")
        if not names:
            raise ConfigurationError(f"{override} must name an attribute, such as app.db.connect")
        try:
            holder: Any = self._importer.module(head)
            for name in names[:-1]:
                inner = f"{head}.{name}"
                if hasattr(holder, "__path__") and module_exists(inner):
                    holder = self._importer.module(inner)
                else:
                    holder = attribute(holder, name, head)
                head = inner
            if not (isinstance(holder, ModuleType) and hasattr(builtins, names[-1])):
                attribute(holder, names[-1], head)
        except TargetError as error:
            raise ConfigurationError(f"{override}: {error}") from None
        return holder, names[-1]

    def restore(self) -> None:
        """Undo `apply`. The patches of scopes that were opened later stay in force."""
        later = _applied[_applied.index(self) + 1 :] if self in _applied else []
        lifted = [patch for each in later for patch in each.patches]
        for patch in reversed(self.patches + lifted):
            patch.undo()
        if self in _applied:
            _applied.remove(self)
        for patch in lifted:
            patch.apply()

    def check(self, tool: Tool, function: AIFunction) -> None:
        """Refuse a tool that would use the real thing all the same, or that is itself replaced."""
        for patch in (each for each in self.patches if each.real is not each.fake):
            if tool.subject is patch.fake:
                raise BindingError(f"{patch.override} replaces the tool itself")
            home = sys.modules.get(patch.home_of_fake or "")
            is_tools = home in map(inspect.getmodule, (tool.subject, tool.home))
            if home and is_tools and patch.spares_copy_in(home):
                raise BindingError(
                    f"{patch.override} does not reach the copy in {home.__name__}, which the fake "
                    "may need; move the fake to a module of its own"
                )
            for name, binding in function.injected_parameters.items():
                if any(each is patch.real for each in _dependencies(binding.parameter)):
                    raise BindingError(
                        f"{patch.override} does not reach the dependency of {name!r}; use `provide`"
                    )

    def refuse_other_process(self, target: str) -> None:
        """Refuse to call a server that these patches cannot reach."""
        raise ConfigurationError(
            f"{self._overrides[0]} cannot reach {target}, which runs in another process; target "
            "the server's Python module, or keep the patch in a profile that this call does not use"
        )


def _dependencies(parameter: Parameter) -> Iterator[object]:
    """Yield the functions that `Depends(...)` holds for a parameter, at any depth."""
    for marker in filter(is_dependency, parameter.metadata):
        function = dependency_function(marker, parameter)
        yield function
        if inspect.isfunction(function):
            for inner in read_signature(function).parameters:
                yield from _dependencies(Parameter.of(inner))


def _own_value(holder: object, name: str) -> Any:
    """Get an attribute as it is stored. One that is inherited or built in is absent."""
    is_slot = inspect.isdatadescriptor(inspect.getattr_static(type(holder), name, None))
    if hasattr(holder, "__dict__") and not is_slot:
        return vars(holder).get(name, _ABSENT)
    return getattr(holder, name, _ABSENT)


def _modules() -> set[ModuleType]:
    """List the modules that may hold a copy. Looking into a lazy one would load it."""
    loaded = [*sys.modules.items()]
    return {m for n, m in loaded if type(m) is ModuleType and n.split(".")[0] not in _LEFT_ALONE}


def _is_own(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return isinstance(file, str) and is_the_users(file)


def syntax_of(module: ModuleType) -> ast.Module:
    """Parse a user's module. Any other counts as empty."""
    source = read(vars(module)["__file__"]) if _is_own(module) else None
    with contextlib.suppress(SyntaxError, ValueError):  # It has been edited since it was imported.
        return ast.parse(source or b"")
    return ast.Module([], [])


def _imports(module: ModuleType) -> dict[str, tuple[str, str]]:
    """Map what a user's module imports to its source: a module's last name, and a name in it."""
    imports: dict[str, tuple[str, str]] = {}
    for node in ast.walk(syntax_of(module)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = (getattr(node, "module", None) or "").rpartition(".")[2]
            imports |= {each.asname or each.name: (origin, each.name) for each in node.names}
    return imports


def _in_definitions(holder: Any, module: str, old: Any, new: Any) -> Iterator[_Setting]:
    """Find a value among the defaults of a module's functions and the attributes of its classes."""
    is_module = isinstance(holder, ModuleType)
    for name, member in [*vars(holder).items()]:
        inner = member.__func__ if type(member) in (staticmethod, classmethod) else member
        if inner is old and isinstance(holder, type):
            yield holder, name, new if inner is member else type(member)(new)
        elif type(inner) is FunctionType and inner.__module__ == module:
            yield from _in_defaults(inspect.unwrap(inner), old, new)
        elif is_module and issubclass(type(inner), type) and inner.__module__ == module:
            yield from _in_definitions(inner, module, old, new)


def _in_defaults(function: object, old: Any, new: Any) -> Iterator[_Setting]:
    by_position = getattr(function, "__defaults__", None) or ()
    by_name = getattr(function, "__kwdefaults__", None) or {}
    if any(value is old for value in by_position):
        yield function, "__defaults__", tuple(new if v is old else v for v in by_position)
    if any(value is old for value in by_name.values()):
        yield function, "__kwdefaults__", {k: new if v is old else v for k, v in by_name.items()}


def replaced_by_fixtures() -> dict[Place, Any]:
    """Find what `monkeypatch` and `unittest.mock` are replacing now, by holder's id and name.

    Neither keeps a public list. A value's own look cannot tell whether it is the real one.
    """
    from unittest import mock

    import pytest

    replaced: dict[Place, Any] = {}
    for each in gc.get_referrers(pytest.MonkeyPatch, mock._patch):
        if type(each) is pytest.MonkeyPatch:
            for holder, name, before in each._setattr:
                replaced.setdefault((id(holder), name), before)
        elif type(each) is mock._patch and hasattr(each, "temp_original"):
            replaced.setdefault((id(each.target), each.attribute), each.temp_original)
    return replaced
