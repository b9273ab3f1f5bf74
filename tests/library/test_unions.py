"""The work on a recursive union stays in proportion to the arguments."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

import aifn
from support import arrives

VALIDATED = []


class Eq(BaseModel):
    field: str

    @field_validator("field")
    @classmethod
    def count(cls, field):
        VALIDATED.append(field)
        return field


class And(BaseModel):
    op: Literal["and"]
    of: list["And | Or | Eq"]


class Or(BaseModel):
    op: Literal["or"]
    of: list["And | Or | Eq"]


class Left(BaseModel):
    of: list["Left | Right | Eq"]


class Right(BaseModel):
    of: list["Left | Right | Eq"]


def nested(levels, innermost, **members):
    for _ in range(levels):
        innermost = {"of": [innermost], **members}
    return json.dumps(innermost)


def test_members_that_can_be_told_apart_are_tried_once():
    VALIDATED.clear()
    assert type(arrives(And | Or | Eq, nested(25, {"field": "x"}, op="or"))) is Or
    assert VALIDATED == ["x"]
    with pytest.raises(aifn.ArgumentError, match="expected a string"):
        arrives(And | Or | Eq, nested(25, {"field": 1}, op="or"))


def test_members_that_look_alike_are_refused_once_the_work_gets_out_of_hand():
    assert type(arrives(Left | Right | Eq, nested(4, {"field": "x"}))) is Left
    with pytest.raises(aifn.ArgumentError, match="members look alike"):
        arrives(Left | Right | Eq, nested(25, {"field": "x"}))


def test_pydantic_builds_a_class_from_the_schema_that_its_stand_in_is_given():
    """`stand_ins` assumes this. Otherwise a model's own lax validator would read `true` as 1."""

    class Count(BaseModel):
        n: int

    assert type(arrives(Count, '{"n": 1}')) is Count
    with pytest.raises(aifn.ArgumentError):
        arrives(Count, '{"n": true}')
