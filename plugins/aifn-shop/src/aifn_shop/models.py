"""What the shop's tools take and give."""

import datetime
import enum
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, Field

Quantity = Annotated[int, Field(gt=0, le=10_000)]
OrderId = Annotated[int, Field(gt=0, le=999_999_999)]


class Category(enum.StrEnum):
    STATIONERY = "stationery"
    LIGHTING = "lighting"
    FURNITURE = "furniture"


class Shipping(enum.StrEnum):
    STANDARD = "standard"
    EXPRESS = "express"


class Status(enum.StrEnum):
    PLACED = "placed"
    SHIPPED = "shipped"
    DELIVERED = "delivered"


class Product(BaseModel):
    sku: str
    name: str
    category: Category
    price: Decimal
    stock: int


class Quote(BaseModel):
    unit_price: Decimal
    discount: Decimal
    total: Decimal


class Line(BaseModel):
    sku: str
    quantity: Quantity


class Address(BaseModel):
    street: str
    city: str
    country: str = Field(pattern="^[A-Z]{2}$", description="ISO 3166 code, such as GB.")


class Order(BaseModel):
    id: int
    status: Status
    lines: list[Line]
    address: Address
    shipping: Shipping
    deliver_on: datetime.date | None
    total: Decimal
    refunded: Decimal


class CartView(BaseModel):
    lines: list[Line]
    total: Decimal
