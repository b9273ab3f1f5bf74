"""Working out which tools a module, class or object stands for. Nothing is built here."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from aifn.common.errors import TargetError
from aifn.functions.base import AIFunction, ApprovalRequiredAIFunction
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.options import inherited_options, recorded_options
from aifn.functions.signature.parameter import static_attribute
from aifn.functions.signature.reading import is_foreign_tool
from aifn.host.importing import blamed_on
from aifn.host.plugins import Plugins, SharedResources, call_hook

_Member = tuple[str, Any, type | None]
"""An attribute's name, its value, and the class that it was read from."""

_KNOWN = (FunctionType, MethodType, BuiltinFunctionType, type, ModuleType, AIFunction)
_DISPOSERS = ("close", "aclose")
_FOREIGN_BASES = ("builtins", "pydantic", "typing", "abc", "enum", "collections")


class Tool(NamedTuple):
    """Something that can be built into a function."""

    name: str
    subject: Any
    """A callable or an `AIFunction`."""
    target: str
    """How the command line names it."""
    owner: type | None = None
    """The class to make an instance of, if the subject is one of its plain methods."""
    home: Any = None
    """The namespace or module that it was found in, whose services it gets."""


class Collector:
    """Finds tools, asking plugins about objects that aifn does not know."""

    def __init__(
        self, plugins: Plugins, resources: SharedResources, *, in_test: bool = False
    ) -> None:
        self._plugins = plugins
        self._hook_arguments = {"keep": resources, "in_test": in_test}
        self._adaptations: dict[int, tuple[object, Any]] = {}

    def single(self, subject: Any, target: str, owner: type | None, home: Any) -> Tool | None:
        """Give the one tool that an object is, or `None` if it stands for several."""
        if isinstance(subject, ModuleType | type | list | tuple):
            return None
        if (adapted := self._adapted(subject)) is not None:
            return self.single(adapted, target, None, home)
        if not _is_one_tool(subject):
            return None
        attribute = target.replace(":", ".").rpartition(".")[2]
        return _tool(subject, attribute, owner, home, lambda _: target)

    def all_in(self, holder: Any, prefix: str, home: Any) -> list[Tool]:
        """List an object's tools. Their targets are `prefix` and their names."""
        unique: dict[tuple[object, type | None], _Member] = {}
        with blamed_on(prefix.rstrip(".:")):
            for member in self._members(holder):
                key = _identity(member[1]), member[2]
                if key not in unique or _outranks(member[1], unique[key][1]):
                    unique[key] = member
        held = {id(each.underlying) for _, each, _ in unique.values() if _is_held(each)}
        return [
            _tool(_held_if(subject, held), attribute, owner, home, lambda name: prefix + name)
            for attribute, subject, owner in unique.values()
        ]

    def of_object(self, subject: Any, nearby: Sequence[list[object]], home: Any) -> list[Tool]:
        """List an object's tools, taking a function as the server that has it would call it."""
        return self.all_in(self._registered(subject, nearby), "", home)

    def _registered(self, subject: Any, nearby: Sequence[list[object]]) -> Any:
        if isinstance(subject, list | tuple):
            return [self._registered(each, nearby) for each in subject]
        if isinstance(subject, ModuleType | type | AIFunction):
            return subject
        hooks = self._plugins.implementers("aifn_find_tool")
        if (
            not hooks
            and callable(subject)
            and any(_is_mcp_server(each) for values in nearby for each in values)
        ):
            raise TargetError(
                f"{_name_of(subject, '', None)} may be a tool of an MCP server, and only "
                f"aifn-frameworks can call it through that{self._plugins.note_on_failures()}"
            )
        arguments = {"tool": subject, "nearby": nearby, **self._hook_arguments}
        # A plugin's failure is not tolerated: a test that skipped the server could pass falsely.
        answers = (call_hook(hook, config=plugin.config, **arguments) for plugin, hook in hooks)
        return next((answer for answer in answers if answer is not None), subject)

    def marked_in(self, module: ModuleType, prefix: str) -> list[Tool]:
        """List only the tools that a module marks with `@aifn.tool`."""
        is_marked = any(_marked(module, dict(vars(module))))
        return self.all_in(module, prefix, module) if is_marked else []

    def _members(self, holder: Any) -> Iterator[_Member]:
        if isinstance(holder, list | tuple):
            for item in holder:
                yield from self._members(item)
        elif hook := own_hook(holder, "aifn_tools"):
            for item in call_hook(hook, config=self._plugins.config_of(holder)) or ():
                yield from (
                    self._members_without_hook(item) if item is holder else self._members(item)
                )
        else:
            yield from self._members_without_hook(holder)

    def _members_without_hook(self, holder: Any) -> Iterator[_Member]:
        if isinstance(holder, ModuleType):
            yield from self._of_module(holder)
        elif isinstance(holder, type):
            yield from ((name, getattr(holder, name), holder) for name in _method_names(holder))
        elif (adapted := self._adapted(holder)) is not None:
            yield from self._members(adapted)
        elif _is_one_tool(holder):
            yield "", holder, None
        else:
            yield from ((name, getattr(holder, name), None) for name in _method_names(type(holder)))

    def _of_module(self, module: ModuleType) -> Iterator[_Member]:
        members = {n: v for n, v in vars(module).items() if not n.startswith(("__", "aifn_"))}
        marked = list(_marked(module, members))
        exported = getattr(module, "__all__", None)
        if marked or exported is None:
            public = {name: value for name, value in members.items() if name[0] != "_"}
        else:
            public = {name: getattr(module, name, None) for name in exported if name[:5] != "aifn_"}
        yield from marked
        # Beside another framework's tools, a plain function is a helper, or one of them undressed.
        has_chosen = marked or any(self._adapted(v) or _is_unadapted(v) for v in public.values())
        for name, value in public.items():
            if isinstance(value, AIFunction):
                yield name, value, None
            elif (adapted := self._adapted(value)) is not None:
                yield from self._members(adapted)
            elif _is_unadapted(value) and not marked:
                yield name, value, None  # Building it says what is wrong.
            elif not has_chosen and _is_function(value) and (exported or _is_from(module, value)):
                yield name, value, None

    def _adapted(self, value: object) -> Any:
        if isinstance(value, _KNOWN):
            return None
        if id(value) not in self._adaptations:  # The value is held, so that its id stays its own.
            label, arguments = type(value).__name__, {"tool": value, **self._hook_arguments}
            answers = (
                each for _, each in self._plugins.claims("aifn_adapt_tool", label, **arguments)
            )
            self._adaptations[id(value)] = value, next((a for a in answers if a is not value), None)
        return self._adaptations[id(value)][1]

    def has_adapted(self, holder: object, name: str) -> bool:
        """Say whether another framework's object here has a tool by this name.

        A decorator such as `@server.tool` leaves the plain function behind, under the same name.
        """
        is_module = isinstance(holder, ModuleType)
        members = vars(holder).items() if is_module else [("holder", holder)]
        unknown = (v for k, v in members if type(v) is not FunctionType and k[0] != "_")
        adapted = [answer for answer in map(self._adapted, unknown) if answer is not None]
        return any(_name_of(subject, "", None) == name for _, subject, _ in self._members(adapted))


