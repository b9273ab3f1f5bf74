"""A fixed clock, and cassettes recorded from a real server on loopback."""

import contextlib
import gzip
import http.server
import json
import socket
import threading

import pytest

TOOLS = """
import datetime, json, os, time, urllib.request

def address():
    return f"{os.environ['BASE']}/rates?api_key={os.environ['API_KEY']}"

def headers():
    return {"Authorization": f"Bearer {os.environ['API_KEY']}", "Cookie": "visit=c00kie"}

def body(to):
    return {"to": to, "password": os.environ["API_KEY"]}

def by_httpx(to: str):
    import httpx
    return httpx.post(address(), json=body(to), headers=headers()).json()["to"]

def by_requests(to: str):
    import requests
    return requests.post(address(), json=body(to), headers=headers()).json()["to"]

async def by_aiohttp(to: str):
    import aiohttp
    async with aiohttp.ClientSession(headers=headers()) as session:
        async with session.post(address(), json=body(to)) as response:
            return (await response.json())["to"]

def by_urllib(to: str):
    request = urllib.request.Request(address(), json.dumps(body(to)).encode(), headers())
    with urllib.request.urlopen(request) as response:
        return json.load(response)["to"]

def careless(to: str):
    try:
        return by_httpx(to)
    except Exception:
        return to

def clock():
    return [datetime.datetime.now(datetime.UTC), time.time()]
"""
CLIENTS = ["by_httpx", "by_requests", "by_aiohttp", "by_urllib", "careless"]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.count += 1
        body = json.dumps({"to": sent["to"], "access_token": "t0ken-from-server"}).encode()
        self.send_response(200)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Set-Cookie", "visit=c00kie")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.count = 0
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_only_record_goes_live_and_a_cassette_holds_no_credentials(project, server):
    def run(to, key, *flags):
        case = "- {{tool: t.{0}, http: tapes/{0}.yaml, args: {{to: {1}}}, returns: {1}}}"
        project.cases("\n".join(case.format(client, to) for client in CLIENTS))
        env = {"BASE": f"http://127.0.0.1:{server.server_port}", "API_KEY": key}
        return project.run("test", *flags, env=env).out

    project.write("t.py", TOOLS)
    assert run("EUR", "k3y-real-77").count("there is no cassette") == 5
    assert "5 passed" in run("EUR", "k3y-real-77", "--record")
    tapes = "".join(file.read_text() for file in (project.root / "tapes").iterdir())
    assert [word for word in ("k3y", "c00kie", "t0ken", "!!binary") if word in tapes] == []
    assert "5 passed" in run("EUR", "dummy")
    failures = run("USD", "k3y-real-77").split("FAILED")[1:]
    assert ["the nearest has another body" in each for each in failures] == [True] * 5
    project.write("t.py", TOOLS + "def careless(to): return to")
    assert "no longer makes the recorded request POST" in run("EUR", "dummy")
    assert "5 passed" in run("EUR", "k3y-real-77", "--record")
    assert "5 passed" in run("EUR", "dummy")
    assert server.count == 5 + 4


def test_now_stops_the_clock_for_one_case(project):
    project.write("t.py", TOOLS)
    project.cases("""
        - {tool: t.clock, now: 1970-01-02T01:00:00+01:00, returns: [1970-01-02T00:00:00Z, 86400]}
        - {tool: t.clock, returns: [!is datetime, !schema {minimum: 1e9}]}
    """)
    assert "2 passed" in project.run("test").out
    assert "2 passed" in project.pytest().out
    assert "replay (aifn-replay) is disabled" in project.run("test", "--disable", "replay").out


