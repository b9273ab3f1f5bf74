"""`aifn snapshot` and `aifn diff`. They import their machinery only when they run."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from aifn.cli.shared import AsJson, Targets
from aifn.common.errors import Problem
from aifn.common.wording import counted
from aifn.console import output as files
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.terminal import as_text
from aifn.schema import text as json_text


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
    console.terminal.note(f"wrote {counted(len(contract['tools']), 'tool')} to {output}")
