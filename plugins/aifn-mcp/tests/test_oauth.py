"""Who may call what: against the SDK's own authorization server, and one that makes mistakes."""

import asyncio
import hashlib
import http.server
import json
import secrets
import socket
import threading
import time
import urllib.request
import webbrowser
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
import uvicorn
from mcp.server.auth import provider
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken

import aifn
from aifn.remote import HTTPError


@pytest.fixture(autouse=True)
def store(project, monkeypatch):
    """A user whose browser agrees to everything. Give the folder of their tokens."""
    monkeypatch.chdir(project.root)
    project.env["XDG_DATA_HOME"] = str(project.root.parent / "data")
    for name in ("XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, project.env["XDG_DATA_HOME"])
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("BROWSER", "none")
    monkeypatch.setattr(webbrowser, "open", lambda url: urllib.request.urlopen(url).close())
    project.env["BROWSER"] = ""
    return project.root.parent / "data/aifn/oauth"


def call(target, **settings):
    async def run():
        async with aifn.Host.load(**settings) as host:
            return await host.function(target).invoke({})

    return asyncio.run(run())


def configure(project, url, **servers):
    tables = (f'[tool.aifn.mcp.{name}]\nurl = "{url}"\n{rest}\n' for name, rest in servers.items())
    project.write("pyproject.toml", "".join(tables))


def verdicts(run):
    return {case["name"]: case["status"] for case in run.json["result"]["cases"]}


class Accounts:
    """What the SDK's authorization server needs of an application. Users sign in in turn."""

    def __init__(self):
        self.users, self.clients, self.issued = ["alice", "bob", "carol"], {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        given = params.model_dump() | {"subject": self.users.pop(0), "expires_at": time.time() + 60}
        code = self.issue(provider.AuthorizationCode, "code", client, **given)
        return provider.construct_redirect_uri(
            str(params.redirect_uri), code=code, state=params.state
        )

    def issue(self, kind, key, client, **fields):
        text = "tok-" + secrets.token_hex()
        self.issued[text] = kind(client_id=client.client_id, **{key: text}, **fields)
        return text

    async def load_access_token(self, token):
        return self.issued.get(token)

    async def load_refresh_token(self, client, token):
        return self.issued.pop(token, None)

    async def exchange_refresh_token(self, client, grant, scopes=None):
        fields = grant.model_dump(include={"scopes", "subject", "resource"})
        return OAuthToken(
            access_token=self.issue(provider.AccessToken, "token", client, **fields),
            refresh_token=self.issue(provider.RefreshToken, "token", client, **fields),
            scope=" ".join(grant.scopes),
        )

    load_authorization_code = load_refresh_token
    exchange_authorization_code = exchange_refresh_token

    def expire(self):
        self.issued = {k: v for k, v in self.issued.items() if type(v) is provider.RefreshToken}


@pytest.fixture
def sdk():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        accounts, base = Accounts(), f"http://127.0.0.1:{listener.getsockname()[1]}"
        accounts.url = f"{base}/mcp"
        auth = AuthSettings(
            issuer_url=base,
            resource_server_url=accounts.url,
            validate_token_resource=True,
            required_scopes=["read"],
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        server = MCPServer("s", auth_server_provider=accounts, auth=auth, log_level="ERROR")

        @server.tool(annotations={"readOnlyHint": True})
        def whoami() -> str:
            return get_access_token().subject

        runner = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_config=None))
        thread = threading.Thread(target=runner.run, args=[[listener]])
        thread.start()
        yield accounts
        runner.should_exit = True
        thread.join()


def test_each_name_is_one_identity_until_it_signs_out(project, sdk, store):
    guest, anon = 'oauth = {scope = "guest"}', "oauth = false"
    configure(project, sdk.url, alice="", bob="", guest=guest, anon=anon)
    assert [call("alice.whoami"), call("bob.whoami")] == ["alice", "bob"]
    with pytest.raises(aifn.AifnError, match="answered 403"):
        call("guest.whoami")
    sdk.expire()
    project.cases("""
        - {tool: alice.whoami, returns: alice}
        - {tool: bob.whoami, returns: bob}
        - {tool: guest.whoami, raises: "HTTPError: 403"}
        - {tool: anon.whoami, raises: "HTTPError: 401"}
    """)
    run = project.run("test")
    assert (run.code, "4 passed" in run.out, "tok-" in run.out + run.err) == (0, True, False)
    assert "forgot 1 sign-in" in project.run("logout", "bob").err
    sdk.users = ["dave"]
    assert [call("alice.whoami"), call("bob.whoami")] == ["alice", "dave"]
    assert "alice, bob" in project.run("logout", "alise").err
    assert "forgot 3 sign-ins" in project.run("logout").err
    assert not [*store.iterdir()]


class Handler(http.server.BaseHTTPRequestHandler):
    """An MCP server and its authorization server. A token is its own list of scopes."""

    def answer(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in {"Content_Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        if url.path in server.moved:
            self.answer(302, Location=server.moved[url.path])
        elif url.path == "/.well-known/oauth-protected-resource/mcp":
            self.answer(200, {"resource": server.url, "authorization_servers": [server.base]})
        elif url.path in ("/.well-known/oauth-authorization-server", "/moved"):
            self.answer(200, {k: v for k, v in server.metadata.items() if v is not None})
        elif url.path == "/authorize":
            query = dict(parse_qsl(url.query))
            server.sign_ins.append(query)
            back = {"code": query.get("scope", "read"), "state": query["state"]} | server.callback
            self.answer(302, Location=f"{query['redirect_uri']}?{urlencode(back)}")
        else:
            self.answer(404)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/register":
            self.answer(201, {"client_id": "new"})
        elif self.path == "/token":
            form = dict(parse_qsl(body))
            way = "post" if "client_secret" in form else "none"
            server.ways.append("basic" if self.headers["Authorization"] else way)
            scope = f"{form.get('code') or form.get('scope', 'read')} {server.bonus}".strip()
            if server.ways[-1] in server.rejected:
                self.answer(401, {"error": "invalid_client"})
            else:
                self.answer(
                    200, {"access_token": "t0ken+" + "+".join(scope.split()), "scope": scope}
                )
        else:
            self.serve(json.loads(body), self.headers.get("Authorization", "").split("+")[1:])

    def serve(self, message, scopes):
        name = message.get("params", {}).get("name", message["method"])
        self.server.seen.append(name)
        needed = self.server.needs.get(name, self.server.needs.get("*"))
        if needed and not scopes:
            self.answer(401, WWW_Authenticate=f'Bearer scope="{needed}"')
        elif needed and needed not in scopes:
            challenge = f'Bearer error="insufficient_scope", scope="{needed}"'
            self.answer(403, WWW_Authenticate=challenge)
        else:
            hints = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
            reply = {
                "initialize": {
                    "protocolVersion": "2025-11-25",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "s", "version": "1"},
                },
                "tools/list": {"tools": [{"name": each} | hints for each in ("look", "audit")]},
                "tools/call": {"content": [{"type": "text", "text": " ".join(scopes)}]},
            }.get(message["method"])
            reply = {"result": reply} if reply else {"error": {"code": -32601, "message": "No"}}
            self.answer(200, {"jsonrpc": "2.0", "id": message.get("id"), **reply})

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mock(project):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        base = server.base = f"http://127.0.0.1:{server.server_port}"
        server.url, server.needs = f"{base}/mcp", {"*": "read", "audit": "admin"}
        server.metadata = {
            "issuer": base,
            "authorization_endpoint": f"{base}/authorize",
            "token_endpoint": f"{base}/token",
            "registration_endpoint": f"{base}/register",
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none", "client_secret_basic"],
        }
        server.moved, server.callback, server.bonus, server.rejected = {}, {}, "", ()
        server.sign_ins, server.ways, server.seen = [], [], []
        configure(project, server.url, s="")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


ROBOT = 'oauth = {grant = "client_credentials", client-id = "ci", client-secret = "s3cret"%s}'


def test_a_scope_grows_only_if_none_is_set(project, mock):
    configure(project, mock.url, s="", reader='oauth = {scope = "read"}')
    assert call("s.audit") == "read admin"
    with pytest.raises(HTTPError, match="403 Forbidden; it needs the scope admin"):
        call("reader.audit")
    assert [each["scope"] for each in mock.sign_ins] == ["read", "read admin", "read"]


def test_a_token_that_was_granted_more_than_the_set_scope_is_not_used(project, mock):
    configure(project, mock.url, s=ROBOT % ', scope = "read"')
    mock.bonus = "openid"
    assert call("s.look") == "read openid"
    mock.bonus = "admin"
    with pytest.raises(aifn.AifnError, match="granted admin, beyond the scope that is set"):
        call("s.look")


def test_only_the_servers_own_refusal_meets_an_expected_one(project, mock):
    mock.needs["audit"] = "area:401"
    keyed = 'headers = {Authorization = "Bearer ${KEY:-t0ken+read}"}'
    reader = ROBOT % ', scope = "read"'
    configure(project, mock.url, anon="oauth = false", person="", keyed=keyed, reader=reader)
    project.cases("""
        - {name: at connection, tool: anon.look, raises: "HTTPError: 401"}
        - {name: of a method, tool: anon.resources/list, raises: "HTTPError: 401"}
        - name: at a call, and the connection goes on
          steps:
            - {tool: reader.audit, raises: "HTTPError: 403"}
            - {tool: reader.look, returns: read}
        - {name: bad key, tool: keyed.look, env: {KEY: bad}, raises: "HTTPError: 401"}
        - {name: good key, tool: keyed.look, returns: read}
        - {name: bad key again, tool: keyed.look, env: {KEY: bad}, raises: "HTTPError: 401"}
        - {name: x other status, tool: anon.look, raises: "HTTPError: 403"}
        - {name: x digits elsewhere, tool: reader.audit, raises: "HTTPError: 401"}
        - {name: x any error, tool: reader.audit, raises: Exception}
        - {name: x let in, tool: reader.look, raises: "HTTPError: 403"}
        - {name: x not signed in, tool: person.look, raises: "HTTPError: 401"}
        - {name: x unexpected, tool: anon.look, xfail: a bug, returns: read}
        - {name: x unexpected later, tool: keyed.look, env: {KEY: bad}, xfail: a bug, returns: read}
    """)
    found = verdicts(project.run("test", "--json", "--update"))
    assert len(found) == 13
    assert found == {name: "failed" if name[0] == "x" else "passed" for name in found}


def test_a_refused_listing_does_not_hide_an_open_tool(project, mock):
    mock.needs = {"tools/list": "read", "audit": "admin"}
    configure(project, mock.url, anon="oauth = false")
    project.cases("""
        - {name: not sent, tool: anon.wipe, raises: "HTTPError: 401"}
        - {name: guarded, tool: anon.audit, approve: true, raises: "HTTPError: 401"}
        - {name: open, tool: anon.look, approve: true, raises: "HTTPError: 401"}
    """)
    found = verdicts(project.run("test", "--json"))
    assert found == {"not sent": "passed", "guarded": "passed", "open": "failed"}
    assert "wipe" not in mock.seen


PROMISE = {"authorization_response_iss_parameter_supported": True}


@pytest.mark.parametrize(
    ("metadata", "callback", "message"),
    [
        ({"issuer": "{}/other"}, {}, "must have the issuer"),
        ({"issuer": None}, {}, "must have the issuer"),
        ({"code_challenge_methods_supported": None}, {}, "does not offer PKCE"),
        ({"code_challenge_methods_supported": ["plain"]}, {}, "does not offer PKCE"),
        ({"code_challenge_methods_supported": "S256"}, {}, "not a list"),
        (PROMISE, {}, "lacks the `iss`"),
        (PROMISE, {"iss": "{}/"}, "the answer's `iss` is"),
        ({}, {"iss": ""}, "the answer's `iss` is"),
        ({}, {"iss": "{}/other", "error": "access_denied"}, "the answer's `iss` is"),
        (PROMISE, {"iss": "{}", "error": "access_denied"}, "failed: access_denied"),
    ],
)
def test_no_token_is_asked_of_a_faulty_authorization_server(mock, metadata, callback, message):
    def filled(table):
        return {k: v.format(mock.base) if isinstance(v, str) else v for k, v in table.items()}

    mock.metadata |= filled(metadata)
    mock.callback = filled(callback)
    with pytest.raises(aifn.AifnError, match=message):
        call("s.look")
    assert not mock.ways


def test_metadata_may_move_only_within_its_origin(mock):
    mock.metadata |= PROMISE | {"issuer": f"{mock.base}/"}
    mock.callback = {"iss": f"{mock.base}/"}
    place = "/.well-known/oauth-authorization-server"
    mock.moved = {place: f"http://localhost:{mock.server_port}/moved"}
    with pytest.raises(aifn.AifnError, match="publishes no OAuth metadata"):
        call("s.look")
    mock.moved = {place: "/moved"}
    assert call("s.look") == "read"


@pytest.mark.parametrize(
    ("listed", "rejected", "ways"),
    [
        (None, [], ["basic"]),
        (["none", "client_secret_post"], [], ["post"]),
        (["client_secret_jwt", "client_secret_post"], [], ["post"]),
        (["client_secret_post", "client_secret_basic"], ["post"], ["post", "basic"]),
        (["private_key_jwt"], [], []),
    ],
)
def test_a_secret_is_sent_only_in_a_listed_way(project, mock, listed, rejected, ways):
    configure(project, mock.url, s=ROBOT % "")
    mock.metadata["token_endpoint_auth_methods_supported"], mock.rejected = listed, rejected
    if ways:
        assert call("s.look") == "read"
    else:
        with pytest.raises(aifn.AifnError, match="takes only private_key_jwt"):
            call("s.look")
    assert mock.ways == ways


def test_a_clients_file_keeps_its_redirect_address_and_scopes(project, mock):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        oauth = {"clientId": "mine", "callbackPort": port, "scopes": "read extra"}
        servers = {"code": {"type": "http", "url": mock.url, "oauth": oauth}}
        project.write(".mcp.json", json.dumps({"mcpServers": servers}))
        with pytest.raises(aifn.AifnError, match=f"port {port}, which is not free"):
            call("code.look", mcp_config=[".mcp.json"])
    assert call("code.look", mcp_config=[".mcp.json"]) == "read extra"
    assert mock.sign_ins[0]["redirect_uri"] == f"http://localhost:{port}/callback"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('grant = "password"', "oauth.grant must be"),
        ('grant = "client_credentials"', "needs oauth.client-id"),
        ('scope = "${UNSET:-}"', "oauth.scope is empty"),
        ('port = "high"', "oauth.port must be"),
        ('redirect-uri = "https://app.example/callback"', "on loopback"),
    ],
)
def test_a_bad_setting_is_named(project, mock, setting, message):
    configure(project, mock.url, s=f"oauth = {{{setting}}}")
    with pytest.raises(aifn.AifnError, match=message):
        call("s.look")


