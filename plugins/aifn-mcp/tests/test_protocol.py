"""MCP beyond a plain call: revisions, notifications, restarts, tasks, and a server's process."""

import json
import socket
import sys

import pytest

SERVER = r"""
import http.server, json, os, queue, sys, threading, time

ERA = os.environ.get("ERA", "old")
PORT = int(sys.argv[1]) if sys.argv[1:] else None
VERSION = "io.modelcontextprotocol/protocolVersion"
TASK = {"taskId": "k", "createdAt": "now", "lastUpdatedAt": "now", "ttl": None}
ROOTS = {"r": {"method": "roots/list"}}
open("starts", "a").write("x")
print("booted", file=sys.stderr)
state = {"count": 0, "polls": 0, "revision": None, "sessions": 0, "session": None}
answers = {"a": queue.Queue(), "b": queue.Queue()}
def tool(name, **more):
    plain = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    return {"name": name, **plain, **more}
region = {"type": "object", "properties": {"to": {"type": "string", "x-mcp-header": "To"}}}
TOOLS = [
    *map(tool, "revision count log late grow harden back roots variable expire die".split()),
    *map(tool, "stray ask crash wait".split()),
    tool("task", execution={"taskSupport": "required"}),
    tool("header", inputSchema=region, annotations={"destructiveHint": False}),
    tool("nothing", outputSchema={"type": ["object", "null"]} if ERA == "new" else None),
    tool("widget", _meta={"ui": {"visibility": ["app"]}}),
    *json.loads(os.environ.get("MORE", "[]")),
]
def text(value): return {"content": [{"type": "text", "text": str(value)}]}

def call(name, params, send, headers):
    def notify(method, **params): send(method=f"notifications/{method}", params=params)
    is_new = VERSION in params["_meta"]
    if name == "revision": return text(params["_meta"].get(VERSION) or state["revision"])
    if name == "variable": return text(os.environ.get(params["arguments"]["name"]))
    if name == "header": return text(headers["Mcp-Param-To"])
    if name == "nothing": return {"content": [], "structuredContent": None}
    if name == "count":
        state["count"] += 1
        return text(state["count"])
    if name == "task":
        state["polls"], state["course"] = 0, params["arguments"].get("course")
        task = TASK | {"status": "working"}
        return task | {"resultType": "task"} if is_new else params["task"] == {} and {"task": task}
    if name == "roots" and is_new and "inputResponses" not in params:
        return {"resultType": "input_required", "inputRequests": ROOTS}
    if name == "roots" and is_new: return text(params["inputResponses"]["r"]["roots"][0]["name"])
    if name == "roots":
        send(id="q", method="roots/list")
        return text(json.loads(sys.stdin.readline())["result"]["roots"][0]["name"])
    if name == "log":
        print("opened the file", file=sys.stderr)
        notify("message", level=params["arguments"].get("level", "info"), data="halfway")
    if name == "late":
        after, uri = params["arguments"].get("after", 0.02), params["arguments"].get("uri", "a://b")
        threading.Timer(after, notify, ["resources/updated"], {"uri": uri}).start()
    if name in ("grow", "harden"):
        TOOLS.append(tool("later")) if name == "grow" else TOOLS[1].pop("annotations")
        threading.Timer(0.05, notify, ["tools/list_changed"]).start()
    for done in (2, 1) if name == "back" else ():
        notify("progress", progressToken=params["_meta"]["progressToken"], progress=done)
    if name == "stray": notify("progress", progressToken="another", progress=1)
    if name == "crash": threading.Timer(0.02, os._exit, [4]).start()
    if name == "ask":
        key, form = params["arguments"]["key"], {"type": "object", "properties": {}}
        answers["b" if key == "a" else "a"].put("both have begun")
        answers[key].get()
        send(id=key, method="elicitation/create", params={"message": key, "requestedSchema": form})
        return text(answers[key].get()["action"])
    if name == "wait": time.sleep(0.5)
    if name == "expire": state["session"] = "gone"
    if name == "die":
        print("out of luck", file=sys.stderr)
        os._exit(3)
    return text("ok")

def handle(request, send, headers=None):
    key, method, params = request.get("id"), request["method"], request.get("params", {})
    is_new, result = VERSION in params.get("_meta", {}), None
    offered = {"tools": {}, "tasks": {"requests": {"tools": {"call": {}}}}}
    if key is None or (is_new and ERA == "deaf"): return
    if is_new and ERA == "exits": sys.exit("initialize must come first")
    if method == "server/discover" and ERA in ("both", "slow", "new"):
        time.sleep(0.3 * (ERA == "slow"))
        offered["extensions"] = {"io.modelcontextprotocol/tasks": {}}
        result = {"supportedVersions": ["2026-07-28"], "capabilities": offered}
        result["_meta"] = {"io.modelcontextprotocol/serverInfo": {"name": "mock"}}
    elif method == "initialize" and ERA != "new":
        state["revision"] = params["protocolVersion"]
        result = {"protocolVersion": state["revision"], "capabilities": offered}
        result["serverInfo"] = {"name": "mock", "version": "1"}
    elif is_new and state["revision"] and not PORT: pass
    elif method == "tools/list": result = {"tools": TOOLS}
    elif method == "tools/call" and params["name"] == "nope":
        return send(id=key, error={"code": -32602, "message": "Unknown tool: nope"})
    elif method == "tools/call": result = call(params["name"], params, send, headers)
    elif method in ("tasks/result", "tasks/update"): result = text("done")
    elif method == "tasks/cancel": open("cancelled", "w").close()
    elif method == "acme/echo": result = {"said": params["say"]}
    elif method == "subscriptions/listen":
        agreed = {"notifications": params["notifications"]}
        return send(method="notifications/subscriptions/acknowledged", params=agreed)
    elif method == "tasks/get":
        state["polls"] += 1
        status = (state["course"] or ["working", "input_required", "completed"])[state["polls"] - 1]
        result = TASK | {"status": status, "inputRequests": ROOTS, "result": text("done")}
    if result is None: return send(id=key, error={"code": -32601, "message": "No."})
    envelope = {"resultType": "complete", "ttlMs": 9000, "cacheScope": "private"}
    send(id=key, result=(envelope if is_new else {}) | result)

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "method" not in request:
            answers[request["id"]].put(request["result"])
            self.send_response(202)
            return self.end_headers()
        if ERA == "shut":
            print("turned away", request["method"], file=sys.stderr)
            return self.send_error(401)
        if request["method"] == "initialize":
            state["sessions"] += 1
            state["session"] = str(state["sessions"])
        is_known = self.headers["Mcp-Session-Id"] in (None, state["session"])
        self.send_response(200 if is_known else 404)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Mcp-Session-Id", str(state["sessions"]))
        self.end_headers()
        def send(**message):
            self.wfile.write(f"data: {json.dumps({'jsonrpc': '2.0', **message})}\n\n".encode())
        if is_known: handle(request, send, self.headers)
    def do_GET(self):
        if ERA != "polled": return self.send_error(405)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        news = {"jsonrpc": "2.0", "method": "acme/news", "params": {"count": state["count"]}}
        data = json.dumps(news) if self.headers["Last-Event-ID"] == "7" else ""
        self.wfile.write(f"id: 7\nretry: 30\ndata: {data}\n\n".encode())
    def log_message(self, *_): pass

if PORT: http.server.ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
for line in sys.stdin:
    handle(json.loads(line), lambda **m: print(json.dumps({"jsonrpc": "2.0", **m}), flush=True))
"""
COMMAND = f"command = {json.dumps(sys.executable)}\n"
STDIO = COMMAND + "args = ['-S', 'server.py']\n"
URL = "url = 'http://127.0.0.1:{port}/mcp'\n"
HTTP = COMMAND + "args = ['-S', 'server.py', '{port}']\n" + URL
BOTH = "revision = ['2025-11-25', 2026-07-28]\nenv = {ERA = 'both'}\n"


