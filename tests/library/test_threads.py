"""Which thread runs what, and how a call is stopped."""

import asyncio
import contextvars
import threading
from typing import Annotated

import pytest

import aifn
from aifn import AIFunctionArguments, CancellationToken, FromServices, Services
from aifn.functions import running

request = contextvars.ContextVar("request")


def where():
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return [threading.get_ident(), "no loop"]
    return [threading.get_ident(), "loop"]


class Passing(aifn.DelegatingAIFunction):
    async def invoke(self, arguments=None, *, cancellation=None):
        await asyncio.sleep(0)
        return await super().invoke(arguments, cancellation=cancellation)


async def bind_later(parameter, arguments):
    await asyncio.sleep(0)
    return where()


def async_binder(parameter):
    return aifn.ParameterBinding(bind_later, exclude_from_schema=True)


def test_an_awaited_sync_tool_shares_one_worker_with_its_instance_and_services():
    seen = {}

    def service():
        seen["made"] = where()
        yield 1
        seen["closed"] = where()

    async def async_service():
        seen["async made"] = asyncio.current_task()
        yield 1.0
        seen["async closed"] = asyncio.current_task()

    class Tools:
        def __init__(self, n: int, f: float):
            seen["built"] = where()

        def run(self):
            return [where(), request.get()]

    async def main():
        request.set("mine")
        services = Services().add_factory(int, service).add_factory(float, async_service)
        function = aifn.create(Tools.run, create_instance=Tools)
        place, value = await function.invoke(AIFunctionArguments(services=services))
        assert seen["async made"] is seen["async closed"] is asyncio.current_task()
        assert place == seen["made"] == seen["built"] == seen["closed"]
        assert place[0] != threading.get_ident()
        assert (place[1], value) == ("no loop", "mine")

    asyncio.run(main())


def test_blocking_calls_overlap():
    barrier = threading.Barrier(40, timeout=30)
    function = aifn.create(lambda: barrier.wait(), name="meet")

    async def main():
        return await asyncio.gather(*(function.invoke() for _ in range(40)))

    assert sorted(asyncio.run(main())) == list(range(40))


@pytest.mark.parametrize(
    "function",
    [
        aifn.create(where),
        Passing(aifn.create(where)),
        aifn.create(lambda bound: where(), name="f", configure_parameter_binding=async_binder),
    ],
)
def test_invoke_sync_runs_a_sync_tool_here_with_no_loop(function):
    assert function.invoke_sync() == [threading.get_ident(), "no loop"]


def test_invoke_sync_inside_a_loop_refuses_only_what_is_async():
    async def nothing(): ...

    async def main():
        assert aifn.create(lambda: 1, name="f", requires_approval=True).invoke_sync() == 1
        bound = aifn.create(lambda x: x, name="f", configure_parameter_binding=async_binder)
        for function in (aifn.create(nothing), bound):
            with pytest.raises(RuntimeError, match=r"await function\.invoke"):
                function.invoke_sync()

    asyncio.run(main())


def test_a_sync_tool_may_run_a_loop_and_call_other_tools():
    def outer():
        return asyncio.run(aifn.create(lambda: 1, name="inner").invoke())

    assert Passing(aifn.create(outer)).invoke_sync() == 1


def test_a_wrappers_timeout_reaches_a_blocking_tool_under_invoke_sync():
    class Bounded(aifn.DelegatingAIFunction):
        async def invoke(self, arguments=None, *, cancellation=None):
            return await asyncio.wait_for(super().invoke(arguments), 0.05)

    def tool(token: CancellationToken):
        assert token.wait(30)

    with pytest.raises(TimeoutError):
        Bounded(aifn.create(tool)).invoke_sync()


async def cancel_once_started(call, started, cancel=None):
    task = asyncio.ensure_future(call)
    while not started.is_set():
        await asyncio.sleep(0.001)
    (cancel or task.cancel)()
    with pytest.raises(asyncio.CancelledError) as caught:
        await task
    return caught.value


@pytest.mark.parametrize("by_token", [False, True])
def test_an_async_tool_is_cancelled_and_finds_its_token_fired(by_token):
    started, seen, token = threading.Event(), [], CancellationToken()

    async def tool(token: CancellationToken):
        started.set()
        try:
            await asyncio.sleep(30)
        finally:
            seen.append(token.cancelled)

    call = aifn.create(tool).invoke(cancellation=token)
    from_elsewhere = threading.Thread(target=token.cancel).start
    asyncio.run(cancel_once_started(call, started, from_elsewhere if by_token else None))
    assert seen == [True]


def test_a_tools_own_timeout_does_not_fire_the_token():
    async def tool(token: CancellationToken):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.sleep(30)
        return token.cancelled

    assert aifn.create(tool).invoke_sync() is False


def test_a_token_that_has_already_fired_does_not_stop_the_body():
    async def later(token: CancellationToken):
        return token.cancelled

    def now(token: CancellationToken):
        return token.cancelled

    token = CancellationToken()
    token.cancel()
    assert [asyncio.run(aifn.create(f).invoke(cancellation=token)) for f in (now, later)] == [1, 1]


def test_a_cancelled_blocking_tool_is_waited_for_and_commits_nothing():
    started, log = threading.Event(), []

    def transaction():
        try:
            yield 1
        except asyncio.CancelledError:
            log.append("rolled back")

    def tool(token: CancellationToken, db: Annotated[int, FromServices()]):
        started.set()
        log.append(token.wait(30))

    call = aifn.create(tool).invoke_json("", services=Services().add_factory(int, transaction))
    asyncio.run(cancel_once_started(call, started))
    assert log == [True, "rolled back"]


@pytest.mark.parametrize("by_token", [False, True])
def test_a_stuck_call_is_abandoned_and_what_it_holds_is_left_to_it(monkeypatch, caplog, by_token):
    monkeypatch.setattr(running, "GRACE_SECONDS", 0.05)
    started, release, log = threading.Event(), threading.Event(), []

    def lasting():
        held = []
        yield held
        log.append(f"lasting closed with {held}")

    def per_call():
        try:
            yield 1
        finally:
            log.append("call closed")

    def tool(held: Annotated[list, FromServices()], n: Annotated[int, FromServices()], stick: bool):
        held.append(stick)
        if stick:
            started.set()
            release.wait(30)
        return held

    async def main():
        services = Services().add_factory(list, lasting, per="provider").add_factory(int, per_call)
        function, token = aifn.create(tool), CancellationToken()
        call = function.invoke_json('{"stick": true}', services=services, cancellation=token)
        error = await cancel_once_started(call, started, token.cancel if by_token else None)
        assert "still running" in error.__notes__[0]
        assert log == []
        assert await function.invoke_json('{"stick": false}', services=services) == "[false]"
        await services.aclose()
        release.set()
        async with asyncio.timeout(30):
            while len(log) < 3:
                await asyncio.sleep(0.001)

    asyncio.run(main())
    assert log == ["call closed", "lasting closed with [False]", "call closed"]
    assert "still running" in caplog.text


def test_a_call_cancelled_while_it_is_being_bound_never_runs():
    started, ran, token = threading.Event(), [], CancellationToken()

    def bind(parameter, arguments):
        started.set()
        token.wait(30)

    binder = lambda _: aifn.ParameterBinding(bind, True)  # noqa: E731
    function = aifn.create(lambda x: ran.append(x), name="f", configure_parameter_binding=binder)
    asyncio.run(cancel_once_started(function.invoke(cancellation=token), started, token.cancel))
    assert not ran
