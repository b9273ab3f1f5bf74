"""`Scope`: the state that calls share, from a case's first step to its last."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from aifn.common.errors import (
    AifnError,
    BindingError,
    ConfigurationError,
    HostError,
    LoadError,
    TargetError,
    summarize,
)
from aifn.common.scoped import Environment
from aifn.functions.binding.factories import Binding, Factory
from aifn.functions.binding.services import Constructed, LastingObjects, LayeredServices, Services
from aifn.functions.binding.sources import (
    FromBinder,
    FromCall,
    FromContext,
)
from aifn.functions.running import hand_over, run_here, run_on_worker
from aifn.functions.threads import Worker, pinned_to
from aifn.host.building import Builder
from aifn.host.collecting import Tool, own_hook
from aifn.host.hosted import HostedFunction
from aifn.host.importing import blamed_on
from aifn.host.makers import factory_of
from aifn.host.overrides import Fakes, Matches, Overrides, unmatched_error
from aifn.host.plugins import Plugins, call_hook
from aifn.host.settings import Override, Settings
from aifn.host.strategies import strategy

if TYPE_CHECKING:
    from aifn.host.host import Host
    from aifn.host.patches import Patches


class ToolServices:
    """Gathers services. In order: `--provide`, `--plugin`, the tool's own, installed plugins'."""

    def __init__(self, plugins: Plugins, overrides: Overrides, lasting: LastingObjects) -> None:
        self.matches = Matches()
        self._lasting = lasting
        self._plugins = plugins
        self._overrides = overrides
        self._own: dict[Callable[..., Any], Services] = {}
        self._by_home: dict[int, LayeredServices] = {}

    @property
    def has_hooks(self) -> bool:
        """Whether a hook may have registered services."""
        return bool(self._own or self._plugins.implementers("aifn_services"))

    def for_tool(self, tool: Tool) -> LayeredServices:
        """Give a tool's services, raising a `LoadError` if any hook that serves it fails."""
        if id(tool.home) not in self._by_home:
            self._by_home[id(tool.home)] = self._gather(tool)
        return self._by_home[id(tool.home)]

    def _gather(self, tool: Tool) -> LayeredServices:
        named, installed = self._of_plugins
        own = [self._of_holder(holder, hook) for holder, hook in _hooks_around(tool)]
        real = LayeredServices([named, *own, installed], self._lasting)
        provided = self._new()
        self._overrides.replace_services(real.types, provided, self.matches)
        return real.under(provided)

    def _new(self) -> Services:
        binder = partial(self._overrides.for_service, self.matches)
        return Services(_lasting=self._lasting, _binder=binder)

    @cached_property
    def _of_plugins(self) -> tuple[Services, Services]:
        named, installed = self._new(), self._new()
        for plugin, hook in reversed(self._plugins.implementers("aifn_services")):
            self._plugins.call(plugin, hook, services=named if plugin.is_named else installed)
        return named, installed

    def _of_holder(self, holder: object, hook: Callable[..., Any]) -> Services:
        if hook not in self._own:
            services = self._new()
            with blamed_on(f"the services of {getattr(holder, '__name__', type(holder).__name__)}"):
                call_hook(hook, services=services, config=self._plugins.config_of(holder))
            self._own[hook] = services
        return self._own[hook]


def _hooks_around(tool: Tool) -> Iterator[tuple[object, Callable[..., Any]]]:
    """Yield the `aifn_services` of a tool's home and of the packages above it, nearest first."""
    home = tool.home
    name = home.__name__ if isinstance(home, ModuleType) else getattr(home, "__module__", "")
    holders = [home]
    while name:
        holders.append(sys.modules.get(name))
        name = name.rpartition(".")[0]
    for holder in holders:
        if hook := own_hook(holder, "aifn_services"):
            yield holder, hook


class Built(NamedTuple):
    """What came of building one tool."""

    tool: Tool
    outcome: HostedFunction | AifnError
    matches: Matches

    def unwrap(self) -> HostedFunction:
        """Return the function, or raise what kept it from being built."""
        if isinstance(self.outcome, AifnError):
            raise self.outcome
        return self.outcome


