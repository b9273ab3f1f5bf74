"""What every command has in common: the shared flags, help, completion and one way to fail."""

import contextlib
import functools
import inspect
import os
import re
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup

from aifn.common.errors import AifnError, raised_by_tool
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.items import text_pairs, typed_pairs
from aifn.console.protocol import Console
from aifn.console.terminal import Terminal, output_diverted
from aifn.functions.declaration import shape_of
from aifn.functions.threads import CallingThread
from aifn.host.host import Host
from aifn.host.settings import NAMES, TABLES, Settings

SETTINGS = "Settings (also keys of [tool.aifn] in pyproject.toml, or of aifn.toml)"
MORE_SETTINGS = "Less common settings"
_WIDEST_NAME = 26

AsJson = Annotated[
    bool, typer.Option("--json", help="Print one JSON object, for success and failure alike.")
]
Timeout = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="Stop a call after this long.")
]
Save = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Save test cases in this NAME.aifn.yaml.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Approve a tool that requires approval.")]

_FLAGS = {
    "bind": ("NAME=VALUE", "Hide a parameter from the model, and always give it this value."),
    "provide": (
        "NAME=MODULE:ATTR",
        "Inject an object, or a factory's result, into the parameter with this name or type. "
        "Use it for a fake, such as a test database.",
    ),
    "patch": (
        "NAME=MODULE:ATTR",
        "Replace a module's attribute, such as app.db.connect, with a fake.",
    ),
    "context": (
        "KEY=VALUE",
        "Set a value for parameters marked FromContext. It is converted to their type.",
    ),
    "profile": ("NAME", "Use the settings in [tool.aifn.profiles.NAME]."),
    "mcp-config": ("FILE", "Use the servers in an MCP client's file, such as .mcp.json."),
    "message": ("ROLE:TEXT", "Add a chat message that tools can read with current_context()."),
    "option": ("KEY=VALUE", "Set a chat option that tools can read with current_context()."),
    "binder": ("NAME", "Use a plugin's rule for which parameters to hide and fill."),
    "arg-marshaller": ("NAME", "Use a plugin's way of repairing arguments before validation."),
    "result-marshaller": (
        "NAME",
        "Use a plugin's way of turning a result into what the model reads.",
    ),
    "plugin": ("MODULE|FILE", "Load a plugin that is not installed."),
    "disable": ("NAME", "Do not load this plugin."),
    "limit": ("NAME=N", "Change a size limit: max_bytes, max_depth or max_items."),
}
_TRACE = typer.Option(
    "--trace",
    help="Show each message to or from an MCP server, with secrets masked.",
    rich_help_panel=SETTINGS,
    show_default=False,
)
_LESS_COMMON = ("message", "option", "binder", *NAMES, "plugin", "disable", "limit")
_FOR_CALLS = ("context", "message", "option", "arg-marshaller", "limit")
"""Every command accepts these, but the help of one that calls no tool leaves them out."""


