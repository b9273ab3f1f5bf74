"""The tools that every framework is given as they are, and what a model sees of a call."""

import base64
import threading
from typing import NamedTuple

from pydantic import BaseModel, Field

PNG_TEXT = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNgYGAAAAAEAAH2FzhVAAAAAElFTkSuQmCC"
)
PNG = base64.b64decode(PNG_TEXT)
PNG_URL = f"data:image/png;base64,{PNG_TEXT}"


class Seen(NamedTuple):
    text: str = ""
    images: list[bytes] = []
    failed: bool = False


def data_in(url):
    return base64.b64decode(url.partition(",")[2])


class Address(BaseModel):
    city: str
    floor: int = 0


class Receipt(BaseModel):
    total: int
    number: int = Field(repr=False)


def ship(address: Address) -> str:
    """Ship.

    Args:
        address: Where to.
    """
    return repr(address)


def greet(name: str, greeting: str = "Hello") -> str:
    """Greet.

    Args:
        name: Whom.
        greeting: How.
    """
    return f"{greeting} {name!r}"


def share(people: int) -> str:
    """Share.

    Args:
        people: How many.
    """
    return str(12 / people)


def give(kind: str) -> object:
    """Give a value.

    Args:
        kind: Which.
    """
    return {
        "number": 20,
        "dictionary": {"temp": 20},
        "texts": ["a", "b"],
        "empty": [],
        "nothing": None,
        "padded": " a\n",
        "model": Receipt(total=3, number=7),
        "generator": (word for word in "ab"),
        "opaque": threading.Lock(),
    }[kind]


async def wait(name: str) -> str:
    """Wait.

    Args:
        name: For whom.
    """
    return f"waited for {name}"


PLAIN = [ship, greet, share, give]
