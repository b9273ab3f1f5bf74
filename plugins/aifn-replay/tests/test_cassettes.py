"""What a cassette keeps, whose it is, and what a replay lets through. Servers are on loopback."""

import ctypes
import http.server
import json
import socket
import socketserver
import struct
import sys
import threading

import pytest
import yaml

from aifn_replay import network

PRELUDE = """
import asyncio, concurrent.futures, os, socket, subprocess, sys, threading, time
import httpx
U = os.environ["BASE"]
PORT = int(U.rpartition(":")[2])
client = httpx.Client()
"""


class Handler(http.server.BaseHTTPRequestHandler):
    """Answers with the header `X-Reply`, or else with how many requests it has had."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.hits.append(self.path)
        body = self.headers.get("X-Reply", "").encode("latin-1")
        body = bytes.fromhex(body.decode())[::-1] or str(len(self.server.hits)).encode()
        self.send_response(int(self.path[1:]) if self.path in ("/302", "/307") else 200)
        self.send_header("Location", "/here")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_DELETE = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(project):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hits = []
        project.env["BASE"] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def reply(text):
    return {"X-Reply": text.encode()[::-1].hex()}


def tools(project, bodies, prelude=""):
    """Write one tool for each body, and a case that expects it to be true."""
    source = PRELUDE + prelude
    for name, body in bodies.items():
        *lines, last = body.split("\n")
        start = "async def" if "await " in body else "def"
        source += "\n    ".join([f"\n{start} {name}():", *lines, f"return bool({last})"])
    project.write("t.py", source)
    project.cases("".join(f"- {{tool: t.{n}, http: c.yaml, returns: true}}\n" for n in bodies))


def record(project, **env):
    run = project.run("test", "--record", env=env)
    assert run.code == 0, run.out + run.err
    return (project.root / "c.yaml").read_text()


def failures(project, *flags, **env):
    """Give each failed case's message, by its name."""
    run = project.run("test", *flags, env=env)
    assert run.code in (0, 1), run.err
    parts = (each.partition("\n") for each in run.out.split("FAILED ")[1:])
    return {head.split(" ", 1)[1].removeprefix("t."): text for head, _, text in parts}


def test_no_credential_is_recorded_and_a_dummy_replays(project, web):
    echo, xml = reply('{"error": "bad key: 9f8e7d6c5bLEAK"}'), reply("<Token>LEAK8f7e6d5c</Token>")
    key = "os.environ['SHOP_API_KEY']"
    bodies = {
        "path": f"client.get(U + '/bot' + {key} + '/me')",
        "query": f"client.get(U, params={{'a': {key}, 'key': 'Zq81hTLEAK77x', 'pwd': 'a LEAK&'}})",
        "hook": "client.post(os.environ['DISCORD_WEBHOOK_URL'], params={'wait': 1})",
        "signed": "client.post(os.environ['TEAMS_WEBHOOK_URL'])",
        "form": "client.post(U, data={'password': 'LEAK9x7q'}, files={'f': b'\\xff\\0'})",
        "xml": f"client.post(U, content='<password>a LEAK</password>', headers={xml})",
        "echo": f"client.get(U, headers={{'X-Api-Key': '9f8e7d6c5bLEAK', **{echo}}})",
        "basic": f"client.get(U, auth=('me', 'hunLEAK2'), headers={reply('not hunLEAK2')})",
        "nested": f"client.post(U, json={{'note': 'use ' + {key}, 'pin': 98765432}})",
    }
    tools(project, bodies)
    base = project.env["BASE"]
    cassette = record(
        project,
        SHOP_API_KEY="b6907d289eLEAK",
        DISCORD_WEBHOOK_URL=f"{base}/api/webhooks/123456789012345678/aBcD3fGh1jKlMn0pQrStUv_LEAK",
        TEAMS_WEBHOOK_URL=f"{base}/run?v=1&sig=aBcD3fGh1jKlMn0pLEAK",
    )
    decoded = str(yaml.safe_load(cassette))  # A body that is not UTF-8 is stored in base64.
    assert [each for each in ("LEAK", "98765432") if each in decoded] == []
    web.hits.clear()
    dummies = {"DISCORD_WEBHOOK_URL": f"{base}/x", "TEAMS_WEBHOOK_URL": f"{base}/y?z=1"}
    assert failures(project, SHOP_API_KEY="dummy", **dummies) == {}
    assert not web.hits


