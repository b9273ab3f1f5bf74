"""`Host`: the plugins and settings of a project, and the tools that they lead to."""

import itertools
import logging
import sys
import traceback
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from aifn.common.errors import AifnError, ConfigurationError, LoadError, TargetError
from aifn.common.scoped import Environment
from aifn.common.secrets import Secrets
from aifn.common.user_code import is_the_users
from aifn.common.wording import did_you_mean, join, suggest_or_list
from aifn.functions.base import AIFunction
from aifn.functions.signature.cache import TypeCache
from aifn.functions.threads import LoopThread, ThreadWorker, Worker
from aifn.host import strategies
from aifn.host.collecting import Tool, for_model, pick
from aifn.host.hosted import by_unique_name
from aifn.host.importing import Importer
from aifn.host.plugins import (
    PLUGINS_GROUP,
    Plugin,
    Plugins,
    SharedResources,
    installed_plugins,
    named_plugin,
)
from aifn.host.scope import Scope
from aifn.host.settings import Settings, check_plugin_tables
from aifn.host.targets import Found, Targets

if TYPE_CHECKING:
    from aifn.chat import ChatClient, ChatMessage
    from aifn.host.dialects import Dialects


class Host:
    """Loads plugins and settings, and builds the tools that a target such as `shop.quote` names.

    It keeps instances and services between calls, so close it, or use it with `async with`. It
    imports targets and runs sync tools on a thread of its own.
    """

    _in_test = False

    def __init__(
        self,
        settings: Settings,
        *,
        worker: Worker | None = None,
        warn: Callable[[str], object] | None = None,
        secrets: Secrets | None = None,
        resources: SharedResources | None = None,
        serving_threads: int | None = None,
    ) -> None:
        """A host that is given `serving_threads` makes an instance of a class for each call."""
        self.settings = settings
        self.secrets = secrets or Secrets()
        self.resources = SharedResources() if resources is None else resources
        self.cache = TypeCache()
        self.is_serving = serving_threads is not None
        self._owns_resources = resources is None
        self._helpers = [self._start_worker() for _ in range((serving_threads or 1) - 1)]
        self._current_worker = worker or self._start_worker()
        self._files_checked: set[object] = set()
        environment = Environment(settings.env)
        environment.apply()  # A plugin may import the user's code.
        try:
            # Looked for before the project joins `sys.path`, where stale build metadata may lie.
            installed = self._installed_plugins()
            self.importer = Importer(settings.import_folders)
            warn = warn or logging.getLogger("aifn").warning
            self.plugins = self._start_plugins(installed, warn)
        except BaseException:
            environment.restore()
            raise
        self.targets = Targets(
            self.plugins,
            self.importer,
            self.resources,
            settings,
            lambda maker: self.own_scope.make(maker),
            in_test=self._in_test,
        )
        self.own_scope = Scope(self, settings, environment)
        """The scope of `functions`, which `aclose` closes."""

    @classmethod
    def load(cls, profile: str | None = None, **settings: Any) -> Self:
        """Make a host from the nearest `[tool.aifn]`. Keywords override it, as flags do.

        If `provide` or `patch` is given an object, sync tools run on the caller's thread, since a
        connection or a database session may work only there.
        """
        loaded = Settings.load(profile, **settings)
        fakes = (each.value for each in loaded.overrides if each.setting != "bind")
        has_objects = not all(isinstance(fake, str) for fake in fakes)
        return cls(loaded, worker=LoopThread() if has_objects else None)

    def _installed_plugins(self) -> list[Plugin]:
        return installed_plugins()

    def _start_plugins(self, installed: list[Plugin], warn: Callable[[str], object]) -> Plugins:
        plugins = Plugins(self._configured(installed), warn)
        self.worker.call(plugins.start)
        return plugins

    def _configured(self, installed: list[Plugin]) -> list[Plugin]:
        settings = self.settings
        named = [named_plugin(reference, self.importer) for reference in settings.plugins]
        plugins = [*installed, *named]
        check_plugin_tables(settings, [plugin.name for plugin in plugins])
        for plugin in plugins:
            plugin.config = settings.plugin_tables.get(plugin.name, {})
        if settings.mcp_configs:
            _needed_for_mcp_configs(plugins).is_named = True  # So that a bad file is an error.
        for name in settings.disabled:
            _disable(name, plugins)
        return [Plugin("aifn", PLUGINS_GROUP, "built in", lambda: strategies), *plugins]

    def _start_worker(self) -> ThreadWorker:
        worker = ThreadWorker("aifn-host")
        weakref.finalize(self, worker.stop)
        return worker

    @property
    def worker(self) -> Worker:
        """The thread on which its tools run."""
        if self._current_worker.abandoned and isinstance(self._current_worker, ThreadWorker):
            self._current_worker = self._start_worker()
        return self._current_worker

    def worker_for_call(self) -> Worker:
        """Choose the least busy of its threads."""
        worker = self.worker
        if self._helpers and isinstance(worker, ThreadWorker):
            return min([worker, *self._helpers], key=lambda each: each.load)
        return worker

    def scope(self, **settings: Any) -> Scope:
        """Open a scope with new state. Keywords such as `context`, `bind` and `env` override."""
        overlaid = self.settings.overlaid(settings)
        return Scope(self, overlaid, Environment(overlaid.env))

    @cached_property
    def dialects(self) -> "Dialects":
        """The built-in dialects and the plugins'. `host.dialects.get(name)` gives one."""
        from aifn.host.dialects import Dialects  # Most commands have no use for them.

        return Dialects(self.plugins, self.settings)

    def chat_client(self, model: str, **options: Any) -> "ChatClient":
        """Make the client that a plugin offers for `KIND:NAME`."""
        return strategies.client_for(model, options, self.plugins)

    def conversation(self) -> tuple[list["ChatMessage"], dict[str, Any]]:
        """Return the chat messages and options of the settings `message` and `option`."""
        from aifn.chat import ChatMessage  # Most commands have no use for it.

        messages = [ChatMessage(role, text) for role, text in self.settings.messages]
        return messages, dict(self.settings.options)

    def function(self, target: object, name: str | None = None) -> AIFunction:
        """Build one tool. If the target holds several, as a server does, `name` chooses one.

        A target is text such as `shop.quote`, or an object: a function, or a framework's tool,
        toolkit, agent or server. A function that is registered on a server is called through it.

        Raises:
            AifnError: The target, a setting or the tool is at fault. The tool has not run.
        """
        nearby = _variables_of_callers()
        return self._build(lambda: [_choose(self._find(target, nearby), name)])[0]

    def functions(self, *targets: object) -> list[AIFunction]:
        """Build every tool of these targets, each of which is as for `function`.

        With no target, use the setting `tools`, or else all installed and configured tools. A
        tool that a server keeps for its app is left out, unless it is named.

        Raises:
            AifnError: A target, a setting or one of the tools is at fault. No tool has run.
        """
        nearby = _variables_of_callers()
        named = [each for each in targets or self.settings.tools if isinstance(each, str)]

        def find() -> list[Tool]:
            tools = self.tools_of(targets, nearby) if targets else self.chosen_tools(())
            return for_model(tools, named)

        return self._build(find)

    def _build(self, find: Callable[[], list[Tool]]) -> list[AIFunction]:
        self.own_scope.environment.apply()
        return [each.unwrap() for each in self.worker.call(lambda: self.own_scope.build(find()))]

    def _find(
        self, target: object, nearby: Sequence[list[object]] = (), scope: Scope | None = None
    ) -> Found:
        self.own_scope.apply_patches()  # Importing a tool's module may call what they replace.
        if isinstance(target, str):
            return self.targets.find(target, scope.make if scope else None)
        return self.targets.of_object(target, nearby)

    def offered(self, *targets: object) -> dict[str, AIFunction]:
        """Build tools as `functions` does, keyed by unique names to offer to a model."""
        return by_unique_name(self.functions(*targets))

    def chosen_tools(self, targets: Collection[str]) -> list[Tool]:
        """Find the tools of these targets; with none, of `tools`, or else of all namespaces."""
        named = targets or self.settings.tools
        return self.tools_of(named) if named else self.installed_tools()

    def tools_of(
        self,
        targets: Iterable[object],
        nearby: Sequence[list[object]] = (),
        scope: Scope | None = None,
    ) -> list[Tool]:
        """Find the tools of these targets, each once. A maker is called by the `scope`."""
        unique = {each if isinstance(each, str) else id(each): each for each in targets}
        tools = [t for each in unique.values() for t in self._find(each, nearby, scope).tools]
        return list({(tool.target, id(tool.subject)): tool for tool in tools}.values())

    def one_tool(self, target: str, scope: Scope | None = None) -> Tool:
        """Find the tool of a target that must name just one."""
        found = self._find(target, scope=scope)
        if not found.is_single:
            names = join([tool.target for tool in found.tools])
            raise TargetError(f"{target} is a group of tools; choose one to call: {names}")
        return found.tools[0]

    def configured_namespaces(self) -> list[str]:
        """List the targets of the namespaces that the settings define, such as MCP servers."""
        namespaces = self.targets.namespaces()
        for plugin in self.plugins.all:
            if plugin.state == "failed" and plugin.config:
                raise LoadError(f"plugin {plugin} is configured, but {plugin.error}")
        return [f"@{each.name}" for each in namespaces if each.kind == "namespace"]

    def installed_tools(
        self, *, strictly: bool = False, failures: list[AifnError] | None = None
    ) -> list[Tool]:
        """Find the tools of every namespace. One that fails is a warning, unless `strictly`.

        Given `failures`, that of a configured server is added there instead.
        """
        tools = []
        for namespace in self.targets.namespaces():
            if failures and namespace.state == "failed":  # It has been tried, as a target.
                continue
            try:
                tools += self.targets.tools_of(namespace)
            except LoadError as error:
                if strictly:
                    raise
                if failures is not None and namespace.kind == "namespace":
                    failures.append(error)
                else:
                    self.plugins.tolerate(namespace, error)
        return tools

    def refuse_to_ignore_fakes(self, tool: Tool, settings: Settings) -> None:
        """Refuse a tool of another project, if that sets fakes which these settings do not."""
        file = getattr(tool.home, "__file__", None)
        key = file, *settings.overrides
        if key not in self._files_checked and is_the_users(file):
            settings.refuse_to_ignore_fakes_of(Path(str(file)))
        self._files_checked.add(key)

    async def aclose(self) -> None:
        """Close the instances and services, and restore the variables of the setting `env`."""
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            await self.own_scope.aclose(error)
        finally:
            if self._owns_resources:
                self.resources.close()


