"""The commands that start with a colon. `:help` and completion are made from this table."""

import inspect
import pdb
import re
from collections.abc import Callable
from dataclasses import dataclass

from aifn.console.failures import Failure
from aifn.console.listing import describer, entry_of, row_of
from aifn.console.stopping import checked_timeout
from aifn.console.tables import cell, table
from aifn.functions.wording import did_you_mean, join
from aifn.repl import configuring, save_command
from aifn.repl.editing import edit_last_call
from aifn.repl.results import REFERENCE
from aifn.repl.session import Session
from aifn.repl.words import split_name, split_words

_Handler = Callable[[Session, str], None]

_CALLS = {
    'TOOL {"key": 1}': "Call with JSON, which may span lines.",
    "TOOL k=v k:=JSON": "Call with items, as aifn invoke takes them.",
    "TOOL @FILE": "Call with the arguments in a file.",
    "TOOL": "Ask for each required argument, and call.",
    "TOOL?": "Show its schema.",
    "_  _.path[0]": "The last result: as a value in a call, or alone to see it whole.",
}
_WITHOUT_COLON = {"exit": ":quit", "quit": ":quit", "help": ":help", "?": ":help"}


@dataclass(frozen=True)
class Command:
    """A command. Its handler's docstring is its help."""

    name: str
    usage: str
    handler: _Handler
    makes_call: bool = False
    takes_secrets: bool = False

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.handler) or ""


def _values(text: str, least: int = 0, most: int = 1000) -> list[str]:
    values = [word.lead + word.value for word in split_words(text)]
    if not least <= len(values) <= most:
        raise configuring.MisuseError
    return values


def _list(session: Session, text: str) -> None:
    """List the tools that are loaded, or those with this text in their names."""

    def show() -> None:
        session.project.refresh()
        workspace = session.project.workspace
        tools = [tool for target, tool in workspace.tools.items() if text.strip() in target]
        if tools:
            session.console.terminal.print_rich(
                *(entry_of(row_of(workspace.built(t))) for t in tools)
            )
        else:
            session.console.terminal.note("no tools; :load TARGET adds some")
        for error in workspace.failures.values():
            session.console.warn(str(error))

    session.on_tool_thread(show)


def _schema(session: Session, text: str) -> None:
    """Show what a model is told about a tool, or a provider's payload."""
    words = _values(re.sub(r"--dialect[= ]", "", text), 1, 2)
    function, host = session.function(words[0]), session.project.workspace.host
    dialect = words[1] if words[1:] else None
    session.console.terminal.print_json(
        session.on_tool_thread(lambda: describer(host, dialect)(function))
    )


def _load(session: Session, text: str) -> None:
    """Add the tools of a namespace, module, file or class."""
    targets = _values(text, 1)
    tools = session.on_tool_thread(
        lambda: [t for target in targets for t in session.project.load(target)]
    )
    session.console.terminal.note(f"loaded {join([tool.name for tool in tools], 'and')}")


def _again(session: Session, text: str) -> None:
    """Repeat the last call, with any of its arguments changed."""
    session.call(session.last.name, text, session.last.arguments)


def _edit(session: Session, text: str) -> None:
    """Edit the last call's arguments in $EDITOR, and repeat it."""
    _values(text, 0, 0)
    edit_last_call(session)


def _debug(session: Session, text: str) -> None:
    """Open the debugger where your code last raised."""
    _values(text, 0, 0)
    if session.culprit is None or (trace := session.culprit.__traceback__) is None:
        raise Failure("usage", "no tool has raised yet; to stop inside one, put breakpoint() there")
    if not session.console.terminal.is_interactive:
        raise Failure("usage", ":debug needs a terminal")
    debugger = pdb.Pdb(nosigint=True)
    debugger.reset()
    session.tool_thread.run_unwatched(lambda: debugger.interaction(None, trace))


def _timeout(session: Session, text: str) -> None:
    """Stop each call after this long."""
    if words := _values(text, 0, 1):
        session.timeout = None if words[0] == "off" else checked_timeout(words[0], ":timeout")
    session.console.terminal.note(
        f"timeout {session.timeout:g} s" if session.timeout else "no timeout"
    )


