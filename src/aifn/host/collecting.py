"""Working out which tools a module, class or object stands for. No function is built here."""

import functools
import inspect
import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeGuard

from aifn.common.errors import LoadError, TargetError
from aifn.common.user_code import is_the_users
from aifn.functions.base import AIFunction, ApprovalRequiredAIFunction
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.functions.options import inherited_options, recorded_options
from aifn.functions.signature.parameter import static_attribute
from aifn.functions.signature.reading import is_foreign_tool
from aifn.host.frameworks import SPEC, Kind, kind_of_class, package_of
from aifn.host.importing import blamed_on
from aifn.host.makers import Make, Makers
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
        self,
        plugins: Plugins,
        resources: SharedResources,
        makers: Makers,
        make: Make,
        *,
        in_test: bool = False,
    ) -> None:
        self.make = make
        self._plugins = plugins
        self._makers = makers
        self._hook_arguments = {"keep": resources, "in_test": in_test}
        self._adaptations: dict[int, tuple[object, Any, int]] = {}

    def made(self, subject: Any) -> Any:
        """Give what a maker makes, and anything else as it is."""
        return self.make(subject) if self._makers.kind_of(subject) else subject

    def single(self, subject: Any, target: str, owner: type | None, home: Any) -> Tool | None:
        """Give the one tool that an object is, or `None` if it stands for several."""
        if isinstance(subject, ModuleType | type | list | tuple):
            return None
        if (adapted := self._adapted(subject)) is not None:
            return self.single(adapted, target, None, home)
        if not _is_one_tool(subject) or self._parts_of(subject):
            return None
        attribute = target.replace(":", ".").rpartition(".")[2]
        return _tool(subject, attribute, owner, home, lambda _: target)

    def all_in(self, holder: Any, prefix: str, home: Any) -> list[Tool]:
        """List an object's tools. Their targets are `prefix` and their names."""
        unique: dict[tuple[object, type | None], _Member] = {}
        with blamed_on(prefix.rstrip(".:"), unless=(TargetError, LoadError)):
            for member in self._members(holder):
                key = _identity(member[1]), member[2]
                if key not in unique or _outranks(member[1], unique[key][1]):
                    unique[key] = member
        guarded = {id(each.underlying) for _, each, _ in unique.values() if _needs_approval(each)}
        return [
            _tool(_with_approval(each, guarded), attribute, owner, home, lambda name: prefix + name)
            for attribute, each, owner in unique.values()
        ]

    def of_object(self, subject: Any, nearby: Sequence[list[object]], home: Any) -> list[Tool]:
        """List an object's tools, taking a function as the server that has it would call it."""
        return self.all_in(self._registered(subject, nearby), "", home)

    def _registered(self, subject: Any, nearby: Sequence[list[object]]) -> Any:
        if isinstance(subject, list | tuple):
            return [self._registered(each, nearby) for each in subject]
        if isinstance(subject, ModuleType | type | AIFunction) or self._makers.kind_of(subject):
            return subject
        hooks = self._plugins.implementers("aifn_find_tool")
        kinds = (kind_of_class(type(each)) for values in nearby for each in values)
        if not hooks and callable(subject) and Kind.SERVER in kinds:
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
        return self.all_in(module, prefix, module) if any(_marked(module)) else []

    def _members(self, holder: Any) -> Iterator[_Member]:
        if isinstance(holder, list | tuple):
            for item in holder:
                yield from self._members(item)
        elif hook := own_hook(holder, "aifn_tools"):
            for item in call_hook(hook, config=self._plugins.config_of(holder)) or ():
                members_of = self._members_without_hook if item is holder else self._members
                yield from members_of(item)
        else:
            yield from self._members_without_hook(holder)

    def _members_without_hook(self, holder: Any) -> Iterator[_Member]:
        if (adapted := self._adapted(holder)) is not None:
            yield from self._members(adapted)
        elif isinstance(holder, ModuleType):
            yield from self._of_module(holder)
        elif self._makers.kind_of(holder):
            yield from self._members(self.make(holder))
        elif isinstance(holder, type):
            yield from ((name, getattr(holder, name), holder) for name in _method_names(holder))
        elif parts := self._parts_of(holder):
            yield from _with_new_names([], self._members(parts))
        elif _is_one_tool(holder):
            yield "", holder, None
        elif kind_of_class(type(holder)):
            raise TargetError(self._unadapted(type(holder).__name__))
        else:
            yield from ((name, getattr(holder, name), None) for name in _method_names(type(holder)))

    def _unadapted(self, name: str) -> str:
        if self._plugins.implementers("aifn_adapt_tool"):
            return f"no plugin can find the tools of this {name}; name them one by one"
        return f"{name} needs the plugin aifn-frameworks{self._plugins.note_on_failures()}"

    def _of_module(self, module: ModuleType) -> Iterator[_Member]:
        if _has_spec(module):
            raise TargetError(self._unadapted(f"the {SPEC} in {module.__name__}"))
        public = public_members(module)
        if self.has_chosen(module):
            yield from self._chosen_in(module, public)
            return
        for name, value in public.items():
            is_own = _is_function(value) and ("__all__" in vars(module) or _is_from(module, value))
            if isinstance(value, AIFunction) or (is_own and not self._makers.kind_of(value)):
                yield name, value, None

    def has_chosen(self, module: ModuleType) -> bool:
        """Say whether a module marks its tools, or has a framework's.

        Its plain functions are then helpers, or those same tools without their decorators.
        """
        if _has_spec(module) or any(_marked(module)):
            return True
        values = public_members(module).values()
        return any(self._adapted(v) or _is_unadapted(v) or self._group_in(v) for v in values)

    def _chosen_in(self, module: ModuleType, public: dict[str, Any]) -> Iterator[_Member]:
        marked = [*_marked(module)]
        members, groups = [*marked], []
        for name, value in public.items():
            adapted = None if isinstance(value, ModuleType) else self._adapted(value)
            if isinstance(value, AIFunction):
                members.append((name, value, None))
            elif adapted is None and marked:
                continue
            elif adapted is None and _is_unadapted(value):
                members.append((name, value, None))  # Building it says what is wrong.
            elif adapted is None:
                groups += self._group_in(value)
            elif isinstance(adapted, list) and not any(isinstance(a, _KNOWN) for a in adapted):
                groups += adapted
            else:
                members += self._defined_in(module, name, [*self._members(adapted)])
        yield from members
        # A toolkit makes new objects each time that it is asked, so only a name shows a repeat.
        yield from _with_new_names(members, self._members(groups))

    def _defined_in(self, module: ModuleType, name: str, members: list[_Member]) -> list[_Member]:
        """A module that puts tools on another's server or agent has only those."""
        own = [each for each in members if _module_of(each[1]) == module.__name__]
        is_shared = 0 < len(own) < len(members) and self._makers.imports(module, name)
        return own if is_shared else members

    def _group_in(self, value: object) -> list[Any]:
        """Give the items of a list that has a framework's tools, or the parts of an instance."""
        if type(value) not in (list, tuple):
            return self._parts_of(value, may_call=False)
        items: list[Any] = [*value]  # type: ignore[misc]
        first = next((each for each in items if not inspect.isroutine(each)), None)
        return items if _is_frameworks(first) else []

    def _parts_of(self, holder: object, *, may_call: bool = True) -> list[Any]:
        """Give the server, or else the tools, that an instance of the user's own class holds."""
        cls = type(holder)
        if isinstance(holder, _KNOWN) or kind_of_class(cls) or _is_foreign(cls):
            return []
        if not (may_call or is_the_users(getattr(sys.modules.get(cls.__module__), "__file__", ""))):
            return []
        declared = {name: value for base in _own_bases(cls) for name, value in vars(base).items()}
        stored = object.__getattribute__(holder, "__dict__") if cls.__dictoffset__ else {}
        values = declared | stored
        servers = [each for each in values.values() if kind_of_class(type(each)) is Kind.SERVER]
        public = {name: value for name, value in values.items() if not name.startswith("_")}
        methods = [name for name in public if name in declared and _is_frameworks(declared[name])]
        lists = [v for v in public.values() if type(v) in (list, tuple) and self._group_in(v)]
        parts = servers or [*(getattr(holder, name) for name in methods), *lists]
        if may_call and not parts:
            parts = self._listing_methods(holder, public)
        return [] if parts and _marked_methods(cls) else parts

    def _listing_methods(self, holder: object, members: dict[str, Any]) -> list[Any]:
        """Give a method such as `get_tools`, or the value of such a property."""
        for name, member in members.items():
            function = member.fget if isinstance(member, property) else member
            if inspect.isfunction(function) and self._makers.kind_of(function) is Kind.TOOLKIT:
                return [getattr(holder, name)]
        return []

    def _adapted(self, value: object) -> Any:
        if isinstance(value, _KNOWN) and not _has_spec(value):
            return None
        # A module that was imported since may have put more tools on a server.
        age = len(sys.modules) if kind_of_class(type(value)) is Kind.SERVER else 0
        if self._adaptations.get(id(value), (None, None, -1))[2] != age:
            label, arguments = type(value).__name__, {"tool": value, **self._hook_arguments}
            claims = self._plugins.claims("aifn_adapt_tool", label, **arguments)
            answer = next((each for _, each in claims if each is not value), None)
            self._adaptations[id(value)] = value, answer, age  # Held, so its id stays its own.
        return self._adaptations[id(value)][1]

    def has_adapted(self, holder: object, name: str) -> bool:
        """Say whether another framework's object here has a tool by this name.

        A decorator such as `@server.tool` leaves the plain function behind, under the same name.
        """
        if isinstance(holder, ModuleType) and not _has_spec(holder):
            public = [value for key, value in vars(holder).items() if key[0] != "_"]
            values = [value for value in public if not isinstance(value, _KNOWN)]
            found = [self._adapted(each) or self._group_in(each) for each in values]
        else:
            found = [self._adapted(holder) or self._parts_of(holder)]
        return any(_name_of(subject, "", None) == name for _, subject, _ in self._members(found))


