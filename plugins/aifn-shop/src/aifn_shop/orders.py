"""Placing, reading and refunding orders. Each tool sees the orders of one trusted user only."""

import datetime
import sqlite3
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated

from pydantic import Field

import aifn
from aifn_shop import catalogue
from aifn_shop.database import Db, UserId
from aifn_shop.models import Address, Line, Order, OrderId, Shipping, Status

SHIPPING_FEES = {Shipping.STANDARD: Decimal("0.00"), Shipping.EXPRESS: Decimal("7.50")}


@aifn.tool
def place_order(
    db: Db,
    user_id: UserId,
    lines: Annotated[list[Line], Field(min_length=1)],
    address: Address,
    shipping: Shipping = Shipping.STANDARD,
    deliver_on: datetime.date | None = None,
) -> Order:
    """Order products for the current user.

    Args:
        lines: What to order.
        address: Where to send it.
        shipping: Express costs 7.50 more.
        deliver_on: The day to deliver it, if not as soon as possible.
    """
    total = price_of(db, lines) + SHIPPING_FEES[shipping]
    day = deliver_on.isoformat() if deliver_on else None
    (order_id,) = db.execute(
        "INSERT INTO orders VALUES (NULL, ?, 'placed', ?, ?, ?, ?, '0.00') RETURNING id",
        (user_id, shipping, day, address.model_dump_json(), str(total)),
    ).fetchone()
    for position, line in enumerate(lines):
        _take_from_stock(db, line)
        row = (order_id, position, line.sku, line.quantity)
        db.execute("INSERT INTO lines VALUES (?, ?, ?, ?)", row)
    return get_order(db, user_id, order_id)


@aifn.tool(read_only=True)
def get_order(db: Db, user_id: UserId, order_id: OrderId) -> Order:
    """Look up one of the current user's orders."""
    query = "SELECT * FROM orders WHERE id = ? AND user_id = ?"
    if row := db.execute(query, (order_id, user_id)).fetchone():
        return _order(db, row)
    raise aifn.ToolError(f"this user has no order {order_id}")


@aifn.tool(read_only=True)
def order_history(db: Db, user_id: UserId, status: Status | None = None) -> Iterator[Order]:
    """List the current user's orders, newest first."""
    query = "SELECT * FROM orders WHERE user_id = ? AND status = coalesce(?, status) ORDER BY -id"
    for row in db.execute(query, (user_id, status)):
        yield _order(db, row)


@aifn.tool(requires_approval=True)
def refund(
    db: Db,
    user_id: UserId,
    order_id: OrderId,
    amount: Annotated[Decimal, Field(gt=0, decimal_places=2)],
) -> Order:
    """Pay back part or all of an order.

    Args:
        order_id: One of the current user's orders.
        amount: At most what has not been refunded yet.
    """
    order = get_order(db, user_id, order_id)
    if amount > order.total - order.refunded:
        raise aifn.ToolError(f"only {order.total - order.refunded} is left to refund, not {amount}")
    refunded = order.refunded + amount
    db.execute("UPDATE orders SET refunded = ? WHERE id = ?", (str(refunded), order_id))
    return get_order(db, user_id, order_id)


def price_of(db: sqlite3.Connection, lines: list[Line]) -> Decimal:
    """Add up the quotes for some lines."""
    quotes = (catalogue.quote(db, line.sku, line.quantity) for line in lines)
    return sum((quote.total for quote in quotes), Decimal("0.00"))


def _take_from_stock(db: sqlite3.Connection, line: Line) -> None:
    try:
        db.execute("UPDATE products SET stock = stock - ? WHERE sku = ?", (line.quantity, line.sku))
    except sqlite3.IntegrityError:
        raise aifn.ToolError(f"there are not {line.quantity} of {line.sku} in stock") from None


def _order(db: sqlite3.Connection, row: sqlite3.Row) -> Order:
    lines = db.execute("SELECT * FROM lines WHERE order_id = ? ORDER BY position", (row["id"],))
    address = Address.model_validate_json(row["address"])
    return Order.model_validate({**row, "lines": [*map(dict, lines)], "address": address})
