"""What a plugin is told about the secrets of a case."""

from pathlib import Path

import pytest

from aifn import CaseContext
from aifn.functions.secrets import Secrets


@pytest.fixture
def case():
    return CaseContext(Path("t.aifn.yaml"), "a case", {}, {}, Secrets(), records=True)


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
