"""A session with a person at a terminal, and its line editor."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session, get_app
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import (
    CompleteEvent,
    Completer,
    Completion,
    WordCompleter,
    get_common_complete_suffix,
)
from prompt_toolkit.document import Document
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History
from prompt_toolkit.input import create_input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.output import create_output
from prompt_toolkit.patch_stdout import patch_stdout
from prompt_toolkit.styles import Style

from aifn.common.errors import AifnError, ArgumentError, Problem
from aifn.common.wording import JsonPath, counted, format_path, is_within
from aifn.console.console import CommandConsole
from aifn.console.items import apply_items
from aifn.console.terminal import Terminal, as_text
from aifn.functions.base import AIFunction
from aifn.functions.declaration import shape_of
from aifn.host.hosted import HostedFunction
from aifn.host.strategies import HOOKS_BY_KIND, offers_of
from aifn.repl.commands import command_of, execute, strategies
from aifn.repl.parsing import REFERENCE, STRING, Word, as_item, entries, open_brackets, split_name
from aifn.repl.session import Session
from aifn.repl.suggestions import CompletionSource, note_on, suggest, values_of
from aifn.schema import text as json_text
from aifn.schema.shape import Shape

_T = TypeVar("_T")
_MOST_CHOICES_SHOWN = 4

_PARTS = re.compile(
    rf"""(?P<name>^[^\s{{"\]}}]++)|(?P<key>{STRING}(?=\s*+:)|[^\s="'{{]++=)"""
    rf"""|(?P<text>{STRING}|'[^']*+')|(?P<constant>(?:-?[0-9][0-9.eE+-]*+|true|false|null)\b)|\w++|."""
)
_STYLE = Style.from_dict(
    {
        "prompt": "bold ansiblue",
        "name": "bold",
        "key": "ansicyan",
        "text": "ansigreen",
        "constant": "ansimagenta",
    }
)

_KEY = re.compile(r'\b([\w-]++)(?::?=|["\']?\s*+:)')
_SHORTEST_SECRET = 4

_MOST_LINES = 100
_MOST_CHARACTERS = 8000
_DEEPEST_QUESTION = 4


class SessionCompletions:
    """Answers from the tools as they were last loaded. Typing never imports anything."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def _ignoring_errors(self, question: Callable[[], _T]) -> _T | None:
        with contextlib.suppress(Exception):
            return self._session.tool_thread.run(question)
        return None

    def tool_names(self) -> Iterable[str]:
        workspace = self._session.workspace
        return dict.fromkeys([*workspace.names(), *workspace.tools])

    def function(self, name: str | None) -> AIFunction | None:
        """Return a loaded tool's function, or with `None` that of the last call."""
        workspace = self._session.workspace
        try:
            tool = workspace.known_as(self._session.last.name if name is None else name)
        except AifnError:
            return None
        built = tool and (
            workspace.if_built(tool) or self._ignoring_errors(lambda: workspace.built(tool))
        )
        return built.outcome if built and isinstance(built.outcome, AIFunction) else None

    def shape_of(self, tool: str | None) -> Shape | None:
        function = self.function(tool)
        return shape_of(function) if function else None

    def words_for(self, command: str, earlier: list[str]) -> Iterable[str]:
        host = self._session.workspace.host
        match command, earlier:
            case ":schema", []:
                return self.tool_names()
            case ":schema", _:
                dialects = self._ignoring_errors(lambda: host.dialects.all())
                return [dialect.name for dialect in dialects or ()]
            case ":load", _:
                return [namespace.name for namespace in host.targets.namespaces()]
            case ":profile", []:
                return host.settings.profiles
            case ":timeout", []:
                return ["off"]
            case ":use", [kind] if kind in HOOKS_BY_KIND:
                offers = self._ignoring_errors(lambda: offers_of(host.plugins, HOOKS_BY_KIND[kind]))
                return sorted({offer.name for offer in offers or ()})
        return []

    def look_up(self, reference: str) -> Any:
        return self._session.results.look_up(reference)


def _signature(function: AIFunction, width: int) -> str:
    """Write a function's visible parameters on one line, with as many types as fit."""
    shape, required = shape_of(function), function.json_schema.get("required", ())
    names = [key if key in required else f"{key}?" for key in shape.properties]
    room = width - len(f"{function.name}({', '.join(names)})")
    for index, key in enumerate(shape.properties):
        typed = f": {_type(shape.child(key))}"
        room -= len(typed)
        if room >= 0:
            names[index] += typed
    return f"{function.name}({', '.join(names)})"


def _type(shape: Shape) -> str:
    if 0 < len(shape.choices) <= _MOST_CHOICES_SHOWN:
        return "|".join(map(_as_typed, shape.choices))
    names = (node.get("format") or node.get("type", "any") for node in shape.alternatives)
    return "|".join(dict.fromkeys(str(name) for name in names if name != "null")) or "null"


def _as_typed(choice: object) -> str:
    return choice if isinstance(choice, str) else json_text.dumps(choice)


def _main_prompt(session: Session, history: History) -> PromptSession[str]:
    """Make the prompt at which entries are typed."""
    source = SessionCompletions(session)

    def toolbar() -> str:
        text = prompt.default_buffer.text
        return as_text(f" {_hint(text, source)}\n {_status(session)}")

    prompt: PromptSession[str] = PromptSession(
        [("class:prompt", "aifn> ")],
        multiline=True,
        prompt_continuation="  ... ",
        history=history,
        auto_suggest=AutoSuggestFromHistory(),
        completer=SchemaCompleter(source),
        lexer=_Lexer(),
        style=_STYLE,
        key_bindings=_key_bindings(),
        bottom_toolbar=toolbar,
        reserve_space_for_menu=6,
    )
    return prompt


def _hint(text: str, source: SessionCompletions) -> str:
    command = command_of(text)
    if command and command.name != ":again":
        return f"{command.name} {command.usage}  {command.summary}"
    function = source.function(None if command else split_name(text)[0].rstrip("?"))
    if function:
        return _signature(function, get_app().output.get_size().columns - 2)
    return "Tab completes  ·  :help  ·  Ctrl-D quits"


def _status(session: Session) -> str:
    timeout = f"  ·  timeout {session.timeout:g} s" if session.timeout else ""
    return strategies(session.workspace.settings) + timeout


class SchemaCompleter(Completer):
    """Shows what `suggest` has to offer."""

    def __init__(self, source: CompletionSource) -> None:
        self._source = source

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        for text, replaces, note in suggest(document.text_before_cursor, self._source):
            yield Completion(text, -replaces, as_text(text), as_text(note[:70]))


class _Lexer(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        def line(number: int) -> StyleAndTextTuples:
            parts = _PARTS.finditer(document.lines[number])
            return [
                (f"class:{part.lastgroup}" if part.lastgroup else "", part[0]) for part in parts
            ]

        return line


def _key_bindings() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=has_focus(DEFAULT_BUFFER))
    def enter(event: KeyPressEvent) -> None:
        """Go on to a new line while JSON is open. An empty line ends it anyway."""
        buffer = event.current_buffer
        if open_brackets(buffer.text) and buffer.document.current_line.strip():
            buffer.newline(copy_margin=False)
        else:
            buffer.validate_and_handle()

    @keys.add("tab", filter=has_focus(DEFAULT_BUFFER))
    def tab(event: KeyPressEvent) -> None:
        """Complete at once. The usual binding drops a Tab that comes hard on another key."""
        buffer = event.current_buffer
        if buffer.complete_state and len(buffer.complete_state.completions) > 1:
            buffer.complete_next()
            return
        offers = list(buffer.completer.get_completions(buffer.document, CompleteEvent()))
        if len(offers) == 1:
            buffer.apply_completion(offers[0])
        elif offers:
            buffer.insert_text(get_common_complete_suffix(buffer.document, offers))
        elif not buffer.document.current_line_before_cursor.strip():
            buffer.insert_text("  ")

    return keys


class PrivateHistory(FileHistory):
    """Recalls every line of this session, but saves only harmless ones, in a private file."""

    def __init__(self) -> None:
        super().__init__(_private_file() or os.devnull)

    def store_string(self, string: str) -> None:
        """Do nothing yet: what a line holds is known only once it has run."""

    def keep(self, entry: str, session: Session) -> None:
        """Write an entry to the file, unless it may hold a trusted value or a secret."""
        if _is_harmless(entry, session):
            with contextlib.suppress(OSError):
                super().store_string(entry)


def _private_file() -> Path | None:
    file = platformdirs.user_data_path("aifn", appauthor=False) / "history"
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.touch(mode=0o600)
        file.chmod(0o600)
    except OSError:
        return None
    return file


def _is_harmless(entry: str, session: Session) -> bool:
    command = command_of(entry)
    if _holds_trusted_value(entry, session) or session.console.conceal(entry) != entry:
        return False
    if command and not command.makes_call:
        return not command.takes_secrets
    # A line that names nothing may be a misspelt `:context`, and an unknown key a hidden one.
    name = None if command else split_name(entry)[0].rstrip("?")
    function = SessionCompletions(session).function(name)
    if function is None:
        return bool(REFERENCE.fullmatch(entry))
    keys, hidden = _KEY.findall(entry), function.injected_parameters
    shape, is_secret_name = shape_of(function), session.console.secrets.names.is_secret_name
    takes_secret = shape.holds_secret or any(map(is_secret_name, shape.properties))
    is_secret = takes_secret and bool(split_name(entry)[1].strip())
    return not is_secret and not any(key in hidden or is_secret_name(key) for key in keys)


def _holds_trusted_value(entry: str, session: Session) -> bool:
    settings = session.workspace.settings
    bound = (override.value for override in settings.overrides if override.setting == "bind")
    values = map(str, (*bound, *settings.context.values()))
    return any(len(value) >= _SHORTEST_SECRET and value in entry for value in values)


class Screen(Terminal):
    """Asks through the line editor, where Ctrl-C is a key, and cuts results that would flood it."""

    def __init__(self, plain: Terminal) -> None:
        super().__init__(plain.out, plain.err)
        self.shortens = False
        self._keyboard = create_input(os.fdopen(os.dup(0)))  # A tool may close `sys.stdin`.
        self._display = create_output(self.err if self.err.isatty() else self.out)
        self._cooked = self._keyboard.raw_mode()  # It notes the modes that there are now.

    @property
    def is_interactive(self) -> bool:
        return True

    def for_prompts(self) -> contextlib.AbstractContextManager[object]:
        """Have the prompts that are made in a block use this terminal."""
        return create_app_session(self._keyboard, self._display)

    def ask(self, question: str, choices: Iterable[str] = (), *, is_secret: bool = False) -> str:
        completer = WordCompleter([*choices], ignore_case=True, sentence=True) if choices else None
        prompt: PromptSession[str] = PromptSession(
            as_text(question),
            completer=completer,
            is_password=is_secret,
            input=self._keyboard,
            output=self._display,
        )
        try:
            return prompt.prompt(in_thread=True)  # On the main thread it would take the signals.
        except EOFError:
            raise KeyboardInterrupt from None

    def shorten(self, text: str) -> str:
        kept = "\n".join(text[:_MOST_CHARACTERS].split("\n")[:_MOST_LINES])
        if not (self.shortens and self.out.isatty()) or len(kept) == len(text):
            return text
        return f"{kept}\n… {len(text) - len(kept):,} more characters; _ has it all"

    def leave(self) -> None:
        self._cooked.__exit__(None, None, None)


def _questions(shape: Shape, path: JsonPath) -> Iterator[tuple[JsonPath, Shape]]:
    """Yield each required key with the object that it is in. An object is asked for in parts."""
    for key in _required(shape):
        child = shape.child(key)
        if _required(child) and len(path) < _DEEPEST_QUESTION:
            yield from _questions(child, (*path, key))
        else:
            yield (*path, key), shape


def _required(shape: Shape) -> list[str]:
    keys = shape.alternatives[0].get("required", ()) if len(shape.alternatives) == 1 else ()
    return [key for key in keys if key in shape.properties]


def _try_answer(
    key: str, answer: str, arguments: dict[str, Any], function: AIFunction, session: Session
) -> list[Problem]:
    def check() -> None:
        item = as_item(Word(f"{key}=", answer, "plain", 0), session.results)
        with session.console.in_start_folder():
            apply_items(arguments, [item], shape_of(function), function.limits)
        try:
            function.preview_arguments(arguments)
        except ArgumentError as error:
            own = [p for p in error.problems if is_within(p.path, key)]
            raise ArgumentError(own) from None

    try:
        session.tool_thread.run(check)
    except ArgumentError as error:
        return error.problems
    return []


class Interactive:
    """Reads entries until `:quit` or Ctrl-D. Nothing else ends it."""

    def __init__(self, console: CommandConsole) -> None:
        self._console = console
        self._screen = console.terminal = Screen(console.terminal)
        self._history = PrivateHistory()

    def run(self, session: Session) -> int:
        """Run the session, and return its exit code."""
        count = len(session.workspace.tools)
        self._screen.note(f"{counted(count, 'tool')}; :list shows them, and :help the rest")
        with self._screen.for_prompts():
            self._read_entries(session, _main_prompt(session, self._history))
        return 0

    def _read_entries(self, session: Session, prompt: PromptSession[str]) -> None:
        while not session.is_over:
            try:
                with patch_stdout(raw=True):  # For what a tool's leftover tasks and threads print.
                    text = prompt.prompt(handle_sigint=False)
            except KeyboardInterrupt:
                continue
            except EOFError:
                break
            self._run_all(session, text)

    def _run_all(self, session: Session, text: str) -> None:
        """Run what was typed or pasted, as far as the first failure."""
        for entry in entries(text.split("\n")):
            try:
                execute(session, entry)
            except BaseException as error:
                session.failure_of(error).report(self._screen, as_json=False)
                return
            finally:
                self._history.keep(entry, session)
            if session.is_over:
                return

    def complete_call(self, function: HostedFunction, session: Session) -> dict[str, Any]:
        """Ask for each required argument, and again until the answer is valid."""
        screen, is_secret_name = self._screen, self._console.secrets.names.is_secret_name
        arguments: dict[str, Any] = {}
        for path, holder in _questions(shape_of(function), ()):
            key, shape = format_path(path), holder.child(path[-1])
            notes = shape.describe(), note_on(holder, str(path[-1]))
            screen.note(". ".join(dict.fromkeys(notes)))
            choices = [*map(_as_typed, values_of(shape))]
            is_secret = shape.is_secret or is_secret_name(key)
            while True:
                answer = screen.ask(f"{key}: ", choices, is_secret=is_secret)
                problems = _try_answer(key, answer, arguments, function, session)
                if not problems:
                    break
                screen.tell("\n".join(map(str, problems)), "error")
        return arguments

    def show_result(
        self, result: Any, function: HostedFunction, seconds: float, number: int
    ) -> None:
        self._screen.shortens = True
        try:
            self._console.show(result, function)
        finally:
            self._screen.shortens = False
        taken = f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"
        self._screen.note(f"{taken}, kept as _{number}")

    def show_whole(self, value: Any) -> None:
        self._screen.print_json(self._console.secrets.without_credentials(value))
