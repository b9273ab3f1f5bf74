"""The services that each tool can be given."""

import sys
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from types import ModuleType
from typing import Any

from aifn.functions.binding.services import LastingObjects, LayeredServices, Services
from aifn.host.collecting import Tool, own_hook
from aifn.host.importing import blamed_on
from aifn.host.overrides import Matches, Overrides
from aifn.host.plugins import Plugins, call_hook


class ToolServices:
    """Gathers services. In order: `--provide`, `--plugin`, the tool's own, installed plugins'."""

    def __init__(self, plugins: Plugins, overrides: Overrides, lasting: LastingObjects) -> None:
        self.matches = Matches()
        self._lasting = lasting
        self._plugins = plugins
        self._overrides = overrides
        self._own: dict[Callable[..., Any], Services] = {}
        self._by_home: dict[int, LayeredServices] = {}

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
