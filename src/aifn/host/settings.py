"""Settings from a file, a profile and flags, checked and laid over one another."""

import copy
import dataclasses
import datetime
import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from aifn.common.errors import ArgumentError, ConfigurationError
from aifn.common.secrets import GUESSES, SecretNames
from aifn.common.wording import did_you_mean, likely_slip, suggest_or_list
from aifn.schema import text as json_text
from aifn.schema.text import Limits

LISTS = ("binder", "plugin", "disable", "message", "mcp-config")
TABLES = ("bind", "provide", "patch", "context", "option", "limit")
NAMES = ("arg-marshaller", "result-marshaller")
_FAKES = ("provide", "patch")
_OVERRIDES = ("bind", *_FAKES)
_REFERENCE = re.compile(r"[\w./-]+:[^\W\d][\w.]*")
_ROLE = re.compile(r"(system|user|assistant): ?")
CHECK_TABLE = "check"
FUZZ_TABLE = "fuzz"
KEYS = ("tools", "env", "secret", "not-secret", *LISTS, *TABLES, *NAMES)
_ALL_KEYS = (*KEYS, "profile", "profiles")
OWN_FILE, PYPROJECT = "aifn.toml", "pyproject.toml"
FILE_NAMES = (OWN_FILE, PYPROJECT)
_MISNAMED = ("aifn.toml.txt", "aifn.toml.toml", ".aifn.toml", "Aifn.toml", "AIFN.toml")


def folders_up_from(folder: Path) -> Iterator[Path]:
    """Yield a folder and those above it, as far as the root of its repository if it is in one."""
    for each in (folder, *folder.parents):
        yield each
        if is_repository(each):
            return


def is_repository(folder: Path) -> bool:
    """Return whether a folder is the root of a checkout."""
    return any((folder / name).exists() for name in (".git", ".hg", ".jj"))


def project_files(folder: Path) -> list[Path]:
    """List the `aifn.toml` and `pyproject.toml` files in and above a folder, the nearest first."""
    files = (each / name for each in folders_up_from(folder) for name in FILE_NAMES)
    return [file for file in files if file.is_file()]


def table_name(file: Path | None, *keys: str) -> str:
    """Name the settings, or a table within them, as the user has to write it in this file."""
    if file is None or file.name != OWN_FILE:
        return f"[{'.'.join(['tool.aifn', *keys])}]"
    return f"[{'.'.join(keys)}] of {OWN_FILE}" if keys else OWN_FILE


def read_settings(files: list[Path]) -> tuple[Path, dict[str, Any]] | None:
    """Return the first of these files that has settings, and those.

    Raises:
        ConfigurationError: A file is unreadable, or has a table that was meant as the settings.
    """
    tables = _tables(files)
    found = next(tables, None)
    if found is None:
        return None
    file, table = found
    # `[tool.aifn.check]` alone makes a `[tool.aifn]` that its author may not know of.
    is_implied = table and not any(key.replace("_", "-") in _ALL_KEYS for key in table)
    outer = next(tables, None) if is_implied else None
    if outer and has_fakes(outer[1]):
        raise ConfigurationError(
            f"{table_name(file, next(iter(table)))} in {file} would hide the fakes that "
            f"{outer[0]} sets; move it there, or give it a {table_name(file)} with its own "
            "`provide`, `patch` or `env`"
        )
    return found


def has_fakes(table: Mapping[str, Any]) -> bool:
    """Return whether some settings replace anything that a tool would use."""
    return any(table.get(key) for key in (*_OVERRIDES, "env", "binder", "plugin", "profile"))


def may_set(file: Path, key: str) -> bool:
    """Guess, without parsing it, whether a file has a setting. It errs towards yes."""
    text = file.read_bytes().replace(b"\0", b"") if file.is_file() else b""  # It may be UTF-16.
    start = b"" if file.name == OWN_FILE else rb"aifn\b.*"
    return bool(re.search(rb"(?s)%b\b%b\b" % (start, key.encode()), text))


def _tables(files: list[Path]) -> Iterator[tuple[Path, dict[str, Any]]]:
    for file in files:
        table = _own_table(file) if file.name == OWN_FILE else _table_in_pyproject(file)
        if table is not None:
            yield file, table


