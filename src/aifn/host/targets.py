"""From a target, as it is typed, to the tools that it means."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from aifn.common.errors import AifnError, NotListedError, TargetError, TargetNotFoundError
from aifn.common.wording import did_you_mean, join, suggest_or_list
from aifn.functions.base import AIFunction
from aifn.functions.signature.parameter import static_attribute
from aifn.host.collecting import Collector, Tool, own_hook, pick, public_members, tool_classes
from aifn.host.frameworks import Kind, kind_of_class
from aifn.host.importing import (
    Importer,
    attribute,
    blamed_on,
    hint_to_install,
    is_file_reference,
    module_exists,
    split_reference,
    submodules_with_marks,
)
from aifn.host.makers import Make, Makers, chosen
from aifn.host.plugins import TOOLS_GROUP, Plugin, Plugins, SharedResources
from aifn.host.settings import Settings

_NONE_IN_MODULE = (
    ". A function that a module only imports counts if it is in `__all__`. `aifn init` finds a "
    "project's tools"
)
_NONE_IN: dict[Kind | None, str] = {
    Kind.SERVER: ". If they are added elsewhere, name that module, or run the server with --mcp",
    Kind.AGENT: ". Only the agent's own function tools count, and not those of its sub-agents",
}


class Found(NamedTuple):
    """The tools that a target means."""

    tools: list[Tool]
    is_single: bool
    """It named one tool, rather than something that happens to hold one."""
    others: Sequence[str] = ()
    """The targets of a module's classes and makers whose tools are not among these."""
    advice: str = ""
    """What to do if there are no tools, as the end of a sentence."""


