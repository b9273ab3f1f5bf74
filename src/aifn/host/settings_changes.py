"""Deciding whether a change of settings, as in the REPL, needs new instances and services."""

from collections.abc import Iterable
from typing import Any

from aifn.functions.binding.factories import Factory
from aifn.functions.binding.plan import Binding
from aifn.functions.binding.sources import FromBinder, FromCall, FromContext
from aifn.host.settings import Settings


def can_reuse_instances(old: Settings, new: Settings, made: Iterable[Factory]) -> bool:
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
    provided = settings.overridden_by("provide")
    return [
        provided,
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
