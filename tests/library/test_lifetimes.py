"""Instances and services are made when they are needed, and closed once, whatever happens."""

import asyncio
import contextlib
from typing import Annotated

import pytest

import aifn
from aifn import AIFunctionArguments, FromServices, Services


class Counter:
    def __init__(self, log: list):
        self.log = log
        self.count = 0

    def bump(self, fail: str = ""):
        self.count += 1
        if fail == "body":
            raise ValueError
        return object() if fail == "result" else self.count

    def stream(self):
        yield "closed" in self.log

    def close(self):
        self.log.append("closed")


def call(function, services=None, **arguments):
    return function.invoke_sync(AIFunctionArguments(arguments, services=services))


def test_a_target_keeps_its_state_and_is_never_disposed():
    log = []
    function = aifn.create(Counter.bump, target=Counter(log))
    assert [call(function), call(function), log] == [1, 2, []]


def test_an_instance_factory_runs_for_each_call_with_its_arguments():
    log, given = [], AIFunctionArguments()
    function = aifn.create(Counter.bump, create_instance=lambda a: log.append(a) or Counter(log))
    assert [function.invoke_sync(given), function.invoke_sync(given)] == [1, 1]
    assert log[0] is given
    assert log.count("closed") == 2


def test_a_class_is_filled_from_the_services_and_outlives_its_generator():
    log = []
    function = aifn.create(Counter.stream, create_instance=Counter)
    assert (call(function, {list: log}), log) == ([False], ["closed"])


@pytest.mark.parametrize(
    ("fail", "error"), [(1, aifn.ArgumentError), ("body", ValueError), ("result", aifn.ResultError)]
)
def test_an_instance_is_disposed_once_whatever_fails(fail, error):
    log = []
    with pytest.raises(error):
        call(aifn.create(Counter.bump, create_instance=lambda _: Counter(log)), fail=fail)
    assert log == ["closed"]


@pytest.mark.parametrize("instance", [None, "unrelated"])
def test_a_factory_that_gives_the_wrong_thing_fails_the_call(instance):
    with pytest.raises(aifn.BindingError, match="must be a Counter"):
        call(aifn.create(Counter.bump, create_instance=lambda _: instance))


class Both(Counter):
    async def aclose(self):
        self.log.append("aclose")


class Managed(Counter):
    def __enter__(self):
        self.log.append("enter")

    def __exit__(self, *exception):
        self.log.append("exit")
        return True


class Tickets(Counter):
    def close(self, ticket: int):
        self.log.append("a tool, not a clean-up")


@pytest.mark.parametrize(
    ("cls", "expected"), [(Both, ["aclose"]), (Managed, ["enter", "exit"]), (Tickets, [])]
)
def test_one_way_of_disposal_is_used_and_it_swallows_no_error(cls, expected):
    log = []
    with pytest.raises(ValueError, match=r"^$"):
        call(aifn.create(Counter.bump, create_instance=cls), {list: log}, fail="body")
    assert log == expected


class Db: ...


class Repo:
    def __init__(self, db: Db):
        self.db = db


def use(
    repo: Annotated[Repo, FromServices()], db: Annotated[Db, FromServices()], fail: bool = False
):
    if fail:
        raise KeyError("from the tool")
    return repo.db is db


async def use_later(
    repo: Annotated[Repo, FromServices()], db: Annotated[Db, FromServices()], fail: bool = False
):
    return use(repo, db, fail)


def logged_services(log, decorate=lambda f: f, async_decorate=lambda f: f):
    def db():
        try:
            yield Db()
        except KeyError as error:
            log.append(error.args[0])
        finally:
            log.append("db closed")

    async def repo(db: Db):
        try:
            yield Repo(db)
        finally:
            await asyncio.sleep(0)
            log.append("repo closed")

    return Services().add_factory(Db, decorate(db)).add_factory(Repo, async_decorate(repo))


@pytest.mark.parametrize("tool", [use, use_later])
@pytest.mark.parametrize(
    "decorators", [(), (contextlib.contextmanager, contextlib.asynccontextmanager)]
)
def test_services_are_shared_within_a_call_and_closed_in_reverse(tool, decorators):
    log = []
    services = logged_services(log, *decorators)
    assert call(aifn.create(tool), services) is True
    assert log == ["repo closed", "db closed"]
    log.clear()
    with pytest.raises(KeyError):
        asyncio.run(aifn.create(tool).invoke_json('{"fail": true}', services=services))
    assert log == ["repo closed", "from the tool", "db closed"]


def test_a_failed_clean_up_fails_the_call():
    def db():
        yield Db()
        raise OSError("commit failed")

    with pytest.raises(OSError, match="commit failed"):
        call(aifn.create(use), Services().add_factory(Db, db).add_factory(Repo, Repo))


@pytest.mark.parametrize("tool", [use, use_later])
def test_a_lasting_service_is_made_once_by_concurrent_calls_and_closed_with_its_provider(tool):
    log = []

    async def db():
        log.append("made")
        await asyncio.sleep(0.01)
        yield Db()
        log.append("closed")

    async def main():
        services = Services().add_factory(Db, db, per="provider").add_factory(Repo, Repo)
        calls = (aifn.create(tool).invoke_json("", services=services) for _ in range(8))
        assert set(await asyncio.gather(*calls)) == {"true"}
        assert log == ["made"]
        await services.aclose()

    asyncio.run(main())
    assert log == ["made", "closed"]


def test_a_lasting_service_cannot_keep_one_calls_context():
    def db(user: Annotated[str, aifn.FromContext()]):
        return Db()

    services = Services().add_factory(Db, db, per="provider").add_factory(Repo, Repo)
    with pytest.raises(aifn.BindingError, match="user"):
        aifn.create(use).invoke_sync(AIFunctionArguments(context={"user": "a"}, services=services))


def test_a_service_looked_up_by_hand_belongs_to_the_call():
    log = []

    def tool(services: aifn.ServiceProvider, db: Annotated[Db, FromServices()]):
        with pytest.raises(aifn.BindingError, match="aget"):
            services.get(Repo)
        return [services.get(Db) is db, services.get(int), list(log)]

    assert call(aifn.create(tool), logged_services(log)) == [True, None, []]
    assert log == ["db closed"]


def test_missing_and_circular_services_are_named():
    def db(repo: Repo): ...

    with pytest.raises(aifn.BindingError, match=r"'repo' needs a service of type .*Repo"):
        call(aifn.create(use), Services())
    with pytest.raises(aifn.BindingError, match="Repo -> db -> Repo"):
        call(aifn.create(use), Services().add_factory(Db, db).add_factory(Repo, Repo))


def test_a_service_can_be_looked_up_and_closed_outside_a_call():
    log = []

    def numbers():
        yield [1]
        log.append("closed")

    async def name():
        return "ann"

    services = Services().add_factory(list, numbers, per="provider").add_factory(str, name)
    assert services.get(list) is services.get(list)
    assert asyncio.run(services.aget(str)) == "ann"
    assert log == []
    services.close()
    assert log == ["closed"]