def serving(project, extra="", **tables):
    project.write("server.py", SERVER)
    servers = "".join(f"[tool.aifn.mcp.{name}]\n{table}\n" for name, table in tables.items())
    project.write("pyproject.toml", extra + servers)
    project.env["no_proxy"] = "127.0.0.1"


def check(project, cases, *flags):
    """Run cases, each named for a part of its failure or else `ok`, and return their rows."""
    project.cases(cases)
    rows = project.run("test", "--json", *flags).json["result"]["cases"]
    for row in rows:
        error = json.dumps(row["error"]) if row["error"] else "ok"
        assert error == "ok" if row["name"] == "ok" else row["name"] in error, row
    return rows


def test_a_server_is_tested_in_the_newest_revision_that_it_offers(project):
    serving(project, s=STDIO)
    eras = dict.fromkeys(("old", "deaf", "exits"), "2025-11-25")
    eras |= dict.fromkeys(("both", "slow", "new"), "2026-07-28")
    rows = check(
        project,
        "\n".join(
            f"- {{name: ok, env: {{ERA: {era}}}, tool: s.revision, returns: '{revision}'}}"
            for era, revision in eras.items()
        ),
    )
    assert [row["revisions"]["s"] for row in rows] == [[each] for each in eras.values()]


def test_a_server_that_dies_of_the_probe_gets_it_only_once(project):
    serving(project, s=STDIO + "env = {ERA = 'exits'}")
    check(project, "- {name: ok, restart: true, tool: s.count, returns: '1'}\n" * 2)
    assert (project.root / "starts").read_text() == "x" * 4


