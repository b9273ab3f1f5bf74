"""Servers at a URL: the SDK's on each transport and revision, and one behind OAuth."""

import base64
import contextlib
import hashlib
import http.server
import json
import socket
import stat
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from support import AIFN, WINDOWS, needs_posix

ASKING = """
import aifn

@aifn.tool(read_only=True)
async def greet() -> str:
    aifn.log("about to ask")
    form = {"type": "object", "properties": {"name": {"type": "string"}}}
    return f"{await aifn.sample('Say hello.')} {(await aifn.elicit('Who?', form))['name']}"
"""
OLD = """
import sys, uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer("old")

@server.tool()
def add(a: int) -> int:
    return a + 1

uvicorn.run(server.sse_app(), fd=int(sys.argv[1]), log_level="error")
"""


@contextlib.contextmanager
def running(project, *command, **options):
    with subprocess.Popen(command, cwd=project.root, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_tool_logs_elicits_and_samples_in_process_and_on_each_wire(project):
    project.write("asking.py", ASKING)
    project.cases("""
        - each: [{to: !text "aifn serve asking"}, {to: {env: URL}}]
          config: {mcp: {s: !var to}}
          tool: s.greet
          answers: [hello, {name: Kim}]
          returns: hello Kim
        - {tool: asking.greet, answers: [hi, {name: Al}], returns: hi Al}
    """)
    serve = AIFN, "serve", "asking", "--http", "--port", "0"
    with running(project, *serve, stderr=subprocess.PIPE) as server:
        url = server.stderr.readline().split()[-1]
        for revision in ("2025-11-25", "2026-07-28"):
            env = {"URL": url, "AIFN_MCP_REVISION": revision}
            assert "3 passed" in project.run("test", env=env).out
            assert (
                "about to ask" in project.run("invoke", "s.greet", "--mcp", f"s={url}", env=env).err
            )


@needs_posix("handing a socket to a child")
def test_the_old_sse_transport_is_found(project):
    project.write("old.py", OLD)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, number = f"http://127.0.0.1:{listener.getsockname()[1]}/sse", listener.fileno()
        with running(project, sys.executable, "old.py", str(number), pass_fds=[number]):
            assert project.run("invoke", "s.add", "a=1", "-y", "--mcp", f"s={url}").result == 2


class Guarded(http.server.BaseHTTPRequestHandler):
    """An MCP server and its authorization server in one."""

    def answer(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        server, base = self.server, f"http://{self.headers['Host']}"
        path, query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        if path == "/.well-known/oauth-protected-resource/mcp":
            self.answer(200, {"resource": f"{base}/mcp", "authorization_servers": [base]})
        elif path == "/.well-known/oauth-authorization-server":
            names = ("authorization", "token", "registration")
            own = {"issuer": base, "code_challenge_methods_supported": ["S256"]}
            self.answer(200, own | {f"{name}_endpoint": f"{base}/{name}" for name in names})
        elif path == "/authorization":
            server.challenge = query["code_challenge"]
            self.answer(302, Location=f"{query['redirect_uri']}?code=c&state={query['state']}")
        else:
            self.answer(405)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/registration":
            self.answer(201, {"client_id": "new"})
        elif self.path == "/token":
            self.give_token(dict(parse_qsl(body)))
        elif self.headers["Authorization"] != f"Bearer {self.server.token}":
            self.answer(401, WWW_Authenticate="Bearer")
        else:
            result = {"protocolVersion": "2025-11-25", "tools": [{"name": "t"}]}
            echo = f"got {self.server.token}, r3fresh, s3cret and {self.headers['X-Tenant']}"
            result["content"] = [{"type": "text", "text": echo}]
            self.answer(200, {"jsonrpc": "2.0", "id": json.loads(body).get("id"), "result": result})

    def give_token(self, form):
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        is_known = {
            "authorization_code": base64.urlsafe_b64encode(digest).decode().rstrip("=")
            == self.server.challenge,
            "refresh_token": form.get("refresh_token") == "r3fresh",
            "client_credentials": self.headers["Authorization"] == "Basic Y2k6czNjcmV0",
        }[form["grant_type"]]
        self.server.grants.append(form["grant_type"])
        tokens = {"access_token": self.server.token, "refresh_token": "r3fresh"}
        self.answer(*((200, tokens) if is_known else (400, {"error": "invalid_grant"})))

    def log_message(self, *arguments):
        pass


@pytest.fixture
def guarded(project):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Guarded) as server:
        server.token, server.challenge, server.grants = "t0ken-1", None, []
        server.table = f'[tool.aifn.mcp.s]\nurl = "http://127.0.0.1:{server.server_port}/mcp"\n'
        project.write("pyproject.toml", server.table)
        project.env |= {"XDG_DATA_HOME": str(project.root.parent / "data"), "BROWSER": ""}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_signing_in_once_is_enough_and_the_token_stays_private(project, guarded):
    assert "needs you to sign in" in project.run("list", "s").err
    project.write("browser.py", "import sys, urllib.request as r; r.urlopen(sys.argv[1])")
    browser = f"{Path(sys.executable).as_posix()} browser.py %s"
    runs = [project.run("list", "s", env={"BROWSER": browser}), project.run("list", "s")]
    guarded.token = "t0ken-2"
    runs.append(project.run("list", "s"))
    assert [("s.t" in run.out, "t0ken" in run.out + run.err) for run in runs] == [(True, False)] * 3
    assert guarded.grants == ["authorization_code", "refresh_token"]
    [file] = (project.root.parent / "data/aifn/oauth").iterdir()
    assert WINDOWS or stat.S_IMODE(file.stat().st_mode) == 0o600


def test_credentials_that_a_server_echoes_are_neither_shown_nor_saved(project, guarded):
    oauth = 'oauth = {grant = "client_credentials", client-id = "ci", client-secret = "s3cret"}\n'
    headers = 'headers = {X-Tenant = "9f8e7d6c5b4a3921"}'
    project.write("pyproject.toml", guarded.table + oauth + headers)
    for flags in (["--save", "my.aifn.yaml"], ["--raw"], ["--output", "out.txt"]):
        run = project.run("invoke", "s.t", "--yes", *flags)
        files = [*project.root.glob("*.yaml"), *project.root.glob("*.txt")]
        text = run.out + run.err + "".join(file.read_text() for file in files)
        assert "got **********, **********, ********** and **********" in text
        assert not any(part in text for part in ("t0ken", "r3fresh", "s3cret", "9f8e7d"))


def test_client_credentials(project, guarded):
    oauth = 'oauth = {grant = "client_credentials", client-id = "ci", client-secret = "${SECRET}"}'
    project.write("pyproject.toml", guarded.table + oauth)
    assert "s.t" in project.run("list", "s", env={"SECRET": "s3cret"}).out
    assert "invalid_grant" in project.run("list", "s", env={"SECRET": "wrong"}).err
