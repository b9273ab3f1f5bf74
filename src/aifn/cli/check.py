"""`aifn check`, `aifn snapshot` and `aifn diff`: the commands that check tools' definitions."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aifn.cli.shared import AsJson, Targets
from aifn.common.errors import Problem
from aifn.common.wording import counted, join
from aifn.console import output as files
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.terminal import as_text, cell, table
from aifn.host.collecting import Tool, for_model
from aifn.schema import text as json_text

if TYPE_CHECKING:
    from rich.console import RenderableType

    from aifn.dialects.checking import Placed

_STYLES = {"error": "bold red", "warning": "yellow", "rewritten": "cyan", "ok": "green"}
_RANK = list(_STYLES).index
"""Sorts severities, the gravest first."""
_WORDS = {
    "error": "error, cannot be expressed",
    "warning": "warning",
    "rewritten": "rewritten by aifn",
}
_MOST_PLACES = 5
_MOST_ROWS = 20
_REQUEST = "(one request)"


def check(
    console: CommandConsole,
    targets: Targets = None,
    dialect: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Check this dialect only. It can be repeated."),
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="RULE", help="Skip this rule.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check whether OpenAI, Anthropic, Gemini or MCP would reject a tool's definition.

    No request is made. A dialect is one provider's format for tools, such as openai-strict.

    Examples:
        aifn check billing
        aifn check billing --dialect anthropic
    """
    from aifn.dialects import checking  # No other command should pay for this import.

    host = console.host
    dialects = host.dialects.to_check(dialect or [])
    built = host.own_scope.build(host.tools_of(targets) if targets else _default_tools(console))
    if not built:
        raise Failure("usage", "there are no tools to check; name a target")
    tools = {each.tool.target: each.outcome for each in built}
    offered = for_model((each.tool for each in built), targets or ())
    app_only = tools.keys() - {each.target for each in offered}
    found = checking.check(tools, dialects, host.dialects.ignored(ignore), app_only)
    states = _states(list(tools), [each.name for each in dialects], found)
    errors = [each for each in found if each.finding.severity == "error"]
    summary = _summary(found)
    if not host.dialects.chosen(dialect or []):
        # Clients send a server's schemas, so what aifn would do with them is rarely of use.
        served = {target for target, each in tools.items() if getattr(each, "is_mcp", False)}
        listed = [p for p in found if p.finding.severity != "rewritten" or p.tool not in served]
        summary += " (name a --dialect to list a server's)" if listed != found else ""
        found = listed
    if as_json:
        problems = [Problem(_place(each), each.finding.message) for each in errors]
        failures = [Failure("check", summary, [*dict.fromkeys(problems)])] if errors else []
        console.conclude({"tools": states, "findings": [*map(_as_json, found)]}, failures)
    else:
        console.terminal.print_rich(*_details(found), *_tables(states), cell(summary))
    raise typer.Exit(1 if errors else 0)


def _default_tools(console: CommandConsole) -> list[Tool]:
    """Load what the project configures, or else all that is installed. Any failure is raised."""
    host = console.host
    servers = host.configured_namespaces()
    if host.settings.tools:
        return host.tools_of([*host.settings.tools, *servers])
    tools = host.installed_tools(strictly=True)
    names = [each.name for each in host.targets.namespaces()]
    if names:
        console.terminal.tell(
            "no target was named and the settings have no `tools`, so this checks only the "
            f"installed or configured namespaces: {join(names, 'and')}",
            "note",
        )
    return tools


def _states(
    tools: list[str], dialects: list[str], found: list["Placed"]
) -> dict[str, dict[str, str]]:
    """Return the gravest severity for each tool in each dialect."""
    states = {tool: dict.fromkeys(dialects, "ok") for tool in tools}
    for tool, dialect, finding in found:
        row = states.setdefault(tool or _REQUEST, dict.fromkeys(dialects, "ok"))
        for name in [dialect] if dialect else dialects:
            row[name] = min(row[name], finding.severity, key=_RANK)
    return states


def _place(placed: "Placed") -> str:
    return f"{placed.tool or _REQUEST} {placed.finding.path}".strip()


def _as_json(placed: "Placed") -> dict[str, Any]:
    return {"tool": placed.tool, "dialect": placed.dialect, **placed.finding._asdict()}


