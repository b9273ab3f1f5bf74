"""One rule decides what is secret, and nothing that aifn writes holds one."""

import json

import pytest

from aifn.common.secrets import MASK, Secrets

KEY = "Zq81hTr0vX55aa"
SECRET_NAMES = """
    api_key api_keys apiKey APIKEY openai_key maps_key clientsecret client_secrets accesstoken
    refresh_tokens tokens token_value passwords db_pwd passcode passphrase auth basic_auth bearer
    x-api-key aws_secret_access_key privatekey creds credentials cookie jwt otp pin github_pat dsn
    connection_string session_id sessionid signature license_key key mnemonic
""".split()
SECRETS = [
    *({name: KEY} for name in SECRET_NAMES),
    {"pin": 4821},
    {"password": 482135},
    {
        "token": "hunter2",
        "cookies": {"id": "hunter2"},
        "cookie": "id=hunter",
        "VENDOR_TOKEN": "hunter",
    },
    {"password": "hunter", "password_confirm": "hunter", "access_token": "hunter"},
    {"url": f"https://a.example/?appid={KEY}&token=hunter"},
    {"xml": '<w:Password Type="t">hunter</w:Password><pin>4821</pin><db password="hunter"/>'},
    {"xml": '<add key="ApiKey" value="hunter"/><p name="secret"><![CDATA[hunter]]></p>'},
    {"api_keys": ["hunter"]},
    {"credentials": {"word": "hunter"}},
    {"headers": [["Accept", "json"], ["X-Api-Key", "hunter"]]},
    {"headers": [{"name": "Authorization", "value": "hunter"}]},
    {"headers": ["X-Auth-Token: hunter"]},
    {"argv": ["run", "--token", "hunter"]},
    {"xml": "<password>hunter</password>", "sql": "ALTER USER bob PASSWORD 'hunter'"},
    {"command": "curl -u bob:hunter https://a.example"},
    {"command": "deploy --password hunter"},
    {"text": "user: bob\npassword: hunter"},
    {"text": json.dumps({"a": json.dumps({"secret": "hunter"})})},
    {"text": "sk-proj-hunter2hunter2hunter2"},
    {"text": "-----BEGIN RSA PRIVATE KEY-----\nhunter\n-----END RSA PRIVATE KEY-----"},
    {"url": "postgres://app:hunter@db/main"},
    {"url": "https://a.example/?q=1&key=hunter"},
    {"note": f"use {KEY[::-1]} there"},
]
ORDINARY = [
    {"cookies": 12, "token": "Hello", "password_strength": "weak", "secret_santa": "Bob"},
    {"cookie": "chocolate chip", "api_keys": 2, "top_token": " the", "appid": 440},
    {"token": {"text": "été", "id": 15496}, "cookies": [{"name": "oat", "price": 2.5}]},
    {"xml": "<token>Hello</token><key>name</key>", "usage": "login <password> and more"},
    {"sort_key": "name", "max_tokens": 100, "tokens": 250, "key": "draft2", "issue_key": "AB-12"},
    {
        "secretary": "ann",
        "author": "bo",
        "keyword": "k8s",
        "monkey": "George",
        "passenger": "P1234",
    },
    {"next_page_token": KEY, "idempotency_key": KEY, "public_key": KEY, "s3_key": "a/2031.csv"},
    {"password_length": 12, "token_type": "Bearer", "secret_name": "db", "use_token": True},
    {"tokens": ["the", "cat"], "fields": ["password", "email"], "pin": 13, "session": "morning"},
    {"session_id": "0b1c2d3e-4f5a-4b6c-8d7e-9f0a1b2c3d4e", "signature": "def f(x: int)"},
    {"plan": "Basic membership", "note": "invalid token: expired", "api_key": "", "token": "ETH"},
    {"url": "https://a.example:8080/@ann?sort_key=a1b2", "command": "TOKEN=${TOKEN} serve"},
]


def has_secret(text):
    return any(part in text for part in ("hunter", "4821", KEY, KEY[::-1]))


@pytest.fixture(autouse=True)
def variable(monkeypatch):
    monkeypatch.setenv("VENDOR_TOKEN", KEY[::-1])


@pytest.mark.parametrize("value", SECRETS, ids=json.dumps)
def test_a_secret_is_masked(value):
    masked = json.dumps(Secrets().masked(value))
    assert (has_secret(masked), MASK in masked) == (False, True)


@pytest.mark.parametrize("value", ORDINARY, ids=json.dumps)
def test_an_ordinary_value_is_not(value):
    assert Secrets().masked(value) == value


