"""`Console`: what a command gets from aifn, whether it is built in or a plugin's."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NoReturn, Self, TextIO, TypeVar

from aifn.console.answering import TerminalClient
from aifn.console.failures import EXIT_CODES, Failure, breach, combined, failure_of
from aifn.console.output import summarised
from aifn.console.preview import converted_arguments
from aifn.console.process import exit_at_once
from aifn.console.signals import Signals
from aifn.console.spinner import Spinner
from aifn.console.stopping import Stopper
from aifn.console.terminal import Terminal, claim_standard_input
from aifn.console.tool_thread import ToolThread
from aifn.functions.base import AIFunction
from aifn.functions.cancellation import CancellationToken
from aifn.functions.client import called_by
from aifn.functions.content import is_content
from aifn.functions.errors import Problem
from aifn.functions.exchange import Exchange
from aifn.functions.json import text as json_text
from aifn.functions.json.validate import JsonValidator
from aifn.functions.progress import watching_progress
from aifn.functions.results.projector import any_to_json
from aifn.functions.secrets import Secrets
from aifn.host.host import Host
from aifn.host.hosted import HostedFunction
from aifn.host.offering import target_of
from aifn.host.resources import SharedResources
from aifn.host.server_hosts import ServerHosts
from aifn.host.settings import Settings

_T = TypeVar("_T")
_FRAMES_PER_LEVEL = 8
_MOST_MISMATCHES = 10
_NOTE_WIDTH, _NOTE_TAIL = 400, 40


class Console:
    """What a plugin's command gets from aifn: a host, and ways to call tools and show results.

    A command receives it by declaring a parameter of this type.
    """

    def __init__(
        self,
        terminal: Terminal,
        settings: Mapping[str, Any],
        *,
        as_json: bool,
        warned: set[str],
        signals: Signals | None = None,
        last_words: int = 2,
    ) -> None:
        self.terminal = terminal
        self.as_json = as_json
        self.flags = settings
        self.secrets = Secrets()
        self.resources = SharedResources()
        self._servers: list[ServerHosts] = []
        self.folder = Path.cwd()
        self.warned = warned
        self._deadline: float | None = None
        self._stopper = Stopper(self._end_now, signals, last_words)
        self.tool_thread = ToolThread(self._stopper)
        self._spinner: Spinner | None = None
        self._verdict = threading.Lock()
        self._has_told_of_stop = False

    @classmethod
    def as_guest(
        cls, terminal: Terminal, folder: Path, flags: Mapping[str, Any], last_words: int
    ) -> Self:
        """Make a console inside another program, such as pytest, which keeps Ctrl-C to itself."""
        console = cls(
            terminal, flags, as_json=False, warned=set(), signals=Signals(), last_words=last_words
        )
        console.folder = folder
        return console

    def keeping_time(self) -> contextlib.AbstractContextManager[object]:
        """Make timeouts work for the length of a block, in a console that is a guest."""
        return self._stopper

    @cached_property
    def host(self) -> Host:
        """The host, made from the shared flags. Its tools run on the main thread."""
        return self.new_host(Settings.load(**self.flags))

    def new_host(self, settings: Settings, serving_threads: int | None = None) -> Host:
        """Make a host for the caller to close."""
        self.secrets.follow(settings.secret_names)
        for values in (settings.overridden_by("bind"), settings.context, settings.options):
            self.secrets.learn(values)
        if depth := settings.limits.get("max_depth"):  # Or Python's own limit would come first.
            sys.setrecursionlimit(
                max(sys.getrecursionlimit(), _FRAMES_PER_LEVEL * min(depth, 1000) + 1000)
            )
        return Host(
            settings,
            worker=None if serving_threads else self.tool_thread.worker,
            warn=self.warn,
            secrets=self.secrets,
            resources=self.resources,
            serving_threads=serving_threads,
        )

    def functions_to_serve(self, targets: list[str], threads: int, yes: bool) -> list[AIFunction]:
        """Build functions for a server, with `threads` threads for each target.

        A class gets a new instance for each call. A tool that requires approval is left out, unless
        it is named in `targets` or `yes` is true.
        """
        server = ServerHosts(self.host, lambda: self.new_host(self.host.settings, threads))
        self._servers.append(server)
        found = list(server.functions(targets))
        held_back = [f for f, is_named in found if f.requires_approval and not (is_named or yes)]
        for label in map(target_of, held_back):
            self.note(f"not serving {label}, which requires approval; name it, or pass --yes")
        return [function for function, _ in found if function not in held_back]

    def claim_streams(self) -> tuple[BinaryIO, TextIO]:
        """Return standard input and output for a protocol. Tools can no longer use them."""
        return claim_standard_input(), self.terminal.out

    @property
    def cancellation(self) -> CancellationToken:
        """Cancelled by Ctrl-C, SIGTERM or a timeout, just before the command is interrupted."""
        return self._stopper.token

    @property
    def is_stopping(self) -> bool:
        """Whether the whole command has been told to stop."""
        return self._stopper.failure is not None

    def run(self, awaitable: Awaitable[_T]) -> _T:
        """Await something from a command that is not async, on the loop that the tools share."""
        return self.tool_thread.worker.run(awaitable)

    def at_home(self) -> contextlib.AbstractContextManager[None]:
        """Go back to where the user is, to read or write their files: a tool may have moved."""
        return contextlib.chdir(self.folder)

    def approve(
        self, function: AIFunction, arguments: Mapping[str, Any], yes: bool = False
    ) -> None:
        """Ask the user to approve a call, if the tool requires that and `yes` is false.

        Raises:
            ArgumentError: The arguments are not valid, so nobody was asked.
            AifnError: The user declined, or there is no terminal to ask on.
        """
        if yes or not function.requires_approval:
            return
        self.secrets.note(arguments)
        shown = json_text.dumps(
            self.secrets.masked(converted_arguments(function, arguments)), indent=2
        )
        name = target_of(function)
        if not self.terminal.is_interactive:
            raise Failure("approval", f"{name} requires approval; pass --yes to give it")
        self.terminal.tell(f"{name} requires approval. It would be called with:\n{shown}")
        if not self.terminal.confirm("Call it?"):
            raise Failure("approval", f"approval was not given, and {name} did not run")

    @contextlib.contextmanager
    def calling(
        self, function: AIFunction, timeout: float | None = None, *, spins: bool = True
    ) -> Iterator[None]:
        """Enter this around a call, to show a spinner and to stop the call at the timeout."""
        if function.is_remote:
            _start_server(function)
        self._spinner = Spinner(self.terminal.err, target_of(function))
        if timeout is not None and not self.tool_thread.is_serving:
            self._deadline = time.monotonic() + timeout
        turning = self._spinner.turning() if spins else contextlib.nullcontext()
        with self._stopper.calling(timeout, self.tool_thread.worker.loop), turning:
            yield

    @contextlib.contextmanager
    def attending(self, exchange: Exchange) -> Iterator[TerminalClient]:
        """Show a call's progress and logs, ask the person its questions, and warn of breaches."""

        def tell(text: str) -> None:
            self.stop_spinner()
            self.note(text)

        def progress(done: float, total: float | None, message: str | None) -> None:
            if self._spinner:
                self._spinner.status = f"{done:g}{f'/{total:g}' if total else ''} {message or ''}"

        client = TerminalClient(self.terminal, tell)
        try:
            with exchange, called_by(client), watching_progress(progress):
                yield client
        finally:
            for text in [breach([each]).message for each in exchange.breaches] + exchange.notes:
                self.terminal.tell(self.secrets.conceal(text), "warning")

    async def invoke(
        self, function: AIFunction, arguments: Mapping[str, Any], closing: Host | None = None
    ) -> Any:
        """Call a function, and then close the host `closing`, if one is given."""
        self.secrets.note(arguments)
        async with closing or contextlib.nullcontext():
            result = await function.invoke(arguments, cancellation=self.cancellation)
            self.secrets.note(result)
            return result

    def conclude(self, result: Any, failures: list[Failure]) -> int:
        """End a command that checks things. Unless this is to print JSON, it has shown them."""
        if self.as_json:
            error = {"error": combined(failures).to_json()} if failures else {}
            self.terminal.print_json({"ok": not failures, **error, "result": result})
        else:
            for failure in failures:
                self.report(failure)
        self._has_told_of_stop = any(failure.kind == "interrupted" for failure in failures)
        return max((failure.exit_code for failure in failures), default=0)

    def show(self, result: Any, function: AIFunction | None = None) -> None:
        """Write a result to standard output, and say where it is not of its declared type."""
        hosted = function.find(HostedFunction) if function else None
        value = any_to_json(result, function.limits if function else None)
        value = self.secrets.without_credentials(value)
        if self.as_json:
            self.terminal.print_json({"ok": True, "result": value})
        elif isinstance(result, str) and hosted and hosted.writes_text:
            self.terminal.print_text(self.secrets.without_credentials(result))
        elif self.terminal.out.isatty():
            self.terminal.print_json(summarised(result, value, hosted))
        else:
            self.terminal.print_json(value)
        if function:
            self.point_out_mismatches(result, function)

    def point_out_mismatches(self, result: Any, function: AIFunction) -> None:
        """Warn of each place where a result breaks the function's return schema."""
        if (schema := function.return_json_schema) and not is_content(result):
            problems = JsonValidator(schema).result_problems(any_to_json(result, function.limits))
            for path, message in problems[:_MOST_MISMATCHES]:
                self.warn(f"{path} is {message}" if "declared" in message else f"{path}: {message}")

    def write(self, text: str) -> None:
        """Write a piece of text to standard output at once, with no line break after it."""
        self.terminal.print_text(self.secrets.conceal(text), ends_line=False)

    def note(self, message: str) -> None:
        """Write a message to standard error, with secrets masked and long lines shortened."""
        lines = self.secrets.conceal(message).split("\n")
        cut = (
            f"{x[:_NOTE_WIDTH]}…{x[-_NOTE_TAIL:]}" if x[_NOTE_WIDTH + _NOTE_TAIL :] else x
            for x in lines
        )
        self.terminal.note("\n".join(cut))

    def conceal(self, text: str) -> str:
        """Mask the secrets that aifn knows of."""
        return self.secrets.conceal(text)

    def read_line(self, prompt: str) -> str | None:
        """Read a line of standard input, or `None` at its end. Only a person is prompted."""
        line = self.terminal.ask(prompt if self.terminal.is_interactive else "")
        return line.rstrip("\r\n") if line else None

    def warn(self, message: str) -> None:
        """Write a warning to standard error, once however often it is given."""
        if message not in self.warned:
            self.warned.add(message)
            self.terminal.tell(self.secrets.conceal(message), "warning")

    @contextlib.contextmanager
    def supervised(self) -> Iterator[None]:
        """Run a command: watch for signals, close the host, and stop for good when told to."""
        try:
            with self._stopper, self.tool_thread.worker:
                try:
                    yield
                except BaseException as error:
                    self._close_host(error)
                    raise
                self._close_host(None)
                self.bound_leftovers()
        finally:
            if self._stopper.failure:
                self._end_now(self._stopper.failure)
            if self._deadline is None:  # With one, `bound_leftovers` may yet need the watcher.
                self.end_children()

    def persevere(self, command: Callable[[], int], *, through_ctrl_c: bool = False) -> int:
        """Run a command that runs calls by `tool_thread.run`, and goes on after one has hung."""

        def reporting() -> int:
            try:
                return command()
            except BaseException as error:
                return self.report(error).exit_code

        if through_ctrl_c:
            self._stopper.survive_ctrl_c()
        # The library would log an abandoned call, which the tool thread reports already.
        logging.getLogger("aifn").addHandler(logging.NullHandler())
        return self.tool_thread.serve_during(reporting)

    def bound_leftovers(self) -> None:
        """Hold the timeout against the threads and tasks that Python would wait for at exit."""

        def give_up() -> None:
            self.terminal.tell("timed out waiting for work that the tool left running", "error")
            self._stopper.stop_leftovers()
            exit_at_once(EXIT_CODES["timeout"])

        if self._deadline is not None:
            timer = threading.Timer(max(self._deadline - time.monotonic(), 0.5), give_up)
            timer.daemon = True
            timer.start()

    def end_children(self) -> None:
        """End the processes that were started by calls which had to be stopped."""
        self._stopper.end_children()

    def stop_spinner(self) -> None:
        """Erase the spinner of a call that will not get to do so itself."""
        if self._spinner:
            self._spinner.stop()

    def _close_host(self, error: BaseException | None) -> None:
        hosts = [host for server in self._servers for host in server.hosts.values()]
        with contextlib.closing(self.resources):
            for host in (*hosts, *([self.host] if "host" in vars(self) else ())):
                if host.is_open:
                    self.run(host.__aexit__(type(error), error, None))

    def _end_now(self, failure: Failure) -> NoReturn:
        """Report and exit without waiting for threads. Two threads may get here; one speaks."""
        self._verdict.acquire()
        try:
            self.terminal.leave()
            if not self._has_told_of_stop:
                self.report(failure)
            self.end_children()
        finally:
            exit_at_once(failure.exit_code)

    def failure_of(self, error: BaseException) -> Failure:
        """Classify an exception, with the secrets in its text masked."""
        failure, conceal = failure_of(error), self.secrets.conceal
        problems = [Problem(path, conceal(message)) for path, message in failure.problems]
        message, trace = conceal(failure.message), self.secrets.conceal_traceback(failure.trace)
        return replace(failure, message=message, problems=problems, trace=trace)

    def report(self, error: BaseException) -> Failure:
        """Print an error as aifn's own commands do. The return value has its `exit_code`."""
        self.stop_spinner()
        failure = self.failure_of(error)
        failure.report(self.terminal, as_json=self.as_json)
        return failure


def _start_server(function: AIFunction) -> None:
    from aifn.remote.mcp_functions import McpFunction  # Few calls need it.

    if remote := function.find(McpFunction):
        remote.server.start()
