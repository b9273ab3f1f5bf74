"""A class of tools that share state. A host keeps one instance for as long as it lasts."""

from collections import Counter

import aifn
from aifn_shop import orders
from aifn_shop.database import Db, UserId
from aifn_shop.models import Address, CartView, Line, Order, Quantity


class Cart:
    """What a user has picked so far."""

    def __init__(self) -> None:
        self._quantities: Counter[str] = Counter()

    @aifn.tool
    def add_to_cart(self, db: Db, sku: str, quantity: Quantity = 1) -> CartView:
        """Put a product in the cart."""
        quantities = self._quantities + Counter({sku: quantity})
        if quantities[sku] > 10_000:
            raise aifn.ToolError("a cart holds at most 10,000 of one product")
        view = _view(db, quantities)
        self._quantities = quantities
        return view

    @aifn.tool(read_only=True)
    def view_cart(self, db: Db) -> CartView:
        """Show what is in the cart."""
        return _view(db, self._quantities)

    @aifn.tool
    def check_out(self, db: Db, user_id: UserId, address: Address) -> Order:
        """Order what is in the cart, and empty it."""
        if not self._quantities:
            raise aifn.ToolError("the cart is empty; use add_to_cart first")
        order = orders.place_order(db, user_id, self.view_cart(db).lines, address)
        self._quantities.clear()
        return order


def _view(db: Db, quantities: Counter[str]) -> CartView:
    lines = [Line(sku=sku, quantity=quantity) for sku, quantity in quantities.items()]
    return CartView(lines=lines, total=orders.price_of(db, lines))