def _is_one_tool(thing: object) -> bool:
    return callable(thing) or isinstance(thing, AIFunction) or is_foreign_tool(thing)


def _is_mcp_server(thing: object) -> bool:
    return any(cls.__name__ in ("MCPServer", "FastMCP") for cls in type(thing).__mro__)


def _is_unadapted(thing: object) -> bool:
    return not isinstance(thing, AIFunctionDeclaration) and is_foreign_tool(thing)


def tool_classes(module: ModuleType) -> Iterator[tuple[str, type]]:
    """Yield a module's own public classes that have methods which could be tools."""
    for name, cls in vars(module).items():
        is_own = isinstance(cls, type) and cls.__module__ == module.__name__ and name[0] != "_"
        if is_own and not hasattr(cls, "__pydantic_fields__"):
            own = (k for k, v in vars(cls).items() if k[0] != "_" and _is_method(v))
            yield from [(name, cls)] if any(own) else []


def _identity(subject: object) -> object:
    """An alias is no new tool, nor is a foreign one that is also reached through its agent."""
    if not isinstance(subject, AIFunction) or subject.python_signature is not None:
        return id(subject)
    return subject.name, id(subject if subject.underlying is None else subject.underlying)


def _outranks(later: object, earlier: object) -> bool:
    """A module has a framework's tool before the agent that puts its hooks around it."""
    is_foreign = isinstance(later, AIFunction) and later.python_signature is None
    return is_foreign and (_is_held(later) or not _is_held(earlier))


