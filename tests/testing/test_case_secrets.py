"""Secrets and other guesses in cases: their names, what is written, and what plugins are told."""

import datetime
import re
import uuid
from pathlib import Path

import pytest
import yaml

from aifn.common.secrets import Secrets
from aifn.testing.cases.reader import CaseFile
from aifn.testing.cases.redact import Volatile
from aifn.testing.cases.scopes import RunningCase
from aifn.testing.matching.comparison import Comparison
from aifn.testing.matching.values import ANYTHING, Values
from aifn.testing.yaml.dump import on_one_line
from aifn.testing.yaml.parse import parse


@pytest.fixture
def case():
    [case] = CaseFile(Path("t.aifn.yaml"), b"version: 1\ncases: [{tool: t.f}]").cases
    return RunningCase(case, {}, {}, Secrets(), True, None)


def labelled(case, value, name=""):
    return case.replace_secrets(value, name, lambda text, label: f"<{label}|{text}>")


def test_a_secret_is_labelled_by_its_variable_or_else_by_its_name(case, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "k3y with/space")
    monkeypatch.setenv("SHOP_DB", "postgres://app:Zq81hT77x0@db/shop")
    value = {"a": "/k3y%20with%2Fspace/1", "b": ["bad Zq81hT77x0"], "pin": 4821, "c": "pwd=hunter2"}
    assert labelled(case, value) == {
        "a": "/<$SHOP_API_KEY|k3y%20with%2Fspace>/1",
        "b": ["bad <$SHOP_DB|Zq81hT77x0>"],
        "pin": "<pin|4821>",
        "c": "pwd=<pwd|hunter2>",
    }


def test_a_header_that_was_learnt_is_known_without_its_scheme(case):
    case.learn("Token 9f8e7d6c", "Authorization")
    case.learn("application/json", "Accept")
    assert labelled(case, "9f8e7d6c, application/json") == (
        "<Authorization|9f8e7d6c>, application/json"
    )


KEY = "Zq81hTr0vX55aa"


@pytest.mark.parametrize(
    ("variable", "url", "part"),
    [
        ("ALERTS", "https://chat.example/api/webhooks/123456789012/aBcD3fGh1jKlMn0pQrSt", "aBcD3f"),
        ("ZAP", "https://hooks.example/catch/123456/b7x2kq/", "b7x2kq"),
        (
            "BOT_URL",
            "https://t.example/bot1234567:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw/send",
            "AAHdq",
        ),
        ("NODE", "https://rpc.example/v3/9aa3d95b3bc440fa88ea12eaa4456161", "9aa3d95b"),
    ],
)
def test_the_path_of_a_url_in_the_environment_is_secret(case, monkeypatch, variable, url, part):
    monkeypatch.setenv(variable, url)
    monkeypatch.setenv("WEBHOOK_URL", "https://a.example/api/webhook")
    path = "/" + url.split("/", 3)[3]
    replaced = case.replace_secrets(f"404 for {path}", "", lambda _, label: label)
    assert (part in replaced, f"${variable}" in replaced) == (False, True)
    assert case.masked("/api/webhook") == "/api/webhook"


def test_declared_names_win_in_saved_cases_previews_and_schemas(project):
    project.write("pyproject.toml", "[tool.aifn]\nsecret = ['Motto']\nnot-secret = ['api-token']")
    project.write("t.py", f"def f(motto: str = 'ahead', api_token: str = '{KEY}'): return 1")
    call = "invoke", "t.f", "motto=onward", f"api_token={KEY}"
    project.run(*call, "--save", "my.aifn.yaml")
    saved = (project.root / "my.aifn.yaml").read_text()
    for text in (saved, project.run(*call, "--dry-run").out, project.run("schema", "t.f").out):
        assert (KEY in text, "onward" in text, "ahead" in text) == (True, False, False)


def test_a_name_cannot_be_declared_both_ways(project):
    project.write("pyproject.toml", "[tool.aifn]\nsecret = ['a_b']\nnot-secret = ['A-B']")
    run = project.run("list")
    assert (run.code, "is both secret and not-secret" in run.err) == (2, True)