def public_members(module: ModuleType) -> dict[str, Any]:
    """Give what a module exports. Marks outrank `__all__`."""
    exported = getattr(module, "__all__", None)
    if exported is None or any(_marked(module)):
        return {n: v for n, v in vars(module).items() if not n.startswith(("_", "aifn_"))}
    return {name: getattr(module, name, None) for name in exported if name[:5] != "aifn_"}


def _with_new_names(known: list[_Member], members: Iterable[_Member]) -> Iterator[_Member]:
    names = {_name_of(subject, attribute, owner) for attribute, subject, owner in known}
    for attribute, subject, owner in members:
        name = _name_of(subject, attribute, owner)
        if name not in names or _needs_approval(subject):
            yield attribute, subject, owner
        names.add(name)


def _module_of(function: object) -> str | None:
    """Name the module in which a server's or an agent's tool is written."""
    inner = getattr(function, "underlying", None) or function
    return getattr(getattr(inner, "function", inner), "__module__", None)


def _has_spec(thing: object) -> bool:
    return isinstance(thing, ModuleType) and isinstance(vars(thing).get(SPEC), dict)


def _is_frameworks(thing: object) -> bool:
    return kind_of_class(type(thing)) in (Kind.TOOL, Kind.TOOLKIT) or _has_spec(thing)


