"""`Host`: plugins, settings and lasting state, behind one object."""

import itertools
import logging
import os
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from aifn.functions.base import AIFunction
from aifn.functions.binding.services import LastingObjects
from aifn.functions.errors import AifnError, BindingError
from aifn.functions.running.calling_thread import LoopThread
from aifn.functions.running.drivers import hand_over, run_on_worker
from aifn.functions.running.workers import ThreadWorker, Worker, pinned_to
from aifn.functions.secrets import Secrets
from aifn.functions.wording import did_you_mean, join
from aifn.host import builtin
from aifn.host.building import Builder
from aifn.host.collecting import Tool
from aifn.host.errors import ConfigurationError, HostError, LoadError, TargetError
from aifn.host.hosted import HostedFunction
from aifn.host.importing import Importer
from aifn.host.offering import by_unique_name
from aifn.host.overrides import Overrides
from aifn.host.plugins import PLUGINS_GROUP, Plugin, Plugins, installed_plugins, named_plugin
from aifn.host.resources import SharedResources
from aifn.host.settings import Override, Settings, check_plugin_tables
from aifn.host.settings_changes import can_reuse_instances
from aifn.host.targets import Targets

if TYPE_CHECKING:
    from aifn.chat import ChatClient, ChatMessage
    from aifn.host.dialects import Dialects


class Built(NamedTuple):
    """What came of building one tool."""

    tool: Tool
    outcome: HostedFunction | AifnError


