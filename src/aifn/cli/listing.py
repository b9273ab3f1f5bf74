"""`aifn list`, `aifn schema` and `aifn tokens`: the commands that describe tools."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from aifn.cli.shared import AsJson, Targets, complete_target
from aifn.common.errors import AifnError, LoadError, Problem, TargetError
from aifn.common.wording import counted
from aifn.console.console import CommandConsole
from aifn.console.describing import describer, entry_of, row_of
from aifn.console.failures import Failure
from aifn.console.terminal import cell, table
from aifn.host.collecting import Tool, for_model
from aifn.host.hosted import HostedFunction

if TYPE_CHECKING:
    from aifn.dialects.dialect import Dialect


_BAR = 12
_MOST_PARTS = 2


def list_tools(console: CommandConsole, targets: Targets = None, as_json: AsJson = False) -> None:
    """List tools and their parameters.

    An optional parameter ends with ?. An injected one is filled by your application or by a
    setting, and the model never sees it.

    Examples:
        aifn list billing.py
        aifn list notes --mcp 'notes=python notes.py'
    """
    host = console.host
    errors: list[AifnError] = []
    found: dict[tuple[str, int], Tool] = {}
    for target in targets or host.settings.tools:
        try:
            found |= {(each.target, id(each.subject)): each for each in host.tools_of([target])}
        except (LoadError, TargetError) as error:
            errors.append(error)
    tools = [*found.values()]
    if not targets:
        listed = {tool.target for tool in tools}
        tools += [t for t in host.installed_tools(failures=errors) if t.target not in listed]
    scope = host.own_scope  # An override may be meant for a target that has failed.
    rows = [*map(row_of, map(scope.build_one, tools) if errors else scope.build(tools))]
    if as_json and not errors:
        console.show(rows)
        return
    if rows and not as_json:
        console.terminal.print_rich(*map(entry_of, rows))
    elif not errors:
        console.terminal.tell("No tools are installed or configured. Try: aifn init")
    if errors:
        failures = {str(each): console.failure_of(each) for each in errors}
        raise typer.Exit(console.conclude(rows, [*failures.values()]))
    for target in targets or ():
        others = host.targets.find(target).others
        if others:
            console.note(f"these can be targets too: {', '.join(others)}")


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
    console.host.own_scope.apply_patches()
    found = console.host.targets.find(target)
    built = console.host.own_scope.build(found.tools if found.is_single else for_model(found.tools))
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
    built = host.own_scope.build(for_model(host.chosen_tools(targets or []), targets or []))
    if not built:
        raise Failure("usage", "there are no tools to count; name a target")
    form = host.dialects.get(dialect)
    rows = sorted((_cost(each.unwrap(), form) for each in built), key=lambda row: -row["tokens"])
    total = sum(row["tokens"] for row in rows)
    if not as_json:
        lines = ([*map(cell, _line(row, rows[0]["tokens"]))] for row in rows)
        console.terminal.print_rich(
            table(["Tool", "Tokens", "", "Largest parts"], lines),
            cell(f"{total:,} tokens for {counted(len(rows), 'tool')} in the dialect {dialect}"),
        )
        console.note(ACCURACY)
    failures = []
    if most is not None and total > most:
        failures.append(Failure("check", f"{total:,} tokens are more than --max {most}"))
    result = {"total": total, "tokenizer": ENCODING, "tools": rows}
    raise typer.Exit(console.conclude(result, failures))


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