def _is_held(subject: object) -> bool:
    """Say whether this is another framework's tool, and requires approval."""
    is_foreign = isinstance(subject, AIFunction) and subject.python_signature is None
    return is_foreign and all(getattr(subject, key) for key in ("underlying", "requires_approval"))


def _held_if(subject: Any, held: set[int]) -> Any:
    """What an agent holds for approval is held under its other names too."""
    is_unmarked = isinstance(subject, AIFunction) and not subject.requires_approval
    is_held = is_unmarked and id(subject.underlying) in held
    return ApprovalRequiredAIFunction(subject) if is_held else subject


def own_hook(holder: object, name: str) -> Callable[..., Any] | None:
    """Find a hook that can be called as it is, which a class's plain method cannot."""
    member = static_attribute(holder, name)
    if member is None or (isinstance(holder, type) and inspect.isfunction(member)):
        return None
    hook = getattr(holder, name)
    return hook if inspect.isroutine(hook) else None


def _marked(module: ModuleType, members: dict[str, Any]) -> Iterator[_Member]:
    for name, value in members.items():
        if isinstance(value, type):
            if value.__module__ == module.__name__ or name in getattr(module, "__all__", ()):
                for method in _marked_methods(value):
                    yield method, getattr(value, method), value
        elif callable(value) and recorded_options(value):
            yield name, value, None


def _is_from(module: ModuleType, function: object) -> bool:
    core = function.func if isinstance(function, functools.partial) else function
    return getattr(core, "__module__", None) == module.__name__


def _declared_names(cls: type) -> list[str]:
    bases = (b for b in reversed(cls.__mro__) if b.__module__.split(".")[0] not in _FOREIGN_BASES)
    names = dict.fromkeys(name for base in bases for name in vars(base))
    return [name for name in names if _is_method(inspect.getattr_static(cls, name))]


def _marked_methods(cls: type) -> list[str]:
    return [name for name in _declared_names(cls) if inherited_options(cls, name)]


def _method_names(cls: type) -> list[str]:
    return _marked_methods(cls) or [
        name
        for name in _declared_names(cls)
        if not name.startswith(("_", "aifn_")) and not _only_disposes(cls, name)
    ]


def _only_disposes(cls: type, name: str) -> bool:
    return name in _DISPOSERS and len(inspect.signature(getattr(cls, name)).parameters) == 1


def _is_method(member: object) -> bool:
    kinds = (staticmethod, classmethod, functools.partialmethod)
    return isinstance(member, kinds) or (_is_function(member) and not inspect.isbuiltin(member))


def _is_function(value: object) -> bool:
    if inspect.isfunction(value) or inspect.isbuiltin(value) or inspect.ismethod(value):
        return True
    if isinstance(value, type) or not callable(value):
        return False
    wraps = inspect.getattr_static(value, "__wrapped__", None) is not None
    return wraps or isinstance(value, functools.partial)


def _tool(
    subject: Any, attribute: str, owner: type | None, home: Any, target: Callable[[str], str]
) -> Tool:
    name = _name_of(subject, attribute, owner)
    is_static = owner and isinstance(
        inspect.getattr_static(owner, attribute, None), staticmethod | classmethod
    )
    return Tool(name, subject, target(name), None if is_static else owner, home)


def _name_of(subject: Any, attribute: str, owner: type | None) -> str:
    if isinstance(subject, AIFunction):
        return subject.name
    options = inherited_options(owner, attribute) if owner else recorded_options(subject)
    if options and options.name is not None and not isinstance(subject, functools.partial):
        return options.name
    own = getattr(subject, "__name__", None)
    # What a function made and returned is better known by the name that it was then given.
    is_product = attribute and "<locals>" in getattr(subject, "__qualname__", "")
    if isinstance(own, str) and own.isidentifier() and not is_product:
        return own
    inner = getattr(getattr(subject, "func", None), "__name__", None)
    return attribute or inner or own or type(subject).__name__


def pick(tools: Iterable[Tool], name: str, label: str) -> Tool | None:
    """Find the tool of this name, refusing a name that two of them have."""
    matches = [tool for tool in tools if tool.name == name]
    if len(matches) > 1:
        places = " and ".join(_place_of(tool) for tool in matches)
        raise TargetError(f"{label} has two tools called {name!r}: {places}; name one of those")
    return matches[0] if matches else None


def _place_of(tool: Tool) -> str:
    subject = getattr(tool.subject, "underlying", None) or tool.subject
    return f"{getattr(subject, '__module__', '?')}:{getattr(subject, '__qualname__', tool.name)}"
