"""The dialects that plugins offer, and the settings of `[tool.aifn.check]`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from aifn.common.errors import ConfigurationError
from aifn.common.wording import suggest_or_list
from aifn.dialects import Dialect, Wire
from aifn.dialects.checking import rule_names, with_lenient_quotas
from aifn.functions.declaration import AIFunctionDeclaration
from aifn.host.plugins import Plugins
from aifn.host.settings import CHECK_TABLE, Settings, table_name
from aifn.host.strategies import Offer, choose, offers_of
from aifn.schema.walk import JsonSchema

_KEYS = ("dialects", "ignore")


class Dialects:
    """Gives dialects by name, and says which of them and of their rules the user wants."""

    def __init__(self, plugins: Plugins, settings: Settings) -> None:
        self._plugins = plugins
        self._offers = offers_of(plugins, "aifn_dialects")
        self._table = settings.plugin_tables.get(CHECK_TABLE, {})
        self._label = table_name(settings.file, CHECK_TABLE)
        for key in self._table.keys() - set(_KEYS):
            hint = suggest_or_list(key, _KEYS)
            raise ConfigurationError(f"{key!r} in {self._label} is not a setting{hint}")

    def get(self, name: str) -> Dialect:
        """Give the dialect that `NAME` or `PLUGIN:NAME` means."""
        return _as_dialect(choose("dialect", name, self._offers, self._plugins), name)

    def all(self) -> list[Dialect]:
        """List every one, the built-in ones first."""
        ordered = sorted(self._offers, key=lambda offer: offer.plugin.name != "aifn")
        return [_as_dialect(offer, offer.name) for offer in ordered]

    def chosen(self, named: list[str]) -> list[str]:
        """List the names that were given, or else those that are configured."""
        return named or self._strings("dialects")

    def to_check(self, named: list[str]) -> list[Dialect]:
        """List those that were chosen, or else the built-in ones."""
        names = self.chosen(named)
        built_in = [offer.qualified_name for offer in self._offers if offer.plugin.name == "aifn"]
        found = [self.get(name) for name in dict.fromkeys(names or built_in)]
        found = [replace(each, name=each.name.removeprefix("aifn:")) for each in found]
        return found if names else [*map(with_lenient_quotas, found)]

    def ignored(self, named: list[str] | None = None) -> list[str]:
        """List the rules that are switched off, refusing a name that is no rule's."""
        names, known = [*self._strings("ignore"), *(named or ())], rule_names(self.all())
        for name in names:
            if name not in known:
                raise ConfigurationError(f"there is no rule {name!r}{suggest_or_list(name, known)}")
        return names

    def _strings(self, key: str) -> list[str]:
        value = self._table.get(key, [])
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) for each in values):
            raise ConfigurationError(f"{key} in {self._label} must be a list of names")
        return values


def _as_dialect(offer: Offer, name: str) -> Dialect:
    if isinstance(offer.function, Dialect):
        return replace(offer.function, name=name)
    return Dialect(name, offer.summary, _PayloadOnly(offer.function))


@dataclass(frozen=True)
class _PayloadOnly(Wire):
    write: Callable[[AIFunctionDeclaration], Any]

    def definition(self, function: AIFunctionDeclaration, parameters: JsonSchema) -> Any:
        return self.write(function)
