"""`aifn invoke` and `aifn repl`: the commands that call a tool for a person."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from aifn.cli.shared import AsJson, Save, Targets, Timeout, Yes, complete_item, complete_target
from aifn.common.errors import ArgumentError, TargetError, text_for_model
from aifn.common.wording import join, suggest_or_list
from aifn.console import output as files
from aifn.console.console import CommandConsole
from aifn.console.describing import preview
from aifn.console.failures import Failure
from aifn.console.items import apply_items, naming_file, read_arguments, read_bytes
from aifn.console.outcome import Outcome
from aifn.console.stopping import checked_timeout
from aifn.functions.declaration import shape_of
from aifn.functions.exchange import Exchange
from aifn.functions.results.result_type import any_to_json
from aifn.host.collecting import Tool, pick
from aifn.host.host import Host
from aifn.host.hosted import HostedFunction
from aifn.schema import text as json_text
from aifn.schema.shape import Shape
from aifn.schema.text import Limits
from aifn.schema.validate import JsonValidator
from aifn.testing.tokens import truncation

if TYPE_CHECKING:
    from aifn.dialects import Dialect, ToolCall, Wire

_Call = tuple["Wire", "ToolCall"]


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
    file_count = len(args or ()) + bool(call)
    _refuse_first(
        (file_count > 1, "give only one file of arguments, with --args or --call"),
        (save and dry_run, "--save cannot go with --dry-run"),
        (name and not save, "--name needs --save"),
        (raw and (output or dry_run), "--raw cannot go with --output or --dry-run"),
        (raw and reply, "--raw cannot go with --reply"),
        (save and save == output, "--output would replace the file that --save writes"),
        (reply and not call, "--reply needs --call"),
        (reply and (output or dry_run), "--reply cannot go with --output or --dry-run"),
    )
    form = None if dialect is None else console.host.dialects.get(dialect)
    pasted = None if call is None else PastedCall(console, call, target, form)
    function = pasted.function if pasted else console.host.own_scope.function(target)
    with pasted.explaining_failure(as_reply=reply) if pasted else contextlib.nullcontext():
        with console.in_start_folder():
            given = pasted.read_arguments() if pasted else {}
            if args:
                given = read_arguments(args[0], function.limits)
            arguments = _with_items(given, items or [], function, form)
        if dry_run:
            console.show(preview(function, arguments, console.secrets))
            return
        if output:
            files.refuse_case_file(console.folder / output)
            files.check_writable(console.folder / output)
        outcome = Outcome(function, arguments, exchange=Exchange(is_checked=not (raw or save)))
        if raw and not function.is_mcp:
            message = f"--raw works only with MCP tools, and {function.target} is not one"
            raise Failure("usage", message)
        _call(console, outcome, timeout, yes, save, name)
        if raw:
            _show_raw(console, outcome)
            return
        result = outcome.unwrap()
    if output:
        _write(console, result, function, output)
    elif pasted and reply:
        pasted.show_reply(result)
    else:
        console.show(result, function)
        _warn_of_truncation(console, result, function)


def _refuse_first(*clashes: tuple[object, str]) -> None:
    for is_present, message in clashes:
        if is_present:
            raise Failure("usage", message)


def _with_items(
    given: dict[str, Any], items: list[str], function: HostedFunction, dialect: "Dialect | None"
) -> dict[str, Any]:
    """Apply items to the arguments, and return them in the form of the tool's own schema."""
    shape = Shape.of(dialect.parameters(function)) if dialect else shape_of(function)
    apply_items(given, items, shape, function.limits)
    return dialect.restore(given, function) if dialect else given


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
        with console.in_start_folder():
            written, rest = files.save(result, function, path)
    except OSError as error:
        if not console.as_json:  # The tool has done its work, so its result must not be lost.
            console.terminal.print_json(any_to_json(result, function.limits))
        raise Failure("output", f"cannot write to {path}: {error.strerror}") from None
    console.terminal.tell(f"wrote {join([str(file) for file in written], 'and')}")
    console.warn_of_mismatches(result, function)
    if console.as_json or (isinstance(rest, list) and len(rest) > len(written)):
        console.show({"file": str(path)} if rest is None else rest)


