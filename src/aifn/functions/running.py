"""One call: its state, what is closed afterwards, and three ways to drive its steps.

A call is written once, as a coroutine that awaits the user's async code only through `call.wait`.
On an event loop, `wait` is `directly` and the coroutine is simply awaited. Anywhere else `wait` is
`hand_over`: the coroutine then stops at each awaitable and yields it, so its sync stretches can be
run on a thread with no loop while the awaitables go to the caller's task.
"""

import asyncio
import contextlib
import contextvars
import inspect
import logging
import threading
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from aifn.common.scoped import Scoped
from aifn.functions.inputs import (
    AIFunctionArguments,
    CancellationToken,
    WithdrawingToken,
    call_soon,
)
from aifn.functions.threads import (
    CallingThread,
    Completion,
    ThreadWorker,
    Worker,
    capture,
    lease_worker,
    loop_is_running,
    pinned_to,
    refuse_running_loop,
    settle,
    unpinned_context,
)

Wait = Callable[[Awaitable[Any]], Awaitable[Any]]
_Exit = Callable[..., Any]

_T = TypeVar("_T")
Steps = Coroutine[Any, Any, _T]

GRACE_SECONDS = 1.0


class Lifetime:
    """Like `AsyncExitStack`, but it needs no event loop and no clean-up can swallow a failure."""

    def __init__(self) -> None:
        self.made: dict[object, Any] = {}
        self.lock = threading.RLock()
        self._exits: list[tuple[_Exit, bool]] = []

    def enter(self, manager: contextlib.AbstractContextManager[Any]) -> Any:
        """Enter a context manager until the lifetime ends."""
        value = manager.__enter__()
        self.defer(manager.__exit__)
        return value

    async def enter_async(self, manager: contextlib.AbstractAsyncContextManager[Any]) -> Any:
        """Enter an async context manager until the lifetime ends. Await it on the loop."""
        value = await manager.__aenter__()
        self.defer(manager.__aexit__)
        return value

    def defer(self, exit_: _Exit) -> None:
        """Call a function when the lifetime ends, with the arguments of `__exit__`."""
        self._exits.append((exit_, loop_is_running()))

    async def close(self, wait: Wait, error: BaseException | None = None) -> None:
        """Close everything, newest first. Each sees the failure so far, and may replace it."""
        failure, traceback = error, error.__traceback__ if error else None
        while self._exits:
            try:
                await _run_exit(*self._exits.pop(), failure, wait)
            except BaseException as new:
                if new is not failure and new.__context__ is None:
                    new.__context__ = failure
                failure = new
        self.made.clear()
        if error is not None:  # Passing through a generator must not add to where it came from.
            error.__traceback__ = traceback
        if failure is not None and failure is not error:
            raise failure


async def _run_exit(
    exit_: _Exit, opened_on_loop: bool, error: BaseException | None, wait: Wait
) -> None:
    if opened_on_loop and not loop_is_running():
        await wait(_run_exit(exit_, opened_on_loop, error, lambda awaitable: awaitable))
        return
    result = exit_(type(error), error, error.__traceback__) if error else exit_(None, None, None)
    if inspect.isawaitable(result):
        await wait(result)


@dataclass(slots=True)
class Call:
    """One invocation, from the building of its instance to its clean-up."""

    arguments: AIFunctionArguments
    token: CancellationToken
    wait: Wait
    """The only way for a step to await what is not another step."""
    lifetime: Lifetime = field(default_factory=Lifetime)
    """What is closed when the call ends."""
    on_abandon: list[Callable[[], object]] = field(default_factory=list)
    """Called if the call is abandoned, to take the shared objects that it holds out of use."""
    building: tuple[object, ...] = ()
    """The services that are waiting for the one now being made."""
    caller_left: bool = False
    tool: Any = None
    """The tool and its arguments, for its dependencies: see `binding/planning.py`."""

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