@pytest.mark.parametrize("values", [SECRETS, ORDINARY], ids=["secret", "ordinary"])
def test_a_preview_a_saved_case_and_a_report_agree(project, values):
    project.write("tools.py", "def echo(x): return x")
    call = ["invoke", "tools.echo", f"x:={json.dumps(values)}"]
    preview = project.run(*call, "--dry-run").result["arguments"]["x"]
    assert project.run(*call, "--save", "saved.yaml").result == values
    saved = (project.root / "saved.yaml").read_text()
    project.write("tools.py", f"def echo(n: int): return {values!r}[n]")
    project.cases(
        "".join(
            f"- {{tool: tools.echo, args: {{n: {n}}}, returns: {{}}}}\n" for n in range(len(values))
        )
    )
    run = project.run("test", "--junit", "out.xml", "--json")
    reports = run.out + run.err + (project.root / "out.xml").read_text()
    assert run.json["result"]["failed"] == len(values)
    if values is SECRETS:
        assert [has_secret(each) for each in (str(preview), saved, reports)] == [False] * 3
    else:
        assert (preview, "env:" in saved, MASK in saved + reports) == (values, False, False)


def test_a_secret_argument_stays_out_of_refusals_and_tracebacks(project):
    project.write("tools.py", "def login(password: str, pin: bool = True): raise OSError(password)")
    for item in ("password=hunter", "pin=4821"):
        run = project.run("invoke", "tools.login", item, "--json")
        assert (has_secret(run.out + run.err), MASK in run.out) == (False, True)


DEFAULTS = """
import os
from pydantic import BaseModel, SecretStr

class Options(BaseModel):
    url: str = "postgres://app:hunter@db/main"
    word: SecretStr = SecretStr("hunter")

def ask(
    options: Options, api_key: str = "hunter", via: str = os.environ["VENDOR_TOKEN"],
    sort_key: str = "name", max_tokens: int = 100,
) -> Options:
    "Ask."
"""


def test_a_secret_default_is_not_published_and_check_warns(project):
    project.write("tools.py", DEFAULTS)
    contract = project.run("snapshot", "tools").result
    properties = contract["tools"]["tools.ask"]["parameters"]["properties"]
    defaults = {name: node["default"] for name, node in properties.items() if "default" in node}
    assert defaults == {"sort_key": "name", "max_tokens": 100}
    payload = project.run("schema", "tools.ask", "--dialect", "openai-strict").result
    assert not has_secret(json.dumps([contract, payload]))
    findings = project.run("check", "tools", "--dialect", "mcp", "--json").json["result"][
        "findings"
    ]
    assert sum(each["rule"] == "secret-default" for each in findings) == 4

    properties["api_key"]["default"] = "hunter"  # As an earlier release wrote it.
    project.write("contract.json", json.dumps(contract))
    assert project.run("diff", "contract.json").out == "no changes\n"


def test_a_secret_in_a_value_of_the_wrong_shape_is_not_saved(project):
    project.write("tools.py", DEFAULTS)
    project.run("invoke", "tools.ask", 'options:=[{"word": "hunter"}]', "--save", "a.aifn.yaml")
    assert "args: {options: {env: OPTIONS}}" in (project.root / "a.aifn.yaml").read_text()


def test_a_placeholder_in_advice_is_not_masked(project):
    project.write("t.py", "import aifn\ndef t(password: str = aifn.FromServices()): ...")
    assert (
        "--provide password=MODULE:ATTR or --bind password=VALUE"
        in project.run("invoke", "t.t").err
    )


def test_a_sign_is_no_secret_whatever_it_is_called(project):
    project.write("t.py", "def clamp(floor_token: str = '<'): ...")
    schema = project.run("schema", "t.clamp").result["parameters"]
    assert schema["properties"]["floor_token"]["default"] == "<"


@pytest.mark.parametrize("before", ["sent Bearer ", "sk-"])
def test_a_key_at_the_end_of_a_line_takes_only_its_own_rest_from_the_next(before):
    key = "aB3dE5fG7hJ9kL1mN3pQ5"
    for line in ("Retrying now", "Content-Type: a", "2031-03-09 ok", "INFO b", "KeyError: c", "a"):
        for wrapped in (key, f"{key[:17]}\n  {key[17:]}"):
            assert Secrets().conceal(f"{before}{wrapped}\n{line}").endswith(f"{MASK}\n{line}")
    assert "horse" not in Secrets().conceal("at db://me:correct\nhorse@host")
