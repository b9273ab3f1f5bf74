import json
from decimal import Decimal
from html.parser import HTMLParser
from typing import Literal

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pydantic import BaseModel

import aifn
from aifn_strategies.lenient import lenient
from aifn_strategies.results import to_markdown, to_yaml, truncator

TEXT = st.text(max_size=40) | st.sampled_from(
    ["no", "007", "1e3", "2031-03-09", "a\n b", "~", "..."]
)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(TEXT, inner, max_size=8),
    max_leaves=40,
)
TOOLS = """
from typing import Annotated
from pydantic import BaseModel
import aifn
from aifn_strategies import FromEnv

def marked(token: Annotated[str, FromEnv("ACME_TOKEN")], port: Annotated[int, FromEnv] = 80):
    return [len(token), port]

def unmarked(code: int, city: str = "York"):
    return code + 1

class Public(BaseModel):
    name: str

def user() -> Public:
    return {"name": "Ada", "password": "hunter2"}
"""


@pytest.fixture
def tools(project):
    project.write("tools.py", TOOLS)
    return project


def test_env_fills_marked_parameters_and_hides_them(tools):
    env, words = {"ACME_TOKEN": "hunter2", "PORT": "8080"}, ["tools.marked", "--binder", "env"]
    assert tools.run("schema", *words).result["parameters"]["properties"] == {}
    assert tools.run("invoke", *words, env=env).result == [7, 8080]
    assert tools.run("invoke", *words, "--dry-run", env=env).result["bindings"] == {
        "token": {"from": "binder env ($ACME_TOKEN)"},
        "port": {"from": "binder env ($PORT)"},
    }
    assert "needs the environment variable ACME_TOKEN" in tools.run("invoke", *words).err


def test_a_marked_parameter_is_never_shown_to_the_model(tools):
    run = tools.run("schema", "tools.marked")
    assert (run.code, run.out) == (2, "")
    assert "--binder env" in run.err
    assert tools.run("invoke", "tools.marked", "--bind=token=t", "--bind=port=1").result == [1, 1]


def test_env_fills_configured_parameters_and_never_prints_them(tools):
    tools.write("pyproject.toml", "[tool.aifn]\nbinder = 'env'\nstrategies.env.code = 'CODE'")
    assert tools.run("invoke", "tools.unmarked", env={"CODE": "41", "CITY": "x"}).result == 42
    unfit = tools.run("invoke", "tools.unmarked", env={"CODE": "hunter2"})
    assert (unfit.code, "$CODE" in unfit.err, "hunter2" in unfit.err) == (2, True, False)


def test_a_misspelt_setting_fails_the_command(tools):
    tools.write("pyproject.toml", "[tool.aifn.strategies]\nenvs.code = 'CODE'")
    assert tools.run("invoke", "tools.unmarked", "code=1", "--binder", "env").code == 2


class Line(BaseModel):
    unit_price: Decimal
    is_gift: bool = False


def order(
    order_id: int = 0,
    lines: list[Line] = [],
    tags: list[str] | None = None,
    rush: bool = False,
    answer: Literal["yes", "no"] | bool = False,
    notes: dict[str, int] = {},
    user_id: str = aifn.FromContext(),
): ...


def mended(arguments):
    return lenient(arguments, aifn.create(order))


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ({"orderId": "7"}, {"order_id": 7}),
        ({"ORDER-ID": 7, "Rush": "Yes"}, {"order_id": 7, "rush": True}),
        ({"rush": "False"}, {"rush": False}),
        ({"tags": "a, b"}, {"tags": ["a, b"]}),
        ({"Tags": '["a"]'}, {"tags": ["a"]}),
        ({"tags": "null"}, {"tags": None}),
        (
            {"lines": {"unitPrice": 1, "isGift": "no"}},
            {"lines": [{"unit_price": 1, "is_gift": False}]},
        ),
        ({"lines": '{"UnitPrice": 1}'}, {"lines": [{"unit_price": 1}]}),
        ({"lines": [{"line": {"unit_price": 1}}]}, {"lines": [{"unit_price": 1}]}),
        ({"arguments": {"orderId": 7}}, {"order_id": 7}),
        ({"name": "order", "arguments": '{"order_id": 7}'}, {"order_id": 7}),
        ({"parameters": {}}, {}),
    ],
)
def test_lenient_mends_the_habits_of_small_models(sent, expected):
    assert mended(sent) == expected


