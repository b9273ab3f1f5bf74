"""The entry point: the built-in commands, and plugins' commands when they are needed."""

import gc
import importlib
import inspect
import itertools
import os
import re
import sys
from collections.abc import Callable, Collection
from functools import cached_property
from importlib import metadata
from typing import Annotated, Any, NoReturn

import typer

from aifn.cli.shared import Command, Group, as_command
from aifn.common.errors import AifnError, HostError, LoadError
from aifn.console import processes
from aifn.console.failures import Failure, failure_of
from aifn.console.terminal import Terminal, output_diverted
from aifn.functions.threads import CallingThread
from aifn.host.host import Host
from aifn.host.settings import KEYS, Settings
from aifn.host.strategies import Offer, choose, offers_of

BUILT_IN = {
    "init": "init:init",
    "list": "listing:list_tools",
    "schema": "listing:schema",
    "invoke": "invoke:invoke",
    "repl": "invoke:repl",
    "check": "check:check",
    "tokens": "listing:tokens",
    "test": "testing:test",
    "snapshot": "check:snapshot",
    "diff": "check:diff",
    "fuzz": "testing:fuzz",
    "generate": "testing:generate",
    "plugins": "plugins:plugins",
    "new-plugin": "plugins:new_plugin",
}
"""Where each command is, so that a run imports only its own."""

_PLUGIN_NEEDED_FOR = {
    "--mcp": "aifn-mcp",
    "serve": "aifn-mcp",
    "chat": "aifn-chat",
    "eval": "aifn-chat",
}
_COMPLETING = "_AIFN_COMPLETE"
_MAKE_CALLS = ("invoke", "repl", "test", "fuzz", "generate")


class PluginCommands:
    """The commands and flags that plugins add, which the parser needs before it can run."""

    def __init__(self, arguments: list[str]) -> None:
        self.warned: set[str] = set()
        """The warnings given so far, which the command is not to repeat."""
        self._arguments = arguments
        is_command = arguments and not arguments[0].startswith("-")
        self._wanted = arguments[0] if is_command else None

    def restore_environment(self) -> None:
        """Take away the `env` of this folder's project, since the command may run another's."""
        if self._host:
            self._host.own_scope.environment.restore()

    @cached_property
    def _host(self) -> Host | None:
        try:
            with output_diverted():
                return Host(_settings(self._arguments), worker=CallingThread(), warn=self._warn)
        except HostError as error:
            if self._wanted and not {"-h", "--help"} & {*self._arguments}:
                raise
            self._warn(str(error))
            return None

    def _warn(self, message: str) -> None:
        if message not in self.warned:
            self.warned.add(message)
            Terminal.of_current_streams().tell(message, "warning")

    @cached_property
    def flags(self) -> dict[str, tuple[str, str]]:
        """The placeholder and help of each plugin's flag."""
        with output_diverted():
            answers = list(self._host.plugins.answers("aifn_flag")) if self._host else []
        are_flags = ((p.name, a) for p, a in answers if isinstance(a, tuple) and len(a) == 2)
        return {name: texts for name, texts in are_flags if name not in KEYS}

    def commands(self, built_in: Collection[str]) -> dict[str, Callable[..., Any]]:
        """Return the commands by name. Only the one that was asked for can fail the run."""
        host = self._host
        if host is None:
            return {}
        with output_diverted():
            offers, wanted = offers_of(host.plugins, "aifn_commands"), self._wanted
            if wanted and any(offer.goes_by(wanted) for offer in offers):
                chosen = choose("command", wanted, offers, host.plugins)
                return {wanted: self._checked(chosen, host)}
            commands = {}
            for offer in offers:
                is_taken = offer.name in built_in or sum(o.name == offer.name for o in offers) > 1
                try:
                    name = offer.qualified_name if is_taken else offer.name
                    commands[name] = self._checked(offer, host)
                except LoadError as error:
                    self._warn(str(error))
            return commands

    def _checked(self, offer: Offer, host: Host) -> Callable[..., Any]:
        """Let Typer try a command by itself, so that one it cannot read spoils no other."""

        def build() -> Callable[..., Any]:
            command = as_command(offer.function, self.warned, self.flags)
            trial = typer.Typer(add_completion=False)
            trial.command(offer.name)(command)
            typer.main.get_command(trial)
            return command

        return host.plugins.guarded(offer.plugin, f"in command {offer.name}", build)


def _settings(arguments: list[str]) -> Settings:
    """Read the flags that decide which plugins there are, before a command can parse them."""
    words = [part for word in arguments for part in word.split("=", 1)]
    values: dict[str, list[str]] = {"--plugin": [], "--disable": [], "--profile": []}
    for flag, value in itertools.pairwise(words):
        values.get(flag, []).append(value)
    profile = next(reversed(values["--profile"]), None)
    return Settings.load(profile, plugin=values["--plugin"], disable=values["--disable"])


