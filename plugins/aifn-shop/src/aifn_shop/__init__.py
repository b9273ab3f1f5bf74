"""An order desk on SQLite: the worked example of a tool plugin."""

import sqlite3
from collections.abc import Iterator, Mapping
from typing import Any

import aifn
from aifn_shop import cart, catalogue, orders, reports, tracking
from aifn_shop.database import Database


@aifn.hookimpl
def aifn_tools() -> list[object]:
    return [catalogue, orders, cart, tracking, reports]


@aifn.hookimpl
def aifn_services(services: aifn.Services, config: Mapping[str, Any]) -> None:
    def database() -> Iterator[Database]:
        with Database(config.get("database", ":memory:")) as opened:
            yield opened

    services.add_factory(Database, database, per="provider")
    services.add_factory(sqlite3.Connection, _transaction)


def _transaction(database: Database) -> Iterator[sqlite3.Connection]:
    """Give each call a transaction, which is rolled back if the call fails."""
    with database.lock, database.connection as connection:
        yield connection
