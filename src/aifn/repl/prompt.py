"""The line editor: completion, colours, the toolbar, and when Enter ends an entry."""

import re
from collections.abc import Callable, Iterable

from prompt_toolkit import PromptSession
from prompt_toolkit.application import get_app
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import (
    CompleteEvent,
    Completer,
    Completion,
    get_common_complete_suffix,
)
from prompt_toolkit.document import Document
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.styles import Style

from aifn.console.terminal import as_text
from aifn.repl.commands import command_of
from aifn.repl.completion_source import SessionCompletions, signature
from aifn.repl.configuring import strategies
from aifn.repl.session import Session
from aifn.repl.suggestions import CompletionSource, suggest
from aifn.repl.words import STRING, open_brackets, split_name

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


def main_prompt(session: Session, history: History) -> PromptSession[str]:
    """Make the prompt at which entries are typed."""
    source = SessionCompletions(session)

    def toolbar() -> str:
        text = prompt.default_buffer.text
        return as_text(f" {_about(text, source)}\n {_in_force(session)}")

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


def _about(text: str, source: SessionCompletions) -> str:
    command = command_of(text)
    if command and command.name != ":again":
        return f"{command.name} {command.usage}  {command.summary}"
    function = source.function(None if command else split_name(text)[0].rstrip("?"))
    return (
        signature(function, get_app().output.get_size().columns - 2)
        if function
        else "Tab completes  ·  :help  ·  Ctrl-D quits"
    )


def _in_force(session: Session) -> str:
    timeout = f"  ·  timeout {session.timeout:g} s" if session.timeout else ""
    return strategies(session.project.workspace.settings) + timeout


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