def _built_in(name: str) -> Any:
    module, _, function = BUILT_IN[name].partition(":")
    return getattr(importlib.import_module(f"aifn.cli.{module}"), function)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"aifn {metadata.version('aifn-kit')}", flush=True)
        raise typer.Exit


def _main_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Test the tools that you give to language models, without a model or a server.

    Most commands take a TARGET: one tool (billing.refund), a module or file of tools (billing,
    billing.py), or an MCP server that is named with --mcp. `aifn COMMAND --help` says more.

    Examples:
        aifn list billing.py
        aifn invoke billing.refund order_id=7 amount=19.90 --save billing.aifn.yaml
        aifn test
    """


def _build_app(arguments: list[str]) -> typer.Typer:
    """Register only the command that was named, if that is built in: plugins cost time to ask."""
    app = typer.Typer(
        cls=Group,
        callback=_main_options,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    name = arguments[0] if arguments else None
    from_plugins = PluginCommands(arguments)
    if name in BUILT_IN:
        app.command(name, cls=Command)(_with_flags_in_use(name, arguments, from_plugins))
        return app
    only_lists = {*arguments} <= {"-h", "--help", "--version"} and _COMPLETING not in os.environ
    only = () if only_lists else None
    for each in BUILT_IN:
        command = as_command(_built_in(each), from_plugins.warned, {}, only=only)
        app.command(each, cls=Command)(command)
    if name != "--version":
        for each, command in from_plugins.commands(BUILT_IN).items():
            app.command(each, cls=Command)(command)
    return app


def _with_flags_in_use(
    name: str, arguments: list[str], from_plugins: PluginCommands
) -> Callable[..., object]:
    """Give a command only the shared flags that are in use, since each takes Typer time.

    An unknown flag may be a plugin's, a slip to be corrected, or `--help`; those need them all.
    """
    function = _built_in(name)
    if name == "init":  # It loads no tools, so no setting applies.
        return as_command(function, from_plugins.warned, {}, only=())
    own = (each.replace("_", "-") for each in inspect.signature(function).parameters)
    flags = (word.partition("=")[0] for word in arguments if word.startswith("--") or word == "-h")
    used = {flag.removeprefix("--") for flag in flags}
    if used <= {*KEYS, "profile", "json", *own}:
        return as_command(function, from_plugins.warned, {}, only=used)
    plugin_flags = from_plugins.flags
    from_plugins.restore_environment()
    return as_command(function, from_plugins.warned, plugin_flags, makes_calls=name in _MAKE_CALLS)


def run() -> NoReturn:
    """Run the command line."""
    processes.open_missing_streams()
    processes.write_utf8()
    processes.watch_for_death()
    arguments = sys.argv[1:]
    del sys.argv[1:]  # The user's code may parse them as its own.
    wants_json = "--json" in arguments
    if arguments and arguments[0] in BUILT_IN and arguments[0] != "repl":
        # These commands end soon, so full garbage collections can be rare. On a large input they
        # would take a third of the time, and find nothing.
        gc.set_threshold(2000, 10, 1000)
    try:
        app = _build_app(arguments)
        code: Any = app(arguments or ["--help"], prog_name="aifn", standalone_mode=False)
        code = code if arguments else 2
    except typer.Abort:
        code = Failure("interrupted", "interrupted").exit_code
    except typer.TyperException as error:
        code = _report(_usage_failure(error), wants_json)
    except (AifnError, KeyboardInterrupt) as error:
        code = _report(failure_of(error), wants_json)
    except OSError as error:  # From `--help` or `--version`; a command reports its own.
        code = _report(Failure("output", f"cannot write: {error.strerror}"), as_json=False)
        processes.exit_at_once(code)
    sys.exit(code if isinstance(code, int) else 0)


def _usage_failure(error: Any) -> Failure:
    context = getattr(error, "ctx", None)
    where = f"\nSee: {context.command_path} --help" if context else ""
    message = error.format_message()
    missing = re.match(r"No such (?:command|option):? '?([\w-]+)", message)
    if missing and missing[1] in _PLUGIN_NEEDED_FOR:
        plugin = _PLUGIN_NEEDED_FOR[missing[1]]
        message = f"{missing[1]} needs the plugin {plugin}, from plugins/ in aifn's repository"
    return Failure("usage", f"{message}{where}")


def _report(failure: Failure, as_json: bool) -> int:
    failure.report(Terminal.of_current_streams(), as_json=as_json)
    return failure.exit_code