def _reload(session: Session, text: str) -> None:
    """Import your modules again. After an edit, the next call does this automatically."""
    _values(text, 0, 0)
    session.on_tool_thread(lambda: session.project.reload("your modules"))


def _reset(session: Session, text: str) -> None:
    """Reset instances, services, module variables and earlier results. Settings are kept."""
    _reload(session, text)
    session.results.clear()


def _help(session: Session, text: str) -> None:
    """Show this help."""
    commands = {f"{each.name} {each.usage}": each.summary for each in COMMANDS.values()}
    for heading, rows in (("Call", _CALLS), ("Command", commands)):
        cells = ([cell(usage.strip(), "bold"), cell(summary)] for usage, summary in rows.items())
        session.console.terminal.print_rich(table([heading, ""], cells))


def _quit(session: Session, text: str) -> None:
    """End the session, as Ctrl-D does."""
    session.is_over = True


def _with_words(handler: Callable[[Session, list[str]], None]) -> _Handler:
    def handle(session: Session, text: str) -> None:
        handler(session, _values(text))

    handle.__doc__ = handler.__doc__
    return handle


COMMANDS = {
    command.name: command
    for command in (
        Command(":list", "[TEXT]", _list),
        Command(":schema", "TOOL [DIALECT]", _schema),
        Command(":load", "TARGET…", _load),
        Command(":again", "[k=v…]", _again, makes_call=True),
        Command(":edit", "", _edit, makes_call=True),
        Command(":save", "FILE [COUNT] [NAME]", _with_words(save_command.save)),
        Command(":debug", "", _debug),
        Command(":use", "KIND NAME", _with_words(configuring.use)),
        Command(":bind", "NAME=VALUE…", _with_words(configuring.bind), takes_secrets=True),
        Command(":provide", "NAME=MODULE:ATTR…", _with_words(configuring.provide)),
        Command(":context", "KEY=VALUE…", _with_words(configuring.context), takes_secrets=True),
        Command(":message", "[ROLE:] TEXT", configuring.message),
        Command(":option", "KEY=VALUE…", _with_words(configuring.option), takes_secrets=True),
        Command(":profile", "[NAME]", _with_words(configuring.profile)),
        Command(":timeout", "[SECONDS|off]", _timeout),
        Command(":reload", "", _reload),
        Command(":reset", "", _reset),
        Command(":help", "", _help),
        Command(":quit", "", _quit),
    )
}


def command_of(entry: str) -> Command | None:
    """Return the command that an entry names, in full or by an unambiguous prefix."""
    name = split_name(entry)[0]
    matches = [each for each in COMMANDS if name.startswith(":") and each.startswith(name)]
    return COMMANDS[matches[0]] if len(matches) == 1 else None


def is_call(entry: str) -> bool:
    """Say whether an entry has a result."""
    if entry.startswith(":"):
        return (command := command_of(entry)) is not None and command.makes_call
    return not split_name(entry)[0].endswith("?")


def execute(session: Session, entry: str) -> None:
    """Do what an entry says."""
    session.console.warned.clear()
    name, text = split_name(entry)
    if command := command_of(entry):
        try:
            command.handler(session, text)
        except configuring.MisuseError:
            raise Failure("usage", f"usage: {command.name} {command.usage}".rstrip()) from None
    elif name.startswith(":"):
        hint = did_you_mean(name, COMMANDS) or "; :help lists them"
        raise Failure("usage", f"there is no command {name}{hint}")
    elif entry in _WITHOUT_COLON and not session.project.workspace.known_as(entry):
        raise Failure("usage", f"there is no tool {entry!r}; write {_WITHOUT_COLON[entry]}")
    elif REFERENCE.fullmatch(entry):
        session.on_tool_thread(lambda: session.audience.show_whole(session.results.look_up(entry)))
    elif name.endswith("?"):
        execute(session, f":schema {name.rstrip('?')}{text}")
    else:
        session.call(name, text)
