"""A session with a person at a terminal."""

from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.patch_stdout import patch_stdout

from aifn.console.console import CommandConsole
from aifn.functions.wording import counted
from aifn.host.hosted import HostedFunction
from aifn.repl.asking import ask_for_arguments
from aifn.repl.commands import execute
from aifn.repl.history import PrivateHistory
from aifn.repl.prompt import main_prompt
from aifn.repl.screen import Screen
from aifn.repl.session import Session
from aifn.repl.words import entries


class Interactive:
    """Reads entries until `:quit` or Ctrl-D. Nothing else ends it."""

    def __init__(self, console: CommandConsole) -> None:
        self._console = console
        self._screen = console.terminal = Screen(console.terminal)
        self._history = PrivateHistory()

    def run(self, session: Session) -> int:
        """Hold the session."""
        count = len(session.project.workspace.tools)
        self._screen.note(f"{counted(count, 'tool')}; :list shows them, and :help the rest")
        with self._screen.for_prompts():
            self._converse(session, main_prompt(session, self._history))
        return 0

    def _converse(self, session: Session, prompt: PromptSession[str]) -> None:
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
        self._screen.cuts = True
        try:
            self._console.show(result, function)
        finally:
            self._screen.cuts = False
        taken = f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"
        self._screen.note(f"{taken}, kept as _{number}")

    def show_whole(self, value: Any) -> None:
        self._screen.print_json(self._console.secrets.without_credentials(value))