def test_a_key_with_a_space_is_hidden_whole_and_must_be_sent(project, web):
    project.env["SHOP_API_KEY"] = "LEAK horse battery9"
    tools(project, {"key": "client.get(U, headers={'X-Api-Key': os.environ['SHOP_API_KEY']})"})
    assert "LEAK" not in record(project)
    tools(project, {"key": "client.get(U)"})
    assert "x-api-key" in failures(project)["key"].lower()


def test_another_content_type_or_another_user_is_another_request(project, web):
    def write(kind, user):
        post = "client.post(U, content='1', headers={{'Content-Type': {!r}}})".format
        bodies = {
            "kind": post(kind),
            "spelling": post(
                "text/plain; charset=UTF-8" if user == "ada" else "Text/Plain;charset=utf-8"
            ),
            "user": f"client.get(U, auth=('{user}', 'hunter22'))",
            "in_url": f"client.get(U.replace('//', '//{user}:hunter22@'))",
            "key": "client.get(U, auth=(os.environ['SHOP_API_KEY'], 'X'))",
            "plain_key": "client.get(U, auth=('LEAKplain', 'X'))",
        }
        tools(project, bodies)

    write("application/json", "ada")
    assert "LEAK" not in record(project, SHOP_API_KEY="b6907d289eLEAK")
    write("text/plain", "root")
    failed = failures(project, SHOP_API_KEY="dummy")
    assert failed.keys() == {"kind", "user", "in_url"}
    assert "another Content-Type" in failed["kind"]
    assert "another user" in failed["user"]


def test_recording_leaves_no_lock_in_the_temporary_folder(project, web, tmp_path):
    (tmp_path / "temporary").mkdir()
    tools(project, {"get": "client.get(U)"})
    record(project, TMPDIR=str(tmp_path / "temporary"))
    assert not [*(tmp_path / "temporary").iterdir()]


def test_a_placeholder_stands_for_one_value(project, web):
    def write(user, again, token):
        login = reply('{"access_token": "Zq81hT77x0aa", "pin": 4821, "rate": 9.20}')
        start = f"got = client.post(U, headers={login})\ntoken = got.json()['access_token']\n"
        bodies = {
            "variable": f"client.delete(U + '/keys/' + {user})",
            "key": f"client.get(U, headers={{'X-Api-Key': {user}}})",
            "twice": f"[client.post(U, json={{'password': p}}) for p in ('hunter22', {again})]",
            "query": f"{start}client.get(U + '/session/' + {token})",
            "header": f"{start}client.get(U, headers={{'Authorization': 'Bearer ' + {token}}})",
        }
        types = f"{start}type(got.json()['pin']) is int and '9.20' in got.text"
        tools(project, bodies | {"types": types})
        return set(bodies)

    project.env["SHOP_API_KEY"] = "alice12345"
    wrong = write("os.environ['SHOP_API_KEY']", "'hunter22'", "token")
    assert "Zq81hT" not in record(project)
    assert failures(project, SHOP_API_KEY="dummy") == {}
    for other in ("''", "'bob'"):
        write(other, other, other)
        assert failures(project).keys() == wrong


def test_writes_keep_their_order_unless_they_were_concurrent(project, web):
    def write(steps):
        post, each = "client.post(U + '/' + s)", f"for s in {steps}"
        pool = "concurrent.futures.ThreadPoolExecutor(1)"
        in_thread = f"asyncio.to_thread(lambda s=s: {post})"
        bodies = {
            "writes": f"[{post} {each}]",
            "threads": f"[await {in_thread} {each}]",
            "stale": f"[client.request('GET' if s == 'a' else 'POST', U + '/' + s) {each}]",
            "reads": f"[client.post(U), *[client.get(U + '/' + s) {each}], client.post(U)]",
            "pooled": f"list({pool}.map(lambda s: {post}, {steps}))",
            "tasks": f"c = httpx.AsyncClient()\nawait asyncio.gather(*[c.post(U+'/'+s) {each}])",
        }
        tools(project, bodies)

    write(["a", "b", "c"])
    record(project)
    write(["c", "b", "a"])
    failed = failures(project)
    assert failed.keys() == {"writes", "threads", "stale"}
    assert "/c before POST" in failed["writes"]


