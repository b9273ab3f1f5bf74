"""`aifn test`, `aifn fuzz` and `aifn generate`. They import their machinery only when they run."""

import importlib.util
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from aifn.cli.shared import AsJson, Timeout, complete_target
from aifn.console import output as files
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.stopping import checked_timeout

_Targets = Annotated[
    list[str] | None,
    typer.Argument(
        help="Tools, modules, classes or servers. By default, the configured ones.",
        autocompletion=complete_target,
        show_default=False,
    ),
]
_Time = Annotated[
    float, typer.Option("--time", metavar="SECONDS", help="The most time that the run may take.")
]
_Examples = Annotated[
    int, typer.Option(min=1, metavar="N", help="The most calls to try on each tool.")
]
_Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", help="Report a call that takes longer as a hang.")
]
_Seed = Annotated[int, typer.Option(metavar="N", help="The seed for random arguments.")]
_Skip = Annotated[
    list[str] | None,
    typer.Option(metavar="TOOL", help="Never call this tool. A * stands for any text."),
]
_Ignore = Annotated[
    list[str] | None, typer.Option(metavar="RULE", help="Leave out what this rule reports.")
]
_Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="FOLDER|HOST:PORT", help="Let the tools write there, or connect to it."),
]
_Unconfined = Annotated[
    bool, typer.Option("--unconfined", help="Let the tools write and connect anywhere.")
]
_Yes = Annotated[
    bool,
    typer.Option(
        "--yes",
        "-y",
        help="If the tools are not confined, agree to call the named ones, and without fixtures.",
    ),
]


def _switch(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text)


def test(
    console: CommandConsole,
    paths: Annotated[
        list[str] | None,
        typer.Argument(help="Case files, FILE::CASE, or folders to search.", show_default=False),
    ] = None,
    word: Annotated[
        str | None,
        typer.Option("-k", metavar="TEXT", help="Run the cases whose name or tool has TEXT."),
    ] = None,
    marks: Annotated[
        str | None,
        typer.Option("-m", metavar="MARKS", help="Run the cases with these pytest marks."),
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
    prints: Annotated[bool, _switch("Do not capture what tools print.", "-s")] = False,
    debugs: Annotated[bool, _switch("Open the debugger if a tool raises.", "--pdb")] = False,
    update: Annotated[
        bool, _switch("Replace expected results with the actual ones.", "--update")
    ] = False,
    record: Annotated[
        bool, _switch("Make the cases' HTTP requests, and record them.", "--record")
    ] = False,
    watch: Annotated[bool, _switch("Run again whenever a file changes.", "--watch")] = False,
    schema: Annotated[bool, _switch("Print the JSON Schema of case files.", "--schema")] = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a JUnit report too.")
    ] = None,
    timeout: Timeout = None,
    as_json: AsJson = False,
) -> None:
    """Run the saved test cases in files called *.aifn.yaml.

    A case is a call, or several, with the expected outcome. `aifn invoke --save` writes one.

    Examples:
        aifn test
        aifn test tests -k refund --junit report.xml
    """
    from aifn.testing.cases import keys
    from aifn.testing.cases.model import RunOptions
    from aifn.testing.cases.suite import Suite

    if schema:
        console.terminal.print_json(keys.json_schema())
        return
    named, names = _files_and_names(paths or ["."], console.folder)
    if watch and not importlib.util.find_spec("watchfiles"):
        raise Failure("usage", "for --watch, install aifn-kit with its extra `watch`")
    if watch:
        from aifn.testing.watching import run_on_changes

        run_on_changes(console, named, records=record)
    if workers and console.is_tracing:
        raise Failure("usage", "--trace cannot follow several processes; leave out -n")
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


def fuzz(
    console: CommandConsole,
    targets: _Targets = None,
    seconds: _Time = 60,
    examples: _Examples = 2000,
    timeout: _Timeout = 2,
    seed: _Seed = 0,
    strict: Annotated[
        bool, _switch("Fail on warnings, and on any tool that never worked.", "--strict")
    ] = False,
    ignore: _Ignore = None,
    skip: _Skip = None,
    allow: _Allow = None,
    unconfined: _Unconfined = False,
    yes: _Yes = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add each finding to this case file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Look for bugs, with sequences of made-up calls.

    The tools run confined, in a copy of the project and with no network. Where they cannot be
    confined, only read-only tools are called, and those that you name and confirm.

    Examples:
        aifn fuzz billing
        aifn fuzz notes --time 20 --save tests/found.aifn.yaml
    """
    _prepare_hypothesis()
    from aifn.testing.fuzzing import commands
    from aifn.testing.fuzzing.campaign import FuzzOptions

    options = FuzzOptions.among(locals())
    raise typer.Exit(commands.fuzz(console, options, save))


def generate(
    console: CommandConsole,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The new case file.")
    ],
    targets: _Targets = None,
    seconds: _Time = 60,
    examples: _Examples = 2000,
    timeout: _Timeout = 2,
    seed: _Seed = 0,
    ignore: _Ignore = None,
    skip: _Skip = None,
    allow: _Allow = None,
    unconfined: _Unconfined = False,
    yes: _Yes = False,
) -> None:
    """Write test cases that record what the tools do today.

    It explores the tools as `aifn fuzz` does. Then it writes scenarios in which they succeed, and
    a case for each kind of error.

    Example:
        aifn generate billing --output tests/billing.aifn.yaml
    """
    if os.path.lexists(console.folder / output.expanduser()):
        raise Failure("usage", f"{output} exists already; name a new file")
    _prepare_hypothesis()
    from aifn.testing.fuzzing import commands
    from aifn.testing.fuzzing.campaign import FuzzOptions

    options = FuzzOptions.among(locals())
    raise typer.Exit(commands.generate(console, options, output))


def _prepare_hypothesis() -> None:
    if not importlib.util.find_spec("hypothesis_jsonschema"):
        hint = "install aifn-kit with its extra `fuzz`, or pip install hypothesis-jsonschema"
        raise Failure("usage", f"fuzzing needs Hypothesis; {hint}")
    import platformdirs

    # Merely importing it would otherwise leave a cache in the user's project.
    cache = platformdirs.user_cache_path("aifn", appauthor=False) / "hypothesis"
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(cache))