def test_each_case_runs_under_each_listed_revision(project):
    serving(project, s=STDIO + BOTH + "roots = ['docs']")
    (project.root / "docs").mkdir()
    rows = check(
        project,
        """
        - {name: ok, tool: s.server/discover, contains: {serverInfo: {name: mock}}}
        - {name: ok, tool: s.roots, returns: docs, notified: [{method: roots/list}]}
        - {name: ok, tool: s.task, returns: done}
        - {name: ok, tool: s.acme/echo, approve: true, args: {say: hi}, returns: {said: hi}}
        - {name: requires approval, tool: s.acme/echo, args: {say: hi}, returns: {said: hi}}
        - {name: "2026-07-28", tool: s.revision, returns: "2025-11-25"}
        - {name: marked xfail, tool: s.revision, returns: "2025-11-25", xfail: a bug}
        - {name: ok, tool: s.revision, returns: "2026-07-28", env: {AIFN_MCP_REVISION: 2026-07-28}}
        """,
    )
    assert rows[0]["revisions"] == {"s": ["2025-11-25", "2026-07-28"]}
    assert "s spoke MCP 2025-11-25 and 2026-07-28." in project.run("test", "-k", "discover").out


def test_a_broken_configured_tool_fails_a_run_under_several_revisions(project):
    serving(project, "[tool.aifn]\ntools = ['broken']\n", s=STDIO + BOTH)
    project.write("broken.py", "raise RuntimeError('no database')")
    project.cases("- {tool: s.revision, returns: !is date}")
    run = project.run("test", "--json")
    assert (run.code, run.json["result"]["passed"]) == (1, 1)
    assert "no database" in json.dumps(run.json["error"])
    assert "s.count" in run.json["result"]["uncovered"]["tools"]


def test_notifications_standard_error_and_restarts(project):
    serving(project, s=STDIO)
    project.write("plain.py", "def one() -> int: return 1")
    check(
        project,
        """
        - {name: ok, tool: s.log, notified: [{params: {data: halfway}}], stderr: opened}
        - {name: has no item, tool: s.log, notified: [{params: {data: done}}]}
        - {name: ok, tool: s.count, notified: !equals [], stderr: !not [!has opened]}
        - {name: "`stderr` is not", tool: s.log, stderr: !not [!has opened], timeout: 0.5}
        - {name: ok, tool: s.late, notified: {method: notifications/resources/updated}}
        - {name: "`notified` is not", tool: s.late, notified: !equals [], timeout: 0.5}
        - {name: ok, steps: [{tool: s.late}, {tool: s.count, notified: !equals []}]}
        - {name: expects nothing, tool: s.log, notified: []}
        - {name: expects nothing, tool: s.log, notified: [{}]}
        - {name: expects nothing, tool: s.log, stderr: ""}
        - {name: ok, tool: s.die, raises: ConnectionError, stderr: out of luck}
        - name: ok
          tool: s.count
          restart: true
          steps:
            - {returns: "1", stderr: booted}
            - {returns: "2", stderr: !not [!has booted]}
            - {returns: "1", restart: true}
            - {together: [{tool: s.log, stderr: opened}, {returns: "1"}], restart: true}
        - {name: "`restart` needs", tool: plain.one, restart: true, returns: 1}
        - {name: "`stderr` needs", tool: plain.one, stderr: !not [!has a]}
        - {name: "`notified` needs", tool: plain.one, notified: !equals []}
        """,
    )


