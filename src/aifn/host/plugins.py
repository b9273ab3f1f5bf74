"""Loading plugins and calling their hooks, so that one that is broken breaks nothing else."""

import contextlib
import copy
import functools
import inspect
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, TypeVar

import pluggy

from aifn.common.errors import AifnError, HostError, LoadError, TargetError, is_message, summarize
from aifn.common.wording import did_you_mean
from aifn.functions.exchange import Transcript
from aifn.host import hookspecs
from aifn.host.importing import Importer, is_file_reference, split_reference

_T = TypeVar("_T")

HOOKS = [name for name in vars(hookspecs) if name.startswith("aifn_")]
TOOLS_GROUP = "aifn.tools"
PLUGINS_GROUP = "aifn.plugins"


class SharedResources:
    """Holds one object for each key until the command ends. Each has `close`, and may `reset`."""

    def __init__(self) -> None:
        self.transcript = Transcript()
        self.turn = 0
        """Which of its revisions a server is to speak, while a case runs under each in turn."""
        self._kept: dict[Hashable, Any] = {}

    def __call__(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """Return the object for this key, and make it on first use."""
        if key not in self._kept:
            self._kept[key] = make()
        thing: _T = self._kept[key]
        return thing

    def __bool__(self) -> bool:
        return bool(self._kept)

    def reset(self) -> None:
        """Tell each object to forget the state that calls have left in it."""
        for thing in self._kept.values():
            getattr(thing, "reset", lambda: None)()

    def restart(self) -> bool:
        """Have each server start anew. Return false if one runs elsewhere, and so cannot."""
        servers = [thing for thing in self._kept.values() if hasattr(thing, "restart")]
        for server in servers:
            server.restart()
        return all(getattr(server, "has_process", True) for server in servers)

    def close(self) -> None:
        """Close each."""
        with contextlib.ExitStack() as closing:
            for thing in self._kept.values():
                closing.callback(thing.close)


@dataclass(eq=False)
class Plugin:
    """An entry point, a `--plugin`, or aifn's own built-ins."""

    name: str
    group: str
    origin: str
    """The module or object, as its entry point or flag spells it."""
    load: Callable[[], Any] = field(repr=False)
    distribution: metadata.Distribution | None = None
    is_named: bool = False
    """The user asked for it by name, so its failure is the command's."""
    config: Mapping[str, Any] = field(default_factory=dict)
    state: Literal["not loaded", "loaded", "disabled", "failed"] = "not loaded"
    error: str | None = None
    holder: Any = None
    """What was loaded."""
    kind: Literal["plugin", "namespace"] = "plugin"
    """A namespace is one that a plugin made from the user's settings."""

    @property
    def package(self) -> str | None:
        """The name of its distribution."""
        return self.distribution.name if self.distribution else None

    def goes_by(self, name: str) -> bool:
        """Say whether this is its own name, or its distribution's."""
        return name == self.name or _canonical(name) == _canonical(self.package or "")

    def __str__(self) -> str:
        return f"{self.name} ({self.package or self.origin})"


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed_plugins() -> list[Plugin]:
    """List the entry points of both groups, importing none."""
    entry_points = metadata.entry_points()
    return [
        Plugin(entry.name, group, entry.value, entry.load, entry.dist)
        for group in (PLUGINS_GROUP, TOOLS_GROUP)
        for entry in sorted(entry_points.select(group=group), key=lambda e: (e.name, e.value))
    ]


def named_plugin(reference: Any, importer: Importer) -> Plugin:
    """Make the plugin that `--plugin` names, or that a program hands over as an object."""
    if not isinstance(reference, str):
        name = getattr(reference, "__name__", type(reference).__name__).rpartition(".")[2]
        return Plugin(name, PLUGINS_GROUP, name, lambda: reference, is_named=True)
    head, _ = split_reference(reference)
    name = Path(head).stem if is_file_reference(head) else head.rpartition(".")[2]
    return Plugin(name, PLUGINS_GROUP, reference, lambda: importer.load(reference), is_named=True)


class _Manager(pluggy.PluginManager):
    def __init__(self) -> None:
        super().__init__("aifn")
        self.add_hookspecs(hookspecs)

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        """Take an `aifn_` function as a hook without its mark too, rather than ignore it."""
        options = super().parse_hookimpl_opts(plugin, name)
        is_unmarked = options is None and name.startswith("aifn_")
        return {} if is_unmarked and inspect.isroutine(getattr(plugin, name)) else options

    def register_checked(self, holder: object, name: str) -> None:
        """Register a plugin, unless it has a hook that would never be called as it expects."""
        try:
            self.register(holder, name)
            self._check(holder)
        except BaseException:
            self.unregister(holder, name)
            raise

    def _check(self, holder: object) -> None:
        for caller in self.get_hookcallers(holder) or ():
            for implementation in (i for i in caller.get_hookimpls() if i.plugin is holder):
                if caller.name not in HOOKS and not implementation.optionalhook:
                    hint = did_you_mean(caller.name, HOOKS)
                    raise HostError(f"there is no hook {caller.name}{hint}")
                if implementation.wrapper or implementation.hookwrapper:
                    raise HostError(f"{caller.name} cannot be a hook wrapper")


class Plugins:
    """The plugins of one host. Each hook is called plugin by plugin, to know whom to blame."""

    def __init__(self, plugins: list[Plugin], warn: Callable[[str], object]) -> None:
        self.all = plugins
        self._warn = warn
        self._manager = _Manager()
        self._registered: dict[str, Plugin] = {}

    def start(self) -> None:
        """Load the plugins that are loaded at start."""
        for plugin in self.all:
            if plugin.group == PLUGINS_GROUP and plugin.state == "not loaded":
                try:
                    self.load(plugin)
                except LoadError as error:
                    self.tolerate(plugin, error)

    def copy(self) -> "Plugins":
        """Return the same started plugins with state of their own. It is quicker than a start."""
        twins = {plugin: copy.copy(plugin) for plugin in self.all}
        copied = copy.copy(self)
        copied.all = [*twins.values()]
        copied._registered = {key: twins[plugin] for key, plugin in self._registered.items()}
        return copied

    def load(self, plugin: Plugin) -> Any:
        """Import a plugin and check its hooks, or raise a `LoadError`."""
        if plugin.holder is None:
            self.guarded(plugin, "to load", lambda: self._load(plugin))
        return plugin.holder

    def _load(self, plugin: Plugin) -> None:
        holder = plugin.load()
        if inspect.isclass(holder) and _has_instance_hooks(holder):
            holder = holder()
        if plugin.group == TOOLS_GROUP:
            _Manager().register_checked(holder, plugin.name)
        elif twin := self._registered.get(self._manager.get_name(holder) or ""):
            twin.is_named |= plugin.is_named
        else:
            key = f"{plugin.name}#{len(self._registered)}"
            self._manager.register_checked(holder, key)
            self._registered[key] = plugin
        plugin.holder, plugin.state = holder, "loaded"

    def guarded(self, plugin: Plugin, doing: str, action: Callable[[], _T]) -> _T:
        """Run a plugin's code, turning any failure into a `LoadError` that names the plugin."""
        try:
            return action()
        except (Exception, SystemExit) as error:
            cause = error.__cause__ if isinstance(error, HostError) else error
            plugin.state, plugin.error = "failed", f"failed {doing}: {summarize(cause or error)}"
            told = f"failed {doing}: {cause}" if is_message(cause) else plugin.error
            raise LoadError(f"{plugin.kind} {plugin} {told}") from cause

    def tolerate(self, plugin: Plugin, error: LoadError) -> None:
        """Let a failure cost one line, unless the user asked for this plugin."""
        if plugin.is_named:
            raise error
        self._warn(summarize(error))

    def implementers(self, hook: str) -> list[tuple[Plugin, Callable[..., Any]]]:
        """List a hook's implementations in pluggy's order: the last registered comes first."""
        implementations = getattr(self._manager.hook, hook).get_hookimpls()
        return [(self._registered[i.plugin_name], i.function) for i in reversed(implementations)]

    def call(self, plugin: Plugin, hook: Callable[..., Any], **arguments: Any) -> Any:
        """Call one implementation, raising a `LoadError` if it fails."""
        return self.guarded(
            plugin,
            f"in {hook.__name__}",
            lambda: call_hook(hook, config=plugin.config, **arguments),
        )

    def answers(self, hook: str, **arguments: Any) -> Iterator[tuple[Plugin, Any]]:
        """Yield each answer that is not `None`, passing over the plugins that fail."""
        for plugin, implementation in self.implementers(hook):
            try:
                answer = self.call(plugin, implementation, **arguments)
            except LoadError as error:
                self.tolerate(plugin, error)
            else:
                if answer is not None:
                    yield plugin, answer

    def claims(self, hook: str, label: str, /, **arguments: Any) -> Iterator[tuple[Plugin, Any]]:
        """Do as `answers`, but take an `AifnError` to mean "mine, but wrong", and raise it."""
        for plugin, implementation in self.implementers(hook):
            state = plugin.state, plugin.error
            try:
                answer = self.call(plugin, implementation, **arguments)
            except LoadError as error:
                if isinstance(error.__cause__, AifnError):
                    plugin.state, plugin.error = state
                    raise TargetError(f"{label}: {error.__cause__}") from None
                self.tolerate(plugin, error)
            else:
                if answer is not None:
                    yield plugin, answer

    def offers(self, hook: str, **arguments: Any) -> Iterator[tuple[Plugin, str, Any]]:
        """Yield the named callables that a hook's implementations return."""
        for plugin, answer in self.answers(hook, **arguments):
            try:
                named = self.guarded(plugin, f"in {hook}", functools.partial(_checked, answer))
            except LoadError as error:
                self.tolerate(plugin, error)
            else:
                yield from ((plugin, name, value) for name, value in named.items())

    def refuse_missing_guards(self) -> None:
        """Fail if a plugin that has settings did not load, since they may ask it for a guard."""
        for plugin in self.all:
            is_missing = plugin.state == "failed" and plugin.holder is None
            if is_missing and plugin.config and plugin.group == PLUGINS_GROUP:
                raise LoadError(f"plugin {plugin} is configured, but {plugin.error}")

    def config_of(self, holder: object) -> Mapping[str, Any]:
        """Give the table of the plugin that this was loaded as, if it is one."""
        return next((plugin.config for plugin in self.all if plugin.holder is holder), {})

    def note_on_failures(self) -> str:
        """Give a sentence ending about the plugins that might have had a missing name."""
        absent = [p for p in self.all if p.state in ("failed", "disabled")]
        return "".join(f"; plugin {p} {p.error or 'is disabled'}" for p in absent)


def call_hook(hook: Callable[..., Any], **available: Any) -> Any:
    """Call a hook with those of the arguments that it asks for."""
    wanted = _parameters_of(getattr(hook, "__func__", hook))
    return hook(**{name: value for name, value in available.items() if name in wanted})


@functools.lru_cache(maxsize=256)
def _parameters_of(hook: Callable[..., Any]) -> frozenset[str]:
    is_async = inspect.iscoroutinefunction(hook) or inspect.isasyncgenfunction(hook)
    if is_async or (inspect.isgeneratorfunction(hook) and hook.__name__ != "aifn_tools"):
        raise HostError(f"{hook.__name__} must be a plain function, without async or yield")
    return frozenset(inspect.signature(hook).parameters)


def _checked(answer: object) -> Mapping[str, Any]:
    if isinstance(answer, Mapping) and all(
        isinstance(name, str) and callable(value) for name, value in answer.items()
    ):
        return answer
    raise HostError(f"it must return a mapping of names to callables, not {answer!r:.60}")


def _has_instance_hooks(cls: type) -> bool:
    hooks = (name for name in dir(cls) if name.startswith("aifn_"))
    return any(inspect.isfunction(inspect.getattr_static(cls, name)) for name in hooks)
