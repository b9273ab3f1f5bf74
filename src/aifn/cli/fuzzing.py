"""`aifn fuzz` and `aifn generate`. They import their machinery only when they run."""

import importlib.util
import os
from pathlib import Path
from typing import Annotated

import typer

from aifn.cli.completion import complete_target
from aifn.cli.shared import AsJson, Save
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.stopping import checked_timeout

_Target = Annotated[
    str,
    typer.Argument(
        help="A tool, or a module, class or server with read-only tools.",
        autocompletion=complete_target,
    ),
]
_Examples = Annotated[
    int, typer.Option(min=1, metavar="N", help="The most calls to try on each tool.")
]
_Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="Report a call that takes longer as a hang.")
]
_Seed = Annotated[int, typer.Option(metavar="N", help="The seed for random arguments.")]
_Yes = Annotated[
    bool,
    typer.Option(
        "--yes",
        "-y",
        help="Agree to call a tool that is not read-only, and that no pytest fixture will run.",
    ),
]


def fuzz(
    console: CommandConsole,
    target: _Target,
    examples: _Examples = 2000,
    timeout: _Timeout = 2,
    seed: _Seed = 0,
    yes: _Yes = False,
    save: Save = None,
    as_json: AsJson = False,
) -> None:
    """Look for arguments that make a tool crash or hang.

    This runs your real code, so it calls only tools that are marked read-only, or one tool that
    you name and confirm.

    Examples:
        aifn fuzz billing
        aifn fuzz billing.refund --yes --save tests/found.aifn.yaml
    """
    _search(console, target, (examples, timeout, seed), yes, save, generates=False)


def generate(
    console: CommandConsole,
    target: _Target,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The new case file.")
    ],
    examples: _Examples = 2000,
    timeout: _Timeout = 2,
    seed: _Seed = 0,
    yes: _Yes = False,
) -> None:
    """Write test cases that record what the tools do today.

    It calls the tools as `aifn fuzz` does, and keeps a few calls that cover the most code.

    Example:
        aifn generate billing --output tests/billing.aifn.yaml
    """
    if os.path.lexists(console.folder / output.expanduser()):
        raise Failure("usage", f"{output} exists already; name a new file")
    _search(console, target, (examples, timeout, seed), yes, output, generates=True)


def _search(
    console: CommandConsole,
    target: str,
    bounds: tuple[int, float, int],
    yes: bool,
    file: Path | None,
    *,
    generates: bool,
) -> None:
    _prepare_hypothesis()
    from aifn.testing.fuzzing.campaign import Bounds, supervise
    from aifn.testing.fuzzing.examples import drop_unrepeatable

    checked_timeout(bounds[1])
    code = supervise(console, target, Bounds(*bounds), file, yes=yes, generates=generates)
    if generates and file and (written := console.folder / file.expanduser()).exists():
        for name in drop_unrepeatable(written, console.folder):
            console.note(f"left out {name!r}, since its result differs from run to run")
    raise typer.Exit(code)


def _prepare_hypothesis() -> None:
    if not importlib.util.find_spec("hypothesis_jsonschema"):
        hint = "install aifn-kit with its extra `fuzz`, or pip install hypothesis-jsonschema"
        raise Failure("usage", f"fuzzing needs Hypothesis; {hint}")
    import platformdirs

    # Merely importing it would otherwise leave a cache in the user's project.
    cache = platformdirs.user_cache_path("aifn", appauthor=False) / "hypothesis"
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(cache))
