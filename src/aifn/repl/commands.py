"""The commands that start with a colon. `:help` and completion are made from this table."""

import inspect
import os
import pdb
import re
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
from aifn.repl.arguments import REFERENCE
from aifn.repl.session import Session
from aifn.repl.words import split_name, split_words
from aifn.schema import text as json_text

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


class MisuseError(Exception):
    """A command was not given the words that it takes."""


def use(session: Session, words: list[str]) -> None:
    """Use a binder, arg-marshaller or result-marshaller. -NAME drops a binder."""
    if words:
        if len(words) != 2:
            raise MisuseError
        kind, name = words
        if kind not in HOOKS_BY_KIND:
            hint = suggest_or_list(kind, list(HOOKS_BY_KIND))
            raise Failure("usage", f"{kind!r} is not a kind of strategy{hint}")
        value = _binders(session, name) if kind == "binder" else name
        _configure(session, **{kind.replace("-", "_"): value})
    session.console.terminal.note(strategies(session.project.workspace.settings))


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


def bind(session: Session, words: list[str]) -> None:
    """Hide a parameter, and give it this value. -NAME undoes that."""
    _set_pairs(session, "bind", words)


def provide(session: Session, words: list[str]) -> None:
    """Inject an object, or a factory's result, into the parameter with this name or type."""
    _set_pairs(session, "provide", words)


def context(session: Session, words: list[str]) -> None:
    """Set a trusted value for the parameters marked FromContext. -KEY removes it."""
    _set_pairs(session, "context", words)


def message(session: Session, text: str) -> None:
    """Add a chat message that tools can read with current_context(). - clears them all."""
    turns = session.project.flags.get("message", [])
    if text := text.strip():
        _configure(session, message=[] if text == "-" else [*turns, text])
    else:
        session.console.terminal.note("\n".join(turns) or "no messages")


def option(session: Session, words: list[str]) -> None:
    """Set a chat option that tools can read with current_context(). -KEY removes it."""
    _set_pairs(session, "option", words)


def profile(session: Session, words: list[str]) -> None:
    """Switch to a profile in pyproject.toml. - goes back to the default."""
    if len(words) > 1:
        raise MisuseError
    if words:
        _configure(session, profile=None if words[0] == "-" else words[0])
    name = session.project.workspace.settings.profile
    session.console.terminal.note(f"profile {name}" if name else "no profile")


def _set_pairs(session: Session, setting: str, words: list[str]) -> None:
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
            raise MisuseError
    if words:
        _configure(session, **changed)
    else:
        _show_pairs(session, setting)


def _show_pairs(session: Session, setting: str) -> None:
    settings = session.project.workspace.settings
    overrides = settings.overridden_by(setting)
    pairs = {"context": settings.context, "option": settings.options}.get(setting, overrides)
    masked = session.console.secrets.masked
    lines = [f"{k} = {json_text.dumps(masked(any_to_json(v), k))}" for k, v in pairs.items()]
    session.console.terminal.note("\n".join(lines) or "nothing is set")


def _without(name: str, named: dict[str, Any]) -> dict[str, Any]:
    if name not in named:
        raise Failure("usage", f"{name} was not set by a flag or in this session")
    return {key: value for key, value in named.items() if key != name}


def _configure(session: Session, **changes: Any) -> None:
    session.on_tool_thread(lambda: session.project.configure({**session.project.flags, **changes}))


def save(session: Session, words: list[str]) -> None:
    """Save the last call as a test case, or the last COUNT calls as the steps of one."""
    from aifn.testing.cases.saving import Saver

    if not words:
        raise MisuseError
    file, *rest = words
    count = int(rest.pop(0)) if rest and rest[0].isdecimal() and len(rest[0]) < 5 else 1
    if not 0 < count <= len(session.made):
        available = counted(len(session.made), "call")
        raise Failure("usage", f"{available} can be saved; calls before a reset of state cannot")
    outcomes, settings = zip(*[*session.made][-count:], strict=True)
    for outcome in outcomes:
        if not outcome.can_be_saved:
            raise Failure("usage", f"a call that ended this way cannot be saved: {outcome.failure}")
    if any(_in_force(each) != _in_force(settings[-1]) for each in settings):
        raise Failure("usage", "the steps of a case share their settings, and these calls do not")
    saver = Saver(session.console, Path(file))
    session.on_tool_thread(
        lambda: saver.save([*outcomes], settings[-1], " ".join(rest), session.timeout)
    )
    earlier = [outcome for outcome, _ in session.made][:-count]
    used = [source.outcome for outcome in outcomes for source in outcome.sources.values()]
    needed = [o for o in earlier if o in used or not (o.function.read_only or o.is_refused)]
    if needed:
        names = join([*dict.fromkeys(each.function.name for each in needed)], "and")
        hint = f":save {file} {len(session.made) - earlier.index(needed[0])} keeps them as steps"
        told = f"a case starts with new state, and this one leaves out earlier calls of {names}"
        session.console.terminal.tell(f"{told}; {hint}", "note")


def _in_force(settings: Settings) -> object:
    return vars(settings) | {"overrides": [vars(each) for each in settings.overrides]}


def edit_last_call(session: Session) -> None:
    """Repeat the last call with what the editor saves. Bad JSON is kept for the next edit."""
    last = session.last
    edited = _edited(last.draft or json_text.dumps_as_written(last.arguments, "  ") + "\n")
    last.draft = json_text.decode(edited)
    limits = session.function(last.name).limits
    session.call(last.name, "", json_text.parse_arguments(edited, limits, refuse_duplicates=True))


def _edited(text: str) -> bytes:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory(prefix="aifn-") as folder:
        file = Path(folder, "arguments.json")
        file.write_text(text, encoding="utf-8")
        try:
            subprocess.run([*shlex.split(editor), str(file)], check=True)
            return file.read_bytes()
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            reason = getattr(error, "strerror", None) or "it ended with an error"
            raise Failure("usage", f"nothing was called, since {editor} failed: {reason}") from None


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
        raise MisuseError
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
        Command(":save", "FILE [COUNT] [NAME]", _with_words(save)),
        Command(":debug", "", _debug),
        Command(":use", "KIND NAME", _with_words(use)),
        Command(":bind", "NAME=VALUE…", _with_words(bind), takes_secrets=True),
        Command(":provide", "NAME=MODULE:ATTR…", _with_words(provide)),
        Command(":context", "KEY=VALUE…", _with_words(context), takes_secrets=True),
        Command(":message", "[ROLE:] TEXT", message),
        Command(":option", "KEY=VALUE…", _with_words(option), takes_secrets=True),
        Command(":profile", "[NAME]", _with_words(profile)),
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
        except MisuseError:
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