class Scope:
    """Builds functions, and owns their instances, services, fakes and environment variables.

    A command, a case, a sequence of fuzzing and a REPL session each have one. Nothing in it is ever
    reset: for new state, close it and open another.
    """

    def __init__(
        self,
        host: "Host",
        settings: Settings,
        environment: Environment,
        earlier: "Scope | None" = None,
    ) -> None:
        """It takes over the objects of an `earlier` scope, which must not be used again."""
        self.host = host
        self.settings = settings
        self.environment = environment
        self._lasting: LastingObjects = earlier._lasting if earlier else LastingObjects()
        self._lasting.context = settings.context
        self._shared = None if host.is_serving else self._lasting
        self._fakes: Fakes = earlier._fakes if earlier else Fakes(host.importer, self._shared)
        self._instances: dict[Any, Constructed] = earlier._live_instances() if earlier else {}
        self._makers_matches: Matches = earlier._makers_matches if earlier else Matches()
        self.patches: Patches | None = earlier.patches if earlier else self._new_patches()
        self.state: dict[Any, Any] = earlier.state if earlier else {}
        """What plugins keep from call to call, through `scope_state`."""
        self.overlaps_calls = False
        """Whether each call of a blocking tool gets a thread of its own, and not the host's."""
        self.overrides = Overrides(settings.overrides, self._fakes)
        self.services: ToolServices = (
            earlier.services
            if earlier
            else ToolServices(host.plugins, self.overrides, self._lasting)
        )
        host.secrets.follow(settings.secret_names)
        environment.apply()

    def _new_patches(self) -> "Patches | None":
        if not self.settings.overridden_by("patch"):
            return None
        from aifn.host.patches import Patches  # Few commands have any.

        return Patches(self.settings.overrides, self.host.importer)

    def apply_patches(self, *, after_fixtures: bool = False) -> None:
        """Put the fakes of the setting `patch` in place, as `Patches.apply` does."""
        if self.patches:
            self.patches.apply(after_fixtures=after_fixtures)

    def undo_patches(self) -> None:
        """Put the real things back."""
        if self.patches:
            self.patches.restore()

    def function(self, target: str) -> HostedFunction:
        """Build the one tool that a target names."""
        self.apply_patches()
        return self.build([self.host.one_tool(target, self)])[0].unwrap()

    def build(self, tools: Iterable[Tool]) -> list[Built]:
        """Build tools, each failing by itself, and refuse an override that none of them takes."""
        built = [*map(self.build_one, tools)]
        self.check_overrides(built)
        return built

    def build_one(self, tool: Tool) -> Built:
        """Build one of several tools. The caller must give them to `check_overrides`."""
        builder, matches = self._builder, Matches()
        self.host.refuse_to_ignore_fakes(tool, self.settings)
        self.apply_patches()
        try:
            function = builder.build(tool, matches)
            if self.patches:
                self.patches.check(tool, function)
            return Built(tool, function, matches)
        except ConfigurationError:
            raise
        except AifnError as error:
            return Built(tool, error, matches)

    @cached_property
    def _builder(self) -> Builder:
        return Builder(self)

    def worker_for_call(self) -> Worker | None:
        """Choose the thread for an awaited call's blocking tool. `None` stands for a new one."""
        return None if self.overlaps_calls else self.host.worker_for_call()

    def instance_of(self, owner: type, factory: Factory) -> Constructed:
        """Return the source of the instance that a class's tools share."""
        if self._shared is None:
            return Constructed(factory)
        return self._instances.setdefault(owner, Constructed(factory, self._shared))

    def make(self, maker: Any) -> object:
        """Return what a class or function of tools makes. `bind` and `provide` fill it in."""
        binder = partial(self.overrides.for_tool, self._makers_matches)
        name = getattr(maker, "__qualname__", repr(maker))
        self.apply_patches()
        services = self.services.for_tool(Tool(name, maker, name, home=inspect.getmodule(maker)))
        call = self._lasting.as_call(services, hand_over)
        if maker not in self._instances:
            self._instances[maker] = Constructed(factory_of(maker, binder, services.types))
        try:
            return run_here(self._instances[maker].factory.make_once(call), call)
        except AifnError as error:
            raise TargetError(f"cannot call {name}: {error}") from None
        except (Exception, SystemExit) as error:
            raise LoadError(f"{name}() failed: {summarize(error)}") from error

    def check_overrides(self, built: Iterable[Built], only: Collection[str] | None = None) -> None:
        """Refuse an override, or one with `only` these keys, that none of these tools takes.

        No more of `built` is consumed than it takes, so it may build tools as it goes. An override
        from a file may also match one of the configured `tools`.
        """
        self._builder  # noqa: B018 - Making it checks the names of the marshallers.
        self.apply_patches()
        unmatched = [o for o in self._required() if only is None or o.key in only]
        tried: list[Built] = []
        unmatched = self._still_unmatched(unmatched, built, tried)
        for each in tried if unmatched else ():
            # A setting or a plugin may have stopped a tool before it got as far as its parameters.
            if isinstance(each.outcome, HostError | BindingError):
                raise each.outcome
        if unmatched and only is None and all(override.table for override in unmatched):
            configured = map(self.build_one, self.host.tools_of(self.settings.tools, (), self))
            unmatched = self._still_unmatched(unmatched, configured, tried)
        if unmatched:
            parameters = {name for each in tried for name in each.matches.parameters}
            raise unmatched_error(unmatched[0], parameters)

    def _required(self) -> list[Override]:
        """List the overrides, and the parameters that the binders are set to fill."""
        required = [each for each in self.settings.overrides if each.setting != "patch"]
        for name in self.settings.binders:
            binder = strategy("binder", name, self.host.plugins).function
            for parameter in getattr(binder, "parameters", ()):
                required.append(Override("parameter", parameter, None, f"binder {name}"))
        return required

    def _still_unmatched(
        self, overrides: list[Override], built: Iterable[Built], tried: list[Built]
    ) -> list[Override]:
        for each in built if overrides else ():
            tried.append(each)
            overrides = [override for override in overrides if not self.takes(each, override)]
            if not overrides:
                break
        return overrides

    def takes(self, built: Built, override: Override) -> bool:
        """Return whether an override applies to a tool's parameters, or to a service."""
        if override.setting == "parameter":
            return override.key in built.matches.parameters
        if override.setting == "patch":  # There is no telling which tool will come to use it.
            return True
        places = built.matches, self.services.matches, self._makers_matches
        return any(override in each.overrides for each in places)

    def with_settings(self, settings: Settings) -> "Scope | None":
        """Return a scope that keeps this one's objects, or `None` if they have to be made again."""
        if not _can_keep(self._lasting.made, self.settings, settings):
            return None
        return Scope(self.host, settings, self.environment, self)

    def _live_instances(self) -> dict[Any, Constructed]:
        made = self._lasting.made
        return {owner: each for owner, each in self._instances.items() if each.factory in made}

    @property
    def is_stateless(self) -> bool:
        """Whether it has no instance, service, fake or wrapper, and so is as good as a new one."""
        has_fakes = any(each.setting != "bind" for each in self.settings.overrides)
        is_wrapping = self.host.plugins.implementers("aifn_wrap_function")
        return not (self._instances or self.services.has_hooks or has_fakes or is_wrapping)

    @property
    def has_objects(self) -> bool:
        """Whether there are instances or services, which only `aclose` can close."""
        return bool(self._lasting.made)

    async def aclose(self, error: BaseException | None = None) -> None:
        """Close the instances and services, raising `error` in each generator, and then `close`."""
        try:
            if self.has_objects:
                steps = self._lasting.close(hand_over, error)
                with pinned_to(self.host.worker):
                    await run_on_worker(steps, self._lasting.as_call(None, hand_over))
        finally:
            self.close()

    def close(self) -> None:
        """Reset the plugins' and the servers' state, and then `restore`."""
        self.state.clear()
        try:
            self.host.resources.reset()
        finally:
            self.restore()

    def restore(self) -> None:
        """Undo the patches, and restore the environment."""
        self.undo_patches()
        self.environment.restore()


def _can_keep(made: Iterable[Factory], old: Settings, new: Settings) -> bool:
    """Return whether the objects that these factories made are valid under the new settings."""
    if _foundations(old) != _foundations(new):
        return False
    bindings = [binding for factory in made for binding in factory.plan.bindings]
    if bindings and old.binders != new.binders:
        return False
    rebound = _differing(old.overridden_by("bind"), new.overridden_by("bind"))
    keys = _differing(old.context, new.context)
    return not any(each.parameter.name in rebound or _reads(each, keys) for each in bindings)


def _foundations(settings: Settings) -> list[object]:
    return [
        settings.overridden_by("provide"),
        settings.overridden_by("patch"),
        settings.env,
        settings.mcp_configs,
        settings.profile,
        settings.plugins,
        settings.disabled,
        settings.plugin_tables,
    ]


def _differing(old: dict[Any, Any], new: dict[Any, Any]) -> set[Any]:
    return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def _reads(binding: Binding, keys: set[Any]) -> bool:
    if isinstance(binding.source, FromContext):
        return binding.source.key_for(binding.parameter) in keys
    return bool(keys) and isinstance(binding.source, FromBinder | FromCall)
