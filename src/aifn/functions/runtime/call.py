"""The state of one call, shared by the steps that carry it out."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from aifn.functions.arguments import AIFunctionArguments
from aifn.functions.cancellation import CancellationToken, WithdrawingToken
from aifn.functions.runtime.lifetime import Lifetime, Wait


@dataclass(slots=True)
class Call:
    """One invocation, from the building of its instance to its clean-up."""

    arguments: AIFunctionArguments
    token: CancellationToken
    wait: Wait
    """The only way for a step to await what is not another step: see `steps.py`."""
    lifetime: Lifetime = field(default_factory=Lifetime)
    """What is closed when the call ends."""
    on_abandon: list[Callable[[], object]] = field(default_factory=list)
    """Withdraws lasting things from use, should the call be given up while it holds them."""
    building: tuple[object, ...] = ()
    """The services that are waiting for the one now being made."""
    caller_left: bool = False

    @property
    def withdrawn(self) -> bool:
        """Whether the caller has given up, so that whatever the tool returns is no success."""
        return self.caller_left or (
            isinstance(self.token, WithdrawingToken) and self.token.cancelled
        )


current_call: contextvars.ContextVar[Call | None] = contextvars.ContextVar("call", default=None)


@contextlib.contextmanager
def as_current(call: Call) -> Iterator[None]:
    """Let services that are looked up by hand in this block find the call that they belong to."""
    token = current_call.set(call)
    try:
        yield
    finally:
        current_call.reset(token)