def _own_table(file: Path) -> dict[str, Any]:
    table, other = read_toml(file), file.with_name(PYPROJECT)
    if other.is_file() and _table_in_pyproject(other) is not None:
        raise ConfigurationError(
            f"both {file} and [tool.aifn] in {other} hold settings; move them into one of the two"
        )
    if isinstance(table.get("tool"), dict) or "aifn" in table:
        raise ConfigurationError(
            f"{file} has its settings at the top level; remove the line [tool.aifn], and write "
            "[NAME] for [tool.aifn.NAME]"
        )
    return table


def _table_in_pyproject(file: Path) -> dict[str, Any] | None:
    document = read_toml(file)
    for name in _near_misses(document):
        raise ConfigurationError(
            f"{file} has [{name}], which aifn does not read; its settings go in [tool.aifn], "
            "and a plugin's in [tool.aifn.PLUGIN]"
        )
    tools = as_table(document.get("tool", {}), "[tool]")
    return as_table(tools["aifn"], "[tool.aifn]") if "aifn" in tools else None


def refuse_misnamed(folder: Path, in_use: Path | None) -> None:
    """Refuse a file that was meant as settings, and is at least as near as the one in use."""
    for each in folders_up_from(folder):
        for file in filter(Path.is_file, (each / name for name in _MISNAMED)):
            if not (in_use and file.samefile(in_use)):  # Some systems ignore the case of a name.
                raise ConfigurationError(f"aifn does not read {file}; rename it to {OWN_FILE}")
        if in_use and each == in_use.parent:
            return


