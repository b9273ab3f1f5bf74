"""The CPU time of one call, as a multiple of that of pydantic-ai's bare function schema."""

import asyncio
import dataclasses
import datetime
import gc
import json
import statistics
import time
import uuid
from decimal import Decimal
from typing import Annotated, Any, Literal

import pydantic
import pydantic_ai
from pydantic_core import to_json

import aifn

ROUNDS, SECONDS_PER_TURN = 15, 0.02


class Line(pydantic.BaseModel):
    sku: str
    quantity: int
    price: float


class ExactLine(pydantic.BaseModel):
    sku: str
    price: Decimal


class CheckedLine(Line):
    @pydantic.field_validator("sku")
    @classmethod
    def upper(cls, sku):
        return sku.upper()

    @pydantic.model_validator(mode="after")
    def is_worth_something(self):
        assert self.quantity * self.price > 0
        return self


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    name: str


@dataclasses.dataclass
class Booking:
    ident: uuid.UUID
    day: datetime.date
    guests: int


ROWS = [{"sku": f"A{n}", "quantity": n + 1, "price": 1.5} for n in range(100)]
MODELS = [Line(**row) for row in ROWS]


async def add(a: int, b: int) -> int:
    return a + b


def counting(annotation):
    async def count(items: annotation) -> int:
        return len(items)

    return count


def returning(annotation, value):
    async def rows(page: int):
        return value

    rows.__annotations__ |= {"return": annotation} if annotation else {}
    return rows, {"page": 1}


def ten(annotation, *items):
    return counting(list[annotation]), {"items": (list(items) * 10)[:10]}


PETS = {"kind": "cat", "lives": 9}, {"kind": "dog", "name": "Rex"}
BOOKING = {"ident": str(uuid.UUID(int=7)), "day": "2031-03-09", "guests": 2}
SETTINGS = {f"key{n}": {"on": True, "sizes": [n, 2.5], "label": "x"} for n in range(10)}
WORK = {
    "Two integers": (add, {"a": 1, "b": 2}),
    "Ten models": ten(Line, *ROWS),
    "Ten decimals sent as numbers": ten(ExactLine, {"sku": "A", "price": 1.25}),
    "Ten models with validators": ten(CheckedLine, *ROWS),
    "Ten members of a tagged union": ten(
        Annotated[Cat | Dog, pydantic.Discriminator("kind")], *PETS
    ),
    "Ten dataclasses with dates and UUIDs": ten(Booking, BOOKING),
    "`dict[str, Any]`": (counting(dict[str, Any]), {"items": SETTINGS}),
    "Result: 100 dicts": returning(list[dict[str, Any]], ROWS),
    "Result: 100 models": returning(list[Line], MODELS),
    "Result: 100 dicts, no declared type": returning(None, ROWS),
    "Result: 100 dicts as `list[Model]`": returning(list[Line], ROWS),
}


def pairs(tool, arguments):
    """Give the peer's call and aifn's for text, for a dict, and for text with a token."""
    schema, function = pydantic_ai.Tool(tool).function_schema, aifn.create(tool)
    validator, text, token = schema.validator, json.dumps(arguments), aifn.CancellationToken()

    async def from_text():
        return to_json(await schema.call(validator.validate_json(text), None)).decode()

    async def from_dict():
        return to_json(await schema.call(validator.validate_python(arguments), None))

    yield from_text, lambda: function.invoke_json(text)
    yield from_dict, lambda: function.invoke(arguments)
    yield from_text, lambda: function.invoke_json(text, cancellation=token)


async def seconds_each(call, count):
    start = time.process_time()
    for _ in range(count):
        await call()
    return (time.process_time() - start) / count


async def ratio(theirs, ours):
    """Give the median ratio over rounds in which the two take turns."""
    answer = await ours()
    assert json.loads(await theirs()) == (json.loads(answer) if type(answer) is str else answer)
    count = int(SECONDS_PER_TURN / await seconds_each(ours, 200)) + 1
    return statistics.median(
        [await seconds_each(ours, count) / await seconds_each(theirs, count) for _ in range(ROUNDS)]
    )


async def main():
    gc.freeze()
    print("| Work | Text | A dict | Text with a token |\n|---|---|---|---|")
    ratios = []
    for label, work in WORK.items():
        ratios += (row := [await ratio(*pair) for pair in pairs(*work)])
        print(f"| {label} |", *(f"{each:.2f} |" for each in row))
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    asyncio.run(main())
