"""Running an entry, and the commands that start with a colon, in the order that `:help` has."""

import inspect
import os
import pdb
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aifn.common.wording import counted, did_you_mean, join, suggest_or_list
from aifn.console.describing import describer, entry_of, row_of
from aifn.console.failures import Failure
from aifn.console.items import text_pairs, typed_pairs
from aifn.console.stopping import checked_timeout
from aifn.console.terminal import cell, table
from aifn.functions.results.result_type import any_to_json
from aifn.host.settings import Settings
from aifn.host.strategies import HOOKS_BY_KIND
from aifn.repl.parsing import REFERENCE, split_name, split_words
from aifn.repl.session import Session
from aifn.schema import text as json_text

_CALLS = {
    'TOOL {"key": 1}': "Call with JSON, which may span lines.",
    "TOOL k=v k:=JSON": "Call with items, as aifn invoke takes them.",
    "TOOL @FILE": "Call with the arguments in a file.",
    "TOOL": "Ask for each required argument, and call.",
    "TOOL?": "Show its schema.",
    "_  _.path[0]": "The last result: as a value in a call, or alone to see it whole.",
}
_WITHOUT_COLON = {"exit": ":quit", "quit": ":quit", "help": ":help", "?": ":help"}


class _UsageError(Exception):
    """A command was not given the words that it takes."""


@dataclass(frozen=True)
class Command:
    """A command. Its handler takes the session and the words; the docstring is the help."""

    name: str
    usage: str
    handler: Callable[..., None]
    takes_text: bool = False
    """The handler gets the rest of the line as it is, in place of the words."""
    makes_call: bool = False
    takes_secrets: bool = False

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.handler) or ""

    def run(self, session: Session, text: str) -> None:
        """Run the command with the text that follows its name."""
        words = [text] if self.takes_text else [w.lead + w.value for w in split_words(text)]
        misuse = Failure("usage", f"usage: {self.name} {self.usage}".rstrip())
        try:
            inspect.signature(self.handler).bind(session, *words)
        except TypeError:
            raise misuse from None
        try:
            self.handler(session, *words)
        except _UsageError:
            raise misuse from None


COMMANDS: dict[str, Command] = {}


def command_of(entry: str) -> Command | None:
    """Return the command that an entry names, in full or by an unambiguous prefix."""
    name = split_name(entry)[0]
    matches = [each for each in COMMANDS if name.startswith(":") and each.startswith(name)]
    return COMMANDS[matches[0]] if len(matches) == 1 else None


def is_call(entry: str) -> bool:
    """Return whether an entry has a result."""
    if entry.startswith(":"):
        command = command_of(entry)
        return command is not None and command.makes_call
    return not split_name(entry)[0].endswith("?")


def execute(session: Session, entry: str) -> None:
    """Do what an entry says."""
    session.console.warned.clear()
    name, text = split_name(entry)
    command = command_of(entry)
    if command:
        command.run(session, text)
    elif name.startswith(":"):
        hint = did_you_mean(name, COMMANDS) or "; :help lists them"
        raise Failure("usage", f"there is no command {name}{hint}")
    elif entry in _WITHOUT_COLON and not session.workspace.known_as(entry):
        raise Failure("usage", f"there is no tool {entry!r}; write {_WITHOUT_COLON[entry]}")
    elif REFERENCE.fullmatch(entry):
        session.tool_thread.run(lambda: session.frontend.show_whole(session.results.look_up(entry)))
    elif name.endswith("?"):
        execute(session, f":schema {name.rstrip('?')}{text}")
    else:
        session.call(name, text)


def _command(synopsis: str, **options: bool) -> Callable[[Callable[..., None]], None]:
    name, _, usage = synopsis.partition(" ")
    return lambda handler: COMMANDS.update({name: Command(name, usage, handler, **options)})


@_command(":list [TEXT]", takes_text=True)
def _list(session: Session, text: str) -> None:
    """List the tools that are loaded, or those with this text in their names."""

    def show() -> None:
        session.project.refresh()
        workspace = session.workspace
        tools = [tool for target, tool in workspace.tools.items() if text.strip() in target]
        if tools:
            session.terminal.print_rich(*(entry_of(row_of(workspace.built(t))) for t in tools))
        else:
            session.terminal.note("no tools; :load TARGET adds some")
        for error in workspace.failures.values():
            session.console.warn(str(error))

    session.tool_thread.run(show)


@_command(":schema TOOL [DIALECT]")
def _schema(session: Session, tool: str, *words: str) -> None:
    """Show what a model is told about a tool, or a provider's payload."""
    dialects = [word.removeprefix("--dialect=") for word in words if word != "--dialect"]
    if len(dialects) > 1:
        raise _UsageError
    function, dialect = session.function(tool), dialects[0] if dialects else None
    schema = session.tool_thread.run(lambda: describer(session.workspace.host, dialect)(function))
    session.terminal.print_json(schema)


@_command(":load TARGET…")
def _load(session: Session, target: str, *more: str) -> None:
    """Add the tools of a namespace, module, file or class."""
    names = session.tool_thread.run(
        lambda: [tool.name for each in (target, *more) for tool in session.project.load(each)]
    )
    session.terminal.note(f"loaded {join(names, 'and')}")


