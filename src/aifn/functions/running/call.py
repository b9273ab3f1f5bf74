"""The state of one call, shared by the steps that carry it out."""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from aifn.functions.call_arguments import AIFunctionArguments
from aifn.functions.cancellation import CancellationToken, WithdrawingToken
from aifn.functions.running.lifetime import Lifetime, Wait
from aifn.functions.scoped import Scoped


@dataclass(slots=True)
class Call:
    """One invocation, from the building of its instance to its clean-up."""

    arguments: AIFunctionArguments
    token: CancellationToken
    wait: Wait
    """The only way for a step to await what is not another step: see `drivers.py`."""
    lifetime: Lifetime = field(default_factory=Lifetime)
    """What is closed when the call ends."""
    on_abandon: list[Callable[[], object]] = field(default_factory=list)
    """Called if the call is abandoned, to take the shared objects that it holds out of use."""
    building: tuple[object, ...] = ()
    """The services that are waiting for the one now being made."""
    caller_left: bool = False
    request: Any = None
    """The tool and its arguments, for its dependencies: see `binding/dependencies.py`."""

    @property
    def withdrawn(self) -> bool:
        """Whether the caller has given up, so that whatever the tool returns is no success."""
        return self.caller_left or (
            isinstance(self.token, WithdrawingToken) and self.token.cancelled
        )


current_call: contextvars.ContextVar[Call | None] = contextvars.ContextVar("call", default=None)


def as_current(call: Call) -> Scoped[Call | None]:
    """If a call has services, let those that are looked up by hand in this block belong to it."""
    return Scoped(current_call, current_call.get() if call.arguments.services is None else call)
