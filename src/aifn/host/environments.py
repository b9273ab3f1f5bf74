"""Noticing that aifn is installed somewhere else than the project's dependencies are."""

import json
import os
import shlex
import sys
from importlib import metadata
from pathlib import Path

from aifn.host.project import folders_up_from


def hint_to_install() -> str:
    """Give a sentence ending about the project's virtual environment, unless aifn runs in it."""
    beside = (each / name for each in folders_up_from(Path.cwd()) for name in (".venv", "venv"))
    active = [Path(folder)] if (folder := os.environ.get("VIRTUAL_ENV")) else []
    found = next((each for each in (*beside, *active) if (each / "pyvenv.cfg").is_file()), None)
    if found is None or found.resolve() == Path(sys.prefix).resolve():
        return ""
    programs = Path(os.path.relpath(found), "Scripts" if os.name == "nt" else "bin")
    python, aifn = (shlex.quote((programs / name).as_posix()) for name in ("python", "aifn"))
    has_pip = any((found / programs.name).glob("pip*"))
    install = f"{python} -m pip install" if has_pip else f"uv pip install --python {python}"
    return (
        f". aifn is not running in this project's virtual environment; install it there with "
        f"`{install} {_source()}`, and run {aifn}"
    )


def _source() -> str:
    """Return where this aifn was installed from, in the form that pip takes."""
    origin = json.loads(metadata.distribution("aifn-kit").read_text("direct_url.json") or "{}")
    scheme = f"{origin['vcs_info']['vcs']}+" if "vcs_info" in origin else ""
    return shlex.quote(f"aifn-kit @ {scheme}{origin['url']}") if origin else "aifn-kit"