class Targets:
    """Resolves targets: namespaces, modules and files, and then whatever a plugin knows."""

    def __init__(
        self,
        plugins: Plugins,
        importer: Importer,
        resources: SharedResources,
        settings: Settings,
        make: Make,
        *,
        in_test: bool = False,
    ) -> None:
        self._settings = settings
        self._plugins = plugins
        self._importer = importer
        self._make = make
        self._makers = Makers([Path.cwd(), *settings.import_folders])
        self._new_collector = functools.partial(
            Collector, plugins, resources, self._makers, make, in_test=in_test
        )
        self._collector = self._new_collector()
        self._resources = resources
        self._namespace_tools: dict[Plugin, list[Tool]] = {}

    def namespaces(self) -> list[Plugin]:
        """List the plugins that hold tools, importing none."""
        self._offered  # noqa: B018 - They join the plugins when they are first asked for.
        entries = [p for p in self._plugins.all if p.group == TOOLS_GROUP]
        origins = {entry.origin for entry in entries}
        hooked = [p for p, _ in self._plugins.implementers("aifn_tools") if p.origin not in origins]
        return [plugin for plugin in entries + hooked if plugin.state != "disabled"]

    @functools.cached_property
    def _offered(self) -> list[Plugin]:
        offered = [
            Plugin(
                name, TOOLS_GROUP, by.origin, _holder_of(load), by.distribution, kind="namespace"
            )
            for by, name, load in self._plugins.offers(
                "aifn_namespaces",
                keep=self._resources,
                home=self._settings.home,
                mcp_configs=self._settings.mcp_configs,
            )
        ]
        self._plugins.all += offered
        return offered

    def tools_of(self, namespace: Plugin) -> list[Tool]:
        """Load a namespace and list its tools."""
        if self._finder_of(namespace):
            return self._collected(namespace, namespace.holder.tools.aifn_tools)
        if namespace not in self._namespace_tools:
            self._namespace_tools[namespace] = self._collected(namespace, lambda: namespace.holder)
        return self._namespace_tools[namespace]

    def _finder_of(self, namespace: Plugin) -> Callable[[str], object] | None:
        """Return the `aifn_tool` of a namespace whose tools may change, as a server's do."""
        holder = self._plugins.load(namespace)
        return own_hook(holder.tools, "aifn_tool") if isinstance(holder, _Offered) else None

    def _collected(self, namespace: Plugin, source: Callable[[], object]) -> list[Tool]:
        holder = self._plugins.load(namespace)
        is_shared = sum(other.name == namespace.name for other in self.namespaces()) > 1
        prefix = f"{_qualified(namespace) if is_shared else namespace.name}."
        return self._plugins.guarded(
            namespace, "to list its tools", lambda: self._collector.all_in(source(), prefix, holder)
        )

    def find(self, target: str, make: Make | None = None) -> Found:
        """Resolve a target, importing no more than it takes. `make` is another scope's."""
        self._collector.make = make or self._make
        try:
            found = self._find_built_in(target)
        except TargetNotFoundError as error:
            found = self._ask_plugins(target) or self._give_up(target, error)
        if not found.tools:
            raise TargetError(f"{target} is not a function, and holds no tools{found.advice}")
        return found

    def of_object(self, subject: object, nearby: Sequence[list[object]]) -> Found:
        """Resolve a target that is an object. `nearby` is as for the hook `aifn_find_tool`."""
        collector = self._new_collector()  # The object may have changed since it was last seen.
        is_module = isinstance(subject, ModuleType)
        home = subject if is_module else sys.modules.get(getattr(subject, "__module__", ""))
        nearby = [*nearby, [*vars(home).values()]] if home else nearby
        tools = collector.of_object(subject, nearby, home)
        if not tools:
            raise TargetError(f"{subject!r:.80} is not a function, and holds no tools")
        return Found(tools, is_single=False)

    def _find_built_in(self, target: str) -> Found:
        if server := self._server_of(target):
            return self._in_namespace(server, target.removeprefix("@"))
        if "/" in target and (method := self._method_of_object(target)):
            return Found([method], is_single=True)
        if target.startswith("@"):
            package, _, name = target[1:].rpartition("/")
            if namespace := self._namespace_for(name, package):
                return self._in_namespace(namespace, name)
            raise TargetNotFoundError(f"there is no namespace {target.partition('.')[0]}")
        head, attributes = split_reference(target)
        if head != target or is_file_reference(head):
            return self._in_object(self._importer.module(head), attributes, f"{head}:")
        if namespace := self._namespace_for(target):
            return self._namespace_or_module(namespace, target)
        return self._dotted(target)

    def _method_of_object(self, target: str) -> Tool | None:
        """Resolve a request for a server object's resources or prompts, as in `app.prompts/get`."""
        from aifn.remote.functions import METHODS, McpMethod, McpTool

        name = next((each for each in METHODS if target.endswith((f".{each}", f":{each}"))), None)
        if name is None:
            return None
        whole = target[: -len(name) - 1]
        subjects = (tool.subject for tool in self._find_built_in(whole).tools)
        served = (each.find(McpTool) for each in subjects if isinstance(each, AIFunction))
        servers = {tool.server for tool in served if tool}
        if len(servers) != 1:
            raise TargetError(f"{name} needs one MCP server, and {whole} has {len(servers)}")
        return Tool(name, McpMethod(name, servers.pop()), target)

    def _server_of(self, target: str) -> Plugin | None:
        """A server's tool may have any name, even one with a slash that looks like a file's."""
        head = split_reference(target)[0]
        if "." not in target or (is_file_reference(head) and os.path.lexists(head)):
            return None
        name = target.removeprefix("@")
        namespace = self._namespace_for(name) if {*"/\\:"} & {*name} else None
        return namespace if namespace and namespace.kind == "namespace" else None

    def _namespace_for(self, target: str, package: str = "") -> Plugin | None:
        matches = [
            plugin
            for plugin in self.namespaces()
            if f"{target}.".startswith(f"{plugin.name}.")
            and (not package or plugin.goes_by(package))
        ]
        longest = max((len(plugin.name) for plugin in matches), default=0)
        matches = [plugin for plugin in matches if len(plugin.name) == longest]
        if len(matches) > 1:
            choices = [_qualified(plugin) + target[longest:] for plugin in matches]
            raise TargetError(
                f"the namespace {matches[0].name!r} is claimed by "
                f"{join([*map(str, matches)], 'and')}; choose one as {join(choices)}, "
                "or disable the other"
            )
        return matches[0] if matches else None

    def _in_namespace(self, namespace: Plugin, target: str) -> Found:
        if target == namespace.name:
            return Found(self.tools_of(namespace), is_single=False)
        name, find = target.removeprefix(f"{namespace.name}."), self._finder_of(namespace)
        tools = self._collected(namespace, lambda: find(name)) if find else self.tools_of(namespace)
        if tool := pick(tools, name, namespace.name):
            return Found([tool], is_single=True)
        hint = suggest_or_list(name, [tool.name for tool in self.tools_of(namespace)])
        error = NotListedError if find else TargetError
        raise error(f"{namespace.name} has no tool {name!r}{hint}")

    def _namespace_or_module(self, namespace: Plugin, target: str) -> Found:
        top = target.partition(".")[0]
        # A module named as the user named a server is most likely its script, which must not run.
        if namespace.kind == "namespace" or not module_exists(top):
            return self._in_namespace(namespace, target)
        try:
            found = self._in_namespace(namespace, target)
        except TargetError as error:
            if other := self._dotted_if_any(target):
                return other
            raise error from None
        is_own_package = namespace.origin.replace(":", ".").partition(".")[0] == top
        other = None if is_own_package else self._dotted_if_any(target)
        if other and [t.subject for t in other.tools] != [t.subject for t in found.tools]:
            where = getattr(sys.modules.get(top), "__file__", None) or "built in"
            raise TargetError(
                f"{target} could mean the namespace {namespace} or the module {top} ({where}); "
                f"write @{target} for the first, or {_colon_form(target)} for the second"
            )
        return found

    def _dotted_if_any(self, target: str) -> Found | None:
        try:
            found = self._dotted(target)
        except TargetError:
            return None
        return found if found.tools else None

    def _dotted(self, target: str) -> Found:
        top, *rest = target.split(".")
        module = self._importer.module(top)
        while rest and hasattr(module, "__path__") and module_exists(f"{top}.{rest[0]}"):
            member = vars(module).get(rest[0])
            submodule = self._importer.module(f"{top}.{rest[0]}")
            if len(rest) == 1 and member is not None and member is not submodule:
                return self._member_or_submodule(module, member, submodule, target)
            module, top, rest = submodule, f"{top}.{rest[0]}", rest[1:]
        return self._in_object(module, rest, f"{top}.")

    def _member_or_submodule(
        self, package: ModuleType, member: object, submodule: ModuleType, target: str
    ) -> Found:
        """Settle `pkg.refund` where `pkg/refund.py` exists and `pkg` has a `refund` of its own."""
        others = self._collector.all_in(submodule, f"{target}.", submodule)
        if any(tool.subject is not member for tool in others):
            raise TargetError(
                f"{target} could mean the module {submodule.__name__} or the "
                f"{type(member).__name__} of that name in {package.__name__}; "
                f"write {target}: for the first, or {_colon_form(target)} for the second"
            )
        return self._found(member, target, None, package)

    def _in_object(self, module: ModuleType, attributes: list[str], prefix: str) -> Found:
        subject: Any = module
        owner, label = None, prefix[:-1]
        for written in attributes:
            name, is_last = written.removesuffix("()"), written is attributes[-1]
            if not isinstance(static_attribute(subject, name), classmethod | staticmethod):
                subject = self._collector.made(subject)
            suggestions = []
            is_shadowed = is_last and self._collector.has_adapted(subject, written)
            is_shadowed |= isinstance(subject, list | tuple)  # A tool may be `clear` or `count`.
            if is_shadowed or static_attribute(subject, name) is None:
                tools = self._all_in(subject, prefix, module)
                if is_last and (tool := pick(tools, name, label)):
                    return Found([tool], is_single=True)
                suggestions = [tool.name for tool in tools]
            owner = subject if isinstance(subject, type) else None
            subject = attribute(subject, name, label, suggestions)
            if written != name:
                subject, owner = self._collector.make(subject), None
            label, prefix = prefix + written, f"{prefix}{written}."
        if not attributes:
            return self._in_module(module, prefix)
        return self._found(subject, label, owner, module)

    def _all_in(self, holder: object, prefix: str, module: ModuleType) -> list[Tool]:
        """List the tools that a name may mean, where it is no attribute or may be shadowed."""
        makers = self._makers_for(module) if holder is module else {}
        if makers:
            with contextlib.suppress(AifnError):  # The name may be a mere slip.
                return self._made_in(module, makers, prefix)
        return self._collector.all_in(holder, prefix, module)

    def _makers_for(self, module: ModuleType) -> dict[str, Kind]:
        """Give a module's makers, if it has no finished tools to stand for it."""
        if self._has_finished_tools(module):
            return {}
        return self._makers.in_module(module, public_members(module))

    def _has_finished_tools(self, module: ModuleType) -> bool:
        return bool(own_hook(module, "aifn_tools")) or self._collector.has_chosen(module)

    def _made_in(self, module: ModuleType, makers: dict[str, Kind], prefix: str) -> list[Tool]:
        tools: dict[str, Tool] = {}
        for name in chosen(makers, prefix):
            for tool in self._found(getattr(module, name), prefix + name, None, module).tools:
                tools.setdefault(tool.name, tool)
        return [*tools.values()]

    def _in_module(self, module: ModuleType, prefix: str) -> Found:
        """List a module's tools, and a package's with those that its submodules mark."""
        with blamed_on(prefix[:-1], unless=(TargetError,)):
            makers = self._makers_for(module)
        if makers:
            tools = self._made_in(module, makers, prefix)
        else:
            tools = self._collector.all_in(module, prefix, module)
        for name in [] if own_hook(module, "aifn_tools") else submodules_with_marks(module):
            submodule, known = self._importer.module(name), [tool.subject for tool in tools]
            marked = self._collector.marked_in(submodule, f"{name}.")
            tools += [tool for tool in marked if not any(tool.subject is s for s in known)]
        if not (makers or self._has_finished_tools(module)):
            self._makers.refuse_hidden_server(module, public_members(module))
        others = [prefix + name for name in self._unused_in(module, tools)] if not makers else []
        advice = f"; name one of its classes: {join(others)}" if others else _NONE_IN_MODULE
        return Found(tools, is_single=False, others=others, advice=advice)

    def _unused_in(self, module: ModuleType, tools: list[Tool]) -> list[str]:
        used = {tool.owner for tool in tools}
        used |= {type(getattr(tool.subject, "underlying", None)) for tool in tools}
        makers = self._makers.in_module(module, public_members(module))
        names = dict.fromkeys([*tool_classes(module), *makers])
        return [name for name in names if getattr(module, name) not in used]

    def _found(self, subject: object, target: str, owner: type | None, home: object) -> Found:
        subject = self._collector.made(subject)
        if tool := self._collector.single(subject, target, owner, home):
            return Found([tool], is_single=True)
        tools = self._collector.all_in(subject, f"{target}.", home)
        advice = _NONE_IN.get(kind_of_class(type(subject)), "")
        return Found(tools, is_single=False, advice=advice)

    def _ask_plugins(self, target: str) -> Found | None:
        answers = self._plugin_answers(target)
        if len(answers) > 1:
            claimants = join([str(plugin) for plugin, _ in answers], "and")
            raise TargetError(f"{target} is claimed by {claimants}; choose with --disable NAME")
        if answers:
            return self._found(answers[0][1], target, None, None)
        # One tool out of what a plugin resolves, named as `aifn list` shows it.
        whole, dot, name = target.rpartition(".")
        for _, answer in self._plugin_answers(whole) if dot else ():
            if tool := pick(self._found(answer, whole, None, None).tools, name, whole):
                return Found([tool], is_single=True)
        return None

    def _plugin_answers(self, target: str) -> list[tuple[Plugin, object]]:
        return list(self._plugins.claims("aifn_resolve_target", target, target=target))

    def _give_up(self, target: str, error: TargetNotFoundError) -> Found:
        top = target.removeprefix("@").partition(".")[0]
        for plugin in self._plugins.all:
            if plugin.name == top and plugin.state in ("disabled", "failed"):
                raise TargetError(f"plugin {plugin} {plugin.error or 'is disabled'}")
        if ":" in target or is_file_reference(target):
            raise error
        known = [*(plugin.name for plugin in self.namespaces()), *self._importer.local_modules()]
        raise TargetNotFoundError(
            f"there is no namespace or module {top!r}"
            + (did_you_mean(top, known) or "; `aifn list` shows the tools that are installed")
            + hint_to_install()
        )


class _Offered:
    def __init__(self, tools: object) -> None:
        self.tools = tools

    def aifn_tools(self) -> list[object]:
        return [self.tools]


def _holder_of(load: Callable[[], object]) -> Callable[[], _Offered]:
    return lambda: _Offered(load())


def _qualified(namespace: Plugin) -> str:
    return f"@{namespace.package}/{namespace.name}" if namespace.package else f"@{namespace.name}"


def _colon_form(target: str) -> str:
    module, dot, name = target.rpartition(".")
    return f"{module}:{name}" if dot else f"{target}:"