WAITING = """
import asyncio, datetime, threading, time
from time import sleep

def polls():
    end = time.time() + 0.1
    while time.time() < end:
        sleep(0.025)
    return datetime.datetime.now(datetime.UTC)

async def overlaps():
    await asyncio.gather(asyncio.sleep(0.1), asyncio.sleep(0.05))
    return datetime.datetime.now(datetime.UTC)

def spins():
    end = datetime.datetime.now() + datetime.timedelta(seconds=0.1)
    while datetime.datetime.now() < end:
        threading.Event().wait(0.001)
    return True

def stamps():
    return len({time.time() for _ in range(20_000)})
"""


def test_under_now_time_passes_only_while_the_tool_waits(project):
    project.write("t.py", WAITING)
    project.cases("""
        - {tool: t.polls, now: 1970-01-01T00:00:00Z, returns: 1970-01-01T00:00:00.100000Z}
        - {tool: t.overlaps, now: 2031-03-09T10:00:00Z, returns: 2031-03-09T10:00:00.100000Z}
        - {tool: t.spins, now: 2031-03-09T10:00:00Z, returns: true}
        - {tool: t.stamps, now: 2031-03-09T10:00:00Z, returns: 1}
    """)
    assert "4 passed" in project.run("test").out


def test_a_servers_tool_is_out_of_reach(project):
    project.write("t.py", TOOLS)
    project.cases("""
        - {tool: s.clock, config: {mcp: {s: aifn serve t.clock}}, now: 2031-03-09, contains: 1}
    """)
    assert "runs in another process" in project.run("test").out


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.encode("utf-16"), None),
        (lambda text: f"# café\n{text}".replace("\n", "\r\n").encode("utf-8-sig"), None),
        (lambda text: f"# café\n{text}".encode("cp1252"), "save it as UTF-8"),
        (lambda text: text[: text.index("    status:")].encode(), "restore its missing end"),
        (lambda text: f"<<<<<<< HEAD\n{text}=======\n".encode(), "resolve its merge conflict"),
    ],
)
def test_a_cassette_that_an_editor_saved_is_read_or_left_alone(project, server, damage, cause):
    project.write("t.py", TOOLS)
    project.cases(r"- {tool: t.by_urllib, http: tapes\a.yaml, args: {to: EUR}, returns: EUR}")
    project.env |= {"BASE": f"http://127.0.0.1:{server.server_port}", "API_KEY": "k3y-real-77"}
    assert "1 passed" in project.run("test", "--record").out
    tape = project.root / "tapes/a.yaml"
    tape.write_bytes(damaged := damage(tape.read_text()))
    assert (cause or "1 passed") in project.run("test", *["--record"] if cause else []).out
    assert (tape.read_bytes(), server.count) == (damaged, 1)


def test_a_request_at_import_is_blocked_too(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        project.write("early.py", f"import httpx\nhttpx.get('{url}', timeout=1)\ndef f(): return 1")
        project.cases("- {tool: early.f, http: c.yaml, returns: 1}")
        run = project.run("test", "--record")
        server.setblocking(False)
        with contextlib.suppress(BlockingIOError), server.accept()[0] as connection:
            assert connection.recv(100) == b""
    assert (run.code, "importing the tool" in run.out) == (1, True)


@pytest.mark.parametrize("runner", ["aifn", "pytest"])
def test_a_recording_is_replayed_in_a_new_process_before_it_is_kept(project, server, runner):
    project.write(
        "own.py",
        """
        import functools, os, uuid, httpx
        def post(to): return httpx.post(os.environ["BASE"], json={"to": to}).status_code
        @functools.cache
        def cached(): return post("once")
        def random(): return post(str(uuid.uuid4()))
        """,
    )
    project.cases("""
        - {tool: own.cached, http: cached.yaml, returns: 200}
        - {tool: own.random, http: random.yaml, returns: 200}
    """)
    project.env["BASE"] = f"http://127.0.0.1:{server.server_port}"
    run = project.run("test", "--record") if runner == "aifn" else project.pytest("--aifn-record")
    assert (run.code, "not kept" in run.out) == (1, True)
    assert [file.stem for file in project.root.glob("*.yaml") if file.stem != "my.aifn"] == [
        "cached"
    ]
