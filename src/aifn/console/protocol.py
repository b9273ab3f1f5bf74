"""`Console`: the part of a command's console that plugins may use."""

import contextlib
from collections.abc import Awaitable, Mapping
from typing import Any, BinaryIO, Protocol, TextIO, TypeVar

from aifn.console.failures import Failure
from aifn.functions.base import AIFunction
from aifn.functions.inputs import CancellationToken
from aifn.host.host import Host

_T = TypeVar("_T")


class Console(Protocol):
    """What a plugin's command gets from aifn: a host, and ways to call tools and show results.

    A command receives it by declaring a parameter of this type.
    """

    as_json: bool
    """Whether the command has a parameter `as_json` that is true."""

    @property
    def host(self) -> Host:
        """The host, made from the shared flags. Its tools run on the main thread."""

    @property
    def cancellation(self) -> CancellationToken:
        """Cancelled by Ctrl-C, SIGTERM or a timeout, just before the command is interrupted."""

    @property
    def is_stopping(self) -> bool:
        """Whether the whole command has been told to stop."""

    def run(self, awaitable: Awaitable[_T]) -> _T:
        """Await something from a command that is not async, on the loop that the tools share."""

    def approve(
        self, function: AIFunction, arguments: Mapping[str, Any], yes: bool = False
    ) -> None:
        """Ask the user to approve a call, if the tool requires that and `yes` is false.

        Raises:
            ArgumentError: The arguments are not valid, so nobody was asked.
            AifnError: The user declined, or there is no terminal to ask on.
        """

    def calling(
        self, function: AIFunction, timeout: float | None = None, *, spins: bool = True
    ) -> contextlib.AbstractContextManager[None]:
        """Enter this around a call, to show a spinner and to stop the call at the timeout."""

    async def invoke(
        self, function: AIFunction, arguments: Mapping[str, Any], closing: Host | None = None
    ) -> Any:
        """Call a function, and then close the host `closing`, if one is given."""

    def show(self, result: Any, function: AIFunction | None = None) -> None:
        """Write a result to standard output, and say where it is not of its declared type."""

    def write(self, text: str) -> None:
        """Write a piece of text to standard output at once, with no line break after it."""

    def note(self, message: str) -> None:
        """Write a message to standard error, with secrets masked and long lines shortened."""

    def warn(self, message: str) -> None:
        """Write a warning to standard error, once however often it is given."""

    def report(self, error: BaseException) -> Failure:
        """Print an error as aifn's own commands do. The return value has its `exit_code`."""

    def conceal(self, text: str) -> str:
        """Mask the secrets that aifn knows of."""

    def read_line(self, prompt: str) -> str | None:
        """Read a line of standard input, or `None` at its end. Only a person is prompted."""

    def functions_to_serve(self, targets: list[str], threads: int, yes: bool) -> list[AIFunction]:
        """Build functions for a server, with `threads` threads for each target.

        A class gets a new instance for each call. A tool that requires approval is left out, unless
        it is named in `targets` or `yes` is true.
        """

    def claim_streams(self) -> tuple[BinaryIO, TextIO]:
        """Return standard input and output for a protocol. Tools can no longer use them."""