def _tables(states: dict[str, dict[str, str]]) -> Iterator["RenderableType"]:
    """Break the columns into tables that fit a narrow screen."""
    names = list(next(iter(states.values())))
    if len(states) > _MOST_ROWS:
        rows_of_tools = [row for tool, row in states.items() if tool != _REQUEST]
        counts = {name: Counter(row[name] for row in rows_of_tools) for name in names}
        tallies = ([cell(n), *(cell(str(counts[n][state])) for state in _STYLES)] for n in names)
        yield from (table(["Tools in", *_STYLES], tallies), cell(""))
        return
    for group in (names[start : start + 3] for start in range(0, len(names), 3)):
        rows = (
            [cell(tool), *(cell(row[n], _STYLES[row[n]]) for n in group)]
            for tool, row in states.items()
        )
        yield table(["Tool", *group], rows)
        yield cell("")


def _details(found: list["Placed"]) -> Iterator["RenderableType"]:
    """Show each rule that is broken once, with its places. Errors come first, and all are named."""
    from rich.padding import Padding

    groups: dict[tuple[Any, str, str], dict[tuple[str, str], list[str]]] = defaultdict(dict)
    for each in sorted(found, key=lambda p: (_RANK(p.finding.severity), p.finding.rule)):
        rule, severity, _, message, fix = each.finding
        places = groups[severity, rule, fix]
        places.setdefault((_place(each), message), []).append(each.dialect or "any provider")
    for (severity, rule, fix), places in groups.items():
        names = ", ".join(dict.fromkeys(name for each in places.values() for name in each))
        heading = cell(_WORDS[severity], _STYLES[severity]), cell(f"  [{rule}]  ", "bold")
        yield cell("").join([*heading, cell(names, "dim")])
        shown = [*places][: None if severity == "error" else _MOST_PLACES]
        lines = [f"{place}: {message}" for place, message in shown]
        if len(shown) < len(places):
            lines.append(f"and {len(places) - len(shown)} more, which --json lists")
        yield Padding.indent(cell("\n".join([*lines, fix])), 4)
    if found:
        yield cell("")


def _summary(found: list["Placed"]) -> str:
    unique = {(each.tool, each.finding) for each in found}
    counts = Counter(finding.severity for _, finding in unique)
    parts = [counted(counts["error"], "error"), counted(counts["warning"], "warning")]
    return ", ".join([*parts, f"{counts['rewritten']} rewritten"])


def snapshot(
    console: CommandConsole,
    targets: Targets = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the contract to a file."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Save the tools' schemas in a contract file, for `aifn diff` to compare with.

    Example:
        aifn snapshot billing --output tests/contract.json
    """
    from aifn.testing.contracts.snapshots import take_snapshot

    if output:
        files.refuse_to_replace(output, b'"targets"', "a contract")
    contract = take_snapshot(console, targets or [], output)
    if output:
        _write_contract(console, contract, output)
    if as_json or not output:
        console.show(contract)


def diff(
    console: CommandConsole,
    file: Annotated[Path, typer.Argument(help="A contract from `aifn snapshot`.")],
    update: Annotated[
        bool, typer.Option("--update", help="Accept the changes: rewrite the contract.")
    ] = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print a report for a pull request.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare the tools with a contract file, and fail on a breaking change.

    Example:
        aifn diff tests/contract.json
    """
    from aifn.testing.contracts.changes import as_markdown
    from aifn.testing.contracts.snapshots import changes_since, growth, read_snapshot

    contract = read_snapshot(file)
    found, today = changes_since(console, contract, file, updates=update)
    changes = [change._replace(message=console.conceal(change.message)) for change in found]
    counts = Counter(change.severity for change in changes)
    summary = ", ".join(f"{count} {severity}" for severity, count in counts.items()) or "no changes"
    breaking = [
        Problem(f"{c.tool} {c.path}".strip(), c.message)
        for c in changes
        if c.severity == "breaking" and not update
    ]
    grown = growth(contract, today) if changes and today and not as_json else None
    if update:
        if today is None:
            raise Failure("check", f"{file} was left as it is, since some tools cannot be loaded")
        _write_contract(console, today, file)
    if as_json:
        failures = [Failure("check", summary, breaking)] if breaking else []
        console.conclude([change._asdict() for change in changes], failures)
    else:
        lines = [*map(str, changes), summary]
        text = as_markdown(changes, summary) if markdown else "\n".join(lines)
        console.terminal.print_text(as_text(f"{text}\n\n{grown}" if grown else text))
    raise typer.Exit(1 if breaking else 0)


def _write_contract(console: CommandConsole, contract: dict[str, Any], output: Path) -> None:
    files.write_or_fail(output, f"{as_text(json_text.dumps(contract, indent=2))}\n".encode())
    held = [counted(len(contract["tools"]), "tool")]
    for kind in ("prompt", "template"):
        count = sum(len(each[f"{kind}s"]) for each in contract.get("servers", {}).values())
        held += [counted(count, kind)] if count else []
    console.terminal.note(f"wrote {join(held, 'and')} to {output}")
