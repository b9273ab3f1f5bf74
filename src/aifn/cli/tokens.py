"""`aifn tokens`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from aifn.cli.shared import AsJson, Targets
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.tables import cell, table
from aifn.functions.wording import counted
from aifn.host.hosted import HostedFunction

if TYPE_CHECKING:
    from aifn.dialects.dialect import Dialect

_BAR = 12
_MOST_PARTS = 2


def tokens(
    console: CommandConsole,
    targets: Targets = None,
    dialect: Annotated[
        str, typer.Option(metavar="NAME", help="Count them in this provider's format.")
    ] = "openai",
    most: Annotated[
        int | None, typer.Option("--max", min=0, metavar="N", help="Fail if the total is over N.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Count the tokens that each tool's definition takes of a model's context.

    Example:
        aifn tokens billing --max 5000
    """
    from aifn.testing.tokens import ACCURACY, ENCODING

    host = console.host
    if not (built := host.own_scope.build(host.chosen_tools(targets or []))):
        raise Failure("usage", "there are no tools to count; name a target")
    form = host.dialects.get(dialect)
    rows = sorted((_cost(each.unwrap(), form) for each in built), key=lambda row: -row["tokens"])
    total = sum(row["tokens"] for row in rows)
    if not as_json:
        lines = ([*map(cell, _line(row, rows[0]["tokens"]))] for row in rows)
        summary = cell(
            f"{total:,} tokens for {counted(len(rows), 'tool')} in the dialect {dialect}"
        )
        console.terminal.print_rich(table(["Tool", "Tokens", "", "Largest parts"], lines), summary)
        console.note(ACCURACY)
    failures = []
    if most is not None and total > most:
        failures.append(Failure("check", f"{total:,} tokens are more than --max {most}"))
    raise typer.Exit(
        console.conclude({"total": total, "tokenizer": ENCODING, "tools": rows}, failures)
    )


def _cost(function: HostedFunction, dialect: "Dialect") -> dict[str, Any]:
    from aifn.testing.tokens import count

    schema = dialect.parameters(function) or {}
    parts = {f"arguments.{name}": node for name, node in schema.get("properties", {}).items()}
    parts |= {f"type {name}": node for name, node in schema.get("$defs", {}).items()}
    parts["description"] = function.description
    whole, *costs = count([dialect(function), *parts.values()])
    largest_first = sorted(zip(parts, costs, strict=True), key=lambda part: -part[1])
    return {"tool": function.target, "tokens": whole, "parts": dict(largest_first)}


def _line(row: dict[str, Any], largest: int) -> list[str]:
    parts = [f"{name} {cost}" for name, cost in row["parts"].items()][:_MOST_PARTS]
    bar = "━" * max(1, round(_BAR * row["tokens"] / largest))
    return [row["tool"], f"{row['tokens']:,}", bar, ", ".join(parts)]