def _is_group(thing: object) -> bool:
    return kind_of_class(type(thing)) not in (None, Kind.TOOL)


def _is_one_tool(thing: object) -> bool:
    if _is_group(thing):
        return False
    # Such as a chat model, which can be called too.
    is_runner = _is_foreign(type(thing)) and package_of(type(thing).__module__)
    is_callable = callable(thing) and not is_runner
    return is_callable or isinstance(thing, AIFunction) or is_foreign_tool(thing)


def _is_unadapted(thing: object) -> bool:
    if isinstance(thing, AIFunctionDeclaration) or _is_group(thing):
        return False
    return is_foreign_tool(thing)


def tool_classes(module: ModuleType) -> Iterator[str]:
    """Name a module's own public classes that have methods which could be tools."""
    for name, cls in vars(module).items():
        is_own = isinstance(cls, type) and cls.__module__ == module.__name__ and name[0] != "_"
        is_plain = is_own and not hasattr(cls, "__pydantic_fields__") and not kind_of_class(cls)
        if is_plain and any(k[0] != "_" and _is_method(v) for k, v in vars(cls).items()):
            yield name


def _is_adapted(subject: object) -> TypeGuard[AIFunction]:
    """Say whether a plugin has made this of another framework's tool."""
    return isinstance(subject, AIFunction) and subject.python_signature is None