def _variables_of_callers() -> list[list[object]]:
    """List the locals, then the globals, of the user's code that is calling, innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    outside = itertools.dropwhile(lambda f: f.f_globals.get("__name__") == __name__, frames)
    own = [*itertools.takewhile(lambda f: is_the_users(f.f_code.co_filename), outside)]
    return [[*f.f_locals.values()] for f in own] + [[*f.f_globals.values()] for f in own]


def _choose(found: Found, name: str | None) -> Tool:
    names = [tool.name for tool in found.tools]
    if name is None and len(names) > 1:
        raise TargetError(
            f"the target is a group of {len(names)} tools: {join(names, 'and')}; choose one by "
            f"name, as in function(target, {names[0]!r}), or get them all with functions(target)"
        )
    tool = found.tools[0] if name is None else pick(found.tools, name, "the target")
    if tool is None:
        raise TargetError(f"the target has no tool {name!r}{suggest_or_list(name, names)}")
    return tool


def _needed_for_mcp_configs(plugins: list[Plugin]) -> Plugin:
    for plugin in plugins:
        if plugin.name == "mcp":
            return plugin
    raise ConfigurationError(
        "mcp-config needs the plugin aifn-mcp; "
        "install it from plugins/aifn-mcp in aifn's repository"
    )


def _disable(name: str, plugins: list[Plugin]) -> None:
    matches = [plugin for plugin in plugins if plugin.goes_by(name)]
    if not matches:
        known = [n for plugin in plugins for n in (plugin.name, plugin.package) if n]
        raise ConfigurationError(
            f"there is no plugin {name!r} to disable{did_you_mean(name, known)}"
        )
    for plugin in matches:
        plugin.state = "disabled"


class ServerHosts:
    """A host, and so a thread, for each module or namespace that the targets are in."""

    def __init__(self, first: Host, new_host: Callable[[], Host]) -> None:
        self.hosts: dict[int, Host] = {}
        self._first = first
        self._new_host = new_host

    def functions(self, targets: list[str]) -> Iterator[tuple[AIFunction, bool]]:
        """Yield each function, and whether the user named it by itself."""
        installed = [f"@{namespace.name}" for namespace in self._first.targets.namespaces()]
        wanted = targets or self._first.settings.tools or installed
        found = [self._find(target) for target in dict.fromkeys(wanted)]
        scope = self._first.own_scope
        scope.check_overrides(scope.build_one(tool) for _, each in found for tool in each.tools)
        named = {_identity(each.tools[0]) for _, each in found if each.is_single}
        tools = {
            _identity(tool): (host, tool)
            for host, each in found
            for tool in (each.tools if each.is_single else for_model(each.tools))
        }
        for identity, (host, tool) in tools.items():
            built = host.worker.call(partial(host.own_scope.build_one, tool))
            yield built.unwrap(), identity in named

    def _find(self, target: str) -> tuple[Host, Found]:
        """Import a target on a new thread. Its tools stay with whichever first imported them."""
        host = self._new_host()
        found = host.worker.call(lambda: host._find(target))
        return self.hosts.setdefault(id(found.tools[0].home), host), found


def _identity(tool: Tool) -> object:
    if isinstance(tool.subject, AIFunction):  # Each host makes its own of a remote tool.
        return tool.target
    return tool.name, id(getattr(tool.subject, "__func__", tool.subject))
