"""`aifn new-plugin`."""

import keyword
import re
import string
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from aifn.console.failures import Failure

_NAME = re.compile(r"(?:aifn[-_])?([a-z][a-z0-9]*+(?:[-_][a-z0-9]++)*+)", re.IGNORECASE | re.ASCII)
_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "__init__.py": "src/$package/__init__.py",
    "tools.py": "src/$package/tools.py",
    "plugin.py": "src/$package/plugin.py",
    "test_plugin.py": "tests/test_$namespace.py",
}


def new_plugin(
    name: Annotated[str, typer.Argument(help="The plugin's name, which is also its folder's.")],
) -> None:
    """Create a plugin package in a new folder, with an example tool and a test.

    Example:
        aifn new-plugin acme-tools
    """
    folder = Path(name)
    match = _NAME.fullmatch(folder.name)
    if not match or keyword.iskeyword(match[1].lower()):
        raise Failure(
            "usage", f"{folder.name!r} cannot name a plugin; use letters, digits and single dashes"
        )
    namespace = match[1].lower().replace("-", "_")
    names = {
        "namespace": namespace,
        "package": f"aifn_{namespace}",
        "distribution": f"aifn-{namespace.replace('_', '-')}",
    }
    if names["distribution"] == "aifn-kit":
        raise Failure("usage", "aifn-kit is aifn itself; choose another name")
    try:
        if folder.exists() and any(folder.iterdir()):
            raise Failure("usage", f"{folder} is there already, and is not empty")
        _write_files(folder, names)
    except OSError as error:
        raise Failure("usage", f"cannot write {folder}: {error.strerror}") from None
    print(
        f"Wrote {names['distribution']} to {folder}. In that folder, try:\n"
        '  pip install -e ".[test]" && pytest\n'
        f"  aifn invoke {namespace}.greet name=world"
    )


def _write_files(folder: Path, names: dict[str, str]) -> None:
    templates = resources.files("aifn.cli") / "plugin_template"
    for template, place in _FILES.items():
        text = (templates / f"{template}.template").read_text(encoding="utf-8")
        file = folder / string.Template(place).substitute(names)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(string.Template(text).substitute(names), encoding="utf-8")