def _identity(subject: object) -> object:
    """An alias is no new tool, nor is a framework's that is also reached through its agent."""
    if not _is_adapted(subject):
        return id(subject)
    return subject.name, id(subject if subject.underlying is None else subject.underlying)


def _outranks(later: object, earlier: object) -> bool:
    """A module has a framework's tool before the agent that puts its hooks around it."""
    return _is_adapted(later) and (_needs_approval(later) or not _needs_approval(earlier))


def _needs_approval(subject: object) -> bool:
    """Say whether this is another framework's tool, and requires approval."""
    return _is_adapted(subject) and bool(subject.underlying) and subject.requires_approval


def _with_approval(subject: Any, guarded: set[int]) -> Any:
    """A tool for which an agent requires approval requires it under its other names too."""
    is_unmarked = isinstance(subject, AIFunction) and not subject.requires_approval
    is_guarded = is_unmarked and id(subject.underlying) in guarded
    return ApprovalRequiredAIFunction(subject) if is_guarded else subject


def own_hook(holder: object, name: str) -> Callable[..., Any] | None:
    """Find a hook that can be called as it is, which a class's plain method cannot."""
    member = static_attribute(holder, name)
    if member is None or (isinstance(holder, type) and inspect.isfunction(member)):
        return None
    hook = getattr(holder, name)
    return hook if inspect.isroutine(hook) else None


def _marked(module: ModuleType) -> Iterator[_Member]:
    for name, value in [*vars(module).items()]:
        if name.startswith(("__", "aifn_")):
            continue
        if isinstance(value, type):
            if value.__module__ == module.__name__ or name in getattr(module, "__all__", ()):
                for method in _marked_methods(value):
                    yield method, getattr(value, method), value
        elif callable(value) and recorded_options(value):
            yield name, value, None


def _is_from(module: ModuleType, function: object) -> bool:
    core = function.func if isinstance(function, functools.partial) else function
    return getattr(core, "__module__", None) == module.__name__


def _is_foreign(cls: type) -> bool:
    module = str(cls.__module__)
    is_frameworks = package_of(module) and not is_the_users(
        getattr(sys.modules.get(module), "__file__", None)
    )
    return bool(is_frameworks) or module.partition(".")[0] in _FOREIGN_BASES


def _own_bases(cls: type) -> list[type]:
    return [base for base in reversed(cls.__mro__) if not _is_foreign(base)]


def _declared_names(cls: type) -> list[str]:
    names = dict.fromkeys(name for base in _own_bases(cls) for name in vars(base))
    return [name for name in names if _is_method(inspect.getattr_static(cls, name))]


def _marked_methods(cls: type) -> list[str]:
    return [name for name in _declared_names(cls) if inherited_options(cls, name)]


def _method_names(cls: type) -> list[str]:
    return _marked_methods(cls) or [
        name
        for name in _declared_names(cls)
        if not name.startswith(("_", "aifn_"))
        and not (_only_disposes(cls, name) or _overrides_framework(cls, name))
    ]


def _overrides_framework(cls: type, name: str) -> bool:
    bases = (base for base in cls.__mro__ if _is_foreign(base) and name in vars(base))
    return name == "model_post_init" or any(package_of(base.__module__) for base in bases)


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


def for_model(tools: Iterable[Tool], named: Container[object] = ()) -> list[Tool]:
    """Leave out the tools that a server keeps for its app, unless their own targets are `named`."""
    return [t for t in tools if t.target in named or not getattr(t.subject, "is_app_only", False)]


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
