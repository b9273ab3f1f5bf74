"""Refusals name the path, the value and the fix."""

import asyncio
import pickle
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

import aifn
from support import problems


class Text(BaseModel):
    type: Literal["text"]
    text: str


class Image(BaseModel):
    type: Literal["image"]
    url: str


Part = Annotated[Text | Image, Field(discriminator="type")]


def refuse(value):
    raise ValueError(f"{value} should never be sent")


def test_text_that_is_no_decimal_is_not_told_that_a_string_would_do():
    assert problems(Decimal | None, '"n/a"') == {
        "x": 'expected a number such as 19.90 or "19.90", got "n/a"'
    }


def test_all_problems_come_at_once():
    def tool(count: int, unit: Literal["metre", "foot"], name: str, dry_run: bool = False): ...

    with pytest.raises(aifn.ArgumentError) as caught:
        aifn.create(tool).invoke_sync({"count": True, "unit": "meter", "dryrun": True})
    assert str(caught.value).splitlines() == [
        "count: expected an integer, got true",
        'unit: expected "metre" or "foot", got "meter"; did you mean "metre"?',
        "name: missing; expected a string",
        'dryrun: unknown key; did you mean "dry_run"?',
    ]
    assert pickle.loads(pickle.dumps(caught.value)).problems == caught.value.problems


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (int | list[int] | None, "true", {"x": "expected an integer, an array or null, got true"}),
        (Annotated[int, Field(gt=0)] | str, "0", {"x": "should be greater than 0, got 0"}),
        (
            Annotated[list[int], Field(min_length=1)],
            "[]",
            {"x": "should have at least 1 item, got []"},
        ),
        (Part, '{"type": "text", "text": 1}', {"x.text": "expected a string, got 1"}),
        (Part, "{}", {"x.type": 'missing; expected "text" or "image"'}),
        (
            list[Part],
            '[{"type": "txt"}]',
            {"x[0].type": 'expected "text" or "image", got "txt"; did you mean "text"?'},
        ),
        (dict[str, int], '{"a.b": 1.50}', {'x["a.b"]': "expected an integer, got 1.5"}),
        (int, f'"{"a" * 1000}"', {"x": f'expected an integer, got "{"a" * 59}…'}),
        (Annotated[int, AfterValidator(refuse)], "1", {"x": "1 should never be sent, got 1"}),
        (tuple[int, int], "[1]", {"x[1]": "missing; expected an integer"}),
    ],
)
def test_each_fault_is_told_once_and_plainly(annotation, text, expected):
    assert problems(annotation, text) == expected


def test_a_secret_is_not_quoted():
    class Login(BaseModel):
        password: Annotated[SecretStr, Field(min_length=12)]

    assert "hunter2" not in str(problems(Login, '{"password": "hunter2"}'))
    assert "hunter2" not in str(
        problems(Annotated[Login, AfterValidator(refuse)], '{"password": "hunter2hunter2"}')
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1,\n}', "line 1, column 8: invalid JSON: a trailing comma"),
        ('{"a": [1,\n 2,]}', "line 2, column 3: invalid JSON: a trailing comma"),
        ('{\n  // why\n  "a": 1}', "line 2, column 3: invalid JSON: a comment"),
        ('{"a": 1} /* why */', "a comment"),
        ('```json\n{"a": 1}\n```', "a Markdown code fence"),
        ("{'a': 1}", "single quotes"),
        ("{\u201ca\u201d: 1}", "curly quotes"),
        ('{"a":\u00a01}', "U\\+00A0"),
        ('{"a": True}', "Python's True; JSON spells it true"),
        ('{"a": 1', "ends before"),
        ('{"a": "b', "unterminated string"),
        ("[1]", "not a top-level array"),
        ('{"a": ' + "9" * 5000 + "}", "more than 4300 digits"),
        (b'{"a":\n "caf\xe9"}', "line 2, column 6: cannot decode byte 0xe9 as UTF-8"),
    ],
)
def test_bad_json_is_refused_by_name_and_place(text, message):
    function = aifn.create(lambda a=0: a, name="f")
    with pytest.raises(aifn.ArgumentError, match=message):
        asyncio.run(function.invoke_json(text))