def _warn_of_truncation(console: CommandConsole, result: Any, function: HostedFunction) -> None:
    warning = truncation(result, function.limits) if console.terminal.is_output_open else None
    if warning:
        console.terminal.tell(warning, "warning")  # `warn` would search it all for secrets.


def repl(
    console: CommandConsole, targets: Targets = None, timeout: Timeout = None, yes: Yes = False
) -> None:
    """Call tools at a prompt, with completion. Your edits are reloaded.

    If standard input is not a terminal, its lines are run as a script.

    Example:
        aifn repl billing.py
    """
    from aifn.repl import run_session  # No other command should pay for this import.

    raise typer.Exit(run_session(console, targets or [], checked_timeout(timeout), yes))


class PastedCall:
    """For `--call`: the one call in a provider's log that is for a tool of some target."""

    def __init__(
        self, console: CommandConsole, source: str, target: str, dialect: "Dialect | None"
    ) -> None:
        self._console, self._dialect = console, dialect
        self._arguments: dict[str, Any] = {}
        with console.in_start_folder():
            calls = _read_calls(source, console.host, dialect)
            tools = console.host.tools_of([target])
        self._wire, self._call, tool = _only_call(calls, tools, target)
        scope = console.host.own_scope
        built = scope.build_one(tool)
        scope.check_overrides(itertools.chain([built], map(scope.build_one, tools)))
        self.function = built.unwrap()

    def read_arguments(self) -> dict[str, Any]:
        """Return the arguments as the model wrote them."""
        self._arguments = self._call.read_arguments(self.function.limits)
        return self._arguments

    def show_reply(self, result: Any) -> None:
        """Write the message that takes a result back to the model."""
        self._console.show(self._wire.reply(self._call, result, self.function))
        self._console.warn_of_mismatches(result, self.function)

    @contextlib.contextmanager
    def explaining_failure(self, *, as_reply: bool) -> Iterator[None]:
        """If the call fails, write the model's reply, and name a dialect that would fit."""
        console = self._console
        try:
            yield
        except BaseException as error:
            failure = console.failure_of(error)
            if as_reply and not console.as_json and failure.kind in ("arguments", "tool", "result"):
                text = console.conceal(text_for_model(error))
                console.show(self._wire.error_reply(self._call, text))
            name = failure.kind == "arguments" and self._dialect is None and self._likely_dialect()
            if name:
                hint = f"if the model was given the {name} schema, pass --dialect {name}"
                raise replace(failure, message=f"{failure.message}; {hint}") from None
            raise

    def _likely_dialect(self) -> str | None:
        """Name a dialect of this provider's in whose special form the arguments are."""
        dialects = self._console.host.dialects.all()
        for dialect in (each for each in dialects if type(each.wire) is type(self._wire)):
            schema, _ = dialect.assess(self.function)
            with contextlib.suppress(ArgumentError):
                is_special = dialect.restore(self._arguments, self.function) != self._arguments
                if is_special and schema and JsonValidator(schema).is_valid(self._arguments):
                    return dialect.name
        return None


def _read_calls(source: str, host: Host, dialect: "Dialect | None") -> list[_Call]:
    from aifn.dialects.dialect import calls_in

    wires = [each.wire for each in (dialect, *host.dialects.all()) if each]
    data = read_bytes(source, Limits(**host.settings.limits))
    with naming_file(source):
        pasted = json_text.parse(json_text.decode(data), refuse_duplicates=True)
        calls = list(calls_in(pasted, wires))
        if not calls:
            raise ArgumentError(
                "there is no tool call in it, in the format of any dialect; "
                "give just the arguments with --args"
            )
    return calls


def _only_call(calls: list[_Call], tools: list[Tool], target: str) -> "tuple[Wire, ToolCall, Tool]":
    found = [(wire, call, tool) for wire, call in calls if (tool := pick(tools, call.name, target))]
    if not found:
        name = calls[0][1].name
        hint = suggest_or_list(name, [tool.name for tool in tools])
        raise TargetError(f"the call is for {name!r}, and {target} has no such tool{hint}")
    if len(found) > 1:
        names = list(dict.fromkeys(call.name for _, call, _ in found))
        fix = "name one tool, or keep one call" if names[1:] else "keep one call"
        raise Failure("usage", f"there are {len(found)} calls, for {join(names, 'and')}; {fix}")
    return found[0]
