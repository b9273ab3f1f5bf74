"""A session with a person at a terminal."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.input import create_input
from prompt_toolkit.output import create_output
from prompt_toolkit.patch_stdout import patch_stdout

from aifn.common.errors import ArgumentError, Problem
from aifn.common.wording import JsonPath, counted, format_path, is_within
from aifn.console.console import CommandConsole
from aifn.console.items import apply_items
from aifn.console.terminal import Terminal, as_text
from aifn.functions.base import AIFunction
from aifn.functions.declaration import shape_of
from aifn.host.hosted import HostedFunction
from aifn.repl.commands import execute
from aifn.repl.parsing import Word, as_item, entries
from aifn.repl.prompt import PrivateHistory, main_prompt
from aifn.repl.session import Session
from aifn.repl.suggestions import note_on, values_of
from aifn.schema import text as json_text
from aifn.schema.shape import Shape

_MOST_LINES = 100
_MOST_CHARACTERS = 8000
_DEEPEST_QUESTION = 4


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


def ask_for_arguments(function: AIFunction, session: Session, screen: Screen) -> dict[str, Any]:
    """Ask for each required argument, and again until the answer is valid."""
    arguments: dict[str, Any] = {}
    for path, holder in _questions(shape_of(function), ()):
        key, shape = format_path(path), holder.child(path[-1])
        screen.note(". ".join(dict.fromkeys([shape.describe(), note_on(holder, str(path[-1]))])))
        choices = [v if isinstance(v, str) else json_text.dumps(v) for v in values_of(shape)]
        is_secret = shape.is_secret or session.console.secrets.names.is_secret_name(key)
        while True:
            answer = screen.ask(f"{key}: ", choices, is_secret=is_secret)
            problems = _try_answer(key, answer, arguments, function, session)
            if not problems:
                break
            screen.tell("\n".join(map(str, problems)), "error")
    return arguments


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
            self._read_entries(session, main_prompt(session, self._history))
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
        return ask_for_arguments(function, session, self._screen)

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