def _misplaced(table: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Find settings that were added below a table's header, which makes them that table's keys."""
    for key, value in table.items():
        if path and _is_a_setting(key, value, path):
            yield *path, key
        elif isinstance(value, Mapping):
            yield from _misplaced(value, (*path, key))


def _is_a_setting(key: str, value: object, within: tuple[str, ...]) -> bool:
    """A parameter or a variable may have a setting's name, so there the value must tell."""
    if within in ((CHECK_TABLE,), (FUZZ_TABLE,)):
        return key.replace("_", "-") in _ALL_KEYS
    if within == ("env",):
        return key.replace("_", "-") in _ALL_KEYS and isinstance(value, Mapping | list)
    if within in (("context",), ("option",)) and key in ("env", "bind"):
        return isinstance(value, Mapping) and (key == "bind" or any(map(str.isupper, value)))
    if within[0] in _FAKES or key not in _FAKES or not isinstance(value, Mapping):
        return False
    return any(_REFERENCE.fullmatch(str(each)) for _, each in _dotted(value))


def as_table(value: object, label: str) -> dict[str, Any]:
    """Copy a TOML table, and refuse any other value."""
    if not isinstance(value, Mapping):
        raise ConfigurationError(f"{label} must be a table of names and values")
    return dict(value)


def read_toml(file: Path) -> dict[str, Any]:
    """Read a TOML file in any Unicode encoding, or raise a `ConfigurationError`."""
    try:
        text = json_text.decode(file.read_bytes())
        return tomllib.loads(text, parse_float=_read_float)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        hint = likely_slip(text, int(line[1]) if line else 0)
        raise ConfigurationError(f"cannot read {file}: {error}{hint}") from None
    except (OSError, ArgumentError, RecursionError) as error:
        raise ConfigurationError(f"cannot read {file}: {error}") from None


def _read_float(text: str) -> float:
    return json_text.read_float(text.replace("_", "").removeprefix("+"))


def _near_misses(document: dict[str, Any]) -> Iterator[str]:
    for outer, table in document.items():
        if _is_like_aifn(re.sub(r"(?i)^tools?", "", outer), table):
            yield f'"{outer}"' if "." in outer else outer
        if isinstance(table, dict) and (outer == "tool" or _is_like(outer, "tool")):
            for inner in table.keys() - ({"aifn"} if outer == "tool" else set()):
                if _is_like_aifn(inner, table[inner]):
                    yield f"{outer}.{inner}"


def _is_like_aifn(name: str, table: object) -> bool:
    """Another tool may have a similar name by chance, so a typing slip must hold a setting too."""
    if re.sub(r"[\W_]", "", name).lower().startswith("aifn"):
        return True
    has_setting = isinstance(table, dict) and any(k.replace("_", "-") in _ALL_KEYS for k in table)
    return has_setting and _is_like(name, "aifn")


def _is_like(name: str, other: str) -> bool:
    import difflib  # Few files have a table that needs it.

    return difflib.SequenceMatcher(None, name.lower(), other).ratio() >= 0.75


@dataclass(frozen=True)
class Override:
    """One `bind`, `provide` or `patch`, or a parameter that a binder expects."""

    setting: Literal["bind", "provide", "patch", "parameter"]
    key: str
    value: Any = field(repr=False, compare=False)
    table: str | None
    """The table that it stands in, or `None` for a flag."""

    def __str__(self) -> str:
        if self.setting == "parameter":
            return f"{self.key!r}, which {self.table} is set to fill,"
        if self.table is None:
            return f"--{self.setting} {self.key}"
        return f"{self.setting}.{self.key} in {self.table}"


@dataclass
class Settings:
    """Everything that decides which functions a host builds, and how."""

    root: Path
    """The folder of the nearest `aifn.toml` or `pyproject.toml`."""
    home: Path
    """The folder of the one that has settings. In a monorepo, that may be above `root`."""
    file: Path | None = None
    """The one that has settings."""
    further_folders: list[Path] = field(default_factory=list)
    """Where else the user's modules may be."""
    tools: list[str] = field(default_factory=list)
    overrides: list[Override] = field(default_factory=list)
    """The weightiest first."""
    context: dict[Any, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    """Environment variables, which a host sets before it imports anything."""
    messages: list[tuple[Any, str]] = field(default_factory=list)
    """The role and text of each turn of a made-up conversation."""
    options: dict[str, Any] = field(default_factory=dict)
    """The `additional_properties` of its options."""
    binders: list[str] = field(default_factory=list)
    arg_marshaller: str | None = None
    result_marshaller: str | None = None
    plugins: list[Any] = field(default_factory=list)
    mcp_configs: list[Path] = field(default_factory=list)
    disabled: list[str] = field(default_factory=list)
    limits: dict[str, int] = field(default_factory=dict)
    secret_names: SecretNames = GUESSES
    profile: str | None = None
    profiles: list[str] = field(default_factory=list)
    """The names of all that are defined."""
    plugin_flags: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Those parts of the plugins' tables that flags gave."""
    plugin_tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Tables that are no setting of aifn's. Each must turn out to have a plugin's name."""

    @classmethod
    def load(cls, profile: str | None = None, **given: Any) -> "Settings":
        """Read the nearest settings, and lay the given ones over them."""
        here = Path.cwd()
        files = project_files(here)
        root = files[0].parent if files else here
        file, table = read_settings(files) or (None, {})
        refuse_misnamed(here, file)
        settings = cls(root, file.parent if file else root, file)
        profiles = as_table(table.pop("profiles", {}), table_name(file, "profiles"))
        default = table.pop("profile", None)
        settings.profile, settings.profiles = default if profile is None else profile, [*profiles]
        for label, values in _layers(file, table, profiles, settings.profile):
            for *path, key in _misplaced(values):
                raise ConfigurationError(
                    f"{key!r} in {label} is inside the table {'.'.join(path)!r}, where it is no "
                    "setting; move it above that table's header"
                )
            settings._apply(_Layer(values, label, settings.home))
        flags = _Layer({k: v for k, v in given.items() if v is not None}, None, here)
        settings._apply(flags)
        settings.plugin_flags = flags.plugin_tables()
        return settings

    def overlaid(self, given: Mapping[str, Any]) -> "Settings":
        """Return these settings with more laid over them, as flags would be."""
        if not given:
            return self
        copied = Settings(**{name: copy.copy(value) for name, value in vars(self).items()})
        copied._apply(_Layer(given, None, Path.cwd()))
        return copied

    @property
    def import_folders(self) -> list[Path]:
        """Where the user's modules may be, the weightiest first."""
        roots = dict.fromkeys([self.root, self.home])
        return [*(f for root in roots for f in (root / "src", root)), *self.further_folders]

    def overridden_by(self, setting: str) -> dict[str, Any]:
        """Give the values of `bind`, `provide` or `patch` that are in force, by key."""
        return {o.key: o.value for o in reversed(self.overrides) if o.setting == setting}

    def refuse_to_ignore_fakes_of(self, file: Path) -> None:
        """Refuse a Python file whose own project sets fakes that are not in force here."""
        found = read_settings(project_files(file.parent))
        if found is None or found[0].parent == self.home or not has_fakes(found[1]):
            return
        theirs = {*found[1].get("bind", ()), *found[1].get("provide", ())}
        theirs.update(key for key, _ in _dotted(as_table(found[1].get("patch", {}), "patch")))
        variables = as_table(found[1].get("env", {}), "env")
        theirs.update(variables)
        ours = {*self.env, *(override.key for override in self.overrides)}
        ours.update(name for name in variables if os.environ.get(name) == _as_text(variables[name]))
        if not theirs or not theirs <= ours:
            raise ConfigurationError(
                f"{found[0]} sets fakes for {file.name}, and they do not apply from this folder; "
                f"run aifn in {found[0].parent}"
            )

    def _apply(self, layer: "_Layer") -> None:
        self.tools = layer.references("tools") or self.tools
        self.overrides[:0] = layer.overrides()
        self.context |= layer.context()
        self.env |= {name: _as_text(value) for name, value in layer.members("env").items()}
        self.messages = layer.messages() or self.messages
        self.options |= layer.members("option")
        # Binders and plugins add up: a flag must not switch off what keeps a parameter hidden.
        self.binders = list(dict.fromkeys([*layer.strings("binder"), *self.binders]))
        self.plugins += [new for new in layer.references("plugin") if new not in self.plugins]
        self.mcp_configs += layer.files("mcp-config")
        self.disabled += layer.strings("disable")
        self.arg_marshaller = layer.name("arg-marshaller") or self.arg_marshaller
        self.result_marshaller = layer.name("result-marshaller") or self.result_marshaller
        self.limits |= layer.limits()
        self.secret_names = layer.secret_names(self.secret_names)
        self.plugin_tables = _merged(self.plugin_tables, layer.plugin_tables())


def secret_names_in(folder: Path) -> SecretNames:
    """Read what a folder's project declares. A name that any profile calls secret is so."""
    try:
        files = project_files(folder.absolute()) or project_files(Path.cwd())
        _, table = read_settings(files) or (None, {})
        profiles = as_table(table.pop("profiles", {}), "profiles")
        table.pop("profile", None)
        names = _Layer(table, None, folder).secret_names(GUESSES)
        for profile in profiles.values():
            layer = _Layer(as_table(profile, "a profile"), None, folder)
            names = names.declaring(layer.strings("secret"), ())
    except ConfigurationError:  # Loading the settings will report it.
        return GUESSES
    return names


def _merged(under: Any, over: Any) -> Any:
    """Merge tables key by key at any depth, so that adding to one takes nothing away."""
    if not (isinstance(under, Mapping) and isinstance(over, Mapping)):
        return over
    return {**under, **{key: _merged(under.get(key), value) for key, value in over.items()}}


def _layers(
    file: Path | None, table: dict[str, Any], profiles: dict[str, Any], profile: str | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    yield table_name(file), table
    if profile is None:
        return
    if not isinstance(profile, str) or profile not in profiles:
        source = file.name if file else PYPROJECT
        hint = suggest_or_list(profile, list(profiles)) or f"; {source} defines none"
        raise ConfigurationError(f"there is no profile {profile!r}{hint}")
    label = table_name(file, "profiles", profile)
    yield label, as_table(profiles[profile], label)


class _Layer:
    """The settings of one table, or of the flags."""

    def __init__(self, values: Mapping[str, Any], table: str | None, folder: Path) -> None:
        self._table = table
        self._folder = folder
        self._values = {_spelt(key): value for key, value in values.items()}
        if len(self._values) < len(values):
            raise self._error("a setting", "is given twice, with a dash and with an underscore")
        for key, value in self._values.items():
            if key not in KEYS and not isinstance(value, Mapping):
                raise self._error(repr(key), f"is not a setting{suggest_or_list(key, KEYS)}")

    def _error(self, key: str, fault: str) -> ConfigurationError:
        return ConfigurationError(
            f"{key} in {self._table} {fault}" if self._table else f"{key} {fault}"
        )

    def name(self, key: str) -> str | None:
        value = self._values.get(key)
        if value is not None and not isinstance(value, str):
            raise self._error(key, "must be one name")
        return value

    def _list(self, key: str) -> list[Any]:
        value = self._values.get(key, [])
        return list(value) if isinstance(value, list | tuple) else [value]

    def strings(self, key: str) -> list[str]:
        values = self._list(key)
        if not all(isinstance(value, str) for value in values):
            raise self._error(key, "must be a name or a list of names")
        return values

    def references(self, key: str) -> list[Any]:
        return [self._anchored(v) for v in (self.strings(key) if self._table else self._list(key))]

    def files(self, key: str) -> list[Path]:
        return [self._folder / Path(name).expanduser() for name in self.strings(key)]

    def _anchored(self, reference: Any) -> Any:
        """Make a file that the configuration names the same file from any folder."""
        if not self._table or self._folder == Path.cwd():
            return reference
        path, suffix, rest = reference.partition(".py")
        is_file = suffix and rest[:1] in ("", ":")
        return f"{self._folder / path}{suffix}{rest}" if is_file else reference

    def members(self, key: str) -> dict[str, Any]:
        members = self._values.get(key, {})
        if not isinstance(members, Mapping):
            raise self._error(key, "must be a table of names and values")
        return dict(members)

    def context(self) -> dict[Any, Any]:
        members = self.members("context")
        return {k: _as_text(v) for k, v in members.items()} if self._table else members

    def messages(self) -> list[tuple[str, str]]:
        """Read each `ROLE: TEXT`. Text that begins with no role is the user's."""
        turns = [(_ROLE.match(text), text) for text in self.strings("message")]
        return [(role[1], text[role.end() :]) if role else ("user", text) for role, text in turns]

    def overrides(self) -> list[Override]:
        bound, provided = self.members("bind"), self._fakes("provide")
        for key in bound.keys() & provided.keys():
            raise self._error(repr(key), "is both bound and provided; keep one")
        return [
            *(Override("bind", k, v, self._table) for k, v in bound.items()),
            *(Override("provide", k, v, self._table) for k, v in provided.items()),
            *(Override("patch", k, v, self._table) for k, v in self._fakes("patch").items()),
        ]

    def _fakes(self, setting: str) -> dict[str, Any]:
        if not self._table:
            return self.members(setting)
        fakes = dict(_dotted(self.members(setting)))
        for key, value in fakes.items():
            if not isinstance(value, str):
                raise self._error(f"{setting}.{key}", 'must be text, "module:attr"')
        return {key: self._anchored(value) for key, value in fakes.items()}

    def secret_names(self, under: SecretNames) -> SecretNames:
        secret, not_secret = self.strings("secret"), self.strings("not-secret")
        for name in (name for name in secret + not_secret if not re.search(r"[^\W_]", name)):
            raise self._error(repr(name), "is no name for `secret` or `not-secret`")
        for name in filter(GUESSES.declaring(secret, ()).declared, not_secret):
            raise self._error(repr(name), "is both secret and not-secret; keep one")
        return under.declaring(secret, not_secret)

    def limits(self) -> dict[str, int]:
        known = [limit.name for limit in dataclasses.fields(Limits)]
        limits = {key.replace("-", "_"): value for key, value in self.members("limit").items()}
        for key, value in limits.items():
            if key not in known:
                raise self._error(repr(key), f"is not a limit{suggest_or_list(key, known)}")
            if not (str(value).isdecimal() and len(str(value)) < 20 and int(value) > 0):
                raise self._error(f"limit {key}", "must be a whole number above zero")
        return {key: int(value) for key, value in limits.items()}

    def plugin_tables(self) -> dict[str, dict[str, Any]]:
        return {key: dict(value) for key, value in self._values.items() if key not in KEYS}


def check_plugin_tables(settings: Settings, plugin_names: list[str]) -> None:
    """Refuse a table that belongs to no plugin, since it is most likely a misspelt setting."""
    for name in settings.plugin_tables.keys() - {CHECK_TABLE, FUZZ_TABLE, *plugin_names}:
        hint = did_you_mean(name, [*KEYS, "profiles", CHECK_TABLE, FUZZ_TABLE, *plugin_names])
        raise ConfigurationError(
            f"{name!r} in {table_name(settings.file)} is neither a setting nor the name of a "
            f"plugin{hint}"
        )


def _spelt(key: str) -> str:
    return key.replace("_", "-") if key.replace("_", "-") in KEYS else key


def _dotted(members: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Undo what TOML makes of an unquoted key such as `sqlite3.Connection`."""
    for key, value in members.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _as_text(value: object) -> str:
    """Write a TOML value as it would be typed after `--context KEY=`."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, str | float):
        return str(value)
    return json.dumps(value, default=_as_text)