class Command(TyperCommand):
    """Shows a command's examples and its own flags first, and then the shared settings."""

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        _write_docstring(self.help, formatter)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        arguments = [each for each in arguments if not each.hidden]
        return [*(_name(a) if a.required else f"[{_name(a)}]" for a in arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        titles = ("Arguments", "Options", SETTINGS, MORE_SETTINGS)
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in titles}
        for each in self.get_params(ctx):
            row = each.get_help_record(ctx)
            if row and isinstance(each, TyperArgument):
                sections["Arguments"].append((_name(each), row[1].removesuffix("[required]")))
            elif row:
                title = getattr(each, "rich_help_panel", None) or "Options"
                sections.setdefault(title, []).append(row)
        for title, rows in sections.items():
            _write_section(title, rows, formatter)


class Group(TyperGroup):
    """Shows the commands of `aifn` itself, each with the whole first line of its help."""

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        _write_docstring(self.help, formatter)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        rows = [
            (name, inspect.cleandoc(command.help or "").partition("\n")[0])
            for name, command in self.commands.items()
            if not command.hidden
        ]
        _write_section("Commands", rows, formatter)


def _name(argument: TyperArgument) -> str:
    name = (argument.metavar or argument.name or "").upper()
    return name if argument.nargs == 1 else f"{name}..."


def _write_docstring(docstring: str | None, formatter: Any) -> None:
    """Wrap each paragraph, except that examples stay as they are, so that they can be copied."""
    text = inspect.cleandoc(docstring or "").partition("\f")[0].strip()  # Typer hides the rest.
    for paragraph in filter(None, text.split("\n\n")):
        formatter.write_paragraph()
        if paragraph.startswith("Example"):
            formatter.write(paragraph.replace("\n    ", "\n  ") + "\n")
        else:
            formatter.write_text(paragraph)


def _write_section(title: str, rows: list[tuple[str, str]], formatter: Any) -> None:
    if rows:
        with formatter.section(title):
            formatter.write_dl(rows, col_max=_WIDEST_NAME)


def complete_target(incomplete: str) -> list[str]:
    """Offer namespaces and files, and their tools once the dot or colon is typed."""
    return _completions(lambda host: _targets(host, incomplete))


def _targets(host: Host, incomplete: str) -> Iterator[str]:
    yield from (namespace.name for namespace in host.targets.namespaces())
    yield from host.settings.tools
    folder = incomplete[: incomplete.rfind("/") + 1]
    yield from (folder + file.name for file in Path(folder or ".").glob("*.py"))
    # Nothing is imported until its whole name has been typed.
    holder = re.fullmatch(r"(.+?)[.:]\w*", incomplete)
    if holder:
        yield from (tool.target for tool in host.targets.find(holder[1]).tools)


def complete_item(ctx: typer.Context, incomplete: str) -> list[str]:
    """Offer the keys of the tool that was named, and a key's choices."""
    target = ctx.params.get("target") or next(iter(ctx.args), None)
    return _completions(lambda host: _items(host, target, incomplete)) if target else []


def _items(host: Host, target: str, incomplete: str) -> Iterator[str]:
    shape = shape_of(host.own_scope.build(host.targets.find(target).tools)[0].unwrap())
    key, equals, _ = incomplete.partition("=")
    if equals:
        yield from (f"{key}={choice}" for choice in shape.child(key).choices)
    else:
        yield from (f"{name}=" for name in shape.properties)


def _completions(offer: Callable[[Host], Iterator[str]]) -> list[str]:
    """Gather offers until anything goes wrong. A shell has no place to show an error."""
    offers: list[str] = []
    with (
        output_diverted(),
        Path(os.devnull).open("w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
        contextlib.suppress(AifnError, OSError),
    ):
        offers.extend(offer(Host(Settings.load(), worker=CallingThread(), warn=lambda _: None)))
    return offers


Targets = Annotated[
    list[str] | None,
    typer.Argument(
        help="Tools, modules, files, classes or servers. By default, the setting `tools`.",
        autocompletion=complete_target,
        show_default=False,
    ),
]


def as_command(
    function: Callable[..., Any],
    warned: set[str],
    plugin_flags: Mapping[str, tuple[str, str]],
    only: Collection[str] | None = None,
    *,
    makes_calls: bool = True,
) -> Callable[..., Any]:
    """Give Typer a command. One that takes a `Console` gets that, and the shared flags."""
    hints = typing.get_type_hints(function, {**_globals(function), "Console": Console}, {}, True)
    written = inspect.signature(function).parameters.values()
    parameters = [p.replace(annotation=hints.get(p.name, p.annotation)) for p in written]
    slot = next((p.name for p in parameters if p.annotation in (Console, CommandConsole)), None)
    if slot is None and not inspect.iscoroutinefunction(function):
        return function
    flags = {**_FLAGS, **plugin_flags}
    names = [name for name in flags if slot and (only is None or name in only)]
    shared = [_flag(name, *flags[name], makes_calls=makes_calls) for name in names]
    if slot and only is None and "trace" not in (*hints, *plugin_flags):
        shared.append(_parameter("trace", bool, _TRACE))

    @functools.wraps(function)
    def command(**given: Any) -> None:
        values = {f.name.removeprefix("aifn_"): given.pop(f.name, None) for f in shared}
        terminal = Terminal.take_over() if slot else Terminal.of_current_streams()
        settings: dict[str, Any] = {}
        console = CommandConsole(terminal, settings)
        console.as_json, console.warned = bool(given.get("as_json")), warned
        if "trace" not in plugin_flags and values.pop("trace", None):
            console.trace_to(terminal)
        try:
            with console.as_command():
                settings |= _settings(values, plugin_flags)
                result = function(**given, **({slot: console} if slot else {}))
                if inspect.isawaitable(result):
                    console.run(result)
        except BaseException as error:
            raise typer.Exit(_exit_code(error, console, debug=bool(given.get("pdb")))) from None
        if terminal.has_lost_output:
            raise typer.Exit(1)

    own = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters if p.name != slot]
    command.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    command.__annotations__ = {
        p.name: p.annotation for p in own + shared if p.annotation is not p.empty
    }
    del command.__wrapped__
    return command


def _flag(name: str, metavar: str, text: str, *, makes_calls: bool) -> inspect.Parameter:
    kind: Any = str if name in (*NAMES, "profile") else list[str]
    option = typer.Option(
        f"--{name}",
        metavar=metavar,
        help=text,
        rich_help_panel=MORE_SETTINGS if name in _LESS_COMMON else SETTINGS,
        show_default=False,
        hidden=name in _FOR_CALLS and not makes_calls,
    )
    return _parameter(name, kind, option)


def _parameter(name: str, kind: Any, option: object) -> inspect.Parameter:
    return inspect.Parameter(
        f"aifn_{name.replace('-', '_')}",
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def _globals(function: Callable[..., Any]) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", {})


def _settings(flags: dict[str, Any], plugin_flags: Collection[str]) -> dict[str, Any]:
    names = {name.replace("-", "_"): name for name in (*TABLES, *plugin_flags)}
    given = {
        names.get(k, k): _pairs(k, v) if k in names else v
        for k, v in flags.items()
        if v is not None
    }
    if "context" in given:
        given["context"] = text_pairs(given["context"])
    if "option" in given:
        given["option"] = typed_pairs(given["option"])
    return given


def _pairs(flag: str, texts: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not key or not equals:  # The text is left out, since it may be the secret itself.
            raise Failure("usage", f"--{flag} takes NAME=VALUE")
        if key in pairs:
            raise Failure("usage", f"--{flag} {key} is given twice")
        pairs[key] = value
    return pairs


def _exit_code(error: BaseException, console: CommandConsole, *, debug: bool) -> int:
    if not raised_by_tool(error):
        if isinstance(error, typer.Exit):
            return error.exit_code
        if isinstance(error, typer.TyperException | typer.Abort):
            raise error
    failure = console.report(error)
    if debug and failure.exception and failure.exception.__traceback__:
        import pdb

        pdb.post_mortem(failure.exception.__traceback__)
    console.limit_wait_at_exit()
    return failure.exit_code