def directly(awaitable: Awaitable[_T]) -> Awaitable[_T]:
    """The `wait` of steps that run on an event loop."""
    return awaitable


@types.coroutine
def hand_over(awaitable: Awaitable[_T]) -> Generator[Awaitable[_T], _T, _T]:
    """The `wait` of steps that run where there is no event loop."""
    return (yield awaitable)


def _advance(steps: Steps[Any], reply: Completion) -> Completion | Awaitable[Any]:
    """Run the steps up to their next awaitable, or to their end."""
    try:
        step: Awaitable[Any] = (
            steps.send(reply.value) if reply.error is None else steps.throw(reply.error)
        )
    except StopIteration as end:
        return Completion(end.value)
    except BaseException as error:
        return Completion(error=error)
    return step


def run_without_loop(steps: Steps[_T], refusal: Callable[[], object]) -> _T:
    """Run steps on this thread, answering each awaitable with what `refusal` raises."""
    result: _T = _refuse_all(steps, _advance(steps, Completion()), refusal).unwrap()
    return result


def _refuse_all(
    steps: Steps[Any], step: Completion | Awaitable[Any], refusal: Callable[[], object]
) -> Completion:
    while not isinstance(step, Completion):
        if isinstance(step, Coroutine):
            step.close()
        step = _advance(steps, capture(refusal))
    return step


def run_here(steps: Steps[_T], call: Call) -> _T:
    """Run steps on this thread, starting a loop only if they come to an awaitable."""
    context = contextvars.copy_context()
    step = context.run(_advance, steps, Completion())
    if not isinstance(step, Completion) and loop_is_running():
        step = context.run(_refuse_all, steps, step, refuse_running_loop)
    if isinstance(step, Completion):
        result: _T = step.unwrap()
        return result
    with CallingThread() as thread:
        return thread.run(run_on_worker(steps, call, step, context))


async def run_on_worker(
    steps: Steps[_T],
    call: Call,
    pending: Awaitable[Any] | None = None,
    context: contextvars.Context | None = None,
) -> _T:
    """Run steps on one worker thread, and their awaitables in this task."""
    result: _T = await _WorkerRun(steps, call, context).to_the_end(pending)
    return result