@_command(":again [k=v…]", takes_text=True, makes_call=True)
def _again(session: Session, text: str) -> None:
    """Repeat the last call, with any of its arguments changed."""
    session.call(session.last.name, text, session.last.arguments)


@_command(":edit", makes_call=True)
def _edit(session: Session) -> None:
    """Edit the last call's arguments in $EDITOR, and repeat it."""
    last = session.last
    edited = _run_editor(last.draft or json_text.dumps_as_written(last.arguments, "  ") + "\n")
    last.draft = json_text.decode(edited)
    limits = session.function(last.name).limits
    session.call(last.name, "", json_text.parse_arguments(edited, limits, refuse_duplicates=True))


def _run_editor(text: str) -> bytes:
    default = "notepad" if os.name == "nt" else "vi"
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or default
    with tempfile.TemporaryDirectory(prefix="aifn-") as folder:
        file = Path(folder, "arguments.json")
        file.write_text(text, encoding="utf-8")
        try:
            if os.name == "nt":  # Its backslashes are no escapes, and `code` is a batch file.
                subprocess.run(f'{editor} "{file}"', shell=True, check=True)
            else:
                subprocess.run([*shlex.split(editor), str(file)], check=True)
            return file.read_bytes()
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            reason = getattr(error, "strerror", None) or "it ended with an error"
            raise Failure("usage", f"nothing was called, since {editor} failed: {reason}") from None


@_command(":save FILE [COUNT] [NAME]")
def _save(session: Session, file: str, *words: str) -> None:
    """Save the last call as a test case, or the last COUNT calls as the steps of one."""
    from aifn.testing.cases.saving import Saver

    rest = list(words)
    count = int(rest.pop(0)) if rest and rest[0].isdecimal() and len(rest[0]) < 5 else 1
    if not 0 < count <= len(session.made):
        available = counted(len(session.made), "call")
        raise Failure("usage", f"{available} can be saved; calls before a reset of state cannot")
    outcomes, settings = zip(*[*session.made][-count:], strict=True)
    for outcome in outcomes:
        if not outcome.can_be_saved:
            raise Failure("usage", f"a call that ended this way cannot be saved: {outcome.failure}")
    if any(_comparable(each) != _comparable(settings[-1]) for each in settings):
        raise Failure("usage", "the steps of a case share their settings, and these calls do not")
    saver = Saver(session.console, Path(file))
    session.tool_thread.run(
        lambda: saver.save([*outcomes], settings[-1], " ".join(rest), session.timeout)
    )
    earlier = [outcome for outcome, _ in session.made][:-count]
    used = [source.outcome for outcome in outcomes for source in outcome.sources.values()]
    needed = [o for o in earlier if o in used or not (o.function.read_only or o.is_refused)]
    if needed:
        names = join([*dict.fromkeys(each.function.name for each in needed)], "and")
        hint = f":save {file} {len(session.made) - earlier.index(needed[0])} keeps them as steps"
        told = f"a case starts with new state, and this one leaves out earlier calls of {names}"
        session.terminal.tell(f"{told}; {hint}", "note")


def _comparable(settings: Settings) -> object:
    return vars(settings) | {"overrides": [vars(each) for each in settings.overrides]}


@_command(":debug")
def _debug(session: Session) -> None:
    """Open the debugger where your code last raised."""
    trace = session.exception.__traceback__ if session.exception else None
    if trace is None:
        raise Failure("usage", "no tool has raised yet; to stop inside one, put breakpoint() there")
    if not session.terminal.is_interactive:
        raise Failure("usage", ":debug needs a terminal")
    debugger = pdb.Pdb(nosigint=True)
    debugger.reset()
    session.tool_thread.run_unwatched(lambda: debugger.interaction(None, trace))


@_command(":use KIND NAME")
def _use(session: Session, kind: str | None = None, name: str | None = None) -> None:
    """Use a binder, arg-marshaller or result-marshaller. -NAME drops a binder."""
    if kind is not None:
        if name is None:
            raise _UsageError
        if kind not in HOOKS_BY_KIND:
            hint = suggest_or_list(kind, list(HOOKS_BY_KIND))
            raise Failure("usage", f"{kind!r} is not a kind of strategy{hint}")
        value = _binders(session, name) if kind == "binder" else name
        session.configure(**{kind.replace("-", "_"): value})
    session.terminal.note(strategies(session.workspace.settings))


def _binders(session: Session, word: str) -> list[str]:
    named = dict.fromkeys(session.project.flags.get("binder", ()))
    return list(_without(word[1:], named) if word.startswith("-") else {word: None} | named)


def strategies(settings: Settings) -> str:
    """Name the strategies that are in force."""
    parts = []
    if settings.profile:
        parts.append(f"profile {settings.profile}")
    if settings.binders:
        parts.append(f"binder {', '.join(settings.binders)}")
    parts.append(f"arguments {settings.arg_marshaller or 'json'}")
    parts.append(f"results {settings.result_marshaller or 'json'}")
    return "  ·  ".join(parts)


