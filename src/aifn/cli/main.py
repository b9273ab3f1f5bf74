"""The entry point: the built-in commands, and plugins' commands when they are needed."""

import importlib
import inspect
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Annotated, Any, NoReturn

import typer

from aifn.cli.help import Group, presentation
from aifn.cli.plugin_commands import Additions
from aifn.cli.shared import as_command
from aifn.console import process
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
    """Test the tools that you give to language models, without a model or a server."""


def _build_app(arguments: list[str]) -> typer.Typer:
    """Register only the command that was named, if that is built in: plugins cost time to ask."""
    app = typer.Typer(
        cls=Group,
        callback=_top,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    name = arguments[0] if arguments else None
    warned: set[str] = set()
    additions = Additions(arguments, warned)
    if name in BUILT_IN:
        app.command(name, **presentation(name))(
            _for_these_words(_built_in(name), arguments, additions, warned)
        )
        return app
    for each in BUILT_IN:
        app.command(each, **presentation(each))(as_command(_built_in(each), warned, {}))
    for each, command in additions.commands(BUILT_IN).items() if name != "--version" else ():
        app.command(each, **presentation(each))(command)
    return app


def _for_these_words(
    function: Callable[..., object], arguments: list[str], additions: Additions, warned: set[str]
) -> Callable[..., object]:
    """Give a command only the shared flags that are in use, since each takes Typer time.

    An unknown flag may be a plugin's, a slip to be corrected, or `--help`; those need them all.
    """
    own = (name.replace("_", "-") for name in inspect.signature(function).parameters)
    flags = (word.partition("=")[0] for word in arguments if word.startswith("--") or word == "-h")
    used = {flag.removeprefix("--") for flag in flags}
    if used <= {*KEYS, "profile", "json", *own}:
        return as_command(function, warned, {}, only=used)
    return as_command(function, warned, additions.flags)


def run() -> NoReturn:
    """Run the command line."""
    process.open_missing_streams()
    process.watch_for_death()
    arguments = sys.argv[1:]
    wants_json = "--json" in arguments
    try:
        code: Any = _build_app(arguments)(prog_name="aifn", standalone_mode=False)
    except typer.Abort:
        code = Failure("interrupted", "interrupted").exit_code
    except typer.TyperException as error:
        code = _report(_usage_failure(error), wants_json) if arguments else 2
    except (AifnError, KeyboardInterrupt) as error:
        code = _report(failure_of(error), wants_json)
    except OSError as error:  # From `--help` or `--version`; a command reports its own.
        code = _report(Failure("output", f"cannot write: {error.strerror}"), as_json=False)
        process.exit_at_once(code)
    sys.exit(code if isinstance(code, int) else 0)


def _usage_failure(error: Any) -> Failure:
    context = getattr(error, "ctx", None)
    where = f"\nSee: {context.command_path} --help" if context else ""
    return Failure("usage", f"{error.format_message()}{where}")


def _report(failure: Failure, as_json: bool) -> int:
    failure.report(Terminal.as_it_is(), as_json=as_json)
    return failure.exit_code
