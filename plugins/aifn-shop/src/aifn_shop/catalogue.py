"""Products and their prices."""

from decimal import Decimal

import aifn
from aifn_shop.database import Db
from aifn_shop.models import Category, Product, Quantity, Quote

BULK_QUANTITY = 100
BULK_DISCOUNT = Decimal("0.10")
CENT = Decimal("0.01")


@aifn.tool(read_only=True)
def search_products(
    db: Db, text: str = "", category: Category | None = None, max_price: Decimal | None = None
) -> list[Product]:
    """Find products in the catalogue.

    Args:
        text: Part of the product's name, in any letter case.
        category: Look in this category only.
        max_price: Leave out products that cost more.
    """
    rows = db.execute(
        "SELECT * FROM products WHERE instr(lower(name), lower(?)) "
        "AND category = coalesce(?, category) ORDER BY sku",
        (text, category),
    )
    products = (Product(**row) for row in rows)
    return [product for product in products if max_price is None or product.price <= max_price]


@aifn.tool(read_only=True)
def quote(db: Db, sku: str, quantity: Quantity = 1) -> Quote:
    """Price a quantity of one product. From 100 pieces on, there is a discount of 10%.

    Args:
        sku: The product's code, such as A1.
        quantity: How many pieces.
    """
    row = db.execute("SELECT price FROM products WHERE sku = ?", (sku,)).fetchone()
    if row is None:
        raise aifn.ToolError(f"there is no product {sku!r}; search_products finds the codes")
    unit_price = Decimal(row["price"])
    rate = BULK_DISCOUNT if quantity >= BULK_QUANTITY else 0
    discount = (unit_price * quantity * rate).quantize(CENT)
    return Quote(unit_price=unit_price, discount=discount, total=unit_price * quantity - discount)
