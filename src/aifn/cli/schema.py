"""`aifn schema`."""

from typing import Annotated

import typer

from aifn.cli.completion import complete_target
from aifn.cli.shared import AsJson
from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.console.listing import declaration
from aifn.functions.base import AIFunction
from aifn.functions.errors import Problem
from aifn.host.host import unwrap


def schema(
    console: Console,
    target: Annotated[
        str,
        typer.Argument(
            help="A tool, or a namespace, module, file or class of them.",
            autocompletion=complete_target,
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Print what a model is told about a tool."""
    found = console.host.targets.find(target)
    built = console.host.build(found.tools)
    if found.is_single:
        console.show(declaration(unwrap(built[0])))
        return
    good = [declaration(each.outcome) for each in built if isinstance(each.outcome, AIFunction)]
    bad = [
        Problem(b.tool.target, str(b.outcome)) for b in built if isinstance(b.outcome, Exception)
    ]
    if not (bad and as_json):
        console.show(good)
    if bad:
        raise Failure("definition", f"{len(bad)} of {len(built)} tools cannot be described", bad)
