"""`aifn invoke` and `aifn repl`: the commands that call a tool for a person."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aifn.cli.completion import complete_item, complete_target
from aifn.cli.shared import AsJson, Save, Targets, Timeout, Yes
from aifn.common.errors import text_for_model
from aifn.common.wording import join
from aifn.console import output as files
from aifn.console.console import CommandConsole
from aifn.console.describing import preview
from aifn.console.failures import Failure
from aifn.console.items import apply_items, read_arguments
from aifn.console.outcome import Outcome
from aifn.console.stopping import checked_timeout
from aifn.functions.declaration import shape_of
from aifn.functions.exchange import Exchange
from aifn.functions.results.result_type import any_to_json
from aifn.host.hosted import HostedFunction
from aifn.schema.shape import Shape

if TYPE_CHECKING:
    from aifn.console.pasted import Pasted


class Invocation:
    """A target's tool, or the one that a pasted call names."""

    def __init__(
        self, console: CommandConsole, target: str, dialect: str | None, call: str | None
    ) -> None:
        host = console.host
        self._console = console
        self._dialect = None if dialect is None else host.dialects.get(dialect)
        self._pasted: Pasted | None = None
        self._given: dict[str, Any] = {}
        if call is None:
            self.function = host.own_scope.function(target)
            return
        from aifn.console import pasted  # A plain call should not pay for the dialects.

        with console.at_home():
            self._pasted = pasted.read_pasted(call, target, host, self._dialect)
        scope = host.own_scope
        built = scope.build_one(self._pasted.tool)
        others = map(scope.build_one, host.tools_of([target]))
        scope.check_overrides(itertools.chain([built], others))
        self.function = built.unwrap()

    def arguments(self, file: str | None, items: list[str]) -> dict[str, Any]:
        """Read the arguments, and give them in the form of the tool's own schema."""
        function, dialect, limits = self.function, self._dialect, self.function.limits
        shape = Shape.of(dialect.parameters(function)) if dialect else shape_of(function)
        with self._console.at_home():
            if self._pasted:
                self._given = self._pasted.call.read_arguments(limits)
            elif file is not None:
                self._given = read_arguments(file, limits)
            apply_items(self._given, items, shape, limits)
        return dialect.restore(self._given, function) if dialect else self._given

    def show_reply(self, result: Any) -> None:
        """Write the message that takes a result back to the model."""
        assert self._pasted, "only a pasted call has a reply"
        self._console.show(self._pasted.wire.reply(self._pasted.call, result, self.function))
        self._console.point_out_mismatches(result, self.function)

    @contextlib.contextmanager
    def explaining_failure(self, *, as_reply: bool) -> Iterator[None]:
        """For a pasted call that fails, write the model's reply, and name a dialect that fits."""
        console, pasted = self._console, self._pasted
        try:
            yield
        except BaseException as error:
            failure = console.failure_of(error)
            if pasted is None or failure.kind not in ("arguments", "tool", "result"):
                raise
            if as_reply and not console.as_json:
                text = console.secrets.conceal(text_for_model(error))
                console.show(pasted.wire.error_reply(pasted.call, text))
            is_unexplained = failure.kind == "arguments" and self._dialect is None
            if is_unexplained and (
                name := pasted.likely_dialect(self._given, self.function, console.host)
            ):
                hint = f"if the model was given the {name} schema, pass --dialect {name}"
                raise replace(failure, message=f"{failure.message}; {hint}") from None
            raise


