"""`aifn invoke`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from aifn.cli.completion import complete_item, complete_target
from aifn.cli.shared import AsJson, Save, Timeout, Yes
from aifn.console import output as files
from aifn.console.console import Console
from aifn.console.failures import Failure
from aifn.console.items import apply_items
from aifn.console.preview import preview
from aifn.console.reading import read_arguments
from aifn.console.stopping import checked_timeout
from aifn.functions.base import shape_of
from aifn.functions.results.writer import any_to_json
from aifn.functions.wording import join
from aifn.host.host import unwrap
from aifn.host.hosted import HostedFunction


def invoke(
    console: Console,
    target: Annotated[
        str,
        typer.Argument(
            help="namespace.tool, pkg.module.function or file.py:function.",
            autocompletion=complete_target,
        ),
    ],
    items: Annotated[
        list[str] | None,
        typer.Argument(
            help="Arguments as k=v, k:=json, k=@file or a.b[0]=v. They override --args.",
            autocompletion=complete_item,
            show_default=False,
        ),
    ] = None,
    args: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Read the arguments from a JSON file, or - for stdin."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what the tool would be given; call nothing.")
    ] = False,
    timeout: Timeout = None,
    yes: Yes = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the result to a file."),
    ] = None,
    pdb: Annotated[
        bool, typer.Option("--pdb", help="Open the debugger if the tool fails.")
    ] = False,
    save: Save = None,
    name: Annotated[str | None, typer.Option(help="The name of the saved case.")] = None,
    as_json: AsJson = False,
) -> None:
    """Call a tool, and print its result."""
    checked_timeout(timeout)
    if args and len(args) > 1:
        raise Failure("usage", "--args is given twice; it takes one file")
    if (save and dry_run) or (name and not save):
        raise Failure("usage", "--save keeps a call that is made, and --name names it")
    function = unwrap(console.host.build([console.host.one_tool(target)])[0])
    with console.at_home():
        arguments = read_arguments(args[0], function.limits) if args else {}
        apply_items(arguments, items or (), shape_of(function), function.limits)
        if output and not dry_run:
            files.check_writable(output)
    if dry_run:
        console.show(preview(function, arguments))
        return

    def call() -> Any:
        console.approve(function, arguments, yes)
        with console.calling(function, timeout):
            return console.run(console.invoke(function, arguments, closing=console.host))

    if save:
        from aifn.testing.cases.saving import Saver  # A plain call should not pay for YAML.

        result = Saver(console, save).keep(call, function, arguments, name, timeout)
    else:
        result = call()
    if output:
        _write(console, result, function, output)
    else:
        console.show(result, function)


def _write(console: Console, result: Any, function: HostedFunction, path: Path) -> None:
    try:
        with console.at_home():
            written, rest = files.save(result, function, path)
    except OSError as error:
        if not console.as_json:  # The tool has done its work, so its result must not be lost.
            console.terminal.print_json(any_to_json(result, function.limits))
        raise Failure("output", f"cannot write to {path}: {error.strerror}") from None
    console.terminal.tell(f"wrote {join([str(file) for file in written], 'and')}")
    console.point_out_mismatches(result, function)
    if console.as_json or (isinstance(rest, list) and len(rest) > len(written)):
        console.show({"file": str(path)} if rest is None else rest)
