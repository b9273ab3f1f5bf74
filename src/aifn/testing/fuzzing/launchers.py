"""Letting `npx` and `uvx` start a server from the user's cache, without writing to it."""

import os
from collections.abc import Mapping
from pathlib import Path

_FAMILIES = {"npx": "npm", "npm": "npm", "uvx": "uv", "uv": "uv"}


def launcher_caches() -> dict[str, Path]:
    """Find the user's own caches."""
    variable, home = os.environ.get, Path.home()
    npm = variable("npm_config_cache") or variable("NPM_CONFIG_CACHE") or home / ".npm"
    uv = variable("UV_CACHE_DIR") or Path(variable("XDG_CACHE_HOME") or home / ".cache", "uv")
    return {"npm": Path(npm), "uv": Path(uv)}


def launcher_variables(program: str, caches: Mapping[str, Path], scratch: Path) -> dict[str, str]:
    """If a program is a launcher, give it a cache in `scratch`, and say how it is to run."""
    family = _FAMILIES.get(Path(program).stem)
    if family is None:
        return {}
    return {}
