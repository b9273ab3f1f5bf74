"""Finding a project's root and the `pyproject.toml` that holds its settings."""

import difflib
import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from aifn.functions.errors import ArgumentError
from aifn.functions.json import text as json_text
from aifn.functions.wording import likely_slip
from aifn.host.errors import ConfigurationError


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
    """List the `pyproject.toml` files in and above a folder, the nearest first."""
    files = (each / "pyproject.toml" for each in folders_up_from(folder))
    return [file for file in files if file.is_file()]


def read_settings(files: list[Path], keys: Collection[str]) -> tuple[Path, dict[str, Any]] | None:
    """Return the first of these files that has `[tool.aifn]`, and that table.

    Raises:
        ConfigurationError: A file is unreadable, or has a table that was meant as `[tool.aifn]`.
    """
    tables = _tables(files, keys)
    found = next(tables, None)
    # `[tool.aifn.check]` alone makes a `[tool.aifn]` that its author may not know of.
    is_implied = found and found[1] and not any(k.replace("_", "-") in keys for k in found[1])
    if found and is_implied and (outer := next(tables, None)) and has_fakes(outer[1]):
        raise ConfigurationError(
            f"[tool.aifn.{next(iter(found[1]))}] in {found[0]} would hide the fakes that "
            f"{outer[0]} sets; move it there, or give it a [tool.aifn] with its own `provide`"
        )
    return found


def has_fakes(table: Mapping[str, Any]) -> bool:
    """Return whether a `[tool.aifn]` table replaces anything that a tool would use."""
    return any(table.get(key) for key in ("bind", "provide", "binder", "plugin", "profile"))


def _tables(files: list[Path], keys: Collection[str]) -> Iterator[tuple[Path, dict[str, Any]]]:
    for file in files:
        document = _read(file)
        for name in _near_misses(document, keys):
            raise ConfigurationError(
                f"{file} has [{name}], which aifn does not read; its settings go in [tool.aifn], "
                "and a plugin's in [tool.aifn.PLUGIN]"
            )
        if "aifn" in (tools := as_table(document.get("tool", {}), "[tool]")):
            yield file, as_table(tools["aifn"], "[tool.aifn]")


def as_table(value: object, label: str) -> dict[str, Any]:
    """Copy a TOML table, and refuse any other value."""
    if not isinstance(value, Mapping):
        raise ConfigurationError(f"{label} must be a table of names and values")
    return dict(value)


def _read(file: Path) -> dict[str, Any]:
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


def _near_misses(document: dict[str, Any], keys: Collection[str]) -> Iterator[str]:
    for outer, table in document.items():
        if _is_like_aifn(re.sub(r"(?i)^tools?", "", outer), table, keys):
            yield f'"{outer}"' if "." in outer else outer
        if isinstance(table, dict) and (outer == "tool" or _is_like(outer, "tool")):
            for inner in table.keys() - ({"aifn"} if outer == "tool" else set()):
                if _is_like_aifn(inner, table[inner], keys):
                    yield f"{outer}.{inner}"


def _is_like_aifn(name: str, table: object, keys: Collection[str]) -> bool:
    """Another tool may have a similar name by chance, so a typing slip must hold a setting too."""
    if re.sub(r"[\W_]", "", name).lower().startswith("aifn"):
        return True
    has_setting = isinstance(table, dict) and any(key.replace("_", "-") in keys for key in table)
    return has_setting and _is_like(name, "aifn")


def _is_like(name: str, other: str) -> bool:
    return difflib.SequenceMatcher(None, name.lower(), other).ratio() >= 0.75