def test_a_late_notification_counts_against_its_own_step_and_for_no_other(project):
    serving(project, s=STDIO)
    check(
        project,
        """
        - {name: "`notified` is not", tool: s.late, args: {after: 0.4}, timeout: 1,
           notified: &none !not [!has [{params: {uri: "a://b"}}]]}
        - name: has no item
          steps:
            - {tool: s.late, args: {after: 0.4}}
            - {tool: s.count, notified: &some [{params: {uri: "a://b"}}], timeout: 1}
        - name: came after this step
          steps:
            - {tool: s.late, args: {after: 0.9}, notified: *none, timeout: 0.3}
            - {tool: s.late, args: {after: 1, uri: "a://c"}, notified: [{params: {uri: "a://c"}}]}
        - name: ok
          steps:
            - {tool: s.count, notified: *none, restart: true, timeout: 0.3}
            - {tool: s.late, notified: *some}
        """,
    )


def test_a_crash_after_a_case_fails_the_run_and_not_the_next_case(project):
    serving(project, s=STDIO)
    project.write("plain.py", "import time\ndef wait() -> None: time.sleep(0.3)")
    project.cases(
        """
        - &crash {tool: s.crash, returns: ok}
        - {tool: s.wait, returns: ok}
        - *crash
        - steps:
            - {tool: plain.wait}
            - {tool: s.acme/echo, approve: true, args: {say: a}, contains: {said: a}}
        - *crash
        - steps: [{tool: plain.wait}, {tool: s.count, restart: true, returns: "1"}]
        """
    )
    run = project.run("test")
    assert (run.code, run.out.splitlines()[-1]) == (1, "6 passed")
    assert "after the case at my.aifn.yaml:4" in run.err


def test_such_a_crash_is_not_forgotten_when_a_later_case_needs_a_new_process(project):
    serving(project, s=STDIO)
    project.write("plain.py", "import os\nMODE = os.getenv('MODE')\ndef mode(): return MODE")
    project.cases(
        """
        - {tool: plain.mode, returns: null}
        - {tool: s.crash, returns: ok}
        - {tool: s.wait, returns: ok}
        - {tool: plain.mode, env: {MODE: test}, returns: test}
        """
    )
    run = project.run("test")
    assert (run.code, run.out.splitlines()[-1]) == (1, "4 passed")


def test_what_a_real_client_would_not_take_fails_its_case(project):
    serving(project, s=STDIO)
    misused = {"type": "object", "properties": {"a": {"type": "number", "x-mcp-header": "A"}}}
    unsound = json.dumps(
        [{"name": "odd", "inputSchema": {"type": "object"}, "outputSchema": {"type": "str"}}]
    )
    dropped = json.dumps([{"name": "odd", "inputSchema": misused}])
    check(
        project,
        f"""
        - {{name: went back from 2 to 1, tool: s.back, returns: ok}}
        - {{name: params.level is 'warn', tool: s.log, args: {{level: warn}}, returns: ok}}
        - {{name: "tool odd has no `inputSchema`", env: {{MORE: '[{{"name": "odd"}}]'}},
            tool: s.log, returns: ok}}
        - {{name: not valid JSON Schema, env: {{ERA: new, MORE: '{unsound}'}}, approve: true,
            tool: s.odd, returns: ok}}
        - {{name: clients drop odd, env: {{ERA: new, MORE: '{dropped}'}}, approve: true,
            tool: s.odd, returns: ok}}
        - {{name: ok, env: {{ERA: new, MORE: '{dropped}'}}, tool: s.nothing, returns: null}}
        - {{name: "-32601 No.; 1 of the answers", tool: s.a/b, approve: true, answers: [a],
            raises: ProtocolError}}
        """,
    )
    run = project.run("check", "s", env={"ERA": "new", "MORE": dropped})
    assert (run.code, "x-mcp-header" in run.out) == (1, True)


def test_a_change_of_the_tools_is_followed(project):
    serving(project, s=STDIO)
    check(
        project,
        """
        - {name: ok, steps: [{tool: s.grow}, {tool: s.later, returns: ok}]}
        - {name: no tool, steps: [{tool: s.log, restart: true}, {tool: s.later, returns: ok}]}
        - name: requires approval
          steps:
            - {tool: s.harden, notified: {method: notifications/tools/list_changed}}
            - {tool: s.count, returns: "1"}
        """,
    )