class Host:
    """Loads plugins and settings, and builds the tools that a target such as `shop.quote` names.

    It keeps instances and services between calls, so close it, or use it with `async with`. It
    imports targets and runs sync tools on a thread of its own.
    """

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
        self._resources, self._owns_resources = (
            SharedResources() if resources is None else resources,
            resources is None,
        )
        self._is_serving = serving_threads is not None
        self._helpers = [self._start_worker() for _ in range((serving_threads or 1) - 1)]
        self.secrets = secrets or Secrets()
        self.settings = settings
        os.environ.update(settings.env)
        self._current_worker = worker or self._start_worker()
        # Looked for before the project joins `sys.path`, where stale build metadata may lie.
        installed = installed_plugins()
        self._importer = Importer(settings.import_folders)
        self.plugins = Plugins(
            self._configured(installed), warn or logging.getLogger("aifn").warning
        )
        self.worker.call(self.plugins.start)
        self.targets = Targets(self.plugins, self._importer, self._resources, settings)
        self._lasting = LastingObjects(settings.context)
        shared = None if self._is_serving else self._lasting
        self._overrides = Overrides(settings.overrides, self._importer, shared)

    @classmethod
    def load(cls, profile: str | None = None, **settings: Any) -> Self:
        """Make a host from the nearest `[tool.aifn]`. Keywords override it, as flags do.

        If `provide` is given an object, sync tools run on the caller's thread, since a connection
        or a database session may work only there.
        """
        loaded = Settings.load(profile, **settings)
        has_objects = not all(isinstance(v, str) for v in loaded.overridden_by("provide").values())
        return cls(loaded, worker=LoopThread() if has_objects else None)

    def _configured(self, installed: list[Plugin]) -> list[Plugin]:
        settings = self.settings
        named = [named_plugin(reference, self._importer) for reference in settings.plugins]
        plugins = [*installed, *named]
        check_plugin_tables(settings, [plugin.name for plugin in plugins])
        for plugin in plugins:
            plugin.config = settings.plugin_tables.get(plugin.name, {})
        if settings.mcp_configs:
            _needed_for_mcp_configs(plugins).is_named = True  # So that a bad file is an error.
        for name in settings.disabled:
            _disable(name, plugins)
        return [Plugin("aifn", PLUGINS_GROUP, "built in", lambda: builtin), *plugins]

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

    def _worker_for_call(self) -> Worker:
        if self._helpers and isinstance(worker := self.worker, ThreadWorker):
            return min([worker, *self._helpers], key=lambda each: each.load)
        return self.worker

    @cached_property
    def _builder(self) -> Builder:
        return Builder(
            self.settings,
            self.plugins,
            self._overrides,
            self._worker_for_call,
            self.secrets,
            self._lasting,
            self._is_serving,
        )

    @cached_property
    def dialects(self) -> "Dialects":
        """The built-in dialects and the plugins'. `host.dialects.get(name)` gives one."""
        from aifn.host.dialects import Dialects  # Most commands have no use for them.

        return Dialects(self.plugins, self.settings)

    def chat_client(self, model: str, **options: Any) -> "ChatClient":
        """Make the client that a plugin offers for `KIND:NAME`."""
        from aifn.host import conversation

        return conversation.client_for(model, options, self.plugins)

    def conversation(self) -> tuple[list["ChatMessage"], dict[str, Any]]:
        """Return the chat messages and options of the settings `message` and `option`."""
        from aifn.host import conversation

        return conversation.history_of(self.settings.messages), dict(self.settings.options)

    def functions(self, *targets: str) -> list[AIFunction]:
        """Build every tool of these targets.

        With no target, use the setting `tools`, or else all installed and configured tools.

        Raises:
            AifnError: A target, a setting or one of the tools is at fault. No tool has run.
        """
        return [*map(unwrap, self.worker.call(lambda: self.build(self.chosen_tools(targets))))]

    def offered(self, *targets: str) -> dict[str, AIFunction]:
        """Build tools as `functions` does, keyed by unique names to offer to a model."""
        return by_unique_name(self.functions(*targets))

    def chosen_tools(self, targets: Collection[str]) -> list[Tool]:
        """Find the tools of these targets; with none, of `tools`, or else of all namespaces."""
        named = targets or self.settings.tools
        return self.tools_of(named) if named else self.installed_tools()

    def tools_of(self, targets: Iterable[str]) -> list[Tool]:
        """Find the tools of these targets, each once."""
        tools = [
            tool for target in dict.fromkeys(targets) for tool in self.targets.find(target).tools
        ]
        return list({(tool.target, id(tool.subject)): tool for tool in tools}.values())

    def one_tool(self, target: str) -> Tool:
        """Find the tool of a target that must name just one."""
        found = self.targets.find(target)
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

    def installed_tools(self, *, strictly: bool = False) -> list[Tool]:
        """Find the tools of every namespace. One that fails is a warning, unless `strictly`."""
        tools = []
        for namespace in self.targets.namespaces():
            try:
                tools += self.targets.tools_of(namespace)
            except LoadError as error:
                if strictly:
                    raise
                self.plugins.tolerate(namespace, error)
        return tools

    def build(self, tools: Iterable[Tool]) -> list[Built]:
        """Build tools, each failing by itself, and refuse an override that none of them takes."""
        self._overrides.forget_matches()
        built = [self.build_one(tool) for tool in tools]
        if self._overrides.unmatched():
            _raise_what_stopped(built)
        self._refuse_unmatched()
        return built

    def check_overrides(self, tools: Iterable[Tool], only: Collection[str] | None = None) -> None:
        """Refuse an override, or one with `only` these keys, that none of these tools takes."""

        def unmatched() -> list[Override]:
            return [o for o in self._overrides.unmatched() if only is None or o.key in only]

        self._builder  # noqa: B018 - Making it checks the strategies.
        self._overrides.forget_matches()
        # No more are built than it takes.
        built = [self.build_one(tool) for tool in itertools.takewhile(lambda _: unmatched(), tools)]
        if unmatched():
            _raise_what_stopped(built)
            if only is not None:
                raise self._overrides.complaint(unmatched()[0])
            self._refuse_unmatched()

    def overrides_of(self, tools: Iterable[Tool]) -> list[Override]:
        """On a new host, list the overrides that these tools take, each key's weightiest only."""
        for tool in tools:
            self.build_one(tool)
        unmatched = self._overrides.unmatched()
        taken = (o for o in reversed(self.settings.overrides) if o not in unmatched)
        return list({override.key: override for override in taken}.values())

    def build_one(self, tool: Tool) -> Built:
        """Build one of several tools, for a caller that uses `check_overrides`."""
        builder = self._builder
        try:
            return Built(tool, builder.build(tool))
        except ConfigurationError:
            raise
        except AifnError as error:
            return Built(tool, error)

    def _refuse_unmatched(self) -> None:
        unmatched = self._overrides.unmatched()
        if unmatched and all(override.table for override in unmatched):
            for tool in self.tools_of(self.settings.tools):
                self.build_one(tool)
            unmatched = self._overrides.unmatched()
        if unmatched:
            raise self._overrides.complaint(unmatched[0])

    def revise(self, settings: Settings) -> bool:
        """Go on under other settings, unless what lasts would have been made otherwise by them."""
        if not can_reuse_instances(self.settings, settings, self._lasting.made):
            return False
        shared, values = self.settings.context, dict(settings.context)
        shared.clear()  # The services hold this very dictionary.
        shared.update(values)
        self.settings = replace(settings, context=shared)
        self._overrides.revise(settings.overrides)
        self._builder.follow(self.settings)
        return True

    def start_afresh(self, context: Mapping[Any, Any]) -> None:
        """After `aclose`, give the functions new services, and these values for the context."""
        self.settings.context.update(context)
        self.secrets.follow(self.settings.secret_names)
        self._builder.tool_services.forget()

    def forget_provided(self) -> None:
        """Have the functions that are built from now on look each `provide` up again."""
        self._overrides.forget_provided()
        self._builder.forget_closed_instances()

    async def aclose(self) -> None:
        """Close the instances and services, except those that a call which hung still uses."""
        await self.__aexit__(None, None, None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if self._lasting.made:
                steps = self._lasting.close(hand_over, error)
                with pinned_to(self.worker):
                    await run_on_worker(steps, self._lasting.as_call(None, hand_over))
        finally:
            (self._resources.close if self._owns_resources else self._resources.reset)()

    @property
    def is_open(self) -> bool:
        """Whether there is anything lasting to close."""
        return bool(self._lasting.made or self._resources)


def unwrap(built: Built) -> HostedFunction:
    """Give the function, or raise what kept it from being built."""
    if isinstance(built.outcome, AifnError):
        raise built.outcome
    return built.outcome


def _raise_what_stopped(built: list[Built]) -> None:
    """A tool that a setting or a plugin stopped may not have got as far as its parameters."""
    for each in built:
        if isinstance(each.outcome, HostError | BindingError):
            raise each.outcome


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