@pytest.mark.parametrize("conftest", [False, True], ids=["alone", "through pytest"])
def test_each_project_goes_by_its_own_names(project, conftest):
    project.write("pyproject.toml", "")
    for name, setting in [("a", "secret"), ("b", "not-secret")]:
        project.write(f"{name}/pyproject.toml", f"[tool.aifn]\n{setting} = ['motto', 'pin']")
        project.write(f"{name}/t.py", f"def f(): return dict(motto='in {name}', pin='{name}1234')")
        project.cases("- {tool: t.f, returns: {motto: x, pin: x}}", f"{name}/my.aifn.yaml")
    if conftest:
        project.write("conftest.py", "")
    out = project.run("test").out
    assert [text in out for text in ("in a", "a1234", "in b", "b1234")] == [
        False,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize("conftest", [False, True], ids=["alone", "through pytest"])
def test_a_secret_from_each_stays_out_of_names(project, conftest):
    project.write("pyproject.toml", "[tool.aifn]\nsecret = ['motto']")
    project.write(
        "t.py",
        """
        from pydantic import SecretStr
        def f(word: SecretStr = None, password: str = "", motto: str = "", city: str = ""): return 1
        """,
    )
    rows = {"word": "hunterA", "password": "hunterB", "motto": "hunterC", "city": "Oslo"}
    project.cases(
        "".join(
            f"- {{name: {k}, tool: t.f, each: [{{v: {v}}}], args: {{{k}: !var v}}, returns: 2}}\n"
            for k, v in rows.items()
        )
    )
    if conftest:
        project.write("conftest.py", "")
    for flags in ([], ["--lf"]):
        run = project.run("test", "--json", "--junit", "out.xml", *flags)
        names = [each["name"] for each in run.json["result"]["cases"]]
        assert names == ["word[1]", "password[1]", "motto[1]", "city[Oslo]"]
        assert "hunter" not in run.out + run.err + (project.root / "out.xml").read_text()


def test_pytest_names_no_test_after_a_secret_or_else_fails_it(project):
    project.write(
        "models.py",
        """
        from typing import Annotated
        from pydantic import BaseModel, SecretStr
        Hidden = SecretStr
        class Login(BaseModel):
            words: Annotated[
                list[SecretStr], "Its words."
            ]
        """,
    )
    project.write(
        "t.py",
        """
        from models import Hidden, Login, SecretStr
        def f(city: str = "", word: SecretStr | None = None, login: Login = None): return 1
        def g(other: Hidden): return 1
        """,
    )
    project.cases(
        """
        - {tool: t.f, each: [{v: hunterA, c: Oslo}], args: {word: !var v, city: !var c}, returns: 1}
        - {tool: t.f, each: [{v: hunterB}], args: {login: {words: [!var v]}}, returns: 1}
        - {tool: t.g, each: [{v: aliased}], args: {other: !var v}, returns: 1}
        """
    )
    run = project.pytest("-v")
    assert "hunter" not in run.out
    assert "f[Oslo] PASSED" in run.out
    assert "turns out to be secret" in run.out
    assert "1 failed, 2 passed" in run.out


def test_update_writes_exact_values_and_never_a_wildcard(project):
    now = datetime.datetime.now(datetime.UTC).isoformat()
    values = {"password_strength": "strong", "at": now, "id": str(uuid.uuid4())}
    project.write(
        "t.py",
        f"""
        def f(): return {values}
        def login(): return {{"password": "hunter"}}
        def late(): raise OSError("closed at {now} today")
        def denied(): raise OSError("bad password=hunter2")
        """,
    )
    secret = "- {tool: t.login, returns: {password: x}}\n- {tool: t.login}\n"
    secret += "- {tool: t.denied, raises: 'OSError: x'}\n"
    file = project.cases(
        "- {tool: t.f}\n- {tool: t.f, returns: {password_strength: weak}}\n"
        "- {tool: t.late, raises: 'OSError: x'}\n" + secret
    )
    run, text = project.run("test", "--update"), file.read_text()
    assert (run.code, run.out.count("`not-secret`"), "hunter" in run.out) == (1, 3, False)
    assert ("!" in text, text.count(now), text.count("strong")) == (False, 3, 2)
    assert text.endswith(secret)


def test_save_names_every_value_that_it_loosened(project):
    project.write(
        "t.py",
        "import uuid\ndef f(): return [dict(id=uuid.uuid4(), pin='4821') for _ in range(14)]",
    )
    said = project.run("invoke", "t.f", "--save", "my.aifn.yaml").err
    assert all(f"result[{n}].{key}" in said for n in range(14) for key in ("id", "pin"))


@pytest.mark.parametrize("form", ["for %Y-%m-%d.", "r_%Y%m%d.csv", "%A, %B %d, %Y", "(%d.%m.%Y)"])
def test_a_text_with_todays_date_matches_on_another_day(form):
    today, later = datetime.date.today(), datetime.date(2041, 11, 23)
    pattern = yaml.safe_load(Volatile({}).replace(f"a {today:{form}}").text.removeprefix("!regex "))
    assert re.search(pattern, f"a {later:{form}}")
    assert not re.search(pattern, f"b {later:{form}}")
    assert Volatile({"day": str(today)}).replace(f"on {today}") == f"on {today}"


def test_keys_that_vary_match_on_another_day_and_their_values_are_still_checked():
    def report(day, sold=3, total="1.50"):
        days = {str(day - datetime.timedelta(n)): [{"sold": sold, "on": str(day)}] for n in (0, 1)}
        return {"by_day": days | {"total": total}, "by_id": {str(uuid.uuid4()): []}}

    saved = on_one_line(Volatile({}).replace(report(datetime.date.today())))
    expected = Values(Secrets()).of(parse(saved), ANYTHING)
    later = datetime.date(2041, 11, 23)
    results = [report(later), report(later, sold=4), report(later, total="2")]
    results.append(report(later) | {"by_id": {}})
    rules = Comparison([], None, False)
    assert [rules.matches(expected, each, ()) for each in results] == [True, False, False, False]


def test_a_skipped_row_is_reported_by_its_number(project):
    project.cases("- {name: in, tool: t.f, skip: later, each: [{v: hunter2}], args: {x: !var v}}\n")
    report = project.run("test", "--json").out
    assert ("in[1]" in report, "hunter2" in report) == (True, False)