def test_a_server_with_a_command_and_a_url_is_started_shared_and_restarted(project):
    serving(project, a=HTTP + "revision = '2025-11-25'", b=URL, new=HTTP + "env = {ERA = 'new'}")
    assert "several other servers" in project.run("list", "b").err
    other = HTTP.replace("/mcp", "/new") + "env = {ERA = 'new'}"
    serving(project, a=HTTP, b=URL, new=other)
    check(
        project,
        """
        - name: ok
          steps:
            - {tool: a.count, returns: "1"}
            - {tool: b.count, returns: "2"}
            - {tool: b.count, returns: "1", restart: true, stderr: booted}
            - {tool: a.count, returns: "2"}
            - {tool: a.expire}
            - {tool: a.count, returns: "3"}
            - {tool: a.header, args: {to: eu}, returns: None}
        - {name: ok, tool: b.count, returns: "1"}
        - {name: ok, tool: new.header, args: {to: eu}, returns: eu}
        - {name: ok, tool: new.header, args: {to: us}, returns: us}
        - {name: ok, tool: new.subscriptions/listen,
           args: {notifications: {toolsListChanged: true}},
           returns: {notifications: {toolsListChanged: true}}}
        - {name: "exited with code 3", tool: a.die, returns: ok}
        - {name: ok, tool: a.count, returns: "1"}
        """,
    )


def test_a_task_that_does_not_complete_fails_whatever_its_result_says(project):
    serving(project, s=STDIO)
    courses = ["failed"], ["cancelled"], ["input_required", "failed"]
    check(
        project,
        "\n".join(
            f"- {{name: ended as {course[-1]}, env: {{ERA: {era}}}, tool: s.task, returns: done,"
            f" args: {{course: {course}}}}}"
            for era, own in {"old": courses, "new": courses[:2]}.items()
            for course in own
        ),
    )


@pytest.mark.parametrize("table", [STDIO, HTTP], ids=["stdio", "http"])
def test_a_task_is_cancelled_when_its_call_times_out(project, table):
    serving(project, s=table + "roots = ['.']")
    run = project.run(
        "invoke", "s.task", f"course:={json.dumps(['working'] * 99)}", "--timeout", "1"
    )
    assert "timed out" in run.err
    assert (project.root / "cancelled").exists()


def test_a_case_sees_what_a_client_would_pass_on_and_only_that(project):
    serving(project, s=STDIO)
    check(
        project,
        """
        - {name: has no item, tool: s.stray, notified: [{params: {progress: 1}}], timeout: 0.3}
        - {name: notifications/message, tool: s.log, notified: !not [!has [{method: message}]]}
        - {name: resources/updated, tool: s.late,
           notified: !not [{method: notifications/resource/updated}]}
        - {name: ok, tool: s.log, notified: !not [!has [{method: notifications/resources/deleted}]]}
        - {name: ok, tool: s.tools/call, approve: true, args: {name: nope},
           raises: "ProtocolError: -32602"}
        - {name: ok, env: {ERA: new}, tool: s.subscriptions/listen, notified: !equals [],
           args: {notifications: {toolsListChanged: true}}}
        """,
    )


def test_streams_refusals_and_late_crashes_of_a_server_at_a_url(project):
    serving(project, a=HTTP + "oauth = false", b=URL)
    check(
        project,
        """
        - name: ok
          tool: a.ask
          steps:
            - together:
                - {args: {key: a}, answers: [decline], returns: decline}
                - {args: {key: b}, answers: [cancel], returns: cancel}
        - name: exited with code 4
          steps:
            - {tool: b.count}
            - {tool: a.crash, notified: !equals []}
            - {tool: a.count, restart: true}
        - {name: ok, tool: b.count, returns: "1"}
        - {name: ok, env: {ERA: polled}, tool: a.count, notified: [{params: {count: 1}}]}
        - {name: ok, env: {ERA: shut}, tool: a.count, raises: "HTTPError: 401", stderr: turned away}
        """,
    )