def store_without_a_name(project, store, mock, scope, settings=()):
    """Write a sign-in as releases did before each name had its own."""
    name = hashlib.sha256(repr([mock.url, [*settings]]).encode()).hexdigest()[:32]
    stored = {
        "access_token": "+".join(["t0ken", *scope.split()]),
        "client": {"client_id": "new"},
        "token_endpoint": f"{mock.base}/token",
        "scope": scope,
    }
    project.write(store / name, json.dumps(stored))


def test_an_old_sign_in_goes_to_the_first_name_alone(project, mock, store, capfd):
    store_without_a_name(project, store, mock, "read old")
    configure(project, mock.url, anon="oauth = false", first="", second="")
    assert [call("second.look"), call("first.look")] == ["read", "read old"]
    assert "now belongs to the name first" in capfd.readouterr().err
    configure(project, mock.url, third="", first="")
    assert [call("third.look"), call("first.look")] == ["read", "read old"]


def test_an_old_sign_in_is_not_used_beyond_its_scope(project, mock, store):
    store_without_a_name(project, store, mock, "read admin", [("scope", "read")])
    configure(project, mock.url, s='oauth = {scope = "read"}')
    assert call("s.look") == "read"


def test_signing_out_takes_an_old_sign_in_and_spares_another_projects(project, mock, store):
    elsewhere = {"s": {"url": f"{mock.url}?tenant=2"}}
    call("s.look", mcp=elsewhere)
    store_without_a_name(project, store, mock, "read old")
    assert "forgot 1 sign-in" in project.run("logout", "s").err
    assert [call("s.look", mcp=elsewhere), len(mock.sign_ins)] == ["read", 1]
    assert call("s.look") == "read"