def invoke(
    console: CommandConsole,
    target: Annotated[
        str,
        typer.Argument(
            help="The tool, such as billing.refund or tools.py:refund.",
            autocompletion=complete_target,
        ),
    ],
    items: Annotated[
        list[str] | None,
        typer.Argument(
            help="Arguments such as sku=A1, note:=null (JSON), body=@letter.txt (a file) or "
            "lines[0].sku=A1. They override --args.",
            autocompletion=complete_item,
            show_default=False,
        ),
    ] = None,
    args: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Read the arguments from a JSON file, or - for stdin."),
    ] = None,
    call: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Run a tool call pasted from a provider's log, or - for stdin."
        ),
    ] = None,
    dialect: Annotated[
        str | None, typer.Option(metavar="NAME", help="Read the arguments in a provider's format.")
    ] = None,
    reply: Annotated[
        bool, typer.Option("--reply", help="With --call, print the message for the model.")
    ] = False,
    raw: Annotated[
        bool,
        typer.Option(
            "--raw", help="Send an MCP tool the arguments unchecked; print its whole result."
        ),
    ] = False,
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
    name: Annotated[
        str | None, typer.Option(metavar="TEXT", help="With --save, the case's name.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Call a tool, and print its result.

    Examples:
        aifn invoke billing.refund order_id=7 amount=19.90
        aifn invoke billing.refund --args args.json --save billing.aifn.yaml
    """
    checked_timeout(timeout)
    _refuse_clashes(
        {
            "give only one file of arguments, with --args or --call": len(args or ()) + bool(call)
            > 1,
            "--save cannot go with --dry-run, and --name needs --save": (save and dry_run)
            or (name and not save),
            "--raw cannot go with --output, --reply or --dry-run": raw
            and (output or reply or dry_run),
            "--output would replace the file that --save writes": save and save == output,
            "--reply needs --call, and cannot go with --output or --dry-run": reply
            and (not call or output or dry_run),
        }
    )
    request = Invocation(console, target, dialect, call)
    function = request.function
    with request.explaining_failure(as_reply=reply):
        arguments = request.arguments(args[0] if args else None, items or [])
        if dry_run:
            console.show(preview(function, arguments, console.secrets))
            return
        if output:
            files.refuse_case_file(console.folder / output)
            files.check_writable(console.folder / output)
        outcome = Outcome(function, arguments, exchange=Exchange(is_checked=not (raw or save)))
        if raw and not outcome.function.is_mcp:
            message = f"--raw works only with MCP tools, and {function.target} is not one"
            raise Failure("usage", message)
        _call(console, outcome, timeout, yes, save, name)
        if raw:
            _show_raw(console, outcome)
            return
        result = outcome.unwrap()
    if output:
        _write(console, result, function, output)
    elif reply:
        request.show_reply(result)
    else:
        console.show(result, function)
        _warn_of_truncation(console, result, function)


def _warn_of_truncation(console: CommandConsole, result: Any, function: HostedFunction) -> None:
    if console.terminal.is_heard and not isinstance(result, int | float | None):
        from aifn.testing.tokens import truncation

        if warning := truncation(result, function.limits):
            console.terminal.tell(warning, "warning")  # `warn` would search it all for secrets.


def _refuse_clashes(rules: dict[str, object]) -> None:
    for message, is_broken in rules.items():
        if is_broken:
            raise Failure("usage", message)


def _call(
    console: CommandConsole,
    outcome: Outcome,
    timeout: float | None,
    yes: bool,
    file: Path | None,
    name: str | None,
) -> None:
    """Make the call, and save it in a file, also if it is refused or the tool raises."""
    scope = console.host.own_scope
    if file is None:
        console.call_attended(outcome, timeout, yes, closing=scope, keeps_arguments=False)
        return
    from aifn.testing.cases.saving import Saver  # A plain call should not pay for YAML.

    saver = Saver(console, file)
    console.call_attended(outcome, timeout, yes, closing=scope)
    try:
        if outcome.can_be_saved:
            saver.save([outcome], scope.settings, name, timeout)
    except Failure:
        if not (console.as_json or outcome.error):  # The tool's result must not be lost.
            console.show(outcome.result, outcome.function)
        raise


def _show_raw(console: CommandConsole, outcome: Outcome) -> None:
    """Print the reply, also if it says `isError`, which then decides the exit code."""
    if outcome.exchange.reply is not None and not (outcome.error and console.as_json):
        console.show(outcome.exchange.reply)
    outcome.unwrap()


def _write(console: CommandConsole, result: Any, function: HostedFunction, path: Path) -> None:
    result = console.secrets.without_credentials(result)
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


def repl(
    console: CommandConsole, targets: Targets = None, timeout: Timeout = None, yes: Yes = False
) -> None:
    """Call tools at a prompt, with completion. Your edits are reloaded.

    If standard input is not a terminal, its lines are run as a script.

    Example:
        aifn repl billing.py
    """
    from aifn.repl.script import hold_session  # No other command should pay for this import.

    raise typer.Exit(hold_session(console, targets or [], checked_timeout(timeout), yes))
