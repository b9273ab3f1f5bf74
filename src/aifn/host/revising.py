"""Whether instances and services that were made under some settings can last under others."""

from collections.abc import Iterable
from typing import Any

from aifn.functions.binding import Binding
from aifn.functions.injection import Factory
from aifn.functions.sources import FromBinder, FromCall, FromContext
from aifn.host.settings import Settings


def can_go_on(old: Settings, new: Settings, made: Iterable[Factory]) -> bool:
    """Say whether nothing that these factories have made depends on what differs."""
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
    return [provided, settings.profile, settings.plugins, settings.disabled, settings.plugin_tables]


def _differing(old: dict[Any, Any], new: dict[Any, Any]) -> set[Any]:
    return {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}


def _reads(binding: Binding, keys: set[Any]) -> bool:
    if isinstance(binding.source, FromContext):
        return binding.source.key_for(binding.parameter) in keys
    return bool(keys) and isinstance(binding.source, FromBinder | FromCall)