def test_each_case_has_its_own_recording_under_any_name(project, web):
    source = PRELUDE + "def get(n: int = 0): return client.get(U).json()"
    project.write("t.py", source)
    case = "- {{tool: t.get, http: c.yaml, {}, returns: {}}}\n".format
    cases = case("args: {n: 2}", 1) + case("args: {n: 2}", 2) + case("args: {n: 1}", 3)
    cases += case("name: row, each: [{n: 4}, {n: 5}], args: {n: !var n}", "!var n")
    project.cases(cases, "a.aifn.yaml")
    project.cases(case("args: {n: 1}", 6), "b.aifn.yaml")
    record(project)
    assert failures(project) == {}
    renamed = cases.replace("name: row", "name: new").replace(
        "args: {n: 1}", "name: a, args: {n: 1}"
    )
    project.cases(renamed + case("name: stranger, args: {n: 9}", 1), "a.aifn.yaml")
    assert "has no recording of this case" in failures(project).pop("stranger")
    project.cases(renamed, "a.aifn.yaml")
    (project.root / "b.aifn.yaml").rename(project.root / "moved.aifn.yaml")
    assert failures(project) == {}
    project.write("t.py", "def get(n: int = 0): return n")
    assert "no longer makes" in failures(project)["new[4]"]


def test_a_recording_that_fails_or_does_not_replay_keeps_the_cassette(project, web):
    tools(project, {"a": "client.get(U)", "b": "client.get(U)"})
    before = record(project)
    tools(project, {"a": "not client.get(U)", "b": "client.get(f'{U}/{time.time_ns()}')"})
    assert failures(project, "--record").keys() == {"a", "b"}
    assert (project.root / "c.yaml").read_text() == before


def test_aiohttp_records_redirects_and_forms(project, web):
    form = "aiohttp.FormData({'password': 'LEAK9x7q'})"
    calls = {"found": "get(U + '/302')", "kept": "post(U + '/307', json=[1])"}
    calls["form"] = f"post(U + '/here', data={form})"
    body = "async with aiohttp.ClientSession() as s: r = await s.{}\nr.url.path == '/here'".format
    tools(project, {name: body(call) for name, call in calls.items()}, "import aiohttp")
    assert "LEAK" not in record(project)
    assert failures(project) == {}


ESCAPES = {
    "by_name": "HTTPConnection('127.0.0.1', PORT).request('POST', '/pay')",
    "raw": "socket.create_connection(('127.0.0.1', PORT)).sendall(b'GET / HTTP/1.0\\r\\n\\r\\n')",
    "on_a_loop": "POOL.submit(asyncio.run, send_on_a_loop()).result()",
    "open_before": "OPEN.sendall(b'GET / HTTP/1.0\\r\\n\\r\\n')",
    "old_thread": "POOL.submit(HTTPConnection('127.0.0.1', PORT).request, 'GET', '/').result()",
    "late": "threading.Timer(0.1, client.post, [U]).start()",
    "child": "subprocess.run([sys.executable, '-c', FETCH], env={'BASE': U, **ROOT})",
    "shell": "os.system(f'{sys.executable} -c \"{FETCH}\"')",
}
ESCAPES_PRELUDE = """
import asyncio
from http.client import HTTPConnection
async def send_on_a_loop():
    _, writer = await asyncio.open_connection('127.0.0.1', PORT)
    writer.write(b'GET / HTTP/1.0\\r\\n\\r\\n')
    await writer.drain()
OPEN = socket.create_connection(('127.0.0.1', PORT))
POOL = concurrent.futures.ThreadPoolExecutor(1)
POOL.submit(int)
ROOT = {'SYSTEMROOT': os.getenv('SYSTEMROOT', '')}  # Windows opens no socket without it.
FETCH = "import os, urllib.request as r; r.urlopen(os.environ['BASE'])"
"""


def test_a_replay_makes_no_real_request_and_fails_if_it_tried(project, web):
    tools(project, dict.fromkeys([*ESCAPES, "daemon"], "True"))
    record(project)
    swallowed = {
        name: f"try: {call}\nexcept Exception: pass\nTrue" for name, call in ESCAPES.items()
    }
    daemon = "t = threading.Timer(0.2, client.post, [U])\nt.daemon = True\nt.start()\nTrue"
    tools(project, swallowed | {"daemon": daemon}, ESCAPES_PRELUDE + "def nap(): time.sleep(0.5)")
    with (project.root / "my.aifn.yaml").open("a") as file:
        file.write("- {tool: t.nap, returns: null}")
    assert failures(project).keys() == ESCAPES.keys()
    assert not web.hits


