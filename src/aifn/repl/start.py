"""Beginning and ending a session."""

import sys

from aifn.console.console import Console
from aifn.host.errors import LoadError
from aifn.repl.project import Project
from aifn.repl.script import Script
from aifn.repl.session import Session


def hold_session(console: Console, targets: list[str], timeout: float | None, yes: bool) -> int:
    """Run an interactive session, or a script from standard input, and return the exit code."""
    is_interactive = sys.stdin is not None and sys.stdin.isatty()

    def hold() -> int:
        if is_interactive:
            from aifn.repl.interactive import Interactive  # A script has no use for prompt-toolkit.
        audience = Interactive(console) if is_interactive else Script(console)
        project = console.tool_thread.run(lambda: _open(console, targets, is_interactive))
        session = Session(console, project, audience)
        session.timeout, session.approves_all = timeout, yes
        try:
            return audience.run(session)
        finally:
            session.on_tool_thread(project.close)

    return console.persevere(hold, through_ctrl_c=is_interactive)


def _open(console: Console, targets: list[str], is_interactive: bool) -> Project:
    project = Project(console, targets)
    for error in project.workspace.failures.values():
        if not (is_interactive and isinstance(error, LoadError)):  # That can be mended from here.
            raise error
        console.report(error)
    if not project.workspace.failures:
        project.workspace.check()
    return project