class _WorkerRun:
    def __init__(self, steps: Steps[Any], call: Call, context: contextvars.Context | None) -> None:
        self._steps = steps
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._worker = lease_worker()
        self._context = unpinned_context() if context is None else context
        self._cancellation: asyncio.CancelledError | None = None
        self._started = False
        self._late_cleanup: asyncio.Task[Completion] | None = None

    async def to_the_end(self, pending: Awaitable[Any] | None) -> Any:
        self._started = pending is not None
        step = pending if pending is not None else await self._on_worker(Completion())
        outcome = await self._continue(step)
        if self._cancellation is not None:
            raise self._cancellation
        return outcome.unwrap()

    async def _continue(self, step: Completion | Awaitable[Any]) -> Completion:
        while not isinstance(step, Completion):
            with pinned_to(None):
                reply = await settle(step)
            if isinstance(reply.error, asyncio.CancelledError) and is_being_cancelled():
                self._withdraw(reply.error)
            step = await self._on_worker(reply)
        self._worker.release()
        return step

    def _withdraw(self, cancellation: asyncio.CancelledError) -> None:
        self._cancellation = cancellation
        self._call.caller_left = True
        self._call.token.cancel()

    async def _on_worker(self, reply: Completion) -> Completion | Awaitable[Any]:
        next_step = _NextStep(self._loop)
        self._submit(reply, next_step)
        with self._call.token.watching(next_step.start_grace):
            while next_step.step is None:
                try:
                    await next_step.change()
                except asyncio.CancelledError as cancellation:
                    self._withdraw(cancellation)
                    if not self._started:  # Still queued, and `_job` will not begin it now.
                        self._late_cleanup = self._loop.create_task(self._finish_late(next_step))
                        raise
                if next_step.step is None and next_step.overdue and self._late_cleanup is None:
                    raise self._abandon(next_step)
        return next_step.step

    def _submit(self, reply: Completion, next_step: "_NextStep") -> None:
        """Queue a job. A first one that is stuck behind an abandoned call moves to a new thread."""
        worker, claim = self._worker, threading.Lock()

        def job() -> Completion | Awaitable[Any] | None:
            return self._context.run(self._job, reply) if claim.acquire(blocking=False) else None

        def move() -> None:
            with pinned_to(None):
                self._worker = lease_worker()
            self._submit(reply, next_step)

        if not self._started and isinstance(worker, ThreadWorker) and worker.load:
            self._move_if_stuck(worker, claim, move)
        worker.submit(job, next_step.deliver)

    def _move_if_stuck(
        self, worker: Worker, claim: threading.Lock, move: Callable[[], None]
    ) -> None:
        if worker.abandoned and claim.acquire(blocking=False):
            move()
        elif not claim.locked():
            self._loop.call_later(GRACE_SECONDS / 4, self._move_if_stuck, worker, claim, move)

    def _job(self, reply: Completion) -> Completion | Awaitable[Any]:
        first, self._started = not self._started, True
        if first and self._call.withdrawn:
            self._steps.close()
            return Completion(error=asyncio.CancelledError())
        return _advance(self._steps, reply)

    def _abandon(self, next_step: "_NextStep") -> asyncio.CancelledError:
        """Stop waiting. Should the tool ever return, a task of its own finishes the clean-up."""
        self._call.caller_left = self._worker.abandoned = True
        for withdraw in self._call.on_abandon:
            withdraw()
        self._late_cleanup = self._loop.create_task(self._finish_late(next_step))
        report = f"the tool did not stop within {GRACE_SECONDS:g} s and is still running"
        logging.getLogger("aifn").warning("A call was abandoned: %s", report)
        cancellation = self._cancellation or asyncio.CancelledError()
        cancellation.add_note(report)
        return cancellation

    async def _finish_late(self, next_step: "_NextStep") -> Completion:
        while next_step.step is None:
            await next_step.change()
        return await self._continue(next_step.step)


class _NextStep:
    """What a worker will send back, and whether it is late."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._thread = threading.get_ident()
        self._waiter: asyncio.Future[None] | None = None
        self.step: Completion | Awaitable[Any] | None = None
        self.overdue = False

    def change(self) -> Awaitable[None]:
        self._waiter = self._loop.create_future()
        return self._waiter

    def deliver(self, outcome: Completion) -> None:
        step = outcome.value if outcome.error is None else outcome
        if step is None:
            return
        if threading.get_ident() == self._thread:  # Waking the loop would take two system calls.
            self._arrive(step)
        else:
            call_soon(self._loop, self._arrive, step)

    def start_grace(self) -> None:
        call_soon(self._loop, self._loop.call_later, GRACE_SECONDS, self._expire)

    def _arrive(self, step: Completion | Awaitable[Any]) -> None:
        self.step = step
        self._wake()

    def _expire(self) -> None:
        self.overdue = True
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)


def is_being_cancelled() -> bool:
    """Return whether this task was cancelled, rather than a task that the tool awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


async def run_in_own_task(token: CancellationToken, awaitable: Awaitable[_T]) -> _T:
    """Do as `token.run`, but fire the token before a cancellation reaches the awaitable.

    A tool that takes the token must find it fired in its `finally`. From inside its own task, the
    caller giving up would look exactly like the tool's own `asyncio.timeout`.
    """
    task = asyncio.get_running_loop().create_task(settle(token.run(awaitable)))
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
            if token.cancelled:
                task.cancel()
            token.cancel()
    if cancellation is not None:
        raise cancellation
    result: _T = task.result().unwrap()
    return result