@pytest.mark.parametrize(
    "sent",
    [
        {"order_id": 1, "orderId": 2},
        {"answer": "yes"},
        {"notes": {"orderId": 1}},
        {"tags": "['a', 'b']"},
        {"tags": ""},
        {"rush": "maybe"},
        {"rush": 1},
        {"filters": {}},
        {"userId": "mallory"},
        {"name": "another", "arguments": {}},
    ],
)
def test_lenient_leaves_what_could_mean_two_things(sent):
    assert mended(sent) == sent


def test_lenient_keeps_every_digit(tools):
    tools.write(
        "pay.py", "from decimal import Decimal\ndef pay(all_sums: list[Decimal]): return all_sums"
    )
    run = tools.run(
        "invoke", "pay.pay", "allSums:=12345678901234567.890", "--arg-marshaller=lenient"
    )
    assert run.result == ["12345678901234567.890"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("yaml", "name: Ada\n"),
        ("markdown", "| key | value |\n| --- | --- |\n| name | Ada |\n"),
        ("truncate", '{"name":"Ada"}\n'),
    ],
)
def test_each_format_shows_only_declared_fields_and_lets_content_through(tools, name, expected):
    assert tools.run("invoke", "tools.user", "--result-marshaller", name).out == expected
    chart = tools.run("invoke", "shop.sales_chart", "--result-marshaller", name)
    assert chart.result["media_type"] == "image/png"


@given(JSON)
def test_yaml_reads_back_equal(value):
    assert yaml.safe_load(to_yaml(value)) == value


def test_yaml_quotes_what_a_reader_of_the_newer_version_would_take_for_a_number():
    assert to_yaml(["1e3", "0o7", "09"]) == "- '1e3'\n- '0o7'\n- '09'\n"


class Rendered(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.cells = set(), []
        self.feed(
            MarkdownIt().enable(["table", "strikethrough"]).render(markdown).replace(">\n", ">")
        )

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag in ("td", "th"):
            self.cells.append("")
        elif tag == "br":
            self.cells[-1] += "\n"

    def handle_data(self, data):
        self.cells[-1] += data


MARKUP = st.lists(
    st.sampled_from([*"a|\\*_`[]()<>&~!#\n", "<b>", "&amp;", "a b", "**", "http://a.b"]), max_size=8
).map("".join)


@given(MARKUP, MARKUP)
def test_a_cells_text_stays_text(key, text):
    rendered = Rendered(to_markdown([{key: text}]))
    assert rendered.cells == [key, text]
    assert rendered.tags <= {"table", "thead", "tbody", "tr", "th", "td", "br"}


def test_markdown_gives_each_list_of_records_a_table_with_every_key():
    assert to_markdown({"total": 2, "rows": [{"a": None}, {"b": [1]}]}).splitlines() == [
        *("| key | value |", "| --- | --- |", "| total | 2 |", "", "### rows", ""),
        *("| a | b |", "| --- | --- |", "| null |  |", "|  | \\[1\\] |"),
    ]


@given(JSON | st.just(10**400), st.integers(200, 600))
def test_truncate_gives_valid_json_within_the_budget_and_says_when_it_cut(value, budget):
    text = truncator(budget)(value)
    result = json.loads(text)
    assert len(text.encode()) < budget
    assert result == value or result["truncated"]


def test_truncate_keeps_as_much_as_fits():
    result = json.loads(truncator(300)({"total": 1000, "rows": list(range(1000))}))
    kept = len(result["result"]["rows"])
    assert result["result"] == {"total": 1000, "rows": list(range(kept))}
    assert result["truncated"] == [f"result.rows: kept {kept} of 1000 items"]
    assert kept > 60


def test_lenient_does_not_unwrap_a_key_that_has_a_meaning_of_its_own(project):
    project.write("tools.py", "def delete(ids: list[int]): return ids")
    run = project.run("invoke", "tools.delete", 'exclude:={"ids": [1]}', "--arg-marshaller=lenient")
    assert run.code == 3
