"""The entry point: the built-in commands, and plugins' commands when they are needed."""

import gc
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Annotated, Any, NoReturn

import typer

from aifn.cli.help import Command, Group
from aifn.cli.plugin_commands import Additions
from aifn.cli.shared import as_command
from aifn.console import processes
from aifn.console.failures import Failure, failure_of
from aifn.console.terminal import Terminal
from aifn.functions.errors import AifnError
from aifn.host.settings import KEYS

BUILT_IN = {
    "list": "listing:list_tools",
    "schema": "schema:schema",
    "invoke": "invoke:invoke",
    "repl": "repl:repl",
    "check": "check:check",
    "tokens": "tokens:tokens",
    "test": "testing:test",
    "snapshot": "contracts:snapshot",
    "diff": "contracts:diff",
    "fuzz": "fuzzing:fuzz",
    "generate": "fuzzing:generate",
    "plugins": "plugins:plugins",
    "new-plugin": "new_plugin:new_plugin",
}
"""Where each command is, so that a run imports only its own."""

_FROM_PLUGINS = {"--mcp": "aifn-mcp", "serve": "aifn-mcp", "chat": "aifn-chat", "eval": "aifn-chat"}
_COMPLETING = "_AIFN_COMPLETE"
_MAKE_CALLS = ("invoke", "repl", "test", "fuzz", "generate")


def _built_in(name: str) -> Any:
    module, _, function = BUILT_IN[name].partition(":")
    return getattr(importlib.import_module(f"aifn.cli.{module}"), function)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"aifn {metadata.version('aifn-kit')}")
        raise typer.Exit


def _top(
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
        callback=_top,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    name = arguments[0] if arguments else None
    warned: set[str] = set()
    additions = Additions(arguments, warned)
    if name in BUILT_IN:
        app.command(name, cls=Command)(_for_these_words(name, arguments, additions, warned))
        return app
    only_lists = {*arguments} <= {"-h", "--help", "--version"} and _COMPLETING not in os.environ
    only = () if only_lists else None
    for each in BUILT_IN:
        app.command(each, cls=Command)(as_command(_built_in(each), warned, {}, only=only))
    if name != "--version":
        for each, command in additions.commands(BUILT_IN).items():
            app.command(each, cls=Command)(command)
    return app


def _for_these_words(
    name: str, arguments: list[str], additions: Additions, warned: set[str]
) -> Callable[..., object]:
    """Give a command only the shared flags that are in use, since each takes Typer time.

    An unknown flag may be a plugin's, a slip to be corrected, or `--help`; those need them all.
    """
    function = _built_in(name)
    own = (each.replace("_", "-") for each in inspect.signature(function).parameters)
    flags = (word.partition("=")[0] for word in arguments if word.startswith("--") or word == "-h")
    used = {flag.removeprefix("--") for flag in flags}
    if used <= {*KEYS, "profile", "json", *own}:
        return as_command(function, warned, {}, only=used)
    plugin_flags = additions.flags
    additions.restore_environment()
    return as_command(function, warned, plugin_flags, makes_calls=name in _MAKE_CALLS)


def run() -> NoReturn:
    """Run the command line."""
    processes.open_missing_streams()
    processes.watch_for_death()
    arguments = sys.argv[1:]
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
    if missing and (plugin := _FROM_PLUGINS.get(missing[1])):
        message = f"{missing[1]} needs the plugin {plugin}, from plugins/ in aifn's repository"
    return Failure("usage", f"{message}{where}")


def _report(failure: Failure, as_json: bool) -> int:
    failure.report(Terminal.as_it_is(), as_json=as_json)
    return failure.exit_code
