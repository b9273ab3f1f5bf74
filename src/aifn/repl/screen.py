"""The terminal of an interactive session."""

import contextlib
import os
from collections.abc import Iterable

from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.input import create_input
from prompt_toolkit.output import create_output

from aifn.console.terminal import Terminal, as_text

_MOST_LINES = 100
_MOST_CHARACTERS = 8000


class Screen(Terminal):
    """Asks through the line editor, where Ctrl-C is a key, and cuts results that would flood it."""

    def __init__(self, plain: Terminal) -> None:
        super().__init__(plain.out, plain.err)
        self.cuts = False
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
        prompt: PromptSession[str] = PromptSession(
            as_text(question),
            completer=WordCompleter([*choices], ignore_case=True, sentence=True)
            if choices
            else None,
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
        if not (self.cuts and self.out.isatty()) or len(kept) == len(text):
            return text
        return f"{kept}\n… {len(text) - len(kept):,} more characters; _ has it all"

    def leave(self) -> None:
        self._cooked.__exit__(None, None, None)
