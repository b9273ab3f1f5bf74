"""The files that keep sign-ins: one for each server's name, URL and `oauth` settings."""

import contextlib
import hashlib
import json
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import platformdirs

import aifn
from aifn_mcp.addresses import Address, Url

_KEYS_OF_NAMELESS_FILES = ("grant", "client-id", "client-secret", "scope", "port")


def load(address: Url) -> dict[str, Any]:
    """Return what is stored for a server's name. A damaged file counts as none."""
    file = _file(address)
    if not file.exists() and _is_heir(address):
        with contextlib.suppress(OSError):  # Another process was quicker, or it is read-only.
            _nameless_file(address).replace(file)
            note = f"your earlier sign-in now belongs to the name {address.name} alone"
            print(f"{note}; `aifn logout {address.name}` forgets it", file=sys.__stderr__)
        file = file if file.exists() else _nameless_file(address)
    with contextlib.suppress(OSError, ValueError):
        stored = json.loads(file.read_bytes())
        if isinstance(stored, dict) and isinstance(stored.get("client"), dict):
            return stored
    return {}


def save(address: Url, stored: dict[str, Any]) -> None:
    """Replace it in one step, with a file that only the user can read."""
    file = _file(address)
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as new:  # Mode 600.
        json.dump(stored, new)
    Path(new.name).replace(file)


def forget(name: str | None) -> int:
    """Delete a name's sign-ins at any URL, or with no name all. Return how many there were."""
    return _delete(_folder().glob("*" if name is None else f"{_digest(name)}-*"))


def forget_at(address: Address) -> int:
    """Delete a name's sign-ins at its own URL. Another project may use the name for another."""
    if not isinstance(address, Url):
        return 0
    inherited = [_nameless_file(address)] if _is_heir(address) else []
    return _delete([*inherited, *_folder().glob(f"{_prefix(address)}-*")])


def _delete(files: Iterable[Path]) -> int:
    found = [*files]
    for file in found:
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise aifn.AifnError(f"cannot delete {file}: {error.strerror}") from None
    return len(found)


def _folder() -> Path:
    return platformdirs.user_data_path("aifn", appauthor=False) / "oauth"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _prefix(address: Url) -> str:
    return f"{_digest(address.name)}-{_digest(address.url)}"


def _file(address: Url) -> Path:
    return _folder() / f"{_prefix(address)}-{_digest(sorted(address.oauth.items()))}"


def _nameless_file(address: Url) -> Path:
    """Return where earlier releases kept a sign-in, which all the names of a URL shared."""
    settings = [each for each in address.oauth.items() if each[0] in _KEYS_OF_NAMELESS_FILES]
    return _folder() / _digest([address.url, sorted(settings)])


def _is_heir(address: Url) -> bool:
    """Such a file is one user's, so it goes to the first of the names that would have used it."""
    file = _nameless_file(address)
    if not file.exists():
        return False
    for name, read in address.servers.items():
        with contextlib.suppress(aifn.AifnError):  # That one is at fault only if it is used.
            other = read()
            if isinstance(other, Url) and may_sign_in(other) and _nameless_file(other) == file:
                return name == address.name
    return False


def may_sign_in(address: Url) -> bool:
    """Return whether a server gets OAuth's tokens, and not a key of its own or none."""
    return address.signs_in and "authorization" not in map(str.lower, address.headers)
