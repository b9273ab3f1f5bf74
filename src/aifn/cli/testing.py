"""`aifn test`, `snapshot`, `diff` and `fuzz`. Each imports its machinery only when it runs."""

import importlib.util
import os
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from aifn.cli.completion import complete_target
from aifn.cli.shared import AsJson, Save, Targets, Timeout
from aifn.console import output as files
from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.console.stopping import checked_timeout
from aifn.console.terminal import as_text
from aifn.functions.errors import Problem
from aifn.functions.json import text as json_text
from aifn.functions.wording import counted


def test(
    console: Console,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(help="Case files, or folders to search.", show_default=False),
    ] = None,
    word: Annotated[
        str | None,
        typer.Option("-k", metavar="TEXT", help="Run the cases whose name or tool has it."),
    ] = None,
    update: Annotated[
        bool, typer.Option("--update", help="Rewrite expectations to fit today's results.")
    ] = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a JUnit report too.")
    ] = None,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Run saved cases."""
    from aifn.testing.cases.running import RunOptions
    from aifn.testing.cases.suite import Suite

    options = RunOptions(dict(console.flags), checked_timeout(timeout), update, word)
    if junit:
        files.refuse_to_replace(junit, b"<testsuite", "a JUnit report")
    named = [Path(os.path.normpath(console.folder / path)) for path in paths or [Path()]]
    raise typer.Exit(Suite(console, named, options, junit and console.folder / junit).run())


def snapshot(
    console: Console,
    targets: Targets = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the contract to a file."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Record the schemas of tools as a contract, for `aifn diff`."""
    from aifn.testing.contracts.snapshots import take_snapshot

    if output:
        files.refuse_to_replace(output, b'"targets"', "a contract")
    contract = take_snapshot(console, targets or [], output)
    if output:
        files.write_or_fail(output, f"{as_text(json_text.dumps(contract, indent=2))}\n".encode())
        console.terminal.note(f"wrote {counted(len(contract['tools']), 'tool')} to {output}")
    if as_json or not output:
        console.show(contract)


def diff(
    console: Console,
    file: Annotated[Path, typer.Argument(help="A contract from `aifn snapshot`.")],
    as_json: AsJson = False,
) -> None:
    """Compare today's tools with a contract, and fail on a breaking change."""
    from aifn.testing.contracts.snapshots import changes_since

    changes = [c._replace(message=console.conceal(c.message)) for c in changes_since(console, file)]
    counts = Counter(change.severity for change in changes)
    summary = ", ".join(f"{count} {severity}" for severity, count in counts.items()) or "no changes"
    breaking = [
        Problem(f"{c.tool} {c.path}".strip(), c.message)
        for c in changes
        if c.severity == "breaking"
    ]
    if as_json:
        failures = [Failure("check", summary, breaking)] * bool(breaking)
        console.conclude([change._asdict() for change in changes], failures)
    else:
        console.terminal.print_text(as_text("\n".join([*map(str, changes), summary])))
    raise typer.Exit(1 if breaking else 0)


def fuzz(
    console: Console,
    target: Annotated[
        str,
        typer.Argument(
            help="A tool, or what holds read-only ones.", autocompletion=complete_target
        ),
    ],
    examples: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many calls to try on each tool.")
    ] = 100,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="A call that takes longer has hung.")
    ] = 2,
    seed: Annotated[int, typer.Option(metavar="N", help="Another seed makes other arguments.")] = 0,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Call one tool that is not marked read-only.")
    ] = False,
    save: Save = None,
    as_json: AsJson = False,
) -> None:
    """Look for arguments that the schema admits, but that a tool crashes or hangs on."""
    _prepare_hypothesis()
    from aifn.testing.cases.saving import Saver
    from aifn.testing.fuzzing.campaign import Bounds, Campaign
    from aifn.testing.pytest_support.governing import warn_of_unused_guards

    checked_timeout(timeout)
    saver = Saver(console, save) if save else None
    campaign = Campaign(console, target, Bounds(examples, timeout, seed))
    warn_of_unused_guards(console, console.folder / "tests")
    targets = campaign.choose(yes)
    raise typer.Exit(console.persevere(lambda: campaign.run(targets, saver)))


def _prepare_hypothesis() -> None:
    if not importlib.util.find_spec("hypothesis_jsonschema"):
        hint = "install aifn-kit with its extra `fuzz`, or pip install hypothesis-jsonschema"
        raise Failure("usage", f"fuzzing needs Hypothesis; {hint}")
    import platformdirs

    # Merely importing it would otherwise leave a cache in the user's project.
    cache = platformdirs.user_cache_path("aifn", appauthor=False) / "hypothesis"
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(cache))