def test_a_server_that_cannot_listen_is_not_taken_for_another(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = HTTP.replace("{port}", str(taken.getsockname()[1]))
        serving(project, busy=busy, broken=COMMAND + "args = ['-c', '1/0']\n" + URL)
        check(
            project,
            """
            - {name: port is in use, tool: busy.count, returns: "1"}
            - {name: ZeroDivisionError, tool: broken.count, returns: "1"}
            """,
        )


def test_messages_are_shown_with_secrets_masked(project):
    serving(project, s=STDIO)
    project.cases("- {tool: s.log, args: {password: hunter2-hunter2}, returns: other}")
    project.write(
        "test_it.py", "def test(aifn_host): assert not aifn_host.function('s.log').invoke_sync()"
    )
    traced, under_pytest = project.run("test", "--trace"), project.pytest().out
    for text in (traced.err, traced.out, under_pytest):
        assert '"tools/call"' in text
        assert '"halfway"' in text
        assert "s ! opened the file" in text
        assert "hunter2" not in text
    assert "serverInfo" in traced.err
    assert under_pytest.count("s ! opened the file") > 1


def test_the_repl_traces_restarts_and_follows_the_server(project):
    serving(project, s=STDIO)
    lines = ["count", "count", ":reset", "count", ":reload", ":trace", "count", ":trace off"]
    run = project.run("repl", "s", stdin="\n".join([*lines, "grow", "s.later"]))
    results = [json.loads(line)["result"] for line in run.out.splitlines()]
    assert results == ["1", "2", "1", "1", "ok", "ok"]
    assert run.err.count('"tools/call"') == 1


def test_a_tool_for_the_app_alone_can_be_tested_but_no_model_gets_it(project):
    serving(project, s=STDIO)
    assert "widget" not in project.run("schema", "s", "--dialect", "anthropic").out
    assert "widget" not in project.run("tokens", "s").out
    assert project.run("invoke", "s.widget").result == "ok"
    for_app = {"inputSchema": {"type": "object"}, "_meta": {"ui": {"visibility": ["app"]}}}
    more = [for_app | {"name": "ui.refresh"}, for_app | {"name": "odd", "description": 1}]
    found = project.run("check", "s", "--json", env={"MORE": json.dumps(more)}).json["result"]
    faulted = {each["tool"] for each in found["findings"]}
    assert faulted & {"s.widget", "s.ui.refresh", "s.odd"} == {"s.odd"}


def test_env_for_a_server_that_aifn_does_not_start_is_refused(project):
    project.write("aifn.toml", "[mcp.s]\nurl = 'http://127.0.0.1:{port}/mcp'\nenv = {DB = 'test'}")
    assert "the setting mcp.s has `env`, but no command" in project.run("list", "s").err


@pytest.mark.parametrize(
    ("file", "passed"),
    [
        ("claude_desktop_config.json", {"PATH", "OF_PROJECT", "OF_CASE"}),
        ("config.toml", {"PATH", "OF_PROJECT", "OF_CASE", "NAMED"}),
        (".gemini/settings.json", {"PATH", "OF_PROJECT", "OF_CASE", "NAMED", "PLAIN"}),
        (".mcp.json", {"PATH", "OF_PROJECT", "OF_CASE", "NAMED", "PLAIN", "MY_AUTH"}),
    ],
)
def test_a_server_gets_the_environment_that_its_client_would_give(project, file, passed):
    serving(project, "[tool.aifn]\nenv = {OF_PROJECT = '1'}")
    as_json = json.dumps({"mcpServers": {"s": {"command": sys.executable, "args": ["server.py"]}}})
    project.write(
        file, f"[mcp_servers.s]\n{STDIO}env_vars = ['NAMED']" if "toml" in file else as_json
    )
    project.env |= {"NAMED": "1", "PLAIN": "1", "MY_AUTH": "1", "HOME": str(project.root)}
    names = ["PATH", "OF_PROJECT", "OF_CASE", "NAMED", "PLAIN", "MY_AUTH"]
    project.cases(
        "\n".join(
            f"- {{name: {name}, env: {{OF_CASE: '1'}}, tool: s.variable, args: {{name: {name}}},"
            " returns: !not [None]}"
            for name in names
        )
    )
    rows = project.run("test", "--json", "--mcp-config", file).json["result"]["cases"]
    assert {row["name"] for row in rows if not row["error"]} == passed
