"""What is offered for the text before the cursor."""

from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import aifn
from aifn.console.outcome import Outcome
from aifn.repl.parsing import Results, entries, read_call
from aifn.repl.suggestions import suggest


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    leash: bool


def adopt(
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]],
    speed: Literal["slow", "very fast"] | None = None,
    tags: list[str] = [],
): ...


FUNCTION = aifn.create(adopt)
RESULT = {"id": 1, "owner": {"name": "Ann"}}
RESULTS = Results([Outcome(FUNCTION, {}, RESULT)])


class Known:
    def tool_names(self):
        return ["adopt", "admit"]

    def shape_of(self, tool):
        return aifn.Shape.of(FUNCTION.json_schema) if tool in ("adopt", None) else None

    def words_for(self, command, earlier):
        return []

    def look_up(self, reference):
        return RESULTS.look_up(reference)


@pytest.mark.parametrize(
    ("text", "endings"),
    [
        ("ad", ["opt", "mit"]),
        (":re", ["load", "set"]),
        (":use b", ["inder"]),
        ("adopt ", ["pets[0].", "speed=", "tags[]="]),
        ("adopt speed=slow tags[]=a ", ["pets[0].", "tags[]="]),
        (':again {"speed": null, "pets": []} ', ["tags[]="]),
        ("adopt speed=", ["slow", '"very fast"']),
        ("adopt pets[0].", ["kind=", "lives=", "leash="]),
        ("adopt pets[0].kind=dog pets[0].l", ["eash="]),
        ("adopt pets[1].leash=", ["true", "false"]),
        ('adopt {"speed": "slow", "', ['pets": ', 'tags": ']),
        ('adopt {"pets": [{"kind": "dog"},\n {"kind": "cat", ', ['"lives": ']),
        ('adopt pets:=[{"kind": "c', ['at"']),
        ('adopt {"speed": "slow"}', []),
        ("adopt tags[]=_.owner.", ["name"]),
        ("adopt @", ["args.json", "data/"]),
        ("adopt tags=@data/", ["tags.json"]),
        ("admit ", []),
    ],
)
def test_suggestions(text, endings, inside):
    inside.write("args.json", "")
    inside.write("data/tags.json", "")
    completed = [text[: len(text) - s.replaces] + s.text for s in suggest(text, Known())]
    assert completed == [text + ending for ending in endings]


PIECES = [*"{}[]\"':=,._@\\ \n0", "pets", "kind", "speed", "tags", "[]", ":=", "[0]", "é"]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_completed_and_either_read_or_refused(text):
    assert all(s.replaces <= len(text) for s in suggest(f"adopt {text}", Known()))
    assert next(entries(f"adopt {text}".split("\n"))).startswith("adopt")
    try:
        assert isinstance(read_call(text.replace("@", "@no"), FUNCTION, RESULTS), dict)
    except aifn.ArgumentError as error:
        assert error.problems  # noqa: PT017
