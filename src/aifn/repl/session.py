"""The state of a REPL session: its calls, their results, and the last error."""

import contextlib
import copy
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Protocol

from aifn.common.errors import ArgumentError
from aifn.console.console import CommandConsole
from aifn.console.failures import Failure
from aifn.console.outcome import Outcome
from aifn.host.hosted import HostedFunction
from aifn.host.settings import Settings
from aifn.repl.parsing import REFERENCE, Results, Tracer, read_call
from aifn.repl.project import Project, Workspace
from aifn.repl.tool_thread import ToolThread

_MOST_KEPT = 50


@dataclass
class LastCall:
    """A call that was made, or at least read."""

    name: str
    arguments: dict[str, Any]
    draft: str | None = None
    """Text from the editor that could not be read, kept for the next edit."""
    traced: dict[str, Any] = field(default_factory=dict)
    """The arguments with a mark for each part that came from an earlier result."""


class Frontend(Protocol):
    """Where results go: to a person at a terminal, or to a program that reads JSON lines."""

    def complete_call(self, function: HostedFunction, session: "Session") -> dict[str, Any]:
        """Return the arguments for a tool that was named alone."""

    def show_result(
        self, result: Any, function: HostedFunction, seconds: float, number: int
    ) -> None:
        """Show what a call returned, which is from now on known as `_NUMBER`."""

    def show_whole(self, value: Any) -> None:
        """Show a part of the last result."""


class Session:
    """Runs on the command's own thread, and hands the user's code to the tool thread."""

    def __init__(
        self, console: CommandConsole, tool_thread: ToolThread, project: Project, frontend: Frontend
    ) -> None:
        self.tool_thread = tool_thread
        self.console = console
        self.terminal = console.terminal
        self.project = project
        self.frontend = frontend
        self.timeout: float | None = None
        self.approves_all = False
        self.is_over = False
        self.results = Results()
        self.exception: BaseException | None = None
        """The last exception from the user's code."""
        self.made: deque[tuple[Outcome, Settings]] = deque(maxlen=_MOST_KEPT)
        """The latest calls that shared their state, with the settings of each."""
        self._workspace_of_calls = project.workspace
        self._last: LastCall | None = None

    @property
    def workspace(self) -> Workspace:
        """The tools as they were last loaded."""
        return self.project.workspace

    @property
    def last(self) -> LastCall:
        """The last call."""
        if self._last is None:
            raise Failure("usage", "there has been no call yet")
        return self._last

    def function(self, name: str) -> HostedFunction:
        """Return a function that runs the code as it is now."""
        return self.tool_thread.run(lambda: self.project.function(name))

    def configure(self, **changes: Any) -> None:
        """Change some of the flags that the session was started with."""
        self.tool_thread.run(lambda: self.project.configure({**self.project.flags, **changes}))

    def call(self, name: str, text: str, earlier: dict[str, Any] | None = None) -> None:
        """Call a tool with the arguments that this text gives, laid over any earlier ones."""
        function = self.function(name)
        if text.strip() or earlier is not None:
            arguments = self.tool_thread.run(lambda: self._read(text, function, earlier))
        else:
            arguments = self.frontend.complete_call(function, self)
            function = self.function(name)  # There has been time to edit it.
        traced = self._traced(text, function, earlier) if REFERENCE.search(text) or earlier else {}
        self._last = LastCall(function.target, arguments, traced=traced)
        sources = dict(Tracer(self.results).sources_in(traced))
        outcome = Outcome(function, arguments, sources=sources)
        if self._workspace_of_calls is not self.workspace:  # Those calls' state has gone.
            self._workspace_of_calls = self.workspace
            self.made.clear()
        self.made.append((outcome, copy.deepcopy(self.workspace.settings)))
        try:
            self.tool_thread.run(lambda: self._invoke(outcome))
        except BaseException as error:
            outcome.failure = self.console.failure_of(error)
            raise

    def _read(
        self, text: str, function: HostedFunction, earlier: dict[str, Any] | None
    ) -> dict[str, Any]:
        with self.console.in_start_folder():
            return read_call(text, function, self.results, earlier)

    def _traced(
        self, text: str, function: HostedFunction, earlier: dict[str, Any] | None
    ) -> dict[str, Any]:
        """Read the call again, to see where its references land. `:save` makes captures of them."""
        if self._last and earlier is self._last.arguments:
            earlier = self._last.traced or earlier
        with self.console.in_start_folder(), contextlib.suppress(ArgumentError):
            return read_call(text, function, Tracer(self.results), earlier)
        return {}

    def _invoke(self, outcome: Outcome) -> None:
        result = self.console.call_attended(outcome, self.timeout, self.approves_all).unwrap()
        outcome.value  # noqa: B018 - Taken now, since a later call may change the result.
        self.results.append(outcome)
        self.frontend.show_result(result, outcome.function, outcome.seconds, len(self.results))

    def failure_of(self, error: BaseException) -> Failure:
        """Classify an error, and keep it for the debugger if it came from the user's code."""
        self.console.stop_spinner()
        failure = self.console.failure_of(error)
        self.exception = failure.exception or self.exception
        return failure
