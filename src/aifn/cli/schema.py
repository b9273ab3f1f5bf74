"""`aifn schema`."""

from typing import Annotated

import typer

from aifn.cli.completion import complete_target
from aifn.cli.shared import AsJson
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.listing import describer
from aifn.functions.errors import AifnError, Problem


def schema(
    console: CommandConsole,
    target: Annotated[
        str,
        typer.Argument(
            help="A tool, or a module, file, class or server of tools.",
            autocompletion=complete_target,
        ),
    ],
    dialect: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Use a provider's format, such as openai-strict."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print the name, description and JSON schema that a model gets for a tool.

    Examples:
        aifn schema billing.refund
        aifn schema billing --dialect openai-strict
    """
    describe = describer(console.host, dialect)
    found = console.host.targets.find(target)
    built = console.host.own_scope.build(found.tools)
    if found.is_single:
        console.show(describe(built[0].unwrap()))
        return
    good, bad = [], []
    for each in built:
        try:
            good.append(describe(each.unwrap()))
        except AifnError as error:
            bad.append(Problem(each.tool.target, str(error)))
    if not (bad and as_json):
        console.show(good)
    if bad:
        raise Failure("definition", f"{len(bad)} of {len(built)} tools cannot be described", bad)