@_command(":bind NAME=VALUE…", takes_secrets=True)
def _bind(session: Session, *words: str) -> None:
    """Hide a parameter, and give it this value. -NAME undoes that."""
    _set_pairs(session, "bind", words)


@_command(":provide NAME=MODULE:ATTR…")
def _provide(session: Session, *words: str) -> None:
    """Inject an object, or a factory's result, into the parameter with this name or type."""
    _set_pairs(session, "provide", words)


@_command(":patch NAME=MODULE:ATTR…")
def _patch(session: Session, *words: str) -> None:
    """Replace a module's attribute, such as app.db.connect, with a fake. -NAME undoes that."""
    _set_pairs(session, "patch", words)


@_command(":context KEY=VALUE…", takes_secrets=True)
def _context(session: Session, *words: str) -> None:
    """Set a trusted value for the parameters marked FromContext. -KEY removes it."""
    _set_pairs(session, "context", words)


@_command(":message [ROLE:] TEXT", takes_text=True)
def _message(session: Session, text: str) -> None:
    """Add a chat message that tools can read with current_context(). - clears them all."""
    turns, text = session.project.flags.get("message", []), text.strip()
    if text:
        session.configure(message=[] if text == "-" else [*turns, text])
    else:
        session.terminal.note("\n".join(turns) or "no messages")


@_command(":option KEY=VALUE…", takes_secrets=True)
def _option(session: Session, *words: str) -> None:
    """Set a chat option that tools can read with current_context(). -KEY removes it."""
    _set_pairs(session, "option", words)


def _set_pairs(session: Session, setting: str, words: tuple[str, ...]) -> None:
    flags = session.project.flags
    changed = {name: dict(flags.get(name, {})) for name in ("bind", "provide", setting)}
    for word in words:
        key, equals, value = word.partition("=")
        if equals and key and setting == "option":
            changed[setting] |= typed_pairs({key: value})
        elif equals and key and setting == "context":
            changed[setting] |= text_pairs({key: value})
        elif equals and key and not key.endswith(":"):
            for rival in ("bind", "provide"):
                changed[rival].pop(key, None)
            changed[setting][key] = value
        elif word.startswith("-"):
            changed[setting] = _without(word[1:], changed[setting])
        else:
            raise _UsageError
    if words:
        session.configure(**changed)
    else:
        _show_pairs(session, setting)


def _show_pairs(session: Session, setting: str) -> None:
    settings = session.workspace.settings
    overrides = settings.overridden_by(setting)
    pairs = {"context": settings.context, "option": settings.options}.get(setting, overrides)
    masked = session.console.secrets.masked
    lines = [f"{k} = {json_text.dumps(masked(any_to_json(v), k))}" for k, v in pairs.items()]
    session.terminal.note("\n".join(lines) or "nothing is set")


def _without(name: str, named: dict[str, Any]) -> dict[str, Any]:
    if name not in named:
        raise Failure("usage", f"{name} was not set by a flag or in this session")
    return {key: value for key, value in named.items() if key != name}


@_command(":profile [NAME]")
def _profile(session: Session, name: str | None = None) -> None:
    """Switch to a profile of the settings. - goes back to the default."""
    if name is not None:
        session.configure(profile=None if name == "-" else name)
    name = session.workspace.settings.profile
    session.terminal.note(f"profile {name}" if name else "no profile")


@_command(":timeout [SECONDS|off]")
def _timeout(session: Session, seconds: str | None = None) -> None:
    """Stop each call after this long."""
    if seconds is not None:
        session.timeout = None if seconds == "off" else checked_timeout(seconds, ":timeout")
    session.terminal.note(f"timeout {session.timeout:g} s" if session.timeout else "no timeout")


@_command(":trace [on|off]")
def _trace(session: Session, word: str | None = None) -> None:
    """Show each message to or from an MCP server, or stop showing them."""
    if word not in ("on", "off", None):
        raise _UsageError
    is_on = word == "on" if word else not session.console.is_tracing
    session.console.trace_to(session.terminal if is_on else None)
    session.terminal.note(f"trace {'on' if is_on else 'off'}")


@_command(":reload")
def _reload(session: Session) -> None:
    """Import your modules again, and restart the servers. Editing a module does this too."""
    session.tool_thread.run(lambda: session.project.reload("your modules"))


@_command(":reset")
def _reset(session: Session) -> None:
    """Reset instances, services, modules, servers and earlier results. Settings are kept."""
    execute(session, ":reload")
    session.results.clear()


@_command(":help")
def _help(session: Session, *_: str) -> None:
    """Show this help."""
    commands = {f"{each.name} {each.usage}": each.summary for each in COMMANDS.values()}
    for heading, rows in (("Call", _CALLS), ("Command", commands)):
        cells = ([cell(usage.strip(), "bold"), cell(summary)] for usage, summary in rows.items())
        session.terminal.print_rich(table([heading, ""], cells))


@_command(":quit")
def _quit(session: Session, *_: str) -> None:
    """End the session, as Ctrl-D does."""
    session.is_over = True
