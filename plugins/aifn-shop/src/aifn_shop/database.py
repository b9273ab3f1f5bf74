"""The shop's database, which seeds itself."""

import sqlite3
import threading
from typing import Annotated, Self

import aifn

Db = Annotated[sqlite3.Connection, aifn.FromServices()]
"""A connection that the host supplies. The model never sees this parameter."""
UserId = Annotated[int, aifn.FromContext("user_id")]
"""Who is asking, by the host's word and never the model's."""

# Money is kept as text: SQLite has no exact decimal type.
_SEED = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS products (
    sku TEXT PRIMARY KEY, name TEXT, category TEXT, price TEXT, stock INTEGER CHECK (stock >= 0)
);
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY, user_id INTEGER, status TEXT, shipping TEXT, deliver_on TEXT,
    address TEXT, total TEXT, refunded TEXT
);
CREATE TABLE IF NOT EXISTS lines (
    order_id INTEGER REFERENCES orders, position INTEGER, sku TEXT REFERENCES products,
    quantity INTEGER, PRIMARY KEY (order_id, position)
);
INSERT OR IGNORE INTO products VALUES
    ('A1', 'Pencil', 'stationery', '1.00', 5000),
    ('A2', 'Squared notebook', 'stationery', '4.50', 800),
    ('B1', 'Desk lamp', 'lighting', '34.90', 25),
    ('B2', 'Spare bulb', 'lighting', '3.20', 0),
    ('C3', 'Oak stool', 'furniture', '89.00', 6);
INSERT OR IGNORE INTO orders VALUES
    (1, 7, 'delivered', 'standard', '2031-01-14',
     '{"street": "1 Mill Lane", "city": "York", "country": "GB"}', '44.90', '0.00'),
    (2, 7, 'shipped', 'express', '2031-02-20',
     '{"street": "1 Mill Lane", "city": "York", "country": "GB"}', '96.50', '0.00'),
    (3, 8, 'placed', 'standard', NULL,
     '{"street": "Kaai 4", "city": "Gent", "country": "BE"}', '90.00', '0.00');
INSERT OR IGNORE INTO lines VALUES
    (1, 0, 'B1', 1), (1, 1, 'A1', 10), (2, 0, 'C3', 1), (3, 0, 'A2', 20);
COMMIT;
"""


class Database:
    """One connection, for as long as the host lasts. Calls on several threads take turns."""

    def __init__(self, path: str = ":memory:") -> None:
        self.connection = sqlite3.connect(path, check_same_thread=False)
        self.lock = threading.RLock()
        self.connection.row_factory = sqlite3.Row
        self.connection.executescript(_SEED)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.connection.close()
