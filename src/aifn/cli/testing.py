"""`aifn test`, `snapshot`, `diff` and `fuzz`. Each imports its machinery only when it runs."""

import importlib.util
import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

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


def _switch(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text)


def test(
    console: Console,
    paths: Annotated[
        list[str] | None,
        typer.Argument(help="Case files, FILE::CASE, or folders to search.", show_default=False),
    ] = None,
    word: Annotated[
        str | None,
        typer.Option("-k", metavar="TEXT", help="Run the cases whose name or tool has it."),
    ] = None,
    marks: Annotated[
        str | None, typer.Option("-m", metavar="MARKS", help="Run the cases with these marks.")
    ] = None,
    workers: Annotated[
        str | None, typer.Option("-n", metavar="N", help="Use N processes, with pytest-xdist.")
    ] = None,
    stops_early: Annotated[
        bool, _switch("Stop at the first failure.", "-x", "--exitfirst")
    ] = False,
    last_failed: Annotated[
        bool, _switch("Run what failed last time.", "--lf", "--last-failed")
    ] = False,
    verbose: Annotated[bool, _switch("Show each case, as pytest does.", "-v", "--verbose")] = False,
    prints: Annotated[bool, _switch("Let tools print as they run.", "-s")] = False,
    debugs: Annotated[bool, _switch("Debug a tool that raises.", "--pdb")] = False,
    update: Annotated[
        bool, _switch("Rewrite expectations to fit today's results.", "--update")
    ] = False,
    record: Annotated[
        bool, _switch("Make real HTTP requests, and record them.", "--record")
    ] = False,
    watch: Annotated[bool, _switch("Run again whenever a file changes.", "--watch")] = False,
    schema: Annotated[bool, _switch("Print the JSON Schema of case files.", "--schema")] = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a JUnit report too.")
    ] = None,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Run saved cases."""
    from aifn.testing.cases import keys
    from aifn.testing.cases.options import RunOptions
    from aifn.testing.cases.suite import Suite

    if schema:
        console.terminal.print_json(keys.json_schema())
        return
    named, names = _files_and_names(paths or ["."], console.folder)
    if watch:
        from aifn.testing.watching import run_on_changes

        run_on_changes(console, named, records=record)
    valued = {"-m": marks, "-n": workers}
    switches = {"-v": verbose, "-s": prints, "--pdb": debugs}
    for_pytest = [word for flag, value in valued.items() if value for word in (flag, value)]
    for_pytest += [flag for flag, is_given in switches.items() if is_given]
    options = RunOptions(
        dict(console.flags),
        checked_timeout(timeout),
        update,
        record,
        stops_early,
        word,
        names,
        for_pytest,
    )
    if junit:
        files.refuse_to_replace(junit, b"<testsuite", "a JUnit report")
    suite = Suite(
        console, named, options, junit and console.folder / junit, only_failed=last_failed
    )
    raise typer.Exit(suite.run())


def _files_and_names(paths: list[str], folder: Path) -> tuple[list[Path], dict[str, list[str]]]:
    """Split each `FILE::CASE`. A file that is also named alone is run whole."""
    names: dict[str, list[str]] = {}
    for path, _, name in (each.partition("::") for each in paths):
        names.setdefault(os.path.normpath(folder / path), []).append(name)
    return [*map(Path, names)], {file: own for file, own in names.items() if all(own)}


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
