"""`aifn repl`: a session of calls, typed at a prompt or read from a script."""

import sys

from aifn.common.errors import LoadError
from aifn.common.scoped import set_variables
from aifn.console.console import CommandConsole
from aifn.console.terminal import is_terminal
from aifn.repl.project import Project
from aifn.repl.script import Script
from aifn.repl.session import Session, ToolThread


def run_session(
    console: CommandConsole, targets: list[str], timeout: float | None, yes: bool
) -> int:
    """Run an interactive session, or a script from standard input, and return the exit code."""
    is_interactive = is_terminal(sys.stdin)
    thread = ToolThread(console, survives_ctrl_c=is_interactive)

    def run() -> int:
        if is_interactive:
            from aifn.repl.interactive import Interactive  # A script has no use for prompt-toolkit.
        frontend = Interactive(console) if is_interactive else Script(console)
        project = thread.run(lambda: _open(console, targets, is_interactive))
        session = Session(console, thread, project, frontend)
        session.timeout, session.approves_all = timeout, yes
        try:
            return frontend.run(session)
        finally:
            thread.run(project.workspace.close)
            # The user's threads and `atexit` functions outlast the session.
            set_variables(project.workspace.settings.env)

    return thread.serve_during(run)


def _open(console: CommandConsole, targets: list[str], is_interactive: bool) -> Project:
    project = Project(console, targets)
    for error in project.workspace.failures.values():
        if not (is_interactive and isinstance(error, LoadError)):  # That can be mended from here.
            raise error
        console.report(error)
    if not project.workspace.failures:
        project.workspace.check()
    return project