def test_a_recording_that_caught_nothing_fails(project, web):
    tools(project, {"by_name": f"not {ESCAPES['by_name']}"}, ESCAPES_PRELUDE)
    assert "nothing was recorded" in failures(project, "--record")["by_name"]
    assert not (project.root / "c.yaml").exists()


def test_a_local_database_and_a_local_command_still_work(project, web):
    class Echo(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(self.request.recv(99))

    with socketserver.TCPServer(("127.0.0.1", 0), Echo) as database:
        threading.Thread(target=database.serve_forever, args=[0.01], daemon=True).start()
        query = f"s = socket.create_connection({database.server_address})\ns.send(b'GET a')\n"
        command = "subprocess.check_output([sys.executable, '-c', 'print(1)'])"
        tools(project, {"query": f"{query}s.recv(9) and client.get(U)", "command": command})
        record(project)
        assert failures(project) == {}
        database.shutdown()


def test_another_machine_is_out_of_reach_in_any_protocol(monkeypatch):
    """The socket's own methods are replaced, so nothing could leave even if the guard failed."""
    through = []
    for name in ("connect_ex", "sendto"):
        monkeypatch.setattr(socket.socket, name, lambda *call: through.append(call), raising=False)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *call, **_: through.append(call))
    guard = network.Guard(blocks=True)
    with guard.standing(), socket.socket() as channel:
        for attempt in (
            lambda: channel.connect_ex(("192.0.2.1", 5432)),
            lambda: channel.sendto(b"hits:1|c", ("192.0.2.1", 8125)),
            lambda: socket.getaddrinfo("db.invalid", 25, type=socket.SOCK_STREAM),
        ):
            with pytest.raises(ConnectionRefusedError):
                attempt()
    assert (guard.refused, through) == (["192.0.2.1:5432", "192.0.2.1:8125", "db.invalid:25"], [])


@pytest.mark.skipif(sys.platform != "linux", reason="all of 127.0.0.0/8 is loopback only there")
def test_a_connection_that_c_code_opens_is_noticed(monkeypatch):
    monkeypatch.setattr(network, "_is_local", lambda address: address[:1] != ("127.0.0.2",))
    guard = network.Guard(blocks=True)
    with socket.create_server(("127.0.0.2", 0)) as server, socket.socket() as channel:
        host, port = server.getsockname()
        address = struct.pack("=H2s4s8x", socket.AF_INET, port.to_bytes(2), socket.inet_aton(host))
        with guard.standing():
            assert ctypes.CDLL(None).connect(channel.fileno(), address, len(address)) == 0
    assert guard.refused == [f"127.0.0.2:{port}"]


def test_version_1_replays_with_each_mask_as_one_value(project, web):
    def entry(name, path, method="DELETE"):
        request = {"body": "", "headers": {"X-Aifn-Case": [name]}, "method": method}
        response = {"body": {"string": "1"}, "headers": {}, "status": {"code": 200, "message": ""}}
        return {"request": request | {"uri": project.env["BASE"] + path}, "response": response}

    calls = {"one": "/users/bob", "empty": "/users/", "deeper": "/users/bob/posts"}
    entries = [entry(f"t.{name}", "/users/**********") for name in calls]
    entries += [entry("old name", "/x"), entry("t.order", "/a"), entry("t.order", "/b")]
    project.write("c.yaml", json.dumps({"interactions": entries, "version": 1}))
    bodies = {name: f"client.delete(U + '{path}')" for name, path in calls.items()}
    bodies |= {"renamed": "client.delete(U + '/x')", "lazy": "True"}
    tools(project, bodies | {"order": "[client.delete(U + s) for s in ('/b', '/a')]"})
    assert failures(project).keys() == {"empty", "deeper", "lazy", "order"}
    assert failures(project, "--record", "-k", "empty") == {}
    assert failures(project).keys() == {"deeper", "lazy", "order"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can confine a child process")
def test_a_child_process_cannot_go_round_the_proxy(project, web):
    if ctypes.CDLL(None).syscall(444, None, 0, 1) < 4:
        pytest.skip("this kernel's Landlock has no rules for TCP")
    code = "f'import socket; socket.create_connection((\"127.0.0.1\", {PORT}))'"
    tools(project, {"child": f"subprocess.run([sys.executable, '-c', {code}]).returncode"})
    record(project)
